"""How much of the corpus is compiled, and in how many clusters, beside TensorFlow's own choice.

Run it from the repository's root: `uv run python -m benchmarks.coverage`.
docs/reference/benchmarks.md gives the rule by which ops are counted.
"""

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from graphkiln import dtypes
from graphkiln.analysis.compilability import Refusal
from graphkiln.ir import attrs, kinds
from graphkiln.ir.graph import Node
from graphkiln.ir.serde.files import read_input
from graphkiln.options import Options
from graphkiln.passes.manager import PassManager
from graphkiln.rewrite import read_unit
from tests.passes import stock
from tests.support import shared

TAG = "_coverage_id"
"""Both sides rename ops as they inline them, but keep their attributes."""
UNCOUNTED = kinds.PLUMBING | kinds.DATAFLOW_CONTROL | kinds.CALLS | kinds.IFS | kinds.CASES
UNCOUNTED |= kinds.WHILES
POLICIES = {"fast": "", "all": "--tf_xla_min_cluster_size=1"}
"""With the flags that give TensorFlow the same smallest cluster."""
FAST = "`policy=fast`"

RULES = {
    "Same results and checks": ("differs", "hoisted", "guard", "invalid_shapes"),
    "No recompile for data": ("dynamic_shape", "dynamic_constant"),
    "Proven control flow and lists": ("control_flow", "tensor_list"),
    "Variables and initializers": ("initializer", "reference", "resource", "feed"),
    FAST: ("slower", "too_small"),
}
RULE_OF = {code: rule for rule, codes in RULES.items() for code in codes}
NO_RULE = "No rule"


class Choice(NamedTuple):
    """Ops are known by their tags."""

    clusters: list[set[int]]
    host: dict[int, str]
    """With the code of the reason, where that is known."""

    @property
    def compiled(self) -> set[int]:
        return set().union(*self.clusters)

    @property
    def ops(self) -> set[int]:
        return self.compiled | set(self.host)

    def score(self, counted: set[int]) -> Counter[str]:
        clusters = sum(not counted.isdisjoint(each) for each in self.clusters)
        return Counter(ops=len(counted), compiled=len(self.compiled & counted), clusters=clusters)


def node_defs(graph_def: Any) -> list[Any]:
    return [*graph_def.node, *(n for each in graph_def.library.function for n in each.node_def)]


def tagged(entry: dict[str, Any], barred: Iterable[int] = ()) -> Any:
    graph_def = shared.corpus().load(entry)
    functions = {each.signature.name for each in graph_def.library.function}
    nodes = node_defs(graph_def)
    for tag, node in enumerate(nodes):
        if node.op not in UNCOUNTED and node.op not in functions:
            node.attr[TAG].i = tag
    for tag in barred:
        nodes[tag].attr["_XlaCompile"].b = False
    return graph_def


def our_choice(entry: dict[str, Any], policy: str, one_run: bool = False) -> Choice:
    """With `one_run`, the fetches and the step run only together, as TensorFlow assumes."""
    asked = shared.corpus_options(entry)
    options = Options(
        fetches=asked.fetches, feeds=asked.feeds, keep=tuple(entry["step_targets"]), policy=policy
    )
    unit, _ = read_unit(read_input(tagged(entry).SerializeToString(), options), options)
    if one_run:
        graph = unit.graph
        outputs = [tensor for node in graph.kept for tensor in node.outputs]
        types = attrs.encode("list(type)", [dtypes.base(each.dtype) for each in outputs])
        root = unit.importer.node(graph.fresh_name("all"), "IdentityN", {"T": types}, outputs)
        root.wait_for(node for node in graph.kept if not node.dtypes)
        unit.refusals[root] = Refusal("feed", "It stands for the session.")
        graph.nodes.append(root)
        graph.kept = [root]
    unit.compiles_checks = True
    manager = PassManager(unit)
    for step in options.steps():
        manager.run(step)

    def within(nodes: Iterable[Node], skipped: set[Node]) -> Iterator[Node]:
        for node in nodes:
            if TAG in node.attrs:
                yield node
            for body in () if node in skipped else node.bodies:
                yield from within(body.nodes, skipped)

    members = [within(each.subgraph.members, set()) for each in unit.clusters]
    host = within(unit.graph.nodes, {each.call for each in unit.clusters})
    return Choice(
        [{node.attr(TAG) for node in each} for each in members],
        {n.attr(TAG): unit.refusals[n].code if n in unit.refusals else "" for n in host},
    )


def stock_choices(
    graphs: list[tuple[dict[str, Any], Iterable[int]]], flags: str = ""
) -> list[Choice]:
    """For each entry, with the given ops kept out of the clusters."""
    requests = [
        stock.Request(
            tagged(entry, barred),
            entry["fetches"],
            [feed["name"] for feed in entry["feeds"]],
            entry["step_targets"],
        )
        for entry, barred in graphs
    ]
    dumps = stock.dumps(requests, flags, stages=["before_encapsulation"], inline=True)
    return [read_marks(each.graphs["before_encapsulation"]) for each in dumps]


def read_marks(graph_def: Any) -> Choice:
    library = {each.signature.name: each for each in graph_def.library.function}

    def tags(node: Any) -> Iterator[int]:
        if TAG in node.attr:
            yield node.attr[TAG].i
        named = [f.name for value in node.attr.values() for f in (value.func, *value.list.func)]
        for name in library.keys() & {node.op, *named}:
            for inner in library[name].node_def:
                yield from tags(inner)

    groups: dict[bytes, set[int]] = {}
    for node in graph_def.node:
        name = node.attr["_XlaCluster"].s if "_XlaCluster" in node.attr else b""
        groups.setdefault(name, set()).update(tags(node))
    host = dict.fromkeys(groups.pop(b"", ()), "")
    return Choice(list(groups.values()), host)


def rules(ours: Choice, policy: str) -> dict[int, str]:
    """The rule that keeps each op on our host."""
    found = {tag: RULE_OF.get(ours.host[tag], NO_RULE) for tag in ours.ops - ours.compiled}
    return {tag: NO_RULE if (r, policy) == (FAST, "all") else r for tag, r in found.items()}


def held_back(ours: Choice, theirs: Choice, policy: str) -> dict[int, str]:
    compiled = theirs.compiled
    return {tag: rule for tag, rule in rules(ours, policy).items() if tag in compiled}


def cells(scores: list[Counter[str]]) -> list[str]:
    """The three choices as they are, then each pair under the same rules, in bold if ours loses."""
    shown = [f"{each['compiled'] / each['ops']:.0%} in {each['clusters']}" for each in scores]
    row = [f"{scores[0]['ops']:,}", *shown[:3]]
    for index in range(3, len(scores), 2):
        theirs, ours = scores[index : index + 2]
        loses = ours["compiled"] < theirs["compiled"] or ours["clusters"] > theirs["clusters"]
        row.append(f"{shown[index]}, " + ("**{}**" if loses else "{}").format(shown[index + 1]))
    return row


def print_table(header: list[str], rows: list[list[Any]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", action="store_true", help="also list the ops that are held back")
    listing = parser.parse_args().ops
    entries = [each for each in shared.corpus().entries() if each["runnable"]]
    theirs = stock_choices([(entry, ()) for entry in entries])
    columns, alike, counts = {"TensorFlow": theirs}, {}, {}
    for policy, flags in POLICIES.items():
        ours = columns[f"`{policy}`"] = [our_choice(entry, policy) for entry in entries]
        held = [held_back(*pair, policy) for pair in zip(ours, theirs, strict=True)]
        counts[policy] = Counter(rule for each in held for rule in each.values())
        together = [our_choice(entry, policy, one_run=True) for entry in entries]
        barred = [
            [t for t, rule in rules(each, policy).items() if rule != NO_RULE] for each in together
        ]
        alike[f"Alike: TensorFlow, `{policy}`"] = (
            stock_choices(list(zip(entries, barred, strict=True)), flags),
            together,
        )
        for entry, choice, tags in zip(entries, ours, held, strict=True):
            if listing and tags:
                nodes = node_defs(shared.corpus().load(entry))
                found = Counter(f"{nodes[tag].op} ({choice.host[tag]})" for tag in sorted(tags))
                print(policy, entry["file"], *(f"{n} {op};" for op, n in found.most_common()))

    sides = [*columns.values(), *(side for pair in alike.values() for side in pair)]
    rows, totals = [], [Counter[str]() for _ in sides]
    for entry, *choices in zip(entries, *sides, strict=True):
        counted = set.intersection(*(each.ops for each in choices))
        scores = [each.score(counted) for each in choices]
        for total, score in zip(totals, scores, strict=True):
            total.update(score)
        if counted:
            rows.append([entry["file"].partition(".")[0], *cells(scores)])
    print_table(["Graph", "Ops", *columns, *alike], [*rows, ["**Total**", *cells(totals)]])
    print_table(
        ["TensorFlow's clustered ops that stay on the host", *(f"`{each}`" for each in POLICIES)],
        [[rule, *(each[rule] for each in counts.values())] for rule in (*RULES, NO_RULE)],
    )


if __name__ == "__main__":
    main()
