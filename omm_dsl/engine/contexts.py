"""Make up contexts that can occur, and that between them open every group."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.evaluate import SECONDS_PER_DAY, Evaluator
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.expressions.values import VariableValues, row_of, rows_of
from omm_dsl.compiler.lowering.form import Form, offsets
from omm_dsl.tables.columns import Kind

# The most contexts that are drawn at once.
POOL = 4000
# A text gets so many values besides those that the spec names.
INVENTED_VALUES = 3
# A number that keys an `each` takes at most so many values.
MOST_DISTINCT_KEYS = 12
YEAR_2020 = 1_577_836_800.0


class ContextMaker:
    """Makes random contexts for simulations.

    It draws each variable around its *landmarks*: the constants that the spec compares it with.
    """

    def __init__(self, form: Form, random: np.random.Generator) -> None:
        self._form = form
        self._random = random
        self.variables = form.declared(Reads.CONTEXT)
        self._slots = [member.slot for member in form.groups if not member.registry]
        self._slots += [s for s in form.layout.selectors if not _reads_registry(s, form)]
        self._landmarks: dict[Variable, set[Any]] = defaultdict(set)
        constraints = [*form.action_constraints, *form.outcome_constraints]
        coefficients = [node for subgame in form.subgames for node in subgame.coefficients]
        for test in nodes.subexpressions(*self._slots, *coefficients, *constraints):
            if test.op in ("lt", "le", "eq", "ne", "member", "position"):
                for variable in nodes.variables(test):
                    self._landmarks[variable].update(_constants(test, variable))
        # The keys of an `each` must not take more values than it has groups for.
        self._most_distinct: dict[Variable, int] = {}
        for registry in form.registries:
            per_key = int(registry.limit ** (1 / len(registry.keys)))
            for variable in nodes.variables(*registry.keys):
                self._most_distinct[variable] = min(
                    per_key, self._most_distinct.get(variable, per_key)
                )

    def landmarks(self, variable: Variable) -> list[Any]:
        """The constants that the spec compares a variable with, in order."""
        return sorted(self._landmarks[variable])

    def draw(self, variable: Variable, count: int) -> np.ndarray:
        """So many random values of a variable. A tenth of an optional one's are blank."""
        random = self._random
        column = variable.column
        marks = self.landmarks(variable)
        if column.values or variable.kind is Kind.TEXT:
            invented = [f"{variable.name} {k + 1}" for k in range(INVENTED_VALUES)]
            options = column.values or [*marks, *invented][: self._most_distinct.get(variable)]
            dtype = object if variable.kind is Kind.TEXT else float
            values = np.array(options, dtype)[random.integers(len(options), size=count)]
        else:
            values = self._numbers(variable, marks, count)
            if variable in self._most_distinct:
                distinct = min(self._most_distinct[variable], MOST_DISTINCT_KEYS)
                values = random.choice(values[:distinct], count)
        if variable.optional:
            values[random.random(count) < 0.1] = None if variable.kind is Kind.TEXT else np.nan
        return values

    def _numbers(self, variable: Variable, marks: list[float], count: int) -> np.ndarray:
        """Random numbers, equally often in each gap between the `marks`, and some on a mark."""
        random = self._random
        low = variable.column.low
        high = variable.column.high
        is_date = variable.kind is Kind.DATE
        marks = [mark for mark in marks if low <= mark <= high]
        around = marks or [YEAR_2020 if is_date else 0.5]
        # An unbounded variable goes this far past its outermost marks.
        margin = 400 * SECONDS_PER_DAY if is_date else max(np.ptp(around), *map(abs, around), 1) / 2
        ends = (
            low if np.isfinite(low) else around[0] - margin,
            high if np.isfinite(high) else around[-1] + margin,
        )
        edges = np.array([ends[0], *marks, ends[1]])
        gap = random.integers(len(edges) - 1, size=count)
        values = edges[gap] + random.random(count) * (edges[gap + 1] - edges[gap])
        if is_date:
            # Whole hours.
            values = np.floor(values / 3600) * 3600
        if marks:
            values = np.where(random.random(count) < 0.1, random.choice(marks, count), values)
        return values

    def samples(self, count: int) -> Iterator[VariableValues]:
        """So many contexts. The first two have each bounded number at its least, then its most."""
        pool = {variable: self.draw(variable, count) for variable in self.variables}
        for variable, values in pool.items():
            ends = np.array([variable.column.low, variable.column.high])
            if variable.kind is not Kind.TEXT:
                values[:2] = np.where(np.isfinite(ends), ends, values[:2])
        return (row_of(pool, k) for k in range(count))

    def pools(self) -> Iterator[tuple[VariableValues, int]]:
        """Endless pools of contexts, each with its size.

        Every other context is picked to open a group that is chosen at random.
        """
        random = self._random
        selectors = Evaluator(self._slots)
        size = max(50, min(POOL, 2_000_000 // (len(self._slots) + len(self.variables) + 1)))
        while True:
            pool = {variable: self.draw(variable, size) for variable in self.variables}
            slots = selectors.matrix(pool | {self._form.round: np.arange(1.0, size + 1)}, size)
            # For each group that has some of the pool but not all, the contexts that open it.
            members = (np.flatnonzero(slot >= 0) for slot in slots)
            openers = [rows for rows in members if 0 < len(rows) < size]
            picked = np.arange(size)
            if openers:
                lengths = np.array([len(rows) for rows in openers])
                chosen = random.integers(len(openers), size=size // 2)
                places = offsets(lengths)[chosen] + random.integers(lengths[chosen])
                picked[1::2] = np.concatenate(openers)[places]
            yield rows_of(pool, picked), size

    def __iter__(self) -> Iterator[VariableValues]:
        """Endless contexts, one at a time."""
        for pool, size in self.pools():
            for k in range(size):
                yield row_of(pool, k)


def _reads_registry(node: Node, form: Form) -> bool:
    return not {r.slot for r in form.registries}.isdisjoint(nodes.variables(node))


def _constants(test: Node, variable: Variable) -> Iterator[Any]:
    """The values of a variable at which a comparison may change, as far as its constants tell."""
    if test.op in ("member", "position"):
        kind = test.args[0].kind
        values = list(test.value)
    else:
        known = [arg for arg in test.args if arg.constant and not isinstance(arg.value, float)]
        kind = test.args[0].kind
        values = [arg.value for arg in known]
    if kind is variable.kind:
        yield from map(nodes.inexact, values)
    elif variable.kind is Kind.DATE and any(arg.op == "year" for arg in test.args):
        # The middle of each year, in seconds since 1970.
        yield from (
            (float(year) - 1969.5) * 365.2425 * SECONDS_PER_DAY
            for year in values
            if 2 < year < 9997
        )
