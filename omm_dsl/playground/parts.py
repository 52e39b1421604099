"""The pieces of which the panes are made: fields for settings, messages, bars and tables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape

from nicegui import ui

from omm_dsl.api.replay import TextTable, WeightChange
from omm_dsl.base.display import figure
from omm_dsl.errors import OmmError
from omm_dsl.playground.messages import Message
from omm_dsl.playground.settings import TypedNumber, whole_number
from omm_dsl.playground.visitor import Visitor

MOST_BARS = 10
MOST_LETTERS = 3000
MOST_ROWS = 60
# An excerpt keeps so many letters on each side of the fault.
EXCERPT_MARGIN = 80
PLAIN_COLOUR = "#8a94a3"


def menu(visitor: Visitor, name: str, label: str, choices: list[str]) -> ui.select:
    """Add a menu that is bound to the setting of this `name`."""
    if getattr(visitor.settings, name) not in choices:
        visitor.change_settings(**{name: choices[0]})
    field = ui.select(choices, label=label, value=getattr(visitor.settings, name))
    field.on_value_change(lambda event: visitor.change_settings(**{name: event.value}))
    return field.props("dense outlined").classes(f"min-w-28 {name}")


def number_field(visitor: Visitor, name: str, label: str, least: int, most: int) -> ui.number:
    """Add a field that is bound to the setting `name`. A wrong value is kept, and marked."""

    def error_text(typed: TypedNumber) -> str | None:
        try:
            whole_number(label, typed, least, most)
        except OmmError as error:
            return str(error)
        return None

    field = ui.number(label, value=getattr(visitor.settings, name), validation=error_text)
    field.on_value_change(lambda event: visitor.change_settings(**{name: event.value}))
    field.validate()
    return field.props("dense outlined hide-bottom-space no-error-icon").classes(f"w-24 {name}")


def heading(text: str) -> ui.label:
    return ui.label(text).classes("heading words")


def paragraph(text: str) -> ui.label:
    return ui.label(text[:MOST_LETTERS]).classes("words")


def note(text: str, tone: str = "") -> ui.label:
    return paragraph(text).classes(f"note {tone}")


def messages(shown: Iterable[Message], tone: str = "error") -> None:
    """Add a note for each message.

    The fault in an excerpt is underlined, since carets below it could not follow a wrapped line.
    """
    for message in shown:
        with ui.element().classes(f"note {tone}"):
            paragraph(message.cause)
            if message.excerpt:
                before, fault, after = message.excerpt
                ui.html(
                    f"{escape(before[-EXCERPT_MARGIN:])}<mark>{escape(fault[:MOST_LETTERS])}</mark>"
                    f"{escape(after[:EXCERPT_MARGIN])}",
                    sanitize=False,
                ).classes("code")
            if message.advice:
                paragraph(message.advice)


def legend(colours: Mapping[str, str]) -> None:
    with ui.row().classes("gap-x-4 gap-y-0 legend"):
        for name, colour in colours.items():
            paragraph(name).style(f"border-color: {colour}")


def _bar(name: str, amount: str, share: float, colour: str) -> None:
    with ui.element().classes("bar"):
        paragraph(name)
        ui.label(amount)
        ui.element().classes("share").style(f"width: {share:.1%}; background: {colour}")


def _percent(share: float) -> str:
    """Return a share to three significant digits, since among many coordinates all are small."""
    if 0 < share < 1e-6:
        return "under 0.0001%"
    return f"{100 * share:.3g}%"


def weight_bars(title: str, weights: Sequence[WeightChange], colours: Mapping[str, str]) -> None:
    """Add a bar for each coordinate's weight. `colours` has the colours of the plotted ones."""
    with ui.column().classes("w-full gap-1 weight-bars"):
        heading(title)
        for name, before, after in weights:
            amount = f"{_percent(before)} → {_percent(after)}"
            _bar(name, amount, after, colours.get(name, PLAIN_COLOUR))


def price_bars(title: str, prices: Mapping[str, float], colours: Mapping[str, str]) -> None:
    highest = max(prices.values()) or 1.0
    with ui.column().classes("w-full gap-1 price-bars"):
        heading(title)
        for name, price in prices.items():
            _bar(name, figure(price), price / highest, colours.get(name, PLAIN_COLOUR))


def lottery_bars(lottery: Mapping[str, float]) -> None:
    likeliest = sorted(lottery, key=lottery.__getitem__, reverse=True)[:MOST_BARS]
    with ui.column().classes("w-full gap-1 lottery"):
        heading("The learner's lottery")
        for move, probability in lottery.items():
            if move in likeliest:
                _bar(move, f"{probability:.1%}", probability, PLAIN_COLOUR)
        if len(lottery) > MOST_BARS:
            paragraph(f"and {len(lottery) - MOST_BARS:,} more")


def table(shown: TextTable) -> None:
    """Add a table. In a narrow pane, page.css shows each row of a wide one as a labelled card."""
    # The first `shown.words` columns hold text.
    styles = ["text" if k < shown.words else "number" for k in range(len(shown.header))]
    labels = [escape(name) for name in shown.header]
    head = ""
    for style, label in zip(styles, labels, strict=True):
        head += f'<th class="{style}">{label}</th>'
    body = ""
    for row in shown.rows[:MOST_ROWS]:
        cells = (
            f'<td class="{style}" data-label="{label}">{escape(cell)}</td>'
            for style, label, cell in zip(styles, labels, row.cells, strict=True)
        )
        body += f'<tr class="{row.tone}">{"".join(cells)}</tr>'
    width = "wide" if len(labels) > 3 else "narrow"
    html = f'<table class="{width}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    ui.html(html, sanitize=False).classes("grid-of-rows")
    if len(shown.rows) > MOST_ROWS:
        paragraph(f"These are the first {MOST_ROWS} of {len(shown.rows):,} rows.")
