"""Find an objective's strategy with the backends, in a round that the kernel cannot solve.

kernel/favourite.py has already put the Lagrangian in `scratch.preference`, and has found the
`unconstrained` and `favourite` distributions over the finite actions.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from omm_dsl.compiler.lowering.form import Subgame
from omm_dsl.engine.backends.chain import BackendChain, CheckedStrategy, worst_case
from omm_dsl.engine.backends.protocol import Game, Limits
from omm_dsl.kernel.arrays import TOLERANCE, Scratch

# A solver may miss a constraint by a little, so it is asked to stay inside by this share of it.
MARGIN = 1e-7


def solve_with_objective(
    backends: BackendChain,
    game: Game,
    scratch: Scratch,
    room: float,
    coefficients: np.ndarray,
    budgets: np.ndarray,
) -> CheckedStrategy:
    """Return the best safe strategy that keeps the enforced limits, or else the best safe one.

    `budgets` has the most that each line may lose, and the `coefficients` are the context's.
    """
    subgame = game.sets.subgame
    if not subgame.actions.continuous:
        return _solve_finite(backends, game, scratch, room)
    return _solve_continuous(backends, game, scratch, room, _limits(subgame, coefficients, budgets))


def _solve_finite(
    backends: BackendChain, game: Game, scratch: Scratch, room: float
) -> CheckedStrategy:
    """With only finite actions, take the steps of `_solve` in kernel/play.py."""
    costs = scratch.preference
    answer = _if_safe(game, scratch.favourite, room)
    if not answer and scratch.solution[0]["is_restricted"]:
        answer = backends.prefer(replace(game, allowed=scratch.eligible.copy()), costs, room)
        answer = answer or _if_safe(game, scratch.unconstrained, room)
    return answer or backends.solve(game, room, costs)


def _solve_continuous(
    backends: BackendChain, game: Game, scratch: Scratch, room: float, limits: Limits
) -> CheckedStrategy:
    """With a continuous action, solve without the `limits` first, and again if that breaks them.

    The first strategy, which is already safe, replaces `scratch.unconstrained`, since the prices
    learn from it. The second uses the predicted costs alone, so a round that needs it does not
    explore.
    """
    subgame = game.sets.subgame
    costs = scratch.preference
    answer = backends.solve(game, room, costs)
    if subgame.explored:
        # The finite actions follow Thompson sampling, if that is safe.
        finite = slice(1, 1 + subgame.actions.finite_count)
        phi = answer.phi.copy()
        phi[finite] = scratch.unconstrained[finite]
        answer = _if_safe(game, phi, room) or answer
    scratch.unconstrained[:] = answer.phi
    if not _keeps(subgame, answer.phi, limits):
        answer = _within(backends, game, costs, room, limits) or answer
    scratch.favourite[:] = answer.phi
    return answer


def _if_safe(game: Game, phi: np.ndarray, room: float) -> CheckedStrategy | None:
    """The strategy `phi` as an answer, if its worst case is within the room."""
    upper = worst_case(game, phi)
    return CheckedStrategy(phi.copy(), upper, -np.inf) if upper <= room + TOLERANCE else None


def _limits(subgame: Subgame, coefficients: np.ndarray, budgets: np.ndarray) -> Limits:
    """The enforced limits, as linear constraints on a strategy."""
    enforced = np.flatnonzero(np.isfinite(budgets))
    by_pair = (subgame.links[enforced] @ subgame.part_pairs(coefficients)).toarray()
    rows = np.zeros((len(enforced), subgame.actions.size))
    np.add.at(rows.T, subgame.pair_action, by_pair.T)
    return Limits(rows, budgets[enforced])


def _keeps(subgame: Subgame, phi: np.ndarray, limits: Limits) -> bool:
    """Whether a strategy keeps the limits, whichever of its finite actions is drawn."""
    finite = slice(1, 1 + subgame.actions.finite_count)
    losses = limits.rows @ phi
    if subgame.actions.finite_count:
        by_action = limits.rows[:, finite]
        losses += by_action[:, phi[finite] > 0].max(axis=1) - by_action @ phi[finite]
    return bool((losses <= limits.budgets).all())


def _within(
    backends: BackendChain, game: Game, costs: np.ndarray, room: float, limits: Limits
) -> CheckedStrategy | None:
    """The best safe strategy with a continuous action that keeps the limits, if there is one."""
    subgame = game.sets.subgame
    sizes = np.maximum(abs(limits.rows).max(axis=1), limits.budgets)
    inside = Limits(limits.rows, limits.budgets - MARGIN * sizes)
    answer = backends.prefer(game, costs, room, inside)
    answer = answer or backends.prefer(game, costs, room, limits)
    if not answer or game.allowed.sum() < 2 or not subgame.actions.finite_count:
        return answer
    if _keeps(subgame, answer.phi, limits):
        return answer
    # That mixed strategy keeps the limits only on average, so each of its actions is tried alone.
    actions = np.arange(subgame.actions.finite_count)
    games = (replace(game, allowed=actions == k) for k in np.flatnonzero(answer.phi[1 + actions]))
    answers = [safe for each in games if (safe := _within(backends, each, costs, room, limits))]
    return min(answers, key=lambda safe: safe.phi @ costs, default=None)
