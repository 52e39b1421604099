"""When two labels are the same, and when a pandas index has none."""

from __future__ import annotations

from typing import Any
from unicodedata import normalize


def plain_text(text: str) -> str:
    """Text without the differences that nobody sees: how an accent or a space is stored."""
    if text.isascii():
        return text
    return normalize("NFC", text).replace("\xa0", " ").replace("\u202f", " ")


def is_positional(index: Any) -> bool:
    """Whether it is pandas' default index, which only counts the rows."""
    is_range = type(index).__name__ == "RangeIndex"
    return is_range and range(index.start, index.stop, index.step) == range(len(index))
