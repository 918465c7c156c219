"""What a record says of an op, and the kinds of rule that keep TensorFlow's results."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from typing import NamedTuple

from graphkiln.ir.builder import Builder
from graphkiln.ir.facts import Bounds, Facts
from graphkiln.ir.graph import Node, Tensor
from graphkiln.ops.algebra import COMPOSITE, Algebra
from graphkiln.ops.sizes import ShapeCheck
from graphkiln.specs import Shape

Inputs = Sequence[Facts]
Condition = Callable[[Node, Inputs], bool]
FlopCount = Callable[[Node, Inputs, Sequence[Facts]], float]
"""Of a node, its inputs and its outputs."""


class Stream(NamedTuple):
    """Where Philox's random bits begin."""

    key: Tensor
    """uint64[1]"""
    counter: Tensor
    """uint64[2], the low half first."""


class Check(NamedTuple):
    holds: Tensor
    """A scalar that is true if the op may run."""
    message: str


Guard = Callable[[Builder, Node], Check | None]
"""Builds what TensorFlow's kernel tests before it runs; None if that is proven to hold."""
Repair = Callable[[Builder, Node], list[Tensor]]
"""Builds what should be read in place of each of the op's outputs. It may replace its inputs."""
Draw = Callable[[Builder, Node, Stream], Tensor]
"""Builds a random op's result from the bits of a stream."""


class Action(Enum):
    COMPILE = auto()
    GUARD = auto()
    """Compile it, with a check that raises where TensorFlow's kernel would."""
    REPAIR = auto()
    """Compile it with a few more ops that restore TensorFlow's result."""
    HOST = auto()


@dataclass(frozen=True)
class Rule:
    """What to do with an op under `semantics=tensorflow`, when a condition holds."""

    action: Action
    reason: str = ""
    """How XLA's kernel differs, as a clause for the report."""
    when: Condition | None = None
    guard: Guard | None = None
    repair: Repair | None = None
    targets: tuple[str, ...] = ("cpu", "cuda")

    def takes(self, action: Action) -> bool:
        """A guarded op may need a repair too."""
        return action is self.action or (action is Action.REPAIR and self.repair is not None)

    def fits(self, node: Node, inputs: Inputs) -> bool:
        return self.when is None or self.when(node, inputs)


def host(reason: str, when: Condition | None = None) -> Rule:
    return Rule(Action.HOST, reason, when)


def guard(check: Guard, reason: str, when: Condition | None = None) -> Rule:
    return Rule(Action.GUARD, reason, when, guard=check)


def repair(mend: Repair, reason: str, when: Condition | None = None) -> Rule:
    return Rule(Action.REPAIR, reason, when, repair=mend)


NO_TEST = "no test shows that XLA's kernel gives the same results"
BAD_INDEX = "XLA does not raise on an index that is out of range"
BY_ZERO = "XLA does not raise on a division by zero"
OTHER_NUMBERS = "XLA would draw other numbers from the same seed"
DROPS_NAN = "XLA may turn NaN into a number"
OTHER_NAN = "XLA treats NaN or infinity differently"


class Support(Enum):
    NONE = auto()
    """TensorFlow is never given it to lower, and so could never run it to fold it."""
    UNTESTED = auto()
    """It compiles only under `semantics=xla`. No kernel of it uses a file, a socket or Python."""
    REAL = auto()
    """tests/edge_values compares it with TensorFlow's kernel, on all but complex numbers."""
    COMPLEX = auto()
    """The same, with complex numbers too."""


UNTESTED, REAL, COMPLEX = Support.UNTESTED, Support.REAL, Support.COMPLEX


class Evaluation(Enum):
    """Whether the service may run TensorFlow's kernel for it, on small constants."""

    NEVER = auto()
    ON_CONSTANTS = auto()
    ARITHMETIC = auto()
    """The same, and what it makes of a fed size is still a size."""
    MOVES_SIZES = auto()
    """The same, and it moves the elements of a partly known shape without looking at them."""
    NEVER_GROWS = auto()
    """On constants. No result is larger than its inputs, though its shape function cannot say."""


ON_CONSTANTS, ARITHMETIC = Evaluation.ON_CONSTANTS, Evaluation.ARITHMETIC
MOVES_SIZES, NEVER_GROWS = Evaluation.MOVES_SIZES, Evaluation.NEVER_GROWS


@dataclass(frozen=True, slots=True)
class OpInfo:
    names: str
    """The ops that it describes, with spaces between them. No op has two records."""
    support: Support = Support.NONE
    rules: Sequence[Rule] = ()
    """The first that fits decides. With none, a tested op compiles as it is."""
    _: KW_ONLY

    algebra: Algebra = COMPOSITE
    shape_check: ShapeCheck | None = None
    """What TensorFlow's kernel demands of its inputs' shapes, and XLA's does not."""

    # For inference.
    evaluation: Evaluation = Evaluation.NEVER
    bounds: Callable[[Node, Inputs, int], Bounds | None] | None = None
    """The range of an integer output, by its port, if nothing overflows."""
    shapes: Callable[[Node, Inputs, tuple[Shape, ...]], tuple[Shape, ...]] | None = None
    """Adds what TensorFlow's shape function leaves out."""
    guesses_shapes: Condition | None = None
    """When those shapes may be wrong."""
    sizes: Callable[[Inputs, int], tuple[int, ...] | None] | None = None
    """The known elements of an output that is the dense shape of a sparse result."""
    reads_only_shapes: bool = False
    pads_its_result: bool = False
    """Its result's size depends on data, and XLA would pad it to a bound."""
    gives_batches: bool = False
    """Its results change size no more often than a feed does."""
    moves_freely: Condition | None = None
    """When XLA compiles a slice once for all beginnings, though its kernel asks for a constant."""

    # For clustering.
    random: bool = False
    stateless_draw: bool = False
    unseeded_draw: Draw | None = None
    """How a stateful draw is made in a cluster when it has no seed of its own."""
    idle_operand: Callable[[Builder, Node], Tensor] | None = None
    """For an update of a variable, a last input with which it changes nothing."""
    heavy: bool = False
    """Its work dwarfs the cost of calling a cluster."""
    reshapes: bool = False
    """It gives its input another shape or type, at next to no cost."""
    slower_on_cpu: Condition | None = None
    """When XLA's code clearly loses to TensorFlow's kernel. benchmarks/op_kinds.py measures it."""
    faster_on_cpu: Rule | None = None
    """A repair that is worth making for its speed alone, under either semantics."""
    convolves: bool = False
    blocks: bool = False
    """It may wait for another step, or for another device."""
    is_collective: bool = False
    receives: bool = False
    """Its result is dead when the sender's is."""
    calls_python: bool = False
    spares_variables: bool = False
    """It is stateful, but never touches a variable."""
    undoes_itself: bool = False
    scatters: bool = False
    """It changes only a part of its first input."""

    # For the report.
    flops: float | FlopCount = 1
    """A number is the operations for each element of its largest tensor."""
    sized_by_data: bool = False
    """Its result's shape would depend on data even if its inputs' shapes did not."""
