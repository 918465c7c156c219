"""Makes a serialized CPU executable quicker to load."""

from graphkiln.compiler import wire
from graphkiln.compiler.targets import installed_version

_KNOWN_FORMATS = ("0.10.2", "0.11.2", "0.12.1")
"""The jaxlib versions whose serialized CPU executables have been tested with these numbers."""
_PATH_TO_HLO_MODULE = (1, 1, 1)
_COMPUTATIONS = 3  # of HloModuleProto
_INSTRUCTIONS, _COMPUTATION_ID = 2, 5  # of HloComputationProto
_OPCODE, _FUSION_KIND, _CALLED_IDS, _BACKEND_CONFIG = 2, 11, 38, 43  # of HloInstructionProto
_LOOP = b"kLoop"
_IN_PLACE_OPCODES = (b"dynamic-update-slice", b"scatter")
"""A fusion with one may share its operand's buffer, which the loader learns from its body."""


def without_fusion_bodies(executable: bytes) -> bytes:
    """Drops the HLO of the loop fusions, which takes most of the time of loading an executable.

    Their machine code is there already, and the loader reads them only to place buffers again.
    """
    if installed_version("jaxlib") not in _KNOWN_FORMATS:
        return executable
    header_size, header_start = wire.read_varint(executable)
    start = header_start + header_size
    body = wire.edited(executable[start:], _PATH_TO_HLO_MODULE, _fusions_as_opaque_calls)
    return executable[:start] + body


def _fusions_as_opaque_calls(module: bytes) -> bytes:
    computations = {
        wire.first(field.value, _COMPUTATION_ID): field.value
        for field in wire.fields(module)
        if field.number == _COMPUTATIONS
    }
    in_place = [wire.delimited(_OPCODE, opcode) for opcode in _IN_PLACE_OPCODES]
    dropped = set()

    def opaque(instruction: bytes) -> bytes:
        if _LOOP not in instruction or wire.first(instruction, _FUSION_KIND) != _LOOP:
            return instruction
        body = wire.first(instruction, _CALLED_IDS)
        if any(opcode in computations[body] for opcode in in_place):
            return instruction
        dropped.add(body)
        replaced = (_OPCODE, _FUSION_KIND, _CALLED_IDS, _BACKEND_CONFIG)
        kept = (field.whole for field in wire.fields(instruction) if field.number not in replaced)
        return b"".join(kept) + wire.delimited(_OPCODE, b"custom-call")

    callers = {
        key: wire.edited(computation, [_INSTRUCTIONS], opaque)
        for key, computation in computations.items()
        if _LOOP in computation
    }
    parts = [field.whole for field in wire.fields(module) if field.number != _COMPUTATIONS]
    for key, computation in (computations | callers).items():
        if key not in dropped:
            parts.append(wire.delimited(_COMPUTATIONS, computation))
    return b"".join(parts)
