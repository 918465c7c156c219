"""The content tells the format, and a file that lost its line breaks is never read in part."""

import pytest
from google.protobuf import json_format, text_format

from graphkiln.compiler.targets import parse_targets
from graphkiln.errors import InvalidInput
from graphkiln.ir import protos
from graphkiln.ir.serde.files import read_input
from graphkiln.ir.serde.uploads import read_upload
from graphkiln.options import Options
from tests.service.graphs import counter_step, layer, node, placeholder
from tests.uploads.files import GRAPH, MODEL, model, tarred, zipped

FUNCTION = text_format.Parse(counter_step(), protos.FunctionDef())
MESSAGES = {
    "graph_def": model().meta_graphs[0].graph_def,
    "meta_graph": model().meta_graphs[0],
    "saved_model": model(),
    "function_def": FUNCTION,
    "function_library": protos.FunctionDefLibrary(function=[FUNCTION]),
}


@pytest.mark.parametrize("input_format", MESSAGES)
def test_the_content_tells_the_format(input_format):
    message = MESSAGES[input_format]
    text, in_json = text_format.MessageToBytes(message), json_format.MessageToJson(message).encode()
    for data in (protos.serialize(message), text, in_json):
        assert read_upload(data) == (input_format, message)


def test_options_are_checked_against_the_format_that_was_found():
    for data, options, words in (
        (GRAPH, Options(args=("float32[]",)), "need a function"),
        (GRAPH, Options(signature="s"), "have signatures"),
        (counter_step(), Options(fetches=("y",)), "not fetches"),
    ):
        with pytest.raises(InvalidInput, match=words):
            read_input(data, options)


def test_a_mistake_in_text_is_told_for_the_format_that_was_meant():
    text = text_format.MessageToString(model(), as_one_line=True).replace("outputs", "outpts")
    with pytest.raises(InvalidInput, match=r'not a SavedModel.*no field named "outpts"'):
        read_upload(text.encode())


def test_an_error_in_json_has_no_escapes():
    with pytest.raises(InvalidInput, match='no field named "nämé"') as refusal:
        read_upload('{"node": [{"nämé": "a"}]}\n'.encode())
    assert "\\" not in str(refusal.value)


HEAD, TAIL = placeholder("x", 2), node("y", "Neg", "x")
STRIPPED = {
    "a comment between nodes": f"{HEAD}# the head\n{TAIL}".encode(),
    "CRLF and quotes": f"{HEAD}# it's\r\n{TAIL}".encode(),
    "a comment first": f"# mine\n{HEAD}{TAIL}".encode(),
    "JSON": b'{"node": [{"name": "a", "op": "NoOp"} // one\n, {"name": "b", "op": "NoOp"}]}',
    "binary": GRAPH,
    "a model": MODEL,
    "a zip": zipped({"saved_model.pb": MODEL}),
    "a tar": tarred({"graph.pbtxt": layer(2)}),
}


@pytest.mark.parametrize("name", STRIPPED)
def test_what_curl_d_leaves_of_a_file_is_refused(name):
    whole = STRIPPED[name]
    read_upload(whole)
    # Older releases of curl also drop the rest of a line after a NUL.
    cut = b"".join(line.split(b"\0")[0].split(b"\r")[0] for line in whole.split(b"\n"))
    for stripped in (whole.translate(None, b"\r\n\0"), cut):
        with pytest.raises(InvalidInput, match="--data-binary"):
            read_upload(stripped)


@pytest.mark.parametrize("end", ["", "# the end", 'node { name: "a\\"#{" op: \'#<\' }'])
def test_one_line_is_read_if_no_comment_can_hide_a_node(end):
    line = (HEAD + TAIL).replace("\n", " ") + end
    assert read_upload(line.encode()) == read_upload(line.encode() + b"\n")


def test_a_feed_may_have_spaces_and_a_missing_half_is_named():
    spaced = Options(feeds=(" Input = float32[2, 32] ",))
    assert spaced.feed_specs() == Options(feeds=("Input=float32[2,32]",)).feed_specs()
    for feed, words in (("Input =", "lacks a spec"), ("=", "lacks a name")):
        with pytest.raises(InvalidInput, match=words):
            Options(feeds=(feed,))


@pytest.mark.parametrize("target", ["gpu", "GPU", "cuda", "cuda:0", "sm_90"])
def test_a_vague_gpu_target_lists_the_architectures(target):
    with pytest.raises(InvalidInput, match=r"cuda:sm_90 \(.*H100.*No worker here") as refusal:
        parse_targets([target], ["cpu"])
    assert "Did you mean 'cpu'" not in str(refusal.value)
