"""Runs each new executable beside TensorFlow's own kernels before it is served."""
