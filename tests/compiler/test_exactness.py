"""Arithmetic on finite sets and `t` against Python's own fractions."""

import math
import operator
import random
from fractions import Fraction

import numpy as np
import pytest

import omm_dsl as omm

IDLE = "action p: {0, 1}\nloss idle: p\n"
OFFSETS = [0, 0, 7, 1000, 100_000, 1_000_000, -1_000_000]
JOINS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
TESTS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}


def written(x):
    return f"({x.numerator} / {x.denominator})"


class Formulas:
    """Random expressions, each as text and as a function of a row of fractions."""

    def __init__(self, seed, leaves="abct"):
        self.random = random.Random(seed)
        self.leaves = leaves
        self.sets = {}
        for name in "abc":
            offset = self.random.choice(OFFSETS)
            parts = self.random.choice([1, 3, 10, 10, 1000])
            self.sets[name] = [offset + Fraction(k, parts) for k in range(1, 8)]
        self.rows = [
            {"t": Fraction(t)}
            | {name: self.random.choice(members) for name, members in self.sets.items()}
            for t in range(1, 25)
        ]

    def declared(self, **roles):
        return "".join(
            f"{roles.get(name, 'context')} {name}: {{{', '.join(map(written, members))}}}\n"
            for name, members in self.sets.items()
        )

    def table(self):
        return [{name: float(row[name]) for name in "abc"} for row in self.rows]

    def make(self, depth):
        pick = self.random.choice
        if not depth:
            name = pick(self.leaves)
            return name, operator.itemgetter(name)
        x, f = self.make(depth - 1)
        y, g = self.make(self.random.randrange(depth))
        small = Fraction(pick([1, 1, 3, 7]), pick([10, 10, 100, 3]))
        # A value that the operand really takes, so that cancellation and ties are common.
        met = f(pick(self.rows))
        join = pick(list(JOINS))
        test = pick(list(TESTS))
        return pick(
            [
                (f"({x} {join} {y})", lambda r: JOINS[join](f(r), g(r))),
                (f"({x} {join} {written(small)})", lambda r: JOINS[join](f(r), small)),
                (f"({x} - {written(met)})", lambda r: f(r) - met),
                (f"({x} % {written(small)})", lambda r: f(r) % small),
                (f"floor({x} / {written(small)})", lambda r: Fraction(math.floor(f(r) / small))),
                (f"({x} / (abs({y}) + {written(small)}))", lambda r: f(r) / (abs(g(r)) + small)),
                (f"({x})^2", lambda r: f(r) ** 2),
                (f"max({x}, {y})", lambda r: max(f(r), g(r))),
                (f"({x} {test} {written(met)})", lambda r: Fraction(TESTS[test](f(r), met))),
                (
                    f"({y} if {x} {test} {written(met)} else {written(small)})",
                    lambda r: g(r) if TESTS[test](f(r), met) else small,
                ),
            ]
        )


@pytest.mark.parametrize("seed", range(40))
def test_every_value_is_the_float_nearest_to_the_fraction(seed):
    formulas = Formulas(seed)
    made = {f"e{k}": formulas.make(1 + k % 4) for k in range(24)}
    emits = "".join(f"emit {name} = 1 * {text}\n" for name, (text, _) in made.items())
    spec = omm.loads(formulas.declared() + IDLE + emits)
    whole = spec.run(formulas.table()).actions
    learner = spec.learner()
    live = [learner.act(row).action for row in formulas.table()]
    for name, (text, exact) in made.items():
        expected = [float(exact(row)) for row in formulas.rows]
        assert whole[name].tolist() == expected, text
        assert [row[name] for row in live] == expected, text


@pytest.mark.parametrize("seed", [*range(40), 56, 129, 155])
def test_a_range_holds_every_value(seed):
    formulas = Formulas(seed)
    made = [formulas.make(1 + k % 3) for k in range(24)]
    emits = "".join(f"emit e{k} = 1 * {text}\n" for k, (text, _) in enumerate(made))
    form = omm.loads(formulas.declared() + IDLE + emits).compiled.form
    for node, (text, exact) in zip(form.emits.values(), made, strict=True):
        low, high = form.ranges(node)
        values = [exact(row) for row in formulas.rows]
        # Ends are floats, so they are as fine as the range is large.
        error = 1e-11 * max(abs(low), abs(high))
        assert low - error <= min(values), text
        assert max(values) <= high + error, text


@pytest.mark.parametrize("seed", range(40))
def test_check_finds_the_exact_value_of_a_test(seed):
    formulas = Formulas(seed, leaves="ab")
    text, exact = formulas.make(2)
    values = [exact({"a": a, "b": b}) for a in formulas.sets["a"] for b in formulas.sets["b"]]
    declared = formulas.declared(b=["context", "outcome"][seed % 2]) + "action p: {0, 1}\n"
    for relation, verdict in (("<=", "feasible"), ("<", "infeasible")):
        test = f"{text} {relation} {written(max(values))}"
        spec = omm.loads(f"{declared}require r: mean(p * ({test})) >= 0.5")
        assert spec.check(steps=4000).verdict == verdict, test


@pytest.mark.parametrize("role", ["context", "outcome"])
def test_a_large_offset_cancels_in_a_loss(role):
    spec = omm.loads(
        f"{role} x: grid(1000000, 1000001, 10)\naction p: {{1000000.3}}\nloss l: (x - p)^2"
    )
    (entry,) = spec.run({"x": [1000000.4, 1000000.1]}).certificate.results
    assert entry.mean == pytest.approx(0.025, abs=1e-12)


def test_a_blank_and_a_zero_divisor_pass_through_fractions():
    spec = omm.loads(
        "context a: grid(0, 1, 10) optional\ncontext b: grid(0, 1, 10)\n"
        f"{IDLE}emit e = max(a / b, 1) + 0.1\nemit big = a / b + 0.1 > 2"
    )
    actions = spec.run({"a": [None, 0.3, 0.3, 0], "b": [0.1, 0.1, 0, 0]}).actions
    np.testing.assert_equal(actions["e"].to_numpy(), [np.nan, 3.1, np.inf, np.nan])
    assert actions["big"].tolist() == [False, True, True, False]


def test_equal_sums_are_one_group():
    spec = omm.loads(
        "context a: grid(0, 1, 10)\ncontext b: grid(0, 1, 10)\naction p: {0, 1}\n"
        "groups G = {each a + b}\nloss l[g in G]: p"
    )
    (entry,) = spec.run({"a": [0.1, 0.3], "b": [0.2, 0]}).certificate.results
    assert (entry.index, entry.rounds) == ({"g": "a + b=0.3"}, 2)


@pytest.mark.parametrize("observed", ["grid(0, 1, 10)", "real"])
@pytest.mark.parametrize("domain", ["grid(0, 1, 10)", "[0, 0.3]"])
def test_a_computed_outcome_is_not_lost_to_rounding(observed, domain):
    spec = omm.loads(
        f"observe a: {observed}\nobserve b: {observed}\noutcome y: {domain} = a + b\n"
        f"{IDLE}track hit: y == 0.3"
    )
    row = {"a": 0.1, "b": 0.2}
    learner = spec.learner()
    learner.update(learner.act({}), row)
    for certificate in (spec.run([row]).certificate, learner.certificate()):
        assert certificate.tracks[0].mean == 1
    with pytest.raises(omm.DataError, match="outside its domain"):
        spec.run([{"a": 0.9, "b": 0.2}])


def test_an_audit_is_exact_on_the_grid_and_takes_other_actions_as_they_are():
    spec = omm.loads("action p: grid(0, 1, 10)\nrequire r: mean(floor((p + 0.1) * 10)) >= 8")
    for action, floor in ((0.7, 8), (0.69, 7)):
        assert spec.audit({"p": [action]}).certificate.results[0].left == floor


def test_the_round_may_be_an_exponent():
    spec = omm.loads(f"{IDLE}emit sign = (-1)^t * 0.1 + 0.2\nemit small = 0.1^t")
    actions = spec.run({"x": range(400)}).actions
    assert actions["sign"].tolist() == [0.1, 0.3] * 200
    assert actions["small"].tolist()[:20] == [float(Fraction(1, 10) ** t) for t in range(1, 21)]
    assert actions["small"].iloc[-1] == 0


def test_a_float_that_stands_for_a_fraction_is_forgiven_its_rounding():
    m = omm.Model()
    sixths = np.linspace(0, 1, 7)
    m.loss("idle", m.action("p", {0, 1}))
    m.emit("place", omm.floor(m.context("x", sixths) * 6))
    m.emit("third", omm.floor(m.context("n", range(7)) * (1 / 3)))
    actions = m.build().run({"x": sixths, "n": range(7)}).actions
    assert actions["place"].tolist() == list(range(7))
    assert actions["third"].tolist() == [n // 3 for n in range(7)]
