"""The report's charts as matplotlib figures."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from matplotlib.figure import Figure

from omm_dsl.compiler.passes import Compiled
from omm_dsl.online.certificate import Certificate
from omm_dsl.online.moments import Moment
from omm_dsl.present.report.chart import png_address
from omm_dsl.present.report.history import history_charts, values_of
from omm_dsl.present.report.statements import statement_charts


class Figures(dict[str, Figure]):
    """As the last value of a notebook's cell, it shows every figure."""

    def _repr_html_(self) -> str:
        return "".join(
            f'<p><img alt="{escape(name)}" src="{png_address(figure)}"></p>'
            for name, figure in self.items()
        )


def figures(
    compiled: Compiled, certificate: Certificate, moments: Sequence[Moment]
) -> dict[str, Figure]:
    """One figure under each statement's name, then those over time."""
    charts = statement_charts(compiled.program, certificate)
    charts += history_charts(moments, values_of(compiled.form)) if moments else []
    return Figures({chart.name: chart.figure() for chart in charts})
