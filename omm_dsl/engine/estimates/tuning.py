"""The priors and drifts of the Kalman filters, for each kind of estimate.

In a filter, a coefficient's prior variance is the filter's `prior` times the feature's, and
likewise for its drift. The numbers are empirical, and nothing is proved of them. Run
benchmarks/estimates.py and benchmarks/panels.py before and after changing one.
"""

from __future__ import annotations

from typing import NamedTuple

from omm_dsl.compiler.elements import CheckedEstimate


class Variances(NamedTuple):
    """A coefficient's `prior` variance, and its `drift`: the variance that it gains in a round."""

    prior: float
    drift: float


class Tuning(NamedTuple):
    """The `Variances` of each filter, and the factors on them for each kind of feature."""

    filters: tuple[Variances, ...]
    intercept: Variances
    level: Variances
    bend: Variances
    fast: Variances
    slow: Variances
    series_fast: Variances
    series_slow: Variances
    inputs: Variances
    group_intercepts: Variances
    group_slopes: Variances

    @property
    def common_features(self) -> list[Variances]:
        """The factors of the common features, in the order of their numbers in `arrays.py`."""
        return [
            self.intercept,
            self.level,
            self.bend,
            self.fast,
            self.slow,
            self.series_fast,
            self.series_slow,
        ]


# A mean's filters range from one that trusts the anchor for good to one that drifts within dozens
# of rounds.
LOGISTIC = Tuning(
    filters=(
        Variances(prior=0, drift=0),
        Variances(prior=0.01, drift=1e-6),
        Variances(prior=0.3, drift=0),
        Variances(prior=0.3, drift=1e-4),
        Variances(prior=0.3, drift=0.01),
    ),
    intercept=Variances(prior=1, drift=1),
    level=Variances(prior=0.3, drift=0.1),
    bend=Variances(prior=0.3, drift=0),
    fast=Variances(prior=0.3, drift=0),
    slow=Variances(prior=0, drift=0),
    series_fast=Variances(prior=0, drift=0),
    series_slow=Variances(prior=0, drift=0),
    inputs=Variances(prior=0.3, drift=0.1),
    group_intercepts=Variances(prior=1, drift=0.3),
    group_slopes=Variances(prior=0.05, drift=0.01),
)
LINEAR = Tuning(
    filters=(
        Variances(prior=0, drift=0),
        Variances(prior=0.01, drift=1e-5),
        Variances(prior=3, drift=0),
        Variances(prior=0.1, drift=1e-3),
        Variances(prior=1, drift=0.03),
    ),
    intercept=Variances(prior=1, drift=1),
    level=Variances(prior=0.1, drift=0.03),
    bend=Variances(prior=0.1, drift=0),
    fast=Variances(prior=0.1, drift=0.01),
    slow=Variances(prior=0.1, drift=0),
    series_fast=Variances(prior=0.1, drift=0.01),
    series_slow=Variances(prior=0.1, drift=0),
    inputs=Variances(prior=1, drift=0.01),
    group_intercepts=Variances(prior=0.3, drift=0.2),
    group_slopes=Variances(prior=0.003, drift=0.03),
)
# The anchor is only a rough guide to a quantile, so none of its filters trusts the anchor.
QUANTILE = Tuning(
    filters=(
        Variances(prior=0.3, drift=0),
        Variances(prior=3, drift=1e-4),
        Variances(prior=3, drift=0.01),
        Variances(prior=3, drift=0.3),
    ),
    intercept=Variances(prior=3, drift=1),
    level=Variances(prior=0.3, drift=0),
    bend=Variances(prior=0.3, drift=0),
    fast=Variances(prior=0.3, drift=0),
    slow=Variances(prior=1, drift=0),
    series_fast=Variances(prior=0.3, drift=0),
    series_slow=Variances(prior=0.3, drift=0),
    inputs=Variances(prior=0.3, drift=0),
    group_intercepts=Variances(prior=0.3, drift=0.1),
    group_slopes=Variances(prior=0.01, drift=0),
)


def tuning_of(estimate: CheckedEstimate) -> Tuning:
    if estimate.level:
        return QUANTILE
    return LOGISTIC if estimate.logit_range else LINEAR
