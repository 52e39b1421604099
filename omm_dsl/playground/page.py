"""The page as a whole: the catalogue, the panes, the link and the downloads."""

from __future__ import annotations

from collections.abc import Callable
from importlib.resources import files
from typing import Any

from nicegui import ui

from omm_dsl.playground import jobs, parts
from omm_dsl.playground.fight import FightPane
from omm_dsl.playground.messages import Message, Refusal
from omm_dsl.playground.settings import RunInputs, Settings, SpecInputs
from omm_dsl.playground.visitor import Visitor
from omm_dsl.playground.watch import WatchPane
from omm_dsl.playground.workers import Workers
from omm_dsl.playground.write import WritePane

SECONDS_TO_CONNECT = 30
CHANGED_MEANWHILE = Message("The spec or a setting changed while the file was made.", "Ask again.")


async def show_page(first: Settings, workers: Workers) -> None:
    """Build one visitor's page, from the link or else from the `first` settings."""
    assets = files("omm_dsl.playground")
    ui.add_css(assets.joinpath("page.css").read_text("utf-8"))
    ui.add_head_html(f"<script>{assets.joinpath('page.js').read_text('utf-8')}</script>")
    ui.colors(primary="#0b5cad")
    page = Page(first, workers)
    await ui.context.client.connected(SECONDS_TO_CONNECT)
    fragment = await ui.run_javascript("location.hash.slice(1)", timeout=SECONDS_TO_CONNECT)
    await page.follow_link(str(fragment))


class Page:
    """The bar at the top, which stays, and the panes, which are built anew for each link."""

    def __init__(self, first: Settings, workers: Workers) -> None:
        self._first = first
        self._workers = workers
        self._visitor = Visitor(first, None, workers)
        with ui.row().classes("items-center w-full gap-2"):
            ui.label("omm playground").classes("text-xl heading mr-2")
            self._menu = ui.select(
                [*jobs.catalogue()], label="Catalogue", on_change=self._open_example
            )
            self._menu.props("dense outlined options-dense").classes("w-56 catalogue")
            ui.space()
            with ui.row().classes("items-center gap-0"):
                ui.button("Link", on_click=_show_link).props("flat id=link")
                self._download_button("Spec", "spec.omm", jobs.spec_file)
                self._download_button("Actions", "actions.csv", jobs.actions_file)
                self._download_button("Report", "report.html", jobs.report_file)
        self._errors = ui.column().classes("w-full empty:hidden").props("id=page-faults role=alert")
        self._panes_area = ui.element().classes("columns")
        ui.on("link", lambda event: self.follow_link(str(event.args)))
        ui.on_exception(_notify_of_bug)
        ui.context.client.on_disconnect(lambda: self._visitor.disconnect())

    async def follow_link(self, fragment: str) -> None:
        """Open the settings in a link's `fragment`. If it is damaged, keep the present ones."""
        settings = Settings.from_link(fragment) if fragment else self._first
        if not settings:
            ui.notify("This link is damaged, so it was not opened.", type="negative")
        await self._open(settings or self._visitor.settings)

    async def _open_example(self) -> None:
        """Open the example chosen in the menu, as a new history entry so that Back undoes it."""
        name = self._menu.value
        if name in (None, self._current_example()):
            return
        chosen = {"text": _example_text(name), "example": name, "params": {}}
        settings = self._visitor.settings.model_copy(update=chosen)
        ui.navigate.history.push(f"#{settings.to_link()}")
        await self._open(settings)

    async def _open(self, settings: Settings) -> None:
        self._visitor.leave()
        self._visitor = Visitor(settings, self._visitor.upload, self._workers)
        self._visitor.on_change(self._on_settings_change)
        self._visitor.change_settings()
        with self._panes_area.clear():
            panes = Panes(self._visitor)
        await panes.start()

    def _current_example(self) -> str | None:
        """Return the name of the example whose text is in the editor, if that is unedited."""
        settings = self._visitor.settings
        if settings.example in jobs.catalogue() and settings.text == _example_text(
            settings.example
        ):
            return settings.example
        return None

    def _on_settings_change(self) -> None:
        self._menu.value = self._current_example()
        self._errors.clear()

    def _download_button(self, label: str, name: str, job: Callable[[Any], bytes]) -> None:
        async def download() -> None:
            button.props("loading")
            try:
                await self._download(name, job)
            finally:
                button.props(remove="loading")

        button = ui.button(label, icon="download", on_click=download)
        button.props(f"flat padding=sm id={label.lower()}")

    async def _download(self, name: str, job: Callable[[Any], bytes]) -> None:
        """Send the file that a `job` makes, if its inputs are then still those on the screen."""
        visitor = self._visitor

        def inputs() -> SpecInputs | RunInputs:
            return visitor.settings.spec_inputs() if job is jobs.spec_file else visitor.run_inputs()

        asked = inputs()
        self._errors.clear()
        try:
            content = await visitor.run_job(job, asked)
            if content is not None and asked != inputs():
                raise Refusal(CHANGED_MEANWHILE)
        except Refusal as refusal:
            with self._errors.clear():
                parts.heading(f"{name} was not made.")
                parts.messages(refusal.messages)
            return
        if content is not None:
            ui.download.content(content, name)


class Panes:
    """The editor of a `visitor`, and beside it the tabs for watching and fighting."""

    def __init__(self, visitor: Visitor) -> None:
        self._visitor = visitor
        self._write_pane = WritePane(visitor, self._follow_spec)
        with ui.column().classes("pane"):
            with ui.tabs().props("dense no-caps align=left") as tabs:
                ui.tab("Watch").props("id=watch")
                ui.tab("Fight").props("id=fight")
            with ui.tab_panels(tabs, value=visitor.settings.tab, animated=False).classes("w-full"):
                with ui.tab_panel("Watch").classes("p-0 pt-1"):
                    self._watch_pane = WatchPane(visitor)
                with ui.tab_panel("Fight").classes("p-0 pt-1"):
                    self._fight_pane = FightPane(visitor)
        tabs.on_value_change(self._switch_tab)

    async def start(self) -> None:
        """Compile the spec that was opened, and if it compiles, play and check it at once."""
        if await self._write_pane.diagnose():
            await self._show_tab()
            await self._write_pane.check()

    async def _switch_tab(self, event: Any) -> None:
        self._visitor.change_settings(tab=event.value)
        await self._show_tab()

    async def _show_tab(self) -> None:
        if self._visitor.settings.tab == "Fight":
            await self._fight_pane.follow_spec()
        elif not self._watch_pane.has_run:
            await self._watch_pane.run()

    async def _follow_spec(self) -> None:
        if self._visitor.settings.tab == "Fight":
            await self._fight_pane.follow_spec()


def _example_text(entry: str) -> str:
    return jobs.catalogue()[entry].read_text("utf-8")


def _notify_of_bug(error: Exception) -> None:
    text = f"The page failed through a fault of its own ({type(error).__name__})."
    ui.notify(text, type="negative", timeout=0, close_button=True)


async def _show_link() -> None:
    """Show the page's link. It is not copied, as browsers deny the clipboard to plain HTTP."""
    link = str(await ui.run_javascript("location.href", timeout=SECONDS_TO_CONNECT))
    with ui.dialog(value=True) as dialog, ui.card().classes("w-96"):
        ui.label("This link holds the spec and the settings, but no uploaded table and no moves.")
        field = ui.input(value=link).classes("w-full link")
        field.props("readonly outlined dense autofocus onfocus=this.select()")
    dialog.on("hide", dialog.delete)
