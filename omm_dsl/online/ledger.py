"""The ledger, which holds the plays that wait for their outcomes.

A live loop and a table's run share it, so either can settle a play that the other issued. A play
is found by its round or by its id.

An outcome is *held* if a table has already given it, but its delay or its batch has not ended. It
lies in the play's row, and the learner has not learnt it.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from decimal import Decimal
from typing import Any

import numpy as np

from omm_dsl.base import limits
from omm_dsl.engine.machine import Machine
from omm_dsl.errors import OmmError
from omm_dsl.kernel.arrays import SETTLED, WAITING, record
from omm_dsl.online.schedule import Schedule

LEAST_FREE_ROWS = 16
# A live learner's ledger grows to so many cells, since each compaction has a fixed cost too.
USUAL_CELLS = 65_536
# About how many numbers a play takes beside its cells: its record, timing, strategy and id.
NUMBERS_BESIDE_CELLS = 32
# The length of each list of recent plays: the `ClosedPlays`, and a live loop's log.
REMEMBERED_PLAYS = 1024
# How many rows `oldest` searches at a time.
SEARCH_ROWS = 1024
# What decides when a play's outcome is learnt.
#   batch     the number of its batch
#   is_held   whether its outcome is held
#   arrival   if a later row gave the outcome, the last round played before that row. Otherwise 0
#   delay     its delay, which may come from a column
TIMING = record(integers="batch is_held arrival delay")
# How programs write a whole number that has become a float. "7.000" may mean seven thousand.
_WHOLE_FLOAT = re.compile(
    r"-?(0|[1-9]\d{0,99})[.,](?!000$)0+|-?[1-9]([.,]\d+)?[eE]\+\d\d", re.ASCII
)
# The end of the message that refuses an id for which `is_rounded_id` holds.
ROUNDED_ID = (
    "is a float that is too large to be exact, so it may stand for several ids.\n"
    "Keep the ids as text or as integers, from where they are made."
)
Id = str | int


def id_key(name: Id) -> str:
    """Return an id's canonical spelling. 17, "17" and "17.0" are one id, and "017" is another."""
    text = str(name).strip()
    if text.isdigit() or not _WHOLE_FLOAT.fullmatch(text):
        return text
    number = Decimal(text.replace(",", "."))
    return str(int(number)) if number == int(number) else text


def is_rounded_id(cell: object) -> bool:
    """Whether an id is a float, or the text of one, that may have lost some of its digits."""
    if isinstance(cell, float | np.floating):
        return bool(abs(np.spacing(cell)) > 1)
    if not isinstance(cell, str):
        return False
    text = cell.strip()
    if not _WHOLE_FLOAT.fullmatch(text):
        return False
    # From 1E+11 on, spreadsheets write an exponent and keep only six digits.
    least_rounded = 1e11 if "+" in text else 2**53
    return abs(float(text.replace(",", "."))) >= least_rounded


def as_slice(rows: np.ndarray) -> slice | np.ndarray:
    """Return consecutive rows as a slice, which reads them without a copy, and others unchanged."""
    return slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows


class Ledger:
    """The recent rounds in order of issue, among them every play that waits for its outcome.

    A round has the same *row* in the machine's `table` and in every array here. The first `size`
    rows are in use. A round that no longer waits keeps its row until `compact` frees it, and the
    rows of the waiting plays then change. A round's *number*, counted from 1, never changes.
    """

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self.table = machine.rounds
        self.capacity = len(self.table.plays)
        self.timing = np.zeros(self.capacity, TIMING)
        # By row, the mixed strategy of a play that has no outcome yet, and any id.
        self.strategies = np.full(self.capacity, None)
        self.ids = np.full(self.capacity, None)
        # The round's number of each waiting play that has an id, by `id_key`.
        self.by_id: dict[str, int] = {}
        # By round, the actions and `emit`s as they were issued, for those waiting plays to which
        # an adopted spec would give others.
        self.as_issued: dict[int, dict[str, Any]] = {}
        self.schedule = Schedule()
        # The last plays that were abandoned, and the last that had no outcome to observe.
        self.abandoned = ClosedPlays()
        self.unseen = ClosedPlays()
        self.size = 0
        # No play before this row waits.
        self._oldest = 0
        self._renew_views()

    def _renew_views(self) -> None:
        """Take new views of the arrays, after those were replaced."""
        self.plays = self.table.plays
        self.numbers = self.plays["number"]
        self.status = self.plays["status"]
        self.is_held = self.timing["is_held"]
        # Reading one item of a memoryview is several times as fast as reading one of an array.
        self._numbers: Any = self.numbers.data
        self._status: Any = self.status.data

    def compact(self, count: int) -> None:
        """Drop the rounds that no longer wait, and leave at least `count` free rows."""
        waiting = self.waiting()
        width = self.table.width + NUMBERS_BESIDE_CELLS
        if len(waiting) * width > limits.WAITING_NUMBERS:
            raise OmmError(
                f"{len(waiting):,} plays wait, and hold more than the limit of "
                f"{limits.WAITING_NUMBERS:,} numbers.\n"
                "Give them their outcomes, `abandon` them, or set `expire`."
            )
        self._machine.forget_texts(waiting)
        # The capacity grows by steps, since a learner that plays a few rounds never needs it all.
        usual_rows = min(USUAL_CELLS // width, 4 * self.capacity)
        free = max(count, LEAST_FREE_ROWS, usual_rows)
        can_reuse_arrays = not len(waiting) and free <= self.capacity <= 4 * free
        if can_reuse_arrays:
            self.timing[:] = 0
        else:
            self._reallocate(waiting, len(waiting) * 3 // 2 + free)
        self.size = len(waiting)
        self._oldest = 0

    def _reallocate(self, kept: np.ndarray, capacity: int) -> None:
        """Move the `kept` rows to the start of new arrays of this `capacity`."""

        def moved(array: np.ndarray, target: np.ndarray) -> np.ndarray:
            target[: len(kept)] = array[kept]
            return target

        self.table.resize(kept, capacity)
        self.timing = moved(self.timing, np.zeros(capacity, TIMING))
        self.strategies = moved(self.strategies, np.empty(capacity, object))
        self.ids = moved(self.ids, np.empty(capacity, object))
        self.capacity = capacity
        self._renew_views()

    def note_nothing_waits(self) -> None:
        """Note that no round so far waits, which spares later searches."""
        self._oldest = self.size

    def waiting(self) -> np.ndarray:
        """Return the rows of the plays that wait, oldest first."""
        return self._oldest + np.flatnonzero(self.status[self._oldest : self.size] == WAITING)

    def oldest(self) -> int | None:
        """Return the row of the play that has waited longest, or None if none waits."""
        while self._oldest < self.size:
            if self.status.item(self._oldest) == WAITING:
                return self._oldest
            end = min(self._oldest + SEARCH_ROWS, self.size)
            is_waiting = self.status[self._oldest : end] == WAITING
            if is_waiting.any():
                self._oldest += int(is_waiting.argmax())
                return self._oldest
            self._oldest += len(is_waiting)
        return None

    def find(self, number: int) -> int | None:
        """Return the row of the round `number`, or None unless it waits."""
        row = self.size - 1
        if row < 0:
            return None
        # The latest round is the one most often asked for.
        if self._numbers[row] != number:
            row = bisect_left(self._numbers, number, 0, row)
        return row if self._numbers[row] == number and self._status[row] == WAITING else None

    def find_id(self, name: Id) -> int | None:
        """Return the row of the play with this id, or None unless it waits."""
        number = self.by_id.get(id_key(name))
        return None if number is None else self.find(number)

    def settled_after(self, order: int) -> np.ndarray:
        """Return the rows of the rounds settled after the first `order` outcomes, in that order."""
        plays = self.plays[: self.size]
        rows = np.flatnonzero((plays["status"] == SETTLED) & (plays["order"] > order))
        return rows[np.argsort(plays["order"][rows], kind="stable")]

    def set_id(self, row: int, number: int, name: Id) -> None:
        """Give an id to the play in a `row`, which is the round `number`."""
        self.ids[row] = name
        self.by_id[id_key(name)] = number

    def release(self, row: int) -> None:
        """Forget the id and the strategy of a round that no longer waits."""
        if (name := self.ids[row]) is not None:
            del self.by_id[id_key(name)]
            self.ids[row] = None
        self.strategies[row] = None


class ClosedPlays:
    """The last plays that were closed without an outcome.

    An outcome that comes for one of them is merely late, and is ignored. Without this list, it
    could not be told from an outcome with a wrong id. The attributes' names are those in a saved
    state.
    """

    def __init__(self) -> None:
        # The id of each play, or None, by its round.
        self.ids: dict[int, str | None] = {}
        # The latest round that has dropped off the list.
        self.forgotten = 0
        # The number of outcomes that came for such plays, and were ignored.
        self.ignored = 0

    def add(self, number: int, name: Id | None) -> None:
        self.ids[number] = None if name is None else id_key(name)
        if len(self.ids) > REMEMBERED_PLAYS:
            oldest = next(iter(self.ids))
            del self.ids[oldest]
            self.forgotten = max(self.forgotten, oldest)

    def may_have_round(self, number: int) -> bool:
        """Whether the round is listed, or is so old that it may have been."""
        return number in self.ids or number <= self.forgotten

    def has_id(self, name: Id) -> bool:
        return id_key(name) in self.ids.values()

    def may_have_id(self, name: Id) -> bool:
        """Whether the id is listed, or may be among those that were forgotten."""
        return self.forgotten > 0 or self.has_id(name)
