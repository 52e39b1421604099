"""Score actions that are already in a table against a spec."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from omm_dsl.analysis.amf import Analysis
from omm_dsl.base.display import counted
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.evaluate import Evaluator
from omm_dsl.compiler.expressions.nodes import Reads, Variable
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.schema import Schema, Waiting
from omm_dsl.engine.groups import SeenGroups
from omm_dsl.engine.inputs import Inputs, Known, Where, rows_of, set_tests
from omm_dsl.engine.kernel.packing import line_prior
from omm_dsl.errors import DataError, nearest
from omm_dsl.online import bounds
from omm_dsl.online.certificate import Certificate
from omm_dsl.online.standing import Standing, tracks
from omm_dsl.online.tally import Tally
from omm_dsl.tables.columns import Column, Kind
from omm_dsl.tables.reading import Chunk


class Audit:
    """`names` maps an action's column to the table's column that holds it, where they differ."""

    def __init__(self, form: Form, schema: Schema, names: dict[str, str], delta: float) -> None:
        self.form, self._schema, self._delta = form, schema, delta
        self._actions = form.checked.declared(Reads.ACTION)
        own = [variable.column_name for variable in self._actions]
        if unknown := [name for name in names if name not in own]:
            raise DataError(f"'{unknown[0]}' is not an action. The spec has: {', '.join(own[:8])}.")
        losses = [line.row.value for line in (*form.layout.lines, *form.track_layout.lines)]
        picks = (part.args[0] for part in nodes.descend(*losses) if part.op == "pick")
        # An action that picks an entry of a table has no values between its own.
        picking = set(nodes.variables(*picks))
        self._loose = [
            v for v in self._actions if v.values and v.kind is Kind.NUMBER and v not in picking
        ]
        self.columns = [*schema.columns, *(self._column(v, names) for v in self._actions)]
        self.action_columns = [column.name for column in self.columns[len(schema.columns) :]]
        self._inputs, self._roster = Inputs(form), SeenGroups(form.checked)
        self._tallies = Tally(form.layout), Tally(form.track_layout)
        actions = form.actions
        self._tests = set_tests(
            actions.continuous, actions.simplices, form.checked.action_constraints
        )
        self._passes, self._waiting = Evaluator(list(self._tests)), Waiting(schema)
        self._rounds = self._rounded = 0
        self._open = np.zeros(form.layout.size)

    def _column(self, variable: Variable, names: dict[str, str]) -> Column:
        column = replace(
            variable.column, name=names.get(variable.column_name, variable.column_name)
        )
        return replace(column, values=None) if variable in self._loose else column

    def _require_actions(self, chunk: Chunk) -> None:
        origin, positions = chunk.placement.origin, chunk.placement.positions[-len(self._actions) :]
        for action, name, position in zip(
            self._actions, self.action_columns, positions, strict=True
        ):
            if position is None:
                own, guess = action.column_name, nearest(name, origin.header) or "COLUMN"
                raise DataError(
                    f"{origin.where(origin.header_line)}: there is no column '{name}' with the "
                    f"actions to score.\nSay which column holds them: --action {own}={guess}, "
                    f"or in Python actions={ {own: guess} }."
                )

    def add(self, chunk: Chunk) -> None:
        self._require_actions(chunk)
        values = self._schema.of_chunk(chunk)
        values |= dict(zip(self._actions, chunk.values[-len(self._actions) :], strict=True))
        rows = self._waiting.rows_before(values, len(chunk), chunk.where)
        if not rows:
            return
        values = rows_of(values, slice(rows))
        values[self.form.checked.round] = self._rounds + np.arange(1.0, rows + 1)
        self._roster.admit(self._roster.assign(values, rows, chunk.where))
        inputs = self._inputs.of_context(values, rows, chunk.where)
        self._inputs.of_outcome(values, rows, chunk.where)
        on_grid = self._nearest(values, rows, chunk.where)
        for tally in self._tallies:
            tally.add(values, rows, on_grid)
        if not self.form.checked.has_requirements:
            for family in self.form.layout.families:
                first = self.form.layout.opened(family, inputs)
                np.add.at(self._open, first[first >= 0, None] + np.arange(family.lines), 1)
        self._rounds += rows

    def _nearest(self, values: Known, rows: int, where: Where) -> Known:
        on_grid, moved = dict(values), np.zeros(rows, bool)
        for variable in self._loose:
            grid = np.sort(variable.column.values or ())
            on_grid[variable] = grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, values[variable])]
            moved |= on_grid[variable] != values[variable]
        self._rounded += int(moved.sum())
        for row, test in np.argwhere(self._passes.matrix(on_grid, rows).T == 0)[:1]:
            raise DataError(f"{where(row)}: the action {list(self._tests.values())[test]}")
        return on_grid

    def certificate(self) -> Certificate:
        form, (rounds, total, squares) = self.form, self._tallies[0].sums
        level, notes = 0.0, []
        if not form.checked.has_requirements:
            level = Analysis(form, {}).amf.upper
            notes.append(f"Losses are held against the upper end of the AMF value, {level:.6g}.")
        if self._rounded:
            notes.append(
                f"In {counted(self._rounded, 'row')} the action is off its grid, and counts as the "
                "nearest point in conditions."
            )
        j = np.flatnonzero(rounds)
        lines = form.layout.line_numbers()[j]
        # Off the grid, a loss has only the range of its expression as written.
        written = [
            max(map(abs, form.ranges(n.row.value))) + n.row.tolerance for n in form.layout.lines
        ]
        on_grid = form.line_size
        reach = np.where(np.isfinite(written) & (self._rounded > 0), written, on_grid) + abs(level)
        spread = squares[j] - 2 * level * total[j] + level**2 * self._open[j]
        price = bounds.log_ceiling(self._delta, self._rounds, False) - np.log(
            line_prior(form)[lines]
        )
        slack = bounds.anytime_slack(price, np.maximum(spread, 0), np.maximum(reach[lines], 1e-30))
        standing = Standing(form, j, lines, rounds[j], total[j], level * self._open[j], slack)
        return Certificate(
            self._rounds,
            "audit",
            "none",
            self._delta,
            False,
            standing.holds,
            tracks(self._tallies[1], self._roster),
            partial(standing.entries, self._roster),
            notes=notes,
        )
