"""Charts over time: of each requirement, of the learner's bounds and weights, and of several runs.

A run's `History` has three sources for them. Its `steps` hold every coordinate's totals at evenly
spaced rounds, its `moments` are a few rounds in full, and its `trace` is there if it was asked for.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import FuncFormatter

from omm_dsl.analysis.check import Check
from omm_dsl.base.display import clipped_distinctly, figure, proved_ends
from omm_dsl.compiler.lowering.layout import Layout
from omm_dsl.online.facts import Entry, Facts, Window
from omm_dsl.online.recorder import Frames, History, Moment
from omm_dsl.present.charts import (
    AMBER,
    BAND,
    BLUE,
    FAINT,
    MUTED,
    RED,
    Chart,
    Panel,
    label_axes,
    legend_above,
    rounds_axis,
)
from omm_dsl.present.comparisons import OrientedEntry, cases_of
from omm_dsl.present.names import Names
from omm_dsl.present.statement_charts import BETTER
from omm_dsl.present.tables import stretch_text

MOST_STATEMENTS = 6
MOST_LINES = 8
# A rolling average is over this share of the run.
ROLLING_SHARE = 1 / 25
LARGE_PANEL: dict[str, Any] = {"height": 3.4, "width": 6.0}


def rolling_charts(facts: Facts, history: History, layout: Layout) -> list[Chart]:
    """Return a chart of the requirements' rolling averages, or no chart if there is too little.

    Each is shown at a coordinate where a stretch stands out, or else in its largest group.
    """
    names = Names(facts)
    steps = history.steps
    striking = {window.name: window for window in facts.windows if window.peak}
    required = [name for name in names.with_keyword("require") if name in facts.by_group]
    if len(steps) <= 2 or not required:
        return []
    lag = max(round(ROLLING_SHARE * (len(steps) - 1)), 1)
    panels = []
    times = _step_times(history, facts.first_round - 1)
    has_shading = False
    for name in sorted(required, key=lambda name: name not in striking)[:MOST_STATEMENTS]:
        entry: Entry
        if (window := striking.get(name)) and window.peak:
            entry = next(e for e in facts.results if (e.name, e.index) == (name, window.index))
            coordinates = [window.coordinate]
            description = f"Its worst stretch was {stretch_text(*window.peak)}."
        else:
            entry = largest = max(cases_of(facts, name), key=lambda group: group.rounds)
            coordinates = list(largest.coordinates)
            description = "No stretch of time stands out."
        differences = _rolling_differences(history, layout, coordinates, lag)
        shaded = _peak_times(window, facts, history, times)
        has_shading |= shaded is not None
        draw = partial(_draw_rolling, entry, differences, times, shaded)
        panels.append(Panel(names.full_title(entry), draw, 2.5, description, 4.6))
    caption = (
        f"Each line is an average over about {steps[lag].settled - steps[0].settled:,} rounds. "
        "The two sides are equal on the dashed line."
    )
    if has_shading:
        caption += " The shaded stretch is the worst, and was outside by more than noise explains."
    if steps[0].settled:
        caption += f" The {steps[0].settled:,} rounds before this run are not plotted."
    return [Chart("rolling view", "Over time", caption, panels)]


def _rolling_differences(
    history: History, layout: Layout, coordinates: list[int], lag: int
) -> np.ndarray:
    """Return the mean of `left - right` over some coordinates, in each span of `lag` steps."""
    signs, tolerances = layout.signs_and_tolerances[:, layout.line_numbers[coordinates]]
    rounds = np.array([step.rounds[coordinates] for step in history.steps])
    totals = np.array([step.totals[coordinates] for step in history.steps])
    # A loss is `sign * (left - right) - tolerance`.
    sums = np.array([(totals + tolerances * rounds) @ signs, rounds.sum(axis=1)])
    total, count = sums[:, lag:] - sums[:, :-lag]
    return total / np.where(count > 0, count, np.nan)


def _step_times(history: History, offset: int) -> np.ndarray:
    """Return each step's date if all have dates and they rise, and otherwise each step's round."""
    settled = [step.settled for step in history.steps]
    places = [settled[0] + 1, *settled[1:]]
    dates = np.array([history.dates.of_outcome(place) for place in places], "M8[s]")
    is_rising = (dates[1:] >= dates[:-1]).all() and dates[-1] > dates[0]
    return dates if is_rising else offset + np.array(settled, float)


def _peak_times(window: Window | None, facts: Facts, history: History, times: np.ndarray) -> Any:
    """Return the times of the two steps around a window's peak, or None if it is not plotted."""
    if not (peak := window and window.peak):
        return None
    rounds = [facts.first_round - 1 + step.settled for step in history.steps]
    start = max(bisect_right(rounds, peak.first - 1) - 1, 0)
    end = min(bisect_left(rounds, peak.last), len(times) - 1)
    return times[[start, end]] if times[start] < times[end] else None


def _draw_rolling(
    entry: Entry, differences: np.ndarray, times: np.ndarray, shaded: Any, axes: Axes
) -> None:
    oriented = OrientedEntry.of(entry)
    lag = len(times) - len(differences)
    heights = -differences if entry.is_reversed and entry.left is not None else differences
    # Sides that are equal would otherwise plot their rounding errors.
    heights = np.where(abs(heights) < 1e-9 * abs(entry.left or entry.tolerance), 0.0, heights)
    has_level = entry.has_level
    level = oriented.target if has_level else 0.0
    # Each average stands at the middle of its rounds.
    middles = times[:-lag] + (times[lag:] - times[:-lag]) / 2
    axes.plot(middles, level + heights, color=BLUE, linewidth=1.3, label="average")
    axes.axhline(level, linestyle="--", color=MUTED, linewidth=0.9)
    if shaded is not None:
        axes.axvspan(*shaded, color=RED, alpha=0.18, linewidth=1, label="worst stretch")
    is_dated = times.dtype.kind == "M"
    if is_dated:
        locator = AutoDateLocator(minticks=3, maxticks=7)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        rounds_axis(axes)
    measure = "average" if has_level else "difference"
    if entry.is_square:
        measure = "difference of squares"
    label_axes(axes, "date" if is_dated else "round", f"{measure} ({BETTER[oriented.relation]})")


def learner_charts(moments: Sequence[Moment], check: Check | None) -> list[Chart]:
    """Return the charts of the learner's largest average, its worst coordinate and its potential.

    The first needs the AMF and LMF values of a `check`, which is given only for a spec of losses.
    """
    if not moments:
        return []
    charts = [_averages_chart(moments, check)] if check else []
    # A rule from Python has no potential, and may have no bound.
    if all(moment.bound is not None for moment in moments):
        charts.append(_worst_coordinate_chart(moments))
    if moments[0].log_potential is not None:
        charts.append(_potential_chart(moments))
    return charts


def _averages_chart(moments: Sequence[Moment], check: Check) -> Chart:
    def draw(axes: Axes) -> None:
        axes.axhspan(check.amf.upper, max(check.lmf.lower, check.amf.upper), color=FAINT)
        for name, bracket, colour in (("LMF", check.lmf, AMBER), ("AMF", check.amf, MUTED)):
            axes.axhspan(bracket.lower, bracket.upper, color=colour, alpha=0.2, linewidth=0)
            axes.axhline(bracket.upper, linestyle="--", color=colour, label=f"{name} value")
        _plot_moments(axes, moments, [moment.highest for moment in moments], "largest average")
        axes.use_sticky_edges = False
        _finish_axes(axes, "average loss")

    caption = (
        "In a single round the learner, who moves first, can be held to the LMF value. "
        "Over many rounds the largest average comes down to the AMF value, or below it."
    )
    amf = " to ".join(proved_ends(check.amf.lower, check.amf.upper))
    description = f"It ends at {figure(moments[-1].highest)}, where the AMF value is {amf}."
    panel = Panel("", draw, description=description)
    return Chart("averages over time", "Between AMF and LMF", caption, [panel])


def _worst_coordinate_chart(moments: Sequence[Moment]) -> Chart:
    def draw(axes: Axes) -> None:
        rounds = [m.round for m in moments]
        bounds = [m.bound or 0.0 for m in moments]
        excesses = [moment.excess for moment in moments]
        # Bounds fall through several powers of ten, and an average can be 0 or less.
        least = min((abs(bound) for bound in bounds if bound), default=1.0)
        unit = 10.0 ** math.floor(math.log10(least))
        axes.set_yscale("symlog", linthresh=unit)
        low = min(0.0, *excesses, *bounds)
        floor = low - 0.2 * max(unit, -low)
        axes.fill_between(rounds, floor, bounds, color=BAND, linewidth=0, label="allowed")
        _plot_moments(axes, moments, excesses, "worst coordinate")
        if broken := [(m.round, m.excess) for m in moments if m.excess > (m.bound or 0.0)]:
            axes.plot(*zip(*broken, strict=True), "X", color=RED, label="broken")
        # The first bounds are huge, and would flatten all that follows.
        axes.set_ylim(floor, max(100 * unit, 1.5 * max(excesses)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda y, _: f"{y:g}"))
        _finish_axes(axes, "average beyond tolerance")

    caption = (
        "At each sampled round, the coordinate that is nearest to its bound, which may be another "
        "one each time. Its total and its bound are divided by all rounds so far."
    )
    last = moments[-1]
    description = f"It ends at {figure(last.excess)}, against a bound of {figure(last.bound or 0)}."
    panel = Panel("", draw, description=description)
    return Chart("worst over time", "The worst coordinate", caption, [panel])


def _potential_chart(moments: Sequence[Moment]) -> Chart:
    ceilings = [moment.log_ceiling for moment in moments if moment.log_ceiling is not None]

    def draw(axes: Axes) -> None:
        if ceilings:
            axes.plot([m.round for m in moments], ceilings, "--", color=AMBER, label="ceiling")
        _plot_moments(
            axes, moments, [moment.log_potential or 0.0 for moment in moments], "potential"
        )
        _finish_axes(axes, "ln(potential)")

    caption = "The potential grows when heavily weighted coordinates lose."
    if ceilings:
        caption += " While it stays under its ceiling, every bound holds."
    description = f"Its logarithm ends at {figure(moments[-1].log_potential or 0)}"
    description += f", against a ceiling of {figure(ceilings[-1])}." if ceilings else "."
    return Chart(
        "potential over time", "The potential", caption, [Panel("", draw, description=description)]
    )


def _plot_moments(axes: Axes, moments: Sequence[Moment], heights: list[float], name: str) -> None:
    axes.plot([m.round for m in moments], heights, ".-", color=BLUE, markersize=4, label=name)


def trace_charts(trace: Frames) -> list[Chart]:
    """Return the charts of a trace: the weights, the totals, and under an objective the prices."""
    if not trace.weights.size:
        return []
    charts = [_weights_chart(trace), _totals_chart(trace)]
    if trace.prices is not None:
        charts.append(_prices_chart(trace))
    return charts


def _prices_chart(trace: Frames) -> Chart:
    shown = trace.prices[trace.prices.mean().nlargest(MOST_LINES).index]

    def draw(axes: Axes) -> None:
        for name, short in zip(shown, clipped_distinctly(list(shown), 28), strict=True):
            axes.plot(shown[name], linewidth=1.2, label=f" {short}")
        _finish_axes(axes, "price")

    description = f"{shown.columns[0]} is dearest, at {figure(shown.iloc[:, 0].mean())} on average."
    caption = "How much of the objective one more unit of a requirement would buy."
    panel = Panel("", draw, description=description, **LARGE_PANEL)
    return Chart("prices over time", "The prices", caption, [panel], _left_out(trace, "dearest"))


def _weights_chart(trace: Frames) -> Chart:
    shown = trace.weights[trace.weights.mean().nlargest(MOST_LINES).index]

    def draw(axes: Axes) -> None:
        for name, short in zip(shown, clipped_distinctly(list(shown), 28), strict=True):
            axes.plot(shown[name], linewidth=1.2, label=f" {short}")
        _finish_axes(axes, "share of the weight")

    description = f"{shown.columns[0]} is heaviest, with {shown.iloc[:, 0].mean():.0%} on average."
    caption = "A coordinate gains weight when it loses, and the learner then guards it."
    panel = Panel("", draw, description=description, **LARGE_PANEL)
    return Chart("weights over time", "The weights", caption, [panel], _left_out(trace, "heaviest"))


def _totals_chart(trace: Frames) -> Chart:
    peaks = trace.totals.max().fillna(0).nlargest(MOST_LINES)

    def draw(axes: Axes) -> None:
        for name, short in zip(peaks.index, clipped_distinctly(list(peaks.index), 28), strict=True):
            (line,) = axes.plot(trace.totals[name], linewidth=1.2, label=f" {short}")
            axes.plot(trace.bound[name], "--", linewidth=0.8, color=line.get_color())
        axes.axhline(0, color=MUTED, linewidth=0.5)
        _finish_axes(axes, "total loss")

    description = f"{peaks.index[0]} has the largest total, {figure(peaks.iloc[0])}."
    caption = "Each coordinate's total, and dashed in the same colour, its bound."
    panel = Panel("", draw, description=description, **LARGE_PANEL)
    heading = "Totals against their bounds"
    return Chart("totals over time", heading, caption, [panel], _left_out(trace, "largest"))


def _left_out(trace: Frames, which: str) -> str:
    size = trace.weights.shape[1]
    return f"The {MOST_LINES} {which} of {size:,} are shown." if size > MOST_LINES else ""


def comparison_chart(frame: Any, settings: list[str]) -> Chart:
    """Return a chart of the runs in a comparison's `frame`, coloured by their `settings`.

    The mean over the seeds is drawn in bold, and each seed faintly.
    """
    varied = [name for name in settings if frame[name].astype(str).nunique() > 1] or settings[:1]
    names = frame[varied].apply(lambda row: ", ".join(f"{k} = {v}" for k, v in row.items()), axis=1)

    def draw(axes: Axes) -> None:
        for name, runs in frame.groupby(names, sort=False):
            by_seed = runs.pivot_table("largest_total", "round", "seed")
            (line,) = axes.plot(by_seed.mean(axis=1), linewidth=1.6, label=f" {name}")
            axes.plot(by_seed, linewidth=0.6, alpha=0.35, color=line.get_color())
        _finish_axes(axes, "largest total")

    caption = "The largest total of any coordinate: for experts, the regret. Faint lines are seeds."
    return Chart("comparison", "Runs side by side", caption, [Panel("", draw, **LARGE_PANEL)])


def _finish_axes(axes: Axes, measure: str) -> None:
    rounds_axis(axes)
    label_axes(axes, "round", measure)
    legend_above(axes)
