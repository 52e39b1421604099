"""What is added to a quantile, so that its coverage in each group comes to its level.

A *miss* is a target above the estimate, and should have the chance `1 - level`. Two terms see to
it:

- A group's *correction* follows its misses by gradient descent on the pinball loss.
- A group's *debt* is its number of misses beyond those that the level allows. While that is high, a
  *margin* raises the quantile until the debt is paid back.
"""

from __future__ import annotations

import math
from typing import Any

from omm_dsl.engine.estimates.arrays import LOG, EstimateState
from omm_dsl.engine.estimates.filters import HALVING_LATENESS
from omm_dsl.engine.estimates.scales import between
from omm_dsl.kernel.jit import hot, inner

# A correction's step size and range, in multiples of `noise_scale`. It can hardly be negative, so a
# group that is always covered does not lower the quantile of the groups that overlap it.
CORRECTION_GAIN = 0.8
LEAST_CORRECTION = -0.1
MOST_CORRECTION = 6.0
# A debt is measured in standard errors. The margin that pays it back rises slowly from `BEHIND`,
# and steeply from `FAR_BEHIND`, which is well short of where a requirement would be at risk.
BEHIND = 0.5
FAR_BEHIND = 2.5
MARGIN_GAIN = 0.2
MOST_MARGIN = math.log(100)
# Under LOG the margin is a logarithm. Otherwise a margin of 1 is this many `noise_scale`s, which is
# an empirical choice.
MARGIN_IN_NOISE_SCALES = 3
# A debt is never below minus this, times the square root of the group's rounds.
MOST_CREDIT = 0.1
# The unit that a new series takes from the others is as sure as if it had so many errors.
PRIOR_ERRORS = 4


@hot
def correction(state: EstimateState) -> float:
    """Return the sum of the corrections of the round's groups."""
    total = 0.0
    for group in state.open_groups:
        if group >= 0:
            total += state.groups[group].correction
    return total


@inner
def margin(state: EstimateState, series: int) -> float:
    """Return the margin for the worst debt of the round's groups, on the model's scale.

    Under LOG it includes a term for a short history.
    """
    settings = state.settings[0]
    summary = state.summary[0]
    for_debt = 0.0
    for group in state.open_groups:
        if group >= 0 and state.groups[group].debt > 0:
            for_debt = max(for_debt, _margin_for_debt(state, state.groups[group]))
    if settings.link != LOG:
        return MARGIN_IN_NOISE_SCALES * summary.noise_scale * for_debt
    if not summary.learnt:
        return for_debt
    # A scale keeps only the median of its first three values, so they count as one.
    seen = max(summary.learnt - 2, 1.0)
    if series >= 0:
        seen = min(seen, state.series[series].errors.seen + PRIOR_ERRORS)
    # For exponential targets whose mean is estimated from `seen` values, this is the ratio of the
    # predictive quantile to the plug-in quantile.
    hazard = -math.log1p(-settings.quantile_level)
    return for_debt + math.log(seen * math.expm1(hazard / seen) / hazard)


@hot
def _margin_for_debt(state: EstimateState, group: Any) -> float:
    level = state.settings[0].quantile_level
    discount = _delay_discount(state, group)
    standard_error = math.sqrt((group.rounds + 10) * level * (1 - level) / discount)
    behind = group.debt / standard_error
    full_margin = MARGIN_GAIN * (behind - BEHIND) + max(behind - FAR_BEHIND, 0.0) ** 2
    # A batch that misses as a whole is one event, which the filters already follow.
    return min(discount**2 * full_margin, MOST_MARGIN)


@hot
def _delay_discount(state: EstimateState, group: Any) -> float:
    """Like `filters.delay_discount`, but only one `GROUP`'s rounds count as waiting together."""
    summary = state.summary[0]
    share = (group.rounds + 1) / (summary.learnt + 1)
    return 1 / (1 + summary.lateness * share / HALVING_LATENESS)


@inner
def count_round(state: EstimateState, is_miss: bool) -> None:
    """Add a round to the debts and the corrections of its groups."""
    excess = is_miss - (1 - state.settings[0].quantile_level)
    for number in state.open_groups:
        if number >= 0:
            group = state.groups[number]
            group.rounds += 1
            discount = _delay_discount(state, group)
            step = CORRECTION_GAIN * discount * excess / math.sqrt(group.rounds + 100)
            group.correction = between(group.correction + step, LEAST_CORRECTION, MOST_CORRECTION)
            group.debt = max(group.debt + excess, -MOST_CREDIT * math.sqrt(group.rounds))
