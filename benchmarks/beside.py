"""Set this checkout beside an earlier one: python benchmarks/beside.py OTHER [PART ...]

The parts are `actions`, `tables`, `loop` and `cold`. Each checkout works in a process of its own,
and the two take turns. Every time is the least CPU time of its turns, but for `cold`, which is the
least time on the clock. The catalogue is the other checkout's.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import print_table, print_targets, timed

HERE = Path(__file__).parents[1]
SEEDS = (0, 1)
TURNS = 5
# A shorter run would mostly time its own start.
SECONDS_A_RUN = 0.4
MOST_ROUNDS = 200_000
LIVE_ROUNDS = 5000
# The catalogue's specs that are ready-made problems.
READY_MADE = (
    "recalibration",
    "adaptive_intervals",
    "combination",
    "prediction_sets",
    "class_calibration",
    "multicalibration",
    "calibeating",
    "intervals",
)


# What a checkout's process does. Each function imports the package that it finds there.


def use(checkout):
    sys.path.insert(0, str(checkout))


@cache
def load(path):
    import omm_dsl as omm

    return omm.load(path)


def save_new_learner(path, seed, state):
    load(path).learner(seed=seed).save(state)


def actions_from(path, state):
    return load(path).run(path.with_suffix(".csv"), state=state).actions


def sample_rows(path, rounds):
    """So many rows, which are the sample's over and over."""
    sample = pd.read_csv(path.with_suffix(".csv"))
    sample = sample.loc[: sample.dropna().index.max()]
    return sample.iloc[np.arange(rounds) % len(sample)]


def round_time(path, rounds, without="", /, **params):
    """Microseconds a round on the sample's rows, for the spec `without` some of its text."""
    import omm_dsl as omm

    text = path.read_text("utf-8")
    assert without in text
    spec = omm.loads(text.replace(without, ""), **params)
    rows = sample_rows(path, rounds)
    spec.run(rows[:20])
    return 1e6 * timed(lambda: spec.run(rows), repeats=1)[0] / rounds


def simulated_time(path, rounds):
    """Microseconds a round against `worst`, and on a table of what that played."""
    spec = load(path)
    spec.simulate(20)
    seconds, result = timed(lambda: spec.simulate(rounds), repeats=1)
    rows = result.transcript.drop(columns=result.actions.columns)
    return 1e6 * seconds / rounds, 1e6 * timed(lambda: spec.run(rows), repeats=1)[0] / rounds


@cache
def contest_of(name):
    from contests import CONTESTS

    return CONTESTS[name](np.random.default_rng(0))


def contest_time(name, rounds):
    """Microseconds a round on one of the tables of speed.py."""
    contest = contest_of(name)
    seconds, result = timed(lambda: contest.spec.run(contest.head(rounds)), repeats=1)
    return 1e6 * seconds / result.certificate.rounds


def tree_time():
    """Microseconds for `act` with `update` under trees, between two of their fits."""
    import omm_dsl as omm

    x, z, luck = np.random.default_rng(0).random((3, 5000))
    rows = pd.DataFrame({"x": x, "z": z, "y": (x > 0.5) ^ (z > 0.5) ^ (luck < 0.1)})
    spec = omm.problems.recalibration("y", features=["x", "z"], trees=True)
    learner = spec.run(rows[:3500]).learner
    later = rows[3500:].to_dict("records")
    seconds, _ = timed(lambda: [learner.update(learner.act(row), row) for row in later], repeats=1)
    return 1e6 * seconds / len(later)


def live_times():
    """Microseconds for `act` with `update`, and for a round of the NumPy closed form."""
    from speed import live_round

    contest = contest_of("calibration")
    closed_form = 1e6 * timed(lambda: contest.baseline(LIVE_ROUNDS))[0] / LIVE_ROUNDS
    return live_round(contest.spec, contest.data, LIVE_ROUNDS), closed_form


class Checkout:
    def __init__(self, root):
        self.root = root
        self._process = ProcessPoolExecutor(1, get_context("spawn"), use, (root,))

    def __call__(self, work, *arguments, **options):
        return self._process.submit(work, *arguments, **options).result()

    def first_run_time(self, example):
        """The seconds that the README's command takes with nothing in numba's cache."""
        data = example / "doctor_visits.csv"
        command = [sys.executable, "-m", "omm_dsl", "run", example / "readme" / "visits.omm", data]
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {"PYTHONPATH": str(self.root), "NUMBA_CACHE_DIR": folder}
            began = time.perf_counter()
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
            return time.perf_counter() - began


def catalogue(other):
    return sorted(other.root.glob("examples/*.omm"))


def differing_rows(ours, other, path, seed):
    """Both go on from a new learner that the other has saved, so both have its draws."""
    with tempfile.TemporaryDirectory() as folder:
        theirs = Path(folder, "theirs")
        mine = Path(folder, "mine")
        other(save_new_learner, path, seed, theirs)
        shutil.copy(theirs, mine)
        old = other(actions_from, path, theirs)
        new = ours(actions_from, path, mine)
    is_same = [
        np.isclose(new[name], column, rtol=1e-7, atol=1e-9, equal_nan=True)
        if column.dtype.kind == "f"
        else new[name] == column
        for name, column in old.items()
    ]
    return np.flatnonzero(~np.all(is_same, axis=0))


def actions(ours, other):
    differing = 0
    for path in catalogue(other):
        for seed in SEEDS:
            if len(rows := differing_rows(ours, other, path, seed)):
                print(f"{path.stem}, seed {seed}: {len(rows)} rows differ, from row {rows[0] + 1}")
                differing += 1
    yield f"Runs with other actions, of {len(catalogue(other)) * len(SEEDS)}", differing, 0


def least(checkouts, work, *arguments, **options):
    """For each checkout, the least that some work gives in its turns."""
    turns = [[each(work, *arguments, **options) for each in checkouts] for _ in range(TURNS)]
    return np.min(turns, axis=0)


def tables(ours, other):
    from contests import CONTESTS

    ratios = []

    def row(name, work, subject):
        count = 200
        for _ in range(3):
            ours(work, subject, 20)
            count = int(min(1e6 * SECONDS_A_RUN / other(work, subject, count), MOST_ROUNDS))
        new, old = least([ours, other], work, subject, count)
        ratios.append(new / old)
        return name, f"{count:,}", f"{new:.2f}", f"{old:.2f}", f"{new / old:.2f}"

    def rows():
        for name in CONTESTS:
            yield row(f"speed.py {name}", contest_time, name)
        for name in READY_MADE:
            yield row(name, round_time, other.root / "examples" / f"{name}.omm")

    print_table(("Table", "Rounds", "Here, µs", "There, µs", "Ratio"), rows())
    yield "The largest ratio of times a round", max(ratios), 1.15


def loop(ours, other):
    both = [ours, other]
    examples = other.root / "examples"

    def ratio(name, above, below, target):
        print(f"{name}: {above[0]:.2f} µs over {below[0]:.2f} here, ", end="")
        print(f"and {above[1]:.2f} over {below[1]:.2f} there.")
        return name, above[0] / below[0], target

    yield ratio("`act` with `update`, over the closed form", *least(both, live_times).T, 1)
    rounds = 20_000
    for name, part, text, params in [
        ("lending", "seen when", " seen when grant", {}),
        (
            "pacing",
            "total",
            " where not take or bid <= budget - total(take * bid)",
            {"rounds": rounds, "budget": rounds // 4},
        ),
    ]:
        path = examples / f"{name}.omm"
        whole = least(both, round_time, path, rounds, **params)
        plain = least(both, round_time, path, rounds, text, **params)
        yield ratio(f"`{name}`, over the same without `{part}`", whole, plain, 2)
    times = least(both, simulated_time, examples / "calibration.omm", rounds)
    yield ratio("`calibration` against `worst`, over a table", *times.T, 10)
    new, old = least(both, tree_time)
    print(f"A live round with trees: {new:.1f} µs here, and {old:.1f} there.")
    yield "A live round with trees, over the other's", new / old, 0.3


def cold(ours, other):
    example = other.root / "examples"
    turns = [[each.first_run_time(example) for each in (ours, other)] for _ in range(2)]
    new, old = np.min(turns, axis=0)
    print(f"The README's first run: {new:.1f} s here, and {old:.1f} s there.")
    yield "The README's first run, over the other's", new / old, 0.75


PARTS = {part.__name__: part for part in (actions, tables, loop, cold)}

if __name__ == "__main__":
    pair = Checkout(HERE.resolve()), Checkout(Path(sys.argv[1]).resolve())
    figures = [figure for name in sys.argv[2:] or PARTS for figure in PARTS[name](*pair)]
    sys.exit(print_targets(figures) > 0)
