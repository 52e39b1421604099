"""Compute what the kernel reads of a round: its context's coefficients, and its outcome's features.

A round that does not fit the spec is refused here.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.evaluate import Evaluator
from omm_dsl.compiler.expressions.nodes import Node, Positions, Reads, Variable, const, make
from omm_dsl.compiler.expressions.ranges import Ranges
from omm_dsl.compiler.expressions.values import RowLocator, VariableValues, value_at
from omm_dsl.compiler.lowering import scales
from omm_dsl.compiler.lowering.form import Form, Subgame, offsets
from omm_dsl.compiler.lowering.joint import Joint, excess, is_on_reals, simplices
from omm_dsl.compiler.lowering.layout import Family
from omm_dsl.compiler.lowering.piecewise import Cut
from omm_dsl.compiler.lowering.spaces import OutcomeSpace
from omm_dsl.engine.assembler import Assembler
from omm_dsl.errors import DataError
from omm_dsl.kernel.arrays import Places
from omm_dsl.kernel.loop import Op
from omm_dsl.tables.cells import SNAP_TOLERANCE, show_value
from omm_dsl.tables.columns import Kind

ROUNDING = 1e-6


class Inputs:
    """The first `width` cells of a round, and the part of its program that fills them.

    In order, the cells hold:

    - the selectors, which say what groups the round is in,
    - from `first_coefficient` on, the context's coefficients, any `start` and predicted outcome,
    - from `first_allowed` and `first_possible` on, which actions and cases the context allows,
    - the outcome and the action.

    `places` says where each subgame has its own.
    """

    # Whether the player chooses the action. If not, it comes with the context.
    has_choice = True
    # The actions that may lie off their grids.
    loose: tuple[Variable, ...] = ()

    def __init__(self, form: Form) -> None:
        self.form = form
        subgames = form.subgames
        roots = list(form.layout.selectors)
        self.first_coefficient = len(roots)
        coefficient_cells = _appended(roots, [g.coefficients for g in subgames])
        starts = _appended(roots, [g.start for g in subgames])
        predicted = _appended(roots, [g.predicted for g in subgames])
        self.first_allowed = len(roots)
        allowed = _appended(roots, [g.actions.joint.allowed or [] for g in subgames])
        self.first_possible = len(roots)
        possible = _appended(roots, [g.outcomes.joint.allowed or [] for g in subgames])
        self._of_context = list(roots)
        outcomes = _appended(roots, [_outcome_features(g.outcomes) for g in subgames])
        actions = (len(roots) + offsets(1 + len(g.actions.features) for g in subgames)).tolist()
        self.width = actions.pop()
        firsts = zip(
            coefficient_cells, starts, predicted, allowed, possible, outcomes, actions, strict=True
        )
        self.places = [Places(*first_cells) for first_cells in firsts]
        self._placed = list(zip(subgames, self.places, strict=True))

        read = [x for g in subgames for x in (*g.outcomes.constraints, *g.actions.features)]
        read += [
            x for g in subgames for x in (*g.outcomes.derived_features, *g.actions.constraints)
        ]
        self._never_blank = [v for v in nodes.variables(*read) if v.optional]
        coefficients = (coefficient for g in subgames for coefficient in g.coefficients)
        parts = nodes.subexpressions(*form.layout.selectors, *coefficients)
        arguments = (part.args[0] for part in parts if part.op == "bucket")
        self._buckets = [argument for argument in arguments if not _within_unit(form, argument)]
        self._masks: list[tuple[str, slice]] = []
        for subgame, places in self._placed:
            if places.allowed >= 0:
                mask = slice(places.allowed, places.allowed + len(subgame.actions.joint))
                self._masks.append(("action", mask))
            if places.possible >= 0:
                mask = slice(places.possible, places.possible + len(subgame.outcomes.joint))
                self._masks.append(("outcome", mask))

    # The program

    def write_context(self, write: Assembler) -> None:
        """Fill the cells that the context decides."""
        registers = write.compute(self._of_context)
        write.store(0, registers)
        tests = [nodes.make("present", nodes.var(variable)) for variable in self._never_blank]
        for argument in self._buckets:
            tests.append(make("not", make("lt", argument, nodes.ZERO)))
            tests.append(make("not", make("lt", nodes.ONE, argument)))
        tests += [make("or", *self._of_context[mask]) for _, mask in self._masks]
        if tests:
            write.check(write.value(make("and", *tests)), self._refuse_context)
        self._write_blanks(write, registers)

    def _write_blanks(self, write: Assembler, registers: list[int]) -> None:
        """Refuse a blank coefficient that an open coordinate needs, and make any other 0."""
        coefficients = range(self.first_coefficient, self.first_allowed)
        may_be_blank = [cell for cell in coefficients if _may_be_blank(self._of_context[cell])]
        if not may_be_blank:
            return
        total = write.joined(Op.ADD, [registers[cell] for cell in may_be_blank])
        with write.unless(write.is_present(total)):
            needs = self._needs(may_be_blank)
            for cell in may_be_blank:
                is_present = write.is_present(registers[cell])
                if cell in needs:
                    is_unread = write.apply(Op.NOT, write.value(needs[cell]))
                    write.check(write.apply(Op.OR, is_present, is_unread), self._refuse_context)
                filled = write.apply(Op.IF, is_present, registers[cell], write.constant(0.0))
                write.store(cell, [filled])

    def _needs(self, cells: list[int]) -> dict[int, Node]:
        """For each of some cells that is a coefficient, the condition that something reads it."""
        conditions: dict[int, list[Node]] = defaultdict(list)
        wanted = set(cells)
        for subgame, places in self._placed:
            selectors = list(subgame.layout.selectors)
            for family, coefficients in _readers(subgame):
                axes = family.axes if family else ()
                is_open = make("and", *(make("le", nodes.ZERO, selectors[k]) for k, _ in axes))
                for cell in wanted.intersection((places.coefficients + coefficients).tolist()):
                    conditions[cell].append(is_open)
        return {cell: make("or", *tests) for cell, tests in conditions.items()}

    def write_actions(self, write: Assembler) -> None:
        """Give each action variable its value, from what was drawn."""
        for subgame, places in self._placed:
            drawn = write.apply(Op.LOAD, places.action)
            for variable, grid in subgame.actions.joint.grid.items():
                write.assign(variable, write.lookup(grid.tolist(), drawn))
            for cell, variable in enumerate(subgame.actions.continuous, places.action + 1):
                value = write.apply(Op.LOAD, cell)
                if variable.kind is Kind.TEXT:
                    # A point holds text as its place in the set.
                    value = write.lookup(variable.values or (), value)
                write.assign(variable, value)

    def write_computed(self, write: Assembler) -> None:
        """Work out the computed outcomes. One that only rounding keeps from its domain is moved."""
        for variable, node in self.form.computed.items():
            value = write.value(node)
            if variable.kind is not Kind.TEXT:
                closest = write.closest(variable.column, value)
                difference = write.apply(Op.MULTIPLY, closest, write.constant(-1.0))
                distance = write.apply(Op.ABS, write.apply(Op.ADD, value, difference))
                is_near = write.apply(Op.AT_MOST, distance, write.constant(SNAP_TOLERANCE))
                value = write.apply(Op.IF, is_near, closest, value)
            write.assign(variable, value)

    def write_outcome(self, write: Assembler) -> None:
        """Check the outcome, and fill the cells that it decides."""
        self._check_outcome(write)
        for subgame, places in self._placed:
            outcomes = subgame.outcomes
            case, scalar, *others = write.compute(_outcome_features(outcomes))
            if outcomes.cuts:
                piece = write.rank([_last_below(cut) for cut in outcomes.cuts], scalar)
                case = write.apply(Op.MULTIPLY, case, write.constant(float(outcomes.pieces)))
                case = write.apply(Op.ADD, case, piece)
            if outcomes.origin:
                scalar = write.apply(Op.ADD, scalar, write.constant(-float(outcomes.origin)))
            write.store(places.outcomes, [case, scalar, *others])

    def _check_outcome(self, write: Assembler) -> None:
        for test, problem in _outcome_tests(self.form).items():
            write.check(write.value(test), partial(_bad_outcome, test, problem))

    # The same context in NumPy, for the provers and to say why a round is refused.

    def _refuse_context(self, values: VariableValues, place: str) -> DataError:
        try:
            self.of_context(values, 1, lambda _: place)
        except DataError as error:
            return error
        return DataError(f"{place}: this context is at the very edge of what the spec allows.")

    @cached_property
    def _context(self) -> Evaluator:
        return Evaluator(self._of_context)

    def of_context(self, values: VariableValues, rows: int, where: RowLocator) -> np.ndarray:
        """Return the cells that the context decides, as a matrix of cells by so many `rows`."""
        inputs = self._context.matrix(values, rows)
        for argument, x in zip(self._buckets, Evaluator(self._buckets)(values), strict=True):
            if (outside := np.flatnonzero((x < 0) | (x > 1))).size:
                names = ", ".join(f"'{v.column_name}'" for v in nodes.variables(argument))
                raise DataError(
                    f"{where(outside[0])}: `bucket` got {value_at(x, outside[0]):g} from {names}, "
                    "which is outside [0, 1].\nScale or `clip` its argument."
                )
        coefficients = inputs[self.first_coefficient : self.first_allowed]
        if self._never_blank or math.isnan(np.add.reduce(coefficients, None)):
            for form, places in self._placed:
                self._refuse_blanks(form, inputs[places.coefficients :], values, where)
            coefficients[np.isnan(coefficients)] = 0.0
        for player, mask in self._masks:
            if not (some := inputs[mask].any(axis=0)).all():
                raise empty_set(player, where(int(np.argmin(some))))
        return inputs

    def _refuse_blanks(
        self, subgame: Subgame, inputs: np.ndarray, values: VariableValues, where: RowLocator
    ) -> None:
        """Refuse a blank in a needed coefficient. The subgame's coefficients begin the `inputs`."""
        blank = np.isnan(inputs[: len(subgame.coefficients)])
        is_needed = np.zeros_like(blank)
        if blank.any():
            selectors = subgame.cached(_selectors).matrix(values, inputs.shape[1])
            for family, coefficients in _readers(subgame):
                is_needed[coefficients] |= (
                    subgame.layout.first_open_coordinate(family, selectors) >= 0 if family else True
                )
        suspects = [(v, np.isnan(values[v])) for v in self._never_blank]
        for number in np.flatnonzero((blank & is_needed).any(axis=1)):
            for v in nodes.variables(subgame.coefficients[number]):
                missing = np.equal(values[v], np.array(None)) | (values[v] != values[v])
                suspects.append((v, blank[number] & is_needed[number] & missing))
        if faults := [(np.argmax(rows), v.name, v) for v, rows in suspects if np.any(rows)]:
            row, name, variable = min(faults, key=lambda fault: fault[:2])
            raise DataError(
                f"{where(int(row))}: column '{variable.column_name}' is blank, but an open "
                f"coordinate needs it.\nFill it in, or add `when present({name})`."
            )
        undefined = np.argwhere((blank & is_needed).T)
        if len(undefined):
            row, number = undefined[0]
            names = ", ".join(
                f"'{v.column_name}'" for v in nodes.variables(subgame.coefficients[number])
            )
            raise DataError(
                f"{where(row)}: an expression of {names} has no value here.\n"
                "Look for a log or a root of a negative number, or 0 / 0."
            )


def _readers(subgame: Subgame) -> Iterator[tuple[Family | None, np.ndarray]]:
    """Yield each family of lines with the coefficients that it reads.

    The first is None, with the coefficients that every round reads.
    """
    parts = [subgame.preference, *subgame.means.values()]
    yield None, np.unique(subgame.entry_coefficient[np.isin(subgame.entry_part, parts)])
    by_lines: dict[int, np.ndarray] = {}
    for family in subgame.layout.families:
        if family.first_line not in by_lines:
            lines = slice(family.first_line, family.first_line + family.lines)
            parts = [*subgame.links[lines].indices, *subgame.line_gate[lines]]
            by_lines[family.first_line] = np.unique(
                subgame.entry_coefficient[np.isin(subgame.entry_part, parts)]
            )
        yield family, by_lines[family.first_line]


def _may_be_blank(node: Node) -> bool:
    if node.op == "var":
        return node.value.optional
    return not node.constant and node.kind is not Kind.BOOL


def _bad_outcome(test: Node, problem: str, values: VariableValues, place: str) -> DataError:
    read = [v for v in nodes.variables(test) if v.sort & Reads.OUTCOME][:6]
    shown = ", ".join(f"{v.name} = {show_value(values[v], v.kind)}" for v in read)
    return DataError(f"{place}: the outcome {shown} {problem}")


def _appended(rows: list[Node], blocks: list[list[Node]]) -> list[int]:
    """Add some blocks to the `rows`. Return where each begins, or -1 for one that is empty."""
    firsts = []
    for block in blocks:
        firsts.append(len(rows) if block else -1)
        rows += block
    return firsts


def _selectors(form: Form) -> Evaluator:
    return Evaluator(list(form.layout.selectors))


def _outcome_features(outcomes: OutcomeSpace) -> list[Node]:
    scalar = nodes.var(outcomes.scalar) if outcomes.scalar else nodes.ZERO
    return [tuple_number(outcomes.joint), scalar, *outcomes.convex_features]


def _last_below(cut: Cut) -> float:
    """The largest float of the piece that ends at a cut."""
    return float(cut.at) if cut.closed else float(np.nextafter(float(cut.at), -np.inf))


def _within_unit(form: Form, node: Node) -> bool:
    low, high = form.ranges(node)
    return bool(low >= 0 and high <= 1)


def empty_set(player: str, place: str) -> DataError:
    """The error for a round in which the `where` leaves a player nothing to choose."""
    return DataError(
        f"{place}: the `where` leaves no {player} to choose in this round.\n"
        "Check this row's context, or loosen the `where`."
    )


def tuple_number(joint: Joint) -> Node:
    """An expression for the number of the variables' joint value, or -1 if that is not listed."""
    code = nodes.ZERO
    codes = [0] * len(joint)
    for k, variable in enumerate(joint.variables):
        positions = Positions(variable.values or ())
        if max(codes) * len(positions) > 2**50:
            # A float could not hold the code, so those in use so far are numbered afresh.
            known = Positions(dict.fromkeys(codes))
            code = make("position", code, value=known)
            codes = [known[c] for c in codes]
        place = make("position", nodes.var(variable), value=positions)
        code = make("add", make("mul", code, const(len(positions))), place)
        codes = [
            c * len(positions) + positions[t[k]] for c, t in zip(codes, joint.tuples, strict=True)
        ]
    return make("position", code, value=Positions(codes)) if joint.variables else code


def _outcome_tests(form: Form) -> dict[Node, str]:
    """What an outcome must satisfy beyond each column's own domain, and what to say if not."""
    tests = {}
    for variable in form.computed:
        y = nodes.var(variable)
        inside = make(
            "and", make("le", const(variable.low), y), make("le", y, const(variable.high))
        )
        test = make("member", y, value=Positions(variable.values)) if variable.values else inside
        tests[test] = "is outside its domain.\nWiden the domain, or `clip` what computes it."
    outcomes = form.declared(Reads.OUTCOME)
    return tests | set_tests(outcomes, simplices(outcomes), form.outcome_constraints)


def set_tests(
    variables: list[Variable], simplices: list[list[int]], constraints: list[Node]
) -> dict[Node, str]:
    """Tests that a player's move is in its simplices and its `where`, up to rounding."""
    tests = {}
    for places in simplices:
        gap = make("add", nodes.MINUS_ONE, *(nodes.var(variables[k]) for k in places))
        test = make("le", make("abs", gap), const(ROUNDING))
        tests[test] = "does not sum to 1.\nA simplex holds probabilities; normalise them."
    for test in constraints:
        if is_on_reals(test):
            gap = excess(test)
            leeway = const(ROUNDING * scales.constraint_unit(test, Reads.CONTINUOUS, Ranges()))
            test = make("le", make("abs", gap) if test.op == "eq" else gap, leeway)
        tests[test] = "breaks its `where`.\nCheck this row, or loosen the `where`."
    return tests
