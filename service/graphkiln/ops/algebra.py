"""What XLA may do to an op together with its neighbours.

XLA's algebraic simplifier joins ops as if floats were real numbers, and its code generator
contracts a product and a sum into one rounding. Each op's record says which of those patterns it
can begin, and which it can complete. The clustering pass puts a fence where the two meet.
"""

from enum import Flag, auto
from typing import NamedTuple

from graphkiln.ir import attrs
from graphkiln.ir.graph import Node

ACCUMULATES = "_graphkiln_accumulates"


class Term(Flag):
    """What XLA can recognize a tensor as. The comments give what it does with one."""

    NONE = 0
    PRODUCT = auto()  # a*b + c is not rounded in between, and sqrt(a*a) is |a|.
    SCALED = auto()  # (a*c1)*c2 is a*(c1*c2), and (a*c)*broadcast(b) is a*broadcast(b*c).
    OFFSET = auto()  # (a+c1)+c2 is a+(c1+c2).
    QUOTIENT = auto()  # (a/b)/c is a/(b*c), and a/(b/c) is (a*c)/b.
    POWER = auto()  # log(exp(a)) is a, exp(a)*exp(b) is exp(a+b), and so for pow and the roots.
    NON_NEGATIVE = auto()  # a >= 0 is true, even of NaN or of an integer that has overflowed.
    MASK = auto()  # a * cast(flag) is select(flag, a, 0), which hides NaN and infinity.
    NARROW = auto()  # A 16-bit float that is widened again was never rounded.
    BROADCAST = auto()  # a / broadcast(b) is a * broadcast(1/b).
    OVERWRITTEN = auto()  # Once it is reshaped, it is updated in place even from its own elements.
    WRAPPED = auto()  # A narrow integer that is handed to a reduction never wrapped around.
    ANY = PRODUCT | SCALED | OFFSET | QUOTIENT | POWER | NON_NEGATIVE | MASK | NARROW


class Algebra(NamedTuple):
    gives: Term = Term.NONE
    takes: tuple[Term, ...] = (Term.NONE,)
    """For each input. The last stands for the rest."""
    passes: bool = False
    """It may vanish, or be moved aside, so that its readers see its inputs."""
    with_constant: Term = Term.NONE
    """What it also gives and takes when an operand is constant. Then it may vanish too: a*1."""
    in_all: Term = Term.NONE
    """What it takes only if all of its inputs are that."""


COMPOSITE = Algebra(Term.ANY, (Term.ANY,))
"""The default, which is safe whatever XLA makes the op of."""
OPAQUE = Algebra()
FORWARDS = Algebra(passes=True)
MOVES = Algebra(takes=(Term.OVERWRITTEN,), passes=True)
SPREADS = Algebra(Term.BROADCAST, MOVES.takes, passes=True)
OVERWRITES = Algebra(Term.OVERWRITTEN, passes=True)
SCATTERS = Algebra(Term.ANY | Term.OVERWRITTEN, (Term.ANY,))
SUM = Algebra(takes=(Term.PRODUCT,), with_constant=Term.OFFSET)
REDUCED_SUM = Algebra(takes=(Term.PRODUCT | Term.OVERWRITTEN | Term.WRAPPED,), passes=True)
REDUCED_PRODUCT = Algebra(Term.ANY, (Term.ANY | Term.WRAPPED,))
EXTREMUM = Algebra(takes=(Term.OVERWRITTEN | Term.WRAPPED,), passes=True)
MEAN = Algebra(Term.PRODUCT | Term.SCALED | Term.QUOTIENT, REDUCED_PRODUCT.takes)
PRODUCT = Algebra(
    Term.PRODUCT | Term.NON_NEGATIVE,
    (Term.MASK | Term.SCALED,),
    with_constant=Term.SCALED,
    in_all=Term.POWER,
)
QUOTIENT = Algebra(
    Term.PRODUCT | Term.QUOTIENT,
    (
        Term.QUOTIENT | Term.POWER | Term.MASK | Term.SCALED,
        Term.QUOTIENT | Term.POWER | Term.BROADCAST,
    ),
    with_constant=Term.SCALED,
)
GUARDED_QUOTIENT = Algebra(Term.ANY, (Term.ANY, Term.ANY | Term.BROADCAST))
EXPONENTIAL = Algebra(Term.POWER | Term.NON_NEGATIVE | Term.PRODUCT)
LOGARITHM = Algebra(takes=(Term.POWER,))
ROOT = Algebra(Term.POWER | Term.NON_NEGATIVE, (Term.PRODUCT | Term.POWER | Term.QUOTIENT,))
CLAMP = Algebra(Term.NON_NEGATIVE, (Term.NON_NEGATIVE,), passes=True)
CONTRACTION = Algebra(takes=(Term.MASK | Term.WRAPPED,))
"""A matrix product or a convolution. One that sums nothing is treated as COMPOSITE."""


BELOW = Algebra(takes=(Term.NON_NEGATIVE, Term.NONE))
"""a < b, or its negation."""
ABOVE = Algebra(takes=(Term.NONE, Term.NON_NEGATIVE))


def mark_as_accumulating(node: Node) -> None:
    """For a sum inside a contraction. TensorFlow's kernel does not round those products either."""
    node.attrs = {**node.attrs, ACCUMULATES: attrs.encode("bool", True)}
