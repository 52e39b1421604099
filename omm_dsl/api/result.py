"""What a run, a simulation or an audit returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from omm_dsl.api.learner import Learner
from omm_dsl.base.display import Displayed
from omm_dsl.compiler.passes import Compiled
from omm_dsl.online.certificate import Certificate
from omm_dsl.online.state.container import PathLike
from omm_dsl.online.trace import Moment
from omm_dsl.tables.output import frame_like

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Result(Displayed):
    """`seconds` is the time in the loop over rounds. `learner` can go on from where this ended."""

    certificate: Certificate
    seconds: float
    learner: Learner | None
    _compiled: Compiled
    _actions: dict[str, np.ndarray] = field(default_factory=dict)
    _rows: dict[str, np.ndarray] = field(default_factory=dict)
    _moments: list[Moment] = field(default_factory=list)
    _source: object = None

    @cached_property
    def actions(self) -> Any:
        """A frame with a column for each action and `emit`: polars for polars data, else pandas."""
        return frame_like(self._source, self._actions)

    @cached_property
    def transcript(self) -> Any:
        """For a simulation, a pandas frame of each round's context, outcome and action."""
        return frame_like(self._source, self._rows | self._actions)

    def to_dict(self) -> dict[str, Any]:
        return {**self.certificate.to_dict(), "seconds": self.seconds}

    def plot(self) -> dict[str, Figure]:
        """The report's figures, by name."""
        from omm_dsl.present.report.figures import figures

        return figures(self._compiled, self.certificate, self._moments)

    def report(self, path: PathLike) -> None:
        """Write one self-contained HTML page."""
        from omm_dsl.present.report.page import write_report

        write_report(path, self._compiled, self.certificate, self._moments)

    def __str__(self) -> str:
        return str(self.certificate)
