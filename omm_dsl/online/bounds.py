"""The proved bounds, as formulas. docs/theory.md has the proofs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.kernel.arrays import RATES
from omm_dsl.online.options import Settings


def fixed_rate(form: Form, settings: Settings) -> float:
    effective_rounds = settings.batch * (settings.horizon or 1)
    return math.sqrt(math.log(form.layout.size) / (4 * effective_rounds)) / form.magnitude


def fixed_slack(form: Form, settings: Settings) -> float:
    """How far any total can exceed the sum of the rounds' values, under `fixed`."""
    effective_rounds = settings.batch * (settings.horizon or 1)
    slack = 4 * math.sqrt(effective_rounds * math.log(form.layout.size))
    if form.actions.draws or form.outcomes.is_smooth:
        slack += math.sqrt(2 * effective_rounds * math.log(1 / settings.delta))
    return form.magnitude * slack


def log_ceiling(delta: float, rounds: float, prefers: bool) -> float:
    """`ln K`: the potential stays under K, with probability `1 - delta`."""
    if prefers:
        return math.log(1.5 * (rounds + 2) * math.log(rounds + 2) ** 2) - 2 * math.log(delta)
    return math.log(1.5 / delta)


def anytime_slack(price: Any, squares: Any, reach: Any) -> Any:
    """`min over the rates eta of price / eta + eta * squares`, where `price` is `ln(K / pi)`."""
    with np.errstate(divide="ignore"):
        ideal = np.log2(np.sqrt(squares / price) / reach)
    # The sum is symmetric in log(eta) about its least point, so the nearest rate is the best.
    rate = 2.0 ** -np.clip(np.round(ideal), 1, RATES) / reach
    return price / rate + rate * squares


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
