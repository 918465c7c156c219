"""How a model's parts are sent to be rewritten, and what is told of each."""

from collections.abc import Callable
from dataclasses import dataclass

from graphkiln.ir import protos
from graphkiln.ir.protos import Message
from graphkiln.options import Options
from graphkiln_client.v1.report_pb2 import Report

Send = Callable[[str, bytes, Options], tuple[bytes, Report]]
"""Takes a part's name, its input and the options. Returns the rewritten GraphDef and the report."""


@dataclass(frozen=True)
class Part:
    """A signature or a saved function."""

    name: str
    report: Report | None = None
    refusal: str = ""
    """With no report, why it was not sent."""
    executables: str = ""
    """If they were asked for, what it got, as a clause."""


def rewritten(send: Send, name: str, message: Message, options: Options) -> tuple[Message, Report]:
    graph, report = send(name, protos.serialize(message), options)
    return protos.GraphDef.FromString(graph), report
