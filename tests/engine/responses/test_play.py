"""Play by responses, against the transcript and against the same game with its actions listed."""

import pickle
import runpy

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import softmax

import omm_dsl as omm
from omm_dsl.base import limits
from tests.catalogue.entries import EXAMPLES, load

CALIBRATED = """
    context f: [-1, 2] optional
    action p: [0, 1]
    outcome y: {0, 1}
    respond p = mean(y) start f
    require honest[b in 0..4] when bucket(p, 5) == b: mean(y) == mean(p) within 0.01
"""
ADVERSARIES = {
    "classes": "outcome y: 1..3\nlet z[k in 1..3] = y == k",
    "box": "outcome z[k in 1..3]: [0, 1]",
    "simplex": "outcome z: simplex(1..3)",
    "ball": "outcome z[k in 1..3]: [0, 1] where norm(z) <= 1",
    "moments": "outcome y: [0, 1]\nlet z[k in 1..3] = y^k",
    "smooth": "outcome y: smooth(0, 1, 3)\nlet z[k in 1..3] = y <= k / 4",
    "both": "outcome u: [0, 1]\noutcome y: 1..3\nlet z[k in 1..3] = u if k == 1 else y == k",
}
VECTOR = """action p[k in 1..3]: [0, 1]
respond p[k in 1..3] = mean(z[k])
require fair[c in 1..3, k in 1..3] when argmax(p) == c: mean(p[k]) == mean(z[k]) within 0.02
"""


def stream(rows=300):
    random = np.random.default_rng(0)
    f = random.random(rows)
    return {"f": f, "y": 1 * (random.random(rows) < f**2)}


@pytest.mark.parametrize("backend", ["auto", "clarabel"])
def test_each_strategy_meets_the_weighted_requirements_by_hand(backend):
    learner = omm.loads(CALIBRATED).learner(backend=backend)
    data = stream(80)
    sizes = []
    for f, y in zip(data["f"], data["y"], strict=True):
        weights = learner.weights()
        play = learner.act({"f": f})
        for outcome in (0, 1):
            loss = sum(
                share
                * weights[f"honest[{min(int(5 * p), 4)}]{side}"]
                * (sign * (outcome - p) - 0.01)
                for p, share in play.strategy.items()
                for side, sign in (("+", 1), ("-", -1))
            )
            assert loss <= 1.1e-6
        assert play.action["p"] in play.strategy
        assert sum(play.strategy.values()) == pytest.approx(1)
        sizes.append(len(play.strategy))
        learner.update(play, {"y": y})
    certificate = learner.certificate()
    assert max(sizes) > 1
    assert certificate.guaranteed
    assert certificate.backend == backend.replace("auto", "kernel")
    assert not certificate.passed_over


def test_points_are_drawn_with_their_chances():
    surprises = 0.0
    variance = 0.0
    learner = omm.loads(CALIBRATED.replace("0.01", "0.001")).learner()
    for _ in range(1500):
        play = learner.act({"f": 0.3})
        chance = next(iter(play.strategy.values()))
        surprises += (play.action["p"] == next(iter(play.strategy))) - chance
        variance += chance * (1 - chance)
        learner.update(play, {"y": sum(p * share for p, share in play.strategy.items()) < 0.6})
    assert variance > 50
    assert abs(surprises) < 4 * variance**0.5


@pytest.mark.parametrize("shape", ADVERSARIES)
def test_every_shape_of_outcome_is_met(shape):
    spec = omm.loads(f"{ADVERSARIES[shape]}\n{VECTOR}")
    certificate = spec.simulate(40 if shape == "ball" else 300, "drift").certificate
    assert certificate.holds
    assert certificate.guaranteed
    assert not certificate.passed_over
    assert spec.check().verdict == "feasible"


def test_a_plug_in_backend_solves_the_inner_games():
    class Uniform:
        name = "uniform"
        games = 0

        def declines(self, game):
            return None

        def solve(self, game):
            self.games += game.payoffs()[game.allowed].shape[1] == 2
            return game.allowed * 1.0

    backend = Uniform()
    certificate = omm.loads(CALIBRATED).run(stream(), backend=[backend]).certificate
    assert backend.games > 100
    assert 0 < certificate.passed_over["uniform"] <= 300
    assert not certificate.guaranteed
    assert "no backend gave a strategy" in certificate.notes[0]


@pytest.mark.parametrize(("f", "played"), [(0.37, 0.37), (1.5, 1.0), (-1, 0.0), (None, 0.5)])
def test_the_start_is_moved_into_the_domain(f, played):
    assert omm.loads(CALIBRATED).learner().act({"f": f}).strategy == {played: 1.0}


@pytest.mark.parametrize(
    ("action", "nearest"),
    [
        ("p: simplex(1..2)", (0.6, 0.4)),
        ("p[k in 1..2]: [0, 1] where norm(p) <= 0.5", (0.4, 0.3)),
        ("p[k in 1..2]: {0, 0.5, 1}", (1, 0.5)),
    ],
)
def test_a_start_goes_to_the_nearest_point(action, nearest):
    spec = omm.loads(f"""
        action {action}
        outcome y: [0, 1]
        respond p[k in 1..2] = 0.5 start 1 - 0.2 * k
        require idle: mean(p[1] * y) <= 2
    """)
    # A solver with a gap of 1e-8 in the distance finds the point to the root of that.
    assert tuple(spec.learner().act().action.values()) == pytest.approx(nearest, abs=1e-4)


def test_a_response_outside_its_domain_stops_the_run_and_loses_nothing():
    learner = omm.loads(CALIBRATED.replace("mean(y) start f", "mean(y) + f")).learner()
    with pytest.raises(omm.DataError, match="round 1: the response gave p = 1.5, which is outside"):
        learner.act({"f": 1})
    assert learner.rounds == 0
    assert learner.act({"f": 0}).round == 1


def test_a_wrong_response_voids_the_guarantee_and_says_so():
    spec = omm.loads(CALIBRATED.replace("= mean(y) start", "= 1 - mean(y) start"))
    certificate = spec.run(stream()).certificate
    assert not certificate.guaranteed
    assert certificate.unmet_rounds
    assert "the response broke the requirements" in certificate.notes[0]


def test_a_search_that_runs_out_of_steps_says_so(monkeypatch):
    monkeypatch.setattr(limits, "RESPONSES_PER_ROUND", 2)
    certificate = omm.loads(f"{ADVERSARIES['box']}\n{VECTOR}").simulate(50, "random").certificate
    assert not certificate.guaranteed
    assert "within 2 steps" in certificate.notes[0]


def test_a_finite_action_and_an_earlier_response_may_be_read():
    spec = omm.loads("""
        set Ways = {"bus", "tram", "bike"}
        action way: Ways
        action guess: [0, 1]
        outcome delay[w in Ways]: [0, 1]
        let usual[w in Ways] = mean(delay[w])
        respond way = argmin(usual)
        respond guess = usual[way]
        require no_swap[a in Ways, b in Ways] when way == a: mean(delay[a]) <= mean(delay[b])
        require honest: mean(guess) == mean(delay[way]) within 0.01
    """)
    result = spec.simulate(400, "drift")
    rows = result.transcript
    delays = np.array([rows[f"delay_{way}"][t] for t, way in enumerate(rows.way)])
    (honest,) = (entry for entry in result.certificate.results if entry.name == "honest")
    assert honest.mean == pytest.approx(np.mean(rows.guess - delays))
    assert result.certificate.guaranteed
    assert spec.check().verdict == "feasible"


@pytest.mark.parametrize("delay", [0, 5])
def test_a_run_a_resumed_run_and_a_pickled_learner_play_alike(delay, tmp_path):
    spec = omm.loads(CALIBRATED)
    data = stream()
    whole = spec.run(data, delay=delay).actions.p.tolist()
    spec.run({k: x[:100] for k, x in data.items()}, delay=delay, state=tmp_path / "state")
    assert spec.run(data, state=tmp_path / "state").actions.p.tolist() == whole
    learner = spec.learner()
    plays = []
    for t, f in enumerate(data["f"]):
        plays.append(learner.act({"f": f}))
        learner = pickle.loads(pickle.dumps(learner)) if t == 150 else learner
        if t >= delay:
            learner.update(plays[t - delay], {"y": data["y"][t - delay]})
    assert [play.action["p"] for play in plays] == whole


def test_the_other_tools_know_responses(tmp_path):
    spec = omm.loads(CALIBRATED)
    data = stream()
    result = spec.run(data, delay=3, trace=True, report=tmp_path / "report.html")
    assert (result.trace.value <= 1e-6).all()
    lottery = result.learner.strategy({"f": 0.9})
    mean = sum(p * share for p, share in lottery.items())
    assert result.learner.predict({"f": [0.9]}).p[0] == pytest.approx(mean)
    audited = spec.audit({**data, "p": result.actions.p}, delay=3).certificate
    assert [e.mean for e in audited.results] == pytest.approx(
        [e.mean for e in result.certificate.results]
    )
    assert "The responses" in spec.explain()
    assert "lottery" in spec.explain(data, round=200)


def test_class_calibration_is_as_good_as_temperature_scaling_in_hindsight():
    random = np.random.default_rng(1)
    logits = 2 * random.normal(size=(6000, 10))
    y = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    scores = softmax(2.5 * logits, axis=1)

    def losses(p):
        return ((p - np.eye(10)[y]) ** 2).sum(axis=1).mean(), -np.log(
            p[np.arange(len(y)), y]
        ).mean()

    best = minimize_scalar(lambda b: losses(softmax(b * logits, axis=1))[1], bounds=(0.1, 3)).x
    brier, log_loss = losses(softmax(best * logits, axis=1))
    spec = omm.problems.class_calibration("y", {k: f"p_{k}" for k in range(10)})
    result = spec.run({"y": y, **{f"p_{k}": scores[:, k] for k in range(10)}})
    p = result.actions[[f"p_{k}" for k in range(10)]].to_numpy()
    assert p.min() > 0
    assert np.allclose(p.sum(axis=1), 1)
    assert result.certificate.guaranteed
    assert losses(p)[0] <= 1.01 * brier
    assert losses(p)[1] <= 1.1 * log_loss


def test_class_calibration_has_its_twin():
    scores = {label: f"s_{label}" for label in ("cat", "dog", "fox")}
    assert omm.problems.class_calibration("y", scores, by="region") == load("class_calibration")


def test_regret_to_the_best_path_falls():
    example = runpy.run_path(str(EXAMPLES / "shortest_paths.py"))
    edges = example["grid_edges"](5)
    random = np.random.default_rng(0)
    paths = [((0, 0), [])]
    for _ in range(8):
        paths = [(b, [*p, k]) for at, p in paths for k, (a, b) in enumerate(edges) if a == at]
    listed = np.array([np.isin(range(40), path) for _, path in paths])
    lean = 0.7 * random.random(40)

    def jam(context, strategy):
        """The edges that the learner is likely to take are a little dearer."""
        use = sum(share * np.array(point[40:]) for point, share in strategy.items())
        return {"cost": random.random(40) < lean + 0.3 * use}

    result = example["routing"](5).simulate(1200, jam)
    uses, costs = (result.transcript.filter(like=name).to_numpy() for name in ("uses_", "cost_"))
    assert len(listed) == 70
    assert all((listed == row).all(axis=1).any() for row in uses)
    totals = ((uses * costs).sum(axis=1)[:, None] - costs @ listed.T).cumsum(axis=0).max(axis=1)
    early, middle, late = (totals[t - 1] / t for t in (30, 200, 1200))
    bound_of_hedge = 8 * np.sqrt(np.log(70) / (2 * 1200))
    assert early > 2 * middle > 4 * late
    assert late < bound_of_hedge
    assert result.certificate.holds
    assert result.certificate.guaranteed


def test_a_start_with_room_is_played_while_it_is_safe():
    spec = omm.loads(CALIBRATED.replace("start f", "start f with room"))
    data = stream(3000)
    assert omm.loads(spec.to_omm()) == spec != omm.loads(CALIBRATED)
    result = spec.run(data)
    is_start = result.actions["p"] == data["f"]
    assert is_start[:20].all()
    assert not is_start.all()
    assert result.certificate.guaranteed
    assert result.certificate.holds
    # The kernel plays an expression, and Python asks a function.
    m = omm.Model()
    m.context("f", omm.interval(0, 1))
    p = m.action("p", omm.interval(0, 1))
    y = m.outcome("y", {0, 1})
    m.respond(p, omm.mean(y), start=lambda context: context["f"], room=True)
    m.require("honest", omm.mean(y) == omm.mean(p), within=0.01)
    assert (m.build().run(data).actions["p"] == data["f"])[:10].all()
