"""One op with inputs of the right types, and with shapes and attributes that make little sense."""

import math
import random

from graphkiln import dtypes
from graphkiln.ir import attrs, op_defs, protos
from graphkiln.ir.serde.node_lists import add_node
from graphkiln.ir.values import Value
from graphkiln.options import Options
from graphkiln.tf_bridge.definitions import op_registry
from tests.fuzz.mutation import Request

INTEGERS = (1, 1, 1, 2, 2, 2, 3, 0, 0, -1, -1, -3, 2**31 - 1, -(2**31))
USUAL = (dtypes.FLOAT32, dtypes.INT32, dtypes.INT64)


def lone_op(names, number):
    rng = random.Random(number)
    definition = op_registry()[names[number % len(names)]]
    given = {
        attr.name: attrs.encode(attr.type, _value(rng, attr, attr.type))
        for attr in definition.attr
        if not attr.HasField("default_value") or rng.random() < 0.3
    }
    signature = op_defs.resolve(definition, given)
    graph, usual = protos.GraphDef(versions={"producer": 2000}), _shape(rng)
    for index, dtype in enumerate(signature.input_dtypes):
        _add_input(rng, graph, f"in{index}", dtype, usual)
    inputs = [each.name for each in graph.node]
    attrs.to_proto(given, graph.node.add(name="y", op=definition.name, input=inputs).attr)
    options = Options(policy="all", semantics=rng.choice(("xla", "xla", "tensorflow")))
    return Request("rewrite", graph.SerializeToString(), options)


def _shape(rng):
    rank = rng.choice((0, 1, 1, 2, 2, 3, 4, 4, 5))
    return tuple(rng.choice((2, 2, 2, 2, 2, 1, 4, 0)) for _ in range(rank))


def _value(rng, attr, kind):
    if kind.startswith("list("):
        length = max(attr.minimum, rng.choice((0, 1, 2, 4, 4, 5)))
        return [_value(rng, attr, kind[5:-1]) for _ in range(length)]
    allowed = attr.allowed_values.list
    if kind == "type":
        usual = [each for each in USUAL if each in allowed.type or not allowed.type]
        return rng.choice(usual * 8 + list(allowed.type))
    if kind == "int":
        is_bounded = attr.has_minimum and attr.type == "int"
        return attr.minimum + rng.choice((0, 1, 2)) if is_bounded else rng.choice(INTEGERS)
    choices = {"float": (0.5, 0.0, -1.0), "bool": (True, False), "shape": (_shape(rng), None)}
    choices |= {"string": list(allowed.s) or (b"", b"a"), "func": ("",)}
    return rng.choice(choices.get(kind, [Value.of(1, dtypes.FLOAT32)]))


def _add_input(rng, graph, name, dtype, usual):
    shape = rng.choice((usual, usual, (), (len(usual),), _shape(rng)))
    if dtype in USUAL[1:] and rng.random() < 0.8:
        shape = rng.choice((shape, (), (len(usual),), (len(usual), 2), (2,)))
        value = Value.of([rng.choice(INTEGERS) for _ in range(math.prod(shape))], dtype)
        constant = attrs.constant(value._replace(shape=shape))
        attrs.to_proto(constant, graph.node.add(name=name, op="Const").attr)
        return
    op = "VariableV2" if dtypes.is_ref(dtype) else "Placeholder"
    if dtype == dtypes.RESOURCE:
        op, dtype = "VarHandleOp", dtypes.FLOAT32
    add_node(
        graph.node, name, op, [], {"dtype": ("type", dtypes.base(dtype)), "shape": ("shape", shape)}
    )
