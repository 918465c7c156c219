"""Whether XLA can compile a node with TensorFlow's results, and if not, why."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphkiln import dtypes, placement
from graphkiln.analysis import batch_norms, checks, constants, loops, references, tensor_lists
from graphkiln.analysis.devices import Homes, residents
from graphkiln.analysis.inference import Inference
from graphkiln.ir import kinds
from graphkiln.ir.facts import Facts, Source
from graphkiln.ir.graph import Graph, Node
from graphkiln.ir.traversal import nested_nodes
from graphkiln.ops import registry
from graphkiln.ops.records import OTHER_NUMBERS, Action, Rule
from graphkiln.ops.registry import LOWERED
from graphkiln.ops.sizes import ShapeCheck, may_hold
from graphkiln.options import Options
from graphkiln.specs import Spec
from graphkiln.tf_bridge import definitions
from graphkiln_client._shared.choices import HOST_CONVOLUTIONS

_HOST_ONLY = kinds.PLACEHOLDERS | kinds.REF_VARIABLES | {"_Retval", "VarHandleOp"}
_HOST_ATTRS = ("_xla_outside_compilation", "_kernel", "_scoped_allocator", "_forward_from")
_STRUCTURAL = kinds.IDENTITIES | {kinds.ARG, "Const", "NoOp"}


class Refusal(NamedTuple):
    code: str
    """One of the words that docs/reference/reports.md lists."""
    reason: str


RESERVE_SPACE = Refusal(
    "reserve_space",
    "On a GPU, a batch norm and its gradient agree on their reserve space only if they share a "
    "cluster, and these cannot.",
)


def is_strict(node: Node, options: Options) -> bool:
    """Whether the node has to behave as TensorFlow's kernel does, not as XLA's."""
    return options.semantics == "tensorflow" and not node.jit


class Rules:
    """Finds the rules that apply to a node under a request's options."""

    def __init__(
        self, inference: Inference, options: Options, compiles_checks: bool = False
    ) -> None:
        self._table = inference.table
        self._options = options
        self.compiles_checks = compiles_checks
        self._kinds: dict[placement.Device, list[str]] = {}

    def target_kinds(self, node: Node) -> list[str]:
        """Those of `cpu` and `cuda` that the node may be compiled for. It has to suit them all."""
        if node.placed not in self._kinds:
            targets = self._options.targets or ("cpu",)
            suited = (each for each in targets if node.placed.suits(each, targets))
            self._kinds[node.placed] = sorted({each.partition(":")[0] for each in suited})
        return self._kinds[node.placed]

    def for_cpu(self, node: Node) -> bool:
        return self.target_kinds(node) == ["cpu"]

    def for_gpu(self, node: Node) -> bool:
        return "cuda" in self.target_kinds(node)

    def is_strict(self, node: Node) -> bool:
        return is_strict(node, self._options)

    def draws_unseeded(self, node: Node) -> bool:
        """Whether it, or an op in its bodies, needs a seed from the host in order to compile."""
        inner = nested_nodes(node)
        return any(registry.info(each).unseeded_draw and self.is_strict(each) for each in inner)

    def shape_check(self, node: Node) -> ShapeCheck | None:
        return registry.info(node).shape_check if is_strict(node, self._options) else None

    def of(self, node: Node, action: Action) -> list[Rule]:
        if node.op in _STRUCTURAL or node.regions or not is_strict(node, self._options):
            return []
        inputs = self._table.inputs(node)
        if any(each.dtype == dtypes.VARIANT for each in (*inputs, *self._table[node])):
            is_guarded = self.compiles_checks and tensor_lists.may_miss(node, inputs)
            return [tensor_lists.INDEX_GUARD] if is_guarded and action is Action.GUARD else []
        found = (registry.rule_for(node, inputs, target) for target in self.target_kinds(node))
        return list(dict.fromkeys(each for each in found if each.takes(action)))


class Compilability:
    def __init__(
        self, inference: Inference, options: Options, homes: Homes | None, compiles_checks: bool
    ) -> None:
        """`homes` is None unless a GPU is among the targets."""
        self.homes = homes
        self._inference = inference
        self._table = inference.table
        self._options = options
        self.rules = Rules(inference, options, compiles_checks)
        self.refusals: dict[Node, Refusal] = {}
        self._checked: set[Node] = set()

    def check(self, graph: Graph) -> None:
        """Notes a refusal for each new node of the graph and its bodies that has to stay out."""
        shared = references.reference_nodes(graph)
        fed = {tensor.node for tensor in graph.feeds}
        unpaired = batch_norms.unpaired(graph) if self.homes else set()
        for node in graph.nodes:
            if node.regions:
                for body in node.bodies:
                    self.check(body)
            elif node in self._checked:
                continue
            self._checked.add(node)
            if node in fed or node.op in _HOST_ONLY or (node.op == kinds.ARG and node.ports):
                self.refusals[node] = Refusal("feed", "The session feeds it or keeps its state.")
            elif node in shared:
                self.refusals[node] = Refusal(
                    "reference", "It works on a reference variable, which XLA cannot update."
                )
            elif refusal := next(self._objections(node), None):
                self.refusals[node] = refusal
            elif node in unpaired and self.rules.for_gpu(node):
                self.refusals[node] = RESERVE_SPACE

    def _objections(self, node: Node) -> Iterator[Refusal]:
        """Each test may assume that those before it had nothing to say."""
        if node.op == kinds.ARG:
            return
        if not node.registered:
            yield Refusal("unknown_op", "This TensorFlow does not define the op.")
        if node.op in kinds.DATAFLOW_CONTROL:
            yield Refusal("control_flow", "XLA cannot compile Switch and Merge control flow.")
        if node.attr("_XlaCompile") is False or any(name in node.attrs for name in _HOST_ATTRS):
            yield Refusal("marked", "An attribute marks it to stay on the host.")
        if registry.info(node).is_collective:
            yield Refusal(
                "collective", "It exchanges values between replicas, and a cluster runs on one."
            )
        inputs, outputs = self._table.inputs(node), self._table[node]
        # A model's signature may be loaded anywhere.
        may_meet_a_gpu = self.homes or self._options.signature
        if may_meet_a_gpu and _uses_an_unplaced_int32_variable(node, inputs):
            yield Refusal(
                "resource", "Its int32 variable cannot live on a GPU, where its cluster may run."
            )
        if self.homes:
            yield from self._device_objections(node, self.homes)
        if self.rules.compiles_checks and checks.can_be_flagged(node, inputs):
            yield from _shape_objections(inputs, outputs)
            return
        yield from self._kernel_objections(node, (*inputs, *outputs))
        if node in self._inference.errors:
            error = self._inference.errors[node]
            yield Refusal("invalid_shapes", f"TensorFlow rejects its inputs: {error}")
        yield from _shape_objections(inputs, outputs)
        if node.regions:
            yield from self._region_objections(node, inputs, outputs)
        elif node.op not in _STRUCTURAL:
            yield from _variable_objections(node, inputs, outputs)
            yield from self._constant_objections(node, inputs)
            yield from self._list_objections(node, inputs, outputs)
            if (check := self.rules.shape_check(node)) and not may_hold(check, node, inputs):
                yield Refusal("invalid_shapes", "TensorFlow's kernel rejects its inputs' shapes.")
            for each in self.rules.of(node, Action.HOST):
                yield Refusal("differs", f"It keeps TensorFlow's behaviour: {each.reason}.")
            if not self.rules.compiles_checks and self.rules.draws_unseeded(node):
                yield Refusal("differs", f"It keeps TensorFlow's behaviour: {OTHER_NUMBERS}.")
            avoids_slow_ops = self._options.policy != "all" and self.rules.for_cpu(node)
            is_slower = registry.info(node).slower_on_cpu
            if avoids_slow_ops and not node.demanded and is_slower and is_slower(node, inputs):
                yield Refusal(
                    "slower",
                    "On a CPU, XLA's code for it measures slower than TensorFlow's kernel; "
                    "policy=all compiles it anyway.",
                )
            keeps_convolutions = self._options.policy == HOST_CONVOLUTIONS
            if keeps_convolutions and registry.info(node).convolves and not node.demanded:
                yield Refusal("slower", "The policy keeps convolutions on TensorFlow's kernels.")

    def _device_objections(self, node: Node, homes: Homes) -> Iterator[Refusal]:
        if not self.rules.target_kinds(node) and node.op != "Const":
            yield Refusal("device", f"It runs on {node.placed}, and every target is a GPU.")
        for inner in (each for body in node.bodies for each in residents(body)):
            if homes.of(inner) != homes.of(node):
                yield Refusal(
                    "device", f"It cannot compile whole: it holds {inner}, on {homes.of(inner)}."
                )

    def _kernel_objections(self, node: Node, tensors: Sequence[Facts]) -> Iterator[Refusal]:
        tables = [definitions.xla_kernels(each) for each in self.rules.target_kinds(node)]
        odd = {each.dtype for each in tensors} - dtypes.NUMERIC - {dtypes.RESOURCE, dtypes.VARIANT}
        if node.op in kinds.CHECKS:
            yield Refusal("differs", "It keeps TensorFlow's behaviour: XLA would drop the check.")
        if dtypes.STRING in odd and not node.regions:
            yield Refusal("string", "It works on strings, which XLA does not have.")
        if node.regions and node.op not in kinds.IFS | kinds.CASES | kinds.WHILES:
            yield Refusal("control_flow", "It calls a function that cannot be inlined.")
        if not node.regions and any(node.op not in kernels for kernels in tables):
            yield Refusal("no_kernel", "XLA has no kernel for the op.")
        if node.op not in LOWERED:
            yield Refusal("no_kernel", "It is not among the ops that the service lowers.")
        if odd:
            yield Refusal("dtype", f"A cluster cannot take or return {dtypes.name(min(odd))}.")
        if (
            not node.regions
            and not self._is_redrawn(node)
            and not all(_accepts(each[node.op], node) for each in tables)
        ):
            types = ", ".join(sorted({dtypes.name(each.dtype) for each in tensors}))
            yield Refusal("dtype", f"XLA's kernel for the op does not take {types}.")
        if node.op not in _STRUCTURAL and not node.regions and is_strict(node, self._options):
            own = definitions.registered_kernels("CPU").get(node.op)
            if own and self.rules.for_cpu(node) and not _accepts(own, node):
                yield Refusal(
                    "dtype", "TensorFlow's own kernel does not take its dtype, and raises."
                )

    def _is_redrawn(self, node: Node) -> bool:
        """Such a draw is made of other ops, so XLA's kernel for it is never used."""
        record = registry.info(node)
        return record.random and bool(record.rules) and self.rules.is_strict(node)

    def _constant_objections(self, node: Node, inputs: Sequence[Facts]) -> Iterator[Refusal]:
        for index in constants.demanded_inputs(node, self._table):
            if inputs[index].source == Source.DATA:
                yield Refusal(
                    "dynamic_constant",
                    f"XLA would compile again for each value of its input "
                    f"'{node.input_names[index]}', which depends on data.",
                )

    def _list_objections(
        self, node: Node, inputs: Sequence[Facts], outputs: Sequence[Facts]
    ) -> Iterator[Refusal]:
        if any(each.dtype == dtypes.VARIANT for each in (*inputs, *outputs)):
            strict = is_strict(node, self._options)
            is_guarded = bool(self.rules.of(node, Action.GUARD))
            difference = tensor_lists.difference(node, inputs, outputs, strict, is_guarded)
            if not difference and not all(
                each.is_certain for each in outputs if each.dtype != dtypes.VARIANT
            ):
                difference = "the shape of the tensor list's elements is not proven"
            if difference:
                yield Refusal("tensor_list", f"It keeps TensorFlow's behaviour: {difference}.")

    def _region_objections(
        self, node: Node, inputs: Sequence[Facts], outputs: Sequence[Facts]
    ) -> Iterator[Refusal]:
        def refusal(cause: str) -> Refusal:
            return Refusal("control_flow", f"It cannot compile whole: {cause}.")

        inner = [each for body in node.bodies for each in body.nodes]
        if self.rules.compiles_checks:
            messages = {each for body in node.bodies for each in checks.message_nodes(body)}
            inner = [each for each in inner if each not in messages]
        refused = [each for each in inner if each in self.refusals]
        for each in sorted(refused, key=lambda each: each.op in kinds.PLUMBING):
            yield refusal(f"it holds {each}, which stays on the host")
        for facts in (*inputs, *outputs, *(f for each in inner for f in self._table[each])):
            if facts.dtype == dtypes.VARIANT and not tensor_lists.is_fixed(facts):
                yield refusal("it carries a tensor list whose size is not proven")
            if facts.dtype != dtypes.VARIANT and not facts.is_certain:
                yield refusal("the shapes in it are not all proven to be static")
        handles = [each.variable for each in inputs if each.dtype == dtypes.RESOURCE]
        if len({each.identity for each in handles if each and each.identity}) < len(handles):
            yield refusal("one variable may enter it twice")
        for port, facts in enumerate(outputs):
            carried = node.op in kinds.WHILES and loops.is_invariant(node, port)
            if facts.dtype == dtypes.RESOURCE and not carried:
                yield refusal("it chooses between variables")
            if facts.dtype == dtypes.VARIANT and node.op not in kinds.WHILES:
                yield refusal("a branch returns a tensor list")
        test = node.regions["cond"][0].results[0] if node.op in kinds.WHILES else node.inputs[0]
        wanted = dtypes.INT32 if node.op in kinds.CASES else dtypes.BOOL
        if self._table.of(test).spec != Spec(wanted, ()):
            yield refusal(f"its condition is not a scalar {dtypes.name(wanted)}")
        if node.op in kinds.WHILES and any(each.acts for each in node.regions["cond"][0].nodes):
            yield refusal("its condition has effects")


def _accepts(kernels: list[definitions.KernelConstraints], node: Node) -> bool:
    def allowed(name: str, choices: frozenset[int]) -> bool:
        value = node.attr(name, ())
        return choices.issuperset(value) if isinstance(value, tuple) else value in choices

    return any(all(allowed(*item) for item in kernel.items()) for kernel in kernels)


def _shape_objections(inputs: Sequence[Facts], outputs: Sequence[Facts]) -> Iterator[Refusal]:
    if any(each.varies for each in inputs):
        yield Refusal(
            "dynamic_shape",
            "The shape of its input depends on data, so each step could compile it again.",
        )
    if any(each.varies for each in outputs):
        yield Refusal("dynamic_shape", "The shape of its result depends on data.")


def _variable_objections(
    node: Node, inputs: Sequence[Facts], outputs: Sequence[Facts]
) -> Iterator[Refusal]:
    handles = [each for each in inputs if each.dtype == dtypes.RESOURCE]
    if not handles and all(each.dtype != dtypes.RESOURCE for each in outputs):
        return
    if node.op not in registry.VARIABLE_ACCESS or node.op == "VarIsInitializedOp":
        yield Refusal("resource", "It works on a resource that only the host can hold.")
    if not all(each.variable and each.variable.identity for each in handles):
        yield Refusal("resource", "Which variable it works on is known only at run time.")
    if node.op == "AssignVariableOp":
        variable, value = inputs
        if not variable.is_static or (value.is_static and value.shape != variable.shape):
            yield Refusal("resource", "It may change its variable's shape, which XLA cannot do.")


def _uses_an_unplaced_int32_variable(node: Node, inputs: Sequence[Facts]) -> bool:
    """One XlaLaunch has one device, so it could not take float variables too."""
    return any(
        facts.variable and facts.variable.dtype == dtypes.INT32 and not tensor.node.device
        for tensor, facts in zip(node.inputs, inputs, strict=True)
    )
