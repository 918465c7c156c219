"""Finds the NVIDIA machine code in a serialized GPU executable.

The executable is a Riegeli file of Snappy-compressed records, behind a short header of jaxlib's.
"""

import re
import struct

import cramjam

_RIEGELI_SIGNATURE = bytes.fromhex("83af70d10d884a3f")
_BLOCK, _BLOCK_HEADER, _CHUNK_HEADER = 1 << 16, 24, 40
_EM_CUDA = 190


def is_for_cuda(executable):
    """True also of a program with no kernel of its own, which only copies or calls a library."""
    records = _records(executable)
    return b"xla.gpu.GpuExecutableProto" in records and b"CUDA" in records


def cuda_architectures(executable):
    """The architecture of each cubin, such as 90 for sm_90."""
    records = _records(executable)
    found = []
    for elf in re.finditer(b"\x7fELF", records):
        machine, flags = struct.unpack_from("<H28xI", records, elf.start() + 18)
        if machine == _EM_CUDA:
            found.append(flags >> 8 & 0xFF)
    return found


def _records(executable):
    start = executable.find(_RIEGELI_SIGNATURE)
    if start < 0:
        return b""
    size, at = _varint(executable, 0)
    length, _ = _varint(executable, at + size + 1)
    file = executable[start : start + length]
    chunks = b"".join(file[at + _BLOCK_HEADER : at + _BLOCK] for at in range(0, length, _BLOCK))
    records = b""
    while chunks:
        size, kind = struct.unpack_from("<8xQ8xc", chunks)
        data, chunks = chunks[_CHUNK_HEADER:][:size], chunks[_CHUNK_HEADER + size :]
        if kind == b"r":
            assert data[:1] == b"s", "jaxlib no longer compresses executables with Snappy"
            record_sizes, at = _varint(data, 1)
            _, at = _varint(data, at + record_sizes)
            records += bytes(cramjam.snappy.decompress_raw(data[at:]))
    return records


def _varint(data, at):
    value = shift = 0
    while True:
        byte = data[at]
        value |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if byte < 0x80:
            return value, at
