"""Provers that guess the learner's best response to an announced outcome, and so need no search.

- `by_the_mean` plays the outcome's mean, as a calibrated forecaster would.
- `stage_by_stage` chooses several actions one after another.
- `by_regret` plays the action of least expected cost.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from omm_dsl.analysis.envelope import Region
from omm_dsl.analysis.question import Question
from omm_dsl.analysis.substitution import Substitution
from omm_dsl.compiler.elements import Elements
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable, make
from omm_dsl.compiler.expressions.ranges import Curvature, Ranges
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.compiler.lowering.form import Subgame
from omm_dsl.compiler.lowering.joint import is_on_reals, shape_in, simplices
from omm_dsl.compiler.lowering.layout import Line
from omm_dsl.compiler.lowering.polynomial import Expander, NotFinite
from omm_dsl.compiler.passes import (
    blank_response,
    declarations,
    elements_of,
    joint_form_of,
    obvious_responses,
    with_responses,
)
from omm_dsl.errors import OmmError, SpecError
from omm_dsl.language import tree

# The most joint values of the earlier actions that a stage is analysed at, one by one.
MOST_EARLIER_VALUES = 100
# Each analysis of a stage gets the question's budget divided by this.
STAGE_DIVISOR = 40
# The most linear programs that `offsets_among` solves.
MOST_PROGRAMS = 1_500
# Points are neighbours within this many times the largest distance from a point to its nearest.
REACH = 1.5
# The statuses of scipy's `linprog`.
OPTIMAL = 0
INFEASIBLE = 2
# An action's cost as the terms of a polynomial, so that equal costs compare equal.
Cost = frozenset[object]
# For each action, a lower and an upper bound on the value played less the mean.
Offsets = dict[Variable, tuple[float, float]]


def by_a_lottery_with_the_mean(question: Question) -> float:
    """Play a mixed strategy whose mean is the outcome's, if the losses are affine in the action."""
    subgame = question.subgame
    for _, instance, _ in subgame.layout.lines:
        is_affine = shape_in(instance.value, Reads.ACTION, subgame.ranges) is Curvature.AFFINE
        if not is_affine or instance.gate.reads_any(Reads.ACTION):
            return math.inf
    if subgame.action_constraints or not subgame.is_whole_spec:
        return math.inf
    return by_the_mean(question, mixes=True)


def by_the_mean(question: Question, mixes: bool = False) -> float:
    """Play the mean of an outcome that has the action's shape, or the legal action nearest to it.

    If the learner `mixes`, a finite action may take any value between its least and its greatest.
    """
    if not question.is_undecided:
        return math.inf
    subgame = question.subgame
    program = question.subgame.program
    goal = question.rounding
    for responses in obvious_responses(program):
        try:
            elements = elements_of(with_responses(program, responses))
        except OmmError:
            continue
        substitution = Substitution(elements, Ranges())
        if (offsets := _rounding_offsets(subgame, elements, substitution, mixes)) is None:
            continue
        substitution.move_by({v: ends for v, ends in offsets.items() if any(ends)})
        exact = [v for v in elements.declared(Reads.ACTION) if v not in offsets]
        tests = [test for test in elements.action_constraints if is_on_reals(test)]
        if substitution.is_legal(exact, tests) and (upper := substitution.upper(goal)) <= goal:
            return upper
    return math.inf


def _rounding_offsets(
    subgame: Subgame, elements: Elements, substitution: Substitution, mixes: bool
) -> Offsets | None:
    """Return how far the nearest legal action can be from the mean, or None if that is unknown.

    The entries of a simplex are left out, since they are played as the means themselves.
    """
    actions = elements.declared(Reads.ACTION)
    joint = subgame.actions.joint
    means = {v: substitution.actions[nodes.var(v)] for v in actions}
    if joint.allowed or (elements.action_constraints and not subgame.is_whole_spec):
        return None
    ends = {v: substitution.ends(mean) for v, mean in means.items()}
    domains = {v: replace(v, values=None) if mixes else v for v in actions if not v.simplex}
    offsets = {v: offset_in_domain(domain, *ends[v]) for v, domain in domains.items()}
    finite = [v for v in actions if v.values]
    if not subgame.is_whole_spec or len(joint) == math.prod(len(v.values or ()) for v in finite):
        return offsets
    # A `where` rules out some joint values, so the finite actions are rounded together.
    unknowns = [means[v].value for v in finite if means[v].op == "var"]
    whole_simplices = [
        simplex
        for simplex in simplices(unknowns)
        if len(simplex) == unknowns[simplex[0]].simplex_size
    ]
    if len(set(unknowns)) != len(finite):
        whole_simplices = []
    points = np.column_stack([*joint.grid.values()])
    limits = np.array([ends[v] for v in finite])
    joint_offsets = offsets_among(points, limits, whole_simplices) if len(joint) > 1 else None
    if joint_offsets is None:
        return None
    return offsets | dict(zip(finite, map(tuple, joint_offsets), strict=True))


def stage_by_stage(
    question: Question, upper_of: Callable[[Subgame, VariableValues, int], float]
) -> float:
    """Let each action in turn meet the requirements that read it and no later action.

    It must do so whatever the earlier actions are, so its *stage* is a spec in which those are
    contexts. `upper_of` bounds a stage's AMF value, given some fixed contexts and a budget.
    """
    subgame = question.subgame
    steps = question.steps // STAGE_DIVISOR
    actions = declarations(subgame.program, "action")
    if len(actions) < 2 or not (question.is_undecided and subgame.is_whole_spec):
        return math.inf
    place = {v: k for k, s in enumerate(actions) for v in subgame.arrays[s.name].variables}
    stage_of = {}
    for statement in subgame.statements:
        roots = (node for each in statement.instances for node in (each.gate, each.value))
        read = nodes.variables(*roots)
        stage_of[statement.name] = max((place.get(v, 0) for v in read), default=0)
    if len(set(stage_of.values())) < len(actions):
        return math.inf
    upper = 0.0
    try:
        for stage, action in enumerate(actions):
            names = {name for name in stage_of if stage_of[name] == stage}
            stage_form = joint_form_of(_stage_program(subgame.program, action, names))
            earlier = [v for s in actions[:stage] for v in stage_form.arrays[s.name].variables]
            constrained = nodes.variables(*stage_form.action_constraints)
            is_limited = not set(earlier).isdisjoint(constrained)
            for fixed in _earlier_values(earlier):
                # The analysis skips contexts that leave no legal action. An earlier action that
                # leaves none must not be skipped, since the learner might choose it.
                if is_limited and not _has_a_sure_action(stage_form, Region(fixed)):
                    return math.inf
                upper = max(upper, upper_of(stage_form, fixed, steps))
                if upper > question.precision:
                    return math.inf
    except OmmError:
        return math.inf
    return upper


def _stage_program(
    program: tree.Program, action: tree.Declaration, names: set[str]
) -> tree.Program:
    """Return the spec of one action and the named requirements. Other actions become contexts."""

    def kept() -> Iterator[tree.Statement]:
        for statement in program.statements:
            if (
                isinstance(statement, tree.Declaration)
                and statement.role == "action"
                and statement is not action
            ):
                indices = blank_response(program, statement).indices
                unit = tree.Brackets((tree.Number(nodes.ZERO.value), tree.Number(nodes.ONE.value)))
                domain = unit if len(indices) > len(statement.indices) else statement.domain
                yield tree.Declaration(statement.name, "context", indices, domain)
            elif (
                not isinstance(statement, tree.Average | tree.Emit | tree.Prefer)
                or statement.name in names
            ):
                yield statement

    return replace(program, statements=tuple(kept()))


def _has_a_sure_action(subgame: Subgame, region: Region) -> bool:
    """Whether some one action provably passes its `where` in all of a region."""
    actions = subgame.actions
    if actions.finite_count:
        return bool(region.surely_hold(actions.joint.allowed, actions.finite_count).any())
    ends = np.array([(v.low, v.high) for v in actions.continuous], float).T
    for point in np.eye(ends.shape[1]) if actions.simplices else ends:
        at_point = Region(region.fixed | dict(zip(actions.continuous, point.tolist(), strict=True)))
        if len(actions.simplices) < 2 and at_point.surely_hold(actions.constraints, 0).all():
            return True
    return False


def _earlier_values(earlier: list[Variable]) -> Iterator[VariableValues]:
    """Yield each joint value of the earlier finite actions, or just {} if they are too many."""
    finite = [v for v in earlier if v.values]
    domains = [v.column.values or () for v in finite]
    if math.prod(map(len, domains)) > MOST_EARLIER_VALUES:
        finite = []
        domains = []
    return (dict(zip(finite, values, strict=True)) for values in itertools.product(*domains))


def offset_in_domain(variable: Variable, low: float, high: float) -> tuple[float, float]:
    """Return bounds on `nearest - mean`, for a mean from `low` to `high`.

    `nearest` is the value in the variable's domain that is nearest to the mean.
    """
    members = np.sort(variable.column.values or [0.0])
    half_gap = float(np.diff(members).max(initial=0.0)) / 2
    return min(variable.column.high - high, -half_gap), max(variable.column.low - low, half_gap)


def offsets_among(
    points: np.ndarray, ends: np.ndarray, simplices: Sequence[Sequence[int]]
) -> np.ndarray | None:
    """Return bounds on each entry of `nearest - mean`, where `nearest` is a row of `points`.

    Each entry of the mean lies between its `ends`, and those in each of the `simplices` sum to 1.
    The means that are nearest to a point form its Voronoi cell. Each bound over a cell is a linear
    program, and cells of the same shape share it. Return None if the programs are too many or fail.
    """
    from scipy.optimize import linprog
    from scipy.spatial import KDTree

    index = KDTree(points)
    low, high = ends.T
    spacing = index.query(points, 2)[0][:, 1].max()
    indicators = [np.isin(np.arange(len(ends)), simplex) for simplex in simplices]
    in_simplex = np.array(indicators).reshape(-1, len(ends))
    cells = {}
    neighbourhoods = index.query_ball_point(points, REACH * spacing)
    for point, neighbours in zip(points, neighbourhoods, strict=True):
        # A bound that is far away is left out, which can only widen the cell.
        limits = np.array([low - point, high - point])
        limits = np.where(limits * [[-1], [1]] < spacing / 2, limits, [[-np.inf], [np.inf]])
        cell = points[np.sort(neighbours)] - point, limits, 1 - in_simplex @ point
        cells[tuple((part.round(12) + 0.0).tobytes() for part in cell)] = cell
        if 2 * len(cells) * len(ends) > MOST_PROGRAMS:
            return None
    offsets = np.zeros((len(ends), 2))
    for to_neighbours, limits, totals in cells.values():
        halfway = (to_neighbours**2).sum(axis=1) / 2
        for k, side in np.ndindex(offsets.shape):
            sign = 2 * side - 1
            best = linprog(
                sign * np.eye(len(ends))[k], to_neighbours, halfway, in_simplex, totals, limits.T
            )
            if best.status == OPTIMAL:
                offsets[k, side] = max(offsets[k, side], -best.fun)
            elif best.status != INFEASIBLE:
                return None
    return offsets * [-1, 1]


def by_regret(question: Question) -> float:
    """Play the action of least expected cost, if every line is a regret."""
    return 0.0 if is_regret(question.subgame) else math.inf


def is_regret(subgame: Subgame) -> bool:
    """Whether every line is `gate * (c(a) - c(b))` for one cost `c`, less its tolerance.

    Here `a` is the action played and `b` is a *rival*. The gates must not read the outcome, and
    `b` must be playable whenever its line is open. Then the action of least expected cost leaves
    no line above 0.
    """
    if any(line.instance.gate.reads_any(Reads.OUTCOME) for line in subgame.layout.lines):
        return False
    try:
        if subgame.actions.is_lottery or subgame.actions.is_one_simplex:
            checker = _RegretChecker(subgame)
            return checker.is_regret(rewards=False) or checker.is_regret(rewards=True)
        return _is_regret_in_a_box(subgame, rewards=False) or _is_regret_in_a_box(
            subgame, rewards=True
        )
    except (NotFinite, SpecError):
        return False


def _is_regret_in_a_box(subgame: Subgame, rewards: bool) -> bool:
    """`is_regret` for actions in intervals, where each rival is a legal function of the context."""
    sides = [_sides(line, rewards) for line in subgame.layout.lines]
    if subgame.actions.finite_count or subgame.actions.constraints or subgame.actions.simplices:
        return False
    for learner_cost, rival_cost in sides:
        rival: dict[Variable, Node] = {}
        if learner_cost != sides[0][0] or not _matches(learner_cost, rival_cost, rival):
            return False
        for action, played in rival.items():
            low, high = subgame.ranges(played)
            is_inside = float(action.low) <= low <= high <= float(action.high)
            if not (played.reads_only(Reads.CONTEXT) and is_inside):
                return False
    return True


def _matches(learner_cost: Node, rival_cost: Node, rival: dict[Variable, Node]) -> bool:
    """Whether `rival_cost` is `learner_cost` with an expression in place of each action.

    Those expressions are added to `rival`.
    """
    if not learner_cost.reads_any(Reads.ACTION):
        return learner_cost == rival_cost
    if learner_cost.op == "var":
        return rival.setdefault(learner_cost.value, rival_cost) == rival_cost
    if (learner_cost.op, learner_cost.value) != (rival_cost.op, rival_cost.value):
        return False
    if len(learner_cost.args) != len(rival_cost.args):
        return False
    pairs = zip(learner_cost.args, rival_cost.args, strict=True)
    return all(_matches(learner_arg, rival_arg, rival) for learner_arg, rival_arg in pairs)


class _RegretChecker:
    """Checks `is_regret` for finite actions, or for one simplex, whose corners are the actions."""

    def __init__(self, subgame: Subgame) -> None:
        self._subgame = subgame
        self._expand = Expander()
        self._count = subgame.actions.finite_count or len(subgame.actions.continuous)
        self._costs: dict[tuple[Node, int], Cost] = {}

    def _cost(self, node: Node, action: int) -> Cost:
        """Return an expression at one pure action, multiplied out."""
        action = action if node.reads_any(Reads.ACTION) else 0
        if (node, action) not in self._costs:
            space = self._subgame.actions
            corner = {variable: int(k == action) for k, variable in enumerate(space.continuous)}
            if corner:
                at_action = nodes.substitute(node, corner, Reads.ACTION)
            else:
                at_action = space.joint.fix(node, action)
            self._expand.terms.begin()
            self._costs[node, action] = frozenset(self._expand(at_action).items())
        return self._costs[node, action]

    def is_regret(self, rewards: bool) -> bool:
        """Whether all lines give each action the same cost, and each rival's is a legal action's.

        See `_sides` for `rewards`.
        """
        subgame = self._subgame
        cost_of: dict[int, Cost] = {}
        # The learner's costs, with their gates, that are already entered in `cost_of`.
        entered = set[tuple[Node, Node]]()
        rivals = []
        for line in subgame.layout.lines:
            learner_cost, rival_cost = _sides(line, rewards)
            if not subgame.actions.is_lottery:
                # A curved cost is not determined by its corners, so all lines must have the same.
                is_different = any(learner_cost != other for other, _ in entered)
                if is_different or rival_cost.reads_any(Reads.ACTION):
                    return False
            support = (
                subgame.support(line.instance)
                if subgame.actions.finite_count
                else range(self._count)
            )
            if (learner_cost, line.instance.gate) not in entered:
                entered.add((learner_cost, line.instance.gate))
                for action in support:
                    cost = self._cost(learner_cost, action)
                    if cost_of.setdefault(action, cost) != cost:
                        return False
            # In swap regret the rival depends on the action. Otherwise any one action will do.
            swapped = support if rival_cost.reads_any(Reads.ACTION) else support[:1]
            rivals += [(line, self._cost(rival_cost, action)) for action in swapped]
        # An action that passes no gate can still be a rival, if a formula gives its cost.
        formula = next((node for node, _ in entered if node.reads_any(Reads.ACTION)), None)
        if formula is not None:
            for action in range(self._count):
                if action not in cost_of:
                    cost_of[action] = self._cost(formula, action)
        actions_with: dict[Cost, list[int]] = {}
        for action, cost in cost_of.items():
            actions_with.setdefault(cost, []).append(action)
        return all(
            any(self._is_playable(action, line) for action in actions_with.get(cost, ()))
            for line, cost in rivals
        )

    def _is_playable(self, action: int, line: Line) -> bool:
        """Whether a line's `when` includes every condition under which an action is allowed."""
        allowed = self._subgame.actions.joint.allowed
        given = {*nodes.conjuncts(line.instance.condition), *nodes.conjuncts(line.instance.gate)}
        return not allowed or given.issuperset(nodes.conjuncts(allowed[action]))


def _sides(line: Line, rewards: bool) -> tuple[Node, Node]:
    """Return the learner's cost and the rival's, whose difference is the line's value.

    The learner's cost is the sum of the positive terms. If the line is written in `rewards`, as
    `r(b) - r(a)`, it is the sum of the negative terms.
    """
    terms = list(nodes.summands(line.instance.value, line.sign))

    def side(sign: int) -> Node:
        kept = [nodes.scaled(sign * c, term) for c, term in terms if (c * sign > 0) != rewards]
        return make("add", *kept)

    return side(1), side(-1)
