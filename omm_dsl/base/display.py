"""Plain-text tables, and how results show themselves in a terminal or a notebook."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from html import escape
from os.path import commonprefix
from typing import Any

WIDEST_CELL = 52


class Displayed:
    """Shows as its `str` everywhere."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        headline, _, rest = str(self).partition("\n")
        return f"<div><strong>{escape(headline)}</strong><pre>{escape(rest)}</pre></div>"


def number(value: float, unit: float = 1.0) -> str:
    """Four decimals for the sizes that averages usually have, and always two digits of `unit`."""
    if not math.isfinite(value):
        return str(value)
    power = math.floor(math.log10(unit)) if 0 < unit < math.inf else 0
    decimals = max(4 if power < 1 else 2 if power < 3 else 0, 1 - power)
    if decimals > 8 or abs(value) >= 1e15:
        digits = math.floor(math.log10(abs(value) or 1)) - power + 2
        return f"{value:.{min(max(digits, 2), 15)}e}" if abs(value) > 10.0 ** (power - 4) else "0"
    return f"{round(value, decimals) + 0.0:,.{decimals}f}"


def figure(value: float) -> str:
    """A value that stands alone, with at least three digits of its own."""
    return number(value, abs(value) / 10)


def outwards(value: float, decimals: int, direction: Callable[[float], int]) -> float:
    """Rounded away from what is not proved, unless it is a round number up to float error."""
    if not math.isfinite(value):
        return value
    exact = round(value * 10.0**decimals, max(8 - decimals, 2))
    return round(direction(exact) / 10.0**decimals, decimals) + 0.0


def proved_ends(lower: float, upper: float, decimals: int = 4) -> list[str]:
    """A bracket's ends, rounded outwards. They are one if they then agree."""
    ends = (outwards(lower, decimals, math.floor), outwards(upper, decimals, math.ceil))
    return list(dict.fromkeys(f"{end:.{decimals}f}" for end in ends))


def share(count: float, whole: float) -> str:
    return "under 0.1%" if count < whole / 1000 else f"{count / whole:.1%}"


def listed(names: Sequence[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def natural(name: str) -> list[Any]:
    """A key by which the numbers within names sort by their values."""
    parts = re.split(r"((?:(?<![\w.])-)?[0-9]+(?:\.[0-9]+)?(?:e-[0-9]+)?)", name)
    return [float(part) if k % 2 else part.casefold() for k, part in enumerate(parts)]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Users' text, with anything that a terminal would obey spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Indented lines with the first column to the left and the others to the right."""
    columns = zip(header, *rows, strict=True)
    cells = list(zip(*(distinct(column, WIDEST_CELL) for column in columns), strict=True))
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in cells
    ]


def clipped(text: str, width: int) -> str:
    """Users' text on one line. Names tend to differ at their ends, so the middle goes."""
    text, half = printable(text), width // 2
    return text if len(text) <= width else f"{text[: half - 1]}…{text[-half:]}"


def distinct(names: Sequence[str], width: int) -> list[str]:
    """Clipped names. Where two would read alike, each keeps the place at which they part."""
    alike: dict[str, dict[str, None]] = {}
    for name in names:
        alike.setdefault(clipped(name, width), {})[name] = None
    shown = {}
    for short, some in alike.items():
        whole, edge = list(map(printable, some)), width // 4
        start = max(len(commonprefix(whole)) - edge // 2, 0)
        middles = [text[start : start + width - 2 * edge - 2] for text in whole]
        for k, (name, middle) in enumerate(zip(some, middles, strict=True)):
            parted = f"{short[:edge]}…{middle}…{short[-edge:]}"
            is_clear = middles.count(middle) == 1
            shown[name] = short if len(some) == 1 else parted if is_clear else f"{parted} #{k + 1}"
    return [shown[name] for name in names]


def title(name: str, index: dict[str, Any]) -> str:
    """A coordinate's name with its index values, such as `calibrated[winter, 0.3]`."""
    values = (str(v).lower() if isinstance(v, bool) else str(v) for v in index.values())
    return f"{name}[{', '.join(values)}]" if index else name
