"""Upgrade the estimates of format 2 to format 3.

The features and the filters are laid out as they were, with a group for each shared slot. The
anchors and the scales differ, so the coefficients are adjusted to give about the same predictions.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from omm_dsl.compiler.elements import CheckedEstimate
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.estimates import arrays
from omm_dsl.engine.estimates.arrays import BLOCK, COMMON_SCALES, INTERCEPT, EstimateState
from omm_dsl.engine.estimates.estimator import learnt_arrays, new_state
from omm_dsl.engine.rules.rule import Arrays, Saved, restore_array
from omm_dsl.state.estimates import add_estimate, arrays_of
from omm_dsl.state.migrations.estimates3 import COMMON_FEATURES, NEW_FEATURES


class _FilterMap(NamedTuple):
    """How format 2's Kalman filters become today's."""

    # For each of today's filters, the old one whose posterior it takes.
    sources: list[int]
    # For each old filter, today's filter that gets its weight.
    heirs: list[int]


LOGISTIC_FILTERS = _FilterMap(sources=[0, 1, 2, 3, 4], heirs=[0, 1, 2, 3, 4])
LINEAR_FILTERS = _FilterMap(sources=[0, 1, 6, 3, 4], heirs=[0, 1, 2, 3, 4, 4, 2])
QUANTILE_FILTERS = _FilterMap(sources=[0, 1, 3, 4], heirs=[0, 1, 1, 2, 3])


def migrate_estimates(saved: Saved, form: Form) -> Saved:
    """Return the component "estimates". Waiting plays keep their values, with new features."""
    migrated = Saved()
    for estimate in form.estimates:
        old = arrays_of(saved, estimate.variable.name)
        learnt = learnt_arrays(_upgraded_state(estimate, old)) | {"values": old["memos"][-2]}
        add_estimate(migrated, estimate.variable.name, learnt)
    return migrated


def _format3_state(estimate: CheckedEstimate, slots: int) -> EstimateState:
    """Return an estimate's empty arrays, without the features that format 3 lacked."""
    model = new_state(estimate, slots)
    block = min(BLOCK, len(model.features) - len(NEW_FEATURES) - len(model.groups))
    return model._replace(
        features=np.delete(model.features, NEW_FEATURES),
        coefficients=np.delete(model.coefficients, NEW_FEATURES, axis=1),
        variances=np.delete(model.variances, NEW_FEATURES, axis=1),
        covariances=model.covariances[:, :block, :block],
        in_block=model.in_block[:block],
    )


def _upgraded_state(estimate: CheckedEstimate, old: Arrays) -> EstimateState:
    slots = arrays.SHARED_SLOTS - len(estimate.texts) if estimate.texts else 0
    model = _format3_state(estimate, slots)
    new = learnt_arrays(model)
    for name in ("features.place", "in_block", "groups.rounds", "inputs.is_forecast"):
        restore_array(new[name], old[name], "estimates", arrays.UNSEEN)
    for name in ("learnt", "unit", "expected", "block"):
        restore_array(new[f"summary.{name}"], old[f"summary.{name}"], "estimates", 0)
    if estimate.level:
        sources, heirs = QUANTILE_FILTERS
    elif estimate.logit_range:
        sources, heirs = LOGISTIC_FILTERS
    else:
        sources, heirs = LINEAR_FILTERS
    model.members["weight"] = np.bincount(heirs, old["members.weight"])
    for name in ("coefficients", "variances", "covariances"):
        restore_array(new[name], old[name][sources], "estimates")
    # A group's correction can no longer be negative, so its intercept takes it over.
    first = COMMON_FEATURES + 2 * len(model.inputs)
    model.coefficients[:, first : first + len(model.groups)] += old["groups.correction"]
    moments = old["inputs.seen"], old["inputs.centre"], np.sqrt(old["inputs.variance"])
    _set_scales(model, slice(COMMON_SCALES + 1, None, 2), *moments)
    summary = {
        name.removeprefix("summary."): array.item()
        for name, array in old.items()
        if name.startswith("summary.")
    }
    if estimate.logit_range:
        _upgrade_logistic(model, summary)
    elif estimate.has_log_link:
        _upgrade_logarithmic(model, summary)
    else:
        _upgrade_linear(model, summary, old)
    for name in ("coefficients", "variances", "covariances"):
        new[name][model.members["prior"] == 0] = 0
    return model


def _set_scales(
    model: EstimateState, places: int | slice, seen: object, centre: object, deviation: object
) -> None:
    """Fill in some scales as if their values were normal, with this mean and standard deviation."""
    centre = np.asarray(centre)
    deviation = np.asarray(deviation)
    fields = {"seen": seen, "centre": centre, "spread": 0.8 * deviation}
    for name, deviations in {"lowest": -4, "bottom": -2, "highest": 4}.items():
        fields[name] = centre + deviations * deviation
    for name, values in fields.items():
        model.scales[name][places] = values


def _upgrade_logistic(model: EstimateState, old: dict[str, float]) -> None:
    """Finish an estimate with the link LOGIT. With no forecast, its anchor was even odds."""
    settings = model.settings[0]
    learnt = old["learnt"]
    share = np.clip((old["centre"] - settings["low"]) / settings["width"], 0, 1)
    model.scales["centre"][arrays.TARGET] = share
    if not model.inputs["is_forecast"].any():
        model.coefficients[:, INTERCEPT] -= np.log(
            (share * learnt + 1) / (learnt - share * learnt + 1)
        )


def _upgrade_logarithmic(model: EstimateState, old: dict[str, float]) -> None:
    """Finish an estimate with the link LOG.

    Its anchor was the level of the first outcomes, and the feature SLOW led to the recent level.
    """
    _set_scales(model, arrays.TARGET, old["sized"], old["centre"], old["centre"])
    _set_scales(model, arrays.RECENT, old["sized"], old["slow"] / 1.08, old["slow"] / 1.08)
    model.coefficients[:, arrays.SLOW] -= model.features["place"][arrays.SLOW] != arrays.UNSEEN
    model.summary["latest_error"] = old["fast"]
    model.summary["error_cap"] = 20 * old["slow"]
    model.summary["loss"] = 2 * old["pinball"] * old["slow"]


def _upgrade_linear(model: EstimateState, old: dict[str, float], saved: Arrays) -> None:
    """Finish an estimate with the link IDENTITY.

    Its anchor was the plain mean of the forecasts, and their weighted mixture was one of the
    filters.
    """
    learnt = old["learnt"]
    deviation = np.sqrt(old["spread"])
    errors = np.sqrt(saved["inputs.error"])
    is_used = model.inputs["is_forecast"] > 0
    gaps = np.sqrt(saved["inputs.gap"])
    size = errors[is_used].min() if is_used.any() else deviation
    _set_scales(model, arrays.TARGET, learnt, old["centre"], deviation)
    _set_scales(model, arrays.ERRORS, learnt, 0, size)
    _set_scales(model, arrays.RECENT, min(learnt, 10), 0, size)
    _set_scales(
        model, arrays.DISAGREEMENTS, min(learnt, 10), 2 * gaps[is_used].max(initial=0), size
    )
    _set_scales(model, slice(COMMON_SCALES, None, 2), saved["inputs.seen"], 0, gaps)
    model.summary["error_cap"] = 10 * size
    model.summary["loss"] = old["pinball"]
    model.inputs["merit"] = (deviation - errors) / np.maximum(deviation + errors, 1e-300)
    # Two equal first outcomes left the regrets infinite. Those start again from 0.
    regrets = model.regrets[0]
    unit = old["spread"] / size**2 if size > 1e-70 else 0.0
    if np.isfinite(saved["inputs.regret"] + saved["inputs.regret_squares"]).all():
        regrets["total"] = saved["inputs.regret"] * unit
        regrets["squares"] = saved["inputs.regret_squares"] * unit**2
    if (used := np.flatnonzero(is_used & (gaps > 0))).size:
        weights = np.maximum(regrets["total"][used] + 1, 1e-12) / (regrets["squares"][used] + 1)
        slopes = model.coefficients[:, COMMON_FEATURES + 2 * used] / gaps[used]
        slopes += 1 / len(used) - slopes.mean(axis=1, keepdims=True) - weights / weights.sum()
        model.coefficients[:, COMMON_FEATURES + 2 * used] = slopes * gaps[used]
