"""Exact rational arithmetic at the speed of floats, so that `0.1 + 0.2 == 0.3` holds on a grid.

Constants, members of finite sets and integers such as `t` are *exact*: each stands for a known
fraction. Arithmetic on them must give the float nearest to the true fraction.

A *lattice* is the set of multiples of `1 / denominator`. Most arithmetic on exact values stays on
a lattice whose spacing is far above the error of floats. There the result is computed in floats and
then rounded to the lattice, which removes its error. `InFractions` computes the rest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import CALENDAR_FIELDS, CONDITIONS, Node, Variable
from omm_dsl.tables.columns import Kind

ARITHMETIC = {"add", "mul", "inverse", "mod", "pow"}
# These return one of their operands, up to its sign, so they add no error.
CHOICES = {"abs", "min", "max", "if", "pick"}
# These are discontinuous: a small error in an operand can make a large error in the result.
JUMPS = {"lt", "le", "eq", "ne", "floor"}
# These always give an integer.
WHOLE = {*CONDITIONS, *CALENDAR_FIELDS, "floor", "round", "bucket", "argmax", "position"}

# The size that is assumed of an unbounded integer. Beyond it, results have the error of floats.
LARGEST_WHOLE = 2.0**32
# A power with a larger exponent is computed in fractions.
HIGHEST_POWER = 64
# A fraction that grows longer than this is replaced by a float, to bound the work of a round.
MOST_BITS = 10_000
# Adding this and subtracting it again rounds a float to an integer, in an array or alone.
ROUNDER = 1.5 * 2.0**52


class Exactness(NamedTuple):
    """What is known of an exact expression, whatever the values of its variables.

    - Its value is a multiple of `1 / denominator`. The denominator is 0 if it lies on no lattice
      whose points floats can tell apart.
    - `size` bounds its absolute value.
    - `in_floats` says whether floats can compute it from its operands. If not, it needs fractions.
    """

    denominator: int
    size: float
    in_floats: bool = True


def exactness(node: Node) -> Exactness | None:
    """Return a node's `Exactness`, or None if it is not exact.

    It is not exact if it varies with a real number or a rounded constant, or may be irrational.
    """
    if node.exactness is False:
        node.exactness = _infer_exactness(node)
    return node.exactness


def lattice_denominator(node: Node) -> int:
    """Return the denominator of the lattice to which a node's float must be rounded, or 0."""
    lattice = exactness(node) if node.op in ARITHMETIC else None
    # Floats hold the multiples of a power of two without error.
    if not lattice or _is_power_of_two(lattice.denominator):
        return 0
    return lattice.denominator


def to_lattice(x: Any, denominator: float) -> Any:
    """Round `x` to the nearest multiple of `1 / denominator`."""
    return (x * denominator + ROUNDER - ROUNDER) / denominator


def remainder(denominator: float, x: Any, divisor: Any) -> Any:
    """Return `x % divisor` for two multiples of `1 / denominator`, computed in integers."""
    whole_x = to_lattice(x * denominator, 1.0)
    whole_divisor = to_lattice(divisor * denominator, 1.0)
    return np.mod(whole_x, whole_divisor) / denominator


def is_computed(node: Node) -> bool:
    """Whether a node is the result of arithmetic, or a choice among such results."""
    return node.op in ARITHMETIC or (
        node.op in CHOICES and any(map(is_computed, _value_operands(node)))
    )


def _is_power_of_two(denominator: int) -> bool:
    return denominator & (denominator - 1) == 0


def _value_operands(node: Node) -> Sequence[Node]:
    """Return a node's arguments, without the selector of an "if" or a "pick"."""
    return node.args[1:] if node.op in ("if", "pick") else node.args


def _on_lattice(denominator: int, size: float, roundings: float = 1) -> Exactness:
    """Describe multiples of `1 / denominator` whose floats have been rounded `roundings` times.

    If the error is not well below half the lattice's spacing, the result asks for fractions.
    """
    largest_numerator = 2.0**53 if _is_power_of_two(denominator) else 2.0**49 / roundings
    fits = 0 < denominator < largest_numerator and size * denominator < largest_numerator
    return Exactness(denominator if fits else 0, size, fits)


def _of_values(values: Sequence[Any]) -> Exactness:
    """Return the exactness of a value that is one of these fractions."""
    denominator = 1
    size = 0.0
    for value in values:
        if denominator < 2**53:
            denominator = math.lcm(denominator, value.denominator)
        size = max(size, abs(value.numerator / value.denominator))
    return _on_lattice(denominator, size)._replace(in_floats=True)


@lru_cache(maxsize=4096)
def _of_variable(variable: Variable) -> Exactness | None:
    if not variable.values:
        return Exactness(1, LARGEST_WHOLE) if variable.whole else None
    if any(map(nodes.looks_rounded, variable.values)):
        return None
    return _of_values(variable.values)


def _infer_exactness(node: Node) -> Exactness | None:
    op = node.op
    if node.kind in (Kind.TEXT, Kind.DATE):
        return None
    if node.constant:
        is_exact = isinstance(node.value, Fraction) and not nodes.is_rounded(node)
        return _of_values([node.value]) if is_exact else None
    if op == "var":
        return _of_variable(node.value)
    if op in ARITHMETIC or op in CHOICES or op in JUMPS:
        operands = _of_operands(node)
        if operands:
            return _of_operation(node, operands)
    return _of_integer(node) if op in WHOLE else None


def _of_operands(node: Node) -> list[Exactness] | None:
    """Return the exactness of each operand, or None unless all of them are exact."""
    operands = []
    for operand in _value_operands(node):
        lattice = exactness(operand)
        if not lattice:
            return None
        operands.append(lattice)
    return operands


def _of_operation(node: Node, operands: list[Exactness]) -> Exactness | None:
    """Return the exactness of an operation, given that of each of its operands."""
    op = node.op
    common_denominator = math.lcm(*(operand.denominator for operand in operands))
    sizes = [operand.size for operand in operands]
    largest = max(sizes)
    if op in CHOICES:
        return _on_lattice(common_denominator, largest)._replace(in_floats=True)
    if op in JUMPS:
        share_a_lattice = _on_lattice(common_denominator, largest).in_floats
        floats_decide = share_a_lattice or not any(map(is_computed, node.args))
        size = largest + 1 if op == "floor" else 1
        return _on_lattice(1, size)._replace(in_floats=floats_decide)
    if op == "add":
        return _on_lattice(common_denominator, sum(sizes), len(operands))
    if op == "mod":
        return _on_lattice(common_denominator, largest)._replace(size=sizes[1])
    if op == "pow":
        return _of_power(node.args[1], *operands)
    if op == "inverse" or any(arg.op == "inverse" for arg in node.args):
        return Exactness(0, math.inf, _is_one_division(node))
    # Only a product is left.
    denominator = math.prod(operand.denominator for operand in operands)
    return _on_lattice(denominator, math.prod(sizes), len(operands))


def _of_integer(node: Node) -> Exactness:
    """Return the exactness of an operator in `WHOLE`, which holds whatever its operands are."""
    if node.op in ("floor", "round"):
        return Exactness(1, LARGEST_WHOLE)
    if node.op == "position":
        return Exactness(1, len(node.value))
    if node.op == "bucket":
        return Exactness(1, float(node.args[1].value))
    if node.op in CONDITIONS:
        return Exactness(1, 1)
    # A calendar field is at most the year 9999, and an "argmax" is a place among its arguments.
    return Exactness(1, max(9999, len(node.args)))


def _of_power(exponent_node: Node, base: Exactness, exponent: Exactness) -> Exactness | None:
    if exponent.denominator != 1:
        return None
    if not (exponent_node.constant and 0 <= exponent_node.value <= HIGHEST_POWER):
        return Exactness(0, math.inf, False)
    times = int(exponent_node.value)
    return _on_lattice(base.denominator**times, math.prod([base.size] * times), times + 1)


def _is_one_division(node: Node) -> bool:
    """Whether a quotient is one division of integers that floats hold exactly, as `1 / t` is.

    Floats round a single division correctly, so it needs no fractions.
    """
    size = 1.0
    for factor in node.args:
        is_divisor = node.op == "mul" and factor.op == "inverse"
        lattice = exactness(factor.args[0] if is_divisor else factor)
        if not lattice or not lattice.denominator:
            return False
        if lattice.denominator != 1 and not factor.constant:
            return False
        size *= max(lattice.size, 1) * lattice.denominator
    return size < 2**53


class InFractions:
    """A function that computes an exact node in fractions, and returns the nearest float.

    It takes the floats of the `operands`, which are the outermost subexpressions whose fractions
    can be recovered from their floats, or which are not exact. Results are cached.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        # For each operand: if it is over a finite set on no lattice, the fraction of each float.
        self._fractions: dict[Node, dict[float, Any]] = {}
        self._collect_operands(node, set())
        self.operands = list(self._fractions)
        self._cached = lru_cache(maxsize=1 << 14)(self._compute)

    def _collect_operands(self, node: Node, visited: set[Node]) -> None:
        for arg in node.args:
            if arg.constant or arg in visited:
                continue
            visited.add(arg)
            lattice = exactness(arg)
            if not lattice or lattice.denominator:
                self._fractions[arg] = {}
            elif arg.args:
                self._collect_operands(arg, visited)
            else:
                self._fractions[arg] = {float(value): value for value in arg.value.values}

    def __call__(self, *operands: Any) -> Any:
        if not any(isinstance(x, np.ndarray) and x.ndim for x in operands):
            return self._cached(*(x.item() if isinstance(x, np.ndarray) else x for x in operands))
        arrays = np.broadcast_arrays(*operands)
        results = map(self._cached, *(array.ravel().tolist() for array in arrays))
        return np.fromiter(results, float, arrays[0].size).reshape(arrays[0].shape)

    def _compute(self, *floats: Any) -> float:
        pairs = zip(self.operands, floats, strict=True)
        values = {operand: self._recover(operand, x) for operand, x in pairs}
        return _as_float(self._evaluate(self._node, values))

    def _recover(self, operand: Node, x: Any) -> Any:
        """Return the fraction that an operand's float stands for, or else the float itself."""
        lattice = exactness(operand)
        if lattice and lattice.denominator and math.isfinite(x):
            return Fraction(round(x * lattice.denominator), lattice.denominator)
        return self._fractions[operand].get(x, x)

    def _evaluate(self, node: Node, values: dict[Node, Any]) -> Any:
        """Return a node's value. `values` holds the operands, and gains each node computed."""
        if node.constant:
            return node.value
        if node in values:
            return values[node]
        first = self._evaluate(node.args[0], values)
        if node.op == "if":
            value = self._evaluate(node.args[1 if first else 2], values)
        elif node.op == "pick":
            place = node.value.get(first)
            value = math.nan if place is None else self._evaluate(node.args[1 + place], values)
        else:
            value = _operate(node.op, [self._evaluate(arg, values) for arg in node.args])
        values[node] = value
        return value


def _operate(op: str, values: list[Any]) -> Any:
    """Apply an operator to fractions. Where Python would raise, return a float such as NaN."""
    if op in CHOICES and any(value != value for value in values):
        return math.nan
    try:
        result = nodes.ON_CONSTANTS[op](*values)
    except OverflowError:
        first = _as_float(values[0])
        last = _as_float(values[-1])
        with np.errstate(all="ignore"):
            return float(np.power(first, last)) if op == "pow" else math.inf
    except (ValueError, ZeroDivisionError):
        return math.inf if op == "pow" else math.nan
    if isinstance(result, float):
        return result
    return Fraction(result) if nodes.bits(result) <= MOST_BITS else _as_float(result)


def _as_float(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf
