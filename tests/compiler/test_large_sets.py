"""The shortcuts for large sets of actions give the losses that are written."""

import numpy as np
import pytest

import omm_dsl as omm
from omm_dsl.compiler.lowering import parts

GRID = "set P = grid(0, 1, 8)\ncontext f: [0, 1]\naction p: P\noutcome y: [0, 1]\n"
CLASSES = "set K = 1..5\ncontext f: [0, 1]\naction p: K\noutcome y: K\n"
CASES = [
    (GRID, "(p - y)^2 - (f - y)^2", lambda p, y, f: (p - y) ** 2 - (f - y) ** 2),
    (GRID, "y * (p > 0.5) / (1 + p)", lambda p, y, f: y * (p > 0.5) / (1 + p)),
    (GRID, "p * y if f > 0.5 else 1 - p", lambda p, y, f: np.where(f > 0.5, p * y, 1 - p)),
    (GRID, "abs(p - y) - p * f", lambda p, y, f: abs(p - y) - p * f),
    (CLASSES, "(y == 2) - (y == p)", lambda p, y, f: 1 * (y == 2) - (y == p)),
    (CLASSES, "3 * (p != y) - y", lambda p, y, f: 3 * (p != y) - y),
    (CLASSES, "(2 != p) - (y == 2)", lambda p, y, f: 1 * (p != 2) - (y == 2)),
]


@pytest.mark.parametrize("gate", ["", "when p == 1"])
@pytest.mark.parametrize(("declared", "loss", "by_hand"), CASES, ids=[case[1] for case in CASES])
def test_a_shortcut_changes_neither_a_loss_nor_its_range(
    declared, loss, by_hand, gate, monkeypatch
):
    text = f"{declared}loss l {gate}: {loss}\nloss pull: -3 * p * (f > 0.3)"
    plain = omm.loads(text).compiled.form
    monkeypatch.setattr(parts, "ACTIONS_FOR_A_MATCH", 2)
    monkeypatch.setattr(parts, "ACTIONS_FOR_A_TEMPLATE", 1)
    spec = omm.loads(text)
    random = np.random.default_rng(0)
    assert spec.compiled.form.line_low == pytest.approx(plain.line_low)
    assert spec.compiled.form.line_high == pytest.approx(plain.line_high)
    f = random.random(300)
    y = random.random(300) if declared is GRID else random.integers(1, 6, 300)
    result = spec.run({"f": f, "y": y})
    p = result.actions["p"].to_numpy()
    counts = p == 1 if gate else np.ones(300, bool)
    totals = {
        entry.name: entry.mean * entry.rounds
        for entry in result.certificate.results
        if entry.rounds
    }
    assert totals.get("l", 0) == pytest.approx(by_hand(p, y, f)[counts].sum())
