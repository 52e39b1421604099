"""For each statement, its averages over its indices, with the bound as a band."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator

from omm_dsl.base.display import distinct, figure, natural
from omm_dsl.language import tree
from omm_dsl.language.printer import show, show_statement
from omm_dsl.online.certificate import Certificate
from omm_dsl.online.findings import Entry, Track
from omm_dsl.present.report.chart import (
    BAND,
    BLUE,
    FAINT,
    LITERAL,
    MUTED,
    RED,
    Chart,
    Panel,
    label,
)
from omm_dsl.present.report.scales import Scale, scale_of

# The statements share the panels and points equally.
MOST_STATEMENTS, MOST_PANELS, MOST_POINTS = 18, 36, 1800
PANELS_FOR_ONE, NUMBERS_IN_A_PANEL, NAMES_IN_A_PANEL = 12, 101, 20
MARKS: dict[str, dict[str, Any]] = {
    "tracked": {"marker": "o", "markersize": 4.5, "color": BLUE},
    "holds": {"marker": "o", "markersize": 4.5, "color": BLUE},
    "vacuous": {"marker": "o", "markersize": 4.5, "color": MUTED, "markerfacecolor": "white"},
    "broken": {"marker": "X", "color": RED, "markersize": 7},
}
KEY = {
    "tracked": "Dots: averages that have no bound.",
    "holds": "Blue: averages, and the band that the bound allows.",
    "vacuous": "Grey: too few rounds for the bound to say anything.",
    "broken": "Red cross: a broken bound.",
}


def status(row: Track) -> str:
    if not isinstance(row, Entry) or row.bound is None:
        return "tracked"
    return "broken" if not row.holds else "vacuous" if row.vacuous else "holds"


@dataclass(frozen=True)
class Point:
    """An average at one place along a panel, and the stretch from `low` to `high` it may lie in."""

    place: Any
    value: float
    target: float
    low: float
    high: float
    status: str

    @classmethod
    def of(cls, row: Track, along: str, scale: Scale) -> Point:
        target, low, high = scale.target(row.index), -math.inf, math.inf
        if isinstance(row, Entry) and row.bound is not None:
            low = {"<=": low, ">=": row.bound, "==": -row.bound}[row.relation]
            high = high if row.relation == ">=" else row.bound
        place = row.index.get(along, row.name)
        return cls(place, target + row.mean, target, target + low, target + high, status(row))


def statement_charts(program: tree.Program, certificate: Certificate) -> list[Chart]:
    """In the order of the spec. If they are too many, those nearest their bounds."""
    rows: dict[str, list[Track]] = defaultdict(list)
    for row in (*certificate.results, *(track for track in certificate.tracks if track.index)):
        if math.isfinite(row.mean):
            rows[row.name].append(row)
    shown = list(rows)[:MOST_STATEMENTS]
    levels = {recap.name: recap.level for recap in certificate.story.statements}
    on_grid = certificate.rule != "audit"
    charts = [
        _chart(s, rows[s.name], scale_of(s, levels.get(s.name), on_grid), len(shown))
        for s in program.statements
        if isinstance(s, tree.Average) and s.name in shown
    ]
    if len(rows) > len(shown):
        more = f"{charts[-1].left_out} Only {len(shown)} of {len(rows):,} statements are plotted."
        charts[-1] = replace(charts[-1], left_out=more.strip())
    return charts


def _chart(statement: tree.Average, rows: list[Track], scale: Scale, sharers: int) -> Chart:
    """One index runs along each panel, and the others make the panels. `rows` are worst first."""
    along, is_numeric = _along(rows, scale)
    panels: dict[tuple[tuple[str, Any], ...], list[Track]] = defaultdict(list)
    for row in rows:
        panels[tuple(pair for pair in row.index.items() if pair[0] != along)].append(row)
    rounds = Counter[Any]()
    for row in rows:
        for value in row.index.values():
            rounds[value] += row.rounds

    named = sorted(count for value, count in rounds.items() if not _is_number(value))
    runner_up = 1.5 * named[-2] if named[1:] else 0

    def rank(value: Any) -> tuple[float, list[Any]]:
        """Numbers in order. Of names, one that has the most rounds by itself comes first."""
        is_whole = rounds[value] > runner_up
        return (value if _is_number(value) else -is_whole, natural(str(value)))

    most_panels = min(PANELS_FOR_ONE, MOST_PANELS // sharers)
    keys = sorted(list(panels)[:most_panels], key=lambda key: [rank(v) for _, v in key])
    room = NUMBERS_IN_A_PANEL if is_numeric else NAMES_IN_A_PANEL
    most = min(room, MOST_POINTS // sharers // len(keys))
    points = {key: [Point.of(row, along, scale) for row in panels[key][:most]] for key in keys}
    plotted = [point for some in points.values() for point in some]
    places = sorted({point.place for point in plotted}, key=rank)
    frame = _Frame(
        _axis_label(along, statement),
        scale,
        places,
        _limits(plotted),
        statement.keyword == "require",
    )
    height = 1.1 + 0.22 * max(map(len, points.values()))
    titles = distinct([_title(key) for key in points], 36)
    drawn = [
        Panel(title, partial(frame.over_numbers, some), result=frame.result(some))
        if is_numeric
        else Panel(title, partial(frame.over_names, some), height, frame.result(some))
        for title, some in zip(titles, points.values(), strict=True)
    ]
    statuses = {point.status for point in plotted}
    caption = [words for name, words in KEY.items() if name in statuses]
    caption += ["Dashed line: the two sides are equal."] if frame.has_target else []
    which = "first" if statement.keyword == "track" else "worst"
    left_out = (
        f"The {which} panels and points are shown: {len(plotted):,} of {len(rows):,} averages."
    )
    heading = " ".join(show_statement(statement).split())
    return Chart(
        statement.name, heading, " ".join(caption), drawn, left_out * (len(plotted) < len(rows))
    )


def _along(rows: Sequence[Track], scale: Scale) -> tuple[str, bool]:
    """The index that sets the target, else the numeric one with most values, else any such."""
    values = {name: {row.index[name] for row in rows} for name in rows[0].index if name != "link"}
    numeric = [name for name, seen in values.items() if all(map(_is_number, seen))]
    along = scale.index or max(numeric or values, key=lambda name: len(values[name]), default="")
    return along, along in numeric


def _axis_label(along: str, statement: tree.Average) -> str:
    """An index's bare name says little, and the `when` usually says what it stands for."""
    explained = f"{along}, when {show(statement.when)}" if statement.when else along
    return explained if len(explained) <= 40 else along


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _title(index: Sequence[tuple[str, Any]]) -> str:
    return ", ".join(v if isinstance(v, str) else f"{name} = {_text(v)}" for name, v in index)


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _limits(points: Sequence[Point]) -> tuple[float, float]:
    """Room for every average and for the tighter half of the bands. Wider ones run off the edge."""
    seen = [point.value for point in points]
    seen += [point.target for point in points if point.status != "tracked"]
    bands = [point for point in points if point.status in ("holds", "broken")]
    bands.sort(key=lambda point: min(point.high - point.target, point.target - point.low))
    low, high = min(seen), max(seen)
    edges = [e for p in bands[: len(bands) // 2 + 1] for e in (p.low, p.high) if math.isfinite(e)]
    # Targets that move set the scale themselves, as the diagonal of a reliability plot does.
    if len({point.target for point in points}) == 1:
        low, high = min([low, *edges]), max([high, *edges])
    margin = 0.08 * (high - low) or 0.1 * abs(high) or 0.1
    return low - margin, high + margin


@dataclass(frozen=True)
class _Frame:
    """What the panels of one statement share, so that they can be compared."""

    along: str
    scale: Scale
    places: list[Any]
    limits: tuple[float, float]
    has_target: bool

    def result(self, points: list[Point]) -> str:
        """`points` are worst first."""
        worst, broken = points[0], sum(point.status == "broken" for point in points)
        words = f"At {_text(worst.place)}, {self.scale.label} is {figure(worst.value)}"
        words += f" against {figure(worst.target)}." if self.has_target else "."
        return words + f" Broken bounds: {broken} of {len(points)}." * (worst.status != "tracked")

    def over_numbers(self, points: list[Point], axes: Axes) -> None:
        first, last = self.places[0], self.places[-1]
        step = float(np.diff(self.places).min()) if last > first else 1.0
        points = sorted(points, key=lambda point: point.place)
        self._draw(axes, points, [point.place for point in points], step / 2, upright=True)
        ends = [first - step / 2, last + step / 2]
        if self.has_target:
            line = ends if self.scale.index else [self.scale.level] * 2
            axes.plot(ends, line, "--", color=MUTED, linewidth=0.9)
        is_whole = all(isinstance(place, int) for place in self.places)
        axes.xaxis.set_major_locator(
            MaxNLocator(6, integer=is_whole, steps=[1, 2, 5, 10], min_n_ticks=1)
        )
        axes.set(xlim=ends, ylim=self.limits)
        label(axes, self.along, self.scale.label)

    def over_names(self, points: list[Point], axes: Axes) -> None:
        points = sorted(points, key=lambda point: self.places.index(point.place))
        self._draw(axes, points, range(len(points)), 0.4, upright=False)
        if self.has_target and not self.scale.index:
            axes.axvline(self.scale.level, linestyle="--", color=MUTED, linewidth=0.9)
        names = distinct([_text(point.place) for point in points], 24)
        axes.set_yticks(range(len(points)), names, **LITERAL)
        axes.tick_params(axis="y", length=0)
        if points[0].status == "tracked":
            axes.grid(axis="y", color=FAINT)
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.set(xlim=self.limits, ylim=(len(points) - 0.4, -0.6))
        label(axes, self.scale.label, "")

    def _draw(
        self, axes: Axes, points: list[Point], places: Sequence[float], half: float, upright: bool
    ) -> None:
        order = slice(None, None, 1 if upright else -1)
        for name, mark in MARKS.items():
            some = [(x, p) for x, p in zip(places, points, strict=True) if p.status == name]
            if not some:
                continue
            dots = np.array([(x, point.value) for x, point in some])[:, order]
            axes.plot(*dots.T, linestyle="", zorder=3, **mark)
            if name != "tracked":
                boxes = [self._box(x, half, point)[:, order] for x, point in some]
                colour = FAINT if name == "vacuous" else BAND
                axes.add_collection(PolyCollection(boxes, color=colour, linewidth=0.3))

    def _box(self, x: float, half: float, point: Point) -> np.ndarray:
        low, high = np.clip([point.low, point.high], *self.limits)
        return np.array([(x - half, low), (x + half, low), (x + half, high), (x - half, high)])
