"""Fits nested text to a width, in the manner of Wadler's "A prettier printer"."""

from __future__ import annotations

from dataclasses import dataclass

WIDTH = 100
INDENT = 4


@dataclass(frozen=True)
class Break:
    """A place where a line may end. It reads as `flat` if it does not, and as `last` if it does."""

    flat: str = " "
    last: str = ""
    closing: bool = False


class Box:
    """Parts that share one line if they fit on it.

    Otherwise every break directly among them ends a line or, with `fill`, only those that must.
    Lines inside a `bracketed` block are indented one step from the line on which it opens.
    """

    def __init__(self, *parts: Part, fill: bool = False, bracketed: bool = False) -> None:
        self.parts = parts
        self.fill = fill
        self.bracketed = bracketed
        self.flat: str = "".join(map(flat, parts))


Part = str | Break | Box


def flat(part: Part) -> str:
    return part if isinstance(part, str) else part.flat


def render(block: Box) -> str:
    lines = [""]
    _place(block, lines, margin=0, trailing=0)
    return "\n".join(lines)


def _place(block: Box, lines: list[str], margin: int, trailing: int) -> None:
    """Append a block, leaving room on its last line for `trailing` more characters."""
    if len(lines[-1]) + len(block.flat) + trailing <= WIDTH:
        lines[-1] += block.flat
        return
    if block.bracketed:
        margin = len(lines[-1]) - len(lines[-1].lstrip())
    for part, ahead in zip(block.parts, _room_needed(block, trailing), strict=True):
        if isinstance(part, Box):
            _place(part, lines, margin, ahead)
        elif isinstance(part, str) or block.fill and len(lines[-1]) + 1 + ahead <= WIDTH:
            lines[-1] += flat(part)
        else:
            lines[-1] += part.last
            lines.append(" " * (margin if part.closing else margin + INDENT))


def _room_needed(block: Box, trailing: int) -> list[int]:
    """For each part, how much follows it before the next break."""
    needed = []
    for part in reversed(block.parts):
        needed.append(trailing)
        trailing = len(part.last) if isinstance(part, Break) else trailing + len(flat(part))
    return needed[::-1]
