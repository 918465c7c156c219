"""Compiles ahead of time: a call in a rehearsal is compiled, and does not run."""

import contextlib
import os
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from graphkiln_client._compat import Trace
from graphkiln_client._errors import invalid
from graphkiln_client._function import request
from graphkiln_client._function.subjects import Call
from graphkiln_client._runtime.devices import FIRST_GPU, HOST, Device
from graphkiln_client._shared import machines
from graphkiln_client._shared.choices import COMPILED, HOST_CONVOLUTIONS

MachineFile = str | os.PathLike[str]


class _Over(BaseException):
    """Not an Exception, which TensorFlow and Keras would rewrite on its way out."""


@dataclass
class Rehearsal:
    machine: Device | None
    goes_on: bool
    """Whether a call gives zeros, so that its caller reaches the later ones."""
    done: set[object] = field(default_factory=set)

    def compile(self, calls: Mapping[Hashable, Callable[[], Call]], is_timed: bool) -> None:
        """The new ones, with every route that a job could try."""
        for call in [make() for key, make in calls.items() if key not in self.done]:
            signature = call.signature
            if self.machine is not None:
                signature = _on(self.machine, call.trace, signature)
            for route in (COMPILED, *[HOST_CONVOLUTIONS] * (is_timed and call.convolves())):
                call.service.build_ahead(call.trace, signature, route, call.hint)
        self.done.update(calls)

    def results_of(self, trace: Trace) -> Sequence[Any]:
        outputs = trace.graph.outputs
        ops = request.ops_in(each.cached_definition for each in (trace, *trace.children))
        # A loop over an iterator that does not run would never reach its end.
        if not self.goes_on or any("GetNext" in op for op in ops):
            raise _Over
        shapes = ([size or 0 for size in each.shape] if each.shape.rank else [] for each in outputs)
        return [tf.zeros(shape, each.dtype) for shape, each in zip(shapes, outputs, strict=True)]


current: ContextVar[Rehearsal | None] = ContextVar("rehearsal", default=None)


@contextlib.contextmanager
def rehearsing(machine: MachineFile | None, goes_on: bool = False) -> Iterator[None]:
    if tf.config.functions_run_eagerly() or not tf.executing_eagerly():
        raise invalid("precompile works only outside a graph, and not with run_functions_eagerly.")
    token = current.set(Rehearsal(None if machine is None else _device_of(machine), goes_on))
    try:
        with contextlib.suppress(_Over):
            yield
    finally:
        current.reset(token)


def examples_of(arguments: Any) -> Any:
    """With zeros in place of each spec."""
    has_specs = any(isinstance(each, tf.TypeSpec) for each in tf.nest.flatten(arguments))
    return tf.nest.map_structure(_example_of, arguments) if has_specs else arguments


def _example_of(argument: Any) -> Any:
    if not isinstance(argument, tf.TypeSpec):
        return argument
    if not isinstance(argument, tf.TensorSpec) or not argument.shape.is_fully_defined():
        raise ValueError(f"precompile takes an example, or a TensorSpec of full shape: {argument}")
    return tf.zeros(argument.shape, argument.dtype)


def _device_of(path: MachineFile) -> Device:
    target, job = machines.read(path)
    if job.tensorflow != tf.__version__:
        raise invalid(
            f"That machine has TensorFlow {job.tensorflow}, and this one {tf.__version__}. "
            "Releases trace other graphs, so precompile with the same one."
        )
    name = "" if target == "cpu" else FIRST_GPU
    return Device(name, target, job.card, job.SerializeToString(deterministic=True))


def _on(machine: Device, trace: Trace, signature: request.Signature) -> request.Signature:
    """With the variables where TensorFlow would put them there. A GPU takes none of int32."""

    def placement(position: int) -> str:
        spec = request.argument_spec(trace.graph.inputs[position])
        is_on_the_gpu = machine.is_gpu and ":" in spec and ":int32" not in spec
        return "/job:localhost/replica:0/task:0" + (FIRST_GPU if is_on_the_gpu else HOST)

    variables = tuple((position, placement(position)) for position, _ in signature.variables)
    return signature._replace(scope="", variables=variables, machine=machine)
