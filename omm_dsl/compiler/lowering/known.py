"""Facts about the lines that need no data: which read no outcome, and which oppose each other."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from omm_dsl.compiler.checking.partial_feedback import cases_of
from omm_dsl.compiler.elements import Role
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Reads, const, make
from omm_dsl.compiler.lowering.form import Form, Subgame
from omm_dsl.errors import SpecError

# Two lines that are proportional at this many random points are taken to be so everywhere.
POINTS = 6


def known_lines(form: Form) -> np.ndarray:
    """Return, for each line, whether it is a requirement whose loss and `when` read no outcome.

    A line with convex atoms is never known, since its points move only when a play is settled.
    """
    is_known = np.zeros(len(form.layout.lines), bool)
    for number, (statement, instance, _) in enumerate(form.layout.lines):
        reads_outcome = any(x.reads_any(Reads.OUTCOME) for x in (instance.value, instance.gate))
        is_known[number] = statement.role is Role.REQUIRE and not (reads_outcome or instance.atoms)
    return is_known


def lost_plays_can_bias(form: Form) -> bool:
    """Whether dropping the plays whose outcomes never came could bias the rule's bets.

    Under partial feedback, a play that observes nothing has no outcome to lose. So whether a play
    can be lost depends on its action. That is harmless if every loss of such a play is 0.
    """
    any_seen_condition = form.any_seen_condition
    if not any_seen_condition.reads_any(Reads.ACTION):
        return False
    try:
        cases = list(cases_of([any_seen_condition], None))
    except SpecError:
        return True
    unobserved = [case for case in cases if not nodes.replaced(any_seen_condition, case).value]
    for instance in (each for statement in form.statements for each in statement.instances):
        counts = make("and", instance.condition, instance.gate)
        loss = make("add", make("abs", instance.value), const(instance.tolerance))
        counted = make("if", counts, loss, nodes.ZERO)
        if any(nodes.replaced(counted, case) != nodes.ZERO for case in unobserved):
            return True
    return False


def gaps_to_opposite_limits(form: Form) -> np.ndarray:
    """Return, for each line, the distance to the nearest opposite limit on the same mean.

    For `mean(x) <= 5` beside `mean(x) >= 3` it is 2. The distance is in the line's own units, and
    is infinite if there is no opposite limit.
    """
    distances = np.full(len(form.layout.lines), math.inf)
    for subgame in form.subgames:
        distances[subgame.lines_in_spec] = _gaps_within(subgame)
    return distances


def _gaps_within(subgame: Subgame) -> np.ndarray:
    """Return the gaps of one subgame, whose lines are compared by their values at random points."""
    parts = _parts_at_random(subgame)
    losses = subgame.links @ parts
    gates = parts[subgame.line_gate]
    # Write each loss as `term - limit * gate`, with the term orthogonal to the gate.
    limits = -(losses * gates).sum(axis=1) / np.maximum((gates**2).sum(axis=1), 1e-300)
    terms = losses + limits[:, None] * gates
    sizes = np.linalg.norm(terms, axis=1)

    same_mean: dict[Hashable, list[int]] = defaultdict(list)
    for number in np.flatnonzero(sizes > 1e-9 * subgame.line_size).tolist():
        statement, instance, _ = subgame.layout.lines[number]
        groups = tuple(axis.members for axis in statement.axes.values())
        direction = terms[number] / sizes[number] * np.sign(terms[number, 0])
        same_mean[groups, instance.condition, instance.gate, *direction.round(7)].append(number)

    distances = np.full(len(losses), math.inf)
    for numbers in same_mean.values():
        lines = np.array(numbers)
        is_upper = terms[lines, 0] > 0
        for side, opposite in (
            (lines[is_upper], lines[~is_upper]),
            (lines[~is_upper], lines[is_upper]),
        ):
            nearest = (limits[opposite] / sizes[opposite]).min(initial=math.inf)
            distances[side] = limits[side] + sizes[side] * nearest
    return np.where(distances > 1e-9 * subgame.line_size, distances, 0.0)


def _parts_at_random(subgame: Subgame) -> np.ndarray:
    """Return a matrix of each part's value at each of `POINTS` random strategies and contexts."""
    random = np.random.default_rng(0)
    actions = subgame.actions
    part_values = np.zeros((len(subgame.part_start) - 1, POINTS))
    for point in range(POINTS):
        phi, psi, coefficients = (
            np.r_[1.0, random.random(size - 1)]
            for size in (actions.size, subgame.outcomes.size, len(subgame.coefficients))
        )
        simplices = [np.add(actions.finite_count, simplex) for simplex in actions.simplices]
        for places in [list(range(actions.finite_count)), *simplices]:
            on_simplex = 1 + np.array(places, int)
            phi[on_simplex] /= phi[on_simplex].sum()
        pairs = phi[subgame.pair_action] * psi[subgame.pair_outcome]
        part_values[:, point] = subgame.part_pairs(coefficients) @ pairs
    return part_values
