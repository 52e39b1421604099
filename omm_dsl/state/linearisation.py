"""The points of the convex functions of means, as components of a state.

`engine/linearisation.py` explains the points. Each has several *entries*, which lie side by side in
one array for all points.
"""

from __future__ import annotations

import numpy as np

from omm_dsl.engine.linearisation import OBJECTIVE, Points
from omm_dsl.engine.rules.rule import Saved, restore_array
from omm_dsl.kernel.linearisation import ASCENT

# The least possible value of each field of a point's `ASCENT` record.
LEAST = {"squares": 0, "earned": -np.inf, "rounds": 0, "waiting": 0}


def capture_points(points: Points, of_objective: bool) -> Saved:
    """Return the component for the points of the objective, or for those of the requirements."""
    numbers = _point_numbers(points, of_objective)
    if not len(numbers):
        return Saved()
    entries = _entries(points.starts, numbers)
    arrays = {name: points.ascents[name][numbers] for name in ASCENT.names or ()}
    arrays["sizes"] = np.diff(points.starts)[numbers]
    arrays["points"] = points.points[entries]
    arrays["sums"] = points.sums[entries]
    if not of_objective:
        arrays["coordinates"] = points.coordinates[numbers]
    return Saved(arrays=arrays)


def restore_points(points: Points, saved: Saved, of_objective: bool) -> None:
    """Load what `capture_points` gave. Its coordinates must have been given today's numbers."""
    numbers = _point_numbers(points, of_objective)
    if not len(numbers):
        return
    sizes = saved.arrays["sizes"]
    coordinates = np.full(len(sizes), OBJECTIVE) if of_objective else saved.arrays["coordinates"]
    order = np.argsort(coordinates, kind="stable")
    is_alike = np.array_equal(coordinates[order], points.coordinates[numbers])
    if not (is_alike and np.array_equal(sizes[order], np.diff(points.starts)[numbers])):
        raise ValueError("its points do not fit its spec")

    for name, least in LEAST.items():
        points.ascents[name][numbers] = _checked(saved.arrays[name], len(sizes), least)[order]
    saved_entries = _entries(np.r_[0, np.cumsum(sizes)], order)
    entries = _entries(points.starts, numbers)
    points.points[entries] = _checked(saved.arrays["points"], len(entries), -np.inf)[saved_entries]
    points.sums[entries] = _checked(saved.arrays["sums"], len(entries), -np.inf)[saved_entries]
    if not points.are_possible():
        raise ValueError("one of its points is outside its set")


def _point_numbers(points: Points, of_objective: bool) -> np.ndarray:
    """Return the numbers of the objective's or the requirements' points, ordered by coordinate."""
    order = np.argsort(points.coordinates, kind="stable")
    return order[(points.coordinates[order] == OBJECTIVE) == of_objective]


def _entries(starts: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return the places of all the entries of some points. Point k's begin at `starts[k]`."""
    sizes = np.diff(starts)[numbers]
    starts_in_result = np.cumsum(sizes) - sizes
    return np.arange(sizes.sum()) + np.repeat(starts[numbers] - starts_in_result, sizes)


def _checked(saved: np.ndarray, size: int, least: float) -> np.ndarray:
    copy = np.zeros(size)
    restore_array(copy, saved, "points", least)
    return copy
