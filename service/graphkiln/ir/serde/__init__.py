"""Reads TensorFlow's messages into the IR, writes them back, and edits them as they are."""
