"""One function's signature, its compilability, and the IR that TensorFlow makes of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graphkiln import dtypes
from graphkiln.analysis.arguments import argument_facts
from graphkiln.analysis.compilability import Refusal
from graphkiln.analysis.constants import OVERRIDE, constant_args, demanded_inputs
from graphkiln.analysis.inference import Inference
from graphkiln.errors import InvalidInput, quoted
from graphkiln.inspection.call_paths import CallPaths
from graphkiln.inspection.extraction import require_function
from graphkiln.inspection.given_values import given_values
from graphkiln.inspection.program import WholeFunction, program_of
from graphkiln.inspection.refusals import refusals_of
from graphkiln.inspection.stages import TF_MLIR
from graphkiln.ir import attrs, kinds, limits
from graphkiln.ir.facts import Facts, Source
from graphkiln.ir.graph import Node
from graphkiln.ir.protos import Message
from graphkiln.ir.serde.files import read_input
from graphkiln.ir.values import Value
from graphkiln.lowering import LoweringCache, check_demands
from graphkiln.options import Options
from graphkiln.pass_list import Step
from graphkiln.passes.manager import PassManager
from graphkiln.passes.unit import Unit
from graphkiln.rewrite import read_unit
from graphkiln.tf_bridge import mlir
from graphkiln.tf_bridge.lowering import LoweringError
from graphkiln_client.v1 import kiln_pb2

_MOST_NAMED = 8


@dataclass(frozen=True)
class Inspection:
    answer: kiln_pb2.InspectFunctionResponse
    """Without artifacts."""
    ir: dict[str, bytes]
    """By stage. With any stage asked for, it has `stablehlo`, from which XLA's are made."""


def inspect_function(
    data: bytes,
    options: Options,
    constants: Sequence[str] = (),
    stages: Sequence[str] = (),
    cache: LoweringCache | None = None,
    limit: int = limits.MAX_BYTES,
) -> Inspection:
    request = read_input(data, options, limit)
    if not request.function:
        raise InvalidInput("Name the function to inspect. To inspect a graph, extract it first.")
    require_function(request)
    _allow_inlining(request.graph_def.library)
    unit, _ = read_unit(request, options)
    manager = PassManager(unit)
    paths, arguments = CallPaths(unit.graph), list(unit.graph.args)
    for name in ("expand", "forward-handles", "drop-checks"):
        manager.run(Step(name, {}))

    answer = kiln_pb2.InspectFunctionResponse(function=request.function)
    facts = _describe_arguments(unit, paths, answer)
    values = given_values(constants, [each.spec for each in facts])
    for position in answer.constant_indices:
        facts[position] = facts[position]._replace(
            source=Source.FEED, feeds=(arguments[position].name,)
        )
    _infer_with(unit, facts, values)
    for name in ("fold", "guards"):
        manager.run(Step(name, {}))

    refusals = refusals_of(unit, paths)
    lacking = _lacking(answer, facts, values)
    ir: dict[str, bytes] = {}
    if options.targets and not refusals and not lacking:
        program = program_of(unit, arguments)
        try:
            check_demands(unit.graph, unit.inference.table)
            lowered = program.lower(cache)
        except LoweringError as error:
            if (blamed := error.blamed(len(program.originals))) is None:
                answer.refusals.add(code="lowering_failed", reason=error.reason)
            else:
                refusals[program.originals[blamed]] = Refusal("lowering_failed", error.reason)
        else:
            answer.binding.CopyFrom(lowered.binding)
            if stages:
                ir = {"stablehlo": lowered.stablehlo, **_tf_mlir(program, stages)}
    for node, (code, reason) in refusals.items():
        answer.refusals.add(code=code, reason=reason, frames=paths.frames(node))
    answer.compilable = not answer.refusals
    if stages and not ir:
        raise _no_ir(answer, lacking)
    return Inspection(answer, ir)


def _allow_inlining(library: Message) -> None:
    """The mark binds TensorFlow's executor. Inside one program, XLA decides."""
    for function in library.function:
        for marked in (function, *function.node_def):
            if "_noinline" in marked.attr:
                del marked.attr["_noinline"]


def _describe_arguments(
    unit: Unit, paths: CallPaths, answer: kiln_pb2.InspectFunctionResponse
) -> list[Facts]:
    inference = Inference(fed_sizes=False)
    facts = argument_facts(unit.graph, unit.options, inference)
    inference.run(unit.graph, facts)
    needed_by = constant_args(unit.graph, inference.table)
    for position, (arg, known) in enumerate(zip(unit.graph.args, facts, strict=True)):
        described = answer.arguments.add(name=paths.frames(arg)[0].node, spec=str(known.spec))
        if known.dtype == dtypes.RESOURCE:
            answer.resource_indices.append(position)
        elif arg in needed_by:
            answer.constant_indices.append(position)
            described.required_by.extend(paths.frames(needed_by[arg]))
            described.reason = _why_constant(needed_by[arg], inference)
        else:
            answer.plain_indices.append(position)
    return facts


def _why_constant(node: Node, inference: Inference) -> str:
    if OVERRIDE in node.attrs:
        return f"It helps to compute an input that {node} lists in {OVERRIDE}."
    indices = demanded_inputs(node, inference.table)
    names = " and ".join(dict.fromkeys(quoted(node.input_names[index]) for index in indices))
    return (
        f"It helps to compute the {names} of {node}, which XLA must know when it compiles, "
        "so each new value costs a compile."
    )


def _infer_with(unit: Unit, facts: Sequence[Facts], values: Mapping[int, Value]) -> None:
    """Turns each argument that has a value into a constant, and analyses the function so."""
    graph = unit.graph
    for position, value in values.items():
        arg = graph.args[position]
        arg.become(unit.importer.node(arg.name, "Const", attrs.constant(value)))
    passed = [position for position in range(len(facts)) if position not in values]
    graph.args = [graph.args[position] for position in passed]
    unit.forget_facts()
    unit.inference = Inference(fed_sizes=False)
    unit.inference.run(graph, [facts[position] for position in passed])


def _tf_mlir(program: WholeFunction, stages: Sequence[str]) -> dict[str, bytes]:
    if not any(stage in TF_MLIR for stage in stages):
        return {}
    text = mlir.to_tf_dialect(program.library, program.specs)
    return {
        stage: text.encode() if stage == "tf_mlir" else mlir.to_bytecode(text)
        for stage in stages
        if stage in TF_MLIR
    }


def _lacking(
    answer: kiln_pb2.InspectFunctionResponse, facts: Sequence[Facts], values: Mapping[int, Value]
) -> list[str]:
    """What else lowering would need."""
    constant = set(answer.constant_indices)
    return [
        f"{'a value' if position in constant else 'a static shape'} for argument {position} "
        f"({quoted(argument.name)}, {argument.spec})"
        for position, argument in enumerate(answer.arguments)
        if position not in values and (position in constant or not facts[position].is_static)
    ]


def _no_ir(answer: kiln_pb2.InspectFunctionResponse, lacking: Sequence[str]) -> InvalidInput:
    name = quoted(answer.function)
    needs = f"The IR of {name} needs {', '.join(lacking[:_MOST_NAMED])}." if lacking else ""
    if answer.compilable:
        return InvalidInput(needs or "IR needs a target other than `none`.")
    # The ops that do work are the likelier causes.
    refusals = sorted(
        answer.refusals, key=lambda each: any(at.op in kinds.PLUMBING for at in each.frames[-1:])
    )
    causes = [
        "".join(f"{quoted(last.node)} ({last.op[:100]}): " for last in each.frames[-1:])
        + each.reason
        for each in refusals[:_MOST_NAMED]
    ]
    if len(answer.refusals) > _MOST_NAMED:
        causes.append(f"Ask without stages for all {len(answer.refusals)} refusals.")
    return InvalidInput(
        " ".join([f"The function {name} cannot compile whole.", *causes, needs]).strip()
    )
