"""Expressions that are written with Python's operators, and their passage into the tree."""

from __future__ import annotations

from collections.abc import Callable, Iterable, KeysView
from dataclasses import replace
from typing import Any, Literal, NoReturn

from omm_dsl.errors import SpecError
from omm_dsl.language import tree
from omm_dsl.language.callsite import caller
from omm_dsl.language.literals import literal
from omm_dsl.language.precedence import chain
from omm_dsl.language.printer import show
from omm_dsl.language.words import RESERVED, is_name, normal_name

Operator = Callable[["Expression", Any], "Expression"]


def _joining(operator: str) -> tuple[Operator, Operator]:
    """The method for an operator, and its reflection."""

    def join(left: object, right: object) -> Expression:
        return Expression(chain([as_tree(left), as_tree(right)], [operator], caller()))

    return join, lambda right, left: join(left, right)


def _comparing(operator: str) -> Operator:
    def compare(left: Expression, right: object) -> Expression:
        operands = as_tree(left), as_tree(right)
        return Expression(tree.Comparison(operands, (operator,), span=caller()))

    return compare


class Expression:
    """A part of a spec under construction.

    Arithmetic and comparisons are Python's, with `**` for a power. Conditions combine with
    `&`, `|` and `~`, which bind tightly, so a comparison needs parentheses: `(x > 0) & (x < 1)`.
    """

    # Makes numpy leave `np.float64(2) * x` to the reflected method.
    __array_ufunc__ = None

    def __init__(self, node: tree.Expr, binding: tree.Index | None = None) -> None:
        self.node = node
        # An index is no subclass, because Python would then turn `p == v` into `v == p`.
        self.binding = binding

    def where(self, condition: object) -> Expression:
        """This index, kept to the values that meet a condition: `over=(i, j.where(i != j))`."""
        if self.binding is None:
            refuse("only an index has `where`", "To narrow a variable, declare it with `where=`.")
        node = as_tree(condition)
        if self.binding.where is not None:
            node = chain([self.binding.where, node], ["and"], caller())
        return Expression(self.node, replace(self.binding, where=node))

    def __repr__(self) -> str:
        return show(self.node)

    __add__, __radd__ = _joining("+")
    __sub__, __rsub__ = _joining("-")
    __mul__, __rmul__ = _joining("*")
    __truediv__, __rtruediv__ = _joining("/")
    __mod__, __rmod__ = _joining("%")
    __and__, __rand__ = _joining("and")
    __or__, __ror__ = _joining("or")

    __lt__ = _comparing("<")
    __le__ = _comparing("<=")
    __gt__ = _comparing(">")
    __ge__ = _comparing(">=")
    __eq__ = _comparing("==")  # type: ignore[assignment]
    __ne__ = _comparing("!=")  # type: ignore[assignment]

    def __pow__(self, exponent: object) -> Expression:
        return Expression(tree.Power(as_tree(self), as_tree(exponent), span=caller()))

    def __rpow__(self, base: object) -> Expression:
        return Expression(tree.Power(as_tree(base), as_tree(self), span=caller()))

    def __neg__(self) -> Expression:
        return self._prefixed("-")

    def __pos__(self) -> Expression:
        return self._prefixed("+")

    def __invert__(self) -> Expression:
        if isinstance(self.node, tree.Comparison) and self.node.operators == ("in",):
            return Expression(tree.Comparison(self.node.operands, ("not in",), span=caller()))
        return self._prefixed("not")

    def __abs__(self) -> Expression:
        return call("abs", self)

    def __getitem__(self, key: object) -> Expression:
        keys = key if isinstance(key, tuple) else (key,)
        if not isinstance(self.node, tree.Name) or not keys:
            refuse("only a declared name takes indices", "Write them together, as in `x[i, j]`.")
        return Expression(tree.Subscript(self.node.name, tuple(map(as_tree, keys)), span=caller()))

    def _prefixed(self, operator: Literal["-", "+", "not"]) -> Expression:
        return Expression(tree.Unary(operator, as_tree(self), span=caller()))

    # Python settles the following on the spot, before there is any data to settle them with.

    def __bool__(self) -> NoReturn:
        refuse(
            "Python cannot tell whether this is true: that depends on the round",
            "Write `(a) & (b)`, `(a) | (b)` and `~(a)` for `and`, `or` and `not`; "
            "`omm.between(lo, x, hi)` for `lo <= x <= hi`; `omm.if_else(condition, a, b)` for "
            "`if`; and `omm.isin`, `omm.min` and `omm.max` for Python's own.",
        )

    def __contains__(self, member: object) -> NoReturn:
        refuse("Python's `in` cannot build a condition", "Write `omm.isin(x, S)`.")

    def __iter__(self) -> NoReturn:
        refuse(
            "Python cannot loop over a part of a spec",
            'Make an index, `i = omm.index("i", S)`, and pass `over=i`.',
        )

    def __float__(self) -> NoReturn:
        refuse(
            "this is an expression, and Python needs a number here",
            "Use the functions of the language, such as `omm.sqrt` and `omm.integers`.",
        )

    __index__ = __float__

    def __hash__(self) -> NoReturn:
        refuse(
            "an expression cannot be looked up in a Python set or dict",
            "Write `omm.isin(x, {…})` to test it, or use a list to make a set of expressions.",
        )

    def __xor__(self, other: object) -> NoReturn:
        refuse("`^` is not a power in Python", "Write `**`.")

    def __floordiv__(self, other: object) -> NoReturn:
        refuse("`//` is not part of the language", "Write `omm.floor(a / b)`.")

    __rxor__ = __xor__
    __rfloordiv__ = __floordiv__


Over = Expression | Iterable[Expression]


def refuse(cause: str, fix: str) -> NoReturn:
    raise SpecError(cause, caller(), fix)


def call(name: str, *arguments: object) -> Expression:
    return Expression(tree.Call(name, tuple(map(as_tree, arguments)), span=caller()))


def as_tree(value: object) -> tree.Expr:
    if isinstance(value, Expression):
        # A message about a name should show where it is used, not where it was declared.
        is_bare_name = isinstance(value.node, tree.Name)
        return replace(value.node, span=caller()) if is_bare_name else value.node
    if isinstance(value, list | tuple):
        value = [as_tree(item) if isinstance(item, _NESTED) else item for item in value]
    return literal(value, caller())


_NESTED = (Expression, list, tuple)


def as_set(members: object) -> tree.Expr:
    """Where a set is due, a list is one, in its own order."""
    node = as_tree(list(members) if isinstance(members, KeysView) else members)
    if isinstance(node, tree.Brackets) and not isinstance(members, Expression):
        return tree.Braces(node.items, span=node.span)
    return node


def as_indices(over: Over) -> tuple[tree.Index, ...]:
    single = isinstance(over, Expression | str) or not isinstance(over, Iterable)
    bindings = []
    for index in [over] if single else over:
        if not isinstance(index, Expression) or index.binding is None:
            refuse(
                f"`over` takes indices, and `{index!r}` is not one",
                'Make one with `i = omm.index("i", S)`, and pass `over=i`.',
            )
        bindings.append(index.binding)
    return tuple(bindings)


def as_name(name: object) -> str:
    """A name that will read back from the printed spec."""
    if isinstance(name, str) and is_name(normal_name(name)):
        return normal_name(str(name))
    if isinstance(name, str) and name in RESERVED:
        refuse(f"`{name}` is a reserved word, so it cannot be a name", "Choose another name.")
    refuse(
        f"{name!r} cannot be a name",
        "Use a string of letters, digits and `_` that starts with no digit. "
        "A variable can read any column through `column=`.",
    )
