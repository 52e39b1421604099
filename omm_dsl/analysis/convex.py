"""Upper bounds on the AMF value for requirements with convex atoms.

An atom is a `norm` or a `max` of means: the largest inner product of its arguments with a *point*
of the unit ball or of the simplex. `at_corners` and `term_by_term` give linear specs that ask at
least as much, for the other provers. `by_linear_regret` is a direct proof.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache

import numpy as np

from omm_dsl.analysis.question import Question
from omm_dsl.compiler.elements import Atom, Instance
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable, const, make
from omm_dsl.compiler.lowering.form import Subgame
from omm_dsl.compiler.lowering.joint import excess
from omm_dsl.compiler.lowering.polynomial import Expander, NotFinite
from omm_dsl.compiler.passes import with_statements
from omm_dsl.errors import SpecError

# The most corners for `at_corners`, and for `term_by_term`.
MOST_CORNERS = 2_000
MOST_TERMS = 20_000
# By dimension, the number of corners of a polytope that is_regret a ball closely.
FINE_CORNERS = {2: 48, 3: 200}
# The compiler computes exactly, so those corners are rounded to fractions with this denominator.
DENOMINATOR = 10_000
# A rival sets each of some actions to `factor * entry`, where the entry is one of an atom's point.
# This has the atom, the entry and the factor for each. The other actions are 0.
Rival = dict[Variable, tuple[Atom, Variable, Fraction]]


def at_corners(subgame: Subgame, is_fine: bool = False) -> Subgame | None:
    """Return the spec with a linear requirement for each corner of its atoms' sets.

    A simplex is its corners' hull, so that is exact for a `max`. A ball is replaced with the box
    around it, which asks for more. If `is_fine`, a ball of 2 or 3 dimensions is replaced with a
    polytope that fits closely. Return None if the corners are too many.
    """
    instances = [line.instance for line in subgame.layout.lines]
    counts = (math.prod(_count_corners(atom, is_fine) for atom in each.atoms) for each in instances)
    if sum(counts) > MOST_CORNERS:
        return None

    def linear(instance: Instance) -> Iterator[Instance]:
        gated = (
            [make("mul", atom.when, corner) for corner in _corners(atom, is_fine)]
            for atom in instance.atoms
        )
        for corners in itertools.product(*gated):
            terms = (nodes.scaled(instance.signs[0], corner) for corner in corners)
            yield replace(instance, value=make("add", instance.affine, *terms), atoms=())

    return _rewritten(subgame, {each: list(linear(each)) for each in instances if each.atoms})


def term_by_term(subgame: Subgame) -> Subgame | None:
    """Return the spec in which each atom must be at most 0 by itself, as must the affine part.

    That asks for more. It turns swap regret into internal regret. Return None if it is too large.
    """
    instances = [line.instance for line in subgame.layout.lines]
    if sum(_count_corners(atom) for each in instances for atom in each.atoms) > MOST_TERMS:
        return None

    def linear(instance: Instance) -> Iterator[Instance]:
        bare = replace(instance, atoms=())
        rest = nodes.scaled(instance.signs[0], instance.affine)
        if not (rest.constant and rest.value <= instance.tolerance):
            yield replace(bare, value=instance.affine)
        for atom in instance.atoms:
            gate = make("and", instance.gate, atom.when)
            for corner in _corners(atom):
                yield replace(bare, gate=gate, value=corner, relation="<=", tolerance=Fraction(0))

    return _rewritten(subgame, {each: list(linear(each)) for each in instances if each.atoms})


def has_a_closer_fit(atom: Atom) -> bool:
    """Whether an atom's set is a ball, around which a polytope is known that beats the box."""
    return atom.function == "norm" and len(atom.arguments) in FINE_CORNERS


def _count_corners(atom: Atom, is_fine: bool = False) -> int:
    if is_fine and has_a_closer_fit(atom):
        return FINE_CORNERS[len(atom.arguments)]
    return len(atom.arguments) if atom.function == "max" else 2 ** len(atom.arguments)


def _corners(atom: Atom, is_fine: bool = False) -> list[Node]:
    """Return the inner product of an atom's arguments with each corner that `at_corners` uses."""
    if atom.function == "max":
        return list(atom.arguments)
    corners: Iterable[Sequence[Fraction | int]]
    if is_fine and has_a_closer_fit(atom):
        corners = polytope_around_ball(len(atom.arguments))
    else:
        corners = itertools.product((1, -1), repeat=len(atom.arguments))
    return [make("add", *map(nodes.scaled, corner, atom.arguments)) for corner in corners]


@cache
def polytope_around_ball(dimensions: int) -> list[list[Fraction]]:
    """Return the corners of a polytope that holds the unit ball, in 2 or 3 `dimensions`."""
    from scipy.spatial import ConvexHull

    steps = np.arange(FINE_CORNERS[dimensions])
    if dimensions == 2:
        angles = 2 * np.pi * steps / len(steps)
        points = np.column_stack([np.cos(angles), np.sin(angles)])
    else:
        # Fibonacci's spiral spreads points evenly over the sphere.
        angles = np.pi * (3 - np.sqrt(5)) * steps
        heights = (2 * steps + 1) / len(steps) - 1
        radii = np.sqrt(1 - heights**2)
        points = np.column_stack([radii * np.cos(angles), radii * np.sin(angles), heights])
    nearest_face = -ConvexHull(points).equations[:, -1].max()
    # Rounding moves each corner by less than the margin that is added here.
    scaled = np.rint(points * (DENOMINATOR + 1) / nearest_face).astype(int)
    return [[Fraction(x, DENOMINATOR) for x in corner] for corner in scaled.tolist()]


def _rewritten(subgame: Subgame, changes: dict[Instance, list[Instance]]) -> Subgame | None:
    """Return the subgame with some instances replaced, or None if that does not compile."""
    statements = []
    for statement in subgame.statements:
        instances = (new for old in statement.instances for new in changes.get(old, [old]))
        statements.append(replace(statement, instances=tuple(instances)))
    try:
        return with_statements(subgame, statements)
    except SpecError:
        return None


def by_linear_regret(question: Question) -> float:
    """Play the action of least expected cost, if every requirement is a regret to some actions.

    A requirement must have the affine part `<w, g>`, for the action `w` and one cost vector `g`.
    Each argument of its atoms must be a multiple of an entry of `g`. At a point `u` its loss is
    `<w - rival(u), g>`. That is a regret, if the rival is a legal action for every `u`.
    """
    subgame = question.subgame
    if subgame.actions.finite_count or subgame.actions.simplices:
        return math.inf
    try:
        checker = _LinearRegretChecker(subgame)
        is_regret = all(checker.is_regret(line.instance) for line in subgame.layout.lines)
    except (NotFinite, SpecError):
        return math.inf
    return 0.0 if is_regret else math.inf


class _LinearRegretChecker:
    """Checks the premises of `by_linear_regret`. The first requirement defines the costs `g`."""

    def __init__(self, subgame: Subgame) -> None:
        self._subgame = subgame
        self._expand = Expander()
        self._actions = subgame.actions.continuous
        affine = self._signed_affine(subgame.layout.lines[0].instance)
        at_zero = self._at_unit_vector(affine, None)
        costs = {w: nodes.minus(self._at_unit_vector(affine, w), at_zero) for w in self._actions}
        # `<w, g>`, and each entry of `g` multiplied out.
        self._learner_cost = make("add", *(make("mul", nodes.var(w), g) for w, g in costs.items()))
        self._cost_polynomials = {w: self._polynomial(g) for w, g in costs.items()}

    def _polynomial(self, node: Node) -> dict[tuple[int, ...], Fraction]:
        self._expand.terms.begin()
        return self._expand(node)

    def _signed_affine(self, instance: Instance) -> Node:
        """Return an instance's loss without its atoms."""
        loss = nodes.scaled(instance.signs[0], instance.affine)
        return nodes.minus(loss, const(instance.tolerance))

    def _at_unit_vector(self, node: Node, unit: Variable | None) -> Node:
        """Return an expression with the action `unit` set to 1, and all the others to 0."""
        values = {w: Fraction(w is unit) for w in self._actions}
        return nodes.substitute(node, values, Reads.ACTION)

    def is_regret(self, instance: Instance) -> bool:
        """Whether an instance is a regret to legal actions, less some constant."""
        if not instance.atoms or instance.gate.reads_any(Reads.ACTION | Reads.OUTCOME):
            return False
        rest = self._polynomial(nodes.minus(self._signed_affine(instance), self._learner_cost))
        if rest.keys() - {()} or rest.get((), 0) > 0:
            return False
        rival: Rival = {}
        for atom in instance.atoms:
            for entry, argument in zip(atom.point, atom.arguments, strict=True):
                match = self._match_cost(argument, rival)
                if match is None:
                    return False
                action, factor = match
                rival[action] = atom, entry, -factor
        return self._is_legal(rival)

    def _match_cost(
        self, argument: Node, taken: Container[Variable]
    ) -> tuple[Variable, Fraction] | None:
        """Return an action that is not `taken` and a factor, with `argument = factor * cost`."""
        terms = self._polynomial(argument)
        for action, cost in self._cost_polynomials.items():
            if action not in taken and terms and cost.keys() == terms.keys():
                ratios = {terms[monomial] / cost[monomial] for monomial in terms}
                if len(ratios) == 1:
                    return action, ratios.pop()
        return None

    def _is_legal(self, rival: Rival) -> bool:
        """Whether a rival is a legal action at every point."""
        ranges = self._subgame.ranges
        played = {nodes.var(w): nodes.ZERO for w in self._actions}
        played |= {nodes.var(w): nodes.scaled(c, nodes.var(u)) for w, (_, u, c) in rival.items()}
        for action in self._actions:
            low, high = ranges(played[nodes.var(action)])
            if not float(action.low) <= low <= high <= float(action.high):
                return False
        for test in self._subgame.action_constraints:
            if test.op != "le":
                return False
            stand_ins = dict(played)
            for part in nodes.subexpressions(test):
                settings = [rival.get(x.value) if x.op == "var" else None for x in part.args]
                set_by_rival = [owner for owner in settings if owner]
                is_norm_of_entries = part.op == "norm" and len(set(set_by_rival)) == len(part.args)
                # Distinct entries of one point have a norm of at most 1.
                if is_norm_of_entries and len({atom for atom, _, _ in set_by_rival}) == 1:
                    most = max(abs(factor) for _, _, factor in set_by_rival)
                    stand_ins[part] = nodes.var(Variable("", "", Reads.CONTEXT, part.kind, 0, most))
            if not ranges(nodes.replaced(excess(test), stand_ins))[1] <= 0:
                return False
        return True
