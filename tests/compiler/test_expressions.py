"""The value of each kind of expression, as `emit` and the certificate show it."""

import math

import pytest

import omm_dsl as omm

GAME = "action a: {0}\nloss l: a\n"


def emitted(declarations, expression, **columns):
    """An expression in each row. A table and single rows must give the same."""
    spec = omm.loads(f"{declarations}\n{GAME}emit e = {expression}")
    together = spec.run(columns).actions["e"].tolist()
    learner = spec.learner()
    apart = []
    for cells in zip(*columns.values(), strict=True):
        play = learner.act(dict(zip(columns, cells, strict=True)))
        learner.update(play, {})
        apart.append(play.action["e"])
    assert apart == together
    return together


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("-2^2", -4),
        ("2^3^2", 512),
        ("2^-1", 0.5),
        ("7 - 2 - 1", 4),
        ("8 / 2 * 4", 16),
        ("2 * 7 % 4 * 3", 6),
        ("-7 % 3", 2),
        ("1e-3 * 1000", 1),
        ("0.1 + 0.2 == 0.3", True),
        ("0.3 in grid(0, 1, 10)", True),
        ("bucket(0.3, 10)", 3),
        ("bucket(1, 10)", 9),
        ("1 < 2 < 2", False),
        ("not 1 > 2 and false or true", True),
        ("4 in 1..2 + 2", True),
        ("2 not in {1, 3}", True),
        ("true + true", 2),
        ("1 if false else 2 if true else 3", 2),
        ("sum(i * j for i in 1..3, j in i..3 where i != j)", 11),
        ("sum(i for i in 3..1)", 0),
        ("sum(sum(j for j in 1..i) for i in 1..3)", 10),
        ("max(1, 5, 2) + min(i for i in {4, 3})", 8),
        ("any(i > 2 for i in 1..3) and not all(i > 2 for i in 1..3)", True),
        ("sqrt(0.09) == 0.3", True),
        ("floor(-0.5) + abs(-3) + clip(7, 0, 1)", 3),
        ("1 / 0", math.inf),
    ],
)
def test_constants_are_exact_and_bind_as_in_python(expression, expected):
    assert emitted("context x: real", expression, x=[0]) == [expected]


@pytest.mark.parametrize(
    ("expression", "x", "expected"),
    [
        ("bucket(x, 10)", [0, 0.3, 0.7, 0.0999, 1], [0, 3, 7, 0, 9]),
        ("bucket(x, 100)", [0.57, 0.29, 0.58], [57, 29, 58]),
        ("floor(x / 49)", [48, 49, 98], [0, 1, 2]),
        ("x / x", [49], [1]),
        ("x / 10 == 0.3", [3, 4], [True, False]),
        ("x % 3", [-1, 7], [2, 1]),
        ("45 <= x <= 47", [44, 45.5, 48], [False, True, False]),
        ("floor(x) in 1..2", [0.5, 1.5], [False, True]),
        ("t", [0, 0, 0], [1, 2, 3]),
        ("t in 2..3", [0, 0, 0, 0], [False, True, True, False]),
        ("t % 7 in {1}", [0, 0], [True, False]),
        ("log(x)", [1, 0], [0, -math.inf]),
        ("exp(x) + sqrt(x + 4)", [0], [3]),
    ],
)
def test_functions_of_a_real(expression, x, expected):
    assert emitted("context x: real", expression, x=x) == expected


def test_arithmetic_on_grid_points_is_exact():
    grid = "context x: grid(0, 1, 10)\ncontext z: grid(0, 1, 10)"
    assert emitted(grid, "x + z == 0.3", x=[0.1, 0.1], z=[0.2, 0.3]) == [True, False]
    assert emitted(grid, "bucket(x + z, 10)", x=[0.1], z=[0.7]) == [8]


def test_norms():
    box = "context v[i in 1..2]: real"
    cells = {"v_1": [3], "v_2": [-4]}
    norms = [emitted(box, e, **cells)[0] for e in ("norm(v)", "norm(v, 1)", "norm(v, inf)")]
    assert norms == [5, 7, 4]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("year(date)", [1969, 2024]),
        ("month(date)", [12, 2]),
        ("day(date)", [31, 29]),
        ("weekday(date)", [2, 3]),
        ("hour(date)", [0, 23]),
        ('date >= "2024-02-29"', [False, True]),
        ('date in {"1969-12-31"}', [True, False]),
    ],
)
def test_dates(expression, expected):
    dates = ["1969-12-31", "2024-02-29T23:30:00"]
    assert emitted("context date: date", expression, date=dates) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("present(x)", [True, False]),
        ("x < 5", [True, False]),
        ("x != 5", [True, False]),
        ("not x > 5", [True, True]),
        ("x if present(x) else -1", [2, -1]),
        ('word != "b"', [True, False]),
        ('word not in {"b"}', [True, False]),
        ("1 if flag else 0", [1, 0]),
    ],
)
def test_a_comparison_with_a_blank_is_false(expression, expected):
    blanks = "context x: real optional\ncontext word: text optional\ncontext flag: bool optional"
    cells = {"x": [2, None], "word": ["a", None], "flag": [True, None], "row": [1, 2]}
    assert emitted(blanks, expression, **cells) == expected


def test_tables_lets_and_functions():
    declarations = """
set K = {"p", "q"}
param rate[i in 1..2, k in K] = [[1, 2], [3, 4]]
context kind: K
context n: 1..2
let total[k in K] = sum(rate[i, k] for i in 1..2)
let twice(n) = 2 * n
let shifted(u, v) = twice(u) - v + n
"""
    cells = {"kind": ["q", "p"], "n": [1, 2]}
    assert emitted(declarations, "rate[n, kind]", **cells) == [2, 3]
    assert emitted(declarations, "shifted(total[kind], 1)", **cells) == [12, 9]


def test_keywords_are_ordinary_names_where_they_can_be():
    names = ["month", "max", "settings", "loss", "when", "each", "größe"]
    declarations = "\n".join(f"context {name}: real" for name in names)
    cells = {name: [k] for k, name in enumerate(names)}
    assert emitted(declarations, f"max({', '.join(names)}) + max", **cells) == [7]


def test_column_names():
    declarations = 'context u[i in 1..2, k in {"p"}]: real\ncontext v[m in {"p"}]: real from "{m}%"'
    cells = {"u_1_p": [1], "u_2_p": [2], "p%": [4]}
    assert emitted(declarations, 'u[2, "p"] + v["p"]', **cells) == [6]


def test_params_are_overridden():
    text = "param n = 2\nparam w[i in 1..n] = [1, 2]\naction a: {1}\nloss l[i in 1..n]: w[i] * a"
    results = omm.loads(text, n=3, w=[5, 6, 0.1]).run({"row": [1]}).certificate.results
    assert {e.index["i"]: e.mean for e in results} == pytest.approx({1: 5, 2: 6, 3: 0.1})
