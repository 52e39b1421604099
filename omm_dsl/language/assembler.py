"""Turns lark's tree for one statement into the model's, with a span on every node."""

from __future__ import annotations

import json
from typing import Any

from lark import Token, Tree

from omm_dsl.base import limits
from omm_dsl.errors import Span, SpecError
from omm_dsl.language import tree
from omm_dsl.language.precedence import chain
from omm_dsl.language.scanner import code_end
from omm_dsl.language.words import exact_number, too_deep

# Rules that make no expression, and so no level of nesting.
_PLUMBING = {"indices", "keys", "parameters", "relation", "given"}


class Assembler:
    """Assembles the statements of one file."""

    def __init__(self, file: str, lines: list[str]) -> None:
        self._file = file
        self._lines = lines

    def assemble(self, node: Tree, depth: int = 0) -> Any:
        span = self._span(node.meta)
        if depth > limits.NESTING:
            raise too_deep(span)
        below = depth + (node.data not in _PLUMBING)
        parts = [self.assemble(c, below) if isinstance(c, Tree) else c for c in node.children]
        rule = str(node.data)
        if rule == "relation":
            return " ".join(parts)
        if rule in _PLUMBING:
            return _listed(parts)
        return _expression(rule, parts, span) or self._structure(rule, parts, span)

    def _structure(self, rule: str, parts: list[Any], span: Span) -> tree.Located:
        """A statement, or a part of one that is not an expression."""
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
            case "declaration", [role, name, indices, domain, optional, column, value, where]:
                clauses = (domain, optional is not None, column, value, where)
                return tree.Declaration(
                    str(name), role.value, indices or (), *clauses, span=self._span(name)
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
            case "prefer", [keyword, value]:
                return tree.Prefer("prefer", value, span=self._span(keyword))
            case "estimate", [name, indices, value, inputs]:
                return tree.Estimate(
                    str(name), indices or (), value, inputs or (), span=self._span(name)
                )
            case "respond", [name, indices, value, start]:
                return tree.Respond(str(name), indices or (), value, start, span=self._span(name))
            case "emit", [name, indices, column, value]:
                return tree.Emit(str(name), indices or (), value, column, span=self._span(name))
        raise NotImplementedError(f"the grammar's rule {rule!r} has no node")

    def _span(self, where: Any) -> Span:
        """The span of a token or a rule, cut to its first line."""
        text, end = self._lines[where.line - 1], where.end_column
        if where.end_line != where.line:
            end = code_end(text)
        return Span(self._file, where.line, where.column, end, text)


def _expression(rule: str, parts: list[Any], span: Span) -> tree.Expr | None:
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
            return tree.Call(str(name), _listed(arguments), span=span)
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
            return tree.Braces(_listed(parts), span=span)
        case "brackets", _:
            return tree.Brackets(_listed(parts), span=span)
    return None


def _listed(parts: list[Any]) -> tuple[Any, ...]:
    """Lark marks an empty list with None."""
    return tuple(part for part in parts if part is not None)


def _unquote(token: Token, span: Span) -> str:
    try:
        return json.loads(token, strict=False)
    except json.JSONDecodeError:
        raise SpecError(
            "this string has a backslash that starts no escape",
            span,
            r"Write `\\` for a backslash. The other escapes are JSON's, such as `\"` and `\n`.",
        ) from None
