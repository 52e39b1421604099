"""Compare totals with a tolerance, so that two sides that differ only by rounding are equal.

A `total` adds up floats that stand for decimals, so thirty times 0.1 may miss 3 in its last bit.
Without the tolerance, a cap on a total would refuse its last item or let one more through.
"""

from __future__ import annotations

from collections.abc import Sequence

from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, const, make

# Eight times the relative error of one rounding, which covers a term's own arithmetic too.
RELATIVE_ERROR = 2.0**-50
# An infinite side must not make the tolerance infinite too.
LARGEST_ERROR = 1e30


def reads_total(node: Node) -> bool:
    """Whether an expression reads a `total`."""
    return any(variable.is_total for variable in nodes.variables(node))


def rounding_error(node: Node) -> Node:
    """Return an expression that bounds how far the float of `node` is from its decimal value."""
    error = make("mul", const(RELATIVE_ERROR), _magnitude(node, {}))
    return make("min", error, const(LARGEST_ERROR))


def _magnitude(node: Node, cache: dict[Node, Node]) -> Node:
    """Return an expression for the absolute value of `node` if none of its terms cancelled."""
    if node not in cache:
        if node.op in ("add", "mul"):
            size = make(node.op, *(_magnitude(arg, cache) for arg in node.args))
        elif node.op == "abs":
            size = _magnitude(node.args[0], cache)
        elif node.op in ("if", "pick"):
            branches = (_magnitude(arg, cache) for arg in node.args[1:])
            size = make(node.op, node.args[0], *branches, value=node.value)
        elif node.op in ("min", "max"):
            # A constant, such as the end of a `clip`, may be huge and has only its own error.
            varying = (_magnitude(arg, cache) for arg in node.args if not arg.constant)
            size = make("max", make("abs", node), *varying)
        else:
            size = make("abs", node)
        cache[node] = size
    return cache[node]


def with_rounding_tolerance(roots: Sequence[Node]) -> Sequence[Node]:
    """Return the expressions with a tolerance in each comparison and `floor` that reads a total."""
    rewritten: dict[Node, Node] = {}
    for node in nodes.subexpressions(*roots):
        if node.op == "var" and node.value.is_total:
            rewritten[node] = node
        elif any(arg in rewritten for arg in node.args):
            rewritten[node] = _with_tolerance(node, [rewritten.get(arg, arg) for arg in node.args])
    return [rewritten.get(root, root) for root in roots] if rewritten else roots


def _with_tolerance(node: Node, args: list[Node]) -> Node:
    """Rebuild a node on new `args`, with a tolerance if it is a comparison or a `floor`."""
    if node.op == "floor":
        return make("floor", make("add", args[0], rounding_error(args[0])))
    if node.op not in ("le", "lt", "eq", "ne"):
        return make(node.op, *args, value=node.value)
    difference = nodes.minus(args[0], args[1])
    error = rounding_error(difference)
    if node.op == "le":
        return make("le", difference, error)
    if node.op == "lt":
        return make("lt", make("add", difference, error), nodes.ZERO)
    is_equal = make("le", make("abs", difference), error)
    return is_equal if node.op == "eq" else make("not", is_equal)
