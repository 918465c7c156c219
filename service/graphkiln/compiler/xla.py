"""Compiles StableHLO with XLA. Every use of jaxlib's internals is in this file.

The clients here are private. JAX's own would search for accelerators, warn about those that it
cannot start, and follow the `JAX_*` settings of whoever started the process.
"""

import functools
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import ir, passmanager
from jax.interpreters.mlir import make_ir_context
from jaxlib import xla_client
from numpy.typing import NDArray

from graphkiln.compiler import wire
from graphkiln.compiler.gpus import GPUS
from graphkiln.compiler.stacking import PROGRAM, Stacking, stacked_main
from graphkiln.compiler.targets import (
    CPU,
    CUDA_ASSEMBLER,
    CUDA_PLUGIN,
    check_target,
    installed_version,
)
from graphkiln.errors import InvalidInput, KilnError

_LONGEST_DIAGNOSTIC = 1500
_KEPT_WHEN_STACKED = ("sym_name", "function_type")
"""The other attributes describe the old `main`: its aliases, and its parameters' layouts."""

_KNOWN_FORMATS = ("0.10.2", "0.11.2", "0.12.1")
"""The jaxlib versions whose serialized CPU executables have been tested with these numbers."""
_PATH_TO_HLO_MODULE = (1, 1, 1)
_COMPUTATIONS = 3  # of HloModuleProto
_INSTRUCTIONS, _COMPUTATION_ID = 2, 5  # of HloComputationProto
_OPCODE, _FUSION_KIND, _CALLED_IDS, _BACKEND_CONFIG = 2, 11, 38, 43  # of HloInstructionProto
_LOOP = b"kLoop"
_IN_PLACE_OPCODES = (b"dynamic-update-slice", b"scatter")
"""A fusion with one may share its operand's buffer, which the loader learns from its body."""


class CompileError(KilnError):
    """XLA refused a program."""


def compile_executable(
    stablehlo: bytes, target: str, stacking: Stacking | None = None, cpu_topology: bytes = b""
) -> bytes:
    """Compiles StableHLO, as text or bytecode, and returns the serialized executable.

    The target `cpu` is the processor that `cpu_topology` describes, or else this machine's.
    """
    check_target(target)
    try:
        module = _prepared_module(stablehlo, stacking)
        if target != CPU:
            return _compile_for_gpu(module, target)
        return _without_fusion_bodies(_compile_for_cpu(module, cpu_topology))
    except (ir.MLIRError, jax.errors.JaxRuntimeError) as error:
        diagnostic = str(error)[:_LONGEST_DIAGNOSTIC]
        raise CompileError(f"XLA cannot compile the program for {target}: {diagnostic}") from error


class CpuExecutable:
    """A loaded executable. Loading runs its machine code, so take it only from a trusted source."""

    def __init__(self, serialized: bytes) -> None:
        client = _cpu_client()
        self._device = client.local_devices()[0]
        try:
            self._loaded = client.deserialize_executable(
                serialized, xla_client.DeviceList((self._device,)), None
            )
        except jax.errors.JaxRuntimeError as error:
            raise InvalidInput(f"This is not a CPU executable: {error}") from error
        program = self._loaded.hlo_modules()[0].as_serialized_hlo_module_proto()
        shapes = xla_client.XlaComputation(program).program_shape().parameter_shapes()
        self._parameters = [_describe(each.numpy_dtype(), each.dimensions()) for each in shapes]

    def __call__(self, *arguments: NDArray[Any]) -> list[NDArray[Any]]:
        # XLA compares byte counts alone, so it would run on a wrong dtype or a transposed shape.
        given = [_describe(each.dtype, each.shape) for each in arguments]
        if given != self._parameters:
            raise InvalidInput(
                f"The executable takes ({', '.join(self._parameters)}), not ({', '.join(given)})."
            )
        with jax.enable_x64(True):
            # Copies, because the program overwrites the parameters that it aliases to outputs.
            buffers = [jax.device_put(np.array(each), self._device) for each in arguments]
            return [np.array(each) for each in self._loaded.execute(buffers)]


def _describe(dtype: np.dtype[Any], shape: Sequence[int]) -> str:
    return f"{dtype.name}[{','.join(map(str, shape))}]"


def _prepared_module(stablehlo: bytes, stacking: Stacking | None) -> Any:
    copies = []

    def collect_copy(op: Any) -> Any:
        if op.name == "mhlo.copy":
            copies.append(op)
        return ir.WalkResult.ADVANCE

    with make_ir_context():
        module = ir.Module.parse(stablehlo)
        # TensorFlow emits these for updated variables, and the GPU compiler rejects them.
        module.operation.walk(collect_copy)
        for copy in copies:
            copy.results[0].replace_all_uses_with(copy.operands[0])
            copy.erase()
        if stacking is not None:
            _stack(module, stacking)
        # Names and source lines end up in the executable, which programs of any name share.
        module.operation.attributes["sym_name"] = ir.StringAttr.get("cluster")
        passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(module.operation)
    return module


def _stack(module: Any, stacking: Stacking) -> None:
    """Puts a new `main` around the module's own, whose aliases go with it."""
    program = ir.SymbolTable(module.operation)["main"]
    signature = ir.FunctionType(ir.TypeAttr(program.attributes["function_type"]).value)
    parameters, outputs = (list(map(str, each)) for each in (signature.inputs, signature.results))
    wrapper = ir.Module.parse(stacked_main(stacking, parameters, outputs))
    for op in (module.operation, program):
        for name in [each for each in op.attributes if each not in _KEPT_WHEN_STACKED]:
            del op.attributes[name]
    ir.SymbolTable.set_symbol_name(program, PROGRAM)
    program.attributes["sym_visibility"] = ir.StringAttr.get("private")
    for function in list(wrapper.body.operations):
        if ir.SymbolTable.get_symbol_name(function).value != PROGRAM:
            module.body.append(function)


def _compile_for_cpu(module: Any, topology: bytes) -> bytes:
    if topology:
        return _compile_ahead(module, _described_cpu(topology), xla_client.CompileOptions())
    client = _cpu_client()
    devices = xla_client.DeviceList((client.local_devices()[0],))
    loaded = client.compile_and_load(module, devices, xla_client.CompileOptions())
    return bytes(client.serialize_executable(loaded))


def _without_fusion_bodies(executable: bytes) -> bytes:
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


def _compile_for_gpu(module: Any, target: str) -> bytes:
    options = xla_client.CompileOptions()
    # The wheel's ptxas is the one in the fingerprint, whatever toolkit the machine has.
    toolkit = metadata.distribution(CUDA_ASSEMBLER).locate_file("nvidia/cu13")
    options.executable_build_options.debug_options.xla_gpu_cuda_data_dir = str(toolkit)
    return _compile_ahead(module, _described_gpu(target), options)


def _compile_ahead(module: Any, device: Any, options: Any) -> bytes:
    executable = device.client.compile(module, xla_client.DeviceList((device,)), options)
    return bytes(executable.serialize())


@functools.cache
def _cpu_client() -> Any:
    return xla_client.make_cpu_client(asynchronous=False, num_devices=1)


def _described_cpu(serialized: bytes) -> Any:
    topologies: Any = xla_client.DeviceTopology
    if not hasattr(topologies, "deserialize"):
        raise InvalidInput("This service's jaxlib cannot read a topology; 0.11.2 and later can.")
    try:
        topology = topologies.deserialize(serialized)
        devices = topology._make_compile_only_devices() if topology.platform == CPU else []
    except (ValueError, RuntimeError) as error:
        diagnostic = str(error)[:_LONGEST_DIAGNOSTIC]
        raise InvalidInput(f"The job's CPU topology cannot be read: {diagnostic}") from error
    if not devices:
        raise InvalidInput("The job's topology describes no CPU.")
    return devices[0]


@functools.cache
def _described_gpu(target: str) -> Any:
    """A device that can be compiled for but runs nothing; it needs no GPU and no driver."""
    topology: Any = xla_client.make_c_api_device_topology(
        _cuda_plugin(), target_config=GPUS[target].target_config(), topology="1x1x1"
    )
    return topology._make_compile_only_devices()[0]


@functools.cache
def _cuda_plugin() -> Any:
    # Under its own name, so that JAX can still register the same library as `cuda`.
    library = metadata.distribution(CUDA_PLUGIN).locate_file(
        "jax_plugins/xla_cuda13/xla_cuda_plugin.so"
    )
    return xla_client.load_pjrt_plugin_dynamically("graphkiln_cuda", str(library))
