"""Check a multiplied-out loss for convexity, concavity and continuity, and bound its range.

The checks come after the terms have cancelled, and use interval arithmetic over the domains.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import cache

from omm_dsl.compiler.expressions import budget, nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, as_float, const, make
from omm_dsl.compiler.expressions.ranges import Curvature, Interval, Ranges, interval_product
from omm_dsl.compiler.lowering.convexity import ShapeNotProved
from omm_dsl.compiler.lowering.joint import curved_part, shape_in
from omm_dsl.compiler.lowering.parts import Part, not_convex
from omm_dsl.compiler.lowering.polynomial import times_fraction
from omm_dsl.compiler.lowering.spaces import ActionSpace, OutcomeSpace
from omm_dsl.errors import SpecError

# A part's weights, by index in `phi`, index in `psi` and coefficient (a function of the context).
Entries = dict[tuple[int, int, Node], float]
# A weight, times a coefficient, times a function of the other player's move.
Factors = tuple[Fraction | float, Node, Node]
# A sum counts as negative only beyond this share of its largest term.
ROUNDING = 1e-12
# The corners of a box are tried one by one if it has at most this many dimensions.
MOST_BOX_DIMENSIONS = 6


class PartChecker:
    """Checks that a part is convex in the action and concave in the outcome, and bounds it."""

    def __init__(self, actions: ActionSpace, outcomes: OutcomeSpace, ranges: Ranges) -> None:
        self.actions = actions
        self.outcomes = outcomes
        self.ranges = ranges
        self._phi = {place: node for node, place in actions.features.items()}
        self._psi = dict(enumerate(outcomes.convex_features, 1))
        self._runs = {place: run for run, place in outcomes.runs.items()}
        # With responses the learner mixes a few actions. The loss is linear in that mixed
        # strategy, whatever the features are, so none of them needs to be convex.
        self._convex = self._curved(
            {} if actions.has_responses else self._phi, Reads.CONTINUOUS_ACTION
        )
        self._concave = self._curved(self._psi, Reads.CONTINUOUS_OUTCOME)
        self._outcome_range = cache(self._range_and_magnitude)
        # A group is a set of features that are probabilities, and sum to 1.
        first = 1 + actions.finite_count
        self._action_groups = [
            range(1, first),
            *([first + k for k in s] for s in actions.simplices),
        ]
        self._outcome_groups = [[1 + k for k in places] for places in outcomes.simplices]
        runs = outcomes.runs.items()
        single_cases = [place for (start, end, power), place in runs if start == end and not power]
        # Cases exclude each other. The -1 stands for all the cases that have no feature.
        self._outcome_groups.append([*single_cases, -1])
        self._action_group_of = _membership(self._action_groups)
        self._outcome_group_of = _membership(self._outcome_groups)

    def _curved(self, features: Mapping[int, Node], player: Reads) -> set[int]:
        """Return the indices of the features that are not affine in a player's move."""
        shapes = {place: shape_in(node, player, self.ranges) for place, node in features.items()}
        return {place for place, shape in shapes.items() if shape is not Curvature.AFFINE}

    def entries(self, part: Part) -> Entries:
        """Return a part's terms in the features of `psi`, and refuse a part that jumps."""
        sums: dict[tuple[int, int, Node], Fraction] = {}
        for action, coefficient, outcome, term_weight in part.terms:
            combination = self.outcomes.combinations[outcome]
            budget.spend(3 * len(combination), part.span)
            for feature, weight in combination.items():
                key = (action, feature, coefficient)
                product = times_fraction(term_weight, weight)
                sums[key] = sums[key] + product if key in sums else product
        entries = {key: as_float(value) for key, value in sums.items() if value}
        if self.outcomes.cuts and not self.outcomes.is_smooth:
            self._check_continuous(entries, part)
        return entries

    def _check_continuous(self, entries: Entries, part: Part) -> None:
        """Raise a SpecError if a part jumps at some breakpoint of the scalar outcome."""
        jumps: dict[tuple[int, Node, int, Fraction], list[float]] = defaultdict(list)
        for (action, feature, coefficient), weight in entries.items():
            first, last, power = self._runs.get(feature, (0, len(self.outcomes.cuts), 0))
            if last - first < len(self.outcomes.cuts):
                at = self.outcomes.cuts[last - first].at - self.outcomes.origin
                jumps[action, coefficient, last, at].append(weight * float(at**power))
        # The terms that end at a cut must cancel there. They do so only nearly if the cut is an
        # irrational number that was rounded.
        has_jump = any(abs(sum(terms)) > 1e-9 * sum(map(abs, terms)) for terms in jumps.values())
        if has_jump and (scalar := self.outcomes.scalar):
            discontinuous = nodes.CONDITIONS | {"floor", "bucket", "argmax"}
            culprit = nodes.innermost(
                part.source,
                lambda n: n.op in discontinuous and n.reads_any(Reads.CONTINUOUS_OUTCOME),
            )
            raise SpecError(
                f"the loss jumps as '{scalar.name}' varies, and an adversary could sit on the jump",
                culprit.span or part.span,
                f"Declare `{scalar.name}` as "
                f"`smooth({float(scalar.low):g}, {float(scalar.high):g}, peak)`.",
            )

    def check_curvature(self, part: Part, entries: Entries, signs: Iterable[int]) -> None:
        """Raise `ShapeNotProved` unless `sign * part` is convex-concave for each of the `signs`.

        The curved features of the action are convex, and those of the outcome are concave. So it
        is enough that whatever multiplies such a feature is never negative.
        """
        if not self._convex and not self._concave:
            return
        by_action: dict[int, list[Factors]] = defaultdict(list)
        for term in part.terms:
            if term.action in self._convex:
                other = make("mul", *term.outcome)
                by_action[term.action].append((term.weight, term.coefficient, other))
        by_outcome: dict[tuple[int, int], list[Factors]] = defaultdict(list)
        for (action, feature, coefficient), weight in entries.items():
            if feature in self._concave:
                finite_action = 0 if action in self._phi else action
                other = self._phi.get(action, nodes.ONE)
                by_outcome[feature, finite_action].append((weight, coefficient, other))
        for sign in signs:
            for action, terms in by_action.items():
                if self._may_be_negative(sign, terms):
                    raise not_convex(self._phi[action], part.source, self.ranges)
            for (feature, _), terms in by_outcome.items():
                if self._may_be_negative(sign, terms):
                    derived = self._psi[feature]
                    place = curved_part(part.source, derived, Reads.CONTINUOUS_OUTCOME, self.ranges)
                    raise ShapeNotProved(Reads.CONTINUOUS_OUTCOME, derived, place.span)

    def _may_be_negative(self, sign: int, terms: list[Factors]) -> bool:
        """Whether `sign` times the sum of some terms may be below 0.

        The sum is linear in the other player's factors, so it is least at a corner of their box.
        """
        others = list(dict.fromkeys(other for _, _, other in terms))
        box = [self.ranges(other) for other in others]
        has_few_corners = len(others) <= MOST_BOX_DIMENSIONS
        corners: Iterable[tuple[Interval, ...]] = [tuple(box)]
        if has_few_corners:
            corners = itertools.product(*({(low, low), (high, high)} for low, high in box))
        rounding = ROUNDING * self._largest_term(terms)
        for corner in corners:
            budget.spend(len(terms), None)
            value_of = dict(zip(others, corner, strict=True))
            weights: dict[Node, Interval] = defaultdict(lambda: (0.0, 0.0))
            for weight, coefficient, other in terms:
                low, high = interval_product((float(sign * weight),) * 2, value_of[other])
                low_so_far, high_so_far = weights[coefficient]
                weights[coefficient] = (low_so_far + low, high_so_far + high)
            least = sum(
                interval_product(w, self.ranges(coefficient))[0]
                for coefficient, w in weights.items()
            )
            if least < -rounding:
                return True
        return False

    def _largest_term(self, terms: Iterable[tuple[Fraction | float, Node, Node]]) -> float:
        """Return the largest absolute value of any bounded term."""
        sizes = (
            abs(float(weight)) * _magnitude(self.ranges(first)) * _magnitude(self.ranges(second))
            for weight, first, second in terms
        )
        return max((size for size in sizes if size < math.inf), default=0.0)

    def enclose(self, entries: Entries) -> tuple[Interval, float]:
        """Return bounds on a part, and the absolute value of its largest term."""
        # By index in `phi` and in `psi`: the ranges of the pair's multiplier and of `psi` there.
        pairs: dict[int, dict[int, tuple[Interval, Interval]]] = {}
        term_size = 0.0
        for (action, feature, coefficient), weight in entries.items():
            outcome, outcome_size = self._outcome_range(feature)
            size = abs(weight * outcome_size)
            low = high = weight
            if coefficient is not nodes.ONE:
                context = self.ranges(coefficient)
                size = size * _magnitude(context)
                (low, high) = interval_product((low, high), context)
            if action in self._phi:
                size *= _magnitude(self._action_range(action))
            if term_size < size < math.inf:
                term_size = size
            by_feature = pairs.setdefault(action, {})
            if feature in by_feature:
                (low_so_far, high_so_far), _ = by_feature[feature]
                low = low_so_far + low
                high = high_so_far + high
            by_feature[feature] = (low, high), outcome
        by_action = {
            action: (_enclose_sum(by_feature, self._outcome_group_of), self._action_range(action))
            for action, by_feature in pairs.items()
        }
        return _enclose_sum(by_action, self._action_group_of), term_size

    def _action_range(self, feature: int) -> Interval:
        return self.ranges(self._phi[feature]) if feature in self._phi else (1.0, 1.0)

    def _range_and_magnitude(self, feature: int) -> tuple[Interval, float]:
        ends = self._outcome_feature_range(feature)
        return ends, _magnitude(ends)

    def _outcome_feature_range(self, feature: int) -> Interval:
        if feature not in self._runs:
            return self.ranges(self._psi.get(feature, nodes.ONE))
        first, last, power = self._runs[feature]
        low = high = 1.0
        if power:
            low, high = self.ranges(make("pow", self.outcomes.base, const(power)))
        covers_all_cases = last - first + 1 == len(self.outcomes.joint) * self.outcomes.pieces
        return (low, high) if covers_all_cases else (min(low, 0.0), max(high, 0.0))


def _magnitude(ends: Interval) -> float:
    return float(ends[1] if ends[1] > -ends[0] else -ends[0])


def _membership(groups: Iterable[Iterable[int]]) -> dict[int, tuple[int, int]]:
    """Return, for each feature that is in a group, the group's number and size."""
    lists = [list(group) for group in groups]
    return {k: (number, len(group)) for number, group in enumerate(lists) for k in group}


def _enclose_sum(
    terms: Mapping[int, tuple[Interval, Interval]], group_of: Mapping[int, tuple[int, int]]
) -> Interval:
    """Return bounds on a sum of multipliers times features, given the range of each in `terms`.

    The features of a group sum to 1, so its terms sum to a weighted average of their multipliers.
    """
    grouped: dict[tuple[int, int], tuple[float, float, int]] = {}
    low = high = 0.0
    for feature, (multiplier, values) in terms.items():
        if not (group := group_of.get(feature)):
            least, most = (
                multiplier if values == (1.0, 1.0) else interval_product(multiplier, values)
            )
            low = low + least
            high = high + most
        elif group in grouped:
            least, most, count = grouped[group]
            grouped[group] = min(least, multiplier[0]), max(most, multiplier[1]), count + 1
        else:
            grouped[group] = *multiplier, 1
    for (_, size), (least, most, count) in grouped.items():
        # A member without a term counts as 0.
        low += least if count == size or least < 0 else 0.0
        high += most if count == size or most > 0 else 0.0
    return low, high
