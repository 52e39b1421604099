"""Numbers, names and tables as plain text, and how results show in a terminal or a notebook."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from html import escape
from os.path import commonprefix
from typing import Any

WIDEST_CELL = 52


class Displayed:
    """A base for results whose `str` is also what a prompt or a notebook shows."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        headline, _, rest = str(self).partition("\n")
        return f"<div><strong>{escape(headline)}</strong><pre>{escape(rest)}</pre></div>"


def number(value: float, unit: float = 1.0) -> str:
    """Return a number as text, for a quantity whose usual size is `unit`.

    A unit under 10 gives four decimals, or as many as show two digits of the unit. One under 1,000
    gives two, and a larger one none. Tiny units and huge values get scientific notation.
    """
    if not math.isfinite(value):
        return str(value)
    unit_exponent = math.floor(math.log10(unit)) if 0 < unit < math.inf else 0
    if unit_exponent < 1:
        decimals = max(4, 1 - unit_exponent)
    elif unit_exponent < 3:
        decimals = 2
    else:
        decimals = 0
    if decimals > 8 or abs(value) >= 1e15:
        if abs(value) <= 10.0 ** (unit_exponent - 4):
            return "0"
        value_exponent = math.floor(math.log10(abs(value)))
        digits = min(max(value_exponent - unit_exponent + 2, 2), 15)
        return f"{value:.{digits}e}"
    # Adding 0 drops the sign of -0.0.
    return f"{round(value, decimals) + 0.0:,.{decimals}f}"


def figure(value: float) -> str:
    """Return a number that has no usual size as text, with at least three significant digits."""
    return number(value, abs(value) / 10)


def round_outwards(value: float, decimals: int, direction: Callable[[float], int]) -> float:
    """Round a bound in the `direction` `math.floor` or `math.ceil`, so that it stays a bound.

    A value that is a round number but for floating-point error becomes that round number.
    """
    if not math.isfinite(value):
        return value
    scaled = round(value * 10.0**decimals, max(8 - decimals, 2))
    return round(direction(scaled) / 10.0**decimals, decimals) + 0.0


def proved_ends(lower: float, upper: float, decimals: int = 4) -> list[str]:
    """Return an interval's two ends as text, rounded outwards, or one text if they then agree."""
    ends = (round_outwards(lower, decimals, math.floor), round_outwards(upper, decimals, math.ceil))
    return list(dict.fromkeys(f"{end:.{decimals}f}" for end in ends))


def share(count: float, whole: float) -> str:
    """Return a count as a percentage of the whole."""
    return "under 0.1%" if count < whole / 1000 else f"{count / whole:.1%}"


def listed(names: Sequence[str], most: int = 6) -> str:
    """Join the first `most` names with commas, and say how many more there are."""
    text = ", ".join(names[:most])
    if len(names) > most:
        text += f" and {len(names) - most:,} more"
    return text


def natural_sort_key(name: str) -> list[Any]:
    """Return a key for natural sorting, in which "a2" comes before "a10"."""
    # Splitting on a group puts the numbers at the odd positions.
    parts = re.split(r"((?:(?<![\w.])-)?[0-9]+(?:\.[0-9]+)?(?:e-[0-9]+)?)", name)
    return [float(part) if k % 2 else part.casefold() for k, part in enumerate(parts)]


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 round" or "2,000 rounds"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Return a user's text with control characters escaped, so that no terminal obeys them."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Return a table as indented lines. The first column is aligned left, and the others right."""
    columns = zip(header, *rows, strict=True)
    clipped_columns = [clipped_distinctly(column, WIDEST_CELL) for column in columns]
    widths = [max(map(len, column)) for column in clipped_columns]
    lines = []
    for first, *others in zip(*clipped_columns, strict=True):
        padded = [first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]
        lines.append(("  " + "  ".join(padded)).rstrip())
    return lines


def clipped(text: str, width: int) -> str:
    """Fit a user's text to a `width`. The middle is cut, as names tend to differ at their ends."""
    text = printable(text)
    half = width // 2
    return text if len(text) <= width else f"{text[: half - 1]}…{text[-half:]}"


def clipped_distinctly(names: Sequence[str], width: int) -> list[str]:
    """Clip some names to a `width`, so that different names still read differently.

    Names that would be clipped alike also show the stretch where they first differ. If that is not
    enough, they are numbered.
    """
    by_clipped: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        by_clipped.setdefault(clipped(name, width), []).append(name)
    shown = {}
    for short, alike in by_clipped.items():
        if len(alike) == 1:
            shown[alike[0]] = short
            continue
        texts = [printable(name) for name in alike]
        edge = width // 4
        start = max(len(commonprefix(texts)) - edge // 2, 0)
        middles = [text[start : start + width - 2 * edge - 2] for text in texts]
        for ordinal, (name, middle) in enumerate(zip(alike, middles, strict=True), 1):
            shown[name] = f"{short[:edge]}…{middle}…{short[-edge:]}"
            if middles.count(middle) > 1:
                shown[name] += f" #{ordinal}"
    return [shown[name] for name in names]


def title(name: str, index: dict[str, Any]) -> str:
    """Return a coordinate's name with its index values, such as `calibrated[winter, 0.3]`."""
    values = (
        str(value).lower() if isinstance(value, bool) else str(value) for value in index.values()
    )
    return f"{name}[{', '.join(values)}]" if index else name
