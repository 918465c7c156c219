"""Says why a result lacks executables, and what to give to get them."""

from collections import Counter
from collections.abc import Iterator, Sequence

from graphkiln.errors import listed, quoted
from graphkiln_client._shared.wording import count
from graphkiln_client.v1.report_pb2 import Endpoint, Report

_MOST_SPECS = 50


def shortfall(report: Report, failed: Sequence[tuple[str, str]]) -> str:
    """For a request that wants executables. `failed` has the clusters and targets that got none."""
    sentences = list(_conflicts(report))
    if not report.clusters:
        sentences.append(_no_cluster(report))
    sentences += _not_lowered(report)
    if failed:
        pairs = listed(f"{cluster} for {target}" for cluster, target in failed)
        sentences.append(f"{count(len(failed), 'executable')} failed to compile: {pairs}.")
    return " ".join(sentences)


def wanted_specs(report: Report) -> list[str]:
    """The values of `args` or of `feeds` to fill in. A function takes all its specs or none."""
    if not any(each.needs_shape for each in report.inputs):
        return []
    if report.function:
        return [_blank(each) if each.needs_shape else each.spec for each in report.inputs]
    return [f"{each.name}={_blank(each)}" for each in report.inputs if each.needs_shape]


def _blank(endpoint: Endpoint) -> str:
    if endpoint.dtype == "resource":
        return "resource:DTYPE[...]"
    return f"{endpoint.dtype}[...]" if endpoint.unknown_rank else endpoint.spec


def _conflicts(report: Report) -> Iterator[str]:
    specs = {each.name: each.spec for each in report.inputs}
    for conflict in report.shape_conflicts[:1]:
        given = listed(f"{name}={specs[name]}" for name in conflict.inputs)
        yield (
            f"Check the sizes of {given}: with them, {quoted(conflict.node)} ({conflict.op}) is "
            "not compiled, and raises if it runs. "
            f"TensorFlow says: {conflict.reason.removesuffix('.')}."
        )


def _no_cluster(report: Report) -> str:
    if not report.host_ops:
        return "There is no executable, because no op is in a cluster."
    codes = Counter(each.code for each in report.host_ops)
    if codes.keys() & {"too_small", "slower"}:
        return (
            "There is no executable, because no cluster would pay for its call. "
            "The policy `all` compiles every op that it safely can."
        )
    first = report.host_ops[report.groups[0].host_ops[0] if report.groups else 0]
    return (
        "There is no executable, because every op stays on the host, such as "
        f"{quoted(first.node)} ({first.op}): {first.reason}"
    )


def _not_lowered(report: Report) -> Iterator[str]:
    waiting = [each for each in report.clusters if not each.HasField("binding")]
    if not waiting:
        return
    lack = (
        f"{len(waiting):,} of {count(len(report.clusters), 'cluster')} "
        f"{'has' if len(waiting) == 1 else 'have'} no executable"
    )
    if specs := wanted_specs(report):
        what = "argument specs, in this order" if report.function else "feeds"
        blanks = {
            "?": "a size in place of each ?",
            "[...]": "all the sizes in place of ... (none for a scalar)",
            "DTYPE": "the variable's dtype in place of DTYPE",
        }
        how = " and ".join(text for sign, text in blanks.items() if sign in "".join(specs))
        yield f"{lack}, because the shapes of inputs are not known."
        yield f"Give these {what}, with {how}: {listed(specs, _MOST_SPECS)}."
    elif names := dict.fromkeys(name for each in waiting for name in each.missing_feeds):
        yield (
            f"{lack}, for lack of the shape or value of {listed(map(quoted, names))}, which only a "
            "run tells. Specialize compiles a cluster for given shapes and values."
        )
    else:
        yield f"{lack}: no feed's shape would let {listed(e.name for e in waiting)} be lowered."
