"""The type rules of operators and built-in functions, and the nodes that they build.

Each function here takes checked nodes, and raises `SpecError` at `span` if a kind is wrong.
`limit_reads` enforces the order of a round: which sorts of variable each clause may read.
"""

from __future__ import annotations

from datetime import UTC, datetime
from fractions import Fraction
from typing import Any

from omm_dsl.base import limits
from omm_dsl.compiler.elements import FiniteSet, label
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.exact import exactness
from omm_dsl.compiler.expressions.nodes import (
    Node,
    Positions,
    Reads,
    Variable,
    const,
    innermost,
    make,
)
from omm_dsl.compiler.expressions.ranges import CALENDAR, may_be_blank
from omm_dsl.errors import Span, SpecError, nearest
from omm_dsl.tables.columns import Kind

# The built-in functions that `function` builds, with their numbers of arguments.
ARITY = {
    **dict.fromkeys(["abs", "sqrt", "exp", "log", "floor", "ceil"], 1),
    **dict.fromkeys(["mean", "present", *CALENDAR], 1),
    "bucket": 2,
    "clip": 3,
}
# The operator of each reduction.
REDUCTIONS = {"sum": "add", "min": "min", "max": "max", "any": "or", "all": "and"}
# The sign by which each of these becomes an argmax.
ARG_EXTREMA = {"argmax": 1, "argmin": -1}
FUNCTIONS = [*ARITY, *REDUCTIONS, *ARG_EXTREMA, "norm", "apply", "previous", "total"]
_COMPARISONS = {"<": "lt", "<=": "le", ">": "lt", ">=": "le", "==": "eq", "!=": "ne"}


def number(node: Node, span: Span | None) -> Node:
    """Return `node`, after checking that it is a number. A condition counts as 0 or 1."""
    if node.kind is Kind.TEXT:
        fix = 'Compare it instead, as in `x == "a"`, which counts as 0 or 1.'
        raise SpecError("this is text, but a number is needed", span, fix)
    if node.kind is Kind.DATE:
        fix = "Take `year`, `month`, `day`, `weekday` or `hour` of it."
        raise SpecError("this is a date, but a number is needed", span, fix)
    if node.is_mixed:
        fix = "Give it to an `estimate` as it is, or declare it `real`."
        raise SpecError("this may be text, but a number is needed", span, fix)
    return node


def condition(node: Node, span: Span | None) -> Node:
    """Return `node` as a condition, after checking that it is a bool. A blank counts as false."""
    if node.kind is not Kind.BOOL:
        example = {Kind.TEXT: 'x == "a"', Kind.DATE: 'x < "2020-01-01"'}.get(node.kind, "x > 0")
        raise SpecError(
            f"this is {node.kind.value}, but a condition is needed",
            span,
            f"Compare it with something, as in `{example}`.",
        )
    can_be_blank = node.op in ("var", "pick", "if") and may_be_blank(node)
    return make("eq", node, nodes.TRUE, span=span) if can_be_blank else node


def constant(node: Node, span: Span | None) -> Any:
    """Return the value of `node`, after checking that it is a constant, and finite if a number."""
    if not node.constant:
        raise SpecError(
            "this must be a constant, but it changes from round to round",
            span,
            "Use only numbers, params and indices here.",
        )
    if isinstance(node.value, float):
        fix = "Look for a division by zero, or a log or root of a number below its range."
        raise SpecError("this is not a finite number", span, fix)
    return node.value


def integer(node: Node, span: Span | None, least: int | None = None) -> int:
    """Return the value of `node`, which must be a constant integer of at least `least`."""
    value = constant(number(node, span), span)
    if value.denominator != 1 or (least is not None and value < least):
        wanted = "a whole number" + (f" of at least {least}" if least is not None else "")
        raise SpecError(
            f"this is {label(value)}, but {wanted} is needed", span, "Change it to one."
        )
    return int(value)


def possible_values(node: Node) -> FiniteSet | None:
    """Return a finite set that holds every value of `node`, or None if none is evident."""
    values: Any = None
    if node.op == "var":
        values = node.value.values
    elif node.kind is Kind.BOOL:
        values = [Fraction(0), Fraction(1)]
    elif node.op == "pick" and node.args[0].op == "argmax":
        values = (key.value for key in node.args[1:])
    elif node.op == "bucket":
        values = map(Fraction, range(int(node.args[1].value)))
    elif node.op in CALENDAR and node.op != "year":
        values = map(Fraction, range(CALENDAR[node.op][0], CALENDAR[node.op][1] + 1))
    return None if values is None else FiniteSet(Positions(values), node.kind)


def needs_snapping(node: Node) -> bool:
    """Whether `node` is inexact arithmetic on finite sets, such as a square root of an action.

    Such a value may be meant to equal another exactly, and miss it by a rounding error.
    """
    is_computed = node.op in ("add", "mul", "pow", "inverse", "mod", "abs", "min", "max", "sqrt")
    return is_computed and not exactness(node) and all(v.values for v in nodes.variables(node))


def snapped(node: Node, target: Node) -> Node:
    """Return `node`, made to equal `target` within rounding error if it `needs_snapping`."""
    return make("snap", node, target, span=node.span) if needs_snapping(node) else node


def _as_date(node: Node, span: Span | None) -> Node:
    """Return a text constant as a date, and any other node as it is."""
    if node.kind is not Kind.TEXT or not node.constant:
        return node
    try:
        moment = datetime.fromisoformat(node.value).replace(tzinfo=UTC)
    except ValueError:
        fix = 'Write it as year, month and day, as in "2020-01-31".'
        raise SpecError(f'"{node.value}" is not an ISO date', node.span or span, fix) from None
    return const(moment.timestamp(), Kind.DATE, node.span)


def check_alike(table: str, entries: list[Node], span: Span | None) -> None:
    """Refuse a table whose entries differ in kind, where the index changes from round to round."""
    kinds = sorted({(Kind.NUMBER if e.kind is Kind.BOOL else e.kind).value for e in entries})
    if len(kinds) > 1:
        cause = f"'{table}' mixes {kinds[0]} with {kinds[1]}"
        raise SpecError(cause, span, "Keep one kind of value in a table.")


def _check_known_text(side: Node, text: Node, span: Span | None) -> None:
    """Refuse to compare a variable over a finite set with a literal text that is not in the set."""
    values = side.value.values if side.op == "var" else None
    if values and text.constant and text.span and text.value not in values:
        near = nearest(text.value, values)
        listed = ", ".join(f'"{value}"' for value in values[:8])
        fix = f'Did you mean "{near}"?' if near else f"Its values are {listed}."
        raise SpecError(f"'{side.value.name}' is never \"{text.value}\"", text.span or span, fix)


def comparable(left: Node, right: Node, span: Span | None) -> tuple[Node, Node]:
    """Return the two sides of a comparison, after checking that their kinds agree.

    A text constant that is compared with a date becomes a date.
    """
    for side in (left, right):
        if side.is_mixed:
            number(side, span)
    if Kind.DATE in (left.kind, right.kind):
        left = _as_date(left, span)
        right = _as_date(right, span)
    if len({Kind.NUMBER if n.kind is Kind.BOOL else n.kind for n in (left, right)}) > 1:
        raise SpecError(
            f"this compares {left.kind.value} with {right.kind.value}",
            span,
            "Text and dates go in double quotes, and numbers do not.",
        )
    if left.kind is Kind.TEXT:
        _check_known_text(left, right, span)
        _check_known_text(right, left, span)
    return left, right


def _unless_blank(test: Node, *sides: Node) -> Node:
    """Return a test that is also false whenever one of these sides is blank."""
    checks = [make("present", side) for side in sides if may_be_blank(side)]
    return make("and", test, *checks, span=test.span)


def compare(symbol: str, left: Node, right: Node, span: Span | None) -> Node:
    """Return the condition `left symbol right`, which is false if either side is blank."""
    left, right = comparable(left, right, span)
    op = _COMPARISONS[symbol]
    if left.kind is Kind.TEXT and op in ("lt", "le"):
        raise SpecError("text has no order", span, "Compare it with `==`, `!=` or `in`.")
    if symbol in (">", ">="):
        left, right = right, left
    if needs_snapping(left):
        test = make(op, snapped(left, right), right, span=span)
    else:
        test = make(op, left, snapped(right, left), span=span)
    # A blank number is NaN, for which every comparison but `!=` is false already.
    if op == "ne" or left.kind is Kind.TEXT:
        return _unless_blank(test, left, right)
    return test


def _continuous_variable_in(node: Node) -> Variable | None:
    """Return a variable with which `node` varies continuously, or None if there is none."""
    if node.kind is not Kind.NUMBER or node.op in ("floor", "bucket", "argmax", *CALENDAR):
        return None
    if node.op == "var":
        return None if node.value.values or node.value.whole else node.value
    return next(filter(None, map(_continuous_variable_in, node.args)), None)


def membership(item: Node, members: FiniteSet, negate: bool, span: Span | None) -> Node:
    """Return the condition `item in members`, or `item not in members` if `negate` is set."""
    if members.kind is not Kind.TEXT and (real := _continuous_variable_in(item)):
        values = list(members.positions) or [0]
        shown = real.name if item.op == "var" else "…"
        ends = f"{label(min(values))} <= {shown} <= {label(max(values))}"
        fix = f"Write `{ends}`, or compare with `==`."
        raise SpecError(f"`in` tests for single values, but '{real.name}' is a real", span, fix)
    options = [comparable(item, const(key, span=span), span)[1] for key in members.positions]
    if needs_snapping(item):
        test = make("or", *(compare("==", item, option, span) for option in options), span=span)
    else:
        test = make("member", item, value=Positions(o.value for o in options), span=span)
    return _unless_blank(make("not", test, span=span), item) if negate else test


def reduction(name: str, items: list[Node], span: Span | None) -> Node:
    """Return the `sum`, `min`, `max`, `any` or `all` of some items."""
    check = condition if name in ("any", "all") else number
    if not items and name in ("min", "max"):
        raise SpecError(f"`{name}` of nothing", span, "Widen the set or its `where`.")
    return make(REDUCTIONS[name], *(check(item, item.span or span) for item in items), span=span)


def arg_extremum(name: str, keys: list[list[Node]], items: list[Node], span: Span | None) -> Node:
    """Return an `argmax` or `argmin`: the index value of the first item that is largest, or least.

    `keys` has the index values of each item, and there must be just one index.
    """
    if not items or len(keys[0]) != 1:
        fix = f"Write `{name}(x)` for a table with one index, or `{name}(… for k in K)`."
        raise SpecError(f"`{name}` gives the value of one index", span, fix)
    signed = (nodes.scaled(ARG_EXTREMA[name], number(item, item.span or span)) for item in items)
    places = Positions(map(Fraction, range(len(items))))
    place = make("argmax", *signed, span=span)
    return make("pick", place, *(key for (key,) in keys), value=places, span=span)


def norm(items: list[Node], order: Node | None, span: Span | None) -> Node:
    """Return the norm of some items. Its `order` is 1, 2 or infinity, and None means 2."""
    magnitudes = [make("abs", number(item, span), span=span) for item in items]
    if order is None or order == const(2):
        return make("norm", *items, span=span)
    if order == nodes.ONE:
        return make("add", *magnitudes, span=span)
    if order == const(float("inf")):
        return make("max", *magnitudes, span=span)
    fix = "Write `norm(x)`, `norm(x, 1)` or `norm(x, inf)`."
    raise SpecError("there is no such norm", order.span or span, fix)


def function(name: str, args: list[Node], span: Span | None) -> Node:
    """Return a call of one of the built-in functions in `ARITY`, whose arity has been checked."""
    x = args[0]
    if name == "present":
        return make(name, x, span=span) if may_be_blank(x) else nodes.TRUE
    if name in CALENDAR:
        if x.kind is not Kind.DATE:
            fix = "Declare the column as `date`."
            raise SpecError(f"`{name}` takes a date, but this is {x.kind.value}", x.span, fix)
        return make(name, x, span=span)
    for arg in args:
        number(arg, arg.span or span)
    match name:
        case "clip":
            return make("min", make("max", x, args[1], span=span), args[2], span=span)
        case "bucket":
            parts = const(integer(args[1], args[1].span or span, least=1))
            if parts.value > limits.SET_SIZE:
                cause = f"this makes more than {limits.SET_SIZE:,} buckets, which is the limit"
                raise SpecError(cause, args[1].span or span, "Use fewer.")
            nearest_edge = make("mul", make("round", make("mul", x, parts)), make("inverse", parts))
            return make(name, snapped(x, nearest_edge), parts, span=span)
        case "floor":
            return make(name, snapped(x, make("round", x)), span=span)
        case "ceil":
            floor_of_negated = function("floor", [nodes.scaled(-1, x)], span)
            return make("mul", nodes.MINUS_ONE, floor_of_negated, span=span)
        case "mean" if x.reads_any(Reads.MEAN):
            raise SpecError("a mean inside a mean", span, "Remove the inner `mean`.")
    return make(name, x, span=span)


# How a message describes a variable of each sort.
_NOUNS = {
    Reads.CONTEXT: "a context",
    Reads.FINITE_ACTION: "an action",
    Reads.CONTINUOUS_ACTION: "a continuous action",
    Reads.FINITE_OUTCOME: "an outcome",
    Reads.CONTINUOUS_OUTCOME: "a continuous outcome",
    Reads.OBSERVED: "only observed",
}


def limit_reads(node: Node, allowed: Reads, place: str, fix: str, span: Span | None) -> Node:
    """Return `node`, after checking that it reads only variables of the `allowed` sorts.

    In the error, `place` names the clause that is checked, and `fix` is the advice.
    """
    if node.reads_only(allowed):
        return node
    culprit = innermost(node, lambda part: not part.reads_only(allowed))
    if culprit.op != "var":
        fix = "Remove it: each statement already averages over the rounds."
        raise SpecError(f"`mean` has no meaning in {place}", culprit.span or span, fix)
    name = culprit.value.name
    noun = _NOUNS[culprit.value.sort]
    if culprit.value.values and culprit.value.sort & Reads.ACTION:
        noun = _NOUNS[Reads.FINITE_ACTION]
    raise SpecError(f"{place} cannot read '{name}', which is {noun}", culprit.span or span, fix)
