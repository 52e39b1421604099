"""The steps from a checked spec to its normal form."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from omm_dsl.compiler.checking.checked import Checked, Objective, Row
from omm_dsl.compiler.expressions import budget, nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, as_float
from omm_dsl.compiler.expressions.ranges import Interval, Ranges, times
from omm_dsl.compiler.lowering.acceptance import Entries, Judge
from omm_dsl.compiler.lowering.actions import ActionSpace
from omm_dsl.compiler.lowering.form import Form, offsets
from omm_dsl.compiler.lowering.layout import Layout
from omm_dsl.compiler.lowering.outcomes import OutcomeSpace, Product
from omm_dsl.compiler.lowering.parts import Part, Splitter
from omm_dsl.errors import Diagnostic, SpecError

Result = TypeVar("Result")
Links = list[tuple[Fraction, Part]]
WIDEST_RANGE = 1e100
# Floats hold 16 digits, so this leaves 7 of a coordinate whose terms cancel.
MOST_CANCELLATION = 1e9


class Lowering:
    """Each public method is one pass. `compile_program` calls them in order.

    Inside its `with`, a statement's first mistake is noted and the others go on, so that one
    error can report them all.
    """

    def __init__(self, checked: Checked, ranges: Ranges) -> None:
        self._checked, self._ranges = checked, ranges
        self._mistakes: dict[Objective, list[Diagnostic]] = {}

    def __enter__(self) -> Lowering:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, SpecError):
            raise SpecError.of(self._found() or error.diagnostics) from None

    def _found(self) -> list[Diagnostic]:
        return [found for o in self._checked.objectives for found in self._mistakes.get(o, ())]

    def number_coordinates(self) -> None:
        self._layout = Layout(self._checked.objectives)
        self._track_layout = Layout(self._checked.tracks)

    def list_actions(self) -> None:
        self._actions = ActionSpace(self._checked, self._ranges)

    def split_rows(self) -> None:
        """Write the rows, the preference and the responses' means as sums of products."""
        self._splitter = splitter = Splitter(self._actions, self._ranges)
        for objective in self._checked.objectives:
            splitter.foresee(objective)
        self._rows = self._for_each_row(self._split)
        wish = self._checked.preference
        self._preference = splitter.part(wish, nodes.TRUE, wish.span) if wish else None
        self._products = _products(splitter.parts.values())
        answers = (node for response in self._checked.responses for node in response.expressions)
        means = (node for node in nodes.descend(*answers) if node.op == "mean")
        self._means = {mean: splitter.part(mean.args[0], nodes.TRUE, mean.span) for mean in means}
        self._openers = {row: self._opener(row) for row in self._rows}
        self._parts = list(splitter.parts.values())

    def _opener(self, row: Row) -> int:
        """The feature of a point that says whether the row's gate can let it through."""
        gates = nodes.conjuncts(row.gate) if self._actions.by_points else []
        tests = [test for test in gates if not test.touches(Reads.OUTCOME)]
        return self._actions.feature(nodes.make("and", *tests)) if tests else 0

    def choose_outcome_features(self) -> None:
        """A response may read only what the losses read: the game's dual fixes nothing else."""

        def with_means(*parts: Part) -> OutcomeSpace:
            return OutcomeSpace(self._checked, self._products | _products(parts), self._ranges)

        self._outcomes = own = with_means()
        if self._means:
            self._outcomes = with_means(*self._means.values())
        for mean, part in self._means.items():
            is_new = not own.tells_as_much(self._outcomes) and not own.tells_as_much(
                with_means(part)
            )
            atoms = {own.convex_features.index(atom) + 1 for atom in own.atoms}
            if is_new or any(
                atoms & self._outcomes.combinations[t.outcome].keys() for t in part.terms
            ):
                raise SpecError(
                    "this is not affine in what the requirements read of the outcome",
                    mean.span,
                    "Take the `mean` of the outcome as they read it, and work on that.",
                )

    def judge_rows(self) -> None:
        """Refuse what is not convex, concave or bounded, and find each row's range."""
        self._judge = judge = Judge(self._actions, self._outcomes, self._ranges)
        self._entries = [judge.entries(part) for part in self._parts]
        self._enclosures, self._bulks = zip(*map(judge.enclose, self._entries), strict=True)
        self._row_ranges = self._for_each_row(self._accept)
        if self._mistakes:
            raise SpecError.of(self._found())
        if preference := self._preference:
            judge.check_curvature(preference, self._entries[preference.number], [1])

    def flatten(self) -> Form:
        return Form(
            checked=self._checked,
            ranges=self._ranges,
            layout=self._layout,
            track_layout=self._track_layout,
            actions=self._actions,
            outcomes=self._outcomes,
            preference=self._preference.number if self._preference else -1,
            supports={row.gate: self._splitter.support(row.gate) for row in self._rows},
            part_bulk=np.array(self._bulks),
            means={mean: part.number for mean, part in self._means.items()},
            line_opener=np.array([self._openers[line.row] for line in self._layout.lines]),
            **_flat_entries(self._entries),
            **self._flat_lines(),
        )

    def _for_each_row(self, step: Callable[[Objective, Row], Result]) -> dict[Row, Result]:
        """Apply a step to every row, and note the first mistake of each statement."""
        results: dict[Row, Result] = {}
        for objective in self._checked.objectives:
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

    def _accept(self, objective: Objective, row: Row) -> Interval:
        """Check a row, and enclose its value by its expansion and by its spelling."""
        links, _ = self._rows[row]
        _, rest = links[-1]
        self._judge.check_curvature(rest, self._entries[rest.number], row.signs)
        weighted = [(as_float(c), part.number) for c, part in links]
        terms = [times((c, c), self._enclosures[number]) for c, number in weighted]
        support = self._splitter.support(row.gate)
        low, high = self._splitter.enclose(row.value, row.gate)
        low, high = max(low, sum(t[0] for t in terms)), min(high, sum(t[1] for t in terms))
        size = max(-low, high, as_float(row.tolerance))
        if not size < WIDEST_RANGE:
            cause = f"the range of '{objective.name}' is wider than {WIDEST_RANGE:g}, the limit"
            raise SpecError(cause, objective.span, "Narrow the domains.")
        bulk = max(abs(c) * self._bulks[number] for c, number in weighted)
        if support and low < high and bulk > MOST_CANCELLATION * size:
            raise SpecError(
                f"'{objective.name}' is a small difference of terms as large as {bulk:.2g}, "
                "so rounding would swamp it",
                objective.span,
                "Measure its numbers from a nearby origin, so that their domains start near 0.",
            )
        # Rounding can cross the ends of a constant, and a row that never counts has no value.
        return (min(low, high), max(low, high)) if support else (0.0, 0.0)

    def _flat_lines(self) -> dict[str, Any]:
        weights: list[float] = []
        parts: list[int] = []
        starts, ends, gates = [0], [], []
        for _, row, sign in self._layout.lines:
            (links, gate), tolerance = self._rows[row], as_float(row.tolerance)
            for c, part in (*[(sign * as_float(c), part) for c, part in links], (-tolerance, gate)):
                if c and part.terms:
                    weights.append(c)
                    parts.append(part.number)
            starts.append(len(parts))
            low, high = self._row_ranges[row]
            low, high = (low, high) if sign > 0 else (-high, -low)
            low, high = low - tolerance, high - tolerance
            ends.append((low, high) if row.gate == nodes.TRUE else (min(low, 0), max(high, 0)))
            gates.append(gate.number)
        arrays = np.array(weights, float), np.array(parts, np.int64), np.array(starts, np.int64)
        lows, highs = np.array(ends, float).T.copy()
        return {
            "links": sparse.csr_array(arrays, shape=(len(gates), len(self._parts))),
            "line_gate": np.array(gates, np.int64),
            "line_low": lows,
            "line_high": highs,
        }


def _products(parts: Iterable[Part]) -> dict[Product, None]:
    return dict.fromkeys(term.outcome for part in parts for term in part.terms)


def _flat_entries(parts: Sequence[Entries]) -> dict[str, Any]:
    cells = sorted({(a, b) for entries in parts for a, b, _ in entries})
    cell_of = {cell: number for number, cell in enumerate(cells)}
    actions, outcomes = np.array(cells, np.int64).reshape(-1, 2).T.copy()
    columns: dict[Node, int] = {nodes.ONE: 0}
    flat = [item for entries in parts for item in entries.items()]
    numbers = [columns.setdefault(column, len(columns)) for (_, _, column), _ in flat]
    return {
        "columns": list(columns),
        "cell_action": actions,
        "cell_outcome": outcomes,
        "part_start": offsets(map(len, parts)),
        "entry_cell": np.array([cell_of[a, b] for (a, b, _), _ in flat], np.int64),
        "entry_column": np.array(numbers, np.int64),
        "entry_weight": np.array([weight for _, weight in flat]),
    }
