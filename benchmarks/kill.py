"""Kill `omm run --state --out` at random moments, and check that nothing is lost or learnt twice.

    python benchmarks/kill.py [--kills 100] [--seed 0] [--ids] [--adopt]

Each run is forked from a warm process and saves after every hundred rows, so that kills land in
the work and in the saves, not in the imports. Every other run resumes the state of a shorter file
whose last outcomes were blank. With --ids, each outcome comes 40 rows late, in a row of its own.
With --adopt, the shorter file was played under another requirement and `emit`, every run adopts
its state, and what it had issued must stay. It needs a system with `fork`.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import chdir, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

import omm_dsl as omm
from omm_dsl import cli
from omm_dsl.runs import running, table

ROWS = 1500
EARLIER_ROWS = 300
ROWS_A_DAY = 3
LATENESS = 40
SPEC = """\
set P = grid(0, 1, 10)
context shop: text
action p: P
outcome sold: {0, 1}
groups G = {all_shops: true, each shop}
require honest[g in G, v in P] when p == v: mean(sold) == mean(p) within 0.05
track brier[g in G]: (p - sold)^2
emit percent = 100 * p
"""
OTHER_SPEC = SPEC.replace("0.05", "0.1").replace("100 * p", "99 * p + 1")
STATE = Path("state")
OUT = Path("out.csv")
CERTIFICATE = Path("certificate.json")
OPTION = Path("option.txt")


def write_inputs(random: np.random.Generator, has_ids: bool, adopts: bool) -> None:
    shops = random.integers(5, size=ROWS)
    sold = random.random(ROWS) < shops / 5
    if has_ids:
        header = "order,shop,sold"
        option = "--id order"
        rows = []
        for k in range(ROWS):
            rows.append(f"{k},shop {shops[k]},")
            if k >= LATENESS:
                rows.append(f"{k - LATENESS},,{sold[k - LATENESS]:d}")
        earlier = rows[:EARLIER_ROWS]
    else:
        header = "day,shop,sold"
        option = "--batch day"
        rows = [f"{k // ROWS_A_DAY},shop {shops[k]},{sold[k]:d}" for k in range(ROWS)]
        known = EARLIER_ROWS - ROWS_A_DAY
        earlier = rows[:known] + [row[:-1] for row in rows[known:EARLIER_ROWS]]
    Path("spec.omm").write_text(SPEC)
    Path("all.csv").write_text("\n".join([header, *rows]))
    Path("earlier.csv").write_text("\n".join([header, *earlier]))
    Path("earlier.omm").write_text(OTHER_SPEC if adopts else SPEC)
    OPTION.write_text(option + " --adopt" * adopts)


def run(spec: str = "spec.omm", data: str = "all.csv") -> None:
    command = f"run {spec} {data} {OPTION.read_text()} --state {STATE} --out {OUT} --json"
    with CERTIFICATE.open("w") as file, redirect_stdout(file):
        cli.main(command.split(), standalone_mode=False)


def results() -> tuple[bytes, dict[str, Any]]:
    return OUT.read_bytes(), json.loads(CERTIFICATE.read_text()) | {"seconds": None}


def actions(output: bytes) -> list[list[bytes]]:
    return [line.split(b",")[-2:] for line in output.splitlines()]


def start_again(state: bytes | None) -> None:
    STATE.unlink(missing_ok=True)
    OUT.unlink(missing_ok=True)
    if state:
        STATE.write_bytes(state)


def is_killed(after: float | None) -> bool:
    """Start a run, and say whether it was still going after that many seconds."""
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join(after)
    process.kill()
    process.join()
    if process.exitcode not in (0, -signal.SIGKILL):
        sys.exit(f"A run failed by itself, with status {process.exitcode}.")
    return process.exitcode != 0


def drafts() -> set[str]:
    return {name for name in os.listdir() if name.endswith(".tmp")}


def faults_after_a_kill(expected: tuple[bytes, dict[str, Any]]) -> list[str]:
    faults = []
    if OUT.exists() and OUT.read_bytes() != expected[0]:
        faults.append("the output was half written")
    try:
        if STATE.exists():
            omm.Learner.load(STATE)
    except omm.StateError:
        return [*faults, "the state did not open"]
    run()
    if results() != expected:
        faults.append("the next run differed from an uninterrupted one")
    if drafts():
        faults.append("a temporary file outlived the next run")
    return faults


def measure(
    kills: int, random: np.random.Generator, has_ids: bool, adopts: bool
) -> tuple[int, Counter[str]]:
    """The number of kills that interrupted a save, and how often each fault was seen."""
    write_inputs(random, has_ids, adopts)
    run("earlier.omm", "earlier.csv")
    earlier = STATE.read_bytes()
    issued = actions(OUT.read_bytes())
    # With ids, a file's outcomes for earlier plays are learnt first, so the two starts differ.
    expected = {}
    seconds = 0.0
    for state in (earlier, None):
        start_again(state)
        began = time.perf_counter()
        is_killed(after=None)
        seconds = time.perf_counter() - began
        expected[state] = results()
    assert has_ids or adopts or expected[earlier] == expected[None]
    assert actions(expected[earlier][0])[: len(issued)] == issued
    in_saves = 0
    faults = Counter[str]()
    for kill in range(kills):
        state = earlier if kill % 2 or adopts else None
        while True:
            start_again(state)
            before = drafts()
            if is_killed(after=random.uniform(0, seconds)):
                break
        in_saves += any(name.startswith(f".{STATE}.") for name in drafts() - before)
        faults.update(faults_after_a_kill(expected[state]))
    return in_saves, faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--ids", action="store_true")
    parser.add_argument("--adopt", action="store_true")
    arguments = parser.parse_args()
    running.SECONDS_BETWEEN_SAVES = 0.0
    table.LONGEST_CHUNK = 100
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        random = np.random.default_rng(arguments.seed)
        in_saves, faults = measure(arguments.kills, random, arguments.ids, arguments.adopt)
    print(f"{arguments.kills} kills, {in_saves} of them during a save: {faults.total()} faults.")
    for fault, count in faults.items():
        print(f"After {count}, {fault}.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
