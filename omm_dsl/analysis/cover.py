"""Simplices that cover the set of expected outcome features, where it has few dimensions."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from math import comb

import numpy as np

from omm_dsl.analysis.envelope import Envelope, Region
from omm_dsl.engine.backends.players import Players

MOST_POINTS = 600
MOST_DIMENSIONS = 6
# How many arcs stand for the curve of powers, by degree.
ARCS = {2: 32, 3: 12}


@dataclass(frozen=True)
class Cover:
    """`corners` enclose the set. Each has a `twin` nearby that is a real outcome, if `is_real`.

    `simplices` is empty if the set has too many dimensions to triangulate.
    """

    corners: np.ndarray
    twins: np.ndarray
    cases: np.ndarray
    simplices: list[np.ndarray]
    is_real: bool


def cover(players: Players, region: Region, envelope: Envelope) -> Cover | None:
    """The simplices cover only the features that the envelope reads, which may be far fewer."""
    space, box = players.form.outcomes, players.box_corners()
    arcs = ARCS.get(space.degree, 6 if space.degree > 1 else 1)
    cases = len(space.joint) * space.pieces
    count = cases * (arcs * space.degree + 1) * 2 ** len(space.atoms)
    if box is None or space.is_smooth or len(box) * count > MOST_POINTS:
        return None
    possible = [
        not space.joint.allowed or region.enclose(space.joint.allowed[k])[1] > 0
        for k in range(len(space.joint))
    ]
    mixture = [
        (outer, twin, case // space.pieces)
        for case in range(cases)
        if possible[case // space.pieces]
        for outer, twin in _control_points(players, case, arcs)
    ]
    atoms = itertools.product(*(region.ranges(atom) for atom in space.atoms))
    convex = [np.r_[1.0, corner, ends] for ends in atoms for corner in box]
    corners = np.array([np.r_[head, outer] for head in convex for outer, _, _ in mixture])
    twins = np.array([np.r_[head, twin] for head in convex for _, twin, _ in mixture])
    joint = np.array([case for _ in convex for _, _, case in mixture])
    read = np.union1d(0, envelope.varying.indices)
    return Cover(corners, twins, joint, _triangulate(corners[:, read]), not space.is_curved)


def _control_points(players: Players, case: int, arcs: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The Bezier control points of a case's curve of features, which enclose it."""
    space, (first, last, power) = players.form.outcomes, players.shape.runs.T
    piece, degree = case % space.pieces, space.degree
    if not degree:
        return [(players.point_features(case, 0.0),) * 2]
    points: list[tuple[np.ndarray, np.ndarray]] = []
    low, high = players.shape.edges[piece : piece + 2]
    for a, b in itertools.pairwise(np.linspace(low, high, arcs + 1)):
        for i in range(bool(points), degree + 1):
            # The blossom of y^k at (a, …, a, b, …, b), with b taken i times.
            blossom = [
                sum(
                    comb(i, m) * comb(degree - i, k - m) * b**m * a ** (k - m) for m in range(k + 1)
                )
                / comb(degree, k)
                for k in range(degree + 1)
            ]
            outer = ((first <= case) & (case <= last)) * np.array(blossom)[power]
            points.append((outer, players.point_features(case, a + (b - a) * i / degree)))
    return points


def _triangulate(points: np.ndarray) -> list[np.ndarray]:
    from scipy.spatial import ConvexHull, QhullError

    spans = np.ptp(points, axis=0)
    centred = (points - points[0]) / np.where(spans > 0, spans, 1.0)
    _, sizes, axes = np.linalg.svd(centred, full_matrices=False)
    flat = centred @ axes[sizes > 1e-9].T
    distinct = np.sort(np.unique(points, axis=0, return_index=True)[1])
    if len(distinct) == flat.shape[1] + 1:
        return [distinct]
    if flat.shape[1] == 1:
        return [np.array([flat.argmin(), flat.argmax()])]
    if flat.shape[1] > MOST_DIMENSIONS:
        return []
    try:
        hull = ConvexHull(flat)
    except QhullError:
        return []
    apex = hull.vertices[0]
    heights = hull.equations[:, :-1] @ flat[apex] + hull.equations[:, -1]
    return [np.r_[apex, facet] for facet in hull.simplices[heights < -1e-12]]
