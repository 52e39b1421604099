"""Close looks at single rounds, taken ever more rarely as a run goes on."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.engine.inputs import Known
from omm_dsl.engine.moves import Moves, as_row
from omm_dsl.online.books import Books
from omm_dsl.online.certificate import title

SPACING = 1.25
HEAVIEST = 8


@dataclass(frozen=True)
class Weight:
    """An open coordinate's weight before and after a round, as shares of the open weight before."""

    title: str
    before: float
    after: float


@dataclass(frozen=True)
class Moment:
    """One settled round.

    `value` is the strategy's worst case in the surrogate game, per unit of open weight. `worst`
    names the coordinate nearest its bound; `excess` is its total beyond tolerance and `bound` the
    promise on it, both divided by all rounds so far. `highest` is the largest such average.
    """

    round: int
    context: dict[str, Any]
    strategy: dict[Any, float]
    action: dict[str, Any]
    outcome: dict[str, Any]
    weights: list[Weight]
    value: float
    worst: str
    excess: float
    bound: float
    highest: float
    log_potential: float
    log_ceiling: float | None


class Trace:
    def __init__(self, books: Books, moves: Moves, rounds: list[int] | None = None) -> None:
        self.books, self.moves, self.moments = books, moves, list[Moment]()
        self._rounds, self._titles = rounds, dict[int, str]()
        self._before = books.engine.state.weights.copy()

    def due(self, first: int, last: int, ends: bool) -> list[int]:
        """The rounds from `first` to `last` to look at. If the run `ends`, the last is one."""
        if self._rounds is not None:
            return [number for number in self._rounds if first <= number <= last]
        steps = range(int(math.log(first, SPACING)), int(math.log(max(last, 1), SPACING)) + 2)
        marks = {round(SPACING**step) for step in steps} | ({last} if ends else set())
        return sorted(number for number in marks if first <= number <= last)

    def before(self) -> None:
        self._before[:] = self.books.engine.state.weights

    def after(self, values: Known) -> None:
        books, form, engine = self.books, self.books.form, self.books.engine
        verdict, standing = engine.scratch.verdict[0], books.standing()
        unit, settled = float(verdict["open_weight"]) or 1.0, float(books.totals["settled"])
        opened, _ = engine.open_coordinates()
        heaviest = opened[np.argsort(-self._before[opened], kind="stable")[:HEAVIEST]].tolist()
        worst: tuple[str, float, float, float] = ("", 0.0, 0.0, 0.0)
        if len(standing.used):
            k = int(standing.used.argmax())
            sums = (standing.total[k], standing.base[k] + standing.slack[k], standing.total.max())
            excess, bound, highest = (float(total) / settled for total in sums)
            worst = (self._title(int(standing.coordinates[k])), excess, bound, highest)
        now = engine.state.weights
        self.moments.append(
            Moment(
                int(values[form.checked.round]),
                as_row(values, Reads.CONTEXT, form),
                self.moves.lottery(engine.scratch.strategy),
                self.moves.columns(values),
                as_row(values, Reads.OUTCOME, form),
                [
                    Weight(self._title(j), float(self._before[j] / unit), float(now[j] / unit))
                    for j in heaviest
                ],
                float(verdict["upper"]) / unit,
                *worst,
                books.log_potential,
                float(books.log_ceiling) if engine.rule.anytime else None,
            )
        )

    def _title(self, coordinate: int) -> str:
        if coordinate not in self._titles:
            line, index = self.books.form.layout.locate(coordinate)
            side = {1: " too high", -1: " too low"}[line.sign] if line.row.relation == "==" else ""
            self._titles[coordinate] = (
                title(line.objective.name, self.books.roster.named(index)) + side
            )
        return self._titles[coordinate]
