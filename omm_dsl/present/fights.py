"""The sentences of a game between a person and the program, at the terminal or in the playground.

The person plays either the adversary, against the built-in learner, or the learner, beside it.
"""

from __future__ import annotations

from omm_dsl.base.display import counted, listed
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.online.facts import Facts
from omm_dsl.present import wording
from omm_dsl.present.explain_round import assignments_text
from omm_dsl.present.names import Names
from omm_dsl.present.rounds import coordinate_name
from omm_dsl.runs.sparring import MATCH_ROUNDS, PlayedRound, RoundScore, Scoresheet

ADVERSARY_TASK = "You see the learner's lottery, but not its draw. You win if a bound breaks."
EXCESS = (
    "The excess per round is what the worst coordinate has lost beyond what the spec allows, "
    "divided by the rounds."
)
# An excess or a difference under this is rounding.
LEAST_AMOUNT = 1e-9


def learner_task(rounds: int = MATCH_ROUNDS) -> str:
    """Return the instructions for a person who is the learner."""
    return (
        f"The adversary sees your move. After {counted(rounds, 'round')} your moves are repeated, "
        "and you lose if a bound breaks."
    )


def amount(value: float) -> str:
    """Return a number as text, with three significant digits."""
    return "0" if abs(value) < LEAST_AMOUNT else f"{value:.3g}"


def learner_move(played: PlayedRound) -> str:
    """Return what the built-in learner did in a round, for a person who is the adversary."""
    text = f"The learner played {assignments_text(played.action)}"
    if played.unseen:
        return f"{text}, and so did not see {listed(played.unseen)}."
    return f"{text}."


def outcome(played: PlayedRound) -> str:
    """Return the observed part of a round's outcome, for a person who is the learner."""
    sentences = []
    if played.seen:
        sentences.append(f"The outcome was {assignments_text(played.seen)}.")
    if played.unseen:
        sentences.append(f"Your move does not reveal {listed(played.unseen)}.")
    return " ".join(sentences)


def learner_score(score: RoundScore) -> str:
    """Return the built-in learner's excess and its bound, for a person who is the adversary."""
    bound = "" if score.bound is None else f", and its bound is {amount(score.bound)}"
    return f"The excess per round is {amount(score.excess)}{bound}."


def both_scores(person: RoundScore, learner: RoundScore) -> str:
    """Return the excess of a person who is the learner, and that of the built-in learner."""
    bound = "" if person.bound is None else f", and your bound is {amount(person.bound)}"
    return (
        f"Your excess per round is {amount(person.excess)}{bound}. "
        f"The built-in learner's excess is {amount(learner.excess)}."
    )


def objective(learner: Facts, person: Facts | None = None) -> str:
    """Return the objective's mean so far, for the built-in learner and for any person beside it."""
    names = Names(learner)
    if names.objective is None:
        return ""
    text = f"The objective is to {names.objective.name} '{names.objective_title()}'."
    if learner.objective is None:
        return text
    if person is None or person.objective is None:
        return f"{text} The learner's is {amount(learner.objective)}."
    return (
        f"{text} Yours is {amount(person.objective)}, and the built-in learner's is "
        f"{amount(learner.objective)}."
    )


def _broken_bound(sheet: Scoresheet) -> str:
    """Return a clause on which bound of a `sheet` broke first, and when."""
    score = sheet.first_break
    assert score is not None
    assert score.coordinate is not None
    name = coordinate_name(sheet.session, score.coordinate)
    return f"the bound on '{name}' broke in round {score.round:,}"


def adversary_result(sheet: Scoresheet, by_hand: int, facts: Facts) -> list[str]:
    """Return who won and why, for a person who was the adversary.

    The person played the first `by_hand` rounds, and any others were played automatically.
    """
    last = sheet.scores[-1]
    progress = []
    if by_hand < len(sheet.scores):
        progress.append(
            f"The excess per round was {amount(sheet.scores[by_hand - 1].excess)} after "
            f"{counted(by_hand, 'round')}, and {amount(last.excess)} after {last.round:,}."
        )
    if facts.holds is None:
        return ["Nobody wins, since this rule has no bound to break.", *progress]
    if not facts.guaranteed:
        reasons = wording.promise(facts)
    elif sheet.first_break:
        reasons = [f"That takes luck, which comes in at most {facts.delta:.0%} of games."]
    else:
        reasons = ["Any adversary can raise the excess for a while, but none can make it last."]
    if sheet.first_break:
        return [f"You win: {_broken_bound(sheet)}.", *progress, *reasons]
    return [
        f"The learner wins: no bound broke in {counted(last.round, 'round')}.",
        *progress,
        *reasons,
    ]


def learner_result(
    person: Scoresheet, learner: Scoresheet, person_facts: Facts, learner_facts: Facts
) -> list[str]:
    """Return who lost and why, for a `person` who was the learner beside the built-in `learner`."""
    if person.first_break and learner.first_break:
        first = (
            f"Both lost: for you {_broken_bound(person)}, and the built-in learner broke one too."
        )
    elif person.first_break:
        first = f"You lost: {_broken_bound(person)}."
    elif learner.first_break:
        first = f"The built-in learner lost: {_broken_bound(learner)}."
    else:
        rounds = counted(len(person.scores), "round")
        first = (
            _loser_on_objective(person_facts, learner_facts)
            or f"Nobody lost: no bound broke in {rounds}."
        )
    return [first, _on_lotteries(person.session.form)]


def _loser_on_objective(person: Facts, learner: Facts) -> str:
    """Return a sentence on who did worse on the objective, or "" if there is none or they tied."""
    statement = Names(learner).objective
    if statement is None or person.objective is None or learner.objective is None:
        return ""
    lead = person.objective - learner.objective
    if abs(lead) < LEAST_AMOUNT:
        return ""
    is_better = (lead > 0) == (statement.name == "maximize")
    loser = "The built-in learner" if is_better else "You"
    return f"{loser} lost on the objective, though no bound broke."


def _on_lotteries(form: Form) -> str:
    """Return the game's lesson: why the built-in learner draws from a lottery, or needs none."""
    if not form.is_randomised:
        return (
            "This spec needs no lottery. The built-in learner's adversary saw its moves too, and "
            "it chose each one against the weights."
        )
    return (
        "Your adversary saw each move, and could answer it. The built-in learner's saw only a "
        "lottery, and had to answer all its actions with one outcome. This is why the learner "
        "draws lots."
    )
