"""The strategy sets of the learner and the adversary, with best responses and checks.

None of this relies on a backend, so it can verify what one returns. A best response over a curved
set does use Clarabel. `GameShape` in
kernel/arrays.py describes the adversary's set.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from omm_dsl.compiler.expressions.evaluate import Evaluator, Values
from omm_dsl.compiler.lowering.form import Subgame
from omm_dsl.engine.backends.feasibility import ActionConstraints
from omm_dsl.kernel import jit
from omm_dsl.kernel.arrays import Scratch
from omm_dsl.kernel.best_response import CASE, MASS, PackedGame, best_response
from omm_dsl.kernel.jit import Packed
from omm_dsl.kernel.packing import new_scratch, pack_game_shape
from omm_dsl.kernel.restricted_game import new_adversary_program, solve_restricted_game

if TYPE_CHECKING:
    from omm_dsl.engine.backends.convex_sets import ConvexSets

MOST_CORNERS = 4096


class StrategySets:
    """The two players' strategy sets in one subgame.

    It holds working memory, so each learner and each analysis has its own. The restricted game of a
    search among responses is `over_points`, and also has memory for its `adversary_program`.
    """

    def __init__(self, subgame: Subgame, over_points: bool = False) -> None:
        self.subgame = subgame
        self.shape = subgame.cached(pack_game_shape)
        self.adversary_program = None
        if over_points:
            self.adversary_program = Packed(new_adversary_program(self.shape, self.scratch))
        self._centre: np.ndarray | None = None
        actions = subgame.actions
        self._derived_features = Evaluator(actions.derived_features)
        self.constraints = ActionConstraints(subgame)
        self._low = np.array([variable.low for variable in actions.continuous], float)
        self._high = np.array([variable.high for variable in actions.continuous], float)

    @cached_property
    def scratch(self) -> Scratch:
        return new_scratch(self.subgame)

    @cached_property
    def packed(self) -> PackedGame:
        return Packed((self.shape, self.scratch))

    @cached_property
    def solve_restricted_game(self) -> Callable[[], bool]:
        """The compiled solver of the restricted game, bound to the game in `scratch`."""
        arguments = self.packed, self.adversary_program
        return partial(jit.specialised(solve_restricted_game, *arguments), *arguments)

    @cached_property
    def _compiled_best_response(self) -> Callable[[PackedGame], float]:
        return jit.specialised(best_response, self.packed)

    @cached_property
    def convex_sets(self) -> ConvexSets:
        from omm_dsl.engine.backends.convex_sets import ConvexSets

        return ConvexSets(self.subgame, self.shape)

    @cached_property
    def corners(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The features and joint case of every extreme outcome, if there are few enough."""
        outcomes = self.subgame.outcomes
        if outcomes.is_curved or outcomes.is_smooth or outcomes.degree > 1:
            return None
        box = self.box_corners()
        edges = self.shape.edges
        cases = range(len(outcomes.joint) * outcomes.pieces)
        if box is None or len(box) * len(cases) > MOST_CORNERS:
            return None
        points = [
            (c, edges[c % outcomes.pieces + end])
            for c in cases
            for end in range(outcomes.degree + 1)
        ]
        rows = [np.r_[1.0, corner, self.point_features(*p)] for p in points for corner in box]
        return np.array(rows), np.repeat([case // outcomes.pieces for case, _ in points], len(box))

    def box_corners(self) -> np.ndarray | None:
        """The corners of the box and simplices of the linear outcomes, if there are few enough."""
        shape = self.shape
        place = 0
        factors: list[Any] = []
        while place < len(shape.low):
            width = shape.simplex_end[place] - place
            factors.append(
                np.eye(width) if width > 0 else [[shape.low[place]], [shape.high[place]]]
            )
            place += max(width, 1)
        if math.prod(map(len, factors)) > MOST_CORNERS:
            return None
        return np.array([np.concatenate([[], *choice]) for choice in itertools.product(*factors)])

    def point_features(self, case: int, point: float) -> np.ndarray:
        """The moments of an outcome that is surely in this `case`, with the real value `point`."""
        first, last, power = self.shape.moments.T
        return ((first <= case) & (case <= last)) * point**power

    def slopes(self, pairs: np.ndarray, phi: np.ndarray) -> np.ndarray:
        """`phi @ matrix`: a strategy's loss as a linear function of the outcome's features."""
        subgame = self.subgame
        return np.bincount(
            subgame.pair_outcome, pairs * phi[subgame.pair_action], subgame.outcomes.size
        )

    def costs(self, pairs: np.ndarray, psi: np.ndarray) -> np.ndarray:
        """`matrix @ psi`: the loss against an outcome, as a linear function of `phi`."""
        subgame = self.subgame
        return np.bincount(
            subgame.pair_action, pairs * psi[subgame.pair_outcome], subgame.actions.size
        )

    def best_response(
        self, slopes: np.ndarray, possible: np.ndarray, context: Values
    ) -> np.ndarray:
        """Return the `psi` of the adversary's strategy that makes `slopes @ psi` largest.

        Its distribution over the pieces is left in `scratch.pieces`.
        """
        self.scratch.slopes[:] = slopes
        self.scratch.possible[:] = possible
        self._compiled_best_response(self.packed)
        psi = self.scratch.best_response.copy()
        if self.subgame.outcomes.is_curved:
            convex = slice(1, 1 + len(self.subgame.outcomes.convex_features))
            psi[convex] = self.convex_sets.best_outcome(slopes[convex], context)
        return psi

    def centre(self, possible: np.ndarray, context: Values) -> np.ndarray:
        """The `psi` of an outcome that is spread evenly over its whole set."""
        outcomes = self.subgame.outcomes
        if self._centre is None or outcomes.is_curved or outcomes.joint.allowed:
            self._centre = self._find_centre(possible, context)
        return self._centre

    def _find_centre(self, possible: np.ndarray, context: Values) -> np.ndarray:
        outcomes = self.subgame.outcomes
        shape = self.shape
        convex = (shape.low + shape.high) / 2
        for places in outcomes.simplices:
            convex[places] = 1 / len(places)
        if outcomes.is_curved:
            axes = np.eye(len(outcomes.convex_features))
            ends = [self.convex_sets.best_outcome(axis, context) for axis in (*axes, *-axes)]
            convex = np.mean(ends, axis=0)
        widths = np.diff(shape.edges) if outcomes.scalar else np.ones(1)
        masses = np.outer(possible, widths + 1e-300).ravel()
        middles = np.tile((shape.edges[:-1] + shape.edges[1:]) / 2, len(possible))
        moments = masses / masses.sum() * middles ** np.arange(outcomes.degree + 1)[:, None]
        running = np.c_[np.zeros(len(moments)), moments.cumsum(axis=1)]
        first, last, power = shape.moments.T
        return np.r_[1.0, convex, running[power, last + 1] - running[power, first]]

    def is_inside(self, least: np.ndarray, most: np.ndarray) -> bool:
        """Whether the action's `where` holds, given the range of each `left - right` in it."""
        return self.constraints.hold(least, most)

    def spread(self, psi: np.ndarray) -> np.ndarray:
        """Return the last best response `psi`, with each piece's mass spread evenly over the piece.

        A best response may gather that mass at one point, which no smooth outcome can do.
        """
        outcomes = self.subgame.outcomes
        first, last, power = self.shape.moments.T
        if not (outcomes.is_smooth and outcomes.degree):
            return psi
        pieces = self.scratch.pieces
        edges = self.shape.edges
        # Gauss's rule averages each power exactly, and has no trouble with a piece of no width.
        points, weights = np.polynomial.legendre.leggauss(outcomes.degree)
        points = edges[:-1, None] + np.diff(edges)[:, None] * (points + 1) / 2
        means = np.array([points**k @ weights / 2 for k in range(outcomes.degree + 1)])
        inside = (first[:, None] <= pieces[CASE]) & (pieces[CASE] <= last[:, None])
        return np.r_[psi[: -len(power)], (inside * means[power]) @ pieces[MASS]]

    def clean(self, strategy: Any, allowed: np.ndarray, context: Values) -> np.ndarray:
        """Return the `phi` of a backend's `strategy`, after mending a solver's rounding.

        A strategy that cannot be made playable is a ValueError.
        """
        actions = self.subgame.actions
        values = np.array(strategy, float)
        if (
            values.shape != (actions.finite_count + len(self._low),)
            or not np.isfinite(values).all()
        ):
            raise ValueError("its strategy has the wrong length or is not finite")
        lottery = values[: actions.finite_count]
        point = values[actions.finite_count :]
        if actions.finite_count:
            lottery[:] = _distribution(lottery * allowed)
        point[:] = np.clip(point, self._low, self._high)
        for places in actions.simplices:
            point[places] = _distribution(point[places])
        if actions.constraints:
            point[:] = self.constraints.within_caps(point, context)
            excesses = self.constraints.excesses(point, context)
            if not self.constraints.hold(excesses, excesses):
                raise ValueError("its action is outside the `where`")
        known = {**context, **dict(zip(actions.continuous, point.tolist(), strict=True))}
        return np.concatenate([[1.0], values, self._derived_features(known)])


def _distribution(weights: np.ndarray) -> np.ndarray:
    """Some weights as a probability distribution."""
    if not weights.max() > 0:
        raise ValueError("its lottery has no mass")
    # Interior-point solvers leave a tiny probability on every action, which must never be drawn.
    weights = np.where(weights > 1e-9 * weights.max(), weights, 0.0)
    return weights / weights.sum()
