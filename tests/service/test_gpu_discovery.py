"""What a worker says when it cannot use a GPU, with made-up answers from NVML."""

import pynvml
import pytest

from graphkiln.errors import InvalidInput
from graphkiln.machine import gpus
from graphkiln.machine.installations import Installation


@pytest.fixture
def driver(monkeypatch):
    def install(cuda_version):
        answers = {
            "nvmlInit": None,
            "nvmlShutdown": None,
            "nvmlDeviceGetCount": 1,
            "nvmlDeviceGetHandleByIndex": object(),
            "nvmlDeviceGetUUID": "GPU-1",
            "nvmlDeviceGetName": "H100",
            "nvmlDeviceGetCudaComputeCapability": (9, 0),
            "nvmlSystemGetCudaDriverVersion": cuda_version,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(pynvml, name, lambda *_, answer=answer: answer)

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus, "installed_version", lambda package: "1")
    monkeypatch.setattr(gpus, "missing_packages", lambda target: [])
    return install


@pytest.mark.parametrize("has_a_card", [False, True])
def test_a_missing_driver_is_reported_where_it_matters(monkeypatch, caplog, has_a_card):
    def fail():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", fail)
    monkeypatch.setattr(gpus, "_has_device_files", lambda: has_a_card)
    assert gpus.find_devices("all") == []
    assert ("LD_LIBRARY_PATH" in caplog.text) == has_a_card
    with pytest.raises(InvalidInput, match="LD_LIBRARY_PATH"):
        gpus.find_devices("required")


def test_a_driver_older_than_the_compiler_is_not_used(driver, caplog):
    major = gpus.cuda().major
    driver(major * 1000)
    assert [each.autotunes for each in gpus.find_devices("required")] == [True]
    driver(major * 1000 - 910)
    assert gpus.find_devices("all") == []
    assert f"runs CUDA {major - 1} at most" in caplog.text
    with pytest.raises(InvalidInput, match=f"runs CUDA {major - 1} at most"):
        gpus.find_devices("required")


def test_a_gpu_that_only_tensorflow_can_use_is_kept_and_reported(driver, caplog):
    driver(gpus.cuda().major * 1000 - 910)
    (device,) = gpus.find_devices("required", [Installation("python", "2.22.0", has_cuda=True)])
    assert not device.autotunes
    assert "its driver runs CUDA" in caplog.text


def test_a_required_gpu_has_to_be_visible(driver, monkeypatch):
    driver(99000)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(InvalidInput, match="no GPU is visible"):
        gpus.find_devices("required")
