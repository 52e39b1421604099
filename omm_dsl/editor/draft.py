"""Analyse a spec that is still being typed, and so may not parse. Nothing here runs a solver."""

from __future__ import annotations

import math
from collections.abc import Iterable
from itertools import pairwise

from omm_dsl.base.display import counted, listed
from omm_dsl.compiler.elements import CheckedStatement, FiniteSet, GroupSet, label
from omm_dsl.compiler.expressions.nodes import Node
from omm_dsl.compiler.expressions.ranges import Ranges
from omm_dsl.compiler.lowering.layout import Layout
from omm_dsl.compiler.passes import outline_of
from omm_dsl.errors import SpecError
from omm_dsl.language import scanner, tree, words
from omm_dsl.language.parser import check_size, parse_leniently
from omm_dsl.language.printer import show, show_statement
from omm_dsl.language.tree import walk
from omm_dsl.tables.columns import Kind

FILE = "<spec>"


class Draft:
    """The analysis of a spec's text: its `errors` and `warnings`, its hovers and completions."""

    def __init__(self, text: str) -> None:
        try:
            check_size(text, FILE)
            self._program, self.errors, unparsed = parse_leniently(text, FILE)
        except SpecError as error:
            self._program = tree.Program(())
            self.errors = error.diagnostics
            unparsed = set()
            text = ""
        self._lexemes = scanner.scan(text, FILE)
        self._outline = outline_of(
            _without_dependents(self._program, unparsed), is_whole=not self.errors
        )
        self.errors += self._outline.errors
        self.warnings = self._outline.warnings

    def numeric_params(self) -> dict[str, float]:
        """Return the params that are one finite number each, and whose values read no names."""
        meanings = {
            statement.name: self._outline.meanings.get(statement.name)
            for statement in self._program.statements
            if isinstance(statement, tree.Param) and not tree.names_in(statement)
        }
        return {
            name: float(node.value)
            for name, node in meanings.items()
            if isinstance(node, Node) and node.kind is Kind.NUMBER and math.isfinite(node.value)
        }

    def hover(self, line: int, column: int) -> str | None:
        """Return Markdown about the name at a position. Lines and columns count from 1."""
        name = self._name_at(line, column)
        if name is None:
            return None
        if index := self._indices_at(line).get(name):
            return _code_block(f"{name} in {show(index.over)}") + "An index."
        candidates = [statement for statement in self._program.statements if statement.name == name]
        if not candidates:
            return None
        # Statements can share a name: a `respond` has its action's, and a requirement may have a
        # variable's. Take the first, unless the cursor is on the first line of such an average.
        averages_here = (
            statement
            for statement in candidates
            if isinstance(statement, tree.Average) and _first_line(statement) == line
        )
        statement = next(averages_here, candidates[0])
        return _code_block(show_statement(statement)) + self._description(statement)

    def _name_at(self, line: int, column: int) -> str | None:
        lexemes = self._lexemes[line - 1] if line <= len(self._lexemes) else []
        for lexeme in lexemes:
            is_name = lexeme.kind is scanner.LexemeKind.NAME
            if is_name and lexeme.span.column <= column <= lexeme.span.end:
                return lexeme.text
        return None

    def completions(self, line: int, column: int) -> dict[str, str]:
        """Return the words that may stand at a position, each with its kind."""
        lexemes = self._lexemes[line - 1] if line <= len(self._lexemes) else []
        before = [lexeme for lexeme in lexemes if lexeme.span.column < column]
        if before and before[-1].kind in (scanner.LexemeKind.COMMENT, scanner.LexemeKind.STRAY):
            return {}
        is_in_first_word = (
            len(before) == 1 and before[0].span.column == 1 and before[0].span.end >= column
        )
        if column == 1 or is_in_first_word:
            return dict.fromkeys(words.STATEMENTS, "keyword")
        kinds = dict.fromkeys([*words.CLAUSES, *words.RESERVED, *words.TYPES], "keyword")
        kinds |= dict.fromkeys(words.FUNCTIONS, "function")
        declared = (tree.Param, tree.Set, tree.Declaration, tree.Groups, tree.Let, tree.Estimate)
        names = [
            statement.name
            for statement in self._program.statements
            if isinstance(statement, declared) and _first_line(statement) <= line
        ]
        # The statement being typed seldom parses, so take each word before an `in` for an index.
        names += [word.text for word, following in pairwise(lexemes) if following.text == "in"]
        variables = filter(words.is_name, ["t", *names, *self._indices_at(line)])
        return kinds | dict.fromkeys(variables, "variable")

    def _indices_at(self, line: int) -> dict[str, tree.Index]:
        """Return the indices that the statement at a line binds, by name."""
        begun = [
            statement for statement in self._program.statements if _first_line(statement) <= line
        ]
        parts = list(walk(begun[-1])) if begun else []
        is_inside = any(part.span and part.span.line >= line for part in parts)
        return {index.name: index for index in parts if isinstance(index, tree.Index) and is_inside}

    def _description(self, statement: tree.Statement) -> str:
        """Return the text that a hover shows below a statement: its size and its range."""
        if isinstance(statement, tree.Average):
            statements = (*self._outline.elements.statements, *self._outline.elements.tracks)
            return " ".join(
                self._describe_average(compiled)
                for compiled in statements
                if compiled.name == statement.name
            )
        match self._outline.meanings.get(statement.name):
            case FiniteSet(positions, kind):
                members = _code_list(label(value, kind) for value in positions)
                return f"{counted(len(positions), 'member')}: {members}."
            case GroupSet() as groups:
                return f"{counted(len(groups.labels), 'group')}: {_code_list(groups.labels)}."
            case list(entries):
                return f"{counted(len(entries), 'value')}. {_range_sentence(entries)}"
            case Node() as node:
                values = node.value.values if node.op == "var" else None
                size = f"{counted(len(values), 'possible value')}. " if values else ""
                return size + _range_sentence([node])
        return ""

    def _describe_average(self, statement: CheckedStatement) -> str:
        try:
            size = f"{counted(Layout([statement]).size, 'coordinate')}."
        except SpecError:
            return ""
        form = self._outline.form
        lines = form.layout.lines if form else []
        numbers = [k for k, line in enumerate(lines) if line.statement is statement]
        if not (form and numbers):
            return f"{size} {_range_sentence([instance.value for instance in statement.instances])}"
        low = form.line_low[numbers].min()
        high = form.line_high[numbers].max()
        return f"{size} Range: [{low:.6g}, {high:.6g}]."


def _first_line(statement: tree.Statement) -> int:
    return statement.span.line if statement.span else 0


def _without_dependents(program: tree.Program, unparsed: set[str]) -> tree.Program:
    """Return the program without the statements that depend on an `unparsed` name.

    They would only add errors about a name that is missing because of another error.
    """
    kept = []
    unparsed = set(unparsed)
    for statement in program.statements:
        references = (
            part
            for part in walk(statement)
            if isinstance(part, tree.Name | tree.Subscript | tree.Call | tree.Respond)
        )
        if any(part.name in unparsed for part in references):
            unparsed.add(statement.name)
        else:
            kept.append(statement)
    return tree.Program(tuple(kept))


def _range_sentence(expressions: list[Node]) -> str:
    if not expressions or any(node.kind in (Kind.TEXT, Kind.DATE) for node in expressions):
        return ""
    lows, highs = zip(*map(Ranges(), expressions), strict=True)
    return f"Range: [{min(lows):.6g}, {max(highs):.6g}]."


def _code_block(text: str) -> str:
    """Return the start of a text as indented Markdown code, which no text can break out of."""
    return "".join(f"    {line[:200]}\n" for line in text.splitlines()[:8]) + "\n"


def _code_list(names: Iterable[str]) -> str:
    return listed([f"`{name.replace('`', '')}`" for name in names])
