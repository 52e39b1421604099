"""The sets, domains and functions of the language, for specs that are built in Python.

As in NumPy, several have the names of Python's built-in functions. Write them as `omm.sum`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

from omm_dsl.language import tree
from omm_dsl.language.expressions import (
    UNNAMED_ARRAY,
    Expression,
    Over,
    applied,
    as_indices,
    as_name,
    as_set,
    as_tree,
    call,
    call_without_broadcast,
    conditional,
    constant_array,
    is_array,
    reduce_array,
    refuse,
)
from omm_dsl.language.literals import caller

__all__ = [
    "abs",
    "all",
    "any",
    "apply",
    "argmax",
    "argmin",
    "between",
    "boolean",
    "bucket",
    "ceil",
    "clip",
    "date",
    "day",
    "each",
    "exp",
    "floor",
    "grid",
    "group",
    "hour",
    "if_else",
    "index",
    "integers",
    "interval",
    "isin",
    "log",
    "logit_grid",
    "max",
    "mean",
    "min",
    "month",
    "norm",
    "present",
    "previous",
    "quantile",
    "real",
    "simplex",
    "smooth",
    "sqrt",
    "sum",
    "t",
    "table",
    "text",
    "total",
    "weekday",
    "year",
]

boolean = Expression(tree.Name("bool"))
"""The domain of true and false."""
real = Expression(tree.Name("real"))
"""The domain of all numbers, for a context or an observed value."""
text = Expression(tree.Name("text"))
"""The domain of all strings, for a context or an observed value."""
date = Expression(tree.Name("date"))
"""The domain of dates and times, for a context or an observed value."""
t = Expression(tree.Name("t"))
"""The round, from 1."""


def grid(lo: object, hi: object, steps: object) -> Expression:
    """The set of `steps + 1` evenly spaced points from `lo` to `hi`."""
    return call("grid", lo, hi, steps)


def logit_grid(lo: object, hi: object, steps: object) -> Expression:
    """The set of `steps + 1` probabilities whose log-odds run evenly from `lo` to `hi`."""
    return call("logit_grid", lo, hi, steps)


def integers(first: object, last: object) -> Expression:
    """The set `first..last`, with both ends in it."""
    return Expression(tree.Range(as_tree(first), as_tree(last), span=caller()))


def interval(lo: object, hi: object) -> Expression:
    """The domain `[lo, hi]`."""
    return Expression(as_tree([lo, hi]))


def simplex(members: object) -> Expression:
    """The domain of probability vectors indexed by a set."""
    return call("simplex", as_set(members))


def smooth(lo: object, hi: object, peak: object) -> Expression:
    """The domain of an outcome whose density on `[lo, hi]` is at most `peak` times the uniform."""
    return call("smooth", lo, hi, peak)


def index(name: str, members: object) -> Expression:
    """An index, `name in members`. Pass it as `over=`, and use it in expressions."""
    binding = tree.Index(as_name(name), as_set(members), span=caller())
    return Expression(tree.Name(binding.name), binding)


def group(name: str, condition: object, *, over: Over = ()) -> tree.Group:
    """For `Model.groups`: one group, or with `over` one for each value of the indices."""
    return tree.Group(as_name(name), as_indices(over), as_tree(condition), span=caller())


def each(key: object, *keys: object, max: object = None) -> tree.Each:
    """For `Model.groups`: one group for each value of the keys, and at most `max` of them."""
    limit = None if max is None else as_tree(max)
    return tree.Each(tuple(map(as_tree, (key, *keys))), limit, span=caller())


def mean(value: object) -> Expression:
    """In a requirement, the average `value` over its rounds. In an estimate, its expectation."""
    return call("mean", value)


def quantile(value: object, level: object) -> Expression:
    """For an estimate: the quantile of `value` at the probability `level`."""
    return call("quantile", value, level)


def isin(value: object, members: object) -> Expression:
    """`value in members`. For `not in`, write `~omm.isin(value, members)`."""
    return Expression(tree.Comparison((as_tree(value), as_set(members)), ("in",), span=caller()))


def between(lo: object, value: object, hi: object) -> Expression:
    """`lo <= value <= hi`."""
    operands = as_tree(lo), as_tree(value), as_tree(hi)
    return Expression(tree.Comparison(operands, ("<=", "<="), span=caller()))


def if_else(condition: object, then: object, otherwise: object) -> Expression:
    """`then if condition else otherwise`."""
    return conditional(condition, then, otherwise)


def table(array: Any) -> Expression:
    """An array of constants that expressions can index, as in `table(payoffs)[a, y]`.

    A variable or an index selects by the position of its value in its set. An int counts from 0.
    """
    constants = constant_array(array)
    if not is_array(constants):
        refuse("a table needs an array", "Pass a NumPy array, or nested lists.")
    return constants


def apply(function: Callable[..., Any], *arguments: object, range: Sequence[float]) -> Expression:
    """A call of a Python `function` on the `arguments`. `range` is its least and greatest value.

    The function receives plain values, and an array for an indexed name.
    """
    if not callable(function):
        refuse("`apply` takes a function first", "Write `omm.apply(f, x, range=(lo, hi))`.")
    if not (isinstance(range, Sequence) and len(range) == 2):
        refuse("`range` is a pair of numbers", "Give the least and the most value, as in `(0, 1)`.")
    return applied(function, arguments, range)


def sum(*values: object, over: Over = ()) -> Expression:
    """The sum of several values, or of one over indices."""
    return _reduce("sum", values, over)


def min(*values: object, over: Over = ()) -> Expression:
    """The least of several values, or of one over indices."""
    return _reduce("min", values, over)


def max(*values: object, over: Over = ()) -> Expression:
    """The greatest of several values, or of one over indices."""
    return _reduce("max", values, over)


def any(*conditions: object, over: Over = ()) -> Expression:
    """Whether one of several conditions holds, or one condition for some value of the indices."""
    return _reduce("any", conditions, over)


def all(*conditions: object, over: Over = ()) -> Expression:
    """Whether several conditions all hold, or one condition for every value of the indices."""
    return _reduce("all", conditions, over)


def argmax(value: object, *, over: Over = ()) -> Expression:
    """The index at which a table, or a value `over` an index, is greatest: the first among ties."""
    return _extreme_index("argmax", value, over)


def argmin(value: object, *, over: Over = ()) -> Expression:
    """The index at which a table, or a value `over` an index, is least: the first among ties."""
    return _extreme_index("argmin", value, over)


def _extreme_index(name: str, value: object, over: Over) -> Expression:
    """Return an `argmax` or `argmin`, and note the set of its values so that it can be a key."""
    reduction = _reduce(name, (value,), over)
    if isinstance(reduction.node, tree.Reduction):
        reduction.members = reduction.node.indices[0].over
    elif is_array(value):
        reduction.members = value.axes[0].members
    return reduction


def _is_unnamed_array(value: object) -> TypeGuard[Expression]:
    return isinstance(value, Expression) and value.node is UNNAMED_ARRAY


def _reduce(name: str, values: tuple[object, ...], over: Over) -> Expression:
    """Return the reduction `name`: of one value over indices, of an array, or of several values."""
    indices = as_indices(over)
    if indices:
        if len(values) != 1:
            refuse(f"with `over`, `{name}` takes one value", f"Write `omm.{name}(x[i], over=i)`.")
        return Expression(tree.Reduction(name, as_tree(values[0]), indices, span=caller()))
    if len(values) == 1 and _is_unnamed_array(values[0]):
        return reduce_array(name, values[0])
    return call_without_broadcast(name, *values)


def abs(value: object) -> Expression:
    """The absolute value. Python's `abs` works too."""
    return call("abs", value)


def sqrt(value: object) -> Expression:
    """The square root."""
    return call("sqrt", value)


def exp(value: object) -> Expression:
    """The exponential."""
    return call("exp", value)


def log(value: object) -> Expression:
    """The natural logarithm."""
    return call("log", value)


def floor(value: object) -> Expression:
    """The greatest integer that is not above the value."""
    return call("floor", value)


def ceil(value: object) -> Expression:
    """The least integer that is not below the value."""
    return call("ceil", value)


def clip(value: object, lo: object, hi: object) -> Expression:
    """The point of `[lo, hi]` that is nearest to the value."""
    return call("clip", value, lo, hi)


def norm(vector: object, order: object = None, *, over: Over = ()) -> Expression:
    """The norm of an array, or of one value over indices. Its `order` is 2, 1 or `math.inf`."""
    if not (as_indices(over) or _is_unnamed_array(vector)):
        if order is None:
            return call_without_broadcast("norm", vector)
        return call_without_broadcast("norm", vector, order)
    if order not in (None, 1, 2, math.inf):
        refuse("there is no such norm", "Use the order 1, 2 or `math.inf`.")
    if order in (None, 2):
        return _reduce("norm", (vector,), over)
    return _reduce("sum" if order == 1 else "max", (abs(vector),), over)


def bucket(value: object, count: object) -> Expression:
    """Which of `count` equal parts of [0, 1] holds the value, from 0."""
    return call("bucket", value, count)


def present(context: object) -> Expression:
    """Whether an optional context has a value in this round."""
    return call("present", context)


def previous(value: object, first: object) -> Expression:
    """The `value` of the last round, or `first` in round 1. It may read contexts and actions."""
    return call("previous", value, first)


def total(value: object, key: object = None) -> Expression:
    """The sum of a `value` of contexts and actions over the earlier rounds.

    With a `key`, which reads only contexts, the sum starts again whenever the key changes.
    """
    if key is None:
        return call("total", value)
    return call("total", value, key)


def year(moment: object) -> Expression:
    """The year of a date."""
    return call("year", moment)


def month(moment: object) -> Expression:
    """The month of a date, from 1."""
    return call("month", moment)


def day(moment: object) -> Expression:
    """The day of the month, from 1."""
    return call("day", moment)


def weekday(moment: object) -> Expression:
    """The day of the week. Monday is 0."""
    return call("weekday", moment)


def hour(moment: object) -> Expression:
    """The hour of the day, from 0."""
    return call("hour", moment)
