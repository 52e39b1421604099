"""The Python side of an estimate: it allocates the arrays, links them to the loop, and saves them.

`EstimateCells` belongs to a spec, and writes the estimate's part of a round's program. `Estimator`
belongs to one learner, and holds what that learner has learnt.
"""

from __future__ import annotations

import itertools
import zlib

import numpy as np

from omm_dsl.base import limits
from omm_dsl.compiler.elements import CheckedEstimate, Elements
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node
from omm_dsl.engine.assembler import Assembler
from omm_dsl.engine.estimates import arrays, categories, loop
from omm_dsl.engine.estimates.arrays import (
    BLOCK,
    CHECK_CAPACITY,
    COMMON_FEATURES,
    IDENTITY,
    LEARN,
    LOG,
    LOGIT,
    PREDICT,
    READ_CATEGORIES,
    CellLayout,
    EstimateState,
)
from omm_dsl.engine.estimates.exploring import prepare_to_explore
from omm_dsl.engine.estimates.series import HEAD_START
from omm_dsl.engine.estimates.trees import Trees
from omm_dsl.engine.estimates.tuning import tuning_of
from omm_dsl.engine.lookups import text_lookup
from omm_dsl.engine.machine import Machine, link_to_loop
from omm_dsl.engine.rounds import Cells
from omm_dsl.engine.rules.rule import Arrays, restore_array
from omm_dsl.kernel.jit import Packed
from omm_dsl.kernel.loop import Op
from omm_dsl.tables.columns import Kind

# Forecasts of a chance are often sound, so the filter that trusts them starts with so many times
# the weight of each other filter.
TRUSTING_WEIGHT = 4
# The arrays that are saved, and those that are saved only if the estimate keeps series.
SAVED_ARRAYS = (
    "summary",
    "scales",
    "inputs",
    "regrets",
    "members",
    "features",
    "groups",
    "coefficients",
    "variances",
    "covariances",
    "in_block",
)
SAVED_SERIES_ARRAYS = ("series", "series_regrets", "pool", "law", "merits")
# The saved names of the priors and drifts. An adopted estimate takes these from its new spec.
PRIOR_FIELDS = (
    "features.prior",
    "features.noise",
    "members.prior",
    "members.noise",
    "members.first_weight",
)


# Allocating the arrays


def new_state(estimate: CheckedEstimate, capacity: int = 0) -> EstimateState:
    """Return an estimate's arrays before it has learnt anything, with space for some categories."""
    link = _link(estimate)
    inputs = _new_inputs(estimate)
    text_count = len(estimate.texts)
    # Each text has a spare group beyond the `capacity`.
    group_count = estimate.group_count + capacity + text_count
    most_open = len(estimate.groups) + text_count
    members = _new_members(estimate)
    features = _new_features(estimate, len(inputs), group_count)
    most_active = COMMON_FEATURES + 2 * len(inputs) + 2 * most_open
    block = BLOCK if text_count else min(BLOCK, int(features["joins_block"].sum()))

    # With no forecast, a group's errors would reflect its level as much as its size.
    has_series = link == LOG or (link == IDENTITY and any(estimate.forecasts))
    series_count = group_count if has_series else 0
    series_forecasts = len(inputs) if link == IDENTITY else 0
    merits = np.zeros(0)
    if has_series:
        merits = np.zeros(arrays.FIRST_GROUP + most_open)
        merits[arrays.POOLED] = HEAD_START

    return EstimateState(
        settings=_new_settings(estimate),
        summary=_new_summary(link),
        scales=np.zeros(arrays.COMMON_SCALES + 2 * len(inputs), arrays.SCALE),
        inputs=inputs,
        regrets=np.zeros((2, len(inputs)), arrays.REGRET),
        series=np.zeros(series_count, arrays.SERIES),
        series_regrets=np.zeros((series_count, series_forecasts), arrays.REGRET),
        pool=np.zeros(1 if has_series else 0, arrays.SERIES),
        law=np.zeros(1 if has_series else 0, arrays.LAW),
        merits=merits,
        members=members,
        features=features,
        groups=np.zeros(group_count, arrays.GROUP),
        coefficients=np.zeros((len(members), len(features))),
        variances=np.zeros((len(members), len(features))),
        covariances=np.zeros((len(members), block, block)),
        in_block=np.zeros(block, np.int64),
        texts=np.array([(_salt(estimate.inputs[k]), k) for k in estimate.texts], arrays.TEXT),
        hash_table=np.full(2 * (capacity + text_count) + 1, categories.EMPTY),
        hashed=np.zeros(1, np.int64),
        open_groups=np.zeros(most_open, np.int64),
        forecasts=np.zeros(len(inputs)),
        active=np.zeros(most_active, np.int64),
        values=np.zeros(most_active),
        gains=np.zeros(block),
    )


def _link(estimate: CheckedEstimate) -> int:
    if estimate.logit_range:
        return LOGIT
    return LOG if estimate.has_log_link else IDENTITY


def _new_settings(estimate: CheckedEstimate) -> np.ndarray:
    link = _link(estimate)
    low, high = estimate.logit_range or (0.0, 0.0)
    settings = np.zeros(1, arrays.SETTINGS)
    settings["quantile_level"] = estimate.level or 0.0
    settings["low"] = low
    settings["width"] = high - low
    settings["least"] = estimate.variable.column.low
    settings["most"] = estimate.variable.column.high
    settings["link"] = link
    settings["has_plain_input"] = link == IDENTITY and not all(estimate.forecasts)
    settings["groups"] = estimate.group_count
    settings["most_categories"] = limits.CATEGORIES
    return settings


def _new_summary(link: int) -> np.ndarray:
    summary = np.zeros(1, arrays.SUMMARY)
    summary["pooled_unit"] = 1.0
    if link != IDENTITY:
        # Under LOGIT, this is the variance of a fair coin.
        summary["noise_scale"] = 0.25
        summary["coin_variance"] = 0.25
    return summary


def _new_inputs(estimate: CheckedEstimate) -> np.ndarray:
    """Return an `INPUT` for each input, and one for the forecast of any trees."""
    link = _link(estimate)
    seeks_forecasts = link == IDENTITY and not any(estimate.forecasts)
    other_role = arrays.CANDIDATE if seeks_forecasts else arrays.PLAIN
    roles = [arrays.FORECAST if is_forecast else other_role for is_forecast in estimate.forecasts]
    if estimate.has_trees:
        roles.append(arrays.PLAIN if link == LOG else arrays.FORECAST)
    inputs = np.zeros(len(roles), arrays.INPUT)
    inputs["role"] = roles
    inputs["is_forecast"] = inputs["role"] == arrays.FORECAST
    return inputs


def _new_members(estimate: CheckedEstimate) -> np.ndarray:
    filters = tuning_of(estimate).filters
    weights = np.ones(len(filters))
    if _link(estimate) == LOGIT and any(estimate.forecasts):
        weights[0] = TRUSTING_WEIGHT
    members = np.zeros(len(filters), arrays.MEMBER)
    members["prior"] = [variances.prior for variances in filters]
    members["drift"] = [variances.drift for variances in filters]
    members["first_weight"] = weights / weights.sum()
    members["weight"] = members["first_weight"]
    return members


def _new_features(estimate: CheckedEstimate, input_count: int, group_count: int) -> np.ndarray:
    tuning = tuning_of(estimate)
    factors = [*tuning.common_features, tuning.inputs, tuning.group_intercepts, tuning.group_slopes]
    counts = [1] * COMMON_FEATURES + [2 * input_count, group_count, group_count]
    features = np.zeros(sum(counts), arrays.FEATURE)
    features["prior"] = np.repeat([factor.prior for factor in factors], counts)
    features["drift"] = np.repeat([factor.drift for factor in factors], counts)
    features["place"] = arrays.UNSEEN
    first_slope = len(features) - group_count
    features["joins_block"][:first_slope] = True
    return features


def _salt(text: Node) -> int:
    """Return a hash of a text input. It reads only the columns' names, so it survives `adopt`."""
    return zlib.crc32(ascii([v.column_name for v in nodes.variables(text)]).encode())


def _resized(state: EstimateState, estimate: CheckedEstimate, capacity: int) -> EstimateState:
    """Return a state that has learnt the same, with another `capacity` for categories."""
    empty = new_state(estimate, capacity)
    # Each added group is a copy of the last old one, which is spare.
    groups = np.minimum(np.arange(len(empty.groups)), len(state.groups) - 1)
    series = groups[: len(empty.series)]
    first_slope = len(state.features) - len(state.groups)
    first_intercept = first_slope - len(state.groups)
    features = np.r_[np.arange(first_intercept), first_intercept + groups, first_slope + groups]
    return state._replace(
        groups=state.groups[groups],
        series=state.series[series],
        series_regrets=state.series_regrets[series],
        features=state.features[features],
        coefficients=state.coefficients.take(features, axis=1),
        variances=state.variances.take(features, axis=1),
        hash_table=empty.hash_table,
        hashed=empty.hashed,
    )


def learnt_arrays(state: EstimateState) -> Arrays:
    """Return views of all that an estimate has learnt, under the names that a saved state uses.

    Each field of a record is an array of its own, such as "members.weight".
    """
    names: tuple[str, ...] = SAVED_ARRAYS
    if len(state.pool):
        names += SAVED_SERIES_ARRAYS
    views: Arrays = {}
    for name in names:
        views |= _plain_arrays(name, getattr(state, name))
    return {arrays.SAVED_NAMES.get(name, name): view for name, view in views.items()}


def _plain_arrays(name: str, array: np.ndarray) -> Arrays:
    if not array.dtype.names:
        return {name: array}
    fields: Arrays = {}
    for field in array.dtype.names:
        fields |= _plain_arrays(f"{name}.{field}", array[field])
    return fields


# An estimate in a round's program


def cell_layout(estimate: CheckedEstimate) -> CellLayout:
    input_count = len(estimate.inputs) + estimate.has_trees
    groups = input_count
    slots = groups + len(estimate.groups)
    keys = slots + len(estimate.texts)
    features = keys + len(estimate.texts)
    predictions = features + COMMON_FEATURES + 2 * input_count
    anchor = predictions + len(tuning_of(estimate).filters)
    return CellLayout(
        groups,
        slots,
        keys,
        features,
        predictions,
        anchor,
        unit=anchor + 1,
        error_cap=anchor + 2,
        learnt=anchor + 3,
        deviation=anchor + 4,
        value=anchor + 5,
        target=anchor + 6,
    )


def _group_numbers(estimate: CheckedEstimate) -> list[Node]:
    """Return, for each set of disjoint groups, an expression for the round's group or else -1.

    Groups are numbered through all the sets.
    """
    starts = itertools.accumulate(
        (len(group_set.labels) for group_set in estimate.groups), initial=0
    )
    numbers = []
    for group_set, start in zip(estimate.groups, starts, strict=False):
        is_open = nodes.make("le", nodes.ZERO, group_set.slot)
        number = nodes.make("add", group_set.slot, nodes.const(start))
        numbers.append(nodes.make("if", is_open, number, nodes.MINUS_ONE))
    return numbers


class EstimateCells:
    """The cells that a round keeps for an estimate, and the instructions that fill them.

    They are the `span` of the round's cells that starts at `first`.
    """

    def __init__(self, estimate: CheckedEstimate, elements: Elements, cells: Cells) -> None:
        self.estimate = estimate
        self.layout = cell_layout(estimate)
        self.first = cells.reserve(self.layout.target + 1)
        self.span = slice(self.first, cells.width)
        self._is_observed = elements.seen_condition(estimate.target)
        self.is_explored = estimate in elements.explored_estimates
        # The estimates that read text share one limit on their categories.
        with_texts = sum(bool(each.texts) for each in elements.estimates)
        self.most_categories = min(limits.CATEGORIES, limits.ALL_CATEGORIES // max(with_texts, 1))
        # For each `text` input by its number, the lookup that turns the text into a code. A
        # `real or text` input holds such a code already.
        self.text_codes = {
            k: text_lookup(node) for k, node in enumerate(estimate.inputs) if node.kind is Kind.TEXT
        }

    def write_prediction(self, write: Assembler) -> int:
        """Write the instructions that predict. Return the register that will hold the estimate."""
        estimate = self.estimate
        inputs = list(estimate.inputs)
        for k, lookup in self.text_codes.items():
            inputs[k] = nodes.var(lookup.variable)
        write.store(self.first, write.compute(inputs))
        write.store(self.first + self.layout.groups, write.compute(_group_numbers(estimate)))
        if estimate.texts:
            write.call(estimate, READ_CATEGORIES)
        if estimate.has_trees:
            write.call((estimate, Trees), PREDICT)
        write.call(estimate, PREDICT)
        return write.apply(Op.LOAD, self.first + self.layout.value)

    def write_target(self, write: Assembler) -> None:
        """Write the instructions that compute the target, which is NaN if it is unobserved."""
        target = nodes.make("if", self._is_observed, self.estimate.target, nodes.const(np.nan))
        write.store(self.first + self.layout.target, [write.value(target)])

    def write_learning(self, write: Assembler) -> None:
        """Write the instructions that learn from the target."""
        if self.estimate.texts:
            write.call(self.estimate, CHECK_CAPACITY)
        write.call(self.estimate, LEARN)
        if self.estimate.has_trees:
            write.call((self.estimate, Trees), LEARN)


class Estimator:
    """What one learner has learnt of one estimate, linked to that learner's `machine`."""

    def __init__(self, cells: EstimateCells, machine: Machine) -> None:
        estimate = cells.estimate
        self.cells = cells
        self.layout = cells.layout
        self.variable = estimate.variable
        self.state = new_state(estimate)
        self.state.settings["most_categories"] = cells.most_categories
        if cells.is_explored:
            prepare_to_explore(self.state, estimate)
        self._packed = Packed((self.state, self.layout, cells.first))
        machine.link(estimate, link_to_loop(loop.run_task, self._packed), self._grow)
        self._trees = Trees(estimate, self.layout, cells.first) if estimate.has_trees else None
        if self._trees:
            machine.link((estimate, Trees), self._trees.linked, self._trees.refit)

    @property
    def _category_count(self) -> int:
        return int(self.state.summary["categories"][0])

    def _resize(self, capacity: int) -> None:
        self.state = _resized(self.state, self.cells.estimate, capacity)
        self._packed.refill((self.state, self.layout, self.cells.first))

    def _grow(self, *_: object) -> None:
        """Double the capacity for categories. The kernel's loop stops for this when it is low."""
        self._resize(2 * (self._category_count + len(self.state.texts)))

    def capture(self) -> Arrays:
        """Return copies of all that it has learnt, without the unused capacity."""
        state = _resized(self.state, self.cells.estimate, self._category_count)
        saved = {name: array.copy() for name, array in learnt_arrays(state).items()}
        if self._trees is not None:
            saved |= self._trees.capture()
        return saved

    def restore(self, saved: Arrays) -> None:
        """Load what `capture` gave. Raise `ValueError` if it cannot be right."""
        category_count = int(saved["summary.categories"][0])
        if not 0 <= category_count <= len(saved["groups.key"]) * len(self.state.texts):
            raise ValueError(f"its estimate '{self.variable.name}' has impossible categories")
        self._resize(category_count)
        for name, array in learnt_arrays(self.state).items():
            if name in saved or name not in PRIOR_FIELDS:
                restore_array(array, saved[name], "estimates")
        if not _is_consistent(self.state):
            raise ValueError(f"its estimate '{self.variable.name}' disagrees with itself")
        if self._trees is not None and "trees.window" in saved:
            self._trees.restore(saved)

    def restore_predictions(self, cells: np.ndarray, saved: np.ndarray) -> None:
        """Copy the `saved` predictions of some waiting plays to their `cells`.

        Both are indexed by cell and then by play. The inputs and groups have been computed again,
        and stay as they are.
        """
        predicted = slice(self.layout.features, self.layout.target)
        restore_array(cells[predicted], saved[predicted], "estimates")
        if self._trees is not None:
            tree_forecast = self.layout.tree_forecast
            cells[tree_forecast] = saved[tree_forecast]


def _is_consistent(state: EstimateState) -> bool:
    """Whether `features.place` and `in_block` are inverses, and the unit and weights are valid."""
    size = int(state.summary["block_size"][0])
    places = state.features["place"]
    return bool(
        0 <= size <= len(state.in_block)
        and (places >= arrays.UNSEEN).all()
        and (places >= 0).sum() == size
        and (state.in_block >= 0).all()
        and np.array_equal(places[state.in_block[:size]], np.arange(size))
        and state.summary["pooled_unit"][0] > 0
        and np.isclose(abs(state.members["weight"]).sum(), 1)
    )
