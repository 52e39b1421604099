"""The estimates as a component of a state, and what a changed spec keeps of them.

An estimate's arrays are those of `learnt_arrays`, those of any trees, and "memos". That last one
has the estimate's cells for the waiting plays, indexed by cell and then by play.

To adopt a spec, old and new inputs and groups are matched by what they compute. A match is an array
of *places*: for each new item, the index that it had, or -1 if it is new.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from omm_dsl.compiler.elements import CheckedEstimate
from omm_dsl.compiler.expressions.nodes import Node, Variable
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.estimates.arrays import (
    CANDIDATE,
    COMMON_FEATURES,
    COMMON_SCALES,
    FIRST_GROUP,
    SHARED_SLOTS,
    EstimateState,
)
from omm_dsl.engine.estimates.estimator import PRIOR_FIELDS, cell_layout, learnt_arrays, new_state
from omm_dsl.engine.rules.rule import Arrays, Saved, restore_array
from omm_dsl.online.session import Session


def add_estimate(saved: Saved, name: str, arrays: Arrays) -> None:
    """Add one estimate's arrays to the component `saved`.

    Its name may hold any text, so the arrays' paths have a number for it, which the fields give.
    """
    number = saved.fields[name] = len(saved.fields)
    saved.arrays |= {f"{number}/{part}": array for part, array in arrays.items()}


def arrays_of(saved: Saved, name: str) -> Arrays:
    """Return one estimate's arrays. An estimate that came with an adopted spec has none."""
    prefix = f"{saved.fields[name]}/"
    return {
        path.removeprefix(prefix): array
        for path, array in saved.arrays.items()
        if path.startswith(prefix)
    }


def capture_estimates(session: Session) -> Saved:
    saved = Saved()
    waiting = session.ledger.waiting()
    for estimator in session.estimators:
        cells = np.ascontiguousarray(session.table.cells[waiting, estimator.cells.span].T)
        add_estimate(saved, estimator.variable.name, estimator.capture() | {"memos": cells})
    return saved


def restore_estimates(session: Session, saved: Saved) -> None:
    for estimator in session.estimators:
        if arrays := arrays_of(saved, estimator.variable.name):
            estimator.restore(arrays)


def restore_predictions(session: Session, saved: Saved) -> None:
    """Give the waiting plays, which fill the ledger, the predictions with which they were issued.

    Each play has just been predicted again, and a new estimate keeps that prediction. A state from
    format 2 has only the estimates' "values", and not the rest of their cells.
    """
    rows = slice(session.ledger.size)
    for estimator in session.estimators:
        cells = session.table.cells[rows, estimator.cells.span].T
        values = cells[estimator.layout.value]
        arrays = arrays_of(saved, estimator.variable.name)
        if "memos" in arrays:
            estimator.restore_predictions(cells, arrays["memos"])
        elif "values" in arrays:
            restore_array(values, arrays["values"], "estimates", estimator.variable.column.low)
        session.table.put(rows, {estimator.variable: values})


class Outlines:
    """Makes an expression's *outline*, which is a key for what it computes from the columns.

    Expressions of two forms have equal outlines if they compute the same, whatever their variables
    are named. One that applies any of the `changed_functions` equals no other.
    """

    def __init__(self, form: Form, changed_functions: Collection[str]) -> None:
        self._changed = changed_functions
        self._definitions: dict[Variable, tuple[Node, ...]] = {
            v: (x,) for v, x in form.computed.items()
        }
        self._definitions |= {each.variable: (each.value,) for each in form.applications}
        self._definitions |= {registry.slot: registry.keys for registry in form.registries}

    def __call__(self, *nodes: Node) -> Hashable:
        return tuple(map(self._outline, nodes))

    def _outline(self, node: Node) -> Hashable:
        if node.op == "var":
            definition = self._definitions.get(node.value)
            return node.value.column_name if definition is None else self(*definition)
        if node.op == "apply":
            name = node.value.name
            return object() if name in self._changed else (name, self(*node.args))
        if node.op in ("add", "mul", "and", "or", "min", "max"):
            # The order of these operators' arguments does not matter.
            return node.op, frozenset(Counter(map(self._outline, node.args)).items())
        return node.op, node.value, self(*node.args)

    def inputs(self, estimate: CheckedEstimate) -> list[Hashable]:
        """Return the outlines of an estimate's inputs. The forecast of any trees is the last."""
        outlines = [self(node) for node in estimate.inputs]
        return [*outlines, "trees"] if estimate.has_trees else outlines

    def tree_columns(self, estimate: CheckedEstimate) -> list[Hashable]:
        """Return the outlines of what an estimate's trees read: inputs, groups, and then texts."""
        return [*(self(node) for node in estimate.inputs), *self.group_sets(estimate)]

    def group_sets(self, estimate: CheckedEstimate) -> list[Hashable]:
        """Return an outline for each of an estimate's sets of disjoint groups, and each text."""
        groups = [("group", self(member.slot)) for member in estimate.groups]
        return [*groups, *(("text", self(estimate.inputs[k])) for k in estimate.texts)]

    def groups(self, estimate: CheckedEstimate, categories: int) -> list[Hashable]:
        """Return an outline for each of an estimate's groups, and then for so many `categories`."""
        outlines: list[Hashable] = []
        for member in estimate.groups:
            slot = self(member.slot)
            outlines += [(slot, k) for k in range(len(member.labels))]
        return [*outlines, *range(categories if estimate.texts else 0)]


def adopted_groups(saved: Saved, old: Form, new: Form, changed: Collection[str]) -> Saved:
    """Return the component "groups" for a new form. An `each` of the same keys keeps its groups."""
    old_outlines = Outlines(old, changed)
    new_outlines = Outlines(new, changed)
    values_met = {old_outlines(*each.keys): saved.fields[each.name] for each in old.registries}
    adopted = Saved()
    for registry in new.registries:
        values = values_met.get(new_outlines(*registry.keys), [])
        adopted.fields[registry.name] = values[: registry.limit]
    return adopted


def adopted_estimates(saved: Saved, old: Form, new: Form, changed: Collection[str]) -> Saved:
    """Return the component "estimates" for a new form.

    An estimate continues the old one of its name, if that had the same `_statistic`. `changed`
    names the Python functions that now give other values.
    """
    then = Outlines(old, changed)
    now = Outlines(new, changed)
    old_estimates = {estimate.variable.name: estimate for estimate in old.estimates}
    adopted = Saved()
    for estimate in new.estimates:
        name = estimate.variable.name
        old_estimate = old_estimates.get(name)
        arrays: Arrays = {}
        if old_estimate and _statistic(old_estimate, then) == _statistic(estimate, now):
            arrays = _adopted_arrays(arrays_of(saved, name), old_estimate, estimate, then, now)
        add_estimate(adopted, name, arrays)
    return adopted


def _adopted_arrays(
    learnt: Arrays, old: CheckedEstimate, new: CheckedEstimate, then: Outlines, now: Outlines
) -> Arrays:
    """Return what an `old` estimate has `learnt`, rearranged for the `new` one."""
    categories = int(learnt["summary.categories"][0])
    inputs = _match(then.inputs(old), now.inputs(new))
    groups = _match(then.groups(old, categories), now.groups(new, categories))
    group_sets = _match(then.group_sets(old), now.group_sets(new))
    arrays = _rearranged(learnt, new, inputs, groups)
    _copy_series(arrays, learnt, inputs, groups, group_sets)
    arrays["memos"] = _rearranged_cells(learnt["memos"], old, new, inputs)
    if old.has_trees and new.has_trees:
        columns = _match(then.tree_columns(old), now.tree_columns(new))
        # This match runs the other way, from each old group to its new number.
        numbers = _match(now.groups(new, SHARED_SLOTS), then.groups(old, SHARED_SLOTS))
        arrays |= _rearranged_trees(learnt, old, new, columns, numbers)
    return arrays


def _statistic(estimate: CheckedEstimate, outlines: Outlines) -> Hashable:
    """Return a key for what an estimate estimates.

    Under the link LOG the target is left out. The coefficients are then ratios to the recent size
    of the target, such as "twice as wide in this group", which still serve if it changes.
    """
    target = None if estimate.has_log_link else outlines(estimate.target)
    return estimate.level, estimate.logit_range, target


def _match(old: Sequence[Hashable], new: Sequence[Hashable]) -> np.ndarray:
    """Return the place of each of the `new` among the `old`, or -1. Each old one is used once."""
    places = defaultdict(list)
    for place, item in enumerate(old):
        places[item].append(place)
    return np.array([places[item].pop(0) if places[item] else -1 for item in new], int)


def _shifted(start: int, places: np.ndarray) -> np.ndarray:
    """Return the places counted from `start` on. A -1 stays."""
    return np.where(places < 0, -1, start + places)


def _pair_places(inputs: np.ndarray) -> np.ndarray:
    """Return the places of the two features, or the two scales, that each input has."""
    return np.c_[_shifted(0, 2 * inputs), _shifted(1, 2 * inputs)].ravel()


def _rearranged(
    old: Arrays, estimate: CheckedEstimate, inputs: np.ndarray, groups: np.ndarray
) -> Arrays:
    """Return the `old` filters and scales, with the inputs and groups from these places."""
    categories = len(groups) - estimate.group_count
    model = new_state(estimate, categories)
    new = learnt_arrays(model)
    # Each text also has a spare group for its next new category, which has learnt nothing.
    groups = np.r_[groups, np.full(len(estimate.texts), -1)]
    pairs = _pair_places(inputs)
    first_intercept = COMMON_FEATURES + 2 * len(old["inputs.role"])
    first_slope = first_intercept + len(old["groups.rounds"])
    features = np.r_[
        np.arange(COMMON_FEATURES),
        _shifted(COMMON_FEATURES, pairs),
        _shifted(first_intercept, groups),
        _shifted(first_slope, groups),
    ]
    filters = np.arange(len(model.members))
    # The places along the last axis of each array that is copied. A record stands for its fields.
    places_of = {
        "summary": np.arange(1),
        "scales": np.r_[np.arange(COMMON_SCALES), _shifted(COMMON_SCALES, pairs)],
        "inputs.merit": inputs,
        "inputs.is_forecast": inputs,
        "regrets": inputs,
        "members.weight": filters,
        "members.lag": filters,
        "features.place": features,
        "coefficients": features,
        "variances": features,
        "groups": groups,
    }
    fresh_inputs = model.inputs.copy()
    for name, array in new.items():
        record_name = name.partition(".")[0]
        places = places_of.get(name, places_of.get(record_name))
        if places is not None:
            array[..., places >= 0] = old[name][..., places[places >= 0]]
    # Only for a candidate is it learnt whether it is a forecast. The new spec decides the others.
    is_declared = fresh_inputs["role"] != CANDIDATE
    model.inputs[is_declared] = fresh_inputs[is_declared]
    _compact_block(model, old["covariances"])
    model.summary["categories"] = categories
    return {name: array for name, array in new.items() if name not in PRIOR_FIELDS}


def _compact_block(model: EstimateState, old_covariances: np.ndarray) -> None:
    """Fill the block with the old covariances, closing the gaps of features that have gone."""
    kept = np.flatnonzero(model.features["place"] >= 0)
    kept = kept[np.argsort(model.features["place"][kept])]
    old_places = model.features["place"][kept]
    size = len(kept)
    model.covariances[:, :size, :size] = old_covariances[:, old_places][:, :, old_places]
    model.in_block[:size] = kept
    model.features["place"][kept] = np.arange(size)
    model.summary["block_size"] = size


def _copy_series(
    new: Arrays, old: Arrays, inputs: np.ndarray, groups: np.ndarray, group_sets: np.ndarray
) -> None:
    """Copy the arrays of `series.py` from the `old` to the `new`, if both estimates keep series."""
    if "merits" not in new or "merits" not in old:
        return
    rows = np.flatnonzero(groups >= 0)
    for name, array in new.items():
        if name.startswith(("pool.", "law.")):
            array[:] = old[name]
        elif name.startswith("series."):
            array[rows] = old[name][groups[rows]]
        elif name.startswith("series_regrets.") and array.size:
            kept = np.flatnonzero(inputs >= 0)
            array[np.ix_(rows, kept)] = old[name][np.ix_(groups[rows], inputs[kept])]
    sources = np.r_[np.arange(FIRST_GROUP), _shifted(FIRST_GROUP, group_sets)]
    # A newly added set of groups ranks last as a source of a round's unit: see series.py.
    new["merits"][:] = np.where(sources < 0, old["merits"].min() - 1, old["merits"][sources])


def _rearranged_cells(
    old: np.ndarray, old_estimate: CheckedEstimate, estimate: CheckedEstimate, inputs: np.ndarray
) -> np.ndarray:
    """Return an estimate's cells for the waiting plays. A new input's features are 0 in them."""
    then = cell_layout(old_estimate)
    now = cell_layout(estimate)
    cells = np.zeros((now.target + 1, old.shape[1]))
    features = np.r_[np.arange(COMMON_FEATURES), _shifted(COMMON_FEATURES, _pair_places(inputs))]
    kept = np.flatnonzero(features >= 0)
    cells[now.features + kept] = old[then.features + features[kept]]
    cells[now.predictions :] = old[then.predictions :]
    if estimate.has_trees:
        cells[now.tree_forecast] = old[then.tree_forecast] if old_estimate.has_trees else np.nan
    return cells


def _rearranged_trees(
    old: Arrays,
    old_estimate: CheckedEstimate,
    estimate: CheckedEstimate,
    columns: np.ndarray,
    numbers: np.ndarray,
) -> Arrays:
    """Return the trees' arrays, for a window whose `columns` were at these places.

    `numbers` has each old group's new number. If the window changes, the trees themselves are left
    out, and are fitted again when they are restored.
    """
    trees = {name: array for name, array in old.items() if name.startswith("trees.")}
    window = old["trees.window"][:, np.r_[columns, -1]]
    groups = window[:, len(estimate.inputs) : -1]
    window[:, np.flatnonzero(columns < 0)] = np.nan
    # The number -1 stands for no group, and picks the -1 at the end.
    groups[:] = np.r_[numbers, -1][np.nan_to_num(groups, nan=-1).astype(int)]
    is_same = np.array_equal(window, old["trees.window"], equal_nan=True)
    if not (is_same and old_estimate.forecasts == estimate.forecasts):
        del trees["trees.model"]
    return trees | {"trees.window": window}
