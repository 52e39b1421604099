"""Measure the size of saved states, and the cost of keeping a log of the rows.

    python benchmarks/states.py [--rows 200000]

Times are processor time. It also runs under older releases, for comparison.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd

import omm_dsl as omm

STATE = Path("state")


def seconds(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def make_rows(count: int) -> pd.DataFrame:
    model, luck, region = np.random.default_rng(0).random((3, count))
    names = np.array(["north", "south", "east", "west"])[(4 * region).astype(int)]
    return pd.DataFrame({"model": model, "region": names, "y": (luck < model**2) * 1.0})


def save_and_load(title: str, learner: omm.Learner) -> None:
    saving = seconds(lambda: learner.save(STATE))
    loading = seconds(lambda: learner.load(STATE))
    size = STATE.stat().st_size / 1e6
    print(f"{title}: {size:.3f} MB, saved in {saving:.2f} s and loaded in {loading:.2f} s")


def run_with_state(title: str, spec: omm.Spec, rows: pd.DataFrame, **options: str) -> None:
    STATE.unlink(missing_ok=True)
    first, again = (seconds(lambda: spec.run(rows, state=STATE, **options)) for _ in range(2))
    count = rows[options["id"]].nunique() if options else len(rows)
    print(
        f"{title}: {STATE.stat().st_size / count:.1f} bytes and {first / count * 1e6:.1f} µs for "
        f"each round, and {again / count * 1e6:.1f} µs to run it again"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=200_000)
    rows = make_rows(parser.parse_args().rows)
    spec = omm.problems.recalibration("y", "model", by="region")
    named = rows.assign(order=rows.index)
    # Each outcome comes 40 rounds late, in a row of its own.
    outcomes = named[["order", "y"]].set_axis(rows.index + 40.5)
    interleaved = pd.concat([named.drop(columns="y"), outcomes]).sort_index(ignore_index=True)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        spec.run(rows[:50], delay=1, state="warm")
        save_and_load("300 rounds", spec.run(rows[:300]).learner)
        save_and_load("80,000 waiting plays", spec.run(make_rows(80_000).assign(y=None)).learner)
        run_with_state("Without ids", spec, rows)
        run_with_state("With ids", spec, named, id="order")
        run_with_state("With ids and interleaved outcomes", spec, interleaved, id="order")


if __name__ == "__main__":
    main()
