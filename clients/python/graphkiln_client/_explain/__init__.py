"""A report for people and for programs. Nothing here imports TensorFlow."""
