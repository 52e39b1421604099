"""The Kalman filters that fit an estimate's coefficients.

Each filter takes the coefficients w to follow a random walk, and keeps a normal posterior for them,
with covariance P. With no drift, that is recursive least squares. For a feature vector x:

    time update          P += drift                                  `add_drift`
    prediction           anchor + w @ x, with variance x @ P @ x     `linear_term`, `variance_of`
    measurement update   w += step * Px                              `update`
                         P -= shrink * outer(Px, Px)

`step` and `shrink` depend on the loss: squared, logistic or pinball. P is full for the features in
the block, and diagonal for the rest.

x is sparse. It is the first `count` entries of `state.active` and `state.values`. The filters are
the members of an ensemble, and `member` is the number of one.
"""

from __future__ import annotations

import math

import numpy as np

from omm_dsl.engine.estimates.arrays import BLOCK, DIAGONAL, LEVEL, LOGIT, UNSEEN, EstimateState
from omm_dsl.engine.estimates.scales import between, clipped
from omm_dsl.kernel.jit import clear, hot, inner, spliced

# Drift stops adding to a variance here, or a rare feature's coefficient would jump at each outcome.
MOST_VARIANCE = 4.0
# `delay_discount` is 1/2 when so many outcomes arrive between a prediction and its own.
HALVING_LATENESS = 3
# Under LOGIT, drift slows in proportion once the mean of p * (1 - p) is below 1 over this.
RARITY_FACTOR = 8
NEWTON_STEPS = 3
# One outcome moves a filter's log-odds by at most so much, and a mean by at most so many posterior
# standard deviations.
MOST_LOG_ODDS_STEP = 4.0
MOST_DEVIATIONS = 2.0


@inner
def list_active_features(state: EstimateState, features: np.ndarray) -> int:
    """Build the sparse vector x from a round's `features` and open groups. Return its length."""
    count = 0
    for k in range(len(features)):
        if features[k] != 0.0:
            state.active[count] = k
            state.values[count] = features[k]
            count += 1
    first_intercept = len(features)
    first_slope = first_intercept + len(state.groups)
    for group in state.open_groups:
        if group >= 0:
            state.active[count] = first_intercept + group
            state.values[count] = 1.0
            count += 1
            if features[LEVEL] != 0.0:
                state.active[count] = first_slope + group
                state.values[count] = features[LEVEL]
                count += 1
    return count


@hot
def linear_term(state: EstimateState, member: int, count: int) -> float:
    """Return w @ x, which is a filter's correction to the anchor."""
    total = 0.0
    for k in range(count):
        total += state.coefficients[member, state.active[k]] * state.values[k]
    return total


@hot
def variance_of(state: EstimateState, member: int, count: int) -> float:
    """Return x @ P @ x, the posterior variance of w @ x. Leave the block's Px in `state.gains`."""
    size = state.summary[0].block_size
    gains = state.gains
    for place in range(size):
        gains[place] = 0.0
    variance = 0.0
    for k in range(count):
        feature = state.features[state.active[k]]
        value = state.values[k]
        if feature.place == UNSEEN:
            variance += feature.prior * state.members[member].prior * value * value
        elif feature.place == DIAGONAL:
            variance += state.variances[member, state.active[k]] * value * value
        else:
            row = state.covariances[member, feature.place]
            for place in range(size):
                gains[place] += row[place] * value
    for k in range(count):
        place = state.features[state.active[k]].place
        if place >= 0:
            variance += gains[place] * state.values[k]
    return max(variance, 0.0)


# Priors


@inner
def start_new_features(state: EstimateState, count: int) -> None:
    """Give each feature that is new in x its prior, and a place in the block if one is free."""
    summary = state.summary[0]
    for number in state.active[:count]:
        feature = state.features[number]
        if feature.place != UNSEEN:
            continue
        if feature.joins_block and summary.block_size < BLOCK:
            feature.place = summary.block_size
            state.in_block[feature.place] = number
            summary.block_size += 1
        else:
            feature.place = DIAGONAL
        for member in range(len(state.members)):
            _set_to_prior(state, member, number)


@inner
def restart(state: EstimateState, member: int) -> None:
    """Start a filter again from its prior."""
    for place in range(state.summary[0].block_size):
        clear(state.covariances[member, place])
    for number in range(len(state.features)):
        if state.features[number].place != UNSEEN:
            _set_to_prior(state, member, number)


@hot
def _set_to_prior(state: EstimateState, member: int, number: int) -> None:
    feature = state.features[number]
    variance = feature.prior * state.members[member].prior
    state.coefficients[member, number] = 0.0
    state.variances[member, number] = variance
    if feature.place != DIAGONAL:
        state.covariances[member, feature.place, feature.place] = variance


# The time update


@hot
def delay_discount(state: EstimateState) -> float:
    """Return the factor by which delay slows the drift and the filters' weights. It is 1 with none.

    Rounds that wait together tend to err together, and so each says less. The update of the
    posterior itself is taken in full.
    """
    return 1 / (1 + state.summary[0].lateness / HALVING_LATENESS)


@inner
def add_drift(state: EstimateState, count: int) -> None:
    """Add a round's process noise to the variances of the block and of the active features."""
    summary = state.summary[0]
    elapsed = delay_discount(state)
    if state.settings[0].link == LOGIT:
        # A round says little of a rare event, so a filter that drifted as fast would follow noise.
        elapsed *= min(RARITY_FACTOR * summary.coin_variance, 1.0)
    for member in range(len(state.members)):
        drift = elapsed * state.members[member].drift
        covariance = state.covariances[member]
        if not drift:
            continue
        for place in range(summary.block_size):
            if covariance[place, place] < MOST_VARIANCE:
                covariance[place, place] += drift * state.features[state.in_block[place]].drift
        for number in state.active[:count]:
            feature = state.features[number]
            if feature.place == DIAGONAL and state.variances[member, number] < MOST_VARIANCE:
                state.variances[member, number] += drift * feature.drift


# The measurement update


@hot
def logistic(log_odds: float) -> float:
    return 1.0 / (1.0 + math.exp(-log_odds))


@hot
def dispersion(state: EstimateState) -> float:
    """Return a bounded target's variance over that of a coin with the same mean, at most 1."""
    return between(state.summary[0].noise_scale / state.summary[0].coin_variance, 1e-6, 1.0)


@inner
def update(state: EstimateState, count: int, anchor: float, target: float, floor: float) -> None:
    """Update every filter's posterior with one target.

    The `anchor` and the `floor`, below which the estimate cannot go, are on the model's scale (see
    loop.py). So is the `target`, except under LOGIT, where it is from 0 to 1.
    """
    settings = state.settings[0]
    noise_scale = state.summary[0].noise_scale
    for member in range(len(state.members)):
        if not state.members[member].prior:
            continue
        prediction = anchor + linear_term(state, member, count)
        if prediction <= floor and target <= floor:
            # The estimate can go no lower here, so this round must not lower it for other rounds.
            continue
        variance = variance_of(state, member, count)
        if settings.quantile_level:
            is_above = target > prediction
            step, shrink = _quantile_step(is_above, settings.quantile_level, variance, noise_scale)
        elif settings.link == LOGIT:
            step, shrink = _logistic_step(prediction, target, variance, dispersion(state))
        else:
            step, shrink = _linear_step(target - prediction, variance, noise_scale)
        _move_posterior(state, member, count, step, shrink)


@spliced
def _linear_step(error: float, variance: float, noise_variance: float) -> tuple[float, float]:
    """Return the ordinary Kalman filter's `step` and `shrink`, with an outlier's step cut short."""
    shrink = 1 / (variance + 1)
    largest_step = MOST_DEVIATIONS * math.sqrt(noise_variance / (variance + 1e-12))
    return clipped(error * shrink, largest_step), shrink


@spliced
def _logistic_step(
    log_odds: float, target: float, variance: float, noise: float
) -> tuple[float, float]:
    """Return `step` and `shrink` by Laplace's approximation, for a target from 0 to 1.

    Newton's method finds the posterior's mode, and the curvature there gives its variance. The log
    likelihood is divided by `noise`, which is the target's `dispersion`.
    """
    step = 0.0
    log_odds_change = 0.0
    curvature = 0.0
    for _ in range(NEWTON_STEPS):
        chance = logistic(log_odds + log_odds_change)
        curvature = chance * (1 - chance) / noise
        step += ((target - chance) / noise - step) / (1 + variance * curvature)
        log_odds_change = clipped(step * variance, MOST_LOG_ODDS_STEP)
        if abs(log_odds_change) == MOST_LOG_ODDS_STEP:
            step = log_odds_change / variance
    return step, curvature / (1 + variance * curvature)


@spliced
def _quantile_step(
    is_above: bool, level: float, variance: float, tail_scale: float
) -> tuple[float, float]:
    """Return `step` and `shrink` for a quantile, from the side on which the target fell.

    With an exponential tail, the target's density at the quantile is `tail / tail_scale`. The
    pinball loss's slope over that density serves as the error, and has the variance
    `(1 - tail) / tail` in units of `tail_scale ** 2`.
    """
    tail = min(level, 1 - level)
    error = tail_scale * (is_above - (1 - level)) / tail
    shrink = 1 / (variance + (1 - tail) / tail)
    return error * shrink, shrink


@hot
def _move_posterior(
    state: EstimateState, member: int, count: int, step: float, shrink: float
) -> None:
    """Do `w += step * Px` and `P -= shrink * outer(Px, Px)`, after `variance_of` has found Px."""
    size = state.summary[0].block_size
    gains = state.gains
    coefficients = state.coefficients[member]
    for place in range(size):
        coefficients[state.in_block[place]] += step * gains[place]
        row = state.covariances[member, place]
        factor = shrink * gains[place]
        for other in range(size):
            row[other] -= factor * gains[other]
    for k in range(count):
        number = state.active[k]
        if state.features[number].place == DIAGONAL:
            gain = state.variances[member, number] * state.values[k]
            coefficients[number] += step * gain
            state.variances[member, number] -= shrink * gain * gain
