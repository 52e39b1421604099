"""Every prover against brute force, on small random specs with `where` on both sides.

Each formula is valid Python too, so the brute force owes nothing to the compiler. Whatever reads a
continuous move is linear in it, and every corner of its set lies on a grid of quarters.
"""

import itertools
import random

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import omm_dsl as omm
from omm_dsl.analysis import amf
from omm_dsl.compiler.passes import joint_form_of
from omm_dsl.language.parser import parse
from tests.seeds import seeds

DOMAINS = {"{0, 1}": [0, 1], "grid(0, 1, 2)": [0, 0.5, 1], "[0, 1]": [0, 0.25, 0.5, 0.75, 1]}
SHORTCUTS = [amf.by_regret, amf.by_the_mean, amf.by_stages]
CONTEXTS = [0, 0.5, 1]
# For a player's first move U, and for its second move V.
FIRST = ["U <= 0.5", "U >= x", "U <= x", "U >= 0.5"]
SECOND = ["U + V <= 1", "U + V <= 0.5", "V >= U", "V == U", "U + V >= 1", "V <= x", "V >= U + x"]
# For an action A and an outcome Y. Only a finite action may be in a `when`.
LINEAR = ["A - Y", "Y - A", "A * Y - 0.5", "(x - 0.5) * (Y - A)", "y - z - A", "A - 1", "0.5 - A"]
GATES = ["True", "True", "x > 0", "x == 0.5"]


def random_game(seed):
    """Each variable's domain and `where`, and each requirement's `when`, loss and tolerance."""
    rng = random.Random(seed)
    variables = {}
    for first, second in (("a", "b"), ("y", "z")):
        domains = rng.choice([["[0, 1]"], ["{0, 1}", "grid(0, 1, 2)"]])
        for name, wheres in ((first, FIRST), (second, SECOND)):
            where = rng.choice(wheres) if rng.random() < 0.4 else "True"
            variables[name] = rng.choice(domains), where.replace("U", first).replace("V", second)
    is_finite = variables["a"][0] != "[0, 1]"
    requirements = []
    kind = rng.choice(["regret", "forecast", "any"])
    for action, outcome in rng.choice([["ay"], ["ay", "bz"], ["ay", "by"]]):
        gate = rng.choice([*GATES, f"{action} == 1", "a == 0"] if is_finite else GATES)
        if kind == "regret":
            rivals = rng.choice(["0", "1", "01", "01", "0x"])
            losses = [f"(a * y + (1 - a) * z) - ({k} * y + (1 - {k}) * z)" for k in rivals]
        else:
            losses = LINEAR[:2] if kind == "forecast" else rng.sample(LINEAR, rng.randint(1, 2))
        within = rng.choice([0, 0, 0.1, 0.25, 0.5])
        requirements += [
            (gate, x.replace("A", action).replace("Y", outcome), within) for x in losses
        ]
    if not any(moves(variables, "ab", x) and moves(variables, "yz", x) for x in CONTEXTS):
        return random_game(rng.random())
    return variables, requirements


def written(variables, requirements):
    lines = ["context x: grid(0, 1, 2)"]
    for name, (domain, where) in variables.items():
        role = "action" if name in "ab" else "outcome"
        clause = "" if where == "True" else f" where {where}"
        lines.append(f"{role} {name}: {domain}{clause}")
    for k, (gate, loss, within) in enumerate(requirements):
        when = "" if gate == "True" else f" when {gate}"
        lines.append(f"require r{k}{when}: mean({loss}) <= 0 within {within}")
    return "\n".join(lines)


def moves(variables, names, x):
    every = itertools.product(*(DOMAINS[variables[name][0]] for name in names))
    named = (dict(zip(names, values, strict=True), x=x) for values in every)
    return [move for move in named if all(eval(variables[n][1], {}, move) for n in names)]


def values_of(games):
    """For each table, the least over lotteries on its columns of its largest row."""
    count, rows, actions = games.shape
    blocks = np.concatenate([games, -np.ones((count, rows, 1))], axis=2)
    return linprog(
        np.tile([0] * actions + [1], count),
        A_ub=sparse.bsr_array((blocks, np.arange(count), np.arange(count + 1))),
        b_ub=np.zeros(count * rows),
        A_eq=sparse.kron(sparse.eye(count), [[1] * actions + [0]]),
        b_eq=np.ones(count),
        bounds=([(0, None)] * actions + [(None, None)]) * count,
    ).x[actions :: actions + 1]


def tables(variables, requirements):
    """For each context that can occur, the losses by outcome, requirement and action."""
    lines = [compile(f"({g}) * ({loss} - {w})", "", "eval") for g, loss, w in requirements]
    for x in CONTEXTS:
        actions = moves(variables, "ab", x)
        outcomes = moves(variables, "yz", x)
        if actions and outcomes:
            columns = {name: np.array([a[name] for a in actions]) for name in "ab"}
            rows = [[eval(line, {}, columns | y) for line in lines] for y in outcomes]
            yield np.array([[np.broadcast_to(v, len(actions)) for v in row] for row in rows])


def most_forced(game):
    """The most that some lotteries of outcomes force. The AMF value is at least this."""
    forced = []
    rng = np.random.default_rng(0)
    for table in tables(*game):
        mixed = rng.dirichlet(np.full(len(table), 0.5 / len(table)), 40)
        forced += [*values_of(np.concatenate([table, np.tensordot(mixed, table, 1)]))]
    return max(forced)


def lmf_value(game):
    """The value when the learner moves first. The AMF value is at most this."""
    return max(values_of(np.vstack(table)[None])[0] for table in tables(*game))


def shortcuts_that_succeed(seed):
    """Brute force is slow, so it is asked only where a shortcut makes a claim."""
    game = random_game(seed)
    analysis = amf.Analysis(joint_form_of(parse(written(*game))), {}, 4000)
    claims = {prover: upper for prover in SHORTCUTS if (upper := prover(analysis)) < np.inf}
    if claims:
        assert most_forced(game) <= min(claims.values()) + 1e-6, written(*game)
    return set(claims)


@pytest.mark.parametrize("batch", seeds(1, 30))
def test_no_shortcut_claims_less_than_brute_force_finds(batch):
    reached = set().union(*map(shortcuts_that_succeed, range(60 * batch, 60 * batch + 60)))
    assert reached == set(SHORTCUTS) or batch


@pytest.mark.parametrize("seed", seeds(6, 200))
def test_the_brackets_and_the_verdict_agree_with_brute_force(seed):
    game = random_game(seed)
    least = most_forced(game)
    most = lmf_value(game)
    text = written(*game)
    checked = amf.SpecAnalysis(omm.loads(text).compiled.form, {}, 600)
    assert checked.amf.lower <= most + 1e-6, text
    assert least <= checked.amf.upper + 1e-6, text
    # Ends that cross are both dropped, which would hide an unsound one.
    assert checked.amf.lower >= checked.worst.witnesses.value - 1e-6, text
    assert checked.lmf.lower - 1e-6 <= most <= checked.lmf.upper + 1e-6, text
    assert checked.verdict != "feasible" or least <= 1e-7, text
    assert checked.verdict != "infeasible" or most > 1e-7, text


def check(text, **params):
    return omm.loads(text.replace(";", "\n"), **params).check(steps=20_000)


@pytest.mark.parametrize(
    ("later", "verdict"),
    [
        ("[0, 1] where a + b <= 0.5", "infeasible"),
        ("[0, 1] where b >= a", "feasible"),
        ("[0, 1] where b >= a + x / 2", "infeasible"),
    ],
)
def test_a_later_where_binds_an_earlier_action(later, verdict):
    checked = check(
        f"context x: bool;action a: [0, 1];action b: {later};outcome y: [0, 1];outcome z: [0, 1];"
        "require one when x: mean(a) >= mean(y) - mean(z);require two: mean(b) <= 1"
    )
    assert checked.verdict == verdict


@pytest.mark.parametrize(
    "where", ["use[1] <= 0.2", "use[1] == 0.2", "use[1] <= cap", "use[1]^2 <= 0.04"]
)
def test_a_where_on_an_outcome_hides_no_conflict(where):
    checked = check(
        "context cap: [0, 0.2];action a: 1..2;outcome cost[i in 1..2]: [0, 1];"
        f"outcome use[i in 1..2]: [0, 1] where {where};require budget: mean(use[a]) <= 0.5;"
        "require regret[i in 1..2]: mean(cost[a]) <= mean(cost[i])"
    )
    assert checked.verdict == "infeasible"
    assert checked.witness.outcome["use[1]"] <= 0.2 + 1e-6


@pytest.mark.parametrize(
    "extra",
    [
        "estimate guess[k in 1..n] = mean(y[k]);prefer (p[1] - guess[1])^2",
        "action spare: 0..2;emit twice = 2 * spare",
        "outcome other[k in 1..20]: [0, 1] where norm(other) <= 1;track size: sum(other)",
        "context c: text;groups G = {each c};track level[g in G]: p[1]",
    ],
)
@pytest.mark.parametrize("top", [1, 0.9])
def test_what_no_requirement_reads_changes_nothing(extra, top):
    text = (
        f"param n = {12 if top == 1 else 2};action p[k in 1..n]: [0, {top}];"
        "outcome y[k in 1..n]: [0, 1];require unbiased[k in 1..n]: mean(p[k]) == mean(y[k]);"
    )
    plain = check(text)
    assert plain.verdict == ("feasible" if top == 1 else "infeasible")
    checked = check(text + extra)
    assert checked.verdict == plain.verdict
    assert checked.amf == plain.amf
    assert checked.witness == plain.witness


def test_a_fixed_context_outlasts_what_is_left_out():
    spec = omm.loads("""
        context unread: real
        context stock: [0, 1]
        action a: [0, 1] where a <= stock
        require enough: mean(a) >= 0.5
    """)
    verdicts = [spec.check({"unread": 1, "stock": stock}).verdict for stock in (0.3, 0.8)]
    assert verdicts == ["infeasible", "feasible"]


def test_a_witness_says_that_it_takes_a_computed_outcome_as_free():
    text = "observe raw: real;action a: bool;outcome y: [0, 1]{};require low: mean(y) <= 0.6"
    computed = check(text.format(" = clip(raw, 0, 0.5)"))
    given = check(text.format(""))
    assert computed.witness.computed == ("y",)
    assert "computed outcome 'y'" in computed.conflict()
    assert given.witness.computed == ()
    assert "computed" not in given.conflict()
