"""Runs executables with jaxlib, on TensorFlow's own buffers. jaxlib's internals stay in here."""

import functools
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import jax  # noqa: F401  (jaxlib builds its arrays from JAX's classes)
from jaxlib import _jax, xla_client
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context

Buffer = Any

_lent: weakref.WeakValueDictionary[int, Buffer] = weakref.WeakValueDictionary()
"""By address, the results that variables hold, and that jaxlib can therefore take back."""
_starting = threading.Lock()


@functools.cache
def _device() -> Any:
    """Of a private client, so that no setting of the job's own JAX changes."""
    client: Any = xla_client.make_cpu_client(asynchronous=True, num_devices=1)
    return client.local_devices()[0]


class Executable:
    def __init__(self, serialized: bytes) -> None:
        with _starting:  # two threads would each make a client, and buffers fit only one
            device = _device()
        devices = xla_client.DeviceList((device,))
        self._loaded = device.client.deserialize_executable(serialized, devices, None)

    def __call__(self, buffers: Sequence[Buffer]) -> list[Buffer]:
        """jaxlib compares only byte counts, so the caller must have checked the shapes."""
        results: list[Buffer] = self._loaded.execute(buffers)
        return results


def borrow(tensor: Any, copy: bool | None = None) -> Buffer:
    capsule = pywrap_tfe.TFE_ToDlpackCapsule(tensor)
    return _jax.dlpack_managed_tensor_to_buffer(capsule, _device(), None, copy)


def as_tensor(buffer: Buffer) -> Any:
    """Waits for the buffer, and shares its memory."""
    capsule = _jax.buffer_to_dlpack_managed_tensor(buffer)
    return pywrap_tfe.TFE_FromDlpackCapsule(capsule, context.context()._handle)


def lend(buffer: Buffer) -> Any:
    tensor = as_tensor(buffer)
    _lent[buffer.unsafe_buffer_pointer()] = buffer
    return tensor


def own(tensor: Any) -> Buffer:
    """The tensor's value in memory of jaxlib's, which alone it will write over."""
    buffer = _lent.pop(borrow(tensor).unsafe_buffer_pointer(), None)
    if buffer is None:
        buffer = borrow(tensor, copy=True)
        buffer.block_until_ready()
    return buffer
