"""A state is found by name, and refused whole if its contents cannot be right."""

import json
from pathlib import Path

import numpy as np
import pytest

import omm_dsl as omm
from omm_dsl.compiler.lowering.lower import Lowering
from omm_dsl.state.container import read_state, write_state
from tests.online.cases import SHOPS, sales

ROWS = sales(80)


def learner_with_a_waiting_play():
    learner = omm.loads(SHOPS).run(ROWS[:60]).learner
    learner.act(ROWS.iloc[60])
    return learner


def means(learner):
    return {entry.title: (entry.rounds, entry.mean) for entry in learner.certificate().results}


def test_a_state_loads_onto_the_right_coordinates_in_any_order(tmp_path, monkeypatch):
    before = learner_with_a_waiting_play()
    before.save(tmp_path / "state")
    number = Lowering.number_coordinates

    def number_backwards(self):
        for statement in self._checked.statements:
            vars(statement)["instances"] = statement.instances[::-1]
        self._checked.statements.reverse()
        number(self)

    monkeypatch.setattr(Lowering, "number_coordinates", number_backwards)
    after = omm.Learner.load(tmp_path / "state")
    assert list(after.weights()) != list(before.weights())
    for learner in (before, after):
        learner.update(learner.pending[0], ROWS.iloc[60])
    assert after.weights() == pytest.approx(before.weights())
    assert means(after) == means(before)


def damaged(value, original):
    return np.full(original.shape, value).astype(float if np.isnan(value) else original.dtype)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("accounts/by_coordinate/rounds", -1),
        ("accounts/by_coordinate/rounds", 1e6),
        ("accounts/by_coordinate/total", np.nan),
        ("accounts/by_coordinate/total", -1e6),
        ("accounts/by_coordinate/weights", -1),
        ("rule/by_coordinate/wealth", np.nan),
        ("rule/by_coordinate/wealth", -1),
        ("rule/arrays/coordinates", 10**6),
        ("plays/arrays/numbers", 10**6),
        ("plays/arrays/numbers", -5),
        ("plays/arrays/number", 10**6),
        ("tracks/by_coordinate/rounds", -1),
    ],
)
def test_inconsistent_contents_are_refused(name, value, omm_cli):
    learner_with_a_waiting_play().save("state")
    header, arrays = read_state("state")
    write_state("state", header, arrays | {name: damaged(value, arrays[name])})
    Path("spec.omm").write_text(SHOPS)
    ROWS[61:].to_csv("rows.csv", index=False)
    before = Path("state").read_bytes()
    result = omm_cli("run", "spec.omm", "rows.csv", "--state", "state", "--new-rows")
    assert result.exit_code == 2
    assert "damaged" in result.stderr
    assert Path("state").read_bytes() == before


@pytest.mark.parametrize("count", ["issued", "settled", "waiting", "unmet"])
def test_a_negative_count_is_refused(count, tmp_path):
    learner_with_a_waiting_play().save(path := tmp_path / "state")
    header, arrays = read_state(path)
    header["components"]["accounts"][count] = -1
    write_state(path, header, arrays)
    with pytest.raises(omm.StateError, match="damaged"):
        omm.Learner.load(path)


def test_python_does_what_the_commands_do(omm_cli):
    Path("spec.omm").write_text(SHOPS)
    ROWS.to_csv("rows.csv", index=False)
    spec = omm.load("spec.omm")
    assert str(spec.explain()).strip() == omm_cli("explain", "spec.omm").stdout.strip()
    shown = omm_cli(
        *["run", "spec.omm", "rows.csv", "--state", "a.state", "--out", "a.csv", "--json"]
    )
    spec.run(ROWS[:30], state="b.state")
    result = spec.run("rows.csv", state="b.state", out="b.csv")
    assert Path("a.csv").read_text() == Path("b.csv").read_text()
    assert result.to_dict()["results"] == json.loads(shown.stdout)["results"]


@pytest.mark.parametrize("seed", range(10))
def test_a_state_opens_after_equal_first_outcomes(seed, tmp_path):
    random = np.random.default_rng(seed)
    rows = {"a": random.random(40), "b": random.random(40), "y": random.poisson(0.1, 40)}
    omm.problems.combination("y", ["a", "b"]).run(rows, state=tmp_path / "state")
    assert omm.Learner.load(tmp_path / "state").rounds == 40


def test_a_state_is_never_replaced_by_one_that_would_be_refused(tmp_path):
    learner = learner_with_a_waiting_play()
    learner.save(path := tmp_path / "state")
    before = path.read_bytes()
    learner._session.rule.state.weights[0] = np.nan
    with pytest.raises(omm.StateError, match="not saved"):
        learner.save(path)
    assert path.read_bytes() == before
