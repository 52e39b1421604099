"""Small random specs that the compiler must accept, for property tests."""

import random
from typing import NamedTuple


class Side(NamedTuple):
    """The declarations of a player or of the context, with functions of them for a loss to use.

    - `free` functions may take either sign, and `positive` ones are never negative.
    - `curved` functions are convex for the learner and concave for the adversary, so only
      `positive` ones may multiply them.
    - `gates` are conditions for `when`.
    """

    declarations: str
    free: list[str]
    positive: list[str]
    curved: tuple[str, ...] = ()
    gates: tuple[str, ...] = ()


ACTIONS = {
    "grid": Side(
        "action a: grid(0, 1, 3)",
        ["a", "a^2", "(a - 0.4)", "abs(a - 0.5)", "(a > 0.5)", "sqrt(a)", "bucket(a, 2)"],
        ["a", "(1 - a)^3"],
        gates=("a == 1 / 3", "a < 0.5", "3 * a != 2"),
    ),
    "named": Side(
        'set A = {"l", "m", "r"}\nparam pay[j in A] = [1, -0.5, 0.25]\naction a: A',
        ["pay[a]", '(a == "m")', '(2 if a != "l" else -1)'],
        ['(a in {"l", "r"})'],
        gates=('a == "l"', 'a != "m"', "pay[a] > 0"),
    ),
    "joint": Side(
        "action a: 0..2\naction b: {0, 1.5} where a + b <= 3",
        ["a", "b", "a * b", "(a - b)", "max(a, b)", "a % 2"],
        ["b", "abs(a - b)"],
        gates=("a == 1 and b == 0", "a <= b", "a == 0 or b > 1"),
    ),
    "narrowed": Side(
        "context least: 0..2\naction a: 0..2 where a >= least",
        ["a", "(a - least)", "(a == least)"],
        ["a"],
        gates=("a == 2", "a > least"),
    ),
    "interval": Side(
        "action a: [-1, 2]", ["a", "(1 - a)"], ["(a + 1)"], ("a^2", "abs(a - 0.5)", "max(a, 0)")
    ),
    "box": Side(
        "action w[j in 1..2]: [0, 1] where w[1] + w[2] <= 1.5",
        ["w[1]", "w[2]", "sum(w)", "(w[1] - w[2])"],
        ["w[1]"],
        ("(w[1] - w[2])^2", "max(w)", "norm(w, 1)"),
    ),
    "simplex": Side(
        "action w: simplex(1..3)",
        ["w[1]", "(w[2] - w[3])", "sum(j * w[j] for j in 1..3)"],
        ["w[2]"],
    ),
}
OUTCOMES = {
    "binary": Side(
        "outcome y: {0, 1}", ["y", "(1 - y)", "(y - 0.3)^2", "exp(y)"], ["y"], gates=("y == 1",)
    ),
    "finite": Side(
        "outcome y: {-1, 0, 2}\noutcome u: bool",
        ["y", "y^2", "abs(y)", "u", "u * y", "(y if u else 1)", "min(y, u)"],
        ["u", "y^2"],
        gates=("u", "y >= 0", "y != 0 and not u"),
    ),
    "interval": Side("outcome y: [-1, 1]", ["y", "(0.5 - y)"], ["(y + 1)"]),
    "box": Side(
        "outcome y[j in 1..2]: [0, 1]", ["y[1]", "y[2]", "(y[1] - y[2])", "sum(y)"], ["y[2]"]
    ),
    "concave": Side(
        "outcome y[j in 1..2]: [0, 1]",
        ["y[1]", "y[2]"],
        ["y[1]"],
        ("min(y)", "(-(y[1] - y[2])^2)"),
    ),
    "simplex": Side("outcome y: simplex(1..3)", ["y[1]", "(y[2] - y[3])", "2 * y[3]"], ["y[1]"]),
    "polynomial": Side("outcome y: [0, 1]", ["y", "y^2", "(y - 0.5)^2", "y * (1 - y)"], ["y^2"]),
    "piecewise": Side(
        "outcome y: [-1, 1]",
        ["y", "abs(y)", "max(y, 0.25)", "clip(2 * y, -1, 0.5)", "(y^2 if y > 0 else -y)"],
        ["abs(y - 0.5)"],
    ),
    "smooth": Side(
        "outcome y: smooth(0, 1, 3)",
        ["(y <= 0.5)", "(y > 0.25)", "(0.25 <= y < 0.75)", "bucket(y, 3)"],
        ["(y < 0.5)"],
    ),
    "mixed": Side(
        "outcome u: bool\noutcome y: [0, 1]", ["y", "u", "u * y"], ["u", "y"], gates=("u",)
    ),
}
NO_CONTEXT = Side("", ["1"], ["1"])
CONTEXTS = [
    Side(
        "context x: [0, 1]",
        ["x", "(x - 0.5)", "x^2"],
        ["x", "sqrt(x)"],
        gates=("x < 0.5", "x >= 0.25"),
    ),
    Side(
        "context z: real",
        ["clip(z, -1, 1)", "(z > 0)"],
        ["min(abs(z), 1)"],
        gates=("z > 0", "-1 < z <= 2"),
    ),
    Side(
        "context k: 1..3\ncontext flag: bool",
        ["(k - 2)", "flag", "(k if flag else -1)"],
        ["1 / k", "(not flag)"],
        gates=("flag", "k in {1, 3}", "k == 2 or not flag"),
    ),
]


def random_spec(seed: int, action: str | None = None, outcome: str | None = None) -> str:
    """Return the text of a valid spec. `action` and `outcome` are keys of `ACTIONS`, `OUTCOMES`."""
    rng = random.Random(seed)
    action = action or rng.choice([*ACTIONS])
    outcome = outcome or rng.choice([*OUTCOMES])
    context = rng.choice([NO_CONTEXT, *CONTEXTS])
    sides = context, ACTIONS[action], OUTCOMES[outcome]
    lines = [side.declarations for side in sides if side.declarations]
    grouped = bool(context.gates) and rng.random() < 0.6
    if grouped:
        each = ", each k" if "context k" in context.declarations else ""
        lines.append(f"groups G = {{everyone: true, some: {rng.choice(context.gates)}{each}}}")
    keyword = rng.choice(["loss", "require"])
    for number in range(rng.randint(1, 3)):
        lines.append(_statement(rng, f"{keyword} c{number}", sides, grouped))
    return "\n".join(lines) + "\n"


def _statement(rng, head, sides, grouped):
    """Return a random `loss` or `require`, which begins with `head`."""
    indices = ["g in G"] if grouped and rng.random() < 0.7 else []
    relation = rng.choice(["<=", ">=", "=="]) if head.startswith("require") else "<="
    gates = [rng.choice(side.gates) for side in sides if side.gates and rng.random() < 0.3]
    value = " + ".join(_term(rng, sides, relation == "<=") for _ in range(rng.randint(1, 3)))
    other = _term(rng, sides, may_curve=False)
    if rng.random() < 0.4:
        indices.append("s in {-1, 2}")
        other = f"s * {other}"
    if indices:
        head += f"[{', '.join(indices)}]"
    if gates:
        head += " when " + " and ".join(f"({gate})" for gate in gates)
    if head.startswith("loss"):
        return f"{head}: {value} - {other}"
    within = rng.choice(["", " within 0.1", " within 1"])
    return f"{head}: mean({value}) {relation} mean({other}) + {rng.choice([0, 0.5])}{within}"


def _term(rng, sides, may_curve):
    """Return a random product, with at most one factor from each side."""
    curved_sides = [side for side in sides if side.curved]
    if may_curve and curved_sides and rng.random() < 0.5:
        curved_side = rng.choice(curved_sides)
        factors = [rng.choice(s.curved if s is curved_side else ["1", *s.positive]) for s in sides]
        coefficient = rng.choice(["1", "0.5", "2"])
    else:
        factors = [rng.choice(side.free) for side in sides if rng.random() < 0.8]
        coefficient = rng.choice(["1", "(-1)", "0.5", "(-0.25)", "2"])
    rng.shuffle(factors)
    factors = [f"({factor})" if "%" in factor else factor for factor in factors]
    return " * ".join([f for f in [coefficient, *factors] if f != "1"] or ["1"])
