"""A train step as StableHLO, with what plain TensorFlow computes for it. It needs only numpy."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

FOLDER = Path(__file__).parent / "programs"
_SAMPLES = 128
_SMALLEST_SCALE = 1e-4
"""A gradient that is zero in exact arithmetic holds only rounding, which no two devices share."""


class Parameter(NamedTuple):
    dtype: str
    shape: list[int]
    low: float
    high: float
    updated_by: int | None
    """The output that holds its next value, if it is a variable that the step writes."""


@dataclass(frozen=True)
class StoredProgram:
    stablehlo: bytes
    parameters: list[Parameter]
    expected: list[Any]
    """A sample of each output."""

    @classmethod
    def read(cls, name: str) -> "StoredProgram":
        with np.load(FOLDER / f"{name}.npz") as stored:
            manifest = json.loads(stored["manifest"].tobytes())
            parameters = [Parameter(*each) for each in manifest["parameters"]]
            expected = np.split(stored["expected"], np.cumsum(manifest["samples"])[:-1])
            return cls(stored["stablehlo"].tobytes(), parameters, expected)

    def write(self, name: str) -> None:
        manifest = {"parameters": self.parameters, "samples": list(map(len, self.expected))}
        np.savez_compressed(
            FOLDER / f"{name}.npz",
            stablehlo=np.frombuffer(self.stablehlo, np.uint8),
            manifest=np.frombuffer(json.dumps(manifest).encode(), np.uint8),
            expected=np.concatenate(self.expected),
        )

    def error(self, outputs: list[Any]) -> float:
        """The largest difference from TensorFlow, as a share of its output's largest value."""
        errors = [
            np.abs(sample(actual) - wanted).max() / np.abs(wanted).max(initial=_SMALLEST_SCALE)
            for actual, wanted in zip(outputs, self.expected, strict=True)
        ]
        return float(np.nan_to_num(errors, nan=np.inf).max())


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.npz"))


def arguments(parameters: list[Parameter]) -> list[Any]:
    # RandomState's stream is the one that numpy promises never to change.
    rng = np.random.RandomState(0)
    return [
        np.asarray(rng.uniform(each.low, each.high, each.shape), each.dtype) for each in parameters
    ]


def sample(output: Any) -> Any:
    flat = np.asarray(output, np.float32).ravel()
    return flat[np.linspace(0, flat.size - 1, min(flat.size, _SAMPLES), dtype=int)]
