"""`omm run`: output, batches, saved state and streams."""

from pathlib import Path

import pytest

import omm_dsl as omm
from omm_dsl.runs import table
from tests.online.cases import (
    CONTINUOUS,
    ECOS,
    PREFERRING,
    SHOPS,
    play_through,
    printed,
    read_out,
    refusal,
    sales,
    unsettled,
)

STATE = ("--state", "state")


@pytest.fixture
def run(omm_cli):
    def invoke(frame, *options, spec=SHOPS):
        Path("spec.omm").write_text(spec)
        frame.to_csv("data.csv", index=False)
        return omm_cli("run", "spec.omm", "data.csv", "--json", "--out", "out.csv", *options)

    return invoke


def played(outcome):
    """A run's certificate and its output file, by which two runs are compared."""
    return printed(outcome), Path("out.csv").read_bytes()


def test_the_output_is_the_input_and_then_what_python_plays(run):
    frame = sales(50)
    certificate = printed(run(frame, "--seed", 4, "--set", "steps=5", "--delta", 0.1))
    result = omm.loads(SHOPS, steps=5).run(frame, seed=4, delta=0.1)
    assert certificate == result.certificate.to_dict()
    assert read_out().to_dict("list") == frame.join(result.actions).to_dict("list")


def test_rows_can_be_piped_through_with_state(run, omm_cli):
    _, expected = played(run(sales(30), "--batch", "day"))
    for rows in (10, 30):
        text = sales(rows).to_csv(index=False)
        piped = omm_cli("run", "spec.omm", "-", "--out", "-", "--batch", "day", *STATE, input=text)
    assert piped.stdout_bytes.splitlines() == expected.splitlines()


def test_a_batch_is_played_before_any_of_its_outcomes_is_seen(run, monkeypatch):
    monkeypatch.setattr(table, "LONGEST_CHUNK", 16)
    frame = sales(80).assign(day=[int(k**0.5) for k in range(80)])
    assert printed(run(frame, "--batch", "day"))["guaranteed"]
    learner = omm.loads(SHOPS).learner(batch=frame.day.value_counts().max())
    days = [play_through(learner, rows, len(rows)) for _, rows in frame.groupby("day")]
    assert read_out().p.tolist() == [action["p"] for day in days for action in day]


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        (SHOPS, ()),
        (SHOPS, ("--rule", "fixed", "--horizon", 20, "--seed", 3)),
        (SHOPS, ("--batch", "day", "--batch-size", 3)),
        (SHOPS, ("--batch-size", 7)),
        (PREFERRING, ()),
    ],
    ids=["anytime", "fixed", "days", "sevens", "prefer"],
)
def test_a_file_that_grows_row_by_row_plays_as_a_whole(run, spec, options, monkeypatch):
    monkeypatch.setattr(table, "LONGEST_CHUNK", 16)
    for rows in range(1, 20):
        printed(run(sales(rows), *options, *STATE, spec=spec))
    resumed = played(run(sales(20), *options, *STATE, spec=spec))
    assert resumed == played(run(sales(20), *options, *STATE, spec=spec)), "rows were learnt twice"
    assert resumed == played(run(sales(20), *options, spec=spec))


@pytest.mark.parametrize("backend", [ECOS, "scs"])
def test_a_solvers_run_resumes_with_the_options_that_it_was_given(run, backend):
    options = ("--backend", backend, "--seed", 2)
    printed(run(unsettled(sales(9), 1), *options, *STATE, spec=CONTINUOUS))
    resumed = played(run(sales(20), *STATE, spec=CONTINUOUS))
    assert resumed == played(run(sales(20), *options, spec=CONTINUOUS))


def test_outcomes_filled_in_settle_the_actions_already_issued(run):
    for rows in range(3, 30, 3):
        certificate = printed(run(unsettled(sales(rows), 3), "--batch", "day", *STATE))
        assert certificate["rounds"] == rows - 3
        assert len(read_out()) == rows
    daily = played(run(sales(30), "--batch", "day", *STATE))
    assert daily == played(run(sales(30), "--batch", "day"))


def test_as_many_rows_as_the_batch_size_may_wait(run):
    for rows in (12, 19):
        printed(run(unsettled(sales(rows), 5), "--batch-size", 5, *STATE))
    assert printed(run(sales(19), *STATE))["guaranteed"]


def test_the_weights_stand_still_while_a_play_waits(run):
    frame = sales(63)
    options = ("--batch", "day", "--batch-size", 6, "--rule", "fixed")
    printed(run(unsettled(frame, 5), *options, *STATE))
    learner = omm.Learner.load("state")
    assert len(learner.pending) == 5
    before = omm.loads(SHOPS).learner(rule="fixed", horizon=63, batch=6)
    play_through(before, frame[:57], 3)
    for play in learner.pending:
        assert play.strategy == before.strategy(play.context)


def test_actions_issued_too_early_are_kept_and_guaranteed(run):
    printed(run(unsettled(sales(20), 8), *STATE))
    issued = read_out().p.tolist()
    assert printed(run(unsettled(sales(22), 5), *STATE))["rounds"] == 17
    certificate = printed(run(sales(30), *STATE))
    out = read_out()
    assert out.p[:20].tolist() == issued
    assert certificate["guaranteed"]
    assert certificate["tracks"][0]["mean"] == pytest.approx(((out.p - out.sold) ** 2).mean())


def test_files_of_new_rows_continue_a_state(run):
    frame = sales(30)
    whole = printed(run(frame))
    expected = read_out().p[12:].tolist()
    printed(run(frame[:12], *STATE))
    for _ in range(2):
        assert printed(run(frame[12:], *STATE, "--new-rows")) == whole
        assert read_out().p.tolist() == expected


GROWN = sales(20)
MISFITS = {
    "another spec": (GROWN, ("--set", "steps=5"), "another spec"),
    "another seed": (GROWN, ("--seed", 1), "seed 0, not 1"),
    "a context changed": (GROWN.assign(hint=GROWN.hint / 2), (), "do not start with"),
    "an outcome changed": (GROWN.assign(sold=1 - GROWN.sold), (), "do not start with"),
    "an outcome removed": (unsettled(sales(12), 4), (), "do not start with"),
    "rows removed": (sales(11), (), "do not start with"),
    "only later rows": (GROWN[12:], (), "--new-rows"),
    "plays abandoned": (GROWN[12:], ("--new-rows",), "3 actions without an outcome"),
    "a bad new row": (GROWN.assign(hint=GROWN.hint.where(GROWN.index < 19, 7)), (), "'hint'"),
}


@pytest.mark.parametrize("misfit", MISFITS)
def test_a_run_that_does_not_fit_its_state_changes_nothing(run, misfit):
    frame, options, message = MISFITS[misfit]
    printed(run(unsettled(sales(12), 3), "--batch", "day", *STATE))
    before = Path("state").read_bytes(), Path("out.csv").read_bytes()
    assert message in refusal(run(frame, "--batch", "day", *STATE, *options))
    assert (Path("state").read_bytes(), Path("out.csv").read_bytes()) == before


def test_a_longer_batch_is_refused_under_fixed_alone(run):
    longer = GROWN.assign(day=GROWN.day.clip(upper=4))
    fixed = "--batch", "day", "--state", "fixed", "--rule", "fixed", "--horizon", 20
    for options in (("--batch", "day", *STATE), fixed):
        printed(run(unsettled(sales(12), 3), *options))
    assert printed(run(longer, "--batch", "day", *STATE))["guaranteed"]
    assert "--batch-size 3" in refusal(run(longer, *fixed))


def test_the_batch_column_cannot_be_forgotten(run):
    printed(run(sales(12), "--batch", "day", *STATE))
    assert "made with --batch" in refusal(run(sales(20), *STATE))


def test_streams_do_not_depend_on_the_number_of_jobs(run):
    frame = sales(60)
    alone = played(run(frame, "--by", "shop"))
    assert played(run(frame, "--by", "shop", "--jobs", 2)) == alone
    assert alone[0]["streams"].keys() == {"NA", "007", "Zürich"}
    for _, rows in read_out().groupby("shop"):
        assert rows.p.tolist() == omm.loads(SHOPS).run(frame.loc[rows.index]).actions.p.tolist()


def test_a_broken_bound_is_status_1_and_the_rows_are_written(run):
    spec = "action p: {0, 0.5}\noutcome sold: {0, 1}\nrequire enough: mean(p) >= mean(sold)"
    certificate = printed(run(sales(500).assign(sold=1), spec=spec), status=1)
    assert not certificate["holds"]
    assert not certificate["guaranteed"]
    assert len(read_out()) == 500
