"""The options of a kiln function."""

from dataclasses import dataclass, field, replace
from typing import Self

from graphkiln_client._shared.choices import POLICIES, SEMANTICS
from graphkiln_client._transport.endpoint import CaFile, is_set

_CHOICES = {
    "runtime": (None, "artifact", "launch"),
    "policy": POLICIES,
    "semantics": (None, *SEMANTICS),
}


@dataclass(frozen=True)
class Settings:
    server: str | None = None
    runtime: str | None = None
    fallback: bool = True
    policy: str = "fast"
    semantics: str | None = None
    max_shapes: int = 16
    timeout: float = 300.0
    token: str | None = field(default=None, repr=False)
    ca: CaFile | None = None
    tls: bool | None = None
    wait: bool = False
    is_installed: bool = False
    """Its author wrote `tf.function`, and `install` made it a kiln function."""

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                named = " or ".join(repr(choice) for choice in choices if choice)
                raise ValueError(f"{name} must be {named}, not {getattr(self, name)!r}.")
        if self.max_shapes < 1 or self.timeout <= 0:
            raise ValueError("max_shapes and timeout must be positive.")

    def for_jit_compile(self, jit_compile: bool) -> Self:
        return replace(self, semantics=self.semantics or ("xla" if jit_compile else "tensorflow"))


def is_disabled() -> bool:
    return is_set("GRAPHKILN_DISABLE")
