"""Runs graphs on stock TensorFlow, with stand-ins for the host transfers that it lacks.

It knows TensorFlow's conventions and nothing of the passes, so that their faults cannot hide.
"""

from graphkiln import tf_bridge  # noqa: F401  It quiets TensorFlow's start.
