"""Compiles StableHLO with XLA. Every call into jaxlib's internals is in this file.

Compiling ahead of time uses private clients. JAX's own would search for accelerators, warn about
those that it cannot start, and follow the `JAX_*` settings of whoever started the process.
"""

import contextlib
import functools
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.backend import get_backend
from jax.extend.mlir import ir, passmanager
from jax.interpreters.mlir import make_ir_context, module_to_bytecode
from jaxlib import _jax, xla_client

from graphkiln.compiler.builds import Build, Compiled, CompileError, OutOfGpuMemory
from graphkiln.compiler.convolutions import replace_by_product
from graphkiln.compiler.gpus import GPUS, Card, read_card
from graphkiln.compiler.targets import (
    CPU,
    check_target,
    cuda,
    system_toolkit,
)
from graphkiln.errors import InvalidInput, is_out_of_memory

_LONGEST_DIAGNOSTIC = 1500
_PRODUCTS = ("stablehlo.dot", "stablehlo.dot_general", "stablehlo.convolution")

_Flags = dict[str, str | bool]
_BOOLEANS: _Flags = {"true": True, "false": False}
_Compiler = Callable[[_Flags], Any]


def compile_executable(stablehlo: bytes, target: str) -> bytes:
    """The serialized executable alone, from `compile_ahead`."""
    return compile_ahead(stablehlo, Build(target)).executable


def compile_ahead(stablehlo: bytes, build: Build) -> Compiled:
    """Compiles StableHLO, as text or bytecode, without touching a GPU."""
    check_target(build.target)
    with _diagnosed(build.target):
        module = _prepared_module(stablehlo, build.tensor_float_32)
        return _compiled(_ahead_compiler(module, build), module, build, autotuned=False)


def make_stage(stablehlo: bytes, stage: str, build: Build) -> bytes:
    """`stablehlo_serialized`, or `hlo` or `optimized_hlo` with or without `_serialized`."""
    check_target(build.target)
    with _diagnosed(build.target):
        module = _prepared_module(stablehlo, build.tensor_float_32)
        if stage == "stablehlo_serialized":
            return module_to_bytecode(module)
        if stage.startswith("optimized_"):
            hlo = _ahead_compiler(module, build)({}).hlo_modules()[0]
        else:
            hlo = _hlo(module)
        if stage.endswith("_serialized"):
            return bytes(hlo.as_serialized_hlo_module_proto())
        return str(hlo.to_string()).encode()


def compile_on_gpu(
    stablehlo: bytes, build: Build, tunings: Path, memory_fraction: float
) -> Compiled:
    """Compiles on the first visible GPU, timing its kernels unless `tunings` has their results.

    XLA keeps one file for each kernel under that directory.
    """
    with _diagnosed(build.target):
        device = local_gpu(memory_fraction)
        _check_architecture(card_of(device), build.target)
        module = _prepared_module(stablehlo, build.tensor_float_32)
        tunings.mkdir(parents=True, exist_ok=True)
        tuning: _Flags = {"xla_gpu_per_fusion_autotune_cache_dir": str(tunings)}
        compiler = _compiler(device.client.compile_and_load, module, device, build, tuning)
        return _compiled(compiler, module, build, autotuned=True)


def local_cpu() -> Any:
    return _cpu_client().local_devices()[0]


def local_gpu(memory_fraction: float) -> Any:
    """Takes memory only as it is needed. The first call's fraction holds for the process."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = str(memory_fraction)
    # JAX refuses to start when the fraction is given under both of its names.
    os.environ.pop("XLA_CLIENT_MEM_FRACTION", None)
    jax.config.update("jax_platforms", "cuda,cpu")  # type: ignore[no-untyped-call]
    try:
        return get_backend("cuda").local_devices()[0]
    except RuntimeError as error:
        raise CompileError(f"No GPU can be opened: {str(error)[:_LONGEST_DIAGNOSTIC]}") from error


def card_of(gpu: Any) -> Card:
    topology: Any = xla_client.get_topology_for_devices([gpu])
    return read_card(topology.target_config)


def load(serialized: bytes, device: Any) -> Any:
    """Loading runs the executable's machine code, so take it only from a trusted source."""
    return device.client.deserialize_executable(serialized, xla_client.DeviceList((device,)), None)


def running(serialized: bytes, device: Any) -> Callable[[Sequence[Any]], list[Any]]:
    """Loads an executable, as a function of NumPy arrays."""
    loaded = load(serialized, device)

    def run(arguments: Sequence[Any]) -> list[Any]:
        with jax.enable_x64(True):
            # Copies, because the program overwrites the parameters that it aliases to outputs.
            buffers = [jax.device_put(np.array(each), device) for each in arguments]
            return [np.array(each) for each in loaded.execute(buffers)]

    return run


def _prepared_module(stablehlo: bytes, tensor_float_32: bool = True) -> Any:
    with make_ir_context():
        module = ir.Module.parse(stablehlo)
        # TensorFlow emits these for updated variables, and the GPU compiler rejects them.
        for copy in _find_ops(module, "mhlo.copy"):
            copy.results[0].replace_all_uses_with(copy.operands[0])
            copy.erase()
        if not tensor_float_32:
            highest = ir.Attribute.parse(f"[{', '.join(['#stablehlo<precision HIGHEST>'] * 2)}]")
            for op in (each for name in _PRODUCTS for each in _find_ops(module, name)):
                op.attributes["precision_config"] = highest
        # Names and source lines end up in the executable, which programs of any name share.
        module.operation.attributes["sym_name"] = ir.StringAttr.get("cluster")
        passmanager.PassManager.parse("builtin.module(strip-debuginfo)").run(module.operation)
    return module


def _find_ops(module: Any, name: str) -> list[Any]:
    found = []

    def visit(op: Any) -> Any:
        if op.name == name:
            found.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def _without_convolutions(original: Any) -> Any:
    """A copy that has products in place of each convolution."""
    with original.context, ir.Location.unknown():
        module = ir.Module.parse(module_to_bytecode(original))
        for op in _find_ops(module, "stablehlo.convolution"):
            replace_by_product(op)
    return module


@contextlib.contextmanager
def _diagnosed(target: str) -> Iterator[None]:
    try:
        yield
    except (ir.MLIRError, jax.errors.JaxRuntimeError) as error:
        exhausted = target != CPU and is_out_of_memory(error)
        kind = OutOfGpuMemory if exhausted else CompileError
        diagnostic = str(error)[:_LONGEST_DIAGNOSTIC]
        raise kind(f"XLA cannot compile the program for {target}: {diagnostic}") from error


def _check_architecture(card: Card, target: str) -> None:
    if card.target != target:
        raise CompileError(f"The {card.name} is {card.target}, not {target}.")


def _ahead_compiler(module: Any, build: Build) -> _Compiler:
    if build.target != CPU:
        return _ahead_gpu_compiler(module, build)
    if build.description:
        device = _described_cpu(build.description)
        return _compiler(device.client.compile, module, device, build)
    return _compiler(_cpu_client().compile_and_load, module, local_cpu(), build)


def _ahead_gpu_compiler(module: Any, build: Build) -> _Compiler:
    config = build.description.decode() or GPUS[build.target].target_config()
    _check_architecture(read_card(config), build.target)
    device = _described_gpu(config)
    compiler = _compiler(device.client.compile, _without_convolutions(module), device, build)

    def compile_with(flags: _Flags) -> Any:
        try:
            return compiler(flags)
        except jax.errors.JaxRuntimeError:
            # Triton cannot tile some products of reshaped operands. An autotuner would choose
            # cuBLAS for them, but with no GPU, XLA tries one variant and gives up.
            return compiler(flags | {"xla_gpu_enable_triton_gemm": False})

    return compile_with


def _compiler(
    method: Any, module: Any, device: Any, build: Build, flags: _Flags | None = None
) -> _Compiler:
    asked: _Flags = {name: _BOOLEANS.get(value, value) for name, value in build.flags}

    def compile_with(more_flags: _Flags) -> Any:
        options = xla_client.CompileOptions()
        options.env_option_overrides = list((asked | (flags or {}) | more_flags).items())
        if device.platform != CPU:
            options.executable_build_options.debug_options.xla_gpu_cuda_data_dir = _toolkit()
        return method(module, xla_client.DeviceList((device,)), options)

    return compile_with


def _toolkit() -> str:
    """The one whose ptxas is in the fingerprint, whatever else the machine has."""
    if toolkit := system_toolkit():
        return str(toolkit)
    return str(metadata.distribution(cuda().assembler).locate_file(cuda().toolkit_folder))


def _compiled(compiler: _Compiler, module: Any, build: Build, autotuned: bool) -> Compiled:
    executable = compiler({})
    serialized = bytes(executable.serialize())
    makers: dict[str, Callable[[], str]] = {
        "hlo": lambda: _hlo(module).to_string(),
        "optimized_hlo": lambda: executable.hlo_modules()[0].to_string(),
        "ptx": lambda: "" if build.target == CPU else _ptx(compiler),
        "costs": lambda: _costs(module, executable),
    }
    extras = {kind: text.encode() for kind in build.extras if (text := makers[kind]())}
    return Compiled(serialized, autotuned, extras)


def _hlo(module: Any) -> Any:
    return _jax.mlir.mlir_module_to_xla_computation(module_to_bytecode(module)).get_hlo_module()


def _ptx(compiler: _Compiler) -> str:
    """Compiles once more, since an executable would carry the dump's flags into every job."""
    with tempfile.TemporaryDirectory() as dump:
        compiler({"xla_dump_to": dump, "xla_dump_emitter_re": "ptx|llvm"})
        return "\n".join(sorted({path.read_text() for path in Path(dump).rglob("*.ptx")}))


def _costs(module: Any, executable: Any) -> str:
    # Counted before optimization, because XLA cannot count inside a call of cuDNN or cuBLAS.
    work = _jax.hlo_module_cost_analysis(_cpu_client(), _hlo(module))
    memory = executable.get_compiled_memory_stats()
    figures = {name: max(0, round(work.get(name, 0))) for name in ("flops", "transcendentals")}
    for part in ("argument", "output", "alias", "temp"):
        figures[f"{part}_bytes"] = getattr(memory, f"{part}_size_in_bytes")
    figures["peak_bytes"] = memory.peak_memory_in_bytes
    return json.dumps(figures, indent=2) + "\n"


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


@functools.lru_cache(maxsize=32)
def _described_gpu(target_config: str) -> Any:
    """A device that can be compiled for but runs nothing; it needs no GPU and no driver."""
    topology: Any = xla_client.make_c_api_device_topology(
        _cuda_plugin(), target_config=target_config, topology="1x1x1"
    )
    return topology._make_compile_only_devices()[0]


@functools.cache
def _cuda_plugin() -> Any:
    # Under its own name, so that JAX can still register the same library as `cuda`.
    library = metadata.distribution(cuda().plugin).locate_file(
        f"jax_plugins/xla_cuda{cuda().major}/xla_cuda_plugin.so"
    )
    return xla_client.load_pjrt_plugin_dynamically("graphkiln_cuda", str(library))
