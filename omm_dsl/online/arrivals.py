"""A test of the premise that whether an outcome goes missing does not depend on the action."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from omm_dsl.compiler.elements import label
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.lowering.joint import Joint
from omm_dsl.engine.inputs import Inputs

# A context may affect both the action and whether its outcome is lost. So only a plain case is
# reported: at least this share of the lost plays had one action, against odds of e^20 to 1.
NEARLY_ALL = 0.95
LOG_ODDS = 20.0
LEAST_PLAYS = 10
LOST_ROW, SETTLED_ROW = range(2)


def _bernoulli_kl(p: float, q: float) -> float:
    """Return the Kullback-Leibler divergence between coins with these chances of heads."""
    return sum(a * math.log(a / b) for a, b in ((p, q), (1 - p, 1 - q)) if a > 0)


class Suspect(NamedTuple):
    """An `action`, such as "lend = false", with its share of the lost and of the settled plays."""

    action: str
    of_lost: float
    of_settled: float


class Arrivals:
    """Counts the actions of lost and of settled plays, to notice if the lost ones share an action.

    For each subgame that draws, `counts` has a row for `LOST_ROW` and one for `SETTLED_ROW`, with
    an entry for each joint action.
    """

    def __init__(self, form: Form, inputs: Inputs, is_randomised: bool) -> None:
        self._sees_something = form.any_seen_condition
        # Each subgame that draws an action, with the cell that holds its draw.
        self._drawn = [
            (subgame, places.action)
            for subgame, places in zip(form.subgames, inputs.places, strict=True)
            if is_randomised and subgame.actions.finite_count
        ]
        self.counts = [np.zeros((2, subgame.actions.finite_count)) for subgame, _ in self._drawn]

    def add(self, fate: int, cells: np.ndarray, rows: np.ndarray) -> None:
        """Count the plays in some `rows` of the ledger's `cells` as `LOST_ROW` or `SETTLED_ROW`."""
        for (_, cell), counts in zip(self._drawn, self.counts, strict=True):
            counts[fate] += np.bincount(cells[rows, cell].astype(int), minlength=counts.shape[1])

    def suspect(self) -> Suspect | None:
        """Return the action that nearly all lost plays share and settled plays do not, if any."""
        for (subgame, _), all_counts in zip(self._drawn, self.counts, strict=True):
            if all_counts[LOST_ROW].sum() < LEAST_PLAYS:
                continue
            joint = subgame.actions.joint
            counts = all_counts * self._can_be_lost(joint)
            totals = counts.sum(axis=1)
            if totals.min() < LEAST_PLAYS:
                continue
            commonest = int(counts[LOST_ROW].argmax())
            for variable, value in zip(joint.variables, joint.tuples[commonest], strict=True):
                grid = joint.grid[variable]
                with_value = counts[:, grid == grid[commonest]].sum(axis=1)
                of_lost, of_settled = (with_value / totals).tolist()
                usual = min(max(of_settled, 1 - NEARLY_ALL), of_lost)
                if of_lost < NEARLY_ALL:
                    continue
                # By Chernoff's bound, such a share has a chance of at most exp(-n * divergence).
                if totals.min() * _bernoulli_kl(of_lost, usual) > LOG_ODDS:
                    action = f"{variable.name} = {label(value, variable.kind)}"
                    return Suspect(action, of_lost, of_settled)
        return None

    def _can_be_lost(self, joint: Joint) -> np.ndarray:
        """Return whether each joint action may have an outcome to wait for."""
        if not self._sees_something.reads_any(Reads.ACTION):
            return np.ones(len(joint), bool)
        flags = []
        for values in joint.tuples:
            pairs = zip(joint.variables, values, strict=True)
            played = {nodes.var(v): nodes.const(value, v.kind) for v, value in pairs}
            flags.append(nodes.replaced(self._sees_something, played) != nodes.FALSE)
        return np.array(flags)
