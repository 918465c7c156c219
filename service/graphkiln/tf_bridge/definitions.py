"""TensorFlow's op definitions and the type constraints of its XLA kernels."""

import functools

import tensorflow as tf
from tensorflow.python.client import pywrap_tf_session
from tensorflow.python.framework import kernels
from tensorflow.python.util import pywrap_xla_ops

from graphkiln import dtypes
from graphkiln.ir import protos
from graphkiln.ir.op_defs import OpRegistry

VERSION: str = tf.__version__

_NO_INTEGERS_ON_GPUS = ("Conv", "Conv2D", "Conv2DBackpropInput", "ExtractImagePatches")

KernelConstraints = dict[str, frozenset[int]]
"""The dtypes that one kernel takes, by type attribute."""


@functools.cache
def op_registry() -> OpRegistry:
    buffer = pywrap_tf_session.TF_GetAllOpList()
    try:
        return OpRegistry(pywrap_tf_session.TF_GetBuffer(buffer))
    finally:
        pywrap_tf_session.TF_DeleteBuffer(buffer)


def xla_kernels(target: str = "cpu") -> dict[str, list[KernelConstraints]]:
    """The kernels by op, for `cpu` or `cuda`.

    Lowering always runs the CPU's kernels, so a GPU has those less what it lacks. TensorFlow's own
    list for the GPU is of no use here: it stays empty in a process that has already run an op.
    """
    return _cuda_kernels() if target == "cuda" else registered_kernels("XLA_CPU_JIT")


@functools.cache
def _cuda_kernels() -> dict[str, list[KernelConstraints]]:
    found = dict(xla_kernels("cpu"))
    for op in _NO_INTEGERS_ON_GPUS:
        found[op] = [each | {"T": each["T"] - dtypes.INTEGERS} for each in found[op]]
    return found


@functools.cache
def registered_kernels(device_type: str) -> dict[str, list[KernelConstraints]]:
    pywrap_xla_ops.get_cpu_kernel_names()  # registers the XLA kernels
    listed = protos.KernelList.FromString(kernels.get_all_registered_kernels().SerializeToString())
    found: dict[str, list[KernelConstraints]] = {}
    for kernel in listed.kernel:
        if kernel.device_type == device_type and not kernel.label:
            found.setdefault(kernel.op, []).append(
                {
                    each.name: frozenset(each.allowed_values.list.type)
                    for each in kernel.constraint
                    if not each.allowed_values.list.s
                }
            )
    return found
