"""The names that TensorFlow gives a function's arguments and results."""

import re
from collections.abc import Iterable


class SignatureNames:
    """Claim results first, then arguments, then the body's nodes."""

    def __init__(self) -> None:
        self._next_suffix: dict[str, int] = {}

    def normalised(self, names: Iterable[str]) -> list[str]:
        plain = (re.sub("[^a-z0-9]", "_", name.lower()) for name in names)
        return [self.unique(re.sub("^[^a-z]*", "", name) or "unknown") for name in plain]

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._next_suffix:
            name = f"{wanted}_{self._next_suffix[wanted]}"
            self._next_suffix[wanted] += 1
        self._next_suffix[name] = 0
        return name
