"""The order of play: which rounds are issued, waiting or settled, one at a time or in blocks."""

from __future__ import annotations

import time
from dataclasses import dataclass
from functools import partial

import numpy as np

from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.backends.chain import Choice
from omm_dsl.engine.inputs import Known, Where, row_of, rows_of
from omm_dsl.engine.kernel.arrays import COMMIT, SETTLE, Rounds
from omm_dsl.engine.moves import Moves
from omm_dsl.online.books import Books
from omm_dsl.online.certificate import Certificate
from omm_dsl.online.options import Settings
from omm_dsl.online.trace import Trace


@dataclass(frozen=True)
class Issued:
    """A round that was played. It is `late` if its batch was already full."""

    number: int
    values: Known
    rounds: Rounds
    phi: np.ndarray
    late: bool


@dataclass(frozen=True)
class Block:
    """Rounds whose outcomes are known, checked and ready to play."""

    values: Known
    rounds: Rounds
    where: Where


class Session:
    def __init__(self, form: Form, settings: Settings, backend: Choice) -> None:
        self.form, self.settings, self.backend = form, settings, backend
        self.books, self.moves = Books(form, settings, backend), Moves(form)
        self.engine = self.books.engine
        self.issued = 0
        self.pending: dict[int, Issued] = {}
        self.seconds = 0.0

    @property
    def uncommitted(self) -> int:
        """Settled rounds whose batch has not yet moved the weights."""
        return int(self.books.totals["settled"] - self.books.totals["committed"])

    def certificate(self) -> Certificate:
        return self.books.certificate(len(self.pending))

    def look(self, values: Known, place: str, issue: bool = False) -> Issued:
        """Work out the next round's play. Nothing changes unless it is also to `issue`."""
        number, engine = self.issued + 1, self.engine
        values[self.form.checked.round] = float(number)

        def where(_: int) -> str:
            return place

        newcomers = self.books.roster.assign(values, 1, where)
        rounds = engine.new_rounds(engine.inputs.of_context(values, 1, where), number)
        faults = engine.chain.passed_over if issue else engine.chain.passed_over.copy()
        try:
            engine.play(rounds, 0, 1, values, where)
        finally:
            engine.chain.passed_over = faults
        late = len(self.pending) + self.uncommitted >= self.settings.batch
        play = self.recall(number, values, rounds, engine.scratch.strategy.copy(), late)
        if issue:
            self.books.roster.admit(newcomers)
            self.issued, self.pending[number] = number, play
        return play

    def recall(
        self, number: int, values: Known, rounds: Rounds, phi: np.ndarray, late: bool
    ) -> Issued:
        action = self.moves.values(int(rounds.tickets[0]["drawn"]), rounds.points[:, 0].tolist())
        return Issued(number, values | action, rounds, phi, late)

    def settle(self, number: int, revealed: Known, place: str, computed: bool = False) -> Known:
        """Learn the outcome of a pending round, and return all of that round's values."""
        play = self.pending[number]
        values = play.values | revealed
        play.rounds.outcomes[:] = self.engine.inputs.of_outcome(
            values, 1, lambda _: place, computed
        )
        del self.pending[number]
        ends = not self.pending or self.uncommitted + 1 >= self.settings.batch
        play.rounds.steps[0] = COMMIT if ends else SETTLE
        self.engine.settle(play.rounds)
        self.books.late += play.late
        self.books.count(values, 1)
        return values

    def prepare(self, values: Known, rows: int, where: Where, starts: np.ndarray | None) -> Block:
        """`starts` marks the rows that begin a batch. Without it, every batch is full."""
        began, first, engine = time.perf_counter(), self.issued + 1, self.engine
        values[self.form.checked.round] = np.arange(first, first + rows, dtype=float)
        newcomers = self.books.roster.assign(values, rows, where)
        rounds = engine.new_rounds(engine.inputs.of_context(values, rows, where), first)
        rounds.outcomes[:] = engine.inputs.of_outcome(values, rows, where)
        self.books.roster.admit(newcomers)
        self._plan_batches(rounds.steps, starts)
        self.seconds += time.perf_counter() - began
        return Block(values, rounds, where)

    def feed(self, block: Block, trace: Trace | None, is_last: bool) -> None:
        """Play and settle a block. If that fails, the rounds before the failure stay settled."""
        began, rounds, rows = time.perf_counter(), block.rounds, len(block.rounds.steps)
        settled, first, start = self.books.totals["settled"], rounds.first_round, 0
        play = partial(self.engine.play, rounds, values=block.values, where=block.where)
        try:
            for number in trace.due(first, first + rows - 1, is_last) if trace else []:
                assert trace is not None
                k = number - first
                play(start, k)
                trace.before()
                play(k, start := k + 1)
                action = self.moves.values(int(rounds.tickets[k]["drawn"]), rounds.points[:, k])
                trace.after(row_of(block.values, k) | action)
            play(start, rows)
        finally:
            done = int(self.books.totals["settled"] - settled)
            actions = self.moves.values(rounds.tickets["drawn"].astype(np.int64), rounds.points)
            self.books.count(rows_of(block.values | actions, slice(done)), done)
            self.books.late += done * bool(self.pending)
            self.issued += done
            self.seconds += time.perf_counter() - began

    def _plan_batches(self, steps: np.ndarray, starts: np.ndarray | None) -> None:
        size, places = self.settings.batch, np.arange(len(steps))
        if size == 1 and starts is None:
            steps[:] = COMMIT
            return
        starts = np.zeros(len(steps), bool) if starts is None else starts
        if starts[0]:
            self.engine.end_batch()
        began = np.maximum.accumulate(np.where(starts, places, -self.uncommitted))
        ends = ((places - began + 1) % size == 0) | np.append(starts[1:], False)
        steps[:] = np.where(ends, COMMIT, SETTLE)
