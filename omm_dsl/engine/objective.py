"""Set up an objective for the kernel: its prices, its enforced limits, and what it explores.

kernel/prices.py and kernel/favourite.py have the algorithms.
"""

from __future__ import annotations

import numpy as np

from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.lowering.known import gaps_to_opposite_limits, known_lines
from omm_dsl.engine.round_program import RoundProgram
from omm_dsl.kernel import favourite, prices
from omm_dsl.kernel.arrays import LearnerState, SubgameArrays
from omm_dsl.kernel.jit import Packed, PackedList, link


def enforced_lines(form: Form) -> np.ndarray:
    """For each line, whether it is a limit that may rule out actions for the favourite.

    It must read no outcome. It must not pin its mean to one value, as an `==` does, or two equal
    limits on opposite sides.
    """
    has_width = ~form.layout.is_equality & (form.cached(gaps_to_opposite_limits) > 0)
    return form.cached(known_lines) & has_width


class Objective:
    """One learner's `prices`, and the kernel's two functions that are linked to them.

    `budgets` is a view of the most that each line may lose in the round that is being played.
    """

    def __init__(
        self,
        round_program: RoundProgram,
        state: LearnerState,
        packed_subgames: PackedList[SubgameArrays],
    ) -> None:
        form = round_program.form
        subgames = form.subgames
        self.prices = np.zeros(form.layout.size, prices.PRICE)
        lines = np.zeros(len(form.layout.lines), prices.LINE)
        lines["gap"] = form.cached(gaps_to_opposite_limits)
        lines["is_enforced"] = enforced_lines(form)
        self.budgets = lines["budget"]
        pricing = prices.PriceArrays(self.prices, lines, packed_subgames, len(subgames))
        arrays = favourite.FavouriteArrays(
            pricing=pricing,
            explored=_explored_features(round_program),
            costs=np.zeros(max(each.actions.size for each in subgames)),
            part_prices=np.zeros(len(state.by_part)),
            offsets=np.zeros((favourite.SAMPLES, max(each.outcomes.size for each in subgames))),
        )
        self._pricing = Packed(pricing)
        self._arrays = Packed(arrays)
        # `link` takes the types of the state, the cells, the steps and the seed from these.
        examples = Packed(state), np.zeros(1), 0
        seed = 0
        self.choose_favourite = link(favourite.choose_favourite, self._arrays, *examples, seed)
        self.update_prices = link(prices.update_prices, self._pricing, *examples)


def _explored_features(round_program: RoundProgram) -> np.ndarray:
    """An `EXPLORED` for each feature of the outcome that Thompson sampling draws."""
    rows = []
    for number, subgame in enumerate(round_program.form.subgames):
        for explored in subgame.explored:
            estimate = explored.estimate
            cells = round_program.estimates[estimate]
            domain = estimate.variable.column
            low, high = estimate.logit_range or (domain.low, domain.high)
            salt = np.random.SeedSequence([number, explored.noise_stream]).generate_state(
                1, np.uint64
            )
            fields = {
                "low": low + explored.offset,
                "high": high + explored.offset,
                "subgame": number,
                "feature": explored.feature,
                "deviation": cells.first + cells.layout.deviation,
                "salt": int(salt[0] >> 1),
                "is_logistic": estimate.logit_range is not None,
                "is_joint_value": explored.is_joint_value,
            }
            rows.append(tuple(fields[name] for name in favourite.EXPLORED.names or ()))
    return np.array(rows, favourite.EXPLORED)
