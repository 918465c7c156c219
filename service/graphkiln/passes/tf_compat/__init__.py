"""Passes that follow TensorFlow's own. They run only when a request names them."""
