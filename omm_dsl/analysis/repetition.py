"""Whether the adversary can repeat a conflict, round after round.

A conflict in one round rules out every learner only if it can be repeated. The adversary picks the
declared contexts, but not a `previous`, a `total`, an estimate or the round's number `t`.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from omm_dsl.analysis.context_game import ContextGame
from omm_dsl.analysis.envelope import Region
from omm_dsl.analysis.witnesses import WitnessSearch
from omm_dsl.compiler.elements import Application, Registry
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Variable
from omm_dsl.compiler.lowering.form import Subgame


def out_of_reach(subgame: Subgame) -> list[Variable]:
    """Return the variables that the game reads and that the adversary cannot hold constant."""
    uncontrolled = _uncontrolled(subgame)
    expressions = [*subgame.layout.selectors, *subgame.coefficients, *_indispensable(subgame)]
    expressions += [*subgame.action_constraints]
    expressions += [line.instance.value for line in subgame.layout.lines]
    expressions += [line.instance.gate for line in subgame.layout.lines]
    return [variable for variable in nodes.variables(*expressions) if variable in uncontrolled]


def repeatable(witnesses: WitnessSearch) -> WitnessSearch | None:
    """Return a witness of a conflict that the adversary can repeat, or None if none is found.

    It is sought in games that are easier for the learner. They lack the coordinates, and the
    limits on the action, that may change while the adversary repeats its moves.
    """
    subgame = witnesses.best_game.subgame
    if not out_of_reach(subgame):
        return witnesses
    originals = dict.fromkeys([witnesses.best_game, *witnesses.games])
    easier = WitnessSearch([game for original in originals for game in _easier_games(original)])
    if not easier.games:
        return None
    for game in easier.games:
        # The best outcome is sure to be possible only in the context where it was found.
        if game.context is witnesses.best_game.context:
            easier.consider(game, witnesses.best_outcome)
        if not easier.is_positive:
            easier.explore(game, tries=2)
    easier.climb(steps=6)
    return easier if easier.is_positive else None


def _uncontrolled(subgame: Subgame) -> set[Variable]:
    """Return `t`, the variables that come from past rounds, and those computed from them."""
    uncontrolled = {subgame.round}
    for each in subgame.derived:
        if isinstance(each, Registry):
            if _reads(each.keys, uncontrolled):
                uncontrolled.add(each.slot)
        elif not isinstance(each, Application) or _reads([each.value], uncontrolled):
            uncontrolled.add(each.variable)
    # Other computed outcomes are taken to be free, and the witness says so.
    remembered = {memory.variable for memory in subgame.memories}
    return uncontrolled | {y for y, node in subgame.computed.items() if _reads([node], remembered)}


def _reads(expressions: Iterable[Node], variables: set[Variable]) -> bool:
    """Whether any of the `expressions` reads any of the `variables`."""
    return not variables.isdisjoint(nodes.variables(*expressions))


def _indispensable(subgame: Subgame) -> list[Node]:
    """Return the expressions that cannot be dropped to make a game easier for the learner."""
    return [
        *subgame.actions.features,
        *subgame.outcomes.derived_features,
        *subgame.outcome_constraints,
    ]


def _easier_games(game: ContextGame) -> Iterator[ContextGame]:
    """Yield versions of a game without the lines and the constraints that may change later.

    If the adversary repeats the contexts that it controls, a conflict in one of these recurs.
    """
    subgame = game.subgame
    uncontrolled = _uncontrolled(subgame)
    # The uncontrolled variables other than the computed outcomes.
    evolving = uncontrolled - set(subgame.computed)
    repeated = {v: value for v, value in game.context.items() if v not in uncontrolled}
    # The contexts of all later rounds.
    later = Region(repeated, {subgame.round: (game.context[subgame.round], math.inf)})

    def may_change(node: Node) -> bool:
        if not _reads([node], evolving):
            return False
        low, high = later.ranges(node)
        return low != high or any(variable.optional for variable in nodes.variables(node))

    if _reads(_indispensable(subgame), evolving):
        return
    drops_constraints = _reads(subgame.actions.constraints, evolving)
    if drops_constraints and subgame.actions.derived_features:
        return
    allowed = game.allowed.copy()
    for action, test in enumerate(subgame.actions.joint.allowed or []):
        lasting = (part for part in nodes.conjuncts(test) if not may_change(part))
        allowed[action] = all(later.enclose(part)[1] > 0 for part in lasting)

    changing = np.array([may_change(coefficient) for coefficient in subgame.coefficients])
    parts = subgame.links.shape[1]
    changing_in_part = np.bincount(subgame.entry_part, changing[subgame.entry_coefficient], parts)
    is_steady = abs(subgame.links) @ changing_in_part == 0
    selectors = list(subgame.layout.selectors)
    changing_selectors = {k for k, selector in enumerate(selectors) if may_change(selector)}
    # The lines whose losses do not change, grouped by those of their selectors that may.
    lines_of: dict[frozenset[int], list[int]] = {}
    for family in subgame.layout.families:
        changing_of_family = frozenset(k for k, _ in family.axes if k in changing_selectors)
        for line in range(family.first_line, family.first_line + family.lines):
            instance = subgame.layout.lines[line].instance
            is_computed = _reads([instance.gate, instance.value], uncontrolled - evolving)
            if game.coordinate[line] >= 0 and is_steady[line] and not is_computed:
                lines_of.setdefault(changing_of_family, []).append(line)
    for changing_of_family, lines in lines_of.items():
        # If only `t` decides when these lines are open, they are open together, and conflict then.
        if not _reads([selectors[k] for k in changing_of_family], uncontrolled - {subgame.round}):
            yield game.restricted(np.array(sorted(lines)), allowed, drops_constraints)
