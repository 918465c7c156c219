"""Stack traces from a GraphDebugInfo."""

from typing import NamedTuple

from graphkiln.ir.protos import Message


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    code: str


Stack = tuple[Frame, ...]
"""Outermost first."""


class Traces:
    """Looks up a node's stack, in either of the two layouts that TensorFlow has written."""

    def __init__(self, debug_info: Message, main_function: str = "") -> None:
        self._info = debug_info
        self._main_function = main_function
        self._stacks: dict[int, Stack] = {}
        self._empty = not debug_info.name_to_trace_id and not debug_info.traces

    def stack(self, node: str, function: str) -> Stack:
        if self._empty:
            return ()
        # A FunctionDef adds `_0` to a name that an argument or a result has, and its traces do not.
        found = self._find(f"{node}@{function}") or self._find(
            f"{node.removesuffix('_0')}@{function}"
        )
        if not found and function == self._main_function:
            return self._find(node)
        return found

    def _find(self, key: str) -> Stack:
        trace_id = self._info.name_to_trace_id.get(key)
        if trace_id is None:
            return self._frames(self._info.traces.get(key))
        if trace_id not in self._stacks:
            self._stacks[trace_id] = self._frames(self._info.traces_by_id.get(trace_id))
        return self._stacks[trace_id]

    def _frames(self, trace: Message | None) -> Stack:
        if trace is None:
            return ()
        files = self._info.files
        places = [*trace.file_line_cols, *map(self._info.frames_by_id.get, trace.frame_id)]
        return tuple(
            Frame(_text(files[place.file_index]), place.line, _text(place.func), _text(place.code))
            for place in places
            if place is not None and 0 <= place.file_index < len(files)
        )


def _text(field: str | bytes) -> str:
    """These are proto2 strings, which come as bytes when they are not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")
