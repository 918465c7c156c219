"""Nodes' attributes as short texts, by which the web page says what a pass changed."""

import zlib

from google.protobuf import text_format

from graphkiln.ir import protos
from graphkiln.ir.attrs import Attrs

_LONGEST_SHOWN = 100
"""In bytes. A longer value, such as a weight, is only told from others."""


class AttributeSets:
    """Each distinct set once, since most nodes share theirs with many others."""

    def __init__(self) -> None:
        self.texts: list[dict[str, str]] = []
        self._positions: dict[tuple[tuple[str, bytes], ...], int] = {}

    def position(self, attrs: Attrs) -> int:
        key = tuple(attrs.items())
        if key not in self._positions:
            self._positions[key] = len(self.texts)
            self.texts.append({name: _text(value) for name, value in key})
        return self._positions[key]


def _text(value: bytes) -> str:
    if len(value) > _LONGEST_SHOWN:
        return f"{len(value):,} bytes with checksum {zlib.crc32(value):08x}"
    text = text_format.MessageToString(protos.AttrValue.FromString(value), as_one_line=True)
    field, _, scalar = text.partition(": ")
    return scalar if field.isidentifier() else text
