"""How far from the mean of an outcome the nearest legal action can be, in each variable."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from omm_dsl.compiler.expressions.nodes import Variable

MOST_PROGRAMS = 1_500
# Points this many times as far as the closest count as neighbours.
REACH = 1.5


def offset_in_domain(variable: Variable, low: float, high: float) -> tuple[float, float]:
    """The ends of `nearest - mean` for a variable with no `where`, given the ends of the mean."""
    members = np.sort(variable.column.values or [0.0])
    half_gap = float(np.diff(members).max(initial=0.0)) / 2
    return min(variable.column.high - high, -half_gap), max(variable.column.low - low, half_gap)


def offsets_among(
    points: np.ndarray, ends: np.ndarray, simplices: Sequence[Sequence[int]]
) -> np.ndarray | None:
    """The same for some `points`, one to a row, where the means have `ends` and `simplices`.

    The means that are nearest to a point are nearer to it than to its neighbours. Over those, each
    end is a linear program, and points whose surroundings are alike share it.
    """
    from scipy.optimize import linprog
    from scipy.spatial import KDTree

    tree, (low, high) = KDTree(points), ends.T
    gap = tree.query(points, 2)[0][:, 1].max()
    sums = np.array([np.isin(np.arange(len(ends)), own) for own in simplices]).reshape(
        -1, len(ends)
    )
    cells = {}
    for point, near in zip(points, tree.query_ball_point(points, REACH * gap), strict=True):
        # A bound that is far away is left out, which can only widen the cell.
        limits = np.array([low - point, high - point])
        limits = np.where(limits * [[-1], [1]] < gap / 2, limits, [[-np.inf], [np.inf]])
        cell = points[np.sort(near)] - point, limits, 1 - sums @ point
        cells[tuple((part.round(12) + 0.0).tobytes() for part in cell)] = cell
        if 2 * len(cells) * len(ends) > MOST_PROGRAMS:
            return None
    found = np.zeros((len(ends), 2))
    for steps, limits, totals in cells.values():
        halfway = (steps**2).sum(axis=1) / 2
        for k, side in np.ndindex(found.shape):
            sign = 2 * side - 1
            best = linprog(sign * np.eye(len(ends))[k], steps, halfway, sums, totals, limits.T)
            if best.status == 0:
                found[k, side] = max(found[k, side], -best.fun)
            elif best.status != 2:
                return None
    return found * [-1, 1]
