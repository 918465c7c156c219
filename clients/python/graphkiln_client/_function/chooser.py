"""Picks the way to run a cluster whose shapes or constants are known only inside a step.

The graph calls it once for each new set of them, and remembers the answer.
"""

import itertools
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphkiln_client import _background
from graphkiln_client._errors import KilnError, ServiceUnavailable
from graphkiln_client._function import answers
from graphkiln_client._function.arguments import Traits, shape_trait, value_trait
from graphkiln_client._function.history import History
from graphkiln_client._function.service import Service
from graphkiln_client._routes.roster import Roster
from graphkiln_client._runtime import entries, specs
from graphkiln_client._runtime.counters import RunCounts
from graphkiln_client._runtime.devices import Device
from graphkiln_client._runtime.entries import Loaded
from graphkiln_client._runtime.launches import END_OF_SHAPE, WAYS
from graphkiln_client.v1 import kiln_pb2, report_pb2

_REMEMBERED_REFUSALS = range(4096, 8192)
"""Earlier ones are counted, to learn which shapes are used most. Later ones would fill memory."""
_PATIENCE_SECONDS = 0.25
"""For an executable that a cache may hold already."""

_Inputs = tuple[tuple[str, ...], tuple[bytes, ...]]
"""The specs of a cluster's arguments, and the values of its constants."""


@dataclass(frozen=True)
class Ledger:
    """Where a function's clusters say what they did."""

    runs: RunCounts
    history: History
    names: dict[str, str]
    """The user's names for the function's inputs."""
    waits: bool
    """Whether a step waits for a cluster's executable."""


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
        self.admitted = 0
        """How many sets of inputs it has asked the service about."""
        self._ways: dict[_Inputs, str | _background.Errand[str]] = {}
        self._latest: _background.Errand[str] | None = None
        self._roster = Roster(service.settings.max_shapes)
        self._refusals = itertools.count()
        self._lock = threading.Lock()

    @property
    def is_busy(self) -> bool:
        return self._latest is not None and not self._latest.outcome.done()

    def know(self, loaded: Loaded) -> None:
        inputs = tuple(loaded.entry.specs), tuple(each.content for each in loaded.entry.constants)
        self._roster.admits(inputs)
        self._ways[inputs] = self._way_of(loaded)

    def __call__(self, sizes: Any, *constants: Any) -> tuple[np.int32, np.bool_]:
        way, remember = "uncompiled", True
        with self._service.fallback.guard(), self._lock:
            inputs = self._specs(sizes.tolist()), tuple(each.tobytes() for each in constants)
            way, remember = self._decide(inputs)
            self._service.fallback.flush()
        return np.int32(WAYS.index(way)), np.bool_(remember)

    def _decide(self, inputs: _Inputs) -> tuple[str, bool]:
        if inputs not in self._ways:
            if not self._roster.admits(inputs):
                if not (refusals := next(self._refusals)):
                    self._note(inputs, compiled=False)
                return "uncompiled", refusals in _REMEMBERED_REFUSALS
            self._note(inputs, compiled=True)
            self.admitted += 1
            self._ways[inputs] = self._ask(inputs)
        way = self._ways[inputs]
        if isinstance(way, str):
            return way, True
        if way.outcome.done():
            return way.outcome.result(), True
        self._service.announce_outage()
        return "uncompiled", False

    def _ask(self, inputs: _Inputs) -> str | _background.Errand[str]:
        if self._ledger.waits:
            try:
                return self._service.ask(lambda: self._specialize(inputs))
            except ServiceUnavailable:
                if not self._service.settings.fallback:
                    raise
        errand = self._latest = self._service.pursue(self._specialize, inputs)
        errand.wait_if_near(_PATIENCE_SECONDS)
        return errand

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

    def _note(self, inputs: _Inputs, compiled: bool) -> None:
        earlier, name = list(map(self._traits, self._ways)), self._cluster.report.name
        self._ledger.history.note(self._traits(inputs), earlier, compiled, name)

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
            outlives_call=True,
        )
        try:
            answer = self._service.client.specialize(question)
        except KilnError as error:
            if error.code != "INVALID_ARGUMENT":
                raise
            # XLA refuses these inputs, so TensorFlow's own kernels give the result or the error.
            return "uncompiled"
        job = device.environment()
        way = self._way_of(
            answers.settle(self._service, answer, "", answer.binding.key, job, cluster.device_name)
        )
        if way == "launch" and _background.is_in_an_errand():
            given = kiln_pb2.Entry(specs=question.specs, constants=question.constants)
            entries.compile_here(cluster.report.function, given, cluster.device_name)
        return way

    def _way_of(self, settled: Loaded | str) -> str:
        if isinstance(settled, str):
            return settled
        if settled.name == self._cluster.function.signature.name:
            return "artifact"
        self._service.fallback.launch_instead("it was given the executable of another function")
        return "launch"
