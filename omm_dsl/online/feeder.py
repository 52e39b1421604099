"""Play many rows of a table at once, and learn each outcome when it falls due.

The compiled loop takes a list of *events*. Each names a row of the ledger and some *steps*, such as
`ISSUE` or `SETTLE` (see `kernel/arrays.py`). With no delay, one event issues and settles a round.
Otherwise `schedule.plan` interleaves the two kinds, in the order in which a live loop would meet
them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from omm_dsl.compiler.expressions.evaluate import evaluate
from omm_dsl.compiler.expressions.values import RowLocator, VariableValues, rows_of
from omm_dsl.compiler.schema import blank_too_early
from omm_dsl.engine.machine import events_of
from omm_dsl.kernel.arrays import (
    COMMIT,
    ISSUE,
    LOST,
    OPPOSE,
    REVEAL,
    REVEAL_PICKED,
    SETTLE,
    SETTLED,
    SHOW_WAITING,
    WAITING,
)
from omm_dsl.online import schedule
from omm_dsl.online.ledger import Id
from omm_dsl.online.session import Session

# About how many numbers the compiled loop may handle before it returns to Python.
WORK_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Rows:
    """Rows of a table that are decoded and ready to play."""

    # A column for each context and outcome.
    values: VariableValues
    # Whether each row has its outcome.
    has_outcome: np.ndarray
    # Gives the place of a row in the user's table, for a message.
    where: RowLocator
    # The columns of batch keys, of ids and of delays, if the options name them.
    keys: np.ndarray | None = None
    ids: Sequence[Id] | None = None
    delays: np.ndarray | None = None
    # For an outcome that a later row gave, the last round played before that row. Otherwise 0.
    arrivals: np.ndarray | None = None
    # Whether the table ends with these rows.
    is_last: bool = True

    def __len__(self) -> int:
        return len(self.has_outcome)

    def pick(self, rows: np.ndarray, is_last: bool = False) -> Rows:
        """Return the rows with these indices, which must be distinct and rising."""
        if len(rows) == len(self):
            return replace(self, values=dict(self.values), is_last=is_last)
        return Rows(
            rows_of(self.values, rows),
            self.has_outcome[rows],
            lambda k: self.where(int(rows[k])),
            None if self.keys is None else self.keys[rows],
            None if self.ids is None else [self.ids[k] for k in rows.tolist()],
            None if self.delays is None else self.delays[rows],
            None if self.arrivals is None else self.arrivals[rows],
            is_last,
        )


class Feeder:
    """Turns a table's rows into events for the compiled loop: issue a round, or settle one."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._ledger = session.ledger
        # Under `seen when`, the words that locate the first blank outcome that a play observes.
        # Such a blank is allowed only if no later play observes an outcome that is filled in.
        self.where_first_blank: str | None = None
        # About how many numbers one round handles. A solver may go over its game many times.
        work = len(session.rule.state.touched) + len(session.round_program.program.instructions)
        for game in session.form.subgames:
            sizes = len(game.pair_action) + game.actions.size + game.outcomes.pieces
            work += len(game.entry_pair) + 10 * sizes
        # Ctrl-C cannot interrupt compiled code, so that gets only so many events at a time.
        self._events_at_once = max(WORK_AT_ONCE // work, 1)

    def feed(self, rows: Rows, is_simulated: bool = False) -> slice:
        """Play some rows as new rounds, and return the rows that they have in the ledger.

        If a row is refused, those before it stay played. If `is_simulated`, the rows have no
        outcomes, and the session's adversary picks them.
        """
        session = self._session
        start = session.reserve(len(rows))
        new = slice(start, start + len(rows))
        with session.timed():
            self._ledger.numbers[new] = session.issued + 1 + np.arange(len(rows))
            if is_simulated:
                self._feed_without_waiting(rows, new, OPPOSE | REVEAL_PICKED)
            elif self._can_settle_at_once(rows):
                self._feed_without_waiting(rows, new, REVEAL)
            else:
                self._feed_with_waiting(rows, new)
        if session.schema.sometimes_seen and session.round_program.may_see_nothing:
            self._check_blanks(rows, new)
        return new

    def _feed_without_waiting(self, rows: Rows, new: slice, reveal: int) -> None:
        """Issue and settle each round in one event. `reveal` has the steps that get its outcome.

        Here and below, `new` is the slice of the ledger that the new rounds take.
        """
        ledger = self._ledger
        batches = ledger.schedule.batch + np.arange(1, len(rows) + 2)
        events = events_of(ISSUE | reveal | SETTLE, np.arange(new.start, new.stop))
        try:
            self._play(rows, new, events)
        finally:
            ledger.note_nothing_waits()
            self._advance_schedule(rows, batches, ledger.size - new.start)

    def _feed_with_waiting(self, rows: Rows, new: slice) -> None:
        """Issue the rounds, and between them settle or abandon each play that falls due."""
        ledger = self._ledger
        batches = ledger.schedule.batches(self._session.options, self._batch_starts(rows))
        events = self._plan_events(rows, new, batches)
        try:
            self._play(rows, new, events)
        finally:
            # After a refusal, some of the reserved rows were not played.
            ledger.timing[ledger.size : new.stop] = 0
            self._set_ids(rows, new.start)
            self._release_closed(events)
            self._advance_schedule(rows, batches, ledger.size - new.start)

    def _play(self, rows: Rows, new: slice, events: np.ndarray) -> None:
        """Stage the rows and run the events. The ledger grows by the rounds that were issued."""
        session = self._session
        issued_before = session.issued
        numbers = self._ledger.numbers[new].astype(float)

        def where(row: int) -> str:
            return rows.where(row - new.start) if row >= new.start else session.name_round(row)

        try:
            session.stage(new, rows.values | {session.form.round: numbers}, where)
            self._choose_watched_rounds(rows)
            self._run_events(events, where)
        finally:
            session.admit(session.issued - issued_before)

    def _advance_schedule(self, rows: Rows, batches: np.ndarray, played: int) -> None:
        """Bring the schedule and the tallies up to date with the first `played` of the rows."""
        session = self._session
        if played and rows.keys is not None:
            self._ledger.schedule.note_disorder(session.options.batch_column, rows.keys[:played])
        self._ledger.schedule.advance(batches[:played], rows.keys)
        session.count_settled()

    def _check_blanks(self, rows: Rows, new: slice) -> None:
        """Under `seen when`, refuse a blank observed outcome, unless all later ones are blank.

        Which outcomes are observed depends on the actions, so this can be checked only after the
        play.
        """
        session = self._session
        if session.options.allows_blanks or (rows.has_outcome.all() and not self.where_first_blank):
            return
        observes = evaluate(session.form.any_seen_condition, session.table.lazy_values(new)) > 0
        first_blank = 0
        if not self.where_first_blank:
            blank_rows = np.flatnonzero(observes & ~rows.has_outcome)
            if not len(blank_rows):
                return
            first_blank = int(blank_rows[0])
            self.where_first_blank = f"{rows.where(first_blank)}: an outcome that this play sees"
        if (observes & rows.has_outcome)[first_blank:].any():
            raise blank_too_early(self.where_first_blank)

    def _choose_watched_rounds(self, rows: Rows) -> None:
        """Let any recorder pick the rounds among these rows that it will record in detail."""
        recorder = self._session.recorder
        if not recorder:
            return
        first = self._session.issued + 1
        recorder.choose(first, first + len(rows) - 1, is_last=False)
        if rows.has_outcome.any():
            # The last round that has an outcome may be the last of the whole run to be settled.
            last = first + int(np.flatnonzero(rows.has_outcome)[-1])
            recorder.choose(last, last, is_last=rows.is_last or not rows.has_outcome[-1])

    def hold(self, waiting: np.ndarray, rows: Rows, arrivals: np.ndarray) -> None:
        """Check and hold the late outcomes that `rows` give, for the plays in the `waiting` rows.

        None is learnt before its round in `arrivals` has been played.
        """
        session = self._session
        session.table.put(waiting, {v: rows.values[v] for v in session.schema.revealed})
        places = waiting.tolist()
        session.machine.run(events_of(REVEAL, waiting), lambda row: rows.where(places.index(row)))
        self._ledger.is_held[waiting] = True
        self._ledger.timing["arrival"][waiting] = arrivals

    def reveal_held(self) -> None:
        """Learn every outcome that is held, due or not, as at the end of a table."""
        waiting = self._ledger.waiting()
        events = events_of(SETTLE, waiting[self._ledger.is_held[waiting] > 0])
        with self._session.timed():
            self._run_events(events, self._session.name_round)
            self._release_closed(events)

    def _batch_starts(self, rows: Rows) -> np.ndarray:
        """Return whether each row begins a batch, even if the batch before it is not full."""
        if rows.keys is not None:
            return self._ledger.schedule.key_changes(rows.keys)
        starts = np.zeros(len(rows), bool)
        # The blank last rows of a table begin a batch, so that a whole batch of them can wait.
        if not (rows.has_outcome[-1] or self._session.options.allows_blanks):
            first_blank = np.flatnonzero(rows.has_outcome).max(initial=-1) + 1
            no_earlier_blank = self._ledger.is_held[self._ledger.waiting()].all()
            starts[first_blank] = no_earlier_blank
        return starts

    def _can_settle_at_once(self, rows: Rows) -> bool:
        """Whether each round can be settled as it is played, so that nothing has to wait."""
        session = self._session
        is_up_to_date = session.rule.can_settle_at_once and self._ledger.oldest() is None
        has_outcomes = bool(rows.has_outcome.all()) and not np.any(rows.arrivals)
        return is_up_to_date and schedule.has_no_delay(session.options) and has_outcomes

    def _plan_events(self, rows: Rows, new: slice, batches: np.ndarray) -> np.ndarray:
        """Return the events of the new rounds, and of any older plays that fall due meanwhile."""
        session = self._session
        ledger = self._ledger
        waiting = ledger.waiting()
        ledger.timing["batch"][new] = batches[:-1]
        ledger.timing["arrival"][new] = 0 if rows.arrivals is None else rows.arrivals
        if rows.delays is None:
            ledger.timing["delay"][new] = session.options.delay or 0
        else:
            ledger.timing["delay"][new] = rows.delays
        ledger.is_held[new] = rows.has_outcome
        unsettled = np.r_[waiting, new]
        events = schedule.plan(
            session.options, unsettled, ledger.numbers[unsettled], ledger.timing[unsettled], batches
        )
        most_waiting = len(waiting) + schedule.most_waiting(events)
        session.rule.reserve_stakes(min(len(rows), most_waiting))
        # `REVEAL` checks a held outcome at once, but does not learn it. For a play with no outcome,
        # `SHOW_WAITING` has the session keep its strategy.
        is_issue = events["steps"] == ISSUE
        events["steps"][is_issue] |= np.where(rows.has_outcome, REVEAL, SHOW_WAITING)
        return events

    def _run_events(self, events: np.ndarray, where: RowLocator) -> None:
        session = self._session
        if session.recorder:
            session.recorder.mark(events, self._ledger.numbers[events["row"]])
        for start in range(0, len(events), self._events_at_once):
            session.machine.run(events[start : start + self._events_at_once], where)

    def _set_ids(self, rows: Rows, start: int) -> None:
        """Give their ids to the new plays from the row `start` on, unless they are settled."""
        ledger = self._ledger
        if rows.ids:
            for k in np.flatnonzero(ledger.status[start : ledger.size] != SETTLED).tolist():
                ledger.set_id(start + k, ledger.numbers.item(start + k), rows.ids[k])

    def _release_closed(self, events: np.ndarray) -> None:
        """Release the rows of the plays that these events settled or abandoned."""
        ledger = self._ledger
        # An event that does not issue a round settles or abandons one, unless a refusal came first.
        closed = events["row"][(events["steps"] & COMMIT) == 0]
        closed = closed[(closed < ledger.size) & (ledger.status[closed] != WAITING)]
        if not ledger.by_id:
            # Without ids, only the lost plays need a call each.
            ledger.strategies[closed] = None
            closed = closed[ledger.status[closed] == LOST]
        for row in closed.tolist():
            self._session.release(row)
