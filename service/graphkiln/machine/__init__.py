"""What this machine has for workers: GPUs, memory and installations of TensorFlow."""
