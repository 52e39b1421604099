"""The ready-made problems beside textbook methods: python benchmarks/accuracy.py

The data come with the project or with scikit-learn, or are synthetic and seeded.
"""

from collections.abc import Callable, Iterator
from pathlib import Path

import baselines
import numpy as np
import pandas as pd
from measuring import print_table, timed
from scipy.special import expit, logit
from scores import group_columns, groups, interval_scores, probability_scores, root_mean_square
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

from omm_dsl import Spec, problems

Streams = Iterator[tuple[str, pd.DataFrame]]
ROWS = 50_000
SEEDS = range(5)


def synthetic_groups(random: np.random.Generator) -> pd.DataFrame:
    return pd.DataFrame({f"g_{k}": random.integers(4, size=ROWS) for k in range(3)})


def chances(random: np.random.Generator) -> Streams:
    visits = pd.read_csv(Path(__file__).parents[1] / "examples" / "doctor_visits.csv")
    names = {"health": "g_health", "limited": "g_limited", "model": "f", "saw_doctor": "y"}
    yield "Doctor visits", visits.rename(columns=names)
    X, digit = load_digits(return_X_y=True)
    f = cross_val_predict(GaussianNB(), X, digit % 2, method="predict_proba")[:, 1]
    yield "Odd digits, by naive Bayes", pd.DataFrame({"f": f, "y": digit % 2})
    data = synthetic_groups(random)
    odds = random.normal(size=ROWS)
    truth = expit(0.7 * odds + 0.3 * data.g_0 + np.sin(np.arange(ROWS) / 2000))
    yield (
        "A drifting chance (synthetic)",
        data.assign(f=expit(odds), y=1 * (random.random(ROWS) < truth)),
    )


def points(random: np.random.Generator) -> Streams:
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    f = cross_val_predict(LinearRegression(), X, y)
    yield "Diabetes", pd.DataFrame({"f": f, "y": y, "g_sex": X.sex > 0})
    data = synthetic_groups(random)
    spread = np.exp(0.3 * data.g_0 + np.sin(np.arange(ROWS) / 300))
    yield "A changing spread (synthetic)", data.assign(f=0.0, y=spread * random.standard_t(5, ROWS))


def ensembles(random: np.random.Generator) -> Streams:
    X, y = load_diabetes(return_X_y=True)
    models = LinearRegression(), KNeighborsRegressor(), DecisionTreeRegressor(random_state=0)
    forecasts = {f"f_{k}": cross_val_predict(model, X, y) for k, model in enumerate(models)}
    yield "Diabetes, three models", pd.DataFrame({"y": y, **forecasts})
    level = random.normal(size=ROWS).cumsum()
    forecasts = {f"f_{k}": level + random.normal(k, 1 + k, ROWS) for k in range(3)}
    yield (
        "Biased forecasts (synthetic)",
        pd.DataFrame({"y": level + random.normal(size=ROWS), **forecasts}),
    )


def compare(
    name: str,
    data: pd.DataFrame,
    spec: Spec,
    columns: list[str],
    score: Callable,
    rival: str,
    baseline: Callable,
) -> tuple[str, ...]:
    runs = [spec.run(data, seed=seed).actions for seed in SEEDS]
    ours = np.mean([score(data, *(run[column] for column in columns)) for run in runs], axis=0)
    seconds = timed(lambda: spec.run(data))[0]
    (its_seconds, outputs) = timed(baseline)
    scores = ("; ".join(f"{x:.4g}" for x in each) for each in (ours, score(data, *outputs)))
    micros = (f"{1e6 * each / len(data):.1f}" for each in (seconds, its_seconds))
    return name, rival, *scores, *micros


def recalibrate(name: str, data: pd.DataFrame) -> tuple[str, ...]:
    features = np.column_stack([logit(data.f.clip(1e-4, 1 - 1e-4)), *groups(data)])
    spec = problems.recalibration("y", "f", by=group_columns(data))
    y = data.y.to_numpy()
    rival = "Online logistic regression", lambda: [baselines.online_logistic(features, y)]
    return compare(name, data, spec, ["p"], probability_scores, *rival)


def cover(name: str, data: pd.DataFrame) -> tuple[str, ...]:
    members = np.column_stack(groups(data))
    errors = abs(data.y - data.f).to_numpy()

    def track() -> tuple[np.ndarray, np.ndarray]:
        radii = baselines.quantile_tracking(members, errors, 0.9)
        return data.f - radii, data.f + radii

    spec = problems.intervals("y", "f", by=group_columns(data))
    return compare(
        name, data, spec, ["lower", "upper"], interval_scores, "Quantile tracking", track
    )


def combine(name: str, data: pd.DataFrame) -> tuple[str, ...]:
    forecasts = data.drop(columns="y")
    y = data.y.to_numpy()
    spec = problems.combination("y", list(forecasts))
    rival = "Exponential weights", lambda: [baselines.weighted_average(forecasts.to_numpy(), y)]
    return compare(name, data, spec, ["forecast"], root_mean_square, *rival)


if __name__ == "__main__":
    contests = (recalibrate, chances), (cover, points), (combine, ensembles)
    print_table(
        ("Stream", "Baseline", "Our scores", "Its scores", "Ours, µs", "Its µs"),
        (run(*each) for run, streams in contests for each in streams(np.random.default_rng(0))),
    )
