"""A statistical test of the premise that a `smooth` outcome is as spread out as it was declared.

`smooth(low, high, peak)` declares that the outcome's density is at most `peak` times the uniform
one. The test keeps histograms, and looks for an interval that holds too many of the outcomes.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from omm_dsl.compiler.elements import GroupLabel
from omm_dsl.compiler.expressions.evaluate import Evaluator
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.groups import SeenGroups

# The bins of the histogram of all rounds.
BINS = 1024
# There may be very many groups, so a group's histogram is coarser. It has about this many bins
# times `peak`, or fewer if all groups together would have more than `MOST_COUNTS`.
BINS_PER_UNIT_OF_PEAK = 16
MOST_COUNTS = 10_000_000
# The chance of a false alarm in one table of histograms.
SIGNIFICANCE = 1e-4


class Crowding(NamedTuple):
    """An interval from `low` to `high` with too large a `share` of the outcomes.

    `group` is the group in which it was found, or None for all rounds together.
    """

    group: str | None
    share: float
    low: float
    high: float


class Smoothness:
    """Histograms of the smooth outcome: `counts` for all rounds, and a row of `by_group` per group.

    They are empty if the spec has no smooth outcome.
    """

    def __init__(self, form: Form) -> None:
        outcome = form.smooth
        self._outcome = outcome
        # A member is a set of groups that exclude each other, and its slot says which one a round
        # is in. A constant slot is the group of all rounds, which `counts` covers.
        members = form.layout.members if outcome else []
        self._members = sorted((m for m in members if not m.slot.constant), key=lambda m: m.labels)
        self._slots = Evaluator([member.slot for member in self._members])
        self._first_rows = np.cumsum([0, *(len(member.labels) for member in self._members)])
        groups = int(self._first_rows[-1])
        wanted = BINS_PER_UNIT_OF_PEAK * float(outcome.peak or 1) if outcome else 1
        affordable = MOST_COUNTS / (groups + 1)
        # A power of 2, so that the dyadic intervals are runs of whole bins.
        group_bins = 2 ** math.ceil(math.log2(min(wanted, affordable)))
        self.counts = np.zeros(BINS if outcome else 0)
        self.by_group = np.zeros((groups, min(group_bins, BINS)))

    def add(self, values: VariableValues) -> None:
        """Count the outcomes of some settled rounds."""
        outcome = self._outcome
        if not outcome:
            return
        position = (values[outcome] - float(outcome.low)) / float(outcome.high - outcome.low) * BINS
        bins = np.minimum(position, BINS - 1).astype(int)
        self.counts += np.bincount(bins, minlength=BINS)
        width = self.by_group.shape[1]
        group_bins = bins // (BINS // width)
        for first_row, slot in zip(self._first_rows, self._slots(values), strict=False):
            # A negative slot means that the round is in none of the member's groups.
            places = (first_row + np.maximum(slot, 0).astype(int)) * width + group_bins
            np.add.at(self.by_group.reshape(-1), places, np.where(slot >= 0, 1.0, 0.0))

    def crowding(self, groups: SeenGroups) -> Crowding | None:
        """Return an interval in which the data contradict `smooth`, or None if none is found."""
        outcome = self._outcome
        if not (outcome and outcome.peak):
            return None
        for table in (self.counts[None], self.by_group):
            if interval := crowded_interval(table, float(outcome.peak)):
                row, first, end = interval
                length = outcome.high - outcome.low
                low = outcome.low + length * first / table.shape[1]
                high = outcome.low + length * end / table.shape[1]
                group = self._group_name(row, groups) if table is self.by_group else None
                share = table[row, first:end].sum() / table[row].sum()
                return Crowding(group, float(share), float(low), float(high))
        return None

    def _group_name(self, row: int, groups: SeenGroups) -> str:
        place = int(np.searchsorted(self._first_rows, row, "right")) - 1
        return groups.label(GroupLabel(self._members[place], row - int(self._first_rows[place])))


def crowded_interval(table: np.ndarray, peak: float) -> tuple[int, int, int] | None:
    """Find a run of bins that is too full, in a table with a histogram in each row.

    Return the row, the run's first bin and the bin after its last, or else None. `peak` is the
    largest density allowed, as a multiple of the uniform one. This is a Chernoff test on each
    dyadic run of each row, with a union bound at the level `SIGNIFICANCE`.
    """
    rows = np.flatnonzero(table.any(axis=1))
    sums = table[rows]
    width = 1
    totals = sums.sum(axis=1)
    while len(rows) and (allowed := peak * width / table.shape[1]) < 1:
        share = np.maximum(np.minimum(sums.max(axis=1) / totals, 1 - 1e-12), allowed)
        # The Kullback-Leibler divergence between coins with the chances `share` and `allowed`.
        inside = share * np.log(share / allowed)
        outside = (1 - share) * np.log((1 - share) / (1 - allowed))
        divergence = inside + outside
        k = int(np.argmax(totals * divergence))
        if totals[k] * divergence[k] > math.log(2 * table.size / SIGNIFICANCE):
            first = int(sums[k].argmax()) * width
            return int(rows[k]), first, first + width
        sums = sums[:, ::2] + sums[:, 1::2]
        width = 2 * width
    return None
