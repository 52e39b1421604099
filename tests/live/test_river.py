"""The wrapper under river's own evaluation loop."""

import subprocess
import sys

import pytest

import omm_dsl as omm
from tests.live.cases import SHOPS, sales

pytest.importorskip("river")
from river import evaluate, metrics  # noqa: E402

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


def test_delayed_targets_settle_their_own_predictions_and_are_flagged():
    model = Regressor(omm.loads(SHOPS))
    numbers = ((x, int(y)) for x, y in stream())
    score = evaluate.progressive_val_score(numbers, model, metrics.MSE(), delay=5)
    certificate = model.learner.certificate()
    brier = next(track for track in certificate.tracks if track.index == {"g": "all_shops"})
    assert (brier.rounds, brier.mean) == (len(FRAME), pytest.approx(score.get()))
    assert not certificate.guaranteed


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
