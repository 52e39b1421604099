"""Checked expressions as cvxpy expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import mul
from typing import Any

import cvxpy as cp
import numpy as np

from omm_dsl.compiler.evaluate import Evaluator, Values, evaluate
from omm_dsl.compiler.nodes import Node, Reads, Variable
from omm_dsl.compiler.ranges import Ranges

_ATOMS: dict[str, Callable[..., Any]] = {
    "add": lambda *xs: sum(xs[1:], xs[0]),
    "mul": lambda *xs: reduce(mul, xs),
    "inverse": cp.inv_pos,
    "min": cp.minimum,
    "max": cp.maximum,
    "abs": cp.abs,
    "sqrt": cp.sqrt,
    "exp": cp.exp,
    "log": cp.log,
    "norm": lambda *xs: cp.norm(cp.hstack(xs)),
}


class Translator:
    """Translates expressions in one player's continuous variables.

    What reads only the context becomes a parameter, or a constant if `context` is given.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        point: Any,
        ranges: Ranges,
        context: Values | None = None,
    ) -> None:
        self._variables = {variable: point[k] for k, variable in enumerate(variables)}
        self._ranges, self._context = ranges, context
        self._parameters: dict[Node, cp.Parameter] = {}
        self._evaluator: Evaluator | None = None

    def __call__(self, node: Node) -> Any:
        if node.constant:
            return float(node.value)
        if node.only(Reads.CONTEXT):
            return self._known(node)
        if node.op == "var":
            return self._variables[node.value]
        if node.op == "mul":
            # A product of two parameters would make cvxpy compile again in every round.
            known = tuple(arg for arg in node.args if arg.only(Reads.CONTEXT))
            if len(known) > 1:
                factor = self._known(Node("mul", known, node.kind, None, node.span))
                return reduce(mul, (self(arg) for arg in node.args if arg not in known), factor)
        args = [self(arg) for arg in node.args]
        if node.op in ("pow", "abs") and not args[0].is_affine() and args[0].is_convex():
            # The declared domain shows that this is not negative, which cvxpy cannot see.
            args[0] = cp.pos(args[0])
        return cp.power(*args) if node.op == "pow" else _ATOMS[node.op](*args)

    def _known(self, node: Node) -> Any:
        if self._context is not None:
            return float(evaluate(node, self._context))
        if node not in self._parameters:
            low, high = self._ranges(node)
            self._parameters[node] = cp.Parameter(
                nonneg=bool(low >= 0), nonpos=bool(low < 0 >= high)
            )
        return self._parameters[node]

    def constraint(self, test: Node) -> Any:
        left, right = (cp.Constant(0) + self(side) for side in test.args)
        return left == right if test.op == "eq" else left <= right

    @property
    def parameters(self) -> list[cp.Parameter]:
        return list(self._parameters.values())

    def values(self, context: Values) -> np.ndarray:
        """The parameters' values in a context. A blank matters to no open coordinate."""
        self._evaluator = self._evaluator or Evaluator(list(self._parameters))
        return np.nan_to_num(np.array(self._evaluator(context), float))
