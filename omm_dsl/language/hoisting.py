"""Tables and Python functions inside a builder's expression, and how they leave it.

Text can hold neither in place. So a table becomes a `param`, and a function gets a name.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from omm_dsl.language import tree
from omm_dsl.language.walk import names_in, rewrite, walk
from omm_dsl.language.words import unused_name


@dataclass(frozen=True)
class Table:
    """Nested lists, and the set that each level runs over."""

    values: tree.Expr
    sets: tuple[tree.Expr, ...]


@dataclass(frozen=True)
class Lookup(tree.Subscript):
    table: Table = field(compare=False)


@dataclass(frozen=True)
class Applied(tree.Call):
    """Its first argument is the name that its function would like."""

    function: Callable[..., Any] = field(compare=False)


class Hoister:
    """Adds to a builder's `statements` and `functions`."""

    def __init__(
        self, statements: list[tree.Statement], functions: dict[str, Callable[..., Any]]
    ) -> None:
        self._statements, self._functions = statements, functions

    def __call__(self, statement: tree.Statement) -> tree.Statement:
        if not any(isinstance(node, Lookup | Applied) for node in walk(statement)):
            return statement
        return rewrite(statement, self._plain)

    def _plain(self, node: tree.Located) -> tree.Located:
        if isinstance(node, Lookup):
            return tree.Subscript(self._param(node), node.indices, span=node.span)
        if isinstance(node, Applied):
            name = tree.Text(self._function(node), span=node.span)
            return tree.Call(node.name, (name, *node.arguments[1:]), span=node.span)
        return node

    def _param(self, node: Lookup) -> str:
        taken = {name for members in node.table.sets for name in names_in(members)}
        indices = []
        for members in node.table.sets:
            indices.append(tree.Index(unused_name("i", taken), members, span=node.span))
            taken.add(indices[-1].name)
        for known in (s for s in self._statements if s.name.startswith("_table")):
            if known == tree.Param(known.name, tuple(indices), node.table.values):
                return known.name
        name = unused_name("_table", {statement.name for statement in self._statements})
        self._statements.append(tree.Param(name, tuple(indices), node.table.values, span=node.span))
        return name

    def _function(self, node: Applied) -> str:
        wish = node.arguments[0]
        assert isinstance(wish, tree.Text)
        known = (name for name, function in self._functions.items() if function is node.function)
        name = next(known, None) or unused_name(wish.value, self._functions)
        self._functions[name] = node.function
        return name
