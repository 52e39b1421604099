"""The normal form of a spec, which is what the compiler gives to the engine.

`phi` is a vector of features of the action, and `psi` a vector of features of the outcome. Both
start with the constant 1. Every loss is bilinear in them:

    loss = sum of weight * coefficient(context) * phi[a] * psi[b]

So an expected loss depends on the players' mixed strategies only through the means of `phi` and
`psi`. `spaces.py` chooses the features. A *line* is one such loss, which a statement may repeat
for many groups: see `layout.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from scipy import sparse

from omm_dsl.compiler.elements import CheckedEstimate, Elements, Instance, Role
from omm_dsl.compiler.expressions.nodes import Node, Variable
from omm_dsl.compiler.expressions.ranges import Ranges
from omm_dsl.compiler.lowering.layout import Layout
from omm_dsl.compiler.lowering.spaces import ActionSpace, OutcomeSpace

Made = TypeVar("Made")


class ExploredFeature(NamedTuple):
    """A feature of the outcome that an objective explores by Thompson sampling."""

    # Its index in `psi`.
    feature: int
    # It is predicted as the estimate plus the offset.
    estimate: CheckedEstimate
    offset: float
    # Features with the same stream share their random draws.
    noise_stream: int
    # Whether it is the probability of one joint value of the finite outcomes.
    is_joint_value: bool


@dataclass(eq=False, kw_only=True)
class Form(Elements):
    """The compiler's whole output: a spec's elements, its coordinates, and its `subgames`.

    Most specs are one game. Their form is then itself a `Subgame`.
    """

    ranges: Ranges
    # The numbering of the losses or requirements, and that of the tracks.
    layout: Layout
    track_layout: Layout
    # A lower and an upper bound on each line's loss.
    line_low: np.ndarray
    line_high: np.ndarray
    subgames: list[Subgame] = field(default_factory=list, repr=False)
    _made: dict[object, Any] = field(default_factory=dict, init=False)

    def cached(self, make: Callable[[Self], Made]) -> Made:
        """Return `make(self)`, cached. Learners share the result, so nobody may modify it."""
        if make not in self._made:
            self._made[make] = make(self)
        return self._made[make]

    @property
    def is_randomised(self) -> bool:
        """Whether some action is drawn at random from a mixed strategy."""
        return any(
            each.actions.finite_count or each.actions.has_responses for each in self.subgames
        )

    @property
    def smooth(self) -> Variable | None:
        """The outcome that is declared `smooth`, if a subgame relies on that."""
        return next((g.outcomes.scalar for g in self.subgames if g.outcomes.is_smooth), None)

    @property
    def has_preference(self) -> bool:
        """Whether the spec has a `prefer` or an objective."""
        return self.subgames[0].preference >= 0

    @cached_property
    def shift_range(self) -> tuple[float, float]:
        """Bounds on a round's shift, which is the level that its losses are measured from.

        The shift is 0 for requirements. For losses it is the value of the round's game.
        """
        if Role.LOSS not in self.roles:
            return 0.0, 0.0
        return float(self.line_low.min()), float(self.line_high.max())

    @cached_property
    def line_range(self) -> np.ndarray:
        """`B` in the theory: for each line, a bound on `abs(loss - shift)`, or 1 if that is 0."""
        least, most = self.shift_range
        sizes = np.maximum(self.line_high - least, most - self.line_low)
        return np.where(sizes > 1e-30, sizes, 1.0)

    @cached_property
    def magnitude(self) -> float:
        """`C` in the theory: a bound on the absolute value of every coordinate's loss."""
        return float(self.line_size.max(initial=0.0)) or 1.0

    @cached_property
    def line_size(self) -> np.ndarray:
        """For each line, a bound on the absolute value of its loss."""
        return np.maximum(self.line_high, -self.line_low)


@dataclass(eq=False, kw_only=True)
class Subgame(Form):
    """A game of some actions, with the outcomes and losses that concern them, as flat arrays.

    The losses are stored in three sparse layers, so that lines can share their terms:

        pair[p] = phi[pair_action[p]] * psi[pair_outcome[p]]
        part[k] = the sum, over the entries e of part k, of weight * coefficient * pair
        losses  = links @ part
    """

    # The number of each of its lines in the whole spec's layout.
    lines_in_spec: np.ndarray
    actions: ActionSpace
    outcomes: OutcomeSpace
    # The coefficients, as expressions of the context. The first is the constant 1.
    coefficients: list[Node]
    # For each pair: its index in `phi`, and its index in `psi`.
    pair_action: np.ndarray
    pair_outcome: np.ndarray
    # For each entry: the index of its pair, the index of its coefficient, and its weight.
    entry_pair: np.ndarray
    entry_coefficient: np.ndarray
    entry_weight: np.ndarray
    # Part k has the entries from `part_start[k]` up to `part_start[k + 1]`.
    part_start: np.ndarray
    # For each part, the absolute value of its largest term, which scales its rounding error.
    part_term_size: np.ndarray
    # The part that `prefer` or the objective keeps small, or -1.
    preference: int
    # For each `mean(x)` in a `respond` statement, the part that equals `x`.
    means: dict[Node, int]
    # The weight of each part in each line, as a matrix of lines by parts.
    links: sparse.csr_array
    # For each line, the part that equals its gate: 1 if the line counts, and else 0.
    line_gate: np.ndarray
    # For each line, the index of a feature in `phi` that is 0 at the actions that fail its gate.
    # Only specs with responses have such features. Otherwise it is 0, the index of the constant.
    line_gate_feature: np.ndarray
    # For each gate, the joint finite actions that can pass it.
    supports: dict[Node, list[int]]
    # `phi` at the responses' `start`, as expressions of the context. See `starts.py`.
    start: list[Node] = field(default_factory=list)
    # For an objective: the predicted `psi`, likewise, and the features to explore.
    predicted: list[Node] = field(default_factory=list)
    explored: list[ExploredFeature] = field(default_factory=list)
    # Whether this subgame is the whole spec.
    is_whole_spec: bool = True

    def __post_init__(self) -> None:
        self.subgames = [self]

    def support(self, instance: Instance) -> list[int]:
        """Return the numbers of the joint finite actions that can pass an instance's gate."""
        return self.supports[instance.gate]

    @cached_property
    def line_term_size(self) -> np.ndarray:
        """For each line, the size of its terms before they cancel, which scales its rounding."""
        return np.maximum(abs(self.links) @ self.part_term_size, self.line_size)

    @cached_property
    def entry_part(self) -> np.ndarray:
        """For each entry, the number of its part."""
        return np.repeat(np.arange(len(self.part_start) - 1), np.diff(self.part_start))

    def part_pairs(self, coefficients: np.ndarray) -> sparse.csr_array:
        """Return the matrix of parts by pairs, given the values of a context's `coefficients`."""
        weights = self.entry_weight * np.nan_to_num(coefficients)[self.entry_coefficient]
        shape = (len(self.part_start) - 1, len(self.pair_action))
        return sparse.csr_array((weights, (self.entry_part, self.entry_pair)), shape=shape)


def offsets(lengths: Iterable[int]) -> np.ndarray:
    """Return the start of each of some consecutive slices, and then the end of the last."""
    return np.cumsum([0, *lengths], dtype=np.int64)
