"""What XLA has to know about a GPU to compile for it on a machine that has none."""

from dataclasses import dataclass

_KIB = 1024
_MIB = 1024 * _KIB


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

    def target_config(self) -> str:
        """XLA's GpuTargetConfigProto as text, in the fields that every jaxlib knows."""
        # From Hopper on, the tensor-core instructions belong to the `a` variant, such as sm_90a.
        features = "feature_extension: ACCELERATED_FEATURES" if self.major >= 9 else ""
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
              shared_memory_per_block_optin: {self.shared_memory_per_core - _KIB}
              shared_memory_per_block: {48 * _KIB}
              registers_per_core_limit: 65536
              registers_per_block_limit: 65536
              threads_per_warp: 32
              threads_per_block_limit: 1024
              threads_per_core_limit: 2048
              block_dim_limit_x: {2**31 - 1}
              block_dim_limit_y: 65535
              block_dim_limit_z: 65535
            }}
        """


GPUS = {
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
}
