"""What a function request says about the function's arguments."""

from graphkiln import dtypes
from graphkiln.analysis.inference import Inference
from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir import limits
from graphkiln.ir.facts import Facts
from graphkiln.ir.graph import Graph
from graphkiln.ir.serde.signatures import traced_specs
from graphkiln.options import Options
from graphkiln.specs import Spec

_SCALAR_KEYS = "_graphkiln_scalar_keys"
"""A job puts this attribute on an argument, having asked the table itself."""


def argument_facts(graph: Graph, options: Options, inference: Inference) -> list[Facts]:
    """Without specs in the request, the shapes are those that the function was traced with."""
    definition = graph.definition
    if definition is None:
        return []
    given = options.arg_specs() or traced_specs(definition)
    if len(given) != len(graph.args):
        raise InvalidInput(
            f"The function {quoted(definition.signature.name)} has {len(graph.args)} arguments, "
            f"counting those that it captured, but the request has {len(given)} specs."
        )
    for position, (arg, spec) in enumerate(zip(graph.args, given, strict=True)):
        limits.check_shape(spec.shape, f"Argument {position}, {quoted(arg.name)},")
        if arg.dtypes[0] != spec.tensor_dtype:
            raise InvalidInput(
                f"Argument {position}, {quoted(arg.name)}, is {dtypes.name(arg.dtypes[0])}, "
                f"but its spec is {spec}."
            )
    first = _first_aliases(graph, given, options)
    found = []
    for position, arg in enumerate(graph.args):
        facts = inference.fed(arg.name, given[position], graph.args[first[position]])
        marks = definition.arg_attr[position].attr if position in definition.arg_attr else ()
        if facts.variable and _SCALAR_KEYS in marks:
            facts = facts._replace(variable=facts.variable._replace(has_scalar_keys=True))
        found.append(facts)
    return found


def _first_aliases(graph: Graph, given: list[Spec], options: Options) -> list[int]:
    """For each argument, the first one that holds the same variable."""
    assert graph.definition is not None
    declared: dict[int, list[int]] = {}
    for position, identity in sorted(graph.definition.resource_arg_unique_id.items()):
        declared.setdefault(identity, []).append(position)
    first = list(range(len(given)))
    for group in (*options.alias_groups(), *declared.values()):
        for position in group:
            if position >= len(given) or graph.args[position].dtypes[0] != dtypes.RESOURCE:
                raise InvalidInput(f"The alias {position} is not the position of a resource.")
            if given[position] != given[group[0]]:
                raise InvalidInput(f"The aliases {group[0]} and {position} have different specs.")
        joined = {first[position] for position in group}
        first = [min(joined) if each in joined else each for each in first]
    return first
