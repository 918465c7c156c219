"""What to run and what to look at, decided from the original graph alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from graphkiln import specs
from graphkiln.errors import quoted
from graphkiln.ir import protos
from graphkiln.ir.serde.node_lists import node_name
from graphkiln.specs import Spec
from graphkiln.verify.comparison import tolerance_for
from graphkiln.verify.graphs import GraphIndex, Reach, tensor_name
from graphkiln.verify.reference_runtime.runner import LoadedGraph
from graphkiln.verify.setup import VARIABLES, Setup, is_initializer
from graphkiln.verify.values import PLAIN_DTYPES


@dataclass(frozen=True)
class Target:
    """A fetch or a kept node. It runs alone, with only the feeds that the original needs."""

    root: str
    """`a:0` for a fetch and `^a` for a node."""
    tensors: list[str]
    """Those of its outputs that can be compared."""
    feeds: list[str]

    @property
    def name(self) -> str:
        return self.root.removeprefix("^")


@dataclass
class RunPlan:
    setup: Setup
    initializers: list[Target] = field(default_factory=list)
    """They run once, before the setup."""
    targets: list[Target] = field(default_factory=list)
    """They run at every step."""
    kept_setup: list[str] = field(default_factory=list)
    """Nodes of the setup that the rewrite keeps, so that each graph runs its own."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason for each fetch or kept node that is not run."""
    feeds: dict[str, Spec] = field(default_factory=dict)
    variables: dict[str, Spec] = field(default_factory=dict)
    tolerance: float = 0


def make_plan(
    graph: GraphIndex,
    setup: Setup,
    feeds: Sequence[tuple[str, Spec | None]],
    fetches: Iterable[str],
    kept: Iterable[str],
) -> RunPlan:
    fed = {tensor_name(name): spec for name, spec in feeds}
    kept = list(dict.fromkeys(map(node_name, kept)))
    plan = RunPlan(setup, kept_setup=[n for n in (*setup.restore, *setup.loader) if n in kept])
    roots = [*(f"^{n}" for n in kept if n not in plan.kept_setup), *map(tensor_name, fetches)]
    reaches = {}
    for root in roots:
        reach = graph.reach([root], {*fed, *setup.paths})
        if refusal := reach.refusal():
            plan.skipped[root.removeprefix("^")] = refusal
        else:
            reaches[root] = reach

    loaded = LoadedGraph(protos.serialize(graph.extract(reaches)), ())
    used_dtypes: set[int] = set()
    for root, reach in reaches.items():
        needed = [name for name in reach.feeds if name not in setup.paths]
        feed_specs = {name: _feed_spec(loaded, name, fed.get(name)) for name in needed}
        if opaque := [name for name, spec in feed_specs.items() if spec.dtype not in PLAIN_DTYPES]:
            plan.skipped[root.removeprefix("^")] = (
                f"no value can be made for {quoted(opaque[0])}, which is a {feed_specs[opaque[0]]}"
            )
            continue
        target = Target(root, _comparable_outputs(graph, loaded, root), reach.feeds)
        if not target.tensors and not root.startswith("^"):
            plan.skipped[root] = "it is a handle or scratch space, with no value to compare"
            continue
        runs_once = root.startswith("^") and is_initializer(graph, target.name)
        (plan.initializers if runs_once else plan.targets).append(target)
        plan.feeds |= feed_specs
        plan.variables |= _variables(loaded, reach)
        used_dtypes.update(attr.type for node in reach.all_nodes() for attr in node.attr.values())
    plan.tolerance = tolerance_for(used_dtypes)
    return plan


def _feed_spec(loaded: LoadedGraph, name: str, requested: Spec | None) -> Spec:
    node, _, port = name.partition(":")
    declared = loaded.outputs(node)[int(port)]
    if requested is None or not specs.compatible(declared.shape, requested.shape):
        return declared
    return Spec(declared.dtype, specs.narrowed(declared.shape, requested.shape))


def _comparable_outputs(graph: GraphIndex, loaded: LoadedGraph, root: str) -> list[str]:
    node = node_name(root)
    outputs = list(enumerate(loaded.outputs(node)))
    if graph.nodes[node].op.startswith("FusedBatchNorm"):
        outputs = outputs[:3]  # The rest is scratch space, which each kernel fills in its own way.
    plain = [f"{node}:{port}" for port, spec in outputs if spec.dtype in PLAIN_DTYPES]
    return [name for name in plain if root in (name, f"^{node}")]


def _variables(loaded: LoadedGraph, reach: Reach) -> dict[str, Spec]:
    found = {n.name: loaded.variable_spec(n.name) for n in reach.nodes if n.op in VARIABLES}
    return {name: found[name] for name in sorted(found) if found[name].dtype in PLAIN_DTYPES}
