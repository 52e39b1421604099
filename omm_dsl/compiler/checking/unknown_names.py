"""Advice for a name that is not declared, guessed from how the statement uses the name.

Each `_as_...` function tests one guess, and returns its advice or None. A *holder* of a node in
the syntax tree is one of its ancestors.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from omm_dsl.compiler.checking import typing_rules as rules
from omm_dsl.compiler.checking.scope import Bindings, Symbol, on_line
from omm_dsl.compiler.expressions.nodes import Node
from omm_dsl.errors import SpecError, nearest
from omm_dsl.language import tree
from omm_dsl.language.printer import show
from omm_dsl.language.words import TYPES
from omm_dsl.tables.columns import Kind

# A node and then its ancestors, from its parent up to the statement.
Path = tuple[tree.Located, ...]
Symbols = Mapping[str, Symbol]

_REDUCTIONS = (*rules.REDUCTIONS, *rules.ARG_EXTREMA, "norm")
# Advice for the words that users bring from Python and other languages.
_FOREIGN_WORDS = {
    "True": "Write `true`.",
    "False": "Write `false`.",
    "None": "Declare the context `optional`, and test it with `present(x)`.",
    "int": "Give the range, as in `0..10`, or write `real`.",
    "float": "Write `real`, or an interval such as `[0, 1]`.",
    "str": "Write `text`.",
    "string": "Write `text`.",
    "range": "Write `first..last`; both ends are included.",
    "len": "Count with `sum(1 for i in S)`.",
    "pow": "Write `x^2`.",
    "ln": "Write `log`.",
    "avg": "Write `mean`.",
    **dict.fromkeys(["prev", "lag"], "Write `previous(x, FIRST)`, with the value for round 1."),
    "cumsum": "Write `total(x)`, the sum over the earlier rounds.",
    "round": "Write `floor(x + 0.5)`.",
}


class Advisor:
    """Explains the unknown names of one statement.

    `values` and `functions` are the program's declarations, and `bindings` has the indices and
    parameters that are in scope.
    """

    def __init__(
        self, statement: tree.Statement, values: Symbols, functions: Symbols, bindings: Bindings
    ) -> None:
        self._statement = statement
        self._values = values
        self._functions = functions
        self._bindings = bindings

    def unknown_set(self, name: str, noun: str) -> str:
        """Return advice for a name that is used as a set or a domain, whichever `noun` says."""
        others = TYPES if noun == "domain" else self._bindings
        return (
            _FOREIGN_WORDS.get(name)
            or self._did_you_mean(nearest(name, [*others, *self._values]))
            or f"Declare it first, as in `set {name} = 1..10`."
        )

    def unknown_function(self, call: tree.Call) -> SpecError:
        """Return the error for a call of a name that is not a function."""
        name = call.name
        if self._indices_of(name):
            fix = f"Index it with square brackets: `{show(tree.Subscript(name, call.arguments))}`."
            return SpecError(f"'{name}' is a table, not a function", call.span, fix)
        if (name in self._values or name in self._bindings) and len(call.arguments) == 1:
            fix = f"To multiply, write `{name} * ({show(call.arguments[0])})`."
            return SpecError(f"'{name}' is not a function", call.span, fix)
        tables = [other for other in self._values if self._indices_of(other)]
        near = nearest(name, [*rules.FUNCTIONS, *self._functions, *tables])
        if name in _FOREIGN_WORDS:
            fix = _FOREIGN_WORDS[name]
        elif near in tables:
            fix = f"Did you mean `{show(tree.Subscript(near, call.arguments))}`?"
        else:
            fix = self._did_you_mean(near) or (
                f"Define it above, as in `let {name}(x) = x^2`. If it is data, declare a table "
                f"and write `{show(tree.Subscript(name, call.arguments))}`."
            )
        return SpecError(f"unknown function '{name}'", call.span, fix)

    def unknown_value(self, name: str) -> str:
        """Return advice for a name that is used as a value or a table."""
        uses = list(_uses(name, (self._statement,)))
        near = nearest(name, [*self._bindings, *self._values])
        return (
            _FOREIGN_WORDS.get(name)
            or self._as_function(name, uses)
            or self._as_text(name, uses, near)
            or self._as_index(name, uses, near)
            or self._as_entry(name)
            or self._did_you_mean(near if self._may_be_typo_for(name, near) else None)
            or self._as_index_over_values(name, uses)
            or _as_declaration(name, uses)
        )

    def refuse_bare_words(self, members: tree.Braces) -> None:
        """Refuse a set such as `{alice, bob}`, whose members can only be meant as text."""
        words = [item for item in members.items if isinstance(item, tree.Name)]
        unknown = [word for word in words if not self._is_known(word.name)]
        are_words = all(isinstance(item, tree.Name | tree.Text) for item in members.items)
        if not unknown or not are_words or unknown[0].name in _FOREIGN_WORDS:
            return
        if any(self._may_be_constant(word.name) for word in words):
            return
        quoted = (tree.Text(x.name) if isinstance(x, tree.Name) else x for x in members.items)
        fix = f"Text goes in double quotes: `{show(tree.Braces(tuple(quoted)))}`."
        raise SpecError(f"unknown name '{unknown[0].name}'", unknown[0].span, fix)

    def _is_known(self, name: str) -> bool:
        return name in self._bindings or name in self._values or name in ("t", "inf")

    def _may_be_constant(self, name: str) -> bool:
        return name in self._bindings or isinstance(self._declaration(name), tree.Param | tree.Let)

    def _declaration(self, name: str | None) -> tree.Statement | None:
        return self._values[name].statement if name and name in self._values else None

    def _indices_of(self, name: str) -> list[tree.Expr]:
        """Return the set of each index of a table, or [] if the name is not a table."""
        declared = self._declaration(name)
        sets = [index.over for index in getattr(declared, "indices", ())]
        match declared:
            case tree.Declaration(domain=tree.Call("simplex", (members,))):
                sets.append(members)
        return sets

    def _did_you_mean(self, near: str | None) -> str | None:
        if near is None:
            return None
        symbol = self._values.get(near) or self._functions.get(near)
        if symbol and symbol.statement.span:
            return f"Did you mean '{near}', declared{on_line(symbol.statement)}?"
        return f"Did you mean '{near}'?"

    def _as_function(self, name: str, uses: Sequence[Path]) -> str | None:
        """Guess that a function lacks its round brackets, as in `abs[x]`."""
        for node, *_ in uses:
            if isinstance(node, tree.Subscript) and name in (*self._functions, *rules.FUNCTIONS):
                return f"A function takes round brackets: `{show(tree.Call(name, node.indices))}`."
        if name in self._functions:
            return f"It is a function, so give its arguments: `{name}(…)`."
        return None

    def _as_text(self, name: str, uses: Sequence[Path], near: str | None) -> str | None:
        """Guess that a text lacks its quotes, as in `a == alice`."""
        others = [other for path in uses for other in _equated_with(path)]
        is_compared = any(self._is_text(other) for other in others)
        is_misspelt = near is not None and near not in others and self._is_text(near)
        if self._is_listed(name) or (is_compared and not is_misspelt):
            return f'Text goes in double quotes: `"{name}"`.'
        return None

    def _is_listed(self, word: str) -> bool:
        """Whether some set has this text as a member."""
        declared = (symbol.statement for symbol in self._values.values())
        return any(
            tree.Text(word) in node.items
            for statement in (*declared, self._statement)
            if not isinstance(statement, tree.Param)
            for node in tree.walk(statement)
            if isinstance(node, tree.Braces)
        )

    def _is_text(self, name: str) -> bool:
        symbol = self._values.get(name)
        meaning = self._bindings.get(name) or (symbol and symbol.meaning)
        return isinstance(meaning, Node) and meaning.kind is Kind.TEXT

    def _as_entry(self, name: str) -> str | None:
        """Guess that a column's name was written for a table's entry, as `cost_1` for `cost[1]`."""
        for table in self._values:
            match = re.fullmatch(rf"{re.escape(table)}(?:_?(\d+)|_(\w+))", name)
            if not match or len(self._indices_of(table)) != 1:
                continue
            key = match[1] or match[2]
            if self._is_listed(key):
                return f'Did you mean `{table}["{key}"]`?'
            if key.isdigit() or len(key) == 1 or self._is_known(key):
                return f"Did you mean `{table}[{key}]`?"
        return None

    def _as_index(self, name: str, uses: Sequence[Path], near: str | None) -> str | None:
        """Guess that the name is an index with no set, as `k` may be in `cost[k]`."""
        over = self._set_of(uses)
        if over is None:
            return None
        # `k` is seldom a slip for the set or the param `K`.
        if near in self._bindings or isinstance(self._declaration(near), tree.Declaration):
            return self._did_you_mean(near)
        # The common ancestors of all the uses, innermost first.
        holders = [node for node in uses[0][1:] if all(_is_on_path(node, path) for path in uses)]
        index = tree.Index(name, over)
        for holder in holders:
            for unused in getattr(holder, "indices", ()):
                is_alike = isinstance(unused, tree.Index) and unused.over == over
                if is_alike and unused.name not in tree.names_in(holder):
                    return f"Did you mean the index '{unused.name}'?"
        return _advise_index(index, holders)

    def _set_of(self, uses: Sequence[Path]) -> tree.Expr | None:
        """Return the set that a name would range over, if it is used as the index of a table."""
        for path in uses:
            if not isinstance(path[0], tree.Name):
                return None
            # An index may be shifted, as in `x[k - 1]`.
            if isinstance(path[1], tree.Chain):
                inner, holder = path[1:3]
            else:
                inner, holder = path[:2]
            if isinstance(holder, tree.Subscript):
                for index, over in zip(holder.indices, self._indices_of(holder.name), strict=False):
                    if index is inner:
                        return over
        return None

    def _as_index_over_values(self, name: str, uses: Sequence[Path]) -> str | None:
        """Guess that the name ranges over a variable's values, as `v` may in `when p == v`."""
        when = getattr(self._statement, "when", None)
        others = (
            other for path in uses if _is_on_path(when, path) for other in _equated_with(path)
        )
        for other in others:
            declared = self._declaration(other)
            if isinstance(declared, tree.Declaration):
                meaning = self._values[other].meaning
                if isinstance(meaning, Node) and meaning.value.values:
                    advice = _advise_index(tree.Index(name, declared.domain), [self._statement])
                    return f"{advice} If it is data, declare it as an `outcome` or a `context`."
        return None

    def _may_be_typo_for(self, name: str, near: str | None) -> bool:
        """Whether `name` may be a typo for `near`. One letter, `v`, seldom is for a set `V`."""
        is_set = isinstance(self._declaration(near), tree.Set | tree.Groups)
        return not is_set or len(name) > 1


def _uses(name: str, path: Path) -> Iterator[Path]:
    """Yield the path of each use of a name under `path[0]`, unless a reduction binds it."""
    node = path[0]
    if isinstance(node, tree.Reduction) and any(index.name == name for index in node.indices):
        return
    if isinstance(node, tree.Name | tree.Subscript) and node.name == name:
        yield path
    for child in tree.children(node):
        yield from _uses(name, (child, *path))


def _is_on_path(node: tree.Located | None, path: Path) -> bool:
    return any(node is step for step in path)


def _equated_with(path: Path) -> list[str]:
    """Return the names that the node `path[0]` is compared with by `==` or `!=`."""
    node, holder = path[:2]
    if not isinstance(holder, tree.Comparison) or holder.operators not in (("==",), ("!=",)):
        return []
    return [x.name for x in holder.operands if isinstance(x, tree.Name) and x is not node]


def _advise_index(index: tree.Index, holders: Sequence[tree.Located]) -> str:
    """Return advice on where to declare an index.

    `holders` are the common ancestors of all its uses, innermost first.
    """
    advice = "Say what it ranges over"
    for inner, holder in zip((None, *holders), holders, strict=False):
        match holder:
            case tree.Call(name, (body,)) if name in _REDUCTIONS:
                return f"{advice}: `{show(tree.Reduction(name, body, (index,)))}`."
            case tree.Declaration(where=tree.Expr() as where) if inner is where:
                return f"{advice}: `{show(tree.Reduction('all', where, (index,)))}`."
            case tree.Prefer() | tree.Set() | tree.Groups() | tree.Let(parameters=tuple()):
                break
            case tree.Statement() | tree.Group():
                indices = (*getattr(holder, "indices", ()), index)
                return f"{advice}: `{holder.name}[{', '.join(map(_index_text, indices))}]`."
    return f"{advice}, as in `sum(… for {_index_text(index)})`."


def _index_text(index: tree.Index) -> str:
    if index.where:
        return f"{_index_text(replace(index, where=None))} where {show(index.where)}"
    return f"{index.name} in {show(index.over)}"


def _needs_constant(path: Path) -> bool:
    """Whether a use is in a param, a set, an index, a domain or a `within`."""
    statement = path[-1]
    places = (getattr(statement, "domain", None), getattr(statement, "within", None))
    return (
        isinstance(statement, tree.Param | tree.Set)
        or any(isinstance(node, tree.Index) for node in path)
        or any(_is_on_path(place, path) for place in places)
    )


def _as_declaration(name: str, uses: Sequence[Path]) -> str:
    """Return the last resort: advice to declare the name.

    It offers an outcome first. A context in its place would compile, but make the problem trivial.
    """
    head = name
    if uses and isinstance(table := uses[0][0], tree.Subscript):
        letters = "ijklmn"[: len(table.indices)]
        head += f"[{', '.join(f'{letter} in SET' for letter in letters)}]"
    if any(map(_needs_constant, uses)):
        return f"Declare it above as a constant: `param {head} = …`."
    return (
        f"Declare it above: `outcome {head}: [0, 1]` if it is revealed after the action, "
        f"`context {head}: [0, 1]` if it is known before, or `param {head} = …` for a constant."
    )
