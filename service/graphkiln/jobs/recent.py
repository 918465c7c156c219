"""A map in memory that drops what was used longest ago."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Recent(Generic[T]):
    def __init__(self, most_items: int, most_bytes: int = 0) -> None:
        self._most_items = most_items
        self._most_bytes = most_bytes
        self._items: OrderedDict[Hashable, tuple[T, int]] = OrderedDict()
        self._bytes = 0

    def get(self, key: Hashable) -> T | None:
        if key not in self._items:
            return None
        self._items.move_to_end(key)
        return self._items[key][0]

    def put(self, key: Hashable, value: T, size: int = 0) -> None:
        self.drop(key)
        if size > self._most_bytes:
            return
        self._items[key] = value, size
        self._bytes += size
        while len(self._items) > self._most_items or self._bytes > self._most_bytes:
            self.drop(next(iter(self._items)))

    def drop(self, key: Hashable) -> None:
        if key in self._items:
            self._bytes -= self._items.pop(key)[1]

    def drop_if(self, is_stale: Callable[[T], bool]) -> None:
        for key in [key for key, (value, _) in self._items.items() if is_stale(value)]:
            self.drop(key)
