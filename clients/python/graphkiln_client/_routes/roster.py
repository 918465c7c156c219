"""Decides which of a function's shapes get the `max_shapes` places: those that are used most."""

import math
import threading
from collections import Counter
from collections.abc import Hashable

_HEAD_START = 8
_MOST_COUNTED = 4096


class Roster:
    """A shape takes the place of the least used one once it has over twice as many uses.

    So the compiles grow only with the logarithm of the calls, however evenly shapes are spread.
    """

    def __init__(self, places: int) -> None:
        self._places = places
        self._members: dict[Hashable, float] = {}
        self._others: Counter[Hashable] = Counter()
        self._lock = threading.Lock()

    def admits(self, shape: Hashable, is_final: bool = False) -> bool:
        """Counts one use. With `is_final`, a shape's first answer is also its last."""
        with self._lock:
            if shape in self._members:
                self._members[shape] += 1
            elif len(self._members) < self._places:
                self._members[shape] = math.inf if is_final else 1
            else:
                return not is_final and self._displaces(shape)
            return True

    def release(self, shape: Hashable) -> None:
        with self._lock:
            self._members.pop(shape, None)

    def _displaces(self, shape: Hashable) -> bool:
        if len(self._others) >= _MOST_COUNTED:
            self._others = Counter(dict(self._others.most_common(_MOST_COUNTED // 2)))
        self._others[shape] += 1
        least = min(self._members, key=self._members.__getitem__)
        if self._others[shape] < 2 * self._members[least] + _HEAD_START:
            return False
        self._others[least] = int(self._members.pop(least))
        self._members[shape] = self._others.pop(shape)
        return True
