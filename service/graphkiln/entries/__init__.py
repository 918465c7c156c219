"""Builds entries of TensorFlow's persistent cache, each with the TensorFlow of the job."""
