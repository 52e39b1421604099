"""Lower bounds on the AMF value, by a local search for bad contexts and outcomes.

A *witness* is a possible context and a mixed strategy of the adversary, with weights on the
coordinates under which every action loses at least some value. The search can miss the worst case,
but whatever it finds is a valid bound.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from omm_dsl.analysis.context_game import ContextGame, LowerBound, is_curved
from omm_dsl.analysis.outcomes import moment_names
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Reads, Variable
from omm_dsl.compiler.expressions.values import FunctionError, VariableValues
from omm_dsl.compiler.lowering import scales
from omm_dsl.engine.backends.strategy_sets import StrategySets
from omm_dsl.engine.contexts import ContextMaker
from omm_dsl.engine.inputs import Inputs
from omm_dsl.engine.moves import as_row
from omm_dsl.errors import DataError

# Up to `TRIES` contexts are drawn, to find up to `CONTEXTS` different games.
CONTEXTS = 12
TRIES = 300
# A coordinate is listed in a conflict if its weight is above this.
SHARE_IN_CONFLICT = 1e-6
# The shares of a value's terms that rounding, and a cone program, may get wrong.
ROUNDING = 1e-12
SOLVING = 1e-7


@dataclass(frozen=True)
class Witness:
    """A context and an outcome against which some coordinate reaches `value`, whatever is played.

    For a spec with responses, it is where the response did worst, and `value` is what it lost.

    Attributes
    ----------
    context, outcome
        Their values by name. The outcome may be random, so `outcome` gives its expectations.
    value
        The loss that some coordinate reaches.
    conflict
        The coordinates that cannot all do better, each with its `name`, its `index` and its
        `weight` in the proof.
    computed
        The computed outcomes that those coordinates read. Each is taken to be free in its domain.
    out_of_reach
        If the conflict is not proved to last, what the game reads and the adversary cannot pick:
        a `previous`, a `total`, an estimate or `t`.
    """

    context: dict[str, Any]
    outcome: dict[str, Any]
    value: float
    conflict: list[dict[str, Any]]
    computed: tuple[str, ...] = ()
    out_of_reach: tuple[str, ...] = ()


def sample_games(sets: StrategySets, inputs: Inputs, fixed: VariableValues) -> list[ContextGame]:
    """Return the distinct games of a few possible contexts that agree with `fixed`.

    The contexts are taken at the centres and the ends of their domains, and then at random.
    """
    subgame = sets.subgame
    random = np.random.default_rng(0)
    maker = ContextMaker(subgame, random)
    features = [*subgame.actions.features, *subgame.outcomes.derived_features]
    features += [application.value for application in subgame.applications]
    if subgame.actions.has_responses:
        features += map(nodes.var, maker.variables)
    constraints = [*subgame.action_constraints, *subgame.outcome_constraints]
    keys = [key for registry in subgame.registries for key in registry.keys]
    read = nodes.variables(
        *subgame.layout.selectors, *subgame.coefficients, *features, *constraints, *keys
    )
    free = [v for v in read if v not in fixed and (v in maker.variables or v is subgame.round)]
    # These can change the game without changing its matrix.
    outside_matrix = [v for v in nodes.variables(*features, *constraints) if v in free]

    notable_rounds = {max(1.0, float(round(mark))) for mark in maker.landmarks(subgame.round)}
    rounds = itertools.cycle(sorted({1.0} | notable_rounds))
    patterns = _centres_and_ends([v for v in free if v is not subgame.round])
    samples = itertools.islice(zip(maker, patterns, strict=False), TRIES if free else 1)
    games: dict[Any, ContextGame] = {}
    failure = None
    tried = set[str]()
    for context, pattern in samples:
        values = {**context, **pattern, subgame.round: next(rounds), **fixed}
        # The values are compared as text, because NaN does not equal itself.
        as_text = repr([values[v] for v in free])
        if as_text in tried:
            continue
        tried.add(as_text)
        try:
            game = ContextGame(sets, inputs, values)
            others = [game.context[v] for v in outside_matrix]
            if subgame.required_atoms:
                others += game.unit_coefficients.tolist()
            key = (game.lines.tobytes(), game.floor, game.pairs.data.tobytes(), *others)
            if key not in games:
                # This fails where no outcome is possible. It may take a solver, so it comes last.
                game.best_response(np.zeros(subgame.outcomes.size))
                games[key] = game
        except FunctionError:
            raise
        except DataError as error:
            failure = error
        if len(games) >= CONTEXTS:
            break
    if not games and failure:
        raise failure
    return list(games.values())


def _centres_and_ends(variables: list[Variable]) -> Iterator[VariableValues]:
    """Yield values that put each bounded real variable at its centre or at an end.

    The entries of one array move together. After a few combinations it yields {} for ever.
    """
    bounded = [v for v in variables if not v.values and np.isfinite(v.column.high - v.column.low)]
    array_of = {v: v.name.partition("[")[0] for v in bounded}
    arrays = list(dict.fromkeys(array_of.values()))
    combinations = itertools.product((0.5, 0.0, 1.0), repeat=len(arrays))
    # The last three games are left to random contexts.
    for shares in itertools.islice(combinations, CONTEXTS - 3):
        share_of = dict(zip(arrays, shares, strict=True))
        yield {v: float(v.low + share_of[array_of[v]] * (v.high - v.low)) for v in bounded}
    yield from itertools.repeat({})


class WitnessSearch:
    """Searches some `games` for witnesses, and keeps the best.

    `value` is the best lower bound so far. Up to `error` of it may be numerical error.
    """

    def __init__(self, games: list[ContextGame]) -> None:
        self.games = games
        self.value = -np.inf
        self.error = 0.0
        self._best: tuple[ContextGame, np.ndarray, LowerBound] | None = None
        self._random = np.random.default_rng(0)

    @property
    def is_positive(self) -> bool:
        """Whether the lower bound is above 0 by more than its numerical error."""
        return self.value > self.error

    @property
    def best_game(self) -> ContextGame:
        """The game of the best witness, or the first game if there is no witness yet."""
        return self._best[0] if self._best else self.games[0]

    @property
    def best_outcome(self) -> np.ndarray:
        """The `psi` of the best witness."""
        assert self._best is not None
        return self._best[1]

    def consider(self, game: ContextGame, psi: np.ndarray) -> None:
        """Compute the lower bound that `psi` proves in a game, and keep it if it is the best."""
        game = game.at_worst_points(psi, self.value)
        self.keep(game, psi, game.lower_bound(psi))

    def keep(self, game: ContextGame, psi: np.ndarray, bound: LowerBound) -> bool:
        """Keep a witness if it is the best so far, and return whether it is.

        A bound that is positive beyond its error beats any that is not. Otherwise the higher wins.
        """
        rounding = 1e-12 * abs(bound.value) + 1e-15 * game.subgame.magnitude
        is_higher = bound.value > self.value + rounding
        if not is_higher and (self.is_positive or bound.value <= 0):
            return False
        error = _numerical_error(game, psi, bound)
        is_positive = bound.value > error
        is_best = is_higher if is_positive == self.is_positive else is_positive
        if is_best:
            self.value = bound.value
            self.error = error
            self._best = (game, psi, bound)
        return bool(is_best)

    def explore(self, game: ContextGame, tries: int) -> None:
        """Try the highest and the lowest outcome, `tries` random extreme ones, and mixtures."""
        size = game.subgame.outcomes.size
        directions = [np.ones(size), -np.ones(size), *self._random.normal(size=(tries, size))]
        extremes = np.array([game.best_response(direction) for direction in directions])
        mixtures = [
            extremes[:2].mean(axis=0),
            *(self._random.dirichlet(np.ones(len(extremes)), tries) @ extremes),
        ]
        for psi in np.unique(np.vstack([extremes, mixtures]), axis=0):
            self.consider(game, psi)

    def climb(self, steps: int) -> None:
        """Improve the best witness by hill climbing.

        Each step moves its outcome towards the adversary's best response to the learner's
        strategy and the dual weights. A step that fails makes the next one shorter.
        """
        step_size = 1.0
        for _ in range(steps):
            if not self._best:
                return
            game, psi, bound = self._best
            if not len(bound.weights):
                return
            before = self.value
            _, phi = game.minimise_worst(game.losses_at_outcome(psi))
            target = game.best_response(bound.weights @ game.losses_under_strategy(phi))
            self.consider(game, psi + step_size * (target - psi))
            if not self.value > before:
                step_size /= 3

    def line_weights(self) -> np.ndarray:
        """Return the best witness's weight on each of the subgame's lines."""
        assert self._best is not None
        game, _, bound = self._best
        return np.bincount(game.lines, bound.weights, len(game.coordinate))

    def witness(self) -> Witness:
        """Return the best witness, in the spec's own names."""
        assert self._best is not None
        game, psi, bound = self._best
        subgame = game.subgame
        conflict = []
        read = set()
        for k in np.argsort(-bound.weights, kind="stable"):
            if bound.weights[k] > SHARE_IN_CONFLICT:
                line, index = subgame.layout.locate(int(game.coordinate[game.lines[k]]))
                read.update(nodes.variables(line.instance.gate, line.instance.value))
                named = game.groups.named(index)
                conflict.append(
                    {
                        "name": line.statement.name,
                        "index": named,
                        "weight": float(bound.weights[k]),
                    }
                )
        context = as_row(game.context, Reads.CONTEXT, subgame)
        context = {k: v.isoformat() if hasattr(v, "isoformat") else v for k, v in context.items()}
        limits = [*subgame.action_constraints, *subgame.outcome_constraints]
        if subgame.round in nodes.variables(
            *subgame.layout.selectors, *subgame.coefficients, *limits
        ):
            context["t"] = int(game.context[subgame.round])
        computed = tuple(variable.name for variable in subgame.computed if variable in read)
        return Witness(context, _expectations(game, psi), self.value, conflict, computed)


def _numerical_error(game: ContextGame, psi: np.ndarray, bound: LowerBound) -> float:
    """Return how much of a bound may be due to rounding, or to a cone solver's tolerance."""
    if not len(bound.weights):
        return 0.0
    subgame = game.subgame
    weights = bound.weights
    solved_size = weights @ subgame.line_size[game.lines] if subgame.outcomes.is_curved else 0.0
    if is_curved(subgame.actions) and not subgame.actions.has_responses:
        costs = (weights @ game.losses_at_outcome(psi))[1 + subgame.actions.finite_count :]
        solved_size += abs(costs) @ [
            np.ptp(subgame.ranges(node)) for node in subgame.actions.features
        ]
    return float(ROUNDING * weights @ subgame.line_term_size[game.lines] + SOLVING * solved_size)


def _expectations(game: ContextGame, psi: np.ndarray) -> dict[str, Any]:
    """Return the entries of `psi` by name, for `Witness.outcome`."""
    space = game.subgame.outcomes
    linear = zip(space.linear, psi[1:], strict=False)
    expectations = {v.name: _rounded(x, scales.unit((v.low, v.high))) for v, x in linear}
    unit = scales.unit((space.edges[0], space.edges[-1]))
    names = dict(zip(space.runs, moment_names(space), strict=True))
    is_all_zero = not any(psi[feature] for feature in space.runs.values())
    for run, feature in sorted(space.runs.items()):
        _, _, power = run
        # Events of no chance are left out, unless that would leave nothing.
        if psi[feature] or is_all_zero or (space.pieces == 1 and not space.joint.variables):
            expectations[names[run]] = _rounded(psi[feature], unit**power)
    return expectations


def _rounded(value: float, unit: float) -> float:
    """Return a value rounded to about a billionth of its `unit`."""
    return round(float(value), 9 - round(math.log10(unit)))
