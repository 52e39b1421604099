"""Every entry against the `worst` adversary, judged by its textbook quantities.

One limit serves both sides: the learner must end under it, and a player that never learns over it.
"""

import numpy as np
import pytest

import omm_dsl as omm
from tests.catalogue import textbook
from tests.catalogue.entries import NAMES, load

# Rounds, and the limit. Calibration error adds up many cells, so it falls more slowly than regret.
TRIALS = {
    "external_regret": (2000, 0.1),
    "internal_regret": (2000, 0.1),
    "adaptive_regret": (2000, 0.1),
    "sleeping_experts": (2000, 0.1),
    "subsequence_regret": (2000, 0.1),
    "judges": (2000, 0.05),
    "calibration": (2000, 0.1),
    "multicalibration": (2500, 0.15),
    "doctor_visits": (2500, 0.15),
    "variance": (6000, 0.2),
    "third_moment": (6000, 0.2),
    "intervals": (1500, 0.05),
    "two_ended_intervals": (1500, 0.05),
    "calibeating": (2000, 0.1),
    "multicalibeating": (2000, 0.1),
    "calibration_and_regret": (2500, 0.15),
    "calibration_and_log_loss": (2500, 0.15),
    "approachability": (1000, 0.02),
    "order_of_play": (1000, 0.02),
    "zero_sum": (3000, 0.1),
    "regression": (2000, 0.25),
    "omniprediction": (2000, 0.03),
    "smooth_calibration": (1000, 0.08),
    "decision_maker": (1000, 0.08),
    # Its start has room, which the adversary uses up first.
    "class_calibration": (2500, 0.12),
    "swap_regret": (2000, 0.1),
    "ball_regret": (400, 0.3),
    "round_target": (1000, 0.05),
    "swap_multicalibration": (5000, 0.1),
}
# tests/engine/estimates/test_problems.py tries these, and fools their estimates too.
ESTIMATED = {"recalibration", "adaptive_intervals", "combination", "prediction_sets"}
# tests/engine/objectives/test_guarantee.py tries these.
ESTIMATED |= {"pacing", "lending", "recall", "parity", "routing", "switching"}
# tests/convex/test_objectives.py tries this.
ESTIMATED |= {"nash_welfare"}
CURVED = {"regression", "ball_regret"}
CENTRES = {"approachability": [1 / 3] * 3, "order_of_play": [1 / 3] * 3, "regression": [0, 0]}
CENTRES["ball_regret"] = [0, 0, 0]


class NeverLearns:
    """Plays the centre of the action set, which for a finite one is the uniform lottery."""

    name = "never learns"

    def __init__(self, centre):
        self.centre = centre

    def declines(self, game):
        return None

    def solve(self, game):
        return np.array(self.centre, float) if self.centre else game.allowed / game.allowed.sum()


def test_every_entry_is_tried():
    assert TRIALS.keys() | ESTIMATED == set(NAMES)


@pytest.mark.parametrize("rule", ["anytime", "fixed"])
@pytest.mark.parametrize("name", TRIALS)
def test_the_learner_ends_under_the_limit(name, rule):
    rounds, limit = TRIALS[name]
    result = load(name).simulate(rounds, "worst", rule=rule)

    quantities = getattr(textbook, name)(result.transcript)
    assert max(quantities.values()) <= limit, quantities
    certificate = result.certificate
    assert certificate.holds
    assert certificate.guaranteed
    assert certificate.unmet_rounds == 0
    if name not in CURVED:
        assert certificate.backend == "kernel"
        assert certificate.passed_over.get("kernel", 0) <= 0.01 * rounds


@pytest.mark.slow
@pytest.mark.parametrize("name", TRIALS)
def test_a_player_that_never_learns_ends_over_it(name):
    rounds, limit = TRIALS[name]
    if "respond" in load(name).to_omm():
        # A backend sees only the points that responses found. With equal weights none is needed.
        spec = omm.loads(load(name).to_omm().replace("start mixed(chance[k])", "start 1 / 3"))
        result = spec.simulate(rounds, "worst", rule=lambda totals, t: totals * 0)
    else:
        result = load(name).simulate(rounds, "worst", backend=[NeverLearns(CENTRES.get(name))])

    quantities = getattr(textbook, name)(result.transcript)
    assert min(quantities.values()) > limit, quantities
    assert not result.certificate.holds
