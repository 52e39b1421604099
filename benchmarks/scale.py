"""Many groups, many rows, and starting up: python benchmarks/scale.py"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import print_table, timed

import omm_dsl as omm

EXAMPLES = Path(__file__).parents[1] / "examples"
GROUPED = """
param n = 100
param r = 20
set P = grid(0, 1, r)
context x: 1..n
action p: P
outcome y: {0, 1}
groups G = {every: true, each x}
require calibrated[g in G, v in P] when p == v: mean(y) == mean(p) within 0.5 / r
"""
WAITING = """
import sys, omm_dsl
learner = omm_dsl.load(sys.argv[1]).learner()
for k in range(100_000):
    learner.act({"health": "fair", "diseases": k % 20, "limited": True, "model": 0.7}, id=k)
"""
# A child's peak memory starts from its parent's, so a small process stands in between.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def process(*arguments, repeats=1, **environment):
    """The least wall time of a Python process, and its peak memory in MB."""
    command = [sys.executable, "-c", MEASURE, sys.executable, *map(str, arguments)]
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        peak = subprocess.check_output(command, env=os.environ | environment)
        times.append(time.perf_counter() - began)
    return min(times), int(peak) / 1024


def stream(groups, rows):
    random = np.random.default_rng(0)
    return {"x": random.integers(1, groups + 1, rows), "y": random.integers(0, 2, rows)}


def round_cost(spec, groups, rows=1_000_000, **options):
    data = stream(groups, rows)
    return 1e6 * timed(lambda: spec.run(data, **options))[0] / rows


def two_costs(work, first, second):
    return work, f"{first:.2f} µs, {second:.2f} µs: {second / first:.1f} times"


def wide_and_many(folder, spec):
    data = folder / "rows.csv"
    run = ("-m", "omm_dsl", "run", spec)
    pd.DataFrame(stream(100, 100_000)).assign(shop=np.arange(100_000) % 5000).to_csv(data)
    seconds, _ = process(*run, data, "--by", "shop", "--set", "r=10")
    yield "`omm run --by` on 5,000 streams of 20 rows", f"{seconds:.1f} s"

    unused = ",".join(f"{x:.6f}" for x in np.random.default_rng(0).random(1998))
    with data.open("w") as file:
        print("x,y", *(f"c{k}" for k in range(1998)), sep=",", file=file)
        file.writelines(f"{1 + k % 100},{k % 2},{unused}\n" for k in range(20_000))
    peaks = [process(*run, data, *more)[1] for more in ((), ("--out", folder / "out.csv"))]
    yield "20,000 rows of 2,000 columns, then with `--out`", "{:.0f} MB, {:.0f} MB".format(*peaks)


def measurements(folder):
    costs = [round_cost(omm.loads(GROUPED, n=n), n) for n in (100, 10_000)]
    yield two_costs("A round with 100, then 10,000 groups", *costs)
    specs = {n: omm.problems.recalibration("y", by="x", max_groups=n) for n in (100, 10_000)}
    costs = [round_cost(spec, n, 500_000) for n, spec in specs.items()]
    yield two_costs("The same for `recalibration`", *costs)
    for name, spec in (("100 groups", omm.loads(GROUPED)), ("`recalibration`", specs[100])):
        costs = [round_cost(spec, 100, 200_000, delay=delay) for delay in (None, 100)]
        yield two_costs(f"A round of {name} with no delay, then with a delay of 100", *costs)
    _, peak = process("-c", WAITING, EXAMPLES / "doctor_visits.omm")
    yield "A process with 100,000 waiting plays of `doctor_visits`", f"{peak:.0f} MB"

    (spec := folder / "grouped.omm").write_text(GROUPED)
    program = f"import omm_dsl; omm_dsl.load({str(spec)!r}, n=10_000, r=50).learner()"
    seconds, peak = process("-c", program)
    yield (
        "1,020,102 coordinates: a process that compiles them and makes a learner",
        f"{seconds:.1f} s, {peak:.0f} MB",
    )

    runs = []
    for rows in (10**6, 10**7):
        pd.DataFrame(stream(100, rows)).to_csv(data := folder / "rows.csv", index=False)
        runs.append(process("-m", "omm_dsl", "run", spec, data, "--out", folder / "out.csv"))
    (short, low), (long, high) = runs
    yield (
        "`omm run --out` on 1, then 10 million rows",
        f"{short:.1f} s, {long:.1f} s: {long / short:.1f} times",
    )
    yield "Its peak memory", f"{low:.0f} MB, {high:.0f} MB"

    yield from wide_and_many(folder, spec)

    yield "`omm --help`", f"{process('-m', 'omm_dsl', '--help', repeats=5)[0]:.2f} s"
    example = (
        "-m",
        "omm_dsl",
        "run",
        EXAMPLES / "doctor_visits.omm",
        EXAMPLES / "doctor_visits.csv",
    )
    yield "`omm run` on the catalogue's `doctor_visits`", f"{process(*example, repeats=3)[0]:.1f} s"
    first, _ = process(*example, NUMBA_CACHE_DIR=str(folder / "cache"))
    yield "The same when the kernel must be compiled", f"{first:.0f} s"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print_table(("Work", "Measured"), measurements(Path(folder)))
