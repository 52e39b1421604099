"""A spec in one context that a user gives, for `Spec.losses` and `Spec.amf_problem`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from omm_dsl.analysis import outcomes
from omm_dsl.analysis.linearisation import PointSpace
from omm_dsl.analysis.outcomes import Axis, Row
from omm_dsl.compiler.elements import Application, GroupLabel, Member, Registry, placeholder_value
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.evaluate import Evaluator, evaluate
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.expressions.values import VariableValues, is_whole, to_user_value
from omm_dsl.compiler.lowering.form import Form, Subgame
from omm_dsl.compiler.lowering.spaces import OutcomeSpace
from omm_dsl.compiler.passes import Compiled
from omm_dsl.engine.groups import SeenGroups
from omm_dsl.errors import DataError, OmmError
from omm_dsl.tables.columns import Kind

# How error messages name the user's input.
PLACE = "the context"
# The most cells in the table of `Spec.losses`.
MOST_LOSSES = 20_000_000


class OpenLines(NamedTuple):
    """The open lines of a subgame at one outcome, as functions of `phi`."""

    titles: list[str]
    # `table @ phi` is each line's loss without its convex atoms.
    table: sparse.csr_array
    # For each line, its atoms: "norm" or "max", and the matrix that takes `phi` to the arguments.
    atoms: list[list[tuple[str, sparse.csr_array]]]


class OneRound:
    """The game of one context, which is read from a user's `row`. It needs no learner.

    Attributes
    ----------
    reads
        The variables that the game depends on.
    context
        The values of the context, and of the variables that are derived from it.
    open_lines
        The line of each coordinate that is open in this context.
    """

    def __init__(self, compiled: Compiled, row: Row | None) -> None:
        self.compiled = compiled
        self.form = compiled.form
        self.form.require_functions()
        self.reads = _read_by_the_game(self.form)
        self._groups = SeenGroups(self.form)
        self._read_context({} if row is None else row)
        layout = self.form.layout
        selectors = Evaluator(list(layout.selectors)).matrix(self.context, 1)
        self.open_lines: dict[int, int] = {}
        for family in layout.families:
            first = int(layout.first_open_coordinate(family, selectors)[0])
            if first >= 0:
                self.open_lines |= {first + k: family.first_line + k for k in range(family.lines)}

    def _read_context(self, row: Row) -> None:
        """Set `context`. Estimates and memories depend on the past, so the row must give them."""
        form = self.form
        schema = self.compiled.schema
        # A context that the game does not read need not be given, and stays blank.
        self.context: VariableValues = {
            v: None if v.kind is Kind.TEXT else math.nan for v in form.declared(Reads.CONTEXT)
        }
        if schema.has_predicates:
            self.context |= schema.context(row, PLACE)
        else:
            self.context |= schema.decode(
                [v for v in schema.before_action if v in self.reads], row, PLACE
            )
        given = [v for v in (form.round, *form.derived_contexts) if v.column_name in row]
        self.context |= {form.round: 1.0} | schema.decode(given, row, PLACE)
        for each in form.derived:
            variable = each.slot if isinstance(each, Registry) else each.variable
            if variable in given:
                continue
            if variable not in self.reads:
                self.context[variable] = math.nan
            elif isinstance(each, Registry):
                self._groups.admit(self._groups.assign(self.context, 1, lambda _: PLACE, [each]))
            elif isinstance(each, Application):
                self.context[each.variable] = evaluate(each.value, self.context)
            else:
                raise DataError(
                    f"{PLACE}: '{variable.name}' comes from earlier rounds, which a spec does not "
                    f"have.\nGive its value in the context, under '{variable.column_name}'."
                )

    def title(self, coordinate: int) -> str:
        return self._groups.title(self.form.layout, coordinate)

    def allowed(self, subgame: Subgame) -> np.ndarray:
        """Return, for each joint finite action of a subgame, whether its `where` allows it."""
        joint = subgame.actions.joint
        if joint.allowed is None:
            return np.ones(len(joint), bool)
        allowed = Evaluator(joint.allowed).matrix(self.context, 1)[:, 0] > 0
        if not allowed.any():
            raise DataError(f"{PLACE}: the `where` leaves no action to choose.")
        return allowed

    def expected_features(self, outcome: Any) -> list[np.ndarray]:
        """Return each subgame's `psi` for one outcome, or for (probability, outcome) pairs."""
        if hasattr(outcome, "keys"):
            return [self._features_of(each.outcomes, outcome) for each in self.form.subgames]
        try:
            chances = np.array([chance for chance, _ in outcome], float)
        except (TypeError, ValueError):
            raise DataError(
                "An outcome maps names to values, and a lottery is a list of pairs.\n"
                'Write `{"y": 1}`, or with probabilities `[(0.3, {"y": 1}), (0.7, {"y": 0})]`.'
            ) from None
        if not ((chances >= 0).all() and abs(chances.sum() - 1) <= outcomes.ROUNDING):
            raise DataError("The probabilities of a lottery must be at least 0, and sum to 1.")
        by_outcome = [self.expected_features(each) for _, each in outcome]
        return [chances @ np.array(psis) for psis in zip(*by_outcome, strict=True)]

    def _features_of(self, space: OutcomeSpace, row: Row) -> np.ndarray:
        """Return `psi` for one outcome, or for the expectations that a witness lists."""
        names = outcomes.moment_names(space)
        mixed = [*space.joint.variables, *([space.scalar] if space.scalar else [])]
        has_moments = not (set(names) - {v.name for v in mixed}).isdisjoint(row.keys())
        variables = [*space.linear, *mixed]
        wanted = [v for v in (space.linear if has_moments else variables) if v in self.reads]
        # Any value will do for an outcome that no coordinate reads.
        values = {v: nodes.inexact(placeholder_value(v).value) for v in variables}
        values |= outcomes.read_outcome(self.compiled, wanted, row, self.context, space.linear)
        psi = outcomes.features(space, values)
        if has_moments:
            # A witness leaves out the events that have no chance.
            psi[-len(names) :] = [row.get(name, 0.0) for name in names]
        return psi

    def losses_at(self, subgame: Subgame, psi: np.ndarray) -> OpenLines:
        """Return a subgame's open lines at one outcome."""
        coordinate_of = {line: j for j, line in reversed(self.open_lines.items())}
        lines = np.flatnonzero(np.isin(subgame.lines_in_spec, list(coordinate_of)))
        links = subgame.links[lines]
        atoms = [*subgame.required_atoms, *subgame.objective_atoms]
        ones = {entry: 1.0 for atom in atoms for entry in atom.point}
        coefficients = Evaluator(subgame.coefficients).matrix(self.context | ones, 1)[:, 0]
        for number in np.unique(
            subgame.entry_coefficient[np.isin(subgame.entry_part, links.indices)]
        ):
            if np.isnan(coefficients[number]):
                raise _no_value_error(subgame.coefficients[number])
        pairs = np.arange(len(subgame.pair_action))
        to_actions = sparse.csr_array(
            (psi[subgame.pair_outcome], (pairs, subgame.pair_action)),
            shape=(len(pairs), subgame.actions.size),
        )
        titles = [self.title(coordinate_of[line]) for line in subgame.lines_in_spec[lines].tolist()]
        space = subgame.cached(PointSpace)
        affine = space.coefficients(coefficients, np.zeros(len(space.variables)))
        arguments = space.arguments(np.nan_to_num(coefficients), psi)
        tables = []
        for line in lines:
            line_atoms = subgame.layout.lines[line].instance.atoms
            tables.append([(atom.function, arguments[space.entries[atom]]) for atom in line_atoms])
        return OpenLines(titles, links @ subgame.part_pairs(affine) @ to_actions, tables)

    def loss_frame(self, given: Row | Sequence[Row] | None) -> Any:
        """Return a DataFrame of each coordinate's loss, with a row for each action and outcome.

        The outcomes are the `given` ones, or else the extreme ones.
        """
        import pandas as pd

        if self.form.required_atoms:
            raise OmmError(
                "A convex function of means has no table of losses: its loss in a round depends on "
                "the learner's point.\nUse `amf_problem` and `Learner.surrogate`, which take it."
            )
        actions = self._action_axes()
        coordinates = self._named_coordinates()
        if given is None:
            if reason := outcomes.why_no_extremes(self.form):
                raise OmmError(
                    f"This spec has no list of extreme outcomes: {reason}.\n"
                    "Pass the outcomes that you want, as in `losses(context, [{...}, {...}])`."
                )
            _check_size([*actions, *outcomes.extreme_axes(self.form)], len(coordinates))
            chosen = outcomes.extremes(self.form, self.context)
            if not outcomes.length(chosen):
                raise DataError(f"{PLACE}: the `where` leaves no outcome to choose.")
        else:
            chosen = self._given_outcomes(given if isinstance(given, list | tuple) else [given])
            _check_size([*actions, chosen], len(coordinates))
        grid = outcomes.product([*actions, chosen])
        order = [*self.form.declared(Reads.ACTION), *self.form.declared(Reads.OUTCOME)]
        levels = {
            v.column_name: to_user_value(grid[v], v.kind, is_whole(v)) for v in order if v in grid
        }
        table = np.zeros((outcomes.length(grid), len(coordinates)))
        by_line = {line: self._line_losses(line, grid) for line in set(self.open_lines.values())}
        for place, coordinate in enumerate(coordinates):
            if coordinate in self.open_lines:
                table[:, place] = by_line[self.open_lines[coordinate]]
        index = pd.MultiIndex.from_arrays(list(levels.values()), names=list(levels))
        return pd.DataFrame(table, index, [self.title(j) for j in coordinates])

    def _action_axes(self) -> list[Axis]:
        axes = []
        for subgame in self.form.subgames:
            if subgame.actions.has_responses:
                raise OmmError(
                    "This spec's actions come from its responses, so they cannot be listed.\n"
                    "Remove `respond`, and declare each action over a finite set."
                )
            if subgame.actions.continuous:
                raise OmmError(
                    f"'{subgame.actions.continuous[0].name}' is continuous, so the actions cannot "
                    "be listed.\nDeclare it over a finite set, or use `amf_problem` and "
                    "`Learner.surrogate`, which take continuous actions."
                )
            allowed = self.allowed(subgame)
            axes.append({v: grid[allowed] for v, grid in subgame.actions.joint.grid.items()})
        return axes

    def _given_outcomes(self, rows: Sequence[Any]) -> Axis:
        wanted = [v for v in self.form.declared(Reads.OUTCOME) if v in self.reads]
        if not rows:
            raise DataError("The list of outcomes is empty. Give at least one, or no list at all.")
        known = [outcomes.read_outcome(self.compiled, wanted, row, self.context) for row in rows]
        return {
            v: np.array([each[v] for each in known], object if v.kind is Kind.TEXT else float)
            for v in wanted
        }

    def _line_losses(self, line: int, grid: Axis) -> np.ndarray:
        """Return a line's loss at each point of a grid, from its expression as written."""
        _, instance, sign = self.form.layout.lines[line]
        evaluator = Evaluator([instance.gate, instance.value])
        counts, value = evaluator.matrix(self.context | grid, outcomes.length(grid))
        losses = np.where(counts > 0, sign * value - float(instance.tolerance), 0.0)
        if np.isnan(losses).any():
            raise _no_value_error(instance.value)
        return losses + 0.0

    def _named_coordinates(self) -> list[int]:
        """Return the coordinates, except those of `each` groups that this context does not name."""
        layout = self.form.layout
        coordinates = []
        for family in layout.families:
            lines = layout.lines[family.first_line :][: family.lines]
            places = [k for k, line in enumerate(lines) if self._is_named(line.instance.index)]
            sizes = [len(member.labels) for member in family.members]
            for slots in itertools.product(*(range(self._named_count(m)) for m in family.members)):
                block = int(np.ravel_multi_index(slots, sizes)) if slots else 0
                coordinates += [family.first_coordinate + block * family.lines + k for k in places]
        return coordinates

    def _is_named(self, index: Row) -> bool:
        groups = [value for value in index.values() if isinstance(value, GroupLabel)]
        return all(group.slot < self._named_count(group.member) for group in groups)

    def _named_count(self, member: Member) -> int:
        """Return how many of a member's groups have names."""
        return len(self._groups.slots[member.registry] if member.registry else member.labels)


def _read_by_the_game(form: Form) -> set[Variable]:
    """Return the variables on which the coordinates and the players' sets depend."""
    roots = [*form.layout.selectors, *form.action_constraints, *form.outcome_constraints]
    for line in form.layout.lines:
        roots += [line.instance.gate, line.instance.value]
    read = set(nodes.variables(*roots))
    simplices = {variable.simplex for variable in read if variable.simplex}
    read.update(variable for variable in form.variables if variable.simplex in simplices)
    for variable, value in form.computed.items():
        if variable in read:
            read.update(nodes.variables(value))
    for each in reversed(form.derived):
        if isinstance(each, Registry) and each.slot in read:
            read.update(nodes.variables(*each.keys))
        elif isinstance(each, Application) and each.variable in read:
            read.update(nodes.variables(each.value))
    return read


def _check_size(axes: list[Axis], coordinates: int) -> None:
    size = math.prod(map(outcomes.length, axes)) * max(coordinates, 1)
    if size > MOST_LOSSES:
        raise OmmError(
            f"This table would have more than {MOST_LOSSES:,} losses, which is the limit.\n"
            "Pass a few outcomes, as in `losses(context, [{...}, {...}])`, or use coarser sets."
        )


def _no_value_error(node: Node) -> DataError:
    read = [v for v in nodes.variables(node) if v.sort is Reads.CONTEXT]
    names = ", ".join(f"'{variable.column_name}'" for variable in read)
    return DataError(
        f"{PLACE}: an open coordinate needs an expression of {names}, which has no value here.\n"
        "Look for a blank, a log or a root of a negative number, or 0 / 0."
    )
