"""What `Spec.run_by` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from omm_dsl.base.display import Displayed, printable, table
from omm_dsl.online.certificate import Certificate
from omm_dsl.online.summary import STATES
from omm_dsl.tables.output import frame_like

SHOWN = 15


@dataclass(frozen=True, eq=False, repr=False)
class Streams(Displayed):
    """Independent runs, one for each value of a column.

    Attributes
    ----------
    certificates
        The certificate of each value.
    seconds
        Their time in the loop over rounds, added up.
    """

    certificates: dict[str, Certificate]
    seconds: float
    _actions: dict[str, np.ndarray]
    _source: object

    @property
    def actions(self) -> Any:
        """A frame of the actions and `emit`s, with the rows in their first order."""
        return frame_like(self._source, self._actions)

    @property
    def holds(self) -> bool | None:
        """Whether every stream kept every bound. None under a rule that has no bounds."""
        each = [certificate.holds for certificate in self.certificates.values()]
        return None if None in each else all(each)

    def to_dict(self) -> dict[str, Any]:
        """What `omm run --by --json` prints."""
        each = {name: certificate.to_dict() for name, certificate in self.certificates.items()}
        first = next(iter(each.values()))
        merged = {
            part: [{**row, "stream": name} for name, own in each.items() for row in own[part]]
            for part in ("results", "tracks", "windows")
        }
        return {
            "rounds": sum(own["rounds"] for own in each.values()),
            **{field: first[field] for field in ("rule", "backend", "delta")},
            "guaranteed": all(own["guaranteed"] for own in each.values()),
            "holds": self.holds,
            "seconds": self.seconds,
            "streams": {
                name: {k: v for k, v in own.items() if k not in merged}
                for name, own in each.items()
            },
            **merged,
        }

    def __str__(self) -> str:
        ordered = sorted(
            self.certificates.items(), key=lambda item: (bool(item[1].holds), item[1].guaranteed)
        )
        broken = sum(certificate.holds is False for _, certificate in ordered)
        headline = f"A bound is broken in {broken:,} of" if broken else "Every bound holds in all"
        if self.holds is None:
            headline = "There are no bounds for"
        rows = [
            (name, f"{c.rounds:,}", "yes" if c.guaranteed else "no", STATES[c.holds])
            for name, c in ordered[:SHOWN]
        ]
        lines = [
            f"{headline} {len(ordered):,} streams.",
            "",
            *table(("stream", "rounds", "guaranteed", ""), rows),
        ]
        notes = [
            printable(f"{name}: {note}") for name, c in ordered[:SHOWN] for note in c.notes[:1]
        ]
        return "\n".join([*lines, *([""] if notes else []), *notes])
