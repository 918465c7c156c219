"""Has TensorFlow's own XLA run the service's executables."""
