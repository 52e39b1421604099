"""The dependencies between statements, and a fingerprint of those that affect the learner.

A statement says the same in two specs if it and all that it depends on are equal in both.

A statement *steers* if it is part of the game that the learner plays. A `track` or an `emit` only
reports on that game.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from omm_dsl.language import tree
from omm_dsl.language.printer import show_statement
from omm_dsl.language.tree import walk

Dependencies = frozenset[tree.Statement]


def with_dependencies(program: tree.Program, roots: Iterable[tree.Statement]) -> Dependencies:
    """Return the `roots` and every statement that they depend on, directly or indirectly."""
    declared: dict[str, list[tree.Statement]] = {}
    for statement in program.statements:
        if not isinstance(statement, tree.Average | tree.Emit | tree.Prefer | tree.Respond):
            declared.setdefault(statement.name, []).append(statement)
    reached = set()
    pending = list(roots)
    while pending:
        statement = pending.pop()
        if statement not in reached:
            reached.add(statement)
            for node in walk(statement):
                if isinstance(node, tree.Name | tree.Subscript | tree.Call):
                    pending += declared.get(node.name, ())
    return frozenset(reached)


def steers(statement: tree.Statement) -> bool:
    """Whether a statement is part of the game even if no other statement reads it."""
    if isinstance(statement, tree.Average):
        return statement.keyword != "track"
    if isinstance(statement, tree.Declaration):
        return statement.role in ("action", "outcome")
    return isinstance(statement, tree.Prefer | tree.Respond)


def with_strict_domain(statement: tree.Statement) -> tree.Statement:
    """Return the statement without `optional` or `or text`.

    Those only admit more kinds of cell. They change nothing for rows that are valid without them.
    """
    if isinstance(statement, tree.Declaration):
        domain = tree.Name("real") if statement.domain == tree.REAL_OR_TEXT else statement.domain
        return replace(statement, domain=domain, optional=False)
    return statement


def fingerprint(program: tree.Program) -> int:
    """Return a hash of the statements that steer and of all that they depend on.

    It does not depend on the order of statements, nor on tracks, emits and captions.
    """
    steering = with_dependencies(program, filter(steers, program.statements))
    texts = sorted(show_statement(with_strict_domain(statement)) for statement in steering)
    return int.from_bytes(hashlib.sha256("\n".join(texts).encode(errors="replace")).digest())
