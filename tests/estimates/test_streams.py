"""The ready-made problems on real streams, with one set of defaults."""

import numpy as np
import pandas as pd
import pytest
from sklearn.isotonic import IsotonicRegression

from benchmarks.scores import group_columns, interval_scores, probability_scores, root_mean_square
from omm_dsl import problems

SEEDS = range(5)


@pytest.fixture
def stream(shared):
    return lambda name: pd.read_csv(shared / "data" / "streams" / f"{name}.csv")


def recalibration(data):
    return problems.recalibration("y", "f", by=group_columns(data))


def scored(data, seeds=SEEDS, **options):
    """The mean scores of the problem that suits the data."""
    if "f" not in data:
        spec = problems.combination("y", [name for name in data if name.startswith("f_")])
        score, columns = root_mean_square, ["forecast"]
    elif data.y.isin([0, 1]).all():
        spec, score, columns = recalibration(data), probability_scores, ["p"]
    else:
        spec = problems.intervals("y", "f", by=group_columns(data))
        score, columns = interval_scores, ["lower", "upper"]
    results = [spec.run(data, seed=seed, **options) for seed in seeds]
    assert all(r.certificate.guaranteed and r.certificate.holds for r in results)
    assert all(np.isfinite(r.actions[columns]).all(axis=None) for r in results)
    return np.mean([score(data, *(r.actions[c] for c in columns)) for r in results], axis=0)


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("adult", (0.1200, 0.055)),
        ("bank", (0.1757, 0.060)),
        ("credit", (0.1440, 0.045)),
        ("ensemble", (0.1370, 0.045)),
        ("bikes", (247, 0.005)),
        ("prices", (16.4, 0.008)),
        ("approval", (0.50,)),
        ("electricity", (1490,)),
    ],
)
def test_scores(name, most, stream):
    assert (scored(stream(name)) <= most).all()


@pytest.mark.parametrize("name", ["bikes", "prices", "approval", "electricity"])
def test_units_and_origin_do_not_matter(name, stream):
    data = stream(name)
    numbers = [column for column in data if column == "y" or column.startswith("f")]
    plain = scored(data, [0])[0]
    assert scored(data.assign(**data[numbers] * 1e6), [0])[0] == pytest.approx(plain * 1e6, 0.01)
    assert scored(data.assign(**data[numbers] + 1e6), [0])[0] == pytest.approx(plain, 0.01)


def test_a_sound_model_is_not_harmed(shared):
    games = pd.read_csv(shared / "data" / "nfl_elo.csv")
    spec = problems.recalibration("result1", "elo_prob1")
    ours = np.mean([(spec.run(games, seed=k).actions.p - games.result1) ** 2 for k in SEEDS])
    assert ours <= np.mean((games.elo_prob1 - games.result1) ** 2) + 0.0003


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "adult",
        pytest.param("bank", marks=pytest.mark.xfail(reason="it costs 0.00158", strict=True)),
        "credit",
    ],
)
def test_a_delay_costs_little(name, stream):
    cost = scored(stream(name), delay=100)[0] - scored(stream(name))[0]
    assert cost <= 0.0015


def test_delayed_intervals_cover(stream):
    data = stream("prices")
    ends = problems.intervals("y", "f", by=group_columns(data)).run(data, delay=7).actions
    assert data.y.between(ends.lower, ends.upper).mean() >= 0.88
    assert np.isfinite(ends.upper - ends.lower).all()


@pytest.mark.parametrize("name", ["adult", "bank", "credit"])
def test_frozen_predictions_match_isotonic_regression(name, stream):
    data = stream(name).sample(frac=1, random_state=0)
    fit, test = data[: len(data) // 2], data[len(data) // 2 :]
    ours = probability_scores(test, recalibration(data).run(fit).learner.predict(test).p)
    isotonic = IsotonicRegression(out_of_bounds="clip").fit(fit.f, fit.y).predict(test.f)
    theirs = probability_scores(test, isotonic)
    assert ours[0] <= theirs[0] + 0.001 and ours[1] < theirs[1]
