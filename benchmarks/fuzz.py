"""Fuzz the parser and the compiler: `python -m benchmarks.fuzz --seconds 600`.

Each case is a spec, mutated or generated. A fault is any exception but an `OmmError`, a Python
warning, a case that takes too long, or printed text that does not load back to an equal spec. The
specs with objectives are also played for a few rounds.
"""

from __future__ import annotations

import argparse
import json
import pickle
import random
import re
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import omm_dsl as omm
from tests.random_specs import random_spec

ROOT = Path(__file__).parents[1]
CPU_SECONDS_A_CASE = 30
TOKEN = re.compile(r'\d+\.\d+|\w+|"[^"\n]*"|[<>=!]=|\.\.|\s+|.')
NUMBERS = ["0", "1", "2", "3", "-1", "0.5", "9", "1e-200", "1e200", "inf", "(0 / 0)", "true"]
FUNCTIONS = ["abs", "sqrt", "exp", "log", "floor", "norm", "present", "mean", "month", "sum", "min"]
RESPONSES = ["mean(y)", "mean(y == 1)", "argmax(mean(z[j]) for j in 1..3)", "1", "q"]
OPERATORS = ["+", "-", "*", "*", "/", "%", "^", "<", "<=", "==", "!=", "and", "or"]
SETS = ["1..3", "{}", "3..1", "{0, 1}", '{"u", "v"}', "bool", "grid(0, 1, 2)", "G", "{-1, 2}"]
MOVES = [*SETS[:1], *SETS[3:7], "[0, 1]", "[-1, 1]", "[1, 1]", "[0, 1e200]", "[-2, 3]"]
ODDITIES = [*'()[]{},:="#\n\t\\\0é', "each", "where", "when", "optional", "within", "for", "t"]
PREAMBLE = """\
context x: real
context q: [0, 1] optional
context k: 1..3
context flag: bool optional
context word: text
context day: date
param table[j in 1..3] = [1, 0, -2]
groups G = {all: true, each k, low: x < 0}
"""
NAMES = ["x", "q", "k", "flag", "t", "i", *["a", "y"] * 6, "b[1]", "b[2]", "z[1]", "z[k]"]


def expression(rng: random.Random, names: list[str], depth: int) -> str:
    def part() -> str:
        return expression(rng, names, depth - 1)

    if depth <= 0 or rng.random() < 0.15:
        return rng.choice(names if rng.random() < 0.7 else NUMBERS)
    shapes = [
        *[lambda: f"({part()} {rng.choice(OPERATORS[:-2])} {part()})"] * 6,
        *[lambda: f"{rng.choice(FUNCTIONS)}({part()})"] * 2,
        lambda: f"({part()})^{rng.choice(NUMBERS)}",
        lambda: f"({part()} if {condition(rng, names)} else {part()})",
        lambda: f"{rng.choice(['min', 'max'])}({part()}, {part()})",
        lambda: f"clip({part()}, {rng.choice(NUMBERS)}, {rng.choice(NUMBERS)})",
        lambda: f"bucket({part()}, {rng.choice(NUMBERS)})",
        lambda: f"table[{part()}]",
        lambda: f"({part()} in {rng.choice(SETS)})",
        lambda: (
            f"{rng.choice(['sum', 'max', 'norm', 'argmin'])}({part()} for i in {rng.choice(SETS)})"
        ),
    ]
    return rng.choice(shapes)()


def condition(rng: random.Random, names: list[str]) -> str:
    left, right = (expression(rng, names, rng.randint(0, 1)) for _ in range(2))
    test = f"{left} {rng.choice(['<', '<=', '>=', '==', '!='])} {right}"
    others = ["flag", 'word == "u"', 'day < "2020-01-01"', "present(q)"]
    return rng.choice([test, test, f"not {test}", f"{test} or {rng.choice(others)}"])


def generated(rng: random.Random) -> str:
    def maybe(text: str, chance: float = 0.15) -> str:
        return text if rng.random() < chance else ""

    names = [name for name in NAMES if name != "i"]
    value = expression(rng, NAMES, rng.randint(1, 3))
    head = f"c[i in 1..2{maybe(', g in G')}]{maybe(' when ' + condition(rng, names))}"
    estimated = rng.choice(["mean({})", "quantile({}, 0.9)"]).format(expression(rng, ["y", "x"], 1))
    lines = [
        f"action b[j in 1..2]: {rng.choice(MOVES)}",
        f"action a: {rng.choice(MOVES)}{maybe(' where ' + condition(rng, ['a', 'b[1]', 'x']))}",
        rng.choice(["outcome z: simplex(1..3)", f"outcome z[j in 1..3]: {rng.choice(MOVES)}"]),
        f"outcome y: {rng.choice([*MOVES, 'smooth(0, 1, 2)'])}"
        + maybe(" where " + condition(rng, ["y", "z[1]", "k"])),
        maybe(f"groups H = {{each {expression(rng, names[:5], 1)}}}"),
        rng.choice([f"loss {head}: {value}", f"require {head}: mean({value}) == 0 within 0.1"]),
        maybe(f"estimate s = {estimated} given G, {expression(rng, names[:5], 1)}\nemit guess = s"),
        maybe(f"{rng.choice(['prefer', 'emit e =', 'track m:'])} {expression(rng, names, 2)}"),
    ]
    if rng.random() < 0.3:
        first, second = (expression(rng, RESPONSES, rng.randint(0, 1)) for _ in range(2))
        start = maybe(" start " + expression(rng, names[:5], 1), 0.5)
        lines += [f"respond b[j in 1..2] = {first}", f"respond a = {second}{start}"]
    return PREAMBLE + "\n".join(lines)


def with_an_objective(rng: random.Random) -> str:
    """A small spec of objectives, sight, memories, subgames, estimates and functions of means."""

    def maybe(text: str, chance: float = 0.4) -> str:
        return text if rng.random() < chance else ""

    def term(names: list[str]) -> str:
        return expression(rng, names, 1) if rng.random() < 0.2 else rng.choice(names)

    known = ["k", "clip(x, -1, 1)", '(word == "u")', "(q if present(q) else 0)"]
    past = rng.choice(["a", "b[1]", "a * k", "q", "previous(a, 0)", "flag"])
    known += [f"previous({past}, {rng.choice(NUMBERS[:6])})", f"min(total({past}), 3)"]
    sight = rng.choice(["a == 1", "a != 1 or k == 2", "k > 1", "flag", "b[1] == 1"])
    moves = ["a", "(a == 1)", "b[1]", "sum(b)", "(b[2] - a)^2"]
    outcomes = ["y", "y^2", "(y > 0.5)", "z[1]", "z[k]", "1", f"(y if {sight} else 0)"]

    def mean() -> str:
        return f"mean({term(known)} * {term(moves)} * {term(outcomes)})"

    learning = maybe(" from q") + maybe(" given G, x, word, mixed") + maybe(" using trees", 0.05)
    lines = [
        "context mixed: real or text",
        f"action b[j in 1..2]: {rng.choice(['bool', '1..3', '{0, 1}', '[0, 1]'])}",
        f"action a: {rng.choice(['bool', '1..3'])}{maybe(' where a == 1 or total(a) < 4', 0.2)}",
        f"outcome y: {rng.choice(['bool', '1..3', '[0, 1]', '[-2, 3]'])}"
        + maybe(f" seen when {sight}", 0.3),
        f"observe v: real{maybe(f' seen when {sight}', 0.2)}",
        "outcome z[j in 1..3]: [0, 1]" + maybe(" = clip(v, 0, 1)"),
        maybe(f"estimate s = mean({rng.choice(['y', 'z[1]', 'v'])}){learning}"),
        "## a {j} <caption>",
        maybe(f"{rng.choice(['minimize', 'maximize'])} {mean()}{maybe(' - ' + mean())}", 0.85),
        maybe(f"require c[j in 1..2{maybe(', g in G')}]: mean(b[j]) <= {mean()} + 2", 0.6),
        maybe(f"require d{maybe(f' when {sight}')}: {mean()} == 0 within 1"),
        maybe(f"track m[g in G]: {expression(rng, [mean(), mean(), '2'], 1)}"),
        maybe(f"track n: {mean()} <= {mean()} within 0.1", 0.2),
    ]
    if rng.random() < 0.1:
        start = f" start {term(known)}{maybe(' with room', 0.7)}"
        lines[8] = f"respond b[j in 1..2] = 0{start}\nrespond a = 1 start 1"
    return PREAMBLE + "\n".join(lines)


def plays(text: str) -> None:
    """Play a few rounds, show them in every way, and go on from a pickle."""
    with suppress(omm.OmmError):
        result = omm.loads(text).simulate(4, "random")
        assert str(result)
        assert result.details()
        assert json.dumps(result.to_dict(), allow_nan=False)
        try:
            copy = pickle.loads(pickle.dumps(result.learner))
        except omm.StateError as error:
            raise AssertionError(error) from None
        assert copy.certificate() == result.certificate
        row = {
            "x": 0.5,
            "q": 0.5,
            "k": 1,
            "flag": True,
            "word": "u",
            "day": "2020-01-01",
            "mixed": 1,
        }
        assert str(copy.explain(row))
        assert copy.act(row).action == result.learner.act(row).action


def mutated(rng: random.Random, text: str) -> str:
    tokens = TOKEN.findall(re.sub(r"#.*", "", text)) or [""]
    names = [token for token in tokens if token.isidentifier()] or ["x"]
    for _ in range(rng.choice([1, 1, 2, 3])):
        place = rng.choice([k for k, token in enumerate(tokens) if token != " "] or [0])
        token = tokens[place]
        if rng.random() < 0.25:
            options = ["", token * 2, rng.choice(tokens), rng.choice(ODDITIES), rng.choice(SETS)]
        elif token in OPERATORS:
            options = OPERATORS
        else:
            options = [rng.choice(NUMBERS), rng.choice(names), expression(rng, [token], 1)]
        tokens[place] = rng.choice(options)
    return "".join(tokens)


def case(seed: int, corpus: list[str]) -> str:
    rng = random.Random(seed)
    if seed % 3 == 0:
        text = with_an_objective(rng)
        return mutated(rng, text) if seed % 9 == 0 else text
    if seed % 2:
        return generated(rng)
    return mutated(rng, random_spec(seed) if seed % 4 else rng.choice(corpus))


def accepts(text: str) -> bool:
    """Whether a spec compiles. Whatever this raises is a fault."""
    try:
        spec = omm.loads(text)
    except omm.OmmError as error:
        assert str(error)
        return False
    assert all(map(str, spec.warnings))
    assert omm.loads(spec.to_omm()) == spec
    return True


def _give_up(*_: object) -> None:
    raise TimeoutError(f"more than {CPU_SECONDS_A_CASE} s of CPU")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0, help="the first case")
    options = parser.parse_args()
    paths = sorted([*ROOT.glob("examples/*.omm"), *ROOT.glob("tests/*/*.omm")])
    corpus = [path.read_text(encoding="utf-8") for path in paths]
    warnings.simplefilter("error")
    signal.signal(signal.SIGVTALRM, _give_up)
    faults: Counter[str] = Counter()
    cases = accepted = 0
    end = time.monotonic() + options.seconds
    while time.monotonic() < end:
        text = case(options.seed + cases, corpus)
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS_A_CASE)
        try:
            accepted += (is_accepted := accepts(text))
            if is_accepted and "context mixed" in text:
                plays(text)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            frame = next((f for f in frames[::-1] if "omm_dsl" in f.filename), frames[-1])
            kind = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
            faults[kind] += 1
            if faults[kind] == 1:
                shown = text.removeprefix(PREAMBLE).strip()
                print(f"--- case {options.seed + cases}: {kind}: {error}\n{shown}", flush=True)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        cases += 1
    print(f"{cases:,} cases, {accepted:,} compiled, {faults.total():,} faults {dict(faults)}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
