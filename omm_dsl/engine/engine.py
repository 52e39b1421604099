"""Drive the compiled loop, and solve in Python the rounds that it hands back."""

from __future__ import annotations

import numpy as np

from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.backends.chain import BackendChain, Choice
from omm_dsl.engine.backends.compiled import KernelBackend
from omm_dsl.engine.backends.players import Players
from omm_dsl.engine.backends.protocol import EmptySet, Game
from omm_dsl.engine.inputs import Inputs, Known, Where, empty_set, row_of
from omm_dsl.engine.kernel import jit, loop, packing
from omm_dsl.engine.kernel.arrays import TICKET, Rounds, Rule
from omm_dsl.errors import OmmError, SolverError
from omm_dsl.online.bounds import fixed_rate
from omm_dsl.online.options import Settings


class Engine:
    def __init__(self, form: Form, settings: Settings, backend: Choice) -> None:
        anytime = settings.rule == "anytime"
        if form.preference >= 0 and not anytime:
            raise OmmError("`prefer` needs the rule 'anytime'. Use that rule, or remove `prefer`.")
        self.form, self.inputs = form, Inputs(form)
        self.players = Players(form)
        self.chain = BackendChain(backend, self.players)
        self.losses = packing.pack_losses(form, settings.batch)
        self.state = packing.new_state(form, self.losses, anytime)
        # Backends and adversaries work in the players's own scratch, and cannot disturb this one.
        self.scratch = packing.new_scratch(form)
        # Hashed, so that nearby seeds give unrelated draws.
        seed = int(np.random.SeedSequence(settings.seed).generate_state(1, np.uint64)[0] >> 1)
        self.rule = Rule(
            anytime,
            form.checked.has_requirements,
            fixed_rate(form, settings),
            settings.delta,
            settings.batch,
            *packing.shift_range(form),
            seed,
        )
        self._machine = (self.players.shape, self.losses, self.rule, self.state, self.scratch)
        self._own = isinstance(self.chain.first, KernelBackend)
        self._point_rows = len(form.actions.features)
        # Loading the kernel now keeps that wait out of the first round.
        example = self.new_rounds(np.zeros((0, 0)), 1)
        self._advance = jit.specialised(loop.advance, self._machine, example, 0, 0, 0, self._own)

    def new_rounds(self, inputs: np.ndarray, first_round: int) -> Rounds:
        """Room for rounds. They only play, until their outcomes and steps are filled in."""
        rows, reader = inputs.shape[1], self.inputs
        return Rounds(
            np.ascontiguousarray(inputs, float),
            np.zeros((reader.outcome_rows, rows)),
            np.zeros((self._point_rows, rows)),
            np.zeros(rows, TICKET),
            np.zeros(rows, np.int8),
            reader.first_column,
            reader.first_allowed,
            reader.first_possible,
            first_round,
        )

    def play(self, rounds: Rounds, start: int, stop: int, values: Known, where: Where) -> None:
        t = self._advance(self._machine, rounds, start, stop, loop.FRESH, self._own)
        while t < stop:
            try:
                self._solve(self.game(row_of(values, t)))
            except EmptySet as empty:
                raise empty_set(str(empty), where(t)) from None
            except SolverError as error:
                raise SolverError(
                    f"{where(t)}: no backend could solve this round ({error})."
                ) from None
            t = self._advance(self._machine, rounds, t, stop, loop.SOLVED, self._own)

    def settle(self, rounds: Rounds) -> None:
        """Learn from one round that was played earlier."""
        self._advance(self._machine, rounds, 0, 1, loop.PLAYED, self._own)

    def end_batch(self) -> None:
        loop.end_batch(self.losses, self.rule, self.state)

    def game(self, context: Known) -> Game:
        """The game that was weighed last."""
        scratch = self.scratch
        cells = scratch.cells / (scratch.verdict["scale"][0] or 1.0)
        return Game(self.players, cells, scratch.allowed.copy(), scratch.possible.copy(), context)

    def _solve(self, game: Game) -> None:
        verdict = self.scratch.verdict[0]
        scale = verdict["scale"] or 1.0
        enough = verdict["budget"] / scale if self.rule.requirements else -np.inf
        preference = self.scratch.preference if self.form.preference >= 0 else None
        answer = self.chain.solve(game, enough, preference)
        self.scratch.strategy[:] = answer.phi
        verdict["upper"], verdict["lower"] = answer.upper * scale, answer.lower * scale

    def open_coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates that were open in the last round, and their lines."""
        opened = self.state.opened
        first, first_line, lines = opened[: np.argmin(opened[:, 2])].T
        within = np.arange(lines.sum()) - np.repeat(np.cumsum(lines) - lines, lines)
        return np.repeat(first, lines) + within, np.repeat(first_line, lines) + within
