"""What is compiled and timed as one: a call of a trace, or a graph that holds such calls."""

import hashlib
import itertools
import os
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import tensorflow as tf

from graphkiln_client import _background, _compat
from graphkiln_client._compat import Trace
from graphkiln_client._function import assembly, hints, request
from graphkiln_client._function.chooser import Ledger
from graphkiln_client._function.programs import Rewritten
from graphkiln_client._function.service import Service
from graphkiln_client._runtime import function_defs
from graphkiln_client._shared import xla_flags
from graphkiln_client._shared.wording import count
from graphkiln_client.v1 import report_pb2

_CONVOLUTIONS = {"Conv", "Conv2D", "Conv3D", "DepthwiseConv2dNative"}
_numbers = itertools.count()


class Question(NamedTuple):
    key: str
    """Of its verdict: the program and the type of machine."""
    rewrite: Callable[[str], Rewritten | None]
    """Takes a route, and gives None if nothing is worth compiling."""
    machine: str
    """In words."""


class Subject(Protocol):
    trace: Trace
    hint: str

    def pose(self) -> Question:
        """The question holds the serialized graph, so it is not kept."""

    def convolves(self) -> bool: ...


class Call:
    """A trace on arguments of one signature. It is made on the calling thread."""

    def __init__(
        self,
        service: Service,
        trace: Trace,
        signature: request.Signature,
        ledger: Ledger,
        hint: str = "",
    ) -> None:
        self.number = next(_numbers)
        self.service = service
        self.trace = trace
        self.signature = signature
        self.ledger = ledger
        self.hint = hint
        self.reports: dict[str, report_pb2.Report] = {}
        """By route, those that the service has sent."""
        self._placement = _compat.current_device()

    def pose(self) -> Question:
        service, signature = self.service, self.signature
        with _background.inside_tensorflow():
            graph = request.graph_of(self.trace, signature, service.settings)
            content = graph.SerializeToString(deterministic=True)
            options = request.options_of(self.trace, signature, service.settings)
            machine = _machine(signature, service)

        def rewrite(route: str) -> Rewritten | None:
            hint = hints.for_route(self.hint, route)
            compilation = service.compile(self.trace, signature, content, options, route, hint)
            self.reports[route] = compilation.report
            if not compilation.report.clusters:
                return None
            _background.note_hit()
            return assembly.assemble(service, compilation, signature, self._placement, self.ledger)

        return Question(
            _digest(content, options.SerializeToString(), machine), rewrite, _in_words(signature)
        )

    def convolves(self) -> bool:
        functions = (each.cached_definition for each in (self.trace, *self.trace.children))
        return not _CONVOLUTIONS.isdisjoint(request.ops_in(functions))


class Enclosing:
    """A plain tf.function's trace, of which only the kiln functions' calls are ever sent."""

    hint = ""

    def __init__(self, trace: Trace, calls: Mapping[int, Call]) -> None:
        self.trace = trace
        self._calls = calls

    def pose(self) -> Question:
        questions = {number: call.pose() for number, call in self._calls.items()}
        with _background.inside_tensorflow():
            functions = [each.cached_definition for each in (self.trace, *self.trace.children)]
            specs = list(map(request.argument_spec, self.trace.graph.inputs))
        ops = sorted(Counter(node.op for each in functions for node in each.node_def).items())

        def rewrite(route: str) -> Rewritten | None:
            parts = {number: each.rewrite(route) for number, each in questions.items()}
            compiled = {number: each for number, each in parts.items() if each is not None}
            return self._around(compiled) if compiled else None

        machine = next((each.machine for each in questions.values()), "")
        keys = [each.key for each in questions.values()]
        return Question(_digest(repr((keys, specs, ops)).encode()), rewrite, machine)

    def convolves(self) -> bool:
        return any(each.convolves() for each in self._calls.values())

    def _around(self, parts: dict[int, Rewritten]) -> Rewritten:
        functions, callees, edited = request.copied_functions(self.trace), {}, set()
        for number, part in parts.items():
            main = part.functions.pop(request.MAIN)
            functions |= part.functions
            callees[number] = function_defs.add(functions, main, request.MAIN)
        for name, function in functions.items():
            for node in function.node_def:
                if request.CALL in node.attr and node.attr[request.CALL].i in callees:
                    node.op = "StatefulPartitionedCall"
                    node.attr["f"].func.name = callees[node.attr[request.CALL].i]
                    function.signature.is_stateful = True
                    edited.add(name)
        function_defs.rename_edited(functions, request.MAIN, edited)
        return Rewritten.joining(functions, list(parts.values()))


def _machine(signature: request.Signature, service: Service) -> bytes:
    """All besides the program that changes how fast either route runs."""
    threads = tf.config.threading
    parts = (
        signature.device.job().SerializeToString(deterministic=True),
        _cores(),
        (threads.get_intra_op_parallelism_threads(), threads.get_inter_op_parallelism_threads()),
        (tf.config.optimizer.get_jit(), tf.config.optimizer.get_experimental_options()),
        xla_flags.parse(xla_flags.text_of("TF_XLA_FLAGS")).get("tf_xla_auto_jit"),
        [os.environ.get(each) for each in ("TF_ENABLE_ONEDNN_OPTS", "TF_NUM_INTRAOP_THREADS")],
        service.wants_entries(signature.device),
    )
    return repr(parts).encode()


def _in_words(signature: request.Signature) -> str:
    device = signature.device
    parts = (
        device.job().card or device.target,
        count(_cores(), "core"),
        f"TensorFlow {tf.__version__}",
    )
    return ", ".join(filter(None, parts))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(each).digest() for each in parts)).hexdigest()
