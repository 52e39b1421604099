"""Turn the kernel's strategies and actions into the values that users see."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.evaluate import Evaluator
from omm_dsl.compiler.expressions.nodes import Reads, Variable
from omm_dsl.compiler.expressions.values import VariableValues, is_whole, to_user_value
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.tables.columns import Kind

Lottery = dict[Any, float]


class Support(NamedTuple):
    """A mixed strategy, as the probability and the point of each action that it can draw.

    A point has, for each subgame, the number of its joint finite action and then its continuous
    features.
    """

    shares: list[float]
    points: Sequence[Any] | np.ndarray


Strategy = np.ndarray | Support | Lottery
# A probability this small is only rounding.
NEGLIGIBLE = 1e-12


def support(form: Form, phi: np.ndarray | Support) -> Support:
    """A strategy without its zeros. `phi` has that of each subgame in turn."""
    if isinstance(phi, Support):
        return phi
    supports = []
    for subgame in form.subgames:
        finite_count = subgame.actions.finite_count
        size = subgame.actions.size
        shares = phi[1 : 1 + finite_count] if finite_count else np.ones(1)
        continuous = phi[1 + finite_count : size].tolist()
        (drawn,) = shares.nonzero()
        supports.append(Support(shares[drawn].tolist(), [[k, *continuous] for k in drawn.tolist()]))
        phi = phi[size:]
    return reduce(_drawn_together, supports)


def _drawn_together(first: Support, second: Support) -> Support:
    """The joint lottery of two that are drawn by the same random number: a quantile coupling."""
    # Each lottery cuts [0, 1] into intervals. The joint one has the cuts of both.
    first_cuts = np.cumsum(first.shares)[:-1]
    second_cuts = np.cumsum(second.shares)[:-1]
    cuts = np.union1d(np.r_[0.0, first_cuts], np.r_[second_cuts, 1.0])
    shares = np.diff(cuts)
    middles = (cuts[:-1] + shares / 2)[shares > NEGLIGIBLE]
    left = np.searchsorted(first_cuts, middles).tolist()
    right = np.searchsorted(second_cuts, middles).tolist()
    points = [[*first.points[i], *second.points[j]] for i, j in zip(left, right, strict=True)]
    return Support(shares[shares > NEGLIGIBLE].tolist(), points)


def as_row(values: VariableValues, sorts: Reads, form: Form) -> dict[str, Any]:
    """The declared variables of some sorts, by column name."""
    chosen = (v for v in form.declared(sorts) if v in values)
    return {v.column_name: to_user_value(values[v], v.kind, is_whole(v)) for v in chosen}


class Moves:
    """Decodes what the kernel played into action and `emit` columns."""

    def __init__(self, form: Form) -> None:
        self.form = form
        emits = form.emits
        # Each variable's row of a point, and for a listed one its value in each joint action.
        self._listed: list[tuple[Variable, int, np.ndarray]] = []
        self._continuous: list[tuple[Variable, int]] = []
        first = 0
        for subgame in form.subgames:
            space = subgame.actions
            self._listed += [(v, first, grid) for v, grid in space.joint.grid.items()]
            self._continuous += [(v, row) for row, v in enumerate(space.continuous, first + 1)]
            first += 1 + len(space.features)
        self._actions = [(v, is_whole(v)) for v in form.declared(Reads.ACTION)]
        self._shown = [(v, v.column_name, whole) for v, whole in self._actions]
        self._emits = emits
        self._evaluate = Evaluator(list(emits.values()))
        # What the learner adds to a row, and what else the output columns read.
        self.decided = [*form.declared(Reads.ACTION), *form.derived_contexts]
        self._texts = [v for v, _ in self._continuous if v.kind is Kind.TEXT]
        self.emitted_from = [v for v in nodes.variables(*emits.values()) if v not in self.decided]
        self.names = [*(v.column_name for v, _ in self._actions), *emits]

    def values(self, points: Any) -> VariableValues:
        """Return the action variables of one point as a list, or of a matrix's column vectors."""
        actions = {}
        is_one = isinstance(points, list)
        for variable, row, grid in self._listed:
            drawn = points[row]
            actions[variable] = grid.item(int(drawn)) if is_one else grid[drawn.astype(int)]
        for variable, row in self._continuous:
            actions[variable] = points[row]
        for v in self._texts:
            # A point holds text as its place in the set.
            actions[v] = np.array(v.values, object)[np.asarray(actions[v], int)]
        return actions

    def columns(self, values: VariableValues, rows: int | None = None) -> dict[str, Any]:
        """The action and `emit` columns, for so many `rows` or for one round."""
        columns = {}
        for variable, name, whole in self._shown:
            columns[name] = to_user_value(values[variable], variable.kind, whole)
        emitted = self._evaluate(values)
        for (name, node), value in zip(self._emits.items(), emitted, strict=True):
            dtype = object if node.kind is Kind.TEXT else float
            columns[name] = to_user_value(
                value if rows is None else np.full(rows, value, dtype), node.kind
            )
        return columns

    def lottery(self, strategy: Strategy) -> Lottery:
        """The probability of each action that can be drawn. Several variables make a tuple."""
        if isinstance(strategy, dict):
            return strategy
        lottery: Lottery = {}
        for share, point in zip(*support(self.form, strategy), strict=True):
            known = self.values(list(point))
            key = tuple(to_user_value(known[v], v.kind, whole) for v, whole in self._actions)
            lottery[key if len(key) > 1 else key[0]] = share
        return lottery
