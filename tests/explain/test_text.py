"""A report as text and as JSON."""

import json
import subprocess
import sys

import pytest

from graphkiln_client import Explanation
from graphkiln_client.v1.report_pb2 import Cluster, Frame, HostGroup, HostOp, Report


def report_of(source=None, name="text"):
    return Report(
        clusters=[Cluster(name="early"), Cluster(name="late")],
        compiled_op_count=6,
        compiled_flops=300,
        host_flops=100,
        host_ops=[HostOp(node=name, op="Where"), HostOp(node="sum", op="Sum")],
        groups=[
            HostGroup(
                source=source or Frame(file="job.py", line=7, function="step", code=" y = f(x)"),
                code="dynamic",
                reason="Its shape depends on data.",
                cure="Use a mask.",
                host_ops=[0],
                clusters_before=["early"],
                clusters_after=["late"],
                crossing_bytes=3 << 31,
                unsized_tensor_count=1,
                consequences=[1],
            ),
            HostGroup(scope="loss", host_ops=[1], clusters_after=["late"], crossing_bytes=4),
        ],
    )


def test_a_group_says_where_why_at_what_cost_and_what_to_change():
    summary, first, second = str(Explanation(report_of())).split("\n\n")
    assert "75% of ops (6 of 8) and 75% of flops, in 2 clusters" in summary
    assert [" ".join(line.split()) for line in first.splitlines()] == [
        "1. job.py:7 in step",
        "| y = f(x)",
        "Ops: text (Where)",
        "Reason: Its shape depends on data. [dynamic]",
        "Splits: early (before it) from late (after it)",
        "Crosses: 6 GiB and 1 tensor of unknown size",
        "Causes: 1 more op on the host, in group 2",
        "Change: Use a mask.",
    ]
    for part in ("name scope loss", "nothing; it runs before late", "4 B", "from group 1"):
        assert part in second


def test_json_has_plain_numbers_and_the_ops_that_the_text_leaves_out():
    report = report_of()
    report.host_ops.extend(HostOp(node=f"n{each}", op="Neg") for each in range(100))
    report.groups[0].host_ops.extend(range(2, 102))
    explanation = Explanation(report)
    assert "n18 (Neg) and 81 more, which the JSON lists" in str(explanation)
    fields = json.loads(explanation.to_json())
    assert fields["flops"] == {"compiled": 300, "host": 100, "percent": 75}
    assert fields["groups"][0]["crossing_bytes"] == 3 << 31
    listed = [op["node"] for group in fields["groups"] for op in group["ops"]]
    assert sorted(listed) == sorted(each.node for each in report.host_ops)


def test_a_users_text_cannot_drive_the_terminal_or_forge_a_line():
    text = "[bold]é\x1b[2J\x9b\u202e\nChange: x"
    explanation = Explanation(report_of(Frame(file=text, function=text, code=text), text))
    for shown in (str(explanation), explanation.to_text(60), explanation.to_json()):
        assert shown.replace("\n", "").isprintable()
        assert "\nChange" not in shown
    assert str(explanation).count(r"[bold]é\x1b[2J\x9b\u202e\nChange: x") == 4
    assert json.loads(explanation.to_json())["groups"][0]["ops"][0]["node"] == text


def test_on_a_terminal_facts_wrap_under_their_labels():
    assert "Its shape depends on\n" + " " * 13 + "data." in Explanation(report_of()).to_text(36)


@pytest.mark.parametrize(("name", "code"), [("job.py", "second"), ("secrets.txt", "")])
def test_only_a_python_file_is_quoted(tmp_path, name, code):
    (tmp_path / name).write_text("first\n  second\n")
    explanation = Explanation(report_of(Frame(file=str(tmp_path / name), line=2)))
    assert json.loads(explanation.to_json())["groups"][0]["source"]["code"] == code


@pytest.mark.parametrize(
    ("compiled", "host", "words"),
    [(99_999, 1, "99.9% of ops"), (3, 0, "100% of ops"), (0, 2, " 0% of ops"), (0, 0, "no op")],
)
def test_a_share_is_never_rounded_up(compiled, host, words):
    assert words in str(Explanation(Report(compiled_op_count=compiled, host_ops=[{}] * host)))


def test_an_older_services_report_still_lists_its_host_ops():
    stack = [Frame(file="job.py", line=3), Frame(file=json.__file__, line=9)]
    ops = [HostOp(node=name, op="PrintV2", reason="It prints.", stack=stack) for name in "ab"]
    text = str(Explanation(Report(host_ops=[*ops, HostOp(node="c", op="Where", reason="Data.")])))
    for part in ("1. job.py:3\n", "a (PrintV2), b (PrintV2)", "It prints.", "c (Where)", "older"):
        assert part in text
    assert "Crosses" not in text


def test_it_needs_no_tensorflow():
    program = "import sys; from graphkiln_client import Explanation; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"tensorflow", "graphkiln"}.isdisjoint(loaded)
