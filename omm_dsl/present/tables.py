"""A certificate's tables, with their cells as text. The summary and the report share them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, time
from typing import Any, NamedTuple, TypeVar

from omm_dsl.base.display import figure, natural_sort_key, number
from omm_dsl.online.facts import ENOUGH_ROUNDS, Entry, Facts, GroupResult, Track, Window
from omm_dsl.present.comparisons import (
    OrientedEntry,
    Standing,
    cases_of,
    representative,
    shown_mean,
    without_part,
)
from omm_dsl.present.names import Names

TrackType = TypeVar("TrackType", bound=Track)
# In a summary, a statement has a row for each of its cases, groups aside, up to this many.
MOST_LINES_OF_A_STATEMENT = 4
# In the details, tracks over groups stand side by side in one table, up to this many.
MOST_COLUMNS_OF_TRACKS = 6
VERDICT_WORDS = {"met": "met", "unclear": "within noise", "missed": "missed"}
COMPARISON_HEADER = ["average", "against", "difference", "gap", "tolerance"]


class Row(NamedTuple):
    """A row of a table. Its `tone` is a verdict or "", from which a page takes its colour."""

    cells: list[str]
    tone: str = ""


class TextTable(NamedTuple):
    """A table of text. The first `words` columns hold words, and the others hold numbers."""

    header: list[str]
    rows: list[Row]
    words: int = 1

    def without_empty_columns(self) -> TextTable:
        kept = [k for k in range(len(self.header)) if any(row.cells[k] for row in self.rows)]
        rows = [Row([row.cells[k] for k in kept], row.tone) for row in self.rows]
        return TextTable([self.header[k] for k in kept], rows, sum(k < self.words for k in kept))


def by_name(rows: Sequence[TrackType]) -> dict[str, list[TrackType]]:
    """Group entries or tracks by the names of their statements."""
    by_statement = defaultdict(list)
    for row in rows:
        by_statement[row.name].append(row)
    return by_statement


def date_text(moment: datetime) -> str:
    """Return a date, with its time of day unless that is midnight."""
    return str(moment.date() if moment.time() == time() else moment.replace(microsecond=0))


def stretch_text(first: int, last: int, dates: tuple[datetime, datetime] | None) -> str:
    """Return a phrase such as "rounds 10 to 20 (2024-01-10 to 2024-01-20)"."""
    rounds = f"round {first:,}" if first == last else f"rounds {first:,} to {last:,}"
    if not dates:
        return rounds
    return f"{rounds} ({' to '.join(dict.fromkeys(map(date_text, dates)))})"


def _comparison_cells(entry: Entry) -> list[str]:
    """Return the cells under `COMPARISON_HEADER`."""
    oriented = OrientedEntry.of(entry)
    relation = "" if oriented.relation == "==" else f"{oriented.relation} "
    difference = oriented.format_signed(oriented.difference)
    if entry.verdict != "met" and oriented.direction != "off both ways":
        difference = f"{oriented.format(abs(oriented.difference))} {oriented.direction}"
    return [
        f"{entry.forecast_action} {oriented.format(oriented.observed)}".lstrip(),
        relation + oriented.format(oriented.target),
        difference,
        "" if oriented.gap is None else oriented.format(oriented.gap),
        f"{oriented.tolerance:.4g}" if entry.tolerance else "",
    ]


def _noise_text(entry: Entry) -> str:
    noise = OrientedEntry.of(entry).noise
    return "too wide" if noise is None else f"±{number(noise, noise)}"


def _bound_text(entry: Entry) -> str:
    """Return an entry's bound as text. It bounds a loss, or a comparison's difference or gap."""
    oriented = OrientedEntry.of(entry)
    if entry.bound is None:
        return ""
    if entry.verdict is None:
        sign = "±" if entry.relation == "==" else f"{entry.relation} "
        return "none yet" if entry.vacuous else sign + oriented.format(entry.bound)
    if oriented.bound is None:
        return "none yet"
    signs = {"<=": "<= +", ">=": ">= -", "==": "±" if oriented.gap is None else "gap <= "}
    return signs[oriented.relation] + oriented.format(oriented.bound)


def _verdict_text(entry: Entry) -> str:
    return "too few rounds" if entry.is_small else VERDICT_WORDS[str(entry.verdict)]


def _is_broken(row: Entry | Window, facts: Facts) -> bool:
    """Whether a bound broke on a row's coordinates, either over all their rounds or in a window."""
    others: Sequence[Entry | Window] = facts.results if isinstance(row, Window) else facts.windows
    return row.holds is False or any(
        other.holds is False and other.name == row.name and row.index.items() <= other.index.items()
        for other in others
    )


def _status(entry: Entry, facts: Facts | None) -> tuple[str, str]:
    """Return the words for an entry's verdict, or for a loss the state of its bound, and a tone.

    With the `facts`, a bound that broke only in a window counts too.
    """
    if entry.holds is False:
        if not entry.verdict:
            return "broken", "missed"
        if OrientedEntry.of(entry).is_past_bound:
            return "missed, bound broken", "missed"
        return "missed at some values", "missed"
    if facts and _is_broken(entry, facts):
        if entry.verdict:
            return f"{_verdict_text(entry)}, broken in a stretch", "missed"
        return "broken in a stretch", "missed"
    if entry.verdict is None:
        return ("held" if entry.holds else ""), ""
    return _verdict_text(entry), ("" if entry.is_small else entry.verdict)


# The summary's tables, with a line or so for each statement


def overview(facts: Facts) -> list[TextTable]:
    """Return the summary's tables: plain tracks, comparing tracks, requirements and losses."""
    names = Names(facts)
    compared = [name for name in names.with_keyword("track") if name in facts.by_group]
    # A pickle of an earlier release has results that were never judged.
    required = names.with_keyword("require") if facts.by_group or not facts.results else []
    tables = [
        _track_overview(facts, names),
        _verdict_table("not promised", compared, facts, names),
        _verdict_table("required", required, facts, names),
        _loss_table(facts, names),
    ]
    return [table.without_empty_columns() for table in tables if table.rows]


def summary_cases(cases: list[GroupResult]) -> list[GroupResult]:
    """Return the cases that get a row in a summary, from some that are sorted worst first.

    Each value of the indices, groups aside, is shown in its worst group. If there are too many
    values, only the worst case of all is shown.
    """
    firsts: dict[tuple[Any, ...], GroupResult] = {}
    for case in cases:
        firsts.setdefault(case.case, case)
    if len(firsts) > MOST_LINES_OF_A_STATEMENT:
        return cases[:1]
    return sorted(firsts.values(), key=lambda case: natural_sort_key(str(case.case)))


def _verdict_table(heading: str, statements: list[str], facts: Facts, names: Names) -> TextTable:
    """Return a table of some statements, each in the group where it did worst."""
    rows = []
    for name in statements:
        if name not in facts.by_group:
            blanks = [""] * len(COMPARISON_HEADER)
            rows.append(Row([names.title(name), "no rounds", "", *blanks]))
        for entry in map(representative, summary_cases(Standing.of(facts, name).cases)):
            place = names.index_beyond_title(entry)
            # Without this, the numbers would seem to be those of all the rounds.
            if not (place or names.caption(name)) and entry.rounds < facts.rounds:
                place = names.condition(name)
            status, tone = _status(entry, facts)
            rows.append(
                Row([names.shown_title(entry), status, place, *_comparison_cells(entry)], tone)
            )
    has_groups = any(names.group_indices(name) for name in statements)
    header = [heading, "verdict", "weakest in" if has_groups else "where", *COMPARISON_HEADER]
    return TextTable(header, rows, 3)


def _loss_table(facts: Facts, names: Names) -> TextTable:
    """Return a table of the statements without verdicts, each where it is nearest its bound."""
    rows = []
    for entry, *_ in by_name([e for e in facts.results if e.verdict is None]).values():
        status, tone = _status(entry, facts)
        mean = OrientedEntry.of(entry).format(entry.mean)
        cells = [
            names.shown_title(entry),
            status,
            names.index_beyond_title(entry),
            mean,
            _bound_text(entry),
        ]
        rows.append(Row(cells, tone))
    return TextTable(["loss", "bound", "worst", "average", "promised"], rows, 3)


def _plain_tracks(facts: Facts) -> dict[str, list[Track]]:
    """Return the tracks that compare nothing, by the names of their statements."""
    return by_name([track for track in facts.tracks if not isinstance(track, Entry)])


def _track_overview(facts: Facts, names: Names) -> TextTable:
    """Return a table of the plain tracks: each in its largest group, and its range over groups."""
    rows = []
    for name, tracks in _plain_tracks(facts).items():
        series = _split_by_other_indices(tracks, names)
        in_largest_group = [
            max(over_groups, key=lambda track: track.rounds) for over_groups in series
        ]
        if len(series) > MOST_LINES_OF_A_STATEMENT:
            rows.append(
                Row(
                    [
                        names.shown_title(tracks[0], in_largest_group),
                        "",
                        _range_text(in_largest_group),
                        "",
                    ]
                )
            )
            continue
        for over_groups, track in zip(series, in_largest_group, strict=True):
            shown = {
                key: value
                for key, value in track.index.items()
                if track.rounds < facts.rounds or key not in names.group_indices(name)
            }
            place = names.index_text(shown, names.caption(name))
            judged = [each for each in over_groups if each.rounds >= ENOUGH_ROUNDS]
            across = _range_text(judged) if len(judged) > 1 else ""
            rows.append(Row([names.shown_title(track), place, figure(shown_mean(track)), across]))
    if not any("width" in row.cells[0] for row in rows):
        rows += _median_width_rows(facts)
    return TextTable(["tracked", "", "average", "across groups"], rows, 2)


def _median_width_rows(facts: Facts) -> list[Row]:
    """Return a row for each interval that the run gave, with its median width."""
    rows = []
    for name in dict.fromkeys(spread.name for spread in facts.circumstances.widths):
        spreads = [spread for spread in facts.circumstances.widths if spread.name == name]
        largest = max(spreads, key=lambda spread: spread.rounds)
        medians = [spread.median for spread in spreads if spread.rounds >= ENOUGH_ROUNDS]
        across = f"{figure(min(medians))} to {figure(max(medians))}" if len(medians) > 1 else ""
        rows.append(Row([f"{name} (median)", "", figure(largest.median), across]))
    return rows


def _split_by_other_indices(tracks: list[Track], names: Names) -> list[list[Track]]:
    """Split one statement's tracks into lists, in each of which only the group varies."""
    groups = names.group_indices(tracks[0].name)
    by_other_indices = defaultdict(list)
    for track in tracks:
        by_other_indices[tuple(v for k, v in track.index.items() if k not in groups)].append(track)
    return list(by_other_indices.values())


def _range_text(tracks: list[Track]) -> str:
    """Return the range of some tracks' means, as "0.1 to 0.3"."""
    means = [shown_mean(track) for track in tracks]
    return f"{figure(min(means))} to {figure(max(means))}"


# The details


def group_table(name: str, facts: Facts, names: Names) -> TextTable:
    """Return a table of a statement's cases, worst first. A part worse than its pool gets a row."""
    widths = {(spread.name, spread.group): spread.median for spread in facts.circumstances.widths}
    rows = []
    cases = cases_of(facts, name)
    # If all rows have the same title, the heading gives the indices that are in the caption.
    titles = {names.title(name, [case]) for case in cases}
    caption = names.caption(name) if len(titles) == 1 else ""
    for case in cases:
        for entry in filter(None, (without_part(case), case.part)):
            place = names.index_text(entry.index, caption)
            if not place and entry.rounds < facts.rounds:
                place = names.condition(name)
            status, tone = _status(entry, facts)
            width = None
            if entry is not case.part and case.has_level:
                column = "_".join(["width", *map(names.value_text, case.case)])
                width = widths.get((column, case.group or "all rounds"))
            cells = [place or "all rounds", status, f"{entry.rounds:,}", *_comparison_cells(entry)]
            cells += [
                _noise_text(entry),
                _bound_text(entry),
                _figure_or_blank(width),
                _figure_or_blank(entry.price),
            ]
            rows.append(Row(cells, tone))
    header = [
        "group",
        "verdict",
        "rounds",
        *COMPARISON_HEADER,
        "noise",
        "bound",
        "median width",
        "price",
    ]
    return TextTable(header, rows, 2).without_empty_columns()


def _figure_or_blank(value: float | None) -> str:
    return "" if value is None else figure(value)


def coordinate_table(
    entries: Sequence[Entry], names: Names, facts: Facts | None = None
) -> TextTable:
    """Return a table of single coordinates against their bounds.

    With the `facts`, a coordinate whose bound broke only in a window is marked too.
    """
    is_judged = any(entry.verdict for entry in entries)
    rows = []
    for entry in entries:
        status, tone = _status(entry, facts)
        if is_judged:
            measured = [*_comparison_cells(entry), _noise_text(entry)]
        else:
            measured = [OrientedEntry.of(entry).format(entry.mean)]
        cells = [
            names.full_title(entry),
            status,
            f"{entry.rounds:,}",
            *measured,
            _bound_text(entry),
        ]
        rows.append(Row(cells, tone))
    header = (
        ["verdict", "rounds", *COMPARISON_HEADER, "noise"]
        if is_judged
        else ["", "rounds", "average"]
    )
    return TextTable(["coordinate", *header, "bound"], rows, 2).without_empty_columns()


def track_tables(facts: Facts, names: Names) -> list[TextTable]:
    """Return the tables of the plain tracks: one with a row for each group, and one of the rest."""
    # For each column of the first table: its title, and its track in each group.
    columns: list[tuple[str, dict[str, Track]]] = []
    other_rows = []
    for name, tracks in _plain_tracks(facts).items():
        groups = names.group_indices(name)
        series = _split_by_other_indices(tracks, names)
        if not groups or len(columns) + len(series) > MOST_COLUMNS_OF_TRACKS:
            for track in tracks:
                cells = [names.full_title(track), f"{track.rounds:,}", figure(shown_mean(track))]
                other_rows.append(Row(cells))
            continue
        for over_groups in series:
            first = over_groups[0]
            other_indices = {key: value for key, value in first.index.items() if key not in groups}
            title = [names.shown_title(first), names.index_text(other_indices, names.caption(name))]
            by_group = {
                names.index_text({key: track.index[key] for key in groups}): track
                for track in over_groups
            }
            columns.append((": ".join(filter(None, title)), by_group))
    tables = [_side_by_side(columns), TextTable(["tracked", "rounds", "average"], other_rows)]
    return [table for table in tables if table.rows]


def _side_by_side(columns: list[tuple[str, dict[str, Track]]]) -> TextTable:
    """Return a table with a row for each group, from titled columns of tracks by group."""
    rows = []
    for group in dict.fromkeys(group for _, by_group in columns for group in by_group):
        tracks = [by_group.get(group) for _, by_group in columns]
        rounds = max(track.rounds for track in tracks if track)
        means = [figure(shown_mean(track)) if track else "" for track in tracks]
        rows.append(Row([group, f"{rounds:,}", *means]))
    return TextTable(["group", "rounds", *(title for title, _ in columns)], rows)


def window_table(facts: Facts, names: Names) -> TextTable:
    """Return a table of each statement's worst stretch, and whether it is cause for concern."""
    rows = []
    for window in facts.windows:
        if _is_broken(window, facts):
            status = "bound broken"
            tone = "missed"
        elif window.peak:
            status = "more than noise"
            tone = "unclear"
        else:
            status = "nothing unusual"
            tone = ""
        title = names.full_title(window)
        rows.append(Row([title, status, stretch_text(*window.stretch)], tone))
    rows.sort(key=lambda row: ["missed", "unclear", ""].index(row.tone))
    return TextTable(["statement", "status", "worst stretch"], rows, 3)
