"""The only code that imports TensorFlow."""

import os

# TensorFlow reads this as it loads; its start-up notices are not the user's concern.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
