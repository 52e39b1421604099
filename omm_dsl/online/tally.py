"""Sums that the learner does not act on, computed straight from the expressions as written.

They are the sums of the tracks and of one side of each requirement, and the counts of infinite
`emit`s. `loose` lists the actions that an audit's data may give off their grids.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.compiler.elements import Instance
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.evaluate import Evaluator
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.lowering.known import known_lines
from omm_dsl.compiler.lowering.layout import Layout
from omm_dsl.engine.off_grid import OffGrid
from omm_dsl.kernel import jit, packing
from omm_dsl.kernel.sums import OPENED, SUM, SUMMAND, add_up
from omm_dsl.tables.columns import Kind


class Summands:
    """The expressions to add up for a layout's lines, ready to be evaluated.

    `amounts` has two expressions for each line that is summed. The first is the one to add up. If
    that is a comparison's left side less its right, the second is the right side.
    """

    def __init__(
        self, layout: Layout, amounts: Mapping[int, tuple[Node, Node]], loose: tuple[Variable, ...]
    ) -> None:
        self.layout = layout
        self.blocks = jit.Packed(packing.pack_blocks(layout))
        self.off_grid = OffGrid(list(loose))
        # Each distinct expression gets one row of the evaluated table.
        rows: dict[Node, int] = {}
        records = []
        for line, (amount, right) in sorted(amounts.items()):
            expressions = (
                self.off_grid.in_conditions(layout.lines[line].instance.gate),
                self.off_grid.as_scored(amount),
                self.off_grid.as_scored(right),
            )
            row_numbers = [rows.setdefault(node, len(rows)) for node in expressions]
            records.append((line, *row_numbers))
        self.records = np.array(records, SUMMAND)
        # For each family of lines, where its records start and stop.
        ends = [(f.first_line, f.first_line + f.lines) for f in layout.families]
        self.spans = np.searchsorted(self.records["line"], np.array(ends, int).reshape(-1, 2))
        self.table = Evaluator(list(rows))
        self.selectors = Evaluator(list(layout.selectors))


@lru_cache(maxsize=2)
def track_summands(layout: Layout, loose: tuple[Variable, ...]) -> Summands:
    amounts = {
        k: (instance.value, instance.sides[1] if instance.sides else instance.value)
        for k, (_, instance, sign) in enumerate(layout.lines)
        # The two lines of an `==` would have the same sums.
        if sign == instance.signs[0]
    }
    return Summands(layout, amounts, loose)


class Tally:
    """The running sums of some `Summands`: a `SUM` for each coordinate of their layout.

    It `is_idle` if there is nothing to add up. `width` is the numbers that adding a round needs.
    """

    def __init__(self, summands: Summands) -> None:
        self.layout = summands.layout
        self._summands = summands
        self.is_idle = not len(summands.records)
        self.width = 1 + summands.table.width + len(summands.layout.selectors)
        self.sums = np.zeros(0 if self.is_idle else self.layout.size, SUM)
        if not self.is_idle:
            # Have `add_up` compiled along with the rest of the kernel.
            table = np.zeros((1, 1))
            jit.request(add_up, *self._arguments(table, table))

    def _arguments(self, selectors: np.ndarray, table: np.ndarray) -> tuple[Any, ...]:
        summands = self._summands
        opened = np.empty(table.shape[1], OPENED)
        return (
            summands.blocks,
            summands.spans,
            summands.records,
            selectors,
            table,
            self.sums,
            opened,
        )

    def add(self, values: VariableValues, rows: int, selectors: np.ndarray | None = None) -> None:
        """Add so many `rows` of `values`.

        `selectors` may give the layout's selectors, which are the first cells of each round's row.
        """
        if self.is_idle:
            return
        summands = self._summands
        if selectors is None:
            selectors = np.ascontiguousarray(summands.selectors.matrix(values, rows).T)
        table = summands.table.matrix(summands.off_grid.values(values), rows)
        add_up(*self._arguments(selectors, table))

    def worked_out(self, formula: Node, firsts: np.ndarray) -> np.ndarray:
        """Return the value of a `formula` of means, for each coordinate in `firsts`.

        The sums of the formula's k-th mean are at the coordinate `first + k`.
        """
        values: VariableValues = {}
        stand_ins = {}
        means = [part for part in nodes.subexpressions(formula) if part.op == "mean"]
        for k, mean in enumerate(means):
            variable = Variable("", "", Reads.CONTEXT, Kind.NUMBER)
            sums = self.sums[firsts + k]
            with np.errstate(all="ignore"):
                values[variable] = sums["total"] / sums["rounds"]
            stand_ins[mean] = nodes.var(variable)
        return Evaluator([nodes.replaced(formula, stand_ins)]).matrix(values, len(firsts))[0]


class _SidePlan(NamedTuple):
    """Which side of each requirement is kept. The three arrays have an entry for each line."""

    # Whether the side that is kept is the left.
    is_left: np.ndarray
    # That side's value if it is constant, and otherwise NaN.
    constant: np.ndarray
    # Whether the line is the second of an `==`, which shares the sum of the first.
    is_second: np.ndarray
    # The kept sides that are not constant, and so must be summed.
    amounts: dict[int, tuple[Node, Node]]
    summands: Summands


@lru_cache(maxsize=2)
def _plan(layout: Layout, loose: tuple[Variable, ...]) -> _SidePlan:
    # Many instances tend to share one side, the learner's own, which is then worked out only once.
    prefers_left = {
        statement: len({instance.sides[:1] for instance in statement.instances})
        < len({instance.sides[1:] for instance in statement.instances})
        for statement in layout.sizes
    }
    is_left = np.array([prefers_left[line.statement] for line in layout.lines], bool)
    is_second = np.array([line.sign != line.instance.signs[0] for line in layout.lines], bool)
    constant = np.full(len(layout.lines), np.nan)
    amounts = {}
    for k, (_, instance, _) in enumerate(layout.lines):
        if is_second[k]:
            is_left[k] = is_left[k - 1]
            constant[k] = constant[k - 1]
        elif instance.sides:
            left, right = (_when_it_counts(side, instance, loose) for side in instance.sides)
            # A constant side costs nothing to keep.
            if right.constant:
                is_left[k] = False
            elif left.constant:
                is_left[k] = True
            kept = left if is_left[k] else right
            if kept.constant:
                constant[k] = float(kept.value)
            else:
                amounts[k] = (kept, kept)
    return _SidePlan(is_left, constant, is_second, amounts, Summands(layout, amounts, loose))


def _when_it_counts(side: Node, instance: Instance, loose: tuple[Variable, ...]) -> Node:
    """Return a side as it is in the rounds that count. Under `when p == 0.5`, `p` is 0.5."""
    for test in nodes.conjuncts(instance.gate):
        if test.op == "eq" and side.op == "var" and side.value not in loose and side in test.args:
            other = test.args[1] if test.args[0] == side else test.args[0]
            return other if other.constant else side
    return side


class Sides(Tally):
    """The sums of each requirement's two sides.

    The accounts have their difference, so only one side is summed. A requirement is *known* if it
    reads no outcome, and its sides then count in rounds that wait or were lost too.
    """

    def __init__(self, form: Form, loose: tuple[Variable, ...]) -> None:
        self._plan = _plan(form.layout, loose)
        self.is_left = self._plan.is_left
        super().__init__(self._plan.summands)
        is_known = form.cached(known_lines)
        amounts = {k: pair for k, pair in self._plan.amounts.items() if is_known[k]}
        self._known = Tally(Summands(form.layout, amounts, loose)) if amounts else None

    @property
    def has_known(self) -> bool:
        """Whether some known requirement has a side to sum."""
        return self._known is not None

    def add_known(self, sums: np.ndarray, values: VariableValues, rows: int) -> None:
        """Add to some `sums` the known requirements' sides, in rounds that have no outcome."""
        if self._known and rows:
            self._known.sums = sums
            self._known.add(values, rows)

    def means(
        self,
        all_sums: np.ndarray,
        coordinates: np.ndarray,
        rounds: np.ndarray,
        difference: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the means of the left and the right side of some coordinates.

        `rounds` and `difference`, the mean of left less right, are from the accounts. Where
        `all_sums` cover other rounds than those, the means are NaN.
        """
        lines = self.layout.line_numbers[coordinates]
        plan = self._plan
        kept = plan.constant[lines]
        if not self.is_idle:
            sums = all_sums[coordinates - plan.is_second[lines]]
            kept = np.where(sums["rounds"] == rounds, sums["total"] / rounds, kept)
        is_left = plan.is_left[lines]
        left = np.where(is_left, kept, kept + difference)
        right = np.where(is_left, kept - difference, kept)
        return left, right


class InfiniteEmits:
    """Counts the rounds in which each `emit` was infinite.

    `counts` has, for each one that can be infinite, how often it was and in how many rounds.
    """

    def __init__(self, form: Form) -> None:
        watched = {
            name: node
            for name, node in form.emits.items()
            if node.kind is Kind.NUMBER
            and not node.constant
            and not all(map(math.isfinite, form.ranges(node)))
        }
        self.counts = {name: [0, 0] for name in watched}
        self._values = Evaluator(list(watched.values()))

    def add(self, values: VariableValues, rows: int) -> None:
        for count, column in zip(self.counts.values(), self._values(values), strict=True):
            count[0] += int(np.isinf(column).sum())
            count[1] += rows
