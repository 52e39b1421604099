"""What the estimates cost: python benchmarks/estimate_speed.py DATA RELEASED

DATA is the folder of `estimates.py`, and RELEASED is a checkout of e81b6b7. It needs `mcgrad`.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import print_targets, timed
from scipy.special import softmax
from scores import group_columns

from omm_dsl import problems

Figures = Iterator[tuple[str, float, float]]


def stream(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(folder / "streams" / f"{name}.csv.gz")


def classes(count: int, rows: int) -> tuple[pd.DataFrame, dict[str, str]]:
    """Labels, and scores that are too sure of them."""
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(rows, count))
    data = pd.DataFrame(softmax(1.5 * logits, axis=1)).add_prefix("f_")
    data["y"] = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    return data.assign(g=random.choice([*"abc"], rows)), {str(k): f"f_{k}" for k in range(count)}


def seconds(folder: Path) -> dict[str, float]:
    """Each problem's time, under whichever version this process has imported."""
    nsw, price, experts = (stream(folder, name) for name in ("nsw", "be_price", "be_experts"))
    (six, few) = classes(6, 2000)
    (many, letters) = classes(26, 1000)
    forecasts = [name for name in experts if name.startswith("f_")]
    cases = {
        "recalibration": (problems.recalibration("y", "f_logit", by=group_columns(nsw)), nsw),
        "intervals": (problems.intervals("y", "f", by=group_columns(price)), price),
        "combination": (problems.combination("y", forecasts, by=group_columns(experts)), experts),
        "prediction_sets": (problems.prediction_sets("y", few, by="g"), classes(6, 20_000)[0]),
        "class_calibration, 6 labels": (problems.class_calibration("y", few, by="g"), six),
        "class_calibration, 26 labels": (problems.class_calibration("y", letters, by="g"), many),
    }
    return {name: timed(lambda s=s, d=d: s.run(d), 2)[0] for name, (s, d) in cases.items()}


def beside_the_release(folder: Path, released: str) -> Figures:
    command = [sys.executable, __file__, str(folder)]
    then = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": released}))
    for name, time in seconds(folder).items():
        yield f"{name}: time over that of e81b6b7", time / then[name], 1 / 8 if "," in name else 1.5


def levels(folder: Path) -> Figures:
    data = stream(folder, "be_price")
    one, five = (
        timed(
            lambda c=c: problems.intervals("y", "f", by=group_columns(data), coverage=c).run(data)
        )
        for c in (0.9, [0.5, 0.6, 0.8, 0.9, 0.95])
    )
    yield "five levels: time over one", five[0] / one[0], 6


def trees(folder: Path) -> Figures:
    from mcgrad.methods import MCGrad

    data = stream(folder, "nsw").sample(frac=1, random_state=0)
    features = [name for name in data if name.startswith("x_")]
    groups = group_columns(data)
    numbers = [*data[features].select_dtypes("number")]
    columns = {
        "categorical_feature_column_names": [x for x in groups + features if x not in numbers],
        "numerical_feature_column_names": numbers,
    }

    def refitted() -> None:
        for start in 500 * 2 ** np.arange(5):
            model = MCGrad()
            model.fit(data[:start], "f_logit", "y", **columns)
            model.predict(data[start : 2 * start], "f_logit", **columns)

    spec = problems.recalibration("y", "f_logit", by=groups, features=features, trees=True)
    ours = timed(lambda: spec.run(data), 2)[0]
    yield "recalibration with trees: time over MCGrad's", ours / timed(refitted, 1)[0], 1 / 3


def long_run() -> Figures:
    """A million rounds with trees, in parts of 100,000. The last is set beside the second."""
    spec = problems.recalibration("y", "f", features="x", trees=True)
    sizes = []
    peaks = []
    with tempfile.TemporaryDirectory() as name:
        for seed in range(10):
            f, x, u = np.random.default_rng(seed).random((3, 100_000))
            state = Path(name) / "state"
            spec.run({"f": f, "x": x, "y": u < f * x}, state=state, new_rows=True, keep=False)
            sizes.append(state.stat().st_size)
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    yield "a million rounds: the state's growth", sizes[-1] / sizes[1], 1.2
    yield "a million rounds: the memory's growth", peaks[-1] / peaks[1], 1.2


if __name__ == "__main__":
    data = Path(sys.argv[1])
    if not sys.argv[2:]:
        print(json.dumps(seconds(data)))
        sys.exit()
    parts = long_run(), beside_the_release(data, sys.argv[2]), levels(data), trees(data)
    sys.exit(bool(print_targets(figure for part in parts for figure in part)))
