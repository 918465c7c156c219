"""Runs an original graph and its rewrite side by side, and compares what they do."""
