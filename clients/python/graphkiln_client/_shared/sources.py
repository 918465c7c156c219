"""What only this machine knows about a stack trace's files."""

import linecache
import os
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from graphkiln_client.v1.report_pb2 import Frame

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("purelib", "stdlib")),
    str(Path(__file__).parents[1]),
)


@dataclass(frozen=True)
class Source:
    file: str
    line: int
    function: str
    code: str


def source_of(frame: Frame) -> Source:
    """TensorFlow's traces leave out a line's text, so it is read here if the file is at hand."""
    code = frame.code
    # Anyone's graph may name any file, so only Python's are read. A notebook's cells are cached.
    is_python = frame.file.endswith(".py") and os.path.isfile(frame.file)
    if not code and (is_python or frame.file in linecache.cache):
        code = linecache.getline(frame.file, frame.line)
    return Source(frame.file, frame.line, frame.function, code.strip())


def own_frame(stack: Sequence[Frame]) -> Frame | None:
    """The innermost frame that is not of a library installed here."""
    own = [frame for frame in stack if not frame.file.startswith(_LIBRARIES)] or stack
    return own[-1] if own else None
