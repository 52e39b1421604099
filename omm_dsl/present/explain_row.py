"""Explains why a learner, as it stands, would give a row its action.

Under an objective, an action's *charge* for a coordinate is the coordinate's price (its Lagrange
multiplier) times its predicted loss. The *favourite* is the action that is best after the charges.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from omm_dsl.base.display import figure, listed
from omm_dsl.compiler.elements import Role
from omm_dsl.compiler.expressions.evaluate import Evaluator
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.engine.engine import RoundRecord
from omm_dsl.engine.moves import as_row
from omm_dsl.engine.subgames import SolvedSubgame
from omm_dsl.online.session import Session
from omm_dsl.present import notation
from omm_dsl.present.document import Element, Inline, Paragraph, Section, Tabular
from omm_dsl.present.explain_round import (
    MOST_SUBGAMES,
    assignments_text,
    game_blocks,
    lottery_table,
    points_sections,
    problem_blocks,
)

MOST_CHARGES = 10
MOST_PREDICTIONS = 12
# Differences smaller than this, on a scale of 1, are put down to a solver's rounding.
SOLVER_TOLERANCE = 1e-6


def explain_row(session: Session, values: VariableValues, place: str) -> list[Section]:
    """Return the sections that explain the next round, if its context were these `values`.

    The session does not change. `place` names the row in any error message.
    """
    form = session.form
    given = {variable: values[variable] for variable in session.schema.before_action}
    # Watching adds the round's memories, estimates and actions to the `values`.
    record = session.watch(values, place)
    memories = {memory.variable: values[memory.variable] for memory in form.memories}
    context = as_row(given | memories, Reads.CONTEXT, form)
    opening = f"It would be round {session.issued + 1:,}"
    opening += f", with {assignments_text(context)}." if context else "."
    sections = [Section("The row", [Paragraph(opening), *_prediction_table(session, values)])]
    sections += points_sections(session, record)
    if form.has_preference:
        for solved in record.subgames[:MOST_SUBGAMES]:
            title = "The favourite"
            if len(record.subgames) > 1:
                actions = solved.game.sets.subgame.declared(Reads.ACTION)
                title += f" for {listed([variable.name for variable in actions])}"
            sections.append(Section(title, _favourite_blocks(session, record, solved, values)))
    else:
        blocks = _weight_table(session, record) + game_blocks(record) + problem_blocks(form, record)
        sections.append(Section("The surrogate game", blocks))
    played: list[Element] = []
    if form.is_randomised:
        played.append(lottery_table(form, session.moves.lottery(record.strategy)))
    played.append(
        Paragraph(f"The learner would play {assignments_text(session.moves.columns(values))}.")
    )
    return [*sections, Section("The play", played)]


def _prediction_table(session: Session, values: VariableValues) -> list[Element]:
    predictions = list(session.form.predictions.items())[:MOST_PREDICTIONS]
    rows = [(name, figure(values[estimate.variable])) for name, estimate in predictions]
    return [Tabular(("outcome", "predicted"), rows)] if rows else []


def _weight_table(session: Session, record: RoundRecord) -> list[Element]:
    shares = record.weights[record.coordinates] / (record.open_weight or 1.0)
    rows = [
        (session.groups.title(session.form.layout, int(record.coordinates[k])), figure(shares[k]))
        for k in np.argsort(-shares, kind="stable")[:MOST_CHARGES]
    ]
    return [Tabular(("heaviest", "share of the weight"), rows)] if rows else []


def _favourite_blocks(
    session: Session, record: RoundRecord, solved: SolvedSubgame, values: VariableValues
) -> list[Element]:
    """Return what a subgame's favourite is, a table of its charges, and whether it is played.

    A lottery shows its two best actions. Any other subgame shows the action that is played.
    """
    subgame = solved.game.sets.subgame
    costs = solved.preference
    opening: list[Inline]
    header: tuple[str, ...]
    if subgame.actions.is_lottery:
        # Actions rank by their probability in the favourite, and then by their cost.
        by_cost = [k for k in np.argsort(costs[1:], kind="stable") if solved.game.allowed[k]]
        best = sorted(by_cost, key=lambda k: -solved.favourite[1 + k])[:2]
        # A single action's features are 1 for the constant, and 1 for its own indicator.
        phis = [np.isin(np.arange(len(costs)), [0, 1 + k]).astype(float) for k in best]
        header = ("predicted", "favourite", "runner-up")[: 1 + len(best)]
        opening = ["The favourite is ", notation.pure_action(subgame, int(best[0])), "."]
        if len(best) > 1:
            opening += [" The runner-up is ", notation.pure_action(subgame, int(best[1])), "."]
        if 0 < solved.favourite[1 + best[0]] < 1 and subgame.explored:
            opening.append(" To explore, each action gets its share of some posterior samples.")
        probability = float(solved.phi[1 + best[0]])
        rounding = SOLVER_TOLERANCE * np.ptp(costs)
        is_overruled = solved.phi @ costs > solved.favourite @ costs + rounding
    else:
        phis = [solved.phi]
        header = ("predicted", "played")
        opening = ["These are the predictions for the action that is played, below."]
        probability = 0.0
        # An action that uses all of its room is taken to have been held back by safety.
        is_overruled = bool(solved.scale) and solved.upper > solved.room - SOLVER_TOLERANCE
    if session.form.objective and not np.allclose(solved.favourite, solved.unconstrained):
        opening.append(" What would have been better would take a requirement past its limit.")
    closing = "It is safe, so it is played."
    if is_overruled:
        closing = "Safety overruled the favourite: a requirement's bound had too little room left."
        if subgame.actions.finite_count:
            closing += f" It keeps a probability of {figure(probability)}."
    table = Tabular(header, _cost_rows(session, record, solved, values, phis))
    return [Paragraph(*opening), table, Paragraph(closing)]


def _cost_rows(
    session: Session,
    record: RoundRecord,
    solved: SolvedSubgame,
    values: VariableValues,
    phis: list[np.ndarray],
) -> list[tuple[str, ...]]:
    """Return rows for the predicted objective, the charges and their sum, with a cell per action.

    `phis` has the features of each action.
    """
    subgame = solved.game.sets.subgame
    # The predicted features of the outcome. Without predictions, only the constant is not 0.
    psi = np.array(Evaluator(subgame.predicted)(values) or np.eye(subgame.outcomes.size)[0])
    products = [phi[subgame.pair_action] * psi[subgame.pair_outcome] for phi in phis]
    by_part = subgame.part_pairs(solved.coefficients) @ np.transpose(products)
    objective = session.form.objective
    # The engine minimises, so it holds a maximized objective with its sign reversed.
    sign = -1 if objective and objective.role is Role.MAXIMIZE else 1

    def row(title: str, numbers: Iterable[float]) -> tuple[str, ...]:
        # Adding 0.0 turns -0.0 into 0.0.
        return (title, *(figure(number + 0.0) for number in numbers))

    rows = [row("objective" if objective else "prefer", sign * by_part[subgame.preference])]
    charges = _charges(session, record, subgame.lines_in_spec, subgame.links @ by_part)
    rows += [row(f"charge of {title}", charge) for title, charge in charges]
    if charges:
        net = "objective less charges" if sign < 0 else "objective plus charges"
        rows.append(row(net, [sign * (phi @ solved.preference) for phi in phis]))
    return rows


def _charges(
    session: Session, record: RoundRecord, lines: np.ndarray, losses: np.ndarray
) -> list[tuple[str, np.ndarray]]:
    """Return the title and the charges of each open coordinate of some `lines`, largest first.

    `losses` has a row of predicted losses for each line. The smallest charges are summed as one.
    """
    if (prices := session.player.prices) is None:
        return []
    by_line = dict(zip(lines.tolist(), losses, strict=True))
    charges = [
        (j, prices["price"][j] * by_line[line])
        for j, line in zip(record.coordinates.tolist(), record.lines.tolist(), strict=True)
        if line in by_line
    ]
    charges.sort(key=lambda charge: -abs(charge[1]).max())
    shown = [(session.groups.title(session.form.layout, j), x) for j, x in charges[:MOST_CHARGES]]
    rest = [charge for _, charge in charges[MOST_CHARGES:]]
    if rest:
        shown.append((f"{len(rest):,} more", np.sum(rest, axis=0)))
    return shown
