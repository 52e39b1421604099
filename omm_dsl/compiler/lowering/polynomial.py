"""Multiply an expression out into a polynomial with exact rational coefficients.

An indeterminate is a variable, or a subexpression
that is not expanded further, such as `exp(x)` or `y <= 3`. No indeterminate reads both an action
and an outcome, so each monomial is a product of functions of the context, the action and the
outcome.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Set
from fractions import Fraction
from functools import cached_property, reduce

import numpy as np

from omm_dsl.base import limits
from omm_dsl.compiler.expressions import budget, nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable, const, make
from omm_dsl.compiler.expressions.ranges import Interval, Ranges, may_be_blank
from omm_dsl.compiler.lowering.joint import Joint, grid_advice
from omm_dsl.errors import SpecError
from omm_dsl.tables.columns import Kind

# A monomial lists its indeterminates' numbers in order, with repeats.
Monomial = tuple[int, ...]
Polynomial = dict[Monomial, Fraction]
UNIT: Polynomial = {(): Fraction(1)}
# The two players' continuous moves. A loss must be convex in the first and concave in the second.
PLAYERS = (Reads.CONTINUOUS_ACTION, Reads.CONTINUOUS_OUTCOME)
# A linear form with more terms than this stays one indeterminate when it is multiplied by another.
LONGEST_EXPANDED_FORM = 12
# A finite set is measured from its low end if that is this many widths from 0.
FAR_IN_WIDTHS = 100


def total(polynomials: Iterable[Polynomial]) -> Polynomial:
    """Return the sum of some polynomials."""
    result: Polynomial = {}
    for polynomial in polynomials:
        for monomial, coefficient in polynomial.items():
            result[monomial] = result[monomial] + coefficient if monomial in result else coefficient
    return {monomial: coefficient for monomial, coefficient in result.items() if coefficient}


def scale(polynomial: Polynomial, factor: Fraction | int) -> Polynomial:
    return {monomial: coefficient * factor for monomial, coefficient in polynomial.items()}


def times_fraction(a: Fraction, b: Fraction) -> Fraction:
    """Return `a * b`. Most factors are 1, and testing for that is far faster than multiplying."""
    if a.as_integer_ratio() == (1, 1):
        return b
    if b.as_integer_ratio() == (1, 1):
        return a
    return a * b


class NotFinite(Exception):
    """Raised when an expression holds a constant that is not finite, such as `log(0)`."""

    def __init__(self, node: Node) -> None:
        self.node = node


class Expander:
    """Expands expressions into polynomials. Their finite actions must already have values.

    `indeterminates` lists the indeterminates met so far, and monomials hold indices into it.
    `terms` limits the work. The expressions in `unexpanded_powers` keep their even powers
    unexpanded: see `even_powers`.
    """

    def __init__(self, unexpanded_powers: Set[Node] = frozenset()) -> None:
        self._unexpanded_powers = unexpanded_powers
        self.indeterminates: list[Node] = []
        self._numbers: dict[Node, int] = {}
        self._cache: dict[Node, Polynomial] = {}
        self.terms = budget.TermCounter()

    def __call__(self, node: Node) -> Polynomial:
        """Return the polynomial of `node`, with its quadratic forms written as sums of squares."""
        polynomial = self._expand(node)
        for player in PLAYERS:
            if node.reads_any(player) and max(map(len, polynomial), default=0) > 1:
                polynomial = self._complete_squares(polynomial, player)
        return polynomial

    def _indeterminate(self, node: Node) -> Polynomial:
        """Return the polynomial that consists of `node` as one indeterminate."""
        number = self._numbers.setdefault(node, len(self.indeterminates))
        if number == len(self.indeterminates):
            self.indeterminates.append(node)
        # Equal nodes may have different spans. An error should point into the current statement.
        self.indeterminates[number] = node
        return {(number,): nodes.ONE.value}

    def _expand(self, node: Node) -> Polynomial:
        if node.constant:
            if isinstance(node.value, float):
                raise NotFinite(node)
            return {(): node.value} if node.value else {}
        if not node.args:
            if origin := _origin(node.value):
                return self._indeterminate(nodes.minus(node, const(origin), node.span)) | {
                    (): origin
                }
            return self._indeterminate(node)
        if node not in self._cache:
            self._cache[node] = self._expand_operation(node)
        return self._cache[node]

    def _expand_operation(self, node: Node) -> Polynomial:
        op = node.op
        args = node.args
        budget.spend(len(args), node.span)
        if node in self._unexpanded_powers:
            return self._expand_keeping_powers(node)
        if op == "add":
            return total(map(self._expand, args))
        if op == "mul":
            # Put each player's factors side by side, so that `_multiply` sees their squares.
            ordered = sorted(
                nodes.factors(node), key=lambda f: [not f.reads_any(p) for p in PLAYERS]
            )
            return self._product(map(self._expand, ordered), node)
        if op == "pow" and args[1].constant and args[1].value in range(limits.DEGREE + 1):
            return self._product([self._expand(args[0])] * int(args[1].value), node)
        if node.reads_only(Reads.CONTEXT) or node.reads_only(Reads.FINITE_OUTCOME):
            return self._indeterminate(node)
        if op == "if":
            return self._expand_if(node)
        if op == "pick":
            tests = (make("eq", args[0], const(key), span=node.span) for key in node.value)
            cases = zip(tests, args[1:], strict=True)
            return total(self._product(map(self._expand, case), node) for case in cases)
        if op == "and":
            return self._product(map(self._expand, args), node)
        if op == "not":
            return total([UNIT, scale(self._expand(args[0]), -1)])
        if op == "or":
            return self._expand(make("not", make("and", *(make("not", arg) for arg in args))))
        if node.reads_any(Reads.FINITE_OUTCOME):
            return self._expand_by_cases(node, Reads.FINITE_OUTCOME)
        if all(map(node.reads_any, PLAYERS)):
            return self._expand_by_cases(node, Reads.CONTINUOUS_ACTION)
        return self._indeterminate(node)

    def _expand_if(self, node: Node) -> Polynomial:
        """Expand `a if test else b` as `test * a + (1 - test) * b`."""
        test, if_true, if_false = node.args
        holds = self._expand(test)
        if test.reads_only(Reads.CONTEXT) and may_be_blank(if_false):
            # `1 - test` would leave a term in which no condition guards the blank value.
            fails = self._indeterminate(make("not", test))
        else:
            fails = total([UNIT, scale(holds, -1)])
        first = self._product([holds, self._expand(if_true)], node)
        second = self._product([fails, self._expand(if_false)], node)
        return total([first, second])

    def _expand_keeping_powers(self, node: Node) -> Polynomial:
        """Expand `node`, but keep each even power of the actions as an indeterminate.

        A power that reads a finite outcome gives one indeterminate for each value of that outcome.
        """
        if _is_even_power(node):
            if node.reads_any(Reads.FINITE_OUTCOME):
                return self._expand_by_cases(
                    node, Reads.FINITE_OUTCOME, self._expand_keeping_powers
                )
            # A power that reads a continuous outcome must be multiplied out to be separable.
            if not node.reads_any(Reads.CONTINUOUS_OUTCOME):
                return self._indeterminate(node)
        if node.op == "mul" and (powers := _repeats_as_powers(node)):
            return self._product(map(self._expand_keeping_powers, powers), node)
        return self._expand(node)

    def _expand_by_cases(
        self, node: Node, sort: Reads, expand: Callable[[Node], Polynomial] | None = None
    ) -> Polynomial:
        """Expand `node` as the sum, over the values `v` of a variable `x`, of `(x == v) * node(v)`.

        `x` is the first variable of this `sort` that has a finite set. It is an outcome, or an
        action that has a response. `expand` replaces the usual expansion of each case.
        """
        finite = next((v for v in nodes.variables(node) if v.sort is sort and v.values), None)
        if finite is None:
            raise _inseparable_error(node)
        cases = []
        for value in budget.paced(finite.values or (), node.span):
            test = make("eq", nodes.var(finite), const(value), span=node.span)
            fixed = nodes.substitute(node, {finite: value}, sort)
            self.terms.spend(node.size, node.span)
            cases.append(
                self._product([self._indeterminate(test), (expand or self._expand)(fixed)], node)
            )
        return total(cases)

    def _product(self, factors: Iterable[Polynomial], node: Node) -> Polynomial:
        return reduce(lambda left, right: self._multiply(left, right, node), factors, UNIT)

    def _multiply(self, left: Polynomial, right: Polynomial, node: Node) -> Polynomial:
        if left is UNIT:
            return right
        for player in PLAYERS:
            if node.reads_any(player) and self._reads(left, player) and self._reads(right, player):
                left = self._linear_form_as_indeterminate(left, player, node)
                right = self._linear_form_as_indeterminate(right, player, node)
        self.terms.spend(len(left) * len(right), node.span)
        result: Polynomial = defaultdict(Fraction)
        for first, a in left.items():
            for second, b in right.items():
                # A condition is 0 or 1, so it equals its own square.
                kept = [
                    k
                    for k in second
                    if k not in first or self.indeterminates[k].kind is not Kind.BOOL
                ]
                result[tuple(sorted((*first, *kept)))] += a * b
        longest = max(map(len, result), default=0)
        if longest > limits.EXPANDED_NESTING:
            raise nodes.too_deep(node.span)
        return {monomial: const(c, span=node.span).value for monomial, c in result.items() if c}

    def _reads(self, polynomial: Polynomial, sorts: int) -> bool:
        return any(
            self.indeterminates[k].reads_any(sorts) for monomial in polynomial for k in monomial
        )

    def _linear_form_as_indeterminate(
        self, polynomial: Polynomial, player: Reads, node: Node
    ) -> Polynomial:
        """Return `polynomial`, with its terms linear in a player's move as one indeterminate.

        The square of a form such as `z . w` is plainly convex, but its expansion is not. A short
        form with constant coefficients is left alone, as `_complete_squares` recovers its square.
        """
        form = {}
        for monomial, coefficient in polynomial.items():
            # The point of a `norm` or `max` must stay in a coefficient: only the kernel knows it.
            if any(
                self.indeterminates[k].op == "var" and self.indeterminates[k].value.is_point
                for k in monomial
            ):
                continue
            moves = [
                self.indeterminates[k]
                for k in monomial
                if not self.indeterminates[k].reads_only(Reads.CONTEXT)
            ]
            if len(moves) == 1 and moves[0].op == "var" and moves[0].reads_only(player):
                form[monomial] = coefficient
        with_context = len(form) > 1 and self._reads(form, Reads.CONTEXT)
        player_indeterminates = {
            k for monomial in form for k in monomial if self.indeterminates[k].reads_any(player)
        }
        # The powers of a single outcome need not be concave, as each becomes a feature in `psi`.
        if player is Reads.CONTINUOUS_OUTCOME and len(player_indeterminates) == 1:
            return polynomial
        if not with_context and len(form) <= LONGEST_EXPANDED_FORM:
            return polynomial
        leading = form[min(form)]
        indeterminate = self._indeterminate(self._node_of(scale(form, 1 / leading), node))
        return total([polynomial, scale(form, -1), scale(indeterminate, leading)])

    def _node_of(self, polynomial: Polynomial, source: Node) -> Node:
        """Return a polynomial as an expression, with the span of `source`."""
        terms = (
            make("mul", const(polynomial[monomial]), *(self.indeterminates[k] for k in monomial))
            for monomial in sorted(polynomial)
        )
        return make("add", *terms, span=source.span)

    def _complete_squares(self, polynomial: Polynomial, player: Reads) -> Polynomial:
        """Rewrite each quadratic form in a player's variables as a signed sum of squares."""
        # The quadratic form that multiplies each product of other indeterminates.
        forms: dict[Monomial, Polynomial] = defaultdict(dict)
        for monomial, coefficient in polynomial.items():
            pair = tuple(k for k in monomial if self.indeterminates[k].reads_any(player))
            if len(pair) == 2 and all(self.indeterminates[k].op in ("var", "add") for k in pair):
                others = tuple(k for k in monomial if k not in pair)
                forms[others][pair] = coefficient
        for others, form in forms.items():
            if any(i != j for i, j in form):
                change = total([self._as_squares(form), scale(form, -1)])
                times_others = {tuple(sorted(others + pair)): c for pair, c in change.items()}
                polynomial = total([polynomial, times_others])
        return polynomial

    def _as_squares(self, form: Polynomial) -> Polynomial:
        """Complete the squares of a quadratic form, one pivot at a time (Lagrange's reduction).

        Each square is of a new indeterminate, a linear form. Cross terms remain if no pivot is
        left.
        """
        squares = []
        while pivots := [i for i, j in form if i == j]:
            pivot = min(pivots)
            weight = form[pivot, pivot]
            # `weight * root^2` has the same terms in the pivot as the form has.
            root: Polynomial = {}
            for (i, j), coefficient in form.items():
                if i == j == pivot:
                    root[pivot,] = coefficient / weight
                elif pivot in (i, j):
                    other = j if i == pivot else i
                    root[other,] = coefficient / weight / 2
            minus_square = (
                {tuple(sorted(a + b)): -weight * root[a] * root[b]} for a in root for b in root
            )
            self.terms.spend(len(root) ** 2, self.indeterminates[pivot].span)
            form = total([form, *minus_square])
            (monomial,) = self._indeterminate(self._node_of(root, self.indeterminates[pivot]))
            squares.append({monomial + monomial: weight})
        return total([form, *squares])


def even_powers(node: Node) -> set[Node]:
    """Return the subexpressions that raise a function of the continuous actions to an even power.

    Multiplying one out lets terms cancel, but it can hide that the power is convex: of
    `(p * y + q)^2` it leaves `2 * p * q * y`.
    """
    return {
        part
        for part in nodes.subexpressions(node)
        if (_is_even_power(part) or (part.op == "mul" and _repeats_as_powers(part)))
        and (part.reads_any(Reads.FINITE_OUTCOME) or not part.reads_any(Reads.CONTINUOUS_OUTCOME))
    }


def _is_even_power(node: Node) -> bool:
    if node.op != "pow" or not node.reads_any(Reads.CONTINUOUS_ACTION):
        return False
    exponent = node.args[1]
    return exponent.constant and exponent.value > 0 and exponent.value % 2 == 0


def _repeats_as_powers(product: Node) -> list[Node]:
    """Return a product's factors with `x * x` as `x^2`, or [] if that gives no even power."""
    powers = []
    has_even_power = False
    for factor, count in Counter(nodes.factors(product)).items():
        power = make("pow", factor, const(count), span=product.span) if count > 1 else factor
        has_even_power |= count > 1 and _is_even_power(power)
        powers.append(power)
    return powers if has_even_power else []


def _origin(variable: nodes.Variable) -> Fraction | None:
    """Return a finite set's low end, if that is so far from 0 that powers would cancel badly."""
    if not variable.values or variable.kind is not Kind.NUMBER:
        return None
    is_far = abs(variable.low) > FAR_IN_WIDTHS * max(variable.high - variable.low, 1)
    return Fraction(variable.low) if is_far and not variable.sort & Reads.ACTION else None


def _inseparable_error(node: Node) -> SpecError:
    def mixed(part: Node) -> bool:
        return all(map(part.reads_any, PLAYERS)) and part.op not in ("add", "mul")

    culprit = nodes.innermost(node, mixed)
    by_sort = {v.sort: v for v in reversed(nodes.variables(culprit))}
    action, outcome = (by_sort[player] for player in PLAYERS)
    return SpecError(
        f"this is not separable: it does not split into functions of '{action.name}' times "
        f"functions of '{outcome.name}', and both are continuous",
        culprit.span,
        grid_advice(action),
    )


class NoTemplate(Exception):
    """Raised when an expression has no `Template`, and must be expanded for each action."""


class Template:
    """An expression that is multiplied out once, and then evaluated at each joint finite action.

    Each subexpression that reads only the finite actions is replaced by a stand-in variable. This
    works if the stand-ins end up as plain factors, as in `(p - y)^2` but not in `y <= p`.
    """

    def __init__(self, node: Node, joint: Joint, expand: Expander) -> None:
        continuous = [v for v in nodes.variables(node) if v.sort & Reads.CONTINUOUS]
        # How squares are completed depends on the coefficients, and so on the action.
        if len(continuous) > 1 or node.reads_any(Reads.CONTINUOUS_ACTION):
            raise NoTemplate
        self._joint = joint
        self._stand_ins = dict[Node, Node]()
        self._add_stand_ins(node)
        self._node = nodes.replaced(node, self._stand_ins)
        self._values = {v: self._values_by_action(part) for part, v in self._stand_ins.items()}
        expand.terms.begin()
        try:
            polynomial = expand(self._node)
        except NotFinite:
            raise NoTemplate from None
        # For each monomial without the stand-ins: the terms of its coefficient. A term is a
        # constant and some factors, and each factor lists its value at every joint action.
        self._terms: dict[Monomial, list[tuple[Fraction, list[list[Fraction]]]]] = defaultdict(list)
        for monomial, coefficient in polynomial.items():
            indeterminates = {k: expand.indeterminates[k] for k in monomial}
            rest = tuple(k for k in monomial if indeterminates[k] not in self._values)
            if not self._values.keys().isdisjoint(
                nodes.subexpressions(*(indeterminates[k] for k in rest))
            ):
                raise NoTemplate
            factors = [self._values[indeterminates[k]] for k in monomial if k not in rest]
            self._terms[rest].append((coefficient, factors))

    def _add_stand_ins(self, node: Node) -> None:
        """Give a stand-in to each part that reads the finite actions alone."""
        if not node.reads_any(Reads.FINITE_ACTION) or node in self._stand_ins:
            return
        if node.reads_only(Reads.FINITE_ACTION):
            self._stand_ins[node] = nodes.var(Variable("", "", Reads.CONTEXT, Kind.NUMBER))
            return
        is_power = node.op == "pow" and node.args[1].constant
        is_guarded = node.op == "if" and not node.args[0].reads_any(Reads.FINITE_ACTION)
        if not (node.op in ("add", "mul") or is_power or is_guarded):
            raise NoTemplate
        for arg in node.args:
            self._add_stand_ins(arg)

    def _values_by_action(self, part: Node) -> list[Fraction]:
        """Return the value of a subexpression at each joint action."""
        joint = self._joint
        if part.op == "var":
            place = joint.variables.index(part.value)
            values = [joint_action[place] for joint_action in joint.tuples]
        elif part.op == "mul" and len(part.args) == 2 and part.args[0] == nodes.MINUS_ONE:
            values = [-value for value in self._values_by_action(part.args[1])]
        else:
            values = [joint.fix(part, number).value for number in range(len(joint))]
        if not all(type(value) is Fraction for value in values):
            raise NoTemplate
        return values  # type: ignore[return-value]

    def at(self, number: int) -> Polynomial:
        """Return the polynomial at the joint action with this number."""
        polynomial: Polynomial = {}
        for monomial, terms in self._terms.items():
            for coefficient, factors in terms:
                for values in factors:
                    coefficient = times_fraction(coefficient, values[number])
                if monomial in polynomial:
                    polynomial[monomial] += coefficient
                else:
                    polynomial[monomial] = coefficient
        return {monomial: c for monomial, c in polynomial.items() if c}

    def enclose(self, number: int) -> Interval:
        """Return bounds on the expression as it is written, at one joint action."""
        low, high = self._ranges
        return low[number], high[number]

    @cached_property
    def _ranges(self) -> list[list[float]]:
        """The lower bounds at all the joint actions, and the upper bounds."""
        box = {v.value: (np.array(values, float),) * 2 for v, values in self._values.items()}
        return [np.broadcast_to(end, len(self._joint)).tolist() for end in Ranges(box)(self._node)]
