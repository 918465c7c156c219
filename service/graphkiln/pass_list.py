"""The passes that a request may name, and their order in each form. It imports none of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphkiln.errors import InvalidInput, quoted, suggestion

MOST_PASSES = 64


@dataclass(frozen=True)
class Pass:
    entry: str
    """A function of a `Unit` and of the parameters, as `module:function` under `graphkiln`."""
    summary: str
    parameters: Mapping[str, str] = field(default_factory=dict)
    """With their defaults."""
    needs: tuple[str, ...] = ()
    """The passes that have to come earlier."""
    stage: str = "rewrite"
    """What its time counts toward."""
    keeps_facts: bool = False
    """It infers the nodes that it adds, so the graph need not be analysed again after it."""


PASSES = {
    "expand": Pass(
        "pipeline.preparation:inline_calls",
        "Inlines calls, keeping the order that a call gives its effects.",
        stage="expand",
    ),
    "forward-handles": Pass(
        "pipeline.preparation:read_handles_at_source",
        "Reads each variable's handle from its source.",
        needs=("expand",),
        stage="expand",
    ),
    "drop-checks": Pass(
        "pipeline.preparation:drop_unwanted_checks",
        "Removes assertions under semantics=xla.",
        needs=("expand",),
        stage="expand",
    ),
    "fold": Pass(
        "pipeline.preparation:fold_sizes",
        "Replaces fully known sizes by constants.",
        needs=("expand",),
        stage="infer",
        keeps_facts=True,
    ),
    "guards": Pass(
        "pipeline.preparation:guard",
        "Adds the host checks that XLA's kernels leave out.",
        needs=("expand",),
        stage="check",
        keeps_facts=True,
    ),
    "cluster": Pass(
        "pipeline.clusters:cluster",
        "Chooses clusters, lowers each, and replaces it by a compiled call.",
        needs=("expand", "forward-handles", "guards"),
        stage="cluster",
        keeps_facts=True,
    ),
    "clone-constants": Pass(
        "passes.clone_constants:clone_constants",
        "Gives each reader of a small constant its own copy.",
    ),
    "scope-stages": Pass(
        "passes.scope_stages:scope_stages",
        "Keeps the two sides of a Stage and an Unstage in different clusters.",
    ),
    "mark-for-compilation": Pass(
        "passes.marking:mark_for_compilation",
        "Chooses clusters and only marks them, with _XlaCluster.",
        {"min_size": "4", "max_size": "0", "global_jit": "true", "ops": ""}
        | {"along_edges": "false", "resource_order": "false"},
    ),
    "increase-dynamism": Pass(
        "passes.dynamic_slices:increase_dynamism",
        "Lets a marked Slice move without a new compile.",
    ),
    "decluster": Pass(
        "passes.decluster:decluster",
        "Unmarks what would cost a recompile or a copy to the host.",
    ),
    "infer-shapes": Pass(
        "passes.inferred_shapes:infer_shapes",
        "Stores each node's shapes in _xla_inferred_shapes.",
    ),
    "encapsulate": Pass(
        "passes.group_functions:encapsulate_groups",
        "Moves each group of nodes with one value of an attribute into a function.",
        {"attribute": "_encapsulate", "reuse": "false"},
    ),
    "encapsulate-clusters": Pass(
        "pipeline.marked_clusters:encapsulate_clusters",
        "Replaces each _XlaCluster by a compiled call, and marks reference variables.",
        stage="cluster",
    ),
    "encapsulate-computations": Pass(
        "passes.computations:encapsulate_computations",
        "Moves each _xla_compile_id into a function.",
    ),
    "launch-computations": Pass(
        "passes.computations:launch_computations",
        "Replaces each such call and its XlaClusterOutputs by an XlaLaunch.",
    ),
    "mark-outside": Pass(
        "passes.outside.marking:mark_outside",
        "Marks the ops of a cluster that XLA cannot compile with _xla_outside_compilation.",
        {"soft": "true"},
    ),
    "extract-outside": Pass(
        "pipeline.outside_clusters:extract_outside",
        "Moves those ops to the host, behind XlaHostCompute and transfers.",
        {"cluster_attribute": "_xla", "cores": ""},
    ),
    "rearrange-arguments": Pass(
        "passes.rearrange:rearrange_arguments",
        "Puts the resources of branches, loops and calls last, and removes their resource results.",
        {"xla-only": "false"},
    ),
    "launch": Pass(
        "passes.launch:build_launches",
        "Replaces each compiled call by an XlaLaunch.",
        keeps_facts=True,
    ),
    "lazy": Pass(
        "passes.lazy:build_xla_ops",
        "Replaces each compiled call by _XlaCompile, _XlaRun and a fallback call.",
        dict.fromkeys(("strict", "check-inputs", "check-outputs", "print"), "false"),
    ),
    "functions": Pass(
        "passes.plain_calls:build_plain_calls",
        "Replaces each compiled call by a plain one.",
    ),
    "host-compute": Pass(
        "pipeline.host_compute:build_host_compute",
        "Joins compiled calls and the host ops between them into whole clusters.",
        needs=("cluster",),
    ),
}

FORMS = ("launch", "lazy", "functions", "host-compute")
"""Each is also the name of its last pass."""
_AUTOMATIC = ("expand", "forward-handles", "drop-checks", "fold", "guards", "cluster")


class Step(NamedTuple):
    name: str
    arguments: dict[str, str]


def steps_of(form: str, written: Sequence[str]) -> list[Step]:
    """Each of `written` is `name` or `name:parameter=value,...`. With none, the form's own."""
    if len(written) > MOST_PASSES:
        raise InvalidInput(f"A request has at most {MOST_PASSES} passes.")
    steps: list[Step] = []
    for step in map(_parse, written or (*_AUTOMATIC, form)):
        earlier = {each.name for each in steps}
        if missing := [each for each in PASSES[step.name].needs if each not in earlier]:
            raise InvalidInput(f"The pass {step.name} needs {', '.join(missing)} before it.")
        steps.append(step)
    return steps


def _parse(text: str) -> Step:
    name, _, rest = (part.strip() for part in text.partition(":"))
    if name not in PASSES:
        raise InvalidInput(
            f"Unknown pass {quoted(name)}; `graphkiln passes` lists them."
            + suggestion(name, PASSES)
        )
    known = PASSES[name].parameters
    arguments = dict(known)
    for argument in rest.split(",") if rest else ():
        key, sign, value = (part.strip() for part in argument.partition("="))
        if not sign or key not in known:
            takes = ", ".join(f"{each}=VALUE" for each in known) or "no parameters"
            raise InvalidInput(f"The pass {name} takes {takes}, not {quoted(argument)}.")
        if known[key] in ("true", "false") and value not in ("true", "false"):
            raise InvalidInput(f"The parameter {key} is true or false, not {quoted(value)}.")
        arguments[key] = value
    return Step(name, arguments)
