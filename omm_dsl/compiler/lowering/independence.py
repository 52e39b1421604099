"""Split a spec into independent subgames, by union-find on its actions.

Two actions are *tied* if one instance, one `where` or one term of the preference reads both. Each
connected set of actions is a subgame, and one action in it, its *leader*, stands for the set.
Listing all the actions jointly would cost the product of the subgames' sizes, and not their sum.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from omm_dsl.base import limits
from omm_dsl.compiler.checking.scope import Checked
from omm_dsl.compiler.elements import CheckedStatement, Instance, Role
from omm_dsl.compiler.expressions import budget, nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.errors import SpecError

if TYPE_CHECKING:
    from scipy.cluster.hierarchy import DisjointSet


def independent_specs(checked: Checked) -> list[Checked]:
    """Return a spec for each subgame, or only the spec itself if it is all one game."""
    actions = checked.declared(Reads.ACTION)
    # Losses share the one value of their game, and a response answers for all the actions.
    is_indivisible = Role.LOSS in checked.roles or checked.responses or len(actions) < 2
    # Two smooth outcomes are refused, and only lowering them together says so.
    smooth_count = sum(bool(variable.peak) for variable in checked.variables)
    if is_indivisible or smooth_count > 1:
        return [checked]
    instances = [instance for statement in checked.statements for instance in statement.instances]
    preference_terms = list(nodes.summands(checked.preference)) if checked.preference else []
    # cvxpy takes all the intervals in one problem faster than it would take one for each.
    ties = _disjoint_sets(actions, [[v for v in actions if not (v.values or v.simplex)]])
    for roots in (
        *((instance.gate, instance.value) for instance in instances),
        *((test,) for test in checked.action_constraints),
        *((term,) for _, term in preference_terms),
    ):
        _tie(ties, _variables_read(roots, Reads.ACTION))
        if ties.n_subsets == 1:
            return [checked]
    if ties.n_subsets == 1:
        return [checked]
    if ties.n_subsets > limits.SUBGAMES:
        cause = f"the actions make more than {limits.SUBGAMES} subgames, which is the limit"
        raise SpecError(cause, actions[-1].span, "Play one item in each round.")

    # Subgames with finite actions come first. An expression that reads no action goes to the first.
    leaders = list(dict.fromkeys(ties[v] for v in sorted(actions, key=lambda v: not v.values)))

    def leader_of(*roots: Node) -> Variable:
        read = _variables_read(roots, Reads.ACTION)
        return ties[read[0]] if read else leaders[0]

    instances_of: dict[Variable, set[Instance]] = defaultdict(set)
    for instance in instances:
        instances_of[leader_of(instance.gate, instance.value)].add(instance)
    terms_of = defaultdict(list)
    constraints_of = defaultdict(list)
    for factor, term in preference_terms:
        terms_of[leader_of(term)].append(nodes.scaled(factor, term))
    for test in checked.action_constraints:
        constraints_of[leader_of(test)].append(test)
    specs = [
        replace(
            checked,
            variables=[v for v in checked.variables if v not in ties or ties[v] is leader],
            statements=_with_only(checked.statements, instances_of[leader]),
            action_constraints=constraints_of[leader],
            preference=checked.preference and nodes.make("add", *terms_of[leader]),
            tracks=[],
        )
        for leader in leaders
    ]
    return _divide_outcomes(checked, specs)


def _variables_read(roots: Iterable[Node], sorts: Reads) -> list[Variable]:
    touching = [root for root in roots if root.reads_any(sorts)]
    return [variable for variable in nodes.variables(*touching) if variable.sort & sorts]


def _tie(ties: DisjointSet, variables: list[Variable]) -> None:
    for variable in variables[1:]:
        ties.merge(variables[0], variable)


def _disjoint_sets(variables: list[Variable], together: list[list[Variable]]) -> DisjointSet:
    """Return a union-find of variables, with each simplex and each list of `together` joined."""
    # It is slow to import, and most specs have one action.
    from scipy.cluster.hierarchy import DisjointSet

    ties = DisjointSet(variables)
    simplices = defaultdict(list)
    for variable in variables:
        simplices[variable.simplex or variable].append(variable)
    for group in (*simplices.values(), *together):
        _tie(ties, group)
    return ties


def _with_only(
    statements: list[CheckedStatement], instances: set[Instance]
) -> list[CheckedStatement]:
    """Return the statements with only the given `instances`. Any left with none are dropped."""
    budget.spend(sum(len(statement.instances) for statement in statements) // 20, None)
    cut = (
        replace(s, instances=tuple(each for each in s.instances if each in instances))
        for s in statements
    )
    return [statement for statement in cut if statement.instances]


def _divide_outcomes(checked: Checked, specs: list[Checked]) -> list[Checked]:
    """Return the `specs`, each with only the outcomes that it reads or that are tied to those.

    Subgames may share an outcome. Each must then be safe against its own worst value of it.
    """
    outcomes = checked.declared(Reads.OUTCOME)
    read_by = {test: _variables_read([test], Reads.OUTCOME) for test in checked.outcome_constraints}
    ties = _disjoint_sets(outcomes, list(read_by.values()))
    leaders_by_spec = []
    for spec in specs:
        instances = (each for statement in spec.statements for each in statement.instances)
        roots = [node for instance in instances for node in (instance.gate, instance.value)]
        roots.append(spec.preference or nodes.ZERO)
        leaders_by_spec.append({ties[v] for v in _variables_read(roots, Reads.OUTCOME)})
    # The outcomes that no subgame reads go to the first.
    leaders_by_spec[0] |= {ties[variable] for variable in outcomes}.difference(*leaders_by_spec)
    divided = []
    for spec, leaders in zip(specs, leaders_by_spec, strict=True):
        variables = [v for v in spec.variables if v not in ties or ties[v] in leaders]
        tests = [test for test, read in read_by.items() if not read or ties[read[0]] in leaders]
        divided.append(replace(spec, variables=variables, outcome_constraints=tests))
    return divided
