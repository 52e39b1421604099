"""`check` by substitution: what it proves must be true, and what is false must get a witness."""

import random

import numpy as np
import pytest

import omm_dsl as omm
from omm_dsl.analysis.shortcuts import offsets_among
from tests.catalogue.entries import load

BRIER = """
    context f: [0, 1]
    action p: {}
    outcome y: {{0, 1}}
    {}
    require honest[b in 0..9] when bucket(p, 10) == b: mean(y) == mean(p) within {}
    require sharp: mean((p - y)^2) <= mean((f - y)^2) within {}
"""
ROUNDED = "respond p = floor(10 * mean(y) + 0.5) / 10"


@pytest.mark.parametrize(
    ("parts", "is_right"),
    [
        (("[0, 1]", "respond p = mean(y)", 0, 0), True),
        (("[0, 1]", "respond p = mean(y == 1)", 0, 0), True),
        (("[0, 1]", "respond p = clip(mean(y), 0.1, 0.9)", 0.1, 0.1), True),
        (("[0, 1]", "respond p = clip(mean(y), 0.1, 0.9)", 0.09, 0.1), False),
        (("grid(0, 1, 10)", ROUNDED, 0.05, 0.0025), True),
        (("grid(0, 1, 10)", ROUNDED, 0.04, 0.0025), False),
        (("grid(0, 1, 10)", ROUNDED, 0.05, 0.0005), False),
        (("grid(0, 1, 10)", "respond p = mean(y)", 1, 1), False),
        (("[0, 0.9]", "respond p = mean(y)", 1, 1), False),
        (("[0, 1] where p >= f / 2", "respond p = mean(y)", 1, 1), False),
        (("[0, 1] where p >= f / 2", "respond p = max(mean(y), f / 2)", 1, 1), True),
    ],
)
def test_a_response_is_proved_or_shown_wrong(parts, is_right):
    result = omm.loads(BRIER.format(*parts)).check()
    assert (result.verdict, bool(result.response_fault)) == (
        ("feasible", False) if is_right else ("undecided", True)
    )


def test_a_response_that_is_right_at_every_pure_outcome_gets_a_mixed_witness(omm_cli, tmp_path):
    text = BRIER.format("[0, 1]", "respond p = mean(y)^2", 0.01, 1)
    witness = omm.loads(text).check().witness
    chance = witness.outcome["y"]
    assert witness.value == pytest.approx(chance - chance**2 - 0.01)
    assert witness.value > 0.23
    assert witness.conflict[0]["name"] == "honest"
    (tmp_path / "wrong.omm").write_text(text)
    done = omm_cli("check", "wrong.omm")
    assert done.exit_code == 1
    assert done.stdout.startswith("The response is wrong")


@pytest.mark.parametrize("seed", range(40))
def test_a_proved_bound_is_never_under_the_truth(seed):
    pick = random.Random(seed).choice
    response = pick(["M", "M^2", "max(M, f)", "M * f", "(M + f) / 2", "abs(M - f)", "M > f"])
    loss = pick(["(p - y)^2 - (f - y)^2", "(y - p) * f", "p * y - p^2", "abs(p - y) - abs(f - y)"])
    gate = pick(["true", "p <= f", "p >= 0.5"])
    m, f = np.meshgrid(*[np.linspace(0, 1, 101)] * 2)
    names = {"M": m, "f": f, "max": np.maximum, "true": True}
    names["p"] = 1.0 * eval(response.replace("^", "**"), dict(names))
    at = [eval(loss.replace("^", "**"), names | {"y": y}) for y in (0, 1)]
    truth = max(np.where(eval(gate, names), (1 - m) * at[0] + m * at[1], -1).max(), 0)
    for within in (truth - 0.01, truth + 1e-3):
        spec = omm.loads(f"""
            context f: [0, 1]
            action p: [0, 1]
            outcome y: {{0, 1}}
            respond p = {response.replace("M", "mean(y)")}
            require r when {gate}: mean({loss}) <= {within:.6f}
        """)
        result = spec.check(steps=20_000)
        if truth > 0.01:
            assert result.verdict == "undecided" if within < truth else not result.response_fault
        assert result.amf.lower <= result.amf.upper


def test_the_nearest_point_is_as_far_as_brute_force_finds():
    grid = np.array([x for x in np.ndindex(6, 6, 6) if sum(x) == 5]) / 5
    ends = offsets_among(grid, np.array([[0.0, 1.0]] * 3), [[0, 1, 2]])
    means = np.random.default_rng(0).dirichlet(np.ones(3), 50_000)
    offsets = grid[((grid - means[:, None]) ** 2).sum(axis=2).argmin(axis=1)] - means
    assert (ends[:, 0] <= offsets.min(axis=0)).all()
    assert (offsets.max(axis=0) <= ends[:, 1]).all()
    assert abs(ends) == pytest.approx(2 / 15)


CONFIDENT = """
    action guess: 1..8
    action trust: grid(0, 1, 5)
    outcome y: 1..8
    require best[k in 1..8]: mean(y == guess) >= mean(y == k)
    require honest[k in 1..8, v in grid(0, 1, 5)] when guess == k and trust == v:
        mean(y == k) == v within {}
"""


def test_each_part_answers_the_earlier_ones():
    assert omm.loads(CONFIDENT.format(0.1)).check().verdict == "feasible"
    assert omm.loads(CONFIDENT.format(0.07)).check(steps=4000).verdict != "feasible"


def test_the_mean_is_tried_in_many_dimensions():
    text = """
        param n = 30
        context x: [-1, 1]
        action p[k in 1..n]: [0, {}]
        outcome y[k in 1..n]: [0, 1]
        require uncorrelated[k in 1..n]: mean(x * (y[k] - p[k])) == 0
    """
    assert omm.loads(text.format(1)).check().verdict == "feasible"
    assert omm.loads(text.format(0.9), n=3).check(steps=1000).verdict == "infeasible"


def test_progress_is_reported():
    shares = []
    load("variance").check(progress=shares.append)
    assert shares == sorted(shares)
    assert 0 < shares[-1] <= 1
