"""What `trace=True` keeps."""

from __future__ import annotations

from typing import TYPE_CHECKING

from omm_dsl.online.trace import Frames

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Trace(Frames):
    """A run from the inside. Each frame is pandas', with a row for each round that was kept.

    Attributes
    ----------
    weights
        The weights with which the round was played, a column for each coordinate. They sum to 1.
    totals
        Each coordinate's summed loss, once the round's outcome was learnt.
    bound
        What the rule then promised of each total. It is NaN under a rule that has no bound.
    value
        A series: the value of the round's game, for open weights that sum to 1.
    """

    def plot(self) -> dict[str, Figure]:
        """The figures "weights over time" and "totals over time", the latter with the bounds."""
        from omm_dsl.present.report.figures import figures
        from omm_dsl.present.report.traces import trace_charts

        return figures(trace_charts(self))
