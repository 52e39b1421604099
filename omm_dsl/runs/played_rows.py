"""What saved state remembers of the file it was fed: enough to resume it and to write it out."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from omm_dsl.online.state.container import Arrays
from omm_dsl.tables.reading import Chunk


class Fingerprint:
    """A digest of decoded rows, whatever their spelling in the file and however they are cut up."""

    def __init__(self) -> None:
        self._digests: dict[int, Any] = {}

    def add(self, columns: Sequence[np.ndarray]) -> None:
        for place, column in enumerate(columns):
            if len(column):
                as_text = column.dtype == object
                numbers = None if as_text else np.nan_to_num(column, nan=np.inf) + 0.0
                data = (
                    "".join(map(ascii, column)).encode()
                    if numbers is None
                    else numbers.astype("<f8")
                )
                self._digests.setdefault(place, hashlib.sha256()).update(data)

    def __str__(self) -> str:
        return hashlib.sha256(b"".join(d.digest() for d in self._digests.values())).hexdigest()


@dataclass
class Journal:
    """The first `rows` of a file were played from round `first`, and `settled` of them learnt."""

    first: int
    rows: int = 0
    settled: int = 0
    contexts: str = ""
    outcomes: str = ""
    batch_key: str | None = None
    drawn: list[np.ndarray] = field(default_factory=list)
    points: list[np.ndarray] = field(default_factory=list)

    def describes(self, chunks: Iterable[Chunk], contexts: int, outcomes: int) -> bool:
        """Whether a table starts with the rows of this journal."""
        given, revealed, seen = Fingerprint(), Fingerprint(), 0
        for chunk in chunks:
            given.add([column[: self.rows - seen] for column in chunk.values[:contexts]])
            learnt = chunk.values[contexts : contexts + outcomes]
            revealed.add([column[: max(self.settled - seen, 0)] for column in learnt])
            seen += len(chunk)
            if seen >= self.rows:
                return (str(given), str(revealed)) == (self.contexts, self.outcomes)
        return False

    def played(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """The draws and continuous actions of rows from before this run."""
        return self.drawn[0][rows], self.points[0][:, rows]

    def capture(self) -> tuple[dict[str, Any], Arrays]:
        fields = {k: v for k, v in vars(self).items() if k not in ("drawn", "points")}
        played = {
            "drawn": np.concatenate(self.drawn),
            "points": np.concatenate(self.points, axis=1),
        }
        return {"journal": fields}, played

    @classmethod
    def restore(cls, header: dict[str, Any], arrays: Arrays) -> Journal | None:
        if "journal" not in header:
            return None
        journal = cls(**header["journal"], drawn=[arrays["drawn"]], points=[arrays["points"]])
        if not journal.rows == len(arrays["drawn"]) == arrays["points"].shape[1]:
            raise ValueError("its journal is incomplete")
        return journal
