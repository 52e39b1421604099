"""The part of the Watch pane that opens any one round of a run."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from nicegui import ui

from omm_dsl.api.replay import RoundView
from omm_dsl.errors import OmmError
from omm_dsl.playground import charts, jobs, parts
from omm_dsl.playground.messages import Refusal
from omm_dsl.playground.settings import RunInputs, whole_number
from omm_dsl.playground.visitor import Visitor

# JavaScript that tells the server the position on the axis of rounds at which a plot was clicked.
CLICK = """(event) => {
    const chart = getElement(event.currentTarget).chart;
    const pixel = [event.offsetX, event.offsetY];
    if (chart.containPixel("grid", pixel)) emit(chart.convertFromPixel("grid", pixel)[0]);
}"""


class RoundExplorer:
    """The plots of a `run`, the controls that pick one round, and the view of that round."""

    def __init__(self, visitor: Visitor, inputs: RunInputs, run: jobs.WatchAnswer) -> None:
        self._visitor = visitor
        self._inputs = inputs
        self._rounds = run.watched.rounds
        self._colours = charts.colours_of(run.watched.replays)
        self._views = {(inputs.rules[0], number): view for number, view in run.first_rounds.items()}

        parts.legend(self._colours)
        self._charts = []
        with ui.element().classes("cells"):
            for plot in charts.plots(run.watched.replays, self._rounds):
                with ui.element().classes(plot.kind):
                    parts.heading(plot.title)
                    chart = ui.echart(plot.chart).classes("h-48")
                chart.on("click", partial(self._on_click, plot.rounds), js_handler=CLICK)
                self._charts.append(chart)
        with ui.row().classes("items-center w-full gap-x-4 gap-y-1"):
            self._number = ui.number("Round", value=1, on_change=self._open_round)
            self._number.props("dense outlined").classes("w-24 round")
            self._rule = ui.select([*inputs.rules], label="Under", value=inputs.rules[0])
            self._rule.on_value_change(self._open_round)
            self._rule.props("dense outlined").classes("min-w-28 under")
            self._rule.visible = len(inputs.rules) > 1
            self._slider = ui.slider(min=1, max=self._rounds, value=1, on_change=self._on_slide)
            self._slider.props('id=slider aria-label="Round"').classes("flex-1 basis-40 px-2")
        ui.label("Type a round's number, or click a plot.").classes("hint")
        self._view_area = ui.column().classes("w-full").props("id=look")
        self._show(1)

    def _on_click(self, plotted: list[int], event: Any) -> None:
        """Open the round that the tooltip shows, which is the nearest that is plotted."""
        self._number.value = min(plotted, key=lambda number: abs(number - event.args))

    def _on_slide(self) -> None:
        self._number.value = self._slider.value

    async def _open_round(self) -> None:
        self._visitor.cancel_job(jobs.round_views)
        try:
            number = whole_number("Round", self._number.value, 1, self._rounds)
        except OmmError as error:
            with self._cleared_area():
                parts.note(str(error), "error")
            return
        self._slider.value = number
        for chart in self._charts:
            chart.run_chart_method("setOption", {"series": [charts.mark(number)]})
        rule = self._rule.value
        if (rule, number) not in self._views:
            self._view_area.classes("old")
            try:
                views = await self._visitor.run_job(jobs.round_views, self._inputs, rule, number)
            except Refusal as refusal:
                with self._cleared_area():
                    parts.messages(refusal.messages)
                return
            if views is None:
                return
            self._views |= {(rule, neighbour): view for neighbour, view in views.items()}
        self._show(number)

    def _cleared_area(self) -> ui.element:
        return self._view_area.clear().classes(remove="old")

    def _show(self, number: int) -> None:
        with self._cleared_area():
            if view := self._views.get((self._rule.value, number)):
                _show_round(view, self._colours)
            else:
                parts.note(f"Round {number:,} has no outcome yet.")


def _show_round(view: RoundView, colours: Mapping[str, str]) -> None:
    title = f"Round {view.round:,}"
    parts.heading(f"{title}: {view.context}" if view.context else title)
    with ui.element().classes("cells"):
        if view.weights:
            title = "Heaviest open coordinates: their shares of all the weight, before and after"
            parts.weight_bars(title, view.weights, colours)
        with ui.column().classes("gap-1"):
            parts.lottery_bars(view.lottery)
            outcome = f"The outcome was {view.outcome}." if view.outcome else "It saw no outcome."
            parts.paragraph(f"It played {view.action}. {outcome}")
            if view.prices:
                parts.price_bars("Prices after the round", view.prices, colours)
    if view.games:
        parts.heading("The surrogate game, with the open weights scaled to sum to 1")
    for caption, table in view.games:
        parts.paragraph(caption)
        parts.table(table)
