"""The table of a process's functions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from graphkiln_client._explain.account import Routing
from graphkiln_client._shared.choices import PLAIN
from graphkiln_client._shared.wording import duration, printable

_HEADINGS = (
    *("Function", "Calls", "Compiled", "Plain step", "Step", "Time saved"),
    *("Compile spent", "Compile saved", "Route"),
)


@dataclass(frozen=True)
class Row:
    function: str
    calls: Counter[str]
    routing: Routing
    """That of its most used shape."""
    seconds_saved: float
    compile_seconds_spent: float
    compile_seconds_saved: float


class Summary(str):
    """The table as text. `rows` has its figures."""

    rows: Sequence[Row] = ()

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Self:
        made = cls(_table(rows) if rows else "No call has gone through graphkiln.")
        made.rows = rows
        return made

    def __repr__(self) -> str:
        return str(self)


def _table(rows: Sequence[Row]) -> str:
    lines = [_HEADINGS, *map(_cells, rows)]
    name_width, *widths, _ = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(name_width), *map(str.rjust, figures, widths), route])
        for name, *figures, route in lines
    )


def _cells(row: Row) -> tuple[str, ...]:
    routing, steps = row.routing, row.routing.step_seconds
    seconds = (
        *(steps.get(PLAIN), steps.get(routing.route), row.seconds_saved),
        *(row.compile_seconds_spent, row.compile_seconds_saved),
    )
    return (
        printable(row.function),
        f"{row.calls.total():,}",
        f"{row.calls['artifact'] + row.calls['launch']:,}",
        *(duration(each) if each else "-" for each in seconds),
        printable(f"{routing.route}: {routing.reason}"),
    )
