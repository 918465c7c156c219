"""Makes a damaged request of a sound one. A number decides everything about it."""

import random
from dataclasses import dataclass, replace
from functools import partial

from google.protobuf import json_format, text_format

from graphkiln.ir import attrs, protos
from graphkiln.options import Options
from graphkiln.pass_list import FORMS, PASSES

NUMBERS = (0, 0, 1, 1, 2, 3, 4, 7, -1, -1, -2, -5, 255, 2**20, 2**31 - 1, -(2**31))
LONG_NUMBERS = (*NUMBERS, 2**31, 2**40, 2**62, -(2**63))
DTYPES = (0, 1, 1, 2, 3, 3, 4, 7, 8, 9, 10, 11, 14, 19, 20, 21, 23, 24, 29, 77, 101, 103, 120)
WORDS = ("", "a", "b", "a/b", "^x", "x:9", "SAME", "EXPLICIT", "NCHW", "loc:@x", "ii->i", "é\n{{")
DEVICES = ("/cpu:0", "/device:GPU:0", "/device:GPU:1", "/job:a/task:1", "/device:TPU:0", "::", "/")
OPS = (
    *("Identity", "IdentityN", "NoOp", "Const", "Placeholder", "Switch", "Merge", "Enter", "Exit"),
    *("NextIteration", "LoopCond", "_Arg", "_Retval", "If", "While", "Case", "PartitionedCall"),
    *("XlaLaunch", "XlaClusterOutput", "Shape", "Size", "Neg", "Sub", "FloorDiv", "Fill", "Tile"),
    *("Reshape", "BroadcastTo", "Sum", "AddN", "Pack", "ZerosLike", "Where", "Unknown", "Stage"),
)
MARKS = {
    **dict.fromkeys(("_XlaCluster", "_XlaScope", "_XlaInternalScope", "_encapsulate"), "string"),
    **dict.fromkeys(("_xla_compile_id", "_xla_outside_compilation", "_xla", "_kernel"), "string"),
    **dict.fromkeys(("_XlaCompile", "_XlaMustCompile", "_noinline", "_XlaCompiledKernel"), "bool"),
    **dict.fromkeys(("_XlaNumConstantArgs", "_XlaNumResourceArgs"), "int"),
    **dict.fromkeys(("_class", "_XlaCompileTimeConstantInputs"), "list(string)"),
    **dict.fromkeys(("_output_shapes", "_input_shapes", "_handle_shapes"), "list(shape)"),
}
KINDS = ("int", "float", "bool", "string", "type", "shape", "func")
PASS_LISTS = (
    ("mark-for-compilation:min_size=1", "decluster", "encapsulate-clusters", "lazy"),
    ("expand", "mark-for-compilation", "increase-dynamism", "encapsulate-clusters", "launch"),
    ("encapsulate-computations", "launch-computations"),
    ("encapsulate-clusters", "mark-outside", "extract-outside"),
    ("encapsulate", "rearrange-arguments", "infer-shapes"),
    ("expand", "forward-handles", "guards", "cluster"),
)


@dataclass(frozen=True)
class Seed:
    graph: bytes
    options: Options
    is_cluster: bool = False


@dataclass(frozen=True)
class Request:
    call: str
    """`rewrite`, `inspect`, `extract` or `specialize`."""
    data: bytes
    options: Options


def mutant(seeds, number):
    rng = random.Random(number)
    seed = rng.choice(seeds)
    graph = protos.GraphDef.FromString(seed.graph)
    mutator = _Mutator(rng, graph)
    for _ in range(rng.choice((0, 1, 1, 1, 2, 3))):
        mutator.mutate()
    options = _options(rng, seed.options)
    if seed.is_cluster:
        call, data = "specialize", protos.serialize(graph.library)
    else:
        call = rng.choice(["rewrite"] * 5 + ["extract"] + ["inspect"] * 2 * bool(options.function))
        message, options = _wrapped(rng, graph, options)
        writers = (text_format.MessageToString, partial(json_format.MessageToJson, sort_keys=True))
        data = protos.serialize(message)
        if rng.random() < 0.08 and not graph.debug_info.ByteSize():
            data = rng.choice(writers)(message).encode()
    return Request(call, _damaged(rng, data) if rng.random() < 0.12 else data, options)


def _damaged(rng, data):
    damaged = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(damaged) + 1)
        damaged[at : at + rng.choice((1, 1, 1, 1, 0, 9))] = bytes([rng.randrange(128)])
    return bytes(damaged[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else damaged)


def _options(rng, options):
    passes = ()
    if rng.random() < 0.45:
        passes = list(rng.choice(PASS_LISTS))
        for name in rng.sample(sorted(PASSES), rng.randint(0, 3)):
            passes += [*(each for each in PASSES[name].needs if each not in passes), name]
        for step in ("guards", "forward-handles", "expand") if "cluster" in passes else ():
            passes.insert(0, step)
    args, feeds = list(options.args), options.feeds
    if rng.random() < 0.15:
        sizes = [str(max(rng.choice(LONG_NUMBERS) % 10**17, -1)) for _ in range(rng.randint(0, 3))]
        shape = f"[{','.join(sizes)}]"
        if args:
            at = rng.randrange(len(args))
            args[at] = args[at].partition("[")[0] + shape
        elif not options.function:
            feeds = (rng.choice(("x", "mul", "w", "y")) + f"=float32{shape}",)
    return replace(
        options,
        args=tuple(args),
        feeds=feeds,
        passes=tuple(passes),
        form=rng.choice(FORMS),
        semantics=rng.choice(("tensorflow", "xla")),
        targets=rng.choice([("cpu",), ("cpu",), (), ("cuda:sm_90",)]),
        dump_passes=rng.random() < 0.1,
    )


def _wrapped(rng, graph, options):
    if rng.random() < 0.75:
        return graph, options
    if options.function:
        if rng.random() < 0.3 and graph.library.function:
            return graph.library.function[-1], replace(options, input_format="function_def")
        return graph.library, replace(options, input_format="function_library")
    meta_graph = protos.MetaGraphDef(graph_def=graph)
    signature = meta_graph.signature_def["serving_default"]
    signature.outputs["y"].name = rng.choice(("y:0", "y:0", "y:7", "^y"))
    fed = signature.inputs["x"]
    fed.name, fed.dtype = "x:0", rng.choice((1, 1, *DTYPES[:6]))
    attrs.shape_to_proto(rng.choice([(3, 3), None, (2**62, 2**62)]), fed.tensor_shape)
    options = replace(options, fetches=(), input_format="meta_graph", signature="serving_default")
    if rng.random() < 0.5:
        return meta_graph, options
    return protos.SavedModel(meta_graphs=[meta_graph]), replace(options, input_format="saved_model")


class _Mutator:
    def __init__(self, rng, graph):
        self.rng = rng
        self.functions = graph.library.function
        self.bodies = [graph.node, *(each.node_def for each in self.functions)]

    def mutate(self):
        nodes = self.rng.choices(self.bodies, [len(each) + 0.01 for each in self.bodies])[0]
        if nodes:
            changes = [self.attribute] * 5 + [self.constant] * 4 + [self.mark] * 3
            changes += [self.op, self.inputs, self.inputs, self.node, self.device, self.function]
            self.rng.choice(changes)(self.rng.choice(nodes), nodes)

    def value(self, kind):
        rng = self.rng
        if kind.startswith("list("):
            return [self.value(kind[5:-1]) for _ in range(rng.choice((0, 1, 1, 2, 4)))]
        if kind == "shape":
            sizes = tuple(rng.choice(LONG_NUMBERS) for _ in range(rng.randint(0, 4)))
            return rng.choice([sizes] * 6 + [None, (1,) * 70, (1,) * 300])
        names = [each.signature.name for each in self.functions]
        choices = {"int": LONG_NUMBERS, "float": (0.0, -1.0, float("nan")), "bool": (True, False)}
        choices |= {"type": DTYPES, "func": (*names, "", "Neg")}
        value = rng.choice(choices.get(kind, WORDS))
        return value.encode() if kind == "string" else value

    def assign(self, attr, kind):
        if not kind or self.rng.random() < 0.15:
            kind = self.rng.choice((*KINDS, *(f"list({each})" for each in KINDS)))
        attr.ParseFromString(attrs.encode(kind, self.value(kind)))

    def attribute(self, node, nodes):
        names = sorted(node.attr)
        plain = [name for name in names if name not in ("T", "dtype")]
        name = self.rng.choice(self.rng.choice((names, plain, plain)) or ["", "N"])
        attr = node.attr[name]
        if self.rng.random() < 0.07:
            del node.attr[name]
        elif attr.list.i and self.rng.random() < 0.7:
            attr.list.i[self.rng.randrange(len(attr.list.i))] = self.value("int")
        else:
            kinds = {"i": "int", "f": "float", "b": "bool", "s": "string", "list": "list(int)"}
            held = attr.WhichOneof("value")
            self.assign(attr, kinds.get(held, held if held in KINDS else ""))

    def constant(self, node, nodes):
        rng = self.rng
        node = rng.choice([each for each in nodes if each.op == "Const"] or [node])
        tensor = node.attr["value"].tensor
        count = max(1, len(tensor.tensor_content) // 4)
        if rng.random() < 0.4:
            tensor.ClearField("tensor_shape")
            attrs.shape_to_proto(self.value("shape"), tensor.tensor_shape)
            if rng.random() < 0.7:
                tensor.ClearField("tensor_content")
        elif rng.random() < 0.1:
            tensor.dtype = self.value("type")
        else:
            tensor.ClearField("tensor_content")
            tensor.int_val[:] = [rng.choice(NUMBERS) for _ in range(min(count, 8))]

    def mark(self, node, nodes):
        name = self.rng.choice(sorted(MARKS))
        self.assign(node.attr[name], MARKS[name])
        for other in self.rng.sample(list(nodes), self.rng.randint(0, len(nodes))):
            other.attr[name].CopyFrom(node.attr[name])

    def op(self, node, nodes):
        others = [each.op for each in nodes] + [each.signature.name for each in self.functions]
        node.op = self.rng.choice(self.rng.choice((OPS, others)))

    def inputs(self, node, nodes):
        rng = self.rng
        read = [name for each in nodes for name in each.input] or ["x"]
        new = rng.choice([rng.choice(read)] * 4 + [f"^{rng.choice(nodes).name}", rng.choice(WORDS)])
        listed = list(node.input)
        at = rng.randrange(len(listed) or 1)
        listed[at : at + (new[:1] != "^")] = [new] * rng.choice((1, 1, 1, 1, 0, 2))
        node.input[:] = listed

    def node(self, node, nodes):
        other = self.rng.choice(nodes)
        if self.rng.random() < 0.3:
            nodes.remove(node)
        elif other is not node:
            name = node.name
            node.CopyFrom(other)
            node.name = name

    def device(self, node, nodes):
        for each in self.rng.sample(list(nodes), self.rng.randint(1, len(nodes))):
            each.device = self.rng.choice(DEVICES)

    def function(self, node, nodes):
        if not self.functions:
            return
        rng, function = self.rng, self.rng.choice(self.functions)
        signature = function.signature
        args = rng.choice((signature.input_arg, signature.output_arg))
        arg = rng.choice(args) if args else args.add()
        mark = rng.choice(sorted(MARKS))
        changes = [
            lambda: setattr(arg, "type", self.value("type")),
            lambda: setattr(
                arg, rng.choice(("name", "type_attr", "number_attr")), rng.choice(WORDS)
            ),
            lambda: setattr(arg, "is_ref", True),
            lambda: args.remove(arg),
            lambda: args.add().CopyFrom(arg),
            lambda: function.ret.update({arg.name: rng.choice([*node.input, node.name])}),
            lambda: function.control_ret.update({rng.choice(WORDS): node.name}),
            lambda: function.resource_arg_unique_id.update({rng.randrange(4): 0}),
            lambda: signature.attr.add(name="T", type=rng.choice((*KINDS, "list(", ""))),
            lambda: self.assign(function.attr[mark], MARKS[mark]),
            lambda: self.assign(function.arg_attr[rng.randrange(3)].attr[mark], MARKS[mark]),
            lambda: self.functions.remove(function),
        ]
        rng.choice(changes)()
