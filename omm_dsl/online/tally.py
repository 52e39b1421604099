"""The averages of `track` statements, taken straight from the expressions as written."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from omm_dsl.compiler.expressions.evaluate import Evaluator
from omm_dsl.compiler.expressions.nodes import Variable
from omm_dsl.compiler.expressions.values import Known
from omm_dsl.compiler.lowering.layout import Layout
from omm_dsl.engine.groups import SeenGroups
from omm_dsl.engine.scorer import on_grid
from omm_dsl.online.findings import Track


class Tally:
    """For each coordinate of the tracks: its rounds, and the total of its values.

    In an audit, conditions see the `loose` actions on their grids.
    """

    def __init__(self, layout: Layout, loose: Sequence[Variable] = ()) -> None:
        self.layout, self._loose = layout, loose
        self.rounds, self.totals = np.zeros(layout.size), np.zeros(layout.size)
        self._selectors = Evaluator(list(layout.selectors))
        self._gates = Evaluator([line.row.gate for line in layout.lines])
        self._values = Evaluator([line.row.value for line in layout.lines])

    def add(self, values: Known, rows: int) -> None:
        """Count some rounds. One in which an expression has no value is left out of it."""
        if not self.layout.size:
            return
        selectors = self._selectors.matrix(values, rows)
        gates = self._gates.matrix(on_grid(self._loose, values), rows)
        amounts = self._values.matrix(values, rows)
        counted = (gates > 0) & ~np.isnan(amounts)
        for family in self.layout.families:
            first = self.layout.opened(family, selectors)
            lines = slice(family.first_line, family.first_line + family.lines)
            line, row = np.nonzero(counted[lines] & (first >= 0))
            # Added one by one, so the result does not depend on how rounds are cut into chunks.
            with np.errstate(all="ignore"):
                np.add.at(self.rounds, first[row] + line, 1.0)
                np.add.at(self.totals, first[row] + line, amounts[lines][line, row])

    def tracks(self, groups: SeenGroups) -> list[Track]:
        found = []
        for j in np.flatnonzero(self.rounds).tolist():
            line, index = self.layout.locate(j)
            mean = float(self.totals[j] / self.rounds[j])
            found.append(Track(line.objective.name, groups.named(index), int(self.rounds[j]), mean))
        return found
