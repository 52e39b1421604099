"""The players' strategy sets as cvxpy constraints, and linear optimisation over each."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, lru_cache
from math import comb
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.evaluate import Evaluator, Values
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.expressions.ranges import Curvature
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.compiler.lowering import scales
from omm_dsl.compiler.lowering.form import Subgame
from omm_dsl.compiler.lowering.joint import shape_in
from omm_dsl.engine.backends.prepared import Optimum, Prepared
from omm_dsl.engine.backends.translation import Features, Translator, frames
from omm_dsl.errors import EmptySet
from omm_dsl.kernel.arrays import GameShape
from omm_dsl.tables.columns import Kind

REMEMBERED_SETS = 64
# Clarabel calls an answer inaccurate when it meets only tolerances of about this size.
INACCURACY = 1e-4


class ActionSet:
    """The learner's strategies, as a cvxpy variable `phi` and its constraints.

    The context and the allowed actions enter as parameters.
    """

    def __init__(self, subgame: Subgame) -> None:
        actions = self._actions = subgame.actions
        first = 1 + actions.finite_count
        ranges = [*[(0, 1)] * first, *map(subgame.ranges, actions.features)]
        phi = self.phi = Features("phi", *frames(ranges))
        point = phi.whole[first:] if actions.continuous else None
        self._translate = Translator(actions.continuous, point, subgame.ranges)
        self.constraints = [phi.scaled[0] == 1]
        self._allowed = []
        if actions.finite_count:
            lottery = phi.scaled[1:first]
            self.constraints += [lottery >= 0, cp.sum(lottery) == 1]
            # An objective's limits rule out actions too.
            if actions.joint.allowed or subgame.objective:
                self._allowed = [cp.Parameter(actions.finite_count, name="allowed")]
                self.constraints.append(lottery <= self._allowed[0])
        if actions.continuous:
            self.constraints += phi.domain(first, actions.continuous, actions.simplices)
        for test in actions.constraints:
            self.constraints.append(self._translate.constraint(test, Reads.CONTINUOUS_ACTION))
        for derived in actions.derived_features:
            place = actions.features[derived]
            feature = phi.scaled[place]
            value = phi.level(place, self._translate(derived))
            affine = shape_in(derived, Reads.CONTINUOUS_ACTION, subgame.ranges) is Curvature.AFFINE
            self.constraints.append(feature == value if affine else feature >= value)
        self.parameters = [*self._allowed, *self._translate.parameters]

    def values(self, allowed: np.ndarray, context: Values) -> np.ndarray:
        """The parameters' values, end to end."""
        return np.concatenate([allowed if self._allowed else [], self._translate.values(context)])

    def features(self, optimum: Optimum) -> np.ndarray:
        return self.phi.unscaled(optimum.value(self.phi.scaled))

    def strategy(self, optimum: Optimum) -> np.ndarray:
        return self.features(optimum)[
            1 : 1 + self._actions.finite_count + len(self._actions.continuous)
        ]


class ConvexSets:
    """Both players' sets in cvxpy, with best responses over them and projection onto actions."""

    def __init__(self, subgame: Subgame, shape: GameShape) -> None:
        self.subgame = subgame
        self.shape = shape
        outcomes = subgame.outcomes
        read = nodes.variables(*outcomes.constraints, *outcomes.derived_features)
        self._context_read = [variable for variable in read if variable.sort is Reads.CONTEXT]
        self._derived_features = Evaluator(outcomes.derived_features)
        self._convex_frames = frames([(0, 1), *map(subgame.ranges, outcomes.convex_features)])
        self._scalar_unit = scales.unit((shape.edges[0], shape.edges[-1]))
        self._best_outcome_problem = self.by_outcome_set(self._build_best_outcome_problem)

    def by_outcome_set(self, build: Callable[[np.ndarray, Values], Any]) -> Callable[..., Any]:
        """Cache what `build` makes, for each outcome set that a context can give.

        cvxpy cannot dualise a set that has parameters, so each of these needs its own problem.
        """

        @lru_cache(REMEMBERED_SETS)
        def remembered(possible: bytes, values: tuple[Any, ...]) -> Any:
            context = dict(zip(self._context_read, values, strict=True))
            return build(np.frombuffer(possible, bool), context)

        return lambda possible, context: remembered(
            possible.tobytes(), tuple(context[variable] for variable in self._context_read)
        )

    def outcome_set(self, possible: np.ndarray, context: Values) -> tuple[Features, list[Any]]:
        """`psi` as a variable, and the constraints on it."""
        outcomes = self.subgame.outcomes
        powers = self.shape.moments[:, 2]
        origins, units = self._convex_frames
        psi = Features("psi", np.r_[origins, 0.0 * powers], np.r_[units, self._scalar_unit**powers])
        constraints = self._convex_factor(psi, context)
        if outcomes.runs:
            constraints += self._mixture(psi.scaled[len(units) :], possible)
        return psi, constraints

    def _convex_factor(self, psi: Features, context: Values) -> list[Any]:
        """The constraints on the features of the outcomes that the losses are concave in."""
        outcomes = self.subgame.outcomes
        ranges = self.subgame.ranges
        player = Reads.CONTINUOUS_OUTCOME
        constraints = [psi.scaled[0] == 1]
        if not outcomes.linear:
            return constraints
        translate = Translator(outcomes.linear, psi.whole[1:], ranges, context)
        constraints += psi.domain(1, outcomes.linear, outcomes.simplices)
        constraints += [translate.constraint(test, player) for test in outcomes.constraints]
        for place, derived in enumerate(outcomes.derived_features, 1 + len(outcomes.linear)):
            feature = psi.scaled[place]
            value = psi.level(place, translate(derived))
            if shape_in(derived, player, ranges) is Curvature.AFFINE:
                constraints.append(feature == value)
            else:
                constraints += [feature <= value, feature >= psi.level(place, ranges(derived)[0])]
        return constraints

    def _mixture(self, features: Any, possible: np.ndarray) -> list[Any]:
        """The constraints that make some `features` the moments of a distribution over cases."""
        outcomes = self.subgame.outcomes
        first, last, power = self.shape.moments.T
        edges = self.shape.edges / self._scalar_unit
        joint = len(outcomes.joint)
        pieces = outcomes.pieces
        degree = outcomes.degree
        # Running totals keep the problem sparse: a run of cases is the difference of two.
        running = cp.Variable((degree + 1, joint * pieces + 1), name="running")
        moments = running[:, 1:] - running[:, :-1]
        mass = moments[0]
        constraints = [running[:, 0] == 0, running[0, -1] == 1, mass >= 0]
        constraints.append(features == running[power, last + 1] - running[power, first])
        if not possible.all():
            constraints.append(mass <= np.repeat(possible, pieces).astype(float))
        if outcomes.is_smooth:
            constraints.append(
                sparse.hstack([sparse.eye(pieces)] * joint) @ mass <= np.diff(self.shape.most_mass)
            )
        low = np.tile(edges[:-1], joint)
        high = np.tile(edges[1:], joint)
        return constraints + _moment_cones(moments, degree, low, high)

    def _build_best_outcome_problem(
        self, _: np.ndarray, context: Values
    ) -> tuple[Prepared, Features]:
        psi = Features("psi", *self._convex_frames)
        slopes = cp.Parameter(psi.scaled.size)
        problem = cp.Problem(cp.Minimize(-slopes @ psi.scaled), self._convex_factor(psi, context))
        return Prepared(problem, [slopes], "CLARABEL"), psi

    def best_outcome(self, slopes: np.ndarray, context: Values) -> np.ndarray:
        """Return the features of the convex factor at which `slopes @ features` is largest."""
        problem, psi = self._best_outcome_problem(np.ones(1, bool), context)
        optimum = problem.solve(psi.direction(np.r_[0.0, slopes]))
        if optimum is None:
            raise EmptySet("outcome")
        outcomes = self.subgame.outcomes
        point = psi.unscaled(optimum.value(psi.scaled))[1 : 1 + len(outcomes.linear)]
        point = np.clip(point, self.shape.low, self.shape.high)
        known = {**context, **dict(zip(outcomes.linear, point.tolist(), strict=True))}
        return np.concatenate([point, np.nan_to_num(self._derived_features(known))])

    @cached_property
    def _best_action_problem(self) -> tuple[ActionSet, Prepared]:
        actions = ActionSet(self.subgame)
        costs = cp.Parameter(self.subgame.actions.size)
        problem = cp.Problem(cp.Minimize(costs @ actions.phi.scaled), actions.constraints)
        return actions, Prepared(problem, [costs, *actions.parameters], "CLARABEL")

    def best_action(
        self, costs: np.ndarray, allowed: np.ndarray, context: Values
    ) -> tuple[float, np.ndarray]:
        """Return a lower bound on the least `costs @ phi`, and a strategy that comes close."""
        actions, problem = self._best_action_problem
        known = actions.values(allowed, context)
        optimum = problem.solve(np.concatenate([actions.phi.direction(costs), known]))
        if optimum is None:
            raise EmptySet("action")
        least = float(costs @ actions.features(optimum))
        margin = (
            0.0 if optimum.is_accurate else INACCURACY * abs(costs * actions.phi.units)[1:].sum()
        )
        return least - margin, actions.strategy(optimum)

    @cached_property
    def _projection_problem(self) -> tuple[cp.Variable, Translator, Prepared]:
        actions = self.subgame.actions
        low, high = np.nan_to_num(
            [(v.column.low, v.column.high) for v in actions.continuous], posinf=0, neginf=0
        ).T
        point = cp.Variable(len(low))
        target = cp.Parameter(len(low))
        translate = Translator(actions.continuous, point, self.subgame.ranges)
        constraints = [point >= low, point <= high]
        constraints += [cp.sum(point[places]) == 1 for places in actions.simplices]
        constraints += [
            translate.constraint(t, Reads.CONTINUOUS_ACTION) for t in actions.constraints
        ]
        if finite := [k for k, variable in enumerate(actions.continuous) if variable.values]:
            constraints.append(point[finite] == target[finite])
        problem = cp.Problem(cp.Minimize(cp.norm(point - target)), constraints)
        return point, translate, Prepared(problem, [target, *translate.parameters], "CLARABEL")

    def nearest_action(self, values: Values) -> VariableValues:
        """The real-valued actions that are closest to those in `values` and keep their `where`.

        It is empty if there are none.
        """
        variables = self.subgame.actions.continuous
        point, translate, problem = self._projection_problem
        target = [0.0 if v.kind is Kind.TEXT else values[v] for v in variables]
        optimum = problem.solve(np.concatenate([target, translate.values(values)]))
        pairs = zip(variables, optimum.value(point).tolist(), strict=True) if optimum else ()
        return {v: min(max(x, v.column.low), v.column.high) for v, x in pairs if not v.values}


def _moment_cones(moments: Any, degree: int, low: np.ndarray, high: np.ndarray) -> list[Any]:
    """Constrain each column to hold the moments of a measure on its interval.

    These are the conditions of the truncated Hausdorff moment problem: two Hankel matrices must be
    positive semidefinite. Those of size 1 and 2 are written with cheaper cones.
    """
    if degree == 0:
        return []
    width = np.where(high > low, high - low, 1e-9)
    # Moments about each interval's own ends are far better conditioned.
    scaled: list[Any] = [
        sum(
            cp.multiply(comb(k, i) * (-low) ** (k - i) / width**k, moments[i]) for i in range(k + 1)
        )
        for k in range(degree + 1)
    ]
    if degree % 2:
        sequences = [scaled[1:], [a - b for a, b in zip(scaled, scaled[1:], strict=False)]]
    else:
        sequences = [scaled, [a - b for a, b in zip(scaled[1:], scaled[2:], strict=False)]]
    constraints = []
    for sequence in sequences:
        if len(sequence) == 1:
            constraints.append(sequence[0] >= 0)
        elif len(sequence) == 3:
            constraints.append(
                cp.SOC(
                    sequence[0] + sequence[2],
                    cp.vstack([2 * sequence[1], sequence[0] - sequence[2]]),
                )
            )
        else:
            side = range(len(sequence) // 2 + 1)
            for case in range(len(low)):
                constraints.append(
                    cp.bmat([[sequence[i + j][case] for j in side] for i in side]) >> 0
                )
    return constraints
