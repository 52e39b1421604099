"""Play a session against an adversary, on made-up contexts."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.schema import Schema
from omm_dsl.engine.contexts import ContextMaker
from omm_dsl.engine.inputs import Known
from omm_dsl.engine.moves import as_row
from omm_dsl.errors import DataError, OmmError
from omm_dsl.online.session import Issued, Session
from omm_dsl.online.trace import Trace
from omm_dsl.runs.adversaries import Adversaries

Adversary = Callable[[dict[str, Any], dict[Any, float]], Mapping[str, Any]]
TRIES_FOR_A_CONTEXT = 200


def simulate(
    session: Session, schema: Schema, rounds: int, adversary: str | Adversary, trace: Trace | None
) -> Iterator[Known]:
    """Yield all the values of each round once it is settled."""
    form, random = session.form, np.random.default_rng([session.settings.seed, 1])
    maker, built_in = ContextMaker(form, random), Adversaries(session, random, rounds).by_name
    if isinstance(adversary, str) and adversary not in built_in:
        raise OmmError(
            f"There is no adversary '{adversary}'. Use {', '.join(built_in)} or a function."
        )
    contexts, due = iter(maker), set(trace.due(1, rounds, True) if trace else ())
    outcomes, observed = (form.checked.declared(sort) for sort in (Reads.OUTCOME, Reads.OBSERVED))
    for number in range(1, rounds + 1):
        began, place = time.perf_counter(), f"round {number}"
        play = _issue(session, contexts, place)
        if isinstance(adversary, str):
            revealed = built_in[adversary](play)
        else:
            row = adversary(
                as_row(play.values, Reads.CONTEXT, form), session.moves.lottery(play.phi)
            )
            revealed = schema.decode(outcomes, row, place)
        # The adversary picks computed outcomes itself, so there is nothing to observe.
        revealed |= dict.fromkeys(observed, np.nan)
        if trace and number in due:
            trace.before()
        values = session.settle(number, revealed, place, computed=True)
        session.seconds += time.perf_counter() - began
        if trace and number in due:
            trace.after(values)
        yield values


def _issue(session: Session, contexts: Iterator[Known], place: str) -> Issued:
    """Play the next context that the spec accepts: one that leaves an action, for instance."""
    for _ in range(TRIES_FOR_A_CONTEXT - 1):
        try:
            return session.look(next(contexts), place, issue=True)
        except DataError:
            continue
    return session.look(next(contexts), place, issue=True)
