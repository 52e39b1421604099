"""Parses text into a `tree.Program`, with Lark's LALR parser for `grammars/omm.lark`.

Each statement is parsed alone, so that one error does not hide the next. Its lexemes are fed to
Lark one at a time, because most keywords may also be names: a word is a keyword only where the
grammar expects that keyword. `hints.py` writes the message for a syntax error.
"""

from __future__ import annotations

import json
from collections.abc import Container, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import lark
from lark.lexer import Lexer

from omm_dsl.base import limits
from omm_dsl.base.files import shipped
from omm_dsl.errors import Diagnostic, Span, SpecError
from omm_dsl.language import hints, scanner, tree
from omm_dsl.language.scanner import Lexeme, LexemeKind
from omm_dsl.language.tree import chain
from omm_dsl.language.words import RESERVED, exact_number, too_deep

# A file that is not a spec at all would otherwise get one message for every line.
MOST_ERRORS = 20

# One level of nesting takes fewer than 16 entries of the parser's stack. So a statement that needs
# a larger stack is nested too deeply, and can be refused without reading the rest of it.
_STACK_LIMIT = 16 * limits.NESTING


def read_spec(path: Path) -> str:
    """Return the text of a spec file."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            # One character too many is enough for the parser to refuse it.
            return file.read(limits.SPEC_CHARACTERS + 1)
    except UnicodeDecodeError:
        raise SpecError(f"{path}: this is not UTF-8 text", fix="Save the spec as UTF-8.") from None
    except OSError as error:
        raise SpecError(f"{path}: {error.strerror}", fix="Check the path.") from None


def parse(text: str, file: str = "<spec>", is_printed: bool = False) -> tree.Program:
    """Parse a spec, or raise one `SpecError` with a diagnostic for each wrong statement.

    `is_printed` says that the text came from `printer.to_text`. The size limit is then waived,
    because a spec that was built in Python may hold tables of constants that print longer.
    """
    if not is_printed:
        check_size(text, file)
    program, mistakes, _ = parse_leniently(text, file)
    if mistakes:
        raise SpecError.of(mistakes)
    return program


def parse_leniently(text: str, file: str) -> tuple[tree.Program, list[Diagnostic], set[str]]:
    """Parse a spec without raising.

    Return a program of the statements that parse, the diagnostics of those that do not, and the
    names that the latter would have declared.
    """
    converter = TreeConverter(file, scanner.source_lines(text))
    statements: list[tree.Statement] = []
    mistakes: list[Diagnostic] = []
    unparsed_names: set[str] = set()
    lines = scanner.scan(text, file)
    for lexemes in scanner.statements(lines):
        try:
            lark_tree, _ = _run_lark(lexemes, "start")
            statement = converter.convert(lark_tree)
            statements.append(replace(statement, about=_caption(lines, lexemes[0].span.line)))
        except SpecError as error:
            mistakes += error.diagnostics
            if len(lexemes) > 1:
                unparsed_names.add(lexemes[1].text)
        if len(mistakes) == MOST_ERRORS:
            mistakes.append(Diagnostic(f"Stopped after {MOST_ERRORS} errors."))
            break
    return tree.Program(tuple(statements)), mistakes, unparsed_names


def _caption(lines: list[list[Lexeme]], line_number: int) -> str:
    """Return a statement's caption: the text of the `##` comments just above its first line."""
    parts = []
    for above in reversed(range(line_number - 1)):
        line = lines[above]
        if not line or line[0].kind is not LexemeKind.COMMENT:
            break
        comment = line[0].text
        # A longer run of `#` is a divider.
        if comment.startswith("##") and not comment.startswith("###"):
            parts.append(comment[2:])
    words = " ".join(reversed(parts)).split()
    return " ".join(words)


def parse_expression(text: str, file: str = "<option>") -> tree.Expr:
    """Parse one expression, such as the value in `--set r=40`."""
    check_size(text, file)
    lexemes = [lexeme for part in scanner.statements(scanner.scan(text, file)) for lexeme in part]
    lines = scanner.source_lines(text)
    if not lexemes:
        span = Span(file, 1, 1, 2, lines[0])
        raise SpecError("expected a value", span, "Write a number, a string or an expression.")
    lark_tree, _ = _run_lark(lexemes, "expression")
    return TreeConverter(file, lines).convert(lark_tree)


def mark_keywords(statement: list[Lexeme]) -> list[Lexeme]:
    """Return a statement's lexemes, with the kind `KEYWORD` for each word that is parsed as one."""
    _, terminals = _run_lark(statement, "start")
    marked = []
    for lexeme, terminal in zip(statement, terminals, strict=True):
        is_keyword = lexeme.kind is LexemeKind.NAME and terminal != "NAME"
        marked.append(replace(lexeme, kind=LexemeKind.KEYWORD) if is_keyword else lexeme)
    return marked


def check_size(text: str, file: str) -> None:
    """Raise a `SpecError` if the text has too many characters or too many lexemes."""
    if len(text) > limits.SPEC_CHARACTERS:
        raise SpecError(
            f"{file} is too long: the limit is {limits.SPEC_CHARACTERS:,} characters",
            fix="Check that this is the spec and not the data. Indices can replace repeated lines.",
        )
    # A shorter text cannot have too many lexemes, and need not be scanned.
    if len(text) > limits.TOKENS:
        first_extra = next(islice(scanner.lexemes(text, file), limits.TOKENS, None), None)
        if first_extra is not None:
            raise SpecError(
                f"the spec has more than {limits.TOKENS:,} words and symbols, which is the limit",
                first_extra.span,
                "Indices can replace repeated terms, and a long table can be a context.",
            )


class _NoLexer(Lexer):
    """A lexer that does nothing. `scanner.py` makes the tokens, so Lark need not build one."""

    def __init__(self, settings: object) -> None:
        pass

    def lex(self, *_: object) -> Iterator[lark.Token]:
        return iter(())


@cache
def _grammar() -> lark.Lark:
    source = (shipped("grammars") / "omm.lark").read_text(encoding="utf-8")
    starts = ["start", "expression"]
    return lark.Lark(source, parser="lalr", lexer=_NoLexer, start=starts, propagate_positions=True)


@cache
def _terminal_names() -> dict[str, str]:
    """Return the name of Lark's terminal for each keyword and symbol."""
    return {
        terminal.pattern.value: terminal.name
        for terminal in _grammar().terminals
        if terminal.pattern.type == "str"
    }


def _run_lark(lexemes: list[Lexeme], start: str) -> tuple[lark.Tree, list[str]]:
    """Parse lexemes from the grammar's rule `start`. Return Lark's tree and each one's terminal."""
    parser = _grammar().parse_interactive("", start=start)
    terminals: list[str] = []
    depth = 0
    try:
        for position, lexeme in enumerate(lexemes):
            depth += scanner.bracket_step(lexeme)
            if depth > limits.NESTING or len(parser.parser_state.state_stack) > _STACK_LIMIT:
                raise too_deep(lexeme.span)
            terminal = _choose_terminal(lexemes, position, parser.choices())
            parser.feed_token(_token(terminal, lexeme))
            terminals.append(terminal)
        return parser.feed_eof(), terminals
    except lark.UnexpectedToken:
        expected = _expected_after(lexemes, terminals, start)
    failure = hints.Failure(lexemes, len(terminals), expected, in_statement=start == "start")
    raise SpecError.of([hints.explain(failure)])


def _choose_terminal(lexemes: list[Lexeme], position: int, acceptable: Container[str]) -> str:
    """Return the terminal for `lexemes[position]`, given those that the parser could take next."""
    lexeme = lexemes[position]
    if lexeme.kind is LexemeKind.SYMBOL or lexeme.text in RESERVED:
        return _terminal_names()[lexeme.text]
    keyword = _terminal_names().get(lexeme.text) if lexeme.kind is LexemeKind.NAME else None
    if keyword is None or keyword not in acceptable:
        return lexeme.kind.name
    # `each` is the one keyword that stands where a name could: a group may be called that.
    following = lexemes[position + 1].text if position + 1 < len(lexemes) else ""
    if lexeme.text == "each" and following in (":", "["):
        return "NAME"
    return keyword


def _token(terminal: str, lexeme: Lexeme) -> lark.Token:
    span = lexeme.span
    return lark.Token(terminal, lexeme.text, 0, span.line, span.column, span.line, span.end, 0)


def _expected_after(lexemes: list[Lexeme], terminals: list[str], start: str) -> frozenset[str]:
    """Return what could have followed the accepted `terminals`, as `hints.Failure.expected`.

    They are parsed afresh, because LALR may reduce before it notices a wrong token.
    """
    parser = _grammar().parse_interactive("", start=start)
    for terminal, lexeme in zip(terminals, lexemes, strict=False):
        parser.feed_token(_token(terminal, lexeme))
    spellings = {name: text for text, name in _terminal_names().items()}
    spellings |= {"NAME": hints.NAME, "NUMBER": hints.VALUE, "STRING": hints.STRING}
    return frozenset(spellings.get(terminal, hints.END) for terminal in parser.accepts())


# The grammar's rules that only list their parts. They make no node, and so no level of nesting.
_LIST_RULES = {"indices", "keys", "parameters", "relation", "forecasts", "given", "using", "room"}


class TreeConverter:
    """Converts Lark's parse trees for one file to nodes of `tree.py`, each with its span."""

    def __init__(self, file: str, lines: list[str]) -> None:
        self._file = file
        self._lines = lines

    def convert(self, node: lark.Tree, depth: int = 0) -> Any:
        """Return the node for a parse tree. For one of `_LIST_RULES`, return its parts instead."""
        span = self._span(node.meta)
        if depth > limits.NESTING:
            raise too_deep(span)
        child_depth = depth if node.data in _LIST_RULES else depth + 1
        parts = [
            self.convert(child, child_depth) if isinstance(child, lark.Tree) else child
            for child in node.children
        ]
        rule = str(node.data)
        if rule == "relation":
            return " ".join(parts)  # `not in` is two tokens.
        if rule in _LIST_RULES:
            return _without_none(parts)
        return _expression(rule, parts, span) or self._structure(rule, parts, span)

    def _structure(self, rule: str, parts: list[Any], span: Span) -> tree.Located:
        """Return the node for a statement, an index or a member of `groups`.

        Among the `parts`, a clause that was left out is None.
        """
        match rule, parts:
            case "index", [name, over, where]:
                return tree.Index(str(name), over, where, span=self._span(name))
            case "group", [name, indices, condition]:
                return tree.Group(str(name), indices or (), condition, span=self._span(name))
            case "each", [keys, limit]:
                return tree.Each(keys, limit, span=span)
            case "param", [name, indices, value]:
                return tree.Param(str(name), indices or (), value, span=self._span(name))
            case "set", [name, value]:
                return tree.Set(str(name), value, span=self._span(name))
            case "declaration", [role, name, indices, domain, optional, column, value, where, seen]:
                return tree.Declaration(
                    str(name),
                    role.value,
                    indices or (),
                    domain,
                    optional=optional is not None,
                    column=column,
                    value=value,
                    where=where,
                    seen=seen,
                    span=self._span(name),
                )
            case "groups", [name, *members]:
                return tree.Groups(str(name), tuple(members), span=self._span(name))
            case "let", [name, indices, value]:
                return tree.Let(str(name), None, indices or (), value, span=self._span(name))
            case "function", [name, parameters, value]:
                names = tuple(map(str, parameters))
                return tree.Let(str(name), names, (), value, span=self._span(name))
            case "average", [keyword, name, indices, when, value, *within]:
                span = self._span(name)
                return tree.Average(
                    str(name), keyword.value, indices or (), when, value, *within, span=span
                )
            case "wish", [keyword, value]:
                return tree.Prefer(keyword.value, value, span=self._span(keyword))
            case "estimate", [name, indices, value, forecasts, inputs, using]:
                return tree.Estimate(
                    str(name),
                    indices or (),
                    value,
                    inputs=inputs or (),
                    forecasts=forecasts or (),
                    has_trees=using is not None,
                    span=self._span(name),
                )
            case "respond", [name, indices, value, start, with_room]:
                has_room = with_room is not None
                span = self._span(name)
                return tree.Respond(str(name), indices or (), value, start, has_room, span=span)
            case "emit", [name, indices, column, value]:
                return tree.Emit(str(name), indices or (), value, column, span=self._span(name))
        raise NotImplementedError(f"the grammar's rule {rule!r} has no node")

    def _span(self, position: Any) -> Span:
        """Return the span of a Lark token or of a rule's `meta`, cut to its first line."""
        text = self._lines[position.line - 1]
        end = position.end_column
        if position.end_line != position.line:
            end = scanner.code_end(text)
        return Span(self._file, position.line, position.column, end, text)


def _expression(rule: str, parts: list[Any], span: Span) -> tree.Expr | None:
    """Return the node for a rule of the grammar, or None if the rule makes no expression."""
    match rule, parts:
        case "number", [token]:
            return tree.Number(exact_number(str(token), span), span=span)
        case "text", [token]:
            return tree.Text(_unquote(token, span), span=span)
        case (("true" | "false"), _):
            return tree.Boolean(rule == "true", span=span)
        case "name", [name]:
            return tree.Name(str(name), span=span)
        case "subscript", [name, *indices]:
            return tree.Subscript(str(name), tuple(indices), span=span)
        case "call", [name, *arguments]:
            return tree.Call(str(name), _without_none(arguments), span=span)
        case "reduction", [name, body, *indices]:
            return tree.Reduction(str(name), body, tuple(indices), span=span)
        case "unary", [operator, operand]:
            return tree.Unary(operator.value, operand, span=span)
        case (("disjunction" | "conjunction" | "sum" | "product"), _):
            return chain(parts[::2], [str(operator) for operator in parts[1::2]], span)
        case "comparison", _:
            return tree.Comparison(tuple(parts[::2]), tuple(parts[1::2]), span=span)
        case "power", [base, exponent]:
            return tree.Power(base, exponent, span=span)
        case "range", [first, last]:
            return tree.Range(first, last, span=span)
        case "conditional", [then, condition, otherwise]:
            return tree.Conditional(then, condition, otherwise, span=span)
        case "braces", _:
            return tree.Braces(_without_none(parts), span=span)
        case "brackets", _:
            return tree.Brackets(_without_none(parts), span=span)
    return None


def _without_none(parts: list[Any]) -> tuple[Any, ...]:
    """Return the parts of a list, without the None by which Lark marks an empty one."""
    return tuple(part for part in parts if part is not None)


def _unquote(token: lark.Token, span: Span) -> str:
    try:
        return json.loads(token, strict=False)
    except json.JSONDecodeError:
        raise SpecError(
            "this string has a backslash that starts no escape",
            span,
            r"Write `\\` for a backslash. The other escapes are JSON's, such as `\"` and `\n`.",
        ) from None
