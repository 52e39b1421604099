"""An estimate's part in Thompson sampling, by which an objective explores under bandit feedback.

An estimate is *explored* if an objective predicts with it, and its target is observed only after
some actions (`seen when`). Then:

1. With each prediction, `loop.py` writes the posterior standard deviation. The deviation grows
while no target is observed, so that an action that was dropped is tried again. 2.
`kernel/favourite.py` draws normal posterior samples around the prediction. It gives each action
   the share of the samples under which that action is best.

This module sets the priors for the mean of a bounded target. They are wider than those of
`tuning.py`, since an action that a prior rules out is never tried, and so never learnt. They are
empirical too: benchmarks/objectives.py measures them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from omm_dsl.compiler.elements import CheckedEstimate
from omm_dsl.engine.estimates.arrays import (
    COMMON_FEATURES,
    INTERCEPT,
    LEVEL,
    TARGET,
    EstimateState,
)


class _Filter(NamedTuple):
    """A filter's prior variance, its drift in a round, and its relative weight at the start."""

    prior: float
    drift: float
    weight: float


FILTERS = (
    _Filter(prior=3, drift=0, weight=8),
    _Filter(prior=3, drift=1e-6, weight=8),
    _Filter(prior=1, drift=1e-5, weight=4),
    _Filter(prior=10, drift=1e-4, weight=4),
    _Filter(prior=3, drift=1e-2, weight=1),
)
# The features' factors on a filter's prior, and a group's factor on its drift.
INTERCEPT_PRIOR = 4.0
LEVEL_PRIOR = 1.0
INPUT_PRIOR = 1.0
GROUP_PRIOR = 0.3
GROUP_DRIFT = 0.1
# With a forecast there is less to learn, so the prior variances are multiplied by this.
PRIOR_WITH_FORECAST = 0.05


def prepare_to_explore(state: EstimateState, estimate: CheckedEstimate) -> None:
    """Mark a new estimate as explored. If its target is bounded, give it the wide priors."""
    state.settings["is_explored"] = True
    if not estimate.logit_range:
        return
    priors, drifts, weights = np.array(FILTERS).T
    if any(estimate.forecasts):
        priors *= PRIOR_WITH_FORECAST
    # The members of the ensemble are its Kalman filters.
    members = state.members
    members["prior"] = priors
    members["drift"] = drifts
    members["first_weight"] = weights / weights.sum()
    members["weight"] = members["first_weight"]

    # Each input has two features: see `_fill_input_features` in features.py.
    first_group = COMMON_FEATURES + 2 * len(state.inputs)
    group_intercepts = state.features[first_group : first_group + len(state.groups)]
    group_intercepts["prior"] = GROUP_PRIOR
    group_intercepts["drift"] = GROUP_DRIFT
    feature_priors = state.features["prior"]
    # Of the common features, keep only the intercept and the level. Recent errors are those of
    # whichever rows the learner chose to observe, and say little of the next row.
    feature_priors[:COMMON_FEATURES] = 0.0
    feature_priors[INTERCEPT] = INTERCEPT_PRIOR
    feature_priors[LEVEL] = LEVEL_PRIOR
    feature_priors[COMMON_FEATURES:first_group] = INPUT_PRIOR
    # Without a forecast, the anchor is at even odds. features.py never moves it, once explored.
    state.scales["centre"][TARGET] = 0.5
