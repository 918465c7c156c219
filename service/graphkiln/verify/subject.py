"""One of the two graphs, put through the plan."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from graphkiln.ir import protos
from graphkiln.ir.serde.node_lists import node_name
from graphkiln.verify.comparison import Outcome
from graphkiln.verify.graphs import GraphIndex
from graphkiln.verify.plan import RunPlan, Target
from graphkiln.verify.reference_runtime.runner import Array, LoadedGraph, Raised, Session
from graphkiln.verify.setup import RESTORES, graft, renamed
from graphkiln.verify.values import Values

STEPS = 3


@dataclass
class Trace:
    """What one session did."""

    targets: dict[str, list[Outcome]] = field(default_factory=lambda: defaultdict(list))
    variables: dict[str, list[Outcome]] = field(default_factory=dict)
    setup: dict[str, list[Outcome]] = field(default_factory=dict)
    """The kept nodes that ran once."""
    setup_errors: list[Raised] = field(default_factory=list)

    @property
    def histories(self) -> dict[str, list[Outcome]]:
        return {**self.setup, **self.targets, **self.variables}


class Subject:
    def __init__(self, graph: GraphIndex, original: GraphIndex, plan: RunPlan) -> None:
        self._plan = plan
        # The plan vouches for the original alone, and a rewrite may come from any server.
        fed = {*plan.feeds, *plan.setup.paths}
        roots = [target.root for target in (*plan.initializers, *plan.targets)]
        roots += [f"^{name}" for name in plan.kept_setup]
        self._refusals = {
            root: graph.reach([root], fed).refusal(
                RESTORES if root[1:] in plan.setup.restore else ()
            )
            for root in roots
        }
        graph_def = graph.extract([*(root for root in roots if not self._refusals[root]), *fed])
        self._own_nodes = {node.name for node in graph_def.node}
        self._copies = graft(graph_def, original, [*plan.setup.nodes, *plan.variables])
        self._variables = {name: self._copies[name] for name in plan.variables}
        self._graph = LoadedGraph(protos.serialize(graph_def), self._variables.values())

    @property
    def transferred(self) -> int:
        return self._graph.transferred

    def run(self, values: Values, on_step: Callable[[str], None]) -> Trace:
        trace = Trace()
        with self._graph.session() as session:
            on_step("setting up")
            for target in self._plan.initializers:
                outcomes = self._run_target(session, target, values, 0)
                trace.setup |= {name: [outcome] for name, outcome in outcomes.items()}
            if self._plan.initializers:
                trace.variables |= self._read_variables(session, "as initialized")
            self._set_up(session, values, trace)
            for step in range(STEPS):
                on_step(f"step {step + 1} of {STEPS}")
                for target in self._plan.targets:
                    for name, outcome in self._run_target(session, target, values, step).items():
                        trace.targets[name].append(outcome)
            trace.variables |= self._read_variables(session, f"after {STEPS} steps")
        return trace

    def _set_up(self, session: Session, values: Values, trace: Trace) -> None:
        plan = self._plan
        self._run_setup(session, plan.setup.variable_initializers, trace)
        self._run_setup(session, plan.setup.restore, trace)
        # A run that failed stopped at no fixed point, so nothing that it assigned is kept.
        ready = set() if trace.setup_errors else set(session.initialized_variables())
        session.assign_variables(
            {
                self._variables[name]: values.make(name, spec)
                for name, spec in plan.variables.items()
                if name in values.given or self._variables[name] not in ready
            }
        )
        self._run_setup(session, plan.setup.loader, trace)
        self._run_setup(session, plan.setup.table_initializers, trace)

    def _run_setup(self, session: Session, nodes: list[str], trace: Trace) -> None:
        paths = self._plan.setup.paths
        results = []
        for name in (each for each in nodes if each in self._plan.kept_setup):
            results.append(self._run_own(session, f"^{name}", [], paths))
            trace.setup[name] = [results[-1] if isinstance(results[-1], Raised) else None]
        if copies := [self._copies[name] for name in nodes if name not in self._plan.kept_setup]:
            feeds = {
                renamed(name, self._copies): path
                for name, path in paths.items()
                if node_name(name) in self._copies
            }
            results.append(session.run([], copies, feeds))
        trace.setup_errors += [result for result in results if isinstance(result, Raised)]

    def _run_target(
        self, session: Session, target: Target, values: Values, step: int
    ) -> dict[str, Outcome]:
        paths = self._plan.setup.paths
        feeds = {
            name: paths[name] if name in paths else values.make(name, self._plan.feeds[name], step)
            for name in target.feeds
        }
        result = self._run_own(session, target.root, target.tensors, feeds)
        if isinstance(result, Raised):
            return dict.fromkeys(target.tensors or [target.name], result)
        return dict(zip(target.tensors, result, strict=True)) or {target.name: None}

    def _run_own(
        self, session: Session, root: str, tensors: Iterable[str], feeds: Mapping[str, Array]
    ) -> list[Array] | Raised:
        if self._refusals[root]:
            return Raised("Refusal", self._refusals[root])
        tensors = list(tensors)
        # A placeholder that nobody named may be gone, once its shape is folded to a constant.
        present = {n: value for n, value in feeds.items() if node_name(n) in self._own_nodes}
        return session.run(tensors, [] if tensors else [node_name(root)], present)

    def _read_variables(self, session: Session, when: str) -> dict[str, list[Outcome]]:
        values = session.read_variables()
        return {
            f"variable {name}, {when}": [values.get(own)] for name, own in self._variables.items()
        }
