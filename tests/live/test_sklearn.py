"""The wrappers under scikit-learn's own checks and tools."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.metrics import brier_score_loss
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from omm_dsl.sklearn import IntervalRegressor, Recalibrator


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("wrapper", [Recalibrator, IntervalRegressor])
def test_the_estimator_checks_pass(wrapper):
    statuses = [check["status"] for check in check_estimator(wrapper())]
    assert statuses.count("passed") > 40 and "failed" not in statuses


def test_a_grid_search_mends_an_overconfident_model():
    X, y = make_classification(4000, n_informative=3, n_redundant=15, random_state=0)
    y = np.array(["ham", "spam"])[y]
    pipeline = make_pipeline(StandardScaler(), Recalibrator(GaussianNB()))
    search = GridSearchCV(pipeline, {"recalibrator__cv": [2, 3]}, scoring="neg_log_loss", cv=2)
    ours, raw = (
        brier_score_loss(
            y[3000:] == "spam", m.fit(X[:3000], y[:3000]).predict_proba(X[3000:])[:, 1]
        )
        for m in (search, GaussianNB())
    )
    assert ours < raw


def test_intervals_cover_in_each_group_and_go_on_learning():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=6000), "noisy": random.integers(2, size=6000)})
    y = X.x + random.normal(size=6000) * (1 + 4 * X.noisy)
    model = IntervalRegressor(by="noisy").fit(X[:3000], y[:3000])
    _, ends = model.predict_interval(X[3000:])
    covered = y[3000:].between(ends[:, 0, 0], ends[:, 1, 0]).groupby(X.noisy).mean()
    assert covered.tolist() == pytest.approx([0.9, 0.9], abs=0.04)
    wider = model.partial_fit(X[:200], 9 * y[:200]).predict_interval(X[3000:])[1]
    assert np.diff(wider, axis=1).mean() > 3 * np.diff(ends, axis=1).mean()
