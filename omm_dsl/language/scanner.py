"""The lexer: cuts source text into tokens (`Lexeme`s), and groups those into statements.

Scanning never fails. Text that is not part of the language becomes a lexeme of the kind `STRAY`,
which the parser reports. So a mistake spoils only the statement that holds it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum

from omm_dsl.errors import Span
from omm_dsl.language.words import CLAUSES, CLOSERS, RESERVED, STATEMENTS, normal_name


class LexemeKind(Enum):
    """The kinds of token."""

    NAME = "name"
    KEYWORD = "keyword"  # Only the parser can tell; to the scanner every word is a name.
    NUMBER = "number"
    STRING = "string"
    SYMBOL = "symbol"
    COMMENT = "comment"
    STRAY = "stray"


@dataclass(frozen=True, slots=True)
class Lexeme:
    """A token: its kind, its text, and its place in the source."""

    kind: LexemeKind
    text: str
    span: Span


# Every lexeme but a name. Operators of other languages, such as `**`, are kept whole as strays, so
# that `hints.py` can say what to write instead.
_LEXEME = re.compile(
    r"""
      (?P<comment> \#.* )
    | (?P<string>  "(?:[^"\\]|\\.)*+" )
    | (?P<number>  (?> [0-9]+ (?:\.[0-9]+)? (?:[eE][+-]?[0-9]+)? ) (?! \w | \.(?!\.) ) )
    | (?P<symbol>  (?! \*\* | // | === | =[<>] | <> | <-(?=\s) | := | \.\.\. )
                   (?: \.\. | [<>=!]= | [-+*/%^<>=:,()\[\]{}] ) )
    | (?P<stray>   ".* | '[^']*' | [“”„][^“”"]*[“”"] | [‘’][^‘’]*[‘’]
                 | \.?[0-9] (?: \w | \.(?!\.) )*
                 | \*\* | // | === | =[<>] | <[>-] | := | \.\.\. | && | \|\| | . )
    """,
    re.VERBOSE,
)
_SPACE = re.compile(r"\s*")
# A line with a comment. The group is the code before it, whose strings may hold a `#`.
_COMMENTED = re.compile(r"""((?:[^"#]|"(?:[^"\\]|\\.)*+")*+)#.*""")


def source_lines(text: str) -> list[str]:
    """Split text into lines as an editor does. `str.splitlines` would also break at form feeds."""
    return re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))


def scan(text: str, file: str) -> list[list[Lexeme]]:
    """Return the lexemes of each line, comments included."""
    return [list(_scan_line(line, n, file)) for n, line in enumerate(source_lines(text), 1)]


def lexemes(text: str, file: str) -> Iterator[Lexeme]:
    """Yield the lexemes of all lines, scanning lazily."""
    for number, line in enumerate(source_lines(text), 1):
        yield from _scan_line(line, number, file)


def _scan_line(line: str, line_number: int, file: str) -> Iterator[Lexeme]:
    end = 0
    while space := _SPACE.match(line, end):
        start = space.end()
        if line[start : start + 1].isidentifier():
            end = start + 1
            while end < len(line) and f"_{line[end]}".isidentifier():
                end += 1
            kind = LexemeKind.NAME
            text = normal_name(line[start:end])
        elif match := _LEXEME.match(line, start):
            kind = LexemeKind(match.lastgroup)
            text = match.group()
            end = match.end()
        else:
            return
        yield Lexeme(kind, text, Span(file, line_number, start + 1, end + 1, line))


def statements(lines: list[list[Lexeme]]) -> Iterator[list[Lexeme]]:
    """Yield the lexemes of each statement, without comments.

    A line continues a statement if it is indented further than the statement's first line, so a
    spec that is indented as a whole needs no dedenting. It also does so if a bracket is open,
    unless the line can only be the start of a new statement.
    """
    current: list[Lexeme] = []
    depth = 0  # The number of open brackets.
    margin = 0  # The indentation of the current statement's first line.
    for line in lines:
        code = [lexeme for lexeme in line if lexeme.kind is not LexemeKind.COMMENT]
        if not code:
            continue
        indent = _indentation(code[0].span)
        if current and indent <= margin and (depth == 0 or opens_statement(code)):
            yield current
            current = []
            depth = 0
        if not current:
            margin = indent
        current += code
        for lexeme in code:
            depth = max(0, depth + bracket_step(lexeme))
    if current:
        yield current


def opens_statement(code: list[Lexeme]) -> bool:
    """Whether these lexemes start with a statement's keyword and a name, such as `param r`.

    That pair can only begin a statement, since two names never follow each other inside one.
    """
    return (
        len(code) > 1
        and code[0].text in STATEMENTS
        and code[1].kind is LexemeKind.NAME
        and code[1].text not in RESERVED + CLAUSES
    )


def bracket_step(lexeme: Lexeme) -> int:
    """Return the change in bracket depth: 1 for an opening bracket, -1 for a closing one, or 0."""
    if lexeme.text in CLOSERS:
        return 1
    if lexeme.text in CLOSERS.values():
        return -1
    return 0


def open_brackets(lexemes: list[Lexeme]) -> list[int]:
    """Return the positions of the brackets that these lexemes leave open, outermost first."""
    stack: list[int] = []
    for position, lexeme in enumerate(lexemes):
        if lexeme.text in CLOSERS:
            stack.append(position)
        elif stack and lexeme.text in CLOSERS.values():
            stack.pop()
    return stack


def code_end(line: str) -> int:
    """Return the character position, from 1, just past a line's code. A comment is not code."""
    commented = _COMMENTED.match(line)
    return len((commented[1] if commented else line).rstrip()) + 1


def _indentation(span: Span) -> int:
    return len(span.text[: span.column - 1].expandtabs())
