"""The elements of an explanation, and their rendering as plain text or as LaTeX."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from omm_dsl.base.display import Displayed, printable, table

WIDTH = 96
_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "#$%&_{}"},
        # In braces, so that a row or an item never seems to start with an optional argument.
        **{character: f"{{{character}}}" for character in "[]*`"},
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
    }
)


def escape(text: str) -> str:
    """Return LaTeX that prints a text, whatever characters it has."""
    return printable(text).translate(_ESCAPES)


@dataclass(frozen=True)
class Math:
    """A formula, as plain `text` and as `latex`. It may be a block, or stand inside a paragraph."""

    text: str
    latex: str

    def inside(self, text: str, latex: str) -> Math:
        """Return this formula put in the place of the `@` in each of two templates."""
        return Math(text.replace("@", self.text), latex.replace("@", self.latex))

    def __add__(self, other: Math) -> Math:
        return Math(self.text + other.text, self.latex + other.latex)


Inline = str | Math


class Paragraph:
    """A paragraph, whose `pieces` are joined with nothing between them."""

    def __init__(self, *pieces: Inline) -> None:
        self.pieces = pieces


@dataclass(frozen=True)
class Tabular:
    """A table in an explanation. Its cells may be formulas."""

    header: Sequence[Inline]
    rows: Sequence[Sequence[Inline]]


@dataclass(frozen=True)
class Listing:
    """Code, which keeps its layout."""

    lines: Sequence[str]


Element = Paragraph | Math | Tabular | Listing


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Element]


def as_text(sections: Sequence[Section]) -> str:
    parts = []
    for section in sections:
        parts += [f"{section.title}\n{'-' * len(section.title)}", *map(block_text, section.blocks)]
    return "\n\n".join(parts)


def _inline_text(piece: Inline) -> str:
    return printable(piece if isinstance(piece, str) else piece.text)


def block_text(block: Element) -> str:
    """Return one element as plain text."""
    match block:
        case Paragraph():
            return textwrap.fill(
                "".join(map(_inline_text, block.pieces)), WIDTH, break_on_hyphens=False
            )
        case Math():
            return textwrap.fill(
                _inline_text(block), WIDTH, initial_indent="  ", subsequent_indent="      "
            )
        case Tabular():
            header, *rows = ([*map(_inline_text, row)] for row in (block.header, *block.rows))
            return "\n".join(table(header, rows))
        case Listing():
            return "\n".join(f"  {printable(line)}".rstrip() for line in block.lines)


def as_latex(sections: Sequence[Section]) -> str:
    """Return a LaTeX fragment that needs only `amsmath`. With no `verbatim`, it fits a slide."""
    parts = []
    for section in sections:
        parts += [rf"\subsection*{{{escape(section.title)}}}", *map(_block_latex, section.blocks)]
    return "\n\n".join(parts)


def _inline_latex(piece: Inline) -> str:
    return escape(piece) if isinstance(piece, str) else f"${piece.latex}$"


def _block_latex(block: Element) -> str:
    match block:
        case Paragraph():
            return "".join(map(_inline_latex, block.pieces))
        case Math():
            return f"\\[\n  {block.latex}\n\\]"
        case Tabular():
            header, *rows = (
                " & ".join(map(_inline_latex, row)) for row in (block.header, *block.rows)
            )
            return _tabular("l" + "r" * (len(block.header) - 1), [header, *rows], r"\hline")
        case Listing():
            lines = (escape(line).replace(" ", "~") for line in block.lines)
            return _tabular("l", [rf"\texttt{{\footnotesize {line}}}" for line in lines])


def _tabular(columns: str, rows: Sequence[str], rule: str = "") -> str:
    """Return a centred `tabular`. `columns` has the alignments, and `rule` follows row 1."""
    first, *rest = (rf"  {row} \\" for row in rows)
    lines = [rf"\begin{{tabular}}{{{columns}}}", first + rule, *rest, r"\end{tabular}"]
    return "\n".join([r"\begin{center}", *lines, r"\end{center}"])


class Explanation(Displayed):
    """A spec, or one round of it, in words and formulas. It prints as `omm explain` does."""

    def __init__(self, sections: Sequence[Section]) -> None:
        self._sections = sections

    def to_latex(self) -> str:
        """Return a LaTeX fragment that needs only `amsmath`."""
        return as_latex(self._sections)

    def __contains__(self, text: str) -> bool:
        return text in str(self)

    def __str__(self) -> str:
        return as_text(self._sections)
