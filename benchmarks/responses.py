"""Rounds of specs with responses, tensors and losses: python benchmarks/responses.py"""

import runpy
from pathlib import Path

import numpy as np
from contests import CONTESTS
from measuring import print_table, timed
from scipy.special import softmax

import omm_dsl as omm

EXAMPLES = Path(__file__).parents[1] / "examples"
CLASSES = """
set K = 1..10
context model[k in K]: [0, 1]
action p: simplex(K)
outcome label: K
respond p[k in K] = mean(label == k) start model[k]
let brier[k in K] = (p[k] - (label == k))^2 - (model[k] - (label == k))^2
require honest[k in K, b in 0..9] when bucket(p[k], 10) == b:
    mean(label == k) == mean(p[k]) within 0.005
require no_worse: mean(sum(brier)) <= 0 within 0.0001
"""
TENSOR = """
set S = 1..20
context L[j in S, a in S, y in S]: [-1, 1]
action a: S
outcome y: S
loss payoff[j in S]: L[j, a, y]
"""
EXPERTS = "action a: 1..100\noutcome c[i in 1..100]: [0, 1]\n"


def run(spec, data):
    """Milliseconds for a round, and its steps if it has responses."""
    seconds, result = timed(lambda: spec.run(data), repeats=2)
    rounds = result.certificate.rounds
    search = result.learner._session.engine.solvers[0].search
    return f"{1000 * seconds / rounds:.3g}", f"{search.points_tried / rounds:.1f}" if search else ""


def live(spec, tensors):
    def loop():
        learner = spec.learner()
        for tensor in tensors:
            learner.update(learner.act({"L": tensor}), {"y": 1})

    return f"{1000 * timed(loop, repeats=2)[0] / len(tensors):.3g}", ""


def measurements(random):
    contest = CONTESTS["regression"](random)
    yield "Regression over a ball, through cvxpy", *run(contest.spec, contest.data)
    logits = 2 * random.normal(size=(3000, 10))
    label = 1 + (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    for name, sharpness in (("sound", 1), ("overconfident", 2)):
        data = {"model": softmax(sharpness * logits, axis=1), "label": label}
        yield f"Ten calibrated classes, from a model that is {name}", *run(omm.loads(CLASSES), data)
    example = runpy.run_path(str(EXAMPLES / "shortest_paths.py"))
    for size in (5, 10):
        edges = len(example["grid_edges"](size))
        data = {"cost": random.random((500, edges)) < random.random(edges)}
        yield f"Shortest paths on a grid of {size} by {size}", *run(example["routing"](size), data)
    tensors = random.uniform(-1, 1, (2000, 20, 20, 20))
    yield (
        "`act` and `update` with a new 20 by 20 by 20 table of losses in each context",
        *live(omm.loads(TENSOR), tensors),
    )
    data = {"c": random.random((20_000, 100))}
    twins = {
        "loss": "loss r[i in 1..100]: c[a] - c[i]",
        "require": "require r[i in 1..100]: mean(c[a]) <= mean(c[i])",
    }
    for keyword, line in twins.items():
        yield f"100 experts as a `{keyword}`", *run(omm.loads(EXPERTS + line), data)


if __name__ == "__main__":
    print_table(("Work", "ms a round", "Steps"), measurements(np.random.default_rng(0)))
