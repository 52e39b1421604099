"""When the outcomes in a table are learnt: at once, after a delay or a batch, or never.

An outcome is *due* once its batch has ended and its delay has passed. It *arrives* with its own
row, or with a later row that has the same id. It is learnt when both have happened, unless its play
has expired by then.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from omm_dsl.base.options import Options
from omm_dsl.engine.machine import events_of
from omm_dsl.kernel.arrays import ABANDON, ISSUE, SETTLE

NEVER = 2**60
# So many batch keys are remembered, to notice one that comes back.
REMEMBERED_KEYS = 100_000
# The order within a round, as in a live loop. The round is played, old plays expire, held outcomes
# fall due, and then overdue outcomes arrive.
PHASES = 4
PLAY, EXPIRY, DUE_OUTCOME, OVERDUE_OUTCOME = range(PHASES)


def _is_before(key: str, other: str) -> bool:
    """Whether one batch key precedes another. Only numbers and ISO dates have an order."""
    readers: list[Callable[[str], Any]] = [float, datetime.fromisoformat]
    for read in readers:
        with suppress(ValueError, TypeError):
            return bool(read(key) < read(other))
    return False


@dataclass
class Schedule:
    """Cuts the rounds into batches. It is saved, so that a resumed run continues the open batch."""

    # The number of the last round's batch, and how many rounds that has so far.
    batch: int = 0
    filled: int = 0
    # The last round's cell in the batch column.
    key: str | None = None
    # A sentence on the first place at which the batch column was out of order.
    disorder: str | None = None

    def __post_init__(self) -> None:
        self._earlier_keys: set[str] = set()

    def note_disorder(self, name: str | None, keys: np.ndarray) -> None:
        """Note the first place at which the batch column `name` repeats a key or runs backwards."""
        if self.disorder:
            return
        last = self.key
        for key in keys[self.key_changes(keys)].tolist():
            if key in self._earlier_keys:
                self.disorder = f"The batch column '{name}' returns to {key} after {last}."
            elif last is not None and _is_before(key, last):
                self.disorder = f"The batch column '{name}' runs backwards, from {last} to {key}."
            if self.disorder:
                return
            if len(self._earlier_keys) < REMEMBERED_KEYS:
                self._earlier_keys.add(key)
            last = key

    def batches(self, options: Options, starts: np.ndarray) -> np.ndarray:
        """Return each next round's batch number, and the lowest that one more round could have.

        That extra entry shows whether the last batch is full. `starts` marks the rounds that begin
        a batch even if the batch before is not full.
        """
        size = options.batch_size or (NEVER if options.batch_column else 1)
        places = np.arange(len(starts) + 1)
        if size == 1:
            return self.batch + 1 + places
        # A batch begins at each marked round, and again after every `size` rounds from there. The
        # open batch began `filled` rounds ago.
        is_marked = np.append(starts, False)
        last_mark = np.maximum.accumulate(np.where(is_marked, places, -self.filled))
        begins_batch = (places - last_mark) % size == 0
        return self.batch + np.cumsum(begins_batch)

    def key_changes(self, keys: np.ndarray) -> np.ndarray:
        """Return whether each of the next rows has another batch key than the row before it."""
        return keys != np.append(np.array([self.key], object), keys[:-1])

    def advance(self, batches: np.ndarray, keys: np.ndarray | None) -> None:
        """Move past the rounds that were played, which were in these `batches`."""
        if not len(batches):
            return
        last = int(batches[-1])
        in_last = len(batches) - int(np.searchsorted(batches, last))
        if last == self.batch:
            self.filled += in_last
        else:
            self.filled = in_last
        self.batch = last
        self.key = None if keys is None else keys[len(batches) - 1]


def plan(
    options: Options,
    rows: np.ndarray,
    numbers: np.ndarray,
    timing: np.ndarray,
    batches: np.ndarray,
) -> np.ndarray:
    """Return the events of some new rounds, and of any older plays that fall due meanwhile.

    `rows` are the ledger's rows of the plays that wait, and then of the new rounds. `numbers` and
    `timing` are the ledger's entries in those rows. `batches` is from `Schedule.batches`.
    """
    # Time counts the new rounds from 0. What happens at time k comes after the new round k is
    # issued, and what happens at -1 comes before them all.
    count = len(batches) - 1
    first_new_round = numbers[-count]
    issued_at = numbers - first_new_round
    arrives_at = timing["arrival"] - first_new_round
    due_at = _due_times(options, issued_at, timing, batches)
    is_overdue = arrives_at >= due_at
    learnt_at = np.where(timing["is_held"], np.maximum(due_at, arrives_at), NEVER)
    expires_at = np.maximum(issued_at + (options.expire or NEVER) + 1, -1)
    is_lost = expires_at <= learnt_at
    closed_at = np.minimum(expires_at, learnt_at)

    # An overdue outcome that arrives after the last new round stays held. The next rows may begin
    # with more of them, and the order of learning must not depend on where a chunk ends.
    end = np.where(is_overdue & ~is_lost, count - 1, count)
    closed = np.flatnonzero(closed_at < end)
    phases = np.select([is_lost, is_overdue], [EXPIRY, OVERDUE_OUTCOME], DUE_OUTCOME)

    steps = np.r_[np.full(count, ISSUE), np.where(is_lost[closed], ABANDON, SETTLE)]
    event_rows = np.r_[rows[-count:], rows[closed]]
    times = np.r_[np.arange(count), closed_at[closed]]
    event_phases = np.r_[np.full(count, PLAY), phases[closed]]
    order = np.argsort(PHASES * times + event_phases, kind="stable")
    return events_of(steps[order], event_rows[order])


def _due_times(
    options: Options, issued_at: np.ndarray, timing: np.ndarray, batches: np.ndarray
) -> np.ndarray:
    """Return the time at which each play's batch has ended and its delay has passed."""
    delay: Any = options.delay or 0
    if options.delay_column:
        delay = timing["delay"]
    # With a batch column a delay counts batches, and otherwise rounds.
    delay_in_batches = delay if options.batch_column else 0
    delay_in_rounds = 0 if options.batch_column else delay
    batch_ends_at = np.searchsorted(batches, timing["batch"] + delay_in_batches, "right") - 1
    return np.maximum(batch_ends_at, issued_at + delay_in_rounds)


def has_no_delay(options: Options) -> bool:
    """Whether the options let each outcome be learnt before the next round."""
    return not (options.delay or options.batch_column or (options.batch_size or 1) > 1)


def most_waiting(events: np.ndarray) -> int:
    """Return the most by which the number of waiting plays grows during some events."""
    begins_to_wait = events["steps"] == ISSUE
    stops_waiting = (events["steps"] & ISSUE) == 0
    change = begins_to_wait.astype(int) - stops_waiting.astype(int)
    return int(np.cumsum(change).max(initial=0))
