"""The player of an audit, in which the actions come with the data.

An audit is a sequential test by betting. It runs the default rule on somebody else's losses. If
their actions meet the spec, Ville's inequality makes it unlikely that the wealth ever grows large.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from omm_dsl.analysis.check import analyse
from omm_dsl.base.options import Options
from omm_dsl.compiler.elements import Role
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.lowering.joint import simplices
from omm_dsl.compiler.lowering.known import known_lines
from omm_dsl.compiler.passes import Compiled
from omm_dsl.compiler.schema import Schema
from omm_dsl.engine.assembler import Assembler
from omm_dsl.engine.inputs import Inputs, set_tests
from omm_dsl.engine.machine import Machine, link_to_loop
from omm_dsl.engine.moves import Lottery
from omm_dsl.engine.off_grid import OffGrid, loose_actions, loose_column
from omm_dsl.engine.player import Player
from omm_dsl.engine.round_program import Link, RoundProgram
from omm_dsl.engine.rules.anytime import Anytime
from omm_dsl.errors import DataError
from omm_dsl.kernel import audit, jit, packing
from omm_dsl.kernel.arrays import INDEX
from omm_dsl.kernel.loop import Op
from omm_dsl.online.session import Session


def audit_session(
    compiled: Compiled, options: Options, names: Mapping[str, str], level: float | None = None
) -> Session:
    """Return a session that scores somebody else's actions. `names` is as for `audit_schema`.

    Losses are compared with a `level`, which is by default the upper end of the AMF value.
    """
    return Session(compiled, options, partial(Auditor, names=names, level=level))


def audit_schema(compiled: Compiled, names: Mapping[str, str]) -> Schema:
    """Return the schema of a table that holds the actions too.

    `names` maps an action's column to the table's column that holds it, where they differ.
    """
    form = compiled.form
    loose = loose_actions(compiled.form)
    actions = form.declared(Reads.ACTION)
    action_columns = [variable.column_name for variable in actions]
    if unknown := [name for name in names if name not in action_columns]:
        raise DataError(
            f"'{unknown[0]}' is not an action. The spec has: {', '.join(action_columns[:8])}."
        )
    columns = {}
    for action in actions:
        column = loose_column(action) if action in loose else action.column
        columns[action] = replace(column, name=names.get(action.column_name, action.column_name))
    return Schema(form, compiled.program.predicates, columns)


def audit_ranges(form: Form, level: float) -> np.ndarray:
    """Return the bound `B` on each line's loss, by which an audit scales its bets.

    If an action may be off its grid, only the range of the loss's expression as written bounds it.
    """
    ranges = np.maximum(form.line_size + abs(level), 1e-30)
    if not loose_actions(form):
        return ranges
    instances = (line.instance for line in form.layout.lines)
    written_ranges = np.array(
        [max(map(abs, form.ranges(instance.value))) + instance.tolerance for instance in instances],
        float,
    )
    ratios = np.where(np.isfinite(written_ranges), (written_ranges + abs(level)) / ranges, 1.0)
    # Betting rates are powers of 2 over `B`. Widening `B` by a power of 2 keeps an audit's rates on
    # the same ladder as the learner's.
    return ranges * 2.0 ** np.ceil(np.log2(np.maximum(ratios, 1.0)) - 1e-9)


class ScoredInputs(Inputs):
    """Writes the instructions that compute each line's loss for an audit, from its expression.

    From the cell `can_count` on, a round has a flag for each line, which is set unless the context
    or the action rules the line out. One more flag says whether the action is off its grid. From
    the cell `losses` on, it has each line's loss.
    """

    has_choice = False

    def __init__(self, form: Form, level: float) -> None:
        super().__init__(form)
        self._lines = form.layout.lines
        self._least_losses = level - audit_ranges(form, level)
        self.loose = tuple(loose_actions(form))
        self._grid = OffGrid(list(self.loose))
        self.can_count = self.width
        self.losses = self.can_count + len(self._lines) + 1
        self.width = self.losses + len(self._lines)

    def write_context(self, write: Assembler) -> None:
        super().write_context(write)
        grid = self._grid
        grid.define(write)
        actions = self.form.declared(Reads.ACTION)
        legal = set_tests(actions, simplices(actions), self.form.action_constraints)
        for test, problem in legal.items():
            write.check(write.value(grid.in_conditions(test)), partial(_illegal_action, problem))
        conditions = []
        for line in self._lines:
            tests = nodes.conjuncts(line.instance.gate)
            before_outcome = (test for test in tests if not test.reads_any(Reads.OUTCOME))
            conditions.append(grid.in_conditions(nodes.make("and", *before_outcome)))
        write.store(self.can_count, write.compute([*conditions, grid.is_off_grid]))
        self._write_losses(write, np.flatnonzero(self.form.cached(known_lines)).tolist())

    def write_outcome(self, write: Assembler) -> None:
        self._check_outcome(write)
        self._grid.define(write)
        self._write_losses(write, np.flatnonzero(~self.form.cached(known_lines)).tolist())

    def _write_losses(self, write: Assembler, numbers: list[int]) -> None:
        """Write the instructions that compute these lines' losses, and refuse one out of range."""
        grid = self._grid
        instances = [self._lines[number].instance for number in numbers]
        gates = write.compute([grid.in_conditions(instance.gate) for instance in instances])
        amounts = write.compute([grid.as_scored(instance.value) for instance in instances])
        for number, gate, amount in zip(numbers, gates, amounts, strict=True):
            statement, instance, sign = self._lines[number]
            # The loss stays NaN, and does not count, unless the line's `when` holds.
            write.store(self.losses + number, [write.constant(math.nan)])
            with write.unless(write.apply(Op.NOT, gate)):
                loss = write.apply(Op.MULTIPLY, amount, write.constant(float(sign)))
                loss = write.apply(Op.ADD, loss, write.constant(-float(instance.tolerance)))
                least = float(self._least_losses[number])
                least -= 1e-6 * abs(least)
                # A loss below this could cost a bet more than its stake. A large one is harmless.
                is_low = write.apply(Op.LESS, loss, write.constant(least))
                is_infinite = write.apply(Op.EQUAL, loss, write.constant(math.inf))
                is_out_of_range = write.apply(Op.OR, is_low, is_infinite)
                write.check(
                    write.apply(Op.NOT, is_out_of_range), partial(_unbounded, statement.name)
                )
                write.store(self.losses + number, [loss])


def _illegal_action(problem: str, _: VariableValues, place: str) -> DataError:
    return DataError(f"{place}: the action {problem}")


def _unbounded(statement: str, _: VariableValues, place: str) -> DataError:
    return DataError(
        f"{place}: '{statement}' has no bounded value for this action, which is off its grid.\n"
        "Round the action to its grid."
    )


class Auditor(Player):
    """A sequential test by betting, of the hypothesis that somebody else's actions meet the spec.

    It bets on their losses, and raises an alarm once it has won enough.
    """

    kind = "monitor"
    rule_name = "audit"
    backend_name = "none"
    chooses = False

    def __init__(
        self,
        compiled: Compiled,
        options: Options,
        names: Mapping[str, str],
        level: float | None = None,
    ) -> None:
        form = compiled.form
        schema = audit_schema(compiled, names)
        if Role.LOSS in form.roles:
            self.level = analyse(form, {}).amf.upper if level is None else level
        self._shift = self.level or 0.0
        rule = Anytime(form, options, audit_ranges(form, self._shift))
        inputs = ScoredInputs(form, self._shift)
        super().__init__(schema, inputs, rule)
        self.round_program = RoundProgram(inputs)
        self._names = dict(names)
        self.loose = tuple(loose_actions(form))
        self._off_grid_rounds = np.zeros(1, np.int64)
        self._lines = np.zeros(len(form.layout.lines), INDEX)
        arrays = audit.Audit(
            blocks=packing.pack_blocks(form.layout),
            rule=rule.compiled,
            state=self.state,
            can_count=inputs.can_count,
            losses=inputs.losses,
            shift=float(self._shift),
            ceiling=math.exp(rule.log_ceiling),
            off_grid=self._off_grid_rounds,
            lines=self._lines,
        )
        self._packed = jit.Packed(arrays)

    @property
    def rounded(self) -> int:
        """The number of rounds whose action was off its grid."""
        return self._off_grid_rounds.item()

    @property
    def largest_losses(self) -> np.ndarray:
        # Off their grids, actions can lose more than the spec's own ranges.
        return np.full(len(self._lines), np.inf)

    def join(self, machine: Machine) -> None:
        machine.link(Link.PLAYER, link_to_loop(audit.score, self._packed))

    def strategy(self) -> Lottery:
        # Nobody knows what lottery the action came from.
        return {}

    def restore_chosen(self, cells: np.ndarray, values: VariableValues) -> None:
        pass

    def capture(self) -> dict[str, Any]:
        return {"actions": self._names, "rounded": self.rounded}

    def restore(self, header: Mapping[str, Any], count: Callable[[Any, str], int]) -> None:
        self._off_grid_rounds[0] = count(header["rounded"], "rounded")
