"""Pack a normal form into the kernel's arrays."""

from __future__ import annotations

import numpy as np

from omm_dsl.compiler.lowering.form import Form, offsets
from omm_dsl.compiler.lowering.outcomes import OutcomeSpace
from omm_dsl.engine.kernel.arrays import (
    ACCOUNT,
    RATES,
    TOTALS,
    VERDICT,
    Losses,
    Scratch,
    Shape,
    State,
)

KEPT_RESPONSES = 160
SHORTEST_STRIP, WIDEST_GAP = 12, 3
# Unsigned indices spare compiled code the test for Python's negative ones.
INDEX = np.uint32


def _table(rows: object, width: int, dtype: type = np.int64) -> np.ndarray:
    return np.array(rows, dtype).reshape(-1, width)


def pack_shape(form: Form) -> Shape:
    outcomes = form.outcomes
    simplex_end = np.zeros(len(outcomes.linear), np.int64)
    for places in outcomes.simplices:
        simplex_end[places[0]] = places[-1] + 1
    edges = np.array(outcomes.edges, float)
    room = np.arange(len(edges), dtype=float)
    if outcomes.scalar and outcomes.scalar.peak:
        room = float(outcomes.scalar.peak) * (edges - edges[0]) / (edges[-1] - edges[0])
    varying = form.cell_action[(form.cell_outcome > 0) & (form.cell_action > 0)]
    return Shape(
        np.searchsorted(form.cell_action, np.arange(form.actions.size + 1)).astype(INDEX),
        form.cell_outcome.astype(INDEX),
        np.array([variable.low for variable in outcomes.linear], float),
        np.array([variable.high for variable in outcomes.linear], float),
        simplex_end,
        _table(list(outcomes.runs), 3),
        edges,
        room,
        _table(_segment(outcomes), outcomes.size, float),
        len(np.unique(varying)) == len(varying),
    )


def _segment(outcomes: OutcomeSpace) -> list[list[float]]:
    """The features at the two ends of the outcome set, if it has just two."""
    if outcomes.scalar or outcomes.joint.allowed or outcomes.is_curved:
        return []
    linear, cases = outcomes.linear, len(outcomes.joint)
    if not linear and cases <= 2:
        return [[1, *(run[0] == case for run in outcomes.runs)] for case in (0, cases - 1)]
    if cases == 1 and len(linear) == 1 and not outcomes.simplices:
        return [[1, linear[0].low], [1, linear[0].high]]
    one_pair = cases == 1 and len(linear) == 2 and outcomes.simplices == [[0, 1]]
    return [[1, 1, 0], [1, 0, 1]] if one_pair else []


def new_scratch(form: Form) -> Scratch:
    actions, outcomes = form.actions, form.outcomes
    pure = actions.size - 1 if actions.is_lottery else actions.draws
    rows = max(KEPT_RESPONSES + 2, pure if pure == outcomes.size - 1 <= 1000 else 0)
    return Scratch(
        cells=np.zeros(len(form.cell_action)),
        allowed=np.ones(pure, bool),
        possible=np.ones(len(outcomes.joint), bool),
        preference=np.zeros(actions.size),
        strategy=np.zeros(actions.size),
        verdict=np.zeros(1, VERDICT),
        slopes=np.zeros(outcomes.size),
        response=np.zeros(outcomes.size),
        series=np.zeros((outcomes.degree + 1, len(outcomes.joint) * outcomes.pieces + 1)),
        roots=np.zeros(outcomes.degree + 3),
        pieces=np.zeros((5, outcomes.pieces)),
        columns=np.zeros((KEPT_RESPONSES, pure)),
        tableau=np.zeros((rows, pure + 1)),
        labels=np.zeros(pure + rows, np.int64),
        duals=np.zeros(KEPT_RESPONSES),
        playable=np.zeros(pure, INDEX),
    )


def shift_range(form: Form) -> tuple[float, float]:
    """Where a round's shift can lie: at 0 for requirements, else among the coordinates' values."""
    if form.checked.has_requirements:
        return 0.0, 0.0
    return float(form.line_low.min()), float(form.line_high.max())


def line_reach(form: Form, batch: int) -> np.ndarray:
    """`B`: the most by which one batch can move each line, shift included."""
    least, most = shift_range(form)
    reach = np.maximum(form.line_high - least, most - form.line_low)
    return batch * np.where(reach > 1e-30, reach, 1.0)


def line_prior(form: Form) -> np.ndarray:
    """`pi`: equal shares for each statement, and within it for each coordinate and rate."""
    sizes = form.layout.sizes
    return np.array(
        [1 / (len(sizes) * sizes[line.objective] * RATES) for line in form.layout.lines]
    )


def _strips(form: Form) -> dict[str, np.ndarray]:
    """Gather entries on neighbouring cells into dense strips, which the processor adds in bulk."""
    order = np.lexsort((form.entry_cell, form.entry_column, form.entry_part))
    keys = np.column_stack([form.entry_part, form.entry_column, form.entry_cell])[order]
    weights, steps = form.entry_weight[order], np.diff(keys, axis=0)
    breaks = np.flatnonzero(steps[:, :2].any(axis=1) | (steps[:, 2] > WIDEST_GAP)) + 1
    ends = np.r_[0, breaks, len(keys)]
    is_stray, strips = np.ones(len(keys), bool), []
    dense: list[np.ndarray] = [np.zeros(0)]
    for k in np.flatnonzero(np.diff(ends) >= SHORTEST_STRIP):
        own = slice(ends[k], ends[k + 1])
        dense.append(np.bincount(keys[own, 2] - keys[own.start, 2], weights[own]))
        strips.append((*keys[own.start], len(dense[-1])))
        is_stray[own] = False
    return {
        "strips": _table(strips, 4),
        "strip_weight": np.concatenate(dense),
        "strays": keys[is_stray].astype(INDEX),
        "stray_weight": weights[is_stray],
    }


def _passing(form: Form) -> list[list[int]]:
    passing: list[list[int]] = [[] for _ in range(form.actions.draws + 1)]
    for number, line in enumerate(form.layout.lines):
        support = form.support(line.row)
        for action in [-1] if len(support) == len(form.actions.joint) else support:
            passing[action + 1].append(number)
    return passing


def pack_losses(form: Form, batch: int) -> Losses:
    layout, links, passing = form.layout, form.links.tocoo(), _passing(form)
    order = np.argsort(form.entry_cell, kind="stable")
    actions, outcomes = form.cell_action[form.entry_cell], form.cell_outcome[form.entry_cell]
    return Losses(
        families=_table([(f.first_coordinate, f.first_line, f.lines) for f in layout.families], 3),
        axis_start=offsets(len(family.axes) for family in layout.families).astype(INDEX),
        axes=_table([axis for family in layout.families for axis in family.axes], 2, INDEX),
        link_start=form.links.indptr.astype(INDEX),
        links=np.column_stack([links.row, links.col]).astype(INDEX),
        link_weight=links.data.astype(float),
        line_gate=form.line_gate.astype(INDEX),
        line_size=form.line_size,
        line_reach=line_reach(form, batch),
        line_prior=line_prior(form),
        entry_start=np.searchsorted(actions[order], np.arange(form.actions.size + 1)).astype(INDEX),
        entries=np.column_stack([form.entry_part, outcomes, form.entry_column])[order].astype(
            INDEX
        ),
        entry_weight=form.entry_weight[order],
        **_strips(form),
        passing_start=offsets(map(len, passing)).astype(INDEX),
        passing=np.array([line for lines in passing for line in lines], INDEX),
        draws=form.actions.draws,
        preference=form.preference,
    )


def new_state(form: Form, losses: Losses, anytime: bool) -> State:
    size, lines = form.layout.size, form.layout.line_numbers()
    totals = np.zeros(1, TOTALS)
    totals["potential"] = totals["peak"] = 1.0 if anytime else size
    first_weights = losses.line_prior / losses.line_reach * (1 - 0.5**RATES)
    return State(
        accounts=np.zeros(size, ACCOUNT),
        wealth=np.repeat(losses.line_prior[lines, None], RATES if anytime else 0, axis=1),
        weights=first_weights[lines] if anytime else np.ones(size),
        totals=totals,
        listed=np.zeros((size, 2), np.int64),
        opened=np.zeros((len(losses.families) + 1, 3), np.int64),
        by_line=np.zeros(len(losses.line_gate)),
        by_part=np.zeros(form.links.shape[1]),
        counting=np.zeros(len(losses.line_gate), np.int64),
    )
