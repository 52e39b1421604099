"""The two players' sets of moves, and their features: `psi` of an outcome, and `phi` of an action.

The adversary's mixed strategy matters only through the mean of `psi`. The outcomes fall into two
sets, which the adversary plays independently.

- The *convex set* has the outcomes in which the losses are affine or concave. The adversary gains
  nothing by randomising these, so it picks one point. The features are the outcomes themselves,
  and the concave functions of them that the losses use, which are the *derived features*.
- The *mixture* has the other outcomes, over which the adversary plays a distribution. They are
  some finite outcomes, and at most one real outcome, the *scalar*. Breakpoints cut the scalar's
  interval into *pieces*, on each of which the losses are polynomials. A *case* is a joint value
  of the finite outcomes with one piece, and has the number `joint value * pieces + piece`. A
  feature is a *run* `(first, last, power)`. It equals `(scalar - origin)^power` in the cases
  from `first` to `last`, and 0 in the others.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from fractions import Fraction

from omm_dsl.base import limits
from omm_dsl.compiler.elements import Elements
from omm_dsl.compiler.expressions import budget, nodes
from omm_dsl.compiler.expressions.nodes import Node, Positions, Reads, Variable, make
from omm_dsl.compiler.expressions.ranges import Curvature, Ranges
from omm_dsl.compiler.lowering.convexity import ShapeNotProved
from omm_dsl.compiler.lowering.joint import (
    Joint,
    convex_constraints,
    is_on_reals,
    shape_in,
    simplices,
)
from omm_dsl.compiler.lowering.piecewise import Cut, NotPiecewise, cut_powers, origin
from omm_dsl.compiler.lowering.polynomial import times_fraction
from omm_dsl.errors import SpecError
from omm_dsl.tables.columns import Kind

# A function of the outcome is a product of one factor in the finite outcomes and one in the rest.
Product = tuple[Node, Node]
# A linear combination of the features: a weight for each of some indices in `psi`.
Combination = dict[int, Fraction]
# Smoothness limits only the mass of a whole piece. So if the losses read powers of a smooth
# outcome, its interval is cut into at least this many.
SMOOTH_PIECES = 100


class OutcomeSpace:
    """The adversary's moves, and their feature vector `psi`.

    `psi` is 1, the `linear` outcomes, the concave `derived_features`, and then the `runs`.

    Attributes
    ----------
    linear, simplices, constraints
        The outcomes of the convex set, the indices in `linear` of each simplex, and the `where`.
    joint
        The joint values of the mixture's finite outcomes.
    scalar, degree, origin
        The mixture's real outcome, its highest power, and the value that it is measured from.
    cuts, pieces
        The scalar's breakpoints in order, and the number of pieces, which is one more.
    runs
        The index in `psi` of each feature of the mixture.
    combinations
        Each of the given `products` as a linear combination of the features.
    """

    def __init__(self, elements: Elements, products: Collection[Product], ranges: Ranges) -> None:
        self._ranges = ranges
        self._span = (elements.statements or elements.variables)[0].span
        tests = elements.outcome_constraints
        curved = [test for test in tests if test.reads_any(Reads.CONTINUOUS_OUTCOME)]
        self.constraints = convex_constraints(curved, Reads.CONTINUOUS_OUTCOME, ranges)
        finite_tests = [test for test in tests if not test.reads_any(Reads.CONTINUOUS_OUTCOME)]
        listed = _must_be_listed(products, finite_tests)
        finite = elements.declared(Reads.FINITE_OUTCOME)
        self.joint = Joint([variable for variable in finite if variable in listed], finite_tests)

        self.scalar: Variable | None = None
        self._powers: dict[Node, dict[tuple[Cut | None, int], Fraction]] = {}
        self._choose_scalar(products)
        self.degree = max(
            (power for terms in self._powers.values() for _, power in terms), default=0
        )
        self.origin = origin(self.scalar) if self.scalar and self.degree else Fraction(0)
        self.cuts = self._all_cuts()
        self._piece_of = {cut: piece for piece, cut in enumerate([*self.cuts, None])}
        self.pieces = len(self.cuts) + 1

        used = set(nodes.variables(*(factor for product in products for factor in product)))
        self.linear = [
            variable
            for variable in elements.declared(Reads.OUTCOME)
            if variable not in listed
            and variable is not self.scalar
            and (variable.values is None or variable in used)
        ]
        self.simplices = simplices(self.linear)
        self._features = {nodes.var(v): 1 + place for place, v in enumerate(self.linear)}
        self.combinations: dict[Product, Combination] = {}
        for product in products:
            if not self._needs_mixture(product):
                self.combinations[product] = self._in_convex_set(product)
        self.runs: dict[tuple[int, int, int], int] = {}
        for product in budget.paced([p for p in products if self._needs_mixture(p)], self._span):
            self.combinations[product] = self._in_mixture(product)

    @property
    def derived_features(self) -> list[Node]:
        """The concave functions of the outcome that are features."""
        return list(self._features)[len(self.linear) :]

    @property
    def convex_features(self) -> list[Node]:
        """The features of the convex set: the `linear` outcomes, then the `derived_features`."""
        return list(self._features)

    @property
    def size(self) -> int:
        return 1 + len(self._features) + len(self.runs)

    @property
    def is_curved(self) -> bool:
        """Whether the convex set is more than a product of intervals and simplices."""
        return bool(self.constraints or self.derived_features)

    @property
    def is_smooth(self) -> bool:
        return bool(self.scalar and self.scalar.peak)

    @property
    def edges(self) -> list[Fraction]:
        """The ends of the scalar's pieces, measured from `origin`."""
        if self.scalar is None:
            return [Fraction(0), Fraction(0)]
        ends = [self.scalar.low, *(cut.at for cut in self.cuts), self.scalar.high]
        return [end - self.origin for end in ends]

    @property
    def base(self) -> Node:
        """`scalar - origin`, whose powers are features."""
        if self.scalar is None:
            return nodes.ZERO
        return nodes.minus(nodes.var(self.scalar), nodes.const(self.origin))

    def has_same_structure(self, other: OutcomeSpace) -> bool:
        """Whether two spaces have the same cases, the same degree and the same convex features.

        A mixed strategy for one of them then determines the mean of the other's `psi`.
        """

        def structure(space: OutcomeSpace) -> tuple[object, ...]:
            scalar = space.scalar, space.degree, space.cuts
            return space.joint.variables, scalar, space.convex_features

        return structure(self) == structure(other)

    def _choose_scalar(self, products: Collection[Product]) -> None:
        """Choose the scalar, if any, and write each function of it as piecewise powers."""
        # The outcomes that are smooth or do not enter linearly, each with a factor that shows it.
        candidates: dict[Variable, Node] = {}
        factors_of: dict[Variable, list[Node]] = defaultdict(list)
        for finite, rest in products:
            for variable in nodes.variables(rest):
                factors_of[variable].append(rest)
                if variable.peak or rest.op != "var" or not finite.constant:
                    candidates.setdefault(variable, rest)
        constrained = set(nodes.variables(*self.constraints))
        for variable in sorted(candidates, key=lambda v: not v.peak):
            factors = factors_of[variable]
            try:
                if self.scalar or variable.simplex or variable in constrained:
                    raise NotPiecewise(candidates[variable])
                if (
                    len(candidates) > 1
                    and not variable.peak
                    and self._are_convex_or_concave(factors)
                ):
                    continue
                self._powers = {rest: cut_powers(rest, variable) for rest in factors}
                self.scalar = variable
            except NotPiecewise as failure:
                # Only a smooth outcome has a `peak`. Any other is left to the convex set.
                if variable.peak:
                    raise SpecError(
                        f"'{variable.name}' is smooth, so it must be the only such outcome, with "
                        "no `where`, and enter as a piecewise polynomial with fixed breakpoints",
                        failure.node.span or variable.span,
                        "Compute an outcome that holds the difference, and compare it with a grid.",
                    ) from None

    def _are_convex_or_concave(self, factors: list[Node]) -> bool:
        return all(shape_in(factor, Reads.CONTINUOUS_OUTCOME, self._ranges) for factor in factors)

    def _all_cuts(self) -> list[Cut]:
        cuts = {cut for terms in self._powers.values() for cut, _ in terms if cut}
        if self.scalar and self.is_smooth and self.degree:
            step = (self.scalar.high - self.scalar.low) / SMOOTH_PIECES
            cuts |= {Cut(self.scalar.low + k * step, True) for k in range(1, SMOOTH_PIECES)}
        if self.scalar and (len(cuts) + 1) * len(self.joint) > limits.JOINT_VALUES:
            cause = f"the outcomes have more than {limits.JOINT_VALUES:,} cases, which is the limit"
            raise SpecError(cause, self.scalar.span, "Use coarser sets.")
        return sorted(cuts, key=lambda cut: (nodes.as_float(cut.at), cut))

    def _needs_mixture(self, product: Product) -> bool:
        finite, rest = product
        return rest in self._powers or any(v in self.joint.grid for v in nodes.variables(finite))

    def _in_convex_set(self, product: Product) -> Combination:
        """Return a product in the convex set's features, adding a derived one if need be."""
        finite, rest = product
        factor = rest if finite.constant else finite
        if factor.constant or factor in self._features:
            return {self._features.get(factor, 0): Fraction(1)}
        if factor is finite:
            # Any function of a two-valued outcome is affine in it.
            (y,) = nodes.variables(factor)
            at_low, at_high = (_value(factor, {y: end}) for end in (y.low, y.high))
            slope = (at_high - at_low) / ((y.high - y.low) or 1)
            return {0: at_low - slope * y.low, self._features[nodes.var(y)]: slope}
        shape = shape_in(factor, Reads.CONTINUOUS_OUTCOME, self._ranges)
        if not shape:
            raise ShapeNotProved(Reads.CONTINUOUS_OUTCOME, factor, factor.span)
        sign = 1 if Curvature.CONCAVE in shape else -1
        derived = nodes.scaled(sign, factor)
        return {self._features.setdefault(derived, 1 + len(self._features)): Fraction(sign)}

    def _in_mixture(self, product: Product) -> Combination:
        """Return a product in the mixture's features, adding the runs that are needed."""
        finite, rest = product
        if not rest.constant and rest not in self._powers:
            raise SpecError(
                "a finite outcome can multiply only one continuous outcome, a plain interval",
                rest.span,
                "Declare the product as a computed outcome of its own.",
            )
        powers = self._powers.get(rest, {(None, 0): Fraction(1)})
        combination: Combination = {}
        is_test = finite.kind is Kind.BOOL
        joint_values = self.joint.where(finite) if is_test else range(len(self.joint))
        budget.spend(len(joint_values) * (1 + len(powers)), self._span)
        for number in budget.paced(joint_values, self._span):
            values = zip(self.joint.variables, self.joint.tuples[number], strict=True)
            if is_test or finite == nodes.ONE:
                weight = nodes.ONE.value
            else:
                weight = _value(finite, dict(values))
            if not weight:
                continue
            first = number * self.pieces
            for (cut, power), coefficient in powers.items():
                run = (first, first + self._piece_of[cut], power)
                is_always_one = run == (0, len(self.joint) * self.pieces - 1, 0)
                feature = 0 if is_always_one else self.runs.setdefault(run, self.size)
                combination[feature] = times_fraction(weight, coefficient)
        return combination


def _value(node: Node, values: dict[Variable, nodes.Value]) -> Fraction:
    result = nodes.substitute(node, values, Reads.FINITE_OUTCOME)
    if isinstance(result.value, float):
        fix = "Remove that value from the outcome's set, or `clip` it."
        raise SpecError("this is not bounded: it is infinite for some outcome", node.span, fix)
    return result.value


def _must_be_listed(products: Collection[Product], tests: list[Node]) -> set[Variable]:
    """Return the finite outcomes of the mixture.

    They are those that a `where` reads, or in which some loss is not affine.
    """
    listed = {v for v in nodes.variables(*tests) if v.sort is Reads.FINITE_OUTCOME}
    for finite, rest in products:
        read = nodes.variables(finite) if finite.reads else []
        alone = len(read) == 1 and rest.constant and read[0].kind is not Kind.TEXT
        if not (alone and (finite.op == "var" or len(read[0].values or ()) <= 2)):
            listed.update(read)
    return listed


def product_of(factors: list[Node]) -> Node:
    """Return a product, with repeated factors written as powers so that their curvature shows."""
    if len(factors) < 2:
        return factors[0] if factors else nodes.ONE
    span = next((factor.span for factor in factors if factor.span), None)
    counts = {factor: factors.count(factor) for factor in factors}
    powers = (f if n == 1 else make("pow", f, nodes.const(n), span=span) for f, n in counts.items())
    return make("mul", *powers, span=span)


class ActionSpace:
    """The learner's moves, and their feature vector `phi`.

    `phi` is 1, a probability for each joint finite action, the continuous actions, and then the
    `derived_features`. Each of those is a convex or affine function of the continuous actions and
    the context.

    Attributes
    ----------
    has_responses
        Whether the spec has responses. The learner then mixes a few of the actions that they give.
        No action is listed, all count as continuous, and a derived feature may be any bounded
        function.
    conditions
        With responses, the parts of `where` that read no real-valued action.
    joint, finite_count
        The joint values of the finite actions, and their number, or 0 if no action is finite.
    continuous, simplices, constraints
        The continuous actions, the indices in `continuous` of each simplex, and their `where`.
    features
        The index in `phi` of each continuous action and each derived feature.
    """

    def __init__(self, elements: Elements, ranges: Ranges) -> None:
        self.has_responses = bool(elements.responses)
        tests = elements.action_constraints
        self.conditions = [test for test in tests if self.has_responses and not is_on_reals(test)]
        tests = [test for test in tests if not self.has_responses or is_on_reals(test)]
        curved = [test for test in tests if test.reads_any(Reads.CONTINUOUS_ACTION)]
        finite = elements.declared(Reads.FINITE_ACTION)
        self.joint = Joint(finite, [t for t in tests if not t.reads_any(Reads.CONTINUOUS_ACTION)])
        self.finite_count = len(self.joint) if finite else 0
        self.continuous = elements.declared(Reads.CONTINUOUS_ACTION)
        self.constraints = convex_constraints(curved, Reads.CONTINUOUS_ACTION, ranges)
        if self.joint.allowed and not finite:
            fix = "Compare the action with it, as in `x <= limit`."
            raise SpecError("this `where` does not read the action", tests[0].span, fix)
        self.simplices = simplices(self.continuous)
        self.features: dict[Node, int] = {}
        for variable in self.continuous:
            node = nodes.var(variable)
            if variable.kind is Kind.TEXT:
                node = nodes.make("position", node, value=Positions(variable.values or ()))
            self.feature(node)

    def feature(self, node: Node) -> int:
        """Return the index in `phi` of a continuous action or derived feature. Add a new one."""
        return self.features.setdefault(node, 1 + self.finite_count + len(self.features))

    @property
    def derived_features(self) -> list[Node]:
        return list(self.features)[len(self.continuous) :]

    @property
    def size(self) -> int:
        return 1 + self.finite_count + len(self.features)

    @property
    def is_lottery(self) -> bool:
        """Whether `phi`, after its leading 1, is just one probability vector."""
        return not self.continuous or (
            self.is_one_simplex and self.size == 1 + len(self.continuous)
        )

    @property
    def is_one_simplex(self) -> bool:
        """Whether the learner picks any point of one simplex, and nothing else."""
        is_whole = [len(places) for places in self.simplices] == [len(self.continuous)]
        return is_whole and not (self.finite_count or self.constraints or self.has_responses)
