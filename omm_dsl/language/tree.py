"""The abstract syntax tree: a spec as it was written, before any name is resolved.

The parser and the builder both produce this tree. Nodes are immutable, and equality ignores source
positions. Pickles name these classes and their fields, so neither can be renamed.

After the nodes come operator precedence (`Level`) and the functions that traverse a tree.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from fractions import Fraction
from typing import Any, Literal

from omm_dsl.errors import Span


@dataclass(frozen=True)
class Located:
    """A node of the tree, with its place in the source if it has one."""

    span: Span | None = field(default=None, compare=False, repr=False, kw_only=True)


class Expr(Located):
    """Any expression. Sets and domains are expressions too."""


@dataclass(frozen=True)
class Number(Expr):
    """A decimal literal, never negative."""

    value: Fraction


@dataclass(frozen=True)
class Text(Expr):
    """A string literal."""

    value: str


@dataclass(frozen=True)
class Boolean(Expr):
    """A literal truth value."""

    value: bool


@dataclass(frozen=True)
class Name(Expr):
    """A declared name, or a built-in one such as `t`, `inf`, `real` or `bool`."""

    name: str


@dataclass(frozen=True)
class Subscript(Expr):
    """An indexed name: `name[indices]`."""

    name: str
    indices: tuple[Expr, ...]


@dataclass(frozen=True)
class Call(Expr):
    """A call, `name(arguments)`: of a function, of `mean`, or of a domain such as `grid`."""

    name: str
    arguments: tuple[Expr, ...]


@dataclass(frozen=True)
class Index(Located):
    """An index and its set: `name in over where condition`.

    The condition may read this index and earlier ones.
    """

    name: str
    over: Expr
    where: Expr | None = None


@dataclass(frozen=True)
class Reduction(Expr):
    """A reduction over indices, such as a sum: `name(body for indices)`."""

    name: str
    body: Expr
    indices: tuple[Index, ...]


@dataclass(frozen=True)
class Unary(Expr):
    """A sign or a `not`, with its operand."""

    operator: Literal["-", "+", "not"]
    operand: Expr


@dataclass(frozen=True)
class Chain(Expr):
    """Operands joined from the left by operators of one precedence.

    The levels are `or`; `and`; `+ -`; `* / %`. A long sum stays flat, so it is not deep.
    """

    operands: tuple[Expr, ...]
    operators: tuple[str, ...]


# The domain of a context whose cells may be numbers or text.
REAL_OR_TEXT = Chain((Name("real"), Name("text")), ("or",))


@dataclass(frozen=True)
class Power(Expr):
    """A power: `base ^ exponent`."""

    base: Expr
    exponent: Expr


@dataclass(frozen=True)
class Comparison(Expr):
    """A chain of `<`, `<=`, `>`, `>=`, `==`, `!=`, `in` and `not in`."""

    operands: tuple[Expr, ...]
    operators: tuple[str, ...]


@dataclass(frozen=True)
class Conditional(Expr):
    """A choice of two values: `then if condition else otherwise`."""

    then: Expr
    condition: Expr
    otherwise: Expr


@dataclass(frozen=True)
class Braces(Expr):
    """`{a, b}`: a finite set."""

    items: tuple[Expr, ...]


@dataclass(frozen=True)
class Brackets(Expr):
    """`[a, b]`: an interval where a domain is expected, and a table of constants in a `param`."""

    items: tuple[Expr, ...]


@dataclass(frozen=True)
class Range(Expr):
    """The whole numbers from `first` to `last`."""

    first: Expr
    last: Expr


@dataclass(frozen=True)
class Statement(Located):
    """Any statement.

    `span` is the position of its name, or of its keyword if it has no name. `about` is its caption,
    on one line. Equality ignores both.
    """

    name: str
    about: str = field(default="", compare=False, repr=False, kw_only=True)


@dataclass(frozen=True)
class Param(Statement):
    """A `param` statement, which names a constant or a table of constants."""

    indices: tuple[Index, ...]
    value: Expr


@dataclass(frozen=True)
class Set(Statement):
    """A `set` statement, which names a set."""

    value: Expr


@dataclass(frozen=True)
class Declaration(Statement):
    """The declaration of a variable.

    In full it is `role name[indices]: domain optional from column = value where … seen when …`.

    optional: whether the value may be blank.
    column: the column that holds the variable, if that is not called `name`.
    value: the formula of an outcome that is computed, and not read from a column.
    where: a condition that narrows the domain.
    seen: the condition under which the value is revealed (partial feedback).
    """

    role: Literal["context", "action", "outcome", "observe"]
    indices: tuple[Index, ...]
    domain: Expr
    optional: bool = False
    column: Text | None = None
    value: Expr | None = None
    where: Expr | None = None
    seen: Expr | None = None


@dataclass(frozen=True)
class Group(Located):
    """A named group, or one for each tuple of indices: the rounds that meet a condition."""

    name: str
    indices: tuple[Index, ...]
    condition: Expr


@dataclass(frozen=True)
class Each(Located):
    """One group for each value of some keys: `each x` or `each (x, z)`.

    `limit` is the number after `max`, which caps the number of groups.
    """

    keys: tuple[Expr, ...]
    limit: Expr | None = None


@dataclass(frozen=True)
class Groups(Statement):
    """A `groups` statement, which names a collection of groups."""

    members: tuple[Group | Each, ...]


@dataclass(frozen=True)
class Let(Statement):
    """A `let` statement, which names an expression or a function.

    `parameters` is None unless it is a function; a function has no indices.
    """

    parameters: tuple[str, ...] | None
    indices: tuple[Index, ...]
    value: Expr


@dataclass(frozen=True)
class Estimate(Statement):
    """An `estimate` statement, of a `mean` or a `quantile`.

    In full it is `name = value from forecasts given inputs using trees`.
    """

    indices: tuple[Index, ...]
    value: Expr
    inputs: tuple[Expr, ...]
    forecasts: tuple[Expr, ...] = ()
    has_trees: bool = False


@dataclass(frozen=True)
class Respond(Statement):
    """A `respond` statement: the action to play if the adversary announced its mixed strategy.

    In full it is `name[indices] = value start … with room`. `name` is that of the action.

    A Python function in place of `value` appears as `oracle("key", mean, …)`, and one in place of
    `start` as `oracle()`. The functions themselves are in `Program.functions`.
    """

    indices: tuple[Index, ...]
    value: Expr
    start: Expr | None = None
    has_room: bool = False


@dataclass(frozen=True)
class Average(Statement):
    """A statement about an average over rounds: a `loss`, `require` or `track`.

    `when` picks the rounds that count. `within` is the tolerance, which a `loss` never has.
    """

    keyword: Literal["loss", "require", "track"]
    indices: tuple[Index, ...]
    when: Expr | None
    value: Expr
    within: Expr | None = None


@dataclass(frozen=True)
class Prefer(Statement):
    """A `prefer`, `minimize` or `maximize`. Its name is that keyword."""

    value: Expr


@dataclass(frozen=True)
class Emit(Statement):
    """An `emit` statement, which adds a value to each round's output."""

    indices: tuple[Index, ...]
    value: Expr
    column: Text | None = None


Predicate = Callable[[Mapping[str, Any]], object]


@dataclass(frozen=True)
class Program:
    """A whole spec: its statements, and the Python functions that they refer to.

    predicates: by context name, a function of a row that computes that boolean context. A group
        that is given as a Python function is declared as such a context.
    functions: the function of each `apply`, by its name in the spec. The functions of a `respond`
        statement are under "respond ACTION" and "start ACTION".
    """

    statements: tuple[Statement, ...]
    predicates: Mapping[str, Predicate] = field(default_factory=dict, compare=False)
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict, compare=False)

    def python_objects(self) -> dict[str, Any]:
        """Return the fields that the program's text cannot hold."""
        return {"predicates": dict(self.predicates), "functions": dict(self.functions)}

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        # Pickles from earlier releases lack the field `functions`.
        vars(self).update({"functions": {}} | pickled)


class Level(IntEnum):
    """The precedence of an expression: a higher level binds more tightly.

    The grammar, the printer and the builder must agree on it.
    """

    CONDITIONAL = 0
    OR = 1
    AND = 2
    NOT = 3
    COMPARISON = 4
    RANGE = 5
    SUM = 6
    PRODUCT = 7
    SIGN = 8
    POWER = 9
    ATOM = 10


_CHAIN_LEVELS = {
    "or": Level.OR,
    "and": Level.AND,
    **dict.fromkeys("+-", Level.SUM),
    **dict.fromkeys("*/%", Level.PRODUCT),
}


def level(node: Expr) -> Level:
    """Return the precedence of the outermost operator of an expression."""
    match node:
        case Conditional():
            return Level.CONDITIONAL
        case Chain():
            return _CHAIN_LEVELS[node.operators[0]]
        case Unary():
            return Level.NOT if node.operator == "not" else Level.SIGN
        case Comparison():
            return Level.COMPARISON
        case Range():
            return Level.RANGE
        case Power():
            return Level.POWER
    return Level.ATOM


def chain(operands: Sequence[Expr], operators: Sequence[str], span: Span | None) -> Chain:
    """Join operands in a `Chain`, flattened so that `(a + b) + c` and `a + b + c` are equal."""
    first, *rest = operands
    if isinstance(first, Chain) and level(first) == _CHAIN_LEVELS[operators[0]]:
        return Chain((*first.operands, *rest), (*first.operators, *operators), span=span)
    return Chain(tuple(operands), tuple(operators), span=span)


def children(node: Located) -> Iterator[Located]:
    """Yield the nodes directly under `node`."""
    for attribute in fields(node):
        value = getattr(node, attribute.name)
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, Located):
                yield item


def walk(node: Located) -> Iterator[Located]:
    """Yield `node` and every node under it, each before its children."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed([*children(node)])


def names_in(*roots: Located | None) -> set[str]:
    """Return the names that these trees read, with or without indices, but not those they call."""
    nodes = (node for root in roots if root for node in walk(root))
    return {node.name for node in nodes if isinstance(node, Name | Subscript)}


def rewrite(node: Any, change: Callable[[Located], Located]) -> Any:
    """Return a copy of a tree with each node replaced by `change(node)`, from the leaves up."""
    if isinstance(node, tuple):
        return tuple(rewrite(item, change) for item in node)
    if not isinstance(node, Located):
        return node
    parts = {
        attribute.name: rewrite(getattr(node, attribute.name), change) for attribute in fields(node)
    }
    return change(replace(node, **parts))
