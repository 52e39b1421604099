"""A cvxpy problem that is compiled once and then solved for many values of its parameters."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np

SECONDS_FOR_A_ROUND = 60.0
_OPTIONS: dict[str, dict[str, Any]] = {
    "SCS": {"eps": 1e-8, "max_iters": 20_000, "time_limit_secs": SECONDS_FOR_A_ROUND},
    "CLARABEL": {"time_limit": SECONDS_FOR_A_ROUND},
    "HIGHS": {"time_limit": SECONDS_FOR_A_ROUND},
}


class Prepared:
    def __init__(
        self, problem: cp.Problem, parameters: Sequence[cp.Parameter], solver: str
    ) -> None:
        self.problem, self.parameters, self.solver = problem, parameters, solver
        self._ignore_dpp = not problem.is_dpp()

    def _assign(self, values: np.ndarray) -> None:
        start = 0
        for parameter in self.parameters:
            parameter.value = values[start : start + parameter.size].reshape(parameter.shape)
            start += parameter.size

    def compile(self) -> None:
        """Raise `cvxpy.SolverError` if the solver lacks a cone that the problem needs."""
        self._assign(np.zeros(sum(parameter.size for parameter in self.parameters)))
        self.problem.get_problem_data(self.solver, ignore_dpp=self._ignore_dpp)

    def solve(self, values: np.ndarray) -> bool:
        """Solve at the parameters' values, given end to end. False means infeasible."""
        self._assign(values)
        with warnings.catch_warnings():
            # An inaccurate answer is caught where it matters: every strategy is verified.
            warnings.simplefilter("ignore")
            options = _OPTIONS.get(self.solver, {})
            self.problem.solve(
                self.solver, warm_start=False, ignore_dpp=self._ignore_dpp, **options
            )
        status = self.problem.status
        if status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE, cp.INFEASIBLE, cp.UNBOUNDED):
            raise cp.SolverError(f"it ended with status '{status}'")
        return status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)
