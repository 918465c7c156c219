"""The graph IR, the function library, and reading and writing TensorFlow's files."""
