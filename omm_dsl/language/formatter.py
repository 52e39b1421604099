"""The formatter, which rewrites a spec's text in one standard style.

It works on lexemes, because the tree keeps neither comments nor parentheses. It sets the spacing,
indentation and blank lines. It keeps the author's line breaks, unless a line is too long.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby, pairwise

from omm_dsl.language import scanner
from omm_dsl.language.parser import mark_keywords, parse
from omm_dsl.language.printer import INDENT, WIDTH, show_statement
from omm_dsl.language.scanner import Lexeme, LexemeKind
from omm_dsl.language.words import CLOSERS

# No space is printed after, or before, these symbols.
_TIGHT_AFTER = {"^", "..", *CLOSERS}
_TIGHT_BEFORE = {"^", "..", ",", ":", *CLOSERS.values()}


def format_text(text: str, file: str = "<spec>") -> str:
    """Return a spec's text formatted, comments included. Raise `SpecError` if it does not parse."""
    program = parse(text, file)
    lines = scanner.scan(text, file)
    comments = {
        lexeme.span.line: lexeme.text.rstrip()
        for line in lines
        for lexeme in line
        if lexeme.kind is LexemeKind.COMMENT
    }
    output: list[str] = []
    last_line_done = 0
    for statement, lexemes in zip(program.statements, scanner.statements(lines), strict=True):
        first = lexemes[0].span.line
        last = lexemes[-1].span.line
        output += [comments.get(number, "") for number in range(last_line_done + 1, first)]
        laid_out = list(_lay_out(mark_keywords(lexemes), comments))
        too_long = any(len(code) > WIDTH for code, _ in laid_out)
        # The printer rewraps a long statement, unless that would displace a comment inside it.
        if too_long and not any(comment for _, comment in laid_out[:-1]):
            *earlier_lines, last_line = show_statement(statement).split("\n")
            _, last_comment = laid_out[-1]
            laid_out = [(code, "") for code in earlier_lines] + [(last_line, last_comment)]
        output += [_commented(code, comment) for code, comment in laid_out]
        last_line_done = last
    output += [comments.get(number, "") for number in range(last_line_done + 1, len(lines) + 1)]
    # Each run of blank lines becomes one, and none is left at either end.
    paragraphs = (
        "\n".join(paragraph) + "\n" for has_text, paragraph in groupby(output, bool) if has_text
    )
    return "\n".join(paragraphs)


def _commented(code: str, comment: str) -> str:
    return f"{code}  {comment}" if comment and code.strip() else code + comment


def _lay_out(statement: list[Lexeme], comments: dict[int, str]) -> Iterator[tuple[str, str]]:
    """Yield the code and the comment of each line of a statement. `comments` is by line number."""
    margins = [0]  # The indentation of the statement, then of each line with an open bracket.
    previous_line = statement[0].span.line - 1
    for line, pieces in groupby(_spaced(statement), lambda piece: piece[0].span.line):
        inner_indent = margins[-1] + INDENT
        for line_without_code in range(previous_line + 1, line):
            if line_without_code in comments:
                yield " " * inner_indent, comments[line_without_code]
            else:
                yield "", ""
        lexemes, texts = zip(*pieces, strict=True)
        is_outdented = lexemes[0] is statement[0] or lexemes[0].text in CLOSERS.values()
        indent = margins[-1] if is_outdented else inner_indent
        yield " " * indent + "".join(texts).lstrip(), comments.get(line, "")
        for lexeme in lexemes:
            if lexeme.text in CLOSERS:
                margins.append(indent)
            elif lexeme.text in CLOSERS.values():
                margins.pop()
        previous_line = line


def _spaced(statement: list[Lexeme]) -> Iterator[tuple[Lexeme, str]]:
    """Yield each lexeme with its text, which starts with a space if one belongs before it."""
    yield statement[0], statement[0].text
    after_sign = False
    for left, right in pairwise(statement):
        is_call_or_subscript = left.kind is LexemeKind.NAME and right.text in CLOSERS
        is_tight = (
            after_sign
            or is_call_or_subscript
            or left.text in _TIGHT_AFTER
            or right.text in _TIGHT_BEFORE
        )
        yield right, right.text if is_tight else f" {right.text}"
        after_sign = right.text in ("-", "+") and not _ends_value(left)


def _ends_value(lexeme: Lexeme) -> bool:
    """Whether a lexeme can end a value, so that a `-` after it subtracts and is not a sign."""
    if lexeme.kind in (LexemeKind.KEYWORD, LexemeKind.SYMBOL):
        return lexeme.text in ("true", "false", *CLOSERS.values())
    return True
