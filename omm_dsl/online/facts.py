"""The facts that a certificate states, as plain data. `present/` turns them into words.

A field with `repr=False` serves only `present/`, and is left out of JSON and frames. Users' pickles
hold these classes and their fields by name, so a new field needs a plain default.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, Literal, NamedTuple

from omm_dsl.analysis.check import Check
from omm_dsl.base.display import title
from omm_dsl.engine.rules.rule import Caveats
from omm_dsl.language import tree
from omm_dsl.online.arrivals import Suspect
from omm_dsl.online.sample import Spread
from omm_dsl.online.smoothness import Crowding

Verdict = Literal["met", "unclear", "missed"]
# From best to worst.
VERDICTS: tuple[Verdict, ...] = ("met", "unclear", "missed")
# An average of fewer rounds is too small to judge. Without a backlog, a bound starts to say
# something at about this number.
ENOUGH_ROUNDS = 50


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
    # Whether it averages squared errors in the data's units, which are shown by their roots.
    is_square: bool = field(default=False, repr=False, kw_only=True)

    @property
    def title(self) -> str:
        """The name with its index values, such as `calibrated[winter, 0.3]`."""
        return title(self.name, self.index)


@dataclass(frozen=True)
class Entry(Track):
    """A `Track` of a `require`, a `loss` or a comparing `track`, with what was promised of it.

    Where nothing was promised, `bound`, `holds` and `used` are None.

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
        The means of a comparison's two sides, whose difference is `mean`. They are None for a
        `loss`, and where an older state lacks them.
    difference_low, difference_high
        An interval for the expected difference, averaged over these rounds. For a requirement it
        has the confidence `1 - delta`, however the rounds depend on each other and however late
        their outcomes come. It is None for a `loss`.
    tolerance, verdict
        The statement's `within`. The verdict is "met" if `mean` is within it, "missed" if it is
        outside by more than noise explains or its bound is broken, and otherwise "unclear". It is
        None for a `loss`.
    price
        With an objective, about how much of it one more unit of tolerance would buy, as cvxpy's
        `dual_value` does. For an `==` it is negative where the left side is held up.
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
    tolerance: float = 0.0
    verdict: Verdict | None = None
    price: float | None = None
    # The most plays that waited on the coordinate at once.
    backlog: int = field(default=1, repr=False)
    # Whether the learner's side, which depends on the action, is written on the right.
    is_reversed: bool = field(default=False, repr=False)
    # Whether the other side is a constant.
    has_level: bool = field(default=False, repr=False)
    # For a forecast, the action's name: the learner's side is that action alone, and the other
    # side reads an outcome.
    forecast_action: str = field(default="", repr=False)
    # Whether the sides are the learner's score and a rival's.
    has_rival: bool = field(default=False, repr=False)
    # Whether the comparison or its `when` reads an outcome.
    reads_outcome: bool = field(default=True, repr=False)
    # The most that one round's difference can be in size.
    range: float = field(default=math.inf, repr=False)

    @property
    def is_small(self) -> bool:
        """Whether the entry has too few rounds to be judged. A missed entry always has enough."""
        return self.rounds < ENOUGH_ROUNDS and self.verdict != "missed"

    @property
    def noise(self) -> float:
        """How far noise alone can move the mean: half the width of the interval."""
        return 0.0 if self.difference_high is None else self.difference_high - self.mean

    @property
    def excess(self) -> float:
        """By how much the mean is outside the tolerance. It is negative inside."""
        size = {"<=": self.mean, ">=": -self.mean, "==": abs(self.mean)}[self.relation]
        return size - self.tolerance


@dataclass(frozen=True)
class GroupResult(Entry):
    """A comparison in one group, pooled over the values of the action that its `when` picks.

    The coordinates that are pooled are the pool's parts. Other indices, such as a region or a level
    of coverage, are never pooled. Each of their values makes a case, and the group's result is its
    worst case.

    Attributes
    ----------
    group
        The group's name.
    gap, gap_noise
        For a pooled `==`, the average size of its parts' differences, by which it is judged; and
        how far noise alone can move that.
    part
        A part whose verdict is worse than the pool's, if there is one. It decides the verdict.
    coordinates
        The numbers of the parts.
    """

    group: str = ""
    gap: float | None = None
    gap_noise: float = 0.0
    part: Entry | None = None
    coordinates: tuple[int, ...] = ()
    # The group's cases, worst first, if it has more than one.
    cases: tuple[GroupResult, ...] = field(default=(), repr=False)
    # The values of the indices that tell this case from the group's others.
    case: tuple[Any, ...] = field(default=(), repr=False)
    # Where a `part` decides, the verdict on the pool alone.
    pooled_verdict: Verdict | None = field(default=None, repr=False)
    # Whether its group is that of all rounds.
    is_overall: bool = field(default=False, repr=False)
    # The number of rivals, if they share their rounds and this result's rival scored best.
    best_of: int = field(default=1, repr=False)

    @property
    def is_past_bound(self) -> bool:
        """Whether the pool's own average broke its bound, whatever its parts did."""
        return self.bound is not None and self.excess + self.tolerance > abs(self.bound)

    @property
    def noise(self) -> float:
        return super().noise if self.gap is None else self.gap_noise

    @property
    def excess(self) -> float:
        return super().excess if self.gap is None else self.gap - self.tolerance

    @property
    def deciding(self) -> Entry:
        """The entry whose numbers give the verdict."""
        return self.part or self


class Stretch(NamedTuple):
    """The rounds `first` to `last`, counted as their outcomes came, with the dates of both ends."""

    first: int
    last: int
    dates: tuple[datetime, datetime] | None


@dataclass(frozen=True)
class Window:
    """The stretch of time in which a statement did worst.

    Attributes
    ----------
    name, index
        The statement, and the coordinate that did so.
    first, last
        The rounds, counted in the order in which their outcomes came, or in which they were
        issued if a learner's requirements read no outcome. An audit counts a lost play when it is
        lost, if some requirement reads no outcome.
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
    coordinate: int = field(default=0, repr=False)
    # If the sum is more than noise would give in any stretch: the rounds that stand out most.
    peak: Stretch | None = field(default=None, repr=False, compare=False)
    dates: tuple[datetime, datetime] | None = field(default=None, repr=False, compare=False)

    @property
    def title(self) -> str:
        """The name with its index values."""
        return title(self.name, self.index)

    @property
    def stretch(self) -> Stretch:
        """The rounds to show: the part that stands out, if one does."""
        return self.peak or Stretch(self.first, self.last, self.dates)


class Cap(NamedTuple):
    """A `total` that an action's `where` reads.

    `used` is its value, and `limit` is its cap if that is a constant. It `restarts` if it begins
    again in each period.
    """

    total: str
    used: float
    limit: float | None
    restarts: bool


class Extremes(NamedTuple):
    """An action that is a threshold on an outcome, and was mostly played at an end of its domain.

    The ends are `low` and `high`, and `share` is the share of the rounds at either.
    """

    action: str
    low: float
    high: float
    share: float


class Silence(NamedTuple):
    """A requirement whose `when` has stopped holding.

    `last` is the last round in which it held, or 0 if it never did. `reads_action` is whether the
    `when` depends on the action.
    """

    name: str
    last: int
    reads_action: bool


@dataclass(frozen=True)
class Circumstances:
    """Everything else about a run that bears on the verdicts and the guarantee."""

    caveats: Caveats = Caveats()
    # The plays issued since the spec took effect.
    issued: int = 0
    has_responses: bool = False
    # The rounds whose search for responses ran out of steps.
    exhausted: int = 0
    # The rounds in which no backend's strategy passed verification.
    unverified: int = 0
    # The outcome that is declared `smooth`, and where the data contradict that.
    smooth: str | None = None
    crowding: Crowding | None = None
    # An action that the lost plays share, which suggests that being lost depends on the action.
    suspect: Suspect | None = None
    # Whether a learner lost plays under a `seen when` that lets only some actions' plays be lost.
    # That may bias the averages, and voids the guarantee. Pickles hold this field's name.
    lost_in_sight: bool = False
    # The same for an audit, whose alarm may then be false.
    is_audit_biased: bool = False
    # Whether plays wait under a `seen when`, while plays with nothing to observe settle at once.
    waits_unevenly: bool = False
    # Where the batch column first repeated a key or ran backwards, as the schedule has saved it.
    batch_disorder: str | None = None
    # The rounds in the objective's mean. They are fewer than all if it was stated later.
    objective_rounds: int = 0
    # Under an objective, the rounds in which no safe action kept every known limit.
    past_limit: int = 0
    # The rounds to which no statement applied.
    idle: int = 0
    # The rounds in which the favourite was not played.
    overruled: int = 0
    silences: list[Silence] = field(default_factory=list)
    # The groups that the spec names, and that have had no round.
    empty_groups: list[str] = field(default_factory=list)
    # For each track, the rounds in which it had no value.
    undefined: dict[str, int] = field(default_factory=dict)
    # For each emit, the rounds in which it was infinite, and out of how many.
    infinite: dict[str, tuple[int, int]] = field(default_factory=dict)
    # In an audit of losses, the value that they are held against.
    level: float | None = None
    # In an audit, the rows whose action was off its grid.
    rounded: int = 0
    # The rounds that a wrapper played anew, because they matched no prediction that it had served.
    unserved: int = 0
    alarm_date: datetime | None = None
    caps: tuple[Cap, ...] = ()
    extremes: tuple[Extremes, ...] = ()
    # The widths of the intervals that a run gave, from its sample of rounds.
    widths: tuple[Spread, ...] = ()
    # Only pickles of earlier releases fill these two, with finished sentences. A fault voids the
    # guarantee, and a remark does not.
    faults: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False, repr=False)
class Facts:
    """The fields of a `Certificate`, which explains them."""

    rounds: int
    rule: str
    backend: str
    delta: float
    guaranteed: bool
    holds: bool | None
    windows: list[Window] = field(default_factory=list)
    unmet_rounds: int = 0
    passed_over: dict[str, int] = field(default_factory=dict)
    log_potential: float | None = None
    waiting: int = 0
    lost: int = 0
    ignored: int = 0
    first_round: int = 1
    alarm: int | None = None
    objective: float | None = None
    # The spec as it was written, for its captions and formulas.
    statements: tuple[tree.Statement, ...] = field(default=(), repr=False)
    # Pickles hold this field's name. Read it as `circumstances`.
    seen: Circumstances = field(default=Circumstances(), repr=False)
    # There may be a million entries, so each property below is made when it is first asked for.
    makers: Mapping[str, Callable[[], Any]] = field(default_factory=dict, repr=False)

    @property
    def circumstances(self) -> Circumstances:
        # No docstring, since it serves only `present/` and stays out of the reference.
        return self.seen

    @cached_property
    def results(self) -> list[Entry]:
        """An `Entry` for each coordinate with rounds, nearest its bound first. An `==` has one."""
        return self.makers["results"]()

    @cached_property
    def tracks(self) -> list[Track]:
        """A `Track` for each of a `track`'s coordinates. One that compares means is an `Entry`."""
        return self.makers["tracks"]()

    @cached_property
    def by_group(self) -> dict[str, list[GroupResult]]:
        """For each requirement and comparing track that had rounds, its groups, worst first."""
        return self.makers["by_group"]()

    @cached_property
    def conflict(self) -> Check | None:
        """The result of `check`, if the run shows signs of a conflict and `check` confirms it."""
        return self.makers["conflict"]()

    @cached_property
    def memo(self) -> dict[str, Any]:
        # A cache in which `present/` keeps each statement's sorted cases, by the statement's name.
        return {}

    def __getstate__(self) -> dict[str, Any]:
        made = {name: getattr(self, name) for name in self.makers}
        return vars(self) | made | {"makers": {}, "memo": {}}
