"""Check `apply`, which calls a Python function on some expressions.

If the arguments read only the context and finite actions or outcomes, the call becomes a table
with an entry for each joint value of the finite variables. A call on constants is made now. A call
on the context alone becomes a new context, which the learner computes once in each round.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from omm_dsl.base import limits
from omm_dsl.compiler.checking.scope import Checked
from omm_dsl.compiler.elements import Application, label
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Positions, Reads, Variable, make
from omm_dsl.compiler.expressions.values import Argument, FunctionError, PythonFunction, is_whole
from omm_dsl.errors import Span, SpecError
from omm_dsl.language.words import unused_name
from omm_dsl.tables.columns import Kind

FINITE = Reads.FINITE_ACTION | Reads.FINITE_OUTCOME
# The entries of an argument, flattened, and its shape. A scalar has the shape ().
ShapedNodes = tuple[Sequence[Node], tuple[int, ...]]


class ApplicationBuilder:
    """Builds the expression of each `apply` in a spec. Equal calls share one expression."""

    def __init__(self, checked: Checked) -> None:
        self._checked = checked
        self._taken_names = {statement.name for statement in checked.program.statements}
        self._calls: dict[tuple[PythonFunction, tuple[Node, ...]], Node] = {}

    def apply(
        self,
        name: str,
        ends: tuple[Fraction, Fraction],
        arguments: list[ShapedNodes],
        span: Span | None,
    ) -> Node:
        """Return the expression that calls the function `name`, whose values lie within `ends`."""
        signature = tuple(
            Argument(entries[0].kind, all(map(_is_integer, entries)), shape)
            for entries, shape in arguments
        )
        implementation = self._checked.program.functions.get(name)
        callee = PythonFunction(name, implementation, float(ends[0]), float(ends[1]), signature)
        operands = tuple(node for entries, _ in arguments for node in entries)
        finite = []
        if all(operand.reads_only(FINITE | Reads.CONTEXT) for operand in operands):
            finite = [variable for variable in nodes.variables(*operands) if variable.sort & FINITE]
        if math.prod(len(variable.values or ()) for variable in finite) > limits.JOINT_VALUES:
            cause = f"this has more than {limits.JOINT_VALUES:,} cases, which is the limit"
            raise SpecError(cause, span, "Apply the function to fewer or coarser variables.")
        try:
            return self._tabulate(callee, operands, finite, span)
        except FunctionError as error:
            cause, _, fix = str(error).partition("\n")
            raise SpecError(cause.removesuffix("."), span, fix or "Mend the function.") from error

    def _tabulate(
        self,
        callee: PythonFunction,
        operands: tuple[Node, ...],
        finite: list[Variable],
        span: Span | None,
    ) -> Node:
        """Return a table lookup, with a call for each joint value of the `finite` variables."""
        if not finite:
            if (callee, operands) not in self._calls:
                self._calls[callee, operands] = self._call(callee, operands, span)
            return self._calls[callee, operands]
        first, *rest = finite
        cases = []
        for value in first.values or ():
            fixed = tuple(nodes.substitute(x, {first: value}, FINITE) for x in operands)
            cases.append(self._tabulate(callee, fixed, rest, span))
        keys = Positions(first.values or ())
        return make("pick", nodes.var(first), *cases, value=keys, span=span)

    def _call(self, callee: PythonFunction, operands: tuple[Node, ...], span: Span | None) -> Node:
        """Return one call: as a constant, as a new context variable, or else as an "apply" node."""
        node = make("apply", *operands, value=callee, span=span)
        checked = self._checked
        if node.constant:
            case = ascii([str(x.value) for x in operands])
            checked.tabulated.setdefault(callee.name, {})[case] = float(node.value)
        if node.constant or not node.reads_only(Reads.CONTEXT):
            if callee.function is None:
                checked.missing.append(f"'{callee.name}'")
            return node
        labels = (label(x.value, x.kind) for x in operands if x.constant)
        name = unused_name("_".join([callee.name, *labels]), self._taken_names)
        self._taken_names.add(name)
        low = Fraction(repr(callee.low))
        high = Fraction(repr(callee.high))
        variable = Variable(name, name, Reads.CONTEXT, Kind.NUMBER, low, high, span=span)
        checked.variables.append(variable)
        # If the spec lacks the function, this context is read from a column of the data.
        if callee.function:
            checked.derived.append(Application(variable, node))
        return nodes.var(variable)


def _is_integer(node: Node) -> bool:
    """Whether an expression is surely an integer. It is then passed as an int, to index lists."""
    if node.constant:
        return isinstance(node.value, Fraction) and node.value.denominator == 1
    if node.op == "var":
        return node.value.whole or is_whole(node.value)
    if node.op in ("add", "mul"):
        return all(map(_is_integer, node.args))
    if node.op == "pick":
        return all(map(_is_integer, node.args[1:]))
    return node.op in ("bucket", "floor", *nodes.CALENDAR_FIELDS)
