"""Check a continuous action against its `where`, which a solver keeps only up to its tolerance.

A *cap* is a constraint that reads a `total`, such as a budget that is being spent. Misses of a cap
would add up over the rounds, so the action is moved until it keeps every cap exactly.
"""

from __future__ import annotations

import numpy as np

from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.evaluate import Evaluator, Values
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.expressions.total_rounding import reads_total, rounding_error
from omm_dsl.compiler.lowering import scales
from omm_dsl.compiler.lowering.form import Subgame
from omm_dsl.compiler.lowering.joint import excess

# A solver may miss a constraint by this share of the constraint's own unit.
FEASIBILITY = 1e-7
# The step of a finite difference, as a share of a variable's range.
DIFFERENCE_STEP = 1e-6
MOST_STEPS = 30


class ActionConstraints:
    """The constraints on a subgame's continuous actions, each as `left - right <= 0` or `== 0`."""

    def __init__(self, subgame: Subgame) -> None:
        actions = subgame.actions
        tests = actions.constraints
        self._variables = actions.continuous
        self._excesses = Evaluator([excess(test) for test in tests])
        self._errors = Evaluator([rounding_error(excess(test)) for test in tests])
        units = [scales.constraint_unit(x, Reads.CONTINUOUS_ACTION, subgame.ranges) for x in tests]
        self._tolerances = FEASIBILITY * np.array(units)
        self._is_equality = np.array([test.op == "eq" for test in tests], bool)
        self._is_cap = np.array([reads_total(test) for test in tests], bool)
        self.has_caps = bool(self._is_cap.any())
        self._low = np.array([variable.low for variable in self._variables], float)
        self._high = np.array([variable.high for variable in self._variables], float)
        read = set(nodes.variables(*tests))
        self._sums = np.zeros((len(actions.simplices), len(self._variables)))
        for row, places in enumerate(actions.simplices):
            self._sums[row, places] = 1.0
        self._can_move = np.array(
            [not v.values and (v in read or bool(v.simplex)) for v in self._variables], bool
        )

    def hold(self, least: np.ndarray, most: np.ndarray) -> bool:
        """Whether all hold up to the tolerance, given the range of each `left - right`."""
        misses = np.where(self._is_equality, np.maximum(most, -least), most)
        return bool((misses <= self._tolerances).all())

    def excesses(self, point: np.ndarray, context: Values) -> np.ndarray:
        """Each constraint's `left - right` at a point."""
        return np.array(self._excesses(self._values(point, context)), float)

    def within_caps(self, point: np.ndarray, context: Values) -> np.ndarray:
        """Return a point next to this one that passes no cap, not even by a solver's tolerance.

        This is the relaxation method of Motzkin and Schoenberg: it reflects the point in the
        inequalities that it breaks, until it breaks none. If there is no such point, that is a
        ValueError.
        """
        if not self.has_caps:
            return point
        errors = np.array(self._errors(self._values(point, context)), float)
        # Caps are aimed at from just inside, so that no way of adding up the actions passes them.
        margins = np.where(self._is_cap, errors, 0.0)
        is_active = np.zeros(len(margins), bool)
        excesses = self.excesses(point, context)
        for _ in range(MOST_STEPS):
            misses = np.where(self._is_equality, 0.0, np.maximum(excesses + margins, 0.0))
            if not (misses[self._is_cap].any() or misses[is_active].any()):
                break
            is_active |= misses > 0
            rows = is_active | self._is_equality
            slopes = self._slopes(point, context, excesses)
            moved = self._moved(point, slopes[rows], -2 * misses[rows])
            if np.array_equal(moved, point):
                break
            point = moved
            excesses = self.excesses(point, context)
        if (excesses > errors)[self._is_cap & ~self._is_equality].any():
            raise ValueError("its action passes a cap")
        return point

    def _values(self, point: np.ndarray, context: Values) -> Values:
        return {**context, **dict(zip(self._variables, point, strict=True))}

    def _slopes(self, point: np.ndarray, context: Values, excesses: np.ndarray) -> np.ndarray:
        """The gradient of each constraint, by differences towards the middle of the domain."""
        middle = (self._low + self._high) / 2
        steps = DIFFERENCE_STEP * (self._high - self._low) * np.where(point > middle, -1.0, 1.0)
        nearby = point[:, None] + np.diag(steps)
        changes = self._excesses.matrix(self._values(nearby, context), len(point))
        return (changes - excesses[:, None]) / np.where(steps == 0, np.inf, steps)

    def _moved(self, point: np.ndarray, slopes: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """The point after the shortest step that makes these changes, and keeps to its domain."""
        matrix = np.vstack([slopes, self._sums])
        wanted = np.concatenate([changes, 1 - self._sums @ point])
        is_free = self._can_move.copy()
        while is_free.any():
            step = np.zeros(len(point))
            step[is_free] = np.linalg.lstsq(matrix[:, is_free], wanted)[0]
            is_stuck = ((point <= self._low) & (step < 0)) | ((point >= self._high) & (step > 0))
            if not is_stuck.any():
                return np.clip(point + step, self._low, self._high)
            is_free &= ~is_stuck
        return point
