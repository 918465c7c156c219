"""A graph as a few lines of text, before and after a list of passes.

    def double(a: float32) -> (out=sum) ^sum _noinline=true
        sum = AddV2(a, a)
    x = Placeholder(float32[2])
    k = Const([1, 2]) dtype=int64
    v = VarHandleOp(float32[2])
    y = AddV2(x, x, ^k) _group=F1 @/cpu:0
    z = If(p, x) then_branch=double else_branch=double

A function's nodes are indented under it. Nodes may come in any order, `n:1` is a second output,
and lines can be joined with `;`. Type attributes follow from the inputs and the functions, or else
are float32. A private attribute is a bool, an int or a string, as it looks; `"0"` is a string.
"""

import ast
import re
import textwrap

import numpy as np

from graphkiln import dtypes
from graphkiln.ir import attrs, op_defs, protos
from graphkiln.ir.values import Value
from graphkiln.options import Options
from graphkiln.rewrite import rewrite
from graphkiln.specs import Spec
from graphkiln.tf_bridge.definitions import op_registry

_NODE = re.compile(r"(\S+) = ([^\s(]+)\((.*?)\)(?: (.*))?")
_HEADER = re.compile(r"def (\S+?)\((.*?)\) -> \((.*?)\)(.*)")
_WORD = re.compile(r'(?:[^\s"\[]|"[^"]*"|\[(?:[^\[\]]|\[[^\]]*\])*\])+')
_DECLARED = ("Placeholder", "VarHandleOp", "VariableV2")
_PRODUCER = 2000


def graph(text):
    """The GraphDef of a picture, as graphkiln's own message class."""
    proto = protos.GraphDef()
    proto.versions.producer = _PRODUCER
    top, functions = [], []
    for line in filter(str.strip, textwrap.dedent(text).splitlines()):
        if line.startswith("def "):
            functions.append((line, []))
        else:
            (functions[-1][1] if line[0] == " " else top).extend(map(str.strip, line.split(";")))
    signatures = {}
    for header, body in functions:
        function = proto.library.function.add()
        _write_function(function, header, body, signatures)
        signatures[function.signature.name] = function.signature
    _write_nodes(proto.node, top, {}, signatures)
    return proto


def run(picture, *passes, **options):
    """Rewrites a picture or a GraphDef. Without passes, those of the form run."""
    proto = graph(picture) if isinstance(picture, str) else picture
    options = {"policy": "all", "targets": (), **options}
    return rewrite(proto.SerializeToString(), Options(passes=passes, **options))


def parsed(result):
    """Takes a rewrite, a GraphDef of either class, or its bytes."""
    data = getattr(result, "graph", result)
    return protos.GraphDef.FromString(data if isinstance(data, bytes) else data.SerializeToString())


def lines(text):
    """An expected picture, to compare with `nodes` or `function`."""
    return {each.strip() for each in re.split(r"[;\n]", text) if each.strip()}


def nodes(result, *shown):
    """The lines of the top level, with the attributes named. `@` asks for devices."""
    return {_line(each, shown) for each in parsed(result).node}


def function(result, name, *shown):
    """The header and the lines of a function. `name` may be a regular expression."""
    return {signature(result, name, *shown)} | {
        _line(each, shown, _plain_reference(result, name))
        for each in definition(result, name).node_def
    }


def signature(result, name, *shown):
    found, plain = definition(result, name), _plain_reference(result, name)
    args = [f"{arg.name}: {dtypes.name(arg.type)}" for arg in found.signature.input_arg]
    results = [f"{arg.name}={plain(found.ret[arg.name])}" for arg in found.signature.output_arg]
    words = [f"^{found.control_ret[each]}" for each in found.signature.control_output]
    words += [f"{key}={_text(found.attr[key])}" for key in shown if key in found.attr]
    header = f"def {found.signature.name}({', '.join(args)}) -> ({', '.join(results)})"
    return " ".join([header, *words])


def functions(result):
    return {each.signature.name for each in parsed(result).library.function}


def definition(result, name):
    """A FunctionDef. `name` may be a regular expression that fits exactly one."""
    library = {each.signature.name: each for each in parsed(result).library.function}
    fitting = [name] if name in library else [n for n in library if re.fullmatch(name, n)]
    assert len(fitting) == 1, f"{name} among {sorted(library)}"
    return library[fitting[0]]


def node(result, name, inside=None):
    """A NodeDef of the top level, or of the function `inside`."""
    listed = definition(result, inside).node_def if inside else parsed(result).node
    (found,) = (each for each in listed if each.name == name)
    return found


def attr(node_def, name):
    """A decoded attribute, or None."""
    return attrs.decode(protos.serialize(node_def.attr[name])) if name in node_def.attr else None


def _write_function(function, header, body, signatures):
    name, args, results, rest = _HEADER.fullmatch(header.rstrip(": ")).groups()
    function.signature.name = name
    outputs = {}
    for arg, _, dtype in (each.partition(": ") for each in _items(args)):
        number = dtypes.BY_NAME[dtype or "float32"]
        function.signature.input_arg.add(name=arg, type=number)
        outputs[arg] = [(number, arg)]
    function.signature.is_stateful = _write_nodes(function.node_def, body, outputs, signatures)
    for each in function.node_def:
        each.input[:] = [n if n[0] == "^" else _output(n, outputs)[1] for n in each.input]
    for index, each in enumerate(_items(results)):
        result, _, source = each.rpartition("=")
        dtype, function.ret[result or f"out{index}"] = _output(source, outputs)
        function.signature.output_arg.add(name=result or f"out{index}", type=dtype)
    for word in _WORD.findall(rest):
        if word[0] == "^":
            function.signature.control_output.append(word[1:])
            function.control_ret[word[1:]] = word[1:]
        else:
            key, _, value = word.partition("=")
            function.attr[key].ParseFromString(_encode(None, value))


def _write_nodes(node_defs, written, outputs, signatures):
    """Fills `outputs` with each node's dtypes and references. Returns whether any is stateful."""
    pending, stateful = [], False
    for line in written:
        name, op, inputs, rest = _NODE.fullmatch(line).groups()
        node_def = node_defs.add(name=name, op=op)
        words = _WORD.findall(rest or "")
        node_def.device = next((word[1:] for word in words if word[0] == "@"), "")
        given = dict(word.split("=", 1) for word in words if word[0] != "@")
        items = _items(inputs)
        literal = op == "Const" or op in _DECLARED
        node_def.input.extend(each for each in items if each[0] == "^" or not literal)
        pending.append((node_def, given, next((each for each in items if each[0] != "^"), "")))
    while pending:
        waiting = []
        for node_def, given, literal in pending:
            sources = [each for each in node_def.input if each[0] != "^"]
            if node_def.op in ("Merge", "RefMerge"):
                sources = [n for n in sources if n.partition(":")[0] in outputs][:1] * len(sources)
                sources = sources or node_def.input
            if any(each.partition(":")[0] not in outputs for each in sources):
                waiting.append((node_def, given, literal))
                continue
            types = [dtypes.base(_output(each, outputs)[0]) for each in sources]
            resolved = _fill(node_def, given, literal, types, signatures)
            stateful |= resolved.stateful
            references = [f"{node_def.name}:{port}" for port in resolved.ports]
            outputs[node_def.name] = list(zip(resolved.dtypes, references, strict=True))
        assert len(waiting) < len(pending), f"{waiting[0][0].name} reads what is not there"
        pending = waiting
    return stateful


def _fill(node_def, given, literal, types, signatures):
    op = signatures.get(node_def.op) or op_registry()[node_def.op]
    kinds = {each.name: each.type for each in op.attr}
    implied = _implied(op, types)
    if node_def.op == "Const":
        value = _constant(ast.literal_eval(literal or "1.0"), given.get("dtype"))
        implied = {"dtype": getattr(value, "dtype", dtypes.STRING), "value": value}
    elif node_def.op in _DECLARED:
        spec = Spec.parse(literal or "float32[2]")
        implied = {"dtype": spec.dtype, "shape": spec.shape, "shared_name": node_def.name}
    for key in ("f", "function", "then_branch", "branches"):
        if callee := signatures.get(given.get(key, "").strip("[]").split(",")[0]):
            implied["Tout"] = implied["Tresults"] = [arg.type for arg in callee.output_arg]
    for each in op.attr:
        if each.type == "type" and not each.HasField("default_value"):
            implied.setdefault(each.name, dtypes.FLOAT32)
    encoded = {key: attrs.encode(kinds[key], each) for key, each in implied.items() if key in kinds}
    encoded |= {key: _encode(kinds.get(key), value) for key, value in given.items()}
    resolved = op_defs.resolve(op, encoded)
    attrs.to_proto(resolved.attrs, node_def.attr)
    return resolved


def _implied(op, types):
    """The first list among the op's inputs takes all that the single ones leave."""
    implied = {}
    spare = len(types) - sum(not (arg.number_attr or arg.type_list_attr) for arg in op.input_arg)
    for arg in op.input_arg:
        count = 1
        if arg.number_attr or arg.type_list_attr:
            count, spare = spare, 0
        taken, types = types[:count], types[count:]
        implied |= {arg.number_attr: count, arg.type_list_attr: taken}
        if taken:
            implied.setdefault(arg.type_attr, taken[0])
    return implied


def _constant(data, dtype):
    if isinstance(data, str):
        return data
    usual = {"f": "float32", "i": "int32", "b": "bool"}[np.asarray(data).dtype.kind]
    return Value.of(data, dtypes.BY_NAME[dtype or usual])


def _encode(kind, text):
    items = _items(text[1:-1]) if text[:1] == "[" else None
    if kind is None:
        sample = text if items is None else next(iter(items), "")
        looks = "int" if re.fullmatch(r"-?\d+", sample) else "string"
        kind = "bool" if sample in ("true", "false") else looks
        kind = kind if items is None else f"list({kind})"
    if kind.startswith("list("):
        return attrs.encode(kind, [_value(kind[5:-1], each) for each in items])
    return attrs.encode(kind, _value(kind, text))


def _value(kind, text):
    if kind == "shape":
        return None if text == "?" else Spec.parse(f"bool{text}").shape
    if kind == "string":
        return text.strip('"').encode()
    readers = {"int": int, "float": float, "bool": "true".__eq__, "func": str}
    return readers.get(kind, dtypes.BY_NAME.get)(text)


def _items(text):
    """Splits at the commas outside brackets and quotes."""
    items, depth, quoted = [""], 0, False
    for char in text:
        quoted ^= char == '"'
        depth += (char == "[") - (char == "]")
        if char == "," and not depth and not quoted:
            items.append("")
        else:
            items[-1] += char
    return [each.strip() for each in items if each.strip()]


def _output(reference, outputs):
    name, _, port = reference.partition(":")
    return outputs[name][int(port or 0)]


def _plain_reference(result, name):
    """Turns a body's `node:output:index` into `node:port`."""
    signatures = {each.signature.name: each.signature for each in parsed(result).library.function}
    by_name = {each.name: each for each in definition(result, name).node_def}

    def plain(reference):
        source, _, port = reference.partition(":")
        if not port:
            return reference
        node_def = by_name[source]
        op = signatures.get(node_def.op) or op_registry()[node_def.op]
        index = op_defs.resolve(op, attrs.from_proto(node_def.attr)).ports.index(port)
        return f"{source}:{index}" if index else source

    return plain


def _line(node_def, shown, plain=lambda reference: reference.removesuffix(":0")):
    inputs = [plain(each) for each in node_def.input if each[0] != "^"]
    inputs += sorted(each for each in node_def.input if each[0] == "^")
    words = [f"{key}={_text(node_def.attr[key])}" for key in shown if key in node_def.attr]
    words += [f"@{node_def.device}"] if "@" in shown and node_def.device else []
    return " ".join([f"{node_def.name} = {node_def.op}({', '.join(inputs)})", *words])


def _text(value):
    kind = value.WhichOneof("value")
    if kind not in ("list", None):
        return _item_text(kind, getattr(value, kind))
    listed = [(field.name, each) for field, items in value.list.ListFields() for each in items]
    return f"[{','.join(_item_text(*each) for each in listed)}]"


def _item_text(kind, item):
    if kind == "shape":
        return str(Spec(dtypes.BOOL, attrs.shape_from_proto(item))).removeprefix("bool") or "?"
    writers = {
        "s": lambda: item.decode(errors="replace") or '""',
        "b": lambda: str(item).lower(),
        "type": lambda: dtypes.name(item),
        "func": lambda: item.name,
        "placeholder": lambda: f"${item}",
    }
    return writers.get(kind, lambda: str(item))()
