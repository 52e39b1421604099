"""Ready-made problems on hard streams, beside their targets: python benchmarks/estimates.py DATA

The project may not ship these tables. The folder DATA has `streams/NAME.csv.gz`, laid out as for
`streams.py`. Columns `x_...` are features, and rows that share a `day` are forecast together.
Further arguments choose the cases whose names hold one of them.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from measuring import print_targets
from scores import WARM_UP, group_columns, groups

from omm_dsl import problems

Figures = Iterator[tuple[str, float, float]]


class Case(NamedTuple):
    """A stream, the most that its score may be, and how it is played."""

    stream: str
    most: float
    how: str = ""


CASES = [
    Case("flu", 4.7),
    Case("flu", 5.5, "in batches"),
    Case("flu", 4.3, "from last week's count"),
    Case("be_price", 30.5),
    Case("be_price", 47.5, "in batches"),
    Case("hotel_rate", 73),
    Case("be_experts", 12.0),
    Case("be_experts", 15.85, "in batches"),
    Case("nsw", 0.1210, "shuffled, with trees"),
    Case("nebraska", 0.1352, "shuffled, with trees"),
    Case("nsw", 0.0690, "with trees"),
    Case("landsat", 0.1620),
]
NEVER_NEGATIVE = ("flu", "hotel_rate")


def columns(data: pd.DataFrame, prefix: str) -> list[str]:
    return [name for name in data if name.startswith(prefix)]


def intervals(case: Case, data: pd.DataFrame, batch: str | None) -> tuple[float, float]:
    """The interval score, and the most by which a group's coverage falls short."""
    forecast = "x_lag1" if "last week" in case.how else "f"
    least = 0 if case.stream in NEVER_NEGATIVE else None
    spec = problems.intervals("y", forecast, by=group_columns(data), least=least)
    ends = spec.run(data, batch=batch).actions.to_dict("series")
    y = data.y.to_numpy()
    lower = ends["lower"].to_numpy()
    upper = ends["upper"].to_numpy()
    assert np.isfinite(upper - lower).all()
    miss = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    counted = np.arange(len(y)) >= max(WARM_UP, (data.day == data.day[0]).sum() if batch else 0)
    short = max(0.9 - (miss[group & counted] == 0).mean() for group in groups(data))
    return (upper - lower + 20 * miss)[counted].mean(), short


def score(case: Case, data: pd.DataFrame, batch: str | None) -> float:
    """The Brier score of chances, or else the root mean squared error."""
    by = group_columns(data)
    forecasts = columns(data, "f_")
    if "trees" in case.how:
        features = columns(data, "x_")
        spec = problems.recalibration("y", "f_logit", by=by, features=features, trees=True)
        return ((spec.run(data).actions.p - data.y) ** 2).mean()
    if pd.api.types.is_numeric_dtype(data.y):
        combined = problems.combination("y", forecasts, by=by).run(data, batch=batch).actions
        return np.sqrt(((combined.forecast - data.y) ** 2).mean())
    scores = {name.removeprefix("f_"): name for name in forecasts}
    chances = problems.class_calibration("y", scores, by=by).run(data).actions
    return sum(((chances[f"p_{label}"] - (data.y == label)) ** 2).mean() for label in scores)


def figures(folder: Path, wanted: list[str]) -> Figures:
    for case in CASES:
        name = ", ".join(filter(None, [case.stream, case.how]))
        if wanted and not any(word in name for word in wanted):
            continue
        data = pd.read_csv(folder / "streams" / f"{case.stream}.csv.gz")
        if "shuffled" in case.how:
            data = data.sample(frac=1, random_state=0).reset_index(drop=True)
        batch = "day" if "batches" in case.how else None
        if "f" in data:
            interval_score, short = intervals(case, data, batch)
            yield f"{name}: interval score", interval_score, case.most
            yield f"{name}: a group's shortfall in coverage", short, 0.02 if batch else 0.01
        else:
            yield f"{name}: score", score(case, data, batch), case.most


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(bool(print_targets(figures(Path(sys.argv[1]), sys.argv[2:]))))
