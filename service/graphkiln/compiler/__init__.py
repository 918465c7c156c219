"""StableHLO to executables. Only `xla` imports jaxlib, and nothing here imports TensorFlow."""
