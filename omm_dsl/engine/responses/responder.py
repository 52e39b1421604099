"""Evaluate the spec's `respond` statements.

A *response* maps a distribution of outcomes, given by its expected features `psi`, to an action
that meets every requirement against it. Such an action is called a *point*, since it comes from a
set that need not be listed. The search in search.py mixes these points.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

import numpy as np

from omm_dsl.compiler.arrays import flatten
from omm_dsl.compiler.elements import Array, Oracle, Response
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.evaluate import Values
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.expressions.values import (
    FunctionError,
    VariableValues,
    is_whole,
    to_user_value,
)
from omm_dsl.compiler.lowering.form import Subgame
from omm_dsl.compiler.lowering.joint import simplices
from omm_dsl.engine.backends.strategy_sets import StrategySets
from omm_dsl.engine.inputs import ROUNDING, set_tests
from omm_dsl.engine.machine import Calculator
from omm_dsl.engine.moves import as_row
from omm_dsl.errors import DataError
from omm_dsl.tables.cells import as_text, show_value
from omm_dsl.tables.columns import Kind

VARIABLES_SHOWN = 8


class Domain:
    """The declared sets of one action's variables, without its `where`."""

    def __init__(self, action: Array) -> None:
        self._variables = action.variables
        self._simplices = simplices(action.variables)
        self._ends = [(v.column.low, v.column.high) for v in action.variables]
        self._members = [sorted(v.column.values or ()) for v in action.variables]
        self._member_sets = [frozenset(members) for members in self._members]

    def holds(self, point: list[Any]) -> bool:
        """Whether the point is in the domain."""
        for x, members, (low, high) in zip(point, self._member_sets, self._ends, strict=True):
            if not (x in members if members else low <= x <= high):
                return False
        sums = (sum(point[k] for k in simplex) for simplex in self._simplices)
        return all(abs(total - 1) <= 1e-12 for total in sums)

    def nearest(self, point: list[Any]) -> list[Any] | None:
        """The closest point of the domain, or None for a blank or for text that is no member."""
        if self.holds(point):
            return point
        is_text = self._variables[0].kind is Kind.TEXT
        if is_text or not np.isfinite(point).all():
            return None
        closest = []
        for x, members, (low, high) in zip(point, self._members, self._ends, strict=True):
            above = bisect_left(members, x)
            neighbours = members[max(above - 1, 0) : above + 1]
            candidates = neighbours or [min(max(x, low), high)]
            closest.append(min(candidates, key=lambda candidate: abs(candidate - x)))  # noqa: B023
        for simplex in self._simplices:
            projected = _project_onto_simplex(np.array(point)[simplex])
            for k, share in zip(simplex, projected.tolist(), strict=True):
                closest[k] = share
        return closest

    def rounded(self, point: list[Any]) -> list[Any] | None:
        """The closest point of the domain, or None if rounding cannot explain the distance."""
        closest = self.nearest(point)
        if closest is None or closest is point:
            return closest
        triples = zip(self._variables, point, closest, strict=True)
        is_close = all(abs(x - near) <= _rounding_tolerance(v) for v, x, near in triples)
        return closest if is_close else None


def _rounding_tolerance(variable: Variable) -> float:
    return ROUNDING * (variable.column.high - variable.column.low)


def _project_onto_simplex(point: np.ndarray) -> np.ndarray:
    """The Euclidean projection: lower every member alike, and cut off what falls below 0."""
    falling = np.sort(point)[::-1]
    drop = ((falling.cumsum() - 1) / np.arange(1, len(point) + 1)).max()
    return np.clip(point - drop, 0.0, 1.0)


class IllegalResponse(FunctionError):
    """A response gave a point that the action cannot take."""


class _ActionResponse:
    """Evaluates one action's `respond` statement.

    Each `mean` in it is replaced by its variable in `stand_ins`, whose value the caller supplies.
    """

    def __init__(self, response: Response, stand_ins: dict[Node, Node]) -> None:
        self.action = response.action
        self.domain = Domain(response.action)
        self.value = response.value
        self.start = response.start
        self.read = Calculator([nodes.replaced(x, stand_ins) for x in response.expressions])
        self.read_start = Calculator(self.start if isinstance(self.start, tuple) else [])

    def answer(self, values: VariableValues, context: Callable[[], dict[str, Any]]) -> list[Any]:
        """The action's response to the means among these `values`."""
        numbers = self.read(values)
        if not isinstance(self.value, Oracle):
            return numbers
        # For a Python function, the numbers are its arguments, laid end to end.
        means = {}
        offset = 0
        for name, (expressions, shape) in self.value.means.items():
            entries = numbers[offset : offset + len(expressions)]
            means[name] = np.reshape(entries, shape) if shape else entries[0]
            offset += len(expressions)
        return self._call_oracle(self.value, means, context())

    def start_point(
        self, values: VariableValues, context: Callable[[], dict[str, Any]]
    ) -> list[Any]:
        """The value of the statement's `start`."""
        if isinstance(self.start, Oracle):
            return self._call_oracle(self.start, context())
        return self.read_start(values)

    def _call_oracle(self, oracle: Any, *arguments: dict[str, Any]) -> list[Any]:
        """Call a user's Python function, and return its answer as a flat list."""
        name = self.action.name
        try:
            answer = oracle.function(*arguments)
        except Exception as error:
            raise FunctionError(f"the response of '{name}' raised {error!r}.") from error
        try:
            cells = flatten(answer, self.action.axes, f"the response of '{name}'")
        except DataError as error:
            raise IllegalResponse(str(error)) from None
        if self.action.variables[0].kind is Kind.TEXT:
            return [as_text(cell) for cell in cells]
        try:
            return cells.astype(float).tolist()
        except (TypeError, ValueError):
            raise IllegalResponse(f"the response of '{name}' gave no numbers.") from None


class Responder:
    """Answers the search's queries: it maps a distribution of outcomes to the spec's response.

    It serves one round at a time, and `begin` starts the next.
    """

    def __init__(self, sets: StrategySets) -> None:
        subgame = self._subgame = sets.subgame
        self._sets = sets
        actions = subgame.actions
        self._means = [Variable("", "", Reads.CONTEXT, Kind.NUMBER) for _ in subgame.means]
        stand_ins = dict(zip(subgame.means, map(nodes.var, self._means), strict=True))
        self._responses = [_ActionResponse(response, stand_ins) for response in subgame.responses]
        self._features = Calculator([nodes.ONE, *actions.features])
        self._where = Calculator(list(set_tests([], [], subgame.action_constraints)))
        mean_ranges = np.array([subgame.ranges(mean.args[0]) for mean in subgame.means]).reshape(
            -1, 2
        )
        self._mean_low, self._mean_high = mean_ranges.T

        # Each mean is linear in the outcome's expected features. These entries are its terms.
        mean_of = {part: k for k, part in enumerate(subgame.means.values())}
        entries = np.flatnonzero(np.isin(subgame.entry_part, list(mean_of)))
        self._entry_mean = np.array(
            [mean_of[p] for p in subgame.entry_part[entries].tolist()], np.int64
        )
        self._entry_feature = subgame.pair_outcome[subgame.entry_pair[entries]]
        self._entry_coefficient = subgame.entry_coefficient[entries]
        self._entry_weight = subgame.entry_weight[entries]

    def begin(self, context: Values, coefficients: np.ndarray) -> None:
        """Start a round, given its context and the `coefficients` that were computed from that."""
        self._values = dict(context)
        self._row = dict[str, Any]()
        self._entry_values = self._entry_weight * coefficients[self._entry_coefficient]

    def start(self, possible: np.ndarray) -> np.ndarray:
        """Return the `phi` of the search's first point: the nearest legal one to each `start`.

        An action without a `start` responds to the *centre*: an outcome that is spread evenly over
        its set. If the point cannot be made legal, every action responds to the centre instead.
        `possible` says which joint values of the finite outcomes can occur.
        """
        if any(response.start is None for response in self._responses):
            self._set_means(self._sets.centre(possible, self._values))
        for response in self._responses:
            if response.start is None:
                self._put(response, self._legal_answer(response))
            elif point := response.domain.nearest(
                response.start_point(self._values, self._context)
            ):
                self._put(response, point)
            else:
                return self.answer(self._sets.centre(possible, self._values))
        if not self._meets_where() and self._subgame.actions.constraints:
            self._values |= self._sets.convex_sets.nearest_action(self._values)
        if self._meets_where():
            return self._phi()
        return self.answer(self._sets.centre(possible, self._values))

    def answer(self, psi: np.ndarray) -> np.ndarray:
        """Return the `phi` of the response to the distribution with the expected features `psi`."""
        self._set_means(psi)
        for response in self._responses:
            self._put(response, self._legal_answer(response))
        if not self._meets_where():
            raise IllegalResponse(
                f"the response gave {self.shown()}, which breaks its `where`.\n"
                "Make it give only points that can be played."
            )
        return self._phi()

    def shown(self, variables: Any = None) -> str:
        """The last point, in words."""
        variables = variables or self._subgame.actions.continuous
        parts = [
            f"{v.name} = {show_value(self._values[v], v.kind)}" for v in variables[:VARIABLES_SHOWN]
        ]
        if len(variables) > VARIABLES_SHOWN:
            parts.append("...")
        return ", ".join(parts)

    def _set_means(self, psi: np.ndarray) -> None:
        """Give each `mean` its value under the distribution with the expected features `psi`."""
        terms = self._entry_values * psi[self._entry_feature]
        means = np.bincount(self._entry_mean, terms, len(self._means))
        # A solver's `psi` may stray outside its set, and a root or a log must not see that.
        means = np.minimum(np.maximum(means, self._mean_low), self._mean_high)
        self._values.update(zip(self._means, means.tolist(), strict=True))

    def _legal_answer(self, response: _ActionResponse) -> list[Any]:
        """One action's response, rounded into its domain. It is an error if that is further off."""
        answer = response.answer(self._values, self._context)
        if point := response.domain.rounded(answer):
            return point
        self._put(response, answer)
        raise IllegalResponse(
            f"the response gave {self.shown(response.action.variables)}, which is outside the "
            f"domain of '{response.action.name}'.\nRound or clip it, so that it gives only points "
            "that can be played."
        )

    def _put(self, response: _ActionResponse, point: list[Any]) -> None:
        self._values.update(zip(response.action.variables, point, strict=True))

    def _meets_where(self) -> bool:
        """Whether the point meets its `where`, after any tiny move that a cap on a total needs."""
        if not all(self._where(self._values)):
            return False
        if not self._sets.constraints.has_caps:
            return True
        variables = self._subgame.actions.continuous
        point = [0.0 if v.kind is Kind.TEXT else self._values[v] for v in variables]
        try:
            moved = self._sets.constraints.within_caps(np.array(point), self._values)
        except ValueError:
            return False
        pairs = zip(variables, moved.tolist(), strict=True)
        self._values.update((variable, x) for variable, x in pairs if not variable.values)
        return True

    def _phi(self) -> np.ndarray:
        """The features of the last point."""
        phi = np.fromiter(self._features(self._values), float, self._subgame.actions.size)
        if not math.isfinite(phi @ phi):
            raise DataError(f"a requirement has no value at {self.shown()}.")
        return phi

    def _context(self) -> dict[str, Any]:
        self._row = self._row or context_of(self._subgame, self._values)
        return self._row


def context_of(subgame: Subgame, values: VariableValues) -> dict[str, Any]:
    """What an oracle sees: each context by its column, and each indexed one as an array too."""
    row = as_row(values, Reads.CONTEXT, subgame)
    for name, array in subgame.arrays.items():
        if array.shape and array.variables[0].sort is Reads.CONTEXT and name not in row:
            cells = [to_user_value(values[v], v.kind, is_whole(v)) for v in array.variables]
            row[name] = np.reshape(cells, array.shape)
    return row
