"""Prove, by Jensen's inequality, that playing the outcome's mean meets the requirements.

The compiler uses this before it suggests such a `respond` statement in an error message.
"""

from __future__ import annotations

from typing import Any

from omm_dsl.compiler.elements import Elements, Instance
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.expressions.ranges import Curvature, Ranges
from omm_dsl.compiler.lowering.joint import shape_in
from omm_dsl.compiler.lowering.polynomial import Expander
from omm_dsl.tables.columns import Kind


def means_are_safe(elements: Elements) -> bool:
    """Whether the responses are proved to be legal actions that keep every expected loss <= 0.

    Each response must be a plain `mean(...)`.
    """
    if elements.action_constraints:
        return False
    # For each expression that a response averages, the action that is set to its mean.
    action_of: dict[Node, Node] = {}
    for response in elements.responses:
        for action, mean in zip(response.action.variables, response.expressions, strict=True):
            averaged = mean.args[0]
            if not _is_legal(action, averaged):
                return False
            action_of[averaged] = nodes.var(action)
    instances = (each for statement in elements.statements for each in statement.instances)
    return all(_is_met(instance, action_of) for instance in instances)


def _is_legal(action: Variable, averaged: Node) -> bool:
    """Whether the mean of `averaged` always lies in the action's domain."""
    if action.simplex:
        # Anything but a variable is an indicator `y == k`, and the means of those sum to 1.
        return averaged.op != "var" or bool(averaged.value.simplex)
    low, high = Ranges()(averaged)
    return bool(float(action.low) <= low and high <= float(action.high))


def _is_met(instance: Instance, action_of: dict[Node, Node]) -> bool:
    """Whether an instance's expected loss is proved to be at most 0 when the means are played.

    If the loss is concave in the averaged expressions, its expectation is at most its value at
    their means, which are the actions themselves.
    """
    if instance.gate.reads_any(Reads.OUTCOME):
        return False
    as_outcomes = {averaged: _as_outcome(averaged) for averaged in action_of}
    for sign in instance.signs:
        loss = nodes.scaled(sign, instance.value)
        shape = shape_in(nodes.replaced(loss, as_outcomes), Reads.OUTCOME, Ranges())
        if Curvature.CONCAVE not in shape:
            return False
        if _upper_bound(nodes.replaced(loss, action_of)) > instance.tolerance:
            return False
    return True


def _upper_bound(node: Node) -> Any:
    """Bound an expression from above. Expanding it first shows whether its terms all cancel."""
    polynomial = Expander()(node)
    is_constant = polynomial.keys() <= {()}
    return polynomial.get((), 0) if is_constant else Ranges()(node)[1]


def _as_outcome(averaged: Node) -> Node:
    """Return a new continuous outcome with the same range as an expression."""
    low, high = Ranges()(averaged)
    return nodes.var(Variable("", "", Reads.CONTINUOUS_OUTCOME, Kind.NUMBER, low, high))
