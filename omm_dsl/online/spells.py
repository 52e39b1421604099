"""Find the stretch of a run in which a statement did worst, from the steps of its timeline."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from omm_dsl.online.findings import Spell
from omm_dsl.online.timeline import Step

MOST_SUBJECTS = 400


class Subject(NamedTuple):
    """Coordinates that share out some rounds, all on the side of this `sign`."""

    name: str
    coordinates: list[int]
    sign: int
    tolerance: float
    range: float


def sums(steps: Sequence[Step], coordinates: Sequence[int]) -> np.ndarray:
    """The total, the rounds and the squares of some coordinates together, at each step."""
    return np.array([[x[coordinates].sum() for x in step[2:]] for step in steps]).T


def worst_spell(
    steps: Sequence[Step], subjects: Sequence[Subject], offset: int, log_odds: float
) -> Spell | None:
    """The stretch whose sum is largest against Bernstein's estimate of chance, if it passes that.

    Rounds are numbered from `offset`. It describes the run, and is no part of the guarantee.
    """
    subjects = subjects[:MOST_SUBJECTS]
    wanted = sorted({j for subject in subjects for j in subject.coordinates})
    table = np.array([[x[wanted] for x in step[2:]] for step in steps])
    first, last = np.triu_indices(len(steps), 1)
    best, found, price = 1.0, None, log_odds + math.log(len(subjects) * len(steps))
    for subject in subjects:
        totals, rounds, squares = table[..., np.searchsorted(wanted, subject.coordinates)].sum(2).T
        chance = np.sqrt(2 * price * (squares[last] - squares[first])) + price * subject.range
        scores = (totals[last] - totals[first]) / chance
        if scores[k := int(scores.argmax())] > best * (1 + 1e-9):
            best, start, end = scores[k], steps[first[k]], steps[last[k]]
            count = max(rounds[last[k]] - rounds[first[k]], 1)
            mean = (totals[last[k]] - totals[first[k]]) / count + subject.tolerance
            opening = start.date or steps[first[k] + 1].date
            found = Spell(
                subject.name,
                offset + start.settled + 1,
                offset + end.settled,
                (opening, end.date) if opening and end.date else None,
                subject.sign * float(mean),
                int(count),
                *subject[1:4],
            )
    return found
