"""Drift, and how often bounds fail: python benchmarks/quality.py [RUNS]"""

import sys
from pathlib import Path

import numpy as np
from contests import columns
from measuring import print_table

import omm_dsl as omm

EXAMPLES = Path(__file__).parents[1] / "examples"


def drift(seed, is_ready_made, quiet=190_000, wrong=10_000):
    """The bias on a group, of the learner and of a forecaster who has just gone wrong on it."""
    random = np.random.default_rng(seed)
    rounds = quiet + wrong
    members = random.random((rounds, 12)) < [1, *[0.3] * 11]
    odds = random.normal(0, 1, rounds)
    struck = members[:, 1] & (np.arange(rounds) >= quiet)
    forecast = 1 / (1 + np.exp(-odds))
    y = 1.0 * (random.random(rounds) < 1 / (1 + np.exp(-odds - 1.5 * struck)))
    spec = omm.loads("""
        set P = grid(0, 1, 10)
        context member[k in 1..12]: bool
        context f: [0, 1]
        action p: P
        outcome y: {0, 1}
        groups G = {is_in[k in 1..12]: member[k]}
        require calibrated[g in G, v in P] when p == v: mean(y) == mean(p) within 0.05
        require sharp[g in G]: mean((p - y)^2) <= mean((f - y)^2) within 0.0025
    """)
    if is_ready_made:
        spec = omm.problems.recalibration("y", "f", groups=[f"member_{k}" for k in range(2, 13)])
    p = spec.run({**columns("member", members), "f": forecast, "y": y}).actions["p"].to_numpy()
    return abs(np.mean((y - p)[struck])), abs(np.mean((y - forecast)[struck]))


def failures(name, runs, rounds=1000):
    spec = omm.load(EXAMPLES / f"{name}.omm")
    certificates = [spec.simulate(rounds, seed=seed).certificate for seed in range(runs)]
    failed = sum(not certificate.holds for certificate in certificates)
    used = max(certificate.results[0].used for certificate in certificates)
    return f"`{name}`", f"{failed} of {runs}", f"{used:.2f}"


if __name__ == "__main__":
    for name, is_ready_made in (("With no estimate", False), ("With `recalibration`", True)):
        ours, theirs = np.array([drift(seed, is_ready_made) for seed in range(5)]).T
        print(f"{name}, the bias after drift is {ours.min():.3f} to {ours.max():.3f}", end="; ")
        print(f"the forecaster's is {theirs.min():.3f} to {theirs.max():.3f}\n")
    runs = int(sys.argv[1]) if sys.argv[1:] else 500
    names = ("external_regret", "internal_regret", "calibration", "adaptive_intervals")
    names += ("recall", "lending")
    header = ("Spec", "Runs with a broken bound", "Largest share of a bound used")
    print_table(header, (failures(name, runs) for name in names))
