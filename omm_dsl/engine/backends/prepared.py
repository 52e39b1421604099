"""A cvxpy problem that is compiled once and then solved for many values of its parameters."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from omm_dsl.errors import SolverError

SECONDS_FOR_A_ROUND = 60.0
# Learning the solver's data as a function of the parameters costs one pass of cvxpy for each.
MOST_PARAMETERS_PROBED = 64
_OPTIONS: dict[str, dict[str, Any]] = {
    "SCS": {"eps": 1e-8, "max_iters": 20_000, "time_limit_secs": SECONDS_FOR_A_ROUND},
    "CLARABEL": {"time_limit": SECONDS_FOR_A_ROUND},
    "HIGHS": {"time_limit": SECONDS_FOR_A_ROUND},
}


# These solvers catch Ctrl-C themselves, and report it as a status.
_INTERRUPTED = {"SCS": ("status_val", -5), "ECOS": ("exitFlag", -4)}


@dataclass(frozen=True)
class Optimum:
    """A solver's optimal solution, with its primal and dual values."""

    _solution: Any

    @property
    def is_accurate(self) -> bool:
        return bool(self._solution.status == cp.OPTIMAL)

    def value(self, variable: cp.Variable) -> np.ndarray:
        return np.asarray(self._solution.primal_vars[variable.id])

    def dual(self, constraint: Any) -> np.ndarray:
        return np.ravel(self._solution.dual_vars[constraint.id])


class _Affine:
    """One array of the solver's data, as an affine function of the parameters.

    It is fitted to the array where all parameters are 0, and where each in turn is its sign.
    """

    def __init__(self, at_zero: Any, at_units: list[Any], signs: np.ndarray) -> None:
        self._template = None
        if sparse.issparse(at_zero):
            self._template = at_zero.__class__(sum(map(abs, at_units), abs(at_zero)))
            pattern = self._template.tocoo()
            arrays = (sparse.csr_array(matrix) for matrix in (at_zero, *at_units))
            at_zero, *at_units = (matrix[pattern.row, pattern.col] for matrix in arrays)
        self._offset = at_zero
        self._slopes = (np.array(at_units) - at_zero) * signs[:, None]

    def __call__(self, values: np.ndarray) -> Any:
        numbers = self._offset + values @ self._slopes
        if self._template is None:
            return numbers
        matrix = copy.copy(self._template)
        matrix.data = numbers
        return matrix


class Prepared:
    """A parametrised cvxpy problem, compiled once for one solver.

    In a DPP problem, the solver's data are affine in the parameters. With few parameters that map
    is recovered once, and a solve then skips cvxpy's own, which would take longer than the solver.
    """

    def __init__(
        self, problem: cp.Problem, parameters: Sequence[cp.Parameter], solver: str
    ) -> None:
        self.problem = problem
        self.parameters = parameters
        self.solver = solver
        self._is_dpp = problem.is_dpp()
        self._options = _OPTIONS.get(solver, {})
        signs = (np.full(p.size, -1.0 if p.is_nonpos() else 1.0) for p in parameters)
        self._signs = np.concatenate(list(signs))

    def _data(self, values: np.ndarray) -> tuple[dict[str, Any], Any, Any]:
        start = 0
        for parameter in self.parameters:
            parameter.value = values[start : start + parameter.size].reshape(parameter.shape)
            start += parameter.size
        return self.problem.get_problem_data(
            self.solver,
            enforce_dpp=self._is_dpp,
            ignore_dpp=not self._is_dpp,
            solver_opts=dict(self._options),
        )

    def compile(self) -> None:
        """Raise `cvxpy.SolverError` if the solver lacks a cone that the problem needs."""
        self._data(0 * self._signs)

    @cached_property
    def _probed(self) -> tuple[Any, dict[str, Any]] | None:
        """The solver's data at zero, and a function of the parameters for each array in those.

        It is None if the problem is not DPP, or has too many parameters.
        """
        if not self._is_dpp or len(self._signs) > MOST_PARAMETERS_PROBED:
            return None
        origin = self._data(0 * self._signs)
        probes = [self._data(unit)[0] for unit in np.diag(self._signs)]
        functions: dict[str, Any] = {}
        for name, at_zero in origin[0].items():
            if isinstance(at_zero, np.ndarray) or sparse.issparse(at_zero):
                at_units = [probe[name] for probe in probes]
                if any((at_unit != at_zero).sum() for at_unit in at_units):
                    functions[name] = _Affine(at_zero, at_units, self._signs)
                else:
                    # Some solvers rescale their input in place, and undo it only up to rounding.
                    functions[name] = lambda _, constant=at_zero: constant.copy()
        if self.solver == "CLARABEL":
            # cvxpy would build this empty quadratic term, and convert it, in every round.
            origin[0].setdefault("P", sparse.coo_array((len(origin[0]["c"]),) * 2))
        return origin, functions

    def solve(self, values: np.ndarray) -> Optimum | None:
        """Solve at the parameters' values, given end to end. None means infeasible."""
        if self._probed:
            (data, chain, inverse), functions = self._probed
            data = data | {name: array(values) for name, array in functions.items()}
        else:
            data, chain, inverse = self._data(values)
        # No warm start, so that a resumed run plays as an unbroken one does.
        raw = chain.solve_via_data(self.problem, data, False, False, dict(self._options))
        if (flag := _INTERRUPTED.get(self.solver)) and raw["info"][flag[0]] == flag[1]:
            raise KeyboardInterrupt
        solution = chain.invert(raw, inverse)
        if solution.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            return Optimum(solution)
        if solution.status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE, cp.UNBOUNDED):
            return None
        raise SolverError(f"{self.solver.lower()} ended with the status '{solution.status}'")
