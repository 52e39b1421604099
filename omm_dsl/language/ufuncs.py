"""Translations of NumPy's ufuncs into the language, so that `np.log1p(x)` works in the builder.

A translation takes `call` and then the operands. `call(name, *arguments)` builds a call of one of
the language's functions. It is passed in because `expressions.py`, which defines it, imports this.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

Translation = Callable[..., Any]


def _operator(function: Callable[..., Any]) -> Translation:
    return lambda _, *operands: function(*operands)


def _function(name: str) -> Translation:
    return lambda call, *operands: call(name, *operands)


_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "remainder": operator.mod,
    "power": operator.pow,
    "float_power": operator.pow,
    "negative": operator.neg,
    "positive": operator.pos,
    "matmul": operator.matmul,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
    **dict.fromkeys(["logical_and", "bitwise_and"], operator.and_),
    **dict.fromkeys(["logical_or", "bitwise_or"], operator.or_),
    **dict.fromkeys(["logical_not", "invert"], operator.invert),
}
# The ufuncs that are functions of the language too, with their names there.
_FUNCTION_NAMES = {
    **{name: name for name in ("sqrt", "exp", "log", "floor", "clip")},
    **dict.fromkeys(["absolute", "fabs"], "abs"),
    **dict.fromkeys(["maximum", "fmax"], "max"),
    **dict.fromkeys(["minimum", "fmin"], "min"),
}
UFUNCS: dict[str, Translation] = {
    **{name: _operator(function) for name, function in _OPERATORS.items()},
    **{name: _function(ours) for name, ours in _FUNCTION_NAMES.items()},
    "square": lambda call, x: x**2,
    "reciprocal": lambda call, x: 1 / x,
    "ceil": lambda call, x: -call("floor", -x),
    "floor_divide": lambda call, x, y: call("floor", x / y),
    "sign": lambda call, x: (x > 0) - (x < 0),
    "hypot": lambda call, x, y: call("sqrt", x**2 + y**2),
    "exp2": lambda call, x: call("exp", x * math.log(2)),
    "expm1": lambda call, x: call("exp", x) - 1,
    "log2": lambda call, x: call("log", x) / math.log(2),
    "log10": lambda call, x: call("log", x) / math.log(10),
    "log1p": lambda call, x: call("log", 1 + x),
    "logaddexp": lambda call, x, y: call("log", call("exp", x) + call("exp", y)),
    "tanh": lambda call, x: 1 - 2 / (call("exp", 2 * x) + 1),
    "expit": lambda call, x: 1 / (1 + call("exp", -x)),
}
# The ranges of bounded ufuncs that have no translation. They are called through `apply`.
RANGES = {"sin": (-1, 1), "cos": (-1, 1), "arctan": (-math.pi / 2, math.pi / 2)}
