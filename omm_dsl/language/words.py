"""The vocabulary of the language, and what may be written as a name or a number."""

from __future__ import annotations

import unicodedata
from collections.abc import Container
from decimal import Decimal, InvalidOperation
from fractions import Fraction

from omm_dsl.base import limits
from omm_dsl.errors import Span, SpecError

ROLES = ("context", "action", "outcome", "observe")
# The statements that make a `tree.Prefer`. No name follows these keywords.
PREFERENCES = ("prefer", "minimize", "maximize")
STATEMENTS = (
    *("param", "set", *ROLES, "groups", "let", "estimate", "respond"),
    *("loss", "require", *PREFERENCES, "track", "emit"),
)
# Keywords inside a statement. Like those that start one, they may also be used as names.
CLAUSES = (
    *("when", "where", "within", "given", "using", "trees"),
    *("start", "with", "room", "from", "optional", "seen", "each", "max"),
)
# The only words that cannot be names.
RESERVED = ("and", "or", "not", "in", "if", "else", "for", "true", "false")
TYPES = ("bool", "real", "text", "date")
FUNCTIONS = (
    *("grid", "logit_grid", "simplex", "smooth", "mean", "quantile"),
    *("sum", "min", "max", "any", "all", "argmax", "argmin", "apply", "oracle"),
    *("abs", "sqrt", "exp", "log", "floor", "ceil", "clip", "norm", "bucket", "present"),
    *("previous", "total"),
    *("year", "month", "day", "weekday", "hour"),
)

# The closing bracket for each opening one. So `x in CLOSERS` asks whether `x` opens a bracket.
CLOSERS = {"(": ")", "[": "]", "{": "}"}


def normal_name(word: str) -> str:
    """Return a name in Unicode's NFC form, so that `é` is the same however it was typed."""
    return unicodedata.normalize("NFC", word)


def is_name(word: str) -> bool:
    return word.isidentifier() and word not in RESERVED


def unused_name(text: str, taken: Container[str]) -> str:
    """Return a valid name that resembles `text`, such as a column's header, and is not `taken`."""
    stem = "".join(c if f"_{c}".isidentifier() else "_" for c in normal_name(text))
    if not is_name(stem):
        stem = f"_{stem}"
    name = stem
    count = 1
    while name in taken:
        count += 1
        name = f"{stem}_{count}"
    return name


def exact_number(spelling: str, span: Span | None = None) -> Fraction:
    """Return the exact value of a decimal literal.

    The digits are counted first, because a short literal such as `1e999999999` can be huge.
    """
    try:
        number = Decimal(spelling)
        digits_before_point = max(number.adjusted() + 1, 0)
        digits_after_point = max(-int(number.as_tuple().exponent), 0)
    except (InvalidOperation, ValueError):
        raise too_many_digits(span) from None
    if digits_before_point + digits_after_point > limits.NUMBER_DIGITS:
        raise too_many_digits(span)
    return Fraction(number)


def too_many_digits(span: Span | None) -> SpecError:
    return SpecError(
        f"written out, this number has more digits than the limit of {limits.NUMBER_DIGITS}",
        span,
        "Round it, or use other units.",
    )


def too_deep(span: Span | None) -> SpecError:
    return SpecError(
        f"this expression is nested deeper than the limit of {limits.NESTING} levels",
        span,
        "Name its parts with `let`.",
    )
