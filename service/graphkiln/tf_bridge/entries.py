"""Has TensorFlow compile one cluster into its persistent cache, as a job's XlaLaunch would.

Each step has a new process, with any release of TensorFlow that a job may have. The folder holds
the `order` (an Entry that lacks its executable), the `binding` and the `stablehlo`.
"""

import contextlib
import json
import os
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.compiler.mlir.stablehlo import stablehlo
from tensorflow.compiler.xla.service import hlo_pb2

from graphkiln.errors import is_out_of_memory
from graphkiln_client import _compat
from graphkiln_client._runtime import function_defs, loader, specs
from graphkiln_client._runtime.function_defs import Functions, Writer, attr
from graphkiln_client._shared import model_executables, xla_flags
from graphkiln_client._shared.environments import ON_DEMAND, Environment
from graphkiln_client.v1 import kiln_pb2, report_pb2

_COPY = re.compile(r"\bmhlo\.copy\b")
_MODULE_HEADER = re.compile(r"^module .*\{$", re.MULTILINE)
_CALL_MODULE_VERSION = 9
_TRAVELLING_VERSION = "1.0.0"
"""Of StableHLO, for a SavedModel, which an older TensorFlow may load."""
_POLL_SECONDS = 0.002
_LONGEST_CAUSE = 1500


def build(folder: Path) -> None:
    """Writes the `entry`, or else an `error`."""
    entry, device = begin(folder)
    given = [_without_aliases(each) for each in _cache_files(folder)]
    try:
        functions = _prepare_first(_bodies(folder, entry), entry, device)
    except tf.errors.OpError as error:
        exhausted = is_out_of_memory(error)
        message = f"TensorFlow {tf.__version__} cannot compile it: {error.message[:_LONGEST_CAUSE]}"
        code = "RESOURCE_EXHAUSTED" if exhausted else "INVALID_ARGUMENT"
        (folder / "error").write_text(json.dumps([code, message]))
        return
    # If TensorFlow wrote no file, it has just loaded the one that updates in place.
    (path,) = set(_cache_files(folder)) - set(given) or given
    entry.cached.ParseFromString(path.read_bytes())
    entry.library = _compat.FunctionDefLibrary(function=functions.values()).SerializeToString()
    entry.tensorflow_revision = tf.version.GIT_VERSION
    (folder / "entry").write_bytes(entry.SerializeToString())


def compile_in_place(folder: Path) -> None:
    """Leaves a cache file for `build`, whose executable writes over its variables.

    XlaLaunch never compiles such an executable, but it honours one that it loads. Only the kind of
    call that `jit_compile=True` makes compiles one, and it goes on to run, so this ends before.
    """
    entry, device = begin(folder)
    *callees, function = next(_bodies(folder, entry)).values()
    function_defs.set_attrs(function, _XlaMustCompile=True, _noinline=True)
    _compile_by_calling(folder, [*callees, function], entry, device, _XlaMustCompile=True)
    os._exit(0)


def compile_on_demand(folder: Path) -> None:
    """Adds to a built entry the executable that its XlaCallModule has outside an XlaLaunch."""
    order, device = begin(folder)
    entry = kiln_pb2.Entry.FromString((folder / "entry").read_bytes())
    *callees, function = _compat.FunctionDefLibrary.FromString(entry.library).function
    if not callees and any(node.op == "XlaCallModule" for node in function.node_def):
        function_defs.set_attrs(function, _noinline=True)
        for path in _compile_by_calling(folder, [function], order, device):
            entry.on_demand.ParseFromString(path.read_bytes())
            (folder / "entry").write_bytes(entry.SerializeToString())
    os._exit(0)


def _compile_by_calling(
    folder: Path, functions: list[Any], entry: kiln_pb2.Entry, device: str, **attrs: Any
) -> set[Path]:
    """Calls the last on blank inputs. Returns the new cache file while the call may still run."""
    _registered, before = list(map(_compat.Registered, functions)), set(_cache_files(folder))

    def call() -> None:
        with contextlib.suppress(tf.errors.OpError):
            loader.call_on_blanks(functions[-1], entry, device, **attrs)

    compiling = threading.Thread(target=call, daemon=True)
    compiling.start()
    while compiling.is_alive() and set(_cache_files(folder)) == before:
        time.sleep(_POLL_SECONDS)
    return set(_cache_files(folder)) - before


def begin(folder: Path) -> tuple[kiln_pb2.Entry, str]:
    """Sets TensorFlow up as the fingerprint says. Returns the order and the device."""
    entry = kiln_pb2.Entry.FromString((folder / "order").read_bytes())
    wanted = Environment.parse(entry.fingerprint)
    xla = {name: value for name, value in wanted.settings.items() if name.startswith("xla_")}
    if (folder / "flags").exists():
        xla |= json.loads((folder / "flags").read_text())
    own = {name: value for name, value in wanted.settings.items() if name.startswith("tf_")}
    own["tf_xla_persistent_cache_directory"] = str(folder / "cache")
    if tf.__version__.startswith("2.19."):
        # Once it has been stored and loaded, an executable of its default runtime skips every loop.
        xla["xla_cpu_use_thunk_runtime"] = "false"
    # The worker's own flags may also name its CUDA toolkit, or ask for dumps.
    os.environ["XLA_FLAGS"] = f"{xla_flags.text_of('XLA_FLAGS')} {xla_flags.as_text(xla)}".strip()
    os.environ["TF_XLA_FLAGS"] = xla_flags.as_text(own)
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    if "tensor_float_32" in wanted.settings:
        tf.config.experimental.enable_tensor_float_32_execution(False)
    if "op_determinism" in wanted.settings:
        tf.config.experimental.enable_op_determinism()
    if wanted.target == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        return entry, "/device:CPU:0"
    if not tf.config.list_logical_devices("GPU"):
        message = f"TensorFlow {tf.__version__} finds no GPU on its worker."
        (folder / "error").write_text(json.dumps(["UNAVAILABLE", message]))
        os._exit(0)
    return entry, "/device:GPU:0"


def _cache_files(folder: Path) -> list[Path]:
    return list((folder / "cache").glob("*.pb"))


def _bodies(folder: Path, entry: kiln_pb2.Entry) -> Iterator[Functions]:
    """The libraries that compute the cluster, that which a job lowers soonest first."""
    own = function_defs.read_library(_compat.FunctionDefLibrary.FromString(entry.library))
    text = (folder / "stablehlo").read_text()
    # The StableHLO was lowered with TensorFloat-32 allowed.
    if text and tf.config.experimental.tensor_float_32_execution_enabled():
        binding = report_pb2.Binding.FromString((folder / "binding").read_bytes())
        # A portable module has none of XLA's own ops, nor any that is newer than this release.
        with contextlib.suppress(ValueError):
            module = _portable(text, ON_DEMAND in Environment.parse(entry.fingerprint).settings)
            yield _calling_module(module, own[next(reversed(own))], binding)
    yield own


def _portable(text: str, travels: bool) -> bytes:
    text = _MODULE_HEADER.sub("module @cluster {", _COPY.sub("stablehlo.convert", text), count=1)
    version = _TRAVELLING_VERSION if travels else stablehlo.get_current_version()
    module: bytes = stablehlo.serialize_portable_artifact_str(text, version)
    return module


def _calling_module(module: bytes, cluster: Any, binding: report_pb2.Binding) -> Functions:
    function, args = function_defs.declared(
        function_defs.dtypes(cluster.signature.input_arg),
        function_defs.dtypes(cluster.signature.output_arg),
    )
    writer = Writer(function)
    taken = [specs.parse(slot.spec)[0] for slot in binding.parameters]
    given = [specs.parse(slot.spec) for slot in binding.outputs]
    inputs = [
        writer.op("ReadVariableOp", [args[slot.index]], dtype=dtype)
        if slot.kind == "variable"
        else args[slot.index]
        for slot, dtype in zip(binding.parameters, taken, strict=True)
    ]
    call = writer.node(
        "XlaCallModule",
        inputs,
        version=_CALL_MODULE_VERSION,
        module=module,
        # The module suits every platform, and TensorFlow may place the launch on any.
        platforms=attr(list={"s": [b"CPU"]}),
        disabled_checks=attr(list={"s": [b"platform"]}),
        # A lone op's executable is filed under its attributes, and only some calls add this one.
        _XlaHasReferenceVars=False,
        Tin=taken,
        Tout=[dtype for dtype, _ in given],
        Sout=attr(list={"shape": [tf.TensorShape(shape).as_proto() for _, shape in given]}),
    )
    outputs = [function_defs.output(call, index) for index in range(len(given))]
    writer.returns(outputs)
    for slot, value, (dtype, _) in zip(binding.outputs, outputs, given, strict=True):
        if slot.kind == "variable":
            node = writer.node("AssignVariableOp", [args[slot.index], value], dtype=dtype)
            function_defs.make_effect(function, node.name)
    functions: Functions = {}
    function_defs.add(functions, function, "cluster")
    return functions


def _prepare_first(bodies: Iterator[Functions], entry: kiln_pb2.Entry, device: str) -> Functions:
    """Returns the first that TensorFlow compiles, or raises the error of the last."""
    for functions in bodies:
        registered = list(map(_compat.Registered, functions.values()))
        try:
            loader.prepare(registered[-1].name.decode(), entry, device)
        except tf.errors.OpError as error:
            failure = error
        else:
            return functions
    raise failure


def _without_aliases(path: Path) -> Path:
    """Files the executable under the HLO that XlaLaunch makes, which differs only in those."""
    cached = kiln_pb2.CacheFile.FromString(path.read_bytes())
    hlo = hlo_pb2.HloModuleProto.FromString(cached.hlo_module)
    hlo.ClearField("input_output_alias")
    hlo.ClearField("buffer_donor")
    cached.hlo_module = hlo.SerializeToString(deterministic=True)
    cached.key.cluster_fingerprint = _hash64(cached.hlo_module)
    path.unlink()
    path = path.with_name(model_executables.file_name(cached))
    path.write_bytes(cached.SerializeToString())
    return path


def _hash64(data: bytes) -> int:
    """TensorFlow's Hash64, which it shows only modulo a signed number. Two remainders settle it."""
    low, by_five = (int(tf.strings.to_hash_bucket(data, each)) for each in (1 << 62, 5))
    return next(each for each in range(low, 1 << 64, 1 << 62) if each % 5 == by_five)
