"""Time `spec.run` beside each baseline, in one process: python benchmarks/speed.py [NAME ...]"""

import sys

import numpy as np
from contests import CONTESTS
from measuring import print_table, timed

HEADER = ("Work", "Ours, µs", "Baseline", "µs", "Ratio", "Our quality", "Its quality")


def compare(contest):
    spec = contest.spec
    few = contest.baseline_rounds

    def actions(rounds, **settings):
        return np.asarray(contest.actions(spec.run(contest.head(rounds), **settings).actions))

    baseline = contest.baseline or (lambda rounds: actions(rounds, backend="ecos"))
    baseline(20)
    # Quality is compared over the same rounds. This also warms everything up.
    our_quality = contest.quality(actions(few))
    ours, result = timed(lambda: spec.run(contest.data))
    theirs, played = timed(lambda: baseline(few), repeats=2)
    ours = 1e6 * ours / result.certificate.rounds
    theirs = 1e6 * theirs / few
    figures = (f"{ours:,.1f}", contest.rival, f"{theirs:,.0f}", f"{theirs / ours:,.1f}")
    return (contest.name, *figures, our_quality, contest.quality(played))


def live_round(spec, data, rounds=5000):
    """Microseconds for one `act` with its `update`."""
    columns = {name: column[:rounds].tolist() for name, column in data.items()}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def loop():
        learner = spec.learner()
        for row in rows:
            learner.update(learner.act(row), row)

    return 1e6 * timed(loop)[0] / len(rows)


if __name__ == "__main__":
    names = sys.argv[1:] or list(CONTESTS)
    print_table(HEADER, (compare(CONTESTS[name](np.random.default_rng(0))) for name in names))
    if "calibration" in names:
        contest = CONTESTS["calibration"](np.random.default_rng(0))
        ours = live_round(contest.spec, contest.data)
        theirs = 1e6 * timed(lambda: contest.baseline(5000))[0] / 5000
        print(f"\nOne `act` with its `update`: {ours:.0f} µs. The closed form: {theirs:.0f} µs.")
