"""What `Spec.run_by` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from omm_dsl.api.certificate import Certificate
from omm_dsl.base.display import Displayed, printable
from omm_dsl.online.facts import VERDICTS
from omm_dsl.present.summary import streams_summary
from omm_dsl.tables.output import frame_like


@dataclass(frozen=True, eq=False, repr=False)
class Streams(Displayed):
    """The result of `Spec.run_by`: an independent run for each value of a column.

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
        """A frame of the actions and `emit`s, with the rows in the table's order."""
        return frame_like(self._source, self._actions)

    @property
    def holds(self) -> bool | None:
        """Whether every stream kept every bound. None under a rule that has no bounds."""
        held = [certificate.holds for certificate in self.certificates.values()]
        return None if None in held else all(held)

    def details(self) -> str:
        """Return the text that `--details` prints: the details of each stream in turn."""
        return "\n\n".join(
            f"{printable(str(name))}\n{certificate.details()}"
            for name, certificate in self.certificates.items()
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the data that `omm run --by --json` prints."""
        by_stream = {name: certificate.to_dict() for name, certificate in self.certificates.items()}
        streams = list(by_stream.values())

        # Merge the streams' tables, with each row naming its stream. The other fields stay apart.
        tables: dict[str, list[Any]] = {"results": [], "tracks": [], "windows": []}
        other_fields = {}
        for name, stream in by_stream.items():
            for table, rows in tables.items():
                rows.extend({**row, "stream": name} for row in stream[table])
            other_fields[name] = {key: value for key, value in stream.items() if key not in tables}

        best_to_worst = [None, *VERDICTS]
        return {
            "rounds": sum(stream["rounds"] for stream in streams),
            **{setting: streams[0][setting] for setting in ("rule", "backend", "delta")},
            "guaranteed": all(stream["guaranteed"] for stream in streams),
            "holds": self.holds,
            "verdict": max((stream["verdict"] for stream in streams), key=best_to_worst.index),
            "seconds": self.seconds,
            "streams": other_fields,
            **tables,
        }

    def __str__(self) -> str:
        return streams_summary(self.certificates)
