"""Which of the job's devices a function is compiled for."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import tensorflow as tf

from graphkiln_client import _compat
from graphkiln_client._shared import processor, xla_flags
from graphkiln_client._shared.environments import Environment
from graphkiln_client.v1 import kiln_pb2

HOST = "/device:CPU:0"
FIRST_GPU = "/device:GPU:0"


class Device(NamedTuple):
    name: str
    """TensorFlow's. Empty in a job with no GPU, where nothing has to be placed."""
    target: str = "cpu"
    """Empty for a GPU that is not NVIDIA's."""
    card: str = ""
    described: bytes = b""
    """For another machine's, its serialized Job."""

    @property
    def is_gpu(self) -> bool:
        return self.target != "cpu"

    def holds(self, placement: str) -> bool:
        """Whether what is placed so runs here, in a function that is called here."""
        theirs, ours = _spec(placement), _spec(self.name)
        if not self.name or theirs.device_type is None:
            return True
        same_one = not self.is_gpu or theirs.device_index in (None, ours.device_index)
        return bool(theirs.device_type == ours.device_type and same_one)

    def job(self) -> kiln_pb2.Job:
        """What the service needs to know to build for this device, as things stand now."""
        if self.described:
            return kiln_pb2.Job.FromString(self.described)
        settings = xla_flags.for_target(xla_flags.effective(), self.target)
        if not tf.config.experimental.tensor_float_32_execution_enabled():
            settings["tensor_float_32"] = "false"
        if _compat.is_op_determinism_enabled():
            settings["op_determinism"] = "true"
        cpu = "" if self.is_gpu else processor.as_lines(processor.this_processor())
        return kiln_pb2.Job(tensorflow=tf.__version__, cpu=cpu, settings=settings, card=self.card)

    def environment(self) -> Environment:
        job = self.job()
        return Environment.of(
            self.target, job.tensorflow, job.settings, processor.from_lines(job.cpu)
        )


ONLY_CPU = Device("")


@functools.cache
def gpus() -> tuple[Device, ...]:
    """In TensorFlow's order. Ask no sooner than a call: until then the job may change them."""
    found: list[Device] = []
    for card in tf.config.get_visible_devices("GPU"):
        details = tf.config.experimental.get_device_details(card)
        capability = details.get("compute_capability")
        target = "cuda:sm_{}{}".format(*capability) if capability else ""
        for _ in tf.config.get_logical_device_configuration(card) or [card]:
            found.append(
                Device(f"/device:GPU:{len(found)}", target, details.get("device_name", ""))
            )
    return tuple(found)


def synchronize() -> None:
    """Waits for what has been handed to a GPU's stream, or to an asynchronous executor."""
    if gpus() or not tf.config.experimental.get_synchronous_execution():
        tf.test.experimental.sync_devices()


def scope() -> str:
    """The enclosing `tf.device`, if the job has a choice of devices."""
    return _compat.current_device() or "" if gpus() else ""


def choose(scope: str, variables: Iterable[str] = ()) -> Device:
    """The scope's device, or else the first GPU that has a variable, or else the first GPU."""
    if not gpus():
        return ONLY_CPU
    allowed = [each for each in gpus() if each.holds(scope)]
    if not allowed:
        return Device(HOST)
    placed = {each for each in variables if _spec(each).device_type}
    return next((gpu for gpu in allowed if any(map(gpu.holds, placed))), allowed[0])


def of_cluster(placement: str, caller: Device) -> Device:
    """Where a cluster that is placed so runs, in a function that is called on `caller`."""
    return caller if caller.holds(placement) else choose(placement)


def local_name(device: Device, placements: Iterable[str]) -> str:
    """A name for `tf.device`. Among several CPU devices, the first placement decides."""
    if device.is_gpu:
        return device.name
    cpus = (each for each in map(_spec, placements) if each.device_type == "CPU")
    number = next((each.device_index or 0 for each in cpus), 0)
    return f"/device:CPU:{number if number < len(tf.config.list_logical_devices('CPU')) else 0}"


def _spec(placement: str) -> Any:
    return tf.DeviceSpec.from_string(placement)
