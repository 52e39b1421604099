"""The properties that docs/estimates.md states, on seeded random streams."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import omm_dsl as omm
from omm_dsl import problems

ROUNDS = 900
SPOILT = 400
AFTER = slice(600, None)
LABELS = {k: f"p{k}" for k in "abc"}


def stream(seed, rounds=ROUNDS):
    random = np.random.default_rng(seed)
    x, u, v, w = random.normal(size=(4, rounds))
    truth = 50 + 10 * x + 3 * u
    scores = softmax(np.c_[x, u, 0 * x], axis=1)
    data = pd.DataFrame({"x": u, "shop": random.choice(["n", "s"], rounds), "f": 50 + 10 * x})
    data = data.assign(f2=truth + 3 * v, y=truth + 2 * w, chance=expit(x), pa=scores[:, 0])
    data = data.assign(
        pb=scores[:, 1], pc=scores[:, 2], hit=1.0 * (random.random(rounds) < expit(x + u))
    )
    return data.assign(
        label=np.array([*LABELS])[(random.random((rounds, 1)) > scores.cumsum(1)).sum(1)]
    )


def interval_score(data, out):
    miss = np.maximum(out.lower - data.y, 0) + np.maximum(data.y - out.upper, 0)
    return out.upper - out.lower + 20 * miss


def brier(data, out):
    return sum((out[f"p_{k}"] - (data.label == k)) ** 2 for k in LABELS)


EXTRA = {"by": "shop", "features": "x"}
# Each problem, its score in each round, and the columns that any number may stand in.
PROBLEMS = {
    "intervals": (problems.intervals("y", "f", **EXTRA), interval_score, ["x", "f", "y"]),
    "combination": (
        problems.combination("y", ["f", "f2"], **EXTRA),
        lambda data, out: (out.forecast - data.y) ** 2,
        ["x", "f", "f2", "y"],
    ),
    "recalibration": (
        problems.recalibration("hit", "chance", **EXTRA),
        lambda data, out: (out.p - data.hit) ** 2,
        ["x"],
    ),
    "classes": (problems.class_calibration("label", LABELS, **EXTRA), brier, ["x"]),
    "sets": (
        problems.prediction_sets("label", LABELS, **EXTRA),
        lambda _, out: out.filter(like="in_").sum(axis=1),
        ["x"],
    ),
}


@pytest.mark.parametrize(("name", "column"), [(n, c) for n, p in PROBLEMS.items() for c in p[2]])
def test_one_spoilt_cell_is_soon_forgotten(name, column):
    spec, score, _ = PROBLEMS[name]
    for seed, (row, value) in enumerate([(SPOILT, 1e30), (SPOILT, -9999), (0, -1e30), (3, 1e6)]):
        data = stream(seed)
        spoilt = data.copy()
        spoilt.loc[row, column] = value
        clean, after = (score(data, spec.run(rows).actions)[row + 200 :] for rows in (data, spoilt))
        assert after.mean() <= 1.1 * clean.mean(), (row, value)


def estimates(text, data):
    spec = omm.loads(f"{text}\naction a: bool\nrequire r: mean(a) <= 0.5\nemit value = guess")
    return spec.run(data).actions["value"]


def test_a_feature_is_not_taken_for_a_forecast():
    x = np.random.default_rng(0).normal(size=ROUNDS)
    text = "context x: real\nobserve y: real\nestimate guess = mean(y) given x"
    values = estimates(text, {"x": 500_000 + x, "y": 20 - 3 * x})
    assert abs(values).max() < 60
    assert np.std((values - 20 + 3 * x)[AFTER]) < 0.5


def test_a_forecaster_who_foresees_spikes_is_followed_at_full_size():
    random = np.random.default_rng(0)
    y = random.normal(size=ROUNDS) + 1000 * (np.arange(ROUNDS) % 150 == 149)
    text = "context f: real\nobserve y: real\nestimate guess = mean(y) from f"
    assert abs(estimates(text, {"f": y + random.normal(size=ROUNDS), "y": y}) - y).max() < 20


@pytest.mark.parametrize("size", [0, 1])
def test_ties_give_finite_intervals(size):
    y = size * np.random.default_rng(0).choice([-1, 1], ROUNDS)
    out = problems.intervals("y", "f").run({"f": np.zeros(ROUNDS), "y": y}).actions
    assert (out["upper"] - out["lower"])[AFTER].max() <= 5 * size + 1e-6


def test_an_estimate_recovers_from_a_bad_stretch():
    data = stream(0, 1500)
    wild = data.assign(y=data.y.where(data.index >= 500, 1e6 * data.x))
    spec, score, _ = PROBLEMS["intervals"]
    clean, after = (score(data, spec.run(rows).actions)[1000:].mean() for rows in (data, wild))
    assert after < 1.3 * clean


@pytest.mark.parametrize("statistic", ["mean(y)", "quantile(y, 0.9)", "quantile(abs(y), 0.5)"])
def test_no_input_makes_an_estimate_infinite(statistic):
    random = np.random.default_rng(0)
    cells = random.choice([0, 1, -1, 1e-300, 1e140, -1e140, 1e190], (3, ROUNDS))
    text = "context f: real\ncontext x: real\nobserve y: real\n"
    text += f"estimate guess = {statistic} from f given x"
    assert np.isfinite(estimates(text, dict(zip("fxy", cells, strict=True)))).all()


def test_levels_are_nested_and_each_covers():
    data = stream(0, 3000)
    levels = [50, 80, 95]
    result = problems.intervals("y", "f", by="shop", coverage=[k / 100 for k in levels]).run(data)
    ends = result.actions[[*(f"lower_{k}" for k in levels[::-1]), *(f"upper_{k}" for k in levels)]]
    assert (np.diff(ends, axis=1) >= 0).all()
    for level in levels:
        covered = data.y.between(ends[f"lower_{level}"], ends[f"upper_{level}"]).mean()
        assert covered == pytest.approx(level / 100, abs=0.03)


def test_intervals_correct_a_biased_forecast():
    data = stream(0)
    out = problems.intervals("y", "f").run(data.assign(f=data.f - 30)).actions
    assert (out.upper - out.lower)[AFTER].mean() < 15


@pytest.mark.parametrize("name", ["combination", "recalibration"])
def test_a_blank_forecast_is_compared_on_its_own_rounds(name):
    data = stream(0).assign(even=0.5)
    first, second, y = ("f2", "f", "y") if name == "combination" else ("chance", "even", "hit")
    data.loc[::3, first] = np.nan
    result = getattr(problems, name)(y, [first, second]).run(data)
    rounds = {e.rounds for e in result.certificate.results if e.name == "no_worse"}
    assert rounds == {600, 900}
    assert np.isfinite(result.actions).all(axis=None)


def test_recalibration_follows_rare_chances():
    data = {"f": np.full(500, 1e-6), "y": np.zeros(500)}
    assert np.median(problems.recalibration("y", "f").run(data).actions["p"]) < 2e-6


def test_each_row_may_have_its_own_delay():
    data = stream(0, 120).assign(horizon=np.arange(120) % 4 * 3)
    spec = PROBLEMS["intervals"][0]
    learner = spec.learner()
    rows = data.to_dict("records")
    plays = []
    for t, row in enumerate(rows):
        plays.append(learner.act(row))
        for s in (s for s in range(t + 1) if s + rows[s]["horizon"] == t):
            learner.update(plays[s], rows[s])
    assert spec.run(data, delay="horizon").actions.equals(pd.DataFrame([p.action for p in plays]))


def test_a_new_group_and_input_keep_what_was_learnt():
    data = stream(0)
    learner = problems.intervals("y", "f").run(data.assign(f=data.f - 30)).learner
    row = {"f": 20, "x": 0, "shop": "n"}
    before = learner.peek(row)
    assert learner.adopt(PROBLEMS["intervals"][0]).peek(row) == pytest.approx(before, rel=0.03)


def test_trees_find_an_interaction_by_every_route(tmp_path):
    random = np.random.default_rng(0)
    data = pd.DataFrame({"x": random.normal(size=1300), "shop": random.choice(["n", "s"], 1300)})
    data["y"] = 1.0 * (
        random.random(1300) < np.where((abs(data.x) > 0.7) ^ (data.shop == "n"), 0.9, 0.1)
    )
    plain, spec = (
        problems.recalibration("y", features=["x", "shop"], trees=t) for t in (False, True)
    )
    whole = spec.run(data).actions
    assert ((whole.p - data.y)[800:] ** 2).mean() < 0.6 * (
        (plain.run(data).actions.p - data.y)[800:] ** 2
    ).mean()
    spec.run(data[:700], state=tmp_path / "s")
    learner = omm.Learner.load(tmp_path / "s")
    live = []
    for row in data[700:].to_dict("records"):
        live.append((play := learner.act(row)).action["p"])
        learner.update(play, row)
    assert live == whole.p[700:].tolist()
    assert spec.run(data, state=tmp_path / "s").actions.equals(whole)


@pytest.mark.parametrize("seed", range(3))
def test_intervals_wake_up_when_a_quiet_season_ends(seed):
    weeks = 10 * np.exp(-(((np.arange(260) % 52 - 8) / 3) ** 2)) + 0.002
    counts = np.random.default_rng(seed).poisson(weeks[:, None], (len(weeks), 30))
    data = {"y": counts[1:].ravel(), "f": counts[:-1].ravel()}
    assert problems.intervals("y", "f", least=0).run(data).actions.upper.max() < 3 * counts.max()


@pytest.mark.parametrize("delay", [0, 40])
def test_a_beaten_forecaster_does_not_return_with_a_new_group(delay, tmp_path):
    random = np.random.default_rng(0)
    shop = random.integers(0, 2, 2000)
    luck = random.random(2000)
    data = pd.DataFrame({"shop": shop, "day": 1, "f": 0.5, "y": luck < 0.2 + 0.6 * shop})
    learner = problems.recalibration("y", "f", by="shop").run(data, delay=delay).learner
    row = {"shop": 0, "day": 1, "f": 0.5}
    wider = problems.recalibration("y", "f", by=["shop", "day"])
    before = learner.peek(row)["p"]
    assert learner.adopt(wider).peek(row)["p"] < before + 0.05 < 0.35
    # The forecaster now foresees every outcome, and its lighter start must still keep its bound.
    learner.save(tmp_path / "state")
    both = [learner, omm.Learner.load(tmp_path / "state")]
    for each in both:
        for y in luck[:500] < 0.5:
            each.update(each.act(row | {"f": 0.05 + 0.9 * y}), {"y": y})
    kept, loaded = (each.certificate() for each in both)
    assert kept.holds
    assert kept.results == loaded.results
