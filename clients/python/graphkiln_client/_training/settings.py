"""The options of a kiln function."""

import os
from dataclasses import dataclass

_CHOICES = {
    "runtime": (None, "artifact", "launch"),
    "policy": ("fast", "all"),
    "semantics": ("tensorflow", "xla"),
}


@dataclass(frozen=True)
class Settings:
    server: str | None = None
    runtime: str | None = None
    fallback: bool = True
    policy: str = "fast"
    semantics: str = "tensorflow"
    max_shapes: int = 16
    timeout: float = 300.0

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                named = " or ".join(repr(choice) for choice in choices if choice)
                raise ValueError(f"{name} must be {named}, not {getattr(self, name)!r}.")
        if self.max_shapes < 1 or self.timeout <= 0:
            raise ValueError("max_shapes and timeout must be positive.")


def is_disabled() -> bool:
    return os.environ.get("GRAPHKILN_DISABLE", "").strip().lower() not in ("", "0", "false", "no")
