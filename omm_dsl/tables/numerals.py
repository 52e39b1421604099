"""Numbers as people write them: decimal points, decimal commas and grouped thousands."""

from __future__ import annotations

import re
from collections.abc import Iterable
from decimal import Decimal

# One mark before exactly three digits is a fraction in one country and thousands in the next.
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_PLAIN = re.compile(r"[+-]?(?:\d+(?:([.,])\d*)?|([.,])\d+)(?:[eE][+-]?\d+)?")
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}([.,'’ \xa0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?",
)


def parse_number(text: str, decimal: str = ".", grouping: str = "") -> float:
    """The number that `text` spells, or a ValueError that says what is wrong with it.

    `decimal` and `grouping` are the marks known to start a fraction and to group thousands here,
    or "". They matter only for the likes of 1,234: every other spelling speaks for itself.
    """
    text = text.replace("\N{MINUS SIGN}", "-")
    if (match := _AMBIGUOUS.fullmatch(text)) and match[1] != decimal:
        whole, fraction = text.replace(match[1], ""), text.replace(",", ".")
        if decimal and match[1] == grouping:
            return float(whole)
        raise ValueError(
            f"could mean {whole} or {fraction}.\nWrite {whole} or {fraction}0, or save the "
            "file with decimal points and no thousands separators."
        )
    if _PLAIN.fullmatch(text):
        return float(text.replace(",", "."))
    if match := _GROUPED.fullmatch(text):
        return float(text.replace(match[1], "").replace(",", "."))
    raise ValueError(
        "is not a number.\nWrite a plain number such as 0.25; a missing value is an empty cell, "
        "NA, or a word that --na names."
    )


def parse_percentage(text: str, decimal: str, grouping: str) -> float:
    """The decimal meant: 0.7 / 100 in floats is not 0.007."""
    return float(Decimal(repr(parse_number(_bare(text), decimal, grouping))) / 100)


def _bare(text: str) -> str:
    return text.strip().removesuffix("%").rstrip()


def is_number(text: str) -> bool:
    """Whether `text` spells a number under either decimal mark."""
    return bool(_PLAIN.fullmatch(text) or _GROUPED.fullmatch(text))


def decimal_mark(cells: Iterable[object], default: str) -> str:
    """The decimal mark that `cells` prove: `default` if they prove none, "" if both."""
    return one_mark(proved_marks(cells), default)


def proved_marks(cells: Iterable[object]) -> set[str]:
    marks = set()
    for text in {_bare(cell) for cell in cells if isinstance(cell, str)}:
        if _AMBIGUOUS.fullmatch(text):
            continue
        if match := _PLAIN.fullmatch(text):
            marks.add(match[1] or match[2])
        elif match := _GROUPED.fullmatch(text):
            marks.add(match[2] or {".": ",", ",": "."}.get(match[1], ""))
    return marks & {".", ","}


def one_mark(marks: set[str], default: str) -> str:
    if not marks:
        return default
    return marks.pop() if len(marks) == 1 else ""


def grouping_mark(cells: Iterable[object]) -> str:
    """The point or comma that one of `cells` proves to group thousands, as 1,234.5 does; or ""."""
    for cell in cells:
        match = _GROUPED.fullmatch(_bare(cell)) if isinstance(cell, str) else None
        if match and match[1] in ".," and not _AMBIGUOUS.fullmatch(match[0]):
            return match[1]
    return ""
