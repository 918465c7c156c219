"""Which of an op's tensors TensorFlow's own kernels keep in host memory."""

import functools

from tensorflow.python.framework import kernels

from graphkiln import dtypes
from graphkiln.ir import protos
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ir.protos import Message
from graphkiln.placement import Device

_ALWAYS_ON_HOST = (dtypes.STRING, dtypes.RESOURCE)


def has_kernel(node: Node) -> bool:
    """Whether TensorFlow can run the node on its device without XLA."""
    return _kernel(node) is not None


def writes_host_memory(tensor: Tensor) -> bool:
    ports = tensor.node.ports
    return _on_host(tensor.node, ports[tensor.port].partition(":")[0] if ports else "", tensor)


def reads_host_memory(node: Node, index: int) -> bool:
    return _on_host(node, node.input_names[index] if node.input_names else "", node.inputs[index])


def _on_host(node: Node, argument: str, tensor: Tensor) -> bool:
    dtype = dtypes.base(tensor.dtype)
    kernel = None if node.regions else _kernel(node)
    if dtype in _ALWAYS_ON_HOST:
        return True
    return argument in kernel.host_memory_arg if kernel else dtype == dtypes.INT32


def _kernel(node: Node) -> Message | None:
    listed = _kernels(node.op)
    # A wheel without GPU kernels can only judge by the CPU's.
    for device_type in (Device.parse(node.device).type or "CPU", "DEFAULT", "CPU"):
        for kernel in listed:
            if kernel.device_type == device_type and not kernel.label and _takes(kernel, node):
                return kernel
    return None


def _takes(kernel: Message, node: Node) -> bool:
    for constraint in kernel.constraint:
        given = node.attr(constraint.name, ())
        allowed = constraint.allowed_values.list.type
        types = given if isinstance(given, tuple) else (given,)
        if allowed and any(each not in allowed for each in types):
            return False
    return True


@functools.lru_cache(maxsize=4096)
def _kernels(op: str) -> list[Message]:
    listed = kernels.get_registered_kernels_for_op(op).SerializeToString()
    return list(protos.KernelList.FromString(listed).kernel)
