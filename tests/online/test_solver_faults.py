"""A solver that fails in mid-run is passed over and counted."""

import numpy as np
import pytest

import omm_dsl as omm
from omm_dsl.engine.backends.prepared import Optimum
from tests.online.cases import SHOPS, Flaky, play_through, sales


def crash(game):
    raise RuntimeError("out of order")


def time_out(game):
    raise TimeoutError("too slow")


FAULTS = {
    "raises": crash,
    "times out": time_out,
    "nothing": lambda game: None,
    "text": lambda game: "optimal",
    "NaN": lambda game: np.full(5, np.nan),
    "infinite": lambda game: np.full(5, np.inf),
    "too short": lambda game: np.ones(2),
    "negative": lambda game: -np.ones(5),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("chain", [lambda first: first, lambda first: [first, "kernel"]])
def test_the_next_backend_takes_over(fault, chain):
    spec = omm.loads(SHOPS)
    frame = sales(40)
    result = spec.run(frame, backend=chain(Flaky({20, 21, 30}, FAULTS[fault])))
    assert result.actions.equals(spec.run(frame, backend=Flaky()).actions)
    assert result.certificate.passed_over == {"flaky": 3}
    assert result.certificate.guaranteed
    assert "passed over in 3 rounds" in str(result)


def test_a_valid_strategy_is_passed_over_just_when_it_would_break_the_guarantee():
    risks = []

    def worst_action(game):
        risks.append(game.payoffs().max())
        return np.eye(5)[game.payoffs().max(axis=1).argmax()]

    backend = Flaky(range(61), worst_action)
    certificate = omm.loads(SHOPS).run(sales(60), rule="fixed", backend=backend).certificate
    assert certificate.passed_over == {"flaky": sum(risk > 1e-9 for risk in risks)}
    assert certificate.guaranteed


def test_with_none_left_the_round_can_be_tried_again():
    spec = omm.loads(SHOPS)
    frame = sales(30)
    learner = spec.learner(backend=[Flaky({11}, crash)])
    actions = play_through(learner, frame[:10])
    with pytest.raises(omm.SolverError, match="round 11.*flaky: out of order"):
        learner.act(frame.iloc[10])
    assert learner.rounds == 10
    assert learner.pending == []
    actions += play_through(learner, frame[10:])
    assert actions == spec.run(frame, backend=Flaky()).actions.to_dict("records")


def test_a_strategy_is_played_unverified_if_no_backend_can_prove_the_value(monkeypatch):
    monkeypatch.setattr(Optimum, "is_accurate", False)
    spec = omm.loads("action x: [-1, 1]\noutcome y: [0, 1]\nloss cost: (x - y)^2 - y^2")
    result = spec.run({"y": [0.0, 1.0]})
    # Against y = 0 the loss is x^2, so the minimax action is 0.
    assert result.actions.x.tolist() == pytest.approx([0, 0], abs=1e-3)
    assert not result.certificate.guaranteed
    assert "In 2 rounds no backend gave a strategy that was good enough" in " ".join(
        result.certificate.notes
    )


def test_with_none_left_a_run_saves_its_good_rounds_and_can_be_resumed(tmp_path):
    spec = omm.loads(SHOPS)
    frame = sales(30)
    state = tmp_path / "state"
    with pytest.raises(omm.SolverError, match="The state is saved as of round 10"):
        spec.run(frame, backend=[Flaky({11}, crash)], state=state)
    resumed = spec.run(frame, backend=Flaky(), state=state)
    assert resumed.actions.equals(spec.run(frame, backend=Flaky()).actions)
