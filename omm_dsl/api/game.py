"""The games of `omm play`, in which the user is the adversary or the learner, at the terminal."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from omm_dsl.api.certificate import Certificate
from omm_dsl.api.learner import Learner
from omm_dsl.api.prompts import QUIT, Prompter
from omm_dsl.api.replay import highest_prices
from omm_dsl.api.spec import Spec
from omm_dsl.base.display import counted, figure, printable
from omm_dsl.base.options import Options
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.errors import DataError
from omm_dsl.online.certify import certify
from omm_dsl.online.session import Session
from omm_dsl.present import fights
from omm_dsl.present.document import WIDTH, Tabular, block_text
from omm_dsl.present.explain_round import assignments_text, lottery_table
from omm_dsl.present.names import Names
from omm_dsl.present.rounds import context_text
from omm_dsl.present.summary import table_text
from omm_dsl.present.tables import coordinate_table
from omm_dsl.runs.sparring import (
    IN_ORDER,
    MATCH_ROUNDS,
    REPEATED_ROUNDS,
    Move,
    PersonAsLearner,
    PlayedRound,
    Scoresheet,
    repeat_moves,
)

MOST_WEIGHTS = 4
MOST_TABLE_ROWS = 3
# The repeated rounds are shown at this spacing.
SHOWN_EVERY = 100


class TypedRound(NamedTuple):
    """The context and the outcome that the user typed in one round, as the adversary."""

    context: Move
    outcome: Move


def play_adversary(spec: Spec, user: Prompter, rounds: int | None, **settings: Any) -> Certificate:
    """Let the user pick contexts and outcomes, and then repeat her rounds to see who wins.

    She plays `rounds` rounds, or until she quits. The certificate that is returned covers only the
    rounds that she finished by hand.
    """
    sheet = Scoresheet(Session(spec.compiled, Options.of(**settings)))
    learner = Learner(sheet.session)
    certificate = learner.certificate()
    typed: list[TypedRound] = []
    with suppress(EOFError, KeyboardInterrupt):
        _tell(user, f"You are the adversary. {fights.ADVERSARY_TASK}", fights.EXCESS)
        user.say(f"Type {QUIT} to stop. Your moves are then repeated, to see who wins.")
        while rounds is None or len(typed) < rounds:
            typed.append(_adversary_round(spec, learner, user))
            certificate = learner.certificate()
            sheet.note()
            user.say(_worst_coordinates(certificate))
            _tell(user, fights.learner_score(sheet.scores[-1]), fights.objective(certificate))
            _show_prices(user, sheet.session)
            if sheet.first_break is sheet.scores[-1]:
                _tell(user, *fights.adversary_result(sheet, len(typed), certificate))
    if typed and not sheet.first_break:
        with suppress(KeyboardInterrupt):
            _repeat_as_adversary(spec, user, typed, sheet.session.options)
    return certificate


def _adversary_round(spec: Spec, learner: Learner, user: Prompter) -> TypedRound:
    """Ask for a context, show the learner's weights and strategy, and ask for the outcome."""
    form = spec.compiled.form
    schema = spec.compiled.schema
    user.say(f"\nRound {learner.rounds + 1:,}")
    heaviest = sorted(learner.weights().items(), key=lambda pair: -pair[1])[:MOST_WEIGHTS]
    weight_rows = [(name, f"{weight:.4f}") for name, weight in heaviest]
    context, play = user.row(schema.before_action, lambda row: (row, learner.act(row)))
    user.say(block_text(Tabular(("heaviest", "weight"), weight_rows)))
    if form.is_randomised:
        user.say(block_text(lottery_table(form, play.strategy)))
    else:
        user.say(printable(f"The learner plays {assignments_text(play.action)}."))
    if not schema.revealed and user.ask("Press Enter: ").strip().lower() == QUIT:
        raise EOFError

    def update(row: Move) -> Move:
        learner.update(play, row)
        return row

    outcome = user.row(schema.revealed, update)
    if form.is_randomised:
        user.say(printable(f"The draw was {assignments_text(play.action)}."))
    return TypedRound(context, outcome)


def _repeat_as_adversary(
    spec: Spec, user: Prompter, typed: Sequence[TypedRound], options: Options
) -> None:
    """Play a longer game, in which the rounds that were `typed` come again and again."""
    sheet = Scoresheet(Session(spec.compiled, _for_longer_game(options)))
    learner = Learner(sheet.session)
    # A round can be refused the second time, as when a cap leaves no action.
    with suppress(DataError):
        for typed_round in itertools.islice(itertools.cycle(typed), len(typed) + REPEATED_ROUNDS):
            learner.update(learner.act(typed_round.context), typed_round.outcome)
            sheet.note()
    if len(sheet.scores) > len(typed):
        _show_repetition(user, len(typed), {"excess per round": sheet})
        _tell(user, *fights.adversary_result(sheet, len(typed), learner.certificate()))


def _for_longer_game(options: Options) -> Options:
    """Return the options with any horizon extended by the repeated rounds."""
    if options.horizon is None:
        return options
    return replace(options, horizon=options.horizon + REPEATED_ROUNDS)


def play_learner(spec: Spec, user: Prompter, rounds: int | None, **settings: Any) -> Certificate:
    """Let the user pick the actions, and then repeat her moves to see who loses.

    She plays `rounds` rounds, by default `MATCH_ROUNDS`, or until she quits. The certificate that
    is returned is the audit of the rounds that she played by hand.
    """
    rounds = rounds or MATCH_ROUNDS
    form = spec.compiled.form
    options = _for_longer_game(Options.of(**settings))
    game = PersonAsLearner(spec.compiled, options, rounds)
    moves: list[Move] = []

    def answer(move: Move) -> PlayedRound:
        played = game.answer(move)
        moves.append(move)
        return played

    with suppress(EOFError, KeyboardInterrupt):
        _tell(user, f"You are the learner. {fights.learner_task(rounds)}", fights.EXCESS)
        user.say(f"Type {QUIT} to stop.")
        for number in range(1, rounds + 1):
            user.say(f"\nRound {number:,}")
            if context := context_text(form, game.begin()):
                user.say(printable(f"The context is {context}."))
            played = user.row(form.declared(Reads.ACTION), answer)
            _tell(user, fights.outcome(played))
            _tell_scores(user, game)
    certificate = Certificate(certify(game.person))
    if moves:
        with suppress(KeyboardInterrupt):
            _repeat_as_learner(user, PersonAsLearner(spec.compiled, options, rounds), moves)
    return certificate


def _tell_scores(user: Prompter, game: PersonAsLearner) -> None:
    _tell(user, fights.both_scores(game.sheet.scores[-1], game.learner_sheet.scores[-1]))
    if game.learner.form.objective:
        _tell(user, fights.objective(certify(game.learner), certify(game.person)))


def _repeat_as_learner(user: Prompter, game: PersonAsLearner, moves: Sequence[Move]) -> None:
    """Play the `moves` and their repetition in a new `game`.

    The game that the user played cannot go on, since she may have quit in the middle of a round.
    """
    for move in moves:
        game.begin()
        game.answer(move)
    repeat_moves(game, moves, [], IN_ORDER)
    person_sheet = game.sheet
    learner_sheet = game.learner_sheet
    _show_repetition(
        user,
        len(moves),
        {"your excess per round": person_sheet, "the built-in learner's": learner_sheet},
    )
    person_facts = certify(game.person)
    learner_facts = certify(game.learner)
    _tell(user, fights.objective(learner_facts, person_facts))
    _tell(user, *fights.learner_result(person_sheet, learner_sheet, person_facts, learner_facts))


def _show_repetition(user: Prompter, by_hand: int, sheets: Mapping[str, Scoresheet]) -> None:
    """Show each sheet's excess and bound at intervals, from the last round played `by_hand`."""
    header = ["round"]
    for name in sheets:
        header += [name, "bound"]
    rows = []
    for scores in zip(*(sheet.scores for sheet in sheets.values()), strict=True):
        number = scores[0].round
        if number < by_hand or (number - by_hand) % SHOWN_EVERY:
            continue
        cells = [f"{number:,}"]
        for score in scores:
            cells.append(fights.amount(score.excess))
            cells.append("none" if score.bound is None else fights.amount(score.bound))
        rows.append(cells)
    user.say(f"\nYour moves, repeated in order:\n{block_text(Tabular(header, rows))}")


def _show_prices(user: Prompter, session: Session) -> None:
    if prices := highest_prices(session, session.player.dual_values()):
        rows = [(name, figure(price)) for name, price in prices.items()]
        user.say(block_text(Tabular(("coordinate", "price"), rows)))


def _tell(user: Prompter, *paragraphs: str) -> None:
    """Show each paragraph that is not empty, wrapped to `WIDTH`."""
    for paragraph in filter(None, paragraphs):
        user.say(textwrap.fill(printable(paragraph), WIDTH, break_on_hyphens=False))


def _worst_coordinates(certificate: Certificate) -> str:
    """Return a table of the few coordinates that are doing worst."""
    worst = certificate.results[:MOST_TABLE_ROWS]
    if not worst:
        return "  There is nothing to judge yet."
    table = coordinate_table(worst, Names(certificate))
    header = [f"after {counted(certificate.rounds, 'round')}", *table.header[1:]]
    return table_text(table._replace(header=header))
