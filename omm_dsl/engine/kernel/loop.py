"""The loop over rounds: weigh, solve, draw, settle. Every backend plays through it."""

from __future__ import annotations

import numpy as np

from omm_dsl.engine.kernel.arrays import (
    COMMIT,
    TOLERANCE,
    WAIT,
    Losses,
    Rounds,
    Rule,
    Scratch,
    Shape,
    State,
)
from omm_dsl.engine.kernel.jit import entry, hot
from omm_dsl.engine.kernel.solve import solve
from omm_dsl.engine.kernel.weights import commit, open_blocks, settle, weigh

# How far the first round has already come.
FRESH, SOLVED, PLAYED = range(3)
Machine = tuple[Shape, Losses, Rule, State, Scratch]


@entry
def advance(machine: Machine, rounds: Rounds, start: int, stop: int, stage: int, own: bool) -> int:
    """Play rounds `start` to `stop`, and return the first that Python must solve, or `stop`.

    Without `own`, the kernel solves nothing itself.
    """
    shape, losses, rule, state, scratch = machine
    for t in range(start, stop):
        open_blocks(losses, state, rounds, t)
        if stage == FRESH:
            weigh(losses, rule, state, scratch, rounds, t)
            for k in range(rounds.first_possible - rounds.first_allowed):
                scratch.allowed[k] = rounds.inputs[rounds.first_allowed + k, t] > 0
            for k in range(len(rounds.inputs) - rounds.first_possible):
                scratch.possible[k] = rounds.inputs[rounds.first_possible + k, t] > 0
            if not (own and solve(shape, scratch, rule.requirements, losses.preference >= 0)):
                return t
        if stage != PLAYED:
            _issue(losses, rule, state, scratch, rounds, t)
        if rounds.steps[t] != WAIT:
            settle(shape, losses, rule, state, rounds, t)
        if rounds.steps[t] == COMMIT:
            commit(losses, rule, state)
        stage = FRESH
    return stop


@hot
def uniform(seed: int, number: int) -> float:
    """A draw from [0, 1) that depends only on the seed and the round, by SplitMix64."""
    z = np.uint64(seed) + np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((z ^ (z >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@hot
def _issue(
    losses: Losses, rule: Rule, state: State, scratch: Scratch, rounds: Rounds, t: int
) -> None:
    ticket, verdict, strategy = rounds.tickets[t], scratch.verdict[0], scratch.strategy
    left, ticket.drawn = uniform(rule.seed, rounds.first_round + t), 0.0
    for action in range(losses.draws):
        if strategy[1 + action] > 0:
            ticket.drawn = action
            left -= strategy[1 + action]
            if left < 0:
                break
    for k in range(len(rounds.points)):
        rounds.points[k, t] = strategy[1 + losses.draws + k]

    potential, tolerance = state.totals[0].potential, TOLERANCE * verdict.scale
    goal = verdict.budget if rule.requirements else verdict.lower
    ticket.slippage = min(max(verdict.upper - goal, 0.0), tolerance) / potential
    ticket.unmet = rule.requirements and verdict.lower > tolerance
    ticket.shift = 0.0
    # The shift is the proved value of the game, so bad play cannot raise its own bound.
    if not rule.requirements and verdict.open_weight > 0:
        value = min(max(verdict.lower / verdict.open_weight, rule.least_shift), rule.most_shift)
        ticket.shift = value if rule.anytime else value * verdict.open_weight / potential


@entry
def end_batch(losses: Losses, rule: Rule, state: State) -> None:
    commit(losses, rule, state)
