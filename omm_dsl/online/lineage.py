"""Where a learner comes from: who it is, and which saved states it descends from."""

from __future__ import annotations

import uuid
from dataclasses import dataclass, field

REMEMBERED_SAVES = 64


@dataclass
class Lineage:
    """A learner's identity, and the states that it has loaded or saved.

    A state's *revision* is a digest of it, and its *progress* is its count of plays and outcomes.
    """

    # Shared by all copies of the learner.
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)
    # The progress of each of the latest states, by its revision.
    saves: dict[str, int] = field(default_factory=dict)
    # States with less progress than this are no longer listed.
    known_from: int = 0
    # The round from which the certificate counts. Adopting a spec may move it.
    first_round: int = 1

    def add(self, revision: str, progress: int) -> None:
        """Note a state that was loaded or saved."""
        self.saves[revision] = progress
        if len(self.saves) > REMEMBERED_SAVES:
            del self.saves[next(iter(self.saves))]
            self.known_from = min(self.saves.values())

    def descends_from(self, revision: str, progress: int) -> bool:
        """Whether the learner has loaded or saved this state, or the state is too old to tell."""
        return revision in self.saves or progress < self.known_from
