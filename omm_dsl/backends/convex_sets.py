"""The players' feature sets as cvxpy constraints."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from math import comb
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from omm_dsl.backends.prepared import Optimum, Prepared
from omm_dsl.backends.protocol import EmptySet
from omm_dsl.backends.translation import Translator
from omm_dsl.compiler import nodes
from omm_dsl.compiler.curvature import Curvature
from omm_dsl.compiler.evaluate import Evaluator, Values
from omm_dsl.compiler.form import Form
from omm_dsl.compiler.joint import shape_in
from omm_dsl.compiler.nodes import Reads, Variable
from omm_dsl.kernel.arrays import Shape

REMEMBERED_SETS = 64


def _domain(variables: Sequence[Variable], point: Any, simplices: list[list[int]]) -> list[Any]:
    if not variables:
        return []
    low, high = np.array([(variable.low, variable.high) for variable in variables], float).T
    return [point >= low, point <= high, *(cp.sum(point[places]) == 1 for places in simplices)]


class ActionSet:
    """`phi` as a variable. The context and the allowed actions enter as parameters."""

    def __init__(self, form: Form) -> None:
        actions = self._actions = form.actions
        self.phi = cp.Variable(actions.size, name="phi")
        lottery = self.phi[1 : 1 + actions.draws] if actions.draws else None
        point = self.phi[1 + actions.draws :] if actions.continuous else None
        self._translate = Translator(actions.continuous, point, form.ranges)
        self.constraints = [self.phi[0] == 1]
        self._allowed = []
        if lottery is not None:
            self.constraints += [lottery >= 0, cp.sum(lottery) == 1]
            if actions.joint.allowed:
                self._allowed = [cp.Parameter(actions.draws, name="allowed")]
                self.constraints.append(lottery <= self._allowed[0])
        if point is not None:
            own = point[: len(actions.continuous)]
            self.constraints += _domain(actions.continuous, own, actions.simplices)
        self.constraints += map(self._translate.constraint, actions.constraints)
        for atom in actions.atoms:
            feature, value = self.phi[actions.features[atom]], self._translate(atom)
            affine = shape_in(atom, Reads.CONTINUOUS_ACTION, form.ranges) is Curvature.AFFINE
            self.constraints.append(feature == value if affine else feature >= value)
        self.parameters = [*self._allowed, *self._translate.parameters]

    def values(self, allowed: np.ndarray, context: Values) -> np.ndarray:
        """The parameters' values, end to end."""
        return np.concatenate([allowed if self._allowed else [], self._translate.values(context)])

    def strategy(self, optimum: Optimum) -> np.ndarray:
        return optimum.value(self.phi)[1 : 1 + self._actions.draws + len(self._actions.continuous)]


class ConvexSets:
    def __init__(self, form: Form, shape: Shape) -> None:
        self.form, self.shape = form, shape
        outcomes = form.outcomes
        read = nodes.variables(*outcomes.constraints, *outcomes.atoms)
        self._moves_with = [variable for variable in read if variable.sort is Reads.CONTEXT]
        self._atoms = Evaluator(outcomes.atoms)
        self._responder = self.by_outcome_set(self._response_problem)

    def by_outcome_set(self, build: Callable[[np.ndarray, Values], Any]) -> Callable[..., Any]:
        """Remember what `build` makes for each outcome set: cvxpy dualises no parameters."""

        @lru_cache(REMEMBERED_SETS)
        def remembered(possible: bytes, values: tuple[Any, ...]) -> Any:
            context = dict(zip(self._moves_with, values, strict=True))
            return build(np.frombuffer(possible, bool), context)

        return lambda possible, context: remembered(
            possible.tobytes(), tuple(context[variable] for variable in self._moves_with)
        )

    def outcome_set(self, possible: np.ndarray, context: Values) -> tuple[cp.Variable, list[Any]]:
        """`psi` as a variable, and the constraints on it."""
        outcomes = self.form.outcomes
        psi = cp.Variable(outcomes.size, name="psi")
        constraints = [psi[0] == 1]
        if outcomes.linear:
            constraints += self._convex_factor(psi[1 : outcomes.size - len(outcomes.runs)], context)
        if outcomes.runs:
            constraints += self._mixture(psi[outcomes.size - len(outcomes.runs) :], possible)
        return psi, constraints

    def _convex_factor(self, features: Any, context: Values) -> list[Any]:
        outcomes, ranges = self.form.outcomes, self.form.ranges
        translate = Translator(outcomes.linear, features, ranges, context)
        constraints = _domain(outcomes.linear, features[: len(outcomes.linear)], outcomes.simplices)
        constraints += map(translate.constraint, outcomes.constraints)
        for place, atom in enumerate(outcomes.atoms, len(outcomes.linear)):
            feature, value = features[place], translate(atom)
            if shape_in(atom, Reads.CONTINUOUS_OUTCOME, ranges) is Curvature.AFFINE:
                constraints.append(feature == value)
            else:
                constraints += [feature <= value, feature >= ranges(atom)[0]]
        return constraints

    def _mixture(self, features: Any, possible: np.ndarray) -> list[Any]:
        outcomes, edges, (first, last, power) = (
            self.form.outcomes,
            self.shape.edges,
            self.shape.runs.T,
        )
        joint, pieces, degree = len(outcomes.joint), outcomes.pieces, outcomes.degree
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
                sparse.hstack([sparse.eye(pieces)] * joint) @ mass <= np.diff(self.shape.room)
            )
        low, high = np.tile(edges[:-1], joint), np.tile(edges[1:], joint)
        return constraints + _moment_cones(moments, degree, low, high)

    def _response_problem(self, _: np.ndarray, context: Values) -> tuple[Prepared, cp.Variable]:
        features = cp.Variable(len(self.form.outcomes.convex_features))
        slopes = cp.Parameter(features.size)
        problem = cp.Problem(
            cp.Minimize(-slopes @ features), self._convex_factor(features, context)
        )
        return Prepared(problem, [slopes], "CLARABEL"), features

    def best_outcome(self, slopes: np.ndarray, context: Values) -> np.ndarray:
        """The convex factor's features at its best point for these slopes."""
        problem, features = self._responder(np.ones(1, bool), context)
        optimum = problem.solve(slopes / (abs(slopes).max() or 1))
        if optimum is None:
            raise EmptySet("outcome")
        outcomes = self.form.outcomes
        point = optimum.value(features)[: len(outcomes.linear)]
        point = np.clip(point, self.shape.low, self.shape.high)
        known = {**context, **dict(zip(outcomes.linear, point.tolist(), strict=True))}
        return np.concatenate([point, np.nan_to_num(self._atoms(known))])

    @cached_property
    def _cheapest(self) -> tuple[ActionSet, Prepared]:
        actions, costs = ActionSet(self.form), cp.Parameter(self.form.actions.size)
        problem = cp.Problem(cp.Minimize(costs @ actions.phi), actions.constraints)
        return actions, Prepared(problem, [costs, *actions.parameters], "CLARABEL")

    def best_action(
        self, costs: np.ndarray, allowed: np.ndarray, context: Values
    ) -> tuple[float, np.ndarray]:
        """The least `costs @ phi`, and a strategy that reaches it."""
        actions, problem = self._cheapest
        unit = abs(costs).max() or 1.0
        optimum = problem.solve(np.concatenate([costs / unit, actions.values(allowed, context)]))
        if optimum is None:
            raise EmptySet("action")
        return float(costs @ optimum.value(actions.phi)), actions.strategy(optimum)


def _moment_cones(moments: Any, degree: int, low: np.ndarray, high: np.ndarray) -> list[Any]:
    """Each column holds the moments of a measure on its interval (Hausdorff's conditions)."""
    if degree == 0:
        return []
    width = np.where(high > low, high - low, 1e-9)
    # Moments about each interval's own ends are far better conditioned.
    m: list[Any] = [
        sum(
            cp.multiply(comb(k, i) * (-low) ** (k - i) / width**k, moments[i]) for i in range(k + 1)
        )
        for k in range(degree + 1)
    ]
    if degree % 2:
        sequences = [m[1:], [a - b for a, b in zip(m, m[1:], strict=False)]]
    else:
        sequences = [m, [a - b for a, b in zip(m[1:], m[2:], strict=False)]]
    constraints = []
    for s in sequences:
        if len(s) == 1:
            constraints.append(s[0] >= 0)
        elif len(s) == 3:
            constraints.append(cp.SOC(s[0] + s[2], cp.vstack([2 * s[1], s[0] - s[2]])))
        else:
            side = range(len(s) // 2 + 1)
            for case in range(len(low)):
                constraints.append(cp.bmat([[s[i + j][case] for j in side] for i in side]) >> 0)
    return constraints
