"""One round of a real run: the weights, the game, the strategy, and what the outcome changed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from omm_dsl.analysis.amf import Analysis
from omm_dsl.base.display import counted, number
from omm_dsl.compiler.checking.checked import label
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.passes import Compiled
from omm_dsl.engine.backends.chain import BackendChain
from omm_dsl.engine.backends.protocol import Game, Reference
from omm_dsl.engine.engine import Engine
from omm_dsl.engine.inputs import Known, row_of, rows_of
from omm_dsl.errors import DataError
from omm_dsl.online.trace import Moment, Trace
from omm_dsl.present.explain import features
from omm_dsl.present.explain.document import Element, Inline, Paragraph, Section, Tabular
from omm_dsl.present.explain.method import MATRIX, between
from omm_dsl.present.explain.moves import assignments, lottery, spelt
from omm_dsl.runs import table_run
from omm_dsl.runs.running import Request

MOST_ACTIONS, MOST_CORNERS, MOST_CELLS = 25, 4, 10


def one_round(
    compiled: Compiled, table: table_run.Table, request: Request, wanted: int
) -> list[Section]:
    engine, moment, context = _play_up_to(compiled, table, request, wanted)
    return [
        _weights(engine, moment),
        *([_game(engine, moment, context)] if moment.weights else []),
        _play(engine, moment),
    ]


def _play_up_to(
    compiled: Compiled, table: table_run.Table, request: Request, wanted: int
) -> tuple[Engine, Moment, Known]:
    """Stop at the wanted round, so that the engine still holds its game."""
    session, schema = request.learner(compiled, table.measure)._session, compiled.schema
    trace = Trace(session.books, session.moves, [wanted])
    run = table_run.TableRun(session, schema, trace)
    for chunk in table:
        rows = min(len(chunk), wanted - session.issued)
        values = rows_of(schema.of_chunk(chunk), slice(rows))
        run.play_chunk(values, rows, chunk.where)
        if trace.moments:
            known = row_of(values, rows - 1)
            context = {v: value for v, value in known.items() if v.sort is Reads.CONTEXT}
            return session.engine, trace.moments[0], context
        if session.issued == wanted:
            raise DataError(
                f"{chunk.where(rows - 1)}: round {wanted:,} has no outcome yet.\n"
                "Fill it in, or choose an earlier round."
            )
    raise DataError(
        f"{table.source}: there is no round {wanted:,}, as the data have "
        f"{counted(session.issued, 'row')}.\nChoose an earlier round; they count from 1."
    )


def _weights(engine: Engine, moment: Moment) -> Section:
    opened, size = len(engine.open_coordinates()[0]), engine.form.layout.size
    context = f"The context is {assignments(moment.context)}. " if moment.context else ""
    blocks: list[Element] = [Paragraph(f"{context}Open coordinates: {opened:,} of {size:,}.")]
    if rows := [(weight.title, number(weight.before)) for weight in moment.weights]:
        blocks.append(Tabular(("heaviest", "share of the weight"), rows))
    return Section(f"Round {moment.round:,}", blocks)


def _game(engine: Engine, moment: Moment, context: Known) -> Section:
    game, verdict = engine.game(context), engine.scratch.verdict[0]
    # The engine scales a game to suit solvers. Here the weights sum to 1.
    unit = float(verdict["scale"] / (verdict["open_weight"] or 1.0))
    reference = BackendChain("auto", engine.players).first
    assert isinstance(reference, Reference)
    value = min(unit * reference.prove(game).lower, moment.value) if unit else 0.0
    values = Paragraph(
        f"The game's value is {number(value)}. The AMF value in this context, which it cannot "
        f"exceed, is {between(Analysis(engine.form, context).amf)}."
    )
    return Section("The surrogate game", [*(_payoffs(game, unit) or _cells(game, unit)), values])


def _payoffs(game: Game, unit: float) -> list[Element]:
    """The whole game as a table, if it is a small matrix game."""
    form, outcomes = game.players.form, game.players.form.outcomes
    if not game.is_matrix_game or outcomes.scalar or game.allowed.sum() > MOST_ACTIONS:
        return []
    assert game.players.corners is not None
    variables, header = [*outcomes.linear, *outcomes.joint.variables], []
    for psi, case in zip(*game.players.corners, strict=True):
        if game.possible[case]:
            listed = zip(outcomes.joint.tuples[case], outcomes.joint.variables, strict=True)
            values = [spelt(float(x)) for x in psi[1 : 1 + len(outcomes.linear)]]
            header.append(", ".join([*values, *(label(x, v.kind) for x, v in listed)]))
    if not variables or len(header) > MOST_CORNERS:
        return []
    rows: list[Sequence[Inline]] = [
        [features.pure_action(form, action), *map(number, unit * losses)]
        for action, losses in enumerate(game.payoffs())
        if game.allowed[action]
    ]
    names = ", ".join(variable.name for variable in variables)
    header = [f"({each})" if variables[1:] else f"{names} = {each}" for each in header]
    subject = f"({names})" if variables[1:] else "the outcome"
    caption = Paragraph(f"The weighted loss of each action, at each extreme of {subject}:")
    return [caption, Tabular(("action", *header), rows)]


def _cells(game: Game, unit: float) -> list[Element]:
    form = game.players.form
    largest = np.sort(np.argsort(-abs(game.cells), kind="stable")[:MOST_CELLS])
    rows = [
        (
            features.action_feature(form, form.cell_action[cell]),
            features.outcome_feature(form, form.cell_outcome[cell]),
            number(unit * game.cells[cell]),
        )
        for cell in largest
    ]
    some = f"The {len(rows)} largest of the " if len(rows) < len(game.cells) else "The "
    caption = Paragraph(f"{some}{counted(len(game.cells), 'cell')} of ", MATRIX, ":")
    return [caption, Tabular(("action feature", "outcome feature", "coefficient"), rows)]


def _play(engine: Engine, moment: Moment) -> Section:
    form, action = engine.form, assignments(moment.action)
    blocks: list[Element] = [lottery(form, moment.strategy)] if form.actions.draws else []
    sentences = [f"The draw is {action}." if form.actions.draws else f"The learner plays {action}."]
    if moment.weights:
        sentences.insert(0, f"The strategy's worst case in the game is {number(moment.value)}.")
    if moment.outcome:
        sentences.append(f"The outcome is {assignments(moment.outcome)}.")
    blocks.append(Paragraph(" ".join(sentences)))
    if rows := [
        (w.title, number(w.before), number(w.after), f"{w.after / (w.before or 1) - 1:+.1%}")
        for w in moment.weights
    ]:
        blocks.append(Tabular(("weight", "before", "after", "change"), rows))
    return Section("The play", blocks)
