"""Turn a checked spec into its normal form, which `form.py` describes.

The actions are first split into independent subgames. In each, `Lowering` multiplies the losses
out into products of context, action and outcome, chooses the features, checks that the losses are
convex in the action, concave in the outcome and bounded, and packs them into arrays.

An *instance* is a statement at one tuple of its indices. Its *gate* is the part of its `when`
that reads the action or the outcome.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from omm_dsl.compiler.checking.scope import Checked
from omm_dsl.compiler.elements import CheckedStatement, Elements, Instance
from omm_dsl.compiler.expressions import budget, nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, as_float
from omm_dsl.compiler.expressions.ranges import Interval, Ranges, interval_product
from omm_dsl.compiler.lowering import atoms
from omm_dsl.compiler.lowering.acceptance import Entries, PartChecker
from omm_dsl.compiler.lowering.convexity import ShapeNotProved
from omm_dsl.compiler.lowering.form import Form, Subgame, offsets
from omm_dsl.compiler.lowering.independence import independent_specs
from omm_dsl.compiler.lowering.layout import Layout
from omm_dsl.compiler.lowering.parts import Part, Splitter
from omm_dsl.compiler.lowering.polynomial import even_powers
from omm_dsl.compiler.lowering.predictions import predict_outcomes
from omm_dsl.compiler.lowering.spaces import ActionSpace, OutcomeSpace, Product
from omm_dsl.compiler.lowering.starts import start_features
from omm_dsl.errors import Diagnostic, SpecError

Result = TypeVar("Result")
# An instance as a weighted sum of parts.
Links = list[tuple[Fraction, Part]]
WIDEST_RANGE = 1e100
# Floats hold 16 digits, so this leaves 7 of a coordinate whose terms cancel.
MOST_CANCELLATION = 1e9


def lower(checked: Checked, ranges: Ranges) -> Form:
    """Return the normal form, with a subgame for each independent set of actions."""
    specs = independent_specs(checked)
    if len(specs) > 1:
        form = _lower_separately(checked, specs, ranges)
    else:
        form = lower_jointly(checked, ranges)
    if form.objective:
        predict_outcomes(form)
    return form


def _lower_separately(checked: Checked, specs: list[Checked], ranges: Ranges) -> Form:
    """Lower each of the independent `specs` as a subgame, and join them into one form."""
    layout = Layout(checked.statements)
    track_layout = Layout(checked.tracks)
    subgames = []
    mistakes = []
    for spec in specs:
        try:
            subgames.append(lower_jointly(spec, ranges))
        except budget.TooMuchWork:
            raise
        except SpecError as error:
            mistakes += [mistake for mistake in error.diagnostics if mistake not in mistakes]
    if mistakes:
        raise SpecError.of(mistakes)
    number_of = {(line.instance, line.sign): k for k, line in enumerate(layout.lines)}
    low, high = np.zeros((2, len(number_of)))
    for subgame in subgames:
        numbers = [number_of[line.instance, line.sign] for line in subgame.layout.lines]
        subgame.lines_in_spec = np.array(numbers, np.int64)
        subgame.is_whole_spec = False
        low[subgame.lines_in_spec] = subgame.line_low
        high[subgame.lines_in_spec] = subgame.line_high
    return Form(
        **_elements(checked),
        ranges=ranges,
        layout=layout,
        track_layout=track_layout,
        line_low=low,
        line_high=high,
        subgames=subgames,
    )


def lower_jointly(checked: Checked, ranges: Ranges) -> Subgame:
    """Return the normal form of a spec as one game.

    Each loss is multiplied out, so that its terms cancel. If the result is not proved convex, the
    spec is lowered again with the even powers of that loss left unexpanded.
    """
    unexpanded_powers: set[Node] = set()
    while True:
        lowering = Lowering(checked, ranges, unexpanded_powers)
        try:
            return lowering.run()
        except SpecError:
            if lowering.suspect_powers <= unexpanded_powers:
                raise
            unexpanded_powers = unexpanded_powers | lowering.suspect_powers


def _elements(checked: Checked) -> dict[str, Any]:
    """Return the fields that a `Form` copies from the checked spec."""
    return {each.name: getattr(checked, each.name) for each in fields(Elements)}


class Lowering:
    """Turns a checked spec into the normal form of one subgame.

    `run` calls the other public methods, each of which is one pass. The passes note the first
    mistake of each statement and go on, so that one error can report them all.

    The even powers in `unexpanded_powers` are not multiplied out. `suspect_powers` collects the
    even powers of the losses that were not proved convex, for `lower_jointly` to try again.
    """

    def __init__(self, checked: Checked, ranges: Ranges, unexpanded_powers: set[Node]) -> None:
        self._checked = checked
        self._ranges = ranges
        self._unexpanded_powers = unexpanded_powers
        self._mistakes: dict[CheckedStatement, list[Diagnostic]] = {}
        self.suspect_powers: set[Node] = set()

    def run(self) -> Subgame:
        try:
            self.number_coordinates()
            self.list_actions()
            self.split_instances()
            self.choose_outcome_features()
            self.check_instances()
            return self.flatten()
        except SpecError as error:
            mistakes = self._noted_mistakes() or self._diagnose(error, self._losses())
            raise SpecError.of(mistakes) from None

    def _losses(self) -> Iterator[Node]:
        if self._checked.preference:
            yield self._checked.preference
        for statement in self._checked.statements:
            yield from _signed_losses(statement.instances)

    def _diagnose(self, error: SpecError, losses: Iterable[Node]) -> list[Diagnostic]:
        """Return an error's diagnostics. For unproved convexity, seek a counterexample first."""
        if not isinstance(error, ShapeNotProved):
            return error.diagnostics
        suspects = error.suspects(losses)
        if error.is_refuted(suspects):
            return [error.as_refuted()]
        if error.source:
            self.suspect_powers |= even_powers(error.source)
        return [error.as_unproved(suspects, self._ranges)]

    def _noted_mistakes(self) -> list[Diagnostic]:
        """Return the mistakes noted so far, in the order of their statements."""
        mistakes: list[Diagnostic] = []
        for statement in self._checked.statements:
            mistakes += self._mistakes.get(statement, [])
        return mistakes

    def number_coordinates(self) -> None:
        self._layout = Layout(self._checked.statements)
        self._track_layout = Layout(self._checked.tracks)

    def list_actions(self) -> None:
        self._actions = ActionSpace(self._checked, self._ranges)

    def split_instances(self) -> None:
        """Write the instances, the preference and the responses' means as sums of products."""
        splitter = Splitter(self._actions, self._ranges, self._unexpanded_powers)
        self._splitter = splitter
        for statement in self._checked.statements:
            splitter.refuse_if_too_large(statement)
        self._instances = self._for_each_instance(self._split)
        preference = self._checked.preference
        self._preference: Part | None = None
        if preference:
            self._preference = splitter.part(preference, nodes.TRUE, preference.span)
        # Taken before the responses' means add their parts, since those are not losses.
        self._loss_products = _products(splitter.parts.values())
        responses = self._checked.responses
        expressions = (node for response in responses for node in response.expressions)
        means = (node for node in nodes.subexpressions(*expressions) if node.op == "mean")
        self._means = {mean: splitter.part(mean.args[0], nodes.TRUE, mean.span) for mean in means}
        self._gate_features = {
            instance: self._gate_feature(instance) for instance in self._instances
        }
        self._parts = list(splitter.parts.values())

    def _gate_feature(self, instance: Instance) -> int:
        """Return the instance's `Subgame.line_gate_feature`, adding a feature if needed."""
        gates = nodes.conjuncts(instance.gate) if self._actions.has_responses else []
        tests = [test for test in gates if not test.reads_any(Reads.OUTCOME)]
        return self._actions.feature(nodes.make("and", *tests)) if tests else 0

    def choose_outcome_features(self) -> None:
        """Choose `psi`, and check that each `mean` of a response is determined by it.

        A response answers the adversary's mixed strategy. The game's dual solution gives that only
        as the means of the features that the losses read, so a response may need no others.
        """

        def space_with(*parts: Part) -> OutcomeSpace:
            return OutcomeSpace(self._checked, self._loss_products | _products(parts), self._ranges)

        of_losses = space_with()
        self._outcomes = space_with(*self._means.values()) if self._means else of_losses
        for mean, part in self._means.items():
            needs_more = False
            if not of_losses.has_same_structure(self._outcomes):
                needs_more = not of_losses.has_same_structure(space_with(part))
            concave = {
                of_losses.convex_features.index(derived) + 1
                for derived in of_losses.derived_features
            }
            combinations = (self._outcomes.combinations[term.outcome] for term in part.terms)
            if needs_more or any(concave & combination.keys() for combination in combinations):
                raise SpecError(
                    "this is not affine in what the requirements read of the outcome",
                    mean.span,
                    "Take the `mean` of the outcome as they read it, and work on that.",
                )

    def check_instances(self) -> None:
        """Refuse what is not convex, concave or bounded, and find each instance's range."""
        self._checker = PartChecker(self._actions, self._outcomes, self._ranges)
        self._entries = [self._checker.entries(part) for part in self._parts]
        enclosed = [self._checker.enclose(entries) for entries in self._entries]
        self._part_ranges = [interval for interval, _ in enclosed]
        self._term_sizes = [size for _, size in enclosed]
        self._instance_ranges = self._for_each_instance(self._check_and_enclose)
        if self._mistakes:
            raise SpecError.of(self._noted_mistakes())
        if preference := self._preference:
            self._checker.check_curvature(preference, self._entries[preference.number], [1])

    def flatten(self) -> Subgame:
        """Pack the results of the other passes into a `Subgame`."""
        gate_features = [self._gate_features[line.instance] for line in self._layout.lines]
        return Subgame(
            **_elements(self._checked),
            lines_in_spec=np.arange(len(self._layout.lines)),
            start=self._start(),
            ranges=self._ranges,
            layout=self._layout,
            track_layout=self._track_layout,
            actions=self._actions,
            outcomes=self._outcomes,
            preference=self._preference.number if self._preference else -1,
            supports={
                instance.gate: self._splitter.support(instance.gate) for instance in self._instances
            },
            part_term_size=np.array(self._term_sizes),
            means={mean: part.number for mean, part in self._means.items()},
            line_gate_feature=np.array(gate_features, np.int64),
            **_flat_entries(self._entries),
            **self._flat_lines(),
        )

    def _start(self) -> list[Node]:
        """Return `Subgame.start`, which is empty unless the responses' start is preferred."""
        if not self._checked.start_is_preferred:
            return []
        try:
            return start_features(self._checked, self._actions)
        except budget.TooMuchWork:
            raise
        except SpecError:
            # The expressions are too large, or a constant start is outside the action's set.
            # The `Responder` then evaluates the start in Python.
            return []

    def _for_each_instance(
        self, step: Callable[[CheckedStatement, Instance], Result]
    ) -> dict[Instance, Result]:
        """Apply a step to every instance, and note the first mistake of each statement."""
        results: dict[Instance, Result] = {}
        for statement in self._checked.statements:
            if statement in self._mistakes:
                continue
            latest: list[Instance] = []
            try:
                for instance in budget.paced(statement.instances, statement.span):
                    latest = [instance]
                    results[instance] = step(statement, instance)
            except SpecError as error:
                findings = self._diagnose(error, _signed_losses(latest))
                self._mistakes[statement] = [each.or_at(statement.span) for each in findings]
                if isinstance(error, budget.TooMuchWork):
                    raise
        return results

    def _split(self, statement: CheckedStatement, instance: Instance) -> tuple[Links, Part]:
        """Return an instance as a weighted sum of parts, and the part that equals its gate."""
        gate = self._splitter.part(nodes.ONE, instance.gate, statement.span)
        return self._splitter.links(instance.value, instance.gate, statement.span), gate

    def _check_and_enclose(self, statement: CheckedStatement, instance: Instance) -> Interval:
        """Check an instance's curvature and size, and return an interval that holds its value.

        Interval arithmetic is applied to the instance as written and as multiplied out. Either can
        be the tighter, so the two intervals are intersected.
        """
        links, _ = self._instances[instance]
        # The shared parts come first, and are not curved.
        _, rest = links[-1]
        self._checker.check_curvature(rest, self._entries[rest.number], instance.signs)
        weighted = [(as_float(weight), part.number) for weight, part in links]
        terms = [
            interval_product((weight, weight), self._part_ranges[number])
            for weight, number in weighted
        ]
        support = self._splitter.support(instance.gate)
        if instance.atoms:
            low, high = atoms.enclose(instance, self._actions.joint, support, self._ranges)
        else:
            low, high = self._splitter.enclose(instance.value, instance.gate)
        low = max(low, sum(term[0] for term in terms))
        high = min(high, sum(term[1] for term in terms))
        size = max(-low, high, as_float(instance.tolerance))
        if not size < WIDEST_RANGE:
            cause = f"the range of '{statement.name}' is wider than {WIDEST_RANGE:g}, the limit"
            raise SpecError(cause, statement.span, "Narrow the domains.")
        term_size = max(abs(weight) * self._term_sizes[number] for weight, number in weighted)
        if support and low < high and term_size > MOST_CANCELLATION * size:
            raise SpecError(
                f"'{statement.name}' is a small difference of terms as large as {term_size:.2g}, "
                "so rounding would swamp it",
                statement.span,
                "Measure its numbers from a nearby origin, so that their domains start near 0.",
            )
        if not support:
            # No action passes the gate, so the instance never counts.
            return 0.0, 0.0
        # If the value is constant, rounding can leave `low` above `high`.
        return min(low, high), max(low, high)

    def _flat_lines(self) -> dict[str, Any]:
        """Return the fields of `Subgame` for the lines, `gate * (sign * value - tolerance)`."""
        weights: list[float] = []
        parts: list[int] = []
        starts = [0]
        ends = []
        gates = []
        for _, instance, sign in self._layout.lines:
            links, gate = self._instances[instance]
            tolerance = as_float(instance.tolerance)
            signed_links = [(sign * as_float(weight), part) for weight, part in links]
            for weight, part in [*signed_links, (-tolerance, gate)]:
                if weight and part.terms:
                    weights.append(weight)
                    parts.append(part.number)
            starts.append(len(parts))
            low, high = self._instance_ranges[instance]
            if sign < 0:
                low, high = -high, -low
            low = low - tolerance
            high = high - tolerance
            if instance.gate != nodes.TRUE:
                # The loss is 0 where the gate fails.
                low = min(low, 0)
                high = max(high, 0)
            ends.append((low, high))
            gates.append(gate.number)
        arrays = np.array(weights, float), np.array(parts, np.int64), np.array(starts, np.int64)
        lows, highs = np.array(ends, float).reshape(-1, 2).T.copy()
        return {
            "links": sparse.csr_array(arrays, shape=(len(gates), len(self._parts))),
            "line_gate": np.array(gates, np.int64),
            "line_low": lows,
            "line_high": highs,
        }


def _signed_losses(instances: Iterable[Instance]) -> Iterator[Node]:
    """Yield `gate * sign * value` for each sign of each instance."""
    for instance in instances:
        for sign in instance.signs:
            yield nodes.make("mul", instance.gate, nodes.scaled(sign, instance.value))


def _products(parts: Iterable[Part]) -> dict[Product, None]:
    """Return the functions of the outcome that some parts use, as an ordered set."""
    return dict.fromkeys(term.outcome for part in parts for term in part.terms)


def _flat_entries(parts: Sequence[Entries]) -> dict[str, Any]:
    """Return the fields of `Subgame` for the pairs, the coefficients and the entries."""
    pairs = sorted({(action, outcome) for entries in parts for action, outcome, _ in entries})
    pair_numbers = {pair: number for number, pair in enumerate(pairs)}
    actions, outcomes = np.array(pairs, np.int64).reshape(-1, 2).T.copy()
    coefficient_numbers: dict[Node, int] = {nodes.ONE: 0}
    entry_pair = []
    entry_coefficient = []
    entry_weight = []
    for entries in parts:
        for (action, outcome, coefficient), weight in entries.items():
            entry_pair.append(pair_numbers[action, outcome])
            number = coefficient_numbers.setdefault(coefficient, len(coefficient_numbers))
            entry_coefficient.append(number)
            entry_weight.append(weight)
    return {
        "coefficients": list(coefficient_numbers),
        "pair_action": actions,
        "pair_outcome": outcomes,
        "part_start": offsets(map(len, parts)),
        "entry_pair": np.array(entry_pair, np.int64),
        "entry_coefficient": np.array(entry_coefficient, np.int64),
        "entry_weight": np.array(entry_weight),
    }
