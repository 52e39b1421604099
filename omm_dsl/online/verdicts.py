"""Makes a certificate's entries from the coordinates' sums, and gives each its verdict.

An entry is "met" if its mean is within the tolerance, "missed" if it is outside by more than noise
explains or its bound is broken, and otherwise "unclear". Within a group, a statement's coordinates
are combined by the kind of index that tells them apart:

- *Parts* split the rounds by the value of an action, as `v` does in `when p == v`. They are
  averaged into one *pool*. They are like the bins of a calibration curve, and have nothing to do
  with the parts of the normal form.
- *Rivals*, such as several experts, share their rounds. The hardest to beat stands for them all.
- Any other index, such as a region or a level of coverage, makes *cases*, which are judged apart.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from omm_dsl.compiler.elements import CheckedStatement, GroupLabel, Instance, Role
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.lowering.layout import Layout
from omm_dsl.engine.groups import SeenGroups
from omm_dsl.engine.rules.betting_bounds import largest_noise
from omm_dsl.kernel.arrays import record
from omm_dsl.online.facts import VERDICTS, Entry, GroupResult, Track, Verdict
from omm_dsl.tables.columns import Kind

Key = TypeVar("Key", bound=Hashable)
# The numbers of a statement's lines, by their case and their `Condition.pool`.
PoolLines = dict[tuple[tuple[Any, ...], Hashable], list[int]]

# The numbers of one coordinate that had rounds. `left`, `right`, `limit` and `price` are NaN if
# unknown. Without a bound, `used` only ranks the coordinates.
#   mean, left, right   the averages of `left - right` and of each side, or `mean` of a loss
#   squares, range      the sum of the squared losses, and a bound on the size of one loss
#   limit               the bound on the average of sign * (left - right) - tolerance
#   used                the share of the bound's slack that is used
#   highest             the largest loss that a round can have
#   price               the Lagrange multiplier, under an objective
#   backlog             the most plays that had waited on it at once, by its last settlement
#   most_waiting        the same up to now
SUMS = record(
    "mean left right squares range limit used highest price",
    "coordinate rounds backlog most_waiting",
)
NO_RANGES = np.zeros(0)
# Whatever becomes known only after the action.
REVEALED = Reads.OUTCOME | Reads.OBSERVED


def severity(entry: Entry) -> tuple[bool, int, bool, float]:
    """Return a key that sorts entries from best to worst.

    It compares whether the bound is broken, then the verdict, then whether there are enough rounds,
    and then the excess.
    """
    deciding = entry.deciding if isinstance(entry, GroupResult) else entry
    verdict = VERDICTS.index(entry.verdict or "met")
    return entry.holds is False, verdict, not deciding.is_small, deciding.excess


def _verdict(entry: Entry, squares: float) -> Verdict:
    """Return "met", "missed", or "unclear" if noise could explain the entry's excess."""
    # Sides that are equal can differ by the rounding of their sums.
    rounding = 1e-9 * math.sqrt(squares / entry.rounds) + 1e-12 * abs(entry.left or 0.0)
    if entry.excess <= (rounding if math.isfinite(rounding) else 0.0):
        return "met"
    # A broken bound is a miss: it allows for noise too, and under delays may be the narrower.
    return "missed" if entry.excess > entry.noise or entry.holds is False else "unclear"


def _group_by(key: Callable[[int], Key], rows: Iterable[int]) -> dict[Key, list[int]]:
    by_key = defaultdict(list)
    for row in rows:
        by_key[key(row)].append(row)
    return by_key


class Condition(NamedTuple):
    """An instance's `when`, with the constants taken out of its tests `something == constant`.

    Attributes
    ----------
    pattern
        The `when` without those constants. Two instances with the same pattern and different
        constants never count in the same round.
    pooled
        The constants that are values of an action, and over which results are pooled.
    fixed
        The other constants, such as a region.
    """

    pattern: Hashable
    pooled: tuple[Node, ...]
    fixed: tuple[Node, ...]

    @property
    def pool(self) -> Hashable:
        """A key that the parts of one pool share."""
        return self.pattern, self.fixed

    @classmethod
    def of(cls, instance: Instance) -> Condition:
        # The links of a chain such as `a <= b <= c` are never pooled together.
        pattern: list[Any] = [instance.index.get("link")]
        pooled: list[Node] = []
        fixed: list[Node] = []
        for test in (*nodes.conjuncts(instance.condition), *nodes.conjuncts(instance.gate)):
            constants = [arg for arg in test.args if arg.constant]
            if test.op != "eq" or not constants:
                pattern.append(test)
                continue
            pattern.append(tuple(arg for arg in test.args if not arg.constant))
            # Regrets add up over any actions. Other differences are pooled only over numbers.
            can_pool = _has_rival(instance) or constants[0].kind is Kind.NUMBER
            if test.reads_any(Reads.ACTION) and can_pool:
                pooled += constants
            else:
                fixed += constants
        return cls(tuple(pattern), tuple(pooled), tuple(fixed))


def _has_rival(instance: Instance) -> bool:
    """Whether the instance compares the learner's score with a rival's, and not with a limit."""
    return (
        instance.relation != "=="
        and all(side.reads_any(REVEALED) for side in instance.sides)
        and any(side.reads_any(Reads.ACTION) for side in instance.sides)
    )


def _case_indices(conditions: dict[Instance, Condition]) -> list[str]:
    """Return the indices of one statement whose values make cases. Groups are left out.

    Under `when p == v and region == r`, the index `r` makes cases, and `v` is pooled.
    """
    first = next(iter(conditions))
    names = [name for name, value in first.index.items() if not isinstance(value, GroupLabel)]

    def is_determined(name: str, by: Callable[[Condition], Hashable]) -> bool:
        """Whether instances that agree on `by(condition)` also agree on the index `name`."""
        values: dict[Hashable, Any] = {}
        for instance, condition in conditions.items():
            if values.setdefault(by(condition), instance.index[name]) != instance.index[name]:
                return False
        return True

    varying = [name for name in names if not is_determined(name, lambda _: None)]
    if any(map(_has_rival, conditions)):
        # Any other index picks a rival or a part.
        return [name for name in varying if is_determined(name, lambda when: when.fixed)]
    cases = []
    for name in varying:
        is_same_in_a_pool = is_determined(name, lambda when: when.pool)
        is_outside_the_when = not is_determined(name, lambda when: when)
        if is_same_in_a_pool or is_outside_the_when:
            cases.append(name)
    return cases


class Pools:
    """Finds all the lines of each pool, with those that have had no round.

    That depends only on the spec, so a form keeps one of these for all its certificates.
    """

    def __init__(self, form: Form) -> None:
        self._layout = form.layout
        self._by_statement: dict[tuple[str, ...], PoolLines] = {}

    def lines(self, name: str, case_indices: list[str]) -> PoolLines:
        """Return the lines of the statement `name`. An `==` gives only the first of its two."""
        key = (name, *case_indices)
        if key not in self._by_statement:
            lines = defaultdict(list)
            for number, (statement, instance, sign) in enumerate(self._layout.lines):
                if statement.name == name and sign == instance.signs[0]:
                    case = tuple(instance.index[index] for index in case_indices)
                    lines[case, Condition.of(instance).pool].append(number)
            self._by_statement[key] = dict(lines)
        return self._by_statement[key]


class EntryMaker:
    """Makes the entries of some `SUMS`, in their order, when they are first asked for.

    `backlog` is the most plays that ever waited at once, on all coordinates together.
    `waiting_elsewhere` bounds those that waited on the coordinates which have had no round, and so
    have no sums. `line_ranges` bounds the size of each line's loss, and `pools` lists the lines of
    each pool. Tracks have neither. In the methods, a *row* is an index into the sums.
    """

    def __init__(
        self,
        layout: Layout,
        groups: SeenGroups,
        sums: np.ndarray,
        delta: float,
        backlog: int,
        waiting_elsewhere: int = 0,
        line_ranges: np.ndarray = NO_RANGES,
        pools: Pools | None = None,
    ) -> None:
        self._layout = layout
        self._groups = groups
        self._sums = sums
        self._log_inverse_delta = -math.log(delta)
        self._backlog = backlog
        self._waiting_elsewhere = waiting_elsewhere
        self._line_ranges = line_ranges
        self._pools = pools
        # `_entries` fills these for each row that has an entry: its instance, the names of its
        # groups, and whether those are the group of all rounds.
        self._instances: dict[int, Instance] = {}
        self._group_names: dict[int, tuple[str, ...]] = {}
        self._overall: set[int] = set()

    def entries(self) -> list[Any]:
        """Return an `Entry` for each coordinate, or a `Track` for a track that compares nothing."""
        return list(self._entries.values())

    def by_group(self) -> dict[str, list[GroupResult]]:
        """Return for each statement that compares two sides its result in each group."""
        entries = self._entries
        comparisons = (row for row in entries if self._instances[row].sides)
        by_statement = _group_by(lambda row: entries[row].name, comparisons)
        return {name: self._statement_results(rows) for name, rows in by_statement.items()}

    def _statement_results(self, rows: list[int]) -> list[GroupResult]:
        """Return one statement's result in each group, worst first."""
        instances = dict.fromkeys(self._instances[row] for row in rows)
        conditions = {instance: Condition.of(instance) for instance in instances}
        case_indices = _case_indices(conditions)

        def case_of(row: int) -> tuple[Any, ...]:
            return tuple(self._instances[row].index[name] for name in case_indices)

        name = self._entries[rows[0]].name
        pool_lines = self._pools.lines(name, case_indices) if self._pools else {}
        results = []
        for group_rows in _group_by(self._group_names.__getitem__, rows).values():
            cases = [
                self._case_result(case, case_rows, conditions, pool_lines)
                for case, case_rows in _group_by(case_of, group_rows).items()
            ]
            cases.sort(key=severity, reverse=True)
            results.append(replace(cases[0], cases=tuple(cases)) if len(cases) > 1 else cases[0])
        return sorted(results, key=severity, reverse=True)

    def _case_result(
        self,
        case: tuple[Any, ...],
        rows: list[int],
        conditions: dict[Instance, Condition],
        pool_lines: PoolLines,
    ) -> GroupResult:
        """Return the result of one case in one group, which is that of its worst pool."""
        when = {row: conditions[self._instances[row]] for row in rows}
        pools = []
        for pool, pool_rows in _group_by(lambda row: when[row].pool, rows).items():
            parts = _group_by(lambda row: when[row].pooled, pool_rows)
            pools.append(self._pool_result(list(parts.values()), pool_lines.get((case, pool), [])))
        worst = max(pools, key=severity)
        is_overall = rows[0] in self._overall
        best_of = len(rows) if self._has_best_rival(worst, rows) else 1
        return replace(worst, case=case, is_overall=is_overall, best_of=best_of)

    def _has_best_rival(self, result: GroupResult, rows: list[int]) -> bool:
        """Whether the `rows` all compare one score with rivals, and the result's rival did best."""
        scores = {self._instances[row].sides[result.is_reversed] for row in rows}
        entries = [self._entries[row] for row in rows]
        return (
            result.has_rival
            and len(scores) == 1
            and all(e.rounds == result.rounds and e.excess <= result.excess for e in entries)
        )

    @cached_property
    def _entries(self) -> dict[int, Any]:
        """The entries, by their rows."""
        sums = self._sums
        entries: dict[int, Any] = {}
        entered = set()
        noises = self._noise(sums["squares"], sums["range"], sums["backlog"], sums["rounds"])
        # These are the same in every group, of which there may be very many.
        kind_fields = cache(_kind_fields)
        pinned_action = cache(_pinned_action)
        is_square = cache(_is_square)
        for row, coordinate in enumerate(sums["coordinate"].tolist()):
            (statement, instance, sign), index = self._layout.locate(coordinate)
            # An `==` has two neighbouring coordinates. Only the earlier row gets an entry.
            first_of_pair = coordinate if sign == instance.signs[0] else coordinate - 1
            if first_of_pair in entered:
                continue
            entered.add(first_of_pair)
            named = self._groups.named(index)
            numbers = dict(zip(SUMS.names or (), sums.item(row), strict=True))
            groups = {name: x for name, x in index.items() if isinstance(x, GroupLabel)}
            self._instances[row] = instance
            self._group_names[row] = tuple(named[name] for name in groups)
            if all(group.member.slot.constant for group in groups.values()):
                self._overall.add(row)
            # A loss is never shown as a root, because its bound is on the square itself.
            has_root = statement.role is not Role.LOSS and is_square(instance)
            average = Track(
                statement.name, named, numbers["rounds"], numbers["mean"], is_square=has_root
            )
            if instance.sides:
                entry = Entry(
                    **vars(average),
                    **_bound_fields(numbers, instance),
                    **_interval_fields(numbers, noises.item(row)),
                    **kind_fields(instance, pinned_action(statement)),
                )
                entries[row] = replace(entry, verdict=_verdict(entry, numbers["squares"]))
            elif statement.role is Role.TRACK:
                entries[row] = average
            else:
                entries[row] = Entry(**vars(average), **_bound_fields(numbers, instance))
        return entries

    def _noise(
        self, squares: Any, ranges: Any, backlog: Any, rounds: Any, log_choices: float = 0.0
    ) -> np.ndarray:
        """Return how far noise alone can move an average, by Theorem 17 of docs/theory.md.

        If the average was picked as the worst of `exp(log_choices)`, a union bound covers them all.
        """
        # A track's values may be infinite.
        with np.errstate(invalid="ignore", over="ignore"):
            squares, ranges, backlog = np.atleast_1d(squares, ranges, backlog)
            noise = (
                largest_noise(squares, ranges, backlog, self._log_inverse_delta + log_choices)
                / rounds
            )
            # An average and its expectation are both within the range.
            return np.minimum(noise, 2 * ranges)

    def _pool_result(self, parts: list[list[int]], lines: list[int]) -> GroupResult:
        """Return the result of pooling some parts, each represented by its hardest rival.

        Each of the `parts` lists the rows of its rivals. No round counts in two parts. `lines` are
        those of the whole pool.
        """
        entries = self._entries
        chosen = [max(rivals, key=lambda row: severity(entries[row])) for rivals in parts]
        worst = max((entries[row] for row in chosen), key=severity)
        result = GroupResult(
            **vars(worst),
            group=" & ".join(self._group_names[chosen[0]]),
            coordinates=tuple(self._sums["coordinate"][chosen].tolist()),
        )
        if len(parts) == 1:
            return result
        log_choices = sum(math.log(len(rivals)) for rivals in parts)
        result = self._averaged(result, chosen, log_choices, lines)
        # Noise takes some parts of an `==` outside the tolerance, and the gap already counts that.
        is_in_gap = result.gap is not None and worst.verdict != "missed"
        # Only the broken bound and the verdict are compared, which are the first two of the key.
        has_worse_part = severity(worst)[:2] > severity(result)[:2]
        if has_worse_part and not is_in_gap:
            result = replace(
                result, verdict=worst.verdict, part=worst, pooled_verdict=result.verdict
            )
        return replace(result, holds=worst.holds)

    def _averaged(
        self, result: GroupResult, rows: list[int], log_choices: float, lines: list[int]
    ) -> GroupResult:
        """Return the `result` with the averages over the parts in `rows`, and the verdict on those.

        Each part weighs as much as it has rounds.
        """
        parts = [self._entries[k] for k in rows]
        sums = self._sums[rows]
        rounds = int(sums["rounds"].sum())

        def average(values: list[Any]) -> Any:
            return None if None in values else float(np.dot(values, sums["rounds"]) / rounds)

        names = ("mean", "left", "right", "bound", "tolerance")
        means = {name: average([getattr(part, name) for part in parts]) for name in names}
        # No more plays waited on the pool than on all its parts, or on all coordinates. That counts
        # those that came after a part's last settlement, and those of parts that have had none.
        on_parts = sums["most_waiting"].sum() + self._waiting_elsewhere
        backlog = int(max(sums["backlog"].max(), min(on_parts, self._backlog)))
        squares = sums["squares"].sum()
        played_range = float(sums["range"].max())
        # Theorem 17 needs a range that is fixed in advance, so the parts with no rounds count too.
        # A track has only the largest size that was seen.
        pool_range = self._line_ranges[lines].max(initial=played_range)
        noise_terms = (squares, pool_range, backlog, rounds)
        noise = self._noise(*noise_terms, log_choices).item()
        result = replace(
            result,
            index={k: v for k, v in result.index.items() if all(p.index[k] == v for p in parts)},
            rounds=rounds,
            holds=None,
            price=None,
            vacuous=all(part.vacuous for part in parts),
            difference_low=means["mean"] - noise,
            difference_high=means["mean"] + noise,
            backlog=backlog,
            range=played_range,
            **means,
        )
        if result.relation == "==":
            # The gap takes each part with its worse sign, so the union bound covers the signs too.
            log_signs = (len(parts) - 1) * math.log(2)
            gap_noise = self._noise(*noise_terms, log_choices + log_signs).item()
            result = replace(result, gap=average([abs(p.mean) for p in parts]), gap_noise=gap_noise)
        result = replace(result, verdict=_verdict(result, squares))
        if result.is_past_bound:
            result = replace(result, holds=False, verdict="missed")
        return result


def _bound_fields(sums: dict[str, Any], instance: Instance) -> dict[str, Any]:
    """Return the fields of an `Entry` that give the rule's bound, and whether it holds."""
    tolerance = float(instance.tolerance)
    fields = {"relation": instance.relation, "tolerance": tolerance, "backlog": sums["backlog"]}
    fields["price"] = None if math.isnan(sums["price"]) else sums["price"]
    limit = sums["limit"]
    if math.isnan(limit):
        return fields | {"bound": None, "holds": None, "used": None, "vacuous": False}
    sign = -1 if instance.relation == ">=" else 1
    return fields | {
        "bound": sign * (limit + tolerance),
        "holds": sums["used"] <= 1,
        "used": sums["used"],
        "vacuous": limit >= sums["highest"],
    }


def _interval_fields(sums: dict[str, Any], noise: float) -> dict[str, Any]:
    """Return the fields of an `Entry` that give its interval, and its sides if they are known."""
    fields = {
        "difference_low": sums["mean"] - noise,
        "difference_high": sums["mean"] + noise,
        "range": sums["range"],
    }
    if not math.isnan(sums["left"]):
        fields |= {"left": sums["left"], "right": sums["right"]}
    return fields


def _kind_fields(instance: Instance, pinned: Node | None) -> dict[str, Any]:
    """Return the fields of an `Entry` that say what kind of comparison it is.

    A constant side is read as the action `pinned`, if there is one: see `_pinned_action`.
    """
    left, right = (pinned if pinned and side.constant else side for side in instance.sides)
    is_reversed = not left.reads_any(Reads.ACTION) and (
        left.constant or right.reads_any(Reads.ACTION)
    )
    learner_side = right if is_reversed else left
    other_side = left if is_reversed else right
    is_bare_action = learner_side.op == "var" and learner_side.reads_any(Reads.ACTION)
    is_forecast = is_bare_action and other_side.reads_any(REVEALED)
    return {
        "is_reversed": is_reversed,
        "has_level": other_side.constant,
        "forecast_action": learner_side.value.name if is_forecast else "",
        "has_rival": _has_rival(instance),
        "reads_outcome": instance.value.reads_any(REVEALED) or instance.gate.reads_any(REVEALED),
    }


def _pinned_action(statement: CheckedStatement) -> Node | None:
    """Return the action that a constant side stands for in all of a statement's instances, if any.

    In `when p == v: mean(y) == v`, the constant `v` stands for the action `p`.
    """

    def candidates(instance: Instance) -> Iterable[Node]:
        if instance.relation != "==" or instance.value.reads_any(Reads.ACTION):
            return
        for test in nodes.conjuncts(instance.gate):
            if test.op == "eq":
                action, value = sorted(test.args, key=lambda arg: arg.constant)
                if action.reads_any(Reads.ACTION) and value.constant and value in instance.sides:
                    yield action

    first, *others = statement.instances
    for action in candidates(first):
        if others and all(action in candidates(instance) for instance in others):
            return action
    return None


def _is_square(instance: Instance) -> bool:
    """Whether each side is a square that reads an outcome whose domain reaches beyond [-1, 1].

    Such an outcome is taken to have units, in which the root of a squared error is easier to read.
    """

    def is_squared_error(node: Node) -> bool:
        if node.op != "pow" or node.args[1] != nodes.const(2):
            return False
        revealed = (v for v in nodes.variables(node) if v.sort & REVEALED)
        return any(v.kind is Kind.NUMBER and (v.low < -1 or v.high > 1) for v in revealed)

    return not instance.formula and all(map(is_squared_error, instance.sides or [instance.value]))
