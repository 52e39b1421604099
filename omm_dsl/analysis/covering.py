"""Branch and bound over the outcomes, for an upper bound on the AMF value in one region.

The set of the adversary's expected features `psi` is covered with simplices. The value in a simplex
is bounded in two ways, and a simplex whose bound is too high is cut in two.

- One pure action is played in the whole simplex. Its bound is largest at a corner.
- Each corner `y_i` gets a mixed strategy `x_i`, and the learner answers `sum of m_i y_i` with
  `sum of m_i x_i`. Each loss is then a quadratic form in `m`, and is at most the largest
  `(loss(x_i, y_k) + loss(x_k, y_i)) / 2`. A linear program chooses the strategies.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from math import comb

import numpy as np
from scipy import sparse

from omm_dsl.analysis.context_game import solve_matrix_game
from omm_dsl.analysis.envelope import Envelope, Region
from omm_dsl.analysis.question import Budget
from omm_dsl.compiler.expressions.evaluate import evaluate
from omm_dsl.compiler.expressions.nodes import Node, Reads
from omm_dsl.compiler.expressions.ranges import Curvature
from omm_dsl.compiler.lowering.joint import excess, shape_in
from omm_dsl.engine.backends.strategy_sets import StrategySets

# The most corners of a cover, and the most dimensions in which it is triangulated.
MOST_POINTS = 600
MOST_DIMENSIONS = 6
# A corner counts as on a plane within this share of the farthest corner's distance.
ON_A_FACE = 1e-14
# A simplex is not cut once its edges are below this share of the whole set.
FINEST = 1e-9
# By degree, the number of arcs into which the curve `(y, y^2, ...)` is cut. Higher degrees get 6.
ARCS = {2: 32, 3: 12}
# A linear program with more entries than this is skipped.
LARGEST_PROGRAM = 1_500_000
# A simplex that needs linear programs is charged for two: one for a witness, and one for a bound.
STEPS_FOR_A_PROGRAM = 40
# It is also charged a step for this many entries of the second program.
ENTRIES_PER_SEARCH_STEP = 150
# The rest are for `Budget.charge_for_size`. They were measured, so that a step takes about as long
# whatever it is spent on. A program with no more than `SMALL_PROGRAM` entries is paid for by the
# steps above.
SMALL_PROGRAM = 5_000
ENTRIES_PER_SIZE_CHARGE = 40
ROWS_PER_SIZE_CHARGE = 2
STEPS_FOR_A_CUT = 3
BOUNDS_PER_SIZE_CHARGE = 8_000


@dataclass(frozen=True)
class Cover:
    """Some simplices whose union holds the `psi` of every possible outcome."""

    # A `psi` in each row. Their convex hull holds the set, so they may lie outside it.
    corners: np.ndarray
    # For each corner, a `psi` near it whose features of the mixture are those of a real outcome.
    nearby_outcomes: np.ndarray
    # For each corner, the number of its joint value of the finite outcomes.
    joint_values: np.ndarray
    # The indices of each simplex's corners. It is empty if the set could not be triangulated.
    simplices: list[np.ndarray]
    # Whether the features of the convex set in `nearby_outcomes` are possible too.
    nearby_are_possible: bool


def cover_outcomes(sets: StrategySets, region: Region, envelope: Envelope) -> Cover | None:
    """Return a cover of the outcomes that are possible in a region.

    Return None if an outcome is smooth, or if there are too many corners, or none. Only the
    features that the `envelope` reads are triangulated, and they may be far fewer than all.
    """
    space = sets.subgame.outcomes
    box = sets.box_corners()
    arcs = ARCS.get(space.degree, 6 if space.degree > 1 else 1)
    cases = len(space.joint) * space.pieces
    points_per_corner = cases * (arcs * space.degree + 1) * 2 ** len(space.derived_features)
    if box is None or space.is_smooth or len(box) * points_per_corner > MOST_POINTS:
        return None
    # `psi` has a part for the mixture and a part for the convex set: see `lowering/spaces.py`.
    possible = [
        not space.joint.allowed or region.enclose(space.joint.allowed[k])[1] > 0
        for k in range(len(space.joint))
    ]
    mixture = []
    for case in range(cases):
        joint_value = case // space.pieces
        if possible[joint_value]:
            for control, on_curve in _control_points(sets, case, arcs):
                mixture.append((control, on_curve, joint_value))
    linear_tests = [test for test in space.constraints if _is_linear(test, region)]
    if linear_tests:
        box = _clip_polytope(box, sets, linear_tests, region)
    if not 0 < len(box) * points_per_corner <= MOST_POINTS or not mixture:
        return None
    derived_ends = itertools.product(
        *(region.ranges(derived) for derived in space.derived_features)
    )
    convex = [np.r_[1.0, corner, ends] for ends in derived_ends for corner in box]
    corners = np.array([np.r_[head, control] for head in convex for control, _, _ in mixture])
    nearby = np.array([np.r_[head, on_curve] for head in convex for _, on_curve, _ in mixture])
    joint_values = np.array([joint_value for _ in convex for _, _, joint_value in mixture])
    read = np.union1d(0, envelope.features_read.indices)
    nearby_are_possible = not space.derived_features and len(linear_tests) == len(space.constraints)
    return Cover(corners, nearby, joint_values, _triangulate(corners[:, read]), nearby_are_possible)


def _is_linear(test: Node, region: Region) -> bool:
    """Whether a part of the outcome's `where` is one plane or half-space in all the region."""
    shape = shape_in(excess(test), Reads.CONTINUOUS_OUTCOME, region.ranges)
    return shape is Curvature.AFFINE and not region.free_variables(test)


def _clip_polytope(
    box: np.ndarray, sets: StrategySets, tests: list[Node], region: Region
) -> np.ndarray:
    """Return the corners of a polytope, given as those of a `box`, after some linear `tests`.

    This is the double description method. Each test drops the corners that fail it, and adds the
    points at which edges cross its plane.
    """
    corners = box
    linear = sets.subgame.outcomes.linear
    # For each corner, the faces on which it lies.
    faces = np.c_[box == sets.shape.low, box == sets.shape.high]
    for test in tests:
        values = region.fixed | dict(zip(linear, corners.T, strict=True))
        excesses = np.broadcast_to(evaluate(excess(test), values), len(corners))
        is_on = abs(excesses) <= ON_A_FACE * abs(excesses).max()
        outside = np.flatnonzero((excesses > 0) & ~is_on)
        inside = np.flatnonzero((excesses < 0) & ~is_on)
        kept = is_on if test.op == "eq" else is_on | (excesses < 0)
        new_corners = list(corners[kept])
        new_faces = list(np.c_[faces, is_on][kept])
        for i in outside:
            shared = faces[i] & faces[inside]
            # Two corners make an edge if no third lies on every face that they share.
            is_edge = (shared.astype(float) @ ~faces.T == 0).sum(axis=1) == 2
            for k, edge_faces in zip(inside[is_edge], shared[is_edge], strict=True):
                share = excesses[k] / (excesses[k] - excesses[i])
                new_corners.append(corners[k] + share * (corners[i] - corners[k]))
                new_faces.append(np.r_[edge_faces, True])
        corners = np.array(new_corners)
        faces = np.array(new_faces)
        if not 0 < len(corners) <= MOST_POINTS:
            break
    return corners


def _control_points(
    sets: StrategySets, case: int, arcs: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return points whose convex hull holds the mixture's features in one case.

    As the scalar outcome crosses the case's piece, its powers trace a polynomial curve. The curve
    is cut into `arcs`, and each lies in the hull of its Bezier control points. Each control point
    is paired with a point of the curve near it.
    """
    space = sets.subgame.outcomes
    first, last, power = sets.shape.moments.T
    piece = case % space.pieces
    degree = space.degree
    if not degree:
        return [(sets.point_features(case, 0.0),) * 2]
    points: list[tuple[np.ndarray, np.ndarray]] = []
    low, high = sets.shape.edges[piece : piece + 2]
    for a, b in itertools.pairwise(np.linspace(low, high, arcs + 1)):
        # An arc's first control point is the last one of the arc before.
        for i in range(1 if points else 0, degree + 1):
            by_power = [_bezier_coefficient(k, degree, i, a, b) for k in range(degree + 1)]
            control = ((first <= case) & (case <= last)) * np.array(by_power)[power]
            points.append((control, sets.point_features(case, a + (b - a) * i / degree)))
    return points


def _bezier_coefficient(power: int, degree: int, i: int, a: float, b: float) -> float:
    """Return the `i`-th coefficient of `y^power` on [a, b], in the Bernstein basis of a `degree`.

    It is the blossom of `y^power` at (a, ..., a, b, ..., b), with b taken `i` times.
    """
    terms = (
        comb(i, m) * comb(degree - i, power - m) * b**m * a ** (power - m) for m in range(power + 1)
    )
    return sum(terms) / comb(degree, power)


def _triangulate(points: np.ndarray) -> list[np.ndarray]:
    """Return simplices that fill the convex hull of some points, as indices, or [] on failure.

    Each simplex joins one vertex of the hull to a facet that does not hold that vertex.
    """
    from scipy.spatial import ConvexHull, QhullError

    spans = np.ptp(points, axis=0)
    centred = (points - points[0]) / np.where(spans > 0, spans, 1.0)
    # The hull needs coordinates in the subspace that the points span.
    _, sizes, axes = np.linalg.svd(centred, full_matrices=False)
    projected = centred @ axes[sizes > 1e-9].T
    distinct = np.sort(np.unique(points, axis=0, return_index=True)[1])
    if len(distinct) == projected.shape[1] + 1:
        return [distinct]
    if projected.shape[1] == 1:
        return [np.array([projected.argmin(), projected.argmax()])]
    if projected.shape[1] > MOST_DIMENSIONS:
        return []
    try:
        hull = ConvexHull(projected)
    except QhullError:
        return []
    apex = hull.vertices[0]
    heights = hull.equations[:, :-1] @ projected[apex] + hull.equations[:, -1]
    return [np.r_[apex, facet] for facet in hull.simplices[heights < -1e-12]]


@dataclass(frozen=True)
class Vertex:
    """A simplex's corner, as `weights` on the cover's corners, and the envelope's bounds there."""

    weights: np.ndarray
    bounds: np.ndarray


@dataclass(order=True)
class _Simplex:
    """A node of the branch and bound: a simplex, and an `upper` bound on the value in it."""

    priority: float
    arrival: int
    corners: list[Vertex] = field(compare=False)
    upper: float = field(compare=False)


class BranchAndBound:
    """Best-first branch and bound over the simplices of a cover.

    A simplex is closed once its bound is at most `goal()`. `visit` is called with the centre of
    each simplex that needs a linear program, as weights on the cover's corners. It may find a
    witness there, which raises the goal.
    """

    def __init__(
        self,
        envelope: Envelope,
        cover: Cover,
        budget: Budget,
        goal: Callable[[], float],
        visit: Callable[[np.ndarray], None],
    ) -> None:
        self._envelope = envelope
        self._cover = cover
        self._budget = budget
        self._goal = goal
        self._visit = visit
        self._open: list[_Simplex] = []
        self._largest_closed = -np.inf
        self._counter = itertools.count()
        widths = np.ptp(cover.corners, axis=0)
        self._widths = np.where(widths > 0, widths, 1.0)
        self.vertices = [self._vertex(weights) for weights in np.eye(len(cover.corners))]

    def _vertex(self, weights: np.ndarray) -> Vertex:
        self._budget.charge_for_size(self._envelope.steps_for_a_call)
        return Vertex(weights, self._envelope(weights @ self._cover.corners))

    def lmf_upper(self) -> float:
        """Return an upper bound on the LMF value, from the best strategy against all corners."""
        tables = [self._envelope.table(corner.bounds) for corner in self.vertices]
        return solve_matrix_game(sparse.vstack(tables, format="csr")).value

    def run(self, upper_so_far: float) -> float:
        """Search until the goal is met or the budget is spent, and return the best upper bound."""
        if not self._cover.simplices:
            return upper_so_far
        for simplex in self._cover.simplices:
            self._push([self.vertices[k] for k in simplex], upper_so_far)
        while self._open and self._open[0].upper > self._goal() and self._budget.spend(1):
            worst = heapq.heappop(self._open)
            self._bound_or_split(worst.corners, worst.upper)
        return min(upper_so_far, max([self._largest_closed, *(left.upper for left in self._open)]))

    def _push(self, corners: list[Vertex], upper: float) -> None:
        """Bound a simplex by its best pure action, and then close it or put it on the heap."""
        at_worst_corner = np.max([corner.bounds for corner in corners], axis=0)
        by_action = self._envelope.worst_by_action(at_worst_corner)
        upper = min(upper, float(by_action.min()))
        if upper <= self._goal():
            self._largest_closed = max(self._largest_closed, upper)
        else:
            heapq.heappush(self._open, _Simplex(-upper, -next(self._counter), corners, upper))

    def _bound_or_split(self, corners: list[Vertex], upper: float) -> None:
        """Process one simplex: close it if mixed strategies prove the goal, or else cut it."""
        bounds = np.array([corner.bounds for corner in corners])
        if cut := self._cut_at_best_action(bounds):
            self._budget.charge_for_size(STEPS_FOR_A_CUT + bounds.size // BOUNDS_PER_SIZE_CHARGE)
            self._split(corners, upper, *cut)
            return
        centre = np.mean([corner.weights for corner in corners], axis=0)
        self._budget.spend(
            2 * STEPS_FOR_A_PROGRAM + len(bounds) ** 2 * bounds.shape[1] // ENTRIES_PER_SEARCH_STEP
        )
        self._visit(centre)
        if len(corners) * bounds.size <= LARGEST_PROGRAM:
            upper = min(upper, self._bound_by_mixing(bounds))
        weights = np.array([corner.weights for corner in corners])
        points = weights @ self._cover.corners / self._widths
        lengths = np.linalg.norm(points[:, None] - points, axis=2)
        if upper <= self._goal() or lengths.max() < FINEST:
            self._largest_closed = max(self._largest_closed, upper)
        else:
            # Halve the longest edge.
            i, k = np.unravel_index(lengths.argmax(), lengths.shape)
            self._split(corners, upper, int(i), int(k), 0.5)

    def _cut_at_best_action(self, bounds: np.ndarray) -> tuple[int, int, float] | None:
        """Return where to cut a simplex, if some pure action is good enough at its centre.

        The result is an edge's two corners, and the share of the way along it at which that action
        stops being good enough. Cutting there, and not in the middle, follows the borders between
        the actions exactly. `bounds` has the envelope's bounds at each corner.
        """
        envelope = self._envelope
        goal = self._goal()
        centre = bounds.mean(axis=0)
        # The cut is made where the action's worst line crosses `level`. That is 0 and not the goal,
        # which is often just above it, so that rounding cannot leave the good side above the goal.
        level = 0.0 if goal >= 0 else goal
        margin = goal - level
        # Rank the actions by their own entries, since the lines that they leave at 0 would tie.
        worst_entry = np.full(envelope.action_count, -np.inf)
        np.maximum.at(worst_entry, envelope.action, centre)
        worst = envelope.worst_by_action(centre)
        action = int(np.where(worst <= goal, worst_entry, np.inf).argmin())
        # If the action only just meets the goal at the centre, the cut would gain little.
        if worst[action] > level + margin / 2:
            return None
        action_bounds = bounds[:, envelope.action == action]
        worst_line = action_bounds[:, action_bounds.max(axis=0).argmax()]
        highest = int(worst_line.argmax())
        lowest = int(worst_line.argmin())
        share = (worst_line[highest] - level) / (worst_line[highest] - worst_line[lowest])
        # Both pieces must be worth having: the good one reaches well below the level.
        if worst_line[lowest] < level - margin and FINEST < share < 1 - FINEST:
            return highest, lowest, share
        return None

    def _split(self, corners: list[Vertex], upper: float, i: int, k: int, share: float) -> None:
        """Cut a simplex in two, at a `share` of the way from corner `i` to corner `k`."""
        middle = self._vertex((1 - share) * corners[i].weights + share * corners[k].weights)
        for end in (i, k):
            self._push([*corners[:end], middle, *corners[end + 1 :]], upper)

    def _bound_by_mixing(self, bounds: np.ndarray) -> float:
        """Return the best bound that a mixed strategy for each corner proves for a simplex.

        `bounds` has the envelope's bounds at each corner. The program has a variable for each
        corner and action, and a row for each line and pair of corners.
        """
        envelope = self._envelope
        corner_count = len(bounds)
        kept, line = self._distinct_lines(bounds)
        line_count = int(line.max(initial=0)) + 1
        pairs = list(itertools.combinations_with_replacement(range(corner_count), 2))
        rows = []
        columns = []
        values = []
        for number, pair in enumerate(pairs):
            for strategy, corner in (pair, pair[::-1]):
                rows.append(number * line_count + line)
                columns.append(strategy * envelope.action_count + envelope.action[kept])
                values.append(bounds[corner, kept] / 2)
        shape = (len(pairs) * line_count, corner_count * envelope.action_count)
        table = sparse.csr_array(
            (np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))), shape
        )
        if table.nnz > SMALL_PROGRAM:
            self._budget.charge_for_size(
                table.nnz // ENTRIES_PER_SIZE_CHARGE + shape[0] // ROWS_PER_SIZE_CHARGE
            )
        value = solve_matrix_game(table, corner_count).value
        # A line with no entry is 0.
        return (
            max(value, 0.0)
            if len(np.unique(envelope.entry_row)) < len(envelope.row_line)
            else value
        )

    def _distinct_lines(self, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Drop duplicate lines. Return the entries that remain, and the new line number of each."""
        line = self._envelope.entry_row
        action = self._envelope.action
        firsts: dict[tuple[bytes, bytes], np.ndarray] = {}
        for entries in np.split(np.arange(len(line)), np.flatnonzero(np.diff(line)) + 1):
            firsts.setdefault((action[entries].tobytes(), bounds[:, entries].tobytes()), entries)
        kept = np.concatenate(list(firsts.values()))
        return kept, np.unique(line[kept], return_inverse=True)[1]
