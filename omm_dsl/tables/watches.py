"""Faults that no single cell shows: they lie between the cells of a column."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime

import numpy as np

from omm_dsl.errors import DataError
from omm_dsl.tables.cells import CellDecoder, as_text, show_value
from omm_dsl.tables.chunks import Chunk
from omm_dsl.tables.columns import Kind

HOUR = 3600
# No place changes its clocks twice within this many seconds.
SEASON = 20 * 24 * HOUR


class Watch:
    """Sees the column at position `j` of a table, a chunk at a time."""

    def __init__(self, decoder: CellDecoder, j: int, warn: Callable[[str], None]) -> None:
        self._decoder, self._j, self._warn = decoder, j, warn
        self._name = decoder.column.name

    def see(self, chunk: Chunk, values: np.ndarray) -> None:
        raise NotImplementedError


class Percentages(Watch):
    """Refuses 45 beside 30%, since it may stand for 45%."""

    _bare: str | None = None
    _may_be_text: bool | None = None

    def see(self, chunk: Chunk, values: np.ndarray) -> None:
        if self._may_be_text is None:
            self._may_be_text = chunk.column(self._j).dtype.kind in "OUT"
        if not self._may_be_text:
            return
        if not self._bare and len(large := np.flatnonzero(np.abs(values) > 1)):
            cells = chunk.column(self._j)
            row = next((k for k in large.tolist() if "%" not in str(cells[k])), None)
            if row is not None:
                self._bare = f"{chunk.where(row)}: column {self._name!r} has {as_text(cells[row])}"
        if self._bare and self._decoder.has_percentages:
            raise DataError(
                f"{self._bare} beside percentages, so it may lack its % sign.\n"
                "Write all of its numbers as percentages, or none."
            )


class Dates(Watch):
    """Warns, once each, of times in several zones and of time that runs backwards."""

    _last, _last_offset, _last_change = -np.inf, 0.0, -np.inf
    _is_mixed = _has_fallen = False

    def see(self, chunk: Chunk, values: np.ndarray) -> None:
        rows = np.flatnonzero(~np.isnan(values))
        if not len(rows):
            return
        offsets = self._offsets(chunk, rows)
        before = offsets[0] if self._last == -np.inf else self._last_offset
        clocks, offsets = np.append(self._last, values[rows]), np.append(before, offsets)
        self._last, self._last_offset = clocks[-1], offsets[-1]
        if not self._is_mixed and not self._is_one_zone(clocks - offsets, offsets):
            self._is_mixed = True
            self._warn(
                f"{chunk.placement.origin.where(None)}: column {self._name!r} mixes time zones. "
                "Each time counts as the clock shows it; convert them to one zone if that is not "
                "meant."
            )
        times = clocks if self._is_mixed else clocks - offsets
        if not self._has_fallen and len(falls := np.flatnonzero(times[1:] < times[:-1])):
            self._has_fallen = True
            high, low = (show_value(x, Kind.DATE) for x in clocks[falls[0] : falls[0] + 2])
            self._warn(
                f"{chunk.where(rows[falls[0]])}: column {self._name!r} runs backwards, from {high} "
                f"to {low}. Rows are played in the order given; sort them if that is not meant."
            )

    def _offsets(self, chunk: Chunk, rows: np.ndarray) -> np.ndarray:
        """Each row's seconds ahead of UTC."""
        seen = self._decoder.offsets
        if len(seen) < 2 or None in seen or self._is_mixed:
            only = next(iter(seen), None)
            return np.full(len(rows), only.total_seconds() if only else 0.0)
        moments = map(self._decoder.moment, chunk.column(self._j)[rows])
        offsets = (isinstance(moment, datetime) and moment.utcoffset() for moment in moments)
        return np.array([offset.total_seconds() if offset else 0.0 for offset in offsets])

    def _is_one_zone(self, instants: np.ndarray, offsets: np.ndarray) -> bool:
        """Whether every change of offset could be a change of clocks."""
        if len(self._decoder.zones) == 1 and None not in self._decoder.zones:
            return True
        if len(self._decoder.offsets) > 1 and None in self._decoder.offsets:
            return False
        for k in np.flatnonzero(np.diff(offsets)):
            is_soon = abs(instants[k + 1] - self._last_change) < SEASON
            if is_soon or instants[k] == instants[k + 1] or np.ptp(offsets) > HOUR:
                return False
            self._last_change = instants[k]
        return True


WATCHES: dict[Kind, type[Watch]] = {Kind.NUMBER: Percentages, Kind.DATE: Dates}
