"""An estimate's features, and the running scales by which they are standardised.

Every feature is bounded and has no units, so that one prior serves all data. One that cannot be
worked out in a round is 0. `disagreement` and `series` are as in `anchor.py`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from omm_dsl.engine.estimates import anchor as anchors
from omm_dsl.engine.estimates.anchor import RECENT_RATE, recent_error_size, recent_target_size
from omm_dsl.engine.estimates.arrays import (
    BEND,
    COMMON_FEATURES,
    COMMON_SCALES,
    ERRORS,
    FAST,
    FORECAST,
    IDENTITY,
    INTERCEPT,
    LARGEST,
    LEVEL,
    LOG,
    LOGIT,
    RECENT,
    SERIES_FAST,
    SERIES_SLOW,
    SLOW,
    TARGET,
    EstimateState,
)
from omm_dsl.engine.estimates.filters import logistic
from omm_dsl.engine.estimates.scales import clipped, log_height, size_of, update_scale, z_score
from omm_dsl.engine.estimates.series import log_growth, magnitude_of
from omm_dsl.kernel.jit import clear, hot, inner, spliced

# The rate at which the long-run scales forget.
LONG_RATE = 0.0002
# The error cap grows by at most this factor in a round, and fades at this rate. It is never more
# than so many usual errors.
CAP_GROWTH = 4.0
CAP_RATE = 0.001
MOST_CAP = 50.0


@inner
def make_features(
    state: EstimateState, series: int, unit: float, inputs: np.ndarray, features: np.ndarray
) -> float:
    """Fill a round's `features`, which exclude the groups', and return its anchor.

    The anchor is in the target's own units under IDENTITY, and otherwise on the model's scale.
    """
    disagreement = anchors.read_forecasts(state, inputs) / unit
    has_forecast = disagreement >= 0
    if has_forecast:
        anchor = anchors.mix_forecasts(state, series, disagreement)
    else:
        anchor = anchors.usual_value(state, series, inputs)
    clear(features)
    _fill_input_features(state, inputs, anchor, disagreement, unit, features)
    _fill_common_features(state, series, anchor, has_forecast, features)
    if series >= 0:
        _fill_series_features(state, state.series[series], magnitude_of(state, inputs), features)
    return anchor


@spliced
def _fill_input_features(
    state: EstimateState,
    inputs: np.ndarray,
    anchor: float,
    disagreement: float,
    unit: float,
    features: np.ndarray,
) -> None:
    """Fill in the two features of each input that is not blank."""
    settings = state.settings[0]
    for k in range(len(inputs)):
        if not math.isfinite(inputs[k]):
            continue
        first = COMMON_FEATURES + 2 * k
        second = first + 1
        distance_scale = state.scales[COMMON_SCALES + 2 * k]
        value_scale = state.scales[COMMON_SCALES + 2 * k + 1]
        if not state.inputs[k].is_forecast:
            has_series_unit = unit != state.summary[0].pooled_unit
            features[second] = z_score(value_scale, inputs[k])
            if settings.link == LOG:
                features[first] = log_height(value_scale, inputs[k])
            elif settings.link == IDENTITY and has_series_unit:
                # An input may also move all series by one amount, in the target's own units.
                features[first] = clipped(features[second] / unit, 8.0)
        elif settings.link == LOGIT:
            features[first] = state.forecasts[k] - anchor
            # A forecast at an end of the range has arbitrary log-odds, so it gets an indicator.
            if not settings.low < inputs[k] < settings.low + settings.width:
                features[second] = 1.0 if inputs[k] > settings.low else -1.0
        elif disagreement > 0:
            features[first] = z_score(distance_scale, (inputs[k] - anchor) / unit)


@spliced
def _fill_common_features(
    state: EstimateState, series: int, anchor: float, has_forecast: bool, features: np.ndarray
) -> None:
    """Fill in the intercept, and the features of the anchor and of the errors of all rounds."""
    link = state.settings[0].link
    latest_error = state.summary[0].latest_error
    features[INTERCEPT] = 1.0
    if link == LOGIT:
        features[FAST] = latest_error
        if has_forecast:
            features[LEVEL] = anchor
            features[BEND] = math.tanh(anchor)
    elif link == IDENTITY:
        errors = state.scales[ERRORS]
        if has_forecast:
            features[LEVEL] = z_score(anchors.target_scale(state, series), anchor)
        if errors.spread:
            features[FAST] = clipped(latest_error / errors.spread, 10.0)
        features[SLOW] = z_score(errors, state.scales[RECENT].centre)
    else:
        recent = recent_target_size(state)
        usual = state.scales[TARGET].centre
        if recent > 0 and usual > 0:
            features[FAST] = _soft_log(latest_error / recent)
            features[SLOW] = clipped(math.log(recent / usual), 5.0)


@inner
def _fill_series_features(
    state: EstimateState, series: Any, magnitude: float, features: np.ndarray
) -> None:
    """Fill in the features that compare a `SERIES` with its own past, whatever its size."""
    size = size_of(series.errors)
    if not size > 0:
        return
    if state.settings[0].link == IDENTITY:
        features[BEND] = log_growth(series, magnitude)
        features[SERIES_FAST] = clipped(series.latest / size, 4.0)
        features[SERIES_SLOW] = clipped(series.bias / size, 4.0)
        return
    features[LEVEL] = log_growth(series, magnitude)
    features[BEND] = log_growth(series, series.magnitudes.recent)
    features[SERIES_FAST] = _soft_log(series.latest / size)
    features[SERIES_SLOW] = _soft_log(series.errors.recent / series.errors.usual)
    # These replace the first input's features, which compare it with its values in all series.
    clear(features[COMMON_FEATURES : COMMON_FEATURES + 2])


@spliced
def _soft_log(ratio: float) -> float:
    """Return a logarithm that is 0 at a ratio of 1, and stays finite at 0."""
    return math.log((ratio + 0.2) / 1.2)


# Learning the scales


@inner
def update_anchor_and_scales(
    state: EstimateState,
    series: int,
    unit: float,
    inputs: np.ndarray,
    anchor: float,
    target: float,
    most_error: float,
) -> float:
    """Update the anchor's weights and the scales with an observed target.

    Return the anchor's error, in the round's `unit` and cut to the error cap. In the scales, that
    error counts as at most `most_error`.
    """
    settings = state.settings[0]
    summary = state.summary[0]
    disagreement = anchors.read_forecasts(state, inputs) / unit
    if disagreement > 0:
        anchors.update_regrets(state, series, anchor, target, disagreement, unit)
    anchors.score_candidates(state, series, inputs, target)
    if settings.link == IDENTITY and disagreement > 0:
        for k in range(len(inputs)):
            if math.isfinite(state.forecasts[k]):
                distance = in_units(inputs[k] - anchor, unit)
                update_scale(state.scales[COMMON_SCALES + 2 * k], distance, LONG_RATE, 0.0)
    update_input_scales(state, inputs)
    if settings.link == LOGIT:
        # A bounded target has no outliers, so its plain mean will do. The mean of an explored
        # target would follow the learner's own choices, so that one stays fixed.
        if not settings.is_explored:
            targets = state.scales[TARGET]
            targets.centre += (target - targets.centre) / (summary.learnt + 1)
        return target - logistic(anchor)
    if settings.link == LOG:
        error = min(in_units(target, unit), most_error)
        update_scale(state.scales[TARGET], error, LONG_RATE, 0.0)
    else:
        error = clipped(in_units(target - anchor, unit), most_error)
        update_scale(state.scales[TARGET], target, LONG_RATE, 0.0)
        update_scale(state.scales[ERRORS], error, LONG_RATE, 0.0)
    return _update_error_cap(state, error)


@hot
def in_units(value: float, unit: float) -> float:
    """Return `value / unit`, kept small enough to be squared."""
    return clipped(value / unit, 2 * LARGEST)


@inner
def update_input_scales(state: EstimateState, inputs: np.ndarray) -> None:
    """Add a round's inputs to the scales by which they are standardised."""
    for k in range(len(inputs)):
        if state.inputs[k].role != FORECAST and math.isfinite(inputs[k]):
            update_scale(state.scales[COMMON_SCALES + 2 * k + 1], inputs[k], LONG_RATE, 0.0)


@inner
def _update_error_cap(state: EstimateState, error: float) -> float:
    """Update the error cap and the scale of recent errors. Return the error, cut to the cap.

    It is cut to the cap as that was before, so one outlier raises the cap only for later errors.
    """
    summary = state.summary[0]
    capped_error = clipped(error, summary.error_cap)
    size = abs(error)
    if summary.error_cap:
        size = min(size, CAP_GROWTH * summary.error_cap)
    summary.error_cap = max(size, (1 - CAP_RATE) * summary.error_cap)
    # After a quiet season, an error that is ordinary in the long run is no outlier.
    long_run_spread = state.scales[TARGET if state.settings[0].link == LOG else ERRORS].spread
    update_scale(state.scales[RECENT], error, RECENT_RATE, long_run_spread)
    if recent_error_size(state) > 0:
        summary.error_cap = min(summary.error_cap, MOST_CAP * recent_error_size(state))
        summary.latest_error = clipped(summary.latest_error, summary.error_cap)
    return clipped(capped_error, summary.error_cap)
