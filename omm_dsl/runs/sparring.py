"""Games that a person plays by hand, in the role of the adversary or of the learner.

A bound says little after the few rounds that a person has patience for. So `repeat_moves` plays on
for her with the moves that she has made, and the game is decided by whether a bound breaks.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.base.options import Options
from omm_dsl.compiler.elements import Role
from omm_dsl.compiler.expressions.evaluate import evaluate
from omm_dsl.compiler.expressions.nodes import TRUE, Reads
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.passes import Compiled
from omm_dsl.engine.contexts import ContextMaker
from omm_dsl.engine.moves import Lottery, as_row
from omm_dsl.errors import DataError
from omm_dsl.kernel.arrays import OPPOSE, REVEAL_PICKED, SETTLE, SETTLED
from omm_dsl.online.auditor import ScoredInputs, audit_session
from omm_dsl.online.certify import quick_check
from omm_dsl.online.session import Issued, Session
from omm_dsl.runs.adversaries import BuiltInAdversary
from omm_dsl.runs.simulation import issue_next

# A person plays so many rounds as the learner, and her moves are then repeated for so many more.
MATCH_ROUNDS = 30
REPEATED_ROUNDS = 500
# Her adversary picks the most harmful among so many pairs of opposite extreme outcomes.
PAIRS_OF_OUTCOMES = 16
# The ways to repeat a person's moves.
IN_ORDER = "in order"
AT_RANDOM = "at random"
BY_LOTTERY = "as replies to the lottery"

Move = Mapping[str, Any]


class RoundScore(NamedTuple):
    """How a player stands after a round, judged by the worst coordinate.

    coordinate: the one furthest past its bound, or else the one with the largest total. None until
        some coordinate has counted a round.
    excess: its total divided by the rounds. For a spec of losses, less the AMF value.
    bound: the rule's bound on the excess, or None if the rule has no bounds.
    is_broken: whether the coordinate is past its bound.
    """

    round: int
    coordinate: int | None
    excess: float
    bound: float | None
    is_broken: bool


def _allowed_loss(form: Form) -> float:
    """Return what a coordinate may lose per round: 0, or for losses a bound on the AMF value."""
    return quick_check(form).amf.upper if Role.LOSS in form.roles else 0.0


class Scoresheet:
    """A session's `scores`, one for each round, and the first of them with a broken bound."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.scores: list[RoundScore] = []
        self.first_break: RoundScore | None = None
        self._allowed_loss = _allowed_loss(session.form)

    def note(self) -> None:
        """Score the round that the session has just settled."""
        self.scores.append(self._score(len(self.scores) + 1))
        if self.scores[-1].is_broken and not self.first_break:
            self.first_break = self.scores[-1]

    def _score(self, rounds: int) -> RoundScore:
        rule = self.session.rule
        counting = np.flatnonzero(rule.state.accounts["rounds"])
        if not len(counting):
            return RoundScore(rounds, None, 0.0, None, False)
        totals = rule.total_losses()[counting]
        bounds, slack_spent = rule.bounds_and_shares_used(counting)
        has_bounds = not np.isnan(bounds).any()
        is_broken = has_bounds and bool(slack_spent.max() > 1)
        worst = slack_spent.argmax() if is_broken else totals.argmax()
        excess = totals.item(worst) / rounds - self._allowed_loss
        bound = bounds.item(worst) / rounds - self._allowed_loss if has_bounds else None
        return RoundScore(rounds, counting.item(worst), excess, bound, is_broken)


class PlayedRound(NamedTuple):
    """A finished round: its action, the outcomes that were `seen`, and the names of the rest."""

    action: dict[str, Any]
    seen: dict[str, Any]
    unseen: list[str]


def _played(form: Form, values: VariableValues) -> PlayedRound:
    outcomes = form.declared(Reads.OUTCOME)
    seen = {v: values[v] for v in outcomes if evaluate(form.seen_when.get(v, TRUE), values)}
    unseen = [v.column_name for v in outcomes if v not in seen]
    return PlayedRound(
        as_row(values, Reads.ACTION, form), as_row(seen, Reads.OUTCOME, form), unseen
    )


class PersonAsAdversary:
    """A game in which the built-in `learner` acts, and a person picks the outcomes.

    The contexts are random. Call `begin` and `answer` in turn. `sheet` has the learner's scores.
    """

    def __init__(self, compiled: Compiled, options: Options) -> None:
        self.learner = Session(compiled, options)
        self.sheet = Scoresheet(self.learner)
        self.lottery: Lottery = {}
        self._form = compiled.form
        self._contexts = iter(ContextMaker(self._form, np.random.default_rng([options.seed, 1])))

    def begin(self) -> dict[str, Any]:
        """Start a round and return its context. `lottery` then has the learner's mixed strategy."""
        self._place = f"round {self.learner.issued + 1}"
        self._round = issue_next(self.learner, self._contexts, self._place)
        self.lottery = self.learner.moves.lottery(self._round.strategy)
        return as_row(self._round.values, Reads.CONTEXT, self._form)

    def answer(self, outcome: Move) -> PlayedRound:
        """End the round with the person's `outcome`, which includes any computed outcomes."""
        chosen = self.learner.schema.decode(
            self._form.declared(Reads.OUTCOME), outcome, self._place
        )
        self.learner.settle(self._round.row, chosen, self._place, is_picked=True)
        self.sheet.note()
        return _played(self._form, self._round.values | chosen)

    def fallback_moves(self) -> list[Move]:
        """Return no moves, since there is no built-in adversary here to borrow one from."""
        return []


class PersonAsLearner:
    """A game in which a person picks the actions, against an adversary that sees each one.

    For comparison, the built-in learner plays the same contexts against the adversary "worst",
    which sees only its mixed strategies. Call `begin` and `answer` in turn.

    person, sheet: the audit of the person's actions, and her scores.
    learner, learner_sheet: the built-in learner's session, and its scores.
    """

    def __init__(self, compiled: Compiled, options: Options, rounds: int) -> None:
        self.learner = Session(compiled, options)
        audited = replace(options, rule="anytime")
        self.person = audit_session(compiled, audited, {}, _allowed_loss(compiled.form))
        self.sheet = Scoresheet(self.person)
        self.learner_sheet = Scoresheet(self.learner)
        # She is shown no lottery.
        self.lottery: Lottery = {}
        self._form = compiled.form
        self._contexts = iter(ContextMaker(self._form, np.random.default_rng([options.seed, 1])))
        self._adversary = BuiltInAdversary(self.learner, "worst", rounds)

    def begin(self) -> dict[str, Any]:
        """Start a round and return its context."""
        self._place = f"round {self.learner.issued + 1}"
        self._round: Issued = issue_next(self.learner, self._contexts, self._place, True)
        return as_row(self._round.values, Reads.CONTEXT, self._form)

    def answer(self, action: Move) -> PlayedRound:
        """End the round with the person's `action`. An action that is refused changes nothing."""
        person = self.person
        row = self._round.row
        place = self._place
        actions = person.schema.decode(self._form.declared(Reads.ACTION), action, place)
        context = {
            variable: value
            for variable, value in self._round.values.items()
            if variable.sort is Reads.CONTEXT
        }
        issued = person.issue(context | actions, place)
        candidates = self._adversary.extremes(row, PAIRS_OF_OUTCOMES)
        outcome = max(candidates, key=partial(self._harm, issued.row))
        person.settle(issued.row, outcome, place, is_picked=True)
        # End the built-in learner's round too. A play that observes nothing is settled already.
        if self.learner.ledger.status.item(row) != SETTLED:
            self.learner.close(OPPOSE | REVEAL_PICKED | SETTLE, row, lambda _: place)
        self.sheet.note()
        self.learner_sheet.note()
        return _played(self._form, issued.values | outcome)

    def fallback_moves(self) -> list[Move]:
        """Return the built-in learner's action, for a round that allows none of the person's."""
        return [as_row(self._round.values, Reads.ACTION, self._form)]

    def _harm(self, row: int, outcome: VariableValues) -> float:
        """Return how much an `outcome` would hurt the person's play in a `row` of her ledger.

        That is the sum over the open coordinates of max(0, total + this loss - allowed loss).
        """
        person = self.person
        record = self._round.record
        inputs = person.player.inputs
        assert record is not None
        assert isinstance(inputs, ScoredInputs)
        person.table.put(row, outcome)
        person.machine.run_event(REVEAL_PICKED, row, lambda _: self._place)
        losses = person.table.cells[row, inputs.losses :]
        accounts = person.rule.state.accounts[record.coordinates]
        totals = accounts["total"] - accounts["shifts"] + np.nan_to_num(losses[record.lines])
        return float(np.maximum(totals - (person.player.level or 0.0), 0).sum())


def repeat_moves(
    game: PersonAsAdversary | PersonAsLearner,
    moves: Sequence[Move],
    lotteries: Sequence[Lottery],
    way: str,
) -> None:
    """Play `REPEATED_ROUNDS` more rounds for a person, with the `moves` that she has made.

    `lotteries` has the learner's mixed strategy that she saw before each move. The way `BY_LOTTERY`
    repeats her reply to the lottery whose mean action is nearest to the present one's. If a round
    refuses a move, the next is tried, and then a fallback. If it refuses them all, the game ends.
    """
    random = np.random.default_rng([game.learner.options.seed, 3])
    earlier_means = [_mean_action(lottery) for lottery in lotteries]
    for number in range(REPEATED_ROUNDS):
        game.begin()
        if way == IN_ORDER:
            order = np.roll(np.arange(len(moves)), -number).tolist()
        else:
            order = random.permutation(len(moves)).tolist()
        if way == BY_LOTTERY:
            mean = _mean_action(game.lottery)
            distances = [_l1_distance(mean, earlier) for earlier in earlier_means]
            order.sort(key=distances.__getitem__)
        tried = [*(moves[k] for k in order), *game.fallback_moves()]
        if not any(_is_accepted(game.answer, move) for move in tried):
            return


def _is_accepted(answer: Callable[[Move], PlayedRound], move: Move) -> bool:
    try:
        answer(move)
    except DataError:
        return False
    return True


def _mean_action(lottery: Lottery) -> Counter[Any]:
    """Return each action's mean under a lottery, or for a text each value's probability."""
    mean: Any = Counter()
    for action, probability in lottery.items():
        for place, value in enumerate(action if isinstance(action, tuple) else [action]):
            if isinstance(value, str):
                mean[place, value] += probability
            else:
                mean[place] += probability * value
    return mean


def _l1_distance(one: Counter[Any], other: Counter[Any]) -> float:
    return sum(abs(one[key] - other[key]) for key in one.keys() | other.keys())
