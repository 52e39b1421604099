"""Those who take a close look at some of a session's rounds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from omm_dsl.compiler.expressions.values import Known
from omm_dsl.engine.engine import Record
from omm_dsl.online.ledger import Ledger


class Watcher(Protocol):
    def wanted(self, first: int, last: int, is_last: bool) -> Sequence[int]:
        """Which of some rounds to see. If `is_last`, no later round will have an outcome."""

    def played(self, number: int, record: Record) -> None: ...

    def settled(self, number: int, values: Known) -> None: ...


class Audience:
    """`rounds` has the watchers of each round that is to be played or that waits."""

    def __init__(self) -> None:
        self.watchers: list[Watcher] = []
        self.rounds: dict[int, list[Watcher]] = {}

    def choose(self, first: int, last: int, is_last: bool) -> None:
        for watcher in self.watchers:
            for number in watcher.wanted(first, last, is_last):
                watching = self.rounds.setdefault(number, [])
                if watcher not in watching:
                    watching.append(watcher)

    def played(self, number: int, record: Record) -> None:
        for watcher in self.rounds.get(number, ()):
            watcher.played(number, record)

    def settled(self, ledger: Ledger, column: int) -> None:
        number = int(ledger.numbers[column])
        for watcher in self.rounds.pop(number, ()):
            watcher.settled(number, ledger.values(column))

    def forget(self, number: int) -> None:
        self.rounds.pop(number, None)

    def leave(self) -> None:
        self.watchers, self.rounds = [], {}
