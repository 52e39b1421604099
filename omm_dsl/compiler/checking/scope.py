"""The symbol table: what each declared name means. Also `Checked`, the result of checking."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from omm_dsl.compiler.elements import Elements, FiniteSet, GroupSet
from omm_dsl.compiler.expressions.nodes import Node
from omm_dsl.errors import Span, SpecError
from omm_dsl.language import tree

# The value of each index and each function parameter that is in scope, by name.
Bindings = Mapping[str, Node]


@dataclass(frozen=True)
class Indexed:
    """A table: an indexed variable, param, estimate or `let`.

    `entries` has the expression at each tuple of index values, and `rank` is the number of indices.
    """

    entries: dict[tuple[Any, ...], Node]
    rank: int


# What a name can stand for. A function stands for its `let` statement, which each call expands.
Meaning = Node | Indexed | FiniteSet | GroupSet | tree.Let


class AlreadyReported(Exception):
    """Raised at a use of a name whose declaration had a mistake, so that it is reported once."""


@dataclass
class Symbol:
    """A declared name.

    - `position` is the place of its `statement` in the program.
    - `meaning` is None until the statement has been checked, and `failed` is set if that fails.
    """

    statement: tree.Statement
    position: int
    meaning: Meaning | None = None
    failed: bool = False


@dataclass
class Namespace:
    """Declarations whose names must differ, such as those of all values or of all functions.

    Every name is first reserved, so that a use before its declaration gets a message of its own.
    """

    symbols: dict[str, Symbol] = field(default_factory=dict)

    def reserve(self, statement: tree.Statement, position: int) -> None:
        """Note that a statement declares its name, unless an earlier one does."""
        self.symbols.setdefault(statement.name, Symbol(statement, position))

    def claim(self, statement: tree.Statement) -> Symbol:
        """Return a statement's symbol, or raise `SpecError` if an earlier one has its name."""
        symbol = self.symbols[statement.name]
        if symbol.statement is statement:
            return symbol
        earlier = on_line(symbol.statement)
        if isinstance(statement, tree.Prefer):
            cause = f"there is already a `{statement.name}`{earlier}"
            fix = "Add the two together, with weights."
        elif isinstance(statement, tree.Respond):
            cause = f"'{statement.name}' already has a response{earlier}"
            fix = "Remove one of them."
        else:
            cause = f"'{statement.name}' is already declared{earlier}"
            fix = "Give one of them another name."
        raise SpecError(cause, statement.span, fix)

    def visible(self, name: str, position: int) -> bool:
        """Whether a name is declared at or before `position`, and checking has dealt with it."""
        symbol = self.symbols.get(name)
        if symbol is None or symbol.position > position:
            return False
        return symbol.meaning is not None or symbol.failed

    def find(self, name: str, noun: str, span: Span | None, position: int) -> Meaning:
        """Return the meaning of a declared name, for a use by the statement at `position`.

        `noun` says what the name is used as, such as "function" or "set".
        """
        symbol = self.symbols[name]
        if symbol.failed:
            raise AlreadyReported
        if symbol.position > position:
            fix = f"Move its declaration{on_line(symbol.statement)} above this one."
            raise SpecError(f"'{name}' is used before it is declared", span, fix)
        if symbol.meaning is None or (symbol.position == position and noun == "function"):
            raise SpecError(
                f"'{name}' is defined in terms of itself",
                span,
                "There is no recursion. Compute it in the data, or use another name.",
            )
        return symbol.meaning


def on_line(statement: tree.Located) -> str:
    """Return " on line N" for a message, or "" if the statement's line is not known."""
    return f" on line {statement.span.line}" if statement.span else ""


@dataclass(eq=False)
class Checked(Elements):
    """A checked spec, which checking hands to lowering. Nothing outside the compiler reads it."""

    # The expression to minimise: that of `prefer`, or the objective's value in one round.
    preference: Node | None = None
