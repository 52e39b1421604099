"""Objectives, `seen when` and memories as they are written, and what is refused."""

import pytest

import omm_dsl as omm

HEAD = "context x: [0, 1]\naction a: bool\noutcome y: bool\n"
BLIND = "context audited: bool\naction a: 1..3\noutcome y[k in 1..3]: [0, 1] seen when a == k\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (HEAD + "maximize a * y", "Wrap it in `mean(…)`: an objective"),
        (HEAD + "maximize mean(a) / mean(y)", "Make the numerator the objective"),
        (HEAD + "maximise mean(a)", "Write `maximize mean(EXPR)`"),
        (HEAD + "minimise mean(a)", "Write `minimize mean(EXPR)`"),
        (HEAD + "minimize mean(a)\nmaximize mean(a)", "cannot join the `minimize`"),
        (HEAD + "minimize mean(a)\nminimize mean(x)", "already a `minimize`"),
        (HEAD + "minimize mean(a)\nloss l: a - y", "not a `loss`"),
        (HEAD + "require r: mean(a) <= 0.5\nloss l: a - y", "write `minimize mean(…)`"),
        (HEAD + "require r: mean(a) <= 0.5\nprefer a * y", "`minimize mean(…)`, which predicts"),
        (HEAD + "minimize mean(a != prev(a))", "Write `previous(x, FIRST)`"),
        (HEAD + "minimize mean(a != previous(a))", "Write `previous(x, first)`"),
        (HEAD + "minimize mean(a != previous(y, false))", "cannot read 'y'"),
        (HEAD + "minimize mean(a * total(x))", "'total(x)' is not"),
        (HEAD + "minimize mean(a)\ntrack t1: mean(a) / x", "outside any `mean`"),
        (
            HEAD + "context z: bool seen when a\nminimize mean(a)",
            "only an `outcome` or an `observe`",
        ),
        (HEAD + "outcome z: bool seen when y\nminimize mean(a)", "`seen when` cannot read 'y'"),
        (BLIND + "require r[k in 1..3]: mean(y[a]) <= mean(y[k])", "'y[1]' where it is not seen"),
        (BLIND + "require r when y[2] > 0.5: mean(a) <= 2", "cannot read"),
        (BLIND + "minimize mean(y[1])", "as with a = 2"),
        (BLIND + "minimize mean(y[a])\ntrack best: min(y)", "'best' reads"),
        # The sides cancel, and yet each would be reported.
        (BLIND + "require r: mean(y[1] + a) <= mean(y[1] + 2)", "where it is not seen"),
        (BLIND + "outcome z: bool seen when audited\nminimize mean(a * z)", "reads 'z'"),
        (
            BLIND
            + "observe z: real seen when a == 1\noutcome big: bool = z > 1\nminimize mean(big)",
            "'big'",
        ),
    ],
)
def test_a_mistake_is_named(text, words):
    with pytest.raises(omm.SpecError) as caught:
        omm.loads(text)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "rest",
    [
        "minimize mean(y[a])",
        "require r when a == 2: mean(y[2]) <= 1 within 0.1",
        "outcome z: bool seen when audited or a == 1\nminimize mean(a * (audited and z))",
        "outcome z: bool seen when audited\nrequire r when audited: mean(z) <= mean(a)",
    ],
)
def test_what_is_read_only_where_it_is_seen_compiles(rest):
    spec = omm.loads(BLIND + rest)
    assert omm.loads(spec.to_omm()) == spec
    assert spec.simulate(30, "random").certificate.rounds == 30


def test_the_builder_gives_the_same_spec():
    m = omm.Model()
    x = m.context("x", omm.interval(0, 1))
    a = m.action("a", omm.boolean, where=lambda a: ~a | (omm.total(a * x) <= 5))
    y = m.outcome("y", omm.boolean, seen=a)
    m.maximize(omm.mean(a & y))
    m.require("calm", omm.mean(a != omm.previous(a, False)) <= 0.1)
    assert m.build() == omm.loads(
        "context x: [0, 1]\naction a: bool where not a or total(a * x) <= 5\n"
        "outcome y: bool seen when a\nmaximize mean(a and y)\n"
        "require calm: mean(a != previous(a, false)) <= 0.1"
    )


def test_no_word_has_become_reserved():
    spec = omm.loads(
        "context total: [0, 1]\ncontext seen: bool\naction minimize: bool\n"
        "let previous(v) = 1 - v\n"
        "require maximize when seen: mean(minimize) <= mean(previous(total))"
    )
    assert spec.run({"total": [0.5], "seen": [True]}).certificate.rounds == 1


def test_what_a_prediction_reads_counts_as_used():
    made = omm.loads(HEAD + "groups G = {low: x < 0.5}\nmaximize mean(a == y)")
    declared = omm.loads(
        HEAD + "context z: real\nestimate p = mean(y) given x\nmaximize mean(a == y)"
    )
    assert made.warnings == []
    assert [warning.cause for warning in declared.warnings] == ["'z' is never used"]
    assert "an estimate made for it, given x, every group" in " ".join(str(made.explain()).split())
    assert "the estimate p" in str(declared.explain())


def test_an_objective_needs_the_rule_anytime():
    with pytest.raises(omm.OmmError, match="`minimize` needs the rule 'anytime'"):
        omm.loads(HEAD + "minimize mean(a)").learner(rule="fixed", horizon=5)


@pytest.mark.parametrize(("cost", "clash"), [("x", "sometimes"), ("1", "always")])
def test_check_tells_a_clash_in_some_contexts_from_one_in_all(cost, clash):
    spec = omm.loads(
        f"{HEAD}maximize mean(a * x * y)\nrequire budget: mean(a * {cost}) <= 0.3\n"
        "require floor: mean(a) >= 0.5"
    )
    result = spec.check()
    assert result.verdict == "infeasible"
    assert (result.clash or "always") == clash
    assert ("picks the contexts" in " ".join(str(result).split())) == (clash == "sometimes")
