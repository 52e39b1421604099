"""Score actions that lie off their grids, as they may in an audit of somebody else's forecasts.

Such an action is called *loose*. A condition such as `p == v` sees the nearest point of its grid,
and an amount such as `y - p` sees the action as it was given.
"""

from __future__ import annotations

from collections import ChainMap
from dataclasses import replace
from typing import cast

import numpy as np

from omm_dsl.compiler.expressions import exact, nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.assembler import Assembler
from omm_dsl.tables.cells import SNAP_TOLERANCE
from omm_dsl.tables.columns import Column, Kind

# A condition that reads one of these, such as `y <= q`, is part of the score. It does not sort the
# rounds into bins, so it sees the action as it was given.
MEASURED = Reads.CONTINUOUS_OUTCOME | Reads.OBSERVED
# A grid of probabilities that ends this near to 0 or 1 stands for the values up to there.
NEAR_CERTAINTY = 0.1


def loose_actions(form: Form) -> list[Variable]:
    """The finite actions that the data may give off their grids."""
    losses = [line.instance.value for line in (*form.layout.lines, *form.track_layout.lines)]
    picks = (part.args[0] for part in nodes.subexpressions(*losses) if part.op == "pick")
    # An action that picks an entry of a table has no values between its own.
    picking = set(nodes.variables(*picks))
    actions = form.declared(Reads.ACTION)
    return [v for v in actions if v.values and v.kind is Kind.NUMBER and v not in picking]


def loose_column(variable: Variable) -> Column:
    """What the data may give for a loose action: any number between the ends of its grid.

    A grid of probabilities often stops short of 0 and 1, which a forecaster may still say.
    """
    column = replace(variable.column, values=None)
    if column.low < 0 or column.high > 1:
        return column
    low = 0.0 if column.low <= NEAR_CERTAINTY else column.low
    return replace(column, low=low, high=1.0 if column.high >= 1 - NEAR_CERTAINTY else column.high)


class OffGrid:
    """Rewrites expressions for actions that may lie off their grids.

    Each `loose` action gets two stand-ins: one as it was given, and one rounded to its grid. Both
    stay between the grid's ends, since only there are the losses known to be bounded.
    """

    def __init__(self, loose: list[Variable]) -> None:
        self.loose = loose
        self._rounded = {v: replace(v) for v in loose}
        self._given = {v: replace(v, values=None) for v in loose}
        pairs = ((nodes.var(self._given[v]), nodes.var(self._rounded[v])) for v in loose)
        gaps = (nodes.make("abs", nodes.minus(*pair)) for pair in pairs)
        self._is_on_grid = nodes.make(
            "and", *(nodes.make("le", gap, nodes.const(SNAP_TOLERANCE)) for gap in gaps)
        )

    def in_conditions(self, node: Node) -> Node:
        """A whole `when` or `where`, with each action rounded to its grid."""
        return self._substitute(node, self._rounded)

    def as_scored(self, node: Node) -> Node:
        """An amount, with the actions as given, and rounded only inside its conditions."""
        if not self.loose:
            return node
        tests = (part for part in nodes.subexpressions(node) if part.op in nodes.CONDITIONS)
        stand_ins = {t: self.in_conditions(t) for t in tests if not t.reads_any(MEASURED)}
        given = self._substitute(nodes.replaced(node, stand_ins), self._given)
        if not any(map(_needs_its_grid, nodes.subexpressions(node))):
            return given
        return nodes.make("if", self._is_on_grid, self._substitute(node, self._rounded), given)

    def _substitute(self, node: Node, replacements: dict[Variable, Variable]) -> Node:
        stand_ins = {
            nodes.var(v): nodes.var(replacement) for v, replacement in replacements.items()
        }
        return nodes.replaced(node, stand_ins) if stand_ins else node

    def define(self, write: Assembler) -> None:
        """Compute the stand-ins in a program, for the rest of its section."""
        for variable in self.loose:
            given = write.value(nodes.var(variable))
            domain = variable.column
            clipped = write.clipped(given, domain.low, domain.high)
            write.define(nodes.var(self._given[variable]), clipped)
            write.define(nodes.var(self._rounded[variable]), write.closest(domain, given))

    @property
    def is_off_grid(self) -> Node:
        """The condition that some action was rounded."""
        pairs = ((nodes.var(v), nodes.var(self._rounded[v])) for v in self.loose)
        return nodes.make("or", *(nodes.make("ne", *pair) for pair in pairs))

    def values(self, values: VariableValues) -> VariableValues:
        """The values, with those of the stand-ins."""
        if not self.loose:
            return values
        stand_ins = {
            self._given[v]: np.clip(values[v], v.column.low, v.column.high) for v in self.loose
        }
        stand_ins |= {self._rounded[v]: nearest_point(v, values[v]) for v in self.loose}
        return cast(VariableValues, ChainMap(stand_ins, values))


def _needs_its_grid(part: Node) -> bool:
    """Whether this arithmetic is exact for a member of the set, and would not be in floats."""
    exactness = exact.exactness(part) if part.reads_any(Reads.ACTION) else None
    return bool(exactness and (exact.lattice_denominator(part) or not exactness.in_floats))


def nearest_point(variable: Variable, x: np.ndarray) -> np.ndarray:
    """The point of a variable's grid that is nearest to each of some numbers."""
    grid = np.sort(variable.column.values or ())
    return grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, x)]
