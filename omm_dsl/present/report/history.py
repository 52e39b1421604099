"""Charts of a run over time, from its sampled rounds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from omm_dsl.analysis.amf import Analysis, Bracket
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.online.moments import Moment
from omm_dsl.present.report.chart import AMBER, BAND, BLUE, FAINT, MUTED, RED, Chart, Panel, label

# Both ends of a bracket are proved after any number of steps, and a report should not keep
# its reader waiting for the last digits.
SEARCH_STEPS = 20_000


@dataclass(frozen=True)
class Values:
    amf: Bracket
    lmf: Bracket


def values_of(form: Form) -> Values | None:
    """The values that a `loss` spec's averages are held against."""
    if form.checked.has_requirements:
        return None
    analysis = Analysis(form, {}, SEARCH_STEPS)
    return Values(analysis.amf, analysis.lmf)


def history_charts(moments: Sequence[Moment], values: Values | None) -> list[Chart]:
    """Their names hold spaces, which no statement's name can."""
    if not moments:
        return []
    charts = [_averages(moments, values)] if values else []
    # A rule from Python has no potential, and may have no bound.
    if all(moment.bound is not None for moment in moments):
        charts.append(_worst(moments))
    if moments[0].log_potential is not None:
        charts.append(_potential(moments))
    return charts


def _averages(moments: Sequence[Moment], values: Values) -> Chart:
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
    return Chart("averages over time", "Between AMF and LMF", caption, [Panel("", draw)])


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
        axes.set_ylim(bottom=floor)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda y, _: f"{y:g}"))
        _finish(axes, "average beyond tolerance")

    caption = (
        "At each sampled round, the coordinate that is nearest to its bound, which may be another "
        "one each time. Its total and its bound are divided by all rounds so far."
    )
    return Chart("worst over time", "The worst coordinate", caption, [Panel("", draw)])


def _potential(moments: Sequence[Moment]) -> Chart:
    ceilings = [moment.log_ceiling for moment in moments if moment.log_ceiling is not None]

    def draw(axes: Axes) -> None:
        if ceilings:
            axes.plot([m.round for m in moments], ceilings, "--", color=AMBER, label="ceiling")
        _line(axes, moments, [moment.log_potential or 0.0 for moment in moments], "potential")
        _finish(axes, "ln(potential)")

    caption = "The potential grows when heavily weighted coordinates lose."
    caption += " While it stays under its ceiling, every bound holds." * bool(ceilings)
    return Chart("potential over time", "The potential", caption, [Panel("", draw)])


def _line(axes: Axes, moments: Sequence[Moment], heights: list[float], name: str) -> None:
    axes.plot([m.round for m in moments], heights, ".-", color=BLUE, markersize=4, label=name)


def _finish(axes: Axes, measure: str) -> None:
    axes.set_xscale("log")
    first, last = axes.get_xlim()
    if last < 30 * first:
        # A short or resumed run may not span two powers of ten.
        axes.set_xscale("linear")
        axes.locator_params(axis="x", nbins=4, integer=True)
    else:
        axes.xaxis.set_major_locator(LogLocator(numticks=6))
        axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,.0f}"))
    label(axes, "round", measure)
    axes.legend(
        loc="lower left",
        bbox_to_anchor=(-0.1, 1),
        ncols=3,
        frameon=False,
        fontsize=8,
        handlelength=1.4,
        handletextpad=0.4,
        columnspacing=0.9,
        borderpad=0,
    )
