"""Names the files that people take for graphs, and says what to send instead."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from google.protobuf import empty_pb2, unknown_fields
from google.protobuf.message import DecodeError

from graphkiln.errors import InvalidInput
from graphkiln.ir.serde.archives import Name, packing_of


class ForeignFile(InvalidInput):
    """The input is a known kind of file, and no graph."""


class _Kind(NamedTuple):
    name: str
    advice: str

    def refusal(self) -> ForeignFile:
        return ForeignFile(f"The input is {self.name}, not a TensorFlow graph. {self.advice}")


_A_GRAPH = "Send a GraphDef, a MetaGraphDef, a function, or a SavedModel as a zip or a tar."
_EXPORT = (
    "Load it in Keras, call `model.export('folder')`, and send that SavedModel as a zip or a tar."
)
_ITS_SOURCE = "Send the SavedModel or the GraphDef that it was converted from."
_ITS_GRAPH = "Send the .meta file beside it, or the model exported as a SavedModel."
_BESIDE = "Send the saved_model.pb beside it."
_CONVERT = "Send the TensorFlow model that it came from, or convert it to a SavedModel."

_KERAS = _Kind("a Keras model (.keras)", _EXPORT)
_PYTORCH = _Kind("a PyTorch file", _A_GRAPH)
_NUMPY = _Kind("a NumPy file", _A_GRAPH)
_CHECKPOINT = _Kind("part of a checkpoint, which holds only variables", _ITS_GRAPH)
_TFJS = _Kind("a TensorFlow.js model", _ITS_SOURCE)
_BY_START = {
    rb"\x89HDF\r\n\x1a\n": _Kind("an HDF5 file, such as a Keras model (.h5)", _EXPORT),
    rb".{4}TFL3": _Kind("a TensorFlow Lite model (.tflite)", _ITS_SOURCE),
    rb"version https://git-lfs": _Kind(
        "a Git LFS pointer", "Run `git lfs pull`, and send the file that takes its place."
    ),
    rb"(?i)\s*<(!doctype html|html)": _Kind(
        "an HTML page", "If it was downloaded, fetch the raw file and not the page about it."
    ),
    rb'\n.{2,10}root"._tf_keras_': _Kind("a SavedModel's keras_metadata.pb", _BESIDE),
    rb"model_checkpoint_path:": _CHECKPOINT,
    rb".{12,40}brain\.Event:": _Kind("a TensorBoard event file", _A_GRAPH),
    rb'\s*\{.*"(modelTopology|weightsManifest)"': _TFJS,
    rb'\s*\{\s*"(class_name|module)"': _Kind("a Keras model's configuration", _EXPORT),
    rb"\x80[\x02-\x05][\x95\x8a(\]}c]": _Kind("a Python pickle", _A_GRAPH),
    rb"\x93NUMPY": _NUMPY,
    rb'.{4}\0{4}\{"': _Kind("a safetensors file, which holds only weights", _A_GRAPH),
    rb"GGUF": _Kind("a GGUF model", _A_GRAPH),
    rb"\x89PNG": _Kind("a PNG image", _A_GRAPH),
    rb"\xff\xd8\xff": _Kind("a JPEG image", _A_GRAPH),
    rb"GIF8[79]a": _Kind("a GIF image", _A_GRAPH),
    rb"%PDF-": _Kind("a PDF document", _A_GRAPH),
    rb"7z\xbc\xaf\x27\x1c": _Kind("a 7z archive", _A_GRAPH),
    rb"Rar!\x1a\x07": _Kind("a RAR archive", _A_GRAPH),
    rb"\x28\xb5\x2f\xfd": _Kind("a Zstandard file", "Decompress it, or compress it with gzip."),
}
_BY_MEMBER = {
    r"model\.weights\.(h5|npz)": _KERAS,
    r"data\.pkl": _PYTORCH,
    r".*\.data-\d{5}-of-\d{5}": _CHECKPOINT,
    r"group\d+-shard\d+of\d+(\.bin)?": _TFJS,
    r".*\.npy": _NUMPY,
}
_START_BYTES = 4096
_CHECKPOINT_INDEX_END = bytes.fromhex("57fb808b247547db")
_MOST_FIELDS = 100
_VARINT, _MESSAGE = 0, 2
_BY_FIELDS = {
    # A ModelProto's ir_version, graph and opset_import.
    _Kind("an ONNX model", _CONVERT): {(1, _VARINT), (7, _MESSAGE), (8, _MESSAGE)},
    _Kind("a SavedModel's fingerprint.pb", _BESIDE): {(number, _VARINT) for number in (1, 2, 3)},
}


def refuse_known(data: bytes) -> None:
    """For bytes that read as no graph, since a graph could hold any of these signs by chance."""
    if packing := packing_of(data):
        raise _Kind(f"packed twice, and is a {packing} file inside", "Pack it only once.").refusal()
    for start, kind in _BY_START.items():
        if re.match(start, data[:_START_BYTES], re.DOTALL):
            raise kind.refusal()
    if data.endswith(_CHECKPOINT_INDEX_END):
        raise _CHECKPOINT.refusal()
    fields = _first_fields(data)
    for kind, needed in _BY_FIELDS.items():
        if needed <= fields:
            raise kind.refusal()


def refuse_known_archive(names: Sequence[Name]) -> None:
    for pattern, kind in _BY_MEMBER.items():
        if any(re.fullmatch(pattern, name[-1]) for name in names):
            raise kind.refusal()


def _first_fields(data: bytes) -> set[tuple[int, int]]:
    """Their numbers and wire types, if it is a protobuf message of any kind."""
    try:
        fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data))
    except DecodeError:
        return set()
    first = (fields[index] for index in range(min(len(fields), _MOST_FIELDS)))
    return {(each.field_number, each.wire_type) for each in first}
