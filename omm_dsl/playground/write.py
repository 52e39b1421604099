"""The pane for writing: the editor, the compiler's messages, the params and `check`."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from nicegui import ui
from pygments import token

from omm_dsl.errors import Diagnostic
from omm_dsl.language.highlight import OmmLexer
from omm_dsl.playground import jobs, parts
from omm_dsl.playground.messages import MOST_MESSAGES, Refusal, for_page, message_of_diagnostic
from omm_dsl.playground.reference import show_reference
from omm_dsl.playground.visitor import Visitor

STYLES = {
    token.Comment: "omm-comment",
    token.Keyword: "omm-keyword",
    token.Operator.Word: "omm-word",
    token.Name.Builtin: "omm-builtin",
    token.Literal: "omm-literal",
}
# `check` takes a worker for longer, so it waits for a pause in the typing.
PAUSE_SECONDS = 0.6
MOST_PARAMS = 24


class WritePane:
    """The pane in which a `visitor` writes the spec.

    `after_edit` is called once an edit has been followed by a pause, if the spec then compiles.
    """

    def __init__(self, visitor: Visitor, after_edit: Callable[[], Awaitable[None]]) -> None:
        self._visitor = visitor
        self._after_edit = after_edit
        self._defaults: dict[str, float] | None = None
        self._compiles = False
        with ui.column().classes("pane"):
            self._editor = ui.codemirror(
                visitor.settings.text, on_change=self._on_edit, line_wrapping=True
            )
            self._editor.classes("w-full h-96 text-sm")
            self._messages = ui.column().classes("w-full gap-1").props("id=messages role=status")
            self._params = ui.row().props("id=params")
            self._check_area = ui.column().classes("w-full gap-1").props("id=check role=status")
            show_reference()

    async def _on_edit(self) -> None:
        self._clear_check()
        self._visitor.change_settings(text=self._editor.value)
        if await self.diagnose():
            await self._after_pause()

    async def _on_param_change(self, name: str, default: float, event: Any) -> None:
        """Override a param. Emptying its field restores the value that the text gives it."""
        params = self._visitor.settings.params | {name: event.value}
        if event.value in (None, default):
            del params[name]
        self._clear_check()
        self._visitor.change_settings(params=params)
        if self._compiles:
            await self._after_pause()

    def _clear_check(self) -> None:
        self._visitor.cancel_job(jobs.check)
        self._check_area.clear()

    async def _after_pause(self) -> None:
        inputs = self._visitor.settings.spec_inputs()
        await asyncio.sleep(PAUSE_SECONDS)
        if inputs == self._visitor.settings.spec_inputs() and not self._visitor.has_left:
            await self._after_edit()
            await self.check()

    async def diagnose(self) -> bool:
        """Show the compiler's errors and warnings for the text, and return whether it compiles."""
        text = self._visitor.settings.text
        self._compiles = False
        try:
            diagnosis = await self._visitor.run_job(jobs.diagnose, text)
        except Refusal as refusal:
            with self._messages.clear():
                parts.messages(refusal.messages)
            return False
        if not diagnosis:
            return False
        # Setting `decorations` would send the text along, and undo what was typed in the meantime.
        marks = _syntax_colours(text) + _underlines(text, diagnosis.errors)
        self._editor.run_method("setDecorations", marks)
        with self._messages.clear():
            parts.messages(map(message_of_diagnostic, diagnosis.errors[:MOST_MESSAGES]), "error")
            parts.messages(
                map(message_of_diagnostic, diagnosis.warnings[:MOST_MESSAGES]), "warning"
            )
        self._compiles = not diagnosis.errors
        if self._compiles:
            self._show_params(dict(itertools.islice(diagnosis.params.items(), MOST_PARAMS)))
        return self._compiles

    def _show_params(self, defaults: dict[str, float]) -> None:
        """Show a field for each param. One whose value in the text changed loses its override."""
        before = self._defaults
        if defaults == before:
            return
        self._defaults = defaults
        kept = {
            name: value
            for name, value in self._visitor.settings.params.items()
            if name in defaults and (before is None or before.get(name) == defaults[name])
        }
        self._visitor.change_settings(params=kept)
        with self._params.clear():
            for name, default in defaults.items():
                step = 1 if default == int(default) else float(f"{abs(default) / 10:.1g}")
                value = kept.get(name, default)
                field = ui.number(name, value=value, step=step, placeholder=f"{default:g}")
                field.on_value_change(partial(self._on_param_change, name, default))
                field.props("dense outlined stack-label").classes("w-32")

    async def check(self) -> None:
        """Show `check`'s verdict on the spec as it now stands, if that compiles."""
        if not self._compiles or self._visitor.has_left:
            return
        with self._check_area.clear():
            parts.note("Checking…")
        try:
            answer = await self._visitor.run_job(jobs.check, self._visitor.settings.spec_inputs())
        except Refusal as refusal:
            with self._check_area.clear():
                parts.messages(refusal.messages)
            return
        if answer:
            with self._check_area.clear():
                parts.note("\n".join(map(for_page, answer.paragraphs)), answer.tone)


def _mark(start: int, end: int, style: str) -> dict[str, Any]:
    return {"kind": "mark", "from": start, "to": end, "class": style}


def _syntax_colours(text: str) -> list[dict[str, Any]]:
    return [
        _mark(start, start + len(word), style)
        for start, kind, word in OmmLexer().get_tokens_unprocessed(text)
        for family, style in STYLES.items()
        if word and kind in family
    ]


def _underlines(text: str, errors: list[Diagnostic]) -> list[dict[str, Any]]:
    """Return a mark for each error's span, in offsets from the start of the text."""
    line_starts = [0, *itertools.accumulate(len(line) + 1 for line in text.split("\n"))]
    marks = []
    for error in errors:
        span = error.span
        if not span or span.line >= len(line_starts):
            continue
        line_start = line_starts[span.line - 1]
        start = line_start + span.column - 1
        end = min(line_start + span.end - 1, len(text))
        if start < end:
            marks.append(_mark(start, end, "omm-error"))
    return marks
