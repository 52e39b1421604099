"""The learner of Lee, Noarov, Pai and Roth (2022), written to be read and copied.

A *coordinate* is one of the losses whose largest total the learner keeps small. In each round it
puts exponential weights on the coordinates, and plays a minimax mixed strategy of the *surrogate
game*: the zero-sum game whose payoff is the weighted sum of the losses. It knows a spec only by
`Spec.losses`, so the actions must be finite. `spec.learner(rule="fixed")` is the same algorithm,
compiled.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from omm_dsl.api.spec import Spec

__all__ = ["TextbookLearner"]
Row = Mapping[str, Any]


class TextbookLearner:
    """Exponential weights on a spec's coordinates. `totals` has the total loss of each, by name.

    Parameters
    ----------
    spec
        A spec with finite actions. If a loss reads an estimate, a `previous` or a `total`, each
        context must give its value.
    horizon
        `T`, the number of rounds.
    seed
        The seed of the random draws.
    """

    def __init__(self, spec: Spec, horizon: int, seed: int = 0) -> None:
        self.spec = spec
        # The paper's learning rate, sqrt(log(d) / (4 T C^2)), for d coordinates within [-C, C].
        self.eta = math.sqrt(math.log(spec.coordinates) / (4 * horizon * spec.magnitude**2))
        self.totals = pd.Series(dtype=float)
        self.rounds = 0
        self._random = np.random.default_rng(seed)

    def weights(self, coordinates: pd.Index) -> pd.Series:
        """Step 1: return weights on these `coordinates`, in proportion to `exp(eta * total)`."""
        totals = self.totals.reindex(coordinates, fill_value=0.0)
        # Subtracting the largest total changes no share, and keeps `exp` from overflowing.
        weights = np.exp(self.eta * (totals - totals.max()))
        return weights / weights.sum()

    def strategy(self, context: Row | None = None) -> pd.Series:
        """Step 2: solve the surrogate game of a `context`. Return each action's probability."""
        losses = self.spec.losses(self._with_round_number(context))
        weighted = losses @ self.weights(losses.columns)

        # `losses` has a row for each action at each extreme outcome, grouped by action.
        outcomes = [name for name in losses.index.names if name not in self.spec.action_names]
        actions = losses.index.droplevel(outcomes).unique()
        payoffs = weighted.to_numpy().reshape(len(actions), -1)

        lottery = cp.Variable(len(actions), nonneg=True)
        worst_case = cp.max(lottery @ payoffs)
        cp.Problem(cp.Minimize(worst_case), [cp.sum(lottery) == 1]).solve()

        # A solver meets its constraints only up to a tolerance.
        probabilities = np.maximum(np.asarray(lottery.value), 0.0)
        return pd.Series(probabilities / probabilities.sum(), actions)

    def act(self, context: Row | None = None) -> dict[str, Any]:
        """Step 3: draw an action from the strategy for a `context`."""
        strategy = self.strategy(context)
        drawn = self._random.choice(len(strategy), p=strategy.to_numpy())
        return strategy.index.to_frame().to_dict("records")[drawn]

    def update(self, context: Row | None, action: Row, outcome: Row) -> None:
        """Step 4: add the losses of a round's `context`, `action` and `outcome` to the totals."""
        losses = self.spec.losses(self._with_round_number(context), outcome)
        played = tuple(action[name] for name in self.spec.action_names)
        # There is only one outcome, so the action alone picks out one row.
        row = np.ravel(losses.loc[played])
        self.totals = self.totals.add(pd.Series(row, losses.columns), fill_value=0.0)
        self.rounds += 1

    def _with_round_number(self, context: Row | None) -> Row:
        """Return the context with the number of the round, which a spec may read as `t`."""
        return {**({} if context is None else context), "t": self.rounds + 1}
