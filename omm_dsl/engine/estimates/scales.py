"""Robust running statistics, which no single value can upset for long.

A `SCALE` has the centre and the spread of any values. A `SIZE` has the mean of values that are
never negative. Both are moving averages of values that are first cut to a plausible range, and both
start again when a run of values shows that range to be wrong.
"""

from __future__ import annotations

import math
from typing import Any

from omm_dsl.kernel.jit import hot, inner

# For a normal distribution, the mean absolute deviation is about so many standard deviations.
DEVIATIONS_IN_A_SPREAD = 0.8
# A value counts as at most so many spreads from the centre, which is 4 standard deviations.
MOST_SPREADS = 5.0
# A scale starts again after so many *strays* in a row. Those are values further out than that, or
# within `CLOSE` spreads of the value that began the run.
MOST_STRAYS = 30
CLOSE = 0.02

# The least rates of a size's two moving averages.
RECENT_RATE = 0.04
USUAL_RATE = 0.01
# A value counts as at most so many times the larger average, or as the largest earlier value.
MOST_SIZES = 6.0
# That largest value grows by at most this factor with each value, and fades at this rate.
LARGEST_GROWTH = 4.0
LARGEST_RATE = 0.002
# A size starts again after a run of values below `TINY` times the usual one. The run must be longer
# than `YOUNG`, or than half of all the values.
TINY = 0.003
YOUNG = 20


@hot
def between(value: float, least: float, most: float) -> float:
    return min(max(value, least), most)


@hot
def clipped(value: float, limit: float) -> float:
    return between(value, -limit, limit)


@hot
def z_score(scale: Any, value: float) -> float:
    """Return a value's distance from the centre in standard deviations, cut to 4 of them."""
    if not scale.spread > 0:
        return 0.0
    return DEVIATIONS_IN_A_SPREAD * clipped((value - scale.centre) / scale.spread, MOST_SPREADS)


@hot
def log_height(scale: Any, value: float) -> float:
    """Return about log((value - bottom) / (centre - bottom)), kept within about 4 of 0."""
    if not (scale.spread > 0 and scale.centre > scale.bottom):
        return 0.0
    height = between((value - scale.bottom) / (scale.centre - scale.bottom), 0.0, 50.0)
    return math.log(0.98 * height + 0.02)


@inner
def update_scale(scale: Any, value: float, least_rate: float, usual_step: float) -> None:
    """Add a value to a `SCALE`, whose moving averages forget at `least_rate` or faster.

    The value is first cut to the range of the earlier ones, so that not even an early outlier
    counts. Its step from the centre is then cut to `MOST_SPREADS`, or to `usual_step` if that is
    larger. A repeat of the last value leaves the spread alone, so that never falls to 0.
    """
    is_tie = value == scale.last
    scale.last = value
    if not is_tie:
        _count_strays(scale, value)
    if not scale.seen:
        scale.lowest = value
        scale.highest = value
    cut_value = between(value, scale.lowest, scale.highest)
    scale.lowest = min(scale.lowest, value)
    scale.highest = max(scale.highest, value)
    scale.seen += 1
    if scale.seen <= 3:
        # The third value, cut to the range of the first two, is the median of the three.
        scale.centre = cut_value
        scale.bottom = cut_value
        return
    step = cut_value - scale.centre
    if scale.spread > 0:
        step = clipped(step, max(MOST_SPREADS * scale.spread, usual_step))
    scale.bottom = min(scale.bottom, scale.centre + step)
    rate = max(1 / (scale.seen - 2), least_rate)
    scale.centre += rate * step
    if not scale.spread > 0:
        scale.spread = abs(step)
    elif not is_tie:
        scale.spread += rate * (abs(step) - scale.spread)


@hot
def _count_strays(scale: Any, value: float) -> None:
    """Count a run of values that the spread does not fit. After a long one, restart the scale."""
    is_far = abs(value - scale.centre) > MOST_SPREADS * scale.spread
    if is_far or abs(value - scale.first_stray) < CLOSE * scale.spread:
        scale.strays += 1
    else:
        scale.strays = 0
        scale.first_stray = value
    if scale.strays > MOST_STRAYS:
        scale.seen = 0
        scale.spread = 0
        scale.strays = 0


@hot
def size_of(size: Any) -> float:
    """Return the size that the next value is expected to have."""
    return (size.recent + size.usual) / 2


@hot
def update_size(size: Any, value: float, prior_size: float) -> float:
    """Add a value that is not negative to a `SIZE`. Return the value as it was cut.

    Unlike a scale, a size is of use from its first value, which is cut to a multiple of the
    `prior_size` unless that is 0. The cuts are loose at first, so a prior that is wrong by a factor
    of a million is put right in a few values.
    """
    if value:
        size.strays = size.strays + 1 if value < TINY * size.usual else 0.0
    if size.strays > min(size.seen / 2, YOUNG):
        # The earlier values were outliers, or the series has shrunk. An old one may grow back.
        if size.seen < YOUNG:
            size.largest = 0.0
        size.seen = 0.0
        size.strays = 0.0
        size.recent = 0.0
        size.usual = 0.0
        prior_size = 0.0
    largest = size.largest if size.seen > 3 else 0.0
    plausible = min(value, LARGEST_GROWTH * largest) if largest else value
    size.largest = max(plausible, (1 - LARGEST_RATE) * size.largest)
    size.seen += 1
    expected = max(size.recent, size.usual) if size.usual > 0 else prior_size
    if expected > 0:
        value = min(value, max((MOST_SIZES + 200 / size.seen**2) * expected, largest))
    size.recent += max(1 / size.seen, RECENT_RATE) * (value - size.recent)
    size.usual += max(1 / size.seen, USUAL_RATE) * (value - size.usual)
    return value
