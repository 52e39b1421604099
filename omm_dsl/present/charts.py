"""The classes of charts, their colours, and helpers for their axes.

A chart is a list of panels. They are drawn together in one figure, or one by one on the report.
"""

from __future__ import annotations

import base64
import io
import math
import textwrap
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from omm_dsl.base.display import clipped

INK = "#1c2733"  # text
MUTED = "#5b6875"  # axes, labels and targets
BLUE = "#1f63ad"  # data
BAND = "#c3dbf3"  # what a bound allows
FAINT = "#edf0f3"  # grids, and bounds that say nothing yet
GREEN = "#1b7245"  # met
AMBER = "#855000"  # within noise
RED = "#c0302b"  # missed
# Matplotlib would otherwise typeset whatever a user's name has between two dollar signs.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
# A panel's usual size in inches, and the most panels side by side in a figure.
WIDTH = 3.9
HEIGHT = 2.9
COLUMNS = 3


@dataclass(frozen=True)
class Panel:
    """One plot, which `draw` puts on the axes that it is given.

    `description` says in words what the plot shows, for readers who cannot see it.
    """

    title: str
    draw: Callable[[Axes], None]
    height: float = HEIGHT
    description: str = ""
    width: float = WIDTH

    def draw_onto(self, axes: Axes) -> None:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(MUTED)
        axes.tick_params(color=MUTED, labelcolor=INK, labelsize=9)
        axes.set_title(
            clipped(self.title, int(10 * self.width)),
            loc="left",
            fontsize=10.5,
            color=INK,
            **LITERAL,
        )
        self.draw(axes)

    def svg(self) -> str:
        """Return the panel as SVG in a `data:` URL. Words stay text, so any alphabet will show."""
        figure = Figure((self.width, self.height), layout="constrained")
        file = io.BytesIO()
        self.draw_onto(figure.subplots())
        settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "omm"}
        with matplotlib.rc_context(settings), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
        return _data_url("image/svg+xml", file.getvalue())


@dataclass(frozen=True)
class Chart:
    """Some panels with a heading and a caption.

    `name` is its key among a run's figures, and `left_out` says in words what did not fit.
    """

    name: str
    heading: str
    caption: str
    panels: list[Panel]
    left_out: str = ""

    def figure(self) -> NotebookFigure:
        rows = math.ceil(len(self.panels) / COLUMNS)
        columns = math.ceil(len(self.panels) / rows)
        width = max(self.panels[0].width * columns, 6.0)
        height = max(panel.height for panel in self.panels)
        figure = NotebookFigure((width, height * rows + 1.0), layout="constrained")
        for place, panel in enumerate(self.panels, 1):
            panel.draw_onto(figure.add_subplot(rows, columns, place))
        heading = textwrap.fill(clipped(self.heading, 160), int(width * 10))
        figure.suptitle(heading, fontsize=11, color=INK, **LITERAL)
        caption = textwrap.fill(f"{self.caption} {self.left_out}", int(width * 14))
        figure.supxlabel(caption, fontsize=9, color=MUTED, **LITERAL)
        return figure


class NotebookFigure(Figure):
    """A figure that a notebook shows even if pyplot has not been set up."""

    def _repr_png_(self) -> bytes:
        return _png(self)


class Figures(dict[str, Figure]):
    """Figures by name. A notebook shows them all when this is the last value of a cell."""

    def _repr_html_(self) -> str:
        return "".join(
            f'<p><img alt="{escape(name)}" src="{_data_url("image/png", _png(figure))}"></p>'
            for name, figure in self.items()
        )


def figures(charts: Sequence[Chart]) -> dict[str, Figure]:
    return Figures({chart.name: chart.figure() for chart in charts})


def label_axes(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(clipped(x, 44), fontsize=9.5, color=MUTED, **LITERAL)
    axes.set_ylabel(textwrap.fill(clipped(y, 44), 26), fontsize=9.5, color=MUTED, **LITERAL)


def legend_above(axes: Axes, columns: int = 3) -> None:
    settings = {"handlelength": 1.4, "handletextpad": 0.4, "columnspacing": 0.9, "borderpad": 0}
    legend = axes.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        frameon=False,
        fontsize=9,
        **settings,
    )
    for text in legend.get_texts():
        text.set(**LITERAL)


def rounds_axis(axes: Axes) -> None:
    """Give the x axis ticks at whole rounds, with commas in their numbers."""
    axes.locator_params(axis="x", nbins=5, integer=True)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,.0f}"))


def _png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
