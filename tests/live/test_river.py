"""The wrapper under river's own evaluation loop."""

import subprocess
import sys

import pytest

import omm_dsl as omm
from tests.live.cases import SHOPS, sales

pytest.importorskip("river")
from river import checks, ensemble, evaluate, metrics, preprocessing  # noqa: E402

from omm_dsl.river import Classifier, Regressor  # noqa: E402

FRAME = sales(90)


def stream():
    return zip(FRAME[["shop", "hint"]].to_dict("records"), map(bool, FRAME.sold), strict=True)


def test_a_regressor_scores_what_a_run_does():
    spec = omm.loads(SHOPS)
    model, result = Regressor(spec, seed=2).clone(), spec.run(FRAME, seed=2)
    score = evaluate.progressive_val_score(((x, int(y)) for x, y in stream()), model, metrics.MSE())
    assert score.get() == pytest.approx(((result.actions.p - FRAME.sold) ** 2).mean())
    assert model.learner.certificate() == result.certificate


def test_a_classifier_scores_what_a_run_does():
    spec = omm.loads(SHOPS)
    score = evaluate.progressive_val_score(stream(), Classifier(spec), metrics.Accuracy())
    assert score.get() == pytest.approx(((spec.run(FRAME).actions.p > 0.5) == FRAME.sold).mean())


def test_delayed_targets_settle_their_own_predictions():
    model = Regressor(omm.loads(SHOPS))
    numbers = ((x, int(y)) for x, y in stream())
    score = evaluate.progressive_val_score(numbers, model, metrics.MSE(), delay=5)
    certificate = model.learner.certificate()
    brier = next(track for track in certificate.tracks if track.index == {"g": "all_shops"})
    assert (brier.rounds, brier.mean) == (len(FRAME), pytest.approx(score.get()))
    assert certificate.guaranteed


def test_learning_without_predicting_plays_the_round():
    spec = omm.loads(SHOPS)
    model = Classifier(spec)
    with pytest.raises(omm.DataError, match="sold"):
        model.learn_one({"shop": "NA", "hint": 0}, 7)
    for x, y in stream():
        model.learn_one(x, y)
    assert model.learner.certificate() == spec.run(FRAME).certificate


def test_the_output_is_an_action_or_an_emit():
    spec, x = omm.loads(SHOPS), {"shop": "NA", "hint": 0.5}
    assert Regressor(spec, "percent").predict_one(x) == 100 * Regressor(spec).predict_one(x)
    with pytest.raises(omm.OmmError, match="one of p, percent"):
        Regressor(spec, "q")


def test_the_rest_of_the_package_does_not_import_river():
    code = "import sys; from omm_dsl import *; sys.exit('river' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


HINTED = """
    context hint: real
    action p: grid(0, 1, 10)
    outcome y: [0, 1]
    groups G = {low: hint < 0, high: hint >= 0}
    require fair[g in G]: mean(p) == mean(y)
"""


def teach(model):
    for row in sales(300).itertuples():
        x = {"hint": row.hint + row.Index / 1000}
        model.predict_one(x)
        model.learn_one(x, int(row.sold))


def test_the_latest_pairing_makes_one_round_of_each_row():
    scaled, mixed, other = (Regressor(omm.loads(HINTED), pairing="latest") for _ in range(3))
    teach(preprocessing.StandardScaler() | scaled)
    teach(ensemble.EWARegressor([mixed, other]))
    for model in (scaled, mixed):
        assert model.learner.rounds == model.learner.certificate().rounds == 300


def test_the_default_pairing_warns_of_plays_that_are_never_learnt():
    with pytest.warns(Warning, match="pairing"):
        teach(preprocessing.StandardScaler() | Regressor(omm.loads(HINTED)))


def test_a_classifier_answers_in_the_outcomes_labels():
    spec, x = omm.loads(HINTED), {"hint": 1}
    model = Classifier(spec, positive="spam")
    for label in ["ham"] + ["spam"] * 60:
        model.learn_one(x, label)
    assert model.predict_one(x) == "spam" and set(model.predict_proba_one(x)) == {"spam", "ham"}
    with pytest.raises(omm.OmmError, match="positive"):
        Classifier(spec).learn_one(x, "spam")


@pytest.mark.parametrize("kind", [Regressor, Classifier])
def test_rivers_own_checks_pass(kind):
    model = kind(**next(kind._unit_test_params()))
    checks.check_estimator(model)
    assert len(list(checks.yield_checks(model))) > 10
