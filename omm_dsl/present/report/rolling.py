"""For each requirement, a moving average over the run, with its worst spell marked."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from omm_dsl.online import wording
from omm_dsl.online.findings import Recap
from omm_dsl.online.spells import sums
from omm_dsl.online.timeline import Step
from omm_dsl.present.report.chart import BLUE, MUTED, RED, Chart, Panel, label, rounds_axis

MOST_STATEMENTS = 6
# The window is this share of the run.
WINDOW = 1 / 25


def rolling_charts(recaps: Sequence[Recap], steps: Sequence[Step], offset: int) -> list[Chart]:
    """Rounds are numbered from `offset`."""
    timed = sorted((r for r in recaps if r.was_timed), key=lambda recap: recap.spell is None)
    if not timed:
        return []
    width = max(round(WINDOW * (len(steps) - 1)), 1)
    panels = []
    for recap in timed[:MOST_STATEMENTS]:
        subject = recap.spell.subject if recap.spell else recap.standings[0].group
        title = subject if subject.startswith(recap.name) else f"{recap.name}: {subject}"
        draw = partial(_draw, recap, steps, width, offset)
        panels.append(Panel(title, draw, 2.4, wording.when(recap), 4.6))
    caption = (
        f"Each line is an average over about {steps[width].settled - steps[0].settled:,} rounds. "
        "The two sides are equal on the dashed line. A shaded spell was clearly worse than the "
        "requirement allows."
    )
    return [Chart("rolling view", "When", caption, panels)]


def _draw(recap: Recap, steps: Sequence[Step], width: int, offset: int, axes: Axes) -> None:
    spell, first = recap.spell, recap.standings[0]
    if spell:
        coordinates, sign, tolerance = spell.coordinates, spell.sign, spell.tolerance
    else:
        coordinates, tolerance = [own[0] for own in first.coordinates], first.tolerance
        sign = -1 if first.pooled.relation == ">=" else 1
    totals, rounds, _ = (x[width:] - x[:-width] for x in sums(steps, coordinates))
    differences = sign * (totals / np.where(rounds > 0, rounds, np.nan) + tolerance)
    # Sides that are equal would otherwise plot their rounding errors.
    differences[abs(differences) < 1e-9 * abs(first.pooled.left or tolerance)] = 0.0
    times = _times(steps, offset)
    # Each average stands at the middle of its window.
    middles = times[:-width] + (times[width:] - times[:-width]) / 2
    level = recap.level or 0.0
    axes.plot(middles, level + differences, color=BLUE, linewidth=1.3, label="average")
    axes.axhline(level, linestyle="--", color=MUTED, linewidth=0.9)
    if spell:
        settled = [offset + step.settled for step in steps]
        ends: Any = times[np.searchsorted(settled, [spell.first - 1, spell.last])]
        axes.axvspan(*ends, color=RED, alpha=0.15, linewidth=0, label="worst spell")
    if is_dated := times.dtype.kind == "M":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        rounds_axis(axes)
    measure = "left − right" if recap.level is None else recap.sides[0]
    label(axes, "date" if is_dated else "round", measure)


def _times(steps: Sequence[Step], offset: int) -> np.ndarray:
    """The date of each step if they all have one and they rise, and otherwise its round."""
    dates = np.array([steps[1].date, *(step.date for step in steps[1:])], "M8[s]")
    if (dates[1:] >= dates[:-1]).all() and dates[-1] > dates[0]:
        return dates
    return np.array([offset + step.settled for step in steps], float)
