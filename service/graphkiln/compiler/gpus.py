"""What XLA has to know about a GPU to compile for it on a machine that has none."""

import re
from dataclasses import dataclass

from graphkiln.errors import InvalidInput

_KIB = 1024
_MIB = 1024 * _KIB
_LONGEST_DESCRIPTION = 64 * _KIB
_NAME = re.compile(r'\bdevice_description_str: "([^"]{1,200})"')
_CAPABILITY = re.compile(r"\bcuda_compute_capability:? ?\{ ?major: (\d{1,2})\b(?: minor: (\d)\b)?")
_WARP = re.compile(r"\bthreads_per_warp ?: ?([-\w]+)")


@dataclass(frozen=True)
class Card:
    """A real GPU, as its own machine describes it."""

    target: str
    name: str
    description: str
    """XLA's GpuTargetConfigProto as text, on one line."""


def read_card(description: str) -> Card:
    """Reads only the name and the architecture. XLA checks the rest when it compiles."""
    if len(description) > _LONGEST_DESCRIPTION:
        raise InvalidInput(f"A GPU's description has at most {_LONGEST_DESCRIPTION:,} characters.")
    lines = description.removeprefix("\ufeff").splitlines()
    text = " ".join(word for line in lines for word in line.partition("#")[0].split())
    name, capability = _NAME.search(text), _CAPABILITY.search(text)
    if not name or not capability:
        raise InvalidInput(
            "The GPU's description is not XLA's GpuTargetConfigProto as text, with a "
            "device_description_str and a cuda_compute_capability."
        )
    # XLA divides by it.
    if _WARP.findall(text) != ["32"]:
        raise InvalidInput("The GPU's description needs `threads_per_warp: 32`.")
    return Card(f"cuda:sm_{capability[1]}{capability[2] or 0}", name[1], text)


@dataclass(frozen=True)
class Gpu:
    """The card that stands for an architecture. Its sizes steer XLA's choice of kernels."""

    name: str
    major: int
    minor: int
    cores: int
    fpus_per_core: int
    shared_memory_per_core: int
    l2_cache: int
    memory: int
    bandwidth: int
    clock_ghz: float
    threads_per_core: int = 2048

    def target_config(self) -> str:
        """XLA's GpuTargetConfigProto as text, in the fields that every jaxlib knows."""
        # From Hopper on, the tensor-core instructions belong to the `a` variant, such as sm_90a.
        features = "feature_extension: ACCELERATED_FEATURES" if self.major >= 9 else ""
        # From Ampere on, the driver keeps 1 KiB of each block's shared memory.
        reserved = _KIB if self.major >= 8 else 0
        return f"""
            platform_name: "CUDA"
            device_description_str: "{self.name}"
            dnn_version_info {{ major: 9 minor: 12 }}
            gpu_device_info {{
              cuda_compute_capability {{ major: {self.major} minor: {self.minor} {features} }}
              core_count: {self.cores}
              fpus_per_core: {self.fpus_per_core}
              clock_rate_ghz: {self.clock_ghz}
              device_memory_size: {self.memory}
              memory_bandwidth: {self.bandwidth}
              l2_cache_size: {self.l2_cache}
              shared_memory_per_core: {self.shared_memory_per_core}
              shared_memory_per_block_optin: {self.shared_memory_per_core - reserved}
              shared_memory_per_block: {48 * _KIB}
              registers_per_core_limit: 65536
              registers_per_block_limit: 65536
              threads_per_warp: 32
              threads_per_block_limit: 1024
              threads_per_core_limit: {self.threads_per_core}
              block_dim_limit_x: {2**31 - 1}
              block_dim_limit_y: 65535
              block_dim_limit_z: 65535
            }}
        """


GPUS = {
    "cuda:sm_75": Gpu(
        name="Tesla T4",
        major=7,
        minor=5,
        cores=40,
        fpus_per_core=64,
        shared_memory_per_core=64 * _KIB,
        l2_cache=4 * _MIB,
        memory=15_000 * _MIB,
        bandwidth=320_000_000_000,
        clock_ghz=1.59,
        threads_per_core=1024,
    ),
    "cuda:sm_80": Gpu(
        name="NVIDIA A100-SXM4-80GB",
        major=8,
        minor=0,
        cores=108,
        fpus_per_core=64,
        shared_memory_per_core=164 * _KIB,
        l2_cache=40 * _MIB,
        memory=81_000 * _MIB,
        bandwidth=2_039_000_000_000,
        clock_ghz=1.41,
    ),
    "cuda:sm_86": Gpu(
        name="NVIDIA A10",
        major=8,
        minor=6,
        cores=72,
        fpus_per_core=128,
        shared_memory_per_core=100 * _KIB,
        l2_cache=6 * _MIB,
        memory=23_000 * _MIB,
        bandwidth=600_000_000_000,
        clock_ghz=1.695,
        threads_per_core=1536,
    ),
    "cuda:sm_87": Gpu(
        name="Orin",
        major=8,
        minor=7,
        cores=16,
        fpus_per_core=128,
        shared_memory_per_core=164 * _KIB,
        l2_cache=4 * _MIB,
        memory=30_000 * _MIB,
        bandwidth=204_000_000_000,
        clock_ghz=1.3,
        threads_per_core=1536,
    ),
    "cuda:sm_89": Gpu(
        name="NVIDIA L4",
        major=8,
        minor=9,
        cores=58,
        fpus_per_core=128,
        shared_memory_per_core=100 * _KIB,
        l2_cache=48 * _MIB,
        memory=23_000 * _MIB,
        bandwidth=300_000_000_000,
        clock_ghz=2.04,
        threads_per_core=1536,
    ),
    "cuda:sm_90": Gpu(
        name="NVIDIA H100 80GB HBM3",
        major=9,
        minor=0,
        cores=132,
        fpus_per_core=128,
        shared_memory_per_core=228 * _KIB,
        l2_cache=50 * _MIB,
        memory=81_000 * _MIB,
        bandwidth=3_352_000_000_000,
        clock_ghz=1.98,
    ),
    "cuda:sm_100": Gpu(
        name="NVIDIA B200",
        major=10,
        minor=0,
        cores=148,
        fpus_per_core=128,
        shared_memory_per_core=228 * _KIB,
        l2_cache=126 * _MIB,
        memory=183_000 * _MIB,
        bandwidth=7_672_000_000_000,
        clock_ghz=1.965,
    ),
}
