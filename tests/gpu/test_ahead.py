"""Runs on a card what was compiled with none, for the ops that XLA hands to NVIDIA's libraries."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
import pytest

from graphkiln.compiler import xla
from graphkiln.machine.gpus import find_devices
from tests.compiler.random_convolutions import random_convolution
from tests.support.executables import CpuExecutable

DEVICES = find_devices()[:1]
pytestmark = pytest.mark.skipif(not DEVICES, reason="Needs an NVIDIA GPU and the `cuda` extra.")

NUMBERS = np.random.default_rng(0).integers(-3, 4, (256, 256))
DOMINANT = np.float32(NUMBERS @ NUMBERS.T / 256 + 8 * np.eye(256))
ELEMENTS = {
    "f16": np.float16,
    "f32": np.float32,
    "f64": np.float64,
    "i32": np.int32,
    "complex<f32>": np.complex64,
}


def unary(element, body, argument=NUMBERS):
    program = f"func.func @main(%x: T) -> T {{ {body} \n return %y : T }}"
    tensor = f"tensor<{'x'.join(map(str, argument.shape))}x{element}>"
    for before in (": ", "-> ", "(", ", "):
        program = program.replace(f"{before}T", before + tensor)
    return program.encode(), [argument.astype(ELEMENTS[element])]


SORT = """%y = "stablehlo.sort"(%x) ({
    ^order(%a: tensor<i32>, %b: tensor<i32>):
      %less = stablehlo.compare LT, %a, %b : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %less : tensor<i1>
    }) {dimension = 0 : i64} : (T) -> T"""
SOLVE = """%factor = stablehlo.cholesky %x, lower = true : T
    %y = "stablehlo.triangular_solve"(%factor, %x) {left_side = true, lower = true,
      unit_diagonal = false, transpose_a = #stablehlo<transpose NO_TRANSPOSE>} : (T, T) -> T"""
PROGRAMS = {
    **{f"dot-{each}": unary(each, "%y = stablehlo.dot %x, %x : (T, T) -> T") for each in ELEMENTS},
    "fft": unary("complex<f32>", "%y = stablehlo.fft %x, type = FFT, length = [256] : (T) -> T"),
    "sort": unary("i32", SORT, NUMBERS.ravel()),
    "solve": unary("f64", SOLVE, DOMINANT),
    **{f"convolution-{seed}": random_convolution(seed) for seed in [*range(40), 96, 169]},
}


def compile_and_expect(name, target):
    program, arguments = PROGRAMS[name]
    (expected,) = CpuExecutable(xla.compile_executable(program, "cpu"))(*arguments)
    return xla.compile_executable(program, target), expected


def run_on_the_gpu(name, executable):
    gpu = xla.local_gpu(0.1)
    with jax.enable_x64(True):
        arguments = [jax.device_put(each, gpu) for each in PROGRAMS[name][1]]
        return np.asarray(xla.load(executable, gpu).execute(arguments)[0])


def processes(count, visible):
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(count, context, os.putenv, ("CUDA_VISIBLE_DEVICES", visible))


@pytest.fixture(scope="module")
def run():
    with processes(6, "") as workers, processes(1, DEVICES[0].uuid) as job:
        builds = {
            name: workers.submit(compile_and_expect, name, DEVICES[0].target) for name in PROGRAMS
        }

        def on_gpu_and_cpu(name):
            executable, expected = builds[name].result()
            return job.submit(run_on_the_gpu, name, executable).result(), expected

        yield on_gpu_and_cpu


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_gpu_gives_the_cpus_results(run, name):
    actual, expected = run(name)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-3, strict=True)
