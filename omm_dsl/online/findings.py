"""What a certificate holds, as plain data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from omm_dsl.base.display import title


@dataclass(frozen=True)
class Track:
    """An average over one coordinate's own rounds.

    Attributes
    ----------
    name, index
        The statement, and the value of each of its indices.
    rounds
        The rounds in which its groups and its `when` held.
    mean
        The average of its expression over those rounds.
    """

    name: str
    index: dict[str, Any]
    rounds: int
    mean: float

    @property
    def title(self) -> str:
        """The name with its index values, such as `calibrated[winter, 0.3]`."""
        return title(self.name, self.index)


@dataclass(frozen=True)
class Entry(Track):
    """A `Track` of a `require` or a `loss`, with what was promised of it.

    Under a rule that has no bound, `bound`, `holds` and `used` are None.

    Attributes
    ----------
    bound, relation
        The promise: `mean <= bound`, `mean >= bound`, or for "==", `abs(mean) <= bound`.
    holds
        Whether it was kept.
    used
        The share of the bound's allowance that is spent. Above 1 the bound is broken.
    vacuous
        Whether no play could have broken it.
    left, right
        The means of a requirement's two sides, whose difference is `mean`. They are None for a
        `loss`, and where an older state lacks them.
    difference_low, difference_high
        An interval for the expected difference, averaged over these rounds. It has the confidence
        `1 - delta`, however the rounds depend on each other. It is None for a `loss`.
    """

    bound: float | None
    holds: bool | None
    relation: str
    used: float | None
    vacuous: bool
    left: float | None = None
    right: float | None = None
    difference_low: float | None = None
    difference_high: float | None = None


@dataclass(frozen=True)
class Window:
    """The stretch of time in which a statement did worst.

    Attributes
    ----------
    name, index
        The statement, and the coordinate that did so.
    first, last
        The rounds, counted in the order in which their outcomes came.
    excess
        The sum of its losses there, beyond the tolerance.
    bound, holds
        The promise on that sum, or None if the rule makes none; and whether none was broken.
    """

    name: str
    index: dict[str, Any]
    first: int
    last: int
    excess: float
    bound: float | None
    holds: bool

    @property
    def title(self) -> str:
        """The name with its index values."""
        return title(self.name, self.index)


@dataclass(frozen=True)
class Standing:
    """A statement in one group, with its other indices rolled up.

    `pooled` has the averages over all its rounds, and `furthest` is its coordinate that missed most
    clearly. An `==` over several coordinates has a `gap`: the average size of their differences.
    `state` is "met", "missed", or "chance" for a miss that chance can explain.
    """

    group: str
    pooled: Entry
    furthest: Entry
    gap: float | None
    state: str
    # For the sums over time: its coordinates, a row for each and a column for each side of an `==`.
    coordinates: list[list[int]]
    tolerance: float


@dataclass(frozen=True)
class Spell:
    """Rounds in which a statement did clearly worse than it allows, with their dates if known."""

    subject: str
    first: int
    last: int
    dates: tuple[datetime, datetime] | None
    difference: float
    rounds: int
    coordinates: list[int]
    sign: int
    tolerance: float


@dataclass(frozen=True)
class Recap:
    """What happened to one statement. `standings` has any `overall` one first, then the worst."""

    name: str
    text: str
    # The operands of a requirement, as written. A loss has none.
    sides: list[str]
    rolled_up: list[str]
    standings: list[Standing]
    has_overall: bool
    # The right side, if it is one constant for all the coordinates.
    level: float | None = None
    spell: Spell | None = None
    was_timed: bool = False
    is_throughout: bool = False


@dataclass(frozen=True)
class Story:
    """What a summary tells beyond the public fields. `diagnosis` is `check` on a conflict."""

    statements: list[Recap] = field(default_factory=list)
    premises: list[str] = field(default_factory=list)
    diagnosis: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """The fields of a `Certificate`, which explains them."""

    rounds: int
    rule: str
    backend: str
    delta: float
    guaranteed: bool
    holds: bool | None
    tracks: list[Track]
    # There may be a million, so they are made when they are first asked for.
    _results: Callable[[], list[Entry]]
    windows: list[Window] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unmet_rounds: int = 0
    passed_over: dict[str, int] = field(default_factory=dict)
    log_potential: float | None = None
    waiting: int = 0
    lost: int = 0
    ignored: int = 0
    first_round: int = 1
    alarm: int | None = None
    _story: Callable[[], Story] = Story

    @cached_property
    def story(self) -> Story:
        # A released pickle has none.
        return vars(self).get("_story", Story)()

    @cached_property
    def results(self) -> list[Entry]:
        """An `Entry` for each coordinate that had rounds, worst first."""
        return self._results()
