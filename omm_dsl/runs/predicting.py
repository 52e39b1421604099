"""Frozen predictions: each row is treated as the learner's next round, and nothing is learnt.

No action is drawn. A row's prediction summarises the learner's mixed strategy for it: the mean of a
numeric column, and the likeliest value of any other.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.base.display import counted, figure, listed
from omm_dsl.base.options import Options, whole_number
from omm_dsl.compiler.expressions.evaluate import Evaluator
from omm_dsl.compiler.expressions.values import RowLocator, VariableValues, joined, row_of, rows_of
from omm_dsl.compiler.lowering.known import known_lines
from omm_dsl.engine.moves import Support, support
from omm_dsl.errors import DataError
from omm_dsl.kernel.arrays import CHOOSE, DERIVE, FROZEN, PREPARE
from omm_dsl.online.session import Session
from omm_dsl.runs.table import InputTable, check_paths, open_output, rows_per_chunk, warn

# A limit counts as unused if, over at least so many rows, their mean stays inside it by more than
# this share of its range.
UNUSED_LEAST_ROWS = 100
UNUSED_SHARE = 0.2


class _PossibleRounds(NamedTuple):
    """The rounds that some rows could become: one for each action that a row's strategy may draw.

    rows: the row of each possible round.
    probabilities: the probability that the row's strategy gives it.
    values: its context and its action.
    """

    rows: np.ndarray
    probabilities: np.ndarray
    values: VariableValues


def predict(session: Session, source: object, options: Options) -> dict[str, np.ndarray]:
    """Predict every row of a table. Return the action and `emit` columns, if `options.keep`."""
    check_paths(session.compiled, source, options)
    kept: list[Mapping[str, np.ndarray]] = []
    table = _table_of_contexts(session, source, options)
    unknown_groups = Counter[str]()
    limits = _LimitTally(session)
    with open_output(session.moves.names, source, options, kept) as output:
        for chunk in table:
            values = session.schema.of_chunk(chunk)
            strategies = _strategies(session, values, len(chunk), chunk.where)
            possible = _possible_rounds(session, values, strategies)
            output(chunk, _predictions(session, possible))
            limits.add(possible)
            unknown_groups += session.groups.never_met(values, len(chunk))
    if unknown_groups:
        _warn_of_unknown_groups(unknown_groups)
    if miss := limits.worst_miss():
        warn(
            f"These predictions {miss}. Each row is predicted alone, so no limit is kept or "
            "filled across them: for that, run them."
        )
    if memories := [f"`{memory.variable.name}`" for memory in session.form.memories]:
        warn(
            f"Each row is predicted as the next round, with {listed(memories)} standing still. "
            "So no cap is kept across these rows: for that, run them."
        )
    return joined(kept)


def _warn_of_unknown_groups(rows_by_value: Counter[str]) -> None:
    values = [f"{name} ({counted(rows, 'row')})" for name, rows in rows_by_value.most_common()]
    warn(
        f"The learner never met {counted(len(rows_by_value), 'group value')} of this table: "
        f"{listed(values, 3)}. Such a value counts as no group."
    )


def _table_of_contexts(session: Session, source: object, options: Options) -> InputTable:
    table = InputTable.of(source, session.schema, rows_per_chunk(session.form), options)
    table.columns = table.columns[: len(session.schema.before_action)]
    return table


def context_of_row(
    session: Session, source: object, row: int | None, options: Options
) -> tuple[VariableValues, str]:
    """Return the context in one `row` of a table, and the words that name that row in a message.

    Rows count from 1. None stands for the last.
    """
    wanted = row and whole_number("row", row, 1)
    rows_read = 0
    latest = None
    for chunk in _table_of_contexts(session, source, options):
        # The wanted row if it is in this chunk, or else the chunk's last.
        index = len(chunk) - 1
        if wanted:
            index = min(index, wanted - rows_read - 1)
        context = row_of(session.schema.of_chunk(chunk, [index]), index)
        latest = (context, chunk.where(index))
        rows_read += len(chunk)
        if wanted and rows_read >= wanted:
            return latest
    if row is not None or not latest:
        raise DataError(f"There is no row {row}, as the data have {counted(rows_read, 'row')}.")
    return latest


def _strategies(
    session: Session, values: VariableValues, count: int, where: RowLocator
) -> list[Support]:
    """Return the mixed strategy that each of `count` rows would get as the next round.

    The contexts that the learner derives, such as estimates, are added to `values`.
    """
    start = session.reserve(count)
    rows = slice(start, start + count)
    values[session.form.round] = np.full(count, session.issued + 1.0)

    def where_in_table(row: int) -> str:
        return where(row - start)

    strategies = []
    session.stage(rows, values, where_in_table, is_frozen=True)
    with session.engine.uncounted():
        for row in range(rows.start, rows.stop):
            session.machine.run_event(DERIVE | PREPARE | CHOOSE | FROZEN, row, where_in_table)
            strategies.append(support(session.form, session.engine.strategy()))
    values |= session.table.values(rows, session.round_program.contexts)
    return strategies


def _possible_rounds(
    session: Session, values: VariableValues, strategies: list[Support]
) -> _PossibleRounds:
    support_sizes = [len(strategy.shares) for strategy in strategies]
    rows = np.repeat(np.arange(len(strategies)), support_sizes)
    probabilities = np.array([share for strategy in strategies for share in strategy.shares])
    actions = np.array([point for strategy in strategies for point in strategy.points]).T
    contexts = rows_of(values, rows)
    return _PossibleRounds(rows, probabilities, contexts | session.moves.values(actions))


class _LimitTally:
    """Adds up the *limits*, the requirements that read no outcome, over the predicted rows.

    For each of their coordinates it keeps the expected total loss and the expected number of rounds
    that count, were each row's action drawn from its strategy.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        layout = session.form.layout
        self._is_limit = session.form.cached(known_lines)
        self._totals = np.zeros(layout.size)
        self._rounds = np.zeros(layout.size)

    def add(self, possible: _PossibleRounds) -> None:
        if not self._is_limit.any():
            return
        layout = self._session.form.layout
        count = len(possible.rows)
        selectors = Evaluator(list(layout.selectors)).matrix(possible.values, count)
        for family in layout.families:
            # In each possible round, the family's first open coordinate, or a negative number.
            first_coordinates = layout.first_open_coordinate(family, selectors)
            for offset in np.flatnonzero(self._is_limit[family.first_line :][: family.lines]):
                _, instance, sign = layout.lines[family.first_line + offset]
                evaluator = Evaluator([instance.gate, instance.value])
                gate, value = evaluator.matrix(possible.values, count)
                is_counted = (first_coordinates >= 0) & (gate > 0)
                coordinates = first_coordinates[is_counted] + offset
                probabilities = possible.probabilities[is_counted]
                losses = sign * value[is_counted] - float(instance.tolerance)
                np.add.at(self._totals, coordinates, probabilities * losses)
                np.add.at(self._rounds, coordinates, probabilities)

    def worst_miss(self) -> str | None:
        """Say which limit is broken by most, or else which one has a price and yet goes unused.

        The words complete "These predictions ...". None if there is no such limit.
        """
        session = self._session
        layout = session.form.layout
        ranges = session.form.line_range[layout.line_numbers]
        means = self._totals / np.maximum(self._rounds, 1e-300)
        # A total within the range of one round's loss says nothing, as when one row is predicted.
        is_broken = self._totals > ranges * (1 + 1e-9)
        is_unused = (means < -UNUSED_SHARE * ranges) & (self._rounds >= UNUSED_LEAST_ROWS)
        prices = session.player.prices
        has_price = prices is not None and prices["price"] > 0
        is_unused &= has_price
        for is_missed, verb in ((is_broken, "break"), (is_unused, "stay inside")):
            if is_missed.any():
                worst = int(np.argmax(np.where(is_missed, abs(means) / ranges, 0.0)))
                name = session.groups.title(layout, worst)
                return f"{verb} `{name}` by {figure(abs(means[worst]))} on average"
        return None


def _predictions(session: Session, possible: _PossibleRounds) -> dict[str, np.ndarray]:
    """Return each output column's mean under each row's strategy, or its likeliest value."""
    predictions = {}
    for name, column in session.moves.columns(possible.values, len(possible.rows)).items():
        if column.dtype.kind in "if":
            predictions[name] = np.bincount(possible.rows, possible.probabilities * column)
        else:
            predictions[name] = _likeliest(possible, column)
    return predictions


def _likeliest(possible: _PossibleRounds, column: np.ndarray) -> np.ndarray:
    """Return each row's most probable value, from a `column` with one for each possible round."""
    distributions: dict[int, dict[Any, float]] = defaultdict(lambda: defaultdict(float))
    rounds = zip(
        possible.rows.tolist(), possible.probabilities.tolist(), column.tolist(), strict=True
    )
    for row, probability, value in rounds:
        distributions[row][value] += probability
    modes = [max(chances, key=chances.__getitem__) for chances in distributions.values()]
    return np.array(modes, column.dtype)
