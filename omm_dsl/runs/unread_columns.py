"""Digests of the columns of a table that the spec does not read.

Two files can agree in every column that a spec reads and still hold different rows, as when the
spec reads one yes-or-no outcome. Another column, such as a date, then tells them apart. So a state
that is made without ids saves one digest of each such column, over all the rows that it has played.
"""

from __future__ import annotations

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np

from omm_dsl.base.labels import plain_text
from omm_dsl.tables.cells import TRUTHS, as_text, is_blank, is_missing_marker
from omm_dsl.tables.headers import folded_name
from omm_dsl.tables.reading import Chunk
from omm_dsl.tables.spellings import parse_number, parse_percentage


class UnreadColumns:
    """A running digest of each column that the spec does not read.

    A *gap* is a blank cell in a row whose outcome is blank too. The user may fill in both later,
    and that must not count as a change, so each column's gaps are saved with its digest.

    `spec_columns` is the number of columns that the spec does read.
    """

    def __init__(self, spec_columns: int) -> None:
        self._spec_columns = spec_columns
        self._rows_added = 0
        self._digests: dict[str, Any] = defaultdict(hashlib.sha256)
        self._gaps: dict[str, list[int]] = defaultdict(list)

    def add(
        self, chunk: Chunk, has_outcome: np.ndarray, saved: Mapping[str, Any] | None = None
    ) -> None:
        """Add the table's next rows to the digests.

        To compare with an earlier `capture`, pass that as `saved`: its gaps then count as blank.
        """
        read_positions = set(chunk.placement.positions[: self._spec_columns])
        row_numbers = self._rows_added + np.arange(len(chunk))
        self._rows_added += len(chunk)
        occurrences = Counter[str]()
        for position, title in enumerate(map(folded_name, chunk.header)):
            occurrences[title] += 1
            if position in read_positions:
                continue
            name = title if occurrences[title] == 1 else f"{title} ({occurrences[title]})"
            cells = chunk.column(position)
            texts = np.array(_canonical_cells(cells, chunk.placement.decimal), object)
            if saved:
                old_gaps = saved.get(name, {}).get("gaps", ())
                texts[np.isin(row_numbers, old_gaps)] = ""
            self._gaps[name] += row_numbers[(texts == "") & ~has_outcome].tolist()
            self._digests[name].update("".join(map(ascii, texts)).encode())

    def capture(self) -> dict[str, Any]:
        """Return each column's digest and gaps, as a state saves them."""
        return {
            name: {"digest": digest.hexdigest(), "gaps": self._gaps[name]}
            for name, digest in self._digests.items()
        }

    def first_changed(self, saved: Mapping[str, Any]) -> str | None:
        """Return the first column whose digest differs from that in an earlier `capture`.

        A column that was added or removed since does not count.
        """
        for name, digest in self._digests.items():
            if name in saved and digest.hexdigest() != saved[name]["digest"]:
                return name
        return None


def _canonical_cells(cells: np.ndarray, decimal_mark: str) -> list[str]:
    """Return the cells as texts that do not depend on which program saved the file."""
    texts = [cell if type(cell) is str else _text_of(cell) for cell in cells]
    spellings = {text: _canonical_text(text.strip(), decimal_mark) for text in set(texts)}
    return [spellings[text] for text in texts]


def _text_of(cell: Any) -> str:
    return "" if is_blank(cell) else as_text(cell)


def _canonical_text(text: str, decimal_mark: str) -> str:
    """Return one spelling for all the ways to write a number, a date, a truth value or a blank."""
    if text.isdigit():
        return text.lstrip("0") or "0"
    with suppress(ValueError):
        parse = parse_percentage if text.endswith("%") else parse_number
        return as_text(parse(text, decimal_mark, ""))
    with suppress(ValueError):
        return as_text(datetime.fromisoformat(text))
    if text.lower() in TRUTHS:
        return as_text(TRUTHS[text.lower()])
    return "" if is_missing_marker(text) else plain_text(text)
