"""Checks the numeric arguments of the ready-made problems, and declares them in the spec."""

from __future__ import annotations

import math
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real
from typing import Any

from omm_dsl.api.model import Model
from omm_dsl.language.expressions import Expression, refuse
from omm_dsl.language.literals import plain_value


def is_finite(value: Any) -> bool:
    return isinstance(plain_value(value), Real | Decimal) and math.isfinite(value)


def _check_coverage(coverage: Any) -> None:
    if not (is_finite(coverage) and 0 < coverage < 1):
        refuse(f"`coverage` is {coverage!r}", "Give a share between 0 and 1, such as 0.9.")


def declare_coverage(m: Model, coverage: Any) -> Expression:
    _check_coverage(coverage)
    return m.param("coverage", coverage)


def declare_percentages(m: Model, coverages: Iterable[float]) -> Expression:
    """Declare the set of several rates of coverage, in percent, as in the column `lower_80`."""
    if not (rates := list(coverages)):
        refuse("`coverage` is empty", "Give at least one share, as in [0.5, 0.9].")
    for rate in rates:
        _check_coverage(rate)
    return m.set("Percents", sorted({100 * Decimal(str(rate)) for rate in rates}))


def declare_positive(m: Model, name: str, value: float) -> Expression:
    if not (is_finite(value) and value > 0):
        refuse(f"`{name}` is {value!r}", "Give a finite number above 0.")
    return m.param(name, value)


def declare_count(m: Model, name: str, count: int) -> Expression:
    if not (is_finite(count) and count >= 1 and count == int(count)):
        refuse(f"`{name}` is {count!r}", "Give a whole number of at least 1.")
    return m.param(name, count)
