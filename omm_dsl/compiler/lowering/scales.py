"""Origins and units that bring a quantity near 1, where floats and solvers' tolerances are good."""

from __future__ import annotations

import math

from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads
from omm_dsl.compiler.expressions.ranges import Interval, Ranges
from omm_dsl.compiler.lowering.joint import excess

# Sizes within this factor of 1 are left alone, so that `explain` shows ordinary specs as written.
ORDINARY_FACTOR = 10


def origin(ends: Interval) -> float:
    """Return the value to measure an interval from.

    That is 0, unless the interval is further from 0 than it is wide. Then it is the nearer end.
    """
    low, high = ends
    nearest = min(max(0, low), high)
    return nearest if abs(nearest) > high - low else 0


def unit(ends: Interval, start: float = 0.0) -> float:
    """Return the unit for an interval: its largest distance from `start`, or 1 if that will do."""
    size = float(max(abs(ends[0] - start), abs(ends[1] - start)))
    is_ordinary = 1 / ORDINARY_FACTOR <= size <= ORDINARY_FACTOR
    return size if 0 < size < math.inf and not is_ordinary else 1.0


def constraint_unit(test: Node, player: Reads, ranges: Ranges) -> float:
    """Return the unit for a `where`: the widest range of any term that a `player` moves."""
    terms = [(c, term) for c, term in nodes.summands(excess(test)) if term.reads_any(player)]
    if any(term.reads_any(Reads.CONTEXT) for _, term in terms):
        # A context's domain may be far wider than its value in a round.
        terms = [(1, nodes.var(v)) for v in nodes.variables(test) if v.sort & player]
    widths = (abs(float(c)) * (ranges(term)[1] - ranges(term)[0]) for c, term in terms)
    return unit((0, max(widths)))
