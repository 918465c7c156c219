"""Remembers why a function compiled again. Only a call that has to compile comes here."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence

from graphkiln_client._explain.account import Change, Recompile
from graphkiln_client._function.arguments import Trait, Traits

_MOST_KEPT = 64


class History:
    def __init__(self) -> None:
        self._recompiles: deque[Recompile] = deque(maxlen=_MOST_KEPT)
        self._total = 0
        self._calls: deque[Traits] = deque(maxlen=_MOST_KEPT)
        self._lock = threading.Lock()

    def note_call(self, traits: Traits, compiled: bool = True) -> None:
        """For a call that suits none of the function's programs."""
        self.note(traits, list(self._calls), compiled)
        self._calls.append(traits)

    def note(
        self, traits: Traits, earlier: Sequence[Traits], compiled: bool, cluster: str | None = None
    ) -> None:
        """Compares with the likest of `earlier`, so that only what forced the compile is named."""
        if earlier:
            changes = min((list(_changes(each, traits)) for each in reversed(earlier)), key=len)
            with self._lock:
                self._recompiles.append(Recompile(cluster, changes, compiled))
                self._total += 1

    def kept(self) -> tuple[list[Recompile], int]:
        """The latest, and how many came before those."""
        with self._lock:
            return list(self._recompiles), self._total - len(self._recompiles)


def _changes(old: Traits, new: Traits) -> Iterator[Change]:
    for name in old | new:
        before, after = old.get(name), new.get(name)
        if before is None or after is None:
            yield Change(name, "presence", _whole(before), _whole(after))
        elif before.keys() != after.keys():
            yield Change(name, "type", _whole(before), _whole(after))
        else:
            for kind, trait in after.items():
                if trait.identity != before[kind].identity:
                    yield Change(name, kind, before[kind].shown, trait.shown)


def _whole(traits: dict[str, Trait] | None) -> str:
    if traits is None:
        return "absent"
    return " ".join(trait.shown for kind, trait in traits.items() if kind != "aliasing")
