"""Text and JSON graphs as editors and Windows save them."""

import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from google.protobuf import json_format, text_format

from graphkiln.cli.commands import graphkiln
from graphkiln.errors import InvalidInput
from graphkiln.ir import protos
from graphkiln.ir.serde.formats import parse
from graphkiln.options import INPUT_FORMATS

EXAMPLES = Path(__file__).parents[2] / "examples"
NO_COMMENTS = 'a//b /* c */ # d ,] \\" // e \\'


def message_of(input_format):
    function = text_format.Parse(
        """signature { name: 'negate' input_arg { name: 'x' type: DT_FLOAT }
                       output_arg { name: 'y' type: DT_FLOAT } }
        node_def { name: 'y' op: 'Neg' input: 'x' attr { key: 'T' value { type: DT_FLOAT } } }
        ret { key: 'y' value: 'y:y:0' }""",
        protos.FunctionDef(),
    )
    function.signature.description = NO_COMMENTS
    graph = text_format.Parse((EXAMPLES / "graph.pbtxt").read_text(), protos.GraphDef())
    graph.library.function.append(function)
    meta_graph = protos.MetaGraphDef(graph_def=graph)
    meta_graph.signature_def["serving_default"].outputs["scores"].name = "scores:0"
    return {
        "graph_def": graph,
        "function_def": function,
        "function_library": graph.library,
        "meta_graph": meta_graph,
        "saved_model": protos.SavedModel(meta_graphs=[meta_graph]),
    }[input_format]


def commented(text):
    if not text.startswith("{"):
        return '# it\'s "mine" {\n' + text.replace("\n", " # naïve {\n") + "# the end"
    return '/* a\n "b // */ // {\n' + text.replace("\n", ' // it"s /*\n/**/') + "// the end"


SAVES = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: commented(text).replace("\n", "\r"),
    "comments": commented,
    "trailing commas": lambda text: commented(re.sub(r"(?<=[]}])\n(?= *[]}])", ",\n", text)),
    "blank lines": lambda text: "\n \n" + text + "\n\n \t\n",
    "all": lambda text: "\ufeff" + (commented(text) + "\n\n\n").replace("\n", "\r\n"),
}
WRITERS = pytest.mark.parametrize("write", [text_format.MessageToString, json_format.MessageToJson])
FORMATS = pytest.mark.parametrize("input_format", INPUT_FORMATS)


@WRITERS
@FORMATS
def test_however_it_is_saved_it_is_the_same_message(input_format, write):
    message = message_of(input_format)
    for name, save in SAVES.items():
        assert parse(save(write(message)).encode(), input_format).message == message, name


@WRITERS
@FORMATS
def test_rest_and_the_command_give_the_clean_result(server, tmp_path, input_format, write):
    message = message_of(input_format)
    saved = SAVES["all"](write(message)).encode()
    query = {"input_format": input_format, "target": "none", "policy": "all"}
    clean, edited = (server.compile(each, **query) for each in (protos.serialize(message), saved))
    assert clean["report"]["clusters"]
    assert (edited["report"], edited["graph_digest"]) == (clean["report"], clean["graph_digest"])

    file = tmp_path / f"my.{input_format}.txt"
    file.write_bytes(saved)
    flags = ["--target", "none", "--policy", "all", "--server", server.grpc, "-o", str(tmp_path)]
    result = CliRunner().invoke(graphkiln, ["compile", str(file), *flags])
    assert result.exit_code == 0, result.output
    expected = server.rest.get(f"/v1/blobs/{clean['graph_digest']}").content
    assert (tmp_path / "graph.pb").read_bytes() == expected


@WRITERS
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_another_encoding_is_named_as_the_cause(write, encoding):
    text = write(message_of("graph_def")) + ("\n# naïve" if encoding == "cp1252" else "")
    with pytest.raises(InvalidInput, match=r"UTF-16.*save it as UTF-8"):
        parse(text.encode(encoding), "graph_def")


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ('/* a\nb */ {"node": /* c */ [oops]}', "line 2 column 24"),
        ('{"node": [{"name": "a", "op": "NoOp"}]}\n/* left open', "line 2 column 1"),
        ('{"node": [{"name": "a", "op": "NoOp", "x": 1/**/2}]}', "line 1 column 49"),
    ],
)
def test_an_error_in_json_keeps_its_place_among_comments(text, place):
    with pytest.raises(InvalidInput, match=re.escape(place)):
        parse(text.encode(), "graph_def")
