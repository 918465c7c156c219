"""Runs a step in which ops wait for each other, and knows for certain when all of them do.

The session has one thread. An op that waits gives that thread back, by sleeping on a queue, its
bell. The thread takes the work that it made for itself before any from outside, so `wake`, a second
run, starts only when the step can do nothing more. No clock decides that a step is stuck.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import script_ops

from graphkiln import dtypes
from graphkiln.ir import protos
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.node_lists import Fields, Scope
from graphkiln.ir.values import Value
from graphkiln.verify.reference_runtime.rendezvous import (
    Array,
    Rendezvous,
    Site,
    TransferError,
    Work,
)

PREFIX = "graphkiln_runtime"
_BELLS = 16
_LAST_LOOKS = 10
_PAUSE_SECONDS = 0.01


class Runtime:
    """Its sessions take one step at a time."""

    def __init__(self) -> None:
        self.rendezvous = Rendezvous()
        self.moved = 0
        """How many tensors have crossed, in all steps."""
        self._callbacks: list[Callable[..., Any]] = []
        self._rounds: Counter[tuple[str, ...]] = Counter()
        self._listeners: dict[tuple[str, ...], list[Any]] = {}
        self._stirred = threading.Event()
        self._stepping_thread = 0
        self._idle_looks = 0
        self._wake: Any = None

    def callback(
        self, function: Callable[..., Any], takes: Sequence[int], gives: Sequence[int]
    ) -> Fields:
        """The attributes of a PyFunc node that calls `function`."""
        self._callbacks.append(function)  # TensorFlow holds it weakly.
        return {
            "token": ("string", script_ops._py_funcs.insert(function)),
            "Tin": ("list(type)", takes),
            "Tout": ("list(type)", gives),
        }

    def waiting_op(
        self,
        scope: Scope,
        site: Site,
        work: Callable[..., Work],
        inputs: Sequence[str],
        takes: Sequence[int],
    ) -> tuple[list[str], Fields]:
        """Adds nodes that do `work` on `inputs`. Returns what makes a PyFunc give its results."""

        def begin(*values: Array) -> np.int64:
            ticket = self.rendezvous.begin(site, work(*map(np.array, values)))
            self._stirred.set()
            return np.int64(ticket)

        ticket = [dtypes.INT64]
        begun = scope.add(
            f"{site.name}/begin", "PyFunc", inputs, self.callback(begin, takes, ticket)
        )
        loop = {
            "T": ("list(type)", ticket),
            "cond": ("func", f"{PREFIX}_is_waiting"),
            "body": ("func", f"{PREFIX}_sleep"),
        }
        slept = scope.add(f"{site.name}/wait", "While", [scope.output(begun)], loop)
        gives = [channel.dtype for channel in site.receives]
        return [scope.output(slept)], self.callback(self._collect, ticket, gives)

    def functions(self) -> list[Message]:
        """The two that `waiting_op` names."""
        is_waiting = _function_of_ticket("is_waiting", dtypes.BOOL)
        scope = Scope(is_waiting.node_def, is_waiting)
        ask = self.callback(self._is_waiting, [dtypes.INT64], [dtypes.BOOL])
        is_waiting.ret["result"] = scope.output(scope.add("ask", "PyFunc", ["ticket"], ask))
        return [is_waiting, _sleep_function()]

    def install(self) -> None:
        """Adds `wake` to the default graph."""
        bell, count = tf.numpy_function(self._choose_bell, [], [tf.int64, tf.int64])
        rings = tf.zeros(tf.reshape(count, [1]), tf.bool)
        bells = [
            tf.raw_ops.FIFOQueueV2(component_types=[tf.bool], shapes=[[]], shared_name=_bell(index))
            for index in range(_BELLS)
        ]
        handle = tf.gather(tf.stack(bells), bell)
        self._wake = tf.raw_ops.QueueEnqueueManyV2(handle=handle, components=[rings])

    @staticmethod
    def configure(config: Any) -> None:
        config.use_per_session_threads = True
        config.inter_op_parallelism_threads = 1
        config.device_count["GPU"] = 0  # A GPU finishes its ops on threads of its own.

    def step(
        self, session: Any, tensors: Sequence[str], nodes: Sequence[str], feeds: Mapping[str, Array]
    ) -> list[Any]:
        """Returns the tensors' values. Repeats of one step take different orders in turn."""
        kind = (*tensors, *nodes)
        if kind not in self._listeners:
            self._listeners[kind] = _listen_for_errors(session.graph, tensors, nodes)
        fetches = list(tensors), [*nodes, *self._listeners[kind]]
        rendezvous = self.rendezvous = Rendezvous(self._rounds[kind])
        self._rounds[kind] += 1
        self._stepping_thread, self._idle_looks = threading.get_ident(), 0
        with ThreadPoolExecutor(1) as pool:
            step = pool.submit(session.run, fetches, dict(feeds))
            step.add_done_callback(lambda _: self._stirred.set())
            while not step.done():
                if rendezvous.waits:
                    session.run(self._wake)
                    time.sleep(_PAUSE_SECONDS if self._idle_looks else 0)
                else:
                    self._stirred.wait()
                    self._stirred.clear()
        self.moved += rendezvous.moved
        # An op that failed by itself leaves the others waiting, and is the cause.
        failure = step.exception()
        is_consequence = isinstance(failure, tf.errors.CancelledError)
        if rendezvous.error and (is_consequence or TransferError.__name__ in str(failure)):
            raise rendezvous.error
        values, _ = step.result()
        rendezvous.check_all_received()
        return list(values)

    def _choose_bell(self) -> tuple[np.int64, np.int64]:
        """Which bell to ring, and how many sleep on it."""
        rendezvous, ticket = self.rendezvous, None
        # A thread pool whose queue is full runs a task on the caller, before the step is idle.
        if threading.get_ident() == self._stepping_thread:
            return np.int64(0), np.int64(0)
        if not rendezvous.error:
            try:
                ticket = rendezvous.advance()
            except TransferError as error:
                rendezvous.error = error
        self._idle_looks = self._idle_looks + 1 if ticket is None else 0
        # The last looks are for the rare op that ends on another thread.
        if self._idle_looks > _LAST_LOOKS and not rendezvous.error:
            rendezvous.error = rendezvous.deadlock()
        if rendezvous.error and rendezvous.waits:
            ticket, _ = rendezvous.waits.popitem()
        if ticket is None:
            return np.int64(0), np.int64(0)
        bell = ticket % _BELLS
        return np.int64(bell), np.int64(1 + sum(t % _BELLS == bell for t in rendezvous.waits))

    def _is_waiting(self, ticket: Array) -> np.bool_:
        return np.bool_(int(ticket) in self.rendezvous.waits)

    def _collect(self, ticket: Array) -> list[Array] | None:
        if self.rendezvous.error:
            raise self.rendezvous.error
        return self.rendezvous.results.pop(int(ticket)) or None


def _listen_for_errors(graph: Any, tensors: Sequence[str], nodes: Sequence[str]) -> list[Any]:
    """Two nodes that give the step the error of an op deep inside a function, as it happens.

    Otherwise a sleeper, cancelled because of that error, could report first.
    """
    value = tf.compat.v1.AttrValue
    cpu, flag = value(s=b"/job:localhost/replica:0/task:0/device:CPU:0"), value(type=dtypes.BOOL)
    fields = {
        "tensor_name": value(s=PREFIX.encode()),
        "send_device": cpu,
        "recv_device": cpu,
        "send_device_incarnation": value(i=1),
    }
    with graph.as_default():
        try:
            ends = [*(tf.identity(graph.as_graph_element(each)) for each in tensors), *nodes]
            with tf.control_dependencies([graph.as_graph_element(each) for each in ends]):
                done = tf.constant(True)
        except KeyError as error:
            raise ValueError(*error.args) from error
        send = graph.create_op("_Send", [done], name=PREFIX, attrs={**fields, "T": flag})
        receive = graph.create_op("_Recv", [], name=PREFIX, attrs={**fields, "tensor_type": flag})
    return [send, receive]


def _bell(index: int) -> str:
    return f"{PREFIX}_bell_{index}"


def _function_of_ticket(name: str, result: int) -> Message:
    function = protos.FunctionDef(signature={"name": f"{PREFIX}_{name}", "is_stateful": True})
    function.signature.input_arg.add(name="ticket", type=dtypes.INT64)
    function.signature.output_arg.add(name="result", type=result)
    return function


def _sleep_function() -> Message:
    function = _function_of_ticket("sleep", dtypes.INT64)
    scope = Scope(function.node_def, function)
    ring: Fields = {"component_types": ("list(type)", [dtypes.BOOL])}
    int64, resource = ("type", dtypes.INT64), ("type", dtypes.RESOURCE)
    bells = []
    for index in range(_BELLS):
        queue = {**ring, "shapes": ("list(shape)", [()]), "shared_name": ("string", _bell(index))}
        bells.append(scope.output(scope.add("bell", "FIFOQueueV2", [], queue), 0, "handle"))
    scope.add("bells", "Pack", bells, {"T": resource, "N": ("int", _BELLS)})
    count = Value(dtypes.INT64, (), np.int64(_BELLS).tobytes())
    scope.add("count", "Const", [], {"dtype": int64, "value": ("tensor", count)})
    scope.add("index", "FloorMod", ["ticket", "count:output:0"], {"T": int64})
    chosen = {"Tparams": resource, "Tindices": int64}
    scope.add("own", "Gather", ["bells:output:0", "index:z:0"], chosen)
    scope.add("sleep", "QueueDequeueV2", ["own:output:0"], ring)
    scope.add("awake", "Identity", ["ticket", "^sleep"], {"T": int64})
    function.ret["result"] = "awake:output:0"
    return function
