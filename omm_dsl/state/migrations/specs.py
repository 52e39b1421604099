"""Match the spec in an old state with the one that the same Python call gives today.

The old one may hold 0.30000000000000004 for 0.3, or refuse the blanks that a `by` column now
allows.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

import numpy as np

from omm_dsl.compiler.elements import label
from omm_dsl.language import tree
from omm_dsl.language.literals import DecimalCorrections, find_decimals, with_decimals
from omm_dsl.language.tree import walk
from omm_dsl.state.container import Arrays, Header

_LONG_NUMBER = re.compile(r"-?\d+\.\d{10,}(?:e[+-]\d+)?")


def with_blanks_in_by(program: tree.Program) -> tree.Program:
    """Return the program with the `by` columns of a ready-made problem made optional."""
    keys = {
        key.name
        for statement in program.statements
        if isinstance(statement, tree.Groups) and statement.name == "Groups"
        for member in statement.members
        if isinstance(member, tree.Each)
        for key in member.keys
        if isinstance(key, tree.Name) and key.name.startswith("by_")
    }
    statements = (
        replace(s, optional=True) if isinstance(s, tree.Declaration) and s.name in keys else s
        for s in program.statements
    )
    return replace(program, statements=tuple(statements))


def rounding_between(saved: tree.Program, today: tree.Program) -> DecimalCorrections:
    """Return a map from saved numbers to today's, if two programs differ only by rounding.

    Otherwise the map is empty.
    """
    pairs = zip(_numbers(saved), _numbers(today), strict=False)
    differing = {then: now for then, now in pairs if then != now}
    intended = find_decimals(*saved.statements)
    for then, now in differing.items():
        if intended.get(then) != now and not _is_float32_of(then, now):
            return {}
    return differing if with_decimals(saved, differing) == today else {}


def _numbers(program: tree.Program) -> list[Fraction]:
    nodes = (node for statement in program.statements for node in walk(statement))
    return [node.value for node in nodes if isinstance(node, tree.Number)]


def _is_float32_of(then: Fraction, now: Fraction) -> bool:
    with np.errstate(over="ignore"):
        narrow = np.float32(float(now))
    return float(narrow) == float(then) and Fraction(str(narrow)) == now


def respelt(header: Header, arrays: Arrays, decimals: DecimalCorrections) -> tuple[Header, Arrays]:
    """Return a state with the numbers in `decimals` replaced, in its names and its values."""
    signed = {sign * x: sign * meant for x, meant in decimals.items() for sign in (1, -1)}
    labels = {label(x): label(meant) for x, meant in signed.items()}
    text = json.dumps(header["components"])
    text = _LONG_NUMBER.sub(lambda number: labels.get(number[0], number[0]), text)
    floats = {float(x): float(meant) for x, meant in signed.items()}
    mended = {k: _mended(x, floats) for k, x in arrays.items() if k.endswith("/arrays/numbers")}
    return header | {"components": json.loads(text)}, arrays | mended


def _mended(numbers: np.ndarray, floats: Mapping[float, float]) -> np.ndarray:
    return np.reshape([floats.get(x, x) for x in numbers.ravel().tolist()], numbers.shape)
