"""The catalogue's specs and sample data, as a user meets them."""

import runpy

import pytest

import omm_dsl as omm
from tests.catalogue.entries import EXAMPLES, NAMES, load

AMF_VALUES = {"order_of_play": 0, "zero_sum": 0, "regression": 0}
SYNTHETIC = [name for name in NAMES if name != "doctor_visits"]


@pytest.mark.parametrize("name", [name for name in NAMES if name not in AMF_VALUES])
def test_requirements_are_proved_feasible(name):
    assert load(name).check().verdict == "feasible"


@pytest.mark.parametrize(("name", "value"), AMF_VALUES.items())
def test_the_bracket_of_a_loss_spec_holds_its_value(name, value):
    amf = load(name).check(steps=20).amf
    assert amf.lower - 1e-6 <= value <= amf.upper + 1e-6


@pytest.mark.parametrize("d", [2, 3, 7])
def test_the_order_of_play_matters(d):
    check = load("order_of_play", d=d).check()
    assert check.amf.lower == pytest.approx(0, abs=1e-6)
    assert check.amf.upper == pytest.approx(0, abs=1e-6)
    assert check.lmf.lower == pytest.approx(1 - 1 / d, abs=1e-6)
    assert check.lmf.upper == pytest.approx(1 - 1 / d, abs=1e-6)


def test_the_zero_sum_learner_plays_the_equilibrium():
    strategy = load("zero_sum").learner().act({}).strategy
    assert strategy == pytest.approx({"rock": 0.25, "paper": 0.5, "scissors": 0.25})


@pytest.mark.parametrize("name", NAMES)
def test_text_and_model_round_trip(name):
    spec = load(name)
    again = omm.loads(spec.to_omm())
    assert again == spec
    assert again.to_omm() == spec.to_omm()


@pytest.mark.parametrize("name", NAMES)
def test_an_entry_runs_on_its_sample_without_a_remark(name):
    spec = load(name)
    certificate = spec.run(EXAMPLES / f"{name}.csv").certificate
    assert spec.warnings == []
    assert certificate.holds
    assert certificate.guaranteed
    # No forecaster of that sample says every level.
    wanted = ["No round counted for the groups"] if name == "multicalibeating" else []
    assert [note.partition(" '")[0] for note in certificate.notes] == wanted


def test_the_specs_are_formatted(omm_cli):
    result = omm_cli("fmt", "--check", *EXAMPLES.glob("*.omm"))
    assert result.exit_code == 0
    assert result.output == ""


def test_the_samples_are_what_the_script_writes(tmp_path):
    runpy.run_path(str(EXAMPLES / "make_samples.py"))["write_samples"](tmp_path)
    assert sorted(path.stem for path in tmp_path.iterdir()) == SYNTHETIC
    for path in tmp_path.iterdir():
        assert path.read_text() == (EXAMPLES / path.name).read_text(), path.name


@pytest.mark.parametrize("name", SYNTHETIC)
def test_a_synthetic_sample_is_labelled_so(name):
    assert f"(synthetic): {name}.csv" in (EXAMPLES / f"{name}.omm").read_text()
