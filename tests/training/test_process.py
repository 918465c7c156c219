"""What the client does to the process around it, from its import to the exit."""

import subprocess
import sys
import textwrap

import pytest

from tests.service.running import PATIENCE_SECONDS, clean_environment

STEP = """
import numpy as np, warnings
warnings.showwarning = lambda message, *_: print(message)
weights, options = tf.Variable(tf.eye(8)), {"autograph": False, "wait": True, "policy": "all"}
step = kiln.function(lambda x: weights.assign_add(tf.tanh(x @ weights) * 0), **options)

def train():
    assert np.array_equal(step(tf.ones([8, 8])), np.eye(8))
    print(*step.calls)
"""
IMPORTS = "import graphkiln_client as kiln, tensorflow as tf"


@pytest.fixture
def job(server, tmp_path):
    (tmp_path / "tmp").mkdir()

    def run(*parts, status=0, **variables):
        ended = subprocess.run(
            [sys.executable, "-c", "\n".join(map(textwrap.dedent, parts))],
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            env=clean_environment(
                GRAPHKILN_SERVER=server.grpc, TMPDIR=tmp_path / "tmp", **variables
            ),
        )
        assert ended.returncode == status, ended.stderr
        return ended.stdout.splitlines()

    return run


def test_the_jobs_own_flags_functions_and_children_are_as_before(job, tmp_path):
    early = """
        import glob, os, subprocess
        os.environ["TF_XLA_FLAGS"] = "--tf_xla_min_cluster_size=7"
    """
    late = """
        train()
        tf.function(lambda x: x @ x, jit_compile=True)(tf.eye(3))
        print(len(glob.glob(os.environ["TMPDIR"] + "/graphkiln*/*")))
        from tensorflow.python import pywrap_tfe
        print(pywrap_tfe.TF_GetXlaConstantFoldingDisabled())
        print(subprocess.check_output("echo $TF_XLA_FLAGS", shell=True, text=True), end="")
    """
    printed = job(IMPORTS, early, STEP, late)
    assert printed == ["artifact", "1", "0", "--tf_xla_min_cluster_size=7"]
    assert not list((tmp_path / "tmp").glob("graphkiln*"))


def test_the_jobs_own_cache_directory_gets_its_own_functions_and_keeps_none_of_ours(job, tmp_path):
    flags = f"--tf_xla_persistent_cache_directory={tmp_path}/own"
    flags += " --tf_xla_persistent_cache_prefix=my"
    work = "train(); tf.function(lambda x: x @ x, jit_compile=True)(tf.eye(3))"
    dumps = f"--xla_dump_to={tmp_path}/dumps"
    assert job(IMPORTS, STEP, work, TF_XLA_FLAGS=flags, XLA_FLAGS=dumps) == ["artifact"]
    assert [each.name[:4] for each in (tmp_path / "own").iterdir()] == ["my__"]
    assert len(list((tmp_path / "dumps").glob("*before_optimizations.txt"))) == 1


def test_a_flag_that_only_tensorflows_xla_knows_does_no_harm(job):
    flags = "--xla_gpu_blas_max_algorithms=4"
    assert job(IMPORTS, STEP, "train()", XLA_FLAGS=flags) == ["artifact"]


def test_a_late_import_says_what_it_lost(job):
    first_use = "import tensorflow as tf; tf.config.list_physical_devices()"
    warning, way = job(first_use, IMPORTS, STEP, "train()")
    assert "before graphkiln_client was imported" in warning
    assert way == "launch"


def test_a_private_name_that_has_moved_leaves_the_plain_function(job):
    moving = """
        import tensorflow as tf
        from tensorflow.python.util import tf_stack
        del tf_stack.GraphDebugInfoBuilder
        import graphkiln_client as kiln
    """
    check = "train(); print(type(step) is type(tf.function(print)))"
    warning, _, is_plain = job(moving, STEP, check)
    assert "runs as plain TensorFlow" in warning
    assert is_plain == "True"


def test_it_works_after_the_main_thread_has_returned_and_at_exit(job):
    late = """
        import atexit, threading
        threading.Thread(target=lambda: (threading.main_thread().join(), train())).start()
        again = kiln.function(lambda x: tf.tanh(x @ x), autograph=False)
        atexit.register(lambda: print(float(again(tf.zeros([2, 2]))[0, 0])))
    """
    printed = job(IMPORTS, STEP, late)
    assert (printed[0], printed[-1]) == ("artifact", "0.0")


def test_a_daemon_thread_may_still_be_stepping_at_exit(job):
    stepping = """
        import threading, time
        train()
        x = tf.ones([8, 8])
        threading.Thread(target=lambda: [step(x) for _ in iter(int, 1)], daemon=True).start()
        time.sleep(0.2)
    """
    assert job(IMPORTS, STEP, stepping) == ["artifact"]


def test_the_entries_of_a_killed_job_go_with_the_next(job, tmp_path):
    job(IMPORTS, STEP, "train(); import os; os._exit(3)", status=3)
    assert len(list((tmp_path / "tmp").glob("graphkiln*/*.pb"))) == 1
    job(IMPORTS, STEP, "train()")
    assert not list((tmp_path / "tmp").glob("graphkiln*"))


def test_loading_during_the_trace_leaves_the_graph_as_the_first_job_had_it(job, server, tmp_path):
    """TensorFlow numbers a trace's functions by a counter that eager tensors advance too."""
    branching = """
        import time
        weights = tf.Variable(tf.eye(7))

        def slow(x):
            time.sleep(1)
            return tf.cond(x[0, 0] > 0, lambda: x @ weights, lambda: -x)

        kiln.function(slow, autograph=False, fallback=False)(tf.ones([7, 7]))
    """
    job(IMPORTS, branching)
    rewrites = server.metric("graphkiln_task_seconds_count", kind="rewrite")
    job(IMPORTS, branching, XDG_CACHE_HOME=tmp_path / "another machine")
    assert server.metric("graphkiln_task_seconds_count", kind="rewrite") == rewrites
