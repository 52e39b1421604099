"""Write a function of one real outcome `y` as a piecewise polynomial, in exact arithmetic.

The result is a sum of terms `c * (y - origin)^power * 1[y <= at]`, each of which becomes a feature
of the outcome. A polynomial here is numpy's array of coefficients, in powers of `y - origin`.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import polynomial as series

from omm_dsl.base import limits
from omm_dsl.compiler.expressions import budget, nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.expressions.ranges import Ranges
from omm_dsl.compiler.lowering import scales
from omm_dsl.tables.columns import Kind

# The most jumps that a `floor` or a `bucket` may have.
MOST_STEPS = 2000


class Cut(NamedTuple):
    """The event `y <= at`, or `y < at` if not closed. Cuts sort as their events nest."""

    at: Fraction
    closed: bool

    def __hash__(self) -> int:
        # A fraction's own hash takes a modular inverse.
        return hash((self.at.as_integer_ratio(), self.closed))


# The coefficient of `(y - origin)^power * 1[cut]`, by cut and power. The cut None always holds.
Powers = dict[tuple[Cut | None, int], Fraction]


class NotPiecewise(Exception):
    """Raised when a function is not a piecewise polynomial with fixed breakpoints."""

    def __init__(self, node: Node) -> None:
        self.node = node


def origin(y: Variable) -> Fraction:
    """Return the value that `y` is measured from. Powers of a `y` far from 0 would cancel badly."""
    return Fraction(scales.origin((y.low, y.high)))


def cut_powers(node: Node, y: Variable) -> Powers:
    """Return `node` as a sum of powers of `y` that are cut off at thresholds."""
    if threshold := _as_threshold(node, y):
        return threshold
    if not node.reads_only(Reads.CONTINUOUS_OUTCOME) or nodes.variables(node) != [y]:
        raise NotPiecewise(node)
    breakpoints = _breakpoints(node, y)
    middles = [(a + b) / 2 for a, b in itertools.pairwise(breakpoints)]
    between = [_polynomial_near(node, y, middle) for middle in budget.paced(middles, node.span)]
    # Each breakpoint and each open interval, as its polynomial and the cut at which it ends.
    pieces: list[tuple[Any, Cut | None]] = []
    for k, point in enumerate(breakpoints):
        value = _value_at(node, y, point)
        # A point joins a neighbour that agrees with it, so that only real jumps cost a piece.
        neighbours = between[max(k - 1, 0) : k + 1]
        agreeing = (p for p in neighbours if series.polyval(point - origin(y), p) == value)
        pieces.append((next(agreeing, _constant(value)), Cut(point, True)))
        if k < len(between):
            pieces.append((between[k], Cut(breakpoints[k + 1], False)))
    # The sum telescopes: each cut gets the polynomial before it, less the polynomial after it.
    steps = [(series.polysub(p, q), cut) for (p, cut), (q, _) in itertools.pairwise(pieces)]
    all_steps = [*steps, (pieces[-1][0], None)]
    return {(cut, power): c for p, cut in all_steps for power, c in enumerate(p) if c}


def _as_threshold(node: Node, y: Variable) -> Powers | None:
    """Return `cut_powers` of `y <= c`, of its like, or of a product of two such; else None.

    This is a fast path, since a grid of thresholds has thousands of them.
    """
    if node.op == "mul" and len(node.args) == 2:
        first, second = (_as_threshold(arg, y) for arg in node.args)
        return _multiply_steps(first, second) if first and second else None
    if node.op not in ("lt", "le"):
        return None
    left, right = (arg.value for arg in node.args)
    if left is not y and right is not y:
        return None
    at = right if left is y else left
    if not (type(at) is Fraction and y.low < at < y.high):
        return None
    if left is y:
        return {(Cut(at, node.op == "le"), 0): nodes.ONE.value}
    return {(Cut(at, node.op == "lt"), 0): nodes.MINUS_ONE.value, (None, 0): nodes.ONE.value}


def _multiply_steps(first: Powers, second: Powers) -> Powers:
    """Return the product of two step functions. Cuts are nested, so two multiply to the smaller."""
    coefficients: dict[Cut | None, Fraction] = defaultdict(Fraction)
    for ((one, _), a), ((other, _), b) in itertools.product(first.items(), second.items()):
        coefficients[min(one, other) if one and other else one or other] += a * b
    cuts = [*sorted(cut for cut in coefficients if cut), None]
    return {(cut, 0): coefficients[cut] for cut in cuts if coefficients[cut]}


def _constant(value: Any) -> Any:
    return np.array([value], dtype=object)


def _value_at(node: Node, y: Variable, point: Fraction) -> Fraction:
    value = nodes.substitute(node, {y: point}, Reads.CONTINUOUS_OUTCOME)
    if not value.constant or isinstance(value.value, float):
        raise NotPiecewise(node)
    return value.value


def _polynomial_near(node: Node, y: Variable, point: Fraction) -> Any:
    """Return the polynomial that equals `node` around a point that is not a breakpoint."""
    op = node.op
    args = node.args
    budget.spend(4 * len(args), node.span)
    if op == "var":
        return np.array([origin(y), Fraction(1)], dtype=object)
    if node.constant or node.kind is Kind.BOOL or op in ("floor", "bucket", "argmax"):
        return _constant(_value_at(node, y, point))
    if op in ("if", "pick"):
        selector = nodes.const(_value_at(args[0], y, point))
        return _polynomial_near(nodes.make(op, selector, *args[1:], value=node.value), y, point)
    parts = [_polynomial_near(arg, y, point) for arg in args]
    if op == "pow" and len(parts[1]) == 1 and parts[1][0] in range(1, limits.DEGREE + 1):
        op = "mul"
        parts = [parts[0]] * int(parts[1][0])
    if op in ("add", "mul"):
        result = reduce(series.polyadd if op == "add" else series.polymul, parts)
        if len(result) <= limits.DEGREE + 1:
            return result
    elif op in ("min", "max", "abs"):
        options = [parts[0], -parts[0]] if op == "abs" else parts
        choose = min if op == "min" else max
        return choose(options, key=lambda p: series.polyval(point - origin(y), p))
    elif all(len(part) == 1 for part in parts):
        return _constant(_value_at(node, y, point))
    raise NotPiecewise(node)


def _breakpoints(node: Node, y: Variable) -> list[Fraction]:
    """Return the ends of `y`'s interval and the values where `node` may change form, in order."""
    if not node.args:
        return [y.low, y.high]
    inner = sorted(set().union(*(_breakpoints(arg, y) for arg in node.args)))
    # Between two breakpoints of the arguments, every argument may cross every other.
    crossings = len(node.args) ** 2 if node.op in ("min", "max", "argmax") else 0
    budget.foresee(len(inner) * crossings, node.span)
    breakpoints = set(inner)
    for low, high in budget.paced([*itertools.pairwise(inner)], node.span):
        for switch in _switches(node, y, (low + high) / 2):
            roots = (origin(y) + root for root in _roots(switch))
            breakpoints.update(root for root in roots if low < root < high)
    return sorted(breakpoints)


def _switches(node: Node, y: Variable, point: Fraction) -> list[Any]:
    """Return polynomials, valid around `point`, at whose roots `node` may change its form."""
    if node.op in ("min", "max", "argmax", "lt", "le", "eq", "ne"):
        budget.spend(3 * len(node.args) ** 2, node.span)
        parts = [_polynomial_near(arg, y, point) for arg in node.args]
        return [series.polysub(p, q) for p, q in itertools.combinations(parts, 2)]
    if node.op == "abs":
        levels = [Fraction(0)]
    elif node.op == "member":
        levels = list(node.value)
    elif node.op in ("floor", "bucket"):
        parts_in_one = node.args[1].value if node.op == "bucket" else 1
        low, high = (end * parts_in_one for end in Ranges()(node.args[0]))
        if not high - low <= MOST_STEPS:
            raise NotPiecewise(node)
        levels = [Fraction(k) / parts_in_one for k in range(math.floor(low), math.ceil(high) + 1)]
    else:
        return []
    budget.spend(6 * len(levels), node.span)
    inside = _polynomial_near(node.args[0], y, point)
    return [series.polysub(inside, _constant(level)) for level in levels]


def _roots(polynomial: Any) -> list[Fraction]:
    """Return the real roots. They are exact for a linear polynomial, and otherwise rounded."""
    if len(polynomial) < 2:
        return []
    if len(polynomial) == 2:
        return [Fraction(-polynomial[0]) / polynomial[1]]
    roots = series.polyroots(polynomial.astype(float))
    real = (root.real for root in roots if abs(root.imag) < 1e-9)
    return [Fraction(root).limit_denominator(10**12) for root in real]
