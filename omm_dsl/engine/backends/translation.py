"""A player's features as cvxpy variables, and checked expressions as cvxpy expressions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from operator import mul
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from omm_dsl.compiler.expressions.evaluate import Evaluator, Values, evaluate
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.expressions.ranges import Interval, Ranges
from omm_dsl.compiler.lowering import scales
from omm_dsl.errors import SpecError

LARGEST_EXPONENT = 700
# cvxpy writes a power as a fraction with a denominator up to this.
LARGEST_DEGREE = 1024
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda *xs: sum(xs[1:], xs[0]),
    "mul": lambda *xs: reduce(mul, xs),
}
# Each function, and the power of `s` that comes out when its arguments are multiplied by `s`.
_HOMOGENEOUS: dict[str, tuple[Callable[..., Any], float]] = {
    "inverse": (cp.inv_pos, -1),
    "min": (cp.minimum, 1),
    "max": (cp.maximum, 1),
    "abs": (cp.abs, 1),
    "sqrt": (cp.sqrt, 0.5),
    "norm": (lambda *xs: cp.norm(cp.hstack(xs)), 1),
}


def per(expression: Any, unit: float) -> Any:
    """An expression divided by its `unit`."""
    return expression if unit == 1 else expression / unit


class Features:
    """A player's features as a cvxpy variable, rescaled to numbers near 1.

    The features are `origins + units * scaled`, and the solver sees only `scaled`.
    """

    def __init__(self, name: str, origins: np.ndarray, units: np.ndarray) -> None:
        self.origins = origins
        self.units = units
        is_plain = not origins.any() and (units == 1).all()
        self.scaled = cp.Variable(len(units), name=name if is_plain else f"scaled_{name}")
        self.whole = self.scaled if is_plain else origins + cp.multiply(units, self.scaled)

    @cached_property
    def basis(self) -> sparse.csr_array:
        """The map from `scaled` to the features, given that both start with a constant 1."""
        first = sparse.eye_array(1, len(self.units))
        return sparse.csr_array(
            sparse.diags_array(self.units) + sparse.csr_array(self.origins[:, None]) @ first
        )

    def unscaled(self, values: np.ndarray) -> np.ndarray:
        return self.origins + self.units * values

    def direction(self, slopes: np.ndarray) -> np.ndarray:
        """Slopes on `scaled` with the same optimum as `slopes` on the features, and of size 1."""
        scaled = np.r_[0.0, (slopes * self.units)[1:]]
        return scaled / (abs(scaled).max() or 1.0)

    def level(self, place: int, value: Any) -> Any:
        """The value of `scaled[place]` at which that feature is `value`."""
        start = self.origins[place]
        return per(value - start if start else value, self.units[place])

    def domain(
        self, first: int, variables: Sequence[Variable], simplices: list[list[int]]
    ) -> list[Any]:
        """The constraints that keep some variables in their intervals and simplices."""
        span = slice(first, first + len(variables))
        ends = np.array([(variable.low, variable.high) for variable in variables], float).T
        low, high = (ends - self.origins[span]) / self.units[span]
        point = self.scaled[span]
        return [point >= low, point <= high, *(cp.sum(point[places]) == 1 for places in simplices)]


def frames(ranges: Sequence[Interval]) -> tuple[np.ndarray, np.ndarray]:
    """An origin and a unit for each of some ranges."""
    origins = [float(scales.origin(ends)) for ends in ranges]
    return np.array(origins), np.array(list(map(scales.unit, ranges, origins)))


def _curved(op: str, args: list[Any], ranges: list[Interval]) -> Any:
    """A nonlinear function of `args`, rescaled so that the cones inside it hold numbers near 1."""
    x = args[0]
    ends = ranges[0]
    if op == "exp":
        is_far = math.log(scales.ORDINARY_FACTOR) < abs(ends[1]) < LARGEST_EXPONENT
        return math.exp(ends[1]) * cp.exp(x - ends[1]) if is_far else cp.exp(x)
    if op == "log":
        unit = scales.unit(ends)
        return cp.log(x) if unit == 1 else cp.log(x / unit) + math.log(unit)
    if op == "pow" and args[1] == 2 and x.is_affine() and (start := scales.origin(ends)):
        centred = _curved(op, [x - start, 2], [(ends[0] - start, ends[1] - start)])
        return centred + 2 * start * x - start**2
    if op == "pow":
        unit = scales.unit(ends)
        degree = args[1]
        value = cp.power(per(x, unit), degree)
    else:
        unit = scales.unit((np.min(ranges), np.max(ranges)))
        function, degree = _HOMOGENEOUS[op]
        value = function(*(per(arg, unit) for arg in args))
    return value if unit == 1 else unit**degree * value


class Translator:
    """Translates expressions in one player's continuous variables.

    What reads only the context becomes a parameter, or a constant if `context` is given.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        point: Any,
        ranges: Ranges,
        context: Values | None = None,
    ) -> None:
        self._variables = {variable: point[k] for k, variable in enumerate(variables)}
        self._ranges = ranges
        self._context = context
        self._parameters: dict[Node, cp.Parameter] = {}
        self._evaluator: Evaluator | None = None

    def __call__(self, node: Node) -> Any:
        if node.constant:
            return float(node.value)
        if node.reads_only(Reads.CONTEXT):
            return self.known(node)
        if node.op == "var":
            return self._variables[node.value]
        if node.op == "mul":
            # A product of two parameters would make cvxpy compile again in every round.
            known = tuple(arg for arg in node.args if arg.reads_only(Reads.CONTEXT))
            if len(known) > 1:
                factor = self.known(Node("mul", known, node.kind, None, node.span))
                return reduce(mul, (self(arg) for arg in node.args if arg not in known), factor)
        args = [self(arg) for arg in node.args]
        if node.op == "pow" and not 1 / LARGEST_DEGREE <= abs(args[1] or 1) <= LARGEST_DEGREE:
            fix = f"Use an exponent of a size between 1/{LARGEST_DEGREE} and {LARGEST_DEGREE}."
            raise SpecError("cvxpy cannot work with this power", node.span, fix)
        if node.op in ("pow", "abs") and not args[0].is_affine() and args[0].is_convex():
            # The declared domain shows that this is not negative, which cvxpy cannot see.
            args[0] = cp.pos(args[0])
        if node.op in _ARITHMETIC:
            return _ARITHMETIC[node.op](*args)
        return _curved(node.op, args, [self._ranges(arg) for arg in node.args])

    def known(self, node: Node) -> Any:
        """An expression that reads only the context."""
        if self._context is not None:
            return float(evaluate(node, self._context))
        if node not in self._parameters:
            low, high = self._ranges(node)
            self._parameters[node] = cp.Parameter(
                nonneg=bool(low >= 0), nonpos=bool(low < 0 and high <= 0)
            )
        return self._parameters[node]

    def constraint(self, test: Node, player: Reads) -> Any:
        unit = scales.constraint_unit(test, player, self._ranges)
        left, right = (cp.Expression.cast_to_const(per(self(side), unit)) for side in test.args)
        return left == right if test.op == "eq" else left <= right

    @property
    def parameters(self) -> list[cp.Parameter]:
        return list(self._parameters.values())

    def values(self, context: Values) -> np.ndarray:
        """The parameters' values in a context. A blank is 0, since no open coordinate reads it."""
        self._evaluator = self._evaluator or Evaluator(list(self._parameters))
        return np.nan_to_num(np.array(self._evaluator(context), float))
