"""A change of units or of origin changes no verdict, and scales every value."""

import numpy as np
import pytest

import omm_dsl as omm
from omm_dsl.analysis import amf

UNITS = ["1e-8", "1e-3", "1", "3000", "1e8"]


def loads(text):
    return omm.loads(text.replace(";", "\n"))


def assert_brackets(bracket, value, size, width=1e-4):
    assert bracket.lower - 1e-6 * size <= value <= bracket.upper + 1e-6 * size
    assert bracket.upper - bracket.lower <= width * size


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize(
    ("text", "value", "degree"),
    [
        ("action p: [0, U];require r: mean((p - 0.3 * U)^2) <= 0.01 * U^2", -0.01, 2),
        ("action p: [100 * U, 101 * U];loss r: (p - 100.3 * U)^2", 0, 2),
        ("action p: [0, U];outcome y: [0, U];loss r: (p - y)^2 - (0.3 * U - y)^2", 0, 2),
        ("action p: [0, U];loss r: abs(p - 0.3 * U) + max(p, U / 2)", 0.5, 1),
        ("action p: [U / 10, U];loss r: p / U - 0.5 * log(p) + 0.5 * log(U / 2)", 0.5, 0),
        ("action p: [U / 10, U];loss r: p + U^2 / 4 / p", 1, 1),
        ("action p: [0, U];loss r: p / U - sqrt(p) / sqrt(U)", -0.25, 0),
        ("action w[k in 1..2]: [-U, U] where norm(w) <= U;loss r: 3 * w[1] + 4 * w[2]", -5, 1),
        (
            "action a: {0, 1};outcome y: [0, U] where y <= U / 5;require r: mean(y) <= U / 2",
            -0.3,
            1,
        ),
        ("action p: [0, U];outcome y: [0, U];loss r: (p - y)^2", 0.25, 2),
    ],
)
def test_values_follow_the_unit(text, value, degree, unit):
    checked = loads(f"param U = {unit};{text}").check()
    size = float(unit) ** degree
    assert_brackets(checked.amf, value * size, size)
    assert_brackets(checked.lmf, value * size, size)
    assert checked.verdict in (None, "feasible")


@pytest.mark.parametrize("unit", UNITS)
def test_a_where_binds_in_any_unit(unit):
    text = "context x: [0, U];action p: [0, U] where p >= x;require r: mean(p) <= U / 2"
    checked = loads(f"param U = {unit};{text}").check(steps=3000)
    assert checked.verdict == "infeasible"
    assert checked.amf.lower == pytest.approx(float(unit) / 2, rel=1e-5, abs=0)


@pytest.mark.parametrize("backend", ["clarabel", "scs", "ecos"])
@pytest.mark.parametrize(("unit", "start"), [(1e-8, 0), (1e4, 0), (1e8, 0), (1, 300)])
def test_play_follows_the_unit(unit, start, backend):
    pytest.importorskip(backend)
    spec = loads(
        f"param U = {unit};param L = {start};action p: [L, L + U];outcome y: [L, L + U];"
        "loss r: (p - y)^2 - (L + 0.3 * U - y)^2"
    )
    result = spec.run({"y": start + unit * np.linspace(0, 1, 20)}, backend=backend)
    assert (result.actions["p"].to_numpy() - start) / unit == pytest.approx(0.3, abs=1e-4)
    assert result.certificate.holds
    assert result.certificate.guaranteed


@pytest.mark.parametrize("cap", [0, 0.5, 5e5])
def test_a_wide_action_keeps_to_a_narrow_where(cap):
    spec = loads("context cap: [0, 1e6];action p: [0, 1e6] where p <= cap;loss r: -p")
    assert spec.run({"cap": [cap]}).actions["p"][0] == pytest.approx(cap, abs=0.1)


@pytest.mark.parametrize(
    "text",
    [
        "outcome c: [0, 1e7];require budget: mean(a * c) <= 1e7;"
        "require high: mean(a) >= 0.9;require low: mean(a) <= 0.1",
        "outcome c: [0, 1e7];require budget: mean(a * c) <= 0.99e7;"
        "require high: mean(a) >= 0.9;require low: mean(a) <= 0.1",
        "context x: [0, 1e7];require r: mean(1 - a * x) <= 0",
    ],
)
def test_large_units_hide_no_conflict(text):
    assert loads(f"action a: {{0, 1}};{text}").check(steps=3000).verdict == "infeasible"


@pytest.mark.parametrize("start", [0, 1000, -2000, 10**9])
def test_powers_keep_their_digits_far_from_zero(start):
    text = f"param L = {start};action a: {{0, 1}};outcome y: [L, L + 1];"
    bump = "(y - L)^2 * (y - L - 1)^2"
    assert loads(f"{text}require r: mean({bump}) <= 0.07").check().verdict == "feasible"
    assert loads(f"{text}require r: mean({bump}) <= 0.0624").check().verdict == "infeasible"
    spec = loads(f"{text}loss r: (y - L)^3 * (L + 1 - y)^3 + abs(y - L - 0.5) / 100")
    u = np.linspace(0, 1, 100_001)
    by_hand = (u * (1 - u)) ** 3 + abs(u - 0.5) / 100
    assert_brackets(spec.check().amf, by_hand.max(), 1)
    entry = spec.run({"y": start + u[::25_000]}).certificate.results[0]
    assert entry.mean == pytest.approx(by_hand[::25_000].mean(), abs=1e-12)
    entry = spec.simulate(5).certificate.results[0]
    assert entry.mean == pytest.approx(by_hand.max(), abs=1e-6)


def test_a_difference_that_rounding_would_swamp_is_refused():
    with pytest.raises(omm.OmmError, match="small difference of terms as large as 2e\\+18"):
        loads("action p: [1e9, 1e9 + 1];loss r: (p - 1e9)^2").check()


def test_ends_that_cross_prove_nothing(monkeypatch):
    form = loads("action a: {0, 1};outcome y: [0, 1];require r: mean(y) <= 0.5").compiled.form
    monkeypatch.setattr(amf, "PROVERS", [lambda _: -0.25, amf.by_extreme_outcomes])
    assert amf.Analysis(form, {}).verdict == "undecided"


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("action p: [0, U];loss r: -(p / U)^2", "not convex"),
        ("action a: bool;outcome y: [0, U];loss r: y^2 * (y <= U / 2)", "jumps"),
    ],
)
def test_a_small_coefficient_hides_no_fault(text, cause, unit):
    with pytest.raises(omm.OmmError, match=cause):
        loads(f"param U = {unit};{text}").check()


@pytest.mark.parametrize("unit", UNITS)
def test_an_outcome_is_held_to_its_where_in_any_unit(unit):
    spec = loads(
        f"param U = {unit};action a: {{0, 1}};outcome y[k in 1..2]: [0, U] where norm(y) <= U;"
        "loss r: (2 * a - 1) * y[1] + y[2]"
    )
    assert spec.simulate(20).certificate.holds
    with pytest.raises(omm.OmmError, match="breaks its `where`"):
        spec.run({"y_1": [0.72 * float(unit)], "y_2": [0.72 * float(unit)]})


@pytest.mark.parametrize("unit", ["1e-6", "1", "1e9"])
@pytest.mark.parametrize("share", ["1e-7", "1e-10"])
@pytest.mark.parametrize(
    "text",
    [
        "action p: [0, U];FAIR;require more: mean(p) >= mean(y) + D",
        "action p: [0, U] where p <= U;FAIR;require more: mean(p) >= mean(y) + D",
        "action p: [0, U - D];FAIR",
        "action p: [0, U];FAIR;require more: mean(p) >= mean(y) + D;respond p = mean(y)",
        "action p: [0, U - D];FAIR;respond p = mean(y)",
    ],
)
def test_a_conflict_that_is_small_beside_its_domain_is_never_feasible(text, share, unit):
    text = text.replace("FAIR", "outcome y: [0, U];require fair: mean(p) == mean(y)")
    spec = f"param U = {unit};param D = U * {{}};{text}"
    assert loads(spec.format(share)).check(steps=10_000).verdict != "feasible"
    checked = loads(spec.format(0)).check(steps=10_000)
    assert checked.verdict == "feasible"
    assert checked.amf.lower <= 0


@pytest.mark.parametrize("unit", ["1e-6", "1", "1e9"])
def test_a_search_does_not_stop_short_of_a_small_conflict(unit):
    checked = loads(
        f"param U = {unit};set P = grid(0, U, 4);action p: P;outcome y: [0, U];"
        "require r[v in P] when p == v: mean(p) == mean(y) within U / 8 - U * 1e-7"
    ).check()
    assert checked.verdict == "infeasible"
