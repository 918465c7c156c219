"""Compiles train steps as workers do, loads them in fresh processes, and checks and times them.

It needs only jax, numpy and this checkout: `python benchmarks/executables.py --target cuda`.
It fails if a result differs from TensorFlow's. A missed speed target is marked, and fails with
`--strict`.
"""

import argparse
import sys
import tempfile
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path[:0] = [str(ROOT), str(ROOT / "service"), str(ROOT / "clients" / "python")]

from benchmarks import executable_stages as stages  # noqa: E402
from benchmarks import stored_program  # noqa: E402
from benchmarks.processes import in_fresh_process  # noqa: E402
from graphkiln.errors import KilnError  # noqa: E402

LOAD_SPEEDUP = 20
STEP_RATIO = 1.02
# A GPU multiplies float32 matrices with 10 bits of mantissa, under TensorFlow too.
TOLERANCES = {"cpu": 1e-3, "cuda": 5e-2}
COLUMNS = (
    "Program",
    "Compiled",
    "Cold compile",
    "Tuned-cache compile",
    "Load",
    "Cold ÷ load",
    "First step",
    "Step",
    "Step ÷ local",
    "Error",
)


def compile_every_way(name, card, folder):
    """By way: its file, a cold compile's seconds, and those of a compile with the tunings."""

    def ahead(way, target, description=""):
        arguments = (name, target, description, folder / way)
        return (
            folder / way,
            in_fresh_process(stages.compile_ahead, *arguments, hide_gpus=True),
            None,
        )

    if card is None:
        return {"ahead": ahead("ahead", "cpu")}
    tuned = (stages.compile_on_gpu, name, card.target, folder / "tunings", folder / "tuned")
    return {
        "autotuned": (folder / "tuned", in_fresh_process(*tuned), in_fresh_process(*tuned)),
        "ahead, described": ahead("described", card.target, card.description),
        "ahead, named": ahead("named", card.target),
    }


def measure(name, platform, card):
    """Prints a row for each way. Returns whether all are right, and whether all are fast."""
    right = fast = True
    with tempfile.TemporaryDirectory() as folder:
        ways = compile_every_way(name, card, Path(folder))
        checked = {}
        for way, (file, _, _) in ways.items():
            try:
                checked[way] = in_fresh_process(stages.load_and_check, name, platform, file)
            except RuntimeError as error:
                print(f"{name} ({way}) does not run: {error}", file=sys.stderr, flush=True)
                right = False
        files = {way: ways[way][0] for way in checked}
        steps = in_fresh_process(stages.time_steps, name, platform, files)
        for way, (load, first, error) in checked.items():
            _, cold, cached = ways[way]
            step, ratio = steps[way]
            close, loads, runs = (
                error <= TOLERANCES[platform],
                cold / load >= LOAD_SPEEDUP,
                ratio <= STEP_RATIO,
            )
            print_row(
                name,
                way,
                f"{cold:.2f} s",
                "" if cached is None else f"{cached:.2f} s",
                f"{load * 1e3:.0f} ms",
                f"{cold / load:.0f}" + ("" if loads else " (missed)"),
                f"{first * 1e3:.0f} ms",
                f"{step * 1e6:,.0f} µs",
                f"{ratio:.3f}" + ("" if runs else " (missed)"),
                f"{error:.0e}" + ("" if close else " (WRONG)"),
            )
            right, fast = right and close, fast and loads and runs
    return right, fast


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=TOLERANCES, default="cuda")
    parser.add_argument("--program", action="append", choices=stored_program.names())
    parser.add_argument("--strict", action="store_true", help="fail on a missed speed target")
    options = parser.parse_args()
    card = None if options.target == "cpu" else in_fresh_process(stages.describe_gpu)
    device = f"{card.name} ({card.target})" if card else "cpu"
    print(f"{device}, jaxlib {metadata.version('jaxlib')}\n")
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    programs = options.program or stored_program.names()
    outcomes = [measure(name, options.target, card) for name in programs]
    return 0 if all(right and (fast or not options.strict) for right, fast in outcomes) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KilnError as error:
        sys.exit(str(error))
