"""The learner as a `Player`: it sets up the kernel, and solves the games that the kernel cannot."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from omm_dsl.base.options import Options
from omm_dsl.compiler.elements import Role
from omm_dsl.compiler.expressions.evaluate import Evaluator
from omm_dsl.compiler.expressions.values import RowLocator, VariableValues
from omm_dsl.compiler.lowering.form import Form, offsets
from omm_dsl.compiler.passes import Compiled
from omm_dsl.engine.inputs import Inputs, empty_set, tuple_number
from omm_dsl.engine.machine import Machine, link_to_loop
from omm_dsl.engine.moves import Moves, Support, support
from omm_dsl.engine.objective import Objective
from omm_dsl.engine.player import Player
from omm_dsl.engine.round_program import Link, RoundProgram
from omm_dsl.engine.rules.choice import make_rule
from omm_dsl.engine.subgames import SolvedSubgame, SubgameSolver
from omm_dsl.errors import DataError, EmptySet, SolverError
from omm_dsl.kernel import packing, play
from omm_dsl.kernel.arrays import Blocks, LearnerSettings
from omm_dsl.kernel.jit import Packed, PackedList
from omm_dsl.language.dependencies import fingerprint

# A `phi` up to this long is cheaper to copy whole than to search for its support.
SHORT_PHI = 128


@dataclass(frozen=True)
class RoundRecord:
    """A copy of one round as it was played, for traces, explanations and adversaries in Python."""

    # The open coordinates, and the line of each.
    coordinates: np.ndarray
    lines: np.ndarray
    # The weights of all coordinates before the round, and the sum of the open ones.
    weights: np.ndarray
    open_weight: float
    subgames: list[SolvedSubgame]
    strategy: Support
    # The points of the convex atoms, for each open coordinate that has any and for the `OBJECTIVE`.
    points: dict[int, list[np.ndarray]]

    @property
    def worst_case(self) -> float:
        """The most that the strategy can lose, per unit of open weight."""
        return sum(subgame.worst_case for subgame in self.subgames)


def _blocks(form: Form) -> Blocks:
    return packing.pack_blocks(form.layout)


def _round_program(form: Form) -> RoundProgram:
    return RoundProgram(form.cached(Inputs))


def _round_program_for_python_rule(form: Form) -> RoundProgram:
    return RoundProgram(form.cached(Inputs), has_python_rule=True)


_fingerprints: WeakKeyDictionary[Compiled, int] = WeakKeyDictionary()


def _seed_of_draws(compiled: Compiled, seed: int) -> int:
    """The seed of the kernel's draws. Nearby seeds, and different specs, give unrelated ones.

    One learner's action may be another's context, and must not give away the other's draw.
    """
    if compiled not in _fingerprints:
        _fingerprints[compiled] = fingerprint(compiled.program)
    mixed = np.random.SeedSequence(seed, spawn_key=[_fingerprints[compiled]])
    return int(mixed.generate_state(1, np.uint64)[0] >> 1)


class Engine(Player):
    """The player that chooses the actions: it solves each round's game, and draws an action.

    Others may read `state` and ask the `rule`. What a round leaves in the engine's working memory
    is private: `record` and `strategy` return copies.
    """

    kind = "learner"
    chooses = True

    def __init__(self, compiled: Compiled, options: Options) -> None:
        form = compiled.form
        super().__init__(compiled.schema, form.cached(Inputs), make_rule(form, options))
        self._options = options
        self._moves = form.cached(Moves)
        # The subgames' strategies lie side by side.
        ends = offsets(each.actions.size for each in form.subgames)
        self._phi = np.zeros(ends[-1])
        parts = zip(form.subgames, self.inputs.places, np.split(self._phi, ends[1:-1]), strict=True)
        self.solvers = [
            SubgameSolver(each, options.backend, places, phi) for each, places, phi in parts
        ]
        self._first = self.solvers[0]
        self.rule_name = self.rule.name
        self.backend_name = ", ".join(dict.fromkeys(s.backends.first.name for s in self.solvers))
        self.key = _seed_of_draws(compiled, options.seed)
        self.round_program = form.cached(
            _round_program_for_python_rule if self.rule.is_in_python else _round_program
        )
        self._subgames = PackedList([solver.arrays for solver in self.solvers])
        self._objective: Objective | None = None
        if form.objective:
            self._objective = Objective(self.round_program, self.state, self._subgames)
            self.prices = self._objective.prices
            for solver in self.solvers:
                solver.budgets = self._objective.budgets
        self._packed = Packed(self._kernel_arguments())

    def _kernel_arguments(self) -> tuple[Any, ...]:
        """All that the kernel needs for the learner's steps."""
        least_shift, most_shift = self.form.shift_range
        settings = LearnerSettings(
            has_requirements=Role.LOSS not in self.form.roles,
            has_favourite=self.rule.gives_room,
            least_shift=least_shift,
            most_shift=most_shift,
            seed=self.key,
            subgame_count=len(self.solvers),
        )
        if self._objective:
            settings = settings._replace(
                choose_favourite=self._objective.choose_favourite,
                update_prices=self._objective.update_prices,
            )
        return self.form.cached(_blocks), settings, self.rule.compiled, self.state, self._subgames

    def join(self, machine: Machine) -> None:
        self._table = machine.rounds
        machine.link(Link.PLAYER, link_to_loop(play.learner_step, self._packed), self._solve)
        machine.link(Link.SET_WEIGHTS, helper=lambda *_: self.rule.before_play())
        machine.link(Link.LEARN_WEIGHTS, helper=lambda *_: self.rule.after_settling())

    def strategy(self) -> np.ndarray | Support:
        if self._first.search and (mixture := self._first.mixture()):
            return mixture
        if len(self._phi) <= SHORT_PHI:
            return self._phi.copy()
        return support(self.form, self._phi)

    def restore_chosen(self, cells: np.ndarray, values: VariableValues) -> None:
        for solver in self.solvers:
            actions = solver.subgame.actions
            first = solver.arrays.places.action
            features = Evaluator([tuple_number(actions.joint), *actions.features])
            table = features.matrix(values, len(cells))
            if not (table[0] >= 0).all():
                raise ValueError("its draws hold an impossible value")
            cells[:, first : first + len(table)] = np.nan_to_num(table).T

    @property
    def passed_over(self) -> Counter[str]:
        return sum((solver.backends.passed_over for solver in self.solvers), Counter())

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """Within this block, count no backend's failures. It is for previews of rounds."""
        before = [solver.backends.passed_over.copy() for solver in self.solvers]
        try:
            yield
        finally:
            for solver, counts in zip(self.solvers, before, strict=True):
                solver.backends.passed_over = counts

    def capture(self) -> dict[str, Any]:
        # A rule or a backend that is a Python object cannot be saved. The rule's name is, so that
        # whoever opens the state can be asked for it.
        backend = self._options.backend
        names = backend if isinstance(backend, list | tuple) else [backend]
        return {
            "rule": self.rule.name,
            "rule_is_built_in": isinstance(self._options.rule, str),
            "backend": backend if all(isinstance(name, str) for name in names) else "auto",
            "draws": self.key,
            "passed_over": dict(self.passed_over),
        }

    def restore(self, header: Mapping[str, Any], count: Callable[[Any, str], int]) -> None:
        # The saved seed is kept, since `adopt` may have changed the spec from which it was made.
        self.key = header["draws"]
        if type(self.key) is not int or not 0 <= self.key < 2**63:
            raise ValueError("the key of its draws is impossible")
        self._packed.refill(self._kernel_arguments())
        for name, rounds in header["passed_over"].items():
            self._first.backends.passed_over[str(name)] = count(rounds, "passed_over")

    def record(self, row: int) -> RoundRecord:
        """Copy all that went into the round in a `row`, which has just been drawn."""
        # A row for each open block: its first coordinate, its first line, and its size.
        blocks = self.state.opened.view(np.int64, np.ndarray).reshape(-1, 3)
        end_of_list = blocks[:, 2].argmin()
        first_coordinates, first_lines, sizes = blocks[:end_of_list].T
        # Each open coordinate's place in its block.
        within = np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
        open_weight = float(sum(solver.solution["open_weight"] for solver in self.solvers))
        context = self.context(row)
        cells = self._table.cells[row]
        coordinates = first_coordinates.repeat(sizes) + within
        return RoundRecord(
            coordinates=coordinates,
            lines=first_lines.repeat(sizes) + within,
            weights=self.state.weights.copy(),
            open_weight=open_weight,
            subgames=[solver.solved(context, cells, open_weight) for solver in self.solvers],
            strategy=self._first.mixture() or support(self.form, self._phi),
            points=self.rule.points.of(coordinates),
        )

    def value(self, record: RoundRecord) -> float:
        """The summed values of a round's subgames, per unit of open weight."""
        return sum(map(SubgameSolver.value, self.solvers, record.subgames))

    def weights(self) -> np.ndarray:
        """Each coordinate's weight for the next round, up to a common factor."""
        self.rule.before_play()
        return self.state.weights.copy()

    def context(self, row: int) -> VariableValues:
        """The context of the round in a `row`."""
        return self._table.values(row, self.round_program.contexts)

    def _solve(self, row: int, _: int, where: RowLocator) -> None:
        """Solve with the backends each subgame of a round that the kernel left unsolved."""
        context = self.context(row)
        number = int(self.totals["issued"]) + 1
        try:
            for solver in self.solvers:
                if not solver.solution["is_solved"]:
                    solver.solve(context, self._table.cells[row], self.key, number)
        except DataError as error:
            raise type(error)(f"{where(row)}: {error}") from error.__cause__
        except EmptySet as empty:
            raise empty_set(str(empty), where(row)) from None
        except SolverError as error:
            cause = f"no backend could solve this round ({error})"
            raise SolverError(f"{where(row)}: {cause}.") from None
