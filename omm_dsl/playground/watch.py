"""The pane for watching a run: its settings, its plots and rounds, and its certificate."""

from __future__ import annotations

from nicegui import events, ui

from omm_dsl.api.replay import RULES, CertificateView
from omm_dsl.playground import jobs, parts
from omm_dsl.playground.messages import Message, Refusal, for_page
from omm_dsl.playground.rounds import RoundExplorer
from omm_dsl.playground.settings import (
    ADVERSARIES,
    MOST_ROUNDS,
    MOST_SEED,
    MOST_UPLOAD_BYTES,
    NO_RIVAL,
    SAMPLE,
    UPLOAD,
    RunInputs,
    Upload,
)
from omm_dsl.playground.visitor import Output, Visitor

OUTDATED = "This is old: the spec or a setting has changed since. Press Run."
UPLOAD_LIMIT = f"A table may have at most {MOST_UPLOAD_BYTES / 1e6:g} MB."


class WatchPane:
    """The Watch pane of a `visitor`."""

    def __init__(self, visitor: Visitor) -> None:
        self._visitor = visitor
        self.has_run = False
        self._runs_under_way = 0
        with ui.row().classes("items-start w-full gap-2"):
            parts.menu(visitor, "against", "Against", [*ADVERSARIES, SAMPLE, UPLOAD])
            parts.menu(visitor, "rule", "Rule", [*RULES])
            parts.menu(visitor, "rival", "Beside", [NO_RIVAL, *RULES])
            self._rounds = parts.number_field(visitor, "rounds", "Rounds", 1, MOST_ROUNDS)
            parts.number_field(visitor, "seed", "Seed", 0, MOST_SEED)
            self._button = ui.button("Run", on_click=self.run).props("id=run").classes("h-10")
        self._upload = ui.upload(
            label=UPLOAD_LIMIT,
            auto_upload=True,
            max_file_size=MOST_UPLOAD_BYTES,
            on_upload=self._on_upload,
            on_rejected=lambda: ui.notify(UPLOAD_LIMIT, type="negative"),
        )
        self._upload.props("flat bordered").classes("w-full")
        self._table_name = parts.paragraph("").props("id=table-name")
        self._output = Output(visitor, "replay", visitor.run_inputs, OUTDATED)
        self._show_source()
        visitor.on_change(self._show_source)

    def _show_source(self) -> None:
        inputs = self._visitor.run_inputs()
        self._rounds.visible = inputs.against in ADVERSARIES
        self._upload.visible = inputs.against == UPLOAD
        if inputs.upload:
            self._table_name.text = f"The table is {inputs.upload.name}."
        elif inputs.example in jobs.catalogue():
            self._table_name.text = f"The table is {inputs.example}.csv, from the catalogue."
        else:
            self._table_name.text = ""
        self._table_name.visible = bool(self._table_name.text)

    async def _on_upload(self, event: events.UploadEventArguments) -> None:
        self._visitor.set_upload(Upload(event.file.name, await event.file.read()))
        self._upload.reset()
        await self.run()

    async def run(self) -> None:
        """Play what the screen now asks for, and show it or why it failed."""
        inputs = self._visitor.run_inputs()
        self.has_run = True
        self._runs_under_way += 1
        self._button.props("loading")
        try:
            run = await self._visitor.run_job(jobs.watch, inputs)
        except Refusal as refusal:
            with (
                self._cleared_output(inputs),
                ui.column().classes("w-full").props("id=faults role=alert"),
            ):
                parts.messages(refusal.messages)
        else:
            if run:
                with self._cleared_output(inputs):
                    self._show(inputs, run)
        finally:
            self._runs_under_way -= 1
            if not self._runs_under_way:
                self._button.props(remove="loading")

    def _cleared_output(self, inputs: RunInputs) -> ui.element:
        self._visitor.cancel_job(jobs.round_views)
        return self._output.body_for(inputs).clear()

    def _show(self, inputs: RunInputs, run: jobs.WatchAnswer) -> None:
        replays = run.watched.replays
        for warning in run.warnings:
            cause, _, advice = warning.partition("\n")
            parts.messages([Message(cause, for_page(advice))], "warning")
        if run.watched.comparison:
            rule, rival = replays
            lines = f"Solid lines are '{rule}', and dotted ones are '{rival}'."
            parts.note(f"{run.watched.comparison} {lines}").props("id=comparison")
        else:
            _show_headline(replays[inputs.rules[0]].summary)
        RoundExplorer(self._visitor, inputs, run)
        for rule, replay in replays.items():
            with ui.column().classes("w-full gap-2 certificate"):
                parts.heading(f"The certificate under '{rule}'").classes("text-lg")
                _show_summary(replay.summary)


def _show_headline(summary: CertificateView) -> None:
    parts.note(summary.headline, summary.tone).classes("heading")


def _show_summary(summary: CertificateView) -> None:
    _show_headline(summary)
    for text in summary.opening:
        parts.paragraph(for_page(text))
    for table in summary.overview:
        parts.table(table)
    for title, table in summary.details:
        parts.heading(title)
        parts.table(table)
    for text in summary.closing:
        parts.paragraph(for_page(text)).classes("hint")
