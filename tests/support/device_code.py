"""Finds the NVIDIA machine code in a serialized GPU executable.

The executable is a Riegeli file of Snappy-compressed records, behind a short header of jaxlib's.
From jaxlib 0.11 on, that file is a record of another.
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


def _records(data):
    start = data.find(_RIEGELI_SIGNATURE)
    if start < 0:
        return b""
    blocks = range(start, len(data), _BLOCK)
    chunks = b"".join(data[at + _BLOCK_HEADER : at + _BLOCK] for at in blocks)
    records = b""
    while len(chunks) >= _CHUNK_HEADER:
        size, kind = struct.unpack_from("<8xQ8xc", chunks)
        if size > len(chunks):
            break  # These bytes come after the file.
        chunk, chunks = chunks[_CHUNK_HEADER:][:size], chunks[_CHUNK_HEADER + size :]
        if kind == b"r":
            records += _values(chunk)
    return _records(records) or records


def read_varint(data, position):
    """Returns the number and the position after it."""
    end = next(at for at in range(position, len(data)) if data[at] < 0x80) + 1
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data[position:end])), end


def _values(chunk):
    record_sizes, at = read_varint(chunk, 1)
    if chunk[0] == 0:
        return chunk[at + record_sizes :]
    assert chunk[:1] == b"s", "jaxlib no longer compresses executables with Snappy"
    _, at = read_varint(chunk, at + record_sizes)
    return bytes(cramjam.snappy.decompress_raw(chunk[at:]))
