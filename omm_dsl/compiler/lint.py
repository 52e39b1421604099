"""Warnings about a spec that is legal but probably not what its author meant."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from omm_dsl.compiler.elements import CheckedStatement, Role
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.errors import Diagnostic
from omm_dsl.language import tree
from omm_dsl.language.tree import walk
from omm_dsl.tables.columns import Kind

# A bound shrinks like range / sqrt(rounds). With a range this many times the tolerance, it takes
# about 10^10 rounds to come down to the tolerance.
VACUOUS_RATIO = 1e5
# The range that draws the same warning if there is no tolerance.
VACUOUS_RANGE = 1e6


def find_warnings(program: tree.Program, form: Form) -> list[Diagnostic]:
    """Return all the warnings about a compiled program, in the order of their lines."""
    parts = [part for statement in program.statements for part in walk(statement)]
    warnings = [
        *_unused_names(program, parts, form),
        *_unused_indices(program, parts),
        *_constant_groups(parts, form),
    ]
    for statement in form.statements:
        warnings += _vacuous(statement, form)
    return sorted(warnings, key=lambda warning: warning.span.line if warning.span else 0)


def _unused_names(
    program: tree.Program, parts: list[tree.Located], form: Form
) -> Iterator[Diagnostic]:
    """Warn of each declaration that nothing reads. `parts` are all the nodes of the program."""
    used = {part.name for part in parts if isinstance(part, tree.Name | tree.Subscript | tree.Call)}
    for estimate in form.predictions.values():
        used.add(estimate.statement)
        # An estimate that the compiler made for an objective reads the contexts and all groups.
        if not estimate.statement:
            used |= {v.name.partition("[")[0] for v in nodes.variables(*estimate.inputs)}
            used |= {s.name for s in program.statements if isinstance(s, tree.Groups)}
    # The summary and the report take their dates from the first date context.
    dates = [v for v in form.declared(nodes.Reads.CONTEXT) if v.kind is Kind.DATE]
    if dates:
        used.add(dates[0].name.partition("[")[0])
    for statement in program.statements:
        is_output = isinstance(statement, tree.Average | tree.Emit | tree.Prefer | tree.Respond)
        if not is_output and statement.name not in used:
            cause = f"'{statement.name}' is never used"
            yield Diagnostic(cause, statement.span, "Use it or remove it.")


def _unused_indices(program: tree.Program, parts: list[tree.Located]) -> Iterator[Diagnostic]:
    group_sets = {tree.Name(s.name) for s in program.statements if isinstance(s, tree.Groups)}
    for part in parts:
        if not isinstance(
            part, tree.Average | tree.Emit | tree.Let | tree.Estimate | tree.Group | tree.Reduction
        ):
            continue
        # `sum(1 for i in S)` counts a set, and has no need to read its index.
        if isinstance(part, tree.Reduction) and isinstance(part.body, tree.Number):
            continue
        for index in part.indices:
            selects_rounds = isinstance(part, tree.Average) and index.over in group_sets
            if not selects_rounds and index.name not in tree.names_in(part):
                cause = f"the index '{index.name}' is never used, so its copies are all alike"
                yield Diagnostic(cause, index.span, "Use it, for instance in `when`, or remove it.")


def _constant_groups(parts: list[tree.Located], form: Form) -> Iterator[Diagnostic]:
    """Warn of each group that holds no round, or every round without being written as `true`."""
    groups = (part for part in parts if isinstance(part, tree.Group))
    written_as_true = {group.name for group in groups if group.condition == tree.Boolean(True)}
    for member in form.groups:
        name = member.labels[0]
        # The slot of a single group is `-1 + condition`, unless that has folded to a constant.
        is_one_condition = len(member.labels) == 1 and member.slot.op in ("add", "const")
        if not is_one_condition or name in written_as_true:
            continue
        low, high = form.ranges(member.slot)
        if high < 0 or _is_contradictory(member.slot):
            cause = f"the group '{name}' is never true"
            yield Diagnostic(cause, member.span, "Check its condition.")
        elif low >= 0:
            fix = "Check its condition, or write `true` if that is meant."
            yield Diagnostic(f"the group '{name}' is always true", member.span, fix)


def _is_contradictory(slot: nodes.Node) -> bool:
    """Whether a group's condition has both `x < a` and `b < x`, for constants with `a < b`."""
    if not slot.args:
        return False
    tests = [test for test in nodes.conjuncts(slot.args[-1]) if test.op in ("lt", "le")]
    return any(
        upper.args[0] == lower.args[1]
        and upper.args[1].constant
        and lower.args[0].constant
        and upper.args[1].value < lower.args[0].value
        for upper in tests
        for lower in tests
    )


def _vacuous(statement: CheckedStatement, form: Form) -> Iterator[Diagnostic]:
    """Warn of a statement that never applies, cannot fail, or has too wide a range to bound."""
    in_statement = np.array([line.statement is statement for line in form.layout.lines])
    name = statement.name
    span = statement.span
    width = float((form.line_high - form.line_low)[in_statement].max())
    tolerance = float(max(instance.tolerance for instance in statement.instances))
    widest = VACUOUS_RATIO * tolerance if tolerance else VACUOUS_RANGE
    can_apply = any(
        instance.condition != nodes.FALSE and subgame.supports.get(instance.gate)
        for instance in statement.instances
        for subgame in form.subgames
    )
    if not can_apply:
        yield Diagnostic(f"'{name}' never applies", span, "Check its `when`.")
    elif statement.role is Role.REQUIRE and form.line_high[in_statement].max() <= 0:
        cause = f"'{name}' cannot fail: it holds for every action and outcome"
        yield Diagnostic(cause, span, "Tighten it, or make it a `track`.")
    elif width > widest:
        cause = f"'{name}' ranges over a width of {width:g}, so its bound will say little"
        yield Diagnostic(cause, span, "Narrow the declared domains to what the data can hold.")
