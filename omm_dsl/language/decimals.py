"""Evenly spaced floats, as `linspace` and `arange` make them, read as the decimals meant."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction

from omm_dsl.language import tree
from omm_dsl.language.walk import children, rewrite, walk

# From a number that rounding has spoilt, without its sign, to its decimal.
Decimals = dict[Fraction, Fraction]
DIGITS, ERROR = 10, 1e-13


def find_decimals(*roots: tree.Located) -> Decimals:
    found: Decimals = {}
    for root in roots:
        for node in walk(root):
            if isinstance(node, tree.Braces | tree.Brackets) and len(node.items) > 2:
                numbers = [x for x in map(_number, node.items) if x is not None]
                if len(numbers) == len(node.items):
                    found |= _decimals(numbers)
            # A param's own value stays, so that a ready-made problem keeps its spec.
            if not isinstance(node, tree.Param):
                for given, meant in _near_decimals(children(node)):
                    found.setdefault(given, meant)
    return found


def with_decimals(program: tree.Program, decimals: Decimals) -> tree.Program:
    """Mend these numbers everywhere, so that one that was taken from a set stays in it."""

    def mend(node: tree.Located) -> tree.Located:
        if isinstance(node, tree.Number) and node.value in decimals:
            return replace(node, value=decimals[node.value])
        return node

    return replace(program, statements=rewrite(program.statements, mend)) if decimals else program


def _number(node: tree.Expr) -> Fraction | None:
    match node:
        case tree.Number(value):
            return value
        case tree.Unary("-", tree.Number(value)):
            return -value
    return None


def _near_decimals(nodes: Iterable[tree.Located]) -> Iterator[tuple[Fraction, Fraction]]:
    """Floats on their own that miss a short decimal in the last place. `1 - 1e-16` is meant so."""
    for node in nodes:
        if isinstance(node, tree.Number) and node.value.denominator > 10**9:
            meant = Fraction(f"{float(node.value):.8g}")
            is_typed = Fraction(f"{float(node.value):.15g}") == node.value
            if not is_typed and meant.denominator > 1 and abs(node.value / meant - 1) < 1e-15:
                yield node.value, meant


def _decimals(numbers: list[Fraction]) -> Decimals:
    floats = [float(number) for number in numbers]
    step, scale = (floats[-1] - floats[0]) / (len(floats) - 1), max(map(abs, floats))
    is_even = all(abs(floats[0] + k * step - x) <= ERROR * scale for k, x in enumerate(floats))
    if not is_even or abs(step) <= scale * 10.0 ** (2 - DIGITS):
        return {}
    places = DIGITS - math.ceil(math.log10(scale))
    pairs = ((abs(number), round(abs(number), places)) for number in numbers)
    found = {given: meant for given, meant in pairs if 0 < abs(given - meant) <= ERROR * scale}
    # An end such as 1e-15 or `1 - 1e-15` was chosen, to keep clear of 0 or 1.
    for end in (abs(numbers[0]), abs(numbers[-1])):
        if end in found and (found[end] == 0 or Fraction(f"{float(end):.14e}") == end):
            return {}
    return found
