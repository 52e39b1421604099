"""The normal form against a direct reading of the source, on random specs."""

import math
import operator
from collections import defaultdict
from fractions import Fraction
from functools import reduce
from itertools import pairwise

import pytest

import omm_dsl as omm
from omm_dsl.language import tree
from omm_dsl.language.parser import parse
from tests.random_specs import random_spec
from tests.seeds import seeds

OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": operator.mod,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "and": operator.and_,
    "or": operator.or_,
    "in": lambda x, members: x in members,
}
FUNCTIONS = {
    "abs": abs,
    "sqrt": math.sqrt,
    "exp": math.exp,
    "min": lambda *xs: min(xs),
    "max": lambda *xs: max(xs),
    "sum": lambda *xs: sum(xs),
    "norm": lambda *xs: sum(map(abs, xs[:-1])),
    "clip": lambda x, low, high: min(max(x, low), high),
    "bucket": lambda x, parts: min(math.floor(x * parts), parts - 1),
    "mean": lambda x: x,
}


def value(expr, row):
    """What an expression is in one round, in exact arithmetic and with none of the compiler."""
    match expr:
        case tree.Number(constant) | tree.Text(constant) | tree.Boolean(constant):
            return constant
        case tree.Name(name):
            return row[name]
        case tree.Subscript(name, (index,)):
            return row[f"{name}_{value(index, row)}"]
        case tree.Unary(sign, operand):
            return not value(operand, row) if sign == "not" else -value(operand, row)
        case tree.Power(base, exponent):
            return value(base, row) ** value(exponent, row)
        case tree.Chain((first, *rest), symbols):
            steps = zip(symbols, (value(operand, row) for operand in rest), strict=True)
            return reduce(lambda x, step: OPERATORS[step[0]](x, step[1]), steps, value(first, row))
        case tree.Comparison(operands, symbols):
            pairs = pairwise(value(operand, row) for operand in operands)
            return all(OPERATORS[s](*pair) for s, pair in zip(symbols, pairs, strict=True))
        case tree.Conditional(then, test, otherwise):
            return value(then if value(test, row) else otherwise, row)
        case tree.Braces(items):
            return [value(item, row) for item in items]
        case tree.Range(first, last):
            return range(int(value(first, row)), int(value(last, row)) + 1)
        case tree.Reduction("sum", body, (index,)):
            return sum(value(body, row | {index.name: k}) for k in value(index.over, row))
        case tree.Call(name, arguments):
            return FUNCTIONS[name](*(x for argument in arguments for x in elements(argument, row)))
    raise NotImplementedError(expr)


def elements(expr, row):
    if isinstance(expr, tree.Name) and expr.name not in row:
        return [x for name, x in row.items() if name.startswith(f"{expr.name}_")]
    return [value(expr, row)]


def exact(cell):
    if isinstance(cell, str | bool):
        return cell
    simple = Fraction(cell).limit_denominator(100)
    return simple if float(simple) == cell else Fraction(cell)


def groups_of(statements, row):
    for member in next(s for s in statements if isinstance(s, tree.Groups)).members:
        if isinstance(member, tree.Each):
            yield f"k={row['k']}"
        elif value(member.condition, row):
            yield member.name


def by_hand(text, transcript):
    """For each coordinate's name, group and sign `s`: `left - right` in each of its rounds."""
    statements = parse(text).statements
    pay = {"pay_l": 1, "pay_m": Fraction(-1, 2), "pay_r": Fraction(1, 4)}
    losses_by_key = defaultdict(list)
    for record in transcript.to_dict("records"):
        row = pay | {name: exact(cell) for name, cell in record.items()}
        for statement in (s for s in statements if isinstance(s, tree.Average)):
            if statement.when and not value(statement.when, row):
                continue
            names = [index.name for index in statement.indices]
            for g in groups_of(statements, row) if "g" in names else [None]:
                for s in (-1, 2) if "s" in names else [None]:
                    is_loss = statement.keyword == "loss"
                    sides = [statement.value] if is_loss else statement.value.operands
                    amounts = (value(side, row | {"s": s}) for side in sides)
                    losses_by_key[statement.name, g, s].append(float(reduce(operator.sub, amounts)))
    return losses_by_key


@pytest.mark.parametrize("seed", seeds(40, 120))
def test_averages_and_ranges_agree_with_the_source(seed):
    text = random_spec(seed)
    spec = omm.loads(text)
    result = spec.simulate(16, "random" if seed % 3 else "worst", seed=seed)
    expected = by_hand(text, result.transcript)
    entries = {(e.name, e.index.get("g"), e.index.get("s")): e for e in result.certificate.results}
    assert {key: e.rounds for key, e in entries.items()} == {k: len(v) for k, v in expected.items()}
    for key, amounts in expected.items():
        assert entries[key].mean == pytest.approx(sum(amounts) / len(amounts), abs=1e-7), text
    form = spec.compiled.form
    for line, low, high in zip(form.layout.lines, form.line_low, form.line_high, strict=True):
        for (name, _, s), amounts in expected.items():
            if (name, s) == (line.statement.name, line.instance.index.get("s")):
                losses = [line.sign * amount - line.instance.tolerance for amount in amounts]
                assert low - 1e-6 <= min(losses), text
                assert max(losses) <= high + 1e-6, text
