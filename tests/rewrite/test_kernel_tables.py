import subprocess
import sys

SCRIPT = """
from graphkiln import dtypes
from graphkiln.tf_bridge import definitions
real = definitions.registered_kernels("XLA_GPU_JIT")
print(len(real))
for op, kernels in definitions.xla_kernels("cuda").items():
    for ours, theirs in zip(kernels, real[op]):
        for name in ours:
            if extra := ours[name] & dtypes.NUMERIC - theirs[name]:
                print(op, name, extra)
"""


def test_the_gpu_table_allows_nothing_that_the_gpus_kernels_refuse():
    """In a fresh process, the only kind in which TensorFlow lists them."""
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], capture_output=True, check=True, text=True
    )
    count, *differences = done.stdout.splitlines()
    assert int(count) > 400
    assert differences == []
