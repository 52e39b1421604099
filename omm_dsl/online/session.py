"""The `Session`, which holds a learner's whole state and takes its rounds through their life.

A round is *issued* when its action is drawn. It then *waits* for its outcome, until it is *settled*
by learning that outcome, or *lost* by giving up on it.

To issue rounds, a caller reserves rows of the ledger, stages the rounds' values there, has the
machine take some *steps* (see `kernel/arrays.py`), and admits the rounds that were played. The
methods here do that for one round at a time, and `feeder.py` for a table's rows.

Two arguments serve only error messages. A `place` says where the user finds a round, as in "row 7",
and a `where` gives the place of each row of the ledger.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.base.options import Options
from omm_dsl.compiler.expressions.nodes import Variable
from omm_dsl.compiler.expressions.values import RowLocator, VariableValues, is_whole, to_user_value
from omm_dsl.compiler.passes import Compiled
from omm_dsl.engine.engine import Engine, RoundRecord
from omm_dsl.engine.estimates.estimator import Estimator
from omm_dsl.engine.groups import SeenGroups
from omm_dsl.engine.lookups import Lookup, look_up
from omm_dsl.engine.machine import Machine
from omm_dsl.engine.moves import Moves, Strategy
from omm_dsl.engine.player import Player
from omm_dsl.engine.reader import RowReader
from omm_dsl.engine.round_program import Link
from omm_dsl.engine.rounds import RowIndex
from omm_dsl.kernel.arrays import (
    ABANDON,
    FROZEN,
    ISSUE,
    LOOK,
    LOST,
    REVEAL,
    REVEAL_PICKED,
    SETTLE,
    SETTLED,
    SHOW_DRAWN,
    SHOW_SETTLED,
)
from omm_dsl.online.ledger import Id, Ledger
from omm_dsl.online.lineage import Lineage
from omm_dsl.online.log import Digester, FileLog, IdLog, Log, RecentIdLog
from omm_dsl.online.recorder import History, Recorder
from omm_dsl.online.tallies import Tallies
from omm_dsl.tables.columns import Kind


class Issued(NamedTuple):
    """A round that was just played."""

    number: int
    # Its row in the ledger.
    row: int
    # Its contexts and actions.
    values: VariableValues
    strategy: Strategy
    # Its weights and its game, if they were asked for.
    record: RoundRecord | None


class Session:
    """The whole state of a learner or a monitor: its player, estimates, groups, ledger and log.

    A round that is refused changes none of them. `make_player` builds the player, which is an
    `Engine` for a learner and an `Auditor` for a monitor.
    """

    def __init__(
        self,
        compiled: Compiled,
        options: Options,
        make_player: Callable[[Compiled, Options], Player] = Engine,
    ) -> None:
        form = compiled.form
        form.require_functions()
        self.compiled = compiled
        self.form = form
        self.options = options
        player = make_player(compiled, options)
        self.player = player
        self.schema = player.schema
        self.rule = player.rule
        self.totals = player.totals
        round_program = player.round_program
        self.round_program = round_program
        self.moves = form.cached(Moves)

        machine = Machine(round_program.program, len(round_program.memories.totals))
        self.machine = machine
        self.table = machine.rounds
        self.ledger = Ledger(machine)
        self.groups = SeenGroups(form)
        self.estimators = [Estimator(cells, machine) for cells in round_program.estimates.values()]
        self.tallies = Tallies(player, self.ledger)
        self.lineage = Lineage()
        self.log: Log = RecentIdLog(Digester(form, self.schema))
        # Only a run has a recorder, for its summary and its report.
        self.recorder: Recorder | None = None
        self.seconds = 0.0

        # Tell the machine what the round's program calls: compiled code, or these methods.
        player.join(machine)
        self.rule.points.join(machine, round_program.points, player.state.passed_gate)
        for lookup in round_program.lookups:
            machine.link(lookup, helper=partial(self._look_up_in_loop, lookup))
        machine.link(Link.SHOW_DRAWN, helper=self._show_drawn)
        machine.link(Link.SHOW_SETTLED, helper=self._show_settled)
        machine.link(Link.SHOW_WAITING, helper=self._keep_strategy)
        self._record: RoundRecord | None = None

        # A memoryview, which is several times as fast to read as the record's field.
        self._issued = self.rule.state.totals["issued"].data
        self._round_cell = self.table.places[form.round]
        self._context_reader = RowReader(
            self.schema, self.schema.before_action, round_program.cells
        )
        self._outcome_reader = RowReader(self.schema, self.schema.revealed, round_program.cells)
        # For each action and `emit`: its name, its cell, and its converter.
        self._outputs = [
            (variable.column_name, self.table.places[variable], self._converter(variable))
            for variable in (*round_program.actions, *round_program.emits)
        ]

    def _converter(self, variable: Variable) -> Callable[[float], Any]:
        """Return the function that turns a variable's filled cell into a value for users."""
        table = self.table
        if variable.kind is Kind.TEXT:
            return lambda code: table.vocabulary.decode(code)
        if variable.kind is Kind.DATE:
            return partial(to_user_value, kind=Kind.DATE)
        # This is bool, int or float.
        return type(to_user_value(0.0, variable.kind, is_whole(variable)))

    @property
    def engine(self) -> Engine:
        """The player of a learner. Unlike a monitor's, it can look ahead and show its game."""
        assert isinstance(self.player, Engine)
        return self.player

    @property
    def issued(self) -> int:
        """The number of rounds that have been played."""
        return self._issued[0]

    @property
    def first_round(self) -> int:
        """The round from which the certificate counts."""
        return self.lineage.first_round

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Add the time that a block takes to `seconds`. Compiling is no part of it."""
        self.machine.prepare()
        began = time.perf_counter()
        try:
            yield
        finally:
            self.seconds += time.perf_counter() - began

    @contextmanager
    def under(self, options: Options) -> Iterator[None]:
        """Use other options within this block."""
        previous = self.options
        self.options = options
        try:
            yield
        finally:
            self.options = previous

    def replace_log(self, log: Log) -> None:
        """Replace the session's log."""
        self.log = log

    def start_recording(self, rounds: Callable[[], int] = int, last: int = 0) -> Recorder:
        """Start to keep a history, and return its recorder.

        `rounds` returns the number of rounds to come. `last` is the number of the last one, or 0 if
        that is not known.
        """
        self.count_settled()
        self.recorder = Recorder(self.player, self.ledger, self.groups, self.options, rounds, last)
        return self.recorder

    def stop_recording(self, origin: str) -> History:
        """Return what was recorded. `origin` says in words where the data came from."""
        self.count_settled()
        dates = self.tallies.dates
        history = self.recorder.finish(origin, dates) if self.recorder else History(origin)
        self.recorder = None
        return history

    def count_settled(self) -> None:
        """Bring the tallies, such as the tracks, up to date with the settled rounds."""
        self.tallies.catch_up(self.first_round, self.recorder)

    # What the ledger holds

    def values(self, rows: RowIndex) -> VariableValues:
        """Return the contexts and actions in some rows of the ledger."""
        return self.table.values(rows, [*self.round_program.contexts, *self.round_program.actions])

    def actions(self, rows: slice) -> dict[str, np.ndarray]:
        """Return a column for each action and `emit`, for some rows of the ledger."""
        variables = (*self.round_program.actions, *self.round_program.emits)
        return {
            v.column_name: to_user_value(self.table.get(rows, v), v.kind, is_whole(v))
            for v in variables
        }

    def action_of(self, row: int) -> dict[str, Any]:
        """Return the actions and `emit`s that were issued for the play in one row of the ledger."""
        ledger = self.ledger
        if ledger.as_issued and (issued := ledger.as_issued.get(ledger.numbers.item(row))):
            return dict(issued)
        table = self.table
        first_cell = row * table.width
        action = {}
        for name, cell, convert in self._outputs:
            value = table.flat[first_cell + cell]
            # A blank is NaN, which alone is unequal to itself.
            action[name] = convert(value) if value == value else None
        return action

    # Reserving, staging and admitting, for one round or for many

    def reserve(self, count: int) -> int:
        """Make sure that the ledger has `count` free rows, and return the first."""
        if self.ledger.size + count > self.ledger.capacity:
            self.count_settled()
            self.ledger.compact(count)
        return self.ledger.size

    def stage(
        self, rows: int | slice, values: VariableValues, where: RowLocator, is_frozen: bool = False
    ) -> None:
        """Write the given `values` of some rounds to their rows, and do the lookups on them.

        A lookup finds a round's group or a text's code. A new group is only on trial, so `admit`
        must follow, whether or not the rounds are played. With `is_frozen`, as for `predict`, no
        group is added.
        """
        self.table.put(rows, values)
        known = self.table.lazy_values(rows)
        known.update(values)
        for lookup in self.round_program.lookups_ahead:
            self._look_up(lookup, rows, known, where, is_frozen)

    def _look_up(
        self,
        lookup: Lookup,
        rows: int | slice,
        known: VariableValues,
        where: RowLocator,
        is_frozen: bool,
    ) -> None:
        if isinstance(rows, slice):
            first = rows.start
            count = rows.stop - first
        else:
            first = rows
            count = 1
        value = look_up(lookup, known, count, lambda k: where(first + k), self.groups, is_frozen)
        self.table.cells[rows, self.table.places[lookup.variable]] = value

    def _look_up_in_loop(self, lookup: Lookup, row: int, _: int, where: RowLocator) -> None:
        """Do a lookup that reads what the round computes. The loop has stopped for it."""
        is_frozen = bool(self.machine.steps & FROZEN)
        self._look_up(lookup, row, self.table.lazy_values(row), where, is_frozen)

    def admit(self, played: int) -> None:
        """Keep the first `played` of the staged rounds, with their new groups. Drop the rest."""
        ledger = self.ledger
        if self.groups.on_trial:
            self.groups.end_trial(self.table.lazy_values(slice(ledger.size, ledger.size + played)))
        ledger.size += played

    # One round at a time

    def look(self, values: VariableValues, place: str) -> Strategy:
        """Return the strategy that the next round would have in the context `values`.

        Nothing is played. The round's action and its derived contexts are added to `values`.
        """
        self._dry_run(LOOK, values, place)
        return self.player.strategy()

    def watch(self, values: VariableValues, place: str) -> RoundRecord:
        """Like `look`, but return the round's whole record, with its weights and its game."""
        self._dry_run(LOOK | SHOW_DRAWN, values, place)
        assert self._record
        return self._record

    def _dry_run(self, steps: int, values: VariableValues, place: str) -> None:
        """Take these `steps` of the next round, and keep none of their effects."""
        row = self.reserve(1)
        values[self.form.round] = float(self.issued + 1)
        try:
            self.stage(row, values, lambda _: place)
            with self.engine.uncounted():
                self.machine.run_event(steps, row, lambda _: place)
        finally:
            self.admit(0)
        values |= self.values(row)

    def issue(self, values: VariableValues, place: str, wants_record: bool = False) -> Issued:
        """Play the next round, in a context whose `values` are decoded already."""
        row = self.reserve(1)
        self.table.put(row, values)
        steps = ISSUE | SHOW_DRAWN if wants_record else ISSUE
        strategy = self._play(steps, row, None, lambda _: place)
        record = self._record if wants_record else None
        return Issued(self.issued, row, self.values(row), strategy, record)

    def act(self, data: Mapping[str, Any], name: Id | None) -> tuple[int, Strategy]:
        """Play the next round, for a row of the user's `data` and under the id `name`.

        Return its row of the ledger, and its strategy.
        """
        row = self.reserve(1)
        table = self.table
        # The reader is a fast path for plain values. The schema takes any, or says what is wrong.
        if not self._context_reader.read(data, table, row * table.width):
            table.put(row, self.schema.context(data, f"round {self.issued + 1}"))
        elif self.schema.has_predicates:
            table.put(row, self.schema.answers(data, f"round {self.issued + 1}"))
        return row, self._play(ISSUE, row, name, self.name_round)

    def _play(self, steps: int, row: int, name: Id | None, where: RowLocator) -> Strategy:
        """Issue the round whose context is in a `row` of the ledger, under the id `name`."""
        ledger = self.ledger
        issued_before = self._issued[0]
        number = issued_before + 1
        self.table.flat[row * self.table.width + self._round_cell] = number
        self.rule.reserve_stakes(1)
        if self.recorder:
            self.recorder.choose(number, number, is_last=False)
            steps |= SHOW_SETTLED
            if number in self.recorder.watched:
                steps |= SHOW_DRAWN
        try:
            if self.round_program.lookups_ahead:
                self.stage(row, {}, where)
            self.machine.run_event(steps, row, where)
        finally:
            self.admit(self._issued[0] - issued_before)
        strategy = self.player.strategy()
        ledger.strategies[row] = strategy
        if name is not None:
            self._note_play(row, number, name)
        if self.round_program.may_see_nothing and ledger.status.item(row) == SETTLED:
            # The play observes no outcome, so the loop has settled it at once.
            ledger.unseen.add(number, name)
            ledger.release(row)
        if self.options.expire:
            # Play n is abandoned when round n + expire + 1 is issued.
            self._expire(issued_before - self.options.expire)
        return strategy

    def _note_play(self, row: int, number: int, name: Id) -> None:
        """Record a live play's id in the ledger and in the log."""
        self.ledger.set_id(row, number, name)
        if not isinstance(self.log, IdLog):
            # The rounds are no longer the rows of one file, so that file's log is of no more use.
            self.log = RecentIdLog(self.log.digester)
        self.log.note_play(name, self.values(row), self.action_of(row))

    def name_round(self, row: int) -> str:
        """Return the words for the round in a `row` of the ledger, such as "round 7"."""
        return f"round {self.table.get(row, self.form.round):.0f}"

    def update(self, row: int, data: Mapping[str, Any]) -> None:
        """Learn the outcome of the play that waits in a `row`, from a row of the user's `data`."""
        table = self.table
        if not self._outcome_reader.read(data, table, row * table.width):
            table.put(row, self.schema.outcome(data, self.name_round(row)))
        name = self.ledger.ids[row]
        is_logged = name is not None or type(self.log) is FileLog
        revealed = table.values(row, self.schema.revealed) if is_logged else None
        self.close(REVEAL | SETTLE, row, self.name_round)
        if revealed is not None:
            self.log.note_outcome(name, self.ledger.numbers.item(row), revealed)

    def settle(
        self, row: int, revealed: VariableValues, place: str, is_picked: bool = False
    ) -> None:
        """Learn an outcome whose values are decoded already, unless the play is settled.

        With `is_picked`, an adversary chose the outcome, and `revealed` has the computed outcomes
        too.
        """
        if self.ledger.status.item(row) != SETTLED:
            self.table.put(row, revealed)
            reveal = REVEAL_PICKED if is_picked else REVEAL
            self.close(reveal | SETTLE, row, lambda _: place)

    def abandon(self, row: int) -> None:
        """Give up on the outcome of a waiting play."""
        self.machine.run_event(ABANDON, row, self.name_round)
        self.release(row)

    def close(self, steps: int, row: int, where: RowLocator) -> None:
        """Settle a waiting play by these `steps`, and release its row."""
        if self.recorder:
            steps |= SHOW_SETTLED
        self.machine.run_event(steps, row, where)
        self.ledger.release(row)

    def _expire(self, last: int) -> None:
        """Abandon every play that still waits, up to the round `last`."""
        while (row := self.ledger.oldest()) is not None and self.ledger.numbers[row] <= last:
            self.abandon(row)

    def release(self, row: int) -> None:
        """Release the row of a play that no longer waits. If it was lost, count it as such."""
        ledger = self.ledger
        if ledger.status.item(row) == LOST:
            number = ledger.numbers.item(row)
            self.tallies.count_known_sides(row)
            # An outage loses many plays in a row, but only its first enters the test of
            # arrivals.py.
            if number - 1 not in ledger.abandoned.ids and number >= self.first_round:
                self.tallies.note_lost_action(row)
            ledger.abandoned.add(number, ledger.ids[row])
            # Any outcome that it held is now never learnt.
            ledger.abandoned.ignored += ledger.is_held.item(row)
            if self.recorder:
                self.recorder.forget(number)
        ledger.release(row)

    # What the loop calls for the steps SHOW_DRAWN, SHOW_SETTLED and SHOW_WAITING

    def _show_drawn(self, row: int, *_: object) -> None:
        self._record = self.engine.record(row)
        if self.recorder and (self.machine.steps & ISSUE) == ISSUE:
            self.recorder.played(self.issued + 1, self._record)

    def _show_settled(self, row: int, *_: object) -> None:
        assert self.recorder
        self.recorder.settled(row)

    def _keep_strategy(self, row: int, *_: object) -> None:
        self.ledger.strategies[row] = self.player.strategy()
