"""Choose backends, and ask each in turn until one gives a strategy that verifies.

No backend's strategy is trusted. Its worst case is computed afresh, by the adversary's best
response.
"""

from __future__ import annotations

import importlib.util
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import entry_points
from itertools import chain
from typing import Any

import numpy as np

from omm_dsl.engine.backends.compiled import KernelBackend
from omm_dsl.engine.backends.protocol import Backend, BuiltInBackend, Game, Limits, Solution
from omm_dsl.engine.backends.strategy_sets import StrategySets
from omm_dsl.errors import EmptySet, OmmError, SolverError, nearest
from omm_dsl.kernel.arrays import TOLERANCE

BackendChoice = str | Backend | Sequence[str | Backend]
ENTRY_POINTS = "omm_dsl.backends"
PACKAGES = {"ecos": "ecos", "scs": "scs", "clarabel": "clarabel", "highs": "highspy"}
AUTOMATIC = ("kernel", "clarabel", "scs")


def make_backend(choice: str | Backend, sets: StrategySets) -> Backend:
    """The backend that a name stands for. An object is checked, and returned as it is."""
    if not isinstance(choice, str):
        if not isinstance(choice, Backend):
            raise OmmError("A backend needs a `name`, and the methods `declines` and `solve`.")
        return choice
    name = choice.lower()
    if name == "kernel":
        return KernelBackend()
    if name in PACKAGES and importlib.util.find_spec(PACKAGES[name]) is None:
        raise OmmError(f"The solver '{name}' is not installed. Run `pip install {PACKAGES[name]}`.")
    plugins = {} if name in PACKAGES else {p.name: p for p in entry_points(group=ENTRY_POINTS)}
    if choice in plugins:
        return plugins[choice].load()()
    import cvxpy

    from omm_dsl.engine.backends.conic import ConicBackend

    if name not in PACKAGES and name.upper() not in cvxpy.installed_solvers():
        known = ["auto", "kernel", *PACKAGES, *plugins]
        near = nearest(name, known)
        fix = (
            f"Did you mean '{near}'?" if near else f"Install it, or use one of {', '.join(known)}."
        )
        raise OmmError(f"No backend or cvxpy solver named '{choice}' is installed. {fix}")
    return ConicBackend(sets, name)


def neutral_game(sets: StrategySets) -> Game:
    """A game of all zeros, by which a backend can judge the shape of those to come."""
    subgame = sets.subgame
    scratch = sets.scratch
    context = {
        v: (v.column.values or [np.clip(0.0, v.column.low, v.column.high)])[0]
        for v in subgame.variables
    }
    context |= {subgame.round: 1.0}
    everything = np.ones_like(scratch.allowed), np.ones_like(scratch.possible)
    return Game(sets, np.zeros_like(scratch.pairs), *everything, context)


def worst_case(game: Game, phi: np.ndarray) -> float:
    """The loss of the strategy `phi` against the adversary's best response."""
    slopes = game.sets.slopes(game.pairs, phi)
    return float(slopes @ game.sets.best_response(slopes, game.possible, game.context))


@dataclass(frozen=True)
class CheckedStrategy:
    """A strategy `phi`, its verified worst case `upper`, and a `lower` bound on the game's value.

    `outcome` is the adversary's `psi` that forces the lower bound, if one is known.
    """

    phi: np.ndarray
    upper: float
    lower: float
    outcome: np.ndarray | None = None


class BackendChain:
    """The backends of a subgame, which are tried in order until a strategy verifies.

    A single `choice` is followed by the automatic backends. A list is the whole chain, except that
    the automatic ones may still prove a value or take enforced limits.
    `passed_over` counts for each backend the rounds in which it failed, and `declined` says why an
    automatic one cannot take the spec.
    """

    def __init__(self, choice: BackendChoice, sets: StrategySets) -> None:
        self._sets = sets
        self._example = neutral_game(sets)
        is_list = isinstance(choice, Sequence) and not isinstance(choice, str)
        named: Any = choice
        if not is_list:
            named = [] if choice == "auto" else [choice]
        self._made: dict[str, Backend | None] = {}
        self.declined: dict[str, str] = {}
        self._chosen = [make_backend(each, sets) for each in named]
        for backend in self._chosen:
            if reason := backend.declines(self._example):
                raise OmmError(f"The backend '{backend.name}' cannot take this spec: {reason}.")
            if sets.subgame.preference >= 0 and not isinstance(backend, BuiltInBackend):
                raise OmmError(
                    f"The backend '{backend.name}' cannot weigh a `prefer` or an objective. "
                    "Use 'auto'."
                )
        self._falls_back = not is_list
        if is_list and not named:
            raise OmmError("The list of backends is empty.")
        self.first = next(self._backends())
        self.passed_over: Counter[str] = Counter()

    def _automatic(self) -> Iterator[Backend]:
        # Made one at a time, so that a run on the kernel never imports cvxpy.
        for name in AUTOMATIC:
            if name not in self._made:
                backend = make_backend(name, self._sets)
                reason = backend.declines(self._example)
                self._made[name] = None if reason else backend
                if reason:
                    self.declined[name] = reason
            if accepted := self._made[name]:
                yield accepted

    def _backends(self) -> Iterator[Backend]:
        yield from self._chosen
        if self._falls_back:
            tried = {backend.name for backend in self._chosen}
            yield from (backend for backend in self._automatic() if backend.name not in tried)

    def solve(
        self, game: Game, room: float, preference: np.ndarray | None = None
    ) -> CheckedStrategy:
        """Return the first strategy that verifies, or else the best playable one.

        A strategy verifies if its worst case is at most `room`, or meets a proved lower bound. With
        a `preference`, each backend is first asked for the best strategy within the room.
        """
        best: tuple[float, np.ndarray] | None = None
        proof = Solution(np.zeros(0), -np.inf)
        errors = []
        for backend in self._backends():
            try:
                if preference is not None and (
                    answer := self._prefer(backend, game, preference, room)
                ):
                    return answer
                if isinstance(backend, BuiltInBackend):
                    solution = backend.prove(game)
                    strategy = solution.strategy
                    proof = solution if solution.lower > proof.lower else proof
                else:
                    strategy = backend.solve(game)
                phi = self._sets.clean(strategy, game.allowed, game.context)
            except EmptySet:
                raise
            except Exception as error:
                errors.append(f"{backend.name}: {error}")
                self.passed_over[backend.name] += 1
                continue
            upper = worst_case(game, phi)
            if upper > room + TOLERANCE and proof.lower == -np.inf:
                # Without a proof this strategy does not verify, but it may still be the best.
                with suppress(SolverError):
                    proof = self.prove(game)
            if best is None or upper < best[0]:
                best = (upper, phi)
            if upper <= max(room, proof.lower) + TOLERANCE:
                break
            self.passed_over[backend.name] += 1
        if best is None:
            raise SolverError("; ".join(errors))
        return CheckedStrategy(best[1], best[0], min(proof.lower, best[0]), proof.outcome)

    def prefer(
        self, game: Game, costs: np.ndarray, room: float, limits: Limits | None = None
    ) -> CheckedStrategy | None:
        """Return the verified strategy of least cost within the `room` and any `limits`, or None.

        Only one backend is asked, unless it raises an error and another can take the limits.
        """
        backends: Iterable[Backend] = [self.first]
        if limits:
            candidates = chain(self._backends(), self._automatic())
            backends = (b for b in candidates if isinstance(b, BuiltInBackend) and b.takes_limits)
        for backend in backends:
            try:
                return self._prefer(backend, game, costs, room, limits)
            except EmptySet:
                raise
            except Exception:
                self.passed_over[backend.name] += 1
        return None

    def _prefer(
        self,
        backend: Backend,
        game: Game,
        costs: np.ndarray,
        room: float,
        limits: Limits | None = None,
    ) -> CheckedStrategy | None:
        """Ask one backend for the best safe strategy, and verify it."""
        assert isinstance(backend, BuiltInBackend)
        strategy = backend.prefer(game, costs, room, limits)
        if strategy is None:
            return None
        phi = self._sets.clean(strategy, game.allowed, game.context)
        upper = worst_case(game, phi)
        return CheckedStrategy(phi, upper, -np.inf) if upper <= room + TOLERANCE else None

    def prove(self, game: Game) -> Solution:
        """A proved lower bound on the game's value, from the first built-in backend to give one."""
        for backend in self._automatic():
            assert isinstance(backend, BuiltInBackend)
            try:
                solution = backend.prove(game)
            except EmptySet:
                raise
            except Exception:
                continue
            if solution.lower > -np.inf:
                return solution
        raise SolverError("no backend could prove the game's value")
