"""Partial feedback, such as bandit feedback: check the uses of outcomes with `seen when`.

No statement may read such an outcome while it is unobserved. The check enumerates *cases*: each
case fixes a value for every action, and a truth value for every test of the context, that the
`seen when` conditions read.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator

from omm_dsl.base import limits
from omm_dsl.compiler.checking.resolver import Resolver
from omm_dsl.compiler.checking.scope import Bindings, Checked
from omm_dsl.compiler.checking.typing_rules import limit_reads
from omm_dsl.compiler.elements import CheckedStatement, Instance, label
from omm_dsl.compiler.expressions import budget, nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable, const, make
from omm_dsl.errors import Diagnostic, Span, SpecError
from omm_dsl.language import tree

# A constant for each action, and for each test of the context, that some conditions read.
Case = dict[Node, Node]


def resolve_seen(resolver: Resolver, statement: tree.Declaration, bindings: Bindings) -> Node:
    """Check the `seen when` clause of a declaration, and return its condition."""
    assert statement.seen
    span = statement.seen.span
    if statement.role not in ("outcome", "observe"):
        fix = "A context that is sometimes missing is `optional`."
        raise SpecError("only an `outcome` or an `observe` takes `seen when`", span, fix)
    if statement.value:
        fix = "Put `seen when` on the `observe` from which it is computed."
        raise SpecError("a computed outcome is seen whenever its sources are", span, fix)
    if statement.name in tree.names_in(statement.seen):
        raise SpecError(
            f"censoring is not supported: whether '{statement.name}' is seen depends on its value",
            span,
            "`seen when` may read only the context and finite actions. If the data have the true "
            "value in every round, remove it.",
        )
    condition = resolver.condition(statement.seen, bindings)
    fix = "Use the context and finite actions."
    if condition.reads_any(Reads.OUTCOME | Reads.OBSERVED):
        fix = f"That is censoring, which is not supported. {fix}"
    return limit_reads(condition, Reads.CONTEXT | Reads.FINITE_ACTION, "`seen when`", fix, span)


def unobserved_reads(checked: Checked) -> list[Diagnostic]:
    """Return an error for each statement that can read an outcome while it is unobserved."""
    if not checked.seen_when:
        return []
    for test in checked.outcome_constraints:
        for variable in nodes.variables(test):
            if variable in checked.seen_when:
                cause = (
                    f"'{variable.name}' is seen only sometimes, so no `where` can be checked on it"
                )
                return [Diagnostic(cause, test.span, "Remove the `where`.")]
    mistakes = []
    for statement in (*checked.statements, *checked.tracks):
        for instance in statement.instances:
            if mistake := _first_unobserved_read(checked, statement, instance):
                mistakes.append(mistake)
                break
    return mistakes


def shared_columns(checked: Checked) -> list[Diagnostic]:
    """Return an error for the first two outcomes that share a column but can both be observed."""
    for array in checked.arrays.values():
        by_column: dict[str, list[Variable]] = defaultdict(list)
        for variable in array.variables:
            by_column[variable.column_name].append(variable)
        for column, sharing in by_column.items():
            if len(sharing) < 2 or sharing[0] not in checked.seen_when:
                continue
            conditions = [checked.seen_when[variable] for variable in sharing]
            for case in cases_of(conditions, sharing[0].span):
                seen = [v for v in sharing if _is_observed(checked, v, case)]
                if len(seen) > 1:
                    cause = (
                        f"'{seen[0].name}' and '{seen[1].name}' can be seen together, so they "
                        f"cannot share the column '{column}'"
                    )
                    fix = "Put the index in the column's name, between braces."
                    return [Diagnostic(cause, sharing[0].span, fix)]
    return []


def _is_observed(checked: Checked, variable: Variable, case: Case) -> bool:
    return bool(nodes.replaced(checked.seen_when[variable], case).value)


def _first_unobserved_read(
    checked: Checked, statement: CheckedStatement, instance: Instance
) -> Diagnostic | None:
    """Return an error if, in some case, an unobserved variable survives constant folding."""
    applies = make("and", instance.condition, instance.gate)
    guarded = [make("if", applies, x, nodes.ZERO) for x in (instance.value, *instance.sides)]
    # The sum serves only to put all that the instance evaluates into one expression.
    evaluated = make("add", *guarded, applies)
    conditions = [
        checked.seen_when[v] for v in nodes.variables(evaluated) if v in checked.seen_when
    ]
    for case in cases_of(conditions, statement.span):
        for part in nodes.subexpressions(nodes.replaced(evaluated, case)):
            is_conditional = part.op == "var" and part.value in checked.seen_when
            if is_conditional and not _is_observed(checked, part.value, case):
                return _unobserved_read_error(statement, part, case)
    return None


def cases_of(conditions: list[Node], span: Span | None) -> Iterator[Case]:
    """Yield every case of some conditions. Tests of the context are taken as independent."""
    options: dict[Node, list[Node]] = {}
    pending = list(conditions)
    while pending:
        node = pending.pop()
        if node.op == "var" and node.reads_any(Reads.ACTION):
            options[node] = [const(value, node.kind) for value in node.value.values]
        elif node.op in ("and", "or", "not") or node.reads_only(Reads.ACTION):
            pending += node.args
        else:
            options[node] = [nodes.FALSE, nodes.TRUE]
    if math.prod(map(len, options.values())) > limits.JOINT_VALUES:
        cause = f"what this reads is seen in more than {limits.JOINT_VALUES:,} ways, the limit"
        raise SpecError(cause, span, "Split it into several statements.")
    for values in itertools.product(*options.values()):
        budget.spend(1, span)
        yield dict(zip(options, values, strict=True))


def _unobserved_read_error(statement: CheckedStatement, unseen: Node, case: Case) -> Diagnostic:
    named = [
        f"{node.value.name} = {label(constant.value, constant.kind)}"
        for node, constant in case.items()
        if node.op == "var"
    ]
    cause = f"'{statement.name}' reads '{unseen.value.name}' where it is not seen"
    if named:
        cause += f", as with {', '.join(named[:4])}"
    return Diagnostic(
        cause,
        unseen.span or statement.span,
        "Read it only under its condition, with `when`, `and` or `if`. What an action that was "
        "not played would have brought cannot be scored.",
    )
