"""Charts of a trace, and of several runs side by side."""

from __future__ import annotations

from typing import Any

from matplotlib.axes import Axes

from omm_dsl.base.display import distinct, figure
from omm_dsl.online.trace import Frames
from omm_dsl.present.report.chart import MUTED, Chart, Panel, label, legend_above, rounds_axis

MOST_LINES = 8
SIZE: dict[str, Any] = {"height": 3.4, "width": 6.0}


def trace_charts(trace: Frames) -> list[Chart]:
    return [_weights(trace), _totals(trace)] if len(trace.weights) else []


def _weights(trace: Frames) -> Chart:
    shown = trace.weights[trace.weights.mean().nlargest(MOST_LINES).index]

    def draw(axes: Axes) -> None:
        for name, short in zip(shown, distinct(list(shown), 28), strict=True):
            axes.plot(shown[name], linewidth=1.2, label=f" {short}")
        _finish(axes, "share of the weight")

    result = f"{shown.columns[0]} is heaviest, with {shown.iloc[:, 0].mean():.0%} on average."
    caption = "A coordinate gains weight when it loses, and the learner then guards it."
    panel = Panel("", draw, result=result, **SIZE)
    return Chart("weights over time", "The weights", caption, [panel], _left_out(trace, "heaviest"))


def _totals(trace: Frames) -> Chart:
    peaks = trace.totals.max().fillna(0).nlargest(MOST_LINES)

    def draw(axes: Axes) -> None:
        for name, short in zip(peaks.index, distinct(list(peaks.index), 28), strict=True):
            (line,) = axes.plot(trace.totals[name], linewidth=1.2, label=f" {short}")
            axes.plot(trace.bound[name], "--", linewidth=0.8, color=line.get_color())
        axes.axhline(0, color=MUTED, linewidth=0.5)
        _finish(axes, "total loss")

    result = f"{peaks.index[0]} has the largest total, {figure(peaks.iloc[0])}."
    caption = "Each coordinate's total, and dashed in the same colour, its bound."
    panel = Panel("", draw, result=result, **SIZE)
    heading = "Totals against their bounds"
    return Chart("totals over time", heading, caption, [panel], _left_out(trace, "largest"))


def _left_out(trace: Frames, which: str) -> str:
    size = trace.weights.shape[1]
    return f"The {MOST_LINES} {which} of {size:,} are shown." * (size > MOST_LINES)


def comparison_chart(frame: Any, settings: list[str]) -> Chart:
    """One colour for each choice of the `settings`: the mean of its seeds, and each one faintly."""
    varied = [name for name in settings if frame[name].astype(str).nunique() > 1] or settings[:1]
    names = frame[varied].apply(lambda row: ", ".join(f"{k} = {v}" for k, v in row.items()), axis=1)

    def draw(axes: Axes) -> None:
        for name, runs in frame.groupby(names, sort=False):
            by_seed = runs.pivot_table("largest_total", "round", "seed")
            (line,) = axes.plot(by_seed.mean(axis=1), linewidth=1.6, label=f" {name}")
            axes.plot(by_seed, linewidth=0.6, alpha=0.35, color=line.get_color())
        _finish(axes, "largest total")

    caption = "The largest total of any coordinate: for experts, the regret. Faint lines are seeds."
    return Chart("comparison", "Runs side by side", caption, [Panel("", draw, **SIZE)])


def _finish(axes: Axes, measure: str) -> None:
    rounds_axis(axes)
    label(axes, "round", measure)
    legend_above(axes)
