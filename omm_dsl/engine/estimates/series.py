"""The unit of a round, by which time series of any sizes share one model.

A round's errors are divided by its *unit*, which is proportional to the size that they are expected
to have. That size has one of three *sources*:

- the *pool*: the mean size of the errors of all rounds;
- the *power law*: a regression of the error's size on the forecast's size, its *magnitude*;
- one of the round's groups: the mean size of that group's errors. The group is then called the
  round's *series*.

Each source is scored by the log loss of its predicted sizes, and the *leader* is used. The
exception is a group that a CUSUM test finds to be unlike the rest, which is its own source.

The constants were chosen on the panels of benchmarks/panels.py, and on synthetic ones.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from omm_dsl.engine.estimates.arrays import (
    FIRST_GROUP,
    IDENTITY,
    LARGEST,
    NO_SERIES,
    POOLED,
    POWER_LAW,
    EstimateState,
)
from omm_dsl.engine.estimates.scales import between, clipped, size_of, update_scale, update_size
from omm_dsl.kernel.jit import hot, inner

LEAST_UNIT = 1e-100
MOST_UNIT = 1e100
# A series' size of error is shrunk towards the power law's, which counts as so many rounds.
LAW_PRIOR_ROUNDS = 3
# The least rates of the moving averages of a series' targets, bias and latest errors, and of the
# power law.
TARGET_RATE = 0.02
BIAS_RATE = 0.1
LATEST_RATE = 0.3
LAW_RATE = 0.002
# The ridge penalty on the power law's slope. It keeps the slope near 0 while the forecasts are all
# of about one size.
LAW_RIDGE = 0.3
# The power law gives a geometric mean. The logarithm of the plain mean is about so much higher.
GEOMETRIC_GAP = 0.6

# The pool's merit starts so far ahead of the other sources'.
HEAD_START = 5.0
# One round moves a merit by at most `MOST_GAIN`, and none falls more than `MOST_BEHIND` below the
# leader's. A source that takes the lead gets a bonus, so that the lead does not flicker between
# near ties.
MOST_GAIN = 6.0
MOST_BEHIND = 100.0
BONUS = 40.0
# These are added to a source's loss in each round. So a large group must be clearly better than the
# pool, and the power law more so, while a small group is preferred unless it is clearly worse.
LAW_HANDICAP = 0.15
LARGE_HANDICAP = 0.05
SMALL_HANDICAP = -0.05
# A group is small if it has less than this share of the rounds.
SMALL_SHARE = 0.1
# A group's CUSUM adds up its gain on the leader, less an allowance in each round. While that is
# past the threshold, the group is its own source.
CUSUM_ALLOWANCE = 0.7
CUSUM_THRESHOLD = 8.0
MOST_CUSUM = 3 * CUSUM_THRESHOLD


@hot
def magnitude_of(state: EstimateState, inputs: np.ndarray) -> float:
    """Return the mean absolute value of a round's forecasts.

    With no forecast it is NaN, except that under LOG the first input stands in.
    """
    total = 0.0
    count = 0
    for k in range(len(inputs)):
        if state.inputs[k].is_forecast and math.isfinite(inputs[k]):
            total += abs(inputs[k])
            count += 1
    if count:
        return total / count
    return abs(inputs[0]) if len(inputs) and state.settings[0].link != IDENTITY else np.nan


# Choosing a source


@inner
def best_source(state: EstimateState) -> int:
    """Return the source of the round's unit: the leader, or a group whose CUSUM is too high."""
    if not len(state.series):
        return POOLED
    best = _leading_source(state)
    highest_cusum = CUSUM_THRESHOLD
    for k in range(len(state.open_groups)):
        group = state.open_groups[k]
        if group >= 0 and state.series[group].cusum > highest_cusum:
            best = FIRST_GROUP + k
            highest_cusum = state.series[group].cusum
    return best


@hot
def _leading_source(state: EstimateState) -> int:
    """Return the source with the highest merit, of those that apply to this round."""
    best = POOLED
    for source in range(len(state.merits)):
        if _applies(state, source) and state.merits[source] > state.merits[best]:
            best = source
    return best


@hot
def series_of(state: EstimateState, source: int) -> int:
    """Return the number of the group that a source stands for in this round, or `NO_SERIES`."""
    return state.open_groups[source - FIRST_GROUP] if source >= FIRST_GROUP else NO_SERIES


@hot
def _applies(state: EstimateState, source: int) -> bool:
    return source < FIRST_GROUP or series_of(state, source) >= 0


# The unit


@inner
def unit_of(state: EstimateState, source: int, magnitude: float) -> float:
    """Return a round's unit: the expected size of its error, over `summary.reference_error`.

    The pool's unit is constant while it is in use, since the filters themselves follow any change
    that all rounds share.
    """
    summary = state.summary[0]
    if source == POOLED or not summary.reference_error > 0:
        return summary.pooled_unit
    size = _expected_size(state, source, magnitude, _size_by_law(state, magnitude))
    return between(size / summary.reference_error, LEAST_UNIT, MOST_UNIT)


@hot
def _size_by_law(state: EstimateState, magnitude: float) -> float:
    """Return the size of error that the power law predicts for a forecast of this magnitude."""
    law = state.law[0]
    if not law.seen:
        return size_of(state.pool[0].errors)
    distance = 0.0
    if math.isfinite(magnitude):
        log_magnitude = math.log(magnitude) if magnitude > 0 else law.lowest
        distance = log_magnitude - law.magnitude
    slope = between(law.covariance / (law.variance + LAW_RIDGE), 0.0, 1.0)
    return math.exp(clipped(law.error + slope * distance + GEOMETRIC_GAP, math.log(LARGEST)))


@hot
def log_growth(series: Any, magnitude: float) -> float:
    """Return about log(magnitude / usual magnitude) for a `SERIES`, kept within bounds."""
    usual = size_of(series.magnitudes)
    if not (usual > 0 and math.isfinite(magnitude)):
        return 0.0
    # A forecast that is small beside the errors says little about the size of the next error.
    floor = 0.02 + 1.5 * min(series.errors.usual / usual, 5.0)
    return math.log((min(magnitude / usual, 30.0) + floor) / (1 + floor))


@hot
def _expected_size(state: EstimateState, source: int, magnitude: float, law_size: float) -> float:
    """Return the size of error that a source predicts. `law_size` is the power law's prediction."""
    if source == POWER_LAW:
        return law_size
    if source == POOLED:
        return size_of(state.pool[0].errors)
    series = state.series[series_of(state, source)]
    seen = series.errors.seen
    size = size_of(series.errors)
    if not size > 0:
        return law_size / (1 + seen)
    size *= math.exp(state.summary[0].power * log_growth(series, magnitude))
    # Without this cut, the law's size would long dominate a series that is far smaller than it.
    prior_size = min(law_size, size * (3 + 20 / seen**2))
    return size + (prior_size - size) * LAW_PRIOR_ROUNDS / (LAW_PRIOR_ROUNDS + seen)


@inner
def largest_error(state: EstimateState, source: int) -> float:
    """Return about the largest plausible error under a source. After too few errors, infinity."""
    pooled = state.pool[0].errors
    errors = state.series[series_of(state, source)].errors if source >= FIRST_GROUP else pooled
    if errors.seen < 5 or not errors.largest:
        return np.inf
    # The fewer errors there were, and the higher a quantile is, the further the next may go.
    allowance = 2 / (min(1 - state.settings[0].quantile_level, 0.1) * errors.seen)
    return min(errors.largest * (1 + allowance), 1.1 * max(errors.largest, pooled.largest))


# Learning


@inner
def update_sources(
    state: EstimateState, source: int, magnitude: float, error: float, target: float
) -> None:
    """Score the sources on a round's error, and then update each. The round used `source`."""
    summary = state.summary[0]
    pool = state.pool[0]
    leader = _leading_source(state)
    has_errors = size_of(pool.errors) > 0
    law_size = _size_by_law(state, magnitude)
    # An error of exactly 0 would favour the smallest unit, however wrong that is for other errors.
    if error and has_errors and law_size > 0:
        _score_sources(state, leader, source, magnitude, abs(error), law_size)
        if source >= FIRST_GROUP:
            _fit_power(state, source, magnitude, abs(error), law_size)
    for group in state.open_groups:
        if group >= 0:
            series = state.series[group]
            if has_errors and not series.errors.usual:
                # A group whose errors are all 0, such as a closed shop, is unlike the others too.
                series.cusum = 0.0 if error else min(series.cusum + 2, MOST_CUSUM)
            _update_series(state, series, magnitude, error, target, law_size)
    if source != leader:
        # A group that is unlike the others stays out of the pool and the power law.
        return
    update_size(pool.errors, abs(error), law_size)
    # Keep `pooled_unit * reference_error` equal to the pool's size, so that a change of source
    # leaves the scaled errors about as large.
    size = size_of(pool.errors)
    if source == POOLED or not summary.reference_error > 0:
        summary.reference_error = size / summary.pooled_unit
    elif size > 0:
        summary.pooled_unit = between(size / summary.reference_error, LEAST_UNIT, MOST_UNIT)
    if error and magnitude > 0:
        _fit_law(state.law[0], math.log(magnitude), math.log(abs(error)))


@hot
def _log_loss(size: float, error: float) -> float:
    """Return the log loss of an absolute error, up to a constant, under a heavy-tailed density.

    That is the Lomax distribution of shape 3 whose mean is `size`.
    """
    return math.log(size) + 4 * math.log1p(min(error / (2 * size), LARGEST))


@inner
def _score_sources(
    state: EstimateState, leader: int, used: int, magnitude: float, error: float, law_size: float
) -> None:
    """Update the merits and the groups' CUSUMs with what each source gained on the `leader`.

    As with sleeping experts, a source that does not apply to the round keeps its score.
    """
    merits = state.merits
    leader_loss = _log_loss(_expected_size(state, leader, magnitude, law_size), error)
    for source in range(len(merits)):
        if not _applies(state, source):
            continue
        gain = 0.0
        if source != leader:
            loss = _log_loss(_expected_size(state, source, magnitude, law_size), error)
            gain = clipped(leader_loss - loss, MOST_GAIN)
        if source >= FIRST_GROUP:
            series = state.series[series_of(state, source)]
            series.cusum = between(series.cusum + gain - CUSUM_ALLOWANCE, 0.0, MOST_CUSUM)
        if source != leader and used == leader:
            gain += _handicap(state, leader) - _handicap(state, source)
            lead = max(merits[source] + gain - merits[leader], -MOST_BEHIND)
            merits[source] = merits[leader] + lead + (BONUS if lead > 0 else 0.0)


@hot
def _handicap(state: EstimateState, source: int) -> float:
    if source < FIRST_GROUP:
        return LAW_HANDICAP if source == POWER_LAW else 0.0
    rounds = state.series[series_of(state, source)].errors.seen
    is_small = rounds + 1 <= SMALL_SHARE * (state.summary[0].learnt + 1)
    # Where features explain most of an error, the noise in a needless unit would spoil their fit.
    return SMALL_HANDICAP if is_small and not state.settings[0].has_plain_input else LARGE_HANDICAP


@inner
def _fit_power(
    state: EstimateState, source: int, magnitude: float, error: float, law_size: float
) -> None:
    """Learn how an error grows with its forecast within a series, by an online Newton step."""
    summary = state.summary[0]
    size = _expected_size(state, source, magnitude, law_size)
    feature = log_growth(state.series[series_of(state, source)], magnitude)
    # `_log_loss` has this slope in the logarithm of the size, and an expected curvature of 0.6.
    slope = 8 * size / (2 * size + error) - 3
    summary.power_precision = 0.999 * summary.power_precision + 0.6 * feature**2
    step = feature * slope / (summary.power_precision + 5)
    summary.power = between(summary.power - step, 0.0, 1.0)


@inner
def _update_series(
    state: EstimateState,
    series: Any,
    magnitude: float,
    error: float,
    target: float,
    law_size: float,
) -> None:
    """Add a round to one group's `SERIES`."""
    capped_error = math.copysign(update_size(series.errors, abs(error), law_size), error)
    if math.isfinite(magnitude):
        update_size(series.magnitudes, magnitude, 0.0)
    if state.settings[0].link == IDENTITY:
        update_scale(series.targets, target, TARGET_RATE, 0.0)
        series.latest = capped_error
        series.bias += max(1 / (series.errors.seen + 2), BIAS_RATE) * (capped_error - series.bias)
    else:
        series.latest += max(1 / series.errors.seen, LATEST_RATE) * (capped_error - series.latest)


@hot
def _fit_law(law: Any, log_magnitude: float, log_error: float) -> None:
    """Add the point (x, y) = (`log_magnitude`, `log_error`) to the power law's moments."""
    dx = log_magnitude - law.magnitude
    dy = log_error - law.error
    if law.seen:
        dx = clipped(dx, 20.0)
        dy = clipped(dy, 20.0)
    law.lowest = min(law.lowest, log_magnitude) if law.seen else log_magnitude
    law.seen += 1
    rate = max(1 / law.seen, LAW_RATE)
    law.magnitude += rate * dx
    law.error += rate * dy
    law.variance = (1 - rate) * (law.variance + rate * dx * dx)
    law.covariance = (1 - rate) * (law.covariance + rate * dx * dy)
