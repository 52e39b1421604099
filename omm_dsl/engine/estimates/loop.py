"""An estimate's part in a round: `_predict` when it is issued, and `_learn` when it is settled.

The filters work on the *model's scale*, which depends on the link:

    IDENTITY   (target - anchor) / unit, so the anchor itself is 0 there
    LOG        log(target / unit)
    LOGIT      the log-odds of the target's mean, with the target's range mapped to [0, 1]

`cells` are the round's cells for this estimate, and `layout` says where each thing is in them.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from omm_dsl.engine.estimates import categories, coverage, filters
from omm_dsl.engine.estimates.anchor import recent_error_size
from omm_dsl.engine.estimates.arrays import (
    CHECK_CAPACITY,
    IDENTITY,
    LARGEST,
    LEARN,
    LOG,
    LOGIT,
    POOLED,
    READ_CATEGORIES,
    CellLayout,
    EstimateState,
)
from omm_dsl.engine.estimates.features import (
    in_units,
    make_features,
    update_anchor_and_scales,
    update_input_scales,
)
from omm_dsl.engine.estimates.scales import between, clipped
from omm_dsl.engine.estimates.series import (
    best_source,
    largest_error,
    magnitude_of,
    series_of,
    unit_of,
    update_sources,
)
from omm_dsl.kernel.jit import Packed, entry, hot, inner, spliced, unpack

# For `jit.entry`: what users are told is being compiled, and about how many seconds that takes.
PIECE = "the estimates"
EFFORT = 6

# While no target is observed, the posterior variance v widens to v + growth * (v + BASE_VARIANCE),
# where growth = unobserved rounds / (PATIENCE * (observed rounds + PRIOR_ROUNDS)).
PATIENCE = 3.0
PRIOR_ROUNDS = 30
BASE_VARIANCE = 0.25

# Limits on a prediction. A correction, or under LOG the estimate, is at most so many error caps.
MOST_CAPS = 1.1
# Under LOG, it is at most so far below the anchor. Under LOGIT, at most so far from it.
MOST_LOG_DROP = 4.0
MOST_LOG_ODDS = 30.0
# Under LOG, a coverage margin may raise it to so many times the largest error.
MOST_WIDENING = 10.0

# In the scales that all series share, an error counts as at most so many times its expected size.
MOST_UNITS = 5.0
# For a quantile at the level q the limit is at least this over 1 - q, since a high quantile is
# learnt from the large errors. Both numbers are empirical.
MOST_UNITS_IN_TAIL = 0.5
# The rates of some moving averages in the summary. A `LEAST_` rate is the floor of one that falls
# as 1 / n.
LATEST_RATE = 0.15
LEAST_LATENESS_RATE = 0.002
LEAST_LOGIT_NOISE_RATE = 0.001
NOISE_RATE = 0.05
LEAST_LOSS_RATE = 0.01

# Mixing the filters. In one round, a filter's loss counts as at most so far from the mixture's.
MOST_REGRET = 4.0
# A filter starts again if the moving average of that difference passes `MOST_LAG`.
LAG_RATE = 0.02
MOST_LAG = 1.0
# In each round, at least this share of the weight is handed out as it was at the start.
LEAST_FIXED_SHARE = 1e-4
LEAST_CHANCE = 1e-12


@entry
def run_task(
    packed: Packed[tuple[EstimateState, CellLayout, int]],
    round_cells: np.ndarray,
    play: Any,
    steps: int,
    task: int,
) -> bool:
    """Do one `task` of an estimate for the kernel's loop, which gives every callee these arguments.

    Return false if Python must first make space for more categories.
    """
    state, layout, first_cell = unpack(packed)
    cells = round_cells[first_cell:]
    if task == READ_CATEGORIES:
        categories.read_categories(state, layout, cells)
        return True
    if task == CHECK_CAPACITY:
        return categories.has_capacity(state)
    has_target = task == LEARN and abs(cells[layout.target]) < LARGEST
    categories.find_open_groups(state, layout, cells, has_target)
    if task == LEARN:
        _learn(state, layout, cells)
        return True
    # Blank any huge input. A text counts only as a group, and its code is above `LARGEST` too.
    for k in range(layout.groups):
        if not abs(cells[k]) < LARGEST:
            cells[k] = np.nan
    _predict(state, layout, cells)
    return True


# Predicting


@inner
def _predict(state: EstimateState, layout: CellLayout, cells: np.ndarray) -> None:
    """Write to the cells the estimate, its standard deviation, and all that `_learn` will need."""
    settings = state.settings[0]
    summary = state.summary[0]
    inputs = cells[: layout.groups]
    features = cells[layout.features : layout.predictions]
    source = best_source(state)
    series = series_of(state, source)
    unit = unit_of(state, source, magnitude_of(state, inputs))
    anchor = make_features(state, series, unit, inputs, features)
    count = filters.list_active_features(state, features)

    scaled_anchor = 0.0 if settings.link == IDENTITY else anchor
    largest = np.inf if source == POOLED else largest_error(state, source) / unit
    least, most = _limits(state, scaled_anchor, largest)
    predictions = cells[layout.predictions : layout.anchor]
    value = _mix_filters(state, count, scaled_anchor, least, most, predictions)
    if settings.quantile_level:
        value = between(value + coverage.correction(state) * summary.noise_scale, least, most)
        value += coverage.margin(state, series)

    # Back to the target's own scale.
    if settings.link == LOGIT:
        value = settings.low + settings.width * value
    elif settings.link == LOG:
        if value > most:
            widest = MOST_WIDENING * largest_error(state, source) / unit
            value = min(value, max(math.log(widest), most))
        value = unit * math.exp(value)
    else:
        value = anchor + unit * value
        if not summary.has_been_negative and _has_only_nonnegative_forecasts(state):
            value = max(value, 0.0)

    cells[layout.value] = between(value, settings.least, settings.most)
    cells[layout.anchor] = anchor
    cells[layout.unit] = unit
    cells[layout.error_cap] = summary.error_cap
    cells[layout.learnt] = summary.learnt
    cells[layout.deviation] = 0.0
    if settings.is_explored:
        cells[layout.deviation] = _posterior_deviation(state, count, unit)


@hot
def _limits(state: EstimateState, anchor: float, largest: float) -> tuple[float, float]:
    """Return the lowest and the highest prediction that a filter may make, on the model's scale.

    The `anchor` is on that scale too. `largest` is the largest plausible error, in the round's
    unit.
    """
    settings = state.settings[0]
    cap = MOST_CAPS * state.summary[0].error_cap
    if settings.link == LOG:
        most = min(max(math.log(cap + settings.least), anchor), math.log(largest + settings.least))
        return min(anchor - MOST_LOG_DROP, most), most
    distance = min(cap, largest) if settings.link == IDENTITY else MOST_LOG_ODDS
    return anchor - distance, anchor + distance


@spliced
def _mix_filters(
    state: EstimateState,
    count: int,
    anchor: float,
    least: float,
    most: float,
    predictions: np.ndarray,
) -> float:
    """Fill in each filter's prediction, and return their weighted mean.

    All are on the model's scale, except that under LOGIT the results are chances.
    """
    is_logistic = state.settings[0].link == LOGIT
    # Averaging the distances from the anchor keeps an uncorrected estimate exactly at the anchor.
    origin = 0.0 if is_logistic else anchor
    mean_distance = 0.0
    for member in range(len(state.members)):
        prediction = between(anchor + filters.linear_term(state, member, count), least, most)
        if is_logistic:
            prediction = filters.logistic(prediction)
        predictions[member] = prediction
        mean_distance += state.members[member].weight * (prediction - origin)
    return origin + mean_distance


@spliced
def _posterior_deviation(state: EstimateState, count: int, unit: float) -> float:
    """Return the standard deviation from which Thompson sampling draws.

    It is in the target's own units under IDENTITY, and otherwise on the model's scale.
    """
    settings = state.settings[0]
    summary = state.summary[0]
    variance = 0.0
    for member in range(len(state.members)):
        variance += state.members[member].weight * filters.variance_of(state, member, count)
    # The variance grows in proportion, so that the rows of which least is known are tried first.
    growth = summary.rounds_without_target / (PATIENCE * (summary.learnt + PRIOR_ROUNDS))
    variance += growth * (variance + BASE_VARIANCE)
    if settings.link != IDENTITY:
        return math.sqrt(variance)
    # Only a mean is explored, and its `noise_scale` is a variance.
    variance *= summary.noise_scale
    return math.sqrt(variance) * unit


@hot
def _has_only_nonnegative_forecasts(state: EstimateState) -> bool:
    """Whether the estimate has declared forecasts, and no forecast is negative in this round."""
    for forecast in state.forecasts:
        if forecast < 0:
            return False
    # Under IDENTITY, only an estimate with declared forecasts keeps series.
    return len(state.series) > 0


# Learning


@inner
def _learn(state: EstimateState, layout: CellLayout, cells: np.ndarray) -> None:
    """Learn from a settled round, with the features that it had when it was issued.

    The predictions of that time score the filters. Each Kalman update predicts afresh.
    """
    settings = state.settings[0]
    summary = state.summary[0]
    inputs = cells[: layout.groups]
    anchor = cells[layout.anchor]
    target = cells[layout.target]
    value = cells[layout.value]
    count = filters.list_active_features(state, cells[layout.features : layout.predictions])
    if not abs(target) < LARGEST:
        # The target was not observed. The inputs still count, or one that never varied in the
        # observed rounds would have no spread, and so no feature to explore.
        update_input_scales(state, inputs)
        summary.rounds_without_target += 1
        filters.add_drift(state, count)
        return

    is_miss = target > value
    if settings.link == LOGIT:
        target = between((target - settings.low) / settings.width, 0.0, 1.0)
        value = (value - settings.low) / settings.width
    has_unit = _update_statistics(state, inputs, anchor, target, cells[layout.error_cap])
    lateness = summary.learnt - cells[layout.learnt]
    summary.learnt += 1
    summary.rounds_without_target = 0
    rate = max(1 / summary.learnt, LEAST_LATENESS_RATE)
    summary.lateness += rate * (lateness - summary.lateness)
    # A prediction made before the errors had any size says nothing of the filters.
    had_scale = has_unit and cells[layout.learnt] > 0 and recent_error_size(state) > 0
    if settings.link != LOGIT and not had_scale:
        return

    # To the model's scale. Under LOGIT, the target and the value stay chances.
    unit = cells[layout.unit]
    floor = -np.inf
    if settings.link == LOG:
        floor = anchor - MOST_LOG_DROP
        value = math.log(value / unit)
        target = math.log(max(target, 1e-3 * settings.least) / unit)
    elif settings.link == IDENTITY:
        value = in_units(value - anchor, unit)
        target = in_units(target - anchor, unit)
        anchor = 0.0
        if not settings.quantile_level:
            target = clipped(target, min(cells[layout.error_cap], summary.error_cap))

    _update_noise_scale(state, target, value)
    _reweigh_filters(state, cells[layout.predictions : layout.anchor], target, value)
    if settings.quantile_level:
        coverage.count_round(state, is_miss)
    filters.start_new_features(state, count)
    filters.add_drift(state, count)
    filters.update(state, count, anchor, target, floor)


@inner
def _update_statistics(
    state: EstimateState, inputs: np.ndarray, anchor: float, target: float, cap_at_issue: float
) -> bool:
    """Update the anchor, the scales and the series with a round. Return whether it has a unit.

    A series whose errors have all been 0 has no unit, so its rounds teach the others nothing.
    """
    settings = state.settings[0]
    summary = state.summary[0]
    source = best_source(state)
    series = series_of(state, source)
    magnitude = magnitude_of(state, inputs)
    error = target if settings.link == LOG else target - anchor
    has_unit = series < 0 or error != 0 or state.series[series].errors.usual > 0
    if has_unit:
        # A large error raises its series' unit. If it raised the shared scales as much, it would
        # count twice.
        most_error = np.inf
        if source != POOLED and summary.reference_error > 0:
            most_units = max(MOST_UNITS, MOST_UNITS_IN_TAIL / (1 - settings.quantile_level))
            most_error = most_units * summary.reference_error
        unit = unit_of(state, source, magnitude)
        capped = update_anchor_and_scales(state, series, unit, inputs, anchor, target, most_error)
        if settings.link == LOG:
            summary.latest_error += LATEST_RATE * (capped - summary.latest_error)
        elif settings.link == LOGIT:
            summary.latest_error = capped
        else:
            # A spike that lasts a whole batch raises the present cap as the batch is settled.
            summary.latest_error = clipped(capped, cap_at_issue)
    if len(state.series):
        update_sources(state, source, magnitude, error, target)
    if target < 0:
        summary.has_been_negative = True
    return has_unit


@inner
def _update_noise_scale(state: EstimateState, target: float, value: float) -> None:
    """Update `summary.noise_scale` with the error of the estimate's `value`."""
    settings = state.settings[0]
    summary = state.summary[0]
    error = target - value
    if settings.link == LOGIT:
        # A target that keeps to a corner of its range has first errors that dwarf all later ones.
        # So the early errors of a target that is not 0 or 1 are forgotten faster.
        speed = 4 if 0 < target < 1 else 1
        rate = max(speed / (summary.learnt + 10), LEAST_LOGIT_NOISE_RATE)
        summary.noise_scale += rate * (error * error - summary.noise_scale)
        summary.coin_variance += rate * (value * (1 - value) - summary.coin_variance)
    elif settings.quantile_level:
        # The tail's scale is kept from a tenth of the usual error to twice it.
        usual = 1.0 if settings.link == LOG else recent_error_size(state)
        is_in_tail = (error > 0) == (settings.quantile_level >= 0.5)
        if is_in_tail:
            summary.noise_scale += NOISE_RATE * (min(abs(error), 2 * usual) - summary.noise_scale)
        summary.noise_scale = between(summary.noise_scale, 0.1 * usual, 2 * usual)
    else:
        # An error counts as at most six of the anchor's usual ones.
        most = (6 * recent_error_size(state)) ** 2
        rate = max(1 / summary.learnt, NOISE_RATE) if summary.noise_scale else 1.0
        summary.noise_scale += rate * (min(error * error, most) - summary.noise_scale)
        summary.noise_scale = min(summary.noise_scale, most)


@inner
def _reweigh_filters(
    state: EstimateState, predictions: np.ndarray, target: float, value: float
) -> None:
    """Update the filters' weights by exponential weights, with Herbster and Warmuth's fixed share.

    The fixed share lets a filter that has been poor for long take over soon after a change. Losses
    are divided by a scale that makes them about log likelihoods.
    """
    settings = state.settings[0]
    summary = state.summary[0]
    if settings.link == LOG:
        # The loss is of the target itself, which counts as at most e^3 times the estimate.
        target = math.exp(min(target, value + 3))
    mixture_loss = _loss(state, value, target)
    if settings.quantile_level:
        summary.loss += max(1 / summary.learnt, LEAST_LOSS_RATE) * (mixture_loss - summary.loss)
        summary.loss = min(summary.loss, recent_error_size(state))
        scale = 2 * summary.loss
    elif settings.link == LOGIT:
        scale = filters.dispersion(state)
    else:
        scale = 2 * summary.noise_scale
    if not scale > 0:
        return
    total_weight = 0.0
    for number in range(len(state.members)):
        member = state.members[number]
        loss = _loss(state, predictions[number], target)
        regret = clipped((loss - mixture_loss) / scale, MOST_REGRET)
        member.weight *= math.exp(-filters.delay_discount(state) * regret)
        total_weight += member.weight
        member.lag += LAG_RATE * (regret - member.lag)
        if member.lag > MOST_LAG:
            member.lag = 0.0
            filters.restart(state, number)
    share = max(1 / (summary.learnt + 2), LEAST_FIXED_SHARE)
    for member in state.members:
        member.weight = (1 - share) * member.weight / total_weight + share * member.first_weight


@hot
def _loss(state: EstimateState, prediction: float, target: float) -> float:
    """Return the log loss of a chance, the pinball loss of a quantile, or the squared error."""
    settings = state.settings[0]
    if settings.link == LOGIT:
        chance = between(prediction, LEAST_CHANCE, 1 - LEAST_CHANCE)
        loss = -target * math.log(chance) if target > 0 else 0.0
        return loss - (1 - target) * math.log1p(-chance) if target < 1 else loss
    error = target - (math.exp(prediction) if settings.link == LOG else prediction)
    if settings.quantile_level:
        return error * (settings.quantile_level - (error < 0))
    return error * error
