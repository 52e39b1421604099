"""How the files in this folder were made. It needs the release c46b8f0: never run it again.

Each case has a state, the rows that follow it, and in `expected.json` what that release knew.
"""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from omm_dsl.runtime.certificate import title

import omm_dsl as omm

SHOPS = """\
set P = grid(0, 1, 4)
context shop: text
context hint: [0, 1]
action p: P
outcome sold: {0, 1}
groups G = {all_shops: true, each shop max 4}
require honest[g in G, v in P] when p == v: mean(sold) == mean(p) within 0.125
require sharp[g in G]: mean((p - sold)^2) <= mean((hint - sold)^2) within 0.015625
track brier[g in G]: (p - sold)^2
"""
LOSS = """\
context shop: text
action guess: {0, 1}
outcome sold: {0, 1}
groups G = {each shop max 4}
loss miss[g in G, k in 1..2]: k * (guess != sold) - 0.25
"""
SMOOTH = """\
context shop: text
action q: grid(0, 1, 20)
outcome score: smooth(0, 1, 3)
groups G = {all_shops: true, each shop max 4}
require covers[g in G]: mean(score <= q) == 0.8 within 0.075
"""
CONTINUOUS = """\
context shop: text
context hint: [0, 1]
action p: [0, 1]
outcome sold: [0, 1]
groups G = {each shop max 4}
loss regret[g in G]: (p - sold)^2 - (hint - sold)^2
"""
PLAYED = 120
# The spec, the learner's options, the plays made before each is updated, and those left waiting.
CASES = {
    "fixed": (omm.loads(SHOPS), {"rule": "fixed", "horizon": 400}, 1, 1),
    "fixed_batch": (omm.loads(SHOPS), {"rule": "fixed", "horizon": 400, "batch": 4}, 4, 2),
    "prefer": (omm.loads(SHOPS + "prefer (p - hint)^2\n"), {}, 1, 0),
    "loss": (omm.loads(LOSS), {}, 1, 1),
    "smooth": (omm.loads(SMOOTH), {}, 1, 0),
    "continuous": (omm.loads(CONTINUOUS), {}, 1, 1),
    "open_batch": (omm.loads(SHOPS), {"batch": 4}, 4, 2),
    "late": (omm.loads(SHOPS), {}, 4, 2),
    "ready_made": (omm.problems.multicalibration("sold", "hint", by="shop", steps=2), {}, 1, 0),
    "pickled": (omm.loads(SHOPS), {"delta": 0.1}, 1, 1),
}


def make_rows():
    hint, luck, shop, score = np.random.default_rng(1).random((4, 400))
    return pd.DataFrame(
        {
            "shop": np.array(["north", "007", "Zürich"])[(3 * shop).astype(int)],
            "hint": hint.round(2),
            "score": (score**0.7).round(4),
            "sold": (luck < hint**2).astype(int),
        }
    )


def play(learner, rows, together, waiting):
    for start in range(0, PLAYED, together):
        plays = [learner.act(row) for row in rows[start : start + together]]
        for each in plays:
            if each.round <= PLAYED - waiting:
                learner.update(each, rows[each.round - 1])


def known(learner):
    books, weights = learner._session.books, {}
    for j in np.flatnonzero(books.engine.state.accounts["rounds"]).tolist():
        line, index = books.form.layout.locate(j)
        side = {1: "+", -1: "-"}[line.sign] if line.row.relation == "==" else ""
        name = title(line.objective.name, books.roster.named(index)) + side
        weights[name] = books.engine.state.weights[j]
    return {
        "certificate": learner.certificate().to_dict(),
        "weights": weights,
        "waiting": [[play.round, play.context, play.action] for play in learner.pending],
    }


def main():
    frame, expected = make_rows(), {}
    frame.to_csv("rows.csv", index=False)
    for name, (spec, options, together, waiting) in CASES.items():
        learner = spec.learner(seed=3, **options)
        play(learner, frame.to_dict("records"), together, waiting)
        expected[name] = known(learner)
        if name == "pickled":
            Path("pickled.pickle").write_bytes(pickle.dumps(learner, 4))
        else:
            learner.save(f"{name}.state")

    Path("shops.omm").write_text(SHOPS)
    first = frame[:PLAYED].assign(sold=[*frame.sold[: PLAYED - 1].astype(str), ""])
    command = [sys.executable, "-m", "omm_dsl", "run", "shops.omm", "-", "--state", "command.state"]
    subprocess.run(command, input=first.to_csv(index=False).encode(), check=True)
    expected["command"] = known(omm.Learner.load("command.state"))
    Path("expected.json").write_text(json.dumps(expected))

    spec, columns = omm.loads(SHOPS), frame[:40].to_dict("list")
    learner = spec.learner()
    try:
        omm.loads("action p: P")
    except omm.SpecError as found:
        error = found
    others = {
        "spec": spec,
        "result": spec.run(columns),
        "simulation": spec.simulate(20),
        "audit": spec.audit(columns, {"p": "hint"}),
        "streams": spec.run_by(columns, "shop"),
        "check": spec.check(),
        "learner and play": (learner, learner.act({"shop": "north", "hint": 0.5})),
        "error": error,
    }
    Path("others.pickle").write_bytes(pickle.dumps(others, 4))
    for lock in Path().glob("*.lock"):
        lock.unlink()


if __name__ == "__main__":
    main()
