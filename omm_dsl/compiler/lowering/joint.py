"""The joint values of a player's finite variables, and the convex sets of its continuous ones."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from operator import getitem
from typing import Any

import numpy as np

from omm_dsl.base import limits
from omm_dsl.compiler.elements import label
from omm_dsl.compiler.expressions import budget, nodes
from omm_dsl.compiler.expressions.evaluate import evaluate
from omm_dsl.compiler.expressions.nodes import Node, Reads, Value, Variable
from omm_dsl.compiler.expressions.ranges import Curvature, Ranges, curvature
from omm_dsl.errors import SpecError
from omm_dsl.tables.columns import Kind

FINITE = int(Reads.FINITE_ACTION | Reads.FINITE_OUTCOME)


class Joint:
    """The tuples of values of some finite variables that pass their `where`.

    With no variables there is one, the empty tuple. A tuple's *number* is its index in `tuples`.

    Attributes
    ----------
    grid
        For each variable, an array of its value in each tuple.
    allowed
        For each tuple, the condition on the context under which it may be played. It is None if
        no `where` reads the context.
    """

    def __init__(self, variables: Sequence[Variable], constraints: Sequence[Node]) -> None:
        self.variables = list(variables)
        constant_tests = [test for test in constraints if not test.reads_any(Reads.CONTEXT)]
        self._set_tuples(_candidates(self.variables, constant_tests))
        if constant_tests:
            self._set_tuples(
                [self.tuples[k] for k in self.where(nodes.make("and", *constant_tests))]
            )
        if not self.tuples:
            raise SpecError(
                "this `where` leaves nothing to choose", constant_tests[-1].span, "Loosen it."
            )
        if len(self.tuples) > limits.JOINT_VALUES:
            raise _too_many_error(variables[-1])
        self.allowed: list[Node] | None = None
        if context_tests := [test for test in constraints if test.reads_any(Reads.CONTEXT)]:
            test = nodes.make("and", *context_tests)
            numbers = range(len(self))
            self.allowed = [self.fix(test, k) for k in budget.paced(numbers, context_tests[0].span)]

    def _set_tuples(self, tuples: list[tuple[Value, ...]]) -> None:
        self.tuples = tuples
        self._numbers: dict[Variable, dict[Any, list[int]]] = {}
        self.grid: dict[Variable, Any] = {
            variable: _as_array(variable, [t[k] for t in tuples])
            for k, variable in enumerate(self.variables)
        }

    def __len__(self) -> int:
        return len(self.tuples)

    def where(self, test: Node) -> list[int]:
        """Return the numbers of the tuples for which a condition on these variables holds."""
        if test.op == "eq":
            for named, value in (test.args, test.args[::-1]):
                if named.op == "var" and value.constant:
                    return self._numbers_by_value(named.value).get(_key(value.value), [])
        passing = np.flatnonzero(np.broadcast_to(evaluate(test, self.grid), len(self)))
        budget.spend(test.size * len(self) // 5000 + len(passing) // 10, test.span)
        return passing.tolist()

    def _numbers_by_value(self, variable: Variable) -> dict[Any, list[int]]:
        if variable not in self._numbers:
            by_value = self._numbers[variable] = {}
            place = self.variables.index(variable)
            for number, values in enumerate(self.tuples):
                by_value.setdefault(_key(values[place]), []).append(number)
        return self._numbers[variable]

    def fix(self, node: Node, number: int) -> Node:
        """Return `node` with the values of one tuple in place of the variables."""
        values = dict(zip(self.variables, self.tuples[number], strict=True))
        return nodes.substitute(node, values, FINITE)


def _key(value: Value) -> Any:
    """Return a dictionary key for a value. A fraction's own hash is slow."""
    return value.as_integer_ratio() if type(value) is Fraction else value


def _too_many_error(last: Variable) -> SpecError:
    return SpecError(
        f"the finite variables up to '{last.name}' have more than "
        f"{limits.JOINT_VALUES:,} joint values, which is the limit",
        last.span,
        "Use coarser sets, or make some of them intervals.",
    )


def _candidates(variables: list[Variable], tests: list[Node]) -> list[tuple[Value, ...]]:
    """Return tuples that include all those that pass the `tests`.

    A small product of domains is listed whole. Otherwise the tuples grow by a variable at a time,
    and interval arithmetic prunes each prefix that no completion can make pass.
    """
    domains = [v.values or () for v in variables]
    span = variables[-1].span if variables else None
    if (size := math.prod(map(len, domains))) <= limits.JOINT_VALUES:
        budget.spend(size * len(variables) // 4, span)
        return list(itertools.product(*domains))
    # For each variable so far, a row with the index of its value in each surviving prefix.
    places = np.zeros((0, 1), np.int32)
    reads = {t: set(nodes.variables(t)) for t in tests}
    for count, (variable, domain) in enumerate(zip(variables, domains, strict=True), 1):
        size = places.shape[1] * len(domain)
        if size * count > limits.SEARCHED_VALUES:
            raise _too_many_error(variable)
        newest = np.tile(np.arange(len(domain), dtype=np.int32), places.shape[1])
        places = np.vstack([places.repeat(len(domain), axis=1), newest])
        if new_tests := [test for test in tests if variable in reads[test]]:
            known = {
                v: _as_array(v, v.values or ())[at]
                for v, at in zip(variables, places, strict=False)
            }
            ranges = Ranges({v: (x, x) for v, x in known.items()})
            for test in new_tests:
                passes = evaluate(test, known) if reads[test] <= known.keys() else ranges(test)[1]
                budget.spend(test.size * size // 5000, test.span)
                newest = np.where(passes > 0, newest, -1)
            places = places[:, newest >= 0]
        may_shrink = any(not read.isdisjoint(variables[count:]) for read in reads.values())
        if places.shape[1] > limits.JOINT_VALUES and not may_shrink:
            raise _too_many_error(variable)
    budget.spend(places.size // 4, span)
    return [tuple(map(getitem, domains, at)) for at in places.T.tolist()]


def _as_array(variable: Variable, values: Sequence[Value]) -> np.ndarray:
    return np.array(values, object if variable.kind is Kind.TEXT else float)


def is_on_reals(test: Node) -> bool:
    """Whether a condition reads a move that can vary continuously."""
    return any(v.sort & Reads.CONTINUOUS and not v.values for v in nodes.variables(test))


def shape_in(node: Node, player: Reads, ranges: Ranges) -> Curvature:
    """Return the curvature that an expression is proved to have in one player's move."""
    return curvature(node, lambda part: part.reads_any(player), ranges)


def curved_part(source: Node, factor: Node, player: Reads, ranges: Ranges) -> Node:
    """Return the subexpression of `source` to underline for a `factor` of the wrong curvature.

    It is the factor itself if `source` has it, or else a product that may have expanded to it.
    """
    read = set(nodes.variables(factor))
    bent = [
        part
        for part in nodes.subexpressions(source)
        if part.span
        and part.reads_any(player)
        and shape_in(part, player, ranges) != Curvature.AFFINE
    ]
    itself = (part for part in bent if factor in (part, nodes.scaled(-1, part)))
    products = (p for p in bent if p.op in ("mul", "pow") and read & set(nodes.variables(p)))
    return next(itertools.chain(itself, products, bent), factor)


def excess(test: Node) -> Node:
    """Return `left - right` for a comparison."""
    left, right = test.args
    return nodes.minus(left, right)


def convex_constraints(tests: Sequence[Node], player: Reads, ranges: Ranges) -> list[Node]:
    """Return the `tests`, after checking that each describes a closed convex set."""
    for test in tests:
        if test.op == "lt":
            raise SpecError(
                "a continuous set must include its edge", test.span, "Use `<=` or `>=`."
            )
        needed = {"le": Curvature.CONVEX, "eq": Curvature.AFFINE}.get(test.op)
        if needed is None or needed not in shape_in(excess(test), player, ranges):
            raise SpecError(
                "this could not be proved to describe a convex set",
                test.span,
                "Write `convex <= concave` or `affine == affine`, joined by `and`; or use a grid.",
            )
    return list(tests)


def grid_advice(variable: Variable) -> str:
    """Return the advice to make a variable finite, since a finite one may enter a loss anyhow."""
    name = variable.name.partition("[")[0]
    if variable.simplex:
        return f"Declare `{name}` over a finite set; a lottery over that set is a simplex too."
    return f"Make `{name}` a grid, as in `grid({label(variable.low)}, {label(variable.high)}, 20)`."


def simplices(variables: Sequence[Variable]) -> list[list[int]]:
    """Return, for each simplex, the indices of its entries in `variables`."""
    places: dict[str, list[int]] = {}
    for place, variable in enumerate(variables):
        if variable.simplex:
            places.setdefault(variable.simplex, []).append(place)
    return list(places.values())
