"""The callback that picks a way to run a cluster whose shapes or constants may change.

The graph branches on its answer. A callback must not call a TensorFlow function itself: that
would wait for a thread of the very pool that the callback is holding.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from graphkiln_client._errors import KilnError
from graphkiln_client._training import devices, hooks, request
from graphkiln_client._training.arguments import Traits, shape_trait, value_trait
from graphkiln_client._training.executables import Executable, Unloadable
from graphkiln_client._training.history import History
from graphkiln_client._training.layout import Key, Layout
from graphkiln_client._training.service import Service
from graphkiln_client.v1 import kiln_pb2, report_pb2

WAYS = ("artifact", "launch", "uncompiled")


@dataclass(frozen=True)
class Ledger:
    """Where a function's clusters say what they did."""

    count: Callable[[str], None]
    """Takes the way of one run."""
    history: History
    names: dict[str, str]
    """The user's names for the function's inputs."""


@functools.cache
def _positions() -> dict[str, Any]:
    with tf.init_scope(), tf.device(devices.HOST):
        return {way: tf.constant(position) for position, way in enumerate(WAYS)}


class Chooser(hooks.Callback):
    """Takes the cluster's tensors, and returns a position in WAYS.

    It runs on the host, so in a job with a GPU it takes the constants and only the others' shapes.
    """

    def __init__(
        self,
        service: Service,
        name: str,
        layout: Layout,
        function_digest: str,
        ledger: Ledger,
    ) -> None:
        super().__init__()
        self.known: dict[Key, Executable | str] = {}
        """By the layout's key, an executable or else the way to run without one."""
        self._service = service
        self._name = name
        self._layout = layout
        self._function_digest = function_digest
        self._ledger = ledger
        self._has_refused = False
        self._positions = _positions()
        self._lock = threading.Lock()

    def run(self, args: Sequence[Any]) -> list[Any]:
        layout = self._layout
        shapes = [each._shape_tuple() for each in args]
        if layout.device.is_placed:
            shapes[layout.constants :] = [
                tuple(a.numpy().tolist()) for a in args[layout.constants :]
            ]
        key = layout.key(args, shapes)
        with self._lock:
            if key not in self.known and not self._has_refused:
                self._add(key, args, shapes)
        chosen = self.known.get(key, "uncompiled")
        if not isinstance(chosen, str):
            return [self._positions["artifact"]]
        self._ledger.count(chosen)
        return [self._positions[chosen]]

    def _add(self, key: Key, args: Sequence[Any], shapes: list[request.Shape]) -> None:
        earlier = list(map(self._traits, self.known))
        self._has_refused = len(self.known) >= self._service.settings.max_shapes
        if not self._has_refused:
            self.known[key] = self._specialize(args, shapes)
        cluster = self._layout.cluster.name
        self._ledger.history.note(self._traits(key), earlier, not self._has_refused, cluster)

    def _traits(self, key: Key) -> Traits:
        layout, (shapes, values) = self._layout, key
        traits: Traits = {}
        for position, shape in enumerate(shapes):
            tensor = layout.cluster.arguments[position].name.removesuffix(":0")
            own = traits[self._ledger.names.get(tensor, tensor)] = {"shape": shape_trait(shape)}
            if position < len(values):
                own["value"] = value_trait(values[position], layout.input_dtypes[position], shape)
        return traits

    def _specialize(self, args: Sequence[Any], shapes: list[request.Shape]) -> Executable | str:
        service, layout = self._service, self._layout
        site = service.site(layout.device)
        if (executables := site.executables) is None:
            return "launch"
        specs = list(map(request.spec, layout.input_dtypes, shapes))
        question = kiln_pb2.SpecializeRequest(
            function_digest=self._function_digest,
            specs=[*specs, *(each.spec for each in layout.cluster.arguments[layout.tensors :])],
            constants=[
                report_pb2.ConstantValue(spec=spec, content=each.numpy().tobytes())
                for spec, each in zip(specs[: layout.constants], args, strict=False)
            ],
            layout="stacked",
            stacks=layout.cluster.stacks,
            targets=[site.target],
            job=site.job,
        )
        try:
            answer = service.ask(lambda: service.client.specialize(question))
            return service.ask(lambda: executables.load(answer, {""}))[""]
        except Unloadable as cause:
            service.launch_instead(self._name, str(cause))
            return "launch"
        except KilnError as error:
            # If XLA refuses these inputs, TensorFlow's own kernels give the result or the error.
            if error.code != "INVALID_ARGUMENT":
                service.fall_back(self._name, error)
            return "uncompiled"
