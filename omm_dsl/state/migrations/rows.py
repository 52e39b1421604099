"""Rebuild a log from what formats 1 and 2 recorded of the rows that they had played.

They recorded less than a log has, so the rest is taken from the next table that is run.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any
from unicodedata import normalize

import numpy as np

from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.expressions.values import rows_of
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.schema import BlankOutcomeFinder, Schema
from omm_dsl.engine.moves import Moves
from omm_dsl.engine.rules.rule import Saved
from omm_dsl.errors import DataError
from omm_dsl.online.log import (
    BLANK,
    NOT_LOGGED,
    Digester,
    FileLog,
    FullIdLog,
    GrowingTable,
    Log,
    text_digests,
)
from omm_dsl.online.session import Session
from omm_dsl.state.container import Arrays, checked_count
from omm_dsl.state.plays import capture_log, check_values, saved_values
from omm_dsl.tables.columns import Kind
from omm_dsl.tables.reading import Chunk


def _old_outcomes_key(log: Log) -> str:
    """Return the key under which a log keeps format 2's digests of its outcomes."""
    return f"format 2: {log.digester.outcome}"


# Files with ids


def log_of_ids(saved: Saved, form: Form, rounds: int) -> Saved:
    """Return the component "log" for the component "ids". Each `emit` is computed again."""
    moves = Moves(form)
    outcomes = saved.arrays["outcomes"].astype(np.uint64, casting="safe")
    size = len(outcomes)
    log = FullIdLog(Digester(form, Schema(form, {})), None)
    ids = saved.arrays["ids"].reshape(size, 16)[:, :8].copy().view("<u8").ravel()
    answered = np.where(outcomes, NOT_LOGGED, BLANK).astype(np.uint32)
    digests = {"id": ids, _old_outcomes_key(log): outcomes, log.digester.outcome: answered}
    values = saved_values(saved, [*moves.decided, *moves.emitted_from], size)
    log.fill(GrowingTable(digests, size), GrowingTable(moves.columns(values, size), size))
    log.last_round_before_file = saved.fields["older"]
    log.excused = rounds - size
    return capture_log(log)


def catch_up_on_ids(
    log: FullIdLog, schema: Schema, labelled: Iterable[tuple[Chunk, Arrays]]
) -> None:
    """Let a log from format 2 recognise the rows of a table, whose chunks come with their labels.

    That format told 7 from 7.0, and had other digests of outcomes. Any other log is left alone.
    """
    if _old_outcomes_key(log) not in log.digests.columns():
        return
    for chunk, labels in labelled:
        places = _respell_ids(log, labels)
        _check_old_outcomes(log, schema, chunk, labels["id"], places)


def _respell_ids(log: FullIdLog, labels: Arrays) -> np.ndarray:
    """Return the places of a chunk's ids. Any that the log spells otherwise is respelt there."""
    ids = labels["id"]
    digests = text_digests(ids)
    places = log.find(digests)
    for spelling in (labels["written"], (f"{name}.0" for name in ids)):
        old_places = np.where(places < 0, log.find(text_digests(spelling)), -1)
        is_match = old_places >= 0
        if is_match.any():
            log.digests.columns()["id"][old_places[is_match]] = digests[is_match]
            # Refilling the log makes it sort its ids again.
            log.fill(log.digests, log.outputs)
            places = np.maximum(places, old_places)
    return places


def _check_old_outcomes(
    log: FullIdLog, schema: Schema, chunk: Chunk, ids: np.ndarray, places: np.ndarray
) -> None:
    """Refuse a row whose outcome differs from the one that format 2 has a digest of."""
    values = schema.of_chunk(chunk, predicate_rows=[])
    old_digests = log.digests.columns()[_old_outcomes_key(log)][places]
    has_outcome = BlankOutcomeFinder(schema, anywhere=True).rows_with_outcomes(
        values, len(chunk), chunk.where
    )
    is_unseen = log.digest(log.digester.outcome)[places] == NOT_LOGGED
    for k in np.flatnonzero(has_outcome & (places >= 0) & is_unseen & (old_digests > 0)).tolist():
        if old_digests[k] != _old_digest([values[v].item(k) for v in schema.revealed]):
            raise DataError(
                f"{chunk.where(k)}: the id {ids[k]!r} already has another outcome.\n"
                "An outcome cannot be taken back. Restore it, or remove the row."
            )


def _old_digest(outcome: list[Any]) -> int:
    text = ascii(tuple(x if isinstance(x, str) else x + 0.0 for x in outcome))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) | 1


# Files without ids


class _Fingerprint:
    """One digest of all the decoded rows of a file."""

    def __init__(self) -> None:
        self._digests: dict[int, Any] = {}

    def add(self, columns: Sequence[np.ndarray]) -> None:
        for place, column in enumerate(columns):
            if not len(column):
                continue
            digest = self._digests.setdefault(place, hashlib.sha256())
            if column.dtype == object:
                digest.update("".join(map(ascii, column)).encode())
            else:
                digest.update((np.nan_to_num(column, nan=np.inf) + 0.0).astype("<f8"))

    def __str__(self) -> str:
        return hashlib.sha256(b"".join(d.digest() for d in self._digests.values())).hexdigest()


def _as_format_1_read(chunk: Chunk) -> list[np.ndarray]:
    """Return a chunk's values as format 1 read them: float32 unrounded, no-break spaces kept."""
    values = list(chunk.values)
    placement = chunk.placement
    for k, (column, j) in enumerate(zip(placement.columns, placement.positions, strict=True)):
        cells = values[k] if j is None else chunk.column(j)
        if column.kind is Kind.TEXT:
            pairs = zip(cells, values[k], strict=True)
            texts = [
                normalize("NFC", x.strip()) if read and isinstance(x, str) else read
                for x, read in pairs
            ]
            values[k] = np.array(texts, object)
        elif cells.dtype == np.float32 and not column.values:
            values[k] = cells.astype(float)
    return values


class PlayedFile:
    """What formats 1 and 2 recorded of a file without ids, in their component `file`.

    `size` rows were played, from the round `first` on, under the session's own spec.
    """

    def __init__(self, saved: Saved, session: Session) -> None:
        self._saved = saved
        self._session = session
        self.first = checked_count(saved.fields["first"], "first")
        self.size = checked_count(saved.fields["rows"], "rows")
        self._has_outcome = np.ones(self.size, bool)
        self._has_outcome[saved.arrays["unanswered"]] = False
        self._decided = saved_values(saved, session.moves.decided, self.size)
        if self.first + self.size != session.issued + 1:
            raise ValueError("its record of the rows disagrees with its rounds")
        under_this_spec = slice(max(session.first_round - self.first, 0), None)
        for variable in session.form.declared(Reads.ACTION):
            column = session.schema.column_of.get(variable, variable.column)
            check_values(self._decided[variable][under_this_spec], column)

    def _old_rows(self, chunks: Iterable[Chunk]) -> Iterable[tuple[Chunk, np.ndarray]]:
        """Yield the first `size` rows of a table, in chunks, each with the places of its rows."""
        rows_read = 0
        for chunk in chunks:
            if not len(old := chunk.head(self.size - rows_read)):
                return
            yield old, rows_read + np.arange(len(old))
            rows_read += len(old)

    def agreement(self, chunks: Iterable[Chunk], schema: Schema) -> tuple[bool, bool]:
        """Return whether a table starts with the played contexts, and whether with the outcomes."""
        fields = self._saved.fields
        context_columns = len(schema.before_action)
        rows_read = 0
        readings: list[Callable[[Chunk], list[np.ndarray]]] = [attrgetter("values")]
        # Only format 2 has the field "others".
        if "others" not in fields:
            readings.append(_as_format_1_read)
        fingerprints = [(_Fingerprint(), _Fingerprint()) for _ in readings]
        for chunk, places in self._old_rows(chunks):
            rows_read += len(chunk)
            for (contexts, outcomes), read in zip(fingerprints, readings, strict=True):
                values = read(chunk)
                contexts.add(values[:context_columns])
                outcomes.add(
                    [column[self._has_outcome[places]] for column in values[context_columns:]]
                )
        if rows_read < self.size:
            return False, False
        return max(
            (str(contexts) == fields["contexts"], str(outcomes) == fields["outcomes"])
            for contexts, outcomes in fingerprints
        )

    def log(self, chunks: Iterable[Chunk]) -> Log:
        """Return the log of the played rows, from a table that starts with them."""
        session = self._session
        log = FileLog(session.log.digester, self.first)
        log.unread = self._saved.fields.get("others", {})
        for chunk, places in self._old_rows(chunks):
            values = session.schema.of_chunk(chunk) | rows_of(self._decided, places)
            values[session.form.round] = (self.first + places).astype(float)
            log.digests.append(len(chunk), log.digester(values, self._has_outcome[places]))
            log.outputs.append(len(chunk), session.moves.columns(values, len(chunk)))
        return log
