"""Specs and synthetic rows that the tests of live learning share."""

import json
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

from omm_dsl.engine.backends.compiled import KernelBackend

SHOPS = """\
param steps = 4
set P = grid(0, 1, steps)

context shop: text
context hint: [0, 1]
action p: P
outcome sold: {0, 1}

groups G = {all_shops: true, each shop max 4}

require honest[g in G, v in P] when p == v: mean(sold) == mean(p) within 0.5 / steps

track brier[g in G]: (p - sold)^2
emit percent = 100 * p
"""
PREFERRING = SHOPS + "prefer (p - hint)^2\n"
CONTINUOUS = """\
context shop: text
context hint: [0, 1]
action p: [0, 1]
outcome sold: [0, 1]
groups G = {each shop max 4}
loss regret[g in G]: (p - sold)^2 - (hint - sold)^2
"""
PENNIES = """\
action guess: {0, 1}
outcome coin: {0, 1}
require fair: mean(guess) == mean(coin)
"""
NEEDS_ECOS = pytest.mark.skipif(not find_spec("ecos"), reason="ecos is not installed")
ECOS = pytest.param("ecos", marks=NEEDS_ECOS)


def sales(rows, seed=0):
    """Any two calls agree on the rows that they share. Three neighbours share a day."""
    hint, luck, shop = np.random.default_rng(seed).random((rows, 3)).T
    return pd.DataFrame(
        {
            "day": np.arange(rows) // 3,
            "shop": np.array(["NA", "007", "Zürich"])[(3 * shop).astype(int)],
            "hint": hint.round(3),
            "sold": (luck < hint**2).astype(int),
        }
    )


def unsettled(frame, last):
    """The frame with its `last` outcomes blank."""
    return frame.assign(sold=frame["sold"].astype("Int64").where(frame.index < len(frame) - last))


def play_through(learner, frame, batch=1):
    """Act on each batch of rows, then update it. Returns the actions."""
    rows = frame.to_dict("records")
    actions = []
    for start in range(0, len(rows), batch):
        plays = [(learner.act(row), row) for row in rows[start : start + batch]]
        for play, row in plays:
            learner.update(play, row)
            actions.append(play.action)
    return actions


class Flaky:
    """Solves like the kernel, but gives the `answer` of a function on the `bad` calls."""

    name = "flaky"

    def __init__(self, bad=(), answer=None):
        self.bad = bad
        self.answer = answer
        self.calls = 0

    def declines(self, game):
        return None

    def solve(self, game):
        self.calls += 1
        return self.answer(game) if self.calls in self.bad else KernelBackend().solve(game)


def printed(outcome, status=0):
    """The certificate that a command printed as strict JSON, without its timing."""
    assert outcome.exit_code == status, outcome.output
    fields = json.loads(outcome.stdout, parse_constant=pytest.fail)
    assert fields.pop("seconds") >= 0
    assert fields.keys() >= {"rounds", "rule", "backend", "guaranteed", "holds", "tracks"}
    for entry in fields["results"]:
        assert entry.keys() >= {"name", "index", "rounds", "mean", "bound", "holds"}
    for track in fields["tracks"]:
        assert track.keys() >= {"name", "index", "rounds", "mean"}
    return fields


def refusal(outcome):
    """The one message of a command that ended with status 2."""
    assert outcome.exit_code == 2, outcome.output
    assert outcome.stdout == "", outcome.output
    assert outcome.stderr.lower().count("error:") == 1
    return outcome.stderr


def read_out(path="out.csv"):
    return pd.read_csv(path, keep_default_na=False, dtype={"shop": str})
