"""The wrappers under scikit-learn's own checks and tools."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn import config_context
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import check_estimator

from omm_dsl.sklearn import IntervalRegressor, Recalibrator


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("wrapper", [Recalibrator, IntervalRegressor])
def test_the_estimator_checks_pass(wrapper):
    statuses = [check["status"] for check in check_estimator(wrapper())]
    assert statuses.count("passed") > 40
    assert "failed" not in statuses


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


RANDOM = np.random.default_rng(1)
X = RANDOM.normal(size=(2000, 2))
CHANCE = expit(2 * X[:, 0] - 1)
LABEL = RANDOM.random(2000) < CHANCE
AMOUNT = X[:, 0] + RANDOM.normal(size=2000)


def error(model, truth=CHANCE, rows=X):
    return np.mean(abs(model.predict_proba(rows)[:, 1] - truth))


def coverage(model):
    points, ends = model.predict_interval(X)
    assert points.shape == (len(X),)
    return np.mean((ends[:, 0, 0] <= AMOUNT) & (ends[:, 1, 0] >= AMOUNT))


@pytest.mark.parametrize("labels", [(1, 2), ("ham", "spam")])
def test_class_weights_are_undone_for_any_labels(labels):
    model = LogisticRegression(class_weight={labels[0]: 10})
    assert error(Recalibrator(model).fit(X, np.array(labels)[1 * LABEL])) < 0.04


@pytest.mark.parametrize("cv", [TimeSeriesSplit(3), ShuffleSplit(4, test_size=0.5, random_state=0)])
def test_splits_need_not_be_a_partition(cv):
    model = Recalibrator(cv=cv).fit(X, LABEL)
    tested = set(np.concatenate([test for _, test in cv.split(X)]))
    assert model.learners_[0].rounds == len(tested)
    assert error(model) < 0.04
    assert coverage(IntervalRegressor(cv=cv).fit(X, AMOUNT)) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize("is_routed", [False, True])
def test_groups_reach_the_splitter(is_routed):
    # Each row has a twin, which a nearest neighbour would copy if a split parted them.
    rows = np.repeat(np.arange(500), 2)
    model = Recalibrator(KNeighborsClassifier(1), cv=GroupKFold(3))
    with config_context(enable_metadata_routing=is_routed):
        model.fit(X[rows], LABEL[rows], groups=rows)
    assert model.predict_proba(X).max() < 0.9


@pytest.mark.parametrize(("scale", "is_routed"), [(1, False), (1e-3, True), (1e6, False)])
def test_weights_shift_the_odds(scale, is_routed):
    with config_context(enable_metadata_routing=is_routed):
        model = LogisticRegression(C=1 / scale)
        model = model.set_fit_request(sample_weight=True) if is_routed else model
        model = Recalibrator(model).fit(X, LABEL, sample_weight=scale * (1 + 3 * LABEL))
    assert error(model, 4 * CHANCE / (1 + 3 * CHANCE)) < 0.04


def test_weights_count_for_a_model_that_takes_none():
    with pytest.warns(UserWarning, match="only for the calibration"):
        model = Recalibrator(KNeighborsClassifier(50)).fit(X, LABEL, sample_weight=1 + 3 * LABEL)
    assert error(model, 4 * CHANCE / (1 + 3 * CHANCE)) < 0.07


def test_scores_need_not_be_probabilities():
    assert error(Recalibrator(LinearSVC()).fit(X, LABEL)) < 0.04
    kernel = X[:600] @ X[:600].T
    model = Recalibrator(SVC(kernel="precomputed")).fit(kernel, LABEL[:600])
    assert error(model, CHANCE[:600], kernel) < 0.06
    logits = np.c_[2 * X, np.zeros(len(X))]
    three = (logits + np.random.default_rng(2).gumbel(size=logits.shape)).argmax(axis=1)
    chances = Recalibrator(LinearSVC()).fit(X, three).predict_proba(X)
    assert np.mean(abs(chances - softmax(logits, axis=1))) < 0.04


def test_a_sparse_table_has_the_groups_of_a_dense_one():
    dense = np.c_[X, np.arange(len(X)) % 3]
    model = Recalibrator(by=2).fit(sparse.coo_array(dense), LABEL)
    assert len(model.learners_[0].certificate().tracks) == 5
    assert model.predict_proba(sparse.csr_matrix(dense)) == pytest.approx(
        model.predict_proba(dense)
    )


class Loaded:
    def __init__(self, predict):
        self.predict = predict


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_a_prefit_model_needs_only_predict(shape):
    scores = Loaded(lambda rows: rows[:, 0].reshape(shape))
    chances = Loaded(lambda rows: expit(rows[:, 0]).reshape(shape))
    for model in (scores, chances):
        assert error(Recalibrator(model, cv="prefit").fit(X, LABEL)) < 0.04
    model = IntervalRegressor(scores, cv="prefit").fit(X, AMOUNT)
    assert coverage(model) == pytest.approx(0.9, abs=0.03)
