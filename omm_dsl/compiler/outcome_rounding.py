"""Suggest a finite outcome in the place of an interval that finite actions are compared with.

If a bid on a grid is compared with a real price, rounding the price to that grid changes no
comparison, and makes the game finite. `passes.py` puts the new declarations in an error message.
"""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from omm_dsl.compiler.elements import Elements, label
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.lowering.joint import excess
from omm_dsl.language import tree
from omm_dsl.language.parser import parse
from omm_dsl.language.printer import show
from omm_dsl.language.words import unused_name

# No grid with more steps than this is suggested.
MOST_STEPS = 2_000


class Threshold(NamedTuple):
    """The `values` that one comparison compares an outcome with, over all actions.

    Rounding the outcome to them by `function`, "floor" or "ceil", does not change the comparison.
    """

    values: list[Fraction]
    function: str


def rounded_declarations(elements: Elements, outcome: tree.Declaration) -> list[tree.Declaration]:
    """Return the declarations that replace an interval `outcome` by a grid, or [] if none can.

    Every comparison that the statements make of the outcome keeps its value, ties included.
    """
    variables = elements.arrays[outcome.name].variables
    if outcome.where:
        return []
    thresholds = _thresholds(elements, set(variables))
    functions = {threshold.function for threshold in thresholds}
    if len(functions) != 1 or all(len(threshold.values) == 1 for threshold in thresholds):
        return []
    step = _common_step([value for threshold in thresholds for value in threshold.values])
    first = math.floor(min(variable.low for variable in variables) / step)
    last = math.ceil(max(variable.high for variable in variables) / step)
    if not 0 < last - first <= MOST_STEPS:
        return []
    declarations = []
    source = outcome.value
    if source is None:
        observed = _observed(elements.program, outcome)
        declarations.append(observed)
        source = _entry(observed)
    grid = f"grid({_number_text(first * step)}, {_number_text(last * step)}, {last - first})"
    value = _rounding_text(source, step, functions.pop())
    finite = replace(outcome, domain=_parsed(grid), value=_parsed(value), column=None, seen=None)
    return [*declarations, finite]


def _common_step(values: list[Fraction]) -> Fraction:
    """Return the largest fraction of which all the values are multiples."""
    denominator = math.lcm(*(value.denominator for value in values))
    numerator = math.gcd(*(int(value * denominator) for value in values)) or 1
    return Fraction(numerator, denominator)


def _thresholds(elements: Elements, outcomes: set[Variable]) -> list[Threshold]:
    """Return a threshold for each comparison that reads these outcomes, or [] if one has none."""
    roots = []
    for statement in (*elements.statements, *elements.tracks):
        for instance in statement.instances:
            roots += [instance.gate, instance.value]
    thresholds = []
    for node in nodes.subexpressions(*roots):
        if node.op in ("lt", "le", "eq", "ne") and outcomes & set(nodes.variables(node)):
            threshold = _threshold(node, outcomes)
            if threshold is None:
                return []
            thresholds.append(threshold)
    return thresholds


def _threshold(test: Node, outcomes: set[Variable]) -> Threshold | None:
    """Return the threshold of a comparison, or None if rounding could change the comparison.

    It must be `slope * outcome + rest < 0` or `<= 0`, where `rest` reads at most one finite action.
    """
    slopes = []
    others = []
    for factor, term in nodes.summands(excess(test), Fraction(1)):
        if term.op == "var" and term.value in outcomes:
            slopes.append(factor)
        else:
            others.append(nodes.scaled(factor, term))
    rest = nodes.make("add", *others)
    actions = nodes.variables(rest)
    is_plain = len(slopes) == 1 and len(actions) <= 1 and rest.reads_only(Reads.FINITE_ACTION)
    if test.op not in ("lt", "le") or not is_plain:
        return None
    cases = [{action: value} for action in actions for value in action.values or ()] or [{}]
    values = [
        -nodes.substitute(rest, case, Reads.FINITE_ACTION).value / slopes[0] for case in cases
    ]
    if not all(isinstance(value, Fraction) for value in values):
        return None
    ties_count_as_below = (test.op == "le") == (slopes[0] > 0)
    return Threshold(values, "ceil" if ties_count_as_below else "floor")


def _observed(program: tree.Program, outcome: tree.Declaration) -> tree.Declaration:
    """Return an `observe` declaration that reads the outcome's column, unrounded."""
    name = unused_name(f"exact_{outcome.name}", {s.name for s in program.statements})
    column = "_".join([outcome.name, *(f"{{{index.name}}}" for index in outcome.indices)])
    return replace(
        outcome, name=name, role="observe", column=outcome.column or tree.Text(column), about=""
    )


def _entry(declared: tree.Declaration) -> tree.Expr:
    """Return the expression that reads a declaration at its own indices, such as `y[k]`."""
    keys = tuple(tree.Name(index.name) for index in declared.indices)
    return tree.Subscript(declared.name, keys) if keys else tree.Name(declared.name)


def _rounding_text(source: tree.Expr, step: Fraction, function: str) -> str:
    """Return the text that rounds `source` to a multiple of `step`, by "floor" or "ceil"."""
    x = show(source) if tree.level(source) >= tree.Level.PRODUCT else f"({show(source)})"
    # In floats 100 * 0.07 is above 7, so without a margin a tie would be rounded a step away.
    margin = "- 1e-9" if function == "ceil" else "+ 1e-9"
    if step == 1:
        return f"{function}({x} {margin})"
    if step.numerator == 1:
        return f"{function}({x} * {step.denominator} {margin}) / {step.denominator}"
    return f"{function}({x} / ({_number_text(step)}) {margin}) * ({_number_text(step)})"


def _number_text(value: Fraction) -> str:
    """Return a fraction as a decimal if that is exact, and otherwise as a quotient."""
    return label(value) if Fraction(label(value)) == value else str(value)


def _parsed(text: str) -> tree.Expr:
    (statement,) = parse(f"let x = {text}").statements
    assert isinstance(statement, tree.Let)
    return statement.value
