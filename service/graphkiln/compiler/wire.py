"""Edits serialized protocol buffers whose schemas jaxlib does not ship."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class Field(NamedTuple):
    number: int
    value: bytes
    """Without its tag and its length."""
    whole: bytes


def fields(message: bytes) -> Iterator[Field]:
    end = 0
    while end < len(message):
        start = end
        tag, position = read_varint(message, start)
        if tag & 7 == _DELIMITED:
            size, position = read_varint(message, position)
            end = position + size
        elif tag & 7 == _VARINT:
            end = read_varint(message, position)[1]
        else:
            end = position + _FIXED_SIZES[tag & 7]
        yield Field(tag >> 3, message[position:end], message[start:end])


def first(message: bytes, number: int) -> bytes:
    """The value of a field, which is empty if it is not set."""
    return next((field.value for field in fields(message) if field.number == number), b"")


def delimited(number: int, value: bytes) -> bytes:
    return _varint(number << 3 | _DELIMITED) + _varint(len(value)) + value


def edited(message: bytes, path: Sequence[int], edit: Callable[[bytes], bytes]) -> bytes:
    """Applies `edit` to each message that the field numbers in `path` lead to."""
    if not path:
        return edit(message)
    return b"".join(
        delimited(field.number, edited(field.value, path[1:], edit))
        if field.number == path[0]
        else field.whole
        for field in fields(message)
    )


def read_varint(data: bytes, position: int = 0) -> tuple[int, int]:
    """Returns the number and the position after it."""
    number = shift = 0
    while (byte := data[position]) & 0x80:
        number |= (byte & 0x7F) << shift
        shift += 7
        position += 1
    return number | byte << shift, position + 1


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
