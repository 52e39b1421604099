"""Downsamples a long series for plotting, by keeping the lowest and highest point of each stretch.

The rounds are cut into stretches, each a pixel or two wide. Taking every Nth round instead would
show an action that alternates as a constant.
"""

from __future__ import annotations

import numpy as np

STRETCHES = 200
# A scatter plot's range is cut into this many levels. Dots at one level would cover each other.
LEVELS = 25


def extremes(lines: np.ndarray) -> np.ndarray:
    """Return the rows to keep of an array that has a line in each column, and may hold NaN.

    They are the first, the last, and in each stretch those at which a line is lowest or highest.
    """
    rows = np.flatnonzero(np.isfinite(lines).any(axis=1))
    if len(rows) <= 2 * STRETCHES:
        return rows
    kept = [rows[[0, -1]]]
    for stretch in np.array_split(rows, STRETCHES):
        kept.append(_lowest(lines[stretch], stretch))
        # Of equal peaks take one halfway, so that a line that flips is drawn as an even zigzag.
        halfway = np.roll(stretch, len(stretch) // 2)
        kept.append(_lowest(-lines[halfway], halfway))
    return np.unique(np.concatenate(kept))


def _lowest(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return for each column of `values` the first of the `rows` at which it is lowest."""
    return rows[np.where(np.isfinite(values), values, np.inf).argmin(axis=0)]


def distinct_dots(values: np.ndarray) -> np.ndarray:
    """Return the rows to keep of a scatter plot: its `extremes`, and one per stretch and level."""
    kept = extremes(values[:, None])
    rows = np.flatnonzero(np.isfinite(values))
    if len(kept) == len(rows):
        return kept
    shown = values[rows]
    levels = np.round(LEVELS * (shown - shown.min()) / (np.ptp(shown) or 1.0))
    stretches = rows * STRETCHES // len(values)
    _, first = np.unique(stretches * (LEVELS + 1) + levels, return_index=True)
    return np.union1d(kept, rows[first])
