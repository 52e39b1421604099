"""The builder and the ready-made problems, through the compiler and a run."""

import numpy as np
import pytest

from omm_dsl import problems
from omm_dsl.api.model import Model
from omm_dsl.api.spec import Spec, loads
from omm_dsl.errors import SpecError
from omm_dsl.language import functions as omm
from omm_dsl.language.parser import parse

ROUNDS = 300
GROUPS = {"groups": {"is new": "is new", "big": lambda row: row["size"] > 0}, "by": "home town"}
PROBLEMS = {
    "multicalibration": lambda: problems.multicalibration(
        "y", ["model A", "p"], steps=5, output="merged", **GROUPS
    ),
    "no forecasters": lambda: problems.multicalibration("y", groups=["is new"], steps=5),
    "calibeating": lambda: problems.calibeating("y", "model A", steps=5, levels=2, **GROUPS),
    "intervals": lambda: problems.intervals("size", "p", scale=1, steps=50, buckets=5, **GROUPS),
    "assignment": lambda: problems.assignment("y", ["is new", "says {yes}"], by="home town"),
    "experts": lambda: problems.experts(["model A", "p"], **GROUPS),
    "sleeping experts": lambda: problems.experts(["model A", "p"], awake={"p": "is new"}),
}


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    chance = random.random(ROUNDS)
    return {
        "y": (random.random(ROUNDS) < chance).astype(int),
        "model A": chance,
        "p": chance**2,
        "says {yes}": chance > 0.5,
        "size": random.normal(size=ROUNDS),
        "is new": random.random(ROUNDS) < 0.5,
        "home town": random.choice(["Oslo", "Lima"], ROUNDS),
    }


def test_a_model_builds_the_spec_that_its_text_does():
    m = Model()
    p = m.action("p", omm.grid(0, 1, 4))
    y = m.outcome("y", {0, 1})
    m.require("unbiased", omm.mean(p) == omm.mean(y))
    text = "action p: grid(0, 1, 4)\noutcome y: {0, 1}\nrequire unbiased: mean(p) == mean(y)"
    assert m.build() == Spec(parse(text))


def test_the_compilers_messages_point_at_the_python_line():
    m = Model()
    p = m.action("p", omm.interval(0, 1))
    y = m.outcome("y", omm.interval(0, 1))
    m.loss("miss", abs(p - y))
    with pytest.raises(SpecError) as caught:
        m.build()
    span = caught.value.diagnostics[0].span
    assert span.file == __file__
    assert span.text.strip() == 'm.loss("miss", abs(p - y))'


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_ready_made_problem_prints_runs_and_holds(name, data):
    spec = PROBLEMS[name]()
    assert loads(spec.to_omm()) == spec
    assert spec.run(data).certificate.holds


def test_a_sleeping_expert_is_never_followed(data):
    followed = np.asarray(PROBLEMS["sleeping experts"]().run(data).actions["expert"])
    assert set(followed[~data["is new"]]) == {"model A"}
    assert "p" in followed


def test_a_problem_needs_its_columns():
    with pytest.raises(SpecError, match="`costs` is empty"):
        problems.experts([])
    with pytest.raises(SpecError, match="not in `costs`"):
        problems.experts(["a", "b"], awake={"c": "up"})
