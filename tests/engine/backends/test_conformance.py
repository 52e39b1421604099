"""Every backend against the conformance suite, and backends that are wrong."""

import sys
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest

import omm_dsl as omm
from omm_dsl.base.options import Options
from omm_dsl.engine.backends import chain
from omm_dsl.engine.backends.conformance import SHAPES
from omm_dsl.engine.backends.strategy_sets import StrategySets
from omm_dsl.online.session import Session
from omm_dsl.plugins import check_backend
from omm_dsl.runs import simulation
from tests.random_specs import random_spec
from tests.seeds import seeds
from tests.solvers import EVERY_BACKEND, Stubborn, installed

CURVED = {"outcome ball", "convex action", "log loss"}
DECLINED = {"kernel": CURVED, "highs": CURVED | {"second moment", "third moment"}}
FOURTH_MOMENT = "action p: {0, 1}\noutcome y: [0, 1]\nloss off[s in {-1, 1}]: s * (y - p)^4"


@pytest.mark.parametrize("name", EVERY_BACKEND)
def test_every_backend_conforms(name):
    report = check_backend(name)
    assert report.failed == {}
    assert set(report.declined) == DECLINED.get(name, set())
    assert len(report.passed) + len(report.declined) == len(SHAPES)


def test_the_suite_fails_a_backend_that_does_not_solve():
    assert {"interval", "box", "smooth"} <= set(check_backend(Stubborn()).failed)


@pytest.mark.parametrize("seed", seeds(15, 40))
def test_backends_agree_on_the_games_of_random_specs(seed):
    session = Session(
        omm.loads(random_spec(seed)).compiled, Options(seed=seed, looks=frozenset([8]))
    )
    recorder = session.start_recording()
    list(simulation.play(session, 8, "random"))
    game = recorder.records[8].subgames[0].game
    values = []
    for name in filter(installed, ("kernel", "clarabel", "scs", "ecos", "highs")):
        backend = chain.make_backend(name, game.sets)
        if not backend.declines(game):
            solution = backend.prove(game)
            phi = game.sets.clean(solution.strategy, game.allowed, game.context)
            values += [chain.worst_case(game, phi), solution.lower]
    assert len(values) >= 4
    assert np.ptp(values) < 1e-5


@pytest.mark.parametrize("name", EVERY_BACKEND)
def test_dominated_actions_are_never_drawn(name):
    spec = omm.loads("action a: 0..5\noutcome y: [0, 1]\nloss paid[k in 1..2]: k * a + y")
    learner = spec.learner(backend=[name])
    for y in (0, 1, 0.5):
        play = learner.act()
        assert min(play.strategy.values()) > 0
        assert play.strategy[0] > 1 - 1e-6
        assert sum(play.strategy.values()) == pytest.approx(1, abs=1e-12)
        learner.update(play, {"y": y})


@pytest.mark.parametrize("name", EVERY_BACKEND)
def test_a_first_game_of_all_zeros(name):
    spec = omm.loads("action p: {0, 1}\noutcome y: [0, 1]\nrequire even: mean(p) == mean(y)")
    result = spec.run({"y": [1.0] * 30}, backend=[name])
    # The game stays all zeros until the first miss, and after that only 1 is safe.
    assert result.certificate.passed_over == {}
    assert result.actions["p"].eq(0).sum() <= 1


def test_a_missing_cone_is_named_with_a_solver_that_has_it():
    with pytest.raises(omm.OmmError, match="'highs' cannot take this spec.*cone.*clarabel"):
        omm.loads(FOURTH_MOMENT).learner(backend="highs")


def test_the_kernel_and_a_semidefinite_program_agree_on_higher_moments():
    sets = StrategySets(omm.loads(FOURTH_MOMENT).compiled.form)
    points = np.linspace(0, 1, 20_001)
    conic = chain.make_backend("clarabel", sets)
    powers = np.array([points**power for *_, power in [(0,), *sets.subgame.outcomes.runs]])
    for cells in np.random.default_rng(0).normal(size=(20, len(sets.subgame.pair_action))):
        game = chain.Game(sets, cells, np.ones(2, bool), np.ones(1, bool), {})
        phi = sets.clean(conic.solve(game), game.allowed, {})
        on_a_grid = (phi @ game.matrix @ powers).max()
        assert chain.worst_case(game, phi) == pytest.approx(on_a_grid, abs=1e-6)
        assert conic.prove(game).lower == pytest.approx(on_a_grid, abs=1e-5)


def test_a_solver_that_is_not_installed_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ecos", None)
    with pytest.raises(omm.OmmError, match="'ecos' is not installed.*pip install ecos"):
        omm.loads(FOURTH_MOMENT).learner(backend="ecos")
    with pytest.raises(omm.OmmError, match="Did you mean 'clarabel'"):
        omm.loads(FOURTH_MOMENT).learner(backend="clarabell")


def test_the_problem_is_built_once(monkeypatch):
    built = []
    original = cp.Problem.__init__

    def counting(self, *args, **kwargs):
        built.append(self)
        original(self, *args, **kwargs)

    monkeypatch.setattr(cp.Problem, "__init__", counting)
    spec = omm.loads(SHAPES["interval"])
    counts = []
    for rounds in (5, 50):
        built.clear()
        spec.run({"y": np.linspace(0, 1, rounds)}, backend="clarabel")
        counts.append(len(built))
    assert counts[0] == counts[1] > 0


def test_a_plug_in_is_found_by_its_entry_point(monkeypatch):
    point = SimpleNamespace(name="stubborn", load=lambda: Stubborn)
    monkeypatch.setattr(chain, "entry_points", lambda group: [point][: group == "omm_dsl.backends"])
    certificate = omm.loads(SHAPES["interval"]).simulate(50, backend="stubborn").certificate
    assert certificate.backend == "stubborn"
    assert certificate.passed_over["stubborn"] > 40
    assert certificate.holds
