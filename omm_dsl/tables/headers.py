"""Finds a table's header among its first rows, and a spec's columns in that header."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from omm_dsl.base.labels import plain_text
from omm_dsl.errors import DataError, nearest
from omm_dsl.tables.chunks import Origin

# The header must be among this many first rows. Titles and notes may come before it.
HEADER_SEARCH_ROWS = 100
# A message lists at most this many missing columns.
MOST_NAMES_SHOWN = 20
# A cell that is a number, a date or a truth value, and so is seldom a column's name.
_DATA_CELL = re.compile(r"[-+(.$€£]*\d[-+\d\s.,:/%)etz$€£]*|true|false|yes|no", re.IGNORECASE)

# Takes a missing column's name and the header. Returns a more specific message, or None.
ExplainMissing = Callable[[str, Sequence[str]], str | None]


class HeaderScore(NamedTuple):
    """How much a row looks like the header. Scores compare field by field, and higher is better.

    wanted_names: how many of the wanted columns it names.
    is_full: whether it has several filled cells, and at least half of the usual width.
    is_wide: whether it has at least the usual width.
    width: the table's usual width. It is the same for all rows, but differs between delimiters.
    """

    wanted_names: int
    is_full: bool
    is_wide: bool
    width: int


def folded_name(name: str) -> str:
    """Normalise a column's name for comparison: its case, padding and Unicode form are ignored."""
    return plain_text(name.strip()).casefold()


class CaseInsensitiveRow(dict[str, Any]):
    """A row as a dict. A missing name falls back on the one column with the same `folded_name`."""

    def __missing__(self, name: str) -> Any:
        matches = [title for title in self if folded_name(title) == folded_name(str(name))]
        if len(matches) != 1:
            raise KeyError(name)
        return self[matches[0]]

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default


def usual_width(rows: Sequence[Sequence[str]]) -> int:
    """Return the commonest length of the rows that are not blank, or the larger in a tie."""
    counts = Counter(len(row) for row in rows if any(map(str.strip, row)))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def find_header(
    rows: Sequence[Sequence[str]], wanted: Collection[str]
) -> tuple[HeaderScore, int] | None:
    """Return the score and the index of the row most like a header, or None if all are blank.

    That is the first row to name the most wanted columns. Ties go against rows shaped like a
    title: shorter than the others, or with most of their cells empty.
    """
    names = set(map(folded_name, wanted))
    width = usual_width(rows)
    best: tuple[HeaderScore, int] | None = None
    for index, row in enumerate(rows):
        filled = [folded_name(cell) for cell in row if cell.strip()]
        if not filled:
            continue
        score = HeaderScore(
            wanted_names=len(names.intersection(filled)),
            is_full=len(filled) > 1 and 2 * len(filled) >= width,
            is_wide=len(row) >= width,
            width=width,
        )
        if best is None or score > best[0]:
            best = score, index
    return best


def locate(
    origin: Origin,
    names: Sequence[str],
    may_lack: Collection[str],
    explain: ExplainMissing | None = None,
) -> list[int | None]:
    """Return the position of each name in the header, or None for an absent one in `may_lack`.

    An exact match is preferred to one under `folded_name`. A name that is missing or ambiguous
    raises a `DataError`, whose message `explain` may supply.
    """
    header = origin.header
    where = origin.where(origin.header_line)
    positions: dict[str, int | None] = {}
    exact = defaultdict[str, list[int]](list)
    folded = defaultdict[str, list[int]](list)
    wanted = set(names)
    for j, title in enumerate(header):
        # A title that the spec names exactly is not also another spelling of a second name.
        if title in wanted:
            exact[title].append(j)
        else:
            folded[folded_name(title)].append(j)
    for name in names:
        matches = exact[name] or folded[folded_name(name)]
        if len(matches) > 1 and header[matches[0]] == header[matches[1]]:
            raise DataError(
                f"{where}: duplicate header: columns {matches[0] + 1} and {matches[1] + 1} are "
                f"both called {header[matches[0]]!r}.\nRename or remove one of them."
            )
        if len(matches) > 1:
            candidates = " or ".join(repr(header[j]) for j in matches)
            raise DataError(
                f"{where}: column {name!r} could be {candidates}.\n"
                f"Rename the right one to {name!r}."
            )
        positions[name] = matches[0] if matches else None
    missing = [name for name, j in positions.items() if j is None and name not in may_lack]
    if missing:
        unused = [title for j, title in enumerate(header) if j not in positions.values()]
        if len(unused) == len(header) and _looks_like_data(header, missing):
            raise DataError(f"{where}: {_describe_no_header(missing, header)}")
        specific = explain(missing[0], header) if explain else None
        raise DataError(f"{where}: {specific or _describe_missing(missing, header, unused)}")
    return [positions[name] for name in names]


def _looks_like_data(header: list[str], missing: list[str]) -> bool:
    """Whether a header that has none of the wanted names is more like a row of data."""
    is_misspelt = any(nearest(name, header) for name in missing[:MOST_NAMES_SHOWN])
    return not is_misspelt and any(map(_DATA_CELL.fullmatch, header))


def _describe_no_header(missing: list[str], header: list[str]) -> str:
    value = next(filter(_DATA_CELL.fullmatch, header))
    named = ", ".join(map(repr, missing[:MOST_NAMES_SHOWN]))
    if len(missing) > MOST_NAMES_SHOWN:
        named += f" and {len(missing) - MOST_NAMES_SHOWN:,} more"
    return (
        f"the table seems to have no header: where names should be, it has {value[:40]!r}.\n"
        f"Add a first row that names the columns. The spec reads {named}."
    )


def _describe_missing(missing: list[str], header: list[str], unused: list[str]) -> str:
    named = []
    for name in missing[:MOST_NAMES_SHOWN]:
        guess = nearest(name, unused)
        named.append(f"{name!r} (did you mean {guess!r}?)" if guess else repr(name))
    if len(missing) > MOST_NAMES_SHOWN:
        named.append(f"and {len(missing) - MOST_NAMES_SHOWN:,} more")
    shown = [repr(title[:40]) for title in header[:20]]
    if len(header) > 20:
        shown.append("...")
    noun = "columns" if len(missing) > 1 else "column"
    return (
        f"missing {noun} {', '.join(named)}.\n"
        f"The header has {', '.join(shown) or 'no names'}. "
        'Rename a column, or name it in the spec with `from "..."`.'
    )
