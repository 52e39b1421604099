"""Simulate a repeated game among several learners, whose actions are each other's outcomes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from omm_dsl.base.options import Options, whole_number
from omm_dsl.compiler.passes import Compiled
from omm_dsl.errors import OmmError
from omm_dsl.runs.running import FinishedRun
from omm_dsl.runs.simulation import Contexts, Transcript, start_simulation

RowByPlayer = Mapping[str, Mapping[str, Any]]
Outcomes = Callable[[RowByPlayer], RowByPlayer]


def simulate_together(
    sets: Mapping[str, Compiled],
    rounds: int,
    outcomes: Outcomes | None,
    contexts: Contexts | None,
    options: Options,
) -> dict[str, FinishedRun]:
    """Play a repeated game among several learners, and return each one's run.

    `outcomes` maps all players' actions to each player's outcome. By default, a player's outcomes
    are the other players' actions of the same names.
    """
    rounds = whole_number("rounds", rounds, 1)
    seeds = np.random.SeedSequence(options.seed).generate_state(len(sets)).tolist()
    sessions = {
        name: start_simulation(compiled, rounds, replace(options, seed=seed))
        for (name, compiled), seed in zip(sets.items(), seeds, strict=True)
    }
    transcripts = {name: Transcript(session) for name, session in sessions.items()}
    for number in range(1, rounds + 1):
        context = contexts(number) if contexts else {}
        places = {name: f"round {number} of '{name}'" for name in sessions}
        plays = {
            name: session.issue(session.schema.context(context, places[name]), places[name])
            for name, session in sessions.items()
        }
        actions = {name: sessions[name].moves.columns(play.values) for name, play in plays.items()}
        revealed = outcomes(actions) if outcomes else _others_actions(actions)
        if not (isinstance(revealed, Mapping) and revealed.keys() >= sessions.keys()):
            raise OmmError(f"`outcomes` must return a row for each of {', '.join(sessions)}.")
        for name, session in sessions.items():
            outcome = session.schema.outcome(revealed[name], places[name])
            row = plays[name].row
            session.settle(row, outcome, places[name])
            transcripts[name].add(slice(row, row + 1), outcome)
    origin = f"Simulated data, from a game of {', '.join(sessions)}"
    return {name: transcript.finish(origin) for name, transcript in transcripts.items()}


def _others_actions(actions: RowByPlayer) -> RowByPlayer:
    """Return, for each player, a row of the other players' actions.

    Each stands under `PLAYER_ACTION`, and under `ACTION` too if just one other player has that.
    """
    outcomes = {}
    for player in actions:
        others = [
            (owner, name, value)
            for owner, row in actions.items()
            if owner != player
            for name, value in row.items()
        ]
        counts = Counter(name for _, name, _ in others)
        outcomes[player] = {name: value for _, name, value in others if counts[name] == 1}
        outcomes[player] |= {f"{other}_{name}": value for other, name, value in others}
    return outcomes
