"""Check a `loss`, `require`, `track` or objective, and unroll it into its instances.

These are the statements about an *average* over rounds. `elements.py` defines an instance.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import Any

from omm_dsl.compiler.checking import convex
from omm_dsl.compiler.checking.resolver import Resolver
from omm_dsl.compiler.checking.scope import Bindings, Checked
from omm_dsl.compiler.checking.typing_rules import limit_reads
from omm_dsl.compiler.elements import (
    CheckedStatement,
    GroupLabel,
    GroupSet,
    Instance,
    Role,
    check_coordinate_limit,
    plain,
)
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, const, make
from omm_dsl.errors import SpecError
from omm_dsl.language import tree
from omm_dsl.tables.columns import Kind

# The sorts of variable that may be read in a loss, a requirement or an objective.
IN_A_LOSS = Reads.CONTEXT | Reads.ACTION | Reads.OUTCOME
# In a track, and in its `when`.
IN_A_TRACK = IN_A_LOSS | Reads.OBSERVED
# In the `when` of a loss or a requirement.
IN_A_WHEN = Reads.CONTEXT | Reads.FINITE_ACTION | Reads.FINITE_OUTCOME


def resolve_average(resolver: Resolver, statement: tree.Average) -> CheckedStatement:
    """Check a `loss`, a `require` or a `track`."""
    unroller = _Unroller(resolver, statement)
    instances = unroller.instances()
    axes = unroller.axes
    if any(instance.atoms for instance in instances):
        convex.check_point_limit(instances, axes.values(), statement.span)
        point_names = _point_names(statement.name)
        instances = tuple(
            convex.for_members(instance, members, point_names)
            for members in itertools.product(*(groups.members for groups in axes.values()))
            for instance in instances
        )
    index_names = tuple(index.name for index in statement.indices)
    role = Role(statement.keyword)
    return CheckedStatement(statement.name, role, index_names, axes, instances, statement.span)


class _Unroller:
    """Unrolls the indices of one statement into instances.

    An index over groups is not unrolled if it has no `where` and nothing reads it, since its
    groups can then share their instances. `axes` has the groups of each such index.
    """

    def __init__(self, resolver: Resolver, statement: tree.Average) -> None:
        self._resolver = resolver
        self._statement = statement
        self.axes: dict[str, GroupSet] = {}
        self._unrolled: list[tree.Index] = []
        # For each unrolled index that ranges over groups: its groups, by their names.
        self._group_labels: dict[str, dict[str, GroupLabel]] = {}
        for index in statement.indices:
            self._add_index(index)
        # Tuples that agree on the indices in the expression and in `within` resolve those once.
        read = tree.names_in(statement.value, statement.within)
        self._indices_read = [index.name for index in self._unrolled if index.name in read]
        self._cache: dict[tuple[Node, ...], list[Instance]] = {}

    def _add_index(self, index: tree.Index) -> None:
        groups = _groups_of(self._resolver, index)
        is_read = index.where or index.name in tree.names_in(self._statement)
        if groups and not is_read and index.name not in self.axes:
            self.axes[index.name] = groups
            return
        self._unrolled.append(index)
        if groups:
            self._group_labels[index.name] = {
                name: GroupLabel(member, slot)
                for member in groups.members
                for slot, name in enumerate(member.labels)
            }

    def instances(self) -> tuple[Instance, ...]:
        statement = self._statement
        if isinstance(statement.when, tree.Name) and statement.when.name in self._group_labels:
            fix = "Remove the `when`: an index over groups already limits the rounds."
            cause = f"'{statement.when.name}' is a group's label, not a condition"
            raise SpecError(cause, statement.when.span, fix)
        tuples = self._resolver.index_tuples(self._unrolled, {}, self._values_of)
        check_coordinate_limit(0, len(tuples), self.axes.values(), statement.span)
        if not tuples:
            fix = "Widen its sets or their `where`."
            raise SpecError(f"'{statement.name}' has no index tuples", statement.span, fix)
        by_tuple = self._resolver.unroll(tuples, self._at_tuple, statement.span, separately=True)
        return tuple(itertools.chain.from_iterable(by_tuple))

    def _values_of(self, index: tree.Index, bindings: Bindings) -> list[Node]:
        if index.name in self.axes:
            fix = "Give one of them another name."
            raise SpecError(f"the index '{index.name}' appears twice", index.span, fix)
        if index.name in self._group_labels:
            return [const(name) for name in self._group_labels[index.name]]
        return self._resolver.members(index, bindings)

    def _at_tuple(self, bindings: Bindings) -> list[Instance]:
        """Return the instances at one tuple of the unrolled indices."""
        index: dict[str, Any] = {name: plain(x.value, x.kind) for name, x in bindings.items()}
        group_tests = []
        for name, labels in self._group_labels.items():
            group = labels[index[name]]
            index[name] = group
            group_tests.append(make("eq", group.member.slot, const(group.slot)))
        condition, gate = _condition_and_gate(
            self._resolver, self._statement, bindings, group_tests
        )
        key = tuple(bindings[name] for name in self._indices_read)
        if key not in self._cache:
            self._cache[key] = _unconditional_instances(self._resolver, self._statement, bindings)
        return [
            Instance(
                {**index, **instance.index},
                condition,
                gate,
                instance.value,
                instance.relation,
                instance.tolerance,
                instance.sides,
                instance.formula,
                instance.atoms,
            )
            for instance in self._cache[key]
        ]


def _point_names(statement: str) -> Iterator[str]:
    """Return an endless supply of names for the entries of a statement's linearisation points."""
    return (f"u[{statement}, {number}]" for number in itertools.count(1))


def resolve_objective(resolver: Resolver, checked: Checked, statement: tree.Prefer) -> None:
    """Add a `minimize` or `maximize` to a spec, as its preference and as a track of its value."""
    role = Role(statement.name)
    sign = 1 if role is Role.MINIMIZE else -1
    objective = resolver.number(statement.value, {})
    affine, atoms = convex.split(objective, sign, convex.OBJECTIVE, statement.value.span)
    if atoms:
        instances = _function_of_means(objective, statement.value)
    else:
        instances = [Instance({}, nodes.TRUE, nodes.TRUE, affine)]
    fix = "Declare it as an `outcome` with a bounded domain, or compute one from it."
    for instance in instances:
        limit_reads(instance.value, IN_A_LOSS, f"`{statement.name}`", fix, statement.span)
    checked.tracks.append(
        CheckedStatement(statement.name, role, (), {}, tuple(instances), statement.span)
    )
    checked.objective_atoms = convex.with_points(atoms, _point_names(statement.name))
    checked.preference = convex.linearised(nodes.scaled(sign, affine), checked.objective_atoms, 1)


def _groups_of(resolver: Resolver, index: tree.Index) -> GroupSet | None:
    """Return the groups that an index ranges over, or None if it ranges over anything else."""
    name = index.over.name if isinstance(index.over, tree.Name) else ""
    symbol = resolver.values.symbols.get(name)
    return symbol.meaning if symbol and isinstance(symbol.meaning, GroupSet) else None


def _condition_and_gate(
    resolver: Resolver, statement: tree.Average, bindings: Bindings, group_tests: list[Node]
) -> tuple[Node, Node]:
    """Split `when` and the `group_tests` into the tests of the context alone, and the rest."""
    tests = list(group_tests)
    if statement.when:
        when = resolver.condition(statement.when, bindings)
        fix = "Make it finite, for instance a `grid`, or move the condition into the expression."
        allowed = IN_A_TRACK if statement.keyword == "track" else IN_A_WHEN
        if resolver.has_responses:
            allowed |= Reads.ACTION
        tests += nodes.conjuncts(limit_reads(when, allowed, "`when`", fix, statement.when.span))
    on_context = [test for test in tests if test.reads_only(Reads.CONTEXT)]
    others = [test for test in tests if not test.reads_only(Reads.CONTEXT)]
    return make("and", *on_context), make("and", *others)


def _unconditional_instances(
    resolver: Resolver, statement: tree.Average, bindings: Bindings
) -> list[Instance]:
    """Return the instances at one index tuple, as if the statement had no `when`."""
    if statement.keyword == "require" or _compares_means(resolver, statement, bindings):
        return _comparison_instances(resolver, statement, bindings)
    if statement.within:
        fix = "Remove it, or write a comparison such as `mean(a) <= mean(b)`."
        raise SpecError("`within` needs a comparison of means", statement.within.span, fix)
    value = resolver.number(statement.value, bindings)
    if statement.keyword == "track" and value.reads_any(Reads.MEAN):
        return _function_of_means(value, statement.value)
    _check_reads(value, statement)
    return [Instance({}, nodes.TRUE, nodes.TRUE, value)]


def _comparison_instances(
    resolver: Resolver, statement: tree.Average, bindings: Bindings
) -> list[Instance]:
    """Return an instance for each link of a chained comparison, such as `a <= mean(x) <= b`."""
    tolerance = Fraction(0)
    if statement.within:
        tolerance = resolver.constant(statement.within, bindings)
        if tolerance < 0:
            fix = "Tighten the inequality itself instead."
            raise SpecError("`within` cannot be negative", statement.within.span, fix)
    subject = convex.TRACK if statement.keyword == "track" else convex.REQUIREMENT
    links = _comparisons(resolver, statement.value, bindings, subject)
    instances = []
    for number, (relation, left, right) in enumerate(links, 1):
        atoms = (*left.atoms, *(replace(atom, is_on_right=True) for atom in right.atoms))
        for atom in atoms:
            for argument in atom.arguments:
                _check_reads(argument, statement)
        difference = nodes.minus(left.affine, right.affine, statement.value.span)
        _check_reads(difference, statement)
        instances.append(
            Instance(
                index={"link": number} if len(links) > 1 else {},
                condition=nodes.TRUE,
                gate=nodes.TRUE,
                value=difference,
                relation=relation,
                tolerance=tolerance,
                sides=(left.affine, right.affine),
                atoms=atoms,
            )
        )
    return instances


def _check_reads(value: Node, statement: tree.Average) -> None:
    fix = "Declare it as an `outcome` with a bounded domain, or compute one from it."
    allowed = IN_A_TRACK if statement.keyword == "track" else IN_A_LOSS
    limit_reads(value, allowed, f"a `{statement.keyword}`", fix, statement.span)


def _function_of_means(formula: Node, written: tree.Expr) -> list[Instance]:
    """Return an instance for each mean in a track or an objective. The first holds the formula."""
    means = [part for part in nodes.subexpressions(formula) if part.op == "mean"]
    # With the means replaced by a placeholder of no sort, nothing that varies may be left.
    placeholder = nodes.var(nodes.Variable("", "", Reads.NOTHING, Kind.NUMBER))
    outside = nodes.replaced(formula, dict.fromkeys(means, placeholder))
    if outside.reads:
        culprit = nodes.innermost(outside, lambda part: bool(part.reads))
        raise convex.outside_a_mean(culprit, culprit.span or written.span, "this track")
    instances = [Instance({}, nodes.TRUE, nodes.TRUE, means[0].args[0], formula=formula)]
    for number, mean in enumerate(means[1:], 2):
        instances.append(Instance({"mean": number}, nodes.TRUE, nodes.TRUE, mean.args[0]))
    return instances


def _compares_means(resolver: Resolver, statement: tree.Average, bindings: Bindings) -> bool:
    """Whether a `track` is like `mean(a) <= mean(b)`, and not the rate of a test like `a <= b`."""
    value = statement.value
    if statement.keyword != "track" or not isinstance(value, tree.Comparison):
        return False
    # The right side of an `in` is a set, which cannot be resolved as a value.
    tested = value.operands if value.operators[-1] not in ("in", "not in") else value.operands[:1]
    return any(resolver.expression(operand, bindings).reads_any(Reads.MEAN) for operand in tested)


def _comparisons(
    resolver: Resolver, expr: tree.Expr, bindings: Bindings, subject: str
) -> list[tuple[str, convex.Split, convex.Split]]:
    """Return each relation of a chained comparison, with its left and right sides."""
    if not isinstance(expr, tree.Comparison):
        fix = "Write one, as in `mean(cost) <= 0.5`. For `and`, write two requirements."
        raise SpecError("a requirement needs `<=`, `>=` or `==`", expr.span, fix)
    for symbol in expr.operators:
        if symbol not in ("<=", ">=", "=="):
            fix = f"Write `{symbol}=`." if symbol in ("<", ">") else "Use `<=`, `>=` or `==`."
            raise SpecError(f"an average cannot be held to `{symbol}`", expr.span, fix)
    sides = [resolver.number(operand, bindings) for operand in expr.operands]
    links = []
    for place, relation in enumerate(expr.operators):
        direction = {"<=": 1, ">=": -1, "==": 0}[relation]
        left = convex.split(sides[place], direction, subject, expr.operands[place].span)
        right = convex.split(sides[place + 1], -direction, subject, expr.operands[place + 1].span)
        links.append((relation, left, right))
    return links
