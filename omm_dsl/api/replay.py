"""A run laid out for the playground: its plots, its certificate, and a view of any of its rounds.

All of it is plain data, so that a worker process can send it to the server.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.api.result import result_of
from omm_dsl.api.spec import Spec
from omm_dsl.base.options import Options
from omm_dsl.online.certify import certify
from omm_dsl.online.session import Session
from omm_dsl.present.explain_round import assignments_text, probabilities_by_action, value_text
from omm_dsl.present.replays import CertificateView, certificate_view, rule_comparison
from omm_dsl.present.rounds import context_text, coordinate_name, game_tables
from omm_dsl.present.tables import TextTable
from omm_dsl.present.thinning import distinct_dots, extremes
from omm_dsl.runs import watching
from omm_dsl.runs.running import FinishedRun, run
from omm_dsl.runs.simulation import simulate
from omm_dsl.runs.watching import RoundDetail, Source, Trajectories

__all__ = [
    "RULES",
    "RoundView",
    "Replay",
    "Series",
    "Source",
    "CertificateView",
    "TextTable",
    "WatchedRun",
    "WeightChange",
]

# How many coordinates are plotted, and how many of those are chosen for their prices.
MOST_LINES = 6
MOST_PRICED_LINES = 3
MOST_ACTIONS = 4
MOST_WEIGHTS = 8
# The weight rules on offer. The last two are there for comparison, and have no bounds.
RULES: dict[str, Any] = {
    "anytime": "anytime",
    "fixed": "fixed",
    "follow the leader": lambda totals, _: 1.0 * (np.arange(len(totals)) == totals.argmax()),
    "regret matching": lambda totals, _: np.maximum(totals, 0),
}
# The lines of a plot, by name. Each point of a line is a round and a value.
Series = dict[str, tuple[tuple[int, Any], ...]]


class WeightChange(NamedTuple):
    """A coordinate's share of the weight of all coordinates, `before` and `after` a round."""

    name: str
    before: float
    after: float


@dataclass(frozen=True)
class RoundView:
    """One round, as the playground shows it.

    context, action, outcome: each in words.
    weights: the open coordinates with the most weight.
    prices: the highest prices after the round, by the coordinate's name.
    games: the surrogate game as tables, each with its caption.
    lottery: the probability of each action in the learner's mixed strategy.
    """

    round: int
    context: str
    weights: list[WeightChange]
    prices: dict[str, float]
    games: list[tuple[str, TextTable]]
    lottery: dict[str, float]
    action: str
    outcome: str


@dataclass(frozen=True)
class Replay:
    """The plots and the certificate of a run under one rule.

    weights, totals, bounds, prices: a line for each of the same few coordinates.
    actions: the dots of the first `MOST_ACTIONS` action and `emit` columns.
    action_columns: how many such columns there are in all.
    """

    summary: CertificateView
    weights: Series
    totals: Series
    bounds: Series
    prices: Series
    actions: Series
    action_columns: int


@dataclass(frozen=True)
class WatchedRun:
    """A `Replay` for each rule, by its name. With two, `comparison` says which did better."""

    rounds: int
    replays: dict[str, Replay]
    comparison: str


def write_files(spec: Spec, source: Source, options: Options) -> None:
    """Play a run, only to write the files that `options.out` and `options.report` name."""
    if source.data is None:
        result_of(simulate(spec.compiled, source.rounds, source.adversary, options))
    else:
        result_of(run(spec.compiled, source.data, options))


def watch(spec: Spec, source: Source, rules: Mapping[str, Options]) -> WatchedRun:
    """Play a run under one rule or two. `rules` maps each rule's name to its options."""
    runs = {}
    replays = {}
    for name, options in rules.items():
        finished, trajectories = watching.trace(spec.compiled, source, options)
        runs[name] = finished
        replays[name] = _replay(finished, trajectories)
    comparison = _comparison(runs, source) if len(runs) > 1 else ""
    return WatchedRun(source.rounds, replays, comparison)


def round_views(
    spec: Spec, source: Source, options: Options, rounds: range
) -> dict[int, RoundView]:
    """Return a view of each of some `rounds` by its number, leaving out those with no outcome."""
    session, details = watching.look_at_rounds(spec.compiled, source, options, rounds)
    return {detail.moment.round: _round_view(session, detail) for detail in details}


def highest_prices(session: Session, prices: np.ndarray) -> dict[str, float]:
    """Return the highest `prices` by name, among the coordinates that have counted a round."""
    counting = np.flatnonzero(session.rule.state.accounts["rounds"][: len(prices)])
    highest = counting[np.argsort(-prices[counting], kind="stable")[:MOST_WEIGHTS]]
    return {coordinate_name(session, j): prices.item(j) for j in np.sort(highest).tolist()}


def _round_view(session: Session, detail: RoundDetail) -> RoundView:
    moment, record, after, prices = detail
    before = watching.shares_of(record.weights)
    order = np.argsort(-before[record.coordinates], kind="stable")
    heaviest = record.coordinates[order[:MOST_WEIGHTS]].tolist()
    return RoundView(
        round=moment.round,
        context=context_text(session.form, moment.context),
        weights=[
            WeightChange(coordinate_name(session, j), before.item(j), after.item(j))
            for j in heaviest
        ],
        prices=highest_prices(session, prices),
        games=game_tables(record) if heaviest else [],
        lottery=probabilities_by_action(session.form, moment.strategy),
        action=assignments_text(moment.action),
        outcome=assignments_text(moment.outcome),
    )


def _replay(finished: FinishedRun, trajectories: Trajectories) -> Replay:
    session = finished.session
    plotted = _plotted_coordinates(session, trajectories)
    names = [coordinate_name(session, j) for j in trajectories.coordinates[plotted].tolist()]
    actions = list(finished.actions.items())
    return Replay(
        summary=certificate_view(certify(session, finished.history)),
        weights=_lines(names, trajectories.shares[:, plotted]),
        totals=_lines(names, trajectories.totals[:, plotted]),
        bounds=_lines(names, trajectories.bounds[:, plotted]),
        prices=_lines(names, trajectories.prices[:, plotted]),
        actions={name: _dots(column) for name, column in actions[:MOST_ACTIONS]},
        action_columns=len(actions),
    )


def _plotted_coordinates(session: Session, trajectories: Trajectories) -> list[int]:
    """Return which traced coordinates to plot: those of the highest prices, and then totals."""
    counting = np.flatnonzero(session.rule.state.accounts["rounds"][trajectories.coordinates])

    def sorted_by_peak(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        peaks = np.fmax.reduce(values, axis=0, initial=-np.inf)[counting]
        order = np.argsort(-peaks, kind="stable")
        return counting[order], peaks[order]

    by_price, peak_prices = sorted_by_peak(trajectories.prices)
    by_total, _ = sorted_by_peak(trajectories.totals)
    priced = by_price[peak_prices > 0][:MOST_PRICED_LINES]
    distinct = dict.fromkeys([*priced.tolist(), *by_total.tolist()])
    return list(distinct)[:MOST_LINES]


def _lines(names: list[str], values: np.ndarray) -> Series:
    """Return a thinned line for each name, from a matrix of rounds by names.

    All lines keep the same rounds, so that one tooltip can show them all.
    """
    rows = extremes(values)
    if not len(rows):
        return {}
    numbers = (rows + 1).tolist()
    return {
        name: tuple(zip(numbers, map(_rounded, column.tolist()), strict=True))
        for name, column in zip(names, values[rows].T, strict=True)
    }


def _rounded(value: float) -> float:
    """Round to six significant digits, since more would only make the page slower to send."""
    return float(f"{value:.6g}")


def _dots(column: np.ndarray) -> tuple[tuple[int, float | str], ...]:
    """Return an action column as (round, value) dots, thinned to those that can be told apart."""
    if column.dtype.kind in "iuf":
        rows = distinct_dots(column.astype(float))
        return tuple((row + 1, _rounded(column.item(row))) for row in rows.tolist())
    texts = [value_text(value) for value in column.tolist()]
    _, codes = np.unique(texts, return_inverse=True)
    rows = distinct_dots(codes.astype(float))
    return tuple((row + 1, texts[row]) for row in rows.tolist())


def _comparison(runs: Mapping[str, FinishedRun], source: Source) -> str:
    """Say which of two rules ended with the smaller largest total."""
    totals = {name: _largest_total(finished.session) for name, finished in runs.items()}
    first, second = (finished.rows for finished in runs.values())
    met_same_outcomes = all(_are_equal(first[name], second[name]) for name in first)
    return rule_comparison(totals, source.rounds, met_same_outcomes)


def _largest_total(session: Session) -> float:
    accounts = session.rule.state.accounts
    totals = session.rule.total_losses()[accounts["rounds"] > 0]
    return float(totals.max()) if len(totals) else 0.0


def _are_equal(one: np.ndarray, other: np.ndarray) -> bool:
    return np.array_equal(one, other, equal_nan=one.dtype.kind == "f")
