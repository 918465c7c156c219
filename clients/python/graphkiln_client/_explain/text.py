"""An explanation as plain text. All that comes from a graph goes through `printable`."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from graphkiln_client._explain.account import Account, Change, Group, Recompile, Routing, Share
from graphkiln_client._shared.choices import ROUTES
from graphkiln_client._shared.wording import count, duration, printable

_MOST_LISTED = 20
_LABEL_WIDTH = 13
_SUBJECTS = {kind: f"the {kind} of " for kind in ("shape", "dtype", "value")}
_SUBJECTS["constant"] = "the Python constant "
_BYTES = ("B", "KiB", "MiB", "GiB", "TiB")


def render(account: Account, width: int | None) -> str:
    causes = defaultdict(list)
    for position, group in enumerate(account.groups):
        for consequence in group.consequences:
            causes[consequence].append(position)
    opening = [*(_routing(account.routing) if account.routing else ()), *_summary(account)]
    lines = [_line("", sentence, width) for sentence in opening]
    for position, group in enumerate(account.groups):
        lines += ["", printable(f"{position + 1}. {_place(group)}")]
        if group.source and group.source.code:
            lines.append(printable(f"   | {group.source.code}"))
        for label, fact in _facts(group, causes[position], account.groups):
            lines.append(_line(f"   {label}:".ljust(_LABEL_WIDTH), fact, width))
    if account.recompiles:
        lines += ["", _recompiles_heading(account)]
        lines += [_line("   - ", _recompile(each), width) for each in account.recompiles]
    return "\n".join(lines)


def _percent(share: Share) -> str:
    """Rounded down, so that it is 100% only if nothing is left."""
    tenths = share.compiled * 1000 // (share.compiled + share.host)
    return f"{min(tenths, 999) / 10:g}%" if share.host else "100%"


def _line(lead: str, fact: str, width: int | None) -> str:
    if width is None:
        return lead + printable(fact)
    return textwrap.fill(
        printable(fact),
        width,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _routing(routing: Routing) -> Iterator[str]:
    times = sorted(routing.step_seconds.items(), key=lambda each: ROUTES.index(each[0]))
    listed = ", ".join(f"{route} {duration(seconds)}" for route, seconds in times)
    yield f"Step time: {listed or 'not measured'}."
    spent, saved = routing.compile_seconds_spent, routing.compile_seconds_saved
    yield f"Compile time: {duration(spent)} spent, and {duration(saved)} saved by the cache."
    yield f"Route: {routing.route}, because {routing.reason}."


def _summary(account: Account) -> Iterator[str]:
    ops, flops = account.ops, account.flops
    if not account.has_report:
        yield "There is no report on its ops, since the service cannot be reached."
        return
    if ops.percent is None:
        yield "There is no op that does work, so there is nothing to compile."
        return
    yield (
        f"Compiled: {_percent(ops)} of ops ({ops.compiled:,} of {ops.compiled + ops.host:,})"
        + ("" if flops.percent is None else f" and {_percent(flops)} of flops")
        + f", in {count(len(account.clusters), 'cluster')}."
    )
    if unsized := account.unsized_op_count:
        yield f"The flops are too low for {count(unsized, 'op')} of unknown shape."
    if not account.groups:
        yield "Nothing is left on the host."
        return
    is_ranked = account.groups[0].crossing_bytes is not None
    yield (
        f"On the host: {count(int(ops.host), 'op')} in {count(len(account.groups), 'group')}"
        + (", the costliest first." if is_ranked and len(account.groups) > 1 else ".")
    )
    if not is_ranked:
        yield "There are no costs and no cures: the service is older, or gave no groups."
    if not any(group.source for group in account.groups):
        yield "For source lines, save the graph with its stack traces."


def _place(group: Group) -> str:
    if group.source is None:
        return f"In the name scope {group.scope}" if group.scope else "(no source line)"
    inside = f" in {group.source.function}" if group.source.function else ""
    return f"{group.source.file}:{group.source.line}{inside}"


def _facts(group: Group, causes: list[int], groups: list[Group]) -> Iterator[tuple[str, str]]:
    if group.layers:
        yield "Layers" if group.layers[1:] else "Layer", _listed(group.layers)
    yield "Ops", _listed([f"{each.node} ({each.op})" for each in group.ops])
    yield "Reason", f"{group.reason} [{group.code}]"
    if group.crossing_bytes is not None:
        yield "Splits", _split(group)
        yield "Crosses", _crossing(group.crossing_bytes, group.unsized_tensor_count)
    if group.flops:
        yield "Flops", f"{group.flops:,.0f}"
    if group.consequences:
        held = count(sum(len(groups[each].ops) for each in group.consequences), "more op")
        yield "Causes", f"{held} on the host, in {_numbered(group.consequences)}"
    if causes:
        yield "Follows", f"from {_numbered(causes)}"
    if group.cure:
        yield "Change", group.cure


def _split(group: Group) -> str:
    before, after = _listed(group.clusters_before), _listed(group.clusters_after)
    if before and before == after:
        return f"it both feeds and waits for {before}"
    if before and after:
        return f"{before} (before it) from {after} (after it)"
    if before or after:
        return f"nothing; it runs {'after' if before else 'before'} {before or after}"
    return "nothing"


def _crossing(size: int, unsized: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, len(_BYTES) - 1)
    known = f"{round(size / 1024**power, 1):g} {_BYTES[power]}"
    unknown = f"{count(unsized, 'tensor')} of unknown size"
    return f"{known} and {unknown}" if size and unsized else unknown if unsized else known


def _numbered(positions: Sequence[int]) -> str:
    numbers = _listed([str(position + 1) for position in positions])
    return f"group{'s' if len(positions) > 1 else ''} {numbers}"


def _listed(items: Sequence[str], separator: str = ", ") -> str:
    more = len(items) - _MOST_LISTED
    rest = f" and {more:,} more, which the JSON lists" if more > 0 else ""
    return separator.join(items[:_MOST_LISTED]) + rest


def _recompiles_heading(account: Account) -> str:
    forgotten = account.forgotten_recompile_count
    return "Why it compiled again" + (f" ({forgotten:,} earlier not kept):" if forgotten else ":")


def _recompile(recompile: Recompile) -> str:
    changes = _listed([_change(each) for each in recompile.changes], "; ")
    changes = changes or "no argument changed, but TensorFlow traced it again in another context"
    inside = f", for {recompile.cluster}" if recompile.cluster else ""
    bound = " That is past max_shapes, so it and later new ones run uncompiled unless much used."
    return f"{changes}{inside}.{'' if recompile.compiled else bound}"


def _change(change: Change) -> str:
    subject = _SUBJECTS.get(change.kind, "") + change.argument
    return f"{subject} changed from {change.old} to {change.new}"
