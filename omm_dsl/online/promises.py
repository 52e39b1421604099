"""Hold each coordinate's account against its bound, on arrays, and only then make entries."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from omm_dsl.engine.groups import SeenGroups
from omm_dsl.engine.rules.rule import Rule
from omm_dsl.online.findings import Entry, Window


class Promises:
    """The coordinates that have had rounds, as they stand now. Later rounds do not change it.

    Where `only_worst` matters, those that have lost nothing are left out, unless all have.
    """

    def __init__(self, rule: Rule, only_worst: bool = False) -> None:
        accounts = rule.state.accounts
        self._form = rule.form
        self.coordinates = np.flatnonzero(accounts["rounds"])
        self.highest = float(accounts["total"][self.coordinates].max(initial=-np.inf))
        if only_worst:
            is_losing = (accounts["total"] > accounts["shifts"])[self.coordinates]
            self.coordinates = self.coordinates[is_losing | ~is_losing.any()]
        self._lines = rule.lines[self.coordinates]
        self._rounds = accounts["rounds"][self.coordinates]
        self.total = accounts["total"][self.coordinates]
        self.promise = rule.promise(self.coordinates)

    @cached_property
    def used(self) -> np.ndarray:
        """The share of each slack that is spent. Without a bound, the average stands in."""
        if self.promise is None:
            return self.total / self._rounds
        # Sums of floats are not exact, and a bound can be tight: allow for their rounding.
        rounding = 1e-9 * self._form.line_range[self._lines] * self._rounds
        return (self.total - self.promise.base) / (self.promise.slack + rounding)

    @property
    def holds(self) -> bool | None:
        return None if self.promise is None else bool((self.used <= 1).all())

    def entries(self, groups: SeenGroups) -> list[Entry]:
        found, seen = [], set()
        # Rounded, so that ties keep the spec's order on every processor.
        for k in np.argsort(-self.used.round(9), kind="stable").tolist():
            j = int(self.coordinates[k])
            (objective, row, sign), index = self._form.layout.locate(j)
            # The two sides of an `==` are neighbours, and the worse one speaks for both.
            pair = j - (sign < 0) if row.relation == "==" else j
            if pair in seen:
                continue
            seen.add(pair)
            rounds, tolerance = float(self._rounds[k]), float(row.tolerance)
            bound, holds, used, vacuous = None, None, None, False
            if self.promise is not None:
                limit = float(self.promise.base[k] + self.promise.slack[k]) / rounds
                sides = self._lines[k] + np.array([0, sign if row.relation == "==" else 0])
                bound = (-1 if row.relation == ">=" else 1) * (limit + tolerance)
                used = float(self.used[k])
                holds = used <= 1
                vacuous = bool(limit >= self._form.line_high[sides].max())
            mean = sign * (float(self.total[k]) / rounds + tolerance)
            named = groups.named(index)
            found.append(
                Entry(
                    objective.name,
                    named,
                    int(rounds),
                    mean,
                    bound,
                    holds,
                    row.relation,
                    used,
                    vacuous,
                )
            )
        return found


def worst_windows(rule: Rule, groups: SeenGroups, offset: int = 0) -> list[Window]:
    """Of each statement's coordinates, the one whose window of largest sum is nearest its bound."""
    accounts, layout = rule.state.accounts, rule.form.layout
    windows, start = [], 0
    for objective, size in layout.sizes.items():
        own = start + np.flatnonzero(accounts["worst_sum"][start : start + size])
        start += size
        if not len(own):
            continue
        excess, bounds = accounts["worst_sum"][own], rule.window_bounds(own)
        k = int(np.argmax(excess if bounds is None else excess / bounds))
        windows.append(
            Window(
                objective.name,
                groups.named(layout.locate(int(own[k]))[1]),
                offset + int(accounts["worst_start"][own[k]]),
                offset + int(accounts["worst_end"][own[k]]),
                float(excess[k]),
                None if bounds is None else float(bounds[k]),
                bounds is None or bool(excess[k] <= bounds[k]),
            )
        )
    return windows
