"""Evaluate checked expressions with NumPy, for the compiler, `check` and sums over many rounds.

A variable's value is a scalar, or an array with an entry for each round. A condition is 0.0 or 1.0,
a date is in seconds since 1970, a blank number is NaN and blank text is None.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import repeat
from typing import Any

import numpy as np

from omm_dsl.compiler.expressions import exact
from omm_dsl.compiler.expressions.nodes import (
    CALENDAR_FIELDS,
    Node,
    Positions,
    Variable,
    inexact,
)
from omm_dsl.compiler.expressions.steps import EvaluationStep, steps_of
from omm_dsl.compiler.expressions.total_rounding import with_rounding_tolerance
from omm_dsl.tables.columns import Kind

Values = Mapping[Variable, Any]
SECONDS_PER_DAY = 86_400
# The rounding error that "snap" forgives, relative to 1 plus the size of its target.
SNAP_DISTANCE = 1e-12


def _choose(condition: Any, then: Any, otherwise: Any) -> Any:
    if isinstance(condition, np.ndarray):
        return np.where(condition != 0, then, otherwise)
    return then if condition else otherwise


def _bucket(x: Any, parts: float) -> Any:
    """Return which of `parts` equal parts of [0, 1] holds `x`, from 0, or NaN outside [0, 1]."""
    guess = np.floor(x * parts) if isinstance(x, np.ndarray) else x * parts // 1
    # The product can land on the wrong side of an edge (0.57 * 100), so compare with the edges.
    is_too_low = x >= (guess + 1) / parts
    is_too_high = x < guess / parts
    bucket = guess + is_too_low - is_too_high
    # The last bucket includes 1.
    bucket = bucket - (bucket >= parts)
    return _choose((x >= 0) & (x <= 1), bucket, np.nan)


def _argmax(*options: Any) -> Any:
    """Return the place of the first largest option, or NaN if an option is blank."""
    if np.ndarray not in map(type, options):
        return float(options.index(max(options))) if all(x == x for x in options) else np.nan
    table = np.array(np.broadcast_arrays(*options))
    return np.where(np.isnan(table).any(axis=0), np.nan, table.argmax(axis=0))


def _snap(x: Any, target: Any) -> Any:
    """Return `target` where `x` differs from it only by rounding error, and elsewhere `x`."""
    return _choose(np.abs(x - target) <= SNAP_DISTANCE * (1 + np.abs(target)), target, x)


def _calendar(field: str, seconds: Any) -> Any:
    """Return one of the `CALENDAR_FIELDS` of a date, or NaN for a blank one."""
    days = np.floor(seconds / SECONDS_PER_DAY)
    if field == "hour":
        return np.floor((seconds - days * SECONDS_PER_DAY) / 3600)
    if field == "weekday":
        # Monday is 0, and 1970 began on a Thursday.
        return (days + 3) % 7
    # NaN cannot be cast to an integer, so blanks are set to 0 here and restored in the result.
    nan_if_blank = 0 * days
    day = np.asarray(_choose(days == days, days, 0.0)).astype(np.int64).astype("M8[D]")
    month = day.astype("M8[M]")
    if field == "day":
        return (day - month).astype(float) + 1 + nan_if_blank
    months = month.astype(float) + nan_if_blank
    return months % 12 + 1 if field == "month" else months // 12 + 1970


def _locator(keys: Positions, kind: Kind) -> Callable[[Any], Any]:
    """Return a function that maps a value, or an array of them, to its place in `keys` or -1."""
    place_of = {inexact(key): float(at) for key, at in keys.items()}
    sorted_keys = np.array(sorted(place_of))
    sorted_places = np.array([place_of[key] for key in sorted_keys.tolist()])

    def locate(x: Any) -> Any:
        if not isinstance(x, np.ndarray):
            return place_of.get(x, -1.0)
        if kind is Kind.TEXT or not place_of:
            return np.fromiter(map(place_of.get, x.tolist(), repeat(-1.0)), float, len(x))
        at = np.minimum(np.searchsorted(sorted_keys, x), len(sorted_keys) - 1)
        return np.where(sorted_keys[at] == x, sorted_places[at], -1.0)

    return locate


def _pick(locate: Callable[[Any], Any], kind: Kind, selector: Any, *options: Any) -> Any:
    """Return the option at the selector's place, or a blank if the selector has no place."""
    place = locate(selector)
    blank = None if kind is Kind.TEXT else np.nan
    if not isinstance(place, np.ndarray):
        return options[int(place)] if place >= 0 else blank
    picked = np.full(place.shape, blank)
    # Counting finds the places in use sooner than `np.unique`.
    for at in np.flatnonzero(np.bincount(place[place >= 0].astype(int))):
        picked = np.where(place == at, options[at], picked)
    return picked


# Operators that take any number of operands, which are joined in pairs from the left.
_ASSOCIATIVE: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "and": operator.mul,
    "or": lambda a, b: a + b - a * b,
    "min": np.minimum,
    "max": np.maximum,
}
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "inverse": partial(np.divide, 1.0),
    "mod": np.mod,
    "pow": np.power,
    "lt": lambda a, b: (a < b) * 1.0,
    "le": lambda a, b: (a <= b) * 1.0,
    "eq": lambda a, b: (a == b) * 1.0,
    "ne": lambda a, b: (a != b) * 1.0,
    "not": lambda a: 1.0 - a,
    "if": _choose,
    "abs": abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "floor": np.floor,
    "round": np.round,
    "norm": lambda *xs: np.sqrt(sum(x * x for x in xs)),
    "bucket": _bucket,
    "argmax": _argmax,
    "snap": _snap,
    "square": lambda x: x * x,
    "lattice": exact.to_lattice,
    **{name: partial(_calendar, name) for name in CALENDAR_FIELDS},
}


def _quotient(dividend_count: int, *operands: Any) -> Any:
    """Divide the product of the first `dividend_count` operands by the product of the rest."""
    dividend = reduce(operator.mul, operands[:dividend_count]) if dividend_count else 1.0
    divisor = reduce(operator.mul, operands[dividend_count:])
    return np.divide(dividend, divisor)


def _function(step: EvaluationStep) -> Callable[..., Any]:
    """Return the function that executes a step, on arrays or on plain numbers."""
    node = step.node
    operation = step.operation
    if operation in _ASSOCIATIVE:
        join = _ASSOCIATIVE[operation]
        return join if len(step.operands) == 2 else lambda *xs: reduce(join, xs)
    if operation == "python":
        return step.detail
    if operation == "quotient":
        return partial(_quotient, step.detail)
    if operation == "remainder":
        return partial(exact.remainder, step.detail)
    if operation == "present":
        if node.args[0].kind is Kind.TEXT:
            return lambda x: np.not_equal(x, np.array(None)) * 1.0
        return lambda x: (x == x) * 1.0
    if operation in ("position", "member", "pick"):
        locate = _locator(node.value, node.args[0].kind)
        if operation == "pick":
            return partial(_pick, locate, node.kind)
        return locate if operation == "position" else lambda x: (locate(x) >= 0) * 1.0
    return _OPERATIONS[operation]


class Evaluator:
    """Several expressions as one straight-line program that computes shared parts once.

    Each node has a register. Calling the evaluator with the values of the variables returns the
    value of each expression. `width` is the number of registers, by which callers can judge memory.
    """

    def __init__(self, roots: Sequence[Node]) -> None:
        roots = with_rounding_tolerance(roots)
        steps = steps_of(roots)
        used = (part for step in steps for part in (step.node, *step.operands))
        register_of = {node: k for k, node in enumerate(dict.fromkeys([*roots, *used]))}
        self._initial_registers = [
            inexact(node.value) if node.constant else None for node in register_of
        ]
        self._inputs = [
            (register, node.value) for node, register in register_of.items() if node.op == "var"
        ]
        self._steps = [
            (register_of[step.node], _function(step), [register_of[arg] for arg in step.operands])
            for step in steps
        ]
        self._outputs = [register_of[root] for root in roots]
        self.width = len(register_of)

    def __call__(self, values: Values) -> list[Any]:
        if not self._outputs:
            return []
        registers = self._initial_registers.copy()
        for register, variable in self._inputs:
            registers[register] = values[variable]
        if self._steps:
            with np.errstate(all="ignore"):
                for register, operation, args in self._steps:
                    if len(args) == 2:
                        registers[register] = operation(registers[args[0]], registers[args[1]])
                    else:
                        registers[register] = operation(*[registers[arg] for arg in args])
        return [registers[register] for register in self._outputs]

    def matrix(self, values: Values, rows: int, out: np.ndarray | None = None) -> np.ndarray:
        """Return the numeric results as a matrix of shape `(expressions, rows)`, in `out` if given.

        `rows` is the number of rounds that the `values` hold.
        """
        results = self(values)
        matrix = np.empty((len(results), rows)) if out is None else out
        if rows == 1 and np.ndarray not in map(type, results):
            matrix[:, 0] = results
            return matrix
        for place, result in enumerate(results):
            matrix[place] = result
        return matrix


def evaluate(node: Node, values: Values) -> Any:
    return Evaluator([node])(values)[0]
