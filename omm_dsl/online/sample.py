"""A uniform sample of a run's rounds, from which a report describes outputs and decisions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.compiler.elements import GroupLabel, label
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.evaluate import Evaluator
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.groups import SeenGroups
from omm_dsl.engine.rounds import RoundTable
from omm_dsl.tables.columns import Kind

MOST_ROUNDS = 40_000
MOST_EMITS = 8
MOST_GROUPS = 50
MOST_DECISIONS = 6
MOST_CONTEXTS = 6
# A variable with at most so many values is shown value by value.
FEW_VALUES = 6
# A numeric context is cut into so many bins, each with about as many rounds.
BINS = 10
# The names by which the two ends of an interval are known.
_LOWER_END = re.compile(r"(?<![a-z])(lower|low)(?![a-z])")
_UPPER_END = {"lower": "upper", "low": "high"}


class Spread(NamedTuple):
    """An output in a group: its quantiles at 10%, 50% and 90%, from so many `rounds`."""

    name: str
    group: str
    rounds: int
    low: float
    median: float
    high: float


class Uptake(NamedTuple):
    """The mean of one decision, such as the share of loans granted, by group or along a context."""

    decision: str
    # Whether the decision is true or false, so that its means are shares.
    is_share: bool
    # The name of a numeric context, or "" for groups.
    along: str
    # The groups' names, or the context's mean in each of its bins.
    places: list[str] | list[float]
    # For each place, the number of sampled rounds and the decision's mean.
    rounds: list[int]
    means: list[float]


class Sample:
    """Keeps each round with the same chance, which halves whenever too many are kept.

    Decisions are described only under an objective. `given` are the variables that a row gives.
    """

    def __init__(self, form: Form, given: Sequence[Variable]) -> None:
        numeric = {name: node for name, node in form.emits.items() if node.kind is Kind.NUMBER}
        self._emits = dict(list(numeric.items())[:MOST_EMITS])
        self._widths = _widths(numeric)
        self._decisions = _decisions(form) if form.objective else {}
        contexts = [v for v in given if v.sort & Reads.CONTEXT] if self._decisions else []
        continuous = {v.column_name: nodes.var(v) for v in contexts if _is_continuous(v)}
        self._numeric_contexts = dict(list(continuous.items())[:MOST_CONTEXTS])
        # Contexts with few values serve as groups, where the spec has none of its own.
        self._stand_in_groups: dict[str, Node] = {}
        if not form.groups:
            for variable in [v for v in contexts if _has_few_values(v)][:MOST_CONTEXTS]:
                self._stand_in_groups |= _cases(variable, "=")
        self._members = form.groups[:MOST_GROUPS] if self._emits or self._decisions else []
        parts = (
            self._emits,
            self._widths,
            self._decisions,
            self._numeric_contexts,
            self._stand_in_groups,
        )
        sampled = [node for part in parts for node in part.values()]
        sampled += [member.slot for member in self._members]
        self._rows = {node: row for row, node in enumerate(dict.fromkeys(sampled))}
        self._evaluator = Evaluator(list(self._rows))
        # The sample, as matrices with a row for each expression and a column for each round.
        self._blocks = [np.zeros((len(self._rows), 0))]
        self._random = np.random.default_rng(0)
        self._chance = 1.0

    def add(self, table: RoundTable, rows: np.ndarray) -> None:
        if not self._rows:
            return
        kept = rows[self._random.random(len(rows)) < self._chance]
        self._blocks.append(self._evaluator.matrix(table.lazy_values(kept), len(kept)))
        if sum(block.shape[1] for block in self._blocks) > MOST_ROUNDS:
            whole = np.concatenate(self._blocks, axis=1)
            self._blocks = [whole[:, self._random.random(whole.shape[1]) < 0.5]]
            self._chance /= 2

    def _values(self, node: Node) -> np.ndarray:
        return np.concatenate([block[self._rows[node]] for block in self._blocks])

    def _masks(self, groups: SeenGroups) -> dict[str, np.ndarray]:
        """Return, for each group by name, which of the sampled rounds are in it."""
        masks = {name: self._values(node) == 1 for name, node in self._stand_in_groups.items()}
        for member in self._members:
            slots = self._values(member.slot)
            free = max(MOST_GROUPS - len(masks), 0)
            for slot in np.unique(slots[slots >= 0])[:free].tolist():
                masks[groups.label(GroupLabel(member, int(slot)))] = slots == slot
        if any(mask.all() for mask in masks.values()):
            return masks
        return {"all rounds": np.ones(sum(b.shape[1] for b in self._blocks), bool)} | masks

    def spreads(self, groups: SeenGroups) -> list[Spread]:
        """Return the spread of each numeric `emit` in each group."""
        return self._spreads(self._emits, groups)

    def widths(self, groups: SeenGroups) -> list[Spread]:
        """Return the spread of the gap between each pair of `emit`s such as `lower` and `upper`."""
        return self._spreads(self._widths, groups)

    def _spreads(self, outputs: dict[str, Node], groups: SeenGroups) -> list[Spread]:
        masks = self._masks(groups) if outputs else {}
        spreads = []
        for name, node in outputs.items():
            values = self._values(node)
            for group, mask in masks.items():
                in_group = values[mask & ~np.isnan(values)]
                if len(in_group):
                    # Infinite values cannot be interpolated.
                    quantiles = np.quantile(in_group, [0.1, 0.5, 0.9], method="nearest").tolist()
                    spreads.append(Spread(name, group, len(in_group), *quantiles))
        return spreads

    def uptakes(self, groups: SeenGroups) -> list[Uptake]:
        """Return each decision's means by group, and along each numeric context."""
        if not (self._decisions and any(block.size for block in self._blocks)):
            return []
        masks = {name: mask for name, mask in self._masks(groups).items() if mask.any()}
        axes: dict[str, dict[Any, np.ndarray]] = {"": masks}
        axes |= {name: _bins(self._values(node)) for name, node in self._numeric_contexts.items()}
        uptakes = []
        for decision, node in self._decisions.items():
            values = self._values(node)
            is_share = node.kind is Kind.BOOL
            for along, parts in axes.items():
                rounds = [int(mask.sum()) for mask in parts.values()]
                means = [float(values[mask].mean()) for mask in parts.values()]
                if parts:
                    uptakes.append(Uptake(decision, is_share, along, list(parts), rounds, means))
        return uptakes


def _widths(emits: dict[str, Node]) -> dict[str, Node]:
    widths: dict[str, Node] = {}
    for name, lower in emits.items():
        partner = _LOWER_END.sub(lambda match: _UPPER_END[match[0]], name)
        if partner != name and partner in emits and len(widths) < MOST_EMITS:
            widths[_LOWER_END.sub("width", name)] = nodes.minus(emits[partner], lower)
    return widths


def _decisions(form: Form) -> dict[str, Node]:
    """Return what to average for each action: the action itself, or a test of each value."""
    decisions: dict[str, Node] = {}
    for variable in form.declared(Reads.ACTION):
        if variable.kind is Kind.BOOL or _is_continuous(variable):
            decisions[variable.column_name] = nodes.var(variable)
        else:
            decisions |= _cases(variable, " = ")
    return dict(list(decisions.items())[:MOST_DECISIONS])


def _has_few_values(variable: Variable) -> bool:
    return variable.kind is Kind.BOOL or 0 < len(variable.values or ()) <= FEW_VALUES


def _is_continuous(variable: Variable) -> bool:
    return variable.kind is Kind.NUMBER and not (_has_few_values(variable) or variable.is_mixed)


def _cases(variable: Variable, sign: str) -> dict[str, Node]:
    """Return a test for each value of a finite variable, under a name that is joined by `sign`."""
    values = (0, 1) if variable.kind is Kind.BOOL else variable.values
    tests = {}
    for value in values or ():
        name = f"{variable.column_name}{sign}{label(value, variable.kind)}"
        tests[name] = nodes.make("eq", nodes.var(variable), nodes.const(value, variable.kind))
    return tests


def _bins(values: np.ndarray) -> dict[float, np.ndarray]:
    """Return which rounds are in each bin of a context, by the bin's mean. Blanks are in none."""
    is_known = np.isfinite(values)
    if not is_known.any():
        return {}
    edges = np.quantile(values[is_known], np.arange(1, BINS) / BINS)
    numbers = np.where(is_known, np.searchsorted(edges, values), -1)
    masks = (numbers == number for number in np.unique(numbers[is_known]))
    return {float(values[mask].mean()): mask for mask in masks}
