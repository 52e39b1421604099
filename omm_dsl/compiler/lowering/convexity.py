"""The error for a loss whose convexity or concavity is not proved.

A random search for a counterexample decides whether the message says "is not convex" or "could
not be proved convex".
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

import numpy as np

from omm_dsl.base import limits
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.expressions.ranges import Curvature, Interval, Ranges
from omm_dsl.compiler.lowering.joint import grid_advice, shape_in, simplices
from omm_dsl.errors import Diagnostic, Span, SpecError
from omm_dsl.tables.columns import Kind

# The search tries this many random chords on each of at most this many losses.
CHORDS = 500
MOST_LOSSES_TRIED = 20
# A function counts as above a chord only beyond this share of its largest term.
ROUNDING = 1e-9


class ShapeNotProved(SpecError):
    """A loss is not proved convex in a continuous action, or concave in a continuous outcome.

    `player` says which of the two. `factor` is the offending factor, and `source` is the
    expression that was multiplied out to give it.
    """

    def __init__(
        self, player: Reads, factor: Node, span: Span | None, source: Node | None = None
    ) -> None:
        self.player = player
        self.source = source
        self._span = span
        self._variable = next(v for v in nodes.variables(factor) if v.sort is player)
        super().__init__(self._cause("could not be proved"), span, grid_advice(self._variable))

    def is_refuted(self, losses: list[Node]) -> bool:
        """Whether there is a counterexample among some losses, so that no proof can exist."""
        sign = 1 if self.player is Reads.CONTINUOUS_ACTION else -1
        return any(_rises_above_a_chord(nodes.scaled(sign, x), self.player) for x in losses)

    def suspects(self, losses: Iterable[Node]) -> list[Node]:
        """Return the first few of the `losses` that read the offending variable."""
        reading = (loss for loss in losses if self._variable in nodes.variables(loss))
        return list(islice(reading, MOST_LOSSES_TRIED))

    def as_refuted(self) -> Diagnostic:
        return Diagnostic(self._cause("is not"), self._span, grid_advice(self._variable))

    def as_unproved(self, losses: list[Node], ranges: Ranges) -> Diagnostic:
        """Return the diagnostic for when no counterexample was found."""
        outcomes = [v for v in nodes.variables(*losses) if v.sort is Reads.CONTINUOUS_OUTCOME]
        shapes = (shape_in(loss, self.player, ranges) for loss in losses)
        is_action = self.player is Reads.CONTINUOUS_ACTION
        if is_action and outcomes and all(Curvature.CONVEX in shape for shape in shapes):
            cause = (
                f"this is convex in '{self._variable.name}', but it does not split into convex "
                f"functions of that times functions of the continuous outcome '{outcomes[0].name}'"
            )
            return Diagnostic(cause, self._span, grid_advice(outcomes[0]))
        return self.diagnostics[0]

    def _cause(self, verb: str) -> str:
        name = self._variable.name
        if self.player is Reads.CONTINUOUS_ACTION:
            return (
                f"the loss {verb} convex in the continuous action '{name}' here, "
                "as it must be for every context and outcome"
            )
        return (
            f"the loss {verb} concave in the outcome '{name}' here, nor a piecewise "
            f"polynomial of one outcome with fixed breakpoints and degree at most {limits.DEGREE}"
        )


def _rises_above_a_chord(function: Node, player: Reads) -> bool:
    """Whether a function is above the midpoint of some random chord, and so is not convex.

    The two ends of a chord differ only in the variables of one `player`.
    """
    random = np.random.default_rng(0)
    variables = [v for v in nodes.variables(function) if v.kind is not Kind.TEXT]
    start = _random_points(variables, random)
    end = start | _random_points([v for v in variables if v.sort is player], random)
    middle = {v: (start[v] + end[v]) / 2 for v in variables}

    def enclose(points: dict[Variable, np.ndarray]) -> Interval:
        return Ranges({variable: (x, x) for variable, x in points.items()})(function)

    _, at_start = enclose(start)
    _, at_end = enclose(end)
    at_middle, _ = enclose(middle)
    # Terms may cancel, so rounding is measured against the largest that any of them can be.
    terms = (nodes.scaled(*term) for term in nodes.summands(function))
    sizes = np.abs(np.hstack([at_start, at_end, *(Ranges()(term) for term in terms)]))
    margin = ROUNDING * sizes[np.isfinite(sizes)].max(initial=0.0)
    with np.errstate(invalid="ignore"):
        return bool(np.any(at_middle > (at_start + at_end) / 2 + margin))


def _random_points(
    variables: list[Variable], random: np.random.Generator
) -> dict[Variable, np.ndarray]:
    """Return `CHORDS` random values of each variable, from its domain."""
    points = {}
    for variable in variables:
        if variable.values:
            points[variable] = random.choice(np.array(variable.values, float), CHORDS)
        elif np.isfinite([float(variable.low), float(variable.high)]).all():
            points[variable] = random.uniform(float(variable.low), float(variable.high), CHORDS)
        else:
            whole_numbers = random.integers(-10, 11, CHORDS)
            points[variable] = np.clip(whole_numbers, float(variable.low), float(variable.high))
    for places in simplices(variables):
        shares = random.dirichlet(np.ones(variables[places[0]].simplex_size), CHORDS)
        for place, share in zip(places, shares.T, strict=False):
            points[variables[place]] = share
    return points
