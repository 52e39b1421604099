"""The one linear program of the analysis: a matrix game, on HiGHS."""

from __future__ import annotations

from dataclasses import dataclass

import highspy
import numpy as np
from scipy import sparse

from omm_dsl.errors import SolverError

_OPTIONS = {
    "output_flag": False,
    "primal_feasibility_tolerance": 1e-9,
    "dual_feasibility_tolerance": 1e-9,
}


@dataclass(frozen=True)
class Mix:
    """A lottery over columns, its largest row, and the weights on rows that prove it the least."""

    value: float
    lottery: np.ndarray
    weights: np.ndarray


def least_maximum(table: sparse.csr_array, lotteries: int = 1) -> Mix:
    """Solve `min over x of max(table @ x)`, where `x` is some lotteries end to end."""
    highs = _program(table, lotteries)
    highs.run()
    if (status := highs.getModelStatus()) != highspy.HighsModelStatus.kOptimal:
        cause = highs.modelStatusToString(status)
        raise SolverError(f"HiGHS failed on a linear program of the analysis: {cause}")
    # Neither side is taken on trust: both are cleaned here, and valued afresh by their users.
    found = highs.getSolution()
    x = np.maximum(found.col_value[:-1], 0).reshape(lotteries, -1)
    lottery = (x / x.sum(axis=1, keepdims=True)).ravel()
    weights = np.maximum(np.negative(found.row_dual[:-lotteries]), 0)
    return Mix(float((table @ lottery).max()), lottery, weights / weights.sum())


def _program(table: sparse.csr_array, lotteries: int) -> highspy.Highs:
    """Minimise a ceiling over the rows. Most are so small that scipy's wrapper would dominate."""
    highs, (rows, width) = highspy.Highs(), table.shape
    for name, value in _OPTIONS.items():
        highs.setOptionValue(name, value)
    highs.addVars(width, np.zeros(width), np.full(width, np.inf))

    table.sum_duplicates()
    scaled = table.data / (abs(table.data).max(initial=0.0) or 1.0)
    unbounded, zeros = np.full(rows, -np.inf), np.zeros(rows)
    highs.addRows(rows, unbounded, zeros, table.nnz, table.indptr, table.indices, scaled)
    highs.addCol(1.0, -np.inf, np.inf, rows, np.arange(rows), -np.ones(rows))

    ones, columns = np.ones(lotteries), np.arange(width)
    starts = np.arange(0, width, width // lotteries)
    highs.addRows(lotteries, ones, ones, width, starts, columns, np.ones(width))
    return highs
