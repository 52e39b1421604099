"""Charts of a certificate: all its verdicts in one picture, and each statement over its indices.

In a statement's chart, one index runs along the axis of each panel, and the other indices pick the
panel. Each average is a dot, with a band for what its bound allows.
"""

from __future__ import annotations

import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator

from omm_dsl.base.display import clipped, clipped_distinctly, figure, natural_sort_key
from omm_dsl.language.printer import show
from omm_dsl.online.facts import Entry, Facts, Track
from omm_dsl.present.charts import (
    AMBER,
    BAND,
    BLUE,
    FAINT,
    GREEN,
    INK,
    LITERAL,
    MUTED,
    RED,
    WIDTH,
    Chart,
    Panel,
    label_axes,
)
from omm_dsl.present.comparisons import OrientedEntry, Standing, representative, shown_mean
from omm_dsl.present.names import Names
from omm_dsl.present.tables import VERDICT_WORDS, by_name

MOST_STATEMENTS = 18
# The statements' charts share these panels and dots equally.
MOST_PANELS = 36
MOST_DOTS_IN_ALL = 1800
MOST_PANELS_OF_A_STATEMENT = 12
# The most dots in a panel whose axis has numbers, and in one whose axis has names.
NUMBERS_IN_A_PANEL = 101
NAMES_IN_A_PANEL = 20
# Failures are plotted beyond those limits, up to so many panels in all and names in a panel.
MOST_FAILING_PANELS = 60
MOST_FAILING_NAMES = 100
# A numeric index with at most so many values picks the panel, if groups can run along the axis.
FEW_LEVELS = 4
LONGEST_NAME = 36
# The chart of verdicts has at most so many rows, and so many dots in each.
MOST_VERDICTS = 10
MOST_DOTS_IN_A_ROW = 60
MARKS: dict[str, dict[str, Any]] = {
    "average": {"marker": "o", "markersize": 5, "color": BLUE},
    "met": {"marker": "o", "markersize": 5, "color": GREEN},
    "unclear": {"marker": "o", "markersize": 5, "color": AMBER, "markerfacecolor": "white"},
    "missed": {"marker": "X", "markersize": 7, "color": RED},
    "broken": {"marker": "X", "markersize": 7, "color": RED},
}
KEY = {
    "average": "Blue dots are averages.",
    "met": "A green dot is met.",
    "unclear": "An amber ring is outside, but within noise.",
    "missed": "A red cross is missed.",
    "broken": "A red cross is past its bound.",
}
BETTER = {"<=": "lower is better", ">=": "higher is better", "==": "on target is best"}


def verdict_chart(facts: Facts) -> Chart | None:
    """Return a chart with a row for each comparison, or None if there is no comparison.

    Each group has a dot, placed by how far it is outside its tolerance, in units of its noise.
    """
    names = Names(facts)
    judged = facts.by_group
    order = [
        name
        for name in names.with_keyword("track") + names.with_keyword("require")
        if name in judged
    ]
    if not (shown := order[:MOST_VERDICTS]):
        return None

    standings = [Standing.of(facts, name) for name in shown]
    titles = [names.shown_title(each.worst, each.cases) for each in standings]

    def draw(axes: Axes) -> None:
        for ends, colour in (((-2.2, 0), GREEN), ((0, 1), AMBER), ((1, 3.2), RED)):
            axes.axvspan(*ends, color=colour, alpha=0.09, linewidth=0)
        for row, standing in enumerate(standings):
            entries = [representative(case) for case in standing.cases[:MOST_DOTS_IN_A_ROW]]
            heights = row + np.linspace(-0.25, 0.25, len(entries) + 2)[1:-1]
            places = np.array([_distance_in_noise(entry) for entry in entries])
            for verdict in VERDICT_WORDS:
                has_verdict = np.array([entry.verdict == verdict for entry in entries])
                axes.plot(places[has_verdict], heights[has_verdict], linestyle="", **MARKS[verdict])
        labels = [textwrap.fill(title, 24) for title in clipped_distinctly(titles, 66)]
        axes.set_yticks(range(len(shown)), labels, **LITERAL)
        axes.set_xticks([-1.1, 0.5, 2.1], ["met", "within\nnoise", "missed"])
        axes.tick_params(length=0)
        axes.set(xlim=(-2.2, 3.2), ylim=(len(shown) - 0.5, -0.5))
        label_axes(axes, "← better, worse →", "")

    caption = "Each mark is a group, placed by its distance from what is wanted, in units of noise."
    if any(len(each.cases) > MOST_DOTS_IN_A_ROW for each in standings):
        caption += f" A row has only its worst {MOST_DOTS_IN_A_ROW}."
    worst = ", ".join(
        f"{title} is {VERDICT_WORDS[str(each.worst.verdict)]}"
        for title, each in zip(titles, standings, strict=True)
    )
    panel = Panel("", draw, 1.1 + 0.46 * len(shown), f"{worst}.", 4.6)
    left_out = f"The first {len(shown)} of {len(order):,} are shown." if shown != order else ""
    return Chart("all verdicts", "The verdicts", caption, [panel], left_out)


def _distance_in_noise(entry: Entry) -> float:
    """Return an entry's excess over its noise, clipped to its verdict's zone of the axis."""
    low, high = {"met": (-2, 0), "unclear": (0, 1), "missed": (1, 3)}[str(entry.verdict)]
    distance = entry.excess / entry.noise if entry.noise else 0.0
    return float(np.clip(np.nan_to_num(distance), low, high))


@dataclass(frozen=True)
class Dot:
    """One average in a panel.

    Attributes
    ----------
    place, value
        The value of the index on the axis, and the average.
    mark
        A key of `MARKS`.
    target, noise
        For a comparison: its other side, and how far noise can move the difference.
    low, high
        The band in which the bound lets the average lie.
    is_vacuous
        Whether no play could have broken the bound.
    """

    place: Any
    value: float
    mark: str = "average"
    target: float | None = None
    noise: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    is_vacuous: bool = False

    @classmethod
    def of(cls, row: Track, place: Any, is_reliability: bool) -> Dot:
        """Return the dot of a track or an entry.

        In a reliability diagram, the value is the mean outcome and the target is the forecast.
        """
        if not isinstance(row, Entry):
            return cls(place, shown_mean(row))
        oriented = OrientedEntry.of(row)
        if is_reliability:
            oriented = oriented._replace(observed=oriented.target, target=oriented.observed)
        mark = row.verdict or ("broken" if row.holds is False else "average")
        target = oriented.target if row.verdict else None
        allowance = math.inf if row.bound is None else row.bound
        # A loss's bound can be negative. A comparison's is an allowance on the side that is worse.
        if row.verdict and row.bound is not None:
            allowance = oriented.in_shown_units(abs(row.bound))
        low, high = oriented.allowed_range(allowance)
        noise = oriented.noise or 0.0
        return cls(place, oriented.observed, mark, target, noise, low, high, row.vacuous)

    @property
    def has_band(self) -> bool:
        return math.isfinite(self.low) or math.isfinite(self.high)


def statement_charts(facts: Facts) -> list[Chart]:
    """Return a chart for each statement, in the spec's order.

    If there are too many, those nearest their bounds are kept, and tracks are dropped first.
    """
    tracks = (track for track in facts.tracks if track.index or isinstance(track, Entry))
    rows = by_name([row for row in (*facts.results, *tracks) if math.isfinite(row.mean)])
    names = Names(facts)
    shown = list(rows)[:MOST_STATEMENTS]
    charts = [
        _chart(name, rows[name], names, len(shown)) for name in names.averages if name in shown
    ]
    if charts and len(rows) > len(shown):
        more = f"{charts[-1].left_out} Only {len(shown)} of {len(rows):,} statements are plotted."
        charts[-1] = replace(charts[-1], left_out=more.strip())
    return charts


def _chart(name: str, rows: list[Track], names: Names, chart_count: int) -> Chart:
    """Return one statement's chart, from its `rows`, which are sorted worst first.

    The limits on panels and dots are shared among `chart_count` charts.
    """
    along, is_numeric = _axis_index(rows, names.group_indices(name))
    rows_by_title = _rows_by_panel(rows, along, names)
    usual_panels = min(MOST_PANELS_OF_A_STATEMENT, MOST_PANELS // chart_count)
    titles = _panels_to_show(rows_by_title, usual_panels, MOST_FAILING_PANELS // chart_count)
    most_dots = MOST_DOTS_IN_ALL // chart_count // min(len(titles), usual_panels)
    is_reliability = is_numeric and isinstance(rows[0], Entry) and _is_forecast(rows[0])

    def dot_of(row: Track) -> Dot:
        if is_numeric:
            return Dot.of(row, row.index[along], is_reliability)
        return Dot.of(row, names.value_text(row.index.get(along, "all rounds")), is_reliability)

    dots_by_panel = [
        [dot_of(row) for row in _rows_to_plot(rows_by_title[title], is_numeric)[:most_dots]]
        for title in titles
    ]
    plotted = [dot for dots in dots_by_panel for dot in dots]
    panels = []
    for title, short, dots in zip(
        titles, clipped_distinctly(titles, 36), dots_by_panel, strict=True
    ):
        measure = "average outcome"
        if not is_reliability:
            measure = _value_label(rows_by_title[title][0], names)
        if is_numeric:
            axis_label = _axis_label(along, name, names)
            draw = partial(_draw_over_numbers, dots, plotted, axis_label, measure)
            panels.append(Panel(short, draw, description=_description(dots)))
        else:
            # The names run down the side, so the panels grow with their number and their length.
            height = 1.2 + 0.22 * max(map(len, dots_by_panel))
            longest = min(max(len(dot.place) for dot in plotted), LONGEST_NAME)
            width = WIDTH + 0.06 * max(longest - 20, 0)
            draw = partial(_draw_over_names, dots, measure)
            panels.append(Panel(short, draw, height, _description(dots), width))
    caption = _caption(dots_by_panel, is_numeric)
    return Chart(name, names.heading(name, rows), caption, panels, _left_out(rows, plotted))


def _rows_by_panel(rows: list[Track], along: str, names: Names) -> dict[str, list[Track]]:
    """Group one statement's rows by their panels' titles, which give every index but `along`."""
    rows_by_title: dict[str, list[Track]] = defaultdict(list)
    for row in rows:
        others = {key: value for key, value in row.index.items() if key != along}
        # A caption such as "coverage at {c}%" makes a better title, if it has just those indices.
        in_caption = {key for key in row.index if f"{{{key}}}" in names.caption(row.name)}
        if in_caption and in_caption == others.keys():
            pieces = [names.shown_title(row)]
        else:
            pieces = [names.index_text(others)]
        if "link" in row.index:
            pieces.append(f"link {row.index['link']}")
        rows_by_title[", ".join(filter(None, pieces))].append(row)
    return rows_by_title


def _panels_to_show(
    rows_by_title: dict[str, list[Track]], usual: int, most_failing: int
) -> list[str]:
    """Return the titles of the panels to show: that with the most rounds, and the rest by name.

    Panels with a failure are chosen first, and may take the number beyond the `usual` one.
    """
    ordered = sorted(rows_by_title, key=natural_sort_key)
    largest = max(ordered, key=lambda title: sum(row.rounds for row in rows_by_title[title]))
    failing = [title for title, rows in rows_by_title.items() if any(map(_has_failed, rows))]
    failing = failing[:most_failing]
    count = max(usual, len({largest, *failing}))
    chosen = list(dict.fromkeys([largest, *failing, *rows_by_title]))[:count]
    return [largest, *sorted(chosen[1:], key=natural_sort_key)]


def _rows_to_plot(rows: list[Track], is_numeric: bool) -> list[Track]:
    """Return as many of a panel's rows as it can hold, with the failures first."""
    rows = sorted(rows, key=_has_failed, reverse=True)
    if is_numeric:
        return rows[:NUMBERS_IN_A_PANEL]
    # A group of a few rounds would set the scale for all the others.
    rows = [row for row in rows if not (isinstance(row, Entry) and row.is_small)] or rows
    failures = sum(map(_has_failed, rows))
    return rows[: min(max(NAMES_IN_A_PANEL, failures), MOST_FAILING_NAMES)]


def _left_out(rows: list[Track], plotted: list[Dot]) -> str:
    """Return sentences on the rows that were not plotted, or "" if all were."""
    if len(plotted) == len(rows):
        return ""
    shown = f"Only {len(plotted):,} of {len(rows):,} averages are shown."
    plotted_failures = sum(dot.mark in ("missed", "broken") for dot in plotted)
    if hidden_failures := sum(map(_has_failed, rows)) - plotted_failures:
        return f"{shown} {hidden_failures:,} of the others are missed."
    return f"{shown} No other is missed."


def _has_failed(row: Track) -> bool:
    return isinstance(row, Entry) and (row.verdict == "missed" or row.holds is False)


def _is_forecast(entry: Entry) -> bool:
    return bool(entry.forecast_action) and entry.relation == "==" and entry.left is not None


def _axis_index(rows: Sequence[Track], groups: list[str]) -> tuple[str, bool]:
    """Return the index to plot along, and whether it is numeric.

    A numeric scale is best. Then comes an index of names, such as rivals, and then one of groups.
    """
    values = {name: {row.index[name] for row in rows} for name in rows[0].index if name != "link"}

    def is_numeric(name: str) -> bool:
        return all(isinstance(x, int | float) and not isinstance(x, bool) for x in values[name])

    def is_scale(name: str) -> bool:
        """Whether an index makes a good numeric axis. A few levels make better panels."""
        is_forecast = isinstance(rows[0], Entry) and _is_forecast(rows[0])
        return is_numeric(name) and (is_forecast or not groups or len(values[name]) > FEW_LEVELS)

    def rank(name: str) -> tuple[bool, bool, bool, int]:
        return (
            is_scale(name),
            not is_numeric(name),
            name not in groups and len(values[name]) > 1,
            len(values[name]),
        )

    along = max(values, key=rank, default="")
    return along, bool(along) and is_numeric(along)


def _axis_label(along: str, name: str, names: Names) -> str:
    """Return the label of the index `along`, with the statement's `when` if that is short.

    An index's bare name says little, and the `when` usually says what it stands for.
    """
    explained = f"{along}, {names.condition(name)}"
    return explained if names.condition(name) and len(explained) <= 40 else along


def _value_label(row: Track, names: Names) -> str:
    """Return the label of the axis of averages: what they are, and which way is better."""
    statement = names.averages[row.name]
    if isinstance(row, Entry) and row.verdict:
        side = "left − right" if row.left is None else names.sides(row)[0]
        if row.is_square:
            subject = "root of the average"
        elif statement.about or len(side) > 20:
            subject = "average"
        else:
            subject = side
        return f"{subject} ({BETTER[OrientedEntry.of(row).relation]})"
    if not (statement.about or row.is_square):
        subject = f"mean({show(statement.value)})"
    elif "{" in statement.about:
        subject = "average"
    else:
        subject = names.shown_title(row)
    # An entry without a verdict is a loss.
    return f"{clipped(subject, 22)} ({BETTER['<=']})" if isinstance(row, Entry) else subject


def _caption(panels: list[list[Dot]], is_numeric: bool) -> str:
    """Return the key to the marks, lines and bands that some panels have."""
    dots = [dot for panel in panels for dot in panel]
    marks = {dot.mark for dot in dots}
    key = [words for mark, words in KEY.items() if mark in marks]
    if any(dot.target is not None for dot in dots):
        are_lines = {is_numeric or len({dot.target for dot in panel}) == 1 for panel in panels}
        shapes = ["the dashed line" if is_line else "a diamond" for is_line in sorted(are_lines)]
        key.append(f"{' or '.join(shapes).capitalize()} is what it is compared with.")
        if not is_numeric and any(dot.noise for dot in dots):
            key.append("The bar through a mark is its noise.")
    if any(dot.has_band for dot in dots):
        has_grey = any(dot.is_vacuous for dot in dots)
        grey = ", and grey where it says nothing yet" if has_grey else ""
        key.append(f"The band is what the bound allows{grey}.")
    return " ".join(key)


def _description(dots: list[Dot]) -> str:
    """Return a sentence on the first of a panel's `dots`, which is its worst."""
    worst = dots[0]
    against = "" if worst.target is None else f" against {figure(worst.target)}"
    return f"At {worst.place}, the average is {figure(worst.value)}{against}."


def _axis_limits(dots: Sequence[Dot]) -> tuple[float, float]:
    """Return limits that take in every average and target, and the nearer half of band ends."""
    targets = {dot.target for dot in dots if dot.target is not None}
    visible = [*(dot.value for dot in dots), *targets]
    # Targets that move set the scale themselves, as the diagonal of a reliability diagram does.
    if len(targets) <= 1:
        ends: list[float] = []
        for dot in dots:
            if not dot.is_vacuous:
                ends += filter(math.isfinite, (dot.low, dot.high))
        # This is the target, if there is one.
        centre = visible[-1]
        ends.sort(key=lambda end: abs(end - centre))
        visible += ends[: len(ends) // 2 + 1]
    low = min(visible)
    high = max(visible)
    margin = 0.08 * (high - low) or 0.1 * abs(high) or 0.1
    return low - margin, high + margin


def _draw_over_numbers(
    dots: list[Dot], all_dots: list[Dot], along: str, measure: str, axes: Axes
) -> None:
    """Draw a panel whose index is numeric. It shares its scales with `all_dots` of the chart."""
    places = sorted({dot.place for dot in all_dots})
    limits = _axis_limits(all_dots)
    step = float(np.diff(places).min()) if len(places) > 1 else 1.0
    dots = sorted(dots, key=lambda dot: dot.place)
    _draw_dots_and_bands(axes, dots, [dot.place for dot in dots], step / 2, limits, is_upright=True)
    targets = [(dot.place, dot.target) for dot in dots if dot.target is not None]
    if len(targets) == 1:
        # A line needs two ends.
        place, target = targets[0]
        targets = [(place - step / 2, target), (place + step / 2, target)]
    if targets:
        axes.plot(*zip(*targets, strict=True), "--", color=MUTED, linewidth=0.9)
    is_whole = all(isinstance(place, int) for place in places)
    axes.xaxis.set_major_locator(
        MaxNLocator(6, integer=is_whole, steps=[1, 2, 5, 10], min_n_ticks=1)
    )
    axes.set(xlim=(places[0] - step / 2, places[-1] + step / 2), ylim=limits)
    label_axes(axes, along, measure)


def _draw_over_names(dots: list[Dot], measure: str, axes: Axes) -> None:
    """Draw a panel whose index has names, which run down its side."""
    limits = _axis_limits(dots)
    dots = sorted(dots, key=lambda dot: natural_sort_key(dot.place))
    rows = range(len(dots))
    targets = [dot.target for dot in dots if dot.target is not None]
    _draw_dots_and_bands(axes, dots, rows, 0.4, limits, is_upright=False)
    if len(set(targets)) == 1:
        axes.axvline(targets[0], linestyle="--", color=MUTED, linewidth=0.9)
    elif targets:
        axes.plot(targets, rows, "D", color=INK, markerfacecolor="none", markersize=5, zorder=2)
    for row, dot in enumerate(dots):
        if dot.noise:
            ends = np.clip([dot.value - dot.noise, dot.value + dot.noise], *limits)
            axes.plot(ends, [row, row], color=MARKS[dot.mark]["color"], linewidth=0.8)
    axes.set_yticks(rows, clipped_distinctly([dot.place for dot in dots], LONGEST_NAME), **LITERAL)
    axes.tick_params(axis="y", length=0)
    if not any(dot.has_band for dot in dots):
        axes.grid(axis="y", color=FAINT)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.set(xlim=limits, ylim=(len(dots) - 0.4, -0.6))
    label_axes(axes, measure, "")


def _draw_dots_and_bands(
    axes: Axes,
    dots: list[Dot],
    places: Sequence[float],
    half_width: float,
    limits: tuple[float, float],
    is_upright: bool,
) -> None:
    """Draw the dots at their `places`, along the bottom if `is_upright`, or else down the side."""
    order = slice(None, None, 1 if is_upright else -1)
    placed = list(zip(places, dots, strict=True))
    for name, mark in MARKS.items():
        if pairs := [(x, dot.value) for x, dot in placed if dot.mark == name]:
            axes.plot(*np.array(pairs)[:, order].T, linestyle="", zorder=3, **mark)
    boxes = []
    colours = []
    for x, dot in placed:
        if dot.has_band:
            low, high = np.clip([dot.low, dot.high], *limits)
            corners = [
                (x - half_width, low),
                (x + half_width, low),
                (x + half_width, high),
                (x - half_width, high),
            ]
            boxes.append(np.array(corners)[:, order])
            colours.append(FAINT if dot.is_vacuous else BAND)
    axes.add_collection(PolyCollection(boxes, color=colours, linewidth=0.3, zorder=0))
