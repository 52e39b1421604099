"""What some entries promise on streams that are made to show it, and on real data."""

import numpy as np
import pandas as pd
import pytest

from tests.catalogue import textbook
from tests.catalogue.entries import EXAMPLES, load

ROUNDS = 4000
BLOCKS = 8


@pytest.fixture(scope="module")
def change_of_expert():
    """Expert 1 is far the best, until expert 2 takes over for the last quarter."""
    best = (np.arange(ROUNDS) >= 0.75 * ROUNDS).astype(int)
    costs = 0.9 - 0.9 * np.eye(3)[best] + 0.1 * np.random.default_rng(0).random((ROUNDS, 3))
    return pd.DataFrame(costs, columns=["cost_1", "cost_2", "cost_3"])


def regrets(result, costs):
    learner_losses, rivals = textbook.experts(costs.assign(a=result.actions["a"]), 3)
    return learner_losses[:, None] - rivals


def test_explicit_windows_follow_a_change_that_external_regret_misses(change_of_expert):
    windowed = load("adaptive_regret", blocks=BLOCKS, length=ROUNDS // BLOCKS)
    plain = load("external_regret", n=3)
    with_windows, without = (
        textbook.worst_window(regrets(spec.run(change_of_expert, rule="fixed"), change_of_expert))
        for spec in (windowed, plain)
    )
    # The change costs 0.9 a round for as long as it is ignored.
    assert with_windows < 0.4 * 0.9 * ROUNDS / 4
    assert without > 0.9 * 0.9 * ROUNDS / 4


def test_the_certificate_finds_and_bounds_the_worst_window(change_of_expert):
    result = load("external_regret", n=3).run(change_of_expert)
    gaps = regrets(result, change_of_expert)

    (window,) = result.certificate.windows
    assert window.index == {"k": 2}
    assert window.excess == pytest.approx(textbook.worst_window(gaps))
    assert window.excess == pytest.approx(gaps[window.first - 1 : window.last, 1].sum())
    assert window.excess <= window.bound < 0.4 * 0.9 * ROUNDS / 4


def test_multicalibeating_gains_each_forecasters_calibration_error():
    random = np.random.default_rng(0)
    count = 100_000
    signal, coastal = random.integers(2, size=(2, count))
    y = (random.random(count) < 0.1 + 0.45 * signal + 0.35 * coastal).astype(int)
    # Both forecasters are sharp, since they reveal the signal, and neither is calibrated.
    rows = pd.DataFrame({"coastal": coastal, "bold": signal, "timid": 0.25 * signal, "y": y})
    result = load("multicalibeating").run(rows)
    rows["p"] = result.actions["p"]

    groups = {
        "everywhere": rows,
        "coastal=true": rows[rows.coastal == 1],
        "coastal=false": rows[rows.coastal == 0],
    }
    for label, group in groups.items():
        for name in ("bold", "timid"):
            their_brier = textbook.brier(group[name], group.y).mean()
            their_error = their_brier - textbook.refinement(group, name).mean()
            # The learner's score is its cells' variance, which is at most the forecaster's
            # refinement, plus its cells' squared bias, which the certificate bounds.
            cells = [
                entry
                for entry in result.certificate.results
                if entry.name == "calibrated"
                and entry.index["g"] == label
                and name in entry.index["l"]
            ]
            assert sum(cell.rounds for cell in cells) == len(group)
            bound = sum(cell.rounds * min(cell.bound, 1) ** 2 for cell in cells) / len(group)
            assert bound < their_error
            assert textbook.brier(group.p, group.y).mean() <= their_brier - their_error + bound


def worst_group_error(rows, forecast):
    groups = [rows, *(group for _, group in rows.groupby("health"))]
    groups += map(rows.query, ["limited == 1", "diseases > 15", "diseases < 5"])
    return max(textbook.miscalibration(g.saw_doctor - g[forecast], g[forecast]) for g in groups)


def test_doctor_visits_improves_on_the_model(omm_cli):
    spec = EXAMPLES / "doctor_visits.omm"
    data = EXAMPLES / "doctor_visits.csv"
    result = omm_cli("run", spec, data, "--out", "forecasts.csv")
    rows = pd.read_csv("forecasts.csv")
    # On the learner's grid the model is not charged for having more level sets.
    rows["rounded"] = (rows.model * 20).round() / 20

    before, after = (textbook.brier(rows[f], rows.saw_doctor).mean() for f in ("model", "p"))
    assert result.exit_code == 0
    assert len(rows) == 20_190
    assert f"{before:.4f}" in result.stdout
    assert f"{after:.4f}" in result.stdout
    # The figures that docs/benchmarks.md gives.
    assert (before, after) == pytest.approx((0.208, 0.202), abs=0.001)
    errors = [worst_group_error(rows, forecast) for forecast in ("model", "rounded", "p")]
    assert errors == pytest.approx([0.155, 0.130, 0.076], abs=0.001)
