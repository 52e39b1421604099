"""The playground's games, in which a person plays against the learner or takes its place.

Nothing is kept between moves. Each call plays all of the person's moves again from the start, and
returns the resulting `Position` as plain data. game.py has the same games for the terminal.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from omm_dsl.api.replay import MOST_WEIGHTS, Series, WeightChange, highest_prices
from omm_dsl.api.spec import Spec
from omm_dsl.base.options import Options
from omm_dsl.compiler.elements import plain
from omm_dsl.compiler.expressions.nodes import Reads, Variable
from omm_dsl.compiler.lowering.joint import simplices
from omm_dsl.engine.moves import Lottery
from omm_dsl.online.certify import certify
from omm_dsl.online.session import Session
from omm_dsl.present import fights
from omm_dsl.present.explain_round import assignments_text, probabilities_by_action
from omm_dsl.present.rounds import context_text, coordinate_name
from omm_dsl.runs.sparring import (
    AT_RANDOM,
    BY_LOTTERY,
    IN_ORDER,
    MATCH_ROUNDS,
    REPEATED_ROUNDS,
    Move,
    PersonAsAdversary,
    PersonAsLearner,
    PlayedRound,
    Scoresheet,
    repeat_moves,
)
from omm_dsl.runs.watching import next_shares

__all__ = ["REPEATED_ROUNDS", "Move", "Position", "Turn", "as_adversary", "as_learner"]

MOST_BUTTONS = 25
LEARNER = "the learner"


@dataclass(frozen=True)
class Turn:
    """The round in which the person is to move.

    context: the round's context, in words.
    lottery: the learner's mixed strategy. It is empty if the person is the learner.
    fields: for each variable of a move, the values to choose from, or None for any number.
    buttons: some complete moves, by their labels.
    """

    round: int
    context: str
    lottery: dict[str, float]
    fields: dict[str, list[Any] | None]
    buttons: dict[str, Move]


@dataclass(frozen=True)
class Position:
    """The state of a game, as the page shows it.

    task: the sentences that explain the person's role.
    turn: the next round, or None once the game is over.
    last: a sentence about the last round.
    score: sentences about the scores so far.
    result: who won and why, or nothing until that is decided.
    weights: the heaviest coordinates, and how the last round changed their weights.
    prices: the built-in learner's highest prices.
    excesses, bounds: for each player, the worst coordinate's excess per round and its bound.
    ways: the ways in which the person's moves so far can be repeated.
    can_go_on: whether she may undo a repetition, and make more moves by hand.
    """

    task: str
    turn: Turn | None
    last: str
    score: list[str]
    result: list[str]
    weights: list[WeightChange]
    prices: dict[str, float]
    excesses: Series
    bounds: Series
    ways: list[str]
    can_go_on: bool


def as_adversary(spec: Spec, moves: Sequence[Move], way: str | None, options: Options) -> Position:
    """Return the position after a person has picked the outcomes `moves`.

    With a `way`, her moves are then repeated in that way, which ends the game.
    """
    game = PersonAsAdversary(spec.compiled, options)
    played, weights, lotteries = _play_moves(game, moves)
    if way:
        repeat_moves(game, moves, lotteries, way)
    sheet = game.sheet
    facts = certify(game.learner)
    score = [fights.learner_score(sheet.scores[-1])] if moves else []
    is_decided = way or sheet.first_break
    # Read the prices before `_begin_turn`, whose round may be settled at once and move them.
    prices = highest_prices(game.learner, game.learner.player.dual_values())
    return Position(
        task=f"{fights.ADVERSARY_TASK} {fights.EXCESS}",
        turn=None if way else _begin_turn(game, Reads.OUTCOME),
        last=fights.learner_move(played) if played and not way else "",
        score=[*score, *filter(None, [fights.objective(facts)])],
        result=fights.adversary_result(sheet, len(moves), facts) if is_decided else [],
        weights=[] if way else weights,
        prices=prices,
        excesses={LEARNER: _excesses(sheet)},
        bounds={LEARNER: _bounds(sheet)},
        ways=[IN_ORDER, AT_RANDOM, BY_LOTTERY] if moves else [],
        can_go_on=bool(way),
    )


def as_learner(spec: Spec, moves: Sequence[Move], way: str | None, options: Options) -> Position:
    """Return the position after a person has picked the actions `moves`.

    With a `way`, or after `MATCH_ROUNDS` moves, her moves are repeated, which ends the game.
    """
    if len(moves) >= MATCH_ROUNDS:
        way = way or IN_ORDER
    game = PersonAsLearner(spec.compiled, options, MATCH_ROUNDS + REPEATED_ROUNDS)
    played, weights, lotteries = _play_moves(game, moves)
    if way:
        repeat_moves(game, moves, lotteries, way)
    person_sheet = game.sheet
    learner_sheet = game.learner_sheet
    person_facts = certify(game.person)
    learner_facts = certify(game.learner)
    score = [fights.both_scores(person_sheet.scores[-1], learner_sheet.scores[-1])] if moves else []
    prices = highest_prices(game.learner, game.learner.player.dual_values())
    return Position(
        task=f"{fights.learner_task()} {fights.EXCESS}",
        turn=None if way else _begin_turn(game, Reads.ACTION),
        last=fights.outcome(played) if played and not way else "",
        score=[*score, *filter(None, [fights.objective(learner_facts, person_facts)])],
        result=fights.learner_result(person_sheet, learner_sheet, person_facts, learner_facts)
        if way
        else [],
        weights=[] if way else weights,
        prices=prices,
        excesses={"you": _excesses(person_sheet), "the built-in learner": _excesses(learner_sheet)},
        bounds={"you": _bounds(person_sheet)},
        ways=[IN_ORDER, AT_RANDOM] if moves else [],
        can_go_on=bool(way) and len(moves) < MATCH_ROUNDS,
    )


def _play_moves(
    game: PersonAsAdversary | PersonAsLearner, moves: Sequence[Move]
) -> tuple[PlayedRound | None, list[WeightChange], list[Lottery]]:
    """Play the `moves`. Return the last round, how it changed the weights, and every lottery."""
    session = game.sheet.session
    played = None
    before = next_shares(session)
    lotteries = []
    for move in moves:
        before = next_shares(session)
        game.begin()
        lotteries.append(game.lottery)
        played = game.answer(move)
    return played, _weight_changes(session, before), lotteries


def _begin_turn(game: PersonAsAdversary | PersonAsLearner, side: Reads) -> Turn:
    """Begin the next round. `side` says whether the person picks actions or outcomes."""
    form = game.learner.form
    context = context_text(form, game.begin())
    lottery = probabilities_by_action(form, game.lottery)
    variables = form.declared(side)
    fields = {variable.column_name: _choices(variable) for variable in variables}
    return Turn(game.learner.issued, context, lottery, fields, _buttons(variables))


def _excesses(sheet: Scoresheet) -> tuple[tuple[int, float], ...]:
    return tuple((score.round, score.excess) for score in sheet.scores)


def _bounds(sheet: Scoresheet) -> tuple[tuple[int, float], ...]:
    return tuple((score.round, score.bound) for score in sheet.scores if score.bound is not None)


def _weight_changes(session: Session, before: np.ndarray) -> list[WeightChange]:
    """The heaviest coordinates, in the spec's order so that their bars stay in place."""
    after = next_shares(session)
    heaviest = np.sort(np.argsort(-after, kind="stable")[:MOST_WEIGHTS]).tolist()
    return [
        WeightChange(coordinate_name(session, j), before.item(j), after.item(j)) for j in heaviest
    ]


def _choices(variable: Variable) -> list[Any] | None:
    """Return the values of a finite variable, or None for a continuous one."""
    if not variable.values:
        return None
    return [plain(value, variable.kind) for value in variable.values]


def _buttons(variables: list[Variable]) -> dict[str, Move]:
    """Return every extreme move by its label, or none if there are more than `MOST_BUTTONS`.

    An extreme move has a corner of each simplex, an end of each interval, and any finite values.
    """
    # The moves are the product of these lists of partial moves.
    factors: list[list[Move]] = []
    for members in simplices(variables):
        names = [variables[k].column_name for k in members]
        # One corner more than the limit is enough to show that there are too many.
        corners = names[: MOST_BUTTONS + 1]
        factors.append([{name: int(name == corner) for name in names} for corner in corners])
    for variable in variables:
        if not variable.simplex:
            values = _choices(variable) or [plain(variable.low), plain(variable.high)]
            factors.append([{variable.column_name: value} for value in values])
    if math.prod(map(len, factors)) > MOST_BUTTONS:
        return {}
    buttons: dict[str, Move] = {}
    for partial_moves in itertools.product(*factors):
        move: dict[str, Any] = {}
        for partial_move in partial_moves:
            move.update(partial_move)
        buttons[assignments_text(move) or "Next round"] = move
    return buttons
