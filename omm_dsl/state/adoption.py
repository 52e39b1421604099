"""Carry a session over to a changed spec, keeping whatever still means the same.

A track continues if it is unchanged. Groups, estimates and memories continue if they match an old
one: see estimates.py and memories.py. The certificate continues only if all that it depends on is
unchanged. Otherwise it starts again at the next round, and the waiting plays are *carried*: their
outcomes will teach only the estimates and the tracks.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.passes import Compiled
from omm_dsl.engine.rules.anytime import Anytime
from omm_dsl.engine.rules.rule import Saved
from omm_dsl.errors import OmmError
from omm_dsl.language import tree
from omm_dsl.language.dependencies import (
    Dependencies,
    steers,
    with_dependencies,
    with_strict_domain,
)
from omm_dsl.language.tree import walk
from omm_dsl.online.session import Session
from omm_dsl.state import snapshot
from omm_dsl.state.container import Components, Header
from omm_dsl.state.estimates import adopted_estimates, adopted_groups
from omm_dsl.state.memories import adopted_memories, check_totals, matching_memories

CERTIFICATE_COMPONENTS = (
    "coordinates",
    "accounts",
    "rule",
    "sides",
    "smoothness",
    "prices",
    "arrivals",
    "dates",
    "points",
)


class _Certified(NamedTuple):
    """All of a program that its certificate depends on."""

    # For each `prefer` or objective, whether it is a `prefer`. The bounds depend on which kind
    # there is, but not on its expression.
    preferences: list[bool]
    # In order, since that decides which random draw is whose.
    declarations: list[tree.Declaration]
    statements: Dependencies


def _certified_part(program: tree.Program, with_prefer: bool) -> _Certified:
    """Return what the certificate depends on. A preference's text counts only if `with_prefer`."""
    roots = [s for s in program.statements if steers(s)]
    if not with_prefer:
        roots = [s for s in roots if not isinstance(s, tree.Prefer)]
    return _Certified(
        preferences=[s.name == "prefer" for s in program.statements if isinstance(s, tree.Prefer)],
        declarations=[s for s in roots if isinstance(s, tree.Declaration)],
        statements=with_dependencies(program, roots),
    )


def _calls(statements: Dependencies, functions: Collection[str]) -> bool:
    """Whether some statements apply one of these Python functions."""
    calls = (x for s in statements for x in walk(s) if isinstance(x, tree.Call))
    names = (call.arguments[0] for call in calls if call.name == "apply")
    return any(isinstance(name, tree.Text) and name.value in functions for name in names)


def adopt(old: Session, compiled: Compiled, restart_totals: bool = False) -> Session:
    """Return a new session for `compiled` that continues `old`, which is left as it was.

    Only with `restart_totals` may a `total` that caps an action start again at 0.
    """
    header, components = snapshot.capture(old)
    new = Session(compiled, old.options)
    carry_over(new, header, components, old.compiled, restart_totals)
    if new.first_round != old.first_round and isinstance(new.rule, Anytime):
        new.rule.carry_over_from(old.rule)
    # The new ledger starts with the plays that waited, in order. Keep what was issued for them.
    for row, old_row in enumerate(old.ledger.waiting().tolist()):
        action = old.action_of(old_row)
        if action != new.action_of(row):
            new.ledger.as_issued[new.ledger.numbers.item(row)] = action
    return new


def carry_over(
    new: Session, header: Header, components: Components, old: Compiled, restart_totals: bool
) -> None:
    """Fill a new session from a state of the spec `old`, with what still means the same.

    The `components` are edited until they are a state of the new spec, and are then restored.
    """
    changed_functions = snapshot.changed_functions(components["functions"], new.form)
    old_program = _plain_program(old)
    new_program = _plain_program(new.compiled)
    unchanged_statements = _unchanged_statements(old_program, new_program, changed_functions)
    tracks = {
        s.name for s in unchanged_statements if isinstance(s, tree.Average) and s.keyword == "track"
    }
    same_preferences = {s.name for s in unchanged_statements if isinstance(s, tree.Prefer)}

    snapshot.restore_tracks(new, components["tracks"], tracks | same_preferences)
    components["groups"] = adopted_groups(
        components["groups"], old.form, new.form, changed_functions
    )
    components["estimates"] = adopted_estimates(
        components["estimates"], old.form, new.form, changed_functions
    )
    names = matching_memories(old.form, new.form, changed_functions)
    components["memories"] = adopted_memories(components["memories"], new.form, names)
    issued = components["accounts"].fields["issued"]
    if issued:
        check_totals(components["memories"], old.form, new.form, restart_totals)

    # The new session's components are empty, except for the tracks that were just restored.
    _, fresh = snapshot.capture(new)
    components["tracks"] = fresh["tracks"]
    emits = {s for s in new_program.statements if isinstance(s, tree.Emit)}
    if not emits <= unchanged_statements:
        components["emits"] = fresh["emits"]

    # A changed preference may read a context that the waiting plays lack. So if they lack any, a
    # changed preference restarts the certificate.
    plays = components["plays"]
    has_waiting = len(plays.arrays["number"]) > 0
    saved_names = _saved_variables(plays)
    lacks_context = has_waiting and any(v.name not in saved_names for v in new.schema.before_action)
    old_part = _certified_part(old_program, with_prefer=lacks_context)
    new_part = _certified_part(new_program, with_prefer=lacks_context)
    if old_part != new_part or _calls(new_part.statements, changed_functions):
        header = header | {"first_round": issued + 1, "passed_over": {}}
        _restart_certificate(components, fresh)
    elif not same_preferences:
        # Prices are in the units of their objective.
        _restart_prices(components["prices"], fresh["prices"])
    if not same_preferences:
        components["objective_points"] = fresh["objective_points"]
    _check_plays(new, plays)
    snapshot.restore(new, header, components)


def _plain_program(compiled: Compiled) -> tree.Program:
    return tree.Program(tuple(map(with_strict_domain, compiled.program.statements)))


def _unchanged_statements(
    old: tree.Program, new: tree.Program, changed_functions: Collection[str]
) -> set[tree.Statement]:
    """Return the statements that two programs share, together with all that they read."""
    unchanged = set()
    for statement in set(old.statements) & set(new.statements):
        old_meaning = with_dependencies(old, [statement])
        if old_meaning == with_dependencies(new, [statement]) and not _calls(
            old_meaning, changed_functions
        ):
            unchanged.add(statement)
    return unchanged


def _saved_variables(plays: Saved) -> set[str]:
    """Return the names of the variables whose values were saved with the waiting plays."""
    return {*plays.fields["numeric"], *plays.fields["texts"]}


def _restart_prices(prices: Saved, fresh: Saved) -> None:
    """Reset the prices, but keep their sums of losses, so that an excess is still paid back."""
    for name in ("price", "objective_spread", "own_spread"):
        if name in fresh.by_coordinate:
            prices.by_coordinate[name] = fresh.by_coordinate[name]


def _restart_certificate(components: Components, fresh: Components) -> None:
    """Replace the components of the certificate by `fresh` ones, and carry the waiting plays."""
    counts = {name: components["accounts"].fields[name] for name in ("issued", "outcomes", "lost")}
    for name in CERTIFICATE_COMPONENTS:
        components[name] = fresh[name]
    components["accounts"].fields |= counts
    plays = components["plays"].arrays
    plays["is_carried"] = np.ones_like(plays["is_carried"])


def _check_plays(new: Session, plays: Saved) -> None:
    """Refuse a spec that cannot work out the outcomes of the plays that wait."""
    known = _saved_variables(plays)
    known |= {estimate.variable.name for estimate in new.form.estimates}
    needed = nodes.variables(*new.form.computed.values())
    needed = [v for v in needed if v.sort is Reads.CONTEXT and v is not new.form.round]
    if plays.arrays["is_held"].any():
        needed += new.schema.revealed
    lacking = [v for v in needed if v.name not in known]
    if len(plays.arrays["number"]) and lacking:
        raise OmmError(
            f"The plays that wait have no value of '{lacking[0].name}', which the new spec needs "
            "for their outcomes.\nGive them their outcomes, or abandon them, before you adopt it."
        )
