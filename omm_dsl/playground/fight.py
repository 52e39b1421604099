"""The pane for playing by hand, as the adversary or as the learner."""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Any

from nicegui import ui

from omm_dsl.api.fight import REPEATED_ROUNDS, Move, Position, Turn
from omm_dsl.api.replay import RULES
from omm_dsl.playground import charts, jobs, parts
from omm_dsl.playground.messages import Refusal, for_page
from omm_dsl.playground.settings import MOST_SEED, FightInputs
from omm_dsl.playground.visitor import Output, Visitor

ROLES = {"adversary": "Be the adversary", "learner": "Be the learner"}
OUTDATED = "This game is old: the spec has changed since it began. Press Start again."
MOST_FIELDS = 40
MOST_CHOICES = 300


class FightPane:
    """The Fight pane of a `visitor`. A game keeps the inputs with which it began."""

    def __init__(self, visitor: Visitor) -> None:
        self._visitor = visitor
        self._game: GameView | None = None
        with ui.row().classes("items-start w-full gap-2"):
            role = ui.toggle(ROLES, value=visitor.settings.role).props("no-caps").classes("h-10")
            role.on_value_change(lambda event: visitor.change_settings(role=event.value))
            rule = parts.menu(visitor, "fight_rule", "Rule", [*RULES])
            seed = parts.number_field(visitor, "fight_seed", "Seed", 0, MOST_SEED)
            button = ui.button("Start again", on_click=self.restart)
            button.props("outline id=restart").classes("h-10")
        for field in (role, rule, seed):
            field.on_value_change(self.restart)
        self._output = Output(visitor, "position", self._inputs, OUTDATED)

    def _inputs(self) -> FightInputs:
        return self._visitor.settings.fight_inputs()

    async def follow_spec(self) -> None:
        """Start a game of the present spec, unless that would lose the visitor's moves."""
        if not self._game or (self._output.is_old and not self._game.moves):
            await self.restart()

    async def restart(self) -> None:
        self._visitor.cancel_job(jobs.position)
        with self._output.body_for(self._inputs()).clear():
            self._game = GameView(self._visitor, self._inputs())
        await self._game.play()


class GameView:
    """The controls, scores and chart of one game.

    The controls are built once and not after each move, so that they keep the keyboard's focus.
    """

    def __init__(self, visitor: Visitor, inputs: FightInputs) -> None:
        self._visitor = visitor
        self._inputs = inputs
        self.moves: list[Move] = []
        self._is_over = False
        # Moves that are made in quick succession are all played, in their order.
        self._move_lock = asyncio.Lock()

        self._task = parts.paragraph("")
        self._round = parts.heading("")
        self._controls = ui.column().classes("w-full gap-2")
        self._errors = ui.column().classes("w-full empty:hidden")
        self._errors.props("id=fight-faults role=alert")
        self._sentences = ui.column().classes("w-full gap-1 score").props("role=status")
        with ui.element().classes("cells"):
            self._bars = ui.column().classes("gap-2 empty:hidden")
            with ui.column().classes("gap-1") as self._chart_area:
                parts.heading("The excess per round, and its dashed bound")
                self._chart = ui.echart({}).classes("h-56 excess")
                parts.paragraph(f"Repeat my moves for {REPEATED_ROUNDS} more rounds:")
                self._ways = ui.row().classes("gap-2 ways")
        self._chart_area.visible = False

    async def play(self, move: Move | None = None, way: str | None = None) -> None:
        """Make a `move`, or repeat the moves so far in a `way`, and show the new position.

        With neither, show the position after the moves so far.
        """
        async with self._move_lock:
            is_off_the_page = self._task.is_deleted
            if is_off_the_page or (self._is_over and move is not None):
                return
            moves = self.moves if move is None else [*self.moves, move]
            try:
                position = await self._visitor.run_job(jobs.position, self._inputs, moves, way)
            except Refusal as refusal:
                with self._errors.clear():
                    parts.messages(refusal.messages)
                return
            if position:
                self.moves = moves
                self._show(position, way)

    def _show(self, position: Position, way: str | None) -> None:
        turn = position.turn
        self._is_over = turn is None
        self._errors.clear()
        self._task.text = position.task
        self._controls.visible = turn is not None
        if turn is None:
            self._round.text = f"Your moves, repeated {way or position.ways[0]}"
        elif turn.context:
            self._round.text = f"Round {turn.round}: {turn.context}"
        else:
            self._round.text = f"Round {turn.round}"
        if turn and not self._controls.default_slot.children:
            with self._controls:
                self._add_controls(turn)
        with self._sentences.clear():
            self._show_sentences(position)
        with self._bars.clear():
            self._show_bars(position)
        self._show_chart(position)

    def _show_sentences(self, position: Position) -> None:
        if position.result:
            headline, *reasons = position.result
            with ui.element().classes("note result"):
                parts.heading(headline)
                parts.paragraph(" ".join(map(for_page, reasons)))
        parts.paragraph(" ".join(filter(None, [position.last, *position.score])))
        if position.can_go_on:
            ui.button("Go back, and play on by hand", on_click=lambda: self.play()).props(
                "outline id=back"
            )

    def _show_bars(self, position: Position) -> None:
        if position.turn and position.turn.lottery:
            parts.lottery_bars(position.turn.lottery)
        if position.weights:
            title = "Heaviest coordinates: their shares of the weight, before and after"
            parts.weight_bars(title, position.weights, {})
        if position.prices:
            parts.price_bars("The built-in learner's prices", position.prices, {})

    def _show_chart(self, position: Position) -> None:
        self._chart_area.visible = bool(position.ways)
        self._chart.options.clear()
        self._chart.options.update(charts.fight_chart(position))
        self._chart.update()
        if not self._ways.default_slot.children:
            with self._ways:
                for way in position.ways:
                    button = ui.button(way.capitalize()).props("outline")
                    button.on_click(partial(self._repeat, button, way))

    async def _repeat(self, button: ui.button, way: str) -> None:
        button.props("loading")
        try:
            await self.play(way=way)
        finally:
            button.props(remove="loading")

    def _add_controls(self, turn: Turn) -> None:
        """Add the turn's buttons, and fields to fill in unless the buttons cover every move."""
        with ui.row().classes("gap-2 moves empty:hidden"):
            for name, move in turn.buttons.items():
                ui.button(name, on_click=partial(self.play, move, None))
        if turn.buttons and all(turn.fields.values()):
            return
        if len(turn.fields) > MOST_FIELDS:
            ui.label(f"A move has more than {MOST_FIELDS} values here, which is too many to type.")
            return
        fields: dict[str, Any] = {}

        async def play_typed() -> None:
            await self.play({name: field.value for name, field in fields.items()})

        with ui.row().classes("items-center gap-2"):
            for name, choices in turn.fields.items():
                if choices and len(choices) <= MOST_CHOICES:
                    fields[name] = ui.select(choices, label=name, value=choices[0])
                else:
                    fields[name] = ui.input(name, value=str(choices[0] if choices else 0))
                    fields[name].on("keydown.enter", play_typed)
                fields[name].props("dense outlined").classes("w-32")
            ui.button("Play", on_click=play_typed).props("outline id=play")
