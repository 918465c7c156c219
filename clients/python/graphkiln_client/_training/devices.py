"""Which of the job's devices a function is compiled for."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.distribute import device_util

HOST = "/device:CPU:0"


class Device(NamedTuple):
    name: str
    """TensorFlow's. Empty in a job with no GPU, where nothing has to be placed."""
    target: str = "cpu"
    """Empty for a GPU that is not NVIDIA's."""
    ordinal: int | None = None
    """CUDA's number for a GPU, which is not TensorFlow's once GPUs are hidden or split."""

    @property
    def is_gpu(self) -> bool:
        return self.ordinal is not None

    @property
    def is_placed(self) -> bool:
        """Whether the job has a GPU, so that a tensor's memory may be on either kind of device."""
        return bool(self.name)

    @property
    def number(self) -> int:
        return int(_spec(self.name).device_index)

    def holds(self, placement: str) -> bool:
        """Whether what is placed so runs here, in a function that is called here."""
        theirs, ours = _spec(placement), _spec(self.name)
        if not self.is_placed or theirs.device_type is None:
            return True
        same_one = not self.is_gpu or theirs.device_index in (None, ours.device_index)
        return bool(theirs.device_type == ours.device_type and same_one)

    def pin(self, placement: str) -> str:
        """Completes a placement that it holds, so that TensorFlow has no choice."""
        if not self.is_placed:
            return placement
        return str(_spec(self.name).make_merged_spec(_spec(placement)).to_string())


ONLY_CPU = Device("")


@functools.cache
def gpus() -> tuple[Device, ...]:
    """In TensorFlow's order. Ask no sooner than a call: until then the job may change them."""
    found: list[Device] = []
    for card in tf.config.get_visible_devices("GPU"):
        capability = tf.config.experimental.get_device_details(card).get("compute_capability")
        target = "cuda:sm_{}{}".format(*capability) if capability else ""
        ordinal = int(card.name.rpartition(":")[2])
        for _ in tf.config.get_logical_device_configuration(card) or [card]:
            found.append(Device(f"/device:GPU:{len(found)}", target, ordinal))
    return tuple(found)


def scope() -> str:
    """The enclosing `tf.device`, if the job has a choice of devices."""
    return device_util.current() or "" if gpus() else ""


def choose(scope: str, variables: Iterable[str] = ()) -> Device:
    """The scope's device, or else the first GPU that has a variable, or else the first GPU."""
    if not gpus():
        return ONLY_CPU
    allowed = [each for each in gpus() if each.holds(scope)]
    if not allowed:
        return Device(HOST)
    placed = {each for each in variables if _spec(each).device_type}
    return next((gpu for gpu in allowed if any(map(gpu.holds, placed))), allowed[0])


def _spec(placement: str) -> Any:
    return tf.DeviceSpec.from_string(placement)
