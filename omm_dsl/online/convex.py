"""Corrects the entries of requirements that are convex functions of means, such as a `norm`.

In each round the learner replaces such a function by a linear one, whose slopes are called a
*point*, and the accounts sum those linear losses. The function of the means, times the rounds, is
that sum plus the points' *regret*. See "Convex functions of means" in docs/theory.md.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from omm_dsl.online.facts import Entry, GroupResult
from omm_dsl.online.session import Session
from omm_dsl.online.verdicts import severity

EntryType = TypeVar("EntryType", bound=Entry)
# The share of its range by which rounding can take a function past a level that it meets exactly.
ROUNDING = 1e-12


def add_regrets(session: Session, sums: np.ndarray) -> None:
    """Add the points' regret to the means and sides in some `SUMS`, in place.

    They are then the values of the functions as the spec has written them.
    """
    rule = session.rule
    coordinates = sums["coordinate"]
    lines = rule.line_of[coordinates]
    signs = session.form.layout.signs_and_tolerances[0, lines]
    on_left = rule.points.regrets(coordinates, on_right=False) / sums["rounds"]
    on_right = rule.points.regrets(coordinates, on_right=True) / sums["rounds"]
    sums["left"] += signs * on_left
    sums["right"] -= signs * on_right
    sums["mean"] += signs * (on_left + on_right)
    is_rounding = abs(sums["mean"]) < ROUNDING * rule.ranges[lines]
    sums["mean"][is_rounding & np.isin(coordinates, rule.points.coordinates)] = 0.0


class NoiseWidener:
    """Widens the intervals of convex requirements' entries by their points' present regret.

    A norm of noisy means is positive even if each round's expected loss is 0. Without the wider
    interval, noise alone could make such a requirement count as missed.
    """

    def __init__(self, session: Session) -> None:
        rule = session.rule
        active = np.flatnonzero(rule.state.accounts["rounds"])
        convex = np.intersect1d(active, rule.points.coordinates)
        regrets = np.maximum(rule.points.regrets(convex), 0.0)
        self._regrets = dict(zip(convex.tolist(), regrets.tolist(), strict=True))
        self._groups = session.groups
        self._layout = session.form.layout

    @cached_property
    def _regrets_by_title(self) -> dict[str, float]:
        return {self._groups.title(self._layout, j): regret for j, regret in self._regrets.items()}

    def entries(self, entries: list[Entry]) -> list[Entry]:
        """Return the entries of single coordinates, widened."""
        return list(map(self._entry, entries)) if self._regrets else entries

    def by_group(self, results: dict[str, list[GroupResult]]) -> dict[str, list[GroupResult]]:
        """Return each requirement's results by group, widened and sorted again, worst first."""
        if not self._regrets:
            return results
        return {
            name: sorted(map(self._group_result, groups), key=severity, reverse=True)
            for name, groups in results.items()
        }

    def _entry(self, entry: Entry) -> Entry:
        return _widened(entry, self._regrets_by_title.get(entry.title, 0.0))

    def _group_result(self, result: GroupResult) -> GroupResult:
        if result.cases:
            cases = sorted(map(self._group_result, result.cases), key=severity, reverse=True)
            return replace(cases[0], cases=tuple(cases))
        regret = sum(self._regrets.get(j, 0.0) for j in result.coordinates)
        pool = _widened(replace(result, verdict=result.pooled_verdict or result.verdict), regret)
        if result.part is None:
            return pool
        part = self._entry(result.part)
        return replace(pool, part=part, verdict=part.verdict, pooled_verdict=pool.verdict)


def _widened(entry: EntryType, regret: float) -> EntryType:
    """Return the entry with `regret / rounds` more noise, which can make a miss "unclear"."""
    if not regret:
        return entry
    noise = entry.noise + regret / entry.rounds
    entry = replace(entry, difference_low=entry.mean - noise, difference_high=entry.mean + noise)
    is_explained = entry.excess <= noise and entry.holds is not False
    if entry.verdict == "missed" and is_explained:
        return replace(entry, verdict="unclear")
    return entry
