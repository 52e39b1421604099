"""Check the declarations of params, variables and groups, and unroll each into its scalars."""

from __future__ import annotations

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from omm_dsl.base import limits
from omm_dsl.compiler.checking import typing_rules as rules
from omm_dsl.compiler.checking.resolver import Resolver, check_arity
from omm_dsl.compiler.checking.scope import Bindings, Indexed
from omm_dsl.compiler.checking.typing_rules import limit_reads
from omm_dsl.compiler.elements import FiniteSet, GroupSet, Member, Registry, label, slot_of
from omm_dsl.compiler.expressions import budget, nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable, const, make, var
from omm_dsl.errors import SpecError
from omm_dsl.language import tree
from omm_dsl.language.printer import show
from omm_dsl.tables.columns import Kind

UNBOUNDED_DOMAINS = {"real": Kind.NUMBER, "text": Kind.TEXT, "date": Kind.DATE}
# The sort of a variable over a finite set, and of one over any other domain.
_SORTS_OF_ROLE = {
    "context": (Reads.CONTEXT, Reads.CONTEXT),
    "observe": (Reads.OBSERVED, Reads.OBSERVED),
    "action": (Reads.FINITE_ACTION, Reads.CONTINUOUS_ACTION),
    "outcome": (Reads.FINITE_OUTCOME, Reads.CONTINUOUS_OUTCOME),
}


def key_of(indices: Sequence[tree.Index], bindings: Bindings) -> tuple[Any, ...]:
    """Return the values of some indices, which are the key of an entry in a table."""
    return tuple(bindings[index.name].value for index in indices)


def labels_of(indices: Sequence[tree.Index], bindings: Bindings) -> list[str]:
    """Return the values of some indices, as they are written in names."""
    return [label(bindings[index.name].value, bindings[index.name].kind) for index in indices]


def resolve_param(resolver: Resolver, statement: tree.Param) -> Node | Indexed:
    """Return the constant, or the table of constants, that a `param` declares."""
    entries: dict[tuple[Any, ...], Node] = {}

    def fill(expr: tree.Expr, bindings: Bindings, unbound: Sequence[tree.Index]) -> None:
        """Add an entry for each tuple of the `unbound` indices, from the nested list `expr`."""
        if not unbound:
            if isinstance(expr, tree.Brackets):
                fix = f"Give it an index for each level, as in `{statement.name}[i in 1..3]`."
                raise SpecError("this table has more levels than indices", expr.span, fix)
            entry = resolver.expression(expr, bindings)
            rules.constant(entry, expr.span)
            entries[key_of(statement.indices, bindings)] = entry
            return
        index, *rest = unbound
        tuples = resolver.index_tuples([index], bindings)
        # An expression in the place of a list applies at every value of the index.
        items = expr.items if isinstance(expr, tree.Brackets) else (expr,) * len(tuples)
        if len(items) != len(tuples):
            cause = (
                f"this list has length {len(items)}, but '{index.name}' has {len(tuples)} values"
            )
            raise SpecError(cause, expr.span, "Give one entry for each value, in the set's order.")
        for item, inner in zip(items, budget.paced(tuples, expr.span), strict=True):
            fill(item, inner, rest)

    fill(statement.value, {}, statement.indices)
    return Indexed(entries, len(statement.indices)) if statement.indices else entries[()]


def declare(resolver: Resolver, statement: tree.Declaration) -> list[tuple[Bindings, Node]]:
    """Return each scalar variable of a declaration, with the values of its indices."""
    if statement.optional and statement.role != "context":
        raise SpecError("only a context can be `optional`", statement.span, "Remove `optional`.")
    tuples = resolver.index_tuples(statement.indices, {})
    if not tuples:
        raise SpecError("this declares nothing", statement.span, "Give its indices some values.")
    declared = resolver.unroll(
        tuples,
        lambda bindings: _scalars(resolver, statement, bindings),
        statement.span,
        separately=True,
    )
    return [scalar for scalars in declared for scalar in scalars]


def all_indices(statement: tree.Declaration) -> tuple[tree.Index, ...]:
    """Return the declared indices and, for a simplex, a nameless last one over its coordinates."""
    match statement.domain:
        case tree.Call("simplex", arguments):
            check_arity(statement.domain, 1)
            return (*statement.indices, tree.Index("", arguments[0]))
    return statement.indices


def _scalars(
    resolver: Resolver, statement: tree.Declaration, outer: Bindings
) -> list[tuple[Bindings, Node]]:
    """Return the variables at one tuple of the declared indices: one, or all of a simplex."""
    indices = all_indices(statement)
    domain = _domain(resolver, statement, outer)
    has_response = statement.role == "action" and resolver.has_responses
    finite_sort, continuous_sort = _SORTS_OF_ROLE[statement.role]
    sort = finite_sort if "values" in domain and not has_response else continuous_sort
    implied_indices = indices[len(statement.indices) :]
    scalars = []
    for bindings in resolver.index_tuples(implied_indices, outer):
        variable = Variable(
            scalar_name(statement, indices, bindings),
            column_name(statement, indices, bindings),
            sort,
            optional=statement.optional,
            span=statement.span,
            **domain,
        )
        scalars.append((bindings, var(variable)))
    if not scalars or domain.get("values") == ():
        raise SpecError(
            "this domain is empty", statement.domain.span, "Give it at least one value."
        )
    return scalars


def scalar_name(
    statement: tree.Statement, indices: Sequence[tree.Index], bindings: Bindings
) -> str:
    """Return the name of one scalar of a statement, such as `y[2]`."""
    labels = labels_of(indices, bindings)
    return f"{statement.name}[{', '.join(labels)}]" if labels else statement.name


def column_name(
    statement: tree.Declaration | tree.Emit, indices: Sequence[tree.Index], bindings: Bindings
) -> str:
    """Return the column of one scalar: its `from` template filled in, or else such as `y_2`."""
    labels = dict(zip((index.name for index in indices), labels_of(indices, bindings), strict=True))
    if statement.column is None:
        return "_".join([statement.name, *labels.values()])
    template = statement.column.value
    span = statement.column.span
    name = re.sub(r"\{(\w+)\}", lambda match: labels.get(match[1], match[0]), template)
    missing = [index for index in labels if index and f"{{{index}}}" not in template]
    # Outcomes that are never seen together may share a column. `shared_columns` checks that.
    if missing and not (isinstance(statement, tree.Declaration) and statement.seen):
        fix = f'Put the index in the name, as in "{statement.name}_{{{missing[0]}}}".'
        raise SpecError(f"every '{missing[0]}' would get the same column", span, fix)
    if not name.strip():
        raise SpecError("a column needs a name", span, "Write it between the quotes.")
    # A template cannot mention the nameless index of a simplex, so that is appended.
    return f"{name}_{labels['']}" if "" in labels else name


def _domain(resolver: Resolver, statement: tree.Declaration, bindings: Bindings) -> dict[str, Any]:
    """Return the fields of a `Variable` that its domain sets."""
    expr = statement.domain
    span = statement.domain.span
    is_move = statement.role in ("action", "outcome")
    match expr:
        case tree.Name(name) if name in UNBOUNDED_DOMAINS:
            if is_move:
                fix = "Give an interval such as `[0, 1]`, or a finite set."
                raise SpecError(f"an {statement.role} cannot be any `{name}`", span, fix)
            return {"kind": UNBOUNDED_DOMAINS[name]}
        case tree.REAL_OR_TEXT:
            if statement.role != "context":
                raise SpecError("only a context can be `real or text`", span, "Choose one of them.")
            return {"kind": Kind.NUMBER, "is_mixed": True}
        case tree.Brackets(ends):
            if len(ends) != 2:
                fix = "Write `[lo, hi]`, or `{a, b, c}` for a finite set."
                raise SpecError("an interval has two ends", span, fix)
            return _interval(resolver, ends, bindings, expr)
        case tree.Call("smooth", arguments):
            check_arity(expr, 3)
            interval = _interval(resolver, arguments[:2], bindings, expr)
            peak = resolver.constant(arguments[2], bindings)
            if statement.role != "outcome":
                raise SpecError("only an outcome can be `smooth`", span, "Write `[lo, hi]`.")
            if peak < 1 or interval["low"] == interval["high"]:
                fix = "Give a peak of at least 1, and an interval with some width."
                raise SpecError("no distribution is that flat", span, fix)
            return {**interval, "peak": peak}
        case tree.Call("simplex", arguments):
            if not is_move:
                fix = f"Write `{statement.name}[i in S]: [0, 1]`."
                raise SpecError("only an action or an outcome can be a simplex", span, fix)
            simplex_name = ", ".join([statement.name, *labels_of(statement.indices, bindings)])
            size = len(resolver.finite_set(arguments[0], bindings).positions)
            unit = {"kind": Kind.NUMBER, "low": Fraction(0), "high": Fraction(1)}
            return {**unit, "simplex": simplex_name, "simplex_size": size}
        case tree.Name(name) if name != "bool":
            # If the name is unknown, this gives the message for a domain and not for a set.
            resolver.lookup(name, span, {}, "domain")
    members = resolver.finite_set(expr, bindings)
    values = tuple(members.positions)
    budget.spend(len(values) // 2, span)
    if not values or members.kind is Kind.TEXT:
        return {"kind": members.kind, "values": values}
    return {"kind": members.kind, "values": values, "low": min(values), "high": max(values)}


def _interval(
    resolver: Resolver, ends: Sequence[tree.Expr], bindings: Bindings, expr: tree.Expr
) -> dict[str, Any]:
    low, high = (resolver.constant(end, bindings) for end in ends)
    if low > high:
        raise SpecError("this interval is empty", expr.span, "Put the lower end first.")
    return {"kind": Kind.NUMBER, "low": low, "high": high}


# The most groups of an `each` that has no `max`, if its keys are not known in advance.
DEFAULT_GROUP_LIMIT = 100


def resolve_groups(resolver: Resolver, statement: tree.Groups) -> GroupSet:
    """Check a `groups` statement.

    Groups that are evidently disjoint share a `Member`. A round then computes which of them it is
    in, and need not test each.
    """
    members: list[Member] = []
    for written in statement.members:
        resolver.begin(resolver.position)
        if isinstance(written, tree.Each):
            members.append(_groups_of_each(resolver, written, f"{statement.name}.{len(members)}"))
        else:
            members += _named_groups(resolver, written)
    if not members:
        raise SpecError("there are no groups here", statement.span, "Add `everyone: true`.")
    counts = Counter(name for member in members for name in member.labels)
    for member in reversed(members):
        if twice := next((name for name in member.labels if counts[name] > 1), None):
            raise SpecError(f"there are two groups named '{twice}'", member.span, "Rename one.")
    return GroupSet(tuple(members))


def _context_only(node: Node, expr: tree.Expr) -> Node:
    fix = "Groups are known before acting. Put this in the statement's `when`."
    return limit_reads(node, Reads.CONTEXT, "a group", fix, expr.span)


def _named_groups(resolver: Resolver, group: tree.Group) -> list[Member]:
    """Return the members for `name[indices]: condition`: disjoint groups if possible."""
    key = _key_expression(group)
    if key:
        try:
            outer_tuples = resolver.index_tuples(group.indices[:-1], {})
            by_key = partial(_groups_by_key, resolver, group, key)
            return resolver.unroll(outer_tuples, by_key, group.span)
        except _CannotLookUp:
            pass
    tuples = resolver.index_tuples(group.indices, {})
    by_condition = partial(_group_by_condition, resolver, group)
    return resolver.unroll(tuples, by_condition, group.span, separately=True)


def _group_name(group: tree.Group, bindings: Bindings) -> str:
    labels = labels_of(group.indices, bindings)
    return f"{group.name}[{', '.join(labels)}]" if labels else group.name


def _group_by_condition(resolver: Resolver, group: tree.Group, bindings: Bindings) -> Member:
    """Return the single group at one tuple of indices."""
    test = _context_only(resolver.condition(group.condition, bindings), group.condition)
    return Member(slot_of(test), (_group_name(group, bindings),), span=group.span)


def _groups_by_key(
    resolver: Resolver, group: tree.Group, key: tree.Expr, outer: Bindings
) -> Member:
    """Return the disjoint groups `key == index`, for all the values of the last index."""
    last = group.indices[-1]
    tuples = resolver.index_tuples([last], outer)
    value = _context_only(resolver.expression(key, outer), key)
    if value.kind is Kind.DATE or rules.needs_snapping(value) or not tuples:
        raise _CannotLookUp
    rules.comparable(value, tuples[0][last.name], group.condition.span)
    positions = nodes.Positions(bindings[last.name].value for bindings in tuples)
    names = tuple(_group_name(group, bindings) for bindings in tuples)
    return Member(make("position", value, value=positions), names, span=group.span)


class _CannotLookUp(Exception):
    """Raised if looking up the key would not match `==`. Each group then has its own test."""


def _key_expression(group: tree.Group) -> tree.Expr | None:
    """Return `key` if the group's condition is `key == index` for its last index, or else None."""
    test = group.condition
    if group.indices and isinstance(test, tree.Comparison) and test.operators == ("==",):
        index = group.indices[-1].name
        for key, other in (test.operands, test.operands[::-1]):
            if other == tree.Name(index) and index not in tree.names_in(key):
                return key
    return None


def _groups_of_each(resolver: Resolver, each: tree.Each, name: str) -> Member:
    """Return the groups of an `each`: one for every tuple of values of its keys."""
    keys = tuple(_context_only(resolver.expression(key, {}), key) for key in each.keys)
    key_names = tuple(map(show, each.keys))
    limit = resolver.integer(each.limit, {}, least=1) if each.limit else DEFAULT_GROUP_LIMIT
    key_sets = [key_set for key in keys if (key_set := rules.possible_values(key))]
    are_all_finite = len(key_sets) == len(keys)
    count = math.prod(len(key_set.positions) for key_set in key_sets) if are_all_finite else limit
    if count > limits.SET_SIZE:
        cause = f"this makes more than {limits.SET_SIZE:,} groups, which is the limit"
        raise SpecError(cause, each.span, "Group by fewer or coarser values.")
    if not are_all_finite:
        slot = Variable(name, name, Reads.CONTEXT, Kind.NUMBER, -1, limit - 1)
        placeholders = tuple(f"{', '.join(key_names)} #{k + 1}" for k in range(limit))
        registry = Registry(name, keys, key_names, limit, slot)
        return Member(nodes.var(slot), placeholders, registry, each.span)
    labels_by_key = [
        [f"{key_name}={label(value, key_set.kind)}" for value in key_set.positions]
        for key_name, key_set in zip(key_names, key_sets, strict=True)
    ]
    labels = tuple(map(", ".join, itertools.product(*labels_by_key)))
    return Member(_place_in_product(keys, key_sets), labels, span=each.span)


def _place_in_product(keys: Sequence[Node], key_sets: Sequence[FiniteSet]) -> Node:
    """Return the place of a tuple of keys in the product of their sets, or -1 if it has none."""
    pairs = zip(keys, key_sets, strict=True)
    places = [make("position", key, value=key_set.positions) for key, key_set in pairs]
    joint_place = places[0]
    for place, key_set in zip(places[1:], key_sets[1:], strict=True):
        both_have_places = make("le", nodes.ZERO, make("min", joint_place, place))
        combined = make("add", make("mul", joint_place, const(len(key_set.positions))), place)
        joint_place = make("if", both_have_places, combined, nodes.MINUS_ONE)
    return joint_place
