"""The callback that runs one cluster's executable in the middle of a TensorFlow step."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from graphkiln_client._training import hooks
from graphkiln_client._training.chooser import Chooser
from graphkiln_client._training.executables import Executable
from graphkiln_client._training.layout import Layout


class ClusterRunner(hooks.Callback):
    """Takes the cluster's tensors, then its stacks, and returns its results, then its updates.

    With no GPU, a donated variable is the exception: its handle comes in, and it is assigned here.
    """

    def __init__(self, layout: Layout, chooser: Chooser, count: Callable[[str], None]) -> None:
        from graphkiln_client._training import xla  # a job on the launch runtime has no jaxlib

        super().__init__()
        self.layout = layout
        self.chooser = chooser
        self._xla = xla
        self._handover = xla.handover_on(layout.device) if layout.device.is_placed else None
        self._count = count

    def run(self, args: Sequence[Any]) -> list[Any]:
        xla, layout = self._xla, self.layout
        executable = self.chooser.known.get(layout.key(args[: layout.tensors]))
        shapes = [each._shape_tuple() for each in args[layout.tensors :]]
        if executable is None or isinstance(executable, str) or shapes != layout.stack_shapes:
            raise ValueError(
                f"The inputs of {layout.cluster.name} lack the shapes that they were traced with."
            )
        self._count("artifact")
        if self._handover:
            passed = args[layout.constants :]
            return self._handover.run(executable, passed, layout.overwritten, layout.signed)
        if layout.donated:
            return self._run_in_place(executable, args)
        results = executable([xla.borrow(tensor) for tensor in args[layout.constants :]])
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
