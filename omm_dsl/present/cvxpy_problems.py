"""A round's surrogate game and its AMF subproblem, as cvxpy problems for people to read and change.

The game is `min over phi, max over psi, of phi @ M @ psi`, where `phi` and `psi` are the expected
features of the action and of the outcome. The functions `_over_...` write the inner maximum as a
convex expression, each for one kind of outcome. Their `slopes` is M transposed.

The backends solve the same game in a form that is compiled once, in `engine/backends/conic.py`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from omm_dsl.analysis import outcomes
from omm_dsl.analysis.in_context import OneRound
from omm_dsl.compiler.expressions.nodes import Variable
from omm_dsl.compiler.expressions.values import row_of
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.backends.protocol import Game
from omm_dsl.errors import OmmError
from omm_dsl.present.cvxpy_actions import ActionVariables, FeatureExpressions, total
from omm_dsl.tables.cells import show_value

# Up to so many outcomes or coordinates are written out one by one. More make a matrix.
MOST_OUTCOMES = 4
MOST_COORDINATES = 6
_ATOMS: dict[str, Any] = {"norm": cp.norm, "max": cp.max}


class SurrogateProblem(cp.Problem):
    """A surrogate game as a cvxpy problem.

    `points` has, by coordinate, the slopes with which each convex function of means is linearized.
    """

    points: dict[str, list[np.ndarray]]


def refuse_responses(form: Form, wanted: str) -> None:
    """Raise if a spec has responses, whose losses need not be convex in the action."""
    if not form.responses:
        return
    is_oracle = any(not isinstance(each.value, tuple) for each in form.responses)
    source = "an oracle in Python" if is_oracle else "`respond`"
    raise OmmError(
        f"This spec has no {wanted} in cvxpy, because its actions come from {source}. Its losses "
        "need not be convex, and the learner searches among the points that it is given.\n"
        "To get one, remove the response and declare each action over a finite set."
    )


def surrogate_problem(form: Form, games: Sequence[tuple[Game, float]]) -> SurrogateProblem:
    """Return the problem of minimising the worst case of the weighted loss.

    Each subgame's `Game` comes with the factor that gives its payoffs for weights that sum to 1.
    """
    actions = ActionVariables(form, games[0][0].context)
    worst_cases = [_worst_case(actions, game, unit) for game, unit in games]
    return SurrogateProblem(cp.Minimize(total(worst_cases)), actions.constraints)


def _worst_case(actions: ActionVariables, game: Game, unit: float) -> Any:
    """Return the worst case of a subgame's weighted loss, as a convex expression in the action."""
    subgame = game.sets.subgame
    space = subgame.outcomes
    # Row b holds the coefficients on `phi` of the outcome's feature b.
    slopes = sparse.csr_array(
        (unit * game.pairs, (subgame.pair_outcome, subgame.pair_action)),
        shape=(space.size, subgame.actions.size),
    )
    if not outcomes.why_no_extremes(subgame):
        count = math.prod(map(outcomes.length, outcomes.extreme_axes(subgame)))
        if count <= MOST_OUTCOMES:
            return _over_extremes(FeatureExpressions(actions, subgame, game.allowed), game, slopes)

    # The features of the action whose coefficients depend on the outcome.
    signed = set(subgame.pair_action[subgame.pair_outcome > 0].tolist())
    features = FeatureExpressions(actions, subgame, game.allowed, signed)
    is_plainly_smooth = space.degree == 0 and len(space.joint) == 1
    if space.is_curved or space.degree > 1 or (space.is_smooth and not is_plainly_smooth):
        return _over_a_convex_set(features, game, slopes)
    terms = [_over_cases(features, game, slopes)]
    return total(terms + _over_intervals_and_simplices(features, game, slopes))


def _over_extremes(features: FeatureExpressions, game: Game, slopes: sparse.csr_array) -> Any:
    """Return the largest of the losses at the extreme outcomes, of which there are only a few."""
    subgame = game.sets.subgame
    extremes = outcomes.extremes(subgame, game.context)
    losses = []
    for place in range(outcomes.length(extremes)):
        outcome = row_of(extremes, place)
        psi = outcomes.features(subgame.outcomes, {**game.context, **outcome})
        # A corner of a simplex is named by its one entry that is not 0.
        shown = [_assignment(v, x) for v, x in outcome.items() if x or not v.simplex]
        losses.append(features.loss(f"loss({', '.join(shown)})" if shown else "loss", psi @ slopes))
    return _largest(losses)


def _assignment(variable: Variable, value: Any) -> str:
    shown = value if isinstance(value, str) else show_value(value, variable.kind)
    return f"{variable.name}={shown}"


def _over_cases(features: FeatureExpressions, game: Game, slopes: sparse.csr_array) -> Any:
    """Return the constant term plus the worst case of the finite outcomes and of a piecewise one.

    A case is a joint value of the finite outcomes, with one piece of the scalar outcome's interval.
    """
    space = game.sets.subgame.outcomes
    shape = game.sets.shape
    if not space.runs:
        return features.loss("base", slopes[[0]].toarray()[0])
    cases = np.flatnonzero(np.repeat(game.possible, space.pieces))
    # A loss that is affine on a piece is largest at one of its two ends.
    ends = [shape.edges[cases % space.pieces + end] for end in range(space.degree + 1)]
    psi = sparse.vstack([_features_of_cases(game, cases, points) for points in ends])
    losses = features.losses("losses", psi @ slopes)
    if not space.is_smooth:
        return cp.max(losses)
    # The adversary may put only so much mass on each piece. This is the dual of that program.
    level = cp.Variable(name="level(losses)")
    return level + cp.Constant(np.diff(shape.most_mass), name="most_mass") @ cp.pos(losses - level)


def _features_of_cases(game: Game, cases: np.ndarray, points: np.ndarray) -> sparse.csr_array:
    """Return a row of `psi` for each case, with the scalar outcome at its entry of `points`.

    The features of the outcomes that lie in intervals and simplices are left at 0.
    """
    space = game.sets.subgame.outcomes
    rows = [np.arange(len(cases))]
    columns = [np.zeros(len(cases))]
    values = [np.ones(len(cases))]
    for (first, last, power), feature in space.runs.items():
        inside = np.arange(*np.searchsorted(cases, [first, last + 1]))
        rows.append(inside)
        columns.append(np.full(len(inside), feature))
        values.append(points[inside] ** power)
    places = (np.concatenate(rows), np.concatenate(columns).astype(int))
    return sparse.csr_array((np.concatenate(values), places), shape=(len(cases), space.size))


def _over_intervals_and_simplices(
    features: FeatureExpressions, game: Game, slopes: sparse.csr_array
) -> list[Any]:
    """Return for each declared outcome in which the loss is affine the most that it can add."""
    space = game.sets.subgame.outcomes
    declarations: dict[str, list[int]] = {}
    for place, variable in enumerate(space.linear):
        name = variable.simplex or variable.name.partition("[")[0]
        declarations.setdefault(name, []).append(place)
    terms = []
    for name, places in declarations.items():
        variables = [space.linear[place] for place in places]
        slope = features.losses(f"slopes({name})", slopes[1 + np.array(places)])
        low = np.array([variable.column.low for variable in variables])
        high = np.array([variable.column.high for variable in variables])
        if variables[0].simplex:
            terms.append(cp.max(slope))
        elif (low == 0).all() and (high == 1).all():
            terms.append(cp.sum(cp.pos(slope)))
        else:
            at_low = cp.multiply(cp.Constant(low, name=f"low({name})"), slope)
            at_high = cp.multiply(cp.Constant(high, name=f"high({name})"), slope)
            terms.append(cp.sum(cp.maximum(at_low, at_high)))
    return terms


def _over_a_convex_set(features: FeatureExpressions, game: Game, slopes: sparse.csr_array) -> Any:
    """Return the worst case as the support function of the set of `psi`, which cvxpy dualises."""
    psi, constraints = game.sets.convex_sets.outcome_set(game.possible, game.context)
    scaled = sparse.csr_array(psi.basis.T @ slopes)
    # The set's first feature is the constant 1. Its term stays outside, where it may be convex.
    base = features.loss("base", scaled[[0]].toarray()[0])
    varying = sparse.diags_array(np.r_[0.0, np.ones(scaled.shape[0] - 1)]) @ scaled
    return base + cp.suppfunc(psi.scaled, constraints)(features.losses("slopes", varying))


def amf_problem(game: OneRound, outcome: Any) -> cp.Problem:
    """Return the problem of minimising the largest coordinate, if the `outcome` is announced first.

    The outcome may be a lottery of outcomes.
    """
    form = game.form
    psis = game.expected_features(outcome)
    actions = ActionVariables(form, game.context)
    losses = []
    for subgame, psi in zip(form.subgames, psis, strict=True):
        features = FeatureExpressions(actions, subgame, game.allowed(subgame))
        titles, table, atoms = game.losses_at(subgame, psi)
        if len(titles) > MOST_COORDINATES and not any(atoms):
            losses.append(cp.max(features.losses("losses", table)))
            continue
        for title, row, convex_terms in zip(titles, table.toarray(), atoms, strict=True):
            values = [
                _ATOMS[function](features.losses(f"means({title})", arguments))
                for function, arguments in convex_terms
            ]
            losses.append(total([features.loss(title, row), *values]))
    # A closed coordinate has the loss 0.
    if len(game.open_lines) < form.layout.size or not losses:
        losses.append(cp.Constant(0.0))
    return cp.Problem(cp.Minimize(_largest(losses)), actions.constraints)


def _largest(losses: list[Any]) -> Any:
    return cp.maximum(*losses) if len(losses) > 1 else losses[0]
