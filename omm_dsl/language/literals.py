"""Turns Python values into tree nodes, and finds the line of Python that called the builder.

The language's numbers are exact fractions. A float stands for its shortest decimal, so 0.1 is 1/10.
`find_decimals` and `with_decimals` also undo rounding errors, as in 0.30000000000000004.
"""

from __future__ import annotations

import datetime
import inspect
import linecache
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from itertools import islice
from types import FrameType
from typing import Any

from omm_dsl.base import limits
from omm_dsl.errors import Span, SpecError
from omm_dsl.language import tree
from omm_dsl.language.scanner import code_end
from omm_dsl.language.tree import children, rewrite, walk
from omm_dsl.language.words import exact_number, too_deep, too_many_digits


def literal(value: object, span: Span | None = None) -> tree.Expr:
    """Return the tree that the parser would make of `value` if it were written out.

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
            first = _number(value.start, span)
            last = _number(value.stop - 1, span)
            return tree.Range(first, last, span=span)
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
    """Return an array or a Series as a list, and a NumPy bool, string or date as Python's type.

    Any other value is returned as it is. The tests go by attribute, to avoid importing NumPy.
    """
    is_series = len(getattr(value, "shape", ())) == 1 and hasattr(value, "to_numpy")
    if is_series:
        return list(value.to_numpy() if _is_float32(value) else value)
    is_array = getattr(value, "ndim", 0) and hasattr(value, "__array__")
    if is_array:
        return list(value)
    # NumPy's numbers stay as they are: `item` would turn the float32 0.1 into 0.10000000149.
    is_numpy_scalar = hasattr(value, "item") and hasattr(value, "dtype")
    if is_numpy_scalar and not isinstance(value, numbers.Real):
        # For a time in nanoseconds, `item` gives an integer.
        return value.astype("M8[us]").item() if value.dtype == "M8[ns]" else value.item()
    return value


def _is_float32(series: Any) -> bool:
    return str(getattr(series, "dtype", "")).lower() == "float32"


def may_have_labels(value: object) -> bool:
    """Whether `value` is a dict, a Series or a frame, or a list that holds one."""
    if isinstance(value, list | tuple):
        return any(isinstance(item, Mapping) or hasattr(item, "iloc") for item in value)
    has_columns = hasattr(type(value), "columns")
    return isinstance(value, Mapping) or hasattr(value, "iloc") or has_columns


def _ordered(members: Any, span: Span | None) -> list[Any]:
    """Return a range or a Python set as a list. A set is sorted, as the language's are ordered."""
    if isinstance(members, range):
        if members[limits.SET_SIZE :]:
            raise SpecError(f"a set holds at most {limits.SET_SIZE:,} values", span, "Use fewer.")
        return list(members)
    try:
        return sorted(members)
    except TypeError:
        raise SpecError("this set mixes kinds of value", span, "Use one kind.") from None


def _number(value: Any, span: Span | None) -> tree.Expr:
    """Return the tree of a number. Literals have no sign, and a fraction is a division."""
    if not isinstance(value, numbers.Rational) and math.isnan(value):
        raise SpecError("NaN cannot be part of a spec", span, "Give a number.")
    magnitude: tree.Expr
    denominator = 1
    if isinstance(value, numbers.Rational):
        numerator = abs(int(value.numerator))
        denominator = int(value.denominator)
        if max(numerator, denominator) >= 10**limits.NUMBER_DIGITS:
            raise too_many_digits(span)
        magnitude = tree.Number(Fraction(numerator), span=span)
    elif abs(value) == math.inf:
        magnitude = tree.Name("inf", span=span)
    else:
        magnitude = tree.Number(abs(exact_number(str(value), span)), span=span)
    signed = tree.Unary("-", magnitude, span=span) if value < 0 else magnitude
    if denominator == 1:
        return signed
    return tree.Chain((signed, tree.Number(Fraction(denominator), span=span)), ("/",), span=span)


# Maps a number with a rounding error to the decimal that was meant. Both are without their signs.
DecimalCorrections = dict[Fraction, Fraction]
# Evenly spaced floats are rounded to this many digits, counted from the largest of them.
DIGITS = 10
# A difference is put down to rounding if it is at most this share of the largest of them.
ROUNDING_ERROR = 1e-13


def find_decimals(*roots: tree.Located) -> DecimalCorrections:
    """Find the numbers in these trees that have a rounding error, and the decimals that were meant.

    It looks at lists of evenly spaced floats, such as `linspace` makes, and at single floats.
    """
    decimals: DecimalCorrections = {}
    for root in roots:
        for node in walk(root):
            if isinstance(node, tree.Braces | tree.Brackets) and len(node.items) > 2:
                values = [value for value in map(_value_of, node.items) if value is not None]
                if len(values) == len(node.items):
                    decimals |= _decimals_of_grid(values)
            # The float in `param x = …` is skipped, so that a ready-made problem keeps its spec.
            if not isinstance(node, tree.Param):
                for given, meant in _decimals_of_single_floats(children(node)):
                    decimals.setdefault(given, meant)
    return decimals


def with_decimals(program: tree.Program, decimals: DecimalCorrections) -> tree.Program:
    """Return the program with each number in `decimals` replaced by the decimal that was meant.

    Every occurrence is replaced, so a number that was taken from a set is still a member of it.
    """

    def correct(node: tree.Located) -> tree.Located:
        if isinstance(node, tree.Number) and node.value in decimals:
            return replace(node, value=decimals[node.value])
        return node

    if not decimals:
        return program
    return replace(program, statements=rewrite(program.statements, correct))


def _value_of(node: tree.Expr) -> Fraction | None:
    """Return the value of a number with an optional minus sign, or None for any other node."""
    match node:
        case tree.Number(value):
            return value
        case tree.Unary("-", tree.Number(value)):
            return -value
    return None


def _decimals_of_single_floats(
    nodes: Iterable[tree.Located],
) -> Iterator[tuple[Fraction, Fraction]]:
    """Yield each number that misses a decimal of 8 digits only in its last bits, and that decimal.

    A number is never rounded to a whole one, since `1 - 1e-16` is probably meant as it is.
    """
    for node in nodes:
        if isinstance(node, tree.Number) and node.value.denominator > 10**9:
            given = node.value
            meant = Fraction(f"{float(given):.8g}")
            # A float holds 15 digits exactly, so a number that needs no more was written that way.
            is_deliberate = Fraction(f"{float(given):.15g}") == given
            if not is_deliberate and meant.denominator > 1 and abs(given / meant - 1) < 1e-15:
                yield given, meant


def _decimals_of_grid(values: list[Fraction]) -> DecimalCorrections:
    """Return the corrections to evenly spaced values. There are none if the spacing is uneven."""
    floats = [float(value) for value in values]
    step = (floats[-1] - floats[0]) / (len(floats) - 1)
    scale = max(map(abs, floats))
    tolerance = ROUNDING_ERROR * scale
    is_even = all(abs(floats[0] + k * step - x) <= tolerance for k, x in enumerate(floats))
    is_too_fine = abs(step) <= scale * 10.0 ** (2 - DIGITS)
    if not is_even or is_too_fine:
        return {}
    places = DIGITS - math.ceil(math.log10(scale))
    corrections: DecimalCorrections = {}
    for given in map(abs, values):
        meant = round(given, places)
        if 0 < abs(given - meant) <= tolerance:
            corrections[given] = meant
    # An end such as 1e-15 or `1 - 1e-15` was chosen, to keep clear of 0 or 1.
    for end in (abs(values[0]), abs(values[-1])):
        if end in corrections and (corrections[end] == 0 or Fraction(f"{float(end):.14e}") == end):
            return {}
    return corrections


# `caller` skips the stack frames of these packages, so that a message points at the user's code.
_LIBRARIES = ("omm_dsl", "numpy", "pandas", "cvxpy")


def caller() -> Span | None:
    """Return the place in the user's code that is calling the builder, or None without source."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return _frame_span(frame) if frame else None


def _frame_span(frame: FrameType) -> Span | None:
    """Return the span of the expression that a stack frame is evaluating, cut to its first line."""
    code = frame.f_code
    # There is one position for every two bytes of code.
    line, last_line, start, end = next(islice(code.co_positions(), frame.f_lasti // 2, None))
    line = line or frame.f_lineno
    text = linecache.getline(code.co_filename, line, frame.f_globals).rstrip()
    if not text:
        return None
    indentation = len(text) - len(text.lstrip())
    start = indentation + 1 if start is None else _character_position(text, start)
    end = code_end(text) if end is None or last_line != line else _character_position(text, end)
    return Span(code.co_filename, line, start, end, text)


def _character_position(text: str, byte_offset: int) -> int:
    """Convert Python's offset in UTF-8 bytes to a span's position in characters, from 1."""
    return len(text.encode()[:byte_offset].decode(errors="ignore")) + 1
