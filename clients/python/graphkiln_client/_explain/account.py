"""What an explanation says. The fields' names are those of its JSON."""

from dataclasses import dataclass

from graphkiln_client._shared.sources import Source


@dataclass(frozen=True)
class Share:
    compiled: float
    host: float
    percent: float | None
    """How much is compiled; None if there is nothing on either side."""


@dataclass(frozen=True)
class Op:
    node: str
    op: str
    reason: str


@dataclass(frozen=True)
class Group:
    """A report's HostGroup, with its ops in place of their positions."""

    source: Source | None
    scope: str
    layers: list[str]
    code: str
    reason: str
    cure: str
    ops: list[Op]
    clusters_before: list[str]
    clusters_after: list[str]
    crossing_bytes: int | None
    """None if the report has no groups of its own."""
    unsized_tensor_count: int
    flops: float
    consequences: list[int]


@dataclass(frozen=True)
class Change:
    argument: str
    kind: str
    """`shape`, `dtype`, `type`, `constant`, `value`, `aliasing`, `presence` or `context`."""
    old: str
    new: str


@dataclass(frozen=True)
class Recompile:
    cluster: str | None
    """None for the whole function."""
    changes: list[Change]
    compiled: bool
    """False if it came after `max_shapes`."""


@dataclass(frozen=True)
class Routing:
    route: str
    """`plain`, `compiled` or `host-convolutions`."""
    reason: str
    settled: bool
    """False while it may still change."""
    step_seconds: dict[str, float]
    """By route, for those that have been timed."""
    compile_seconds_spent: float
    compile_seconds_saved: float


@dataclass(frozen=True)
class Account:
    routing: Routing | None
    """None unless it is of a job's call."""
    has_report: bool
    ops: Share
    flops: Share
    unsized_op_count: int
    clusters: list[str]
    groups: list[Group]
    recompiles: list[Recompile]
    forgotten_recompile_count: int
