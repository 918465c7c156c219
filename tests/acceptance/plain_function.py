"""Runs a cluster's plain function on stock TensorFlow, on seeded arguments that it accepts."""

from dataclasses import dataclass

import numpy as np

from graphkiln.ir import protos
from graphkiln.options import Options
from graphkiln.specs import Spec
from graphkiln.verify import comparison
from graphkiln.verify.function_call import CALL, calling_graph
from graphkiln.verify.graphs import GraphIndex
from graphkiln.verify.reference_runtime.runner import LoadedGraph, Raised, numpy_dtype
from graphkiln.verify.values import RANGES, Ranges, Values

# Zero is the only index into an axis of one element.
_RANGES = (*RANGES, Ranges((0.1, 0.9), (0, 0), ()))


@dataclass
class Call:
    values: Values
    arguments: list
    results: list
    variables: dict
    """The value of each variable after the call, by its argument's index."""

    @property
    def outputs(self):
        return outputs(self.results, self.variables)


class PlainFunction:
    def __init__(self, graph_def, cluster):
        """`cluster` is the report's message, and has a binding."""
        (function,) = (
            f for f in graph_def.library.function if f.signature.name == cluster.function
        )
        self._names = [argument.name for argument in function.signature.input_arg]
        self._specs = [Spec.parse(argument.spec) for argument in cluster.arguments]
        self._results = [f"{CALL}:{index}" for index in range(len(cluster.results))]
        sources = [function.ret[result.name] for result in function.signature.output_arg]
        # A batch norm's scratch outputs have no defined value, nor even a defined shape.
        self.undefined = {i for i, source in enumerate(sources) if ":reserve_space_" in source}
        self._constants = {
            name: _array(constant)
            for name, constant in zip(self._names, cluster.binding.constants, strict=False)
        }
        self._variables = {i: self._names[i] for i, s in enumerate(self._specs) if s.is_variable}
        options = Options(function=cluster.function, args=tuple(map(str, self._specs)))
        calling = GraphIndex(calling_graph(graph_def, function, options))
        self._graph = LoadedGraph(
            protos.serialize(calling.extract([f"^{CALL}"])), self._variables.values()
        )
        nodes = calling.reach([f"^{CALL}"]).all_nodes()
        self.tolerance = comparison.tolerance_for(a.type for n in nodes for a in n.attr.values())

    def accepted_call(self):
        """No guard stands before the cluster here, so look for inputs that give no error or NaN."""
        attempts = [None]
        for ranges in _RANGES:
            attempts.append(self.call(Values(ranges)))
            call = attempts[-1]
            if call and all(map(comparison.is_informative, call.outputs)):
                return call
        return next(filter(None, attempts), None)

    def call(self, values):
        """None if it raises."""
        arguments = {
            name: self._constants[name] if name in self._constants else values.make(name, spec)
            for name, spec in zip(self._names, self._specs, strict=True)
        }
        state = {name: arguments[name] for name in self._variables.values()}
        feeds = {f"{name}:0": value for name, value in arguments.items() if name not in state}
        with self._graph.session() as session:
            session.assign_variables(state)
            results = session.run(self._results, [CALL], feeds)
            after = session.read_variables()
        if isinstance(results, Raised):
            return None
        variables = {index: after[name] for index, name in self._variables.items()}
        return Call(values, list(arguments.values()), results, variables)


def outputs(results, variables):
    return [*results, *(variables[index] for index in sorted(variables))]


def _array(constant):
    spec = Spec.parse(constant.spec)
    return np.frombuffer(constant.content, numpy_dtype(spec.dtype)).reshape(spec.shape)
