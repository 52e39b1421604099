"""Charts of who gets an action under an objective: by group, and along each numeric context.

An `Uptake` holds the numbers of one panel: a decision's mean in each group or bin.
"""

from __future__ import annotations

from functools import partial

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from omm_dsl.base.display import clipped_distinctly, figure, natural_sort_key
from omm_dsl.online.sample import Uptake
from omm_dsl.present.charts import BLUE, INK, LITERAL, Chart, Panel, label_axes
from omm_dsl.present.names import Names

MOST_BARS = 20
MOST_PANELS = 18


def decision_charts(uptakes: tuple[Uptake, ...], names: Names) -> list[Chart]:
    """Return a chart for each decision, with a panel for its groups and one for each context."""
    decisions = dict.fromkeys(uptake.decision for uptake in uptakes)
    charts = []
    for decision in decisions:
        available = [uptake for uptake in uptakes if uptake.decision == decision]
        shown = available[: MOST_PANELS // len(decisions)]
        panels = [
            _panel_along_context(uptake) if uptake.along else _panel_by_group(uptake, names)
            for uptake in shown
        ]
        first = available[0]
        heading = f"Who gets '{decision}'" if first.is_share else f"The average of '{decision}'"
        caption = " ".join(panel.description for panel in panels)
        left_out = []
        if len(first.places) > MOST_BARS:
            left_out.append(f"The {MOST_BARS} largest groups are shown.")
        if len(shown) < len(available):
            left_out.append(f"Only {len(shown) - 1} of the contexts are shown.")
        charts.append(Chart(f"decision {decision}", heading, caption, panels, " ".join(left_out)))
    return charts


def _mean_text(uptake: Uptake, mean: float) -> str:
    return f"{mean:.1%}" if uptake.is_share else figure(mean)


def _axis_title(uptake: Uptake) -> str:
    return "share of the rounds" if uptake.is_share else "average"


def _panel_by_group(uptake: Uptake, names: Names) -> Panel:
    largest = sorted(range(len(uptake.places)), key=lambda k: -uptake.rounds[k])[:MOST_BARS]
    # The group with the most rounds stays first, and the others go by name.
    largest[1:] = sorted(largest[1:], key=lambda k: natural_sort_key(str(uptake.places[k])))
    means = {names.value_text(uptake.places[k]): uptake.means[k] for k in largest}
    description = f"It is {_mean_text(uptake, uptake.means[largest[0]])} over all rounds."
    if len(means) > 1:
        low, *_, high = sorted(means, key=means.__getitem__)
        description += (
            f" By group it runs from {_mean_text(uptake, means[low])} in {low} to "
            f"{_mean_text(uptake, means[high])} in {high}."
        )
    return Panel(
        "by group", partial(_draw_bars, uptake, means), 1.4 + 0.26 * len(means), description
    )


def _draw_bars(uptake: Uptake, means: dict[str, float], axes: Axes) -> None:
    bars = axes.barh(range(len(means)), list(means.values()), 0.6, color=BLUE)
    written = [_mean_text(uptake, mean) for mean in means.values()]
    axes.bar_label(bars, written, padding=3, fontsize=9, color=INK)
    axes.set_yticks(range(len(means)), clipped_distinctly(list(means), 24), **LITERAL)
    axes.tick_params(axis="y", length=0)
    axes.invert_yaxis()
    axes.margins(x=0.25)
    if uptake.is_share:
        axes.set(xlim=(0, 1.25), xticks=[0, 0.5, 1])
        axes.xaxis.set_major_formatter(PercentFormatter(1))
    label_axes(axes, _axis_title(uptake), "")


def _panel_along_context(uptake: Uptake) -> Panel:
    def draw(axes: Axes) -> None:
        axes.plot(uptake.places, uptake.means, "o-", color=BLUE, markersize=4)
        if uptake.is_share:
            axes.set_ylim(-0.03, 1.03)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.locator_params(axis="x", nbins=5)
        label_axes(axes, uptake.along, _axis_title(uptake))

    description = (
        f"It is {_mean_text(uptake, uptake.means[0])} where {uptake.along} is lowest, and "
        f"{_mean_text(uptake, uptake.means[-1])} where it is highest."
    )
    return Panel(f"by {uptake.along}", draw, description=description)
