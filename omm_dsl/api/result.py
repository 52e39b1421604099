"""What a run, a simulation or an audit returns."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from omm_dsl.api.certificate import Certificate
from omm_dsl.api.learner import Learner
from omm_dsl.base.display import Displayed
from omm_dsl.base.options import PathLike
from omm_dsl.compiler.passes import Compiled
from omm_dsl.online.certify import certify
from omm_dsl.online.recorder import Frames, History
from omm_dsl.runs.running import FinishedRun
from omm_dsl.state.migrations.pickles import result_fields
from omm_dsl.tables.output import frame_like

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Trace(Frames):
    """The weights, totals and bounds of a run, as pandas frames with a row for each traced round.

    Attributes
    ----------
    weights
        The weights with which the round was played, a column for each coordinate. They sum to 1.
    totals
        Each coordinate's summed loss, once the round's outcome was learnt.
    bound
        The rule's bound on each total at that time. It is NaN under a rule that has no bound.
    value
        A series: the value of the round's game, for open weights that sum to 1.
    prices
        With an objective, each coordinate's price once the outcome was learnt. Otherwise None.
    """

    def plot(self) -> dict[str, Figure]:
        """Return the figures "weights over time", "totals over time" and any "prices over time"."""
        from omm_dsl.present.charts import figures
        from omm_dsl.present.time_charts import trace_charts

        return figures(trace_charts(self))


@dataclass(frozen=True, eq=False, repr=False)
class Result(Displayed):
    """The result of a run, a simulation or an audit. It prints as its certificate.

    Attributes
    ----------
    certificate
        Each coordinate's average and bound.
    seconds
        The time spent in the loop over rounds.
    learner
        The live learner, ready for the next round. An audit has none.
    trace
        A `Trace`, if one was asked for.
    """

    certificate: Certificate
    seconds: float
    learner: Learner | None
    _compiled: Compiled
    _actions: dict[str, np.ndarray] = field(default_factory=dict)
    _rows: dict[str, np.ndarray] = field(default_factory=dict)
    _source: object = None
    trace: Trace | None = None
    _history: History = History()

    @cached_property
    def actions(self) -> Any:
        """A frame with a column for each action and `emit`: polars for polars data, else pandas."""
        return frame_like(self._source, self._actions)

    @cached_property
    def transcript(self) -> Any:
        """For a simulation, a pandas frame of each round's context, outcome and action."""
        return frame_like(self._source, self._rows | self._actions)

    def to_dict(self) -> dict[str, Any]:
        """Return the data that `--json` prints."""
        return {**self.certificate.to_dict(), "seconds": self.seconds}

    def details(self) -> str:
        """Return the text that `--details` prints."""
        return self.certificate.details()

    def plot(self) -> dict[str, Figure]:
        """Return the report's figures, and those of any trace, by name."""
        from omm_dsl.present.charts import figures
        from omm_dsl.present.report import charts

        return figures(charts(self._compiled, self.certificate, self._history))

    def report(self, path: PathLike) -> None:
        """Write one self-contained HTML page to `path`."""
        from omm_dsl.present.report import write_report

        write_report(path, self._compiled, self.certificate, self._history)

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        vars(self).update(result_fields(pickled))

    def __str__(self) -> str:
        return str(self.certificate)


def result_of(run: FinishedRun, source: object = None) -> Result:
    """Return a finished run's `Result`, and write its report if that was asked for.

    `source` is the table that was played. The frame of actions is made to match it.
    """
    session = run.session
    history = run.history
    result = Result(
        Certificate(certify(session, history)),
        session.seconds,
        Learner(session) if session.player.chooses else None,
        session.compiled,
        _actions=run.actions,
        _rows=run.rows,
        _history=history,
        _source=source if run.actions else None,
        trace=Trace(**vars(history.trace)) if history.trace else None,
    )
    if session.options.report is not None:
        result.report(session.options.report)
    return result
