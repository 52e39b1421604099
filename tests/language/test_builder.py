import math

import numpy as np
import pytest

from omm_dsl.errors import SpecError
from omm_dsl.language import functions as omm
from omm_dsl.language import words
from omm_dsl.language.builder import Builder
from omm_dsl.language.parser import parse, parse_expression
from omm_dsl.language.printer import to_text

x = omm.index("x", [1, 2])
z = omm.index("z", [1, 2])


def churn(m):
    """
    param n = 8
    set P = grid(0, 1, n)
    context joined: date
    context plan: text from "Plan name"
    context guess: [0, 1] optional
    action p: P
    outcome left: {0, 1}
    groups G = {each (plan, year(joined)) max 30, late: t > 100, guessed: present(guess)}
    let square(q) = (q - left)^2
    require honest[g in G, v in P] when p == v: mean(left) == mean(p) within 0.5 / n
    prefer abs(p - 0.2)
    track brier[g in G]: square(p)
    """
    n = m.param("n", 8)
    P = m.set("P", omm.grid(0, 1, n))
    joined = m.context("joined", omm.date)
    plan = m.context("plan", omm.text, column="Plan name")
    guess = m.context("guess", omm.interval(0, 1), optional=True)
    p = m.action("p", P)
    left = m.outcome("left", {0, 1})
    cohorts = omm.each(plan, omm.year(joined), max=30)
    G = m.groups("G", cohorts, late=omm.t > 100, guessed=omm.present(guess))
    square = m.let("square", lambda q: (q - left) ** 2)
    g = omm.index("g", G)
    v = omm.index("v", P)
    m.require("honest", omm.mean(left) == omm.mean(p), over=(g, v), when=p == v, within=0.5 / n)
    m.prefer(abs(p - 0.2))
    m.track("brier", square(p), over=g)


def routes(m):
    """
    set Roads = {"west", "east"}
    context open[k in Roads]: bool from "{k} open"
    action road: Roads where open[road]
    outcome delay[k in Roads]: [0, 60]
    loss swap[i in Roads, j in Roads where i != j] when road == i and open[j]: delay[i] - delay[j]
    """
    roads = m.set("Roads", ["west", "east"])
    i, j, k = (omm.index(name, roads) for name in "ijk")
    is_open = m.context("open", omm.boolean, over=k, column="{k} open")
    road = m.action("road", roads, where=lambda road: is_open[road])
    delay = m.outcome("delay", omm.interval(0, 60), over=k)
    m.loss("swap", delay[i] - delay[j], over=(i, j.where(i != j)), when=(road == i) & is_open[j])


def pennies(m):
    """
    set S = 1..2
    param pay[i in S, j in S] = [[1, -1], [-1, 0.5]]
    action a: simplex(S)
    outcome b: simplex(S)
    let row[i in S] = sum(pay[i, j] * b[j] for j in S)
    require fair: -0.5 <= mean(sum(a[i] * row[i] for i in S)) <= 0.5
    """
    S = m.set("S", range(1, 3))
    i = omm.index("i", S)
    j = omm.index("j", S)
    pay = m.param("pay", np.array([[1, -1], [-1, 0.5]]), over=(i, j))
    a = m.action("a", omm.simplex(S))
    b = m.outcome("b", omm.simplex(S))
    row = m.let("row", omm.sum(pay[i, j] * b[j], over=j), over=i)
    m.require("fair", omm.between(-0.5, omm.mean(omm.sum(a[i] * row[i], over=i)), 0.5))


def stock(m):
    """
    context price: real
    action level: grid(0, 1, 50)
    observe sold: real
    outcome demand: smooth(0, 1, 5) = clip(sold / 200, 0, 1)
    groups G = {band[b in 0..2]: floor(price / 10) == b, odd: price % 2 == 1}
    require enough[g in G]: mean(demand <= level) >= 0.8 within 0.1
    emit order = 200 * level if price > 0 else 0
    """
    price = m.context("price", omm.real)
    level = m.action("level", omm.grid(0, 1, 50))
    sold = m.observe("sold", omm.real)
    demand = m.outcome("demand", omm.smooth(0, 1, 5), value=omm.clip(sold / 200, 0, 1))
    b = omm.index("b", omm.integers(0, 2))
    G = m.groups("G", omm.group("band", omm.floor(price / 10) == b, over=b), odd=price % 2 == 1)
    m.require("enough", omm.mean(demand <= level) >= 0.8, over=omm.index("g", G), within=0.1)
    m.emit("order", omm.if_else(price > 0, 200 * level, 0))


def steering(m):
    """
    action u[i in 1..3]: [-1, 1] where norm(u, 1) <= 2
    outcome wind[i in 1..3]: [-1, 1] where norm(wind, inf) <= 0.5
    loss drift[i in 1..3, s in {-1, 1}]: s * (u[i] + wind[i])
    """
    i = omm.index("i", omm.integers(1, 3))
    s = omm.index("s", {1, -1})
    box = omm.interval(-1, 1)
    u = m.action("u", box, over=i, where=lambda u: omm.norm(u, 1) <= 2)
    wind = m.outcome("wind", box, over=i, where=lambda wind: omm.norm(wind, math.inf) <= 0.5)
    m.loss("drift", s * (u[i] + wind[i]), over=[i, s])


@pytest.mark.parametrize("write", [churn, routes, pennies, stock, steering])
def test_a_built_spec_equals_its_text_twin(write):
    write(m := Builder())
    assert m.program() == parse(write.__doc__)
    assert parse(to_text(m.program())) == m.program()


def test_operators_build_what_the_parser_does():
    twins = {
        "1 - x - (z - 2)": 1 - x - (z - 2),
        "2^x / -z": 2**x / -z,
        "0.5 * x": np.float64(0.5) * x,
        "x > 1": np.int64(1) < x,
        "x not in {3, 1}": ~omm.isin(x, [3, 1]),
        "not x or true and z": ~x | (True & z),
        "max(x, z, 0)": omm.max(x, z, 0),
    }
    assert [built.node for built in twins.values()] == [*map(parse_expression, twins)]


def test_every_function_of_the_language_has_a_helper():
    # These two stand for Python functions, and have tests of their own.
    for name in set(words.FUNCTIONS) - {"apply", "oracle"}:
        counts = {"grid": 3, "logit_grid": 3, "smooth": 3, "clip": 3, "bucket": 2, "quantile": 2}
        count = (counts | {"previous": 2}).get(name, 1)
        assert name in omm.__all__
        assert repr(getattr(omm, name)(*[x] * count)) == f"{name}({', '.join('x' * count)})"


def test_spans_point_at_the_python_that_was_written():
    span = ("é", x * (z + 1))[1].node.operands[1].span
    assert span.file == __file__
    assert span.text[span.column - 1 : span.end - 1] == "z + 1"


def test_a_group_can_be_a_predicate_or_a_column():
    m = Builder()
    m.context("in_long", omm.boolean, column="vip")
    m.groups("G", long=len, away="Is away", special="vip")
    assert m.program().predicates == {"in_long_2": len}
    assert m.program() == parse("""
        context in_long: bool from "vip"
        context in_long_2: bool
        context in_away: bool from "Is away"
        groups G = {long: in_long_2, away: in_away, special: in_long}
    """)


def grown(step):
    value = x
    for _ in range(100):
        value = step(value)
    return value


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda m: 1 if x > 1 else 0, "omm.if_else"),
        (lambda m: x > 1 and z > 1, r"\(a\) & \(b\)"),
        (lambda m: 0 <= x <= 1, "omm.between"),
        (lambda m: 1 in x, "omm.isin"),
        (lambda m: x in {1, 2}, "omm.isin"),
        (lambda m: sum(x), "over=i"),
        (lambda m: math.sqrt(x), "omm.sqrt"),
        (lambda m: x ^ 2, r"`\*\*`"),
        (lambda m: x[1][2], "together"),
        (lambda m: m.param("two words", 1), "cannot be a name"),
        (lambda m: m.param("if", 1), "reserved"),
        (lambda m: m.outcome("y", [0, 1]), r"omm.interval\(0, 1\)"),
        (lambda m: m.context("c", float), "omm.real"),
        (lambda m: m.loss("l", x, over=omm.grid(0, 1, 2)), "omm.index"),
        (lambda m: m.groups("G", a=len, b=np.ones(3, bool)), "as a column"),
        (lambda m: m.groups("G", x > 1), "needs a name"),
        (lambda m: m.groups("G"), "no groups"),
        (lambda m: m.let("f", lambda z, y=None: z + omm.index("y", [1])), "hides"),
        (lambda m: m.loss("l", grown(lambda value: -value)), "nested deeper"),
        (lambda m: m.loss("l", grown(lambda value: omm.sum(*[value] * 1000))), "longer than"),
    ],
)
def test_a_mistake_says_what_to_write_and_leaves_the_model_alone(mistake, advice):
    m = Builder()
    with pytest.raises(SpecError, match=advice) as caught:
        mistake(m)
    assert caught.value.diagnostics[0].span.text.lstrip().startswith("(lambda m:")
    assert m.program().statements == ()
    assert m.program().predicates == {}
