"""Runs a GraphDef on stock TensorFlow, in this process."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.framework import op_def_registry

from graphkiln.errors import KilnError
from graphkiln.ir import protos
from graphkiln.specs import Spec
from graphkiln.verify.reference_runtime.linking import link
from graphkiln.verify.reference_runtime.rendezvous import TransferError
from graphkiln.verify.reference_runtime.runtime import Runtime

Array = NDArray[Any]


class LoadError(KilnError):
    """TensorFlow refuses to import the graph."""


@dataclass(frozen=True)
class Raised:
    """A run that ended in an error. `kind` is its class, such as InvalidArgumentError."""

    kind: str
    message: str


def is_stateful(op: str) -> bool | None:
    """None if this TensorFlow does not know the op."""
    definition = op_def_registry.get(op)
    return None if definition is None else bool(definition.is_stateful)


def numpy_dtype(dtype: int) -> np.dtype[Any]:
    found: np.dtype[Any] = np.dtype(tf.as_dtype(dtype).as_numpy_dtype)
    return found


class _VariableOps:
    """The ops that reach one variable from outside its graph."""

    def __init__(self, node: Any) -> None:
        handle, dtype = node.outputs[0], node.get_attr("dtype")
        self.new_value = tf.compat.v1.placeholder(dtype)
        if node.type == "VarHandleOp":
            self.is_initialized = tf.raw_ops.VarIsInitializedOp(resource=handle)
            self.value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=dtype)
            self.assign = tf.raw_ops.AssignVariableOp(resource=handle, value=self.new_value)
        else:
            self.is_initialized = tf.raw_ops.IsVariableInitialized(ref=handle)
            self.value = handle
            self.assign = tf.raw_ops.Assign(
                ref=handle, value=self.new_value, validate_shape=False
            ).op


class Session:
    """One life of a graph's variables, tables and random generators."""

    def __init__(
        self, session: Any, variables: Mapping[str, _VariableOps], runtime: Runtime | None
    ) -> None:
        self._session = session
        self._runtime = runtime
        self._variables = variables

    def run(
        self, tensors: Sequence[str], nodes: Sequence[str], feeds: Mapping[str, Array]
    ) -> list[Array] | Raised:
        try:
            if self._runtime:
                values = self._runtime.step(self._session, tensors, nodes, feeds)
            else:
                values, _ = self._session.run((list(tensors), list(nodes)), dict(feeds))
        except TransferError as error:
            return Raised(type(error).__name__, str(error))
        except (tf.errors.OpError, ValueError, TypeError) as error:
            # The last two are for a name that is missing, or a feed of the wrong shape.
            return Raised(type(error).__name__, _cause(error))
        return [_as_array(value) for value in values]

    def initialized_variables(self) -> list[str]:
        flags = self._session.run([ops.is_initialized for ops in self._variables.values()])
        return [name for name, flag in zip(self._variables, flags, strict=True) if flag]

    def read_variables(self) -> dict[str, Array]:
        reads = {name: self._variables[name].value for name in self.initialized_variables()}
        return {name: _as_array(value) for name, value in self._session.run(reads).items()}

    def assign_variables(self, values: Mapping[str, Array]) -> None:
        feeds = {self._variables[name].new_value: value for name, value in values.items()}
        self._session.run([self._variables[name].assign for name in values], feeds)


class LoadedGraph:
    def __init__(self, graph_def: bytes, variables: Iterable[str]) -> None:
        """`variables` names the variable nodes that its sessions can read and assign."""
        linked = protos.GraphDef.FromString(graph_def)
        try:
            self._runtime = link(linked)
        except TransferError as error:
            raise LoadError(str(error)) from error
        if self._runtime:
            graph_def = linked.SerializeToString()
        self._graph = tf.Graph()
        with self._graph.as_default():
            try:
                tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph_def), name="")
            except (tf.errors.OpError, ValueError) as error:
                raise LoadError(_cause(error)) from error
            tf.no_op()  # A session refuses to run at all on an empty graph.
            if self._runtime:
                self._runtime.install()
            nodes = map(self._graph.get_operation_by_name, variables)
            self._variables = {node.name: _VariableOps(node) for node in nodes}

    @property
    def transferred(self) -> int:
        """How many tensors have passed between the device and the host, in all its sessions."""
        return self._runtime.moved if self._runtime else 0

    def outputs(self, node: str) -> list[Spec]:
        return [
            Spec(tensor.dtype.base_dtype.as_datatype_enum, _shape(tensor.shape))
            for tensor in self._graph.get_operation_by_name(node).outputs
        ]

    def variable_spec(self, name: str) -> Spec:
        node = self._graph.get_operation_by_name(name)
        shape = _shape(tf.TensorShape(node.get_attr("shape")))
        return Spec(node.get_attr("dtype").as_datatype_enum, shape, is_variable=True)

    @contextmanager
    def session(self) -> Iterator[Session]:
        config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
        # A fused MatMul and Relu turns NaN into 0, which the two ops do not, and so hides it.
        rewrites = config.graph_options.rewrite_options
        rewrites.remapping = rewrites.OFF
        if self._runtime:
            self._runtime.configure(config)
        with closing(tf.compat.v1.Session(graph=self._graph, config=config)) as session:
            yield Session(session, self._variables, self._runtime)


def _shape(shape: Any) -> tuple[int, ...] | None:
    return None if shape.rank is None else tuple(-1 if n is None else n for n in shape.as_list())


def _as_array(value: Any) -> Array:
    # A copy, because the value of a reference variable shares memory with the variable.
    return np.array(value, dtype=object if isinstance(value, bytes) else None)


def _cause(error: Exception) -> str:
    """The line that says what is wrong, without TensorFlow's stack and preamble."""
    while isinstance(error.__context__, tf.errors.OpError):
        error = error.__context__
    lines = [line.strip() for line in str(getattr(error, "message", error)).splitlines()]
    return next((line for line in lines if line and "root error(s)" not in line), "")[:300]
