"""Override the values of a program's `param` statements with values from Python."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from omm_dsl.compiler.arrays import by_labels, labelled
from omm_dsl.compiler.checking.program import survey
from omm_dsl.compiler.checking.scope import Indexed
from omm_dsl.errors import DataError, SpecError, nearest
from omm_dsl.language import tree
from omm_dsl.language.literals import find_decimals, literal, may_have_labels, with_decimals

Key = tuple[Any, ...]


def with_params(program: tree.Program, values: Mapping[str, Any]) -> tree.Program:
    """Return the program with new `values` for some params: Python values, or syntax trees."""
    _refuse_unknown_params(program, values)
    statements: list[tree.Statement] = []
    from_python = []
    for statement in program.statements:
        if isinstance(statement, tree.Param) and statement.name in values:
            value = values[statement.name]
            if may_have_labels(value):
                before = replace(program, statements=tuple(statements))
                value = _in_declared_order(value, statement, before)
            if not isinstance(value, tree.Expr):
                value = literal(value, statement.span)
                from_python.append(value)
            statement = replace(statement, value=value)
        statements.append(statement)
    changed = replace(program, statements=tuple(statements))
    return with_decimals(changed, find_decimals(*from_python))


def _refuse_unknown_params(program: tree.Program, names: Iterable[str]) -> None:
    params = [each.name for each in program.statements if isinstance(each, tree.Param)]
    for name in names:
        if name in params:
            continue
        if near := nearest(name, params):
            fix = f"Did you mean '{near}'?"
        elif params:
            fix = f"Its params are: {', '.join(params)}."
        else:
            fix = "It declares none."
        raise SpecError(f"the spec has no param '{name}'", fix=fix)


def _in_declared_order(value: Any, param: tree.Param, before: tree.Program) -> Any:
    """Return a labelled value as nested lists, in the order of the param's index sets.

    To find those sets, the statements `before` the param are checked, and then the param as 0.
    """
    placeholder = replace(param, value=literal(0))
    surveyed = survey(replace(before, statements=(*before.statements, placeholder)), is_whole=False)
    if surveyed.mistakes:
        raise SpecError.of(surveyed.mistakes)
    table = surveyed.symbols[param.name].meaning
    keys = list(table.entries) if isinstance(table, Indexed) else [()]
    try:
        return _arranged(value, keys, f"param '{param.name}'")
    except DataError as error:
        cause, _, fix = str(error).partition(".\n")
        raise SpecError(cause, param.span, fix) from None


def _arranged(value: Any, keys: list[Key], subject: str) -> Any:
    """Return a value as nested lists in the order of `keys`, which are the param's index tuples.

    A list of the wrong length is left as it is, for checking to report.
    """
    value = labelled(value)
    if keys == [()]:
        if isinstance(value, Mapping):
            raise DataError(f"{subject} has more levels of labels than indices.\nAdd an index.")
        return value
    keys_under: dict[Any, list[Key]] = defaultdict(list)
    for first, *rest in keys:
        keys_under[first].append(tuple(rest))
    if isinstance(value, Mapping):
        value = by_labels(_nested(value), list(keys_under), subject)
    if not isinstance(value, list | tuple) or len(value) != len(keys_under):
        return value
    return [_arranged(*pair, subject) for pair in zip(value, keys_under.values(), strict=True)]


def _nested(value: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Turn tuple labels, such as a MultiIndex has, into a dict of dicts by their first part."""
    if not all(isinstance(key, tuple) and len(key) > 1 for key in value):
        return value
    levels: dict[Any, dict[Any, Any]] = defaultdict(dict)
    for (first, *rest), item in value.items():
        levels[first][tuple(rest) if len(rest) > 1 else rest[0]] = item
    return levels
