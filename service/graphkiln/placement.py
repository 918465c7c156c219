"""TensorFlow's device names, and which targets suit the device that something is placed on."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from graphkiln.errors import InvalidInput, quoted

_PART = re.compile(
    r"job:(?P<job>\*|[\w-]+)|replica:(?P<replica>\*|\d+)|task:(?P<task>\*|\d+)"
    r"|(?:device:|(?=(?i:cpu|gpu):))(?P<type>\*|\w+)(?::(?P<number>\*|\d+))?"
)
_GPU_TYPES = ("GPU", "XLA_GPU")


class Device(NamedTuple):
    """A device name, which may be partial: an empty field is open."""

    job: str = ""
    replica: str = ""
    task: str = ""
    type: str = ""
    number: str = ""

    @staticmethod
    def parse(name: str) -> Device:
        fields: dict[str, str] = {}
        for part in filter(None, name.split("/")):
            match = _PART.fullmatch(part)
            if match is None:
                raise InvalidInput(f"{quoted(name)} is not a device name.")
            fields |= {k: v for k, v in match.groupdict().items() if v not in (None, "*")}
        if fields.get("type", "").upper() in ("CPU", "GPU"):
            fields["type"] = fields["type"].upper()
        return Device(**fields)

    def filled_from(self, other: Device) -> Device:
        """Its own fields, and the other's where its own are open."""
        if self.type and other.type and self.type != other.type:
            other = other._replace(number="")
        return Device(*(own or given for own, given in zip(self, other, strict=True)))

    def suits(self, target: str, targets: Sequence[str]) -> bool:
        is_gpu = self.type in _GPU_TYPES
        if target != "cpu":
            return is_gpu or not self.type
        # With no GPU among the targets, soft placement runs everything on the CPU.
        return not (is_gpu and has_gpu(targets))

    def __str__(self) -> str:
        parts = {"job": self.job, "replica": self.replica, "task": self.task}
        if self.type or self.number:
            parts["device"] = f"{self.type or '*'}:{self.number or '*'}"
        return "".join(f"/{key}:{value}" for key, value in parts.items() if value)


ANYWHERE = Device()


def has_gpu(targets: Sequence[str]) -> bool:
    return any(target != "cpu" for target in targets)


def suits(device: str, target: str, targets: Sequence[str]) -> bool:
    """Whether a cluster on `device` gets an executable for `target`, one of `targets`."""
    return not has_gpu(targets) or Device.parse(device).suits(target, targets)
