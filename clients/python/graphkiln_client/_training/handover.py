"""jaxlib's devices and executables, and the hand-over of a GPU's tensors to them.

It imports no TensorFlow, so that it can be tested on a GPU machine that has none.
"""

import ctypes
import functools
import threading
import weakref
from collections import deque
from collections.abc import Callable, Container, Sequence
from typing import Any

from jax._src import xla_bridge
from jaxlib import _jax, xla_client

Buffer = Any
Capsule = Any

_CUDA = "cuda"
_DLPACK_CPU, _DLPACK_CUDA = 1, 2
_DLPACK_INT, _DLPACK_UINT = 0, 1
_starting = threading.Lock()


def device(ordinal: int | None) -> Any:
    """The CPU, or the GPU that CUDA numbers so. Raises RuntimeError if jaxlib cannot use it."""
    with _starting:  # two threads would each make a client, and buffers fit only one
        return _private_client(ordinal).local_devices()[0]


@functools.cache
def _private_client(ordinal: int | None) -> Any:
    """Private, so that no setting of the job's own JAX changes."""
    if ordinal is None:
        return xla_client.make_cpu_client(asynchronous=True, num_devices=1)
    xla_bridge._discover_and_register_pjrt_plugins()  # type: ignore[no-untyped-call]
    if not xla_client.pjrt_plugin_loaded(_CUDA):
        raise RuntimeError("JAX's CUDA plugin is not installed, or did not start")
    if not xla_client.pjrt_plugin_initialized(_CUDA):
        xla_client.initialize_pjrt_plugin(_CUDA)
    return xla_client.make_c_api_client(
        _CUDA, {"visible_devices": [ordinal], "preallocate": False, "memory_fraction": 1.0}
    )


def describe(gpu: Any) -> str:
    """The text of XLA's GpuTargetConfigProto, with which a service can compile for this card."""
    topology: Any = xla_client.get_topology_for_devices([gpu])
    return str(topology.target_config)


class Executable:
    def __init__(self, serialized: bytes, device: Any) -> None:
        devices = xla_client.DeviceList((device,))
        self._loaded = device.client.deserialize_executable(serialized, devices, None)

    def __call__(self, buffers: Sequence[Buffer]) -> list[Buffer]:
        """jaxlib compares only byte counts, so the caller must have checked the shapes."""
        results: list[Buffer] = self._loaded.execute(buffers)
        return results


class Handover:
    """Runs executables on the tensors of a framework that computes on a stream of its own.

    `export` gives a tensor's DLPack capsule once that whole stream has drained, and `adopt` makes a
    tensor of a capsule without waiting. `index` is the framework's number for the device. It must
    live as long as the framework may use a result.
    """

    def __init__(
        self,
        device: Any,
        index: int,
        export: Callable[[Any], Capsule],
        adopt: Callable[[Capsule], Any],
    ) -> None:
        self._device = device
        self._label = _DLPACK_CPU if device.platform == "cpu" else _DLPACK_CUDA, index
        self._export = export
        self._adopt = adopt
        self._dropped: deque[Buffer] = deque()
        """Results that the framework has let go of, but that its queued kernels may yet read."""
        self._lock = threading.Lock()

    def run(
        self,
        executable: Executable,
        tensors: Sequence[Any],
        donated: Container[int] = (),
        signed: Container[int] = (),
    ) -> list[Any]:
        """Returns once the results are written, and leaves the tensors as they were.

        The executable writes over the arguments in `donated`. int32 crosses as uint32: for the
        arguments in `signed`, and for every result.
        """
        with self._lock:
            _jax.collect_garbage()
            # Only what was dropped before the stream drains is known to be unused after it.
            unused = len(self._dropped) if tensors else 0
            views = [self._borrow(each, i in signed) for i, each in enumerate(tensors)]
            for _ in range(unused):
                self._dropped.popleft()
        results = executable([_copy(v) if i in donated else v for i, v in enumerate(views)])
        return [self._lend(each) for each in results]

    def _borrow(self, tensor: Any, signed: bool) -> Buffer:
        capsule = self._export(tensor)
        header = _header(capsule)
        # jaxlib would take any address for one on its own device.
        if (header.device_type, header.device_id) != self._label:
            raise ValueError("A cluster's input is not on the device that it was compiled for.")
        header.device_id = self._device.local_hardware_id or 0
        if signed:
            header.code = _DLPACK_INT
        return _jax.dlpack_managed_tensor_to_buffer(capsule, self._device, None)

    def _lend(self, result: Buffer) -> Any:
        """Lends a view, so that the memory is still held when the framework lets go."""
        ready = _jax.buffer_to_dlpack_managed_tensor(result)  # given no stream, it waits
        view = _jax.dlpack_managed_tensor_to_buffer(ready, self._device, None)
        weakref.finalize(view, self._dropped.append, result)
        capsule = _jax.buffer_to_dlpack_managed_tensor(view)
        header = _header(capsule)
        header.device_id = self._label[1]
        if (header.code, header.bits) == (_DLPACK_INT, 32):
            header.code = _DLPACK_UINT
        return self._adopt(capsule)


def _copy(buffer: Buffer) -> Buffer:
    (copy,) = _jax.batched_copy_array_to_devices_with_sharding(
        [buffer],
        [xla_client.DeviceList((buffer.device,))],
        [buffer.sharding],
        [_jax.ArrayCopySemantics.ALWAYS_COPY],
    )
    return copy


class _Header(ctypes.Structure):
    """How DLPack's DLManagedTensor begins."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _header(capsule: Capsule) -> _Header:
    return _Header.from_address(_capsule_pointer(capsule, b"dltensor"))
