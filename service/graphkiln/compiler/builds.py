"""What the compile step is asked for, and what it gives back."""

from dataclasses import dataclass

from graphkiln.errors import KilnError

Flags = tuple[tuple[str, str], ...]
"""XLA's, by name without the dashes."""

DETERMINISTIC: Flags = (("xla_gpu_deterministic_ops", "true"),)
_UNSIMPLIFIED: Flags = (("xla_disable_hlo_passes", "algsimp"),)


def cautious_flags(target: str) -> list[Flags]:
    """What to try after a miscompile, the cheapest for a step first."""
    if target == "cpu":
        return [_UNSIMPLIFIED, (*_UNSIMPLIFIED, ("xla_cpu_experimental_ynn_fusion_type", ""))]
    return [_UNSIMPLIFIED, (*_UNSIMPLIFIED, ("xla_gpu_enable_triton_gemm", "false"))]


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
    flags: Flags = ()
    tensor_float_32: bool = True


@dataclass(frozen=True)
class Compiled:
    executable: bytes
    autotuned: bool
    extras: dict[str, bytes]
    """By kind. There is no `ptx` for a CPU, or for a program made of library calls alone."""
