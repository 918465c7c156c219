"""The passes that a request may name, and their order in each form. It imports none of them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphkiln.errors import InvalidInput, quoted, suggestion

MOST_PASSES = 64


Argument = bool | int | str


@dataclass(frozen=True)
class Pass:
    entry: str
    """As `module:function` under `graphkiln.passes`. It takes a `Unit` and the parameters."""
    summary: str
    parameters: Mapping[str, Argument] = field(default_factory=dict)
    """With their defaults, whose types are the parameters' own."""
    needs: tuple[str, ...] = ()
    """The passes that have to come earlier."""
    stage: str = "rewrite"
    """What its time counts toward."""
    keeps_facts: bool = False
    """It infers the nodes that it adds, so the graph need not be analysed again after it."""

    @property
    def function(self) -> str:
        return f"graphkiln.passes.{self.entry}"

    @property
    def written_defaults(self) -> dict[str, str]:
        return {
            name: str(value).lower() if isinstance(value, bool) else str(value)
            for name, value in self.parameters.items()
        }


PASSES = {
    "dataset-loops": Pass(
        "prepare.dataset_loops:open_dataset_loops",
        "Turns a loop over a dataset into a While over an iterator.",
        stage="expand",
    ),
    "expand": Pass(
        "prepare.expand:expand",
        "Inlines calls, keeping the order that a call gives its effects.",
        stage="expand",
    ),
    "forward-handles": Pass(
        "prepare.forward_handles:forward_handles",
        "Reads each variable's handle from its source.",
        needs=("expand",),
        stage="expand",
    ),
    "drop-checks": Pass(
        "prepare.drop_checks:drop_checks",
        "Removes assertions under semantics=xla.",
        needs=("expand",),
        stage="expand",
    ),
    "unwrap-optionals": Pass(
        "prepare.optionals:unwrap_optionals",
        "Passes plain tensors from a branch to its gradient.",
        needs=("expand",),
        stage="infer",
        keeps_facts=True,
    ),
    "fold": Pass(
        "prepare.fold:fold",
        "Replaces fully known sizes by constants.",
        needs=("expand",),
        stage="infer",
        keeps_facts=True,
    ),
    "stable-forms": Pass(
        "prepare.stable_forms:use_stable_forms",
        "Makes the rewrites of TensorFlow's optimizer that change a result, such as log(1+x).",
        needs=("expand",),
        stage="infer",
        keeps_facts=True,
    ),
    "guards": Pass(
        "prepare.guards:add_guards",
        "Adds the checks that XLA's kernels leave out.",
        needs=("expand",),
        stage="check",
        keeps_facts=True,
    ),
    "cluster": Pass(
        "cluster.cluster:cluster",
        "Chooses clusters, lowers each, and replaces it by a compiled call.",
        {"fences": True},
        needs=("expand", "forward-handles", "guards"),
        stage="cluster",
        keeps_facts=True,
    ),
    "clone-constants": Pass(
        "tf_compat.clone_constants:clone_constants",
        "Gives each reader of a small constant its own copy.",
    ),
    "scope-stages": Pass(
        "tf_compat.scope_stages:scope_stages",
        "Keeps the two sides of a Stage and an Unstage in different clusters.",
    ),
    "mark-for-compilation": Pass(
        "tf_compat.mark_for_compilation:mark_for_compilation",
        "Chooses clusters and only marks them, with _XlaCluster.",
        {
            "min_size": 4,
            "max_size": 0,
            "global_jit": True,
            "ops": "",
            "along_edges": False,
            "resource_order": False,
        },
    ),
    "increase-dynamism": Pass(
        "tf_compat.increase_dynamism:increase_dynamism",
        "Lets a marked Slice move without a new compile.",
    ),
    "decluster": Pass(
        "tf_compat.decluster:decluster",
        "Unmarks what would cost a recompile or a copy to the host.",
    ),
    "infer-shapes": Pass(
        "tf_compat.infer_shapes:infer_shapes",
        "Stores each node's shapes in _xla_inferred_shapes.",
    ),
    "encapsulate": Pass(
        "tf_compat.encapsulate_groups:encapsulate_groups",
        "Moves each group of nodes with one value of an attribute into a function.",
        {"attribute": "_encapsulate", "reuse": False},
    ),
    "encapsulate-clusters": Pass(
        "tf_compat.encapsulate_clusters:encapsulate_clusters",
        "Replaces each _XlaCluster by a compiled call, and marks reference variables.",
        stage="cluster",
    ),
    "encapsulate-computations": Pass(
        "tf_compat.computations:encapsulate_computations",
        "Moves each _xla_compile_id into a function.",
    ),
    "launch-computations": Pass(
        "tf_compat.computations:launch_computations",
        "Replaces each such call and its XlaClusterOutputs by an XlaLaunch.",
    ),
    "mark-outside": Pass(
        "host_compute.mark_outside:mark_outside",
        "Marks the ops of a cluster that XLA cannot compile with _xla_outside_compilation.",
        {"soft": True},
    ),
    "extract-outside": Pass(
        "host_compute.extract_outside:extract_outside",
        "Moves those ops to the host, behind XlaHostCompute and transfers.",
        {"cluster_attribute": "_xla", "cores": ""},
    ),
    "rearrange-arguments": Pass(
        "tf_compat.rearrange_arguments:rearrange_arguments",
        "Puts the resources of branches, loops and calls last, and removes their resource results.",
        {"xla-only": False},
    ),
    "launch": Pass(
        "forms.launch:build_launches",
        "Replaces each compiled call by an XlaLaunch.",
        keeps_facts=True,
    ),
    "lazy": Pass(
        "forms.lazy:build_xla_ops",
        "Replaces each compiled call by _XlaCompile, _XlaRun and a fallback call.",
        dict.fromkeys(("strict", "check-inputs", "check-outputs", "print"), False),
    ),
    "functions": Pass(
        "forms.functions:build_plain_calls",
        "Replaces each compiled call by a plain one.",
    ),
    "host-compute": Pass(
        "host_compute.form:build_host_compute",
        "Joins compiled calls and the host ops between them into whole clusters.",
        needs=("cluster",),
    ),
}

FORMS = ("launch", "lazy", "functions", "host-compute")
"""Each is also the name of its last pass."""
_AUTOMATIC = (
    "dataset-loops",
    "expand",
    "forward-handles",
    "drop-checks",
    "unwrap-optionals",
    "fold",
    "stable-forms",
    "guards",
    "cluster",
)
_LEAVE_CHECKS_ON_THE_HOST = {"host-compute", "mark-for-compilation", "mark-outside"}


class Step(NamedTuple):
    name: str
    arguments: dict[str, Argument]
    """By the names that the pass's function gives them."""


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


def compiles_checks(steps: Sequence[Step]) -> bool:
    """Whether clusters may take checks and unseeded draws, which only `cluster` provides for."""
    names = {step.name for step in steps}
    return "cluster" in names and names.isdisjoint(_LEAVE_CHECKS_ON_THE_HOST)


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
        arguments[key] = _typed(key, value, known[key])
    return Step(name, {key.replace("-", "_"): value for key, value in arguments.items()})


def _typed(key: str, text: str, default: Argument) -> Argument:
    if isinstance(default, bool):
        if text not in ("true", "false"):
            raise InvalidInput(f"The parameter {key} is true or false, not {quoted(text)}.")
        return text == "true"
    if isinstance(default, int):
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise InvalidInput(f"The parameter {key} is a whole number, not {quoted(text)}.")
        return int(text)
    return text
