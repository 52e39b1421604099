"""A Python function inside an expression. All that the compiler knows of it is its range."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.compiler.expressions.nodes import inexact
from omm_dsl.compiler.expressions.values import present
from omm_dsl.errors import DataError
from omm_dsl.tables.columns import Kind

# Arithmetic may leave a value this share of the range outside it.
ROUNDING = 1e-12


class FunctionError(DataError):
    """A Python function of the spec raised, or gave what it must not. No other row would do."""


class Argument(NamedTuple):
    """How some operands make one argument: a single value, or an array of this `shape`."""

    kind: Kind
    is_whole: bool
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Opaque:
    """Calling it applies `function` to one round's operands, or to each round of a block."""

    name: str
    function: Callable[..., Any] | None
    low: float
    high: float
    arguments: tuple[Argument, ...]

    def __hash__(self) -> int:
        return hash(self.name)

    def __call__(self, *operands: Any) -> Any:
        if not any(isinstance(operand, np.ndarray) and operand.ndim for operand in operands):
            return self._once(operands)
        columns = (column.tolist() for column in np.broadcast_arrays(*operands))
        return np.array([self._once(row) for row in zip(*columns, strict=True)], float)

    def exactly(self, *operands: Any) -> Fraction:
        """Its value at constants. Without the function any will do, since nothing can run."""
        value = self._once(tuple(map(inexact, operands))) if self.function else self.low
        return Fraction(repr(value))

    def _once(self, operands: tuple[Any, ...]) -> float:
        assert self.function
        left, given = iter(operands), []
        for kind, is_whole, shape in self.arguments:
            own = [present(x, kind, is_whole) for x in islice(left, int(np.prod(shape)))]
            given.append(np.reshape(own, shape) if shape else own[0])
        try:
            value = self.function(*given)
        except Exception as error:
            raise FunctionError(f"{self._call(given)} raised {error!r}.") from error
        value = value[()] if isinstance(value, np.ndarray) else value
        leeway = ROUNDING * (self.high - self.low)
        is_number = isinstance(value, Real | np.bool_)
        if not (is_number and self.low - leeway <= float(value) <= self.high + leeway):
            raise FunctionError(
                f"{self._call(given)} gave {_short(value)}, which is outside its range "
                f"[{self.low:g}, {self.high:g}].\nWiden its `range`, or clip what it returns."
            )
        return min(max(float(value), self.low), self.high)

    def _call(self, given: list[Any]) -> str:
        return f"the function {self.name}({', '.join(map(_short, given))})"


def _short(value: object) -> str:
    text = " ".join((repr(value) if isinstance(value, str) else str(value)).split())
    return text if len(text) <= 40 else f"{text[:37]}..."
