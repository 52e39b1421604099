"""Facts on a learner's actions: how much of each cap they used, and if they kept to extremes.

A *cap* is a limit on a running `total`, stated in an action's `where`. A *threshold* is an action
that a requirement compares with an outcome, as `q` is in `y <= q`.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from omm_dsl.compiler.elements import Memory
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.online.arrivals import SETTLED_ROW
from omm_dsl.online.facts import ENOUGH_ROUNDS, Cap, Extremes
from omm_dsl.online.session import Session
from omm_dsl.tables.columns import Kind

# With fewer values than this, the ends of a domain are ordinary choices.
LEAST_VALUES = 5
# A threshold that is at the ends in this share of the rounds says little about most outcomes.
EXTREME_SHARE = 0.8


def caps(session: Session) -> tuple[Cap, ...]:
    """Return a `Cap` for each `total` that an inequality in an action's `where` reads."""
    form = session.form
    tests = [
        node for node in nodes.subexpressions(*form.action_constraints) if node.op in ("le", "lt")
    ]
    totals = session.round_program.memories.capture(session.machine)
    all_caps = []
    for memory in form.memories:
        tests_on_total = [test for test in tests if memory.variable in nodes.variables(test)]
        if tests_on_total and memory.variable.is_total:
            limits = [_limit(test, memory) for test in tests_on_total]
            limit = None if None in limits else min(filter(None, limits), default=0.0)
            # A total is kept as a rounded sum, and the error of that rounding.
            total = totals[memory.variable.name]
            used = total["rounded"] + total["error"]
            all_caps.append(Cap(memory.variable.name, used, limit, memory.key is not None))
    return tuple(all_caps)


def _limit(test: Node, memory: Memory) -> float | None:
    """Return the constant of a `test` that says `total + what this round adds <= constant`.

    The terms may stand in any order. If the test has another form, return None.
    """
    added_variables = set(nodes.variables(memory.value))
    slope = 0.0
    constant = 0.0
    for factor, term in nodes.summands(nodes.minus(test.args[0], test.args[1])):
        if term.constant:
            constant += float(factor * term.value)
        elif term == nodes.var(memory.variable):
            slope += float(factor)
        elif not added_variables.issuperset(nodes.variables(term)):
            return None
    return -constant / slope if slope > 0 and constant <= 0 else None


def extremes(session: Session) -> tuple[Extremes, ...]:
    """Return the thresholds that were mostly played at the ends of their domains.

    Thresholds that are drawn together, such as an interval's two ends, count only if all were.
    """
    drawn = [game for game in session.form.subgames if game.actions.finite_count]
    extreme: list[Extremes] = []
    # An audit keeps no counts.
    for game, counts in zip(drawn, session.tallies.arrivals.counts, strict=False):
        if counts[SETTLED_ROW].sum() < ENOUGH_ROUNDS:
            continue
        shares = counts[SETTLED_ROW] / counts[SETTLED_ROW].sum()
        by_action = {
            variable: _share_at_ends(variable, values, shares)
            for variable, values in game.actions.joint.grid.items()
            if variable.kind is Kind.NUMBER and len(variable.values or ()) >= LEAST_VALUES
        }
        if any(each.share >= EXTREME_SHARE for each in by_action.values()):
            thresholds = set(_thresholds(session.form))
            candidates = [each for variable, each in by_action.items() if variable in thresholds]
            if all(each.share >= EXTREME_SHARE for each in candidates):
                extreme += candidates
    return tuple(extreme)


def _share_at_ends(variable: Variable, values: np.ndarray, shares: np.ndarray) -> Extremes:
    """Return how often an action was at its lowest or highest value.

    For each joint action, `values` has this action's value, and `shares` its share of the rounds.
    """
    low = float(values.min())
    high = float(values.max())
    return Extremes(variable.name, low, high, shares[(values == low) | (values == high)].sum())


def _thresholds(form: Form) -> Iterator[Variable]:
    """Yield the actions that a statement compares with an outcome, as in `y <= q`."""
    values = (instance.value for each in form.statements for instance in each.instances)
    for node in nodes.subexpressions(*values):
        if node.op in ("le", "lt") and node.reads_any(Reads.OUTCOME):
            yield from (v for v in nodes.variables(node) if v.sort & Reads.ACTION)
