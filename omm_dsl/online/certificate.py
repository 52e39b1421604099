"""The certificate: what each coordinate averaged, what it was promised, and whether that held."""

from __future__ import annotations

import math
from dataclasses import asdict, fields
from typing import Any

from omm_dsl.base.display import Displayed
from omm_dsl.online.findings import Entry, Findings
from omm_dsl.online.summary import summarise


class Certificate(Findings, Displayed):
    """What happened, and what was promised. Printed, it fits on one screen.

    Attributes
    ----------
    holds
        Whether every bound was kept. None under a rule that has no bounds.
    guaranteed, notes
        Whether the theory's premises were met, and in words what voids or qualifies them.
    rounds
        The rounds that have their outcomes.
    results, tracks, windows
        An `Entry` for each coordinate that had rounds, worst first; a `Track` for each of a
        `track`'s; and each statement's worst `Window`.
    rule, backend, delta
        The settings.
    waiting, lost, ignored
        The plays that wait, those that were abandoned, and the outcomes that came too late.
    first_round
        The round from which it counts: 1, unless the learner has adopted another spec.
    alarm
        For an audit or a monitor, the round whose outcome showed the spec to be broken, or None.
    unmet_rounds
        The rounds in which no strategy could meet the requirements.
    passed_over
        For each backend that failed, in how many rounds.
    log_potential
        The logarithm of the weights' potential.
    """

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON. A mean that is not finite is None."""
        plain = {f.name: getattr(self, f.name) for f in fields(self) if f.name[0] != "_"}
        for name in ("results", "tracks", "windows"):
            plain[name] = [_finite(asdict(row)) for row in getattr(self, name)]
        return plain

    def to_frame(self) -> Any:
        """The `results` as a pandas frame, by their titles, with a column for each field."""
        import pandas as pd

        names = [f.name for f in fields(Entry)]
        rows = [[getattr(entry, name) for name in names] for entry in self.results]
        titles = pd.Index([entry.title for entry in self.results], name="title")
        numbers = ["left", "right", "difference_low", "difference_high", "bound", "used"]
        return pd.DataFrame(rows, titles, names).astype(dict.fromkeys(numbers, float))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Certificate) and self.to_dict() == other.to_dict()

    def __getstate__(self) -> dict[str, Any]:
        made = {"results": self.results, "story": self.story}
        return {**vars(self), **made, "_results": None, "_story": None}

    def __str__(self) -> str:
        return summarise(self)


def _finite(row: dict[str, Any]) -> dict[str, Any]:
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()}
