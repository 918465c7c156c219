"""Runs the service's CPU executables on numpy arrays."""

import jax
import numpy as np
from jaxlib import xla_client

from graphkiln.compiler.xla import load, local_cpu


class CpuExecutable:
    def __init__(self, serialized):
        self._loaded = load(serialized, local_cpu())
        program = self._loaded.hlo_modules()[0].as_serialized_hlo_module_proto()
        shapes = xla_client.XlaComputation(program).program_shape().parameter_shapes()
        self._parameters = [(each.numpy_dtype(), each.dimensions()) for each in shapes]

    def __call__(self, *arguments):
        # XLA compares byte counts alone, so it would run on a wrong dtype or a transposed shape.
        assert [(each.dtype, each.shape) for each in arguments] == self._parameters
        with jax.enable_x64(True):
            # Copies, because the program overwrites the parameters that it aliases to outputs.
            buffers = [jax.device_put(np.array(each), local_cpu()) for each in arguments]
            return [np.array(each) for each in self._loaded.execute(buffers)]
