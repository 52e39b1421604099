"""Resolve the expressions, sets and indices of the syntax tree into checked nodes and finite sets.

Every `let` and every function call is expanded in place, and every reduction is unrolled. An
`expr` is a piece of the syntax tree, and `bindings` has the indices and parameters in its scope.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from typing import Any, TypeVar

from omm_dsl.base import limits
from omm_dsl.compiler.checking import typing_rules as rules
from omm_dsl.compiler.checking.applications import ApplicationBuilder, ShapedNodes
from omm_dsl.compiler.checking.memories import MemoryBuilder
from omm_dsl.compiler.checking.scope import Bindings, Checked, Indexed, Meaning, Namespace
from omm_dsl.compiler.checking.unknown_names import Advisor
from omm_dsl.compiler.elements import FiniteSet, GroupSet, axes_of, label
from omm_dsl.compiler.expressions import budget, nodes
from omm_dsl.compiler.expressions.nodes import Node, Positions, const, make
from omm_dsl.errors import Span, SpecError, nearest
from omm_dsl.language import tree
from omm_dsl.language.printer import show
from omm_dsl.language.tree import names_in
from omm_dsl.tables.columns import Kind

Resolved = TypeVar("Resolved")
# The cost of expanding one call of a `let` function, in terms, beside the cost of its body.
CALL_TERMS = 16
BOOLS = FiniteSet(Positions([Fraction(0), Fraction(1)]), Kind.BOOL)


class Resolver:
    """Resolves the expressions of one statement after another.

    - `position` is the place of the current statement, which may use the names declared before it.
    - `values` and `functions` are the two symbol tables, which `names.py` fills in.
    - `terms` counts how far the current expression has expanded, against `limits.TERMS`.
    """

    def __init__(self, checked: Checked) -> None:
        self.has_responses = any(isinstance(s, tree.Respond) for s in checked.program.statements)
        self._statements = checked.program.statements
        self._applications = ApplicationBuilder(checked)
        self._memories = MemoryBuilder(checked)
        self.values = Namespace()
        self.functions = Namespace()
        self.position = 0
        self._built_in = {"t": nodes.var(checked.round), "inf": const(math.inf)}
        self._cache: dict[Any, Any] = {}
        self.terms = budget.TermCounter()
        self._depth = 0

    def begin(self, position: int) -> None:
        """Start on the statement at `position`."""
        self.position = position
        self._depth = 0
        self.terms.begin()

    def number(self, expr: tree.Expr, bindings: Bindings) -> Node:
        return rules.number(self.expression(expr, bindings), expr.span)

    def condition(self, expr: tree.Expr, bindings: Bindings) -> Node:
        return rules.condition(self.expression(expr, bindings), expr.span)

    def constant(self, expr: tree.Expr, bindings: Bindings) -> Fraction:
        return rules.constant(self.number(expr, bindings), expr.span)

    def integer(self, expr: tree.Expr, bindings: Bindings, least: int | None = None) -> int:
        return rules.integer(self.expression(expr, bindings), expr.span, least)

    def expression(self, expr: tree.Expr, bindings: Bindings) -> Node:
        """Return the checked node of an expression of any kind."""
        self.terms.spend(1, expr.span)
        self._depth += 1
        if self._depth > limits.EXPANDED_NESTING:
            raise nodes.too_deep(expr.span)
        node = self._resolve(expr, bindings)
        self._depth -= 1
        return node

    def _resolve(self, expr: tree.Expr, bindings: Bindings) -> Node:
        span = expr.span
        match expr:
            case tree.Name(name):
                return self._scalar(name, span, bindings)
            case tree.Number(value) | tree.Text(value):
                return const(value, span=span)
            case tree.Comparison(operands, symbols):
                # `a < b < c` means `a < b and b < c`.
                links = zip(operands, symbols, operands[1:], strict=False)
                tests = [self._comparison(*link, span, bindings) for link in links]
                return make("and", *tests, span=span)
            case tree.Boolean(truth):
                return const(truth, Kind.BOOL, span)
            case tree.Subscript():
                return self._subscript(expr, bindings)
            case tree.Call():
                return self._call(expr, bindings)
            case tree.Reduction():
                key = self._reduction_key(expr, bindings)
                return self._cached(key, partial(self._reduction, expr, bindings))
            case tree.Unary("not", operand):
                return make("not", self.condition(operand, bindings), span=span)
            case tree.Unary(sign, operand):
                factor = nodes.MINUS_ONE if sign == "-" else nodes.ONE
                return make("mul", factor, self.number(operand, bindings), span=span)
            case tree.Chain():
                return self._chain(expr, bindings)
            case tree.Power(base, exponent):
                pair = self.number(base, bindings), self.number(exponent, bindings)
                return make("pow", *pair, span=span)
            case tree.Conditional():
                return self._conditional(expr, bindings)
        raise SpecError(
            "this is a set or a table, but a single value is needed",
            span,
            "Test a set with `x in S`; declare a table as a `param` with indices.",
        )

    def _conditional(self, expr: tree.Conditional, bindings: Bindings) -> Node:
        test = self.condition(expr.condition, bindings)
        # The branch that is not taken may be invalid, as `x[i - 1]` is for the first index.
        if test.constant:
            return self.expression(expr.then if test.value else expr.otherwise, bindings)
        then = self.expression(expr.then, bindings)
        otherwise = self.expression(expr.otherwise, bindings)
        if then.kind is not otherwise.kind:
            then = self.number(expr.then, bindings)
            otherwise = self.number(expr.otherwise, bindings)
        return make("if", test, then, otherwise, span=expr.span)

    def _reduction_key(self, expr: tree.Reduction, bindings: Bindings) -> Any:
        """Return a reduction's key in the cache, which omits the indices that it does not read."""
        read = self._cached(id(expr), lambda: names_in(expr))
        values = tuple((name, node, node.kind) for name, node in bindings.items() if name in read)
        return id(expr), values

    def _reduction(self, expr: tree.Reduction, bindings: Bindings) -> Node:
        name = expr.name
        span = expr.span
        if name not in ("norm", *rules.REDUCTIONS, *rules.ARG_EXTREMA):
            fix = "Only `sum`, `min`, `max`, `argmin`, `argmax`, `any`, `all` and `norm` do."
            raise SpecError(f"`{name}` does not take `for`", span, fix)
        tuples = self.index_tuples(expr.indices, bindings)
        items = self.unroll(tuples, lambda inner: self.expression(expr.body, inner), span)
        if name in rules.ARG_EXTREMA:
            keys = [[inner[index.name] for index in expr.indices] for inner in tuples]
            return rules.arg_extremum(name, keys, items, span)
        if name == "norm":
            return rules.norm(items, None, span)
        return rules.reduction(name, items, span)

    def lookup(
        self, name: str, span: Span | None, bindings: Bindings, noun: str = "name"
    ) -> Meaning:
        """Return the meaning of a name that is used as this `noun`: "name", "set" or "domain"."""
        if name in bindings:
            return bindings[name]
        if name in self._built_in and not self.values.visible(name, self.position):
            return self._built_in[name]
        if name in self.values.symbols:
            return self.values.find(name, noun, span, self.position)
        advisor = self._advisor(bindings)
        fix = advisor.unknown_value(name) if noun == "name" else advisor.unknown_set(name, noun)
        raise SpecError(f"unknown {noun} '{name}'", span, fix)

    def _advisor(self, bindings: Bindings) -> Advisor:
        statement = self._statements[self.position]
        return Advisor(statement, self.values.symbols, self.functions.symbols, bindings)

    def _scalar(self, name: str, span: Span | None, bindings: Bindings) -> Node:
        """Return the single value that a name stands for."""
        meaning = self.lookup(name, span, bindings)
        if isinstance(meaning, Node):
            # A variable takes the span of this use, so that errors point here.
            return nodes.var(meaning.value, span) if meaning.op == "var" else meaning
        if isinstance(meaning, Indexed):
            raise SpecError(f"'{name}' needs an index", span, f"Write `{name}[i]`.")
        fix = f"Range over it with an index, as in `[i in {name}]`."
        raise SpecError(f"'{name}' is a set, but a single value is needed", span, fix)

    def _chain(self, expr: tree.Chain, bindings: Bindings) -> Node:
        """Return the node of operands that are joined by operators of one precedence."""
        first_operator = expr.operators[0]
        span = expr.span
        if first_operator in ("and", "or"):
            decisive = nodes.FALSE if first_operator == "and" else nodes.TRUE
            tests = []
            for operand in expr.operands:
                tests.append(self.condition(operand, bindings))
                # As in Python, `i > 1 and x[i - 1]` must not look at what its guard excludes.
                if tests[-1] == decisive:
                    break
            return make(first_operator, *tests, span=span)
        items = [self.number(expr.operands[0], bindings)]
        for symbol, operand in zip(expr.operators, expr.operands[1:], strict=True):
            item = self.number(operand, bindings)
            if symbol == "%":
                items = [make("mod", make("mul", *items, span=span), item, span=span)]
            elif symbol == "/":
                items.append(make("inverse", item, span=operand.span))
            else:
                items.append(nodes.scaled(-1, item) if symbol == "-" else item)
        return make("add" if first_operator in "+-" else "mul", *items, span=span)

    def _comparison(
        self, left: tree.Expr, symbol: str, right: tree.Expr, span: Span | None, bindings: Bindings
    ) -> Node:
        item = self.expression(left, bindings)
        if symbol not in ("in", "not in"):
            return rules.compare(symbol, item, self.expression(right, bindings), span)
        members = self.finite_set(right, bindings)
        self.terms.spend(len(members.positions) // 2, span)
        return rules.membership(item, members, symbol != "in", span)

    def _subscript(self, expr: tree.Subscript, bindings: Bindings) -> Node:
        table = self.lookup(expr.name, expr.span, bindings)
        if not isinstance(table, Indexed):
            fix = f"Remove the index, or declare it with one, as in `{expr.name}[i in S]`."
            raise SpecError(f"'{expr.name}' has no indices", expr.span, fix)
        if len(expr.indices) != table.rank:
            cause = f"'{expr.name}' has {table.rank} indices, but {len(expr.indices)} are given"
            raise SpecError(cause.replace("1 indices", "1 index"), expr.span, "Give one for each.")
        keys = tuple(self.expression(index, bindings) for index in expr.indices)
        entry = self._cached((id(table), keys), lambda: self._entry(expr, table, keys))
        return nodes.var(entry.value, expr.span) if entry.op == "var" else entry

    def _entry(self, expr: tree.Subscript, table: Indexed, keys: tuple[Node, ...]) -> Node:
        """Return `table[keys]`. A key that is not constant becomes a "pick" among its values."""
        for place, key in enumerate(keys):
            if key.constant:
                continue
            options = rules.possible_values(key)
            if options is None:
                fix = "Index by a constant, a variable over a finite set, or a `bucket`."
                raise SpecError("an index needs known values", expr.indices[place].span, fix)
            self.terms.spend(len(options.positions), expr.span)
            choices = [
                self._entry(expr, table, (*keys[:place], const(value), *keys[place + 1 :]))
                for value in options.positions
            ]
            rules.check_alike(expr.name, choices, expr.span)
            return make("pick", key, *choices, value=options.positions, span=expr.span)
        wanted = tuple(key.value for key in keys)
        if wanted in table.entries:
            return table.entries[wanted]
        listed = [", ".join(map(label, key)) for key in table.entries]
        shown = ", ".join(map(label, wanted))
        near = isinstance(wanted[0], str) and nearest(shown, listed)
        fix = f"Its entries run from [{listed[0]}] to [{listed[-1]}]." if listed else "It has none."
        raise SpecError(
            f"'{expr.name}' has no entry [{shown}]",
            expr.span,
            f'Did you mean "{near}"?' if near else fix,
        )

    def _cached(self, key: Any, compute: Callable[[], Resolved]) -> Resolved:
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def _entries(self, expr: tree.Expr, bindings: Bindings) -> dict[tuple[Any, ...], Node]:
        """Return the `elements` of an expression, by their index tuples."""
        meaning = isinstance(expr, tree.Name) and self.lookup(expr.name, expr.span, bindings)
        if isinstance(meaning, Indexed):
            self.terms.spend(len(meaning.entries) // 4, expr.span)
            return meaning.entries
        return {(): self.expression(expr, bindings)}

    def elements(self, expr: tree.Expr, bindings: Bindings) -> list[Node]:
        """Return the entries of a table that is named without indices, or else the one value."""
        return list(self._entries(expr, bindings).values())

    def array(self, expr: tree.Expr, bindings: Bindings) -> ShapedNodes:
        """Return the `elements` of an expression, and their shape."""
        if not (entries := self._entries(expr, bindings)):
            raise SpecError("this table is empty", expr.span, "Give its indices some values.")
        return list(entries.values()), tuple(map(len, axes_of(list(entries))))

    def _apply(self, expr: tree.Call, bindings: Bindings) -> Node:
        match expr.arguments:
            case (tree.Text(name), tree.Brackets((low, high)), *rest):
                ends = self.constant(low, bindings), self.constant(high, bindings)
                if ends[0] > ends[1]:
                    raise SpecError("this range is empty", expr.span, "Put the lower end first.")
                arguments = [self.array(argument, bindings) for argument in rest]
                return self._applications.apply(name, ends, arguments, expr.span)
        fix = "Build the spec in Python, with `omm.apply(function, x, range=(lo, hi))`."
        raise SpecError("`apply` stands for a Python function", expr.span, fix)

    def _memory(self, expr: tree.Call, bindings: Bindings) -> Node:
        """Return the variable of a `previous` or a `total`. It is named by its source text."""
        if expr.name == "previous" or len(expr.arguments) != 1:
            check_arity(expr, 2)
        value, *others = (self.expression(argument, bindings) for argument in expr.arguments)
        name = show(expr)
        for index, node in bindings.items():
            if node.constant and index in names_in(expr):
                name += f" at {index}={label(node.value, node.kind)}"
        if expr.name == "previous":
            return self._memories.previous(name, value, others[0], expr.span)
        key = others[0] if others else None
        return self._memories.total(name, value, key, expr.span)

    def _call(self, expr: tree.Call, bindings: Bindings) -> Node:
        name = expr.name
        span = expr.span
        arguments = expr.arguments
        # A `let` function hides a built-in one of its name, but only in later statements.
        if name not in rules.FUNCTIONS or self.functions.visible(name, self.position - 1):
            return self._let_call(expr, bindings)
        if name in rules.REDUCTIONS:
            items = [item for argument in arguments for item in self.elements(argument, bindings)]
            return rules.reduction(name, items, span)
        if name in rules.ARG_EXTREMA:
            # With no entries, `arg_extremum` raises the error for a wrong number of arguments.
            entries = self._entries(arguments[0], bindings) if len(arguments) == 1 else {}
            keys = [[const(value) for value in key] for key in entries]
            return rules.arg_extremum(name, keys, list(entries.values()), span)
        if name == "apply":
            return self._apply(expr, bindings)
        if name in ("previous", "total"):
            return self._memory(expr, bindings)
        if name == "norm":
            return self._norm(expr, bindings)
        check_arity(expr, rules.ARITY[name])
        return rules.function(name, [self.expression(each, bindings) for each in arguments], span)

    def _let_call(self, expr: tree.Call, bindings: Bindings) -> Node:
        """Expand a call of a function that a `let` statement defines."""
        name = expr.name
        if name not in self.functions.symbols:
            raise self._not_a_function(expr, bindings)
        let = self.functions.find(name, "function", expr.span, self.position)
        assert isinstance(let, tree.Let)
        assert let.parameters is not None
        check_arity(expr, len(let.parameters))
        args = tuple(self.expression(argument, bindings) for argument in expr.arguments)
        parameters = dict(zip(let.parameters, args, strict=True))
        self.terms.spend(CALL_TERMS, expr.span)
        # The body sees the names that were declared before the `let`.
        with self._at_position(self.functions.symbols[name].position):
            key = (name, args, tuple(arg.kind for arg in args))
            return self._cached(key, partial(self.expression, let.value, parameters))

    def _not_a_function(self, expr: tree.Call, bindings: Bindings) -> SpecError:
        name = expr.name
        if name == "quantile":
            fix = "Write `estimate NAME = quantile(…)`, and use that name here."
            return SpecError("a `quantile` can only be estimated", expr.span, fix)
        if name in ("grid", "logit_grid", "simplex", "smooth"):
            fix = f"Use it after the colon of a declaration, as in `outcome y: {name}(…)`."
            return SpecError(f"`{name}` is a domain, but a single value is needed", expr.span, fix)
        return self._advisor(bindings).unknown_function(expr)

    def _norm(self, expr: tree.Call, bindings: Bindings) -> Node:
        """Return `norm(x)`, `norm(x, order)`, or the Euclidean norm of several arguments."""
        arguments = expr.arguments
        rest = []
        for argument in arguments[1:]:
            rest += self.elements(argument, bindings)
        # Only a constant can be the norm's order.
        if not all(item.constant for item in rest):
            return rules.norm([*self.elements(arguments[0], bindings), *rest], None, expr.span)
        has_order = len(arguments) > 1
        check_arity(expr, 2 if has_order else 1)
        order = self.number(arguments[1], bindings) if has_order else None
        return rules.norm(self.elements(arguments[0], bindings), order, expr.span)

    @contextmanager
    def _at_position(self, position: int) -> Iterator[None]:
        outer = self.position
        self.position = position
        try:
            yield
        finally:
            self.position = outer

    def finite_set(self, expr: tree.Expr, bindings: Bindings) -> FiniteSet:
        """Return the finite set that an expression stands for. Groups stand for their labels."""
        resolved = self.any_set(expr, bindings)
        if isinstance(resolved, FiniteSet):
            return resolved
        if any(member.registry for member in resolved.members):
            raise SpecError(
                "these groups are not all known in advance, so they cannot be listed here",
                expr.span,
                "Declare the column of their `each` with a finite set of values.",
            )
        names = (name for member in resolved.members for name in member.labels)
        return FiniteSet(Positions(names), Kind.TEXT)

    def any_set(self, expr: tree.Expr, bindings: Bindings) -> FiniteSet | GroupSet:
        """Return the finite set, or the groups, that an expression stands for."""
        span = expr.span
        match expr:
            case tree.Name("bool") if not self.values.visible("bool", self.position):
                return BOOLS
            case tree.Name(name):
                meaning = self.lookup(name, span, bindings, "set")
                if isinstance(meaning, FiniteSet | GroupSet):
                    return meaning
            case tree.Range(first, last):
                start = self.integer(first, bindings)
                stop = self.integer(last, bindings)
                return self._progression(Fraction(start), Fraction(1), stop - start + 1, span)
            case tree.Call("grid"):
                return self._grid(expr, bindings)
            case tree.Call("logit_grid", arguments):
                check_arity(expr, 3)
                low, high = (self.constant(end, bindings) for end in arguments[:2])
                return _logit_grid(low, high, self.integer(arguments[2], bindings, least=1), span)
            case tree.Braces(items):
                self._advisor(bindings).refuse_bare_words(expr)
                return _listed_set([self.expression(item, bindings) for item in items], items)
            case tree.Brackets():
                fix = "Write `lo <= x <= hi` for an interval, or `{a, b}` for a set."
                raise SpecError("brackets are not a finite set", span, fix)
        raise SpecError(
            "this is not a set", span, "Write `{a, b}`, `1..n` or `grid(lo, hi, steps)`."
        )

    def _grid(self, expr: tree.Call, bindings: Bindings) -> FiniteSet:
        check_arity(expr, 3)
        low, high, count = (self.constant(argument, bindings) for argument in expr.arguments)
        if 0 < count < 1:
            fix = "Give the number of steps: `grid(0, 1, 10)` has steps of 0.1."
            raise SpecError("a grid does not take the size of a step", expr.arguments[2].span, fix)
        steps = self.integer(expr.arguments[2], bindings, least=1)
        if low >= high:
            raise SpecError("this grid does not rise", expr.span, "Put the lower end first.")
        return self._progression(low, (high - low) / steps, steps + 1, expr.span)

    def _progression(
        self, first: Fraction, step: Fraction, size: int, span: Span | None
    ) -> FiniteSet:
        return self._cached(
            (first, step, size), lambda: _arithmetic_progression(first, step, size, span)
        )

    def index_tuples(
        self,
        indices: Sequence[tree.Index],
        bindings: Bindings,
        values_of: Callable[[tree.Index, Bindings], list[Node]] | None = None,
    ) -> list[Bindings]:
        """Return a copy of `bindings` extended by each tuple of the indices that passes `where`.

        `values_of` gives the values of one index, which by default are the `members` of its set.
        """
        tuples = [bindings]
        for place, index in enumerate(indices):
            if any(index.name == earlier.name for earlier in indices[:place]):
                fix = "Give one of them another name."
                raise SpecError(f"the index '{index.name}' appears twice", index.span, fix)
            extended: list[Bindings] = []
            for outer in tuples:
                values = (values_of or self.members)(index, outer)
                most = limits.INSTANCES
                if len(values) * len(tuples) > most:
                    cause = f"these indices have more than {most:,} tuples, which is the limit"
                    raise SpecError(cause, index.span, "Use smaller sets, or groups with `each`.")
                self.terms.spend(len(values) // 4, index.span)
                extended += ({**outer, index.name: value} for value in values)
            tuples = [inner for inner in extended if self._passes(index.where, inner)]
        return tuples

    def members(self, index: tree.Index, bindings: Bindings) -> list[Node]:
        """Return the members of an index's set, as constants."""
        index_set = self.finite_set(index.over, bindings)
        key = (index_set.positions, index_set.kind)
        return self._cached(
            key, lambda: [const(value, index_set.kind) for value in index_set.positions]
        )

    def _passes(self, where: tree.Expr | None, bindings: Bindings) -> bool:
        if where is None:
            return True
        test = self.condition(where, bindings)
        if not test.constant:
            fix = "Move it to `when`, or into the expression with `if … else`."
            raise SpecError("an index's `where` cannot depend on the round", where.span, fix)
        return bool(test.value)

    def unroll(
        self,
        tuples: Sequence[Bindings],
        resolve: Callable[[Bindings], Resolved],
        span: Span | None,
        separately: bool = False,
    ) -> list[Resolved]:
        """Return `resolve` of each index tuple. Raise early if the pace shows too much work.

        With `separately`, the limit on terms applies to each tuple, and not to their sum.
        """
        results = []
        for done, inner in enumerate(budget.paced(tuples, span)):
            if separately:
                self.terms.begin()
            before = self.terms.count
            results.append(resolve(inner))
            # The first tuple may pay for work that later ones reuse, so the second sets the pace.
            if done == 1 and not separately:
                self.terms.foresee((self.terms.count - before) * (len(tuples) - 2), span)
        return results


_EXAMPLE_CALLS = {
    "grid": "grid(lo, hi, steps)",
    "logit_grid": "logit_grid(lo, hi, steps)",
    "quantile": "quantile(x, level)",
    "clip": "clip(x, lo, hi)",
    "bucket": "bucket(x, parts)",
    "previous": "previous(x, first)",
    "total": "total(x)` or `total(x, key)",
    "smooth": "smooth(lo, hi, peak)",
}


def check_arity(call: tree.Call, wanted: int) -> None:
    """Raise `SpecError` unless a call has the `wanted` number of arguments."""
    if len(call.arguments) == wanted:
        return
    placeholders = ["x", "y", "z", *["…"] * wanted][:wanted]
    example = _EXAMPLE_CALLS.get(call.name, f"{call.name}({', '.join(placeholders)})")
    plural = "" if wanted == 1 else "s"
    cause = f"`{call.name}` takes {wanted} argument{plural}, not {len(call.arguments)}"
    raise SpecError(cause, call.span, f"Write `{example}`.")


MOST_LOG_ODDS = 20


def _spend_on_set(size: int, span: Span | None) -> None:
    """Count the work of building a set of this size, and refuse one that is too large."""
    if size > limits.SET_SIZE:
        cause = f"this set has more than {limits.SET_SIZE:,} members, which is the limit"
        raise SpecError(cause, span, "Use a smaller set, or an interval.")
    budget.spend(4 * max(size, 0), span)


def _arithmetic_progression(
    first: Fraction, step: Fraction, size: int, span: Span | None
) -> FiniteSet:
    const(first + step, span=span)  # Refuses points with too many digits.
    _spend_on_set(size, span)
    # This is `first + k * step` over a common denominator, which avoids arithmetic in fractions.
    start = first.numerator * step.denominator
    stride = step.numerator * first.denominator
    denominator = first.denominator * step.denominator
    points = (Fraction(start + stride * k, denominator) for k in range(size))
    return FiniteSet(Positions(points), Kind.NUMBER)


def _logit_grid(low: Fraction, high: Fraction, steps: int, span: Span | None) -> FiniteSet:
    """Return probabilities whose log-odds are evenly spaced from `low` to `high`.

    Each is rounded to four significant digits of its distance from the nearer of 0 and 1.
    """
    if not -MOST_LOG_ODDS <= low < high <= MOST_LOG_ODDS:
        fix = f"Give log-odds that rise, between -{MOST_LOG_ODDS} and {MOST_LOG_ODDS}."
        raise SpecError("these are not the ends of a `logit_grid`", span, fix)
    _spend_on_set(steps + 1, span)
    points = []
    for k in range(steps + 1):
        log_odds = low + (high - low) * k / steps
        distance = Fraction(f"{1 / (1 + math.exp(abs(log_odds))):.3e}")
        points.append(1 - distance if log_odds > 0 else distance)
    if len(set(points)) < len(points):
        raise SpecError("this grid is too fine for its four digits", span, "Use fewer steps.")
    return FiniteSet(Positions(points), Kind.NUMBER)


def _listed_set(members: list[Node], written: Sequence[tree.Expr]) -> FiniteSet:
    """Return the set `{a, b, ...}`. `written` has the syntax of each member, for messages."""
    values: dict[Any, None] = {}
    for member, expr in zip(members, written, strict=True):
        value = rules.constant(member, expr.span)
        if member.kind is not members[0].kind:
            cause = f"this set mixes {members[0].kind.value} with {member.kind.value}"
            raise SpecError(cause, expr.span, "Keep one kind of value in a set.")
        if value in values:
            raise SpecError("this value is in the set twice", expr.span, "Remove one.")
        values[value] = None
    return FiniteSet(Positions(values), members[0].kind if members else Kind.NUMBER)
