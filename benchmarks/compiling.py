"""How long large specs take to compile, and the editor to answer: python benchmarks/compiling.py"""

from functools import partial
from pathlib import Path

from measuring import print_table, timed

import omm_dsl as omm
from omm_dsl.editor.draft import Draft

EXAMPLES = Path(__file__).parents[1] / "examples"
CLASSES = """
set K = 1..200
action label: K
outcome y: K
require best[k in K]: mean(y == label) >= mean(y == k)
"""


def measurements():
    large = {
        "200 classes, with no regret to any": partial(omm.loads, CLASSES),
        "Calibration on a grid of 10,000": partial(
            omm.load, EXAMPLES / "calibration.omm", r=10_000
        ),
        "Intervals with 10,000 thresholds": partial(
            omm.problems.intervals, "y", "f", scale=1, steps=10_000
        ),
    }
    for name, work in large.items():
        yield name, f"{timed(work)[0]:.2f}"
    texts = (path.read_text("utf-8") for path in EXAMPLES.glob("*.omm"))
    slowest = max(timed(partial(Draft, text))[0] for text in texts)
    yield "The language server's reading of the slowest catalogue spec", f"{slowest:.2f}"


if __name__ == "__main__":
    print_table(("Work", "Seconds"), measurements())
