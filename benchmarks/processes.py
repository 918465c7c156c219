"""Runs a function in a process that has imported and cached nothing."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor


def in_fresh_process(function, *arguments, hide_gpus=False):
    hide = (os.putenv, ("CUDA_VISIBLE_DEVICES", "")) if hide_gpus else ()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), *hide) as process:
        return process.submit(function, *arguments).result()
