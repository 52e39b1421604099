"""Plain-text tables, and how results show themselves in a terminal or a notebook."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import Any

WIDEST_CELL = 52


class Displayed:
    """Shows as its `str` everywhere."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        headline, _, rest = str(self).partition("\n")
        return f"<div><strong>{escape(headline)}</strong><pre>{escape(rest)}</pre></div>"


def number(value: float) -> str:
    """Four decimals for the sizes that averages usually have, else four digits."""
    return f"{round(value, 4) + 0.0:.4f}" if abs(value) < 1000 else f"{value:.4g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Users' text, with anything that a terminal would obey spelt out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Indented lines with the first column to the left and the others to the right."""
    cells = [[_fitted(printable(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in cells
    ]


def _fitted(cell: str) -> str:
    half = WIDEST_CELL // 2
    return cell if len(cell) <= WIDEST_CELL else f"{cell[: half - 1]}…{cell[-half:]}"


def title(name: str, index: dict[str, Any]) -> str:
    """A coordinate's name with its index values, such as `calibrated[winter, 0.3]`."""
    values = (str(v).lower() if isinstance(v, bool) else str(v) for v in index.values())
    return f"{name}[{', '.join(values)}]" if index else name
