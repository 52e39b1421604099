"""The dates of the settled rounds, by which a certificate and a report say when things happened."""

from __future__ import annotations

from datetime import datetime

import numpy as np

from omm_dsl.compiler.expressions.values import to_user_value
from omm_dsl.tables.columns import Kind

MOST_DATES = 10_000
# A date is kept as its seconds since 1970.
EARLIEST = (datetime.min - datetime(1970, 1, 1)).total_seconds()
LATEST = (datetime.max - datetime(1970, 1, 1)).total_seconds()


class Dates:
    """The rounds at which the date changed. If those are too many, an even selection of them.

    `changes` is a matrix with three rows, and a column for each such round: its place in the order
    of settlement, its number, and its date.
    """

    def __init__(self, changes: np.ndarray | None = None) -> None:
        self._changes = np.zeros((3, 0)) if changes is None else changes

    @property
    def changes(self) -> np.ndarray:
        return self._changes

    def add(self, places: np.ndarray, numbers: np.ndarray, dates: np.ndarray) -> None:
        """Note the changes of date among some rounds, which were settled in these `places`."""
        added = np.array([places, numbers, dates])[:, ~np.isnan(dates)]
        last = self._changes[2, -1] if self._changes.size else np.nan
        is_new = np.diff(added[2], prepend=last) != 0
        changes = np.c_[self._changes, added[:, is_new]]
        if changes.shape[1] > MOST_DATES:
            # With powers of two, each selection is a subset of the one before.
            spacing = 2 ** np.ceil(np.log2(2 * changes[0, -1] / MOST_DATES))
            changes = changes[:, np.unique(changes[0] // spacing, return_index=True)[1]]
        self._changes = changes

    def of_outcome(self, place: int) -> datetime | None:
        """Return the date of the round that was settled in this place, if it is on record."""
        return self._latest(self._changes[0], place)

    def of_round(self, number: int) -> datetime | None:
        return self._latest(self._changes[1], number)

    def _latest(self, keys: np.ndarray, key: int) -> datetime | None:
        """Return the date of the change with the largest of the `keys` that is at most `key`."""
        earlier = np.flatnonzero(keys <= key)
        if not len(earlier):
            return None
        latest = earlier[keys[earlier].argmax()]
        return to_user_value(self._changes[2, latest].item(), Kind.DATE)
