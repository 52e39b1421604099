"""What a summary says of caps, widths, extremes and conflicts that no single round shows."""

import numpy as np
import pytest

import omm_dsl as omm
from tests.present.test_headline import first_line, flat


@pytest.mark.parametrize(
    ("test", "words"),
    [
        ("total(take * bid) + bid <= 100", "has used 99 of its cap of 100 (99.0%)."),
        ("bid <= 100 - total(take * bid)", "has used 99 of its cap of 100 (99.0%)."),
        ("50 >= (total(take * bid) + take * bid) / 2", "has used 99 of its cap of 100 (99.0%)."),
        ("total(take * bid, day) + bid <= 10", "9 of its cap of 10 (90.0%) in its latest period."),
        ("total(take * bid) + bid <= 20 * day", "The capped `total(take * bid)` is 39."),
    ],
)
def test_the_use_of_a_cap_is_told(test, words):
    spec = omm.loads(f"""
        context bid: [0, 5]
        context day: 1..2
        action take: bool where not take or {test}
        maximize mean(take * day)
    """)
    assert words in flat(spec.run({"bid": np.full(60, 3), "day": np.repeat([1, 2], 30)}))


def test_the_width_between_two_ends_is_given_in_each_group():
    spec = omm.loads("""
        context wet: bool
        action q: grid(0, 1, 10)
        outcome y: grid(0, 1, 10)
        groups G = {always: true, rainy: wet}
        require covers[g in G]: mean(y <= q) == 0.9 within 0.05
        emit lower = 5 - q
        emit upper = 5 + 3 * q
    """)
    wet = np.arange(300) < 100
    result = spec.audit({"wet": wet, "q": np.where(wet, 0.9, 0.5), "y": np.arange(300) % 10 / 10})
    assert "width (median) 2.0000 2.0000 to 3.6000" in flat(result)
    (row,) = (line for line in result.details().splitlines() if line.startswith("rainy"))
    assert "0.1000 too high" in row
    assert row.endswith("3.6000")


@pytest.mark.parametrize(("preference", "is_poor"), [("", True), ("prefer (q - 0.4)^2", False)])
def test_a_quantile_that_keeps_to_the_ends_is_poor_play(preference, is_poor):
    spec = omm.loads(f"""
        action q: grid(0, 1, 20)
        outcome y: smooth(0, 1, 2)
        require covers: mean(y <= q) == 0.5 within 0.05
        {preference}
    """)
    result = spec.run({"y": np.random.default_rng(0).beta(2, 3, 500)})
    assert (np.isin(result.actions.q, [0, 1]).mean() > 0.9) == is_poor
    assert ("'q' was 0 or 1" in first_line(result)) == is_poor
    assert ("Every requirement is met" in flat(result)) != is_poor


def test_forecasts_of_sure_outcomes_may_be_0_and_1():
    spec = omm.loads("""
        context hint: bool
        action p: grid(0, 1, 10)
        outcome y: bool
        prefer (p - hint)^2
        require unbiased: mean(p) == mean(y) within 0.05
    """)
    hint = np.arange(200) % 2
    assert "poor" not in flat(spec.run({"hint": hint, "y": hint}))


@pytest.mark.parametrize("preference", ["maximize mean(a * x)", "prefer -a * x"])
@pytest.mark.parametrize("amount", ["a", "a * y"])
def test_requirements_that_contradict_each_other_are_not_guaranteed(preference, amount):
    spec = omm.loads(f"""
        context x: [0, 1]
        action a: bool
        outcome y: bool
        {preference}
        require low: mean({amount}) >= 0.32
        require high: mean({amount}) <= 0.28
        track seen: y
    """)
    result = spec.run({"x": np.random.default_rng(0).random(60), "y": np.ones(60)})
    assert "Guaranteed" not in flat(result)
    assert "`omm check` finds a conflict" in flat(result)
    assert ("contradict each other" in first_line(result)) == (amount == "a")
