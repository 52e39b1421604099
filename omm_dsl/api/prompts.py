"""Ask whoever is at the terminal for the values of variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from omm_dsl.base.display import printable
from omm_dsl.compiler.expressions.nodes import Variable
from omm_dsl.errors import DataError
from omm_dsl.tables.cells import decoder, show_value
from omm_dsl.tables.columns import Column, Kind

QUIT = "q"
MOST_CHOICES = 6
Accepted = TypeVar("Accepted")


@dataclass(frozen=True)
class Prompter:
    """A dialogue with the user.

    ask: shows a prompt and returns the answer, or raises EOFError.
    say: shows some lines.
    """

    ask: Callable[[str], str]
    say: Callable[[str], None]

    def row(
        self, variables: Sequence[Variable], accept: Callable[[dict[str, str]], Accepted]
    ) -> Accepted:
        """Ask for each variable's value, and return what `accept` makes of the row.

        While `accept` raises a `DataError`, as for a simplex that does not sum to 1, ask again.
        """
        while True:
            try:
                row = {each.column_name: self._ask_for(each.column) for each in variables}
                return accept(row)
            except DataError as error:
                if not variables:
                    raise
                self._show_error(error)

    def _ask_for(self, column: Column) -> str:
        """Ask until the answer fits the `column`. Quitting raises EOFError."""
        while True:
            answer = self.ask(printable(f"{column.name} ({_domain_in_words(column)}): ")).strip()
            if answer.lower() == QUIT and answer not in (column.values or ()):
                raise EOFError
            try:
                decoder(column)(answer)
            except DataError as error:
                self._show_error(error)
            else:
                return answer

    def _show_error(self, error: DataError) -> None:
        # The lines after the first say how to mend a file.
        cause, _, _ = str(error).partition("\n")
        self.say(f"  {printable(cause[0].upper() + cause[1:])} Try again.")


def _domain_in_words(column: Column) -> str:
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
