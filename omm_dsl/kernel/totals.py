"""The arithmetic of a `total`: a compensated sum, whose error does not grow with its length."""

from __future__ import annotations

import math
from typing import Any

from omm_dsl.compiler.expressions.total_rounding import RELATIVE_ERROR
from omm_dsl.kernel.arrays import record
from omm_dsl.kernel.jit import inner

# `error` is what has been left out of the `rounded` sum, and `size` adds up the terms' absolute
# values. A total may start again whenever some `key`, such as the day, changes. One without has 0.
TOTAL = record("rounded error size key")
# So many digits of a total's size are free of its terms' rounding.
SURE_DIGITS = 14


@inner
def add_term(total: Any, term: float, key: float) -> None:
    """Add a term by Neumaier's summation. Under a new key the total first starts again."""
    if key != total.key:
        total.rounded = 0.0
        total.error = 0.0
        total.size = 0.0
        total.key = key
    rounded = total.rounded + term
    if abs(total.rounded) >= abs(term):
        total.error += (total.rounded - rounded) + term
    else:
        total.error += (term - rounded) + total.rounded
    total.rounded = rounded
    total.size += abs(term)


@inner
def read_total(total: Any, key: float) -> float:
    """Return the total as a round with this `key` reads it.

    It is the nearest short decimal, if it differs from that only by its terms' rounding. So
    payments and refunds that cancel leave exactly 0.
    """
    if key != total.key or not total.size > 0:
        return 0.0
    value = total.rounded + total.error
    decimals = SURE_DIGITS - math.ceil(math.log10(total.size))
    # Larger powers of 10 are not exact in a float.
    if not 0 <= decimals <= 22:
        return value
    scale = 10.0**decimals
    nearest = math.floor(value * scale + 0.5) / scale
    return nearest if abs(nearest - value) <= RELATIVE_ERROR * total.size / 2 else value
