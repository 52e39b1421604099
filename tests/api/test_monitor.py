"""Watching somebody else's actions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import omm_dsl as omm
from tests.online.cases import printed

TEXT = """
    context member[k in 1..9]: bool from "m{k}"
    groups G = {everyone: true, some[k in 1..9]: member[k]}
    action p: grid(0, 1, 100)
    outcome y: [0, 1]
    require unbiased[g in G]: mean(y) == mean(p)
"""
SPEC = omm.loads(TEXT)


def stream(seed, sound, biased):
    random = np.random.default_rng(seed)
    size = sound + biased
    p = random.integers(10, 81, size) / 100
    y = random.random(size) < p + 0.1 * (np.arange(size) >= sound)
    members = {f"m{k}": random.random(size) < 0.3 for k in range(1, 10)}
    return pd.DataFrame({"p": p, "y": y.astype(int), **members})


@pytest.mark.slow
def test_a_bias_raises_the_alarm_soon_and_sound_streams_seldom_do():
    alarms = [SPEC.audit(stream(seed, 20_000, 2500)).certificate.alarm for seed in range(200)]
    waits = np.array([np.inf if alarm is None else alarm - 20_000 for alarm in alarms])
    assert (waits <= 0).mean() <= 0.05
    assert np.isfinite(waits[waits > 0]).mean() >= 0.9


def test_every_route_names_the_same_round(omm_cli):
    rows = stream(0, 500, 3000)
    alarm = SPEC.audit(rows, delay=3).certificate.alarm
    assert 500 < alarm < 3400

    live = SPEC.monitor()
    for k, row in enumerate(records := rows.to_dict("records")):
        live.record(row, id=k)
        if k >= 3:
            live.update(k - 3, records[k - 3])
        if k == 300:
            live.save("monitor")
            live = omm.Monitor.load("monitor")
            assert live.alarm is None
    assert live.alarm == alarm
    assert live.certificate().holds is False

    Path("spec.omm").write_text(TEXT)
    command = ["audit", "spec.omm", "rows.csv", "--state", "state", "--delay", "3"]
    rows[:400].to_csv("rows.csv", index=False)
    assert printed(omm_cli(*command, "--json"))["alarm"] is None
    rows.to_csv("rows.csv", index=False)
    result = omm_cli(*command)
    assert result.exit_code == 1
    assert f"{alarm:,}" in result.stdout


def test_a_table_can_be_watched_in_parts():
    rows = stream(0, 500, 3000)
    monitor = SPEC.monitor()
    monitor.watch(rows[:300])
    monitor.watch(rows[300:])
    assert monitor.alarm == SPEC.audit(rows).certificate.alarm > 500


def test_a_learners_own_batches_pass_their_audit():
    rows = stream(0, 5000, 0).drop(columns="p")
    rows["p"] = SPEC.run(rows, batch_size=100).actions.p
    certificate = SPEC.audit(rows, batch_size=100).certificate
    assert certificate.holds
    assert "in expectation in every round" in " ".join(str(certificate).split())


@pytest.mark.parametrize("has_had_an_outcome", [True, False])
def test_a_pools_noise_counts_the_plays_that_wait_on_its_other_values(has_had_an_outcome):
    spec = omm.loads(
        "action p: {0.25, 0.5, 0.75}\noutcome y: bool\n"
        "require calibrated[v in {0.25, 0.5, 0.75}] when p == v: mean(y) == mean(p) within 0.2"
    )
    monitor = spec.monitor()
    for p in (0.25, 0.5, 0.75) if has_had_an_outcome else (0.25, 0.5):
        monitor.update(monitor.record({"p": p}), {"y": True})
    for _ in range(100):
        monitor.record({"p": 0.75})
    monitor.update(monitor.record({"p": 0.25}), {"y": False})
    (pool,) = monitor.certificate().by_group["calibrated"]
    assert pool.backlog == 101


@pytest.mark.parametrize("more", ["", "require right: mean(y) <= 1"])
@pytest.mark.parametrize("delay", [0, 5])
def test_lost_plays_do_not_bias_the_bets_on_a_known_loss(more, delay, tmp_path):
    spec = omm.loads(
        f"action a: bool\noutcome y: bool\nrequire seldom: mean(a) <= 0.5\n{more}\ntrack rate: y"
    )

    def watched(actions, is_lost):
        monitor = spec.monitor()
        for t in range(len(actions) + delay):
            if t < len(actions):
                monitor.record({"a": actions[t]}, id=t)
            if t == 100:
                monitor.save(tmp_path / "state", overwrite=True)
                monitor = omm.Monitor.load(tmp_path / "state")
            if t >= delay and is_lost[t - delay]:
                monitor.abandon(t - delay)
            elif t >= delay:
                monitor.update(t - delay, {"y": True})
        certificate = monitor.certificate()
        assert not certificate.circumstances.silences
        return certificate.alarm, certificate.to_frame().bound["seldom"]

    coins = np.random.default_rng(0).random(300)
    for share, is_sound in ((0.5, True), (0.9, False)):
        actions = coins < share
        alarm, bound = watched(actions, np.zeros(300, bool))
        assert (alarm is None) == is_sound
        for is_lost in (actions, ~actions, np.arange(300) >= 50):
            assert watched(actions, is_lost) == (alarm, pytest.approx(bound))
