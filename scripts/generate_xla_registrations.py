"""Copies what TensorFlow registers for its XLA kernels into ops/xla_kernels.json.

Python has no access to those tables, so this calls two C++ functions of the Linux wheel. With
--check, it fails if the file is stale.
"""

import argparse
import ctypes
import json
import sys
from pathlib import Path

import tensorflow as tf

from graphkiln.tf_bridge import definitions

TARGET = Path(__file__).parents[1] / "service/graphkiln/ops/xla_kernels.json"
ACCESS = ("read", "write", "read_write")
"""XlaResourceOpKind, in order."""
VARIABLE = 0
"""In XlaResourceKind."""


class String(ctypes.Structure):
    """libstdc++'s std::string."""

    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t), ("spare", ctypes.c_char * 16))


class SetNode(ctypes.Structure):
    _fields_ = (("next", ctypes.c_void_p), ("value", String))


class StringSet(ctypes.Structure):
    """The start of libstdc++'s std::unordered_set."""

    _fields_ = (
        ("buckets", ctypes.c_void_p),
        ("count", ctypes.c_size_t),
        ("first", ctypes.c_void_p),
    )


library = ctypes.CDLL(str(Path(tf.__file__).with_name("libtensorflow_cc.so.2")))
constant_input_names = ctypes.CFUNCTYPE(ctypes.POINTER(StringSet), ctypes.POINTER(String))(
    (
        "_ZN10tensorflow13XlaOpRegistry32CompileTimeConstantInputArgNamesE"
        "RKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
        library,
    )
)
resource_op_info = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_int), ctypes.c_size_t, ctypes.c_char_p)(
    ("_ZN10tensorflow22GetResourceOpInfoForOpESt17basic_string_viewIcSt11char_traitsIcEE", library)
)


def constant_inputs(op):
    names, address = [], constant_input_names(String(op.encode(), len(op))).contents.first
    while address:
        node = SetNode.from_address(address)
        names.append(node.value.data.decode())
        address = node.next
    return sorted(names)


def variable_access(op):
    info = resource_op_info(len(op), op.encode())
    return ACCESS[info[0]] if info and info[1] == VARIABLE else None


def generate():
    ops = sorted(definitions.op_registry())
    tables = []
    for look_up in (constant_inputs, variable_access):
        rows = [f'    "{op}": {json.dumps(found)}' for op in ops if (found := look_up(op))]
        tables.append(f'  "{look_up.__name__}": {{\n' + ",\n".join(rows) + "\n  }")
    return "{\n" + ",\n".join(tables) + "\n}\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing")
    if not parser.parse_args().check:
        TARGET.write_text(generate())
    elif TARGET.read_text() != generate():
        sys.exit(f"{TARGET.name} is stale: run scripts/generate_xla_registrations.py.")
