"""GPU workers where there is no GPU. tests/gpu/test_workers.py has them on a real one."""

import asyncio
import json
from pathlib import Path

import pytest

from graphkiln.compiler.gpus import GPUS
from graphkiln.errors import InvalidInput
from graphkiln.machine.gpus import InstalledGpu, choose_devices
from graphkiln.options import Options
from graphkiln.service import engines
from graphkiln.service.service import Service, in_thread
from graphkiln.settings import Settings
from graphkiln.store.store import Store
from graphkiln.tasks.tunings import Tunings
from tests.service.graphs import layer
from tests.service.stand_in_gpu import ABSENT_GPU, PretendToAutotune, compilers
from tests.support.device_code import cuda_architectures

SM_90 = ABSENT_GPU.target
H100 = GPUS[SM_90].target_config()
H200 = H100.replace(ABSENT_GPU.name, "NVIDIA H200")


def program(size, remark=""):
    tensor = f"tensor<{size}xf32>"
    return f"""// {remark}
        func.func @main(%x: {tensor}) -> {tensor} {{
          %y = stablehlo.add %x, %x : {tensor}
          return %y : {tensor}
        }}""".encode()


@pytest.fixture
def pretending(monkeypatch):
    monkeypatch.setattr("graphkiln.tasks.compile.AutotuneCluster", PretendToAutotune)


def test_only_the_gpus_own_target_and_card_go_to_it(tmp_path, pretending):
    async def scenario():
        async with compilers(tmp_path, [ABSENT_GPU], memory_fraction=0.125) as service:
            for gpu in ("", H100, GPUS["cuda:sm_80"].target_config()):
                tuned, _ = await service.get(program(8), SM_90, gpu)
                assert tuned.autotuned
                assert f"\ncard: {ABSENT_GPU.name}\n" in tuned.fingerprint
            seen = json.loads(service.read(tuned))
            assert (seen["devices"], seen["fraction"]) == (ABSENT_GPU.uuid, 0.125)
            assert not seen["tensorflow"]

            other_card, _ = await service.get(program(8), SM_90, H200)
            other_target, _ = await service.get(program(8), "cuda:sm_80", H200)
            assert not other_card.autotuned
            assert not other_target.autotuned
            assert "H200" in other_card.fingerprint
            assert "H200" not in other_target.fingerprint
            assert cuda_architectures(service.read(other_card)) == [90]
            assert cuda_architectures(service.read(other_target)) == [80]

            fallback, _ = await service.get(program(8, "crash"), SM_90)
            assert cuda_architectures(service.read(fallback)) == [90]
            # The crashed worker's successor has its tunings from the store alone.
            later, _ = await service.get(program(800), SM_90)
            assert json.loads(service.read(later))["tunings"] == [f"kernel-{len(program(8))}"]
            assert not Path(seen["directory"]).exists()

    asyncio.run(scenario())


def test_a_gpu_that_fails_is_renewed_and_not_asked_again_at_once(tmp_path):
    async def scenario():
        async with compilers(tmp_path, [ABSENT_GPU]) as service:
            products, _ = await service.get(program(8), SM_90)
            assert not products.autotuned
            assert cuda_architectures(service.read(products)) == [90]
            assert await service.get(program(8), SM_90) == (products, True)
            await service.executables.finish_replacing()
            assert service.metric("autotune_failures_total") == 1
            assert service.metric("worker_restarts_total", cause="gpu") == 1

    asyncio.run(scenario())


def test_a_cached_request_gains_an_autotuned_executable_and_keeps_it(
    server, pretending, monkeypatch
):
    query = {"fetch": "y", "policy": "all", "target": ["cpu", SM_90], "artifact": "hlo"}
    options = Options(fetches=("y",), policy="all", targets=("cpu", SM_90), artifacts=("hlo",))

    def autotuned(artifacts):
        return {(each["kind"], each["target"]) for each in artifacts if each["autotuned"]}

    ahead = server.compile(layer(41), **query)
    assert not autotuned(ahead["artifacts"])

    async def join_with_a_gpu():
        monkeypatch.setattr(engines, "find_devices", lambda *_: [ABSENT_GPU])
        service = Service(Settings(cache_dir=server.cache_dir, workers=1))
        try:
            (tuner,) = [each for each in service.targets().targets if each.autotuned]
            assert (tuner.name, tuner.card, tuner.workers) == (SM_90, ABSENT_GPU.name, 1)
            digest = await service.upload(in_thread(iter([layer(41)])))
            hit = await service.compile(digest, options, background=False)
            assert hit.cached
            assert not any(each.autotuned for each in hit.artifacts)
            assert await service.executables.finish_replacing()
            await service.compile(digest, options, background=False)
            assert not await service.executables.finish_replacing()
        finally:
            await service.aclose()

    asyncio.run(join_with_a_gpu())
    for graph in (layer(41), layer(41) + b"# Another request with that cluster.\n"):
        replaced = server.compile(graph, **query)["artifacts"]
        assert autotuned(replaced) == {("executable", SM_90), ("hlo", SM_90)}
        assert len(replaced) == len(ahead["artifacts"])


def test_workers_share_each_tuning_once_and_only_with_their_own_kind(tmp_path):
    store = Store(tmp_path / "cache")

    def worker(name, fingerprint="H100"):
        (tmp_path / name / "tmp").mkdir(parents=True)
        return Tunings(fingerprint, tmp_path / name)

    def tune(tunings, *kernels):
        tunings.fetch(store)
        files = filter(Path.is_file, tunings.directory.rglob("*"))
        found = {str(path.relative_to(tunings.directory)) for path in files}
        for kernel in kernels:
            (tunings.directory / kernel).parent.mkdir(parents=True, exist_ok=True)
            (tunings.directory / kernel).write_text(kernel)
        tunings.publish(store)
        return found

    first, second = worker("first"), worker("second")
    assert tune(first, "a", "H100/v1/b") == set()
    assert tune(second, "c") == {"a", "H100/v1/b"}
    assert tune(first) == {"a", "H100/v1/b", "c"}
    assert (first.directory / "c").read_text() == "c"
    assert tune(worker("other", "A100")) == set()

    older, _ = sorted(path for path in (store.root / "tunings").rglob("*") if path.is_file())
    older.write_bytes(b"damaged")
    assert tune(worker("late")) == {"c"}


@pytest.mark.parametrize(
    ("visible", "wanted", "chosen"),
    [
        (None, "all", "abc"),
        ("", "all", ""),
        ("2,0", "all", "ca"),
        ("1,-1,0", "all", "b"),
        ("GPU-c", "all", "c"),
        ("2,0", "1", "a"),
        (None, "GPU-b1, 1", "b"),
    ],
)
def test_devices_are_chosen_among_the_visible_ones(visible, wanted, chosen):
    installed = [InstalledGpu(f"GPU-{name}1", name, SM_90) for name in "abc"]
    assert "".join(each.name for each in choose_devices(installed, visible, wanted)) == chosen


def test_a_gpu_that_is_named_has_to_be_there():
    with pytest.raises(InvalidInput, match=r"no GPU '1'.*all, none, 0 \(GPU-0"):
        choose_devices([ABSENT_GPU], None, "1")
