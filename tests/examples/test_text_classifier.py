import re
from pathlib import Path

import pytest
import tensorflow as tf

from tests.support.jobs import start_job

EXAMPLE = Path(__file__).parents[2] / "examples/text_classifier.py"


def test_it_trains_compiled_and_writes_its_summaries(server, tmp_path):
    job = start_job(
        EXAMPLE, tmp_path / "logs", GRAPHKILN_SERVER=server.grpc, XDG_CACHE_HOME=tmp_path / "cache"
    )
    printed = job.communicate()[0]
    assert re.search(r"calls: {.*'artifact': ", printed)
    assert "'fallback'" not in printed
    assert "of flops, in 1 cluster." in printed
    assert not re.search(r"MatMul", printed)
    losses = [float(each) for each in re.findall(r"step \d+: loss (\S+)", printed)]
    assert losses[-1] < losses[0] / 4
    (log,) = (tmp_path / "logs").iterdir()
    events = tf.compat.v1.train.summary_iterator(str(log))
    logged = [tf.make_ndarray(each.tensor) for event in events for each in event.summary.value]
    assert logged[::20] == pytest.approx(losses, abs=1e-3)
