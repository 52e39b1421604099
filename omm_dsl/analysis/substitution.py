"""Prove requirements feasible by algebra, with no search over actions or outcomes.

`Substitution` puts each response in the place of its action. `Expectations` then writes each
expected loss in the unknown moments of the outcome, and `Bounder` bounds it for all their values.
For example, the response `p = mean(y)` turns the expectation of `y - p` into `m - m`, which is 0.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import reduce

from omm_dsl.compiler.elements import Elements, Instance, Oracle
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable, const, make
from omm_dsl.compiler.expressions.ranges import Ranges, interval_product, may_be_blank
from omm_dsl.compiler.lowering.joint import excess, simplices
from omm_dsl.compiler.lowering.polynomial import Expander, NotFinite, Polynomial, scale, total
from omm_dsl.compiler.lowering.spaces import product_of
from omm_dsl.errors import SpecError
from omm_dsl.tables.columns import Kind

# The most values of a response that are listed, to check that all are in its action's set.
MOST_VALUES = 10_000
# A response may miss its set by this share of the set's size.
ROUNDING = 1e-13
# The mean of an outcome with more values is one unknown, and not a sum over their chances.
MOST_CHANCES = 30
# How many terms may be handled for one expression, and how many facts may be combined.
MOST_WORK = 300_000
MOST_FACTS = 4
# One branch of a piecewise expression: its value there, and the facts that hold there.
Case = tuple[Node, list[Node]]


class Substitution:
    """Bounds the expected losses when each action is replaced by its response.

    `actions` maps each action to its response, as an expression of the context and the moments.
    """

    def __init__(self, elements: Elements, ranges: Ranges) -> None:
        self._elements = elements
        self._ranges = ranges
        self._expect = Expectations(elements, ranges)
        self._bounder = Bounder(ranges, self._expect.unknowns)
        self.actions: dict[Node, Node] = {}
        for response in elements.responses:
            assert not isinstance(response.value, Oracle)
            means = (part for part in nodes.subexpressions(*response.value) if part.op == "mean")
            known = self.actions | {mean: self._expect.mean(mean.args[0]) for mean in means}
            for variable, node in zip(response.action.variables, response.value, strict=True):
                self.actions[nodes.var(variable)] = nodes.replaced(node, known)

    def upper(self, goal: float) -> float:
        """Return an upper bound on every expected loss, or infinity if it would be above `goal`."""
        upper = -math.inf
        for statement in self._elements.statements:
            for instance in statement.instances:
                upper = max(upper, *self._line_bounds(instance, goal))
                is_unconditional = instance.condition == instance.gate == nodes.TRUE
                if statement.axes or not is_unconditional:
                    # A coordinate's loss is 0 where it does not count.
                    upper = max(upper, 0.0)
                if upper > goal:
                    return math.inf
        return upper

    def _line_bounds(self, instance: Instance, goal: float) -> list[float]:
        """Return upper bounds on the expected losses of an instance's lines."""
        # Tests of the outcome go inside the expectation. The other tests may be assumed.
        tests = nodes.conjuncts(instance.gate)
        outcome_test = make("and", *(test for test in tests if test.reads_any(Reads.OUTCOME)))
        other_tests = (test for test in tests if not test.reads_any(Reads.OUTCOME))
        assumed = make("and", instance.condition, *other_tests)

        def upper_of(node: Node, goal: float) -> float:
            gated = make("if", outcome_test, node, nodes.ZERO)
            return self._upper_expectation(gated, goal, assumed)

        if instance.atoms and (bound := _bound_atom_by_atom(instance, upper_of)) <= goal:
            return [bound]
        # Here each entry of an atom's point ranges over its interval, which covers the point's set.
        bounds = []
        for sign in instance.signs:
            loss = nodes.minus(nodes.scaled(sign, instance.value), const(instance.tolerance))
            bounds.append(upper_of(loss, goal))
        return bounds

    def _upper_expectation(self, node: Node, goal: float, gate: Node = nodes.TRUE) -> float:
        """Return an upper bound on the expectation of `node` under the responses, given `gate`."""
        try:
            expected = self._expect.mean(nodes.replaced(node, self.actions))
            gate = nodes.replaced(gate, self.actions)
            return self._bounder.upper(expected, gate, self._expect.facts, goal)
        except (NotFinite, SpecError):
            return math.inf

    def is_legal(self, variables: list[Variable], constraints: list[Node]) -> bool:
        """Whether the responses of some variables provably keep their domains and `where`."""
        # Expressions that must all be at most 0.
        excesses = []
        for variable in variables:
            x = nodes.var(variable)
            if variable.values:
                values = _possible_values(self.actions[x], self._ranges)
                if values is None or not values <= set(variable.values):
                    return False
            else:
                excesses += [
                    nodes.minus(x, const(variable.high)),
                    nodes.minus(const(variable.low), x),
                ]
        sums = (make("add", *(nodes.var(variables[k]) for k in s)) for s in simplices(variables))
        for test in (*constraints, *(make("eq", each, nodes.ONE) for each in sums)):
            is_numeric = test.op in ("le", "eq") and self._ranges(test.args[0])[0] > -math.inf
            excesses.append(excess(test) if is_numeric else make("not", test))
            if is_numeric and test.op == "eq":
                excesses.append(nodes.scaled(-1, excess(test)))
        sizes = (max(map(abs, self._ranges(node))) for node in excesses)
        leeways = (ROUNDING * size if size < math.inf else 0.0 for size in sizes)
        return all(
            self._upper_expectation(x, leeway) <= leeway
            for x, leeway in zip(excesses, leeways, strict=True)
        )

    def ends(self, node: Node) -> tuple[float, float]:
        """Return a lower and an upper bound on the expectation of `node` under the responses."""
        return -self._upper_expectation(nodes.scaled(-1, node), math.inf), self._upper_expectation(
            node, math.inf
        )

    def move_by(self, offsets: Mapping[Variable, tuple[float, float]]) -> None:
        """Add to some actions' responses an unknown offset, which lies between the given bounds."""
        for variable, ends in offsets.items():
            x = nodes.var(variable)
            self.actions[x] = make("add", self.actions[x], self._expect.unknown(*ends))


def _bound_atom_by_atom(instance: Instance, upper_of: Callable[[Node, float], float]) -> float:
    """Return an upper bound for an instance with convex atoms, by bounding each argument.

    `upper_of(node, goal)` bounds the expectation of one expression.
    """
    affine = nodes.scaled(instance.signs[0], instance.affine)
    bound = upper_of(nodes.minus(affine, const(instance.tolerance)), -math.inf)
    for atom in instance.atoms:
        if not math.isfinite(bound):
            break
        amounts = [make("if", atom.when, argument, nodes.ZERO) for argument in atom.arguments]
        if atom.function == "max":
            bound += max(upper_of(amount, 0.0) for amount in amounts)
        else:
            sizes = (
                max(upper_of(x, 0.0), upper_of(nodes.scaled(-1, x), 0.0), 0.0) for x in amounts
            )
            bound += math.hypot(*sizes)
    return bound


def _possible_values(node: Node, ranges: Ranges) -> set[nodes.Value] | None:
    """Return a set that holds every value of an expression, or None if no small one is evident."""
    if node.constant:
        return {node.value}
    if node.op == "var":
        return set(node.value.values) if node.value.values else None
    if node.op in nodes.CONDITIONS or node.op in ("floor", "bucket", "argmax"):
        low, high = ranges(node)
        is_few = high - low < MOST_VALUES
        return {const(k).value for k in range(int(low), int(high) + 1)} if is_few else None
    is_choice = node.op in ("if", "pick")
    operands = node.args[1:] if is_choice else node.args
    parts = [_possible_values(operand, ranges) for operand in operands]
    known = [part for part in parts if part is not None]
    if len(known) < len(parts):
        return None
    if is_choice:
        return set().union(*known)
    if math.prod(map(len, known)) > MOST_VALUES:
        return None
    results = (make(node.op, *map(const, xs), value=node.value) for xs in itertools.product(*known))
    return {result.value for result in results}


class Expectations:
    """Writes expectations under an unknown distribution of outcomes, in its unknown moments.

    `unknowns` has a variable for each moment so far. `facts` has expressions of them that are at
    least 0 for every distribution. A relation that the facts omit can only make a bound looser.
    """

    def __init__(self, elements: Elements, ranges: Ranges) -> None:
        self.unknowns: set[Variable] = set()
        self.facts: list[Node] = []
        self._ranges = ranges
        self._expander = Expander()
        self._moments: dict[Node, Node] = {}
        self._chances: dict[Variable, list[Node]] = {}
        means = {
            nodes.var(v): self._unknown_moment(nodes.var(v))
            for v in elements.declared(Reads.CONTINUOUS_OUTCOME)
        }
        for name in {v.simplex: None for v in elements.declared(Reads.OUTCOME) if v.simplex}:
            self._sum_to_one([mean for y, mean in means.items() if y.value.simplex == name])
        # A convex set holds the mean of its points.
        for test in elements.outcome_constraints:
            if test.reads_any(Reads.CONTINUOUS_OUTCOME):
                self.facts += _facts_of(nodes.replaced(test, means))

    def mean(self, node: Node) -> Node:
        """Return the expectation of an expression of the context and the outcome."""
        if not node.reads_any(Reads.OUTCOME):
            return node
        self._expander.terms.begin()
        terms = []
        for monomial, coefficient in self._expander(node).items():
            indeterminates = [self._expander.indeterminates[k] for k in monomial]
            moment = self._moment(
                product_of([x for x in indeterminates if x.reads_any(Reads.OUTCOME)])
            )
            known = (
                indeterminate
                for indeterminate in indeterminates
                if not indeterminate.reads_any(Reads.OUTCOME)
            )
            terms.append(make("mul", const(coefficient), *known, moment))
        return make("add", *terms)

    def _moment(self, product: Node) -> Node:
        """Return the expectation of a product of functions of the outcome.

        For one finite outcome it is a sum over the probabilities of its values. Otherwise it is an
        unknown of its own.
        """
        if product.constant:
            return product
        y, *others = nodes.variables(product)
        if others or not y.values or (product.op == "var" and len(y.values) > MOST_CHANCES):
            return self._unknown_moment(product)
        values = (nodes.substitute(product, {y: value}, Reads.OUTCOME) for value in y.values)
        pairs = zip(values, self._chances_of(y), strict=True)
        return make("add", *(make("mul", *pair) for pair in pairs))

    def _unknown_moment(self, product: Node) -> Node:
        if product not in self._moments:
            y = product.value if product.op == "var" else None
            simplex = (y.simplex, y.simplex_size) if y else (None, 0)
            self._moments[product] = self.unknown(*self._ranges(product), *simplex)
        return self._moments[product]

    def _chances_of(self, y: Variable) -> list[Node]:
        """Return an expression for the probability of each value of a finite outcome."""
        if y not in self._chances:
            size = len(y.values or ())
            if size == 2:
                second = self.unknown(0, 1)
                self._chances[y] = [nodes.minus(nodes.ONE, second), second]
            else:
                self._chances[y] = [self.unknown(0, 1, y.name, size) for _ in range(size)]
                self._sum_to_one(self._chances[y])
        return self._chances[y]

    def _sum_to_one(self, shares: list[Node]) -> None:
        self.facts += _facts_of(make("eq", make("add", *shares), nodes.ONE))

    def unknown(self, low: float, high: float, simplex: str | None = None, size: int = 0) -> Node:
        """Return a new unknown from `low` to `high`, which may be an entry of a `simplex`."""
        variable = Variable(
            "", "", Reads.CONTEXT, Kind.NUMBER, low, high, simplex=simplex, simplex_size=size
        )
        self.unknowns.add(variable)
        return nodes.var(variable)


class Bounder:
    """Finds upper bounds on expressions, by interval arithmetic after some algebra.

    It cancels terms, completes squares, adds multiples of facts, and splits into cases. A *fact* is
    an expression that is known to be at least 0. Only a piecewise expression that reads one of the
    `unknowns` is split. Every variable counts as a context here.
    """

    def __init__(self, ranges: Ranges, unknowns: set[Variable]) -> None:
        self._ranges = ranges
        self._unknowns = unknowns
        self._expander = Expander()
        self._fractions: dict[Node, Node] = {}
        self._work = 0
        # The ranges of the polynomials' indeterminates that the current case's facts have narrowed.
        self._narrowed: dict[int, tuple[float, float]] = {}

    def upper(self, node: Node, gate: Node, facts: Sequence[Node], goal: float) -> float:
        """Return an upper bound that holds wherever `gate` does. It stops improving at `goal`."""
        self._work = 0
        return self._bound_by_cases(node, gate, list(facts), goal)

    def _bound_by_cases(self, node: Node, gate: Node, facts: list[Node], goal: float) -> float:
        """Bound `node` as a whole, or else in each case of its first piecewise subexpression."""
        if gate == nodes.FALSE:
            return -math.inf
        bound = self._bound_with_facts(node, [*facts, *_facts_of(gate)], goal)
        if bound <= goal:
            return bound
        splittable = (part for part in nodes.subexpressions(gate, node) if self._can_split(part))
        if (part := next(splittable, None)) is None:
            return bound
        worst = -math.inf
        for value, case_facts in _cases(part):
            if worst > goal or self._work > MOST_WORK:
                return bound
            if all(self._ranges(fact)[1] >= 0 for fact in case_facts):
                in_case, case_gate, *old_facts = (
                    nodes.replaced(x, {part: value}) for x in (node, gate, *facts)
                )
                worst = max(
                    worst, self._bound_by_cases(in_case, case_gate, old_facts + case_facts, goal)
                )
        return min(bound, worst)

    def _can_split(self, node: Node) -> bool:
        is_piecewise = node.op in ("argmax", "max", "min", "abs", "lt", "le")
        reads = is_piecewise and not self._unknowns.isdisjoint(nodes.variables(node))
        return reads and not may_be_blank(node)

    def _bound_with_facts(self, node: Node, facts: list[Node], goal: float) -> float:
        """Bound `node` plus nonnegative multiples of the facts, as Lagrange multipliers would.

        The multiples are chosen greedily, and each cancels one term.
        """
        polynomial = self._expand(node)
        self._narrowed = {}
        if (bound := self._bound(polynomial, goal)) <= goal:
            return bound
        fact_polynomials = [self._expand(fact) for fact in facts]
        for fact in fact_polynomials:
            self._narrow_by(fact)
        bound = self._bound(polynomial, goal)
        for _ in range(MOST_FACTS):
            best = polynomial
            for trial in _plus_one_fact(polynomial, fact_polynomials):
                if bound <= goal or self._work > MOST_WORK:
                    return bound
                if (trial_bound := self._bound(trial, goal)) < bound:
                    best = trial
                    bound = trial_bound
            if best is polynomial:
                break
            polynomial = best
        return bound

    def _narrow_by(self, fact: Polynomial) -> None:
        """Narrow the range of an indeterminate, if a fact is linear in it and reads no other."""
        monomials = [monomial for monomial in fact if monomial]
        if len(monomials) != 1 or len(monomials[0]) != 1:
            return
        (indeterminate,) = monomials[0]
        slope = fact[indeterminate,]
        low, high = self._indeterminate_range(indeterminate)
        root = float(-fact.get((), 0) / slope)
        ends = (max(low, root), high) if slope > 0 else (low, min(high, root))
        self._narrowed[indeterminate] = ends if ends[0] <= ends[1] else (low, high)

    def _indeterminate_range(self, indeterminate: int) -> tuple[float, float]:
        return self._narrowed.get(indeterminate) or self._ranges(
            self._expander.indeterminates[indeterminate]
        )

    def _expand(self, node: Node) -> Polynomial:
        """Return a polynomial, with each `floor(x)` written as `x` less an unknown in [0, 1]."""
        stand_ins: dict[Node, Node] = {}
        for part in nodes.subexpressions(node):
            if part.op in ("floor", "snap"):
                stand_ins[part] = nodes.replaced(part.args[0], stand_ins)
            if part.op == "floor":
                fraction = Variable("", "", Reads.CONTEXT, Kind.NUMBER, 0, 1)
                fractional_part = self._fractions.setdefault(part, nodes.var(fraction))
                stand_ins[part] = nodes.minus(stand_ins[part], fractional_part)
        self._work += node.size
        self._expander.terms.begin()
        return self._expander(nodes.replaced(node, stand_ins) if stand_ins else node)

    def _bound(self, polynomial: Polynomial, goal: float) -> float:
        bound = self._bound_by_intervals(polynomial)
        if bound > goal:
            bound = min(bound, self._bound_by_intervals(self._maximise_out_squares(polynomial)))
        return bound

    def _bound_by_intervals(self, polynomial: Polynomial) -> float:
        """Return an upper bound by interval arithmetic, term by term.

        Two kinds of terms are bounded together, and exactly: a convex parabola in one
        indeterminate, and the linear terms in the entries of one simplex.
        """
        self._work += len(polynomial)
        indeterminates = self._expander.indeterminates
        most = 0.0
        on_simplex: dict[tuple[str, int], list[float]] = defaultdict(list)
        # A parabola that opens upwards is highest at an end.
        squared = {m[0] for m, c in polynomial.items() if len(m) == 2 and m[0] == m[1] and c > 0}
        for z in squared:
            a = float(polynomial[z, z])
            b = float(polynomial.get((z,), 0))
            most += max(x * (a * x + b) for x in self._indeterminate_range(z))
        for monomial, coefficient in polynomial.items():
            if 0 < len(monomial) <= 2 and monomial[0] == monomial[-1] and monomial[0] in squared:
                continue
            alone = indeterminates[monomial[0]] if len(monomial) == 1 else nodes.ZERO
            if alone.op == "var" and alone.value.simplex:
                on_simplex[alone.value.simplex, alone.value.simplex_size].append(float(coefficient))
                continue
            powers = (
                self._indeterminate_range(k)
                if n == 1
                else self._ranges(make("pow", indeterminates[k], const(n)))
                for k, n in Counter(monomial).items()
            )
            most += reduce(interval_product, powers, (float(coefficient),) * 2)[1]
        for (_, size), slopes in on_simplex.items():
            most += max([*slopes, 0.0] if len(slopes) < size else slopes)
        return float(most) if most == most else math.inf

    def _maximise_out_squares(self, polynomial: Polynomial) -> Polynomial:
        """Return a polynomial that is at least as large, by maximising over each concave parabola.

        The maximum of `-a z^2 + b z` over `z` is `b^2 / (4 a)`, whatever other indeterminates `b`
        reads.
        """
        squares = [m[0] for m, c in polynomial.items() if len(m) == 2 and m[0] == m[1] and c < 0]
        for z in sorted(squares, key=lambda z: polynomial[z, z]):
            a = -polynomial.get((z, z), Fraction(0))
            linear_terms = {m: c for m, c in polynomial.items() if z in m and m != (z, z)}
            self._work += len(polynomial) // 10 + len(linear_terms) ** 2
            if a <= 0 or any(m.count(z) > 1 for m in linear_terms) or self._work > MOST_WORK:
                continue
            b = {tuple(k for k in m if k != z): c for m, c in linear_terms.items()}
            peak = ({tuple(sorted(m + n)): b[m] * b[n] / (4 * a)} for m in b for n in b)
            polynomial = total([{m: c for m, c in polynomial.items() if z not in m}, *peak])
        return polynomial


def _plus_one_fact(polynomial: Polynomial, facts: list[Polynomial]) -> Iterator[Polynomial]:
    """Yield the polynomial plus each positive multiple of a fact that cancels one of its terms."""
    for fact in facts:
        multiples = {-polynomial[m] / c: None for m, c in fact.items() if m and m in polynomial}
        yield from (total([polynomial, scale(fact, k)]) for k in multiples if k > 0)


def _cases(node: Node) -> list[Case]:
    """Return the branches of a comparison, an `abs`, a `min`, a `max` or an `argmax`."""
    args = node.args
    if node.op in ("lt", "le"):
        gap = nodes.minus(args[1], args[0])
        return [(nodes.TRUE, [gap]), (nodes.FALSE, [nodes.scaled(-1, gap)])]
    options = [args[0], nodes.scaled(-1, args[0])] if node.op == "abs" else args
    sign = -1 if node.op == "min" else 1
    cases = []
    for place, chosen in enumerate(options):
        value = const(place) if node.op == "argmax" else chosen
        others = [option for option in options if option is not chosen]
        cases.append((value, [nodes.scaled(sign, nodes.minus(chosen, x)) for x in others]))
    return cases


def _facts_of(condition: Node) -> list[Node]:
    """Return expressions that are at least 0 if a conjunction of comparisons holds."""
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
                # `bucket(x, n) == k` gives `0 <= n * x - k <= 1`.
                past_the_edge = nodes.minus(make("mul", *bucket.args), number)
                facts += [past_the_edge, nodes.minus(nodes.ONE, past_the_edge)]
    return facts
