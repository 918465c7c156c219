"""Passes TensorFlow's own buffers to jaxlib and back."""

import functools
import weakref
from typing import Any

from jaxlib import _jax
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context

from graphkiln_client._training import handover
from graphkiln_client._training.devices import Device
from graphkiln_client._training.handover import Buffer

_lent: weakref.WeakValueDictionary[int, Buffer] = weakref.WeakValueDictionary()
"""By address, the results that variables hold, and that jaxlib can therefore take back."""
_handovers: dict[Device, handover.Handover] = {}
"""Never dropped, because they hold memory that TensorFlow's queued kernels may read."""


def load(serialized: bytes, device: Device) -> handover.Executable:
    return handover.Executable(serialized, handover.device(device.ordinal))


def handover_on(device: Device) -> handover.Handover:
    """TensorFlow's export drains its compute stream, in TFE_TensorHandleDevicePointer."""
    export = pywrap_tfe.TFE_ToDlpackCapsule
    made = handover.Handover(handover.device(device.ordinal), device.number, export, _adopt)
    return _handovers.setdefault(device, made)


@functools.cache
def _cpu() -> Any:
    return handover.device(None)


def _adopt(capsule: handover.Capsule) -> Any:
    return pywrap_tfe.TFE_FromDlpackCapsule(capsule, context.context()._handle)


def borrow(tensor: Any, copy: bool | None = None) -> Buffer:
    capsule = pywrap_tfe.TFE_ToDlpackCapsule(tensor)
    return _jax.dlpack_managed_tensor_to_buffer(capsule, _cpu(), None, copy)


def as_tensor(buffer: Buffer) -> Any:
    """Waits for the buffer, and shares its memory."""
    return _adopt(_jax.buffer_to_dlpack_managed_tensor(buffer))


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
