"""The anchor, which is the baseline that an estimate's filters correct.

In a round with forecasts, it is their mixture by ML-Poly (Gaillard, Stoltz and van Erven, 2014), an
algorithm for prediction with expert advice. In a round with none, it is the target's usual value.

A `disagreement` is the distance from a round's lowest forecast to its highest, in the round's unit.
A `series` is the number of the round's series, or -1.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from omm_dsl.engine.estimates.arrays import (
    CANDIDATE,
    COMMON_SCALES,
    DISAGREEMENTS,
    IDENTITY,
    LOG,
    LOGIT,
    RECENT,
    TARGET,
    EstimateState,
)
from omm_dsl.engine.estimates.filters import logistic
from omm_dsl.engine.estimates.scales import clipped, update_scale
from omm_dsl.kernel.jit import hot, inner, spliced

# A forecast of 0 or 1 is seldom that sure. It counts as this far inside the range.
END_MARGIN = 0.01
MOST_LOG_ODDS = 16.0
# Forecasts are far apart if their disagreement is so many times the sum of the usual disagreement
# and error.
FAR = 8.0
# In a regret, an error counts as at most so many usual errors.
MOST_ERRORS = 4.0
LEAST_SIZE = 1e-300
# The rates at which the recent scales and the regrets forget.
RECENT_RATE = 0.02
REGRET_RATE = 0.002
# A series' own mixture is shrunk towards that of all rounds, which counts as so many rounds.
SHARED_ROUNDS = 4
# A candidate becomes a forecast when its merit passes this, and stops when it falls to minus this.
LEAST_MERIT = 0.1
# Before the first target, two inputs agree if they differ by less than this share.
AGREEMENT = 0.25


@hot
def recent_error_size(state: EstimateState) -> float:
    """Return the usual size of the anchor's recent errors."""
    return abs(state.scales[RECENT].centre) + state.scales[RECENT].spread


@hot
def recent_target_size(state: EstimateState) -> float:
    """Return the recent mean of a target under LOG. A share of the spread keeps it above 0."""
    return state.scales[RECENT].centre + 0.1 * state.scales[RECENT].spread


@hot
def target_scale(state: EstimateState, series: int) -> Any:
    """Return the `SCALE` of a series' targets or, if it has none yet, that of all rounds."""
    if series >= 0 and state.series[series].targets.seen:
        return state.series[series].targets
    return state.scales[TARGET]


# With forecasts


@inner
def read_forecasts(state: EstimateState, inputs: np.ndarray) -> float:
    """Fill `state.forecasts`. Return the highest less the lowest, or -inf if there is none."""
    settings = state.settings[0]
    least = np.inf
    most = -np.inf
    for k in range(len(inputs)):
        value = inputs[k] if state.inputs[k].is_forecast else np.nan
        if math.isfinite(value):
            if settings.link == LOGIT:
                chance = (value - settings.low) / settings.width
                if chance >= 1:
                    chance = 1 - END_MARGIN
                elif chance <= 0:
                    chance = END_MARGIN
                value = clipped(math.log(chance / (1 - chance)), MOST_LOG_ODDS)
            least = min(least, value)
            most = max(most, value)
        state.forecasts[k] = value
    return most - least


@hot
def _are_far_apart(state: EstimateState, disagreement: float) -> bool:
    """Whether the forecasts are unusually far apart. Such rounds have regrets of their own.

    So a forecaster's one wild value costs it no weight in ordinary rounds. And a forecaster that
    alone foresees the spikes gets the weight in them, although each round's regret is bounded.
    """
    return 0 < FAR * (recent_error_size(state) + state.scales[DISAGREEMENTS].centre) < disagreement


@inner
def mix_forecasts(state: EstimateState, series: int, disagreement: float) -> float:
    """Return the anchor of a round with forecasts.

    A series starts with the weights of all rounds, and moves to its own as it gains rounds.
    """
    are_far = _are_far_apart(state, disagreement)
    shared = _ml_poly_mean(state, state.regrets[int(are_far)], disagreement)
    if series < 0 or are_far or disagreement == 0:
        return shared
    seen = state.series[series].errors.seen
    share = seen / (seen + SHARED_ROUNDS)
    return shared + share * (
        _ml_poly_mean(state, state.series_regrets[series], disagreement) - shared
    )


@inner
def _ml_poly_mean(state: EstimateState, regrets: np.ndarray, disagreement: float) -> float:
    """Return the mean of the forecasts, weighted by max(1 + regret, 0) / (1 + squared regrets)."""
    total = 0.0
    total_weight = 0.0
    for k in range(len(regrets)):
        if math.isfinite(state.forecasts[k]):
            if disagreement == 0:
                return state.forecasts[k]
            weight = max(regrets[k].total + 1, 1e-12) / (regrets[k].squares + 1)
            total += weight * state.forecasts[k]
            total_weight += weight
    return total / total_weight


@inner
def update_regrets(
    state: EstimateState,
    series: int,
    anchor: float,
    target: float,
    disagreement: float,
    unit: float,
) -> None:
    """Add a round to the mixture's regrets, and to those of the round's series."""
    are_far = _are_far_apart(state, disagreement)
    regrets = state.regrets[int(are_far)]
    # Rounds with forecasts far apart are too few to forget any.
    decay = 1.0 if are_far else 1 - REGRET_RATE
    if state.settings[0].link == LOGIT:
        _add_regrets(state, regrets, anchor, target - logistic(anchor), 1.0, decay)
        return
    if are_far:
        size = disagreement / FAR
    elif recent_error_size(state) > 0:
        size = recent_error_size(state)
    else:
        size = disagreement
    update_scale(state.scales[DISAGREEMENTS], disagreement, RECENT_RATE, 0.0)
    size = max(unit * size, LEAST_SIZE)
    if series >= 0 and not are_far:
        _add_regrets(state, state.series_regrets[series], anchor, target - anchor, size, decay)
        # The shared regrets are those of the shared mixture.
        anchor = _ml_poly_mean(state, regrets, disagreement)
    _add_regrets(state, regrets, anchor, target - anchor, size, decay)


@inner
def _add_regrets(
    state: EstimateState,
    regrets: np.ndarray,
    mixture: float,
    error: float,
    size: float,
    decay: float,
) -> None:
    """Add each forecast's linearised regret, `error * (forecast - mixture) / size ** 2`."""
    for k in range(len(regrets)):
        if math.isfinite(state.forecasts[k]):
            gap = clipped((state.forecasts[k] - mixture) / size, 1e6)
            regret = clipped(error / size, MOST_ERRORS) * gap
            regrets[k].total = decay * regrets[k].total + regret
            regrets[k].squares = decay * regrets[k].squares + regret * regret


@inner
def score_candidates(state: EstimateState, series: int, inputs: np.ndarray, target: float) -> None:
    """Count a candidate as a forecast while it predicts the target better than the usual value."""
    baseline_error = abs(target_scale(state, series).centre - target)
    for k in range(len(inputs)):
        candidate = state.inputs[k]
        error = abs(inputs[k] - target)
        if candidate.role == CANDIDATE and error + baseline_error > 0:
            rate = max(1 / (state.scales[COMMON_SCALES + 2 * k + 1].seen + 1), RECENT_RATE)
            advantage = (baseline_error - error) / (baseline_error + error)
            candidate.merit += rate * (advantage - candidate.merit)
            threshold = -LEAST_MERIT if candidate.is_forecast else LEAST_MERIT
            candidate.is_forecast = candidate.merit > threshold


# Without forecasts


@inner
def usual_value(state: EstimateState, series: int, inputs: np.ndarray) -> float:
    """Return the anchor of a round with no forecast. It is a log-odds or a log if the link is."""
    settings = state.settings[0]
    summary = state.summary[0]
    if settings.link == LOGIT:
        # Laplace's rule of succession.
        chance = (state.scales[TARGET].centre * summary.learnt + 1) / (summary.learnt + 2)
        return math.log(chance / (1 - chance))
    if not summary.learnt:
        return _first_anchor(settings.link, inputs)
    if settings.link == IDENTITY:
        return target_scale(state, series).centre
    # The quantile of an exponential distribution with the targets' recent mean.
    mean = recent_target_size(state) if recent_target_size(state) > 0 else summary.error_cap
    return math.log(max(-mean * math.log1p(-settings.quantile_level), settings.least))


@spliced
def _first_anchor(link: int, inputs: np.ndarray) -> float:
    """Return an anchor from the inputs alone, for the rounds before any target is observed.

    Under LOG it errs on the large side, and is the largest input. Otherwise it is the mean of the
    neighbouring inputs that nearly agree, since those are likely to be forecasts of the target.
    """
    count = 0
    total = 0.0
    largest = 1.0
    for k in range(len(inputs)):
        if math.isfinite(inputs[k]):
            largest = max(largest, abs(inputs[k]))
            if k > 0 and abs(inputs[k] - inputs[k - 1]) < AGREEMENT * abs(inputs[k]):
                count = count + 2
                total = total + inputs[k] + inputs[k - 1]
    return math.log(largest) if link == LOG else total / max(count, 1)
