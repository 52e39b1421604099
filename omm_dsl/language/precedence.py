"""How tightly each kind of expression binds. The parser, printer and builder must agree on it."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

from omm_dsl.errors import Span
from omm_dsl.language import tree


class Level(IntEnum):
    CONDITIONAL = 0
    OR = 1
    AND = 2
    NOT = 3
    COMPARISON = 4
    RANGE = 5
    SUM = 6
    PRODUCT = 7
    SIGN = 8
    POWER = 9
    ATOM = 10


_CHAINS = {
    "or": Level.OR,
    "and": Level.AND,
    **dict.fromkeys("+-", Level.SUM),
    **dict.fromkeys("*/%", Level.PRODUCT),
}


def level(node: tree.Expr) -> Level:
    match node:
        case tree.Conditional():
            return Level.CONDITIONAL
        case tree.Chain():
            return _CHAINS[node.operators[0]]
        case tree.Unary():
            return Level.NOT if node.operator == "not" else Level.SIGN
        case tree.Comparison():
            return Level.COMPARISON
        case tree.Range():
            return Level.RANGE
        case tree.Power():
            return Level.POWER
    return Level.ATOM


def chain(operands: Sequence[tree.Expr], operators: Sequence[str], span: Span | None) -> tree.Chain:
    """Join operands, so that `(a + b) + c` and `a + b + c` are one tree."""
    first, *rest = operands
    if isinstance(first, tree.Chain) and level(first) == _CHAINS[operators[0]]:
        return tree.Chain((*first.operands, *rest), (*first.operators, *operators), span=span)
    return tree.Chain(tuple(operands), tuple(operators), span=span)
