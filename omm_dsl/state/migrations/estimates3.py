"""Upgrade the estimates of format 3 to format 4.

They had one unit for all rounds, which is today's pooled unit. They keep using it, and meanwhile
learn the sizes of their series.
"""

from __future__ import annotations

import numpy as np

from omm_dsl.compiler.elements import CheckedEstimate
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.estimates import arrays
from omm_dsl.engine.estimates.arrays import SERIES_FAST, SERIES_SLOW, UNSEEN, EstimateState
from omm_dsl.engine.estimates.categories import shared_slot_key
from omm_dsl.engine.estimates.estimator import cell_layout, learnt_arrays, new_state
from omm_dsl.engine.rules.rule import Arrays, Saved
from omm_dsl.state.estimates import add_estimate, arrays_of

# Format 3 had so many common features. Format 4 adds two after them.
COMMON_FEATURES = 5
NEW_FEATURES = [SERIES_FAST, SERIES_SLOW]


def upgrade_estimates(saved: Saved, form: Form) -> Saved:
    """Return the component "estimates". An estimate that was not saved starts afresh."""
    upgraded = Saved()
    for estimate in form.estimates:
        name = estimate.variable.name
        old = arrays_of(saved, name) if name in saved.fields else {}
        new: Arrays = {}
        if old:
            model = _upgraded_state(old, estimate)
            # Trees, and the values that format 2 has for its waiting plays, stay as they are.
            new = old | learnt_arrays(model)
            if "memos" in old:
                new["memos"] = _upgraded_cells(old["memos"], estimate, model)
        add_estimate(upgraded, name, new)
    return upgraded


def _upgraded_state(old: Arrays, estimate: CheckedEstimate) -> EstimateState:
    """Return an estimate's arrays, filled from format 3's.

    Format 3 hashed every text into the shared slots. Those in use stay, for categories to start
    from.
    """
    old_group_count = len(old["groups.rounds"])
    old_first_group = len(old["features.place"]) - 2 * old_group_count
    declared = estimate.group_count
    intercept_places = old["features.place"][old_first_group : old_first_group + old_group_count]
    slots = np.flatnonzero(intercept_places[declared:] != UNSEEN)
    groups = np.r_[np.arange(declared), declared + slots]
    model = new_state(estimate, len(slots))

    places = np.arange(len(groups))
    first_group = old_first_group + len(NEW_FEATURES)
    sources = np.r_[
        np.arange(old_first_group),
        old_first_group + groups,
        old_first_group + old_group_count + groups,
    ]
    targets = np.delete(np.arange(first_group), NEW_FEATURES)
    targets = np.r_[targets, first_group + places, first_group + len(model.groups) + places]
    for name, array in learnt_arrays(model).items():
        if name not in old or name in ("in_block", "covariances"):
            continue
        if name.startswith("groups."):
            array[places] = old[name][groups]
        elif name.startswith("features.") or name in ("coefficients", "variances"):
            array[..., targets] = old[name][..., sources]
        else:
            array[...] = old[name]
    _complete(model, estimate, slots)

    size = len(old["in_block"])
    model.covariances[:, :size, :size] = old["covariances"]
    in_block = np.flatnonzero(model.features["place"] >= 0)
    model.in_block[model.features["place"][in_block]] = in_block
    return model


def _complete(model: EstimateState, estimate: CheckedEstimate, slots: np.ndarray) -> None:
    """Fill in what format 3 did not keep."""
    model.summary["categories"] = len(slots)
    keys = [shared_slot_key(slot) for slot in slots.tolist()]
    model.groups["key"][estimate.group_count :][: len(slots)] = keys
    model.summary["has_been_negative"] = model.scales["lowest"][arrays.TARGET] < 0
    # Only the link LOGIT used this feature, so the others had no prior for it.
    for field in ("prior", "drift"):
        model.features[field][arrays.BEND] = new_state(estimate).features[field][arrays.BEND]


def _upgraded_cells(old: np.ndarray, estimate: CheckedEstimate, model: EstimateState) -> np.ndarray:
    """Return the estimate's cells for the waiting plays, indexed by cell and then by play."""
    layout = cell_layout(estimate)
    added = [
        *range(layout.keys, layout.features),
        *(layout.features + k for k in NEW_FEATURES),
        layout.unit,
    ]
    cells = np.zeros((layout.target + 1, old.shape[1]))
    cells[np.delete(np.arange(len(cells)), added)] = old
    cells[layout.unit] = 1.0
    if model.settings["link"][0] == arrays.IDENTITY:
        cells[layout.predictions : layout.anchor] -= cells[layout.anchor]
    return cells
