"""Turn expressions into a straight-line program, which NumPy and the kernel both execute.

Every choice that can change the last bit of a result is made here, so that the two agree.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from omm_dsl.compiler.expressions import exact
from omm_dsl.compiler.expressions.nodes import Node, const, subexpressions


class EvaluationStep(NamedTuple):
    """One `operation` on some `operands`, which gives the value of a `node`.

    The operation is the node's own operator, or one of these:

    - "square" multiplies its operand by itself.
    - "quotient" divides the product of its first `detail` operands by that of the rest.
    - "lattice" rounds its first operand to a multiple of `1 / second`, as `exact.py` explains.
    - "remainder" is "mod" for operands that are multiples of `1 / detail`.
    - "python" calls `detail`, which is a user's function or arithmetic in fractions.
    """

    node: Node
    operation: str
    operands: Sequence[Node]
    detail: Any = None


def steps_of(roots: Sequence[Node], known: Container[Node] = ()) -> list[EvaluationStep]:
    """Return the steps that compute `roots`, in order. Nodes in `known` are not computed again."""
    # Working backwards finds the nodes that are needed: a step may bypass its node's arguments.
    backwards: list[EvaluationStep] = []
    needed = set(roots)
    for node in reversed([*subexpressions(*roots)]):
        if node.args and node in needed and node not in known:
            if denominator := exact.lattice_denominator(node):
                backwards.append(EvaluationStep(node, "lattice", (node, const(denominator))))
            step = _step(node)
            backwards.append(step)
            needed.update(step.operands)
    return backwards[::-1]


def _step(node: Node) -> EvaluationStep:
    """Return the step that computes one node, before any rounding to a lattice."""
    exactness = exact.exactness(node)
    if exactness and not exactness.in_floats:
        fractions = exact.InFractions(node)
        return EvaluationStep(node, "python", fractions.operands, fractions)
    if node.op == "apply":
        return EvaluationStep(node, "python", node.args, node.value)
    if node.op == "mod" and (denominator := exact.lattice_denominator(node)):
        return EvaluationStep(node, "remainder", node.args, float(denominator))
    if node.op == "pow" and node.args[1] == const(2):
        return EvaluationStep(node, "square", node.args[:1])
    if node.op == "mul":
        return _product(node)
    return EvaluationStep(node, node.op, node.args)


def _product(node: Node) -> EvaluationStep:
    """Return the step for a product. An inverse becomes a division, since `49 * (1 / 49) < 1`."""
    dividends: list[Node] = []
    divisors: list[Node] = []
    for arg in node.args:
        if arg.op == "inverse":
            divisors.append(arg.args[0])
        elif isinstance(arg.value, Fraction) and 1 < arg.value.denominator < 2**53:
            if arg.value.numerator != 1:
                dividends.append(const(arg.value.numerator))
            divisors.append(const(arg.value.denominator))
        else:
            dividends.append(arg)
    if divisors:
        return EvaluationStep(node, "quotient", [*dividends, *divisors], len(dividends))
    return EvaluationStep(node, "mul", node.args)
