"""Predict `psi` from the context, so that the learner can optimise an objective against it.

Each feature gets an estimate: one that the spec declares, or else a new one. The estimates are
fitted separately, so they may contradict each other. They are then clipped and scaled towards the
means of one distribution. `spaces.py` defines the mixture, its cases and its runs.
"""

from __future__ import annotations

from collections import defaultdict
from fractions import Fraction

from omm_dsl.base import limits
from omm_dsl.compiler.checking.estimates import make_estimate, refuse_too_many
from omm_dsl.compiler.elements import CheckedEstimate, label
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, const, make
from omm_dsl.compiler.lowering.form import ExploredFeature, Form, Subgame
from omm_dsl.compiler.lowering.spaces import OutcomeSpace
from omm_dsl.errors import SpecError
from omm_dsl.tables.columns import Kind

# A feature of the mixture: its first and last cases, and a power of the scalar outcome.
Run = tuple[int, int, int]
TINY = const(Fraction(1, 10**12))


def predict_outcomes(form: Form) -> None:
    """Set each subgame's `predicted` and `explored`, and add the new estimates to the form."""
    assert form.objective
    predictor = _Predictor(form)
    for subgame in form.subgames:
        used = sorted(set(subgame.pair_outcome.tolist()) - {0})
        if len(used) > limits.ESTIMATES:
            cause = f"this needs more than {limits.ESTIMATES:,} predictions, which is the limit"
            raise SpecError(cause, form.objective.span, "Use coarser sets for the outcomes.")
        outcomes = subgame.outcomes
        predicted = [nodes.ONE] + [nodes.ZERO] * (outcomes.size - 1)
        for place in used:
            predicted[place] = predictor.predicted(subgame, place)
        _reconcile_convex_set(outcomes, predicted, used)
        runs = {run: place for run, place in outcomes.runs.items() if place in used}
        _reconcile_mixture(outcomes, predicted, runs)
        subgame.predicted = predicted
    refuse_too_many([each for each in form.estimates if not each.statement], form.objective.span)


def automatic_inputs(form: Form) -> tuple[Node, ...]:
    """Return the contexts that a new estimate gets as inputs. It also gets every group.

    A text that is the key of an `each` is left out, since its groups say the same.
    """
    left_out = {nodes.var(variable) for variable in form.derived_contexts}
    keys = (each.keys[0] for each in form.registries if len(each.keys) == 1)
    left_out |= {key for key in keys if key.kind is Kind.TEXT}
    contexts = (nodes.var(v) for v in form.declared(Reads.CONTEXT) if v.kind is not Kind.DATE)
    return tuple(node for node in contexts if node not in left_out)


class _Predictor:
    """Finds or makes the estimates that predict the features of the outcome."""

    def __init__(self, form: Form) -> None:
        self._form = form
        self._inputs = automatic_inputs(form)
        self._estimates = {e.target: e for e in reversed(form.estimates) if e.level is None}

    def predicted(self, subgame: Subgame, place: int) -> Node:
        """Return an expression that predicts `psi[place]`."""
        form = self._form
        outcomes = subgame.outcomes
        name, target, offset = _describe_feature(outcomes, place)
        low, high = form.ranges(target)
        if low == high:
            return make("add", const(low), offset)
        if target not in self._estimates:
            self._estimates[target] = self._add_estimate(name, target)
        estimate = self._estimates[target]
        if estimate not in form.predictions.values():
            form.predictions[name] = estimate
        # Under bandit feedback the action decides what is observed, so the learner must explore.
        if form.seen_condition(target).reads_any(Reads.ACTION):
            run = _run_at(outcomes, place)
            source = place if run is None else outcomes.size + run[0]
            is_joint_value = run is not None and _is_joint_value_chance(outcomes, run)
            subgame.explored.append(
                ExploredFeature(place, estimate, float(offset.value), source, is_joint_value)
            )
        return make("add", nodes.var(estimate.variable), offset)

    def _add_estimate(self, name: str, target: Node) -> CheckedEstimate:
        form = self._form
        title = f"mean({name})"
        if any(variable.name == title for variable in form.derived_contexts):
            title += f" #{len(form.predictions) + 1}"
        groups = tuple(form.groups)
        estimate = make_estimate("", title, title, target, given=self._inputs, groups=groups)
        form.derived.append(estimate)
        form.variables.append(estimate.variable)
        return estimate


def _normalise(predicted: list[Node], places: list[int], is_exhaustive: bool) -> None:
    """Scale the probabilities of exclusive events to sum to at most 1, or to 1 if exhaustive."""
    if len(places) < 2:
        return
    total = make("add", *(predicted[place] for place in places))
    factor = make("inverse", make("max", total, TINY if is_exhaustive else nodes.ONE))
    for place in places:
        predicted[place] = make("mul", predicted[place], factor)


def _reconcile_convex_set(outcomes: OutcomeSpace, predicted: list[Node], used: list[int]) -> None:
    """Normalise each simplex, and apply Jensen's inequality to each concave feature."""
    for simplex in outcomes.simplices:
        places = [1 + k for k in simplex if 1 + k in used]
        _normalise(predicted, places, is_exhaustive=len(places) == len(simplex))
    linear = enumerate(outcomes.linear, 1)
    means = {nodes.var(variable): predicted[place] for place, variable in linear if place in used}
    for place, derived in enumerate(outcomes.derived_features, 1 + len(outcomes.linear)):
        at_means = nodes.replaced(derived, means)
        if place in used and not at_means.reads_any(Reads.OUTCOME):
            predicted[place] = make("min", predicted[place], at_means)


def _reconcile_mixture(outcomes: OutcomeSpace, predicted: list[Node], runs: dict[Run, int]) -> None:
    """Make the predicted runs consistent.

    The probabilities of the joint values are normalised. Within each, the scalar's distribution
    function is made to rise, and to stay below that joint value's probability.
    """
    chances = [place for run, place in runs.items() if _is_joint_value_chance(outcomes, run)]
    _normalise(predicted, chances, is_exhaustive=len(chances) == len(outcomes.joint))
    by_joint_value: dict[int, list[Run]] = defaultdict(list)
    for run in sorted(runs):
        by_joint_value[run[0]].append(run)
    for first, its_runs in by_joint_value.items():
        whole = (first, first + outcomes.pieces - 1, 0)
        chance = predicted[runs[whole]] if whole in runs else nodes.ONE
        below = nodes.ZERO
        for run in its_runs:
            _, _, power = run
            if power == 0 and run != whole:
                below = make("min", make("max", predicted[runs[run]], below), chance)
                predicted[runs[run]] = below
        for power in {run[2] for run in its_runs} - {0}:
            moments = [run for run in its_runs if run[2] == power]
            _reconcile_moments(outcomes, predicted, runs, moments, chance)


def _reconcile_moments(
    outcomes: OutcomeSpace,
    predicted: list[Node],
    runs: dict[Run, int],
    moments: list[Run],
    chance: Node,
) -> None:
    """Clip the predicted `moments`, which are the runs of one power in one joint value, in order.

    From one run to the next, the moment grows by the probability of the interval between their
    ends, times some value that the power takes there. `chance` is the joint value's probability.
    """
    first, _, power = moments[0]
    edges = outcomes.edges
    start = edges[0]
    before = nodes.ZERO
    mass_before: Node | None = nodes.ZERO
    for run in moments:
        _, last, _ = run
        end = edges[last - first + 1]
        values = [start**power, end**power]
        if start < 0 < end:
            values.append(Fraction(0))
        mass = None
        if (first, last, 0) in runs:
            mass = predicted[runs[first, last, 0]]
        elif end == edges[-1] and len(outcomes.joint) == 1:
            mass = nodes.ONE
        if mass is None or mass_before is None:
            # The mass is not predicted, so it may be anything up to the joint value's chance.
            values.append(Fraction(0))
            between = chance
        else:
            between = nodes.minus(mass, mass_before)
        least = make("add", before, nodes.scaled(min(values), between))
        most = make("add", before, nodes.scaled(max(values), between))
        before = make("min", make("max", predicted[runs[run]], least), most)
        predicted[runs[run]] = before
        start = end
        mass_before = mass


def _run_at(outcomes: OutcomeSpace, place: int) -> Run | None:
    """Return the run that `psi[place]` is, or None for a feature of the convex set."""
    number = place - 1 - len(outcomes.convex_features)
    return list(outcomes.runs)[number] if number >= 0 else None


def _is_joint_value_chance(outcomes: OutcomeSpace, run: Run) -> bool:
    """Whether a feature is the chance of one joint value of the finite outcomes."""
    first, last, power = run
    return power == 0 and last - first == outcomes.pieces - 1


def _describe_feature(outcomes: OutcomeSpace, place: int) -> tuple[str, Node, Node]:
    """Return the name of `psi[place]`, and a target and a constant offset whose sum it is."""
    if place <= len(convex := outcomes.convex_features):
        node = convex[place - 1]
        names = ", ".join(variable.name for variable in nodes.variables(node))
        return names if node.op == "var" else f"term {place} in {names}", node, nodes.ZERO
    first, last, power = list(outcomes.runs)[place - 1 - len(convex)]
    tests = []
    words = []
    if len(outcomes.joint) > 1:
        joint_value = outcomes.joint.tuples[first // outcomes.pieces]
        for variable, value in zip(outcomes.joint.variables, joint_value, strict=True):
            is_true = variable.kind is Kind.BOOL and value
            outcome = nodes.var(variable)
            tests.append(outcome if is_true else make("eq", outcome, const(value, variable.kind)))
            words.append(f"{variable.name} == {label(value, variable.kind)}")
    if (scalar := outcomes.scalar) and last - first < len(outcomes.cuts):
        cut = outcomes.cuts[last - first]
        tests.append(make("le" if cut.closed else "lt", nodes.var(scalar), const(cut.at)))
        words.append(f"{scalar.name} {'<=' if cut.closed else '<'} {label(cut.at)}")
    if not (scalar and power):
        return " and ".join(words), make("and", *tests), nodes.ZERO
    if power == 1 and not tests:
        return scalar.name, nodes.var(scalar), const(-outcomes.origin)
    base = f"({scalar.name} - {label(outcomes.origin)})" if outcomes.origin else scalar.name
    name = f"{base}^{power}" if power > 1 else base
    if words:
        name += f" if {' and '.join(words)} else 0"
    amount = make("pow", outcomes.base, const(power)) if power > 1 else outcomes.base
    return name, make("if", make("and", *tests), amount, nodes.ZERO), nodes.ZERO
