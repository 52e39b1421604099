"""The obvious response: an action set to the mean of an outcome of the same shape."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from omm_dsl.compiler.checking.declarations import all_indices
from omm_dsl.language import tree
from omm_dsl.language.words import unused_name

MOST_GUESSES = 6


def declarations(program: tree.Program, role: str) -> list[tree.Declaration]:
    return [s for s in program.statements if isinstance(s, tree.Declaration) and s.role == role]


def blank_response(program: tree.Program, action: tree.Declaration) -> tree.Respond:
    """A response with the action's indices, and an oracle in the place of an expression."""
    taken = {s.name for s in program.statements} | {index.name for index in action.indices}
    named = (replace(i, name=i.name or unused_name("k", taken)) for i in all_indices(action))
    return tree.Respond(action.name, tuple(named), tree.Call("oracle", ()))


def _means(program: tree.Program, action: tree.Declaration) -> Iterator[tree.Respond]:
    blank = blank_response(program, action)
    sets = [index.over for index in blank.indices]
    keys = tuple(tree.Name(index.name) for index in blank.indices)
    for outcome in declarations(program, "outcome"):
        own: tree.Expr
        if sets == [index.over for index in all_indices(outcome)]:
            own = tree.Subscript(outcome.name, keys) if keys else tree.Name(outcome.name)
        elif sets == [outcome.domain] and not outcome.indices:
            own = tree.Comparison((tree.Name(outcome.name), *keys), ("==",))
        else:
            continue
        yield replace(blank, value=tree.Call("mean", (own,)))


def obvious_responses(program: tree.Program) -> Iterator[tuple[tree.Respond, ...]]:
    """Some ways to give every action the mean of an outcome."""
    choices = (_means(program, action) for action in declarations(program, "action"))
    return itertools.islice(itertools.product(*choices), MOST_GUESSES)


def with_responses(program: tree.Program, responses: tuple[tree.Respond, ...]) -> tree.Program:
    return replace(program, statements=(*program.statements, *responses))
