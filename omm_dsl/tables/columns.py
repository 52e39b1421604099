"""What a spec expects of one column of data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum


class Kind(Enum):
    """The type of a value. Each member's value is its name in messages."""

    NUMBER = "a number"
    BOOL = "a condition"
    TEXT = "text"
    DATE = "a date"


@dataclass(frozen=True)
class Column:
    """The name and the domain of a column that a spec reads.

    low, high: the ends of the domain, if that is an interval.
    values: the members of the domain, if that is finite.
    optional: whether a cell may be blank.
    is_mixed: whether a column of numbers may also hold labels, as under `real or text`.

    Text is decoded to a `str`, or None if blank. All else is decoded to a float, or NaN if blank. A
    bool is 0 or 1, and a date is its seconds since 1970, ignoring its time zone. A label in a mixed
    column becomes a huge float that no measurement could be: the `text_code` of `base/labels.py`,
    or the `numeral_code` if the label is spelt in digits.
    """

    name: str
    kind: Kind
    low: float = -math.inf
    high: float = math.inf
    values: tuple[float, ...] | tuple[str, ...] | None = None
    optional: bool = False
    is_mixed: bool = False
