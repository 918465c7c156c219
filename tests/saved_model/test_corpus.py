"""Models that others saved, with old and new versions of TensorFlow. They have no checkpoints."""

import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.saved_model import function_deserialization

from tests.support.functions import assert_close
from tests.support.shared import corpus, corpus_bytes, corpus_entries

MODELS = [
    each
    for each in corpus_entries()
    if each.values[0] is None or each.values[0]["format"] == "saved_model"
]


def meta_graph(directory):
    content = (directory / "saved_model.pb").read_bytes()
    return saved_model_pb2.SavedModel.FromString(content).meta_graphs[0]


@pytest.mark.parametrize("entry", MODELS)
def test_the_signatures_give_the_same_results(entry, rewrite, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/saved_model.pb").write_bytes(corpus_bytes(entry))
    before, after = meta_graph(tmp_path / "model"), meta_graph(rewrite(tmp_path / "model")[0])
    new_names = {
        info.name: after.signature_def[key].outputs[output].name
        for key, signature in sorted(before.signature_def.items())
        for output, info in signature.outputs.items()
    }
    renamed = entry | {"fetches": [new_names.get(name, name) for name in entry["fetches"]]}
    feeds = corpus().make_feeds(entry)
    expected = corpus().run(before.graph_def, entry, feeds)
    for pair in zip(corpus().run(after.graph_def, renamed, feeds), expected, strict=True):
        assert_close(*pair)

    with tf.Graph().as_default():
        loaded = function_deserialization.load_function_def_library(after.graph_def.library)
    assert set(after.object_graph_def.concrete_functions) <= set(loaded)
