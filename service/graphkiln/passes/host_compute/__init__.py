"""Outside compilation: host ops inside a cluster, which stock TensorFlow cannot run."""
