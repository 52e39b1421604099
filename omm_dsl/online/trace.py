"""Every round's weights, totals and bounds, as frames."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from omm_dsl.base import limits
from omm_dsl.compiler.expressions.values import Known
from omm_dsl.engine.engine import Record
from omm_dsl.errors import OmmError
from omm_dsl.online.session import Session


@dataclass(frozen=True, eq=False)
class Frames:
    """The fields of a `Trace`, which explains them."""

    weights: Any
    totals: Any
    bound: Any
    value: Any


def coordinate_names(session: Session) -> list[str]:
    layout = session.form.layout
    return [session.groups.title(layout, j) for j in range(layout.size)]


def shares(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum()


class Tracer:
    """Watches every `step`th of the next `rounds`."""

    def __init__(self, session: Session, step: int, rounds: int) -> None:
        size = session.form.layout.size
        if rounds // step * size > limits.TRACED_NUMBERS:
            least = -(-rounds // max(limits.TRACED_NUMBERS // size, 1))
            raise OmmError(
                f"A trace of {rounds // step:,} rounds and {size:,} coordinates is more than the "
                f"limit of {limits.TRACED_NUMBERS:,} weights.\n"
                f"Keep every Nth round, as with `trace={least}`."
            )
        self._session, self._step, self._everyone = session, step, np.arange(size)
        self._first = session.issued // step + 1
        rows = (session.issued + rounds) // step - self._first + 1
        self._weights, self._totals, self._bound = np.full((3, rows, size), np.nan)
        self._values = np.zeros(rows)

    def wanted(self, first: int, last: int, is_last: bool) -> range:
        return range(-(-first // self._step) * self._step, last + 1, self._step)

    def played(self, number: int, record: Record) -> None:
        row = number // self._step - self._first
        self._weights[row] = shares(record.weights)
        self._values[row] = self._session.engine.value(record)

    def settled(self, number: int, values: Known) -> None:
        row, rule = number // self._step - self._first, self._session.rule
        self._totals[row] = rule.state.accounts["total"]
        if promise := rule.promise(self._everyone):
            self._bound[row] = promise.base + promise.slack

    def trace(self) -> Frames:
        import pandas as pd

        rows = self._session.issued // self._step - self._first + 1
        rounds = pd.Index((self._first + np.arange(rows)) * self._step, name="round")
        names = coordinate_names(self._session)
        tables = (self._weights, self._totals, self._bound)
        weights, totals, bound = (pd.DataFrame(t[:rows], rounds, names, copy=False) for t in tables)
        return Frames(weights, totals, bound, pd.Series(self._values[:rows], rounds, name="value"))
