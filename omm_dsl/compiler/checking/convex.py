"""Split a function of means into an affine part and convex *atoms*, and linearise the atoms.

An atom is a term such as `norm(mean(a), mean(b))`. It must be convex where it is to be small and
concave where it is to be large, as in disciplined convex programming. A convex function is a
maximum of affine ones, so each atom gets a *point*: new variables that hold the slopes of one of
those. The learner moves the point between rounds. docs/theory.md has the method.

A `subject` is REQUIREMENT, OBJECTIVE or TRACK: the statement in which the function stands.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any, NamedTuple

from omm_dsl.base import limits
from omm_dsl.compiler.elements import Atom, GroupSet, Instance, Member
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable, make
from omm_dsl.compiler.expressions.ranges import Ranges
from omm_dsl.errors import Span, SpecError
from omm_dsl.tables.columns import Kind

REQUIREMENT = "a requirement"
OBJECTIVE = "an objective"
TRACK = "a track's comparison"
CONVEX = 1
CONCAVE = -1
# The functions that are a maximum, or a minimum, of linear ones.
CURVATURES = {"abs": CONVEX, "norm": CONVEX, "max": CONVEX, "min": CONCAVE}
# The functions that make a "power" atom. The logarithm counts as the power 0.
POWERS = ("log", "sqrt", "pow", "inverse")
# A power whose slope is infinite at 0 is linearised only above this share of the largest mean.
LEAST_MEAN = 1e-6
# The limit on the slope of a power.
STEEPEST = 1e100


class Split(NamedTuple):
    """A function of means, as a sum of an affine part and convex `atoms`.

    `affine` is the expression in one round whose mean is the affine part.
    """

    affine: Node
    atoms: tuple[Atom, ...]


def split(function: Node, direction: int, subject: str, span: Span | None) -> Split:
    """Split a function of means into its affine part and its atoms, or raise `SpecError`.

    `direction` is 1 if the function is to be small, -1 if large, and 0 if it is a side of an `==`.
    The atoms are those of `direction * function`, so that they are all convex.
    """
    terms = list(nodes.summands(function, Fraction(1)))
    if not any(_is_atom(term, subject) for _, term in terms):
        return Split(_affine(function, subject, span), ())
    affine = []
    atoms = []
    for factor, term in terms:
        if not _is_atom(term, subject):
            affine.append(nodes.scaled(factor, _affine(term, subject, span)))
        elif term.op in POWERS:
            atoms.append(_power_atom(term, direction * factor, term.span or span))
        else:
            atoms.append(_maximum_atom(term, direction * factor, subject, term.span or span))
    return Split(make("add", *affine, span=function.span), tuple(atoms))


def _is_atom(term: Node, subject: str) -> bool:
    if subject == TRACK or not term.reads_any(Reads.MEAN):
        return False
    return term.op in CURVATURES or (term.op in POWERS and subject == OBJECTIVE)


def _affine(function: Node, subject: str, span: Span | None) -> Node:
    """Return the expression in one round whose mean is `function`, an affine function of means."""
    if function.constant:
        return function
    if function.op == "mean":
        return function.args[0]
    if not function.reads_any(Reads.MEAN):
        raise outside_a_mean(function, function.span or span, subject)
    varying = [arg for arg in function.args if not arg.constant]
    if function.op == "add" or (function.op == "mul" and len(varying) == 1):
        terms = (_affine(arg, subject, span) for arg in function.args)
        return make(function.op, *terms, span=function.span)
    raise _not_accepted(function, subject, function.span or span)


def outside_a_mean(part: Node, span: Span | None, subject: str) -> SpecError:
    """Return the error for a `part` that varies from round to round and is not inside a `mean`."""
    fix = f"Wrap it in `mean(…)`: {subject} is about averages."
    if any(variable.name.startswith("total(") for variable in nodes.variables(part)):
        fix += " For a hard cap, put the `total` in the action's `where`."
    return SpecError("this changes from round to round, outside any `mean`", span, fix)


def _not_accepted(function: Node, subject: str, span: Span | None) -> SpecError:
    """Return the error for a function of means that is neither affine nor an accepted atom."""
    if subject == TRACK:
        fix = "Track the function itself, without the comparison."
        return SpecError("this is not affine in the means", span, fix)
    if _is_atom(function, subject):
        fix = "Only sums of means, and constant multiples, may stand inside another function."
        if subject == REQUIREMENT:
            fix += " For a `max` of several functions, write a requirement for each."
        return SpecError("this stands inside another function of means", span, fix)
    is_ratio = function.op == "inverse" or any(arg.op == "inverse" for arg in function.args)
    if is_ratio and subject == OBJECTIVE:
        fix = "Make the numerator the objective, and `require` a level for the ratio."
    elif is_ratio:
        fix = "Multiply both sides by the divisor, or condition with `when`."
    elif function.op in POWERS:
        fix = "Undo it on both sides: `sqrt(m) >= 2` is `m >= 4`. For a sum of squares use `norm`."
        return SpecError("only an objective may take this function of a mean", span, fix)
    else:
        fix = (
            "Add means, multiply them by constants, and take `abs`, `max`, `min` or `norm` of "
            "those. `when` gives a conditional mean."
        )
    return SpecError("this is not known to be convex or concave in the means", span, fix)


def _check_curvature(curvature: int, weight: Any, subject: str, span: Span | None) -> None:
    """Raise `SpecError` unless a function of this `curvature` is convex when scaled by `weight`."""
    if not math.isfinite(weight):
        fix = "Look for a division by zero."
        raise SpecError("this is multiplied by a number that is not finite", span, fix)
    if curvature * weight > 0:
        return
    shape = "convex" if curvature == CONVEX else "concave"
    if not weight:
        fix = "Use `<=` or `>=`. Both sides of an `==` must be affine."
        raise SpecError(f"this is {shape} in the means, but stands under `==`", span, fix)
    goal = "made large" if curvature == CONVEX else "made small"
    if subject == OBJECTIVE:
        fix = "`minimize` takes a convex function, and `maximize` a concave one."
    else:
        fix = "A requirement must have the form `convex <= concave`."
    raise SpecError(f"this is {shape} in the means, but is to be {goal}", span, fix)


def _maximum_atom(function: Node, weight: Any, subject: str, span: Span | None) -> Atom:
    """Return the atom `weight * function`, for an `abs`, a `norm`, a `max` or a `min`."""
    _check_curvature(CURVATURES[function.op], weight, subject, span)
    if function.op in ("abs", "norm"):
        name = "norm"
        arguments = [nodes.scaled(abs(weight), arg) for arg in function.args]
    else:
        name = "max"
        arguments = _maximands(function, weight)
    when, per_round = _factor_out_tests(
        [_affine(argument, subject, span) for argument in arguments]
    )
    return Atom(name, tuple(map(_blank_safe, per_round)), when, span=span)


def _maximands(function: Node, weight: Any) -> list[Node]:
    """Return functions whose maximum is `weight * function`.

    A nested `max`, `min` or `abs` is flattened, as `max(a, b) + c` is `max(a + c, b + c)`.
    """
    terms = list(nodes.summands(function, weight))
    nested = [
        (c, term) for c, term in terms if term.op in CURVATURES and term.reads_any(Reads.MEAN)
    ]
    if len(nested) == 1:
        factor, term = nested[0]
        is_convex = CURVATURES[term.op] * factor > 0
        if is_convex and term.op != "norm":
            rest = [nodes.scaled(c, other) for c, other in terms if other is not term]
            branches = term.args
            if term.op == "abs":
                branches = (term.args[0], nodes.scaled(-1, term.args[0]))
            return [
                make("add", maximand, *rest)
                for branch in branches
                for maximand in _maximands(branch, factor)
            ]
    return [nodes.scaled(weight, function)]


def _factor_out_tests(arguments: list[Node]) -> tuple[Node, list[Node]]:
    """Factor out the tests on a finite action, such as `a == i`, that multiply every argument.

    Return the conjunction of those tests, and the arguments without them.
    """
    products = [nodes.factors(argument) for argument in arguments if argument != nodes.ZERO]
    tests = [
        factor
        for factor in (products[0] if products else [])
        if factor.op in nodes.CONDITIONS
        and factor.reads_only(Reads.FINITE_ACTION)
        and all(factor in product for product in products)
    ]
    if not tests:
        return nodes.TRUE, arguments
    remainders = [
        make("mul", *(x for x in nodes.factors(argument) if x not in tests), span=argument.span)
        for argument in arguments
    ]
    return make("and", *tests), remainders


def _blank_safe(node: Node) -> Node:
    """Rewrite `test * x` as `x if test else 0`, which is 0 and not NaN when `x` is blank."""
    if not any(variable.optional for variable in nodes.variables(node)):
        return node
    if node.op == "add":
        return make("add", *map(_blank_safe, node.args), span=node.span)
    if node.op != "mul":
        return node
    tests = [factor for factor in nodes.factors(node) if factor.op in nodes.CONDITIONS]
    rest = (_blank_safe(factor) for factor in nodes.factors(node) if factor not in tests)
    return make("if", make("and", *tests), make("mul", *rest), nodes.ZERO, span=node.span)


def _power_atom(function: Node, weight: Any, span: Span | None) -> Atom:
    """Return the atom `weight * function`, for a logarithm or a power of one mean."""
    if function.op == "pow" and not function.args[1].constant:
        fix = "Only a mean to a constant power is."
        raise SpecError("this is not known to be convex or concave in the means", span, fix)
    exponents = {"log": 0.0, "sqrt": 0.5, "inverse": -1.0}
    exponent = exponents[function.op] if function.op in exponents else float(function.args[1].value)
    if function.op == "pow" and exponent in (0, 1):
        raise SpecError("this power changes nothing, or gives 1", span, "Remove it.")
    _check_curvature(CONCAVE if 0 <= exponent < 1 else CONVEX, weight, OBJECTIVE, span)
    per_round = _affine(function.args[0], OBJECTIVE, span)
    low, high = Ranges()(per_round)
    if not math.isfinite(high - low):
        fix = "Keep what it averages within bounds with `clip`, or narrow the domains."
        raise SpecError("this is not bounded over the declared domains", span, fix)
    is_even = exponent > 0 and exponent % 2 == 0
    if not is_even and high <= 0:
        raise SpecError("the mean in this is never positive", span, "Check its sign.")
    if not is_even and low < 0 and not 0 <= exponent < 1:
        fix = "Use an even power, or average something that is never negative."
        raise SpecError("this power is not convex where its mean is negative", span, fix)
    if exponent < 1:
        low = max(low, LEAST_MEAN * high)
    # The atom holds the derivative: `k * m^(k - 1)` for the power k, and `m^-1` for the logarithm.
    scale = float(weight) * (exponent or 1.0)
    arguments = (_blank_safe(per_round),)
    atom = Atom("power", arguments, scale=scale, exponent=exponent - 1, ends=(low, high), span=span)
    try:
        is_steep = max(map(abs, _point_range(atom))) > STEEPEST
    except OverflowError:
        is_steep = True
    if is_steep:
        fix = "Use a power nearer to 1, or other units."
        raise SpecError(f"the slope of this can pass {STEEPEST:g}, the limit", span, fix)
    return atom


def _point_range(atom: Atom) -> tuple[float, float]:
    """Return the interval in which each entry of an atom's point lies."""
    if atom.function != "power":
        return (-1.0, 1.0) if atom.function == "norm" else (0.0, 1.0)
    first, second = (atom.scale * math.pow(mean, atom.exponent) for mean in atom.ends)
    return min(first, second), max(first, second)


def check_point_limit(
    instances: Sequence[Instance], axes: Iterable[GroupSet], span: Span | None
) -> None:
    """Refuse a statement whose points, once for each tuple of groups, would pass the limit."""
    tuples = math.prod(len(axis.labels) for axis in axes)
    entries = sum(len(atom.arguments) for instance in instances for atom in instance.atoms)
    most = limits.ENTRIES_OF_POINTS
    if tuples * entries > most:
        cause = f"the points of its functions need more than {most:,} numbers, which is the limit"
        raise SpecError(cause, span, "Use fewer groups, a lower `max`, or fewer means.")


def with_points(atoms: Sequence[Atom], names: Iterator[str]) -> tuple[Atom, ...]:
    """Return copies of some atoms, each with a point of new variables, named from `names`."""
    copies = []
    for atom in atoms:
        low, high = map(Fraction, _point_range(atom))
        point = tuple(
            Variable(name, name, Reads.CONTEXT, Kind.NUMBER, low, high, is_point=True)
            for _, name in zip(atom.arguments, names, strict=False)
        )
        copies.append(replace(atom, point=point))
    return tuple(copies)


def linearised(affine: Node, atoms: Sequence[Atom], sign: int) -> Node:
    """Return `affine` plus `sign` times the sum, over atoms, of `point @ arguments`."""
    products = []
    for atom in atoms:
        pairs = zip(atom.point, atom.arguments, strict=True)
        terms = (make("mul", nodes.var(u), argument, span=argument.span) for u, argument in pairs)
        inner_product = make("add", *terms, span=atom.span)
        products.append(nodes.scaled(sign, make("if", atom.when, inner_product, nodes.ZERO)))
    return make("add", affine, *products, span=affine.span) if atoms else affine


def for_members(instance: Instance, members: tuple[Member, ...], names: Iterator[str]) -> Instance:
    """Return a copy of a requirement's instance for the groups of some `members`, with new points.

    The given instance has only its affine parts in `value` and `sides`. The copy adds the atoms.
    """
    atoms = with_points(instance.atoms, names)
    sign = instance.signs[0]
    left, right = instance.sides
    return replace(
        instance,
        value=linearised(instance.value, atoms, sign),
        sides=(
            linearised(left, [atom for atom in atoms if not atom.is_on_right], sign),
            linearised(right, [atom for atom in atoms if atom.is_on_right], -sign),
        ),
        atoms=atoms,
        affine=instance.value,
        members=members,
    )
