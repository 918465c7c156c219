"""Imported first by the fork server and by nothing else, so that only workers are affected."""

import os

# oneDNN announces itself whatever the log level, and a worker runs none of its kernels.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
# A TensorFlow that was built for CUDA would otherwise take the GPU workers' devices.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
