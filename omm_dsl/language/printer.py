"""Prints a tree as text that parses back to an equal tree, with no needless parentheses.

There are two steps, as in Wadler's "A prettier printer". A node first becomes a `Box`: nested
strings and `Break`s, which mark where a line may end. `render` then chooses the breaks to take.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from omm_dsl.language import tree
from omm_dsl.language.tree import Level, level
from omm_dsl.language.words import CLOSERS

WIDTH = 100
INDENT = 4


@dataclass(frozen=True)
class Break:
    """A place where a line may end.

    flat: the text that is printed if the line goes on.
    line_end: the text that is printed if the line ends here, such as a trailing comma.
    closing: whether a closing bracket follows, so that the new line is not indented.
    """

    flat: str = " "
    line_end: str = ""
    closing: bool = False


class Box:
    """A sequence of parts that are printed on one line if they fit.

    Otherwise each `Break` directly among them ends a line. With `fill`, a break does so only if the
    text up to the next break would not fit. The lines inside a `bracketed` box are indented one
    step from the line on which it opens.
    """

    def __init__(self, *parts: Part, fill: bool = False, bracketed: bool = False) -> None:
        self.parts = parts
        self.fill = fill
        self.bracketed = bracketed
        self.flat: str = "".join(map(flat, parts))


Part = str | Break | Box


def flat(part: Part) -> str:
    """Return the text of a part on one line."""
    return part if isinstance(part, str) else part.flat


def render(box: Box) -> str:
    """Return the text of a box, broken into lines of at most `WIDTH` where it can be."""
    lines = [""]
    _place(box, lines, margin=0, trailing=0)
    return "\n".join(lines)


def _place(box: Box, lines: list[str], margin: int, trailing: int) -> None:
    """Append a box to `lines`, so that `trailing` more characters fit on its last line."""
    if len(lines[-1]) + len(box.flat) + trailing <= WIDTH:
        lines[-1] += box.flat
        return
    if box.bracketed:
        margin = len(lines[-1]) - len(lines[-1].lstrip())
    for part, ahead in zip(box.parts, _widths_to_next_break(box, trailing), strict=True):
        if isinstance(part, Box):
            _place(part, lines, margin, ahead)
        elif isinstance(part, str):
            lines[-1] += part
        elif box.fill and len(lines[-1]) + 1 + ahead <= WIDTH:
            lines[-1] += part.flat
        else:
            lines[-1] += part.line_end
            lines.append(" " * (margin if part.closing else margin + INDENT))


def _widths_to_next_break(box: Box, trailing: int) -> list[int]:
    """Return, for each part, the number of characters between its end and the box's next break."""
    widths = []
    ahead = trailing
    for part in reversed(box.parts):
        widths.append(ahead)
        if isinstance(part, Break):
            ahead = len(part.line_end)
        else:
            ahead += len(flat(part))
    return widths[::-1]


# Beyond this many zeros beside the point, a number reads better with an exponent.
_MOST_ZEROS = 6


def show(expr: tree.Expr) -> str:
    """Return the text of an expression, on one line."""
    return flat(_expression(expr))


def show_statement(statement: tree.Statement) -> str:
    """Return the text of a statement, wrapped if it is too long for a line."""
    return render(_statement(statement))


def to_text(program: tree.Program) -> str:
    """Return the text of a whole spec, with its captions.

    Blank lines separate statements of different kinds, and surround each wrapped statement.
    """
    lines: list[str] = []
    last_paragraph = ""
    was_wrapped = False
    for statement in program.statements:
        paragraph = _paragraph(statement)
        text = show_statement(statement)
        if lines and (paragraph != last_paragraph or was_wrapped or "\n" in text):
            lines.append("")
        if statement.about:
            lines.append(f"## {statement.about}")
        lines.append(text)
        last_paragraph = paragraph
        was_wrapped = "\n" in text
    return "".join(f"{line}\n" for line in lines)


def _paragraph(statement: tree.Statement) -> str:
    """Return a key that is equal for statements that need no blank line between them."""
    match statement:
        case tree.Param() | tree.Set():
            return "constants"
        case tree.Declaration():
            return "context" if statement.role == "context" else "moves"
        case tree.Average():
            return statement.keyword
    return type(statement).__name__


def _statement(node: tree.Statement) -> Box:
    match node:
        case tree.Param():
            return _definition(_head(f"param {node.name}", node.indices), node.value)
        case tree.Set():
            return _definition(f"set {node.name}", node.value)
        case tree.Let(parameters=tuple() as parameters):
            return _definition(f"let {node.name}({', '.join(parameters)})", node.value)
        case tree.Let():
            return _definition(_head(f"let {node.name}", node.indices), node.value)
        case tree.Emit():
            head = _head(f"emit {node.name}", node.indices)
            return _definition(Box(head, *_clause("from", node.column)), node.value)
        case tree.Estimate():
            clauses: list[Part] = []
            for keyword, inputs in (("from ", node.forecasts), ("given ", node.inputs)):
                if inputs:
                    listed = Box(keyword, *_separated(map(_expression, inputs)), fill=True)
                    clauses += [Break(), listed]
            if node.has_trees:
                clauses += [Break(), "using trees"]
            body = Box(_expression(node.value), *clauses)
            return Box(_head(f"estimate {node.name}", node.indices), " =", Break(), body)
        case tree.Respond():
            with_room = " with room" if node.has_room else ""
            body = Box(_expression(node.value), *_clause("start", node.start), with_room)
            return Box(_head(f"respond {node.name}", node.indices), " =", Break(), body)
        case tree.Groups():
            return Box(f"groups {node.name} = ", _bracketed("{", map(_member, node.members)))
        case tree.Prefer():
            return Box(f"{node.name} ", _expression(node.value))
        case tree.Declaration():
            return Box(
                _head(f"{node.role} {node.name}", node.indices),
                ": ",
                _expression(node.domain),
                " optional" if node.optional else "",
                *_clause("from", node.column),
                *_clause("=", node.value),
                *_clause("where", node.where),
                *_clause("seen when", node.seen),
                fill=True,
            )
        case tree.Average():
            head = _head(f"{node.keyword} {node.name}", node.indices)
            body = Box(_expression(node.value), *_clause("within", node.within))
            return Box(Box(head, *_clause("when", node.when)), ":", Break(), body)
    raise TypeError(f"not a statement: {node!r}")


def _definition(head: Part, value: tree.Expr) -> Box:
    """Lay out `head = value`. A set or a table opens its bracket on the line of the head."""
    if isinstance(value, tree.Braces | tree.Brackets):
        return Box(head, " = ", _expression(value))
    return Box(head, " =", Break(), _expression(value))


def _head(name: str, indices: Sequence[tree.Index]) -> Part:
    return Box(name, _bracketed("[", map(_index, indices))) if indices else name


def _clause(keyword: str, value: tree.Expr | None) -> list[Part]:
    return [] if value is None else [Break(), f"{keyword} ", _expression(value)]


def _index(index: tree.Index) -> Box:
    return Box(f"{index.name} in ", _expression(index.over), *_clause("where", index.where))


def _member(member: tree.Group | tree.Each) -> Box:
    if isinstance(member, tree.Group):
        return Box(_head(member.name, member.indices), ": ", _expression(member.condition))
    keys = _separated(map(_expression, member.keys))
    # `each [` would begin a group that is called "each".
    if len(member.keys) > 1 or flat(keys[0]).startswith("["):
        keys = [Box("(", *keys, ")", fill=True, bracketed=True)]
    return Box("each ", *keys, *_clause("max", member.limit), fill=True)


def _expression(node: tree.Expr, loosest: int = Level.CONDITIONAL) -> Part:
    """Lay out an expression, in parentheses if its precedence is below `loosest`."""
    bare = _without_parentheses(node)
    return Box("(", bare, ")", bracketed=True) if level(node) < loosest else bare


def _without_parentheses(node: tree.Expr) -> Part:
    match node:
        case tree.Number():
            return _decimal(node.value)
        case tree.Text():
            return _quoted(node.value)
        case tree.Boolean():
            return "true" if node.value else "false"
        case tree.Name():
            return node.name
        case tree.Subscript():
            return Box(node.name, _bracketed_values("[", node.indices))
        case tree.Call():
            return Box(node.name, _bracketed_values("(", node.arguments))
        case tree.Braces():
            return _bracketed_values("{", node.items)
        case tree.Brackets():
            return _bracketed_values("[", node.items)
        case tree.Reduction():
            indices = Box("for ", *_separated(map(_index, node.indices)), fill=True)
            inside = Break(""), _expression(node.body), Break(), indices
            return Box(f"{node.name}(", *inside, Break("", closing=True), ")", bracketed=True)
        case tree.Unary():
            prefix = "not " if node.operator == "not" else node.operator
            return Box(prefix, _expression(node.operand, level(node)))
        case tree.Power():
            base = _expression(node.base, Level.ATOM)
            return Box(base, "^", _expression(node.exponent, Level.SIGN))
        case tree.Range():
            first = _expression(node.first, Level.SUM)
            return Box(first, "..", _expression(node.last, Level.SUM))
        case tree.Chain() | tree.Comparison():
            head, *rest = (_expression(operand, level(node) + 1) for operand in node.operands)
            parts = [head]
            for operator, operand in zip(node.operators, rest, strict=True):
                parts += [Break(), f"{operator} ", operand]
            return Box(*parts, fill=True)
        case tree.Conditional():
            condition = Break(), "if ", _expression(node.condition, Level.OR)
            return Box(
                _expression(node.then, Level.OR), *condition, *_clause("else", node.otherwise)
            )
    raise TypeError(f"not an expression: {node!r}")


def _bracketed_values(opener: str, values: Sequence[tree.Expr]) -> Box:
    """Lay out a list in brackets. If it wraps, only simple values share their lines."""
    simple_nodes = (tree.Number, tree.Text, tree.Name, tree.Unary)
    are_simple = all(isinstance(value, simple_nodes) for value in values)
    items = [_expression(value) for value in values]
    if are_simple and items:
        return _bracketed(opener, [Box(*_separated(items), fill=True)])
    return _bracketed(opener, items)


def _bracketed(opener: str, items: Iterable[Part]) -> Box:
    if not (parts := _separated(items)):
        return Box(opener, CLOSERS[opener])
    end = Break("", ",", closing=True)
    return Box(opener, Break(""), *parts, end, CLOSERS[opener], bracketed=True)


def _separated(items: Iterable[Part]) -> list[Part]:
    """Return the items with commas between them. A line may end after each comma."""
    parts: list[Part] = []
    for item in items:
        if parts:
            parts.append(Break(", ", ","))
        parts.append(item)
    return parts


def _decimal(value: Fraction) -> str:
    """Return a number as an exact decimal, or as `(a / b)` if its decimal never ends."""
    # A decimal that ends has the denominator 2^i * 5^j, and then max(i, j) places are enough.
    places = value.denominator.bit_length()
    scaled = value * 10**places
    if scaled.denominator != 1:
        return f"({value.numerator} / {value.denominator})"
    digits = str(scaled).rstrip("0")
    if not digits:
        return "0"
    exponent = len(str(scaled)) - len(digits) - places
    number = Decimal(f"{digits}e{exponent}")
    if exponent > _MOST_ZEROS or number.adjusted() < -_MOST_ZEROS:
        return f"{number:e}".replace("+", "")
    return f"{number:f}"


def _quoted(text: str) -> str:
    """Return a string literal, with JSON's escapes for `"`, backslashes and unprintables."""
    escaped = (c if c.isprintable() and c not in '"\\' else json.dumps(c)[1:-1] for c in text)
    return f'"{"".join(escaped)}"'
