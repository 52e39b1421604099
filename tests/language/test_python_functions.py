"""`omm.apply`, and responses that are Python functions."""

import copy
import pickle

import numpy as np
import pytest

import omm_dsl as omm

UNIT = omm.interval(0, 1)


def wave(x):
    return np.sin(6 * x)


def cheapest(means, context):
    return int(np.argmin(means["cost"] + context["toll"]))


def least_toll(context):
    return context["toll"].argmin()


def tilted():
    m = omm.Model()
    x = m.context("x", UNIT)
    p = m.action("p", omm.grid(0, 1, 10))
    y = m.outcome("y", {0, 1})
    m.require("flat", omm.mean(omm.apply(wave, x, range=(-1, 1)) * (y - p)) == 0)
    return m.build()


def choosing(oracle=cheapest):
    m = omm.Model()
    k = omm.index("k", range(4))
    toll = m.context("toll", UNIT, over=k)
    a = m.action("a", range(4))
    cost = m.outcome("cost", UNIT, over=k)
    m.respond(a, oracle, means={"cost": cost}, start=least_toll)
    m.require("no_regret", omm.mean(cost[a] + toll[a]) <= omm.mean(cost[k] + toll[k]), over=k)
    return m.build()


def test_a_function_of_finite_moves_is_tabulated_once():
    calls = []

    def edit_distance(a, y):
        calls.append((a, y))
        return sum(one != other for one, other in zip(a, y, strict=True)) / 2

    m = omm.Model()
    words = ["aa", "ab", "bb"]
    a = m.action("a", words)
    y = m.outcome("y", words)
    b = omm.index("b", words)
    loss, rival = (omm.apply(edit_distance, x, y, range=(0, 1)) for x in (a, b))
    m.require("no_regret", omm.mean(loss) <= omm.mean(rival), over=b)
    spec = m.build()
    result = spec.simulate(200, "random")
    assert len(calls) == len(set(calls)) == 9
    assert spec.check().verdict == "feasible"
    rows = result.transcript
    for entry in result.certificate.results:
        gaps = [
            edit_distance(a, y) - edit_distance(entry.index["b"], y)
            for a, y in zip(rows.a, rows.y, strict=True)
        ]
        assert entry.mean == pytest.approx(np.mean(gaps))


def test_a_function_of_the_context_and_a_finite_action_gets_plain_values():
    m = omm.Model()
    x = m.context("x", UNIT, over=omm.index("i", range(2)))
    a = m.action("a", range(2))
    m.loss("paid", omm.apply(lambda x, a: x[a], x, a, range=(0, 1)))
    assert m.build().run({"x": [[0.1, 0.9], [0.8, 0.3]]}).actions.a.tolist() == [0, 1]


def test_a_function_of_a_continuous_action_needs_a_response():
    m = omm.Model()
    p = m.action("p", UNIT)
    y = m.outcome("y", {0, 1})
    m.require("wavy", omm.mean(omm.apply(wave, p, range=(-1, 1)) * (y - p)) == 0, within=0.01)
    with pytest.raises(omm.SpecError, match=r"respond p = mean\(y\)"):
        m.build()
    m.respond(p, omm.mean(y))
    result = m.build().simulate(300)
    rows = result.transcript
    assert result.certificate.results[0].mean == pytest.approx(
        np.mean(wave(rows.p) * (rows.y - rows.p))
    )
    assert result.certificate.guaranteed
    assert m.build().check().verdict == "feasible"


@pytest.mark.parametrize(
    "function", [lambda x: 3 * x, lambda x: np.nan, lambda x: "1", lambda x: 1 / 0]
)
def test_a_value_outside_the_range_stops_the_run_by_name(function):
    def odd(x):
        return x if x < 0.5 else function(x)

    m = omm.Model()
    m.loss("l", m.action("a", {0, 1}) * omm.apply(odd, m.context("x", UNIT), range=(0, 1)))
    with pytest.raises(omm.DataError, match=r"row 2: the function odd\(0.9\)"):
        m.build().run({"x": [0.1, 0.9]})
    with pytest.raises(omm.DataError, match="the function odd"):
        m.build().simulate(50)
    m.track("bad", omm.apply(odd, m.outcome("y", {0, 1}), range=(0, 1)))
    with pytest.raises(omm.SpecError, match=r"the function odd\(1\)"):
        m.build()


def test_a_function_of_the_context_is_saved_as_a_predicate_is(tmp_path):
    spec = tilted()
    learner = spec.simulate(50).learner
    learner.act({"x": 0.2}, id="waits")
    learner.save(tmp_path / "state")
    assert omm.loads(spec.to_omm()) == spec
    expected = learner.strategy({"x": 0.7})
    twins = [omm.Learner.load(tmp_path / "state", spec), pickle.loads(pickle.dumps(learner))]
    assert all(twin.strategy({"x": 0.7}) == expected for twin in [*twins, copy.deepcopy(learner)])
    bare = omm.Learner.load(tmp_path / "state")
    assert bare.strategy({"x": 0.7, "wave": wave(0.7)}) == expected
    with pytest.raises(omm.DataError, match="no column 'wave'"):
        bare.act({"x": 0.7})


def test_an_oracle_is_sampled_by_check_and_stays_behind_in_a_state(tmp_path):
    spec = choosing()
    check = spec.check(steps=10_000)
    result = spec.simulate(300)
    assert check.verdict == "undecided"
    assert not check.response_fault
    assert result.certificate.holds
    assert result.certificate.guaranteed
    assert spec.learner().act({"toll": [1, 1, 0, 1]}).strategy.keys() >= {2}
    result.learner.save(tmp_path / "state")
    row = {"toll": [0.1, 0.2, 0.3, 0.4]}
    for twin in (
        omm.Learner.load(tmp_path / "state", spec),
        pickle.loads(pickle.dumps(result.learner)),
    ):
        assert twin.strategy(row) == result.learner.strategy(row)
    with pytest.raises(omm.OmmError, match="needs a Python function for the response of 'a'"):
        omm.Learner.load(tmp_path / "state")


@pytest.mark.parametrize(
    ("oracle", "fault"),
    [
        (lambda means, _: means["cost"].argmin(), "gave a = "),
        (lambda *_: 7, "outside the domain"),
        (lambda *_: [1, 2], "has the shape"),
        (lambda *_: None, "outside the domain"),
        (lambda *_: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_check_finds_a_wrong_oracle(oracle, fault):
    assert fault in choosing(oracle).check(steps=10_000).response_fault


def test_streams_keep_their_functions():
    data = {"x": [0.1, 0.5, 0.9, 0.3], "y": [0, 1, 1, 0], "shop": ["a", "b", "a", "b"]}
    assert tilted().run_by(data, "shop").holds
