"""Rewrites a TensorFlow 2 model, one concrete function at a time.

A rewritten function gets a new name, and only the object graph and the serving graph are pointed
at it. Its other callers, such as initializers and gradients, keep the original.
"""

import re
from dataclasses import replace

from graphkiln import dtypes
from graphkiln.errors import InvalidInput, quoted
from graphkiln.ir import kinds, protos
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.calls import by_name, names_in, reachable
from graphkiln.ir.serde.importer import ARG_DEVICE
from graphkiln.options import Options
from graphkiln.saved_model import dispatch, library, objects
from graphkiln.saved_model.executables import Executables
from graphkiln.saved_model.requests import Part, Send, rewritten
from graphkiln.specs import Spec, is_static

_BEFORE_THE_NUMBER = re.compile(r"(?=_[0-9]+$)|$")
_TAKES_A_RESOURCE = "it takes a variable or another resource as an argument"


def rewrite_functions(
    meta_graph: Message, send: Send, options: Options, executables: Executables | None
) -> list[Part]:
    graph_def, object_graph = meta_graph.graph_def, meta_graph.object_graph_def
    functions = by_name(graph_def.library)
    used_before = _used_functions(meta_graph)
    parts, new_names = [], {}
    for name, path in objects.callable_functions(object_graph).items():
        if name not in functions:
            raise InvalidInput(f"The model's library lacks {quoted(name)}, which is its {path}.")
        arguments = objects.arguments(object_graph, functions[name])
        if arguments is None:
            parts.append(Part(path, refusal=_TAKES_A_RESOURCE))
            continue
        specs, aliases = arguments
        request = protos.GraphDef(versions=graph_def.versions)
        request.library.function.extend(
            functions[each] for each in sorted(reachable(functions, [name]))
        )
        _pin_int32_variables(by_name(request.library)[name], specs)
        asked = replace(options, function=name, args=tuple(map(str, specs)), aliases=tuple(aliases))
        if executables is None:
            result, report = rewritten(send, path, request, asked)
            parts.append(Part(path, report))
        else:
            result, part = _compiled(send, path, request, asked, executables)
            parts.append(part)
        if parts[-1].report and parts[-1].report.clusters:
            new_names[name] = _free_name(name, functions)
            by_name(result.library)[name].signature.name = new_names[name]
            library.add_missing(graph_def.library, result.library)
    objects.replace_functions(object_graph, new_names)
    _replace_calls(graph_def, new_names)
    _replace_aliases(meta_graph.meta_info_def.function_aliases, new_names)
    library.remove(graph_def.library, used_before - _used_functions(meta_graph))
    return parts


def _compiled(
    send: Send, path: str, request: Message, options: Options, executables: Executables
) -> tuple[Message, Part]:
    """With unknown sizes, it chooses among one function for each batch size, and the original."""
    specs = dict(enumerate(options.arg_specs()))
    tensors = {i: e for i, e in specs.items() if not e.is_variable and e.dtype != dtypes.RESOURCE}
    unsized = {
        position: each.shape for position, each in tensors.items() if not is_static(each.shape)
    }
    if not unsized:
        result, report, _ = compiled = executables.compile(path, request, options)
        return result, Part(path, report, executables=compiled.outcome)
    can_be_sized = all(shape and is_static(shape[1:]) for shape in unsized.values())
    if not can_be_sized or not executables.batch_sizes:
        result, report = rewritten(send, path, request, options)
        why = (
            "to compile it, give --batch-size"
            if can_be_sized
            else "more than its batch size is unknown"
        )
        return result, Part(path, report, executables=why)
    result, choices, outcomes = protos.GraphDef(), {}, []
    for size in executables.batch_sizes:
        shapes = {position: (size, *(shape or ())[1:]) for position, shape in unsized.items()}
        args = [str(replace(each, shape=shapes.get(i, each.shape))) for i, each in specs.items()]
        compiled = executables.compile(path, request, replace(options, args=tuple(args)))
        outcomes.append(f"{compiled.outcome} for a batch of {size}")
        if compiled.report.clusters:
            name = f"{options.function}_batch_{size}"
            by_name(compiled.graph.library)[options.function].signature.name = name
            library.add_missing(result.library, compiled.graph.library)
            choices[name] = shapes
            report = compiled.report
    if not choices:
        return result, Part(path, compiled.report)
    original = by_name(request.library)[options.function]
    general = result.library.function.add()
    general.CopyFrom(original)
    general.signature.name += "_any_batch"
    result.library.function.append(dispatch.by_shapes(options.function, choices, general))
    # TensorFlow's optimizer then leaves it until its first call, so that no other waits for that.
    general.attr["_noinline"].b = general.attr["_tf_data_function"].b = True
    return result, Part(path, report, executables=", and ".join(outcomes))


def _pin_int32_variables(function: Message, specs: list[Spec]) -> None:
    """A GPU cannot hold one, so it must not share a cluster with a variable that may be there."""
    for position, spec in enumerate(specs):
        if spec.is_variable and spec.dtype == dtypes.INT32:
            function.arg_attr[position].attr[ARG_DEVICE].s = b"/device:CPU:0"


def _free_name(name: str, functions: dict[str, Message]) -> str:
    """TensorFlow fingerprints only a model whose concrete functions' names end in a number."""
    while name in functions:
        name = _BEFORE_THE_NUMBER.sub("_kiln", name, count=1)
    return name


def _replace_calls(graph_def: Message, new_names: dict[str, str]) -> None:
    for node in graph_def.node:
        if node.op in kinds.CALLS and node.attr["f"].func.name in new_names:
            node.attr["f"].func.name = new_names[node.attr["f"].func.name]
            if "_XlaMustCompile" in node.attr:
                del node.attr["_XlaMustCompile"]


def _replace_aliases(aliases: Message, new_names: dict[str, str]) -> None:
    for old in new_names.keys() & set(aliases):
        aliases[new_names[old]] = aliases.pop(old)


def _used_functions(meta_graph: Message) -> set[str]:
    held = meta_graph.graph_def.library
    roots = [
        *meta_graph.object_graph_def.concrete_functions,
        *names_in(meta_graph.graph_def.node),
        *(each.gradient_func for each in (*held.gradient, *held.registered_gradients)),
        *(each.function_name for each in held.gradient),
    ]
    return reachable(by_name(held), roots)
