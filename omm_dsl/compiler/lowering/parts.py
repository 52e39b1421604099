"""Write each instance as a weighted sum of *parts*.

A part is a sum of terms, each a product of functions of the context, the action and the outcome.
It is stored once, however many instances use it. In a regret, for example, every instance shares
the learner's cost. Finite actions are handled by expanding the expression at each of them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Set
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from omm_dsl.compiler.elements import CheckedStatement, label
from omm_dsl.compiler.expressions import budget, nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, make
from omm_dsl.compiler.expressions.ranges import Curvature, Interval, Ranges
from omm_dsl.compiler.lowering.convexity import ShapeNotProved
from omm_dsl.compiler.lowering.joint import curved_part, grid_advice, shape_in
from omm_dsl.compiler.lowering.polynomial import (
    Expander,
    Monomial,
    NoTemplate,
    NotFinite,
    Polynomial,
    Template,
)
from omm_dsl.compiler.lowering.spaces import ActionSpace, Product, product_of
from omm_dsl.errors import Span, SpecError
from omm_dsl.tables.columns import Kind

# What the compiler's budget is charged for visiting one joint action.
STEPS_PER_ACTION = 2
# An inner product with more terms than this is a part of its own.
LONG_SUM = 50
# The function of the outcome that is always 1.
NO_OUTCOME: Product = (nodes.ONE, nodes.ONE)
MOVES = (Reads.CONTINUOUS_ACTION, Reads.FINITE_OUTCOME, Reads.CONTINUOUS_OUTCOME)
# From this many joint actions on, a match such as `a == y` is a part of its own.
ACTIONS_FOR_A_MATCH = 64
# From this many on, an expression gets a `Template`, once it has been needed at 1/50 of the joint
# actions.
ACTIONS_FOR_A_TEMPLATE = 500
ACTIONS_PER_USE = 50


class Term(NamedTuple):
    """One product in a loss: `weight * coefficient(context) * phi[action] * outcome`."""

    action: int
    coefficient: Node
    outcome: Product
    weight: Fraction


@dataclass(eq=False)
class Part:
    """A sum of terms that is stored once. `source` is the expression that it was expanded from."""

    number: int
    terms: list[Term]
    source: Node
    span: Span | None


# A weighted sum of expressions, each of which will be one part.
Pieces = list[tuple[Fraction, Node]]


class Splitter:
    """Writes each instance as a weighted sum of parts, and collects those parts."""

    def __init__(self, actions: ActionSpace, ranges: Ranges, unexpanded_powers: Set[Node]) -> None:
        self.actions = actions
        self.ranges = ranges
        self.parts: dict[tuple[Node, Node], Part] = {}
        self._expand = Expander(unexpanded_powers)
        self._factors: dict[Monomial, tuple[int, int, Node, Product]] = {}
        self._supports: dict[Node, list[int]] = {}
        self._shareable: dict[Node, bool] = {}
        self._cached_pieces: dict[tuple[Node, bool], Pieces] = {}
        self._uses = Counter[Node]()
        self._templates: dict[Node, Template | None] = {}

    def links(self, value: Node, gate: Node, span: Span | None) -> list[tuple[Fraction, Part]]:
        """Return `gate * value` as a weighted sum of parts.

        Three kinds of summand get a part of their own, which other instances can share: an outcome
        that the action selects, such as `cost[a]`, a long inner product, and a match such as
        `a == y`. The other summands stay together in the last part, so that they can cancel.
        """
        return [(c, self.part(term, gate, span)) for c, term in self._pieces(value, gate)]

    def _pieces(self, value: Node, gate: Node) -> Pieces:
        has_many_actions = len(self.support(gate)) >= ACTIONS_FOR_A_MATCH
        key = value, has_many_actions
        if key not in self._cached_pieces:
            pieces = _separate_match(value) if has_many_actions else []
            self._cached_pieces[key] = pieces or self._separate_shared(value)
        return self._cached_pieces[key]

    def _separate_shared(self, value: Node) -> Pieces:
        """Return each summand that instances can share, and then the sum of the others."""
        shared: Pieces = []
        rest: Pieces = []
        for weight, term in nodes.summands(value, Fraction(1), self._is_shared):
            if self._is_shared(term) and isinstance(weight, Fraction):
                shared.append((weight, term))
            else:
                rest.append((weight, term))
        if shared:
            value = make("add", *(nodes.scaled(*term) for term in rest), span=value.span)
        return [*shared, (Fraction(1), value)]

    def _is_shared(self, node: Node) -> bool:
        if node not in self._shareable:
            self._shareable[node] = _is_choice(node) or _is_inner_product(node)
        return self._shareable[node]

    def refuse_if_too_large(self, statement: CheckedStatement) -> None:
        """Refuse at once a statement that has too much to expand for every joint action."""
        steps: dict[tuple[Node, Node], int] = {}
        for instance in budget.paced(statement.instances, statement.span):
            for _, piece in self._pieces(instance.value, instance.gate):
                if piece.reads_any(Reads.FINITE_ACTION):
                    actions = self._nonzero_actions(piece, instance.gate)
                    steps[piece, instance.gate] = STEPS_PER_ACTION * len(actions)
        budget.foresee(sum(steps.values()), statement.span)

    def support(self, gate: Node) -> list[int]:
        """Return the joint actions that pass the gate's tests of the finite actions alone."""
        if (allowed := self._supports.get(gate)) is None:
            tests = [test for test in nodes.conjuncts(gate) if test.reads_only(Reads.FINITE_ACTION)]
            allowed = self._supports[gate] = self.actions.joint.where(make("and", *tests))
        return allowed

    def _nonzero_actions(self, value: Node, gate: Node) -> list[int]:
        """Return the joint actions at which `gate * value` may be other than 0."""
        is_test = value.op == "eq" and value.reads_only(Reads.FINITE_ACTION)
        return self.support(make("and", gate, value) if is_test else gate)

    def enclose(self, value: Node, gate: Node) -> Interval:
        """Return bounds on `value` as written. If one action passes the gate, they are for that."""
        support = self.support(gate)
        if len(support) != 1:
            return self.ranges(value)
        if template := self._templates.get(value):
            return template.enclose(support[0])
        return self.ranges(self.actions.joint.fix(value, support[0]))

    def part(self, value: Node, gate: Node, span: Span | None) -> Part:
        """Return the part that equals `gate * value`, and create it if it is new."""
        if not (part := self.parts.get((value, gate))):
            terms = self._terms(value, gate, span)
            part = self.parts[value, gate] = Part(len(self.parts), terms, value, span)
        return part

    def _terms(self, value: Node, gate: Node, span: Span | None) -> list[Term]:
        """Return the terms of `gate * value`."""
        # The gate's tests of the finite actions pick the support. The others join the expression.
        tests = [test for test in nodes.conjuncts(gate) if not test.reads_only(Reads.FINITE_ACTION)]
        gated = value
        if tests:
            gated = make("if", make("and", *tests), value, nodes.ZERO, span=value.span)
        support = self._nonzero_actions(value, gate)
        joint = self.actions.joint
        if gated is nodes.ONE and len(support) < len(joint):
            budget.spend(STEPS_PER_ACTION * len(support), span)
            return [Term(1 + number, nodes.ONE, NO_OUTCOME, nodes.ONE.value) for number in support]
        if len(support) == len(joint) and not gated.reads_any(Reads.FINITE_ACTION):
            return self._as_terms(self._expanded(gated, 0, span), gated, 0, span)
        terms: list[Term] = []
        # For each term in a continuous action, the number of joint finite actions that have it.
        continuous: dict[Term, int] = {}
        template = self._template(gated, len(support))
        for number in budget.paced(support, span) if len(support) > 1 else support:
            if template:
                source = gated
                polynomial = template.at(number)
            else:
                source = joint.fix(gated, number)
                polynomial = self._expanded(source, 1 + number, span)
            for term in self._as_terms(polynomial, source, 1 + number, span):
                if term.action == 1 + number:
                    terms.append(term)
                else:
                    continuous[term] = continuous.get(term, 0) + 1
        if continuous and min(continuous.values()) < len(joint):
            raise SpecError(
                "here a finite action changes what a continuous action does, which is not convex",
                value.span or span,
                grid_advice(self.actions.continuous[0]),
            )
        return [*terms, *continuous]

    def _template(self, node: Node, actions: int) -> Template | None:
        """Return the template of an expression that is needed at so many more `actions`.

        Return None if the expression has no template, or has not yet been needed often enough.
        """
        if node not in self._templates:
            self._uses[node] += actions
            size = len(self.actions.joint)
            if size < ACTIONS_FOR_A_TEMPLATE or self._uses[node] < size // ACTIONS_PER_USE:
                return None
            try:
                self._templates[node] = Template(node, self.actions.joint, self._expand)
            except (NoTemplate, SpecError):
                self._templates[node] = None
        return self._templates[node]

    def _expanded(self, node: Node, action_index: int, span: Span | None) -> Polynomial:
        self._expand.terms.begin()
        try:
            return self._expand(node)
        except NotFinite as failure:
            raise self._infinite_error(failure.node.span or span, action_index) from None

    def _as_terms(
        self, polynomial: Polynomial, source: Node, action_index: int, span: Span | None
    ) -> list[Term]:
        """Return a polynomial's monomials as terms.

        `action_index` is the index in `phi` of the finite action at which the polynomial was
        expanded, or 0 if there is none.
        """
        budget.spend(STEPS_PER_ACTION + 3 * len(polynomial), span)
        terms = []
        for monomial, weight in polynomial.items():
            if monomial not in self._factors:
                self._factors[monomial] = self._factorise(monomial, source, span)
            action, sign, coefficient, outcome = self._factors[monomial]
            if sign < 0:
                weight = -weight
            terms.append(Term(action or action_index, coefficient, outcome, weight))
        return terms

    def _infinite_error(self, span: Span | None, action_index: int) -> SpecError:
        if not action_index:
            return SpecError(
                "this is not a finite number", span, "Look for a `log(0)` or a `1 / 0`."
            )
        joint = self.actions.joint
        values = zip(joint.variables, joint.tuples[action_index - 1], strict=True)
        at = ", ".join(f"{variable.name} = {label(value)}" for variable, value in values)
        fix = "Leave that point out, as in `grid(0.01, 0.99, 98)`."
        return SpecError(f"this is not bounded: it has no finite value at {at}", span, fix)

    def _factorise(
        self, monomial: Monomial, source: Node, span: Span | None
    ) -> tuple[int, int, Node, Product]:
        """Return a monomial's factors: an index in `phi`, a sign, a coefficient and an outcome.

        The index is 0 if the monomial reads no continuous action. The sign is -1 if its function
        of the action is concave, since `phi` then holds the negative of that function.
        """
        indeterminates = [self._expand.indeterminates[number] for number in monomial]
        for indeterminate in indeterminates:
            if not indeterminate.reads_only(Reads.FINITE_OUTCOME):
                self._check_bounded(indeterminate, span)
        action, finite, rest = (
            product_of(
                [indeterminate for indeterminate in indeterminates if indeterminate.reads_any(sort)]
            )
            for sort in MOVES
        )
        context = [
            indeterminate
            for indeterminate in indeterminates
            if indeterminate.reads_only(Reads.CONTEXT)
        ]
        # Conditions become an `if`, which is 0 where they fail even if the amount is blank there.
        guards = [
            indeterminate
            for indeterminate in context
            if indeterminate.kind is Kind.BOOL and indeterminate.args
        ]
        amount = product_of(
            [indeterminate for indeterminate in context if indeterminate not in guards]
        )
        coefficient = make("if", make("and", *guards), amount, nodes.ZERO) if guards else amount
        self._check_bounded(coefficient, span)
        if action.constant:
            return 0, 1, coefficient, (finite, rest)
        if self.actions.has_responses:
            return self.actions.feature(action), 1, coefficient, (finite, rest)
        shape = shape_in(action, Reads.CONTINUOUS_ACTION, self.ranges)
        if not shape:
            raise not_convex(action, source, self.ranges)
        sign = 1 if Curvature.CONVEX in shape else -1
        return self.actions.feature(nodes.scaled(sign, action)), sign, coefficient, (finite, rest)

    def _check_bounded(self, indeterminate: Node, span: Span | None) -> None:
        """Raise a SpecError if an indeterminate is unbounded. It points at the innermost cause."""
        if indeterminate.kind is Kind.BOOL or self.ranges.bounded(indeterminate):
            return
        culprit = indeterminate
        while inner := [a for a in culprit.args if not self.ranges.bounded(a) and not a.constant]:
            culprit = inner[0]
        if culprit.op == "var":
            name = culprit.value.name
            cause = f"the loss is not bounded, because '{name}' is not"
            fix = f"Write `clip({name}, lo, hi)`, or declare it over an interval."
        elif culprit.op == "inverse":
            cause = "the loss is not bounded, because this divisor can be 0"
            fix = "Keep it away from 0, as in `max(x, 0.01)`, or narrow the domain."
        else:
            cause = "this is not bounded over the declared domains"
            fix = "Keep its argument away from the bad values with `clip`, or narrow the domain."
        raise SpecError(cause, culprit.span or span, fix)


def _separate_match(value: Node) -> Pieces:
    """Split a sum into a match, such as `a == y`, and a rest that does not read the action.

    Return [] if the sum is not of that form.
    """
    terms = list(nodes.summands(value, Fraction(1)))
    with_action = [(weight, term) for weight, term in terms if term.reads_any(Reads.FINITE_ACTION)]
    if len(with_action) != 1 or not value.reads_only(Reads.FINITE_ACTION | Reads.FINITE_OUTCOME):
        return []
    weight, match = with_action[0]
    if match.op not in ("eq", "ne") or match.depth > 2 or not isinstance(weight, Fraction):
        return []
    rest = [nodes.scaled(factor, term) for factor, term in terms if term is not match]
    # Write `a != y` as `1 - (a == y)`, which has far fewer nonzero terms.
    if match.op == "ne":
        rest = [*rest, nodes.const(weight)]
        weight = -weight
        match = make("eq", *match.args, span=match.span)
    return [(weight, match), (Fraction(1), make("add", *rest, span=value.span))]


def _is_choice(node: Node) -> bool:
    """Whether an expression is an outcome that a finite action selects, such as `cost[a]`."""
    by_action = node.op == "pick" and node.args[0].reads_only(Reads.FINITE_ACTION)
    return (
        by_action
        and node.depth == 2
        and not node.reads_any(Reads.CONTEXT | Reads.CONTINUOUS_ACTION)
    )


def _is_inner_product(node: Node) -> bool:
    """Whether an expression is a long sum of continuous actions times continuous outcomes."""

    def is_pair(term: Node) -> bool:
        sorts = sorted(f.reads if f.op == "var" else 0 for f in nodes.factors(term))
        return sorts == [Reads.CONTINUOUS_ACTION, Reads.CONTINUOUS_OUTCOME]

    return node.op == "add" and len(node.args) > LONG_SUM and all(map(is_pair, node.args))


def not_convex(factor: Node, source: Node, ranges: Ranges) -> ShapeNotProved:
    """Return the error for a `factor` of `source` that is not proved convex in the action."""
    place = curved_part(source, factor, Reads.CONTINUOUS_ACTION, ranges)
    return ShapeNotProved(Reads.CONTINUOUS_ACTION, factor, place.span, source)
