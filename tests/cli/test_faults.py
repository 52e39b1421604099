"""Mistakes and mishaps end with one message, the right status and no half-written file."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import omm_dsl as omm
from omm_dsl.engine.backends.compiled import KernelBackend
from omm_dsl.engine.backends.conic import ConicBackend
from omm_dsl.state.container import locked
from tests.online.cases import PREFERRING, SHOPS, printed, refusal, sales

ROOT = Path(__file__).parents[2]
RUN = ["run", "spec.omm", "data.csv"]
OMM = [sys.executable, "-m", "omm_dsl"]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's signals and devices")


@pytest.fixture(autouse=True)
def inputs(omm_cli):
    Path("spec.omm").write_text(PREFERRING)
    sales(30).to_csv("data.csv", index=False)


def files():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.suffix != ".lock"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out data.csv", "would overwrite data.csv"),
        ("--out ./spec.omm", "would overwrite spec.omm"),
        ("--state data.csv", "would overwrite data.csv"),
        ("--state out.csv", "would overwrite out.csv"),
        ("--report data.csv", "would overwrite data.csv"),
        ("--out absent/out.csv", "folder that exists"),
        ("--state=", "--state needs a file name"),
        ("--state -", "--state needs a file name"),
        ("--seed -1", "--seed"),
        ("--delta nan", "delta"),
        ("--rule sometimes", "--rule"),
        ("--backend kernal", "Did you mean 'kernel'?"),
        ("--set step=3", "Did you mean 'steps'?"),
        ("--set steps=", "--set steps"),
        ("--batch week", "week"),
        ("--by region", "region"),
        ("--jobs 2", "--jobs needs --by"),
        ("--new-rows", "--new-rows needs --state"),
        ("--by shop --state state", "not with --by"),
        ("--encoding klingon", "klingon"),
    ],
)
def test_a_bad_option(omm_cli, options, message):
    before = files()
    assert message in refusal(omm_cli(*RUN, "--out", "out.csv", *options.split()))
    assert files() == before


@on_linux
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_the_input_is_not_overwritten_under_another_name(omm_cli, link):
    link("data.csv", "alias.csv")
    assert "would overwrite data.csv" in refusal(omm_cli(*RUN, "--out", "alias.csv"))


LONG = sales(9000)
BAD_ROWS = {
    "a missing column": (sales(5).drop(columns="hint"), ["hint"]),
    "a clash": (sales(5).assign(p=0), ["'p' clashes"]),
    "outside its domain": (
        LONG.assign(sold=LONG.sold.where(LONG.index < 8999, 2)),
        ["9001", "sold"],
    ),
}


@pytest.mark.parametrize("options", [(), ("--state", "state"), ("--by", "shop")])
@pytest.mark.parametrize("fault", BAD_ROWS)
def test_bad_rows_leave_an_earlier_output_alone(omm_cli, fault, options):
    frame, words = BAD_ROWS[fault]
    frame.to_csv("data.csv", index=False)
    Path("out.csv").write_text("yesterday's")
    before = files()
    message = refusal(omm_cli(*RUN, "--out", "out.csv", *options))
    assert all(word in message for word in words)
    assert files() == before


def test_a_damaged_state_is_left_alone(omm_cli):
    omm_cli(*RUN, "--state", "state")
    os.truncate("state", 1000)
    before = files()
    assert "damaged" in refusal(omm_cli(*RUN, "--state", "state", "--out", "out.csv"))
    assert files() == before


def test_a_second_writer_is_refused(omm_cli):
    before = files()
    with locked("state"):
        assert "another run" in refusal(omm_cli(*RUN, "--state", "state", "--out", "out.csv"))
    assert files() == before


@pytest.mark.parametrize("good_rounds", [0, 10])
def test_with_no_solver_left_the_state_is_as_of_the_last_good_round(
    omm_cli, monkeypatch, good_rounds
):
    Path("spec.omm").write_text(SHOPS)
    command = (*RUN, "--backend", "scs", "--batch", "day", "--json", "--out", "out.csv")
    with monkeypatch.context() as patch:
        for backend in (ConicBackend, KernelBackend):

            def prove(self, game, working=backend.prove):
                if any(v.name == "t" and t > good_rounds for v, t in game.context.items()):
                    raise RuntimeError("out of order")
                return working(self, game)

            patch.setattr(backend, "prove", prove)
        failed = omm_cli(*command, "--state", "state")
    assert failed.exit_code == 3
    assert "out of order" in failed.stderr
    assert omm.Learner.load("state").rounds == good_rounds
    assert "out.csv" not in files()
    resumed = printed(omm_cli(*command, "--state", "state"))
    output = files()["out.csv"]
    assert resumed["passed_over"]["scs"] == 1
    assert resumed["results"] == printed(omm_cli(*command))["results"]
    assert output == files()["out.csv"]


@on_linux
@pytest.mark.parametrize("options", [("--state", "state"), ("--out", "out.csv")])
def test_a_full_disk_leaves_the_files_as_they_were(omm_cli, options):
    import resource

    omm_cli(*RUN, *options)
    sales(600).to_csv("data.csv", index=False)
    before = files()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        outcome = omm_cli(*RUN, *options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.strerror(errno.EFBIG) in refusal(outcome)
    assert files() == before


@on_linux
def test_a_full_standard_output_gets_one_message():
    with open("/dev/full", "w") as full:
        ended = subprocess.run([*OMM, *RUN, "--out", "-"], stdout=full, stderr=subprocess.PIPE)
    assert ended.returncode == 2
    assert ended.stderr.lower().count(b"error") == 1
    assert b"disk is full" in ended.stderr


@on_linux
def test_a_closed_pipe_ends_in_silence():
    LONG.to_csv("data.csv", index=False)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*OMM, *RUN, "--out", "-"], **pipes) as process:
        assert process.stdout.readline().strip() == b"day,shop,hint,sold,p,percent"
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 128 + signal.SIGPIPE


@on_linux
def test_a_terminal_shows_progress_and_ctrl_c_ends_cleanly(omm_cli):
    pexpect = pytest.importorskip("pexpect")
    omm_cli(*RUN, "--state", "state")
    sales(200_000).to_csv("data.csv", index=False)
    before = files()
    options = ["--state", "state", "--out", "out.csv"]
    with pexpect.spawn(
        OMM[0],
        [*OMM[1:], *RUN, *options],
        env=os.environ | {"TERM": "xterm"},
        timeout=120,
        # A test run in the background would otherwise pass on its deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as terminal:
        terminal.expect(r"Playing.*\d%")
        terminal.sendintr()
        rest = terminal.read()
    assert terminal.exitstatus == 130
    assert b"Interrupted" in rest
    assert b"Traceback" not in rest
    assert files().keys() == before.keys()
    assert omm.Learner.load("state").rounds >= 30


@on_linux
@pytest.mark.parametrize("mode", [[], ["--ids", "--adopt"]])
def test_a_killed_run_loses_nothing_and_learns_nothing_twice(mode):
    command = [sys.executable, ROOT / "benchmarks" / "kill.py", "--kills", "4", *mode]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert ended.stdout.startswith("4 kills")


def test_running_out_of_memory_is_a_message(omm_cli, monkeypatch):
    monkeypatch.setattr(omm.Spec, "run", lambda *_, **__: bytearray(2**60))
    refused = omm_cli(*RUN)
    assert refused.exit_code == 2
    assert "out of memory" in refused.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--by", ""], "name of a column"),
        (["--batch", " "], "name of a column"),
        (["--by", "shop", "--jobs", 10**30], "--jobs is at most"),
    ],
)
def test_an_empty_column_and_too_many_jobs_are_refused(omm_cli, options, message):
    refused = omm_cli(*RUN, *options)
    assert refused.exit_code == 2
    assert message in refused.stderr
