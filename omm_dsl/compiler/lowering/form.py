"""The normal form: every coordinate as `sum of coefficient(context) * phi[a] * psi[b]`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from omm_dsl.compiler.checking.checked import Checked, Objective, Row
from omm_dsl.compiler.expressions import budget, nodes
from omm_dsl.compiler.expressions.nodes import Node
from omm_dsl.compiler.expressions.ranges import Interval, Ranges, times
from omm_dsl.compiler.lowering.acceptance import Entries, Judge
from omm_dsl.compiler.lowering.actions import ActionSpace
from omm_dsl.compiler.lowering.layout import Layout
from omm_dsl.compiler.lowering.outcomes import OutcomeSpace
from omm_dsl.compiler.lowering.parts import Part, Splitter
from omm_dsl.errors import Diagnostic, SpecError

Result = TypeVar("Result")
Links = list[tuple[Fraction, Part]]
WIDEST_RANGE = 1e100
# Floats hold 16 digits, so this leaves 7 of a coordinate whose terms cancel.
MOST_CANCELLATION = 1e9


class Form:
    """A checked spec as flat arrays.

    A *cell* is a pair of an action feature and an outcome feature. An *entry* adds a weight times
    a context column to a cell of one *part*. *Links* sum parts into the layout's lines.
    """

    @budget.metered()
    def __init__(self, checked: Checked) -> None:
        self.checked = checked
        self.ranges = Ranges()
        self.layout = Layout(checked.objectives)
        self.track_layout = Layout(checked.tracks)
        self.actions = ActionSpace(checked, self.ranges)
        self._splitter = Splitter(self.actions, self.ranges)
        self._mistakes: dict[Objective, list[Diagnostic]] = {}
        try:
            self._build(checked)
        except SpecError as error:
            raise SpecError.of(self._found() or error.diagnostics) from None

    def _found(self) -> list[Diagnostic]:
        return [found for o in self.checked.objectives for found in self._mistakes.get(o, ())]

    def _build(self, checked: Checked) -> None:
        for objective in checked.objectives:
            self._splitter.foresee(objective)
        rows = self._for_each_row(self._split)
        preference = checked.preference and self._splitter.part(
            checked.preference, nodes.TRUE, checked.preference.span
        )
        parts = list(self._splitter.parts.values())
        products = dict.fromkeys(term.outcome for part in parts for term in part.terms)
        self.outcomes = OutcomeSpace(checked, products, self.ranges)
        self._judge = Judge(self.actions, self.outcomes, self.ranges)
        self._entries = [self._judge.entries(part) for part in parts]
        self._enclosures = [self._judge.enclose(entries) for entries in self._entries]
        self._bulks = np.array([self._judge.bulk(entries) for entries in self._entries])
        ranges = self._for_each_row(
            lambda objective, row: self._accept(objective, row, rows[row][0])
        )
        if self._mistakes:
            raise SpecError.of(self._found())
        if preference:
            self._judge.check_curvature(preference, self._entries[preference.number], [1])
        self.preference = preference.number if preference else -1
        self._store_entries(self._entries)
        self._store_lines(rows, ranges)

    def _for_each_row(self, step: Callable[[Objective, Row], Result]) -> dict[Row, Result]:
        """Apply a step to every row, and note the first mistake of each statement."""
        results: dict[Row, Result] = {}
        for objective in self.checked.objectives:
            if objective in self._mistakes:
                continue
            try:
                rows = budget.paced(objective.rows, objective.span)
                results |= {row: step(objective, row) for row in rows}
            except SpecError as error:
                self._mistakes[objective] = [d.or_at(objective.span) for d in error.diagnostics]
                if isinstance(error, budget.TooMuchWork):
                    raise
        return results

    def _split(self, objective: Objective, row: Row) -> tuple[Links, Part]:
        gate = self._splitter.part(nodes.ONE, row.gate, objective.span)
        return self._splitter.links(row.value, row.gate, objective.span), gate

    def support(self, row: Row) -> list[int]:
        """The joint actions for which a row can count."""
        return self._splitter.support(row.gate)

    def _accept(self, objective: Objective, row: Row, links: Links) -> Interval:
        """Check a row, and enclose its value by its expansion and by its spelling."""
        _, rest = links[-1]
        self._judge.check_curvature(rest, self._entries[rest.number], row.signs)
        terms = [times((float(c),) * 2, self._enclosures[part.number]) for c, part in links]
        support = self.support(row)
        written = self.actions.joint.fix(row.value, support[0]) if len(support) == 1 else row.value
        low, high = self.ranges(written)
        low, high = max(low, sum(t[0] for t in terms)), min(high, sum(t[1] for t in terms))
        if not max(-low, high, row.tolerance) < WIDEST_RANGE:
            cause = f"the range of '{objective.name}' is wider than {WIDEST_RANGE:g}, the limit"
            raise SpecError(cause, objective.span, "Narrow the domains.")
        size = max(-low, high, float(row.tolerance))
        bulk = max(abs(float(c)) * self._bulks[part.number] for c, part in links)
        if support and low < high and bulk > MOST_CANCELLATION * size:
            raise SpecError(
                f"'{objective.name}' is a small difference of terms as large as {bulk:.2g}, "
                "so rounding would swamp it",
                objective.span,
                "Measure its numbers from a nearby origin, so that their domains start near 0.",
            )
        # Rounding can cross the ends of a constant, and a row that never counts has no value.
        return (min(low, high), max(low, high)) if support else (0.0, 0.0)

    def _store_entries(self, parts: Sequence[Entries]) -> None:
        cells = sorted({(a, b) for entries in parts for a, b, _ in entries})
        cell_of = {cell: number for number, cell in enumerate(cells)}
        self.cell_action, self.cell_outcome = np.array(cells, np.int64).reshape(-1, 2).T.copy()
        columns: dict[Node, int] = {nodes.ONE: 0}
        flat = [item for entries in parts for item in entries.items()]
        self.part_start = offsets(map(len, parts))
        self.entry_cell = np.array([cell_of[a, b] for (a, b, _), _ in flat], np.int64)
        numbers = [columns.setdefault(column, len(columns)) for (_, _, column), _ in flat]
        self.entry_column = np.array(numbers, np.int64)
        self.entry_weight = np.array([float(weight) for _, weight in flat])
        self.columns = list(columns)

    def _store_lines(
        self, rows: dict[Row, tuple[Links, Part]], ranges: dict[Row, Interval]
    ) -> None:
        links: list[list[tuple[Any, Part]]] = []
        ends = []
        for _, row, sign in self.layout.lines:
            value, gate = rows[row]
            signed = [(sign * c, part) for c, part in value] + [(-row.tolerance, gate)]
            links.append([(c, part) for c, part in signed if c and part.terms])
            low, high = sorted(sign * end - float(row.tolerance) for end in ranges[row])
            ends.append((low, high) if row.gate == nodes.TRUE else (min(low, 0), max(high, 0)))
        self.links = sparse.csr_array(
            (
                np.array([float(c) for line in links for c, _ in line]),
                np.array([part.number for line in links for _, part in line], np.int64),
                offsets(map(len, links)),
            ),
            shape=(len(links), len(self._entries)),
        )
        self.line_gate = np.array(
            [rows[line.row][1].number for line in self.layout.lines], np.int64
        )
        self.line_low, self.line_high = np.array(ends, float).T.copy()

    @property
    def magnitude(self) -> float:
        """`C`: no coordinate is ever larger than this in size."""
        return float(self.line_size.max()) or 1.0

    @cached_property
    def line_size(self) -> np.ndarray:
        return np.maximum(self.line_high, -self.line_low)

    @cached_property
    def line_bulk(self) -> np.ndarray:
        """The size of each line's terms before they cancel."""
        return np.maximum(abs(self.links) @ self._bulks, self.line_size)

    @cached_property
    def entry_part(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.part_start) - 1), np.diff(self.part_start))

    def part_cells(self, columns: np.ndarray) -> sparse.csr_array:
        """Each part's coefficient on each cell, for one value of every context column."""
        weights = self.entry_weight * np.nan_to_num(columns)[self.entry_column]
        shape = (len(self.part_start) - 1, len(self.cell_action))
        return sparse.csr_array((weights, (self.entry_part, self.entry_cell)), shape=shape)


def offsets(lengths: Iterable[int]) -> np.ndarray:
    """Where each of some runs starts, and where the last one ends."""
    return np.cumsum([0, *lengths], dtype=np.int64)
