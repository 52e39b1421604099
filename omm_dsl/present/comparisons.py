"""Prepares comparisons to be shown: turned to the learner's side, in the data's units, and sorted.

A *case* is a statement's result in one group, at one value of the indices that are judged apart. A
case may *pool* several coordinates, its *parts*. `online/verdicts.py` makes both.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from omm_dsl.base.display import number
from omm_dsl.online.facts import VERDICTS, Entry, Facts, GroupResult, Track

_FLIPPED = {"<=": ">=", ">=": "<=", "==": "=="}


def shown_mean(track: Track) -> float:
    """Return a track's mean, or for a squared error the root of the mean."""
    return _root(track.mean) if track.is_square else track.mean


def _root(square: float) -> float:
    return math.sqrt(max(square, 0.0))


class OrientedEntry(NamedTuple):
    """An entry with the learner's side first, so that it asks for `observed relation target`.

    If `is_root`, the entry compares mean squares, and `observed` and `target` are their roots. An
    entry without two sides, such as a loss, has its mean as `observed` and a `target` of 0.
    """

    entry: Entry
    observed: float
    relation: str
    target: float
    is_root: bool = False

    @classmethod
    def of(cls, entry: Entry) -> OrientedEntry:
        if entry.left is None or entry.right is None:
            return cls(entry, entry.mean, entry.relation, 0.0)
        if entry.is_reversed:
            observed = entry.right
            relation = _FLIPPED[entry.relation]
            target = entry.left
        else:
            observed = entry.left
            relation = entry.relation
            target = entry.right
        if entry.is_square:
            return cls(entry, _root(observed), relation, _root(target), is_root=True)
        return cls(entry, observed, relation, target)

    @property
    def gap(self) -> float | None:
        """For a pooled `==`, the average size of its parts' differences. Otherwise None."""
        return self.entry.gap if isinstance(self.entry, GroupResult) else None

    @property
    def difference(self) -> float:
        difference = self.observed - self.target
        # Sides that are equal can differ by the rounding of their sums.
        return 0.0 if abs(difference) < 1e-11 * abs(self.target) else difference

    @property
    def is_ahead(self) -> bool:
        """Whether the learner's side is strictly the better one."""
        return self.difference < 0 if self.relation == "<=" else self.difference > 0

    @property
    def direction(self) -> str:
        """The words "too high" or "too low", or "off both ways" if a pool's parts mostly cancel."""
        if self.gap is not None and abs(self.entry.mean) < self.gap / 2:
            return "off both ways"
        return "too high" if self.difference > 0 else "too low"

    @property
    def noise(self) -> float | None:
        """How far noise can move the difference, or None if the noise fills the whole range."""
        if not self.entry.noise < self.entry.range:
            return None
        if self.is_root and self.observed + self.target > 0:
            # a - b = (a^2 - b^2) / (a + b)
            return self.entry.noise / (self.observed + self.target)
        return self.entry.noise

    @property
    def bound(self) -> float | None:
        """The largest difference that the bound allows, or None if the bound rules nothing out."""
        entry = self.entry
        if entry.bound is None or entry.vacuous:
            return None
        if abs(entry.bound) - entry.tolerance >= entry.range:
            return None
        return self.in_shown_units(abs(entry.bound))

    @property
    def is_past_bound(self) -> bool:
        """Whether the entry's own average broke its bound.

        A pool fails to hold if any of its parts does, so its average may still be inside.
        """
        entry = self.entry
        if entry.holds is not False:
            return False
        return not isinstance(entry, GroupResult) or entry.is_past_bound

    @property
    def tolerance(self) -> float:
        return self.in_shown_units(self.entry.tolerance)

    def in_shown_units(self, allowance: float) -> float:
        """Convert an allowance on the difference of two means into one on `difference`.

        The two differ only if roots are shown.
        """
        if not (self.is_root and allowance):
            return allowance
        sign = -1 if self.relation == ">=" else 1
        return abs(_root(self.target**2 + sign * allowance) - self.target)

    def allowed_range(self, allowance: float) -> tuple[float, float]:
        """Return the least and the most that `observed` may be, if it may miss by `allowance`."""
        low = -math.inf if self.relation == "<=" else self.target - allowance
        high = math.inf if self.relation == ">=" else self.target + allowance
        return low, high

    def format(self, value: float) -> str:
        """Write a number with enough digits to show this entry's difference, and any excess."""
        entry = self.entry
        if entry.verdict is None:
            return number(value, abs(entry.bound or entry.mean) / 10)
        size = max(abs(self.observed), abs(self.target))
        # The smaller the unit, the more decimals are written.
        units = [size / 10, 10 * abs(self.difference)]
        if entry.verdict != "met":
            units.append(10 * self.in_shown_units(entry.excess))
        unit = min(filter(None, units), default=1.0)
        if entry.verdict == "met":
            # More digits than these would show only noise.
            unit = max(unit, min((self.noise or size) / 100, size / 10))
        return number(value, unit)

    def format_signed(self, value: float) -> str:
        return f"+{self.format(value)}" if value > 0 else self.format(value)


def cases_of(facts: Facts, name: str) -> list[GroupResult]:
    """Return a statement's cases in every group: the worst first, and those of few rounds last."""
    standing = Standing.of(facts, name)
    return standing.judged + standing.small


def _rank(case: GroupResult) -> tuple[bool, int, bool, float]:
    """Return a key that sorts cases from best to worst, with those of few rounds before the rest.

    At the same verdict, a case that has it as a whole is worse than one that has it in a part.
    """
    entry = representative(case)
    verdict = VERDICTS.index(entry.verdict or "met")
    return not entry.is_small, verdict, entry is not case.part, entry.excess


def without_part(case: GroupResult) -> GroupResult:
    """Return the case as a whole pool, with the verdict on its averages and not on a worse part."""
    if not case.part:
        return case
    return replace(case, verdict=case.pooled_verdict or case.verdict, part=None)


def representative(case: GroupResult) -> Entry:
    """Return the entry to show for a case: a worse part with enough rounds, or else the pool."""
    pool = without_part(case)
    if case.part and not case.part.is_small and case.part.verdict != pool.verdict:
        return case.part
    return pool


class Standing(NamedTuple):
    """All the cases of the statement `name`, worst first.

    Those with enough rounds to be judged are in `judged`, and the others in `small`.
    """

    name: str
    judged: list[GroupResult]
    small: list[GroupResult]

    @classmethod
    def of(cls, facts: Facts, name: str) -> Standing:
        if name not in facts.memo:
            groups = facts.by_group.get(name, [])
            cases = [case for group in groups for case in group.cases or [group]]
            cases.sort(key=_rank, reverse=True)
            judged = [case for case in cases if not representative(case).is_small]
            facts.memo[name] = cls(name, judged, cases[len(judged) :])
        return facts.memo[name]

    @property
    def cases(self) -> list[GroupResult]:
        """The judged cases, or the small cases if none could be judged."""
        return self.judged or self.small

    @property
    def worst(self) -> Entry:
        return representative(self.cases[0])

    @property
    def outside(self) -> list[GroupResult]:
        """The judged cases that are outside their tolerance, whether missed or within noise."""
        return [case for case in self.judged if representative(case).verdict != "met"]

    @property
    def verdict(self) -> str:
        """The verdict on the worst case, or "" if no case can be judged."""
        return str(self.worst.verdict) if self.judged else ""

    @property
    def noun(self) -> str:
        """The word for a case in a sentence: "group" if only groups tell the cases apart."""
        return "case" if any(case.case for case in self.cases) else "group"
