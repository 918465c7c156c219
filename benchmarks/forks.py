"""Runs work in a process that has imported TensorFlow and Keras, and has used neither."""

import multiprocessing


def in_a_new_process(work, args):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["graphkiln_client", "benchmarks.workloads", "tests.service.running"]
    )
    with context.Pool(1) as pool:
        return pool.apply(work, args)
