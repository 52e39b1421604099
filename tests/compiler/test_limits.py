"""Past each limit a spec is refused, and large specs of the usual kinds are not."""

import pytest

import omm_dsl as omm

GAME = "action a: {0, 1}\noutcome y: [0, 1]\n"
CALIBRATION = """
action p: grid(0, 1, {r})
outcome y: {{0, 1}}
context x: real
groups G = {{{groups}}}
require c[g in G, v in grid(0, 1, {r})] when p == v: mean(y) == mean(p) within 0.01
"""


def doubling(first, step, loss):
    steps = (step.format(new=k + 1, old=k) for k in range(60))
    return "\n".join([GAME, first, *steps, f"loss l: {loss}"])


def nested_sums(functions, depth):
    """Each function wraps the one before it in so many sums."""
    lines = [GAME, "let f0(x) = x"]
    for k in range(functions):
        body = "sum(" * depth + f"f{k}(x)" + "".join(f" for i{d} in 1..1)" for d in range(depth))
        lines.append(f"let f{k + 1}(x) = {body}")
    return "\n".join([*lines, f"loss l: f{functions}(a)"])


TOO_LARGE = {
    "characters": (GAME + "#" * 600_000, "500,000 characters"),
    "signs": (GAME + "loss l: " + "-" * 400_000 + "a", "100,000 words"),
    "long sum": (GAME + "loss l: " + "a+" * 200_000 + "a", "100,000 words"),
    "brackets": (GAME + "loss l: " + "(" * 10_000 + "a" + ")" * 10_000, "60 levels"),
    "set": ("set S = 1..10^12", "100,000 members"),
    "buckets": ("context x: [0, 1]\ngroups G = {each bucket(x, 10^12)}", "100,000 buckets"),
    "digits": ("param n = 9^9^9", "300 digits"),
    "squares": (doubling("let x0 = 3", "let x{new} = x{old} * x{old}", "x60"), "300 digits"),
    "lets": (doubling("let x0 = a", "let x{new} = x{old} + x{old}", "x60"), "200,000 terms"),
    "functions": (
        doubling("let f0(x) = x + 1", "let f{new}(x) = f{old}(f{old}(x))", "f60(1)"),
        "200,000 terms",
    ),
    "depth": (doubling("let x0 = a", "let x{new} = abs(1 - x{old})", "x60"), "150 deep"),
    "deep sums": (nested_sums(11, 25), "150 deep"),
    "sums": (GAME + "loss l: sum(sum(a * i * j for i in 1..999) for j in 1..999)", "200,000 terms"),
    "power": (f"context x[i in 1..200]: [0, 1]\n{GAME}loss l: (y + sum(x))^8", "200,000 terms"),
    "tuples": (GAME + "loss l[i in 1..999, j in 1..999]: a", "100,000 tuples"),
    "coordinates": (CALIBRATION.format(r=50, groups="each x max 90000"), "5,000,000 coordinates"),
    "joint": ("action a[i in 1..60]: bool\nloss l: sum(a)", "100,000 joint values"),
    "rows by actions": ("action a: 1..5000\nloss l[i in 1..5000]: (a - i)^2", "5,000,000 steps"),
    "actions by outcomes": (
        "action a: 1..2000\noutcome y: 1..2000\nloss l: abs(a - y)",
        "^<spec>:3:.*5,000,000 steps",
    ),
    "range": ("action a: {0, 1e200}\nloss l: a", "wider than"),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_past_a_limit(name):
    text, limit = TOO_LARGE[name]
    with pytest.raises(omm.SpecError, match=limit):
        omm.loads(text)


@pytest.mark.parametrize(
    ("r", "groups", "coordinates"),
    [
        (1000, "all: true", 2002),
        (50, "each x max 10000", 1_020_000),
        (50, "g[k in 1..10000]: x == k", 1_020_000),
    ],
)
def test_large_calibration(r, groups, coordinates):
    assert omm.loads(CALIBRATION.format(r=r, groups=groups)).coordinates == coordinates


@pytest.mark.parametrize(
    ("domain", "mine"), [("K", "c[a]"), ("simplex(K)", "sum(a[i] * c[i] for i in K)")]
)
def test_a_thousand_experts(domain, mine):
    text = f"set K = 1..1000\naction a: {domain}\noutcome c[k in K]: [0, 1]\n"
    spec = omm.loads(f"{text}require r[k in K]: mean({mine}) <= mean(c[k])")
    assert spec.coordinates == 1000
    assert len(spec.compiled.form.entry_pair) <= 2001
