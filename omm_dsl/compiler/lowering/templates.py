"""An expression multiplied out once for all the joint actions, where it can be.

That is where the actions enter only as coefficients, as in `(p - y)^2` but not in `y <= p`.
"""

from __future__ import annotations

from collections import defaultdict
from fractions import Fraction
from functools import cached_property

import numpy as np

from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.expressions.ranges import Interval, Ranges
from omm_dsl.compiler.lowering.joint import Joint
from omm_dsl.compiler.lowering.polynomial import (
    Expander,
    Monomial,
    NotFinite,
    Polynomial,
    times_fraction,
)
from omm_dsl.tables.columns import Kind


class NoTemplate(Exception):
    """The expression has to be multiplied out for each action in turn."""


class Template:
    def __init__(self, node: Node, joint: Joint, expand: Expander) -> None:
        continuous = [v for v in nodes.variables(node) if v.sort & Reads.CONTINUOUS]
        # The squares of several continuous variables are arranged by their coefficients.
        if len(continuous) > 1 or node.touches(Reads.CONTINUOUS_ACTION):
            raise NoTemplate
        self._joint, self._stand_ins = joint, dict[Node, Node]()
        self._collect(node)
        self._node = nodes.replaced(node, self._stand_ins)
        self._values = {v: self._listed(part) for part, v in self._stand_ins.items()}
        expand.begin()
        try:
            polynomial = expand(self._node)
        except NotFinite:
            raise NoTemplate from None
        self._terms: dict[Monomial, list[tuple[Fraction, list[list[Fraction]]]]] = defaultdict(list)
        for monomial, coefficient in polynomial.items():
            atoms = {k: expand.atoms[k] for k in monomial}
            rest = tuple(k for k in monomial if atoms[k] not in self._values)
            if not self._values.keys().isdisjoint(nodes.descend(*(atoms[k] for k in rest))):
                raise NoTemplate
            factors = [self._values[atoms[k]] for k in monomial if k not in rest]
            self._terms[rest].append((coefficient, factors))

    def _collect(self, node: Node) -> None:
        """Give a stand-in to each part that reads the finite actions alone."""
        if not node.touches(Reads.FINITE_ACTION) or node in self._stand_ins:
            return
        if node.only(Reads.FINITE_ACTION):
            self._stand_ins[node] = nodes.var(Variable("", "", Reads.CONTEXT, Kind.NUMBER))
            return
        is_power = node.op == "pow" and node.args[1].constant
        is_guarded = node.op == "if" and not node.args[0].touches(Reads.FINITE_ACTION)
        if not (node.op in ("add", "mul") or is_power or is_guarded):
            raise NoTemplate
        for arg in node.args:
            self._collect(arg)

    def _listed(self, part: Node) -> list[Fraction]:
        """Its value at each joint action."""
        joint = self._joint
        if part.op == "var":
            place = joint.variables.index(part.value)
            values = [own[place] for own in joint.tuples]
        elif part.op == "mul" and len(part.args) == 2 and part.args[0] == nodes.MINUS_ONE:
            values = [-value for value in self._listed(part.args[1])]
        else:
            values = [joint.fix(part, number).value for number in range(len(joint))]
        if not all(type(value) is Fraction for value in values):
            raise NoTemplate
        return values  # type: ignore[return-value]

    def at(self, number: int) -> Polynomial:
        """The polynomial for one joint action."""
        found: Polynomial = {}
        for monomial, terms in self._terms.items():
            for coefficient, factors in terms:
                for values in factors:
                    coefficient = times_fraction(coefficient, values[number])
                found[monomial] = (
                    found[monomial] + coefficient if monomial in found else coefficient
                )
        return {monomial: coefficient for monomial, coefficient in found.items() if coefficient}

    def enclose(self, number: int) -> Interval:
        """The range of the expression as it is written, for one joint action."""
        low, high = self._ranges
        return low[number], high[number]

    @cached_property
    def _ranges(self) -> list[list[float]]:
        box = {v.value: (np.array(values, float),) * 2 for v, values in self._values.items()}
        return [np.broadcast_to(end, len(self._joint)).tolist() for end in Ranges(box)(self._node)]
