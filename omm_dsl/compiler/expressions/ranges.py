"""Bound an expression by interval arithmetic, and find its curvature by the rules of composition.

The rules are those of disciplined convex programming, as in cvxpy. The two analyses need each
other: the sign of a factor decides the curvature of a product, and a convex function on a simplex
is largest at a vertex.

An interval is a pair `(low, high)`. Its ends may be arrays, to bound an expression over many boxes
at once. An expression that may be undefined gets the interval `(-inf, inf)`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from enum import Flag
from functools import partial, reduce
from operator import and_
from typing import Any

import numpy as np

from omm_dsl.compiler.expressions import exact
from omm_dsl.compiler.expressions.nodes import (
    CONDITIONS,
    Node,
    Reads,
    Variable,
    const,
    make,
    scaled,
    subexpressions,
    summands,
    variables,
)
from omm_dsl.tables.columns import Kind

Interval = tuple[Any, Any]
# Narrower intervals than the declared domains, for some variables.
Box = Mapping[Variable, Interval]
UNBOUNDED = (-np.inf, np.inf)
CALENDAR = {"year": (1, 9999), "month": (1, 12), "day": (1, 31), "weekday": (0, 6), "hour": (0, 23)}


def interval_product(a: Interval, b: Interval) -> Interval:
    """Return the product of two intervals, in which `0 * inf` counts as 0."""
    corners = [a[0] * b[0], a[0] * b[1], a[1] * b[0], a[1] * b[1]]
    # The sum is a quick test that every corner is a scalar and none is NaN.
    total = corners[0] + corners[1] + corners[2] + corners[3]
    if isinstance(total, float) and total == total:
        return min(corners), max(corners)
    # Here and below, `[()]` turns an array with no axes into a scalar.
    corners = [np.where(np.isnan(corner), 0.0, corner)[()] for corner in corners]
    return reduce(np.minimum, corners), reduce(np.maximum, corners)


def _magnitude(x: Interval) -> Interval:
    """Return the interval of `abs(x)`."""
    return np.maximum(np.maximum(x[0], -x[1]), 0.0), np.maximum(-x[0], x[1])


def _where_defined(defined: Any, x: Interval) -> Interval:
    """Return `x` where `defined` holds, and elsewhere the unbounded interval."""
    return np.where(defined, x[0], -np.inf)[()], np.where(defined, x[1], np.inf)[()]


def _inverse(x: Interval) -> Interval:
    return _where_defined((x[0] > 0) | (x[1] < 0), (np.divide(1, x[1]), np.divide(1, x[0])))


def _power(x: Interval, exponent: Interval, exponent_node: Node) -> Interval:
    if not exponent_node.constant:
        low, high = interval_product(exponent, (np.log(x[0]), np.log(x[1])))
        return _where_defined(x[0] > 0, (np.exp(low), np.exp(high)))
    k = exponent[0]
    base = _magnitude(x) if k % 2 == 0 else x
    is_defined = (k % 1 == 0) | (x[0] >= 0)
    ends = _where_defined(is_defined, (np.power(base[0], abs(k)), np.power(base[1], abs(k))))
    return ends if k >= 0 else _inverse(ends)


def _comparison(op: str, a: Interval, b: Interval) -> Interval:
    """Return a comparison's interval: whether it surely holds, and whether it may, as 0 or 1."""
    if op == "lt":
        return (a[1] < b[0]) * 1.0, (a[0] < b[1]) * 1.0
    if op == "le":
        return (a[1] <= b[0]) * 1.0, (a[0] <= b[1]) * 1.0
    surely = ((a[0] == b[1]) & (a[1] == b[0])) * 1.0
    maybe = ((a[0] <= b[1]) & (b[0] <= a[1])) * 1.0
    return (surely, maybe) if op == "eq" else (1 - maybe, 1 - surely)


def _hull(parts: list[Interval]) -> Interval:
    """Return the smallest interval that contains all of these."""
    lows, highs = zip(*parts, strict=True)
    return reduce(np.minimum, lows), reduce(np.maximum, highs)


def _widened_for_cancellation(total: Interval, terms: list[Interval]) -> Interval:
    """Return the interval of a sum, widened by its rounding error where that is not negligible."""
    ends = []
    width = total[1] - total[0]
    for side, outwards in enumerate((-1, 1)):
        error = 2.0**-48 * sum(abs(term[side]) for term in terms)
        matters = error > 1e-12 * (abs(total[side]) + width)
        ends.append(total[side] + outwards * np.where(matters, error, 0.0)[()])
    return ends[0], ends[1]


def _conditional(test: Interval, then: Interval, otherwise: Interval) -> Interval:
    """Return the interval of the branch that the test surely selects, or else the hull of both."""
    either = _hull([then, otherwise])
    ends = []
    for side in (0, 1):
        unless_true = np.where(test[1] < 1, otherwise[side], either[side])
        ends.append(np.where(test[0] > 0, then[side], unless_true)[()])
    return ends[0], ends[1]


def _enclose(node: Node, args: list[Interval]) -> Interval:
    """Return the interval of a node's operator, given the interval of each argument."""
    op = node.op
    x = args[0]
    lows, highs = zip(*args, strict=True)
    match op:
        case "add":
            return sum(lows), sum(highs)
        case "mul" if len(args) == 2 and node.args[0] == node.args[1]:
            return interval_product(_magnitude(x), _magnitude(x))
        case "mul":
            return reduce(interval_product, args)
        case "inverse":
            return _inverse(x)
        case "pow":
            return _power(x, args[1], node.args[1])
        case "mod":
            return _where_defined((lows[1] > 0) | (highs[1] < 0), _hull([(0.0, 0.0), args[1]]))
        case "lt" | "le" | "eq" | "ne" if node.args[0].kind is not Kind.TEXT:
            return _comparison(op, x, args[1])
        case "not":
            return 1 - x[1], 1 - x[0]
        case "min" | "and":
            return reduce(np.minimum, lows), reduce(np.minimum, highs)
        case "max" | "or":
            return reduce(np.maximum, lows), reduce(np.maximum, highs)
        case "if":
            return _conditional(x, args[1], args[2])
        case "pick":
            return _hull(args[1:])
        case "abs":
            return _magnitude(x)
        case "norm":
            sizes = [_magnitude(arg) for arg in args]
            return np.sqrt(sum(s[0] ** 2 for s in sizes)), np.sqrt(sum(s[1] ** 2 for s in sizes))
        case "exp" | "floor" | "round":
            return getattr(np, op)(x[0]), getattr(np, op)(x[1])
        case "sqrt" | "log":
            return _where_defined(x[0] >= 0, (getattr(np, op)(x[0]), getattr(np, op)(x[1])))
        case "snap":
            return x[0] - 1e-12 * (1 + abs(x[0])), x[1] + 1e-12 * (1 + abs(x[1]))
        case "bucket":
            return 0.0, highs[1] - 1
        case "argmax":
            return 0.0, len(args) - 1.0
        case "position":
            return -1.0, len(node.value) - 1.0
    if op not in CONDITIONS and op not in CALENDAR:
        raise NotImplementedError(f"the operator {op!r} has no range")
    low, high = CALENDAR.get(op, (0, 1))
    return float(low), float(high)


class Ranges:
    """A function from an expression to an interval that holds all its values. It caches results.

    Variables range over their declared domains, or over their intervals in `box`. If
    `uses_simplices` is false, the variables of a simplex range over [0, 1] independently.
    """

    def __init__(self, box: Box | None = None, uses_simplices: bool = True) -> None:
        self._box = box or {}
        self._uses_simplices = uses_simplices
        self._cache: dict[Node, Interval] = {}
        self._simplex_cache: dict[Node, bool] = {}

    def __call__(self, node: Node) -> Interval:
        if (interval := self._cache.get(node)) is None:
            with np.errstate(all="ignore"):
                interval = self._cache[node] = self._compute(node)
        return interval

    def _compute(self, node: Node) -> Interval:
        if node.kind is Kind.TEXT:
            return UNBOUNDED
        if node.constant:
            if node.value != node.value:
                return UNBOUNDED
            value = float(node.value)
            return value, value
        if node.op == "var":
            return self._box.get(node.value) or (float(node.value.low), float(node.value.high))
        if node.op == "apply":
            return node.value.low, node.value.high
        enclose = self._widened if node.op in exact.JUMPS else self
        low, high = _enclose(node, [enclose(arg) for arg in node.args])
        if denominator := exact.lattice_denominator(node):
            low, high = (exact.to_lattice(end, denominator) for end in (low, high))
        elif node.op == "add" and (lattice := exact.exactness(node)) and not lattice.in_floats:
            # A round computes this sum in fractions, whereas these ends were added in floats.
            low, high = _widened_for_cancellation((low, high), [self(arg) for arg in node.args])
        if node.op in ("add", "norm") and self._uses_simplices and node.reads_any(Reads.CONTINUOUS):
            least, most = self._on_simplex(node)
            low = np.maximum(low, least)[()]
            high = np.minimum(high, most)[()]
            low = np.minimum(low, high)[()]
        # A blank lies in no interval, so the operands' intervals do not decide the comparison.
        if node.op in ("lt", "le", "eq", "ne") and may_be_blank(node):
            return 0.0, 1.0
        if isinstance(low, float) and low <= high:
            return float(low), float(high)
        return _where_defined(low <= high, (low, high))

    def _widened(self, node: Node) -> Interval:
        """Return a node's interval, widened by rounding error if it is exact but on no lattice.

        A round compares such a value as a fraction, which may lie just outside the interval.
        """
        low, high = self(node)
        lattice = exact.exactness(node)
        if not lattice or lattice.denominator or not exact.is_computed(node):
            return low, high
        ends = (end for part in subexpressions(node) for end in self(part))
        largest = reduce(np.maximum, (np.where(np.isfinite(end), abs(end), 0.0) for end in ends))
        return low - 1e-12 * largest, high + 1e-12 * largest

    def _reads_simplex(self, node: Node) -> bool:
        if node not in self._simplex_cache:
            self._simplex_cache[node] = any(variable.simplex for variable in variables(node))
        return self._simplex_cache[node]

    def _on_simplex(self, node: Node) -> Interval:
        """Bound a sum or a norm, using that the variables of a simplex add up to 1.

        The result is unbounded unless each term reads at most one variable of the simplex.
        """
        if node.op == "norm":
            squares = (make("pow", arg, const(2)) for arg in node.args)
            return 0.0, np.sqrt(self(make("add", *squares))[1])
        # If only one argument reads a simplex, its own interval has used the simplex already.
        if sum(map(self._reads_simplex, node.args)) < 2:
            return UNBOUNDED
        shares = [variable for variable in variables(node) if variable.simplex]
        if len(shares) < 2 or any(share in self._box for share in shares):
            return UNBOUNDED
        # Only the first simplex is used.
        in_simplex = {share for share in shares if share.simplex == shares[0].simplex}
        terms_of: dict[Variable | None, list[Node]] = defaultdict(list)
        for factor, term in summands(node):
            read = in_simplex.intersection(variables(term))
            if len(read) > 1:
                return UNBOUNDED
            terms_of[next(iter(read), None)].append(scaled(factor, term))
        return self._at_vertices(terms_of, reads_all=len(in_simplex) >= shares[0].simplex_size)

    def _at_vertices(
        self, terms_of: dict[Variable | None, list[Node]], reads_all: bool
    ) -> Interval:
        """Bound a separable sum on a simplex by its values at the vertices.

        A convex sum is largest at a vertex, and a concave one is least at a vertex. `terms_of` has
        the terms that read each variable of the simplex, and under None the terms that read none.
        `reads_all` says whether every variable of the simplex has terms.
        """
        # The sum with every variable at 0, and the change in it when one variable rises to 1.
        base = self(make("add", *terms_of.pop(None, [])))
        changes = []
        shape = Curvature.AFFINE
        for share, terms in terms_of.items():
            assert share
            term = make("add", *terms)
            shape &= curvature(term, partial(_reads, share), self)
            at_zero = Ranges({**self._box, share: (0.0, 0.0)})(term)
            at_one = Ranges({**self._box, share: (1.0, 1.0)})(term)
            base = base[0] + at_zero[0], base[1] + at_zero[1]
            changes.append((at_one[0] - at_zero[0], at_one[1] - at_zero[1]))
        if not reads_all:
            changes.append((0.0, 0.0))
        least, most = _hull(changes)
        # A term that is undefined somewhere gives NaN here, which `fmax` and `fmin` discard.
        low = np.fmax(base[0] + least, -np.inf) if Curvature.CONCAVE in shape else -np.inf
        high = np.fmin(base[1] + most, np.inf) if Curvature.CONVEX in shape else np.inf
        return _where_defined(np.isfinite(base[0] + base[1]), (low, high))

    def bounded(self, node: Node) -> bool:
        """Whether both ends of a node's interval are finite. Text counts as bounded."""
        return node.kind is Kind.TEXT or bool(np.isfinite(self(node)).all())


def _reads(variable: Variable, node: Node) -> bool:
    return variable in variables(node)


def may_be_blank(node: Node) -> bool:
    """Whether an expression reads an `optional` variable."""
    return any(part.op == "var" and part.value.optional for part in subexpressions(node))


class Curvature(Flag):
    """An expression's proved curvature. AFFINE is both CONVEX and CONCAVE, so `&` gives a sum's."""

    UNKNOWN = 0
    CONVEX = 1
    CONCAVE = 2
    AFFINE = 3

    def negated(self) -> Curvature:
        """Return the curvature of the expression with its sign changed."""
        swap = {Curvature.CONVEX: Curvature.CONCAVE, Curvature.CONCAVE: Curvature.CONVEX}
        return swap.get(self, self)


def curvature(node: Node, varies: Callable[[Node], bool], ranges: Ranges) -> Curvature:
    """Return the curvature of `node`. A subexpression counts as a constant unless it `varies`."""
    if node.op == "var" or not varies(node):
        return Curvature.AFFINE
    arg_shapes = [curvature(arg, varies, ranges) for arg in node.args]
    shared = reduce(and_, arg_shapes)
    match node.op:
        case "add":
            return shared
        case "mul":
            return _of_product(node, arg_shapes, varies, ranges)
        case "max" | "exp":
            return shared & Curvature.CONVEX
        case "min" | "log" | "sqrt":
            return shared & Curvature.CONCAVE
        case "abs" | "norm":
            pairs = zip(node.args, arg_shapes, strict=True)
            return reduce(and_, (_of_magnitude(arg, shape, ranges) for arg, shape in pairs))
        case "inverse":
            return _of_power(node.args[0], -1, arg_shapes[0], ranges)
        case "pow" if node.args[1].constant:
            return _of_power(node.args[0], node.args[1].value, arg_shapes[0], ranges)
    return Curvature.UNKNOWN


def _of_product(
    node: Node, arg_shapes: list[Curvature], varies: Callable[[Node], bool], ranges: Ranges
) -> Curvature:
    """Return the curvature of a product, which is known only if a single factor varies."""
    varying = [shape for arg, shape in zip(node.args, arg_shapes, strict=True) if varies(arg)]
    if len(varying) > 1:
        return Curvature.UNKNOWN
    shape = varying[0]
    for low, high in (ranges(arg) for arg in node.args if not varies(arg)):
        if np.any(low < 0):
            # A factor that may have either sign preserves only an affine shape.
            shape = shape.negated() if np.all(high <= 0) else shape & shape.negated()
    return shape


def _of_magnitude(argument: Node, shape: Curvature, ranges: Ranges) -> Curvature:
    """Return the curvature of `f(argument)`, for a convex `f` that grows with `abs(argument)`."""
    convex = shape is Curvature.AFFINE or (
        shape is Curvature.CONVEX and np.all(ranges(argument)[0] >= 0)
    )
    return Curvature.CONVEX if convex else Curvature.UNKNOWN


def _of_power(base: Node, exponent: float, shape: Curvature, ranges: Ranges) -> Curvature:
    """Return the curvature of `base ^ exponent`, where the base has the curvature `shape`."""
    if exponent > 0 and exponent % 2 == 0:
        return _of_magnitude(base, shape, ranges)
    if np.any(ranges(base)[0] < 0):
        return Curvature.UNKNOWN
    if exponent >= 1:
        return shape & Curvature.CONVEX
    return shape & Curvature.CONCAVE if exponent > 0 else shape.negated() & Curvature.CONVEX
