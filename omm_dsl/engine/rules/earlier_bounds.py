"""The bounds that the rule `anytime` carries over from a state of format 1.

Format 1 had no stakes, so its wealth cannot be used if its plays were batched or late. Then
`state/migrations/format1.py` restarts the wealth, and keeps the bounds of the rounds before that.
They stay a part of the learner: every later certificate adds them, and every later state has them.
"""

from __future__ import annotations

import numpy as np

from omm_dsl.engine.rules.rule import Saved, restore_array
from omm_dsl.kernel.betting import EARLIER_BOUNDS


class EarlierBounds:
    """Each coordinate's bounds on the rounds before its wealth was restarted.

    `restarted_after` is the last of those rounds, or 0 if there was no restart.
    """

    def __init__(self, coordinate_count: int) -> None:
        self.restarted_after = 0
        self.by_coordinate = np.zeros(coordinate_count, EARLIER_BOUNDS)

    def add_to_slack(
        self, coordinates: np.ndarray, slack: np.ndarray, moves: np.ndarray
    ) -> np.ndarray:
        """Return the slack over all rounds, given the `slack` and the `moves` since the restart."""
        if not self.restarted_after:
            return slack
        return np.where(moves > 0, slack, 0.0) + self.by_coordinate["slack"][coordinates]

    def window_bounds(
        self, coordinates: np.ndarray, bounds: np.ndarray, worst_sums: np.ndarray
    ) -> np.ndarray:
        """Return the `bounds`, or the earlier bound if the worst window precedes the restart."""
        earlier = self.by_coordinate[coordinates]
        return np.where(worst_sums == earlier["window_sum"], earlier["window_bound"], bounds)

    def add_to_saved(self, saved: Saved) -> None:
        saved.fields["restarted_after"] = self.restarted_after
        if self.restarted_after:
            for name in EARLIER_BOUNDS.names or ():
                saved.by_coordinate[f"earned_{name}"] = self.by_coordinate[name]

    def restore(self, saved: Saved) -> None:
        self.restarted_after = int(saved.fields["restarted_after"])
        if self.restarted_after:
            for name in EARLIER_BOUNDS.names or ():
                earlier = saved.by_coordinate[f"earned_{name}"]
                restore_array(self.by_coordinate[name], earlier, "earlier bounds", least=0)
