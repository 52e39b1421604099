"""Weight rules written in Python, and the weights and totals that a run shows."""

import math
import pickle

import numpy as np
import pytest

import omm_dsl as omm
from tests.solvers import EVERY_BACKEND

EXPERTS = """
    set K = 0..2
    action k: K
    outcome cost[j in K]: [0, 1] from "c{j}"
    loss regret[j in K]: cost[k] - cost[j]
"""
CALIBRATION = """
    set P = grid(0, 1, 4)
    action p: P
    outcome y: [0, 1]
    loss gap[v in P, s in {-1, 1}] when p == v: s * (y - p)
"""
COSTS = np.random.default_rng(0).random((60, 3))
TABLE = {f"c{j}": COSTS[:, j] for j in range(3)}


def hedge(totals, t):
    return np.exp(0.1 * totals)


def regrets(result):
    return (COSTS[np.arange(60), result.actions.k][:, None] - COSTS).cumsum(axis=0)


def test_the_papers_rule_in_one_line_secures_the_values_of_fixed():
    spec = omm.loads(CALIBRATION)
    data = {"y": np.random.default_rng(1).random(400) < 0.3}
    rate = math.sqrt(math.log(10) / (4 * 400))
    ours = spec.run(data, rule=lambda totals, t: np.exp(rate * totals), trace=True).trace
    fixed = spec.run(data, rule="fixed", trace=True).trace
    assert fixed.value.max() > 1e-4
    np.testing.assert_allclose(ours.value, fixed.value, atol=1e-9)
    np.testing.assert_allclose(ours.weights, fixed.weights, atol=1e-9)


@pytest.mark.parametrize("backend", EVERY_BACKEND)
def test_a_function_gets_the_totals_and_the_round_on_every_backend(backend):
    calls = {}

    def matching(totals, t):
        calls[t] = totals
        return np.maximum(totals, 0)

    result = omm.loads(EXPERTS).run(TABLE, rule=matching, backend=[backend])
    assert min(calls) == 1
    assert not calls[1].any()
    np.testing.assert_allclose([calls[t] for t in range(2, 61)], regrets(result)[:-1], atol=1e-12)
    certificate = result.certificate
    assert certificate.holds is None
    assert not certificate.guaranteed
    assert {entry.bound for entry in certificate.results} == {None}
    assert max(entry.mean for entry in certificate.results) == pytest.approx(
        regrets(result)[-1].max() / 60
    )
    assert "no bound is proved" in str(certificate)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ([1, -1, 1], "negative"),
        ([1, np.nan, 1], "not finite"),
        ([1, 1], "3 weights"),
        (None, "3 w"),
    ],
)
def test_bad_weights_are_refused(weights, cause):
    learner = omm.loads(EXPERTS).learner(rule=lambda totals, t: weights)
    with pytest.raises(omm.OmmError, match=cause):
        learner.act()
    assert learner.rounds == 0


def test_zero_weights_count_as_equal():
    learner = omm.loads(EXPERTS).learner(rule=lambda totals, t: 0 * totals)
    assert learner.weights() == pytest.approx({f"regret[{j}]": 1 / 3 for j in range(3)})


class Forgetful:
    name = "forgetful"

    def start(self, setting):
        return {"sums": np.zeros(len(setting.low))}

    def weights(self, state, t):
        return np.exp(state["sums"])

    def update(self, state, losses):
        state["sums"] = 0.9 * state["sums"] + losses

    def bound(self, state, t):
        return 0.5 * t


@pytest.mark.parametrize("rule", [hedge, Forgetful()], ids=["function", "object"])
def test_a_rule_comes_back_with_its_state(rule, tmp_path):
    learner = omm.loads(EXPERTS).run(TABLE, rule=rule).learner
    learner.save(tmp_path / "state")
    assert omm.Learner.load(tmp_path / "state", rule=rule).weights() == learner.weights()
    assert pickle.loads(pickle.dumps(learner)).weights() == learner.weights()
    with pytest.raises(omm.StateError, match="Pass that rule again"):
        omm.Learner.load(tmp_path / "state")


def test_a_plugin_keeps_its_own_state_and_states_its_own_bound():
    result = omm.loads(EXPERTS).run(TABLE, rule=Forgetful())
    sums = 0.9 ** np.arange(59, -1, -1) @ np.diff(regrets(result), axis=0, prepend=0)
    expected = np.exp(sums) / np.exp(sums).sum()
    assert list(result.learner.weights().values()) == pytest.approx(expected)
    certificate = result.certificate
    assert [entry.bound for entry in certificate.results] == pytest.approx([0.5] * 3)
    assert certificate.holds
    assert not certificate.guaranteed


def test_a_trace_is_the_transcript_recomputed():
    spec = omm.loads(EXPERTS)
    result = spec.run(TABLE, rule=hedge, trace=True)
    trace = result.trace
    weights = np.exp(0.1 * np.r_[np.zeros((1, 3)), regrets(result)[:-1]])
    assert list(trace.weights) == [f"regret[{j}]" for j in range(3)]
    np.testing.assert_allclose(trace.totals, regrets(result), atol=1e-12)
    np.testing.assert_allclose(trace.weights, weights / weights.sum(axis=1, keepdims=True))
    assert trace.bound.isna().all(axis=None)


def test_a_sparse_trace_changes_no_action():
    spec = omm.loads(EXPERTS)
    full = spec.run(TABLE, trace=True)
    sparse = spec.run(TABLE, trace=25)
    assert sparse.actions.equals(full.actions)
    assert full.actions.equals(spec.run(TABLE).actions)
    assert sparse.trace.totals.equals(full.trace.totals.loc[[25, 50]])
    promised = {entry.title: entry.bound * 60 for entry in full.certificate.results}
    assert full.trace.bound.loc[60].to_dict() == pytest.approx(promised)
    assert len(spec.simulate(30, trace=10).trace.value) == 3


def test_a_trace_too_large_to_hold_is_refused():
    with pytest.raises(omm.OmmError, match="trace=150"):
        omm.loads(EXPERTS).simulate(999_999_000, trace=True)


def test_an_equality_has_two_weights():
    spec = omm.loads("action p: {0, 1}\noutcome y: [0, 1]\nrequire fair: mean(y) == mean(p)")
    learner = spec.learner()
    play = learner.act()
    learner.update(play, {"y": 1 - play.action["p"]})
    weights = learner.weights()
    assert {name[-1] for name in weights} == {"+", "-"}
    assert max(weights, key=weights.get)[-1] == ("-" if play.action["p"] else "+")
