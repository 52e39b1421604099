"""What the benchmarks share: timing, quality measures and tables."""

import time

import numpy as np


def timed(work, repeats=3):
    """The least CPU time of some calls, and the last result."""
    times = []
    for _ in range(repeats):
        began = time.process_time()
        result = work()
        times.append(time.process_time() - began)
    return min(times), result


def calibration_error(forecasts, y, members):
    """The worst group's sum over forecast values of |sum of (y - v)|, divided by its rows."""
    _, value = np.unique(forecasts, return_inverse=True)
    return max(
        abs(np.bincount(value[in_group], (y - forecasts)[in_group])).sum() / in_group.sum()
        for in_group in members.T
        if in_group.any()
    )


def print_table(header, rows):
    """Print Markdown, a row at a time as each is measured."""
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def print_targets(figures):
    """Print each (name, figure, the most that it may be). Return how many are too high."""
    missed = []

    def rows():
        for name, figure, most in figures:
            if not figure <= most:
                missed.append(name)
            yield name, f"{figure:.4g}", f"{most:.4g}", "missed" if name in missed else "met"

    print_table(("Measure", "Figure", "Target, at most", "Result"), rows())
    return len(missed)
