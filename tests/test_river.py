"""The wrapper under river's own evaluation loop."""

import pickle
import subprocess
import sys

import pytest

import omm_dsl as omm
from tests.online.cases import SHOPS, sales

pytest.importorskip("river")
from river import checks, ensemble, evaluate, metrics, preprocessing  # noqa: E402

from omm_dsl.river import Classifier, Regressor  # noqa: E402

FRAME = sales(90)


def stream():
    return zip(FRAME[["shop", "hint"]].to_dict("records"), map(bool, FRAME.sold), strict=True)


def test_a_regressor_scores_what_a_run_does():
    spec = omm.loads(SHOPS)
    model = Regressor(spec, "p", seed=2).clone()
    result = spec.run(FRAME, seed=2)
    score = evaluate.progressive_val_score(((x, int(y)) for x, y in stream()), model, metrics.MSE())
    assert score.get() == pytest.approx(((result.actions.p - FRAME.sold) ** 2).mean())
    assert model.learner.certificate() == result.certificate


def test_a_classifier_scores_what_a_run_does():
    spec = omm.loads(SHOPS)
    score = evaluate.progressive_val_score(stream(), Classifier(spec), metrics.Accuracy())
    assert score.get() == pytest.approx(((spec.run(FRAME).actions.p > 0.5) == FRAME.sold).mean())


def says_unserved(learner):
    return "does not describe the predictions that were served" in " ".join(
        str(learner.certificate()).split()
    )


def test_late_labels_are_learnt_with_their_own_rows_and_the_certificate_owns_up(tmp_path):
    spec = omm.loads(SHOPS)
    model = Classifier(spec)
    evaluate.progressive_val_score(stream(), model, metrics.LogLoss(), delay=5)
    assert model.learner.certificate().tracks == spec.run(FRAME).certificate.tracks
    model.learner.save(tmp_path / "a.state")
    assert says_unserved(model.learner)
    assert says_unserved(omm.Learner.load(tmp_path / "a.state"))


def test_late_labels_are_noticed_when_all_rows_look_alike():
    model = Classifier(omm.problems.recalibration("y"))
    evaluate.progressive_val_score(
        [({}, y) for _, y in stream()], model, metrics.LogLoss(), delay=3
    )
    assert says_unserved(model.learner)


def test_extra_looks_change_nothing():
    spec = omm.loads(SHOPS)
    model = Classifier(spec)
    for x, y in stream():
        model.predict_proba_one(x), model.predict_one(x)
        model.predict_one({"shop": "never learnt", "hint": 0.5})
        model.learn_one(x, y)
    assert model.learner.certificate() == spec.run(FRAME).certificate


def test_a_play_that_waits_in_a_pickle_gets_its_label():
    model = Classifier(omm.loads(SHOPS))
    rows = list(stream())[:5]
    for x, _ in rows:
        model.learner.act(x)
    model = pickle.loads(pickle.dumps(model))
    for x, y in rows:
        model.learn_one(x, y)
    assert model.learner.rounds == 5
    assert model.learner.pending == []


def test_learning_without_predicting_plays_the_round():
    spec = omm.loads(SHOPS)
    model = Classifier(spec)
    with pytest.raises(omm.DataError, match="sold"):
        model.learn_one({"shop": "NA", "hint": 0}, 7)
    for x, y in stream():
        model.learn_one(x, y)
    assert model.learner.certificate() == spec.run(FRAME).certificate


def test_the_output_is_what_the_spec_emits_unless_it_is_named():
    spec = omm.loads(SHOPS)
    x = {"shop": "NA", "hint": 0.5}
    p = Regressor(spec, "p").predict_one(x)
    assert Regressor(spec).predict_one(x) == 100 * p
    assert Classifier(spec).predict_proba_one(x)[True] == p
    with pytest.raises(omm.OmmError, match="one of p, percent"):
        Regressor(spec, "q")
    with pytest.raises(omm.OmmError, match="(?s)emits lower, upper.*output="):
        Regressor(omm.problems.intervals("y", "f"))


def test_a_combination_predicts_its_forecast():
    spec = omm.problems.combination("y", ["a", "b"])
    x = {"a": 0.6, "b": 0.7}
    forecast = spec.learner().peek(x)["forecast"]
    assert Regressor(spec).predict_one(x) == Classifier(spec).predict_proba_one(x)[True] == forecast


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


def test_a_row_is_one_round_behind_a_scaler_and_in_an_ensemble():
    scaled, mixed, other = (Regressor(omm.loads(HINTED)) for _ in range(3))
    teach(preprocessing.StandardScaler() | scaled)
    teach(ensemble.EWARegressor([mixed, other]))
    for model in (scaled, mixed):
        assert model.learner.rounds == model.learner.certificate().rounds == 300
    assert says_unserved(scaled.learner)
    assert not says_unserved(mixed.learner)


def test_no_class_is_called_none():
    spec = omm.problems.recalibration("y", "m")
    model = Classifier(spec, positive="spam")
    assert list(model.predict_proba_one({"m": 0.1})) == ["spam"]
    assert model.predict_one({"m": 0.1}) is None
    assert model.predict_one({"m": 0.9}) == "spam"


def test_a_classifier_answers_in_the_outcomes_labels():
    spec = omm.loads(HINTED)
    x = {"hint": 1}
    model = Classifier(spec, positive="spam")
    for label in ["ham"] + ["spam"] * 60:
        model.learn_one(x, label)
    assert model.predict_one(x) == "spam"
    assert set(model.predict_proba_one(x)) == {"spam", "ham"}
    with pytest.raises(omm.OmmError, match="positive"):
        Classifier(spec).learn_one(x, "spam")


@pytest.mark.parametrize("kind", [Regressor, Classifier])
def test_rivers_own_checks_pass(kind):
    model = kind(**next(kind._unit_test_params()))
    checks.check_estimator(model)
    assert len(list(checks.yield_checks(model))) > 10
