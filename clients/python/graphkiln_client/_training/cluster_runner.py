"""The callback that runs one cluster's executable in the middle of a TensorFlow step."""

import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.ops import script_ops

from graphkiln_client._errors import KilnError, ServiceUnavailable
from graphkiln_client._training import hooks, request
from graphkiln_client._training.executables import Executable, Unloadable
from graphkiln_client._training.layout import Layout
from graphkiln_client._training.service import Service
from graphkiln_client._training.stand_in import StandIn
from graphkiln_client.v1 import kiln_pb2, report_pb2


class ClusterRunner(script_ops.EagerFunc):  # type: ignore[misc]
    """Takes the cluster's tensors, then its stacks, and returns its results, then its updates.

    A donated variable is the exception: its handle comes in, and it is assigned here. Nothing of
    the base class is used but its type, since its wrapping of tensors costs more than a small step.
    """

    def __init__(
        self,
        service: Service,
        name: str,
        cluster: report_pb2.Cluster,
        function_digest: str,
        executable: Executable | None,
        functions: dict[str, Any],
        count: Callable[[str], None],
    ) -> None:
        from graphkiln_client._training import xla

        self.layout = Layout(cluster, functions[cluster.function].signature)
        self.token = script_ops._py_funcs.insert(self)
        self._xla = xla
        self._service = service
        self._name = name
        self._function_digest = function_digest
        self._count = count
        self._stand_in = StandIn(self.layout, functions)
        self._lock = threading.Lock()
        self._known: dict[Hashable, Executable | str] = {}
        if executable is not None:
            self._known[self.layout.bound_key()] = executable

    def __call__(self, device: str, token: str, args: Sequence[Any]) -> list[Any]:
        try:
            return self._run(args)
        except BaseException as error:
            hooks.raised_inline.error = error
            if isinstance(error, Exception):
                raise
            raise RuntimeError("The step was interrupted.") from error

    def _run(self, args: Sequence[Any]) -> list[Any]:
        layout = self.layout
        key = layout.key(args)
        chosen = self._known.get(key) or self._specialized(key, args)
        self._count(chosen if isinstance(chosen, str) else "artifact")
        if isinstance(chosen, str):
            return self._stand_in.run(args, launch=chosen == "launch")
        xla = self._xla
        if layout.donated:
            return self._run_in_place(chosen, args)
        results = chosen([xla.borrow(tensor) for tensor in args[layout.constants :]])
        return [xla.as_tensor(buffer) for buffer in results]

    def _run_in_place(self, executable: Executable, args: Sequence[Any]) -> list[Any]:
        """jaxlib writes over a buffer only if nothing else holds it, so the variables let go."""
        xla, layout = self._xla, self.layout
        state: dict[int, Any] = {}
        try:
            for position, (dtype, _) in layout.donated.items():
                handle = args[position]
                state[position] = xla.own(tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype))
                tf.raw_ops.AssignVariableOp(resource=handle, value=tf.zeros([0], dtype))
            passed = range(layout.constants, len(args))
            results = executable([state[i] if i in state else xla.borrow(args[i]) for i in passed])
            state = {position: results[output] for position, (_, output) in layout.donated.items()}
        finally:
            for position, buffer in state.items():
                tf.raw_ops.AssignVariableOp(resource=args[position], value=xla.lend(buffer))
        in_place = {output for _, output in layout.donated.values()}
        return [xla.as_tensor(each) for i, each in enumerate(results) if i not in in_place]

    def _specialized(self, key: Hashable, args: Sequence[Any]) -> Executable | str:
        """An executable for new shapes or constants, or else the way to run without one."""
        with self._lock:
            if key not in self._known:
                if len(self._known) >= self._service.settings.max_shapes:
                    return "uncompiled"
                self._known[key] = self._request(args)
            return self._known[key]

    def _request(self, args: Sequence[Any]) -> Executable | str:
        service, layout, executables = self._service, self.layout, self._service.executables
        assert executables is not None
        question = kiln_pb2.SpecializeRequest(
            function_digest=self._function_digest,
            specs=layout.specs(args),
            constants=[
                report_pb2.ConstantValue(
                    spec=request.spec(each.dtype, each._shape_tuple()),
                    content=each.numpy().tobytes(),
                )
                for each in args[: layout.constants]
            ],
            layout="stacked",
            stacks=layout.cluster.stacks,
            job=service.job,
        )
        try:
            answer = service.ask(lambda: service.client.specialize(question))
            if answer.failures:
                raise Unloadable(f"the service could not: {answer.failures[0].error.message}")
            artifacts = [each for each in answer.artifacts if each.kind == "executable"]
            return service.ask(lambda: executables.load(artifacts))[0]
        except Unloadable as cause:
            service.launch_instead(self._name, str(cause))
            return "launch"
        except KilnError as error:
            # If XLA refuses these shapes, TensorFlow's own kernels give the result or the error.
            if isinstance(error, ServiceUnavailable) or error.code != "INVALID_ARGUMENT":
                service.fall_back(self._name, error)
            return "uncompiled"
