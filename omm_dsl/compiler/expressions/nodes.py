"""The expression trees that checking builds, and the functions that build and traverse them.

In a `Node` every name is resolved and every index is unrolled, so its leaves are constants and
scalar `Variable`s. Constants are fractions, and `make` folds them in exact arithmetic.

A variable's *sort* is its place in a round, such as context or finite action (`Reads`). Its *kind*
is its type: number, bool, text or date. A *span* is a place in the spec's text, for messages.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntFlag
from fractions import Fraction
from functools import cached_property
from typing import Any

from omm_dsl.base import limits
from omm_dsl.base.labels import plain_text
from omm_dsl.compiler.expressions import budget
from omm_dsl.errors import Span, SpecError
from omm_dsl.tables.columns import Column, Kind

# A constant is exact. The only floats are the infinities and NaN.
Value = Fraction | float | str


class Reads(IntFlag):
    """The sorts of variable that an expression depends on.

    OBSERVED is the sort of a variable that is declared with `observe`. MEAN is no variable's sort:
    it marks an expression that contains a `mean`. The values of an action with a `respond`
    statement are never enumerated, so it counts as continuous even over a finite set.
    """

    NOTHING = 0
    CONTEXT = 1
    FINITE_ACTION = 2
    CONTINUOUS_ACTION = 4
    FINITE_OUTCOME = 8
    CONTINUOUS_OUTCOME = 16
    OBSERVED = 32
    MEAN = 64
    ACTION = FINITE_ACTION | CONTINUOUS_ACTION
    OUTCOME = FINITE_OUTCOME | CONTINUOUS_OUTCOME
    CONTINUOUS = CONTINUOUS_ACTION | CONTINUOUS_OUTCOME


_MEAN = int(Reads.MEAN)


@dataclass(frozen=True, eq=False)
class Variable:
    """One scalar: a declaration, or one element of an indexed declaration.

    - `name` is written as in a spec, such as `y[2]`. `column_name` is its column in a table.
    - `low` and `high` bound its values, and `values` lists them if its domain is a finite set.
    - `optional` allows it to be blank.
    - `simplex` names the simplex that it belongs to, which has `simplex_size` variables.
    - `peak` is set for a `smooth` outcome, whose density is at most `peak` times the uniform one.
    - `whole` marks an integer whose values are not listed, as the round number `t` is.
    - `is_mixed` marks a context that is declared `real or text`.
    - `is_total` marks the variable that holds a `total`.
    - `is_point` marks an entry of the point at which a convex function of means is linearised.
    """

    name: str
    column_name: str
    sort: Reads
    kind: Kind
    low: Any = -math.inf
    high: Any = math.inf
    values: tuple[Any, ...] | None = None
    optional: bool = False
    simplex: str | None = None
    peak: Fraction | None = None
    span: Span | None = None
    whole: bool = False
    simplex_size: int = 0
    is_mixed: bool = False
    is_total: bool = False
    is_point: bool = False

    @cached_property
    def column(self) -> Column:
        """The description from which its cells in a table are decoded and validated."""
        values = self.values and tuple(map(inexact, self.values))
        low = float(self.low)
        high = float(self.high)
        return Column(self.column_name, self.kind, low, high, values, self.optional, self.is_mixed)


def as_float(number: Fraction) -> float:
    """Return `float(number)`, computed in about a third of the time."""
    numerator, denominator = number.as_integer_ratio()
    return numerator / denominator


def inexact(value: Value) -> Any:
    """Return an exact constant as it appears in data: a float, or else the same text."""
    return value if isinstance(value, str) else float(value)


class Node:
    """An immutable expression, equal to another of the same structure wherever it was written.

    - `op` is "const", "var" or one of the `OPERATORS`, which is applied to the `args`.
    - `value` is a constant's value, a `Variable`, or the fixed data that an operator needs.
    - `reads` has the `Reads` flags of the whole expression, as a plain int for speed.
    - `size` counts its nodes with repetition, and `depth` counts its levels.
    - `exactness` caches the result of `exact.exactness`, and is False until that is known.
    - `is_folded_exactly` marks a constant that was computed from exact ones without rounding.

    Building a node costs steps of the compiler's budget. Use `const`, `var` or `make` to build one.
    """

    __slots__ = (
        "args",
        "depth",
        "exactness",
        "hash",
        "is_folded_exactly",
        "kind",
        "op",
        "reads",
        "size",
        "span",
        "value",
    )

    def __init__(
        self, op: str, args: tuple[Node, ...], kind: Kind, value: Any, span: Span | None
    ) -> None:
        self.op = op
        self.args = args
        self.kind = kind
        self.value = value
        self.span = span
        reads = 0
        if op == "var":
            reads = int(value.sort)
        elif op == "mean":
            reads = _MEAN
        size = 1
        depth = 0
        for arg in args:
            reads |= arg.reads
            size += arg.size
            if arg.depth > depth:
                depth = arg.depth
        self.reads: int = reads
        self.size: int = size
        self.depth: int = depth + 1
        self.exactness: Any = False
        self.is_folded_exactly = False
        # Hashing a fraction itself takes a modular inverse.
        self.hash = hash(value.as_integer_ratio() if type(value) is Fraction else (op, args, value))
        budget.spend(1 + len(args) // 4, span)
        if size > limits.TERMS:
            raise budget.too_many_terms(span)
        if depth >= limits.EXPANDED_NESTING:
            raise too_deep(span)

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Node)
            and self.hash == other.hash
            and (self.op, self.value, self.args) == (other.op, other.value, other.args)
        )

    def reads_only(self, sorts: int) -> bool:
        """Whether it reads nothing but variables of these sorts."""
        return self.reads | int(sorts) == sorts

    def reads_any(self, sorts: int) -> bool:
        """Whether it reads a variable of any of these sorts."""
        return bool(self.reads & int(sorts))

    @property
    def constant(self) -> bool:
        """Whether it is a constant."""
        return self.op == "const"

    @property
    def is_mixed(self) -> bool:
        """Whether it is a context that is `real or text`."""
        return self.op == "var" and self.value.is_mixed


def too_deep(span: Span | None) -> SpecError:
    return SpecError(
        f"with every `let` written out, this nests more than {limits.EXPANDED_NESTING} deep",
        span,
        "Compute part of it in the data.",
    )


def too_many_digits(span: Span | None) -> SpecError:
    return SpecError(
        f"this number needs more than {limits.NUMBER_DIGITS} digits, which is the limit",
        span,
        "Use a smaller or rounder number.",
    )


# A fraction of at most this many bits is taken as exact, and never as a rounded float.
_SHORT_FRACTION_BITS = 40
_MOST_BITS = int(limits.NUMBER_DIGITS * math.log2(10)) + 1


def bits(number: Fraction) -> int:
    """Return the bit length of the numerator or the denominator, whichever is longer."""
    return max(number.numerator.bit_length(), number.denominator.bit_length())


def looks_rounded(number: Fraction) -> bool:
    """Whether a fraction seems to be a rounded float, as Python's `1 / 3` is.

    It does if it is a float, or the printed form of one, with more than 14 significant digits.
    """
    if bits(number) <= _SHORT_FRACTION_BITS or number.denominator < 10**6:
        return False
    nearest = as_float(number)
    is_long = float(f"{nearest:.14g}") != nearest
    return is_long and number in (Fraction(nearest), Fraction(repr(nearest)))


def is_rounded(constant: Node) -> bool:
    """Whether a constant only approximates the number that was meant, and so is not exact."""
    if constant.is_folded_exactly or type(constant.value) is not Fraction:
        return False
    return constant.exactness is None or looks_rounded(constant.value)


def const(value: Any, kind: Kind | None = None, span: Span | None = None) -> Node:
    """Return the node of a constant. A finite number becomes a `Fraction`."""
    if type(value) is Fraction and bits(value) <= _MOST_BITS:
        return Node("const", (), kind or Kind.NUMBER, value, span)
    if isinstance(value, str):
        # Text in data is made plain in the same way, so that the two compare equal.
        return Node("const", (), Kind.TEXT, plain_text(value), span)
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        value = Fraction(value)
    if isinstance(value, Fraction) and bits(value) > _MOST_BITS:
        raise too_many_digits(span)
    return Node("const", (), kind or Kind.NUMBER, value, span)


def var(variable: Variable, span: Span | None = None) -> Node:
    """Return the node that reads a variable. Its span is by default that of the declaration."""
    return Node("var", (), variable.kind, variable, span or variable.span)


ZERO = const(0)
ONE = const(1)
MINUS_ONE = const(-1)
TRUE = const(1, Kind.BOOL)
FALSE = const(0, Kind.BOOL)
# The operators whose value is true or false.
CONDITIONS = {"lt", "le", "eq", "ne", "and", "or", "not", "member", "present"}
CALENDAR_FIELDS = ("year", "month", "day", "weekday", "hour")
# Every operator, with its usual number of arguments. A test takes each one through every pass.
# These are not evident from their names:
#   inverse(x)         1 / x
#   present(x)         whether x is not blank
#   member(x)          whether x is among the `Positions` in the node's `value`
#   position(x)        the place of x among those `Positions`, or -1
#   pick(x, a, b, ...) the option at the place of x among those `Positions`: a table lookup
#   argmax(a, b, ...)  the place of the first largest argument, counted from 0
#   bucket(x, n)       which of n equal parts of [0, 1] holds x, counted from 0
#   snap(x, target)    target if x differs from it only by rounding error, else x
#   apply(a, b, ...)   a call of the Python function in the node's `value`
OPERATORS = {
    **dict.fromkeys(["inverse", "abs", "sqrt", "exp", "log", "floor", "round", "not"], 1),
    **dict.fromkeys(["present", "member", "position", "mean", *CALENDAR_FIELDS], 1),
    **dict.fromkeys(["add", "mul", "mod", "pow", "min", "max", "norm", "bucket", "snap"], 2),
    **dict.fromkeys(["argmax", "apply"], 2),
    **dict.fromkeys(["lt", "le", "eq", "ne", "and", "or"], 2),
    **dict.fromkeys(["if", "pick"], 3),
}


def _power(base: Any, exponent: Any) -> Any:
    """Return a power, which is exact if the base is a fraction and the exponent is an integer."""
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
        if (bits(base) - 1) * abs(exponent) > _MOST_BITS:
            raise OverflowError
        return base ** int(exponent)
    return math.pow(base, exponent)


def _square_root(x: Any) -> Any:
    """Return the square root: exactly if it is a simple fraction, and otherwise as a float."""
    guess = Fraction(math.sqrt(x)).limit_denominator(10**9) if math.isfinite(x) else x
    return guess if guess * guess == x else math.sqrt(x)


# How each operator is computed on constants, in fractions as far as the result is rational. An
# operator that is missing here is not folded, and so cannot stand in a `param` or a tolerance.
ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "add": lambda *xs: sum(xs[1:], xs[0]),
    "mul": lambda *xs: math.prod(xs[1:], start=xs[0]),
    "inverse": lambda x: 1 / x if x else math.inf,
    "mod": operator.mod,
    "pow": _power,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "not": operator.not_,
    "abs": abs,
    "sqrt": _square_root,
    "exp": math.exp,
    "log": lambda x: math.log(x) if x else -math.inf,
    "floor": lambda x: math.floor(x) if math.isfinite(x) else x,
    "min": min,
    "max": max,
    "argmax": lambda *xs: xs.index(max(xs)),
    "norm": lambda *xs: _square_root(sum(x * x for x in xs)),
    "bucket": lambda x, n: min(math.floor(x * n), n - 1) if 0 <= x <= 1 else math.nan,
    "round": lambda x: round(x) if math.isfinite(x) else x,
    "snap": lambda x, _: x,
    "present": lambda _: True,
}


def _fold(op: str, args: Sequence[Node], kind: Kind, span: Span | None) -> Node:
    """Return the constant that an operator gives on constants, marked as exact or as rounded."""
    # An infinity keeps the place where it arose, for the message about it.
    span = next((arg.span for arg in args if type(arg.value) is float and arg.span), span)
    try:
        result = ON_CONSTANTS[op](*[arg.value for arg in args])
        folded = const(result, kind, span)
    except OverflowError:
        raise too_many_digits(span) from None
    except (ValueError, ZeroDivisionError):
        return const(math.nan, kind, span)
    if type(result) is float or any(map(is_rounded, args)):
        if type(folded.value) is Fraction and bits(folded.value) > _SHORT_FRACTION_BITS:
            folded.exactness = None  # This is the mark that `is_rounded` reads.
    else:
        folded.is_folded_exactly = True
    return folded


def make(op: str, *args: Node, value: Any = None, span: Span | None = None) -> Node:
    """Return the node that applies an operator to `args`, with constants folded.

    `value` is the fixed data of an operator that needs some, as listed above `OPERATORS`.
    """
    if op not in OPERATORS:
        raise NotImplementedError(f"there is no operator {op!r}")
    if op in ("add", "mul"):
        return _sum_or_product(op, args, span)
    if op in ("and", "or"):
        return _and_or(op, args, span)
    if op in ("if", "pick"):
        if args[0].constant:
            return args[_branch(op, args[0], value, span)]
        branch_kinds = {arg.kind for arg in args[1:]}
        kind = branch_kinds.pop() if len(branch_kinds) == 1 else Kind.NUMBER
        return Node(op, args, kind, value, span)
    if op in ("min", "max") and len(args) == 1:
        return args[0]
    if op == "member" and args[0].constant:
        return TRUE if args[0].value in value else FALSE
    if op == "apply" and all(arg.constant for arg in args):
        return const(value.at_constants(*(arg.value for arg in args)), span=span)
    kind = Kind.BOOL if op in CONDITIONS else Kind.NUMBER
    if op in ON_CONSTANTS and all(arg.constant for arg in args):
        return _fold(op, args, kind, span)
    return Node(op, args, kind, value, span)


def _sum_or_product(op: str, args: tuple[Node, ...], span: Span | None) -> Node:
    """Return a sum or a product whose constants are folded into one, which comes first."""
    identity = ZERO if op == "add" else ONE
    constants = [arg for arg in args if arg.constant]
    varying = tuple(arg for arg in args if not arg.constant)
    if not constants:
        folded = identity
    elif varying and len(constants) == 1 and constants[0].kind is Kind.NUMBER:
        folded = constants[0]
    else:
        folded = _fold(op, constants, Kind.NUMBER, span)
    if not varying or (op == "mul" and folded == ZERO):
        return folded
    if folded != identity:
        return Node(op, (folded, *varying), Kind.NUMBER, None, span)
    if len(varying) == 1:
        return varying[0]
    return Node(op, varying, Kind.NUMBER, None, span)


def _and_or(op: str, args: tuple[Node, ...], span: Span | None) -> Node:
    """Return a conjunction or a disjunction, with no constant or repeated operand."""
    if len(args) == 1 and not args[0].constant:
        return args[0]
    identity = TRUE if op == "and" else FALSE
    decisive = FALSE if op == "and" else TRUE
    operands = tuple(dict.fromkeys(arg for arg in args if arg != identity))
    if decisive in operands:
        return decisive
    if len(operands) < 2:
        return operands[0] if operands else identity
    return Node(op, operands, Kind.BOOL, None, span)


class Positions(dict[Any, int]):
    """A map from each member of an ordered set to its place. It is hashable, so nodes hold it."""

    def __init__(self, keys: Iterable[Any]) -> None:
        super().__init__((key, place) for place, key in enumerate(keys))
        self._hash = hash((len(self), *itertools.islice(self, 8)))

    def __hash__(self) -> int:  # type: ignore[override]
        return self._hash


def _branch(op: str, selector: Node, keys: Positions, span: Span | None) -> int:
    """Return the place in `args` of the branch that a constant selects in an "if" or a "pick"."""
    if op == "if":
        return 1 if selector.value else 2
    if selector.value not in keys:
        fix = "A `bucket` needs its argument in [0, 1]."
        raise SpecError("for some move, this index has no value", span, fix)
    return 1 + keys[selector.value]


def scaled(factor: Any, node: Node) -> Node:
    """Return `factor * node`, for a plain number `factor`."""
    return make("mul", const(factor), node, span=node.span)


def minus(left: Node, right: Node, span: Span | None = None) -> Node:
    return make("add", left, scaled(-1, right), span=span)


def substitute(node: Node, values: Mapping[Variable, Value], sorts: int) -> Node:
    """Return `node` with constants in the place of some variables, and folded again.

    `sorts` covers the sorts of all those variables, so that other subexpressions can be skipped.
    """
    if not node.reads_any(sorts):
        return node
    if node.op == "var":
        value = values.get(node.value)
        return node if value is None else const(value, node.kind, node.span)
    first = substitute(node.args[0], values, sorts)
    if node.op in ("if", "pick") and first.constant:
        return substitute(node.args[_branch(node.op, first, node.value, node.span)], values, sorts)
    rest = [substitute(arg, values, sorts) for arg in node.args[1:]]
    return make(node.op, first, *rest, value=node.value, span=node.span)


def replaced(node: Node, replacements: Mapping[Node, Node]) -> Node:
    """Return `node` with some subexpressions replaced, and folded again."""
    rewritten = dict(replacements)
    for part in subexpressions(node):
        if part not in rewritten:
            args = tuple(rewritten[arg] for arg in part.args)
            is_same = all(map(operator.is_, args, part.args))
            rewritten[part] = (
                part if is_same else make(part.op, *args, value=part.value, span=part.span)
            )
    return rewritten[node]


def subexpressions(*roots: Node) -> Iterator[Node]:
    """Iterate over each distinct subexpression once, after its arguments."""
    visited: dict[Node, None] = {}
    _visit(roots, visited)
    return iter(visited)


def _visit(roots: Iterable[Node], visited: dict[Node, None]) -> None:
    for node in roots:
        if node not in visited:
            if node.args:
                _visit(node.args, visited)
            visited[node] = None


def variables(*roots: Node) -> list[Variable]:
    """Return the variables that some expressions read, each once."""
    return [node.value for node in subexpressions(*roots) if node.op == "var"]


def factors(node: Node) -> list[Node]:
    """Return the factors of a product, with nested products flattened."""
    return [part for arg in node.args for part in factors(arg)] if node.op == "mul" else [node]


def conjuncts(node: Node) -> list[Node]:
    """Return the conditions that an "and" joins, with nested ones flattened. TRUE has none."""
    if node.op == "and":
        return [part for arg in node.args for part in conjuncts(arg)]
    return [] if node == TRUE else [node]


def summands(
    node: Node, factor: Any = 1, whole: Callable[[Node], bool] | None = None
) -> Iterator[tuple[Any, Node]]:
    """Yield the terms of `factor * node` as pairs `(coefficient, term)`, with sums flattened.

    A sum for which `whole` returns true is kept as one term.
    """
    if node.op == "add" and not (whole and whole(node)):
        for arg in node.args:
            yield from summands(arg, factor, whole)
    elif node.op == "mul" and len(node.args) == 2 and node.args[0].constant:
        yield from summands(node.args[1], factor * node.args[0].value, whole)
    else:
        yield factor, node


def innermost(node: Node, offends: Callable[[Node], bool]) -> Node:
    """Return an innermost subexpression that `offends` and has a span, or else `node`.

    An error message underlines it.
    """
    return next((part for part in subexpressions(node) if part.span and offends(part)), node)
