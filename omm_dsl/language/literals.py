"""Python values as expressions."""

from __future__ import annotations

import datetime
import math
import numbers
from collections.abc import Mapping, Set
from decimal import Decimal
from fractions import Fraction
from typing import Any

from omm_dsl.base import limits
from omm_dsl.errors import Span, SpecError
from omm_dsl.language import tree
from omm_dsl.language.words import exact_number, too_deep, too_many_digits


def literal(value: object, span: Span | None = None) -> tree.Expr:
    """The tree that the parser would make of this value written out.

    A float counts as its shortest decimal, so 0.1 is exactly 1/10, and a date as its ISO string.
    Lists, tuples and arrays become tables; sets and ranges become sets.
    """
    return _literal(value, span, 1)


def _literal(value: Any, span: Span | None, depth: int) -> tree.Expr:
    if depth > limits.NESTING:
        raise too_deep(span)
    match value := plain_value(value):
        case tree.Expr():
            return value
        case bool():
            return tree.Boolean(value, span=span)
        case str():
            return tree.Text(str(value), span=span)
        case datetime.date():
            return tree.Text(value.isoformat(), span=span)
        case numbers.Real() | Decimal():
            return _number(value, span)
        case range(step=1):
            ends = _number(value.start, span), _number(value.stop - 1, span)
            return tree.Range(*ends, span=span)
        case Set() | range():
            members = (_literal(member, span, depth + 1) for member in _ordered(value, span))
            return tree.Braces(tuple(members), span=span)
        case list() | tuple():
            items = (_literal(item, span, depth + 1) for item in value)
            return tree.Brackets(tuple(items), span=span)
    raise SpecError(
        f"a value of type `{type(value).__name__}` cannot be part of a spec",
        span,
        "Use a number, a string, a bool, a date, or a list of those. Write a formula with the "
        "spec's own variables and functions, or pass a Python function to `omm.apply`.",
    )


def plain_value(value: Any) -> Any:
    """Unwrap arrays and their scalars, without importing numpy."""
    if len(getattr(value, "shape", ())) == 1 and hasattr(value, "to_numpy"):
        return list(value.to_numpy() if _is_float32(value) else value)
    if getattr(value, "ndim", 0) and hasattr(value, "__array__"):
        return list(value)
    # A float32 knows its own shortest decimal, which `item` would lose.
    if hasattr(value, "item") and hasattr(value, "dtype") and not isinstance(value, numbers.Real):
        return value.astype("M8[us]").item() if value.dtype == "M8[ns]" else value.item()
    return value


def _is_float32(series: Any) -> bool:
    return str(getattr(series, "dtype", "")).lower() == "float32"


def may_have_labels(value: object) -> bool:
    """Whether it is a dict, a Series or a frame, or a list that holds one."""
    if isinstance(value, list | tuple):
        return any(isinstance(item, Mapping) or hasattr(item, "iloc") for item in value)
    has_columns = hasattr(type(value), "columns")
    return isinstance(value, Mapping) or hasattr(value, "iloc") or has_columns


def _ordered(members: Any, span: Span | None) -> list[Any]:
    """Sets of the language are ordered and Python's are not, so those are sorted."""
    if isinstance(members, range):
        if members[limits.SET_SIZE :]:
            raise SpecError(f"a set holds at most {limits.SET_SIZE:,} values", span, "Use fewer.")
        return list(members)
    try:
        return sorted(members)
    except TypeError:
        raise SpecError("this set mixes kinds of value", span, "Use one kind.") from None


def _number(value: Any, span: Span | None) -> tree.Expr:
    if not isinstance(value, numbers.Rational) and math.isnan(value):
        raise SpecError("NaN cannot be part of a spec", span, "Give a number.")
    size: tree.Expr
    denominator = 1
    if isinstance(value, numbers.Rational):
        numerator, denominator = abs(int(value.numerator)), int(value.denominator)
        if max(numerator, denominator) >= 10**limits.NUMBER_DIGITS:
            raise too_many_digits(span)
        size = tree.Number(Fraction(numerator), span=span)
    elif abs(value) == math.inf:
        size = tree.Name("inf", span=span)
    else:
        size = tree.Number(abs(exact_number(str(value), span)), span=span)
    signed = tree.Unary("-", size, span=span) if value < 0 else size
    if denominator == 1:
        return signed
    return tree.Chain((signed, tree.Number(Fraction(denominator), span=span)), ("/",), span=span)
