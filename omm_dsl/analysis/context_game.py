"""The game of one context, and the linear programs that bound its values.

Each open line's loss is bilinear in `phi` and `psi`: see `compiler/lowering/form.py`. Against a
given outcome, `min over phi, max over lines` is a linear program over mixtures of a *menu* of
actions. By LP duality its dual solution, a weight on each line, proves a lower bound. The menu of
a continuous action grows by column generation.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass

import highspy
import numpy as np
from scipy import sparse

from omm_dsl.analysis.linearisation import PointSpace
from omm_dsl.compiler.expressions.evaluate import evaluate
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.compiler.lowering.spaces import ActionSpace
from omm_dsl.engine.backends.strategy_sets import StrategySets
from omm_dsl.engine.groups import SeenGroups
from omm_dsl.engine.inputs import Inputs, empty_set
from omm_dsl.errors import EmptySet, SolverError

# Column generation ends after this many new actions, or at this duality gap. Gaps are shares of
# the largest loss.
MOST_REFINEMENTS = 40
GAP = 1e-8
# The search for the points of convex atoms ends after this many cutting planes, or at this gap.
MOST_CUTS = 30
GAP_AT_POINTS = 1e-7
# What the budget is charged for a round of constraint generation, if the action is continuous.
STEPS_FOR_A_CONVEX_CUT = 200
# HiGHS's tolerances, tried in turn. It can miss the first if a matrix has nearly equal columns.
TOLERANCES = (1e-9, 1e-7)
# With more entries than this, the interior point method is faster than the simplex method.
LARGE_PROGRAM = 20_000


@dataclass(frozen=True)
class LowerBound:
    """A `value` that some coordinate reaches whatever is played, and its proof.

    The proof is `weights` on the open lines, under which no action has a smaller weighted loss.
    """

    value: float
    weights: np.ndarray


class ContextGame:
    """A subgame in one `context`. Error messages call that context `place`.

    Attributes
    ----------
    lines
        The numbers of the lines that are open in this context.
    coordinate
        For each of the subgame's lines, one open coordinate that has it, or -1.
    floor
        0 if some coordinate is closed, since its loss is then 0. Otherwise minus infinity.
    coefficients, pairs
        The values of the subgame's coefficients, and the matrix of open lines by pairs.
    allowed, possible
        Which joint finite actions, and which joint finite outcomes, pass their `where`.
    menu
        A matrix with the `phi` of each action found so far as a column.

    The points of any convex atoms are at the centres of their sets: see `at_worst_points`.
    """

    def __init__(
        self,
        sets: StrategySets,
        inputs: Inputs,
        context: VariableValues,
        place: str = "the context",
    ) -> None:
        subgame = sets.subgame
        self.subgame = subgame
        self.sets = sets
        self.context = dict(context)
        self.place = place
        for application in subgame.applications:
            self.context[application.variable] = evaluate(application.value, self.context)
        self.groups = SeenGroups(subgame)
        self.groups.admit(self.groups.assign(self.context, 1, lambda _: place))
        self._points = subgame.cached(PointSpace)
        objective_entries = [entry for atom in subgame.objective_atoms for entry in atom.point]
        unit_points = dict.fromkeys([*self._points.variables, *objective_entries], 1.0)
        # The values of the selectors, the coefficients, and the conditions of both `where`s.
        row = inputs.of_context(self.context | unit_points, 1, lambda _: place)
        self.coordinate = np.full(len(subgame.layout.lines), -1)
        open_count = 0
        for family in reversed(subgame.layout.families):
            if (first := subgame.layout.first_open_coordinate(family, row)[0]) >= 0:
                lines = slice(family.first_line, family.first_line + family.lines)
                self.coordinate[lines] = first + np.arange(family.lines)
                open_count += family.lines
        self.lines = np.flatnonzero(self.coordinate >= 0)
        self.floor = 0.0 if open_count < subgame.layout.size else -np.inf
        head, allowed, possible = np.split(row[:, 0], [inputs.first_allowed, inputs.first_possible])
        # The coefficients when every entry of every point is 1.
        self.unit_coefficients = head[inputs.first_coefficient :][: len(subgame.coefficients)]
        self._set_points(self._points.centre)
        self.allowed = allowed > 0 if len(allowed) else np.ones_like(sets.scratch.allowed)
        self.possible = possible > 0 if len(possible) else np.ones_like(sets.scratch.possible)
        self._is_curved = is_curved(subgame.actions)
        self._start_menu()

    def _set_points(self, points: np.ndarray) -> None:
        self.coefficients = self._points.coefficients(self.unit_coefficients, points)
        self.pairs = self.subgame.links[self.lines] @ self.subgame.part_pairs(self.coefficients)

    def _with_points(self, points: np.ndarray) -> ContextGame:
        game = copy.copy(self)
        game._set_points(points)
        return game

    def losses(self, phi: np.ndarray, psi: np.ndarray) -> np.ndarray:
        """Return each open line's expected loss. Convex atoms are taken at their worst points."""
        subgame = self.subgame
        space = self._points
        game = self
        if space.variables:
            arguments = space.arguments(self.unit_coefficients, psi) @ phi
            game = self._with_points(space.worst(arguments))
        return game.pairs @ (phi[subgame.pair_action] * psi[subgame.pair_outcome])

    def at_worst_points(self, psi: np.ndarray, to_beat: float) -> ContextGame:
        """Return this game at the atoms' points that make the lower bound for `psi` largest.

        The method is cutting planes. The worst points for the current strategy give linear losses
        that are added to the program, which is then solved for a new strategy. The search stops
        early once it is clear that no points give a bound above `to_beat`.
        """
        space = self._points
        if not (space.variables and len(self.lines)):
            return self
        arguments = space.arguments(self.unit_coefficients, psi)
        points_tried = []
        cuts: list[sparse.csr_array] = []
        phi = self.even_mixture()
        bound = LowerBound(-np.inf, np.zeros(0))
        gap = GAP_AT_POINTS * self.subgame.magnitude
        for _ in range(MOST_CUTS):
            points = space.worst(arguments @ phi)
            cut = self._with_points(points).losses_at_outcome(psi)
            if cuts and (cut @ phi).max() <= max(bound.value + gap, to_beat):
                break
            points_tried.append(points)
            cuts.append(cut)
            bound, phi = self.minimise_worst(sparse.vstack(cuts, format="csr"))
        # Average each line's points with the dual weights. The sets are convex, so they hold that.
        weights = np.zeros((len(cuts), len(self.coordinate)))
        by_cut = bound.weights.reshape(-1, len(self.lines))
        weights[: len(by_cut), self.lines] = by_cut
        # A line that has no weight keeps its first points.
        weights[0, ~weights.any(axis=0)] = 1.0
        shares = (weights / weights.sum(axis=0))[:, space.lines]
        return self._with_points((shares * points_tried).sum(axis=0))

    def restricted(
        self, lines: np.ndarray, allowed: np.ndarray, is_unconstrained: bool = False
    ) -> ContextGame:
        """Return this game with only some of its `lines`, and with other finite actions `allowed`.

        If it `is_unconstrained`, the continuous actions range over their whole domains.
        """
        game = copy.copy(self)
        game.lines = lines
        game.pairs = self.pairs[np.searchsorted(self.lines, lines)]
        game.allowed = allowed
        game._is_curved = self._is_curved and not is_unconstrained
        game._start_menu()
        return game

    def _start_menu(self) -> None:
        subgame = self.subgame
        # The losses are convex, so a mixture of the menu's actions does no better than their
        # average, which is itself an action.
        self.menu = sparse.csc_array((subgame.actions.size, 0))
        if subgame.actions.is_lottery:
            self.menu = pure_actions(self.allowed)
        elif not subgame.actions.has_responses:
            self._extend_menu(np.zeros(subgame.actions.size))

    def _extend_menu(self, costs: np.ndarray) -> float:
        """Add the action that minimises `costs @ phi` to the menu, and return that minimum."""
        if not self._is_curved:
            phi = _cheapest_corner(self.subgame.actions, costs, self.allowed)
            self.menu = sparse.hstack([self.menu, phi[:, None]], format="csc")
            return float(costs @ phi)
        try:
            least, strategy = self.sets.convex_sets.best_action(costs, self.allowed, self.context)
        except EmptySet as empty:
            raise empty_set(str(empty), self.place) from None
        try:
            phi = self.sets.clean(strategy, self.allowed, self.context)
        except ValueError as error:
            raise SolverError(f"clarabel found no best action: {error}") from None
        self.menu = sparse.hstack([self.menu, phi[:, None]], format="csc")
        return least

    def best_response(self, slopes: np.ndarray) -> np.ndarray:
        """Return the `psi` of a possible outcome that makes `slopes @ psi` largest, or nearly."""
        return self._bound_and_outcome(slopes)[1]

    def _bound_and_outcome(self, slopes: np.ndarray) -> tuple[float, np.ndarray]:
        """Return an upper bound on `slopes @ psi`, and the `psi` of a possible outcome near it."""
        try:
            psi = self.sets.best_response(slopes, self.possible, self.context)
        except EmptySet as empty:
            raise empty_set(str(empty), self.place) from None
        return float(slopes @ psi), self.sets.spread(psi)

    def _contract(self, factors: np.ndarray, targets: np.ndarray, size: int) -> sparse.csr_array:
        """Return the open lines as linear functions of one player's `size` features.

        For each pair, `factors` has the other player's feature and `targets` this one's index.
        """
        pairs = np.arange(len(targets))
        return self.pairs @ sparse.csr_array((factors, (pairs, targets)), shape=(len(pairs), size))

    def losses_at_outcome(self, psi: np.ndarray) -> sparse.csr_array:
        """Return the matrix whose product with `phi` is each open line's loss at `psi`."""
        subgame = self.subgame
        return self._contract(psi[subgame.pair_outcome], subgame.pair_action, subgame.actions.size)

    def losses_under_strategy(self, phi: np.ndarray) -> sparse.csr_array:
        """Return the matrix whose product with `psi` is each open line's loss under `phi`."""
        subgame = self.subgame
        return self._contract(phi[subgame.pair_action], subgame.pair_outcome, subgame.outcomes.size)

    def minimise_worst(self, losses: sparse.csr_array) -> tuple[LowerBound, np.ndarray]:
        """Return a lower bound on `min over phi of max(losses @ phi)`, and a `phi` close to it.

        The method is column generation: solve the game on the menu, add the best response to the
        dual weights, and repeat. The weighted loss of that best response is the lower bound.
        """
        best = LowerBound(-np.inf, np.zeros(0))
        has_every_action = self.subgame.actions.is_lottery
        for _ in range(MOST_REFINEMENTS):
            menu = self.menu
            solution = solve_matrix_game(sparse.csr_array(losses @ menu))
            costs = solution.weights @ losses
            value = float((costs @ menu).min()) if has_every_action else self._extend_menu(costs)
            if value > best.value:
                best = LowerBound(value, solution.weights)
            has_converged = solution.value - best.value <= GAP * self.subgame.magnitude
            if has_every_action or has_converged:
                break
            newest_cost = (costs @ self.menu)[-1]
            if newest_cost >= solution.value:
                break
        return best, menu @ solution.strategy

    def lower_bound(self, psi: np.ndarray) -> LowerBound:
        """Return the lower bound on the AMF value that one outcome proves."""
        if not len(self.lines):
            return LowerBound(0.0, np.zeros(0))
        bound, _ = self.minimise_worst(self.losses_at_outcome(psi))
        return LowerBound(max(bound.value, self.floor), bound.weights)

    def even_mixture(self) -> np.ndarray:
        """Return the `phi` of the uniform mixture of the menu's actions."""
        return self.menu @ np.full(self.menu.shape[1], 1 / self.menu.shape[1])

    @property
    def steps_for_a_cut(self) -> int:
        """What the budget is charged for one call of `cuts`, and the program that follows it."""
        return len(self.lines) + (0 if self.subgame.actions.is_lottery else STEPS_FOR_A_CONVEX_CUT)

    def cuts(self, phi: np.ndarray) -> tuple[float, sparse.csr_array]:
        """Return an upper bound on the losses of `phi`, and new rows for constraint generation.

        There is a row for each open line. It is the line's loss as a linear function of `phi`, at
        the outcome that is worst for that line under the given strategy.
        """
        subgame = self.subgame
        slopes = self.losses_under_strategy(phi).toarray()
        bounds, outcomes = zip(*map(self._bound_and_outcome, slopes), strict=True)
        cut = sparse.coo_array(self.pairs)
        losses = cut.data * np.array(outcomes)[cut.row, subgame.pair_outcome[cut.col]]
        shape = (len(self.lines), subgame.actions.size)
        return max(bounds), sparse.csr_array(
            (losses, (cut.row, subgame.pair_action[cut.col])), shape
        )

    def lmf_bounds(self, spend: Callable[[int], bool]) -> tuple[float, float]:
        """Return a lower and an upper bound on this game's LMF value, by constraint generation.

        `spend` takes steps from a budget, and returns whether any are left.
        """
        if not len(self.lines):
            return 0.0, 0.0
        cuts: list[sparse.csr_array] = []
        lower = -np.inf
        upper = np.inf
        phi = self.even_mixture()
        worst_of_old_cuts = -np.inf
        gap = GAP * self.subgame.magnitude
        steps = self.steps_for_a_cut
        while True:
            bound_at_phi, new_cuts = self.cuts(phi)
            worst_losses = new_cuts @ phi
            upper = min(upper, bound_at_phi)
            if cuts:
                has_converged = upper - lower <= gap
                adds_nothing = worst_losses.max() <= worst_of_old_cuts + gap
                if has_converged or adds_nothing or not spend(steps):
                    return max(min(lower, upper), self.floor), max(upper, self.floor)
            cuts.append(new_cuts[np.flatnonzero(worst_losses > lower)])
            all_cuts = sparse.vstack(cuts, format="csr")
            bound, phi = self.minimise_worst(all_cuts)
            lower = max(lower, bound.value)
            worst_of_old_cuts = (all_cuts @ phi).max()


def is_curved(actions: ActionSpace) -> bool:
    """Whether it takes a cone program, and so a solver's tolerance, to find the best action."""
    return bool(actions.constraints or actions.derived_features)


def _cheapest_corner(actions: ActionSpace, costs: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Return the `phi` that minimises `costs @ phi` over finite actions, intervals and simplices.

    Tied choices are mixed evenly.
    """
    first = 1 + actions.finite_count
    low, high = np.array([(v.low, v.high) for v in actions.continuous], float).T
    point = np.select([costs[first:] > 0, costs[first:] < 0], [low, high], (low + high) / 2)
    phi = np.r_[1.0, np.zeros(actions.finite_count), point]
    lotteries = [first + np.array(places) for places in actions.simplices]
    if actions.finite_count:
        lotteries.append(1 + np.flatnonzero(allowed))
    for places in lotteries:
        is_cheapest = costs[places] == costs[places].min()
        phi[places] = is_cheapest / is_cheapest.sum()
    return phi


def pure_actions(allowed: np.ndarray) -> sparse.csc_array:
    """Return a matrix with the `phi` of each allowed pure action as a column."""
    members = 1 + np.flatnonzero(allowed)
    rows = np.column_stack([np.zeros_like(members), members]).ravel()
    starts = 2 * np.arange(len(members) + 1)
    shape = (1 + len(allowed), len(members))
    return sparse.csc_array((np.ones(len(rows)), rows, starts), shape=shape)


@dataclass(frozen=True)
class MatrixSolution:
    """The solution of a matrix game, in which the columns' player minimises."""

    # The largest row under `strategy`, which is a mixed strategy over the columns.
    value: float
    strategy: np.ndarray
    # The dual solution, which is a mixed strategy over the rows.
    weights: np.ndarray


def solve_matrix_game(table: sparse.csr_array, lotteries: int = 1) -> MatrixSolution:
    """Solve `min over x of max(table @ x)` as a linear program.

    `x` is a concatenation of probability vectors of equal length, and `lotteries` is their number.
    """
    for tolerance in TOLERANCES:
        highs = _program(table, lotteries, tolerance)
        if lotteries > 1 and table.nnz > LARGE_PROGRAM and tolerance == TOLERANCES[0]:
            highs.setOptionValue("solver", "ipm")
        highs.run()
        if (status := highs.getModelStatus()) == highspy.HighsModelStatus.kOptimal:
            break
    else:
        cause = highs.modelStatusToString(status)
        raise SolverError(f"HiGHS failed on a linear program of the analysis: {cause}")
    # The solver is not trusted. Both solutions are made probability vectors, and valued anew.
    solution = highs.getSolution()
    x = np.maximum(solution.col_value[:-1], 0).reshape(lotteries, -1)
    strategy = (x / x.sum(axis=1, keepdims=True)).ravel()
    weights = np.maximum(np.negative(solution.row_dual[:-lotteries]), 0)
    return MatrixSolution(float((table @ strategy).max()), strategy, weights / weights.sum())


def _program(table: sparse.csr_array, lotteries: int, tolerance: float) -> highspy.Highs:
    """Return the program `min t subject to table @ x <= t` for `solve_matrix_game`.

    HiGHS is called directly. Most programs are so small that scipy's wrapper would take longer.
    """
    highs = highspy.Highs()
    rows, width = table.shape
    highs.setOptionValue("output_flag", False)
    for side in ("primal", "dual"):
        highs.setOptionValue(f"{side}_feasibility_tolerance", tolerance)
    highs.addVars(width, np.zeros(width), np.full(width, np.inf))

    table.sum_duplicates()
    scaled = table.data / (abs(table.data).max(initial=0.0) or 1.0)
    unbounded = np.full(rows, -np.inf)
    zeros = np.zeros(rows)
    highs.addRows(rows, unbounded, zeros, table.nnz, table.indptr, table.indices, scaled)
    highs.addCol(1.0, -np.inf, np.inf, rows, np.arange(rows), -np.ones(rows))

    ones = np.ones(lotteries)
    columns = np.arange(width)
    starts = np.arange(0, width, width // lotteries)
    highs.addRows(lotteries, ones, ones, width, starts, columns, np.ones(width))
    return highs
