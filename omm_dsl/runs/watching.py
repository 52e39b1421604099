"""Runs that record their insides for the playground.

`trace` follows some coordinates through every round, and `look_at_rounds` records everything about
a few rounds. A run with the same seed repeats exactly, so both play it again from its start.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from omm_dsl.base.options import Options
from omm_dsl.compiler.expressions.values import joined
from omm_dsl.compiler.passes import Compiled
from omm_dsl.engine.engine import RoundRecord
from omm_dsl.errors import DataError
from omm_dsl.kernel.arrays import SHOW_SETTLED
from omm_dsl.online.feeder import Feeder
from omm_dsl.online.recorder import Moment, Recorder
from omm_dsl.online.session import Session
from omm_dsl.runs.resuming import with_horizon_and_batch_size
from omm_dsl.runs.running import FinishedRun
from omm_dsl.runs.simulation import Transcript, play
from omm_dsl.runs.table import InputTable, open_output, rows_per_chunk
from omm_dsl.runs.table_run import TableRun

# Within these limits every coordinate is traced. Past them, a first run picks some candidates.
MOST_TRACED_COORDINATES = 2000
MOST_TRACED_NUMBERS = 5_000_000
CANDIDATES = 30
# Bounds are slow to work out and change slowly, so they are taken only so many times.
BOUND_STEPS = 100


@dataclass(frozen=True)
class Source:
    """Where a run's outcomes come from: the file `data`, or else an `adversary`.

    For a file, `rounds` is the number of its rows.
    """

    rounds: int
    adversary: str = "worst"
    data: str | None = None

    @classmethod
    def of_file(cls, compiled: Compiled, data: str, most_rows: int) -> Source:
        """Count the rows of the file `data`, and refuse it as soon as they pass `most_rows`."""
        rows = 0
        for chunk in InputTable.of(data, compiled.schema, rows_per_chunk(compiled.form), Options()):
            rows += len(chunk)
            if rows > most_rows:
                raise DataError(f"{data}: it has more than {most_rows:,} rows, which is the limit.")
        return cls(rows, data=data)


class Trajectories(NamedTuple):
    """The values of some `coordinates` after every round.

    The other fields are matrices, rounds by coordinates, with NaN where nothing was recorded.
    `shares` has each coordinate's share of the weight of all coordinates, traced or not.
    """

    coordinates: np.ndarray
    shares: np.ndarray
    totals: np.ndarray
    bounds: np.ndarray
    prices: np.ndarray


class RoundDetail(NamedTuple):
    """Everything about one round.

    moment: its context, strategy, action and outcome.
    record: the weights and the game with which it was played.
    shares, prices: every coordinate's share of the weight, and its price, after the round.
    """

    moment: Moment
    record: RoundRecord
    shares: np.ndarray
    prices: np.ndarray


def shares_of(weights: np.ndarray) -> np.ndarray:
    """Return the weights, scaled to sum to 1 unless they are all 0."""
    return weights / (weights.sum() or 1.0)


def next_shares(session: Session) -> np.ndarray:
    """Return each coordinate's share of the weight with which the next round will be played."""
    session.rule.before_play()
    return shares_of(session.rule.state.weights)


def trace(compiled: Compiled, source: Source, options: Options) -> tuple[FinishedRun, Trajectories]:
    """Play a whole run and trace every coordinate, or if they are too many the `_candidates`."""
    size = compiled.form.layout.size
    if size <= MOST_TRACED_COORDINATES and size * source.rounds <= MOST_TRACED_NUMBERS:
        coordinates = np.arange(size)
    else:
        first_run = _play(_new_session(compiled, source, options), source)
        coordinates = _candidates(first_run.session)
    session = _new_session(compiled, source, options)
    tracer = _Tracer(session, source.rounds, coordinates)
    session.recorder = tracer
    return _play(session, source), tracer.trajectories


def look_at_rounds(
    compiled: Compiled, source: Source, options: Options, rounds: range
) -> tuple[Session, list[RoundDetail]]:
    """Play a run up to some `rounds`, and return the detail of each that got its outcome."""
    session = _new_session(compiled, source, replace(options, looks=frozenset(rounds)))
    recorder = _DetailRecorder(session, rounds)
    session.recorder = recorder
    with suppress(_StopRun):
        _play(session, source)
    return session, recorder.details


def _new_session(compiled: Compiled, source: Source, options: Options) -> Session:
    return Session(compiled, with_horizon_and_batch_size(options, lambda: (source.rounds, 1)))


def _play(session: Session, source: Source) -> FinishedRun:
    at_once = rows_per_chunk(session.form)
    if source.data is None:
        transcript = Transcript(session)
        for rows, revealed in play(session, source.rounds, source.adversary, at_once=at_once):
            transcript.add(rows, revealed)
        return transcript.finish("")
    table = InputTable.of(source.data, session.schema, at_once, session.options)
    actions: list[Mapping[str, np.ndarray]] = []
    with open_output(session.moves.names, source.data, session.options, actions) as output:
        TableRun(session).play(table, output)
    Feeder(session).reveal_held()
    return FinishedRun(session, joined(actions), session.stop_recording(""))


def _candidates(session: Session) -> np.ndarray:
    """Return the coordinates with the largest totals, worst windows and prices after a run."""
    accounts = session.rule.state.accounts
    totals = np.where(accounts["rounds"] > 0, session.rule.total_losses(), -np.inf)
    measures = (totals, accounts["worst_sum"], session.player.dual_values())
    return np.unique(np.concatenate([np.argsort(-measure)[:CANDIDATES] for measure in measures]))


class _Tracer(Recorder):
    """A recorder that stops the compiled loop after every round, to fill its `trajectories`."""

    def __init__(self, session: Session, rounds: int, coordinates: np.ndarray) -> None:
        super().__init__(session.player, session.ledger, session.groups, session.options)
        self._session = session
        self._bound_rounds = set(np.linspace(1, rounds, BOUND_STEPS).round().astype(int).tolist())
        self.trajectories = Trajectories(
            coordinates, *np.full((4, rounds, len(coordinates)), np.nan)
        )

    def mark(self, events: np.ndarray, numbers: np.ndarray) -> None:
        super().mark(events, numbers)
        events["steps"] |= SHOW_SETTLED

    def settled(self, row: int) -> None:
        super().settled(row)
        session = self._session
        number = session.ledger.numbers.item(row)
        coordinates, shares, totals, bounds, prices = self.trajectories
        shares[number - 1] = next_shares(session)[coordinates]
        totals[number - 1] = session.rule.total_losses()[coordinates]
        if session.player.prices is not None:
            prices[number - 1] = session.player.dual_values()[coordinates]
        if number in self._bound_rounds:
            bounds[number - 1] = session.rule.bounds_and_shares_used(coordinates)[0]


class _StopRun(Exception):
    """Stops a run after the last round that is to be looked at."""


class _DetailRecorder(Recorder):
    """A recorder that collects the `details` of some rounds, and then stops the run."""

    def __init__(self, session: Session, rounds: range) -> None:
        super().__init__(session.player, session.ledger, session.groups, session.options)
        self._session = session
        self._wanted = rounds
        self.details: list[RoundDetail] = []

    def settled(self, row: int) -> None:
        super().settled(row)
        session = self._session
        number = session.ledger.numbers.item(row)
        if number in self._wanted:
            record = self.records[number]
            assert record is not None
            prices = session.player.dual_values()
            detail = RoundDetail(self.moments[-1], record, next_shares(session), prices)
            self.details.append(detail)
        if number >= self._wanted[-1]:
            raise _StopRun
