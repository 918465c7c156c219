"""What the compile step is asked for, and what it gives back."""

from dataclasses import dataclass

from graphkiln.errors import KilnError


class CompileError(KilnError):
    """XLA refused a program."""


class OutOfGpuMemory(CompileError):
    """Timing a program's kernels took more of the GPU's memory than the process may use."""


@dataclass(frozen=True)
class Build:
    target: str
    description: bytes = b""
    """A CPU's topology or a GPU's target config. Without one, this CPU or the stand-in card."""
    extras: tuple[str, ...] = ()


@dataclass(frozen=True)
class Compiled:
    executable: bytes
    autotuned: bool
    extras: dict[str, bytes]
    """By kind. There is no `ptx` for a CPU, or for a program made of library calls alone."""
