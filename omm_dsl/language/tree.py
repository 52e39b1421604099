"""The model: a spec as it was written, before any name is resolved.

The parser and the builder both yield this tree. Equality ignores source positions.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, Literal

from omm_dsl.errors import Span


@dataclass(frozen=True)
class Located:
    span: Span | None = field(default=None, compare=False, repr=False, kw_only=True)


class Expr(Located):
    """Any expression. Sets and domains are expressions too."""


@dataclass(frozen=True)
class Number(Expr):
    """A decimal literal, never negative."""

    value: Fraction


@dataclass(frozen=True)
class Text(Expr):
    value: str


@dataclass(frozen=True)
class Boolean(Expr):
    value: bool


@dataclass(frozen=True)
class Name(Expr):
    """A declared name, or a built-in one such as `t`, `inf`, `real` or `bool`."""

    name: str


@dataclass(frozen=True)
class Subscript(Expr):
    name: str
    indices: tuple[Expr, ...]


@dataclass(frozen=True)
class Call(Expr):
    """A function, `mean`, or one of `grid`, `simplex` and `smooth`."""

    name: str
    arguments: tuple[Expr, ...]


@dataclass(frozen=True)
class Index(Located):
    """`name in over where condition`. The condition may read this index and earlier ones."""

    name: str
    over: Expr
    where: Expr | None = None


@dataclass(frozen=True)
class Reduction(Expr):
    """`name(body for indices)`."""

    name: str
    body: Expr
    indices: tuple[Index, ...]


@dataclass(frozen=True)
class Unary(Expr):
    operator: Literal["-", "+", "not"]
    operand: Expr


@dataclass(frozen=True)
class Chain(Expr):
    """Operands joined from the left by operators of one precedence.

    The levels are `or`; `and`; `+ -`; `* / %`. A long sum stays flat, so it is not deep.
    """

    operands: tuple[Expr, ...]
    operators: tuple[str, ...]


@dataclass(frozen=True)
class Power(Expr):
    base: Expr
    exponent: Expr


@dataclass(frozen=True)
class Comparison(Expr):
    """A chain of `<`, `<=`, `>`, `>=`, `==`, `!=`, `in` and `not in`."""

    operands: tuple[Expr, ...]
    operators: tuple[str, ...]


@dataclass(frozen=True)
class Conditional(Expr):
    then: Expr
    condition: Expr
    otherwise: Expr


@dataclass(frozen=True)
class Braces(Expr):
    """`{a, b}`: a finite set."""

    items: tuple[Expr, ...]


@dataclass(frozen=True)
class Brackets(Expr):
    """`[a, b]`: an interval as a domain, a table as a param."""

    items: tuple[Expr, ...]


@dataclass(frozen=True)
class Range(Expr):
    first: Expr
    last: Expr


@dataclass(frozen=True)
class Statement(Located):
    """Any statement. Its span is its name, or its keyword if it has no name."""

    name: str


@dataclass(frozen=True)
class Param(Statement):
    indices: tuple[Index, ...]
    value: Expr


@dataclass(frozen=True)
class Set(Statement):
    value: Expr


@dataclass(frozen=True)
class Declaration(Statement):
    role: Literal["context", "action", "outcome", "observe"]
    indices: tuple[Index, ...]
    domain: Expr
    optional: bool = False
    column: Text | None = None
    value: Expr | None = None
    where: Expr | None = None


@dataclass(frozen=True)
class Group(Located):
    name: str
    indices: tuple[Index, ...]
    condition: Expr


@dataclass(frozen=True)
class Each(Located):
    """`each x` or `each (x, z)`, with `max limit`."""

    keys: tuple[Expr, ...]
    limit: Expr | None = None


@dataclass(frozen=True)
class Groups(Statement):
    members: tuple[Group | Each, ...]


@dataclass(frozen=True)
class Let(Statement):
    """`parameters` is None unless it is a function; a function has no indices."""

    parameters: tuple[str, ...] | None
    indices: tuple[Index, ...]
    value: Expr


@dataclass(frozen=True)
class Estimate(Statement):
    """`name = value given inputs`, where the value is a `mean` or a `quantile`."""

    indices: tuple[Index, ...]
    value: Expr
    inputs: tuple[Expr, ...]


@dataclass(frozen=True)
class Respond(Statement):
    """What the action `name` would be if the adversary announced its lottery first.

    A Python function stands as `oracle("key", mean, …)`, and a Python `start` as `oracle()`.
    """

    indices: tuple[Index, ...]
    value: Expr
    start: Expr | None = None


@dataclass(frozen=True)
class Average(Statement):
    """A `loss`, `require` or `track`. Only a `require` has `within`."""

    keyword: Literal["loss", "require", "track"]
    indices: tuple[Index, ...]
    when: Expr | None
    value: Expr
    within: Expr | None = None


@dataclass(frozen=True)
class Prefer(Statement):
    """Its name is always "prefer"."""

    value: Expr


@dataclass(frozen=True)
class Emit(Statement):
    indices: tuple[Index, ...]
    value: Expr
    column: Text | None = None


Predicate = Callable[[Mapping[str, Any]], object]


@dataclass(frozen=True)
class Program:
    """A whole spec.

    A group given as a Python predicate appears as a `context NAME: bool`, and `predicates`
    holds the function that fills that column from the row. `functions` holds those of each `apply`
    by its name, and those of the oracles under "respond NAME" and "start NAME".
    """

    statements: tuple[Statement, ...]
    predicates: Mapping[str, Predicate] = field(default_factory=dict, compare=False)
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict, compare=False)

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        # Released pickles have no functions.
        vars(self).update({"functions": {}} | pickled)
