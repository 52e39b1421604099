"""A test of the premise that a `smooth` outcome is as spread out as it was declared."""

from __future__ import annotations

import math

import numpy as np

from omm_dsl.compiler.expressions.values import Known
from omm_dsl.compiler.lowering.form import Form

BINS = 1024


class Smoothness:
    """A histogram of the smooth outcome. It is empty if the spec has none."""

    def __init__(self, form: Form) -> None:
        self._outcome = form.outcomes.scalar if form.outcomes.is_smooth else None
        self.counts = np.zeros(BINS if self._outcome else 0)

    def add(self, values: Known) -> None:
        if y := self._outcome:
            place = (values[y] - float(y.low)) / float(y.high - y.low) * BINS
            self.counts += np.bincount(np.minimum(place, BINS - 1).astype(int), minlength=BINS)

    def broken_premises(self) -> list[str]:
        y = self._outcome
        if not (y and y.peak and (bins := crowded_interval(self.counts, float(y.peak)))):
            return []
        low, high = (float(y.low + (y.high - y.low) * k / BINS) for k in bins)
        share = self.counts[bins[0] : bins[1]].sum() / self.counts.sum()
        return [
            f"The data contradict `smooth`: {share:.1%} of '{y.name}' lies between {low:.4g} "
            f"and {high:.4g}. Raise its peak, or add a little noise to break ties."
        ]


def crowded_interval(counts: np.ndarray, peak: float) -> tuple[int, int] | None:
    """A run of equal bins that holds too many outcomes for `smooth`, at a level of 1 in 10,000."""
    total, width = counts.sum(), 1
    while total and (most := peak * width / len(counts)) < 1:
        sums = counts.reshape(-1, width).sum(axis=1)
        share = min(sums.max() / total, 1 - 1e-12)
        if share > most:
            surprise = share * math.log(share / most) + (1 - share) * math.log(
                (1 - share) / (1 - most)
            )
            if total * surprise > math.log(2 * len(counts) * 1e4):
                return int(sums.argmax()) * width, int(sums.argmax() + 1) * width
        width *= 2
    return None
