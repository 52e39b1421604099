"""Recognise regret, for which the best response proves an AMF value of at most 0 at any size."""

from __future__ import annotations

from collections.abc import Iterator

from omm_dsl.compiler import nodes
from omm_dsl.compiler.form import Form
from omm_dsl.compiler.layout import Line
from omm_dsl.compiler.nodes import Node, Reads, make
from omm_dsl.compiler.polynomial import Expander, NotFinite
from omm_dsl.errors import SpecError

Cost = frozenset[object]


def is_regret(form: Form) -> bool:
    """Whether every line is `gate * (c(a) - c(b))` for one cost `c`, less its tolerance.

    The gates must not read the outcome, and `b` must be playable whenever its line is open.
    Then the action of least expected cost leaves no line above 0.
    """
    if not form.actions.is_lottery or any(
        n.row.gate.touches(Reads.OUTCOME) for n in form.layout.lines
    ):
        return False
    try:
        return _Costs(form).fit()
    except (NotFinite, SpecError):
        return False


class _Costs:
    def __init__(self, form: Form) -> None:
        self._form, self._expand = form, Expander()
        self._count = form.actions.size - 1
        self._costs: dict[tuple[Node, int], Cost] = {}

    def _cost(self, node: Node, action: int) -> Cost:
        action = action if node.touches(Reads.ACTION) else 0
        if (node, action) not in self._costs:
            space = self._form.actions
            corner = {variable: int(k == action) for k, variable in enumerate(space.continuous)}
            at = (
                nodes.substitute(node, corner, Reads.ACTION)
                if corner
                else space.joint.fix(node, action)
            )
            self._expand.begin()
            self._costs[node, action] = frozenset(self._expand(at).items())
        return self._costs[node, action]

    def fit(self) -> bool:
        return any(self._fits(rewards) for rewards in (False, True))

    def _fits(self, rewards: bool) -> bool:
        """With `rewards`, the learner's own term is the one that is subtracted."""
        own: dict[int, Cost] = {}
        compared, rivals = set(), []
        for line in self._form.layout.lines:
            mine, theirs = _sides(line, rewards)
            support = (
                self._form.support(line.row) if self._form.actions.draws else range(self._count)
            )
            if (mine, line.row.gate) not in compared:
                compared.add((mine, line.row.gate))
                if any(
                    own.setdefault(a, self._cost(mine, a)) != self._cost(mine, a) for a in support
                ):
                    return False
            swaps = support if theirs.touches(Reads.ACTION) else support[:1]
            rivals += [(line, self._cost(theirs, a)) for a in swaps]
        # An action that no gate lets through has a cost all the same, if it is written in general.
        for mine, _ in compared:
            if mine.touches(Reads.ACTION):
                own = {a: self._cost(mine, a) for a in range(self._count) if a not in own} | own
                break
        actions: dict[Cost, list[int]] = {}
        for action, cost in own.items():
            actions.setdefault(cost, []).append(action)
        return all(
            any(self._playable(b, line) for b in actions.get(cost, ())) for line, cost in rivals
        )

    def _playable(self, action: int, line: Line) -> bool:
        allowed = self._form.actions.joint.allowed
        given = {*nodes.conjuncts(line.row.condition), *nodes.conjuncts(line.row.gate)}
        return not allowed or given.issuperset(nodes.conjuncts(allowed[action]))


def _sides(line: Line, rewards: bool) -> Iterator[Node]:
    """The line as `mine - theirs`, split by the sign of each term."""
    terms = list(nodes.summands(line.row.value, line.sign))
    for sign in (1, -1):
        keep = [nodes.scaled(sign * c, term) for c, term in terms if (c * sign > 0) != rewards]
        yield make("add", *keep)
