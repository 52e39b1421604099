"""Actions and values as users see them."""

from __future__ import annotations

from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.compiler.checking.checked import plain
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.evaluate import Evaluator
from omm_dsl.compiler.expressions.nodes import Reads, Variable
from omm_dsl.compiler.expressions.values import Known
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.tables.columns import Kind

Lottery = dict[Any, float]


class Support(NamedTuple):
    """The joint finite actions that a strategy can draw, their chances, and its continuous part."""

    drawn: list[int]
    shares: list[float]
    point: list[float]


# A short `phi` is cheaper to copy than to search, and is seldom looked at.
Strategy = np.ndarray | Support | Lottery
SHORT = 128


def keep(form: Form, phi: np.ndarray) -> np.ndarray | Support:
    return phi.copy() if len(phi) <= SHORT else support(form, phi)


def support(form: Form, phi: np.ndarray | Support) -> Support:
    """A strategy without its zeros."""
    if isinstance(phi, Support):
        return phi
    draws = form.actions.draws
    if not draws:
        return Support([0], [1.0], phi[1:].tolist())
    shares = phi[1 : 1 + draws]
    (drawn,) = shares.nonzero()
    return Support(drawn.tolist(), shares[drawn].tolist(), phi[1 + draws :].tolist())


@lru_cache(maxsize=4096)
def is_whole(variable: Variable) -> bool:
    numbers = variable.kind is Kind.NUMBER and variable.values
    return bool(numbers) and all(
        v.denominator == 1 and abs(v) < 2**53 for v in variable.values or ()
    )


def present(value: Any, kind: Kind, whole: bool = False) -> Any:
    """A decoded value, or an array of them, in the type that a user would have given."""
    if isinstance(value, np.ndarray):
        if kind is Kind.DATE:
            return (value * 1e6).astype("M8[us]")
        wanted = bool if kind is Kind.BOOL else np.int64 if whole else None
        if wanted and np.isnan(value).any():
            return np.array([present(item, kind, whole) for item in value.tolist()], object)
        return value.astype(wanted) if wanted else value
    if kind is Kind.TEXT:
        return value
    if value != value:
        return None
    if kind is Kind.DATE:
        return datetime(1970, 1, 1) + timedelta(seconds=value)
    return bool(value) if kind is Kind.BOOL else int(value) if whole else float(value)


def as_row(values: Known, sorts: Reads, form: Form) -> dict[str, Any]:
    """The declared variables of some sorts, by column name."""
    chosen = (v for v in form.checked.declared(sorts) if v in values)
    return {v.column_name: present(values[v], v.kind, is_whole(v)) for v in chosen}


class Moves:
    """Decodes what the kernel played into action and `emit` columns."""

    def __init__(self, form: Form) -> None:
        self.form, self._space, emits = form, form.actions, form.checked.emits
        self._actions = [(v, is_whole(v)) for v in form.checked.declared(Reads.ACTION)]
        self._emits, self._evaluate = emits, Evaluator(list(emits.values()))
        # What the learner adds to a row, and what else the output columns read.
        estimates = [estimate.variable for estimate in form.checked.estimates]
        self.decided = [*form.checked.declared(Reads.ACTION), *estimates]
        self.emitted_from = [v for v in nodes.variables(*emits.values()) if v not in self.decided]
        self.names = [*(v.column_name for v, _ in self._actions), *emits]

    def values(self, drawn: Any, points: Any) -> Known:
        """The action variables, for arrays of rounds or for one round."""
        one = isinstance(drawn, int)
        grids = self._space.joint.grid.items()
        found = {v: grid.item(drawn) if one else grid[drawn] for v, grid in grids}
        if self._space.continuous:
            found.update(zip(self._space.continuous, points, strict=False))
        return found

    def columns(self, values: Known, rows: int | None = None) -> dict[str, Any]:
        found = {v.column_name: present(values[v], v.kind, whole) for v, whole in self._actions}
        if not self._emits:
            return found
        emitted = self._evaluate.row(values) if rows is None else self._evaluate(values)
        for (name, node), value in zip(self._emits.items(), emitted, strict=True):
            dtype = object if node.kind is Kind.TEXT else float
            found[name] = present(value if rows is None else np.full(rows, value, dtype), node.kind)
        return found

    def lottery(self, strategy: Strategy) -> Lottery:
        """The probability of each action that can be drawn. Several variables make a tuple."""
        if isinstance(strategy, dict):
            return strategy
        space, strategy = self._space, support(self.form, strategy)
        point = dict(zip(space.continuous, strategy.point, strict=False))
        lottery = {}
        for number, share in zip(strategy.drawn, strategy.shares, strict=True):
            drawn = zip(space.joint.variables, space.joint.tuples[number], strict=True)
            known = point | {v: plain(value, v.kind) for v, value in drawn}
            key = tuple(present(known[v], v.kind, whole) for v, whole in self._actions)
            lottery[key if len(key) > 1 else key[0]] = share
        return lottery
