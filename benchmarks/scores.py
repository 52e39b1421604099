"""How forecasts and intervals are scored."""

import numpy as np
import pandas as pd

# No method has a sense of scale before its first outcomes.
WARM_UP = 20
LEAST_GROUP = 200


def group_columns(data: pd.DataFrame) -> list[str]:
    return [name for name in data if name.startswith("g_")]


def groups(data: pd.DataFrame) -> list[np.ndarray]:
    """All rows, and those of each value of each `g_` column that has enough."""
    each = [data[name] == value for name in group_columns(data) for value in data[name].unique()]
    return [np.ones(len(data), bool), *(x.to_numpy() for x in each if x.sum() >= LEAST_GROUP)]


def probability_scores(data: pd.DataFrame, p: np.ndarray) -> tuple[float, float]:
    """The Brier score, and the worst group's calibration error in ten buckets."""
    p = np.asarray(p)
    y = data.y.to_numpy()
    buckets = np.minimum((10 * p).astype(int), 9)
    errors = [abs(np.bincount(buckets[g], (y - p)[g])).sum() / g.sum() for g in groups(data)]
    return np.mean((p - y) ** 2), max(errors)


def interval_scores(
    data: pd.DataFrame, lower: np.ndarray, upper: np.ndarray
) -> tuple[float, float]:
    """At 90%: Winkler's interval score, and the worst group's gap in coverage."""
    lower = np.asarray(lower)
    upper = np.asarray(upper)
    y = data.y.to_numpy()
    miss = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    counted = np.arange(len(y)) >= WARM_UP
    gap = max(abs((miss[g & counted] == 0).mean() - 0.9) for g in groups(data))
    return (upper - lower + 20 * miss)[counted].mean(), gap


def root_mean_square(data: pd.DataFrame, forecast: np.ndarray) -> tuple[float]:
    return (np.sqrt(np.mean((np.asarray(forecast) - data.y.to_numpy()) ** 2)),)
