"""Fuzz the parser and the compiler: `python -m benchmarks.fuzz --seconds 600`.

Each case is a spec, mutated or generated. A fault is any exception but an `OmmError`, a Python
warning, a case that takes too long, or printed text that does not load back to an equal spec.
"""

from __future__ import annotations

import argparse
import random
import re
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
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
            accepted += accepts(text)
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
