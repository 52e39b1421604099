"""Real data, with every figure recomputed from the output file."""

import json

import numpy as np
import pandas as pd
import pytest

import omm_dsl as omm
from tests.solvers import installed


@pytest.fixture
def run(shared, omm_cli):
    def play(spec, data, *options):
        spec = shared / "specs" / f"{spec}.omm" if isinstance(spec, str) else spec
        done = omm_cli(
            "run", spec, shared / "data" / f"{data}.csv", "--out", "out.csv", "--json", *options
        )
        summary = json.loads(done.stdout)
        assert done.exit_code == 0 and summary["holds"] and summary["guaranteed"]
        return pd.read_csv("out.csv"), summary

    return play


def worst_calibration(p, y, groups):
    return max((y - p)[own].groupby(p[own]).sum().abs().sum() / own.sum() for own in groups)


def each(column):
    return [column == value for value in column.unique()]


def income_groups(rows):
    status = [rows.marital_status == s for s in ("Married-civ-spouse", "Never-married", "Divorced")]
    return [rows.age > 0, *each(rows.sex), *each(rows.race), *status, rows.age < 30, rows.age >= 60]


@pytest.mark.parametrize("backend", ["auto", "ecos", pytest.param("scs", marks=pytest.mark.slow)])
def test_rain_beats_every_forecaster(run, backend):
    if not installed(backend):
        pytest.skip("no ECOS wheel here")
    rows, summary = run("rain", "rain_airports", "--backend", backend)
    seasons = each(pd.to_datetime(rows.date).dt.month % 12 // 3)
    assert summary["backend"] == backend.replace("auto", "kernel")
    assert ((rows.p - rows.rain) ** 2).mean() < 0.1115
    assert (
        worst_calibration(rows.p, rows.rain, [rows.p >= 0, *each(rows.airport), *seasons]) <= 0.06
    )


def test_income_is_repaired(run):
    rows, _ = run("income", "adult_scored")
    assert ((rows.p - rows.rich) ** 2).mean() <= 0.131
    assert worst_calibration(rows.p, rows.rich, income_groups(rows)) <= 0.085


def test_income_is_repaired_while_staying_near_the_model(run, shared, tmp_path):
    spec = tmp_path / "near.omm"
    spec.write_text((shared / "specs/income.omm").read_text() + "prefer (p - model)^2\n")
    rows, _ = run(spec, "adult_scored")
    assert worst_calibration(rows.p, rows.rich, income_groups(rows)) <= 0.11


def test_calibeating(run):
    rows, _ = run("calibeating", "rain_airports")
    assert ((rows.p - rows.rain) ** 2).mean() <= 0.121


def test_a_good_model_is_left_alone(run):
    rows, _ = run("football", "nfl_elo")
    assert (abs(rows.p - rows.elo_prob1) <= 0.025 + 1e-12).mean() >= 0.99


def test_intervals_cover_every_group(run):
    rows, _ = run("bikes", "bike_scored")
    covered = rows.cnt.between(rows.lower, rows.upper)
    groups = [
        rows.hr < 6,
        rows.hr.isin([7, 8, 17, 18]),
        *each(rows.workingday),
        rows.weathersit >= 3,
    ]
    assert covered.mean() == pytest.approx(0.9, abs=0.01)
    assert all(abs(covered[own].mean() - 0.9) <= 0.05 for own in groups)
    assert (rows.upper - rows.forecast).median() <= 80


def test_every_spec_is_decided_and_runs(shared):
    verdicts = {}
    for path in (shared / "specs").glob("*.omm"):
        spec = omm.load(path)
        verdicts[path.stem] = spec.check().verdict
        assert not spec.warnings and omm.loads(spec.to_omm()) == spec
        assert spec.simulate(100, "drift").certificate.rounds == 100
    assert {name: v for name, v in verdicts.items() if v != "feasible"} == {
        "conflict": "infeasible",
        **dict.fromkeys(["calibration", "no_minimax", "regression"]),
    }


@pytest.mark.parametrize(
    ("name", "amf", "lmf"), [("blackwell", -0.05, 0.45), ("no_minimax", 0, 0.75)]
)
def test_known_values(shared, name, amf, lmf):
    found = omm.load(shared / "specs" / f"{name}.omm").check()
    ends = [found.amf.lower, found.amf.upper, found.lmf.lower, found.lmf.upper]
    assert ends == pytest.approx([amf, amf, lmf, lmf], abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_regression_follows_its_formula(shared, omm_cli, seed):
    random = np.random.default_rng(seed)
    z, rivals = random.uniform(-0.3, 0.3, 3), random.uniform(-1, 1, 2)
    context = zip(
        ["z_1", "z_2", "z_3", "rival_old", "rival_new", "weekend"],
        [*z, *rivals, seed % 2],
        strict=True,
    )
    options = [f"--context={name}={value}" for name, value in context]
    amf = json.loads(omm_cli("check", shared / "specs/regression.omm", "--json", *options).stdout)[
        "amf"
    ]
    reach, most = 2 * np.linalg.norm(z), abs(rivals).max()
    value = (1 - reach) ** 2 - (1 - most) ** 2 if most > reach else 0
    assert [amf["lower"], amf["upper"]] == pytest.approx([value, value], abs=1e-4)


def test_a_conflict_exits_with_1(shared, omm_cli):
    done = omm_cli("check", shared / "specs/conflict.omm")
    assert done.exit_code == 1
    assert all(word in done.stdout for word in ("'calibrated'", "'hopeful'", "y = 0"))
