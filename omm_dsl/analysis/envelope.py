"""Upper bounds on the losses that hold for a whole region of contexts.

At a given action and outcome, a line's loss is linear in the coefficients, which are functions of
the context. The coefficients that depend on one *parameter*, such as `x` and `x^2`, trace a curve
as it varies. An `Envelope` maximises over each such `Curve` separately, and adds the maxima. The
result bounds the loss in its worst context, and is a convex function of `psi`.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from typing import Any

import numpy as np
from scipy import sparse

from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.evaluate import Evaluator, evaluate
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.expressions.ranges import Curvature, Interval, Ranges, curvature
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.compiler.lowering.form import Subgame, offsets
from omm_dsl.tables.columns import Kind

# A curve is first cut into this many segments.
SEGMENTS = 4096
# A segment is halved, up to so many times, while a coefficient leaves its chord by this share.
HALVINGS = 8
CLOSE_ENOUGH = 1e-6
# The most points of a curve, and the most terms in all, for which `_split_lines` copies lines.
MOST_COPIES = 4
MOST_TERMS_TO_COPY = 100_000
# A step of the budget pays for valuing so many pairs, each at one point of a curve.
POINTS_IN_A_STEP = 50_000
# `Curve.maximise` multiplies matrices in blocks of about this many results.
LARGEST_PRODUCT = 100_000


class Region:
    """A set of contexts: some variables have `fixed` values, and others lie in a `box`."""

    def __init__(self, fixed: VariableValues, box: dict[Variable, Interval] | None = None) -> None:
        self.fixed = fixed
        self.box = box or {}
        numbers = {v: (x, x) for v, x in fixed.items() if v.kind is not Kind.TEXT and x == x}
        self.ranges = Ranges(self.box | numbers)

    def free_variables(self, node: Node) -> list[Variable]:
        """Return the context variables that an expression reads and that are not fixed."""
        return [v for v in nodes.variables(node) if v.sort is Reads.CONTEXT and v not in self.fixed]

    def enclose(self, node: Node) -> Interval:
        """Return bounds on an expression over the region. A fixed blank value counts as 0."""
        if node.reads_only(Reads.CONTEXT) and not self.free_variables(node):
            return (float(np.nan_to_num(evaluate(node, self.fixed))),) * 2
        return self.ranges(node)

    def surely_hold(self, tests: list[Node] | None, count: int) -> np.ndarray:
        """Return whether each test holds in all the region. With no tests, `count` times True."""
        if not tests:
            return np.ones(count, bool)
        return np.array([self.enclose(test)[0] > 0 for test in tests])

    def split(self, variable: Variable) -> list[Region]:
        """Return regions whose union is this one, by branching on a variable.

        A finite variable gives a region for each value, and a real one gives two halves. The first
        split of an optional variable also gives a region in which it is blank.
        """
        values: list[Any] = list(variable.column.values or ())
        if variable.optional and variable not in self.box:
            values.insert(0, None if variable.kind is Kind.TEXT else np.nan)
        regions = [Region(self.fixed | {variable: value}, self.box) for value in values]
        if not variable.values:
            low, high = self.ranges(nodes.var(variable))
            middle = (low + high) / 2
            regions.append(Region(self.fixed, self.box | {variable: (low, middle)}))
            regions.append(Region(self.fixed, self.box | {variable: (middle, high)}))
        return regions


def _is_clip(node: Node) -> bool:
    return node.op in ("min", "max") and sum(not arg.constant for arg in node.args) == 1


def parameter_of(coefficient: Node, region: Region) -> Node | None:
    """Return the one variable or `clip` through which a coefficient reads the free contexts.

    Return None if it reads none of them, or reads them through several.
    """
    parameters: set[Node] = set()

    def visit(node: Node) -> None:
        if not region.free_variables(node):
            return
        if node.op == "var" or (_is_clip(node) and region.ranges.bounded(node)):
            parameters.add(node)
            return
        for arg in node.args:
            visit(arg)

    visit(coefficient)
    free = region.free_variables(coefficient)
    if any(variable.optional for variable in free):
        return nodes.var(free[0]) if len(free) == 1 else None
    if len(free) == 1 and (len(parameters) > 1 or free[0].values):
        return nodes.var(free[0])
    return parameters.pop() if len(parameters) == 1 else None


class Curve:
    """An enclosure of the values that some coefficients take together over a region.

    `points` has a row for each coefficient and a column for each point. The values lie in the
    convex hull of the boxes `points +- margin`. If there is a `parameter`, all the coefficients
    depend on it alone. Otherwise there is one box, from interval arithmetic.
    """

    def __init__(self, coefficients: list[Node], parameter: Node | None, region: Region) -> None:
        ends = np.array([region.enclose(coefficient) for coefficient in coefficients], float)
        self.points = ends.mean(axis=1)[:, None]
        self.margin = np.ptp(ends, axis=1)[:, None] / 2
        if parameter is None:
            return
        if parameter.op == "var" and (variable := parameter.value).values:
            grid = np.array(variable.column.values, object if variable.kind is Kind.TEXT else float)
            self.points = Evaluator(coefficients).matrix(region.fixed | {variable: grid}, len(grid))
            self.points = np.nan_to_num(self.points)
            self.margin = np.zeros_like(self.points)
        elif parameter.kind is Kind.NUMBER and region.ranges.bounded(parameter):
            variable = Variable("", "", Reads.CONTEXT, Kind.NUMBER, *region.ranges(parameter))
            reparametrised = [
                nodes.replaced(coefficient, {parameter: nodes.var(variable)})
                for coefficient in coefficients
            ]
            self._trace(reparametrised, variable, region)
        else:
            return
        if parameter.op == "var" and parameter.value.optional:
            blank = np.array([None if parameter.kind is Kind.TEXT else np.nan])
            point = Evaluator(coefficients).matrix(region.fixed | {parameter.value: blank}, 1)
            self.points = np.hstack([self.points, np.nan_to_num(point)])
            self.margin = np.hstack([self.margin, np.zeros_like(point)])

    def _trace(self, coefficients: list[Node], variable: Variable, region: Region) -> None:
        """Set `points` and `margin` by following the coefficients along a real variable."""
        evaluator = Evaluator(coefficients)
        edges = np.linspace(variable.low, variable.high, SEGMENTS + 1)

        def values_at(points: np.ndarray) -> np.ndarray:
            return np.nan_to_num(evaluator.matrix(region.fixed | {variable: points}, len(points)))

        shapes = [
            curvature(coefficient, lambda part: variable in nodes.variables(part), region.ranges)
            for coefficient in coefficients
        ]
        if all(shape is Curvature.AFFINE for shape in shapes):
            self.points = values_at(edges[[0, -1]])
            self.margin = np.zeros_like(self.points)
            return
        for halving in range(HALVINGS + 1):
            values = values_at(edges)
            middles = (edges[:-1] + edges[1:]) / 2
            # A convex or concave function leaves its chord by at most twice what it does midway.
            margin = abs(values[:, :-1] + values[:, 1:] - 2 * values_at(middles))
            is_bent = (margin > CLOSE_ENOUGH * np.ptp(values, axis=1)[:, None]).any(axis=0)
            if halving == HALVINGS or not 0 < is_bent.sum() < SEGMENTS // 4:
                break
            edges = np.sort(np.r_[edges, middles[is_bent]])
        by_segment = Ranges(region.box | {variable: (edges[:-1], edges[1:])})
        starts = values[:, :-1].copy()
        ends = values[:, 1:].copy()
        for k, coefficient in enumerate(coefficients):
            if not shapes[k]:
                # With no known curvature, interval arithmetic bounds each segment.
                low, high = by_segment(coefficient)
                starts[k] = ends[k] = (low + high) / 2
                margin[k] = (high - low) / 2
        self.points = np.hstack([starts, ends])
        self.margin = np.hstack([margin, margin])
        if len(coefficients) == 1:
            # The hull of one coefficient's values is an interval.
            least = (self.points - self.margin).min()
            most = (self.points + self.margin).max()
            self.points = np.array([[least, most]])
            self.margin = np.zeros_like(self.points)

    def at(self, point: int) -> Curve:
        """Return a copy of the curve with only one of its points."""
        single = copy.copy(self)
        single.points = self.points[:, [point]]
        single.margin = self.margin[:, [point]]
        return single

    def maximise(self, weights: np.ndarray) -> np.ndarray:
        """Return, for each row of `weights`, an upper bound on `row @ coefficients`."""
        distinct, row_of = np.unique(weights, axis=0, return_inverse=True)
        factors = np.hstack([distinct, abs(distinct)])
        terms = np.vstack([self.points, self.margin])
        # Each block's product is small enough to stay in the processor's cache.
        blocks = np.array_split(factors, len(factors) * terms.shape[1] // LARGEST_PRODUCT + 1)
        maxima = [(block @ terms).max(axis=1) for block in blocks]
        return np.concatenate(maxima)[row_of.ravel()]


def _group_into_curves(
    coefficients: list[Node], region: Region
) -> tuple[list[Curve], np.ndarray, np.ndarray]:
    """Make a curve of the coefficients that share each parameter, and one of each other.

    Return the curves, and for each coefficient the number of its curve and its row in that curve.
    """
    groups: dict[tuple[Node | None, Node | None], dict[Node, list[int]]] = defaultdict(dict)
    for number, node in enumerate(coefficients):
        parameter = parameter_of(node, region)
        key = (parameter, None) if parameter else (None, node)
        groups[key].setdefault(node, []).append(number)
    curves: list[Curve] = []
    curve_of, row_of = np.zeros((2, len(coefficients)), np.int64)
    for (parameter, _), numbers_by_node in groups.items():
        for row, numbers in enumerate(numbers_by_node.values()):
            curve_of[numbers] = len(curves)
            row_of[numbers] = row
        curves.append(Curve(list(numbers_by_node), parameter, region))
    return curves, curve_of, row_of


class Envelope:
    """Upper bounds on each line's loss for each of some actions, in every context of a region.

    `menu` has the `phi` of each action as a column. `extra_tolerance` is added to every `within`.
    The bounds form a sparse table of lines by actions, and calling the envelope with a `psi` gives
    its entries.

    Attributes
    ----------
    row_line
        For each row of the table, its line in the subgame. A line may have several rows.
    entry_row, action
        For each entry of the table, its row and its column.
    action_count
        The number of actions on the menu.
    floor
        0 if some coordinate may be closed, since its loss is then 0. Otherwise minus infinity.
    context_features
        How many coefficients were added for derived features of the action that read a free
        context.
    steps_for_a_call
        What the budget is charged for one call.
    """

    def __init__(
        self, subgame: Subgame, region: Region, menu: sparse.csc_array, extra_tolerance: float
    ) -> None:
        self.subgame = subgame
        self.region = region
        self.action_count = menu.shape[1]
        may_open = np.zeros(len(subgame.layout.lines), bool)
        selectors = [region.enclose(selector) for selector in subgame.layout.selectors]
        self.floor = -np.inf
        for family in subgame.layout.families:
            ends = [selectors[selector] for selector, _ in family.axes]
            if all(high >= 0 for _, high in ends):
                may_open[family.first_line : family.first_line + family.lines] = True
            if family.blocks > 1 or any(low < 0 for low, _ in ends):
                self.floor = 0.0
        self.row_line = np.flatnonzero(may_open)
        links = subgame.links
        if extra_tolerance:
            gates = sparse.eye_array(subgame.links.shape[1], format="csr")[subgame.line_gate]
            links = links - extra_tolerance * gates
        entries_by_part = sparse.csr_array(
            (subgame.entry_weight, np.arange(len(subgame.entry_weight)), subgame.part_start),
            shape=(subgame.links.shape[1], len(subgame.entry_weight)),
        )
        # The weight of each of the subgame's entries in each line that may be open.
        terms = sparse.coo_array(links[self.row_line] @ entries_by_part)
        self._compile(terms, menu)

    def _compile(self, terms: sparse.coo_array, menu: sparse.csc_array) -> None:
        """Build, for each curve, the linear map from `psi` to the weights on its coefficients."""
        subgame = self.subgame
        term_pair = subgame.entry_pair[terms.col]
        term_feature = subgame.pair_action[term_pair]
        # A derived feature that reads a free context has no one value on the menu. It counts as 1
        # there, and becomes a factor of the coefficient instead.
        features = subgame.actions.features.items()
        context_features = {
            k: derived for derived, k in features if self.region.free_variables(derived)
        }
        phis = sparse.lil_array(menu)
        phis[list(context_features)] = 1.0

        # From here on, an array has an item for each term at each action where it is not 0.
        nonzeros = sparse.coo_array(sparse.csr_array(phis)[term_feature])
        term = nonzeros.row
        action = nonzeros.col
        coefficient = subgame.entry_coefficient[terms.col][term]
        coefficients = list(subgame.coefficients)
        if context_features:
            continuous = menu[1 + subgame.actions.finite_count :].toarray()
            for k in np.flatnonzero(np.isin(term_feature[term], list(context_features))).tolist():
                played = continuous[:, action[k]].tolist()
                values = dict(zip(subgame.actions.continuous, played, strict=False))
                derived = context_features[term_feature[term[k]]]
                at_action = nodes.substitute(derived, values, Reads.CONTINUOUS_ACTION)
                coefficients.append(nodes.make("mul", coefficients[coefficient[k]], at_action))
                coefficient[k] = len(coefficients) - 1
        self.context_features = len(coefficients) - len(subgame.coefficients)
        curves, curve_of, place_on_curve = _group_into_curves(coefficients, self.region)

        source, line, point = self._split_lines(terms.row[term], curve_of[coefficient], curves)
        term = term[source]
        coefficient = coefficient[source]
        weight = terms.data[term] * nonzeros.data[source]
        outcome = subgame.pair_outcome[term_pair[term]]
        cells, entry = np.unique(line * self.action_count + action[source], return_inverse=True)
        self.entry_row, self.action = np.divmod(cells, self.action_count)

        # Each curve, the table's entries that it adds to, and the map from `psi` to their weights.
        self._curves: list[tuple[Curve, np.ndarray, sparse.csr_array]] = []
        for number, curve in enumerate(curves):
            on_curve = np.flatnonzero(curve_of[coefficient] == number)
            for at in np.unique(point[on_curve]):
                items = on_curve[point[on_curve] == at]
                entries, row = np.unique(entry[items], return_inverse=True)
                rows = row * len(curve.points) + place_on_curve[coefficient[items]]
                shape = (len(entries) * len(curve.points), subgame.outcomes.size)
                matrix = sparse.csr_array((weight[items], (rows, outcome[items])), shape=shape)
                self._curves.append((curve if at < 0 else curve.at(at), entries, matrix))
        evaluations = sum(
            len(entries) * curve.points.shape[1] for curve, entries, _ in self._curves
        )
        self.steps_for_a_call = evaluations // POINTS_IN_A_STEP

    def _split_lines(
        self, line: np.ndarray, curve: np.ndarray, curves: list[Curve]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Replace a line with a copy for each point of one of its curves, if that has only a few.

        In a copy all the actions face the same point, so their losses can cancel in a mixture.

        `line` and `curve` have an item for each term. The three results have an item for each term
        of the copies: the term that it came from, its new row, and its point on its curve. The
        point is -1 where the whole curve is to be maximised over.
        """
        sizes = np.array([each.points.shape[1] for each in curves])
        is_few = (sizes[curve] > 1) & (sizes[curve] <= MOST_COPIES)
        chosen = np.full(len(self.row_line), -1)
        if len(line) <= MOST_TERMS_TO_COPY:
            np.maximum.at(chosen, line[is_few], curve[is_few])
        copies = np.where(chosen < 0, 1, sizes[chosen])
        self.row_line = np.repeat(self.row_line, copies)
        source = np.repeat(np.arange(len(line)), copies[line])
        copy_number = np.arange(len(source)) - offsets(copies[line])[source]
        point = np.where((curve == chosen[line])[source], copy_number, -1)
        return source, offsets(copies)[line[source]] + copy_number, point

    def __call__(self, psi: np.ndarray) -> np.ndarray:
        """Return the bound at `psi` for each entry `(line[k], action[k])`. All others are 0."""
        bounds = np.zeros(len(self.entry_row))
        for curve, entries, matrix in self._curves:
            weights = (matrix @ psi).reshape(len(entries), len(curve.points))
            if curve.points.shape[1] == 1:
                bounds[entries] += weights @ curve.points[:, 0] + abs(weights) @ curve.margin[:, 0]
            elif len(entries):
                bounds[entries] += curve.maximise(weights)
        return bounds

    def table(self, bounds: np.ndarray) -> sparse.csr_array:
        """Return the result of a call as a matrix of lines by actions."""
        return sparse.csr_array(
            (bounds, (self.entry_row, self.action)), shape=(len(self.row_line), self.action_count)
        )

    def worst_by_action(self, bounds: np.ndarray) -> np.ndarray:
        """Return each action's largest bound over the lines, given the result of a call."""
        has_zero = np.bincount(self.action, minlength=self.action_count) < len(self.row_line)
        worst = np.where(has_zero, 0.0, -np.inf)
        np.maximum.at(worst, self.action, bounds)
        return worst

    @property
    def features_read(self) -> sparse.csr_array:
        """A matrix of entries by features of `psi`, which is nonzero where an entry reads one."""
        total = sparse.csr_array((len(self.entry_row), self.subgame.outcomes.size))
        for curve, entries, matrix in self._curves:
            nonzeros = sparse.coo_array(matrix)
            rows = entries[nonzeros.row // len(curve.points)]
            total += sparse.csr_array((abs(nonzeros.data), (rows, nonzeros.col)), shape=total.shape)
        return total
