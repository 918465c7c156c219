"""What runs inside a TensorFlow job."""
