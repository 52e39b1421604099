"""A prover for requirements that one mixed strategy meets in every context, such as a fair coin.

Branch and bound takes each action at its own worst context, so it misses losses that cancel only
in a mixture. Here the mixture is chosen first, and its worst context is taken afterwards.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import sparse

from omm_dsl.analysis.covering import cover_outcomes
from omm_dsl.analysis.envelope import Envelope
from omm_dsl.analysis.question import Budget, Question
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.lowering.form import Subgame

# The most rounds of constraint generation.
MOST_CUTS = 20
# This prover gets the question's budget divided by this.
BUDGET_DIVISOR = 20


def by_fixed_strategy(question: Question) -> float:
    """Return an upper bound on the LMF value, and so on the AMF value, from one mixed strategy.

    Constraint generation finds a strategy that meets the requirements in the sampled contexts. An
    `Envelope` then bounds its losses in all contexts.
    """
    actions = question.subgame.actions
    region = question.region
    games = question.witnesses.games
    if not (question.has_verdict and question.has_unsampled_games):
        return math.inf
    if any(map(region.free_variables, [*actions.features, *actions.constraints])):
        return math.inf
    allowed = region.surely_hold(actions.joint.allowed, len(games[0].allowed))
    open_games = [game for game in games if len(game.lines)]
    if not (allowed.any() and open_games):
        return math.inf
    # Only this game's set of actions is used. The cuts come from all the games.
    solver_game = open_games[0].restricted(open_games[0].lines, allowed)
    budget = Budget(question.steps // BUDGET_DIVISOR)
    phi = solver_game.even_mixture()
    cuts = []
    for _ in range(MOST_CUTS):
        if not budget.spend(sum(game.steps_for_a_cut for game in open_games)):
            break
        new_cuts = sparse.vstack([game.cuts(phi)[1] for game in open_games], format="csr")
        if (new_cuts @ phi).max() <= question.rounding:
            return _worst_loss(question, phi)
        cuts.append(new_cuts)
        bound, phi = solver_game.minimise_worst(sparse.vstack(cuts, format="csr"))
        if bound.value > question.precision:
            break
    return math.inf


def _worst_loss(question: Question, phi: np.ndarray) -> float:
    """Return an upper bound on every coordinate under `phi`, in any context and at any outcome."""
    envelope = Envelope(question.subgame, question.region, sparse.csc_array(phi[:, None]), 0.0)
    if cover := cover_outcomes(question.sets, question.region, envelope):
        bounds = np.max([envelope(corner) for corner in cover.corners], axis=0)
    else:
        # The envelope is sublinear in the outcome's features, so each can be taken by itself.
        unit = np.zeros(question.subgame.outcomes.size)
        bounds = np.zeros(len(envelope.entry_row))
        for feature, (low, high) in enumerate(_feature_ends(question.subgame)):
            unit[feature] = 1.0
            bounds += np.maximum(envelope(low * unit), envelope(high * unit))
            unit[feature] = 0.0
    return max(float(envelope.worst_by_action(bounds)[0]), envelope.floor)


def _feature_ends(subgame: Subgame) -> list[tuple[float, float]]:
    """Return a lower and an upper bound on each entry of `psi`."""
    space = subgame.outcomes
    ends = [(1.0, 1.0), *map(subgame.ranges, space.convex_features)]
    for _, _, power in space.runs:
        amount = nodes.make("pow", space.base, nodes.const(power)) if power else nodes.ONE
        low, high = subgame.ranges(amount)
        ends.append((min(low, 0.0), max(high, 0.0)))
    return ends
