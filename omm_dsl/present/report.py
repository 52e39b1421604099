"""The report of a run: one self-contained HTML page, rendered from `assets/page.html`."""

from __future__ import annotations

import base64
import hashlib
import math
from datetime import datetime
from importlib.resources import files
from pathlib import PurePath
from typing import Any

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter

from omm_dsl.base.display import (
    clipped,
    clipped_distinctly,
    counted,
    figure,
    natural_sort_key,
    number,
    proved_ends,
)
from omm_dsl.base.files import atomic_write
from omm_dsl.base.options import PathLike
from omm_dsl.compiler.elements import Role
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.passes import Compiled
from omm_dsl.errors import DataError
from omm_dsl.language.highlight import OmmLexer
from omm_dsl.online.certify import quick_check
from omm_dsl.online.facts import Facts
from omm_dsl.online.recorder import History
from omm_dsl.present import findings, tables, wording
from omm_dsl.present.charts import Chart
from omm_dsl.present.comparisons import cases_of
from omm_dsl.present.decision_charts import decision_charts
from omm_dsl.present.names import Names
from omm_dsl.present.statement_charts import statement_charts, verdict_chart
from omm_dsl.present.tables import Row, TextTable
from omm_dsl.present.time_charts import learner_charts, rolling_charts, trace_charts

# The most that the page shows of each thing. With the limits on the charts, it stays under 3 MB.
MOST = {
    "lines": 20,  # rows in each table of the overview
    "groups": 600,  # rows in all the tables of groups together
    "results": 1000,  # rows of coordinates, and of outputs
    "tracks": 300,  # rows in each table of tracks
    "notes": 50,  # notes, prices, and worst stretches
    "values": 10,  # values in a sampled round's context, lottery, action or outcome
    "spec": 12_000,  # characters of the spec
}


def charts(compiled: Compiled, facts: Facts, history: History) -> list[Chart]:
    """Return all the charts of a run.

    A statement's chart has the statement's name. The others' names hold spaces, so none can clash.
    """
    all_charts = statement_charts(facts)
    if verdicts := verdict_chart(facts):
        all_charts.append(verdicts)
    all_charts += decision_charts(history.uptakes, Names(facts))
    all_charts += rolling_charts(facts, history, compiled.form.layout)
    return all_charts + _learner_and_trace_charts(compiled, history)


def _learner_and_trace_charts(compiled: Compiled, history: History) -> list[Chart]:
    # Only losses are plotted against the AMF and LMF values, which `check` must find.
    needs_check = history.moments and Role.LOSS in compiled.form.roles
    check = quick_check(compiled.form) if needs_check else None
    trace = trace_charts(history.trace) if history.trace else []
    return learner_charts(history.moments, check) + trace


def write_report(path: PathLike, compiled: Compiled, facts: Facts, history: History) -> None:
    page = render(compiled, facts, history).encode(errors="replace")
    try:
        with atomic_write(path) as file:
            file.write(page)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DataError(f"{path}: the report was not written ({error.strerror}).") from None


def render(compiled: Compiled, facts: Facts, history: History) -> str:
    """Return the report's HTML."""
    form = compiled.form
    script = _asset("page.js")
    names = Names(facts)
    file = PurePath(compiled.file or "")
    charts_of_learner = _learner_and_trace_charts(compiled, history)
    opening_chart = verdict_chart(facts)
    if not opening_chart and charts_of_learner:
        # Losses have no verdicts, so the page opens with the chart of their averages.
        opening_chart = charts_of_learner.pop(0)
    return (
        _environment()
        .from_string(_asset("page.html"))
        .render(
            name=file.name if file.suffix == ".omm" else "",
            origin=history.origin,
            facts=facts,
            wording=wording,
            findings=findings,
            tables=tables,
            cases_of=cases_of,
            decisions=decision_charts(history.uptakes, names),
            is_unwatched=facts.rounds and not history.moments and facts.rule != "audit",
            names=names,
            check=quick_check(form),
            order=_statement_order(facts, names),
            opening_chart=opening_chart,
            statements={chart.name: chart for chart in statement_charts(facts)},
            rolling=rolling_charts(facts, history, form.layout),
            spreads=_output_table(history, names),
            charts_of_learner=charts_of_learner,
            moments=history.moments,
            is_randomised=form.is_randomised,
            actions=", ".join(variable.column_name for variable in form.declared(Reads.ACTION)),
            spec=Markup(
                highlight(compiled.text[: MOST["spec"]], OmmLexer(), HtmlFormatter(nowrap=True))
            ),
            spec_length=len(compiled.text),
            most=MOST,
            style=Markup(_asset("page.css")),
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _statement_order(facts: Facts, names: Names) -> list[str]:
    """Return the statements' names in the spec's order, but with that of the main result first."""
    result = findings.main_result(facts)
    first = [entry.name for entry in result.entries] if result else []
    return list(dict.fromkeys([*first, *names.averages]))


def _output_table(history: History, names: Names) -> TextTable:
    """Return a table of the quantiles of each numeric output and interval width, by group."""
    rows = []
    for spread in sorted(
        [*history.spreads, *history.widths], key=lambda each: natural_sort_key(each.name)
    ):
        title = f"{names.output_title(spread.name)}: {names.value_text(spread.group)}"
        quantiles = map(figure, (spread.median, spread.low, spread.high))
        rows.append(Row([title, f"{spread.rounds:,}", *quantiles]))
    return TextTable(["output and group", "rounds", "median", "10%", "90%"], rows)


def _asset(name: str) -> str:
    return (files("omm_dsl.present") / "assets" / name).read_text("utf-8")


def _environment() -> Environment:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        bracket=lambda bracket: " to ".join(proved_ends(bracket.lower, bracket.upper)),
        clipped=clipped,
        counted=counted,
        figure=figure,
        fitted=_clipped_rows,
        number=number,
        percent=lambda share: "< 0.01%" if 0 < share < 1e-4 else f"{share:.2%}",
        shown=lambda value: clipped(_value_text(value), 48),
        signs=lambda text: text.replace("<= ", "≤\u00a0").replace(">= ", "≥\u00a0"),
        whole="{:,}".format,
    )
    return environment


def _clipped_rows(rows: list[Row]) -> list[Row]:
    """Return the rows with long names clipped so that they still differ."""
    columns = [
        clipped_distinctly(column, 72) for column in zip(*(row.cells for row in rows), strict=True)
    ]
    return [Row(cells, row.tone) for row, *cells in zip(rows, *columns, strict=True)]


def _value_text(value: Any) -> str:
    """Return a value of a context, an action or an outcome as text."""
    if isinstance(value, tuple):
        return ", ".join(map(_value_text, value))
    if isinstance(value, datetime):
        return tables.date_text(value)
    if isinstance(value, float):
        return "blank" if math.isnan(value) else f"{round(value, 12) + 0.0:.6g}"
    if isinstance(value, bool):
        return str(value).lower()
    return "blank" if value is None else str(value)
