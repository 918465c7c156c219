"""The stages of `benchmarks/executables.py`. Each is meant for a process of its own."""

import statistics
import time
from pathlib import Path

import jax

from benchmarks.stored_program import StoredProgram, arguments
from graphkiln.compiler import xla
from graphkiln.compiler.builds import Build
from graphkiln.compiler.targets import CPU

_MEMORY_FRACTION = 0.5
_ROUNDS = 41
_ROUND_SECONDS = 0.02


def open_device(platform):
    return xla.local_cpu() if platform == CPU else xla.local_gpu(_MEMORY_FRACTION)


def describe_gpu():
    return xla.card_of(open_device("cuda"))


def compile_on_gpu(name, target, tunings, output):
    open_device("cuda")
    program = StoredProgram.read(name)
    started = time.perf_counter()
    compiled = xla.compile_on_gpu(program.stablehlo, Build(target), tunings, _MEMORY_FRACTION)
    output.write_bytes(compiled.executable)
    return time.perf_counter() - started


def compile_ahead(name, target, description, output):
    program = StoredProgram.read(name)
    started = time.perf_counter()
    build = Build(target, description=description.encode())
    output.write_bytes(xla.compile_ahead(program.stablehlo, build).executable)
    return time.perf_counter() - started


def load_and_check(name, platform, executable: Path):
    """Returns the seconds of the load and of the first step, and the results' error."""
    program, device = StoredProgram.read(name), open_device(platform)
    inputs, serialized = on_device(program, device), executable.read_bytes()
    started = time.perf_counter()
    loaded = xla.load(serialized, device)
    was_loaded = time.perf_counter()
    outputs = jax.block_until_ready(loaded.execute(inputs))
    return was_loaded - started, time.perf_counter() - was_loaded, program.error(outputs)


def time_steps(name, platform, executables: dict[str, Path]):
    """Each executable's seconds per step, and its ratio to one compiled here with no options."""
    program, device = StoredProgram.read(name), open_device(platform)
    loaded = {way: xla.load(path.read_bytes(), device) for way, path in executables.items()}
    # What a caller gets with no service: compiled and loaded in its own process, never serialized.
    module = xla._prepared_module(program.stablehlo)
    loaded["local"] = xla._compiler(
        device.client.compile_and_load, module, device, Build(platform)
    )({})
    trainers = {way: Trainer(program, each, device) for way, each in loaded.items()}
    steps = max(1, round(_ROUND_SECONDS / trainers["local"].seconds_per_step(3)))
    # In turns, so that a change of clock speed or of load meets all of them alike.
    rounds = [
        {way: trainer.seconds_per_step(steps) for way, trainer in trainers.items()}
        for _ in range(_ROUNDS)
    ]
    return {
        way: (
            statistics.median(each[way] for each in rounds),
            statistics.median(each[way] / each["local"] for each in rounds),
        )
        for way in executables
    }


def on_device(program, device):
    with jax.enable_x64(True):
        inputs = [jax.device_put(each, device) for each in arguments(program.parameters)]
    return jax.block_until_ready(inputs)


class Trainer:
    """Runs step after step, each on the variables that the last one left."""

    def __init__(self, program, executable, device):
        self._executable = executable
        self._inputs = on_device(program, device)
        self._updates = [
            (position, each.updated_by)
            for position, each in enumerate(program.parameters)
            if each.updated_by is not None
        ]
        self.seconds_per_step(3)

    def seconds_per_step(self, steps):
        started = time.perf_counter()
        for _ in range(steps):
            outputs = self._executable.execute(self._inputs)
            for position, output in self._updates:
                self._inputs[position] = outputs[output]
        jax.block_until_ready(outputs)
        return (time.perf_counter() - started) / steps
