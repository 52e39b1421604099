"""Check `previous` and `total`. Each becomes a context that the learner carries between rounds."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from omm_dsl.compiler.checking import typing_rules as rules
from omm_dsl.compiler.checking.scope import Checked
from omm_dsl.compiler.elements import Memory
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.expressions.ranges import Ranges
from omm_dsl.errors import Span, SpecError
from omm_dsl.tables.columns import Kind


class MemoryBuilder:
    """Adds each `previous` and `total` to a spec. Equal ones share one variable."""

    def __init__(self, checked: Checked) -> None:
        self._checked = checked
        self._variables: dict[tuple[str, Node, Node | None], Variable] = {}

    def previous(self, name: str, value: Node, first: Node, span: Span | None) -> Node:
        """Return the variable that holds the last round's `value`, or `first` in round 1."""
        _refuse_outcomes(value, "`previous`", span)
        if value.kind is Kind.DATE:
            _, first = rules.comparable(value, first, span)
        identity = ("previous", value, first)
        if identity not in self._variables:
            variable = self._declare(name, _domain_of_previous(value, first, span), span)
            self._checked.derived.append(Memory(variable, value, nodes.inexact(first.value)))
            self._variables[identity] = variable
        return nodes.var(self._variables[identity], span)

    def total(self, name: str, value: Node, key: Node | None, span: Span | None) -> Node:
        """Return the variable that sums `value` over earlier rounds, since any `key` changed."""
        _refuse_outcomes(value, "`total`", span)
        if key is not None:
            fix = "The key must be known before the action, as a date or a customer is."
            rules.limit_reads(key, Reads.CONTEXT, "the key of a `total`", fix, span)
        identity = ("total", value, key)
        if identity not in self._variables:
            variable = self._declare(name, _domain_of_total(value, span), span)
            self._checked.derived.append(Memory(variable, value, 0.0, key))
            self._variables[identity] = variable
        return nodes.var(self._variables[identity], span)

    def _declare(self, name: str, domain: dict[str, Any], span: Span | None) -> Variable:
        if any(variable.name == name for variable in self._variables.values()):
            name += f" #{len(self._variables) + 1}"
        variable = Variable(name, name, Reads.CONTEXT, span=span, **domain)
        self._checked.variables.append(variable)
        return variable


def _refuse_outcomes(value: Node, place: str, span: Span | None) -> None:
    fix = "An outcome may come late, so only contexts and actions are remembered."
    rules.limit_reads(value, Reads.CONTEXT | Reads.ACTION, place, fix, span)


def _domain_of_total(value: Node, span: Span | None) -> dict[str, Any]:
    """Return the fields of a total's `Variable`. Its range depends only on the signs of `value`."""
    low, high = Ranges()(rules.number(value, span))
    # If `value` is always 0, the total may still be positive: it may come from an adopted state.
    never_rises = low < 0 and high <= 0
    return {
        "kind": Kind.NUMBER,
        "low": -math.inf if low < 0 else Fraction(0),
        "high": Fraction(0) if never_rises else math.inf,
        "is_total": True,
    }


def _domain_of_previous(value: Node, first: Node, span: Span | None) -> dict[str, Any]:
    """Return the fields of the `Variable` of a `previous`: the domain of `value`, and `first`."""
    start = rules.constant(first, first.span or span)
    if any((value.kind is kind) != (first.kind is kind) for kind in (Kind.TEXT, Kind.DATE)):
        cause = f"this is {value.kind.value}, but its first value is {first.kind.value}"
        raise SpecError(cause, span, "Give a first value of the same kind.")
    if value.kind is Kind.DATE:
        return {"kind": Kind.DATE}
    kind = value.kind
    if kind is Kind.BOOL and start not in (0, 1):
        kind = Kind.NUMBER
    values = None
    if possible := rules.possible_values(value):
        values = tuple(dict.fromkeys([*possible.positions, start]))
    if kind is Kind.TEXT:
        return {"kind": kind, "values": values}
    low, high = (Fraction(repr(float(x))) if math.isfinite(x) else x for x in Ranges()(value))
    return {"kind": kind, "values": values, "low": min(low, start), "high": max(high, start)}
