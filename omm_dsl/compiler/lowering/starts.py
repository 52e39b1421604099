"""The action that the `start` clauses of the responses give, as expressions of the context."""

from __future__ import annotations

from fractions import Fraction

from omm_dsl.compiler.elements import Elements
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Positions, const, make
from omm_dsl.compiler.lowering.spaces import ActionSpace

SIMPLEX_ROUNDING = Fraction(1, 10**12)


def start_features(elements: Elements, actions: ActionSpace) -> list[Node]:
    """Return an expression of the context for each entry of `phi` at the responses' `start`.

    The first entry, usually the constant 1, is here the condition that the start can be played.
    With these the kernel can play a safe start without calling Python. The list is empty unless
    every response gives its start as expressions.
    """
    starts: dict[Node, Node] = {}
    for response in elements.responses:
        if not isinstance(response.start, tuple):
            return []
        for variable, value in zip(response.action.variables, response.start, strict=True):
            if value.reads_any(nodes.Reads.ACTION):
                # A start may read the earlier actions.
                value = nodes.replaced(value, starts)
            starts[nodes.var(variable)] = value
    if not starts:
        return []
    tests = list(elements.action_constraints)
    for variable in actions.continuous:
        action = nodes.var(variable)
        if variable.values:
            tests.append(make("member", action, value=Positions(variable.values)))
        else:
            tests += (
                make("le", const(variable.low), action),
                make("le", action, const(variable.high)),
            )
    for places in actions.simplices:
        gap = make("add", nodes.MINUS_ONE, *(nodes.var(actions.continuous[k]) for k in places))
        tests.append(make("le", make("abs", gap), const(SIMPLEX_ROUNDING)))
    return [nodes.replaced(node, starts) for node in (make("and", *tests), *actions.features)]
