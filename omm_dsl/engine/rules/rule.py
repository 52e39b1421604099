"""The base class of the weight rules, and the records that a rule hands to the other packages.

A *coordinate* is one of the losses that the learner keeps small. A *line* is a coordinate apart
from its groups: the coordinates of a line differ only in their groups, and share their constants.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.base.options import Options
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.linearisation import Points
from omm_dsl.errors import OmmError
from omm_dsl.kernel.arrays import PLAY, SOLUTION, LearnerState, RuleFunctions
from omm_dsl.kernel.jit import Packed, link

Arrays = dict[str, np.ndarray]


class TotalBound(NamedTuple):
    """A rule's bound on some coordinates' total losses: `total <= base + slack`.

    Under the built-in rules, `base` is the sum of the rounds' shifts, which is 0 for requirements.
    Under `fixed`, each shift is multiplied by the open coordinates' share of the weight.
    """

    base: np.ndarray
    slack: np.ndarray


@dataclass(frozen=True)
class Caveats:
    """The facts about a rule that void or qualify its bounds. `present/wording.py` words them.

    Attributes
    ----------
    late_plays
        The plays that were issued before outcomes were known that the rule needed first.
    passed_horizon
        The number of rounds that the rule was set for, if more than that were settled.
    is_unproved
        Whether no bound is proved for the rule, as for any that a user writes.
    was_rescaled
        Whether the potential grew so large that the wealth was rescaled.
    restarted_after
        The round after which opening an older state restarted the weights, or 0.
    """

    late_plays: int = 0
    passed_horizon: int | None = None
    is_unproved: bool = False
    was_rescaled: bool = False
    restarted_after: int = 0

    @property
    def voids_guarantee(self) -> bool:
        return self.late_plays > 0 or self.passed_horizon is not None or self.is_unproved


@dataclass
class Saved:
    """One component of a saved state.

    `fields` are written as JSON. The arrays in `by_coordinate` have a row for each coordinate, and
    those in `arrays` may have any shape.
    """

    fields: dict[str, Any] = field(default_factory=dict)
    by_coordinate: Arrays = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)


class WeightRule(ABC):
    """A weight rule. It turns the coordinates' past losses into weights, and bounds their totals.

    Until `start` is called, a rule has no arrays, which is enough for `check` and `explain`.

    Attributes
    ----------
    state, totals
        The arrays that the rule shares with the engine, and their record of the learner's counters.
    line_of
        The number of each coordinate's line.
    points
        The points at which convex functions of means are linearized. They are unrelated to the
        points of a search among responses, which are actions.
    compiled, packed
        The compiled functions that the loop calls, and the rule's arrays on which they work.
    """

    name: str
    compiled: RuleFunctions
    packed: Packed[Any]
    # Whether docs/theory.md proves a bound for it. If not, it need not have `planned_slack`.
    is_proved = True
    # Whether the rule can give room: an amount that a preferred move may lose and still be safe.
    allows_favourite = False
    # Whether the rule gives room under this spec.
    gives_room = False
    # Whether the weights can move as soon as a play is issued, if no requirement reads an outcome.
    can_score_at_issue = False
    # Whether the rule must be told the number of rounds and the size of a batch beforehand.
    plans_ahead = False
    # Whether the loop must stop in every round, for `before_play` and `after_settling`.
    is_in_python = False

    def __init__(self, form: Form, options: Options) -> None:
        self.form = form
        self.options = options

    def start(self, state: LearnerState) -> None:
        """Attach the rule to a `state`. A subclass also sets the first weights and calls `link`."""
        self.state = state
        self.totals = state.totals[0]
        self.line_of = self.form.layout.line_numbers
        self.points = Points(self.form)

    def link(self, arrays: tuple[Any, ...], **entries: Any) -> None:
        """Set `packed` from the rule's `arrays`, and `compiled` from its kernel functions.

        The keys of `entries` are fields of `RuleFunctions`: "learn", and optionally "on_wait" and
        "set_room".
        """
        self.packed = Packed(arrays)
        state = Packed(self.state)
        play = np.zeros(1, PLAY)[0]
        solution = np.zeros(1, SOLUTION)[0]
        # Each function is compiled for the types of these sample arguments.
        examples = {"learn": (play, 0), "on_wait": (play, 0), "set_room": (solution,)}
        linked = {
            name: link(function, self.packed, state, *examples[name])
            for name, function in entries.items()
        }
        self.compiled = RuleFunctions(**linked)

    @abstractmethod
    def total_bound(self, coordinates: np.ndarray) -> TotalBound | None:
        """Return the bound on some coordinates' total losses, or None if the rule has no bound."""

    @property
    def has_bounds(self) -> bool:
        return self.total_bound(np.zeros(0, int)) is not None

    def total_losses(self) -> np.ndarray:
        """Return each coordinate's total loss.

        For a convex function of means, that is the number of rounds times the function's value.
        """
        return self.state.accounts["total"] + self.points.regrets(np.arange(len(self.line_of)))

    def bounds_and_shares_used(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the bound on each coordinate's total loss, and the share of its slack used.

        A share above 1 means a broken bound. Under a rule that has no bounds, the bound is NaN, and
        the average loss takes the place of the share, so that coordinates can still be ranked.
        """
        totals = self.state.accounts["total"][coordinates] + self.points.regrets(coordinates)
        rounds = self.state.accounts["rounds"][coordinates]
        bound = self.total_bound(coordinates)
        if bound is None:
            return np.full(len(coordinates), np.nan), totals / np.maximum(rounds, 1)
        # Sums of floats are not exact, and a bound can be tight: allow for their rounding.
        rounding = 1e-9 * self.form.line_range[self.line_of[coordinates]] * np.maximum(rounds, 1)
        slack = bound.slack + self.points.bounds(coordinates)
        return bound.base + slack, (totals - bound.base) / (slack + rounding)

    def backlogs(self, coordinates: np.ndarray) -> np.ndarray:
        """Return an upper bound on each coordinate's backlog, which is at least 1.

        That is the most plays that had waited on the coordinate at once, by its last settlement.
        """
        return np.full(len(coordinates), max(int(self.totals["backlog"]), 1))

    def most_waiting(self) -> np.ndarray:
        """Return for every coordinate a bound on the plays that ever waited on it at once."""
        return self.backlogs(np.arange(len(self.line_of)))

    def window_bounds(self, coordinates: np.ndarray) -> np.ndarray | None:
        """Return the bound on the summed loss in each coordinate's worst window, or None."""
        return None

    @property
    def ranges(self) -> np.ndarray:
        """For each line, `B`: a bound on the size of a round's loss less the round's shift."""
        return self.form.line_range

    @property
    def squares_cover_every_round(self) -> bool:
        """Whether the accounts' `squares` sum the square of every round's loss.

        They do not if they square whole batches, or if they have been restarted.
        """
        return True

    def planned_slack(self, rounds: int) -> np.ndarray:
        """Return for each line the most slack that its bound can have after so many `rounds`.

        `check` and `explain` print this. Every rule that `is_proved` must override it.
        """
        raise OmmError("This weight rule has no proved bound. Use 'anytime' or 'fixed' here.")

    def caveats(self) -> Caveats:
        """Return whatever about the rule voids or qualifies its bounds, as things stand."""
        return Caveats(is_unproved=not self.is_proved)

    @property
    def log_potential(self) -> float | None:
        """The logarithm of the potential, or None if no proof keeps that small."""
        if not self.is_proved:
            return None
        return math.log(self.totals.potential) + float(self.totals.log_scale)

    @property
    def log_ceiling(self) -> float | None:
        """The logarithm of the ceiling that the bounds rest on, or None if the rule has none."""
        return None

    @property
    def can_settle_at_once(self) -> bool:
        """Whether the next round may be issued and settled in one event, and so never wait."""
        return not self.totals.waiting

    def reserve_stakes(self, plays: int) -> None:  # noqa: B027
        """Allocate whatever the rule must store for so many more waiting `plays`."""

    def before_play(self) -> None:  # noqa: B027
        """Set the weights for the next play. Only a rule in Python needs this."""

    def after_settling(self) -> None:  # noqa: B027
        """Learn from the play that has just been settled. Only a rule in Python needs this."""

    @abstractmethod
    def capture(self, plays: np.ndarray) -> Saved:
        """Return the rule's state for saving, with whatever it holds for these waiting `plays`."""

    @abstractmethod
    def restore(self, saved: Saved, plays: np.ndarray) -> None:
        """Load a state that `capture` returned. Raise ValueError if its contents are impossible.

        If there is a `saved.arrays["coordinates"]`, it has been renumbered for the present layout.
        """


def restore_array(
    target: np.ndarray, source: np.ndarray, name: str, least: float = -math.inf
) -> None:
    """Copy a saved array into `target`, or raise a ValueError that calls the array `name`.

    Compiled code trusts its arrays, so the shape and the type must fit, and every value must be
    finite and at least `least`.
    """
    if source.shape != target.shape or not np.can_cast(source.dtype, target.dtype):
        raise ValueError(f"its {name} do not fit its spec")
    if not (np.isfinite(source) & (source >= least)).all():
        raise ValueError(f"its {name} hold an impossible value")
    target[...] = source
