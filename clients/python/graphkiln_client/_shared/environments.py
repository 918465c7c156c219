"""What an entry depends on, and whether one that was built in one environment suits another.

TensorFlow checks none of this: it loads the entry, and the process dies or computes nonsense.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from graphkiln_client._shared import processor, xla_flags

MAX_ISA = "xla_cpu_max_isa"
ON_DEMAND = "on_demand"
"""The entries are for a SavedModel, and also have their executable for a lone XlaCallModule."""
JOBS_CHOICE = {
    ON_DEMAND: ("true",),
    "tf_xla_use_device_api": ("true", "false"),
    "tensor_float_32": ("false",),
    "op_determinism": ("true",),
}
"""The settings that a worker takes from the job. Any other could make XLA read or write files."""

_MOST_FEATURES_NAMED = 6


@dataclass(frozen=True)
class Environment:
    """A job's, or that in which a worker builds."""

    target: str
    tensorflow: str
    settings: Mapping[str, str] = field(default_factory=dict)
    machine: Mapping[str, str] = field(default_factory=dict)
    """The processor's fields, or for a GPU, its `card`."""

    @classmethod
    def of(
        cls, target: str, tensorflow: str, settings: Mapping[str, str], machine: Mapping[str, str]
    ) -> Self:
        """Keeps only what counts for the target."""
        settings = xla_flags.for_target(settings, target)
        if MAX_ISA in settings:
            machine = processor.capped(machine, settings[MAX_ISA].upper())
        # A package's version is `2.22.0rc0` where TensorFlow's own is `2.22.0-rc0`.
        return cls(target, re.sub(r"[-.](?=rc|dev)", "", tensorflow), settings, machine)

    @classmethod
    def parse(cls, fingerprint: str) -> Self:
        fields = processor.from_lines(fingerprint)
        target, tensorflow, settings = (
            fields.pop(name, "") for name in ("target", "tensorflow", "settings")
        )
        return cls(target, tensorflow, xla_flags.parse(settings), fields)

    @property
    def fingerprint(self) -> str:
        settings = xla_flags.as_text(self.settings)
        own = {"target": self.target, "tensorflow": self.tensorflow, "settings": settings}
        return processor.as_lines({**own, **self.machine})

    def fitted_to(self, job: "Environment") -> "Environment":
        """How a worker of this environment builds for the job. It may still be a mismatch."""
        settings = {name: value for name, value in self.settings.items() if name not in JOBS_CHOICE}
        settings |= {k: v for k, v in job.settings.items() if v in JOBS_CHOICE.get(k, ())}
        own = replace(self, settings=settings)
        return next((each for each in own._lowered() if not each.mismatch(job)), own)

    def mismatch(self, job: "Environment") -> str:
        """Why the job must not load what is built so, as a clause; empty if it may."""
        if self.target != job.target:
            return f"it is built for {self.target or 'an unknown target'}, not {job.target}"
        if self.tensorflow != job.tensorflow:
            return f"it is built by TensorFlow {self.tensorflow}, and this job has {job.tensorflow}"
        for name in sorted({*self.settings, *job.settings} - {MAX_ISA}):
            ours, theirs = (each.settings.get(name, "unset") for each in (self, job))
            if ours != theirs:
                return f"it is built with {name} {ours}, and this job has it {theirs}"
        return self._processor_mismatch(job.machine) if self.target == "cpu" else ""

    def _lowered(self) -> Iterator["Environment"]:
        """Itself, and then with ever older instruction sets."""
        yield self
        for isa in processor.ISAS:
            if (machine := processor.capped(self.machine, isa)) != self.machine:
                yield replace(self, settings={**self.settings, MAX_ISA: isa}, machine=machine)

    def _processor_mismatch(self, job: Mapping[str, str]) -> str:
        ours, theirs = (f"{e.get('system')} on {e.get('machine')}" for e in (self.machine, job))
        if ours != theirs:
            return f"it is built for {ours}, and this job runs {theirs}"
        if not processor.features(self.machine) or not processor.features(job):
            same_host = "host" in job and self.machine.get("host") == job["host"]
            return "" if same_host else "it is built on another host, whose CPU cannot be compared"
        if lacking := sorted(processor.features(self.machine) - processor.features(job)):
            more = " and more" if len(lacking) > _MOST_FEATURES_NAMED else ""
            named = ", ".join(lacking[:_MOST_FEATURES_NAMED])
            return f"it is built for CPU features that this host lacks ({named}{more})"
        return ""
