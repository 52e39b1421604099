"""A game against the learner, in which whoever is at the terminal plays the adversary."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from omm_dsl.api.learner import Learner
from omm_dsl.api.spec import Spec
from omm_dsl.base.display import counted, printable
from omm_dsl.compiler.expressions.nodes import Variable
from omm_dsl.errors import DataError
from omm_dsl.online.certificate import Certificate
from omm_dsl.online.summary import entry_row
from omm_dsl.present.explain.document import Tabular, block_text
from omm_dsl.present.explain.moves import assignments, lottery
from omm_dsl.tables.cells import decoder, show_value
from omm_dsl.tables.columns import Column, Kind

QUIT = "q"
MOST_CHOICES, MOST_STANDING = 6, 3
Accepted = TypeVar("Accepted")


class TerminalGame:
    """`ask` shows a prompt and returns the answer, or raises EOFError. `say` shows some lines."""

    def __init__(
        self, spec: Spec, learner: Learner, ask: Callable[[str], str], say: Callable[[str], None]
    ) -> None:
        self._learner, self._ask, self._say = learner, ask, say
        self._form, self._schema = spec.compiled.form, spec.compiled.schema

    def play(self, rounds: int | None) -> Certificate:
        """Play so many rounds, or until the user quits. A round left half played does not count."""
        certificate = self._learner.certificate()
        with suppress(EOFError, KeyboardInterrupt):
            self._say(f"You are the adversary: try to break a bound. Type {QUIT} to stop.")
            while rounds is None or certificate.rounds < rounds:
                certificate = self._round()
                self._say(_standing(certificate))
        return certificate

    def _round(self) -> Certificate:
        learner, draws = self._learner, self._form.actions.is_drawn
        self._say(f"\nRound {learner.rounds + 1:,}")
        play = self._row(self._schema.given, learner.act)
        if draws:
            self._say(block_text(lottery(self._form, play.strategy)))
        else:
            self._say(printable(f"The learner plays {assignments(play.action)}."))
        if not self._schema.revealed and self._ask("Press Enter: ").strip().lower() == QUIT:
            raise EOFError
        self._row(self._schema.revealed, partial(learner.update, play))
        if draws:
            self._say(printable(f"The draw was {assignments(play.action)}."))
        return learner.certificate()

    def _row(
        self, variables: Sequence[Variable], accept: Callable[[dict[str, str]], Accepted]
    ) -> Accepted:
        """Ask for values until they fit together, as a simplex's must."""
        while True:
            try:
                return accept({v.column_name: self._value(v.column) for v in variables})
            except DataError as error:
                if not variables:
                    raise
                self._refuse(error)

    def _value(self, column: Column) -> str:
        while True:
            answer = self._ask(printable(f"{column.name} ({_domain(column)}): ")).strip()
            if answer.lower() == QUIT and answer not in (column.values or ()):
                raise EOFError
            try:
                decoder(column)(answer)
            except DataError as error:
                self._refuse(error)
            else:
                return answer

    def _refuse(self, error: DataError) -> None:
        # The lines after the first say how to mend a file.
        cause, _, _ = str(error).partition("\n")
        self._say(f"  {printable(cause[0].upper() + cause[1:])} Try again.")


def _domain(column: Column) -> str:
    if column.kind is Kind.BOOL:
        words = "yes or no"
    elif column.values:
        choices = [show_value(value, column.kind) for value in column.values]
        if len(choices) > MOST_CHOICES:
            choices[2:-1] = ["..."]
        words = ", ".join(choices)
    elif column.kind is Kind.DATE:
        words = "a date, as in 2024-03-31"
    elif column.high - column.low < float("inf"):
        words = f"{column.low:g} to {column.high:g}"
    else:
        words = column.kind.value
    return f"{words}, or blank" if column.optional else words


def _standing(certificate: Certificate) -> str:
    rows = [entry_row(entry) for entry in certificate.results[:MOST_STANDING]]
    header = (f"after {counted(certificate.rounds, 'round')}", "rounds", "mean", "bound", "")
    return block_text(Tabular(header, rows)) if rows else "  No coordinate has had a round yet."
