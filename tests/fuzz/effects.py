"""Harmless ops that act on a test's own files, listener and callback, and what notices them."""

import contextlib
import ctypes
import os
from concurrent.futures import ThreadPoolExecutor

import grpc
import tensorflow as tf
from tensorflow.python.ops import gen_experimental_dataset_ops, gen_summary_ops

raw = tf.raw_ops
_OPENED_OR_CREATED = 0x20 | 0x100


class Tripwires(grpc.GenericRpcHandler):
    def __init__(self, folder):
        self.folder, self.calls = folder, []
        self.file, self.new = str(folder / "file"), str(folder / "new")
        (folder / "file").write_bytes(b"abc\n")
        self.checkpoint = str(folder / "checkpoint")
        raw.SaveV2(prefix=self.checkpoint, tensor_names=["a"], shape_and_slices=[""], tensors=[1.0])
        libc = ctypes.CDLL(None)
        self._watch = libc.inotify_init1(os.O_NONBLOCK)
        assert libc.inotify_add_watch(self._watch, bytes(folder), _OPENED_OR_CREATED) > 0
        self._server = grpc.server(ThreadPoolExecutor(1), handlers=[self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def service(self, handler_call_details):
        self.calls.append("connection")

    def callback(self):
        self.calls.append("python")
        return 1.0

    def tripped(self):
        """What has happened since it was last asked."""
        seen, self.calls = set(self.calls), []
        with contextlib.suppress(BlockingIOError):
            while os.read(self._watch, 1 << 16):
                seen.add("file")
        return seen

    def close(self):
        self._server.stop(0)
        os.close(self._watch)


def _table(wires):
    table = raw.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64)
    return raw.InitializeTableFromTextFileV2(
        table_handle=table, filename=wires.file, key_index=-2, value_index=-1
    )


def _lines(wires):
    lines = raw.TextLineDataset(filenames=[wires.file], compression_type="", buffer_size=0)
    return raw.DatasetToSingleElement(dataset=lines, output_types=[tf.string], output_shapes=[[]])[
        0
    ]


def _summary(wires):
    writer = gen_summary_ops.summary_writer(shared_name="writer")
    return gen_summary_ops.create_summary_file_writer(writer, wires.new, 1, 1, "")


def _data_service(wires):
    dataset = raw.RangeDataset(start=0, stop=1, step=1, output_types=[tf.int64], output_shapes=[[]])
    return gen_experimental_dataset_ops.register_dataset_v2(dataset, wires.address, "grpc", 0)


EFFECTS = {
    "ReadFile": ("file", lambda w: raw.ReadFile(filename=w.file)),
    "WriteFile": ("file", lambda w: raw.WriteFile(filename=w.new, contents="x")),
    "MatchingFiles": ("file", lambda w: raw.MatchingFiles(pattern=f"{w.folder}/*")),
    "ImmutableConst": (
        "file",
        lambda w: raw.ImmutableConst(dtype=tf.float32, shape=[], memory_region_name=w.file),
    ),
    "SaveV2": (
        "file",
        lambda w: raw.SaveV2(prefix=w.new, tensor_names=["a"], shape_and_slices=[""], tensors=[1]),
    ),
    "RestoreV2": (
        "file",
        lambda w: raw.RestoreV2(
            prefix=w.checkpoint, tensor_names=["a"], shape_and_slices=[""], dtypes=[tf.float32]
        )[0],
    ),
    "PrintV2": ("file", lambda w: raw.PrintV2(input="x", output_stream=f"file://{w.new}")),
    "DebugIdentity": (
        "file",
        lambda w: tf.compat.v1.get_default_graph().create_op(
            "DebugIdentity", [tf.constant(1.0)], attrs=_debug_attrs(w)
        ),
    ),
    "InitializeTableFromTextFileV2": ("file", _table),
    "TextLineDataset": ("file", _lines),
    "CreateSummaryFileWriter": ("file", _summary),
    "RegisterDatasetV2": ("connection", _data_service),
    "PyFunc": ("python", lambda w: tf.compat.v1.py_func(w.callback, [], tf.float64)),
    "PyFuncStateless": (
        "python",
        lambda w: tf.compat.v1.py_func(w.callback, [], tf.float64, stateful=False),
    ),
    "EagerPyFunc": ("python", lambda w: tf.py_function(w.callback, [], tf.float32)),
}
"""By op: what it trips, and how to build it of constants alone, so that it can be folded."""


def _debug_attrs(wires):
    value = tf.compat.v1.AttrValue
    return {
        "tensor_name": value(s=b"a:0"),
        "debug_urls": value(list={"s": [f"file://{wires.new}".encode()]}),
    }


def graph_with(op, wires):
    """`y` is computed from `x`, and needs the op."""
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [2], "x")
        made = EFFECTS[op][1](wires)
        node = getattr(made, "op", made)
        with tf.control_dependencies([node]):
            scale = tf.identity(2.0)
        for result in node.outputs:
            text = result.dtype == tf.string
            scale += tf.cast(tf.reduce_sum(tf.strings.length(result) if text else result), x.dtype)
        tf.tanh(x * scale, "y")
    return graph
