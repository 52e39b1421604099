"""Several learners in one game, in which their actions are each other's outcomes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from omm_dsl.api.result import Result, result_of
from omm_dsl.api.spec import Spec
from omm_dsl.base.options import Options, takes
from omm_dsl.errors import OmmError
from omm_dsl.runs.simulation import Contexts
from omm_dsl.runs.together import Outcomes, simulate_together


@takes("rule", "backend", "delta", "seed", "trace")
def play_together(
    sets: Mapping[str, Spec],
    rounds: int,
    outcomes: Outcomes | None = None,
    *,
    contexts: Contexts | None = None,
    **options: Any,
) -> dict[str, Result]:
    """Let some learners play each other, and return each one's result by its name.

    They move simultaneously, and their draws are independent even if they share a spec.

    Parameters
    ----------
    players
        Each player's spec, by a name of your choice.
    rounds
        How many to play.
    outcomes
        A function from the round's actions, by player, to its outcomes, by player. Without it, an
        outcome is another player's action or `emit` of that name, or is named `PLAYER_ACTION`.
    contexts
        A function from the round's number to a row of contexts, which all the players see.
    """
    is_mapping = isinstance(sets, Mapping)
    if not (is_mapping and all(isinstance(spec, Spec) for spec in sets.values())):
        raise OmmError('`players` maps names to specs, as in {"row": spec, "column": other}.')
    compiled = {name: spec.compiled for name, spec in sets.items()}
    finished = simulate_together(compiled, rounds, outcomes, contexts, Options.of(**options))
    return {name: result_of(run) for name, run in finished.items()}
