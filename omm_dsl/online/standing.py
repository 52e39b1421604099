"""Hold each coordinate's record against its bound, on arrays, and only then make entries."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.groups import SeenGroups
from omm_dsl.engine.kernel.packing import line_reach
from omm_dsl.online.certificate import Entry, Track
from omm_dsl.online.tally import Tally


@dataclass(frozen=True)
class Standing:
    """For some coordinates, the promise `total <= base + slack`."""

    form: Form
    coordinates: np.ndarray
    lines: np.ndarray
    rounds: np.ndarray
    total: np.ndarray
    base: np.ndarray
    slack: np.ndarray

    @cached_property
    def used(self) -> np.ndarray:
        # Sums of floats are not exact, and a bound can be tight: allow for their rounding.
        rounding = 1e-9 * line_reach(self.form, 1)[self.lines] * np.maximum(self.rounds, 1)
        return (self.total - self.base) / (self.slack + rounding)

    @property
    def holds(self) -> bool:
        return bool((self.used <= 1).all())

    def entries(self, roster: SeenGroups) -> list[Entry]:
        found, seen = [], set()
        # Rounded, so that ties keep the spec's order on every processor.
        for k in np.argsort(-self.used.round(9), kind="stable").tolist():
            j, rounds = int(self.coordinates[k]), float(self.rounds[k])
            (objective, row, sign), index = self.form.layout.locate(j)
            # The two sides of an `==` are neighbours, and the worse one speaks for both.
            pair = j - (sign < 0) if row.relation == "==" else j
            if not rounds or pair in seen:
                continue
            seen.add(pair)
            limit, tolerance = float(self.base[k] + self.slack[k]) / rounds, float(row.tolerance)
            sides = self.lines[k] + np.array([0, sign if row.relation == "==" else 0])
            found.append(
                Entry(
                    objective.name,
                    roster.named(index),
                    int(rounds),
                    mean=sign * (float(self.total[k]) / rounds + tolerance),
                    bound=(-1 if row.relation == ">=" else 1) * (limit + tolerance),
                    holds=bool(self.used[k] <= 1),
                    relation=row.relation,
                    used=float(self.used[k]),
                    vacuous=bool(limit >= self.form.line_high[sides].max()),
                )
            )
        return found


def tracks(tally: Tally, roster: SeenGroups) -> list[Track]:
    rounds, totals, _ = tally.sums
    located = ((j, *tally.layout.locate(j)) for j in np.flatnonzero(rounds).tolist())
    return [
        Track(
            line.objective.name, roster.named(index), int(rounds[j]), float(totals[j] / rounds[j])
        )
        for j, line, index in located
    ]
