"""Upper bounds on an expression, by algebra: cancel, complete squares, use facts, split cases.

Every variable counts as a context here. A *fact* is an expression that is known not to be negative.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import reduce

from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable, const, make
from omm_dsl.compiler.expressions.ranges import Ranges, may_be_blank, times
from omm_dsl.compiler.lowering.polynomial import Expander, Polynomial, scale, total
from omm_dsl.tables.columns import Kind

# How many terms may be handled for one expression, and how many facts may be combined.
MOST_WORK, MOST_FACTS = 300_000, 4
Case = tuple[Node, list[Node]]


class Bounder:
    """It splits cases only on what reads one of the `unknowns`."""

    def __init__(self, ranges: Ranges, unknowns: set[Variable]) -> None:
        self._ranges, self._unknowns, self._expander = ranges, unknowns, Expander()
        self._fractions: dict[Node, Node] = {}
        self._work = 0
        # The ends of the atoms that the facts of the case at hand confine.
        self._confined: dict[int, tuple[float, float]] = {}

    def most(self, node: Node, gate: Node, facts: Sequence[Node], goal: float) -> float:
        """A bound that holds wherever `gate` does. It stops trying once it reaches `goal`."""
        self._work = 0
        return self._by_cases(node, gate, list(facts), goal)

    def _by_cases(self, node: Node, gate: Node, facts: list[Node], goal: float) -> float:
        if gate == nodes.FALSE:
            return -math.inf
        bound = self._with_facts(node, [*facts, *facts_of(gate)], goal)
        if bound <= goal:
            return bound
        splittable = (part for part in nodes.descend(gate, node) if self._can_split(part))
        if (part := next(splittable, None)) is None:
            return bound
        worst = -math.inf
        for value, more in _cases(part):
            if worst > goal or self._work > MOST_WORK:
                return bound
            if all(self._ranges(fact)[1] >= 0 for fact in more):
                own, test, *known = (nodes.replaced(x, {part: value}) for x in (node, gate, *facts))
                worst = max(worst, self._by_cases(own, test, known + more, goal))
        return min(bound, worst)

    def _can_split(self, node: Node) -> bool:
        is_piecewise = node.op in ("argmax", "max", "min", "abs", "lt", "le")
        reads = is_piecewise and not self._unknowns.isdisjoint(nodes.variables(node))
        return reads and not may_be_blank(node)

    def _with_facts(self, node: Node, facts: list[Node], goal: float) -> float:
        """Add multiples of facts that cancel a term, for as long as that helps."""
        polynomial = self._expand(node)
        self._confined = {}
        if (bound := self._bound(polynomial, goal)) <= goal:
            return bound
        known = [self._expand(fact) for fact in facts]
        for fact in known:
            self._confine(fact)
        bound = self._bound(polynomial, goal)
        for _ in range(MOST_FACTS):
            best = polynomial
            for trial in _with_one_more(polynomial, known):
                if bound <= goal or self._work > MOST_WORK:
                    return bound
                if (found := self._bound(trial, goal)) < bound:
                    best, bound = trial, found
            if best is polynomial:
                break
            polynomial = best
        return bound

    def _confine(self, fact: Polynomial) -> None:
        """A fact that is linear in one atom moves an end of that atom."""
        moving = [monomial for monomial in fact if monomial]
        if len(moving) == 1 and len(moving[0]) == 1:
            slope, (low, high) = fact[moving[0]], self._ends(moving[0][0])
            root = float(-fact.get((), 0) / slope)
            ends = (max(low, root), high) if slope > 0 else (low, min(high, root))
            self._confined[moving[0][0]] = ends if ends[0] <= ends[1] else (low, high)

    def _ends(self, atom: int) -> tuple[float, float]:
        return self._confined.get(atom) or self._ranges(self._expander.atoms[atom])

    def _expand(self, node: Node) -> Polynomial:
        """A `floor` is its argument less an unknown fraction."""
        stand_ins: dict[Node, Node] = {}
        for part in nodes.descend(node):
            if part.op in ("floor", "snap"):
                stand_ins[part] = nodes.replaced(part.args[0], stand_ins)
            if part.op == "floor":
                fraction = Variable("", "", Reads.CONTEXT, Kind.NUMBER, 0, 1)
                fraction_of_it = self._fractions.setdefault(part, nodes.var(fraction))
                stand_ins[part] = nodes.minus(stand_ins[part], fraction_of_it)
        self._work += node.size
        self._expander.begin()
        return self._expander(nodes.replaced(node, stand_ins) if stand_ins else node)

    def _bound(self, polynomial: Polynomial, goal: float) -> float:
        bound = self._by_intervals(polynomial)
        if bound > goal:
            bound = min(bound, self._by_intervals(self._without_squares(polynomial)))
        return bound

    def _by_intervals(self, polynomial: Polynomial) -> float:
        self._work += len(polynomial)
        atoms, most = self._expander.atoms, 0.0
        on_simplex: dict[tuple[str, int], list[float]] = defaultdict(list)
        # A parabola that opens upwards is highest at an end.
        bowls = {m[0] for m, c in polynomial.items() if len(m) == 2 and m[0] == m[1] and c > 0}
        for z in bowls:
            a, b = float(polynomial[z, z]), float(polynomial.get((z,), 0))
            most += max(x * (a * x + b) for x in self._ends(z))
        for monomial, coefficient in polynomial.items():
            if 0 < len(monomial) <= 2 and monomial[0] == monomial[-1] and monomial[0] in bowls:
                continue
            alone = atoms[monomial[0]] if len(monomial) == 1 else nodes.ZERO
            if alone.op == "var" and alone.value.simplex:
                on_simplex[alone.value.simplex, alone.value.simplex_size].append(float(coefficient))
                continue
            powers = (
                self._ends(k) if n == 1 else self._ranges(make("pow", atoms[k], const(n)))
                for k, n in Counter(monomial).items()
            )
            most += reduce(times, powers, (float(coefficient),) * 2)[1]
        for (_, size), slopes in on_simplex.items():
            most += max(slopes + [0.0] * (len(slopes) < size))
        return float(most) if most == most else math.inf

    def _without_squares(self, polynomial: Polynomial) -> Polynomial:
        """Maximise out each atom in which it is a parabola that opens downwards.

        The most of `-a z^2 + b z` is `b^2 / (4 a)`, whatever `b` depends on.
        """
        squares = [m[0] for m, c in polynomial.items() if len(m) == 2 and m[0] == m[1] and c < 0]
        for z in sorted(squares, key=lambda z: polynomial[z, z]):
            a = -polynomial.get((z, z), Fraction(0))
            own = {m: c for m, c in polynomial.items() if z in m and m != (z, z)}
            self._work += len(polynomial) // 10 + len(own) ** 2
            if a <= 0 or any(m.count(z) > 1 for m in own) or self._work > MOST_WORK:
                continue
            b = {tuple(k for k in m if k != z): c for m, c in own.items()}
            peak = ({tuple(sorted(m + n)): b[m] * b[n] / (4 * a)} for m in b for n in b)
            polynomial = total([{m: c for m, c in polynomial.items() if z not in m}, *peak])
        return polynomial


def _with_one_more(polynomial: Polynomial, facts: list[Polynomial]) -> Iterator[Polynomial]:
    for fact in facts:
        multiples = {-polynomial[m] / c: None for m, c in fact.items() if m and m in polynomial}
        yield from (total([polynomial, scale(fact, k)]) for k in multiples if k > 0)


def _cases(node: Node) -> list[Case]:
    """Each value that a piecewise expression can have, with what is then known."""
    args = node.args
    if node.op in ("lt", "le"):
        gap = nodes.minus(args[1], args[0])
        return [(nodes.TRUE, [gap]), (nodes.FALSE, [nodes.scaled(-1, gap)])]
    options = [args[0], nodes.scaled(-1, args[0])] if node.op == "abs" else args
    sign = -1 if node.op == "min" else 1
    return [
        (
            const(place) if node.op == "argmax" else chosen,
            [nodes.scaled(sign, nodes.minus(chosen, x)) for x in options if x is not chosen],
        )
        for place, chosen in enumerate(options)
    ]


def facts_of(condition: Node) -> list[Node]:
    """What follows from the comparisons of numbers in a conjunction."""
    facts = []
    for test in nodes.conjuncts(condition):
        if test.op not in ("lt", "le", "eq") or test.args[0].kind is Kind.TEXT:
            continue
        left, right = test.args
        facts.append(nodes.minus(right, left))
        if test.op == "eq":
            facts.append(nodes.minus(left, right))
        for bucket, number in (test.args, test.args[::-1]):
            if test.op == "eq" and bucket.op == "bucket":
                past_the_edge = nodes.minus(make("mul", *bucket.args), number)
                facts += [past_the_edge, nodes.minus(nodes.ONE, past_the_edge)]
    return facts
