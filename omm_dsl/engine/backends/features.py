"""A player's features as a cvxpy variable, in units that solvers handle well."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from omm_dsl.compiler.expressions.nodes import Variable
from omm_dsl.compiler.expressions.ranges import Interval
from omm_dsl.compiler.lowering import scales


def per(expression: Any, unit: float) -> Any:
    return expression if unit == 1 else expression / unit


class Features:
    """The features are `origins + units * scaled`, and the solver sees only `scaled`."""

    def __init__(self, name: str, origins: np.ndarray, units: np.ndarray) -> None:
        self.origins, self.units = origins, units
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
        """Slopes on `scaled` that rank points alike. The constant's slope ranks nothing."""
        scaled = np.r_[0.0, (slopes * self.units)[1:]]
        return scaled / (abs(scaled).max() or 1.0)

    def level(self, place: int, value: Any) -> Any:
        """What `scaled` is at a place where the feature has some value."""
        start = self.origins[place]
        return per(value - start if start else value, self.units[place])

    def domain(
        self, first: int, variables: Sequence[Variable], simplices: list[list[int]]
    ) -> list[Any]:
        own = slice(first, first + len(variables))
        ends = np.array([(variable.low, variable.high) for variable in variables], float).T
        low, high = (ends - self.origins[own]) / self.units[own]
        point = self.scaled[own]
        return [point >= low, point <= high, *(cp.sum(point[places]) == 1 for places in simplices)]


def frames(ranges: Sequence[Interval]) -> tuple[np.ndarray, np.ndarray]:
    """An origin and a unit for each of some ranges."""
    origins = [float(scales.origin(ends)) for ends in ranges]
    return np.array(origins), np.array(list(map(scales.unit, ranges, origins)))
