"""Bounds for requirements with convex atoms: the range of a loss, and the regret of its points.

An *atom* is a `norm` or a `max` of means. It equals the largest inner product of those means with
a *point* of the unit ball, or of the simplex. The learner plays each round at one point, which
makes the loss linear, and moves the point by online gradient ascent.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from omm_dsl.compiler.elements import Atom, Instance
from omm_dsl.compiler.expressions import budget, nodes
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.expressions.ranges import Interval, Ranges
from omm_dsl.compiler.lowering.joint import Joint
from omm_dsl.errors import SpecError

# The diameters of the sets of points: the unit ball, and the simplex.
DIAMETERS = {"norm": 2.0, "max": math.sqrt(2)}


def enclose(instance: Instance, joint: Joint, support: Sequence[int], ranges: Ranges) -> Interval:
    """Return bounds on an instance's value, at all points and all actions of its `support`."""
    for atom in instance.atoms:
        if not math.isfinite(gradient_bound(atom, ranges)):
            fix = "Keep what it averages within bounds with `clip`, or narrow the domains."
            raise SpecError("this is not bounded over the declared domains", atom.span, fix)
    sign = instance.signs[0]
    if not instance.value.reads_any(Reads.FINITE_ACTION):
        support = support[:1]
    least = math.inf
    most = -math.inf
    for number in budget.paced(support, instance.value.span):
        low, high = ranges(nodes.scaled(sign, joint.fix(instance.affine, number)))
        for atom in instance.atoms:
            if joint.fix(atom.when, number) == nodes.FALSE:
                continue
            box = [ranges(joint.fix(argument, number)) for argument in atom.arguments]
            if atom.function == "norm":
                low -= _farthest_distance(box, 0.0)
                high += _farthest_distance(box, 0.0)
            else:
                low += min(interval[0] for interval in box)
                high += max(interval[1] for interval in box)
        least = min(least, low)
        most = max(most, high)
    return (least, most) if sign > 0 else (-most, -least)


def gradient_bound(atom: Atom, ranges: Ranges) -> float:
    """Return `R`, a bound on the length of the gradient that one round gives an atom's point.

    The gradient is the vector of the atom's arguments. A point of the simplex cannot move along
    (1, ..., 1), so for a "max" a multiple of that vector is subtracted first.
    """
    box = [ranges(argument) for argument in atom.arguments]
    if not all(math.isfinite(high - low) for low, high in box):
        return math.inf
    if atom.function != "max":
        return _farthest_distance(box, 0.0)
    return _farthest_distance(box, sum(low + high for low, high in box) / (2 * len(box)))


def regret_bound(diameter: Any, squares: Any) -> Any:
    """Return `D sqrt(2 J)`, the regret bound of gradient ascent with adaptive steps.

    `D` is the `diameter` of the set, and `J` is `squares`: see `ASCENT` in kernel/linearisation.py.
    """
    return diameter * np.sqrt(2 * squares)


def planned_regret(instance: Instance, joint: Joint, ranges: Ranges, rounds: int) -> float:
    """Return a bound on the total regret of an instance's points, if no outcome is late."""
    diameters = np.array([DIAMETERS[atom.function] for atom in instance.atoms])
    squares = rounds * np.array([gradient_bound(atom, ranges) ** 2 for atom in instance.atoms])
    # A round adds only to the atoms whose `when` its action passes. That bounds the sum of all the
    # atoms' squares, and the Cauchy-Schwarz inequality then bounds the sum of their regrets.
    by_action = np.zeros(len(joint))
    for atom, square in zip(instance.atoms, squares, strict=True):
        by_action[joint.where(atom.when)] += square
    separately = regret_bound(diameters, squares).sum()
    together = regret_bound(np.linalg.norm(diameters), by_action.max())
    return float(min(separately, together))


def _farthest_distance(box: Sequence[Interval], centre: float) -> float:
    """Return the largest distance from (centre, ..., centre) to a point of a box."""
    return math.hypot(*(max(high - centre, centre - low) for low, high in box))
