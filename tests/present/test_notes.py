"""The notes of a certificate, which `present/` words from the facts of the rule and the run."""

import numpy as np

import omm_dsl as omm

COIN = "action p: grid(0, 1, 4)\noutcome y: {0, 1}\nrequire fair: mean(p) == mean(y)\n"


def test_late_plays_and_a_passed_horizon_void_the_guarantee_of_fixed():
    learner = omm.loads(COIN).learner(rule="fixed", horizon=3)
    for play in [learner.act() for _ in range(6)]:
        learner.update(play, {"y": 1})
    certificate = learner.certificate()
    late, horizon = certificate.notes
    assert late.startswith("5 actions came before earlier outcomes were known")
    assert "Use the rule 'anytime'" in late
    assert horizon == "The rule 'fixed' was set for 3 rounds only."
    assert not certificate.guaranteed


def test_a_batch_column_out_of_order_is_only_a_remark():
    rows = {"y": np.ones(20), "week": np.arange(20) // 5 % 3}
    certificate = omm.loads(COIN).run(rows, batch="week").certificate
    assert certificate.notes == [
        "The batch column 'week' returns to 0 after 2. Only neighbouring rows share a batch, so "
        "sort the rows by it."
    ]
    assert certificate.guaranteed


def test_an_objective_that_was_changed_says_how_many_rounds_it_has():
    learner = omm.loads(COIN + "maximize mean(p * y)").run({"y": np.ones(10)}).learner
    learner.adopt(omm.loads(COIN + "minimize mean(p)"))
    for _ in range(4):
        learner.update(learner.act(), {"y": 1})
    certificate = learner.certificate()
    assert certificate.rounds == 14
    assert "The objective's mean is over 4 rounds, since it was stated." in certificate.notes


def test_an_audit_that_loses_only_some_actions_plays_warns_of_a_false_alarm():
    monitor = omm.loads("""
        action grant: bool
        outcome defaults: bool seen when grant
        require prudent: mean(grant and defaults) <= 0.1
    """).monitor()
    play = monitor.record({"grant": True})
    assert "alarm may be false" not in " ".join(monitor.certificate().notes)
    monitor.abandon(play)
    assert "alarm may be false" in " ".join(monitor.certificate().notes)
