"""The ready-made problems that stand on an estimate, on synthetic streams."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

import omm_dsl as omm
from omm_dsl import problems
from tests.catalogue.entries import EXAMPLES, load
from tests.solvers import Stubborn

PETS = {label: f"p_{label}" for label in ("cat", "dog", "fox")}
CALLS = {
    "recalibration": lambda: problems.recalibration("y", "model", by="region"),
    "adaptive_intervals": lambda: problems.intervals("y", "model", by="region"),
    "combination": lambda: problems.combination("y", ["a", "b"], by="region"),
    "prediction_sets": lambda: problems.prediction_sets("y", PETS, by="region"),
}
every_problem = pytest.mark.parametrize("name", CALLS)


@cache
def sample(name):
    return pd.read_csv(EXAMPLES / f"{name}.csv")


@every_problem
def test_the_catalogue_has_its_twin(name):
    assert CALLS[name]() == load(name)


@every_problem
@pytest.mark.parametrize("delay", [0, 7])
def test_no_action_knows_a_later_outcome(name, delay):
    data = sample(name)
    other = data.assign(y=np.r_[data.y[:100], data.y[100:][::-1]])
    first, second = (load(name).run(rows, delay=delay).actions for rows in (data, other))
    assert first[: 101 + delay].equals(second[: 101 + delay])
    assert not first.equals(second)


@every_problem
def test_estimates_are_saved(name, tmp_path):
    data = sample(name)
    spec = load(name)
    spec.run(data[:150], state=tmp_path / "state", delay=5)
    later = spec.run(data[150:], state=tmp_path / "state", new_rows=True).actions
    assert later.equals(spec.run(data, delay=5).actions[150:])


@every_problem
def test_every_tool_knows_the_estimate(name):
    spec = load(name)
    data = sample(name)
    assert "estimate" in str(spec.explain()).lower()
    result = spec.run(data)
    audited = spec.audit(pd.concat([data, result.actions], axis=1)).certificate
    means = {entry.title: entry.mean for entry in result.certificate.results}
    assert {entry.title: entry.mean for entry in audited.results} == pytest.approx(means)
    assert audited.holds


def test_recalibration_keeps_its_bounds_when_the_estimate_is_fooled():
    def fool(context, strategy):
        return {"y": context["chance"] < 0.5}

    result = problems.recalibration("y").simulate(6000, fool)
    rows = result.transcript
    assert (rows.y == (rows.chance < 0.5)).all()
    assert result.certificate.holds
    assert result.certificate.guaranteed
    assert np.mean((rows.p - rows.y) ** 2) <= np.mean((rows.chance - rows.y) ** 2) + 0.005
    assert abs((rows.y - rows.p).groupby((10 * rows.p).astype(int)).sum()).sum() / 6000 < 0.04


@pytest.mark.parametrize("name", ["adaptive_intervals", "prediction_sets", "combination"])
def test_the_others_keep_their_bounds_when_the_estimate_is_fooled(name):
    """Each outcome falls beyond the estimated quantile, whatever that has become."""
    spec = load(name)
    learner = load(name).learner()
    kept = []
    for t in range(2500):
        row = {"region": "north", "model": 0, "a": 0, "b": 1} | dict.fromkeys(PETS.values(), 0.3)
        if name == "prediction_sets":
            row |= {"p_fox": np.exp(-0.01 * t), "y": "fox"}
        play = learner.act(row)
        row.setdefault("y", min(1.3 * play.context["usual"], 1e100))
        learner.update(play, row)
        kept.append(
            play.action["in_fox"] if row["y"] == "fox" else row["y"] <= play.action.get("upper", 0)
        )
    certificate = learner.certificate()
    assert certificate.holds
    assert certificate.guaranteed
    assert spec.warnings == []
    assert name == "combination" or np.mean(kept) > 0.85


@every_problem
def test_worst_breaks_only_a_player_that_never_learns(name):
    certificate = load(name).simulate(2000, "worst").certificate
    assert certificate.holds
    assert certificate.guaranteed
    assert certificate.unmet_rounds == 0
    text = "\n".join(x for x in load(name).to_omm().splitlines() if not x.startswith("prefer"))
    assert not omm.loads(text).simulate(2000, "worst", backend=[Stubborn()]).certificate.holds


def test_rare_events_keep_their_ranking():
    random = np.random.default_rng(0)
    chance = expit(random.normal(-6, 1, 50_000))
    y = random.random(50_000) < chance
    p = problems.recalibration("y", "f").run({"y": y, "f": chance}).actions.p
    assert roc_auc_score(y, p) >= roc_auc_score(y, chance) - 0.015


def test_a_probability_is_never_certain():
    spec = problems.recalibration("y", "f", output="chance of y")
    for end in (0, 1):
        p = spec.run({"y": [end] * 3000, "f": [end] * 3000}).actions["chance of y"]
        assert p.between(0, 1, inclusive="neither").all()
        assert abs(p.iloc[-1] - end) < 0.01


def test_counts_are_covered_and_kept_in_range():
    y = np.random.default_rng(0).poisson(0.3, 5000)
    result = problems.intervals("y", "f", least=0, most=30).run({"y": y, "f": np.full(5000, 0.3)})
    ends = result.actions
    assert ((ends.lower <= y) & (y <= ends.upper)).mean() >= 0.88
    assert result.certificate.guaranteed
    assert ends.lower.min() == 0
    assert ends.upper.max() <= 30


@pytest.mark.parametrize("coverage", [0.9, 0.97])
def test_prediction_sets_are_nearly_as_small_as_in_hindsight(coverage):
    random = np.random.default_rng(0)
    rows = np.arange(20_000)
    chances = softmax(random.normal(0, 2, (len(rows), 10)), axis=1)
    y = (random.random((len(rows), 1)) > chances.cumsum(axis=1)).sum(axis=1)
    spec = problems.prediction_sets("y", {k: f"p{k}" for k in range(10)}, coverage=coverage)
    actions = spec.run({"y": y, **{f"p{k}": chances[:, k] for k in range(10)}}).actions
    inside = actions[[f"in_{k}" for k in range(10)]].to_numpy()
    assert inside[rows, y].mean() == pytest.approx(coverage, abs=0.005)
    assert inside.sum() <= 1.15 * (chances >= np.quantile(chances[rows, y], 1 - coverage)).sum()


def test_groups_may_be_blank_or_cut_and_features_help():
    random = np.random.default_rng(0)
    data = pd.DataFrame({"age": random.uniform(0, 100, 4000), "x": random.normal(50, 10, 4000)})
    data["band"] = pd.cut(data.age, [0, 40, 80])
    chance = expit((data.x - 50) / 5)
    data["y"] = random.random(4000) < chance
    result = problems.recalibration("y", by="band", features="x").run(data)
    rounds = {track.index["g"]: track.rounds for track in result.certificate.tracks}
    assert sorted(rounds.values()) == sorted([4000, *data.band.value_counts()])
    assert np.mean((result.actions.p - data.y) ** 2) < np.mean((chance - data.y) ** 2) + 0.005


@pytest.mark.parametrize("wrong", [{"scale": 5, "least": 0}, {"scale": 5, "features": "x"}])
def test_arguments_of_the_other_form_of_intervals_are_refused(wrong):
    with pytest.raises(omm.OmmError, match="scale"):
        problems.intervals("y", "f", **wrong)


GIVEN = """
    context x: real
    context kind: {"a", "b"}
    groups G = {each kind}
    action p: {0, 1}
    observe z: real
    outcome y: [0, 1] = clip(z, 0, 1)
    require fair: mean(p) == mean(y)
"""


def test_estimates_approach_their_closed_forms():
    random = np.random.default_rng(0)
    x = random.normal(size=6000)
    is_a = random.random(6000) < 0.5
    z = 3 * x + 2 * is_a + random.normal(size=6000)
    more = """
    estimate centre = mean(z) given G, x
    estimate spread = quantile(abs(z - centre), 0.9) given G
    emit m = centre
    emit s = spread
    """
    emitted = (
        omm.loads(GIVEN + more).run({"x": x, "kind": np.where(is_a, "a", "b"), "z": z}).actions
    )
    assert abs(emitted.m - 3 * x - 2 * is_a)[3000:].mean() < 0.15
    assert emitted.s[3000:].mean() == pytest.approx(1.645, abs=0.1)


@pytest.mark.parametrize(
    "wrong", ["mean(z) given z", "mean(z) given p", "mean(p)", "quantile(z, 1.5)", "z", "mean(e)"]
)
def test_an_estimate_that_could_peek_or_means_nothing_is_refused(wrong):
    with pytest.raises(omm.SpecError) as refusal:
        omm.loads(f"{GIVEN}\n    estimate e = {wrong}\n    emit guess = e")
    assert "estimate e" in str(refusal.value)
    assert "indented" not in str(refusal.value)
