"""Explains one round of a real run: its weights, its game, its strategy, and the new weights.

The run is played again from its start up to the round that is wanted, which counts from 1.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import Any

import numpy as np

from omm_dsl.analysis.check import analyse
from omm_dsl.base.display import counted, listed, number
from omm_dsl.base.options import Options
from omm_dsl.compiler.elements import label
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.expressions.values import rows_of
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.passes import Compiled
from omm_dsl.engine.backends.protocol import Game
from omm_dsl.engine.engine import RoundRecord
from omm_dsl.engine.linearisation import OBJECTIVE
from omm_dsl.errors import DataError, OmmError
from omm_dsl.online.recorder import Moment, Recorder
from omm_dsl.online.session import Session
from omm_dsl.present import notation
from omm_dsl.present.document import Element, Inline, Paragraph, Section, Tabular
from omm_dsl.present.notation import MATRIX, between
from omm_dsl.runs.resuming import with_horizon_and_batch_size
from omm_dsl.runs.simulation import DEFAULT_ROUNDS, Adversary, play
from omm_dsl.runs.table import InputTable, rows_per_chunk
from omm_dsl.runs.table_run import TableRun

# A game is shown as a table of payoffs if it has at most so many actions and extreme outcomes.
MOST_ACTIONS = 25
MOST_CORNERS = 4
# Otherwise this many entries of its matrix are shown.
MOST_PAIRS = 10
# The most that is shown of a row's values, a lottery's actions and a round's subgames.
MOST_VALUES = 12
MOST_LOTTERY_ROWS = 12
MOST_SUBGAMES = 3
# The most points of convex functions that are shown, and the most entries of each.
MOST_POINTS = 12
MOST_ENTRIES = 6


def round_of_table(
    compiled: Compiled, source: object, options: Options, wanted: int
) -> list[Section]:
    """Return the sections that explain the round `wanted` of a run over the table `source`."""
    table = InputTable.of(source, compiled.schema, rows_per_chunk(compiled.form), options)
    options = replace(options, looks=frozenset([wanted]))
    session = Session(
        compiled,
        with_horizon_and_batch_size(options, lambda: table.count_rows_and_longest_batch(None)),
    )
    recorder = session.start_recording()
    _play_up_to(session, table, recorder, wanted)
    return _sections(session, recorder, wanted)


def round_of_simulation(
    compiled: Compiled, adversary: str | Adversary, options: Options, wanted: int
) -> list[Section]:
    """Return the sections that explain the round `wanted` of a run against an `adversary`."""
    rounds = options.horizon or max(DEFAULT_ROUNDS, wanted)
    if wanted > rounds:
        raise OmmError(f"A simulation of {counted(rounds, 'round')} has no round {wanted:,}.")
    options = replace(options, looks=frozenset([wanted]))
    session = Session(compiled, with_horizon_and_batch_size(options, lambda: (rounds, 1)))
    recorder = session.start_recording()
    for _ in islice(play(session, rounds, adversary), wanted):
        pass
    return _sections(session, recorder, wanted)


def _sections(session: Session, recorder: Recorder, wanted: int) -> list[Section]:
    (moment,) = recorder.moments
    record = recorder.records[wanted]
    assert record is not None
    sections = [_weights_section(session.form, record, moment), *points_sections(session, record)]
    if moment.weights:
        sections.append(_game_section(session, record, moment))
    return [*sections, _play_section(session.form, moment)]


def _play_up_to(session: Session, table: InputTable, recorder: Recorder, wanted: int) -> None:
    """Play the table's rows until the round `wanted` is settled, or raise if it never is."""
    run = TableRun(session)
    for chunk in table:
        rows = min(len(chunk), wanted - session.issued)
        values = rows_of(session.schema.of_chunk(chunk), slice(rows))
        run.play_rows(values, rows, chunk.where, None, False)
        if recorder.moments:
            return
        if session.issued == wanted:
            raise DataError(
                f"{chunk.where(rows - 1)}: round {wanted:,} has no outcome yet.\n"
                "Fill it in, or choose an earlier round."
            )
    raise DataError(
        f"{chunk.placement.origin.where(None)}: there is no round {wanted:,}, as the data have "
        f"{counted(session.issued, 'row')}.\nChoose an earlier round; they count from 1."
    )


def _weights_section(form: Form, record: RoundRecord, moment: Moment) -> Section:
    opened = len(record.coordinates)
    size = form.layout.size
    context = f"The context is {assignments_text(moment.context)}. " if moment.context else ""
    blocks: list[Element] = [Paragraph(f"{context}Open coordinates: {opened:,} of {size:,}.")]
    if rows := [(weight.title, number(weight.before)) for weight in moment.weights]:
        blocks.append(Tabular(("heaviest", "share of the weight"), rows))
    return Section(f"Round {moment.round:,}", blocks)


def named_points(session: Session, record: RoundRecord) -> dict[str, list[np.ndarray]]:
    """Return a round's points by the titles of their coordinates, or under "objective".

    A point holds the slopes with which a convex function of means counts as linear in the round.
    """
    layout = session.form.layout
    return {
        "objective" if j == OBJECTIVE else session.groups.title(layout, j): point
        for j, point in record.points.items()
    }


def points_sections(session: Session, record: RoundRecord) -> list[Section]:
    """Return a section on the round's `named_points`, or no section if it has none."""
    rows = []
    for title, points_of_coordinate in named_points(session, record).items():
        for place, point in enumerate(points_of_coordinate, 1):
            entries = [number(x) for x in point[:MOST_ENTRIES].tolist()]
            if len(point) > MOST_ENTRIES:
                entries.append(f"and {len(point) - MOST_ENTRIES:,} more")
            rows.append((title, str(place), f"({', '.join(entries)})"))
    if not rows:
        return []
    sentence = "Each convex function of means counts as linear in this round, with the slopes u:"
    blocks: list[Element] = [
        Paragraph(sentence),
        Tabular(("in", "function", "u"), rows[:MOST_POINTS]),
    ]
    if len(rows) > MOST_POINTS:
        blocks.append(Paragraph(f"There are {len(rows) - MOST_POINTS:,} more."))
    return [Section("The points", blocks)]


def _game_section(session: Session, record: RoundRecord, moment: Moment) -> Section:
    context = dict(record.subgames[0].game.context)
    value = min(session.engine.value(record), moment.value)
    at_most = "at most " if session.form.responses else ""
    values = Paragraph(
        f"The game's value is {at_most}{number(value)}. The AMF value in this context, which it "
        f"cannot exceed, is {between(analyse(session.form, context).amf)}."
    )
    blocks = [*game_blocks(record), *problem_blocks(session.form, record), values]
    return Section("The surrogate game", blocks)


def problem_blocks(form: Form, record: RoundRecord) -> list[Element]:
    """Return a listing of the round's cvxpy problem, if it has one, for its first few subgames."""
    # Games at the terminal use this module too, and should not wait for cvxpy.
    from omm_dsl.present.explain_cvxpy import problem_of_round

    if form.responses:
        return []
    return [Paragraph("In cvxpy:"), problem_of_round(form, record.subgames[:MOST_SUBGAMES])]


def game_blocks(record: RoundRecord) -> list[Element]:
    """Return a caption and a table for the surrogate game, or for each of its first subgames."""
    elements: list[Element] = []
    for place, solved in enumerate(record.subgames[:MOST_SUBGAMES], 1):
        if len(record.subgames) > 1:
            names = listed([v.name for v in solved.game.sets.subgame.declared(Reads.ACTION)])
            elements.append(Paragraph(f"Subgame {place} of {len(record.subgames)} picks {names}."))
        elements += _payoff_table(solved.game, solved.unit) or _matrix_entries(
            solved.game, solved.unit
        )
    return elements


def _payoff_table(game: Game, unit: float) -> list[Element]:
    """Return a caption and a table of the whole game, or nothing unless it is a small matrix game.

    `unit` turns the game's payoffs into those for weights that sum to 1.
    """
    subgame = game.sets.subgame
    outcomes = subgame.outcomes
    if not game.is_matrix_game or outcomes.scalar or game.allowed.sum() > MOST_ACTIONS:
        return []
    assert game.sets.corners is not None
    variables = [*outcomes.linear, *outcomes.joint.variables]
    corners = []
    for psi, case in zip(*game.sets.corners, strict=True):
        if game.possible[case]:
            continuous = [value_text(float(x)) for x in psi[1 : 1 + len(outcomes.linear)]]
            finite = zip(outcomes.joint.tuples[case], outcomes.joint.variables, strict=True)
            corners.append(", ".join([*continuous, *(label(x, v.kind) for x, v in finite)]))
    if not variables or len(corners) > MOST_CORNERS:
        return []
    rows: list[Sequence[Inline]] = [
        [notation.pure_action(subgame, action), *map(number, unit * losses)]
        for action, losses in enumerate(game.payoffs())
        if game.allowed[action]
    ]
    names = ", ".join(variable.name for variable in variables)
    if len(variables) > 1:
        header = [f"({corner})" for corner in corners]
        subject = f"({names})"
    else:
        header = [f"{names} = {corner}" for corner in corners]
        subject = "the outcome"
    caption = Paragraph(f"The weighted loss of each action, at each extreme of {subject}:")
    return [caption, Tabular(("action", *header), rows)]


def _matrix_entries(game: Game, unit: float) -> list[Element]:
    """Return a caption and a table of the largest entries of the game's matrix M."""
    subgame = game.sets.subgame
    largest = np.sort(np.argsort(-abs(game.pairs), kind="stable")[:MOST_PAIRS])
    rows = [
        (
            notation.action_feature(subgame, subgame.pair_action[pair]),
            notation.outcome_feature(subgame, subgame.pair_outcome[pair]),
            number(unit * game.pairs[pair]),
        )
        for pair in largest
    ]
    some = f"The {len(rows)} largest of the " if len(rows) < len(game.pairs) else "The "
    caption = Paragraph(f"{some}{counted(len(game.pairs), 'pair')} of ", MATRIX, ":")
    return [caption, Tabular(("action feature", "outcome feature", "coefficient"), rows)]


def _play_section(form: Form, moment: Moment) -> Section:
    action = assignments_text(moment.action)
    blocks: list[Element] = []
    if form.is_randomised:
        blocks.append(lottery_table(form, moment.strategy))
    sentences = []
    if moment.weights:
        sentences.append(f"The strategy's worst case in the game is {number(moment.value)}.")
    sentences.append(
        f"The draw is {action}." if form.is_randomised else f"The learner plays {action}."
    )
    if moment.outcome:
        sentences.append(f"The outcome is {assignments_text(moment.outcome)}.")
    blocks.append(Paragraph(" ".join(sentences)))
    rows = []
    for weight in moment.weights:
        change = weight.after / (weight.before or 1) - 1
        rows.append((weight.title, number(weight.before), number(weight.after), f"{change:+.1%}"))
    if rows:
        blocks.append(Tabular(("weight", "before", "after", "change"), rows))
    return Section("The play", blocks)


def value_text(value: Any) -> str:
    """Return a value of a context, an action or an outcome as text."""
    match value:
        case None:
            return "blank"
        case bool():
            return str(value).lower()
        case float():
            # Rounding hides a solver's tiny errors, and adding 0.0 turns -0.0 into 0.0.
            return f"{round(value, 9) + 0.0:.6g}"
        case datetime():
            return str(value).removesuffix(" 00:00:00")
    return str(value)


def assignments_text(row: Mapping[str, Any]) -> str:
    """Return a row as text, such as "p = 0.5, y = true"."""
    shown = [f"{name} = {value_text(value)}" for name, value in row.items()]
    more = f" and {len(shown) - MOST_VALUES:,} more" if len(shown) > MOST_VALUES else ""
    return ", ".join(shown[:MOST_VALUES]) + more


def probabilities_by_action(form: Form, strategy: Mapping[Any, float]) -> dict[str, float]:
    """Return a strategy's probabilities, with each action written as text, such as "p = 0.5"."""
    names = [variable.column_name for variable in form.declared(Reads.ACTION)]
    return {
        assignments_text(dict(zip(names, key if len(names) > 1 else [key], strict=True))): share
        for key, share in strategy.items()
    }


def lottery_table(form: Form, strategy: Mapping[Any, float]) -> Tabular:
    """Return a table of a strategy's likeliest actions, in the order of their set."""
    moves = probabilities_by_action(form, strategy)
    likeliest = set(sorted(moves, key=moves.__getitem__, reverse=True)[:MOST_LOTTERY_ROWS])
    rows = [(move, number(share)) for move, share in moves.items() if move in likeliest]
    if rest := [share for move, share in moves.items() if move not in likeliest]:
        rows.append((f"{len(rest):,} more", number(sum(rest))))
    return Tabular(("lottery", "probability"), rows)
