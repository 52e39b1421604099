"""The records and arrays of one estimate. The package's docstring defines the terms."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from omm_dsl.kernel.arrays import record

# The tasks that the kernel's loop gives to an estimate. Its trees take the first two.
PREDICT, LEARN, READ_CATEGORIES, CHECK_CAPACITY = range(4)
# A target or an input beyond this counts as blank, since its square would overflow.
LARGEST = 1e150
# The links, which take the target to the scale on which the model is linear.
IDENTITY, LOGIT, LOG = range(3)

# The first so many features to appear share a full covariance matrix, the *dense block*. Later ones
# have only a variance each, which bounds the cost of a round.
BLOCK = 48
# The `place` of a feature outside the block: it has not appeared yet, or it has only a variance.
UNSEEN = -2
DIAGONAL = -1
# Categories are also hashed into so many shared slots. The trees read the slots, and so do the
# filters for the categories beyond `most_categories`.
SHARED_SLOTS = 1024

# The features that every estimate has. `features.py` gives their formulas.
#   INTERCEPT                  1
#   LEVEL                      how high the anchor or the forecast is
#   BEND                       under LOGIT the anchor's tanh, and otherwise the series' log growth
#   FAST, SLOW                 the anchor's latest errors, and its errors over a longer time
#   SERIES_FAST, SERIES_SLOW   the same two within the round's series
# Then come two for each input, an intercept for each group, and a slope on LEVEL for each group.
INTERCEPT, LEVEL, BEND, FAST, SLOW, SERIES_FAST, SERIES_SLOW, COMMON_FEATURES = range(8)
# The `SCALE`s that every estimate has.
#   TARGET           of the target
#   ERRORS, RECENT   of the anchor's errors, over a long and a short time
#   DISAGREEMENTS    of the distance between the lowest and the highest forecast
# Then come two for each input: of its distance from the anchor, and of its values.
# Under the LOG link, wherever the anchor's error is spoken of, the target itself stands for it.
TARGET, ERRORS, RECENT, DISAGREEMENTS, COMMON_SCALES = range(5)
# An input's role: a plain feature, a feature that may prove to be a forecast, or a forecast.
PLAIN, CANDIDATE, FORECAST = range(3)
# The sources of a round's unit, which `series.py` explains. The round's k-th group is the source
# `FIRST_GROUP + k`.
POOLED, POWER_LAW, FIRST_GROUP = range(3)
NO_SERIES = -1

# What the spec fixes about an estimate.
#   quantile_level    the level of a quantile, or 0 for a mean
#   low, width        a bounded target lies from `low` to `low + width`
#   least, most       the estimate's own range
#   is_explored       whether Thompson sampling needs the posterior standard deviation
#   has_plain_input   whether the link is the identity and some input is not a declared forecast
#   groups            the number of groups that the spec gives it, categories aside
#   most_categories   how many categories may have a group to themselves
SETTINGS = record(
    "quantile_level low width least most", "link is_explored has_plain_input groups most_categories"
)
# Running statistics of the whole estimate. Errors are in the units of their rounds.
#   learnt              the number of targets observed
#   lateness            the mean number of targets observed between a prediction and its own target
#   noise_scale         the estimate's mean squared error. For a quantile, the mean distance from it
#                       of the targets in its tail
#   coin_variance       under LOGIT, the mean of p * (1 - p) over the predicted chances p
#   loss                a quantile's mean pinball loss
#   error_cap           about the anchor's largest recent error, which bounds errors and corrections
#   latest_error        the anchor's last error. Under LOG, a fast moving average
#   reference_error     the size that an error is expected to have, once divided by its unit
#   pooled_unit         the unit from the source POOLED
#   power               within a series, errors grow as this power of the forecast
#   power_precision     the summed curvature by which steps of `power` are divided
#   block_size          the number of features in the block
#   categories          the number of groups that categories and shared slots have taken
#   has_been_negative   whether any target was negative
#   rounds_without_target   how many have been settled since a target was last observed
SUMMARY = record(
    """learnt lateness noise_scale coin_variance loss error_cap latest_error reference_error
    pooled_unit power power_precision""",
    "block_size categories has_been_negative rounds_without_target",
)
# The robust running centre and spread of a stream of values. `scales.update_scale` keeps it.
#   seen                  the number of values since the scale last started
#   centre, spread        their mean and mean absolute deviation, after outliers are cut
#   bottom                the lowest value, after outliers are cut
#   lowest, highest       the extremes, uncut
#   last                  the last value
#   first_stray, strays   the value that began the present run of misfits, and the run's length
SCALE = record("seen centre spread bottom lowest highest last first_stray strays")
# The robust running mean of values that are never negative. `scales.update_size` keeps it.
#   seen            the number of values since it last started
#   recent, usual   their mean over a short and a long time
#   largest         their maximum, which fades
#   strays          how many in a row were tiny beside `usual`
SIZE = record("seen recent usual largest strays")
# One input. `merit`, from -1 to 1, is how much nearer to the target a CANDIDATE has been than the
# target's usual value. `is_forecast` says whether the anchor uses the input now.
INPUT = record("merit", "role is_forecast")
# The sum of the anchor's regrets to one forecast, and the sum of their squares.
REGRET = record("total squares")
# One member of the ensemble of Kalman filters.
#   prior          the prior variance of a coefficient. With 0, the filter predicts the anchor
#   drift          the process noise: the variance that a coefficient gains in a round
#   weight         its share of the mixture
#   first_weight   the share with which it started
#   lag            a moving average of its loss less the mixture's
MEMBER = record("prior drift weight first_weight lag")
# One feature.
#   prior, drift   the factors by which a filter's prior and drift are multiplied for this feature
#   place          its row in the block, or UNSEEN, or DIAGONAL
#   joins_block    whether it may take a place in the block. The groups' slopes may not
FEATURE = record("prior drift", "place joins_block")
# One group. Only a category has a `key`, and only a quantile uses the other fields.
#   rounds       the number of its rounds
#   debt         its misses beyond those that the quantile's level allows
#   correction   what is added to the quantile to bring the group's coverage to the level
GROUP = record("key rounds debt correction")
# One group as a time series, in the target's own units.
#   latest       its last error. Under LOG, a fast moving average
#   bias         a moving average of its errors
#   cusum        the evidence that its errors differ in size from those of the other groups
#   errors       the SIZE of its absolute errors
#   magnitudes   the SIZE of its forecasts
#   targets      the SCALE of its targets
_SIZES = [("errors", SIZE), ("magnitudes", SIZE), ("targets", SCALE)]
SERIES = np.dtype((np.record, [*record("latest bias cusum").descr, *_SIZES]))
# The running regression of y = log |error| on x = log |forecast|, over `seen` rounds.
#   magnitude, error       the means of x and y
#   variance, covariance   the variance of x, and its covariance with y
#   lowest                 the lowest x
LAW = record("seen magnitude error variance covariance lowest")
# The number of an `input` that may be text. Its `salt` keeps its keys apart from other inputs'.
TEXT = record("salt", "input")

# The fields that a saved state has under other names.
SAVED_NAMES = {
    "summary.noise_scale": "summary.unit",
    "summary.coin_variance": "summary.expected",
    "summary.error_cap": "summary.reach",
    "summary.latest_error": "summary.latest",
    "summary.reference_error": "summary.reference",
    "summary.block_size": "summary.block",
    "summary.rounds_without_target": "summary.unseen",
    "members.drift": "members.noise",
    "features.drift": "features.noise",
    "series.cusum": "series.excess",
    "pool.cusum": "pool.excess",
}


class EstimateState(NamedTuple):
    """All the arrays of one estimate. A single record is an array of length 1."""

    settings: np.ndarray
    summary: np.ndarray
    scales: np.ndarray
    inputs: np.ndarray
    # A REGRET for each input, in two rows: for ordinary rounds, and for those in which the
    # forecasts are far apart.
    regrets: np.ndarray

    # These five serve `series.py`, and are empty for an estimate that has one unit for all rounds.
    # For each group, a SERIES and a row of REGRETs.
    series: np.ndarray
    series_regrets: np.ndarray
    # All rounds as one SERIES, and the LAW of their errors.
    pool: np.ndarray
    law: np.ndarray
    # For each source of a unit, a score of how well it has predicted the errors' sizes.
    merits: np.ndarray

    # The members of the ensemble, which are Kalman filters. Then the features and the groups.
    members: np.ndarray
    features: np.ndarray
    groups: np.ndarray
    # Each filter's posterior: a mean for each feature, a variance for each feature outside the
    # block, and the block's covariance matrix. Except under LOGIT, the variances are multiples of
    # `noise_scale`, or for a quantile of its square.
    coefficients: np.ndarray
    variances: np.ndarray
    covariances: np.ndarray
    # The number of the feature at each place of the block.
    in_block: np.ndarray

    # A TEXT for each input that may be text.
    texts: np.ndarray
    # The hash table from a category's key to its group, and the number of its entries.
    hash_table: np.ndarray
    hashed: np.ndarray

    # The rest is scratch for one round.
    # The round's group in each set of disjoint groups and then for each text, or -1 for none.
    open_groups: np.ndarray
    # Each input that is a forecast: its log-odds under LOGIT, and else as given. NaN for any other.
    forecasts: np.ndarray
    # The sparse feature vector x: the numbers of the features that are not 0, and their values.
    active: np.ndarray
    values: np.ndarray
    # The block's part of `covariance @ x` for one filter: the Kalman gain, before it is scaled.
    gains: np.ndarray


class CellLayout(NamedTuple):
    """Where each thing starts among the cells that a round keeps for one estimate.

    The cells carry a prediction over to the time when its target arrives. The inputs come first, so
    `groups` is also their number. The forecast of any trees is the last input.
    """

    # The round's group in each set of disjoint groups, or -1.
    groups: int
    # For each text, its shared slot as a group's number, or -1.
    slots: int
    # For each text, its category's key, or NaN.
    keys: int
    # The common features and the inputs' features.
    features: int
    # Each filter's prediction.
    predictions: int
    anchor: int
    unit: int
    # These two fields of the summary, as they were at the prediction.
    error_cap: int
    learnt: int
    # The posterior standard deviation, if the estimate is explored. Under LOGIT, of the log-odds.
    deviation: int
    # The estimate itself.
    value: int
    # NaN if it was not observed.
    target: int

    @property
    def tree_forecast(self) -> int:
        """The cell of the trees' forecast, if the estimate has trees."""
        return self.groups - 1
