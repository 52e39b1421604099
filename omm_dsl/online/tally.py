"""Averages taken straight from the expressions as written: for `track`, and for audits."""

from __future__ import annotations

import numpy as np

from omm_dsl.compiler.expressions.evaluate import Evaluator
from omm_dsl.compiler.lowering.layout import Layout
from omm_dsl.engine.inputs import Known


class Tally:
    """For each coordinate: its rounds, and the sum of its losses and of their squares."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.sums = np.zeros((3, layout.size))
        self._selectors = Evaluator(list(layout.selectors))
        self._gates = Evaluator([line.row.gate for line in layout.lines])
        self._values = Evaluator([line.row.value for line in layout.lines])
        self._signs = np.array([[line.sign] for line in layout.lines], float)
        self._tolerances = np.array([[line.row.tolerance] for line in layout.lines], float)

    def add(self, values: Known, rows: int, for_gates: Known | None = None) -> None:
        """Count a block of rounds. One in which an expression has no value is left out of it."""
        if not self.layout.size or not rows:
            return
        selectors = self._selectors.matrix(values, rows)
        gates = self._gates.matrix(for_gates or values, rows)
        amounts = self._values.matrix(values, rows)
        losses = self._signs * amounts - self._tolerances
        counted = (gates > 0) & ~np.isnan(losses)
        for family in self.layout.families:
            first = self.layout.opened(family, selectors)
            lines = slice(family.first_line, family.first_line + family.lines)
            line, row = np.nonzero(counted[lines] & (first >= 0))
            loss = losses[lines][line, row]
            with np.errstate(all="ignore"):
                for sums, amount in zip(self.sums, (1.0, loss, loss * loss), strict=True):
                    # Added one by one, so the result does not depend on how rounds are blocked.
                    np.add.at(sums, first[row] + line, amount)
