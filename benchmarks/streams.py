"""The ready-made problems on real streams, beside their targets: python benchmarks/streams.py DATA

The project may not ship these tables. The folder DATA has `nfl_elo.csv` and `streams/NAME.csv`.
A stream has the outcome `y`, a forecast `f` or several `f_...`, and the groups `g_...`.
"""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import print_targets
from scores import group_columns, interval_scores, probability_scores, root_mean_square
from sklearn.isotonic import IsotonicRegression

from omm_dsl import Spec, problems

Figures = Iterator[tuple[str, float, float]]
SEEDS = range(5)
CHANCES = {
    "adult": {"Brier score": 0.1200, "worst group's calibration error": 0.055},
    "bank": {"Brier score": 0.1757, "worst group's calibration error": 0.060},
    "credit": {"Brier score": 0.1440, "worst group's calibration error": 0.045},
    "ensemble": {"Brier score": 0.1370, "worst group's calibration error": 0.045},
}
AMOUNTS = {
    "bikes": {"interval score": 247, "worst group's gap in coverage": 0.005},
    "prices": {"interval score": 16.4, "worst group's gap in coverage": 0.008},
    "approval": {"root mean square error": 0.50},
    "electricity": {"root mean square error": 1490},
}


def recalibration(data: pd.DataFrame) -> Spec:
    return problems.recalibration("y", "f", by=group_columns(data))


def scored(data: pd.DataFrame, seeds: Iterable[int] = SEEDS, delay: int = 0) -> np.ndarray:
    """The mean scores of the problem that suits the data."""
    if "f" not in data:
        spec = problems.combination("y", [name for name in data if name.startswith("f_")])
        score = root_mean_square
        columns = ["forecast"]
    elif data.y.isin([0, 1]).all():
        spec = recalibration(data)
        score = probability_scores
        columns = ["p"]
    else:
        spec = problems.intervals("y", "f", by=group_columns(data))
        score = interval_scores
        columns = ["lower", "upper"]
    results = [spec.run(data, seed=seed, delay=delay) for seed in seeds]
    assert all(r.certificate.guaranteed and r.certificate.holds for r in results)
    assert all(np.isfinite(r.actions[columns]).all(axis=None) for r in results)
    return np.mean([score(data, *(r.actions[c] for c in columns)) for r in results], axis=0)


def change_of_units(name: str, data: pd.DataFrame) -> Figures:
    numbers = data[[column for column in data if column == "y" or column.startswith("f")]]
    plain = scored(data, [0])[0]
    scaled = scored(data.assign(**numbers * 1e6), [0])[0] / 1e6
    moved = scored(data.assign(**numbers + 1e6), [0])[0]
    yield f"{name}: relative change in other units", abs(scaled / plain - 1), 0.01
    yield f"{name}: relative change from another origin", abs(moved / plain - 1), 0.01


def frozen_beside_isotonic(name: str, data: pd.DataFrame) -> Figures:
    data = data.sample(frac=1, random_state=0)
    fit = data[: len(data) // 2]
    test = data[len(data) // 2 :]
    ours = probability_scores(test, recalibration(data).run(fit).learner.predict(test).p)
    isotonic = IsotonicRegression(out_of_bounds="clip").fit(fit.f, fit.y).predict(test.f)
    theirs = probability_scores(test, isotonic)
    yield f"{name}: frozen Brier score, less isotonic's", ours[0] - theirs[0], 0.001
    yield f"{name}: frozen calibration error, less isotonic's", ours[1] - theirs[1], 0


def delayed_intervals(name: str, data: pd.DataFrame) -> Figures:
    ends = problems.intervals("y", "f", by=group_columns(data)).run(data, delay=7).actions
    assert np.isfinite(ends.upper - ends.lower).all()
    missed = 1 - data.y.between(ends.lower, ends.upper).mean()
    yield f"{name}: share not covered under a delay of 7", missed, 0.12


def harm_to_a_sound_model(games: pd.DataFrame) -> Figures:
    spec = problems.recalibration("result1", "elo_prob1")
    ours = np.mean([(spec.run(games, seed=k).actions.p - games.result1) ** 2 for k in SEEDS])
    theirs = np.mean((games.elo_prob1 - games.result1) ** 2)
    yield "nfl_elo: Brier score, less the model's", ours - theirs, 0.0003


def figures(folder: Path) -> Figures:
    for name, targets in (CHANCES | AMOUNTS).items():
        data = pd.read_csv(folder / "streams" / f"{name}.csv")
        scores = scored(data)
        for (measure, most), score in zip(targets.items(), scores, strict=True):
            yield f"{name}: {measure}", score, most
        if name in AMOUNTS:
            yield from change_of_units(name, data)
        if name in ("adult", "bank", "credit"):
            cost = scored(data, delay=100)[0] - scores[0]
            yield f"{name}: Brier score added by a delay of 100", cost, 0.0015
            yield from frozen_beside_isotonic(name, data)
        if name == "prices":
            yield from delayed_intervals(name, data)
    yield from harm_to_a_sound_model(pd.read_csv(folder / "nfl_elo.csv"))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(bool(print_targets(figures(Path(sys.argv[1])))))
