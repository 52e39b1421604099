"""Play a session against an adversary, on random contexts or on those that a function gives."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from omm_dsl.base.options import Options, whole_number
from omm_dsl.compiler.expressions.nodes import Reads, Variable
from omm_dsl.compiler.expressions.values import FunctionError, VariableValues, rows_of
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.passes import Compiled
from omm_dsl.engine.contexts import ContextMaker
from omm_dsl.engine.moves import as_row
from omm_dsl.errors import DataError, OmmError
from omm_dsl.online.feeder import Feeder, Rows
from omm_dsl.online.session import Issued, Session
from omm_dsl.runs.adversaries import BuiltInAdversary
from omm_dsl.runs.resuming import with_horizon_and_batch_size
from omm_dsl.runs.running import FinishedRun
from omm_dsl.runs.table import check_paths, open_output, rows_per_chunk
from omm_dsl.tables.columns import Kind
from omm_dsl.tables.reading import read_table

Adversary = Callable[[dict[str, Any], dict[Any, float]], Mapping[str, Any]]
Contexts = Callable[[int], Mapping[str, Any]]
DEFAULT_ROUNDS = 2000
TRIES_FOR_A_CONTEXT = 200


class Transcript:
    """Collects a simulation's contexts, actions and outcomes, if `keep` or `out` needs them."""

    def __init__(self, session: Session) -> None:
        self._session = session
        form = session.form
        shown = [*form.declared(Reads.CONTEXT | Reads.ACTION | Reads.OUTCOME), form.round]
        self._kept: dict[Variable, list[Any]] = {variable: [] for variable in shown}

    def add(self, rows: slice, revealed: VariableValues) -> None:
        """Keep some ledger `rows` that were just settled, with even their unobserved outcomes."""
        session = self._session
        if session.options.keep or session.options.out:
            values = session.table.values(rows, list(self._kept)) | revealed
            for variable, pieces in self._kept.items():
                pieces.append(np.atleast_1d(np.asarray(values[variable], _dtype(variable))))

    def finish(self, origin: str) -> FinishedRun:
        """Write any `--out`, and return the run. `origin` says where the outcomes came from."""
        session = self._session
        form = session.form
        # The empty array serves a transcript that has kept nothing.
        table = {
            variable: np.concatenate([np.zeros(0, _dtype(variable)), *pieces])
            for variable, pieces in self._kept.items()
        }
        rows = as_row(table, Reads.CONTEXT | Reads.OUTCOME, form)
        actions = session.moves.columns(table, len(table[form.round]))
        if session.options.out is not None:
            _write(rows or {"round": table[form.round].astype(int)}, actions, session.options)
        return FinishedRun(session, actions, session.stop_recording(origin), rows)


def _dtype(variable: Variable) -> type:
    return object if variable.kind is Kind.TEXT else float


def start_simulation(compiled: Compiled, rounds: int, options: Options) -> Session:
    """Return a new session for a game of so many `rounds`, with its recorder started."""
    session = Session(compiled, with_horizon_and_batch_size(options, lambda: (rounds, 1)))
    session.start_recording(lambda: rounds, last=rounds)
    return session


def simulate(
    compiled: Compiled,
    rounds: int,
    adversary: str | Adversary,
    options: Options,
    contexts: Contexts | None = None,
) -> FinishedRun:
    """Play so many rounds against a built-in adversary, given by its name, or a function."""
    check_paths(compiled, None, options)
    rounds = whole_number("rounds", rounds, 1)
    session = start_simulation(compiled, rounds, options)
    transcript = Transcript(session)
    for rows, revealed in play(session, rounds, adversary, contexts, rows_per_chunk(compiled.form)):
        transcript.add(rows, revealed)
        if options.progress:
            options.progress(session.issued / rounds)
    name = f"the adversary '{adversary}'" if isinstance(adversary, str) else "a Python function"
    return transcript.finish(f"Simulated data, from {name}")


def _write(rows: dict[str, np.ndarray], actions: dict[str, np.ndarray], options: Options) -> None:
    """Write the simulated rows to `options.out`, with their actions beside them."""
    start = 0
    with open_output(list(actions), None, replace(options, progress=None), []) as output:
        for chunk in read_table(rows, []):
            span = slice(start, start + len(chunk))
            output(chunk, {name: column[span] for name, column in actions.items()})
            start += len(chunk)


def play(
    session: Session,
    rounds: int,
    adversary: str | Adversary,
    contexts: Contexts | None = None,
    at_once: int = 1,
) -> Iterator[tuple[slice, VariableValues]]:
    """Return an iterator that plays the rounds, and yields their ledger rows and their outcomes.

    Each item is one settled round, or up to `at_once` of them if no Python function takes part.
    """
    if not (contexts is None or callable(contexts)):
        raise OmmError("`contexts` takes a function from the round's number to a row.")
    maker = ContextMaker(session.form, np.random.default_rng([session.options.seed, 1]))
    if not isinstance(adversary, str):
        return _against_function(session, rounds, adversary, contexts, iter(maker))
    built_in = BuiltInAdversary(session, adversary, rounds, at_once)
    if contexts:
        return _on_given_contexts(session, rounds, built_in, contexts)
    return _on_made_up_contexts(session, rounds, built_in, maker, at_once)


def _play_against_built_in(feeder: Feeder, values: VariableValues, first: int, count: int) -> None:
    """Play `count` rounds in the contexts `values`. `first` is the number of the first round."""
    rows = Rows(values, np.ones(count, bool), lambda k: f"round {first + k}", is_last=False)
    feeder.feed(rows, is_simulated=True)


def _latest_rounds(
    session: Session, adversary: BuiltInAdversary, count: int
) -> tuple[slice, VariableValues]:
    """Return the ledger rows of the last `count` rounds, and the outcomes picked in them."""
    rows = slice(session.ledger.size - count, session.ledger.size)
    return rows, adversary.outcomes(session.ledger.numbers[rows])


def _on_made_up_contexts(
    session: Session,
    rounds: int,
    adversary: BuiltInAdversary,
    maker: ContextMaker,
    most_at_once: int,
) -> Iterator[tuple[slice, VariableValues]]:
    """Play on random contexts, skipping any that the spec refuses, such as one with no action.

    After a refusal the contexts are tried singly, to find the one at fault. Their number then
    doubles with each success, up to `most_at_once`.
    """
    feeder = Feeder(session)
    at_once = most_at_once
    refused = 0
    for pool, pool_size in maker.pools():
        used = 0
        while used < pool_size and session.issued < rounds:
            issued_before = session.issued
            count = min(at_once, pool_size - used, rounds - issued_before)
            try:
                _play_against_built_in(
                    feeder, rows_of(pool, slice(used, used + count)), issued_before + 1, count
                )
                at_once = min(2 * at_once, most_at_once)
            except FunctionError:
                raise
            except DataError:
                # Only a context that was tried alone is known to be the one that was refused.
                if count == 1:
                    used += 1
                    refused += 1
                if refused >= TRIES_FOR_A_CONTEXT:
                    raise
                at_once = 1
            if played := session.issued - issued_before:
                used += played
                refused = 0
                yield _latest_rounds(session, adversary, played)
        if session.issued >= rounds:
            return


def _on_given_contexts(
    session: Session, rounds: int, adversary: BuiltInAdversary, contexts: Contexts
) -> Iterator[tuple[slice, VariableValues]]:
    feeder = Feeder(session)
    for number in range(1, rounds + 1):
        _play_against_built_in(
            feeder, session.schema.context(contexts(number), f"round {number}"), number, 1
        )
        yield _latest_rounds(session, adversary, 1)


def _against_function(
    session: Session,
    rounds: int,
    adversary: Adversary,
    contexts: Contexts | None,
    made_up: Iterator[VariableValues],
) -> Iterator[tuple[slice, VariableValues]]:
    """Play against a Python function, which sees each round's context and mixed strategy."""
    form = session.form
    schema = session.schema
    for number in range(1, rounds + 1):
        place = f"round {number}"
        with session.timed():
            if contexts:
                issued = session.issue(schema.context(contexts(number), place), place)
            else:
                issued = issue_next(session, made_up, place)
            context = as_row(issued.values, Reads.CONTEXT, form)
            row = adversary(context, session.moves.lottery(issued.strategy))
            gives_observations = _gives_observations(form, row)
            wanted = schema.revealed if gives_observations else form.declared(Reads.OUTCOME)
            revealed = schema.decode(wanted, row, place)
            session.settle(issued.row, revealed, place, is_picked=not gives_observations)
        yield slice(issued.row, issued.row + 1), revealed


def _gives_observations(form: Form, row: Mapping[str, Any]) -> bool:
    """Whether an adversary's row has the `observe` values, from which outcomes are computed.

    Otherwise the adversary has to pick the computed outcomes itself.
    """
    observed = form.declared(Reads.OBSERVED)
    if not observed or not hasattr(row, "keys"):
        return False
    if not all(variable.column_name in row for variable in observed):
        return False
    return any(variable.column_name not in row for variable in form.computed)


def issue_next(
    session: Session, contexts: Iterator[VariableValues], place: str, wants_record: bool = False
) -> Issued:
    """Issue a round in the next of the `contexts` that the spec accepts, skipping refused ones."""
    for _ in range(TRIES_FOR_A_CONTEXT - 1):
        try:
            return session.issue(next(contexts), place, wants_record=wants_record)
        except FunctionError:
            raise
        except DataError:
            continue
    return session.issue(next(contexts), place, wants_record=wants_record)
