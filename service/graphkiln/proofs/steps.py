"""The step that proves one executable, in a process of its own, since either side may crash.

Like a builder's other steps it takes a folder, and may run on any release of TensorFlow.
"""

import json
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graphkiln.errors import is_out_of_memory
from graphkiln.proofs.inputs import Parameter
from graphkiln.proofs.outcomes import REFUTED, UNTESTED, Verdict
from graphkiln.proofs.trials import Rejected, Run, Trials
from graphkiln.tf_bridge.runner import KernelError, Runner
from graphkiln_client.v1 import report_pb2

_POLL_SECONDS = 0.002


def prove_entry(folder: Path) -> None:
    runner = Runner(folder)
    _prove(folder, runner, runner.launching)


def prove_executable(folder: Path) -> None:
    """For jaxlib's, which are compared with TensorFlow's CPU kernels on any target."""
    from graphkiln.compiler import xla

    memory_fraction = _plan(folder)["gpu_memory_fraction"]
    device = xla.local_gpu(memory_fraction) if memory_fraction else xla.local_cpu()
    # Only now, since it hides the GPUs from whatever has not opened one yet.
    runner = Runner(folder)
    _prove(folder, runner, lambda serialized: xla.running(serialized, device))


def _plan(folder: Path) -> Any:
    return json.loads((folder / "plan").read_text())


def _prove(folder: Path, runner: Runner, load: Callable[[bytes], Run]) -> None:
    (folder / "verdict").write_text(json.dumps(_verdict(folder, runner, load)))


def _verdict(folder: Path, runner: Runner, load: Callable[[bytes], Run]) -> Verdict:
    plan = _plan(folder)
    slots = report_pb2.Binding.FromString((folder / "binding").read_bytes()).outputs
    compared = [position for position in range(len(slots)) if position not in plan["undefined"]]

    def reference(given: Any) -> Any:
        try:
            outputs = runner.on_kernels(given)
        except KernelError as error:
            raise Rejected(error) from None
        return [outputs[position] for position in compared]

    signal.alarm(plan["seconds"])
    try:
        trials = Trials([Parameter(*e) for e in plan["parameters"]], plan["tolerance"], reference)
    except Rejected as cause:
        return Verdict(UNTESTED, str(cause))
    signal.alarm(0)
    parent = os.getppid()
    while not (folder / "candidate").exists():
        time.sleep(_POLL_SECONDS)
        if os.getppid() != parent:
            os._exit(1)
    signal.alarm(plan["seconds"])
    (folder / "began").touch()
    try:
        run = load((folder / "candidate").read_bytes())

        def executable(given: Any) -> Any:
            outputs = run(given)
            return [outputs[position] for position in compared]

        names = [f"{slots[position].kind} {slots[position].index}" for position in compared]
        return trials.judge(executable, names)
    except Exception as error:
        if is_out_of_memory(error):
            return Verdict(UNTESTED, "the test ran out of memory")
        return Verdict(REFUTED, f"it raised {type(error).__name__}")
