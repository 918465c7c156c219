"""Packed files are read within the limits, and other files are named."""

import gzip
import pickle
import random
import re
import tarfile
import zipfile
from functools import partial

import pytest
from google.protobuf import text_format

from graphkiln.errors import InvalidInput, TooLarge
from graphkiln.ir import limits, protos
from graphkiln.ir.serde.uploads import read_upload
from graphkiln.saved_model.unpacking import unpacked_model
from tests.uploads.files import GRAPH, MODEL, model, tarred, zipped

PACKERS = {"zip": zipped} | {
    f"tar {each}": partial(tarred, compression=each) for each in ("", "gz", "bz2", "xz")
}
EACH_PACKER = pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
LAYOUTS = {
    "at the top": {"./saved_model.pb": MODEL, "./fingerprint.pb": b"\x08\x01"},
    "a version": {"m/0001/saved_model.pb": MODEL, "m/0001/variables/variables.index": b"x"},
    "macOS": {"m/saved_model.pb": MODEL, "__MACOSX/m/saved_model.pb": b"x", "m/._a.pb": b"x"},
    "text": {"m/saved_model.pbtxt": text_format.MessageToBytes(model())},
    "binary before text": {"saved_model.pb": MODEL, "saved_model.pbtxt": b"stale"},
    "a model zoo's": {"z/frozen.pb": GRAPH, "z/a.meta": b"x", "z/sm/saved_model.pb": MODEL},
    "a model among assets": {"m/saved_model.pb": MODEL, "m/assets/t/saved_model.pb": b"x"},
    "renamed": {"saved_model (1).pb": MODEL, "._saved_model (1).pb": b"x", "README": b"x"},
}


@EACH_PACKER
def test_the_model_is_found_however_it_is_laid_out(pack):
    for name, members in LAYOUTS.items():
        assert read_upload(pack(members)) == ("saved_model", model()), name


def test_a_zip_from_powershell_has_backslashes():
    assert read_upload(zipped({"m\\saved_model.pb": MODEL, "m\\a.pb": b"x"})).message == model()


def test_a_gzipped_graph_is_read_whole_and_a_given_format_still_counts():
    packed = gzip.compress(GRAPH[:50]) + gzip.compress(GRAPH[50:])
    assert protos.serialize(read_upload(packed).message) == GRAPH
    with pytest.raises(InvalidInput, match=r"gzip file.*reads as a graph_def"):
        read_upload(packed, "meta_graph")


@EACH_PACKER
def test_stack_traces_come_from_beside_the_model(pack):
    traces = type(protos.GraphDef().debug_info)(files=["train.py"]).SerializeToString()
    packed = pack({"m/debug/saved_model_debug_info.pb": traces, "m/saved_model.pb": MODEL})
    assert read_upload(packed).message.meta_graphs[0].graph_def.debug_info.files == ["train.py"]


REFUSED = {
    "2 SavedModels.*ambiguous: 'm/1/saved_model.pb', 'm/2/saved_model.pb'": {
        f"m/{version}/saved_model.pb": MODEL for version in (1, 2)
    },
    "ambiguous: 'a.pb', 'b.pbtxt'": {"a.pb": GRAPH, "b.pbtxt": b"x"},
    "no saved_model.pb.*'a.txt', 'b.txt'": {"a.txt": b"x", "b.txt": b"x"},
    r"\.keras.*model\.export": {"config.json": b"{}", "model.weights.h5": b"x"},
    "PyTorch": {"m/data.pkl": b"x", "m/version": b"3"},
    "checkpoint": {"ckpt.index": b"x", "ckpt.data-00000-of-00001": b"x"},
    "'saved_model.pb' of the.*Git LFS": {"saved_model.pb": b"version https://git-lfs.github.com"},
    "packed twice": {"inner.zip": zipped({"saved_model.pb": MODEL})},
}


@pytest.mark.parametrize("words", REFUSED)
def test_an_archive_without_one_graph_says_what_it_holds(words):
    for pack in (zipped, tarred):
        with pytest.raises(InvalidInput, match=words):
            read_upload(pack(REFUSED[words]))


FOREIGN = {
    r"\.h5.*model\.export": b"\x89HDF\r\n\x1a\n" + bytes(64),
    r"\.tflite.*converted from": b"\x1c\0\0\0TFL3\x14\0\x80" + bytes(64),
    "ONNX.*SavedModel": b"\x08\x08\x12\x07pytorch\x3a\x06\x12\x04main\x42\x02\x10\x11",
    "LFS pointer.*git lfs pull": b"version https://git-lfs.github.com/spec/v1\nsize 12\n",
    "fingerprint.pb": b"\x08\x05\x10\x06\x18\x07\x32\x02\x08\x01\x3a\x0242",
    "keras_metadata.pb": b'\n\xa5\x13\x10\x01\x1a\x04root"\x14_tf_keras_sequential*',
    "PNG": b"\x89PNG\r\n\x1a\n" + bytes(64),
    "PDF": b"%PDF-1.7\n%\xe2\xe3\n",
    "pickle": pickle.dumps({"weights": [1.0]}),
    "HTML": b"\n\n<!DOCTYPE html>\n<html>",
    r"TensorFlow\.js": b'{"format": "graph-model",\n"modelTopology": {}}',
    r"checkpoint.*\.meta": bytes(40) + bytes.fromhex("57fb808b247547db"),
}


@pytest.mark.parametrize("words", FOREIGN)
def test_another_kind_of_file_is_named_with_what_to_send(words):
    for data, given in ((FOREIGN[words], "graph_def"), (gzip.compress(FOREIGN[words]), "")):
        with pytest.raises(InvalidInput, match=words) as refusal:
            read_upload(data, given)
        assert not re.search("UTF-16|curl", str(refusal.value))


@pytest.mark.parametrize("packer", ["zip", "tar gz", "tar xz"])
def test_a_damaged_archive_is_refused_or_read_right(packer):
    packed = PACKERS[packer]({"m/saved_model.pb": MODEL, "m/fingerprint.pb": b"x"})
    draw, refusals = random.Random(0), 0
    for _ in range(150):
        at = draw.randrange(len(packed))
        flipped = packed[:at] + bytes([packed[at] ^ 1 << draw.randrange(8)]) + packed[at + 1 :]
        for damaged in (flipped, packed[:at]):
            try:
                assert read_upload(damaged).message == model()
            except (InvalidInput, TooLarge):
                refusals += 1
    assert refusals > 150


def test_a_tar_that_is_cut_between_members_is_not_taken_for_whole():
    packed = tarred({"1/saved_model.pb": MODEL, "2/saved_model.pb": MODEL})
    with pytest.raises(InvalidInput, match="truncated"):
        read_upload(packed[: packed.index(b"2/saved_model.pb")])


@EACH_PACKER
def test_the_limit_on_size_holds_after_unpacking(pack):
    with pytest.raises(TooLarge, match="limit of 20,000 bytes"):
        read_upload(pack({"saved_model.pb": bytes(20_001)}), limit=20_000)


def test_growth_is_bounded(monkeypatch):
    monkeypatch.setattr(limits, "FREE_GROWTH_BYTES", 1 << 16)
    zeros = bytes(1 << 22)
    for bomb in (gzip.compress(zeros), zipped({"a.pb": zeros}), tarred({"a.pb": zeros}, "gz")):
        with pytest.raises(TooLarge, match="100 times"):
            read_upload(bomb)


def test_a_gzip_bomb_is_refused_by_its_start(monkeypatch):
    monkeypatch.setattr(limits, "FREE_GROWTH_BYTES", 1 << 16)
    with pytest.raises(TooLarge, match="100 times"):
        read_upload(gzip.compress(bytes(1 << 20)) * 40 + b"never reached" * 100_000)


def test_a_size_in_a_tars_header_is_refused_without_reading_that_far():
    for kind in (tarfile.REGTYPE, tarfile.GNUTYPE_LONGNAME):
        header = tarfile.TarInfo("variables")
        header.type, header.size = kind, 1 << 32
        with pytest.raises(TooLarge):
            read_upload(gzip.compress(header.tobuf(tarfile.GNU_FORMAT)))


def test_a_zips_variables_are_not_decompressed():
    packed = zipped({"saved_model.pb": MODEL, "variables/data": bytes(1 << 20)})
    assert read_upload(packed, limit=len(MODEL)).message == model()


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_members_are_counted(pack, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MEMBERS", 3)
    with pytest.raises(TooLarge, match="3 members"):
        read_upload(pack({"saved_model.pb": MODEL, "a": b"", "b": b"", "c": b""}))


def test_a_member_that_cannot_be_read_safely_is_named():
    with pytest.raises(InvalidInput, match="other than Deflate"):
        read_upload(zipped({"saved_model.pb": MODEL}, zipfile.ZIP_BZIP2))
    with pytest.raises(InvalidInput, match="is a link"):
        read_upload(tarred({"saved_model.pb": "other", "other": MODEL}))


def test_extraction_stays_inside_its_directory(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "scratch"))
    for packed, words in (
        (zipped({"m/saved_model.pb": MODEL, "m/../../escaped": b"x"}), "no path inside"),
        (tarred({"saved_model.pb": MODEL, "out": str(tmp_path), "out/escaped": b"x"}), "a link"),
    ):
        with pytest.raises(InvalidInput, match=words), unpacked_model(packed):
            pass
    with unpacked_model(tarred({"saved_model.pb": MODEL, f"{tmp_path}/escaped": b"x"})) as folder:
        assert (folder / "saved_model.pb").read_bytes() == MODEL
    assert list(tmp_path.rglob("*")) == [tmp_path / "scratch"]
