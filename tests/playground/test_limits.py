"""The playground's guard, its limits and its workers, without a browser."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import time
import zlib
from base64 import urlsafe_b64encode
from pathlib import Path

import pytest
from starlette.requests import HTTPConnection

import omm_dsl as omm
from omm_dsl.playground import jobs
from omm_dsl.playground.messages import Refusal
from omm_dsl.playground.server import Guard
from omm_dsl.playground.settings import SAMPLE, UPLOAD, Settings, Upload
from omm_dsl.playground.workers import Pool
from tests.catalogue.entries import EXAMPLES

CALIBRATION = (EXAMPLES / "calibration.omm").read_text("utf-8")
FORK = """
import multiprocessing, sys
from omm_dsl import loads

child = multiprocessing.get_context("fork").Process(target=loads(sys.argv[1]).simulate, args=[5])
child.start()
child.join()
sys.exit(child.exitcode)
"""


@pytest.mark.parametrize("kind", ["http", "websocket"])
@pytest.mark.parametrize(
    ("headers", "is_refused"),
    [
        ({"host": "localhost:1", "origin": "http://localhost:1"}, False),
        ({"host": "127.0.0.1:1"}, False),
        ({"host": "rebound.invalid:1", "origin": "http://rebound.invalid:1"}, True),
        ({"host": "localhost:1", "origin": "http://localhost:2"}, True),
        ({"host": "localhost:1", "origin": "null"}, True),
    ],
)
def test_without_a_token_only_this_machine_is_served(kind, headers, is_refused):
    scope = {"type": kind, "headers": [(k.encode(), x.encode()) for k, x in headers.items()]}
    assert bool(Guard(None, 1, None)._refusal(HTTPConnection(scope))) == is_refused


async def gone(path):
    for _ in range(600):
        if not Path(path).exists():
            return True
        await asyncio.sleep(0.05)
    return False


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a worker's memory")
def test_every_failure_of_a_worker_is_a_message_and_the_pool_goes_on():
    async def fail_in_every_way(pool):
        left_behind = await pool.run_job(tempfile.mkdtemp)
        with pytest.raises(Refusal, match="more than 1 seconds"):
            await pool.run_job(time.sleep, 60)
        assert await gone(left_behind)
        with pytest.raises(Refusal, match="more than 3 GB"):
            await pool.run_job(bytearray, 4 * 10**9)
        with pytest.raises(Refusal, match="FileNotFoundError") as refused:
            await pool.run_job(open, "/the/host")
        assert "/the/host" not in str(refused.value)
        with pytest.raises(Refusal, match="died"):
            await pool.run_job(os._exit, 1)

        # An idle worker's death is noticed before the next job, or else by it.
        for pause in (0.3, 0):
            idle = await pool.run_job(os.getpid)
            os.kill(idle, signal.SIGKILL)
            await asyncio.sleep(pause)
            assert await pool.run_job(os.getpid) != idle

        busy = await pool.run_job(os.getpid)
        dropped = asyncio.create_task(pool.run_job(time.sleep, 60))
        await asyncio.sleep(0.05)
        dropped.cancel()
        assert await pool.run_job(abs, -1) == 1
        assert await gone(f"/proc/{busy}")

    pool = Pool(1, 1)
    try:
        asyncio.run(fail_in_every_way(pool))
    finally:
        pool.close()


def test_a_link_cannot_be_huge():
    for text in ('{"text": "' + "a" * 10**7 + '"}', "[]"):
        assert Settings.from_link(urlsafe_b64encode(zlib.compress(text.encode())).decode()) is None


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"rounds": 1e9}, "Rounds must be a whole number from 1 to 25,000"),
        ({"rounds": 2.5}, "Rounds must be"),
        ({"seed": None}, "Seed must be"),
        ({"params": {"r": float("inf")}}, "not a finite number"),
        ({"text": CALIBRATION + "#" * 20_000}, "the limit here is 20,000"),
        ({"against": SAMPLE, "example": "../examples/calibration"}, "no sample data"),
        ({"against": UPLOAD}, "more than 25,000 rows"),
    ],
)
def test_a_link_cannot_pass_the_limits_or_name_a_file(settings, words):
    linked = Settings.from_link(Settings(**{"text": CALIBRATION} | settings).to_link())
    with pytest.raises(omm.OmmError, match=words):
        jobs.watch(linked.run_inputs(Upload("long.csv", b"y\n" + b"1\n" * 25_001)))


def test_an_upload_stays_in_its_folder_whatever_its_name():
    inputs = Settings(text=CALIBRATION, against=UPLOAD).run_inputs(Upload("../a.CSV", b"y\n7\n"))
    with pytest.raises(omm.OmmError, match=r"^___a\.csv"):
        jobs.watch(inputs)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it needs a safe fork")
def test_a_forked_worker_can_load_pieces_of_the_kernel_that_its_parent_has_not():
    assert subprocess.run([sys.executable, "-c", FORK, CALIBRATION]).returncode == 0
