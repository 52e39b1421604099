"""The charts of runs and games, as option dictionaries for the ECharts library.

ECharts shows every name as plain text, so users' names need no escaping.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from omm_dsl.api.fight import Position
from omm_dsl.api.replay import Replay, Series

# Enough for the coordinates of two rules.
COLOURS = [
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#882255", "#999933", "#117733", "#aa4499", "#8c564b"),
]
# An action is no coordinate, so it has none of their colours.
ACTION_COLOURS = [
    *("#1c2430", "#e0245e", "#7f8c9b", "#00a3a3"),
    *("#f4a6a6", "#b39ddb", "#c5cf6b", "#ffcc80"),
]
TITLES = {
    "weights": "Share of the weight, after each round",
    "totals": "Total loss, and its dashed bound",
    "prices": "Prices",
}
MARK = "mark"

Chart = dict[str, Any]


class Plot(NamedTuple):
    """One chart of a run.

    kind: "weights", "totals", "prices" or "actions".
    rounds: the rounds at which it has points, for finding the one nearest to a click.
    """

    kind: str
    title: str
    chart: Chart
    rounds: list[int]


def colours_of(replays: Mapping[str, Replay]) -> dict[str, str]:
    """Return each plotted coordinate's colour, which is the same in every chart and bar."""
    names = dict.fromkeys(name for replay in replays.values() for name in replay.totals)
    return dict(zip(names, COLOURS, strict=False))


def plots(replays: Mapping[str, Replay], rounds: int) -> list[Plot]:
    """Return the plots of a run under one rule or two. The second rule's lines are dotted."""
    first = next(iter(replays.values()))
    shown = []
    for kind, title in TITLES.items():
        if series := _coordinate_series(kind, replays):
            chart = _chart([*series, mark(1)], rounds, has_legend=False)
            shown.append(Plot(kind, title, chart, _plotted_rounds(series)))
    title = "Actions"
    if first.action_columns > len(first.actions):
        title = f"Actions: the first {len(first.actions)} of {first.action_columns:,} columns"
    # Numbers and texts cannot share an axis.
    for is_text in (False, True):
        if series := _action_series(replays, is_text):
            chart = _chart([*series, mark(1)], rounds, has_legend=True)
            if is_text:
                texts = sorted({text for each in series for _, text in each["data"]})
                chart["yAxis"] = {"type": "category", "data": texts}
            shown.append(Plot("actions", title, chart, _plotted_rounds(series)))
    return shown


def mark(number: int) -> Chart:
    """Return a series that only draws a vertical line at the round `number`."""
    line = {
        "silent": True,
        "symbol": "none",
        "label": {"show": False},
        "lineStyle": {"type": "solid", "color": "#1c2430", "opacity": 0.6},
        "data": [{"xAxis": number}],
    }
    return {"id": MARK, "type": "line", "markLine": line}


def fight_chart(position: Position) -> Chart:
    """Return the chart of each player's excess per round, with its bound as a dashed line."""
    series = []
    for colour, (player, points) in zip(COLOURS, position.excesses.items(), strict=False):
        series.append(_line(player, points, colour, "solid") | {"showSymbol": len(points) < 40})
        if bound := position.bounds.get(player):
            series.append(_line("bound", bound, colour, "dashed"))
    rounds = max(map(len, position.excesses.values()))
    chart = _chart(series, max(rounds, 5), has_legend=True)
    # Fit the axis to the excesses and the last bound. Early bounds would flatten everything else.
    heights = [1.1 * excess for points in position.excesses.values() for _, excess in points]
    heights += [1.5 * points[-1][1] for points in position.bounds.values() if points]
    if max(heights, default=0) > 0:
        chart["yAxis"] |= {"max": max(heights), "axisLabel": {"showMaxLabel": False}}
    return chart


def _line(name: str, points: Any, colour: str, dashes: str) -> Chart:
    return {
        "name": name,
        "type": "line",
        "data": points,
        "color": colour,
        "showSymbol": len(points) == 1,
        "lineStyle": {"type": dashes, "width": 1 if dashes == "dashed" else 1.5},
    }


def _coordinate_series(kind: str, replays: Mapping[str, Replay]) -> list[Chart]:
    colours = colours_of(replays)
    series = []
    for rule_number, (rule, replay) in enumerate(replays.items()):
        is_rival = rule_number > 0
        lines: Series = getattr(replay, kind)
        for name, points in lines.items():
            label = f"{name} ({rule})" if is_rival else name
            series.append(_line(label, points, colours[name], "dotted" if is_rival else "solid"))
            if kind == "totals" and name in replay.bounds:
                bound = _line(label, replay.bounds[name], colours[name], "dashed")
                series.append(bound | {"tooltip": {"show": False}})
    return series


def _action_series(replays: Mapping[str, Replay], is_text: bool) -> list[Chart]:
    """Return a scatter series for each action column that holds text, or else numbers."""
    series = []
    colours = iter(ACTION_COLOURS)
    for rule_number, (rule, replay) in enumerate(replays.items()):
        is_rival = rule_number > 0
        for name, points in replay.actions.items():
            colour = next(colours)
            if points and isinstance(points[0][1], str) == is_text:
                dots = {"type": "scatter", "data": points, "color": colour, "symbolSize": 3}
                dots |= {"name": f"{name} ({rule})" if is_rival else name, "encode": {"tooltip": 1}}
                if is_rival:
                    # Rings leave the first rule's dots in sight.
                    dots |= {"symbol": "emptyCircle", "symbolSize": 6, "z": 1}
                series.append(dots)
    return series


def _plotted_rounds(series: list[Chart]) -> list[int]:
    """Return the rounds at which the tooltip has something to show."""
    # Only the bounds have the key "tooltip", with which they turn it off.
    in_tooltip = (line for line in series if "tooltip" not in line)
    return sorted({number for line in in_tooltip for number, _ in line["data"]})


def _chart(series: list[Chart], rounds: int, has_legend: bool) -> Chart:
    return {
        "animation": False,
        "grid": {"top": 12, "bottom": 72 if has_legend else 44, "left": 56, "right": 24},
        "legend": {"show": has_legend, "type": "scroll", "bottom": 0},
        "tooltip": {
            "trigger": "axis",
            "confine": True,
            "textStyle": {"fontSize": 12},
            "axisPointer": {"axis": "x", "label": {":formatter": "(x) => `round ${x.value}`"}},
            ":valueFormatter": "(x) => typeof x === 'number' ? `${+x.toPrecision(4)}` : x",
        },
        "xAxis": {
            "type": "value",
            "min": 0,
            "max": rounds,
            "minInterval": 1,
            "name": "round",
            "nameLocation": "middle",
            "nameGap": 24,
            "axisLabel": {"hideOverlap": True},
        },
        "yAxis": {"type": "value"},
        "series": series,
    }
