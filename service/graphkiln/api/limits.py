"""The limits on a request's size that hold before any worker sees it."""

from google.protobuf.message import Message

from graphkiln.errors import KilnError

MAX_MESSAGE_BYTES = 64 << 20
"""The limit on a request that is held in memory whole; a blob is streamed to disk."""
MAX_HEAD_BYTES = 64 << 10
"""For a REST request's path, query and headers together."""
_MOST_VALUES = 100_000
_MOST_VALUES_BY_FIELD = {"passes": 256, "targets": 64}


class TooLarge(KilnError):
    """The input is past a stated limit on size."""

    code = "OUT_OF_RANGE"


def check_size(size: int, limit: int, what: str = "input") -> None:
    if size > limit:
        raise TooLarge(f"The {what} is larger than the limit of {limit:,} bytes.")


def check_counts(message: Message) -> int:
    """Bounds the values in lists, each of which costs the front end time. Returns their number."""
    total = 0
    for field, value in message.ListFields():
        values = value if field.is_repeated else [value]
        total += len(values)
        if len(values) > (most := _MOST_VALUES_BY_FIELD.get(field.name, _MOST_VALUES)):
            raise TooLarge(f"`{field.name}` has more than the limit of {most:,} values.")
        is_nested = field.message_type and not field.message_type.GetOptions().map_entry
        for inner in values if is_nested else ():
            total += check_counts(inner)
            _check_total(total)
    _check_total(total)
    return total


def _check_total(total: int) -> None:
    if total > 4 * _MOST_VALUES:
        raise TooLarge(f"The request has more than the limit of {4 * _MOST_VALUES:,} values.")
