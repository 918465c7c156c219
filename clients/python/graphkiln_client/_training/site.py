"""What the service is told of one device, and what loads executables on it."""

import importlib.util

import tensorflow as tf

from graphkiln_client import _machine
from graphkiln_client._client import Client
from graphkiln_client._training.devices import Device
from graphkiln_client._training.executables import Executables
from graphkiln_client._training.settings import is_disabled


class Site:
    def __init__(self, device: Device, client: Client, runtime: str | None) -> None:
        self.device = device
        self.target = device.target or "cpu"
        self.job = _machine.job(tf.__version__)
        self.executables: Executables | None = None
        """None on the launch runtime."""
        self.obstacle = ""
        """Why that is, as a clause, if the job asked for artifacts."""
        if runtime == "artifact":
            self.obstacle = "" if is_disabled() else self._start_jaxlib(client)

    def give_up_target(self) -> None:
        """TensorFlow can launch on a GPU the clusters that were chosen for a CPU."""
        self.target, self.job = "cpu", _machine.job(tf.__version__)
        self.executables, self.obstacle = None, ""

    def _start_jaxlib(self, client: Client) -> str:
        """Returns the obstacle, if there is one."""
        if importlib.util.find_spec("jaxlib") is None:
            return "jaxlib is not installed (the extra `runtime`)"
        if not self.device.target:
            return "its GPU is not NVIDIA's"
        if self.device.is_gpu:
            from graphkiln_client._training import handover

            try:
                self.job.gpu = handover.describe(handover.device(self.device.ordinal))
            except (RuntimeError, ValueError) as error:
                return f"jaxlib cannot use its GPU ({error})"
        else:
            self.job.cpu_topology = _machine.cpu_topology()
        self.executables = Executables(client, self.device)
        return ""
