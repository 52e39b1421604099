"""Concrete outcomes of one round: listing the extreme ones, reading a user's, and their `psi`.

These serve `in_context.py` and the cvxpy problems. `compiler/lowering/spaces.py` defines `psi`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from omm_dsl.base.display import listed
from omm_dsl.compiler.arrays import spread_row
from omm_dsl.compiler.elements import label
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.evaluate import Evaluator, Values, evaluate
from omm_dsl.compiler.expressions.nodes import Reads, Variable
from omm_dsl.compiler.expressions.values import VariableValues, is_whole, to_user_value
from omm_dsl.compiler.lowering import scales
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.lowering.joint import excess, is_on_reals, simplices
from omm_dsl.compiler.lowering.piecewise import Cut
from omm_dsl.compiler.lowering.spaces import OutcomeSpace
from omm_dsl.compiler.passes import Compiled
from omm_dsl.errors import DataError
from omm_dsl.tables.columns import Kind

Row = Mapping[str, Any]
# Values that vary together: an array for each of some variables, all of one length.
Axis = dict[Variable, np.ndarray]
# How error messages name the user's input.
PLACE = "the outcome"
# A user's outcome may miss its set by this share of the set's size.
ROUNDING = 1e-6


def length(axis: Axis) -> int:
    """Return the number of values on an axis. With no variables there is one, the empty tuple."""
    return len(next(iter(axis.values()))) if axis else 1


def product(axes: Sequence[Axis]) -> Axis:
    """Return every combination of the axes' values, with the last axis changing fastest."""
    if not axes:
        return {}
    places = np.indices([length(axis) for axis in axes]).reshape(len(axes), -1)
    return {v: x[at] for axis, at in zip(axes, places, strict=True) for v, x in axis.items()}


def passing(axis: Axis, tests: Sequence[nodes.Node], context: Values) -> Axis:
    """Return the values of an axis that pass the `tests`. Tests of other variables are skipped."""
    tests = [test for test in tests if set(nodes.variables(test)) <= {*axis, *context}]
    holds = Evaluator(tests).matrix({**context, **axis}, length(axis)).all(axis=0)
    return {variable: values[holds] for variable, values in axis.items()}


def why_no_extremes(form: Form) -> str | None:
    """Return why the worst case need not be in a finite list of outcomes, or None if it must be."""
    for space in (each.outcomes for each in form.subgames):
        if space.scalar and space.is_smooth:
            return f"'{space.scalar.name}' is smooth, so the adversary cannot pick a single value"
        if space.derived_features or space.degree > 1:
            return "a loss is curved in the outcome, so the worst case need not be at an extreme"
        if space.constraints:
            return "a `where` on real outcomes may leave infinitely many extreme ones"
    return None


def extreme_axes(form: Form) -> list[Axis]:
    """Return the extreme values of each outcome that a loss reads. A simplex is one axis."""
    points: dict[Variable, set[Any]] = {}
    for space in (each.outcomes for each in form.subgames):
        for variable in space.joint.variables:
            points.setdefault(variable, set()).update(variable.column.values or ())
        for variable in space.linear:
            points.setdefault(variable, set()).update((variable.column.low, variable.column.high))
        if space.scalar:
            domain = space.scalar.column
            below = [_last_below(cut) for cut in space.cuts]
            values = [*below, domain.high]
            # A loss that is constant on each piece needs only one end of it.
            if space.degree:
                values = [domain.low, *below, *np.nextafter(below, np.inf).tolist(), domain.high]
            points.setdefault(space.scalar, set()).update(values)
    variables = [variable for variable in form.variables if variable in points]
    axes = [{v: _in_order(v, points[v])} for v in variables if not v.simplex]
    for places in simplices(variables):
        axes.append(dict(zip([variables[k] for k in places], np.eye(len(places)), strict=True)))
    return axes


def _in_order(variable: Variable, points: set[Any]) -> np.ndarray:
    if variable.kind is Kind.TEXT:
        return np.array(variable.values, object)
    domain = variable.column
    return np.array([x for x in sorted(points) if domain.low <= x <= domain.high], float)


def extremes(form: Form, context: Values) -> Axis:
    """Return the extreme outcomes that are possible in a context."""
    return passing(product(extreme_axes(form)), form.outcome_constraints, context)


def _last_below(cut: Cut) -> float:
    """Return the largest float in the piece that ends at a cut."""
    return float(cut.at) if cut.closed else math.nextafter(float(cut.at), -math.inf)


def features(space: OutcomeSpace, values: Values) -> np.ndarray:
    """Return the `psi` of one outcome that is not random. The `values` include the context."""
    convex = Evaluator(space.convex_features)(values)
    if not space.runs:
        return np.array([1.0, *convex])
    is_joint_value = np.ones(len(space.joint), bool)
    for variable, grid in space.joint.grid.items():
        is_joint_value &= grid == values[variable]
    case = int(is_joint_value.argmax()) * space.pieces
    base = 0.0
    if space.scalar:
        case += sum(_last_below(cut) < values[space.scalar] for cut in space.cuts)
        base = values[space.scalar] - float(space.origin)
    powers = [base**power if first <= case <= last else 0.0 for first, last, power in space.runs]
    return np.array([1.0, *convex, *powers])


def moment_names(space: OutcomeSpace) -> list[str]:
    """Return the name that a witness gives to the expectation of each feature of the mixture."""
    name = space.scalar.name if space.scalar else ""
    base = name
    if space.origin:
        base = f"({name} {'-' if space.origin > 0 else '+'} {label(abs(space.origin))})"
    names = []
    for first, last, power in space.runs:
        values = zip(space.joint.variables, space.joint.tuples[first // space.pieces], strict=True)
        events = [
            f"{v.name} = {to_user_value(nodes.inexact(x), v.kind, is_whole(v))}" for v, x in values
        ]
        if last - first < len(space.cuts):
            cut = space.cuts[last - first]
            events.append(f"{name} {'<=' if cut.closed else '<'} {float(cut.at):g}")
        amount = base if power == 1 else f"{base}^{power}"
        if power == 0:
            names.append(f"P({', '.join(events)})")
        elif events:
            names.append(f"{amount} if {', '.join(events)}")
        else:
            names.append(amount)
    return names


def read_outcome(
    compiled: Compiled,
    wanted: Sequence[Variable],
    row: Row,
    context: Values,
    averaged: Sequence[Variable] = (),
) -> VariableValues:
    """Return the `context`, with the values that a user's `row` gives to the `wanted` outcomes.

    A computed outcome is computed unless the row has it. An outcome in `averaged` may be given as a
    mean, which is any number between its least and its greatest value.
    """
    form = compiled.form
    if not hasattr(row, "keys"):
        raise DataError(f"{PLACE}: a row maps column names to values, but this is {row!r}.")
    row = _by_column(form, row)
    computed = [v for v in wanted if v in form.computed and v.column_name not in row]
    sources = nodes.variables(*(form.computed[variable] for variable in computed))
    given = [v for v in (*wanted, *sources) if v not in computed and v.sort is not Reads.CONTEXT]
    means = {v: row[v.column_name] for v in averaged if _is_inside(v, row.get(v.column_name))}
    values = {**context, **{variable: float(mean) for variable, mean in means.items()}}
    values |= compiled.schema.decode([v for v in given if v not in means], row, PLACE)
    for variable in computed:
        values[variable] = evaluate(form.computed[variable], values)
    for variable in wanted:
        if values[variable] is None or values[variable] != values[variable]:
            raise DataError(f"{PLACE}: '{variable.column_name}' is blank.\nGive it a value.")
        if variable.kind is not Kind.TEXT and not _is_inside(variable, values[variable]):
            raise DataError(f"{PLACE}: '{variable.name}' comes out outside its domain.")
    _check_set(form, list(wanted), values)
    return values


def _by_column(form: Form, row: Row) -> Row:
    """Return the row keyed by column names, so that `cost[1]` or a list `cost` gives `cost_1`."""
    columns = {v.name: v.column_name for v in form.declared(Reads.OUTCOME | Reads.OBSERVED)}
    row = {columns.get(name, name): row[name] for name in row.keys()}  # noqa: SIM118
    for array in form.arrays.values():
        if array.shape and array.name in row:
            row = spread_row(row, array, [v.column_name for v in array.variables], PLACE)
    return row


def _is_inside(variable: Variable, value: Any) -> bool:
    low = variable.column.low
    high = variable.column.high
    leeway = ROUNDING * (high - low)
    return isinstance(value, Real) and low - leeway <= float(value) <= high + leeway


def _check_set(form: Form, variables: list[Variable], values: VariableValues) -> None:
    """Refuse values that are outside a simplex, or that break a `where`."""
    for places in simplices(variables):
        if abs(sum(values[variables[k]] for k in places) - 1) > ROUNDING:
            raise DataError(f"{PLACE}: '{variables[places[0]].simplex}' does not sum to 1.")
    for test in form.outcome_constraints:
        read = nodes.variables(test)
        if not all(variable in values for variable in read):
            continue
        if is_on_reals(test):
            gap = evaluate(excess(test), values)
            leeway = ROUNDING * scales.constraint_unit(test, Reads.CONTINUOUS, form.ranges)
            holds = (abs(gap) if test.op == "eq" else gap) <= leeway
        else:
            holds = evaluate(test, values)
        if not holds:
            names = listed([f"'{v.name}'" for v in read if v.sort is not Reads.CONTEXT])
            raise DataError(f"{PLACE}: it breaks the `where` on {names}.")
