"""The base class of whoever takes the learner's side: the `Engine`, or in an audit an auditor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from omm_dsl.compiler.expressions.nodes import Variable
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.compiler.schema import Schema
from omm_dsl.engine.inputs import Inputs
from omm_dsl.engine.machine import Machine
from omm_dsl.engine.moves import Strategy
from omm_dsl.engine.round_program import RoundProgram
from omm_dsl.engine.rules.rule import WeightRule
from omm_dsl.kernel import packing


class Player(ABC):
    """Whoever takes the learner's side in a session. It owns the accounts and the weight rule.

    `schema` says which variables it reads from a row of data.
    """

    # "learner" or "monitor", as a state file names it.
    kind: str
    # As the certificate names them.
    rule_name: str
    backend_name: str
    # Whether it chooses the actions. If not, they come with the context, and nothing is promised.
    chooses: bool
    # The actions that may lie off their grids.
    loose: tuple[Variable, ...] = ()
    # In an audit of losses, the shift of every round.
    level: float | None = None
    # With an objective, a learner has a `PRICE` for each coordinate.
    prices: np.ndarray | None = None
    # The seed of its draws.
    key = 0
    round_program: RoundProgram

    def __init__(self, schema: Schema, inputs: Inputs, rule: WeightRule) -> None:
        self.form = inputs.form
        self.schema = schema
        self.inputs = inputs
        self.rule = rule
        self.state = packing.new_state(self.form, self.chooses and rule.can_score_at_issue)
        self.totals = self.state.totals[0]
        rule.start(self.state)

    @property
    def rounded(self) -> int:
        """The number of rounds in which an action lay off its grid."""
        return 0

    @property
    def passed_over(self) -> Counter[str]:
        """For each backend, the number of rounds in which its answer was not used."""
        return Counter()

    def dual_values(self) -> np.ndarray:
        """Each coordinate's shadow price, or nothing if there is no objective.

        That is the change in the objective's mean for a unit change in the coordinate's mean. A
        price is paid only in the coordinate's own rounds, so it is multiplied by their share of all
        rounds.
        """
        if self.prices is None:
            return np.zeros(0)
        return self.prices["price"] * self.state.accounts["rounds"] / max(self.totals["scored"], 1)

    @property
    def largest_losses(self) -> np.ndarray:
        """For each line, the largest size that one round's loss can have."""
        return self.form.line_size

    @abstractmethod
    def join(self, machine: Machine) -> None:
        """Link its functions to the `machine` that runs its rounds."""

    @abstractmethod
    def strategy(self) -> Strategy:
        """The strategy of the round that has just been drawn."""

    @abstractmethod
    def restore_chosen(self, cells: np.ndarray, values: VariableValues) -> None:
        """Fill the action's `cells` of some saved plays, from the action variables' `values`."""

    @abstractmethod
    def capture(self) -> dict[str, Any]:
        """Return the fields that it adds to a state's header."""

    @abstractmethod
    def restore(self, header: Mapping[str, Any], count: Callable[[Any, str], int]) -> None:
        """Take back what `capture` gave. `count` checks a saved whole number, given its name."""
