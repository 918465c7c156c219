"""Picks the way to run a cluster whose shapes or constants are known only inside a step.

The graph calls it once for each new set of them, and remembers the answer.
"""

import itertools
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphkiln_client._errors import KilnError
from graphkiln_client._function import answers
from graphkiln_client._function.arguments import Traits, shape_trait, value_trait
from graphkiln_client._function.history import History
from graphkiln_client._function.service import Service
from graphkiln_client._runtime import specs
from graphkiln_client._runtime.counters import RunCounts
from graphkiln_client._runtime.devices import Device
from graphkiln_client._runtime.entries import Loaded
from graphkiln_client._runtime.launches import END_OF_SHAPE, WAYS
from graphkiln_client.v1 import kiln_pb2, report_pb2

_MOST_REMEMBERED = 4096
"""By the graph. Past `max_shapes`, a job may go on meeting new shapes for ever."""

_Inputs = tuple[tuple[str, ...], tuple[bytes, ...]]
"""The specs of a cluster's arguments, and the values of its constants."""


@dataclass(frozen=True)
class Ledger:
    """Where a function's clusters say what they did."""

    runs: RunCounts
    history: History
    names: dict[str, str]
    """The user's names for the function's inputs."""


@dataclass(frozen=True)
class OpenCluster:
    report: report_pb2.Cluster
    function_digest: str
    function: Any
    """What each of its entries launches."""
    device: Device
    device_name: str


class Chooser:
    def __init__(self, service: Service, cluster: OpenCluster, ledger: Ledger) -> None:
        self._service = service
        self._cluster = cluster
        self._ledger = ledger
        self._ways: dict[_Inputs, str] = {}
        self._has_refused = False
        self._asked = itertools.count()
        self._lock = threading.Lock()

    def know(self, loaded: Loaded) -> None:
        values = tuple(each.content for each in loaded.entry.constants)
        self._ways[tuple(loaded.entry.specs), values] = self._way_of(loaded)

    def __call__(self, sizes: Any, *constants: Any) -> tuple[np.int32, np.bool_]:
        way = "uncompiled"
        with self._service.fallback.guard():
            inputs = self._specs(sizes.tolist()), tuple(each.tobytes() for each in constants)
            with self._lock:
                if inputs not in self._ways and not self._has_refused:
                    self._add(inputs)
            way = self._ways.get(inputs, way)
        remember = not self._has_refused or next(self._asked) < _MOST_REMEMBERED
        return np.int32(WAYS.index(way)), np.bool_(remember)

    def _specs(self, sizes: list[int]) -> tuple[str, ...]:
        shapes: list[tuple[int, ...]] = []
        shape: list[int] = []
        for size in sizes[2:]:
            if size == END_OF_SHAPE:
                shapes, shape = [*shapes, tuple(shape)], []
            else:
                shape.append(size)
        declared = [each.spec for each in self._cluster.report.arguments]
        pairs = zip(declared, shapes, strict=False)
        tensors = [text.partition("[")[0] + specs.dimensions(shape) for text, shape in pairs]
        return (*tensors, *declared[len(tensors) :])

    def _add(self, inputs: _Inputs) -> None:
        earlier = list(map(self._traits, self._ways))
        self._has_refused = len(self._ways) >= self._service.settings.max_shapes
        if not self._has_refused:
            self._ways[inputs] = self._service.ask(lambda: self._specialize(inputs))
        name = self._cluster.report.name
        self._ledger.history.note(self._traits(inputs), earlier, not self._has_refused, name)

    def _traits(self, inputs: _Inputs) -> Traits:
        traits: Traits = {}
        arguments = self._cluster.report.arguments
        for argument, text, value in itertools.zip_longest(arguments, *inputs):
            if argument.kind != "resource":
                tensor, (dtype, shape) = argument.name.removesuffix(":0"), specs.parse(text)
                own = traits[self._ledger.names.get(tensor, tensor)] = {"shape": shape_trait(shape)}
                if value is not None:
                    own["value"] = value_trait(value, dtype, shape)
        return traits

    def _specialize(self, inputs: _Inputs) -> str:
        cluster, device = self._cluster, self._cluster.device
        question = kiln_pb2.SpecializeRequest(
            function_digest=cluster.function_digest,
            specs=inputs[0],
            constants=[
                report_pb2.ConstantValue(spec=s, content=c) for s, c in zip(*inputs, strict=False)
            ],
            targets=[device.target],
            job=device.job(),
            executables="tensorflow",
            in_place=cluster.report.in_place,
        )
        try:
            answer = self._service.client.specialize(question)
        except KilnError as error:
            if error.code != "INVALID_ARGUMENT":
                raise
            # XLA refuses these inputs, so TensorFlow's own kernels give the result or the error.
            return "uncompiled"
        job = device.environment()
        return self._way_of(
            answers.settle(self._service, answer, "", answer.binding.key, job, cluster.device_name)
        )

    def _way_of(self, settled: Loaded | str) -> str:
        if isinstance(settled, str):
            return settled
        if settled.name == self._cluster.function.signature.name:
            return "artifact"
        self._service.fallback.launch_instead("it was given the executable of another function")
        return "launch"
