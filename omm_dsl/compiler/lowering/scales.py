"""Origins and units that bring a quantity near 1, where floats and solvers' tolerances are good."""

from __future__ import annotations

import math

from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads
from omm_dsl.compiler.expressions.ranges import Interval, Ranges
from omm_dsl.compiler.lowering.joint import excess

# Sizes within this factor of 1 are left alone, so that `explain` shows ordinary specs as written.
COMFORT = 10


def origin(ends: Interval) -> float:
    """The end nearest to 0 of an interval that is further from 0 than it is wide, else 0."""
    low, high = ends
    nearest = min(max(0, low), high)
    return nearest if abs(nearest) > high - low else 0


def unit(ends: Interval, start: float = 0.0) -> float:
    size = float(max(abs(ends[0] - start), abs(ends[1] - start)))
    return size if 0 < size < math.inf and not 1 / COMFORT <= size <= COMFORT else 1.0


def constraint_unit(test: Node, player: Reads, ranges: Ranges) -> float:
    """How far a player can move the two sides of a `where` apart."""
    terms = [(c, term) for c, term in nodes.summands(excess(test)) if term.touches(player)]
    if any(term.touches(Reads.CONTEXT) for _, term in terms):
        # A context's domain may be far wider than its value in a round.
        terms = [(1, nodes.var(v)) for v in nodes.variables(test) if v.sort & player]
    return unit((0, max(abs(float(c)) * (ranges(t)[1] - ranges(t)[0]) for c, t in terms)))
