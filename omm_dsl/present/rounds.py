"""Describes a round's context and surrogate game, for the playground and the terminal's games."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from omm_dsl.base.display import listed, number
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.lowering.form import Form, Subgame
from omm_dsl.engine.engine import RoundRecord
from omm_dsl.engine.subgames import SolvedSubgame
from omm_dsl.online.session import Session
from omm_dsl.present import notation
from omm_dsl.present.document import Inline, Paragraph, Tabular
from omm_dsl.present.explain_round import MOST_SUBGAMES, assignments_text, game_blocks
from omm_dsl.present.tables import Row, TextTable

MOST_ROWS = 25
MOST_TERMS = 6


def coordinate_name(session: Session, coordinate: int) -> str:
    """Return a coordinate's name, such as `calibrated[0.5] too high`."""
    return session.groups.title(session.form.layout, coordinate, (" too high", " too low"))


def context_text(form: Form, context: Mapping[str, Any]) -> str:
    """Return a round's context as text, without the predictions that are made for an objective."""
    stated = {estimate.variable for estimate in form.estimates if estimate.statement}
    stated |= {memory.variable for memory in form.memories}
    unstated = {
        variable.column_name for variable in form.derived_contexts if variable not in stated
    }
    return assignments_text({name: x for name, x in context.items() if name not in unstated})


def game_tables(record: RoundRecord) -> list[tuple[str, TextTable]]:
    """Return a caption and a table for a round's surrogate game, or for its first subgames."""
    captioned = []
    for solved in record.subgames[:MOST_SUBGAMES]:
        caption, table = _payoff_table(replace(record, subgames=[solved])) or _formula_table(solved)
        if len(record.subgames) > 1:
            actions = solved.game.sets.subgame.declared(Reads.ACTION)
            caption = f"The subgame that picks {listed([v.name for v in actions])}. {caption}"
        captioned.append((caption, table))
    return captioned


def _text(piece: Inline) -> str:
    return piece if isinstance(piece, str) else piece.text


def _payoff_table(record: RoundRecord) -> tuple[str, TextTable] | None:
    """Return the table of payoffs that `explain` gives, or None if the game has no such table."""
    caption, table = game_blocks(record)
    assert isinstance(caption, Paragraph)
    assert isinstance(table, Tabular)
    # Without a table of payoffs, `explain` lists entries of the matrix M, and its caption says so.
    if notation.MATRIX in caption.pieces:
        return None
    rows = [Row([*map(_text, row)]) for row in table.rows]
    return "".join(map(_text, caption.pieces)), TextTable([*map(_text, table.header)], rows)


def _formula_table(solved: SolvedSubgame) -> tuple[str, TextTable]:
    """Return a table of the weighted loss as a formula in the outcome.

    It has a row for each action of a lottery, or else for each feature of the action.
    """
    game = solved.game
    subgame = game.sets.subgame
    matrix = solved.unit * game.matrix
    if subgame.actions.is_lottery:
        # Row 0 is the constant feature, which every action has.
        matrix = matrix[1:] + matrix[0]
        places = np.flatnonzero(game.allowed)
        caption = "The weighted loss of each action, as the outcome decides it:"
        header = ["action", "weighted loss"]
    else:
        places = np.flatnonzero(matrix.any(axis=1))
        caption = "The weighted loss is the sum of these terms, each times its factor:"
        header = ["term", "factor"]
    if len(places) > MOST_ROWS:
        caption = f"Only {MOST_ROWS} of {len(places):,} rows are shown. {caption}"
        # A lottery's likeliest actions matter most, and otherwise the largest terms.
        sizes = solved.phi[1:] if subgame.actions.is_lottery else abs(matrix).max(axis=1)
        places = places[_places_of_largest(sizes[places], MOST_ROWS)]
    name_of = notation.pure_action if subgame.actions.is_lottery else notation.action_feature
    rows = [Row([name_of(subgame, k).text, _formula(subgame, matrix[k])]) for k in places.tolist()]
    return caption, TextTable(header, rows, 2)


def _places_of_largest(sizes: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` largest `sizes`, in rising order of index."""
    return np.sort(np.argsort(-sizes, kind="stable")[:count])


def _formula(subgame: Subgame, coefficients: np.ndarray) -> str:
    """Return as text the sum of the outcome's features times their `coefficients`."""
    places = np.flatnonzero(abs(coefficients) > 1e-12)
    size = abs(coefficients).max()
    text = ""
    for place in places[_places_of_largest(abs(coefficients[places]), MOST_TERMS)].tolist():
        if text:
            text += " - " if coefficients[place] < 0 else " + "
        elif coefficients[place] < 0:
            text = "-"
        text += number(abs(coefficients[place]), size)
        if place:
            feature = notation.outcome_feature(subgame, place).text
            text += f" * ({feature})" if " " in feature else f" * {feature}"
    if len(places) > MOST_TERMS:
        text += f" + {len(places) - MOST_TERMS:,} smaller terms"
    return text or "0"
