"""From format 3 to format 4."""

from __future__ import annotations

from copy import copy
from dataclasses import replace

import numpy as np

from omm_dsl.compiler.elements import CheckedEstimate
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.rules.rule import Saved
from omm_dsl.kernel.arrays import NOT_COUNTED
from omm_dsl.state.container import Arrays, Components, Header, flatten, unflatten
from omm_dsl.state.estimates import add_estimate, adopted_estimates, arrays_of
from omm_dsl.state.migrations.estimates3 import upgrade_estimates
from omm_dsl.tables.columns import Kind


def migrate(header: Header, arrays: Arrays, form: Form) -> tuple[Header, Arrays]:
    """Return the same state in format 4."""
    components = unflatten(header, arrays)
    components["estimates"] = _with_text_inputs(components["estimates"], form)
    _complete_totals(components["memories"], form)
    _complete_accounts(components)
    # Format 3 recorded no dates.
    components["dates"] = Saved(arrays={"changes": np.zeros((3, 0))})
    counts = components["accounts"].fields
    # Its earlier saves were not recorded.
    progress = counts["issued"] + counts["outcomes"] + counts["lost"]
    lineage = {"saves": {}, "known_from": progress}
    return flatten(header | {"format": 4, "lineage": lineage}, components)


def _complete_totals(memories: Saved, form: Form) -> None:
    """Give each `total` the fields of format 4. It was one float, and had no key."""
    for memory in form.memories:
        name = memory.variable.name
        if memory.variable.is_total:
            total = memories.fields[name]
            memories.fields[name] = {"rounded": total, "error": 0.0, "size": abs(total), "key": 0.0}


def _complete_accounts(components: Components) -> None:
    """Add the sums of unsettled plays, and give each price its coordinate's total.

    In format 3, a loss counted only once its round was settled.
    """
    accounts = components["accounts"]
    sums = accounts.by_coordinate
    accounts.fields |= {"scored": accounts.fields["settled"], "past_limit": 0}
    for name in ("unsettled_total", "unsettled_rounds", "unsettled_squares"):
        sums[name] = np.zeros(len(sums["total"]))
    plays = components["plays"].arrays
    plays["at_issue"] = np.full(len(plays["number"]), NOT_COUNTED)
    if prices := components["prices"].by_coordinate:
        prices |= {"rounds": sums["rounds"], "total": sums["total"]}
        prices |= {"errors": np.zeros(len(sums["total"])), "checked": np.zeros(len(sums["total"]))}


def _with_text_inputs(saved: Saved, form: Form) -> Saved:
    """Return the estimates, upgraded.

    Format 3 gave no text inputs to an estimate that was made for an objective. So such an estimate
    is upgraded without them, and then adopts them.
    """
    old_form = copy(form)
    old_form.derived = [
        _without_texts(each) if isinstance(each, CheckedEstimate) else each for each in form.derived
    ]
    upgraded = upgrade_estimates(saved, old_form)
    changed = {each.variable.name for each in form.estimates if each not in old_form.estimates}
    if not changed:
        return upgraded
    adopted = adopted_estimates(upgraded, old_form, form, ())
    merged = Saved()
    for name in upgraded.fields:
        add_estimate(merged, name, arrays_of(adopted if name in changed else upgraded, name))
    return merged


def _without_texts(estimate: CheckedEstimate) -> CheckedEstimate:
    kept = [k for k, node in enumerate(estimate.inputs) if node.kind is not Kind.TEXT]
    if estimate.statement or len(kept) == len(estimate.inputs):
        return estimate
    inputs = tuple(estimate.inputs[k] for k in kept)
    return replace(estimate, inputs=inputs, forecasts=tuple(estimate.forecasts[k] for k in kept))
