"""Set up a built-in adversary for a session. kernel/adversary.py has how each of them plays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from omm_dsl.analysis.amf import conflict_weights
from omm_dsl.base.labels import exact_code
from omm_dsl.compiler.elements import Role
from omm_dsl.compiler.expressions.nodes import Reads, Variable
from omm_dsl.compiler.expressions.values import RowLocator, VariableValues
from omm_dsl.engine.machine import link_to_loop
from omm_dsl.engine.round_program import Link
from omm_dsl.engine.subgames import SubgameSolver
from omm_dsl.errors import OmmError
from omm_dsl.kernel import adversary, packing
from omm_dsl.kernel.arrays import OPPOSE, TOLERANCE
from omm_dsl.kernel.jit import Packed, PackedList
from omm_dsl.online.session import Session
from omm_dsl.tables.columns import Kind

KINDS = {"worst": adversary.WORST, "random": adversary.RANDOM, "drift": adversary.DRIFT}
# Under `drift`, an outcome keeps to this share of its domain at a time. A smooth outcome gets more
# if the cap on its density demands it.
DRIFT_WIDTH = 0.6


class BuiltInAdversary:
    """The adversary "worst", "random" or "drift", linked into a session's compiled loop.

    `rounds` is the length of the game. The adversary remembers its outcomes of the last
    `remembered` rounds, including those that the learner did not observe.
    """

    def __init__(self, session: Session, name: str, rounds: int, remembered: int = 1) -> None:
        if name not in KINDS:
            raise OmmError(f"There is no adversary '{name}'. Use {', '.join(KINDS)} or a function.")
        self._session = session
        self._solvers = session.engine.solvers
        self._outcomes = session.form.declared(Reads.OUTCOME)
        random = np.random.default_rng([session.options.seed, 2])
        plan = np.zeros(1, adversary.PLAN)
        self._plan = plan[0]
        plan["sign"] = 1.0
        plan["kind"] = KINDS[name]
        plan["key"] = random.integers(2**63)
        plan["rounds"] = rounds

        conflict = conflict_weights(session.form) if name == "worst" else None
        phases = dict(zip(self._outcomes, random.random(len(self._outcomes)), strict=True))
        self._opponents = [
            _subgame_opponent(session, solver, conflict, phases) for solver in self._solvers
        ]
        state = session.rule.state
        workspace = {
            field: np.zeros_like(getattr(state, field))
            for field in ("by_line", "by_part", "passed_gate")
        }
        places = session.table.places
        self._transcript = np.zeros((remembered, len(self._outcomes)))
        arrays = adversary.Adversary(
            plan=plan,
            work=state._replace(**workspace),
            opponents=PackedList(self._opponents),
            subgames=len(self._opponents),
            outcome_cells=np.array([places[variable] for variable in self._outcomes], np.int64),
            transcript=self._transcript,
            round_cell=places[session.form.round],
        )
        self._packed = Packed(arrays)
        linked = link_to_loop(adversary.oppose, self._packed)
        session.machine.link(Link.ADVERSARY, linked, self._respond_on_curved_sets)

    def _respond_on_curved_sets(self, row: int, _: int, __: RowLocator) -> None:
        """Finish a best response over a curved set of outcomes, which the kernel cannot compute."""
        context = self._session.engine.context(row)
        for solver, opponent in zip(self._solvers, self._opponents, strict=True):
            if opponent.is_curved and opponent.progress["has_responded"][0]:
                convex = slice(1, 1 + len(solver.subgame.outcomes.convex_features))
                slopes = opponent.scratch.slopes[convex]
                best = solver.sets.convex_sets.best_outcome(slopes, context)
                opponent.scratch.best_response[convex] = best

    def outcomes(self, numbers: Any) -> VariableValues:
        """Return the outcomes that it picked in one round, or in each of an array of rounds."""
        picked = self._transcript[numbers % len(self._transcript)]
        by_variable = picked.T if isinstance(numbers, np.ndarray) else picked.tolist()
        decode = self._session.table.vocabulary.decode
        return {
            variable: decode(value) if variable.kind is Kind.TEXT else value
            for variable, value in zip(self._outcomes, by_variable, strict=True)
        }

    def extremes(self, row: int, pairs: int) -> list[VariableValues]:
        """Return `pairs` pairs of extreme outcomes for the play in a `row` of the ledger.

        The two of a pair are the furthest along a random direction and along its opposite.
        """
        plan = self._plan
        usual_kind = plan["kind"]
        plan["kind"] = adversary.EXTREME
        outcomes = []
        for _ in range(pairs):
            drawn = plan["drawn"]
            for sign in (-1.0, 1.0):
                # Rewind the random numbers, so that both signs get the same direction.
                plan["drawn"] = drawn
                plan["sign"] = sign
                self._session.machine.run_event(OPPOSE, row, self._session.name_round)
                outcomes.append(self.outcomes(int(plan["number"])))
        plan["kind"] = usual_kind
        return outcomes


def _as_number(value: Any) -> float:
    return exact_code(value) if isinstance(value, str) else float(value)


def _subgame_opponent(
    session: Session,
    solver: SubgameSolver,
    conflict: np.ndarray | None,
    phases: dict[Variable, float],
) -> adversary.Opponent:
    """Return the arrays with which the compiled adversary plays one subgame.

    `conflict` has a weight for each line, if some requirements cannot be met together. `phases` has
    each outcome's phase under `drift`.
    """
    subgame = solver.subgame
    space = subgame.outcomes
    linear = {variable: place for place, variable in enumerate(space.linear)}
    joint = {variable: place for place, variable in enumerate(space.joint.variables)}
    # The members of a simplex must lie side by side.
    variables = [*linear, *(v for v in subgame.declared(Reads.OUTCOME) if v not in linear)]
    outcomes = np.zeros(len(variables), adversary.OUTCOME)
    values: list[float] = []
    for outcome, variable in zip(outcomes, variables, strict=True):
        outcome["low"] = variable.column.low
        outcome["high"] = variable.column.high
        outcome["width"] = max(DRIFT_WIDTH, 1 / float(variable.peak or math.inf))
        outcome["phase"] = phases[variable]
        outcome["cell"] = session.table.places[variable]
        outcome["first_value"] = len(values)
        outcome["count"] = len(variable.values or ())
        outcome["linear"] = linear.get(variable, -1)
        outcome["joint"] = joint.get(variable, -1)
        outcome["is_scalar"] = variable is space.scalar
        values += map(_as_number, variable.values or ())
    cases = np.array([[*map(_as_number, case)] for case in space.joint.tuples], float)
    is_in_subgame = np.zeros(len(session.form.layout.lines), bool)
    is_in_subgame[subgame.lines_in_spec] = True
    weights = (
        np.zeros(len(is_in_subgame)) if conflict is None else np.where(is_in_subgame, conflict, 0.0)
    )
    return adversary.Opponent(
        subgame=solver.arrays,
        scratch=packing.new_scratch(subgame),
        outcomes=outcomes,
        values=np.array(values, float),
        cases=cases,
        origin=float(space.origin),
        magnitude=subgame.magnitude,
        # A convex requirement's game is often flat, and following its rounding would do no harm.
        least_slope=TOLERANCE * subgame.magnitude if subgame.required_atoms else 0.0,
        is_smooth=space.is_smooth,
        is_curved=space.is_curved,
        has_constraints=bool(space.constraints),
        has_masks=bool(subgame.outcome_constraints),
        has_losses=Role.LOSS in subgame.roles,
        is_own=is_in_subgame,
        conflict=weights,
        has_conflict=bool(weights.any()),
        progress=np.zeros(1, adversary.PROGRESS),
        picked=np.zeros(len(variables)),
        other=np.zeros(len(variables)),
        aim=np.zeros(space.size),
    )
