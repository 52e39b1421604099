"""Rules that users write in Python: a function of the totals, or an object with its own state."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from omm_dsl.base.options import BUILT_IN_RULE_NAMES, Options
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.rules import rule
from omm_dsl.engine.rules.rule import Arrays, Saved, TotalBound
from omm_dsl.errors import OmmError
from omm_dsl.kernel import python_rule
from omm_dsl.kernel.arrays import LearnerState


@dataclass(frozen=True)
class Setting:
    """What a rule is told before the first round.

    Attributes
    ----------
    low, high
        For each coordinate, the least and the most that it can lose in a round.
    delta
        The chance that a bound may fail.
    horizon
        The number of rounds, if the caller gave one.
    """

    low: np.ndarray
    high: np.ndarray
    delta: float
    horizon: int | None


@runtime_checkable
class Rule(Protocol):
    """A weight rule with its own state and bound. Pass one as `rule=`.

    The state is a dict of NumPy arrays, which the learner holds and saves. An array with a row for
    each coordinate is saved under the coordinates' names.
    """

    name: str

    def start(self, setting: Setting) -> Arrays:
        """Return the state before the first round, for the coordinates of this `setting`."""

    def weights(self, state: Arrays, t: int) -> np.ndarray:
        """Return each coordinate's weight in round `t`, from 1, without changing the `state`."""

    def update(self, state: Arrays, losses: np.ndarray) -> None:
        """Change the `state` by one round's `losses`, which are 0 where a coordinate was closed."""

    def bound(self, state: Arrays, t: int) -> np.ndarray | float | None:
        """Return the claimed bound on each total in this `state` after `t` rounds, or None."""


class PythonRule(rule.WeightRule):
    """Adapts a user's rule to the engine: a function of the totals, or a plugin that is a `Rule`.

    Only the user can vouch for such a rule, so nothing is guaranteed.
    """

    is_in_python = True
    is_proved = False

    def __init__(self, form: Form, options: Options) -> None:
        super().__init__(form, options)
        given = options.rule
        self._plugin: Rule | None = given if isinstance(given, Rule) else None
        self._function: Callable[[np.ndarray, int], Any] = given
        if isinstance(given, type) or not (self._plugin or callable(given)):
            raise OmmError(
                f"{given!r} is not a rule. Use {BUILT_IN_RULE_NAMES}, a function "
                "`(totals, t) -> weights`, or an object with the methods of `plugins.Rule`."
            )
        self.name = str(given.name) if self._plugin else "function"

    def start(self, state: LearnerState) -> None:
        super().start(state)
        form = self.form
        options = self.options
        # The compiled loop leaves each round's losses here, for `after_settling`.
        self._losses = np.zeros(len(self.line_of))
        self.link(python_rule.PythonRuleArrays(self._losses), learn=python_rule.learn)
        self.totals.potential = 1.0
        self.totals.peak = 1.0
        self._rounds_learnt = 0
        self._plugin_state: Arrays = {}
        if self._plugin:
            low = form.line_low[self.line_of]
            high = form.line_high[self.line_of]
            setting = Setting(low, high, options.delta, options.horizon)
            self._plugin_state = self._plugin.start(setting)
            if not isinstance(self._plugin_state, dict):
                raise OmmError(f"The rule '{self.name}' must start with a dict of arrays.")

    def before_play(self) -> None:
        t = int(self.totals.issued) + 1
        if self._plugin:
            answer = self._plugin.weights(self._plugin_state, t)
        else:
            answer = self._function(self.state.accounts["total"].copy(), t)
        weights = self._checked_weights(answer, t)
        if weights.any():
            # Dividing by the largest first keeps the sum finite.
            weights = weights / weights.max()
            self.state.weights[:] = weights / weights.sum()
        else:
            self.state.weights[:] = 1 / len(weights)

    def _checked_weights(self, answer: Any, t: int) -> np.ndarray:
        """Return the rule's `answer` for round `t` as an array of weights, or else raise."""
        size = len(self.line_of)
        opening = f"In round {t:,} the rule gave"
        try:
            weights = np.asarray(answer, float)
        except (TypeError, ValueError):
            weights = np.zeros(())
        if weights.shape != (size,):
            what = f"the shape {weights.shape}" if weights.ndim else f"a {type(answer).__name__}"
            raise OmmError(f"{opening} {what}.\nReturn an array of {size:,} weights.")
        if not np.isfinite(weights).all():
            raise OmmError(
                f"{opening} a weight that is not finite ({weights[~np.isfinite(weights)][0]}).\n"
                "If an exponential overflowed, subtract `totals.max()` inside it."
            )
        if weights.min() < 0:
            raise OmmError(
                f"{opening} a negative weight ({weights.min():g}).\n"
                "Keep weights at 0 or above, as in `np.maximum(totals, 0)`."
            )
        return weights

    def after_settling(self) -> None:
        if self._plugin and self._rounds_learnt < self.totals.settled:
            losses = self._losses.copy()
            self._losses[:] = 0.0
            self._rounds_learnt = int(self.totals.settled)
            self._plugin.update(self._plugin_state, losses)

    def total_bound(self, coordinates: np.ndarray) -> TotalBound | None:
        if not self._plugin:
            return None
        claimed = self._plugin.bound(self._plugin_state, int(self.totals.settled))
        if claimed is None:
            return None
        if np.shape(claimed) not in ((), self.line_of.shape) or not np.isfinite(claimed).all():
            raise OmmError(
                f"The bound of the rule '{self.name}' must be None, a finite number, or one for "
                f"each of the {len(self.line_of):,} coordinates."
            )
        bounds = np.broadcast_to(np.asarray(claimed, float), self.line_of.shape)[coordinates]
        # `bounds_and_shares_used` divides by the slack, so split the bound into a base and a
        # positive slack.
        slack = np.maximum(abs(bounds), 1e-9 * self.form.magnitude)
        return TotalBound(bounds - slack, slack)

    def capture(self, plays: np.ndarray) -> Saved:
        saved = Saved()
        for name, value in self._plugin_state.items():
            array = np.asarray(value)
            if array.dtype == object or not str(name).isidentifier():
                raise OmmError(
                    f"The rule's state cannot be saved because of {name!r}.\n"
                    "Keep only arrays of numbers in it, under plain names."
                )
            if array.shape[:1] == self.line_of.shape:
                saved.by_coordinate[f"own_{name}"] = array
            else:
                saved.arrays[f"own_{name}"] = array
        return saved

    def restore(self, saved: Saved, plays: np.ndarray) -> None:
        arrays = saved.by_coordinate | saved.arrays
        self._plugin_state = {
            name.removeprefix("own_"): np.array(array) for name, array in arrays.items()
        }
        self._rounds_learnt = int(self.totals.settled)
