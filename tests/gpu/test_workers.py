"""GPU workers on a real card. These need no TensorFlow: run them with `--noconftest`."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from graphkiln.machine.gpus import find_devices
from tests.service.stand_in_gpu import compilers

DEVICES = find_devices()[:1]
pytestmark = pytest.mark.skipif(not DEVICES, reason="Needs an NVIDIA GPU and the `cuda` extra.")

RUN_ON_ONES = """
import sys
import jax, numpy as np
from graphkiln.compiler import xla

gpu = xla.local_gpu(0.1)
ones = jax.device_put(np.ones((int(sys.argv[1]),) * 2, np.float32), gpu)
(product,) = xla.load(sys.stdin.buffer.read(), gpu).execute([ones, ones])
print(*np.unique(np.asarray(product)))
"""


def matmul(size, remark=""):
    tensor = f"tensor<{size}x{size}xf32>"
    return f"""// {remark}
        func.func @main(%x: {tensor}, %w: {tensor}) -> {tensor} {{
          %y = stablehlo.dot %x, %w : ({tensor}, {tensor}) -> {tensor}
          %z = stablehlo.abs %y : {tensor}
          return %z : {tensor}
        }}""".encode()


def product_of_ones(executable, size):
    """Runs it in a fresh process."""
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": DEVICES[0].uuid}
    command = [sys.executable, "-c", RUN_ON_ONES, str(size)]
    return float(subprocess.check_output(command, input=executable, env=environment))


def shared_tunings(cache_dir):
    return {path for path in Path(cache_dir, "v1/tunings").rglob("*") if path.is_file()}


def used_and_total_memory():
    import pynvml

    pynvml.nvmlInit()
    memory = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByUUID(DEVICES[0].uuid))
    pynvml.nvmlShutdown()
    return memory.used, memory.total


def test_a_fleet_tunes_each_kernel_once_and_holds_little_memory(tmp_path):
    async def scenario():
        target = DEVICES[0].target
        before, total = used_and_total_memory()
        async with compilers(tmp_path, DEVICES, memory_fraction=0.75) as first:
            products, _ = await first.get(matmul(1024), target, extras=("ptx", "costs"))
            assert products.autotuned
            assert b".target sm_" in first.read(products, "ptx")
            held = used_and_total_memory()[0] - before
            print(f"A worker holds {held >> 20} of {total >> 20} MiB.")
            assert 0 < held < total / 4
        assert product_of_ones(first.read(products), 1024) == 1024
        tuned = shared_tunings(tmp_path)
        assert tuned

        async with compilers(tmp_path, DEVICES) as second:
            products, cached = await second.get(matmul(1024, "The same kernels."), target)
            assert (products.autotuned, cached) == (True, False)
            assert shared_tunings(tmp_path) == tuned
            await second.get(matmul(512), target)
            assert shared_tunings(tmp_path) > tuned

    asyncio.run(scenario())


def test_an_autotuned_executable_replaces_one_for_the_same_description(tmp_path):
    script = (
        "from graphkiln.compiler import xla; print(xla.card_of(xla.local_gpu(0.1)).description)"
    )
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": DEVICES[0].uuid}
    card = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    request = matmul(256), DEVICES[0].target, card

    async def scenario():
        async with compilers(tmp_path, []) as without_gpu, compilers(tmp_path, DEVICES) as with_gpu:
            ahead, _ = await without_gpu.get(*request)
            assert not ahead.autotuned
            assert await with_gpu.get(*request) == (ahead, True)
            assert await with_gpu.executables.finish_replacing()
            tuned, cached = await without_gpu.get(*request)
            assert (tuned.autotuned, cached) == (True, True)
        for products in (ahead, tuned):
            assert product_of_ones(with_gpu.read(products), 256) == 256

    asyncio.run(scenario())


def test_a_worker_survives_running_out_of_memory(tmp_path, caplog):
    async def scenario():
        target = DEVICES[0].target
        fraction = (512 << 20) / used_and_total_memory()[1]
        async with compilers(tmp_path, DEVICES, fraction) as service:
            too_large, _ = await service.get(matmul(16384), target)
            assert not too_large.autotuned
            assert "memory" in caplog.text.lower()
            assert service.metric("worker_restarts_total", cause="gpu") == 1
            small, _ = await service.get(matmul(256), target)
            assert small.autotuned

    asyncio.run(scenario())
