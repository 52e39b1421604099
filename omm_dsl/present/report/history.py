"""Charts of a run over time, from its sampled rounds."""

from __future__ import annotations

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from omm_dsl.analysis.check import Check
from omm_dsl.base.display import figure, proved_ends
from omm_dsl.online.moments import Moment
from omm_dsl.present.report.chart import (
    AMBER,
    BAND,
    BLUE,
    FAINT,
    MUTED,
    RED,
    Chart,
    Panel,
    label,
    legend_above,
    rounds_axis,
)


def history_charts(moments: Sequence[Moment], values: Check | None) -> list[Chart]:
    """Their names hold spaces, which no statement's name can. Only losses have `values`."""
    if not moments:
        return []
    charts = [_averages(moments, values)] if values else []
    # A rule from Python has no potential, and may have no bound.
    if all(moment.bound is not None for moment in moments):
        charts.append(_worst(moments))
    if moments[0].log_potential is not None:
        charts.append(_potential(moments))
    return charts


def _averages(moments: Sequence[Moment], values: Check) -> Chart:
    def draw(axes: Axes) -> None:
        axes.axhspan(values.amf.upper, max(values.lmf.lower, values.amf.upper), color=FAINT)
        for name, bracket, colour in (("LMF", values.lmf, AMBER), ("AMF", values.amf, MUTED)):
            axes.axhspan(bracket.lower, bracket.upper, color=colour, alpha=0.2, linewidth=0)
            axes.axhline(bracket.upper, linestyle="--", color=colour, label=f"{name} value")
        _line(axes, moments, [moment.highest for moment in moments], "largest average")
        axes.use_sticky_edges = False
        _finish(axes, "average loss")

    caption = (
        "In a single round the learner, who moves first, can be held to the LMF value. "
        "Over many rounds the largest average comes down to the AMF value, or below it."
    )
    amf = " to ".join(proved_ends(values.amf.lower, values.amf.upper))
    result = f"It ends at {figure(moments[-1].highest)}, where the AMF value is {amf}."
    panel = Panel("", draw, result=result)
    return Chart("averages over time", "Between AMF and LMF", caption, [panel])


def _worst(moments: Sequence[Moment]) -> Chart:
    def draw(axes: Axes) -> None:
        rounds, bounds = [m.round for m in moments], [m.bound or 0.0 for m in moments]
        excesses = [moment.excess for moment in moments]
        # Bounds fall through several powers of ten, and an average can be 0 or less.
        least = min((abs(bound) for bound in bounds if bound), default=1.0)
        unit = 10.0 ** math.floor(math.log10(least))
        axes.set_yscale("symlog", linthresh=unit)
        low = min(0.0, *excesses, *bounds)
        floor = low - 0.2 * max(unit, -low)
        axes.fill_between(rounds, floor, bounds, color=BAND, linewidth=0, label="allowed")
        _line(axes, moments, excesses, "worst coordinate")
        if broken := [(m.round, m.excess) for m in moments if m.excess > (m.bound or 0.0)]:
            axes.plot(*zip(*broken, strict=True), "X", color=RED, label="broken")
        # The first bounds are huge, and would flatten all that follows.
        axes.set_ylim(floor, max(100 * unit, 1.5 * max(excesses)))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda y, _: f"{y:g}"))
        _finish(axes, "average beyond tolerance")

    caption = (
        "At each sampled round, the coordinate that is nearest to its bound, which may be another "
        "one each time. Its total and its bound are divided by all rounds so far."
    )
    last = moments[-1]
    result = f"It ends at {figure(last.excess)}, against a bound of {figure(last.bound or 0)}."
    panel = Panel("", draw, result=result)
    return Chart("worst over time", "The worst coordinate", caption, [panel])


def _potential(moments: Sequence[Moment]) -> Chart:
    ceilings = [moment.log_ceiling for moment in moments if moment.log_ceiling is not None]

    def draw(axes: Axes) -> None:
        if ceilings:
            axes.plot([m.round for m in moments], ceilings, "--", color=AMBER, label="ceiling")
        _line(axes, moments, [moment.log_potential or 0.0 for moment in moments], "potential")
        _finish(axes, "ln(potential)")

    caption = "The potential grows when heavily weighted coordinates lose."
    caption += " While it stays under its ceiling, every bound holds." * bool(ceilings)
    result = f"Its logarithm ends at {figure(moments[-1].log_potential or 0)}"
    result += f", against a ceiling of {figure(ceilings[-1])}." if ceilings else "."
    return Chart("potential over time", "The potential", caption, [Panel("", draw, result=result)])


def _line(axes: Axes, moments: Sequence[Moment], heights: list[float], name: str) -> None:
    axes.plot([m.round for m in moments], heights, ".-", color=BLUE, markersize=4, label=name)


def _finish(axes: Axes, measure: str) -> None:
    rounds_axis(axes)
    label(axes, "round", measure)
    legend_above(axes)
