"""What `where` leaves of the joint actions, and the ranges that a simplex allows."""

import math

import numpy as np
import pytest

import omm_dsl as omm


def test_the_limit_counts_what_where_leaves():
    spec = omm.loads("""
        action on[i in 1..60]: bool where sum(on) == 2
        loss l: 0 * on[1] - on[7] - on[60]
    """)
    assert len(spec.compiled.form.actions.joint) == math.comb(60, 2)
    learner = spec.learner()
    play = learner.act()
    assert [name for name, is_on in play.action.items() if is_on] == ["on_7", "on_60"]
    copied = learner.adopt(spec)
    copied.update(play, {})
    assert copied.certificate().results[0].mean == -2
    with pytest.raises(omm.SpecError, match="joint values"):
        omm.loads("action on[i in 1..60]: bool where sum(on) == 30\nloss l: on[1]")


@pytest.mark.parametrize(
    ("loss", "ends", "by_hand"),
    [
        ("sum(w[k]^2 for k in K)", (0, 1), lambda w: (w**2).sum(axis=1)),
        ("norm(w)", (0, 1), lambda w: np.linalg.norm(w, axis=1)),
        ("(sum(k * w[k] for k in K))^2", (1, 16), lambda w: (w @ [1, 2, 3, 4]) ** 2),
        ("-log(w[1] + 2 * w[2] + w[3] + w[4])", (-math.log(2), 0), lambda w: -np.log1p(w[:, 1])),
        ("exp(w[1] + w[2])", (1, math.e), lambda w: np.exp(w[:, :2].sum(axis=1))),
        ("-sum(sqrt(w[k]) for k in K)", (-4, -1), lambda w: -np.sqrt(w).sum(axis=1)),
    ],
)
def test_ranges_use_that_a_simplex_sums_to_one(loss, ends, by_hand):
    form = omm.loads(f"set K = 1..4\naction w: simplex(K)\nloss l: {loss}").compiled.form
    assert (form.line_low[0], form.line_high[0]) == pytest.approx(ends)
    values = by_hand(np.random.default_rng(0).dirichlet([0.3] * 4, 5000))
    assert ends[0] - 1e-12 <= values.min()
    assert values.max() <= ends[1] + 1e-12


def test_regret_as_losses_is_played_in_proportion_to_the_weights():
    spec = omm.loads("""
        action a: 1..30
        outcome c[i in 1..30]: [0, 1]
        loss r[i in 1..30]: c[a] - c[i]
    """)
    result = spec.run({"c": np.random.default_rng(0).random((200, 30))})
    weights = result.learner.weights()
    strategy = result.learner.strategy()
    assert strategy == pytest.approx({i: weights[f"r[{i}]"] for i in range(1, 31)})
    assert result.certificate.guaranteed
    assert not result.certificate.passed_over
