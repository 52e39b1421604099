"""The online regression behind each `estimate`. docs/estimates.md describes it for users.

An estimate is a mixture of generalised linear models of the mean, or of a quantile, of its
*target*. Each has a weight `w` and a linear term `z = coefficients @ features`. By its *link*, the
estimate is:

    IDENTITY   anchor + unit * sum(w * z)
    LOG        unit * exp(anchor + sum(w * z))
    LOGIT      low + width * sum(w * logistic(anchor + z))

- The link is LOGIT for the mean of a bounded target, unless a forecast can leave its range. It is
  LOG for a quantile of a target that is never negative and has no forecast. Else it is IDENTITY.
- The *anchor* is a baseline: a mixture of the inputs that forecast the target or, with none, the
  target's usual value (`anchor.py`).
- The *features* are the standardised inputs, recent errors, and an intercept and a slope for each
  group that the round is in (`features.py`). Each value of a text is a group (`categories.py`).
- Several Kalman filters fit the coefficients, each with another prior and drift (`filters.py`,
  `tuning.py`). Exponential weights on their losses mix them.
- Errors are divided by the round's *unit*, so that series of any sizes share the coefficients
  (`series.py`).
- A quantile gets a further correction for each group, which keeps its coverage (`coverage.py`).
- Boosted trees may add one more forecast (`trees.py`, `forest.py`).

Under bandit feedback, an objective explores by Thompson sampling from the filters' posterior
(`exploring.py`).

Start at `loop.py`, which predicts and learns in compiled code, with `arrays.py` beside it for the
fields. `estimator.py` is the Python side, which allocates, links, saves and restores the arrays.
"""
