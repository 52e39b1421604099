"""Which functions of means compile, and that each means what it says."""

import math

import numpy as np
import pytest

import omm_dsl as omm
from tests.convex.specs import SWAP, TARGET, table

HEAD = "action a: grid(0, 1, 2)\noutcome y[i in 1..2]: [0, 1]\nlet m[i in 1..2] = mean(a - y[i])\n"


@pytest.mark.parametrize(
    ("statement", "words", "underlined"),
    [
        (
            "require r: abs(m[1]) >= 0.1",
            "convex in the means, but is to be made large",
            "abs(m[1])",
        ),
        ("require r: min(m) <= 0", "concave in the means, but is to be made small", "min(m)"),
        ("require r: m[1] - 2 * max(m) <= 0", "is to be made large", "max(m)"),
        ("require r: norm(m) == 0", "stands under `==`", "norm(m)"),
        ("require r: 0.1 <= norm(m) <= 1", "is to be made large", "norm(m)"),
        ("require r: max(norm(m), 0) <= 1", "inside another function", "norm(m)"),
        ("require r: max(min(m), m[1]) <= 1", "inside another function", "min(m)"),
        ("require r: abs(m[1] * m[2]) <= 1", "not known to be convex", "m[1] * m[2]"),
        ("require r: m[1]^2 <= 1", "only an objective", "m[1]^2"),
        ("require r: max(m[1], a * 2) <= 1", "outside any `mean`", "a * 2"),
        ("track r: norm(m) <= 1", "Track the function itself", "norm(m)"),
        ("maximize norm(m)", "`minimize` takes a convex function", "norm(m)"),
        ("minimize log(mean(a))", "concave in the means", "log(mean(a))"),
        ("minimize m[1]^3", "not convex where its mean is negative", "m[1]^3"),
        ("maximize log(mean(-a))", "never positive", "log(mean(-a))"),
        ("maximize log(min(m))", "inside another function", "min(m)"),
        ("minimize exp(m[1])", "not known to be convex", "exp(m[1])"),
        ("minimize mean(a)^-40", "slope of this", "mean(a)^-40"),
    ],
)
def test_what_is_not_convex_is_refused_at_the_part_at_fault(statement, words, underlined):
    with pytest.raises(omm.SpecError) as caught:
        omm.loads(HEAD + statement)
    lines = str(caught.value).split("\n")
    marks = next(k for k, line in enumerate(lines) if line.strip().startswith("^"))
    assert words in str(caught.value)
    assert lines[marks - 1][lines[marks].index("^") : len(lines[marks])] == underlined


def test_a_curved_loss_may_stand_in_a_max_but_not_in_a_norm():
    head = "action p: [0, 1]\noutcome y: {0, 1}\n"
    omm.loads(head + "require r: max(mean(p^2 - y), mean(y - p)) <= 0.5")
    with pytest.raises(omm.SpecError, match="convex"):
        omm.loads(head + "require r: abs(mean(p^2 - y)) <= 0.5")


def test_too_many_points_are_refused():
    with pytest.raises(omm.SpecError, match="20,000,000 numbers"):
        omm.loads(f"""{HEAD}context shop: text
groups G = {{each shop max 90000}}
require r[g in G]: norm(mean(k * a) for k in 1..300) <= 1""")


def test_an_unbounded_argument_is_refused():
    with pytest.raises(omm.SpecError, match="not bounded"):
        omm.loads("context x: real\n" + HEAD + "require r: abs(mean(x * a)) <= 1")


def test_an_argument_may_not_read_what_is_unseen_or_only_observed():
    head = "action a: 1..2\noutcome y[k in 1..2]: [0, 1] seen when a == k\nobserve z: [0, 1]\n"
    omm.loads(head + "require r: max(mean((a == k) * y[k]) for k in 1..2) <= 0.5")
    with pytest.raises(omm.SpecError, match="not seen"):
        omm.loads(head + "require r: max(mean(y[k]) for k in 1..2) <= 0.5")
    with pytest.raises(omm.SpecError, match="only observed"):
        omm.loads(head + "require r: abs(mean(z)) <= 0.5")


@pytest.mark.parametrize(
    ("requirement", "left", "right"),
    [
        ("norm(m) <= 0.8", np.linalg.norm, lambda m: 0.8),
        ("norm(m[1], 2 * m[2]) <= 2", lambda m: np.hypot(m[0], 2 * m[1]), lambda m: 2),
        ("norm(m, 1) / 2 <= 0.5", lambda m: abs(m).sum() / 2, lambda m: 0.5),
        ("norm(m, inf) <= 0.5", lambda m: abs(m).max(), lambda m: 0.5),
        ("min(m) >= -0.5 within 0.1", np.min, lambda m: -0.5),
        ("abs(m[1]) <= 1 + min(m[2], 0)", lambda m: abs(m[0]), lambda m: 1 + min(m[1], 0)),
        (
            "1 - abs(m[2]) >= m[1] + 3 * max(m)",
            lambda m: 1 - abs(m[1]),
            lambda m: m[0] + 3 * m.max(),
        ),
        (
            "max(2 * abs(m[1]) - 1, m[2]) <= 0.5",
            lambda m: max(2 * abs(m[0]) - 1, m[1]),
            lambda m: 0.5,
        ),
    ],
)
def test_the_certificate_has_each_side_as_it_is_written(requirement, left, right):
    rows = table("y", np.random.default_rng(0).random((200, 2)) * [1, 0.4])
    result = omm.loads(f"{HEAD}require r: {requirement}").run(rows)
    means = np.asarray(result.actions["a"]).mean() - rows.to_numpy().mean(axis=0)

    (entry,) = result.certificate.results
    assert (entry.left, entry.right) == pytest.approx((left(means), right(means)))
    assert entry.mean == pytest.approx(left(means) - right(means))
    assert entry.holds


def test_a_false_test_hides_a_blank():
    spec = omm.loads(
        f"context x: [0, 1] optional\n{HEAD}require r: abs(mean(present(x) * x - a)) <= 0"
    )
    result = spec.run({"x": [0.5, None, 1.0, None], "y_1": [0] * 4, "y_2": [0] * 4})
    wanted = abs(0.375 - np.mean(result.actions["a"]))
    assert result.certificate.results[0].mean == pytest.approx(wanted)


@pytest.mark.parametrize("is_array", [True, False])
@pytest.mark.parametrize("order", [None, 1, math.inf])
def test_the_builder_takes_a_norm_of_means(is_array, order):
    m = omm.Model()
    i = omm.index("i", range(1, 3))
    a = m.action("a", {-1, 1}, over=i)
    y = m.outcome("y", omm.interval(-1, 1), over=i)
    if is_array:
        m.require("near", omm.norm(omm.mean(a - y), order) <= 0.1)
    else:
        m.require("near", omm.norm(omm.mean(a[i] - y[i]), order, over=i) <= 0.1)
    result = m.build().run({"y_1": [0.3] * 5, "y_2": [-0.8] * 5})
    means = [np.mean(result.actions["a_1"]) - 0.3, np.mean(result.actions["a_2"]) + 0.8]
    assert result.certificate.results[0].left == pytest.approx(np.linalg.norm(means, order))


def test_the_range_of_a_loss_is_that_of_its_function_and_not_of_its_terms():
    (swap,) = omm.loads(SWAP).check().statements
    (near,) = omm.loads(TARGET).check().statements
    assert swap.coordinates == 1
    assert swap.low == -1
    assert swap.high == 1
    assert near.high == pytest.approx(math.sqrt(8) - 0.1)
