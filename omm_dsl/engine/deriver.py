"""What a learner adds to each context: the slots of its groups, and its estimates."""

from __future__ import annotations

from typing import Any

import numpy as np

from omm_dsl.compiler.checking.checked import Checked, Registry
from omm_dsl.compiler.expressions.values import Known, Where
from omm_dsl.engine.estimates.estimator import Estimator
from omm_dsl.engine.groups import Newcomers, SeenGroups
from omm_dsl.engine.kernel.arrays import EVENT, LOOK, SETTLE
from omm_dsl.engine.rules.rule import Arrays


class Deriver:
    """Owns the groups met so far and the estimators. `memos` has `rows`, and a column a round."""

    def __init__(self, checked: Checked) -> None:
        self.groups, self.rows = SeenGroups(checked), 0
        self.estimators: list[Estimator] = []
        self.steps: list[Registry | Estimator] = []
        for each in checked.derived:
            if isinstance(each, Registry):
                self.steps.append(each)
            else:
                self.estimators.append(Estimator(each, checked.computed, self.rows))
                self.steps.append(self.estimators[-1])
                self.rows = self.estimators[-1].rows.stop
        self._event = np.zeros(1, EVENT)

    def derive(
        self,
        values: Known,
        where: Where,
        memos: np.ndarray,
        columns: int | slice,
        events: np.ndarray | None = None,
        is_frozen: bool = False,
    ) -> Newcomers:
        """Add to the `values` of some rounds, and return the groups that are new in them.

        With `events`, `values` has the rounds' outcomes too, and the estimates learn as they go.
        """
        newcomers: Newcomers = {}
        for step in self.steps:
            if isinstance(step, Registry):
                count = 1 if isinstance(columns, int) else columns.stop - columns.start
                newcomers |= self.groups.assign(values, count, where, [step], is_frozen)
                continue
            step.enter_inputs(memos, columns, values)
            if events is not None:
                step.enter_targets(memos, columns, values, is_computed=False)
            step.run(memos, self._looks(columns) if events is None else events)
            found = step.values(memos)
            values[step.variable] = (
                found.item(columns) if isinstance(columns, int) else found[columns].copy()
            )
        return newcomers

    def _looks(self, columns: int | slice) -> np.ndarray:
        if isinstance(columns, int):
            self._event[0] = (LOOK, columns)
            return self._event
        events = np.zeros(columns.stop - columns.start, EVENT)
        events["steps"], events["column"] = LOOK, np.arange(columns.start, columns.stop)
        return events

    def enter_targets(self, memos: np.ndarray, columns: Any, values: Known) -> None:
        for estimator in self.estimators:
            estimator.enter_targets(memos, columns, values, is_computed=True)

    def learn(self, memos: np.ndarray, column: int) -> None:
        """Learn one round's outcome, whose targets are entered."""
        if self.estimators:
            self._event[0] = (SETTLE, column)
            self.run(memos, self._event)

    def run(self, memos: np.ndarray, events: np.ndarray) -> None:
        for estimator in self.estimators:
            estimator.run(memos, events)

    def capture(self) -> list[Arrays]:
        return [estimator.capture() for estimator in self.estimators]

    def restore(self, captured: list[Arrays]) -> None:
        for estimator, arrays in zip(self.estimators, captured, strict=True):
            estimator.restore(arrays)
