"""Lays out a certificate as text: a summary that fits on one screen, and the details behind it."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from omm_dsl.base.display import clipped, clipped_distinctly, counted, printable
from omm_dsl.online.facts import VERDICTS, Facts
from omm_dsl.present import findings, tables, wording
from omm_dsl.present.comparisons import cases_of
from omm_dsl.present.names import Names
from omm_dsl.present.tables import Row, TextTable

# The screen that a summary must fit, in characters and lines.
WIDTH = 100
MOST_LINES = 20
# The most lines before the first table.
MOST_OPENING_LINES = 12
WIDEST_CELL = 30
LEAST_FIRST_COLUMN = 12
MOST_DETAILED_ROWS = 200
MOST_STREAMS = 12
# The tones of rows and headlines, from the least urgent to the most.
TONES = ["", *VERDICTS]


class Quota(NamedTuple):
    """How much a summary shows.

    Attributes
    ----------
    tracks, rows, notes
        The most rows in the table of tracks, the most in any other table, and the most notes.
    is_spaced
        Whether blank lines separate the parts.
    has_extras
        Whether it gives a price and the key to the table, which are the first things to go.
    """

    tracks: int
    rows: int
    notes: int
    is_spaced: bool = False
    has_extras: bool = False


# A summary takes the first of these with which it fits. The requirements' rows are cut last.
QUOTAS = [
    Quota(tracks=20, rows=20, notes=5, is_spaced=True, has_extras=True),
    Quota(tracks=6, rows=20, notes=5, is_spaced=True, has_extras=True),
    Quota(tracks=6, rows=20, notes=5, is_spaced=True),
    Quota(tracks=6, rows=20, notes=5),
    Quota(tracks=4, rows=20, notes=3),
    Quota(tracks=3, rows=20, notes=2),
    Quota(tracks=2, rows=20, notes=1),
    *(Quota(tracks=1, rows=rows, notes=1) for rows in range(14, 1, -1)),
    Quota(tracks=1, rows=1, notes=0),
    Quota(tracks=0, rows=0, notes=0),
]


def summary(facts: Facts) -> str:
    """Return the headline, the overview's tables, the guarantee and the notes, cut to fit."""
    first, more, _ = wording.headline(facts)
    # The first line is not wrapped, for programs that read only that.
    opening = [clipped(first, 3 * WIDTH), *_wrapped(wording.diagnosis(facts), most_lines=4)]
    opening += _wrapped(more, most_lines=3)[: MOST_OPENING_LINES - len(opening)]
    overview = [_narrowed(table) for table in tables.overview(facts)]
    notes = wording.summary_notes(facts)
    extras = _wrapped(findings.prices(facts)[:1] + wording.summary_key(facts), most_lines=2)
    claim, *conditions = wording.promise(facts)
    guarantee = _wrapped([claim, " ".join(conditions)], most_lines=3)
    for quota in QUOTAS:
        shown = []
        hidden_rows = 0
        for table in overview:
            most_rows = quota.tracks if table.header[0] == "tracked" else quota.rows
            hidden_rows += len(table.rows[most_rows:])
            if most_rows:
                shown.append(_worst_rows(table, most_rows))
        closing = [*guarantee, *_wrapped(notes[: quota.notes], most_lines=3)]
        if quota.has_extras:
            closing += extras
        closing += _pointer_to_details(hidden_rows, len(notes[quota.notes :]))
        parts = [part for part in (opening, *_laid_out(shown), closing) if part]
        separator = "\n\n" if quota.is_spaced else "\n"
        text = separator.join(map("\n".join, parts))
        if text.count("\n") < MOST_LINES:
            break
    return text


def _pointer_to_details(hidden_rows: int, hidden_notes: int) -> list[str]:
    """Return a line that counts what a summary has left out, if it has left out anything."""
    counts = []
    if hidden_rows:
        counts.append(counted(hidden_rows, "more line"))
    if hidden_notes:
        counts.append(counted(hidden_notes, "more note"))
    if not counts:
        return []
    return [f"{' and '.join(counts)}: see --details, or `details()` in Python."]


def _narrowed(table: TextTable) -> TextTable:
    """Return the table, or if it is too wide, a copy with its third column joined to its first.

    Those are a row's place and its title. A long first cell gets a line to itself.
    """
    (lines,) = _laid_out([table])
    if table.words < 3 or max(map(len, lines[:1] + lines[-1:])) <= WIDTH:
        return table

    def joined(title: str, verdict: str, place: str, *numbers: str) -> list[str]:
        return [f"{title}: {place}" if place else title, verdict, *numbers]

    rows = [Row(joined(*row.cells), row.tone) for row in table.rows]
    return TextTable(joined(*table.header), rows, 2)


def _worst_rows(table: TextTable, most: int) -> TextTable:
    """Return the table with only the `most` rows of the worst tones, in their original order."""
    ranked = sorted(range(len(table.rows)), key=lambda k: -TONES.index(table.rows[k].tone))
    return table._replace(rows=[table.rows[k] for k in sorted(ranked[:most])])


def details(facts: Facts) -> str:
    """Return the summary's sentences uncut, with a table of every statement's groups."""
    names = Names(facts)
    first, more, _ = wording.headline(facts)
    parts = [_wrapped([first, *wording.diagnosis(facts), *more, *findings.prices(facts)])]
    for name, statement in names.averages.items():
        if name not in facts.by_group:
            continue
        heading = names.heading(name, cases_of(facts, name))
        if statement.keyword == "track":
            heading += " (not promised)"
        parts.append(_wrapped([heading]) + _detailed_lines(tables.group_table(name, facts, names)))
    losses = [entry for entry in facts.results if entry.verdict is None]
    others = [
        tables.coordinate_table(losses, names, facts),
        *tables.track_tables(facts, names),
        tables.window_table(facts, names),
    ]
    parts += [_detailed_lines(table) for table in others if table.rows]
    key = wording.full_key(facts)
    guarantee = wording.promise(facts) + wording.vacuous_bounds(facts) + wording.settings(facts)
    notes = wording.worst_stretch(facts) + wording.remarks(facts)
    parts.append(_wrapped([" ".join(key), " ".join(guarantee), *notes]))
    return "\n\n".join(map("\n".join, parts))


def _detailed_lines(table: TextTable) -> list[str]:
    (lines,) = _laid_out([table._replace(rows=table.rows[:MOST_DETAILED_ROWS])], 2 * WIDTH)
    if len(table.rows) > MOST_DETAILED_ROWS:
        lines.append(f"{len(table.rows) - MOST_DETAILED_ROWS:,} more rows are in --json.")
    return lines


def streams_summary(streams: Mapping[str, Facts]) -> str:
    """Return a summary of independent runs: the first line of each, worst first."""
    headlines = {name: wording.headline(facts) for name, facts in streams.items()}
    order = sorted(streams, key=lambda name: -TONES.index(headlines[name].tone))
    shown = order[:MOST_STREAMS]
    short_names = clipped_distinctly(shown, WIDEST_CELL)
    width = max(map(len, short_names))
    lines = [
        f"{short.ljust(width)}  {printable(headlines[name].first)}"
        for name, short in zip(shown, short_names, strict=True)
    ]
    if len(order) > MOST_STREAMS:
        lines.append(f"and {len(order) - MOST_STREAMS:,} more, in --json")
    first_notes = []
    for name in shown:
        if notes := wording.all_notes(streams[name]):
            first_notes.append(f"{name}: {notes[0]}")
    parts = [
        [wording.streams_headline(list(streams.values()))],
        lines,
        _wrapped(first_notes[:2], most_lines=2),
    ]
    return "\n\n".join("\n".join(part) for part in parts if part)


def table_text(table: TextTable) -> str:
    """Return one table as indented text."""
    return "\n".join(f"  {line}" for line in _laid_out([table])[0])


def _laid_out(all_tables: Sequence[TextTable], width: int = WIDTH) -> list[list[str]]:
    """Return the lines of each table. Tables with the same number of columns are aligned."""
    grids = [_clipped_cells(table, width) for table in all_tables]
    lines_by_table = []
    for table, grid in zip(all_tables, grids, strict=True):
        aligned_rows = [row for other in grids if len(other[0]) == len(grid[0]) for row in other]
        widths = _column_widths(aligned_rows, width)
        lines = []
        for first, *others in grid:
            # A first cell that is too long for its column has a line to itself.
            if len(first) > widths[0]:
                lines.append(first)
                first = ""
            padded = (
                cell.ljust(size) if k < table.words else cell.rjust(size)
                for k, (cell, size) in enumerate(zip([first, *others], widths, strict=True))
            )
            lines.append("  ".join(filter(None, padded)).rstrip())
        lines_by_table.append(lines)
    return lines_by_table


def _column_widths(rows: list[tuple[str, ...]], width: int) -> list[int]:
    """Return each column's width. The first has only what the others leave of the whole `width`."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    taken = sum(each + 2 for each in widths[1:] if each)
    available = max(width - taken, LEAST_FIRST_COLUMN)
    widths[0] = max((len(row[0]) for row in rows if len(row[0]) <= available), default=0)
    return widths


def _clipped_cells(table: TextTable, width: int) -> list[tuple[str, ...]]:
    """Return the header and the rows, with long names clipped so that they still differ."""
    first, *others = zip(table.header, *(row.cells for row in table.rows), strict=True)
    widest = WIDEST_CELL * width // WIDTH
    return list(
        zip(
            clipped_distinctly(first, WIDTH),
            *(clipped_distinctly(c, widest) for c in others),
            strict=True,
        )
    )


def _wrapped(paragraphs: Iterable[str], most_lines: int | None = None) -> list[str]:
    """Return the lines of some paragraphs, each wrapped to the screen and cut to `most_lines`."""
    wrapper = textwrap.TextWrapper(
        WIDTH, break_on_hyphens=False, max_lines=most_lines, placeholder=" …"
    )
    return [line for text in paragraphs for line in wrapper.wrap(printable(text))]
