"""Close looks at single rounds, for the report and `explain`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.expressions.values import Known
from omm_dsl.engine.engine import Record
from omm_dsl.engine.moves import as_row
from omm_dsl.online.promises import Promises
from omm_dsl.online.session import Session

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
    bound: float | None
    highest: float
    log_potential: float | None
    log_ceiling: float | None


class Sampler:
    """Keeps a `Moment` of some `rounds`. By default they grow ever rarer as a run goes on."""

    def __init__(self, session: Session, rounds: list[int] | None = None, last: int = 0) -> None:
        self.moments: list[Moment] = []
        self.records: dict[int, Record] = {}
        self._titles: dict[int, str] = {}
        self._session, self._rounds, self._last = session, rounds, last

    def wanted(self, first: int, last: int, is_last: bool) -> list[int]:
        marks = self._rounds
        if marks is None:
            steps = range(int(math.log(first, SPACING)), int(math.log(max(last, 1), SPACING)) + 2)
            marks = [*(round(SPACING**step) for step in steps), last if is_last else self._last]
        return [number for number in marks if first <= number <= last]

    def played(self, number: int, record: Record) -> None:
        self.records[number] = record

    def settled(self, number: int, values: Known) -> None:
        session, form = self._session, self._session.form
        record = self.records[number] if self._rounds else self.records.pop(number)
        before, after = record.weights, session.engine.weights()
        unit = record.open_weight or 1.0
        order = np.argsort(-before[record.coordinates], kind="stable")
        weights = [
            Weight(self._title(j), float(before[j] / unit), float(after[j] / unit))
            for j in record.coordinates[order[:HEAVIEST]].tolist()
        ]
        self.moments.append(
            Moment(
                number,
                as_row(values, Reads.CONTEXT, form),
                session.moves.lottery(record.strategy),
                session.moves.columns(values),
                as_row(values, Reads.OUTCOME, form),
                weights,
                record.worst_case,
                *self._worst(),
                session.rule.log_potential,
                session.rule.log_ceiling,
            )
        )

    def _worst(self) -> tuple[str, float, float | None, float]:
        promises = Promises(self._session.rule, only_worst=True)
        rounds = float(self._session.totals["settled"])
        if not len(promises.used):
            return "", 0.0, 0.0, 0.0
        k, promise = int(promises.used.argmax()), promises.promise
        return (
            self._title(int(promises.coordinates[k])),
            float(promises.total[k]) / rounds,
            None if promise is None else float(promise.base[k] + promise.slack[k]) / rounds,
            promises.highest / rounds,
        )

    def _title(self, coordinate: int) -> str:
        if coordinate not in self._titles:
            groups, layout = self._session.groups, self._session.form.layout
            self._titles[coordinate] = groups.title(layout, coordinate, (" too high", " too low"))
        return self._titles[coordinate]
