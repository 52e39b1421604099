"""Copy a normal form into the kernel's arrays, and allocate the kernel's working memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from omm_dsl.compiler.lowering.form import Form, Subgame, offsets
from omm_dsl.compiler.lowering.known import known_lines
from omm_dsl.compiler.lowering.layout import Layout
from omm_dsl.compiler.lowering.spaces import OutcomeSpace
from omm_dsl.kernel import arrays
from omm_dsl.kernel.arrays import INDEX, SOLUTION, Blocks, GameShape, LearnerState, Losses, Scratch

# The most best responses that constraint generation keeps at once.
KEPT_RESPONSES = 160
# A strip has at least so many terms, whose pairs are at most so far apart. Zeros fill the gaps.
SHORTEST_STRIP = 12
WIDEST_GAP = 3
# The most actions for which the solver has the memory to try a stationary distribution.
LARGEST_SQUARE_GAME = 1000


def _records(dtype: np.dtype, **fields: Any) -> np.ndarray:
    """An array of records, from the values of each field."""
    records = np.zeros(len(next(iter(fields.values()))), dtype)
    for name, values in fields.items():
        records[name] = values
    return records


def _table(rows: object, width: int, dtype: type = np.int64) -> np.ndarray:
    return np.array(rows, dtype).reshape(-1, width)


def _starts(ordered: np.ndarray, size: int) -> np.ndarray:
    """Where each number below `size` starts in an `ordered` array, and where the last one ends."""
    return np.searchsorted(ordered, np.arange(size + 1)).astype(INDEX)


def pack_game_shape(subgame: Subgame) -> GameShape:
    """A subgame's pairs and its adversary's strategy set, as arrays."""
    outcomes = subgame.outcomes
    simplex_end = np.zeros(len(outcomes.linear), np.int64)
    for places in outcomes.simplices:
        simplex_end[places[0]] = places[-1] + 1
    edges = np.array(outcomes.edges, float)
    most_mass = np.arange(len(edges), dtype=float)
    if outcomes.scalar and outcomes.scalar.peak:
        most_mass = float(outcomes.scalar.peak) * (edges - edges[0]) / (edges[-1] - edges[0])
    varying = subgame.pair_action[(subgame.pair_outcome > 0) & (subgame.pair_action > 0)]
    return GameShape(
        pair_start=_starts(subgame.pair_action, subgame.actions.size),
        pair_outcome=subgame.pair_outcome.astype(INDEX),
        low=np.array([variable.low for variable in outcomes.linear], float),
        high=np.array([variable.high for variable in outcomes.linear], float),
        simplex_end=simplex_end,
        moments=_table(list(outcomes.runs), 3),
        edges=edges,
        most_mass=most_mass,
        segment_ends=_table(_segment(outcomes), outcomes.size, float),
        is_diagonal=len(np.unique(varying)) == len(varying),
    )


def _segment(outcomes: OutcomeSpace) -> list[list[float]]:
    """The `psi` at the two ends of the adversary's set if that is a segment, and otherwise none."""
    if outcomes.scalar or outcomes.joint.allowed or outcomes.is_curved:
        return []
    linear = outcomes.linear
    cases = len(outcomes.joint)
    if not linear and cases <= 2:
        return [[1, *(run[0] == case for run in outcomes.runs)] for case in (0, cases - 1)]
    if cases == 1 and len(linear) == 1 and not outcomes.simplices:
        return [[1, linear[0].low], [1, linear[0].high]]
    one_pair = cases == 1 and len(linear) == 2 and outcomes.simplices == [[0, 1]]
    return [[1, 1, 0], [1, 0, 1]] if one_pair else []


def new_scratch(subgame: Subgame) -> Scratch:
    """Allocate the working memory in which a subgame is solved."""
    actions = subgame.actions
    outcomes = subgame.outcomes
    # The number of pure strategies: the finite actions, or the corners of a simplex.
    pure = actions.size - 1 if actions.is_lottery else actions.finite_count
    rows = KEPT_RESPONSES + 2
    if pure == outcomes.size - 1 and pure <= LARGEST_SQUARE_GAME:
        rows = max(rows, pure)
    return Scratch(
        pairs=np.zeros(len(subgame.pair_action)),
        allowed=np.ones(pure, bool),
        possible=np.ones(len(outcomes.joint), bool),
        eligible=np.ones(pure, bool),
        preference=np.zeros(actions.size),
        favourite=np.zeros(actions.size),
        unconstrained=np.zeros(actions.size),
        strategy=np.zeros(actions.size),
        mixture=np.zeros(actions.size),
        solution=np.zeros(1, SOLUTION),
        slopes=np.zeros(outcomes.size),
        best_response=np.zeros(outcomes.size),
        polynomials=np.zeros((outcomes.degree + 1, len(outcomes.joint) * outcomes.pieces + 1)),
        roots=np.zeros(outcomes.degree + 3),
        pieces=np.zeros((5, outcomes.pieces)),
        payoff_rows=np.zeros((KEPT_RESPONSES, pure)),
        tableau=np.zeros((rows, pure + 1)),
        labels=np.zeros(pure + rows, np.int64),
        duals=np.zeros(KEPT_RESPONSES),
        playable=np.zeros(pure, INDEX),
    )


def _strips(subgame: Subgame) -> dict[str, np.ndarray]:
    """Gather terms on neighbouring pairs into dense strips, which the processor adds in bulk.

    Return the three fields of `Losses` from which the game is built.
    """
    order = np.lexsort((subgame.entry_pair, subgame.entry_coefficient, subgame.entry_part))
    keys = np.column_stack([subgame.entry_part, subgame.entry_coefficient, subgame.entry_pair])[
        order
    ]
    weights = subgame.entry_weight[order]
    steps = np.diff(keys, axis=0)
    breaks = np.flatnonzero(steps[:, :2].any(axis=1) | (steps[:, 2] > WIDEST_GAP)) + 1
    ends = np.r_[0, breaks, len(keys)]
    is_lone = np.ones(len(keys), bool)
    strips = []
    dense: list[np.ndarray] = [np.zeros(0)]
    for k in np.flatnonzero(np.diff(ends) >= SHORTEST_STRIP):
        span = slice(ends[k], ends[k + 1])
        dense.append(np.bincount(keys[span, 2] - keys[span.start, 2], weights[span]))
        strips.append((*keys[span.start], len(dense[-1])))
        is_lone[span] = False
    part, coefficient, pair = keys[is_lone].T
    return {
        "strips": np.array(strips, arrays.STRIP),
        "strip_weights": np.concatenate(dense),
        "lone_terms": _records(
            arrays.TERM_OF_PAIR,
            weight=weights[is_lone],
            part=part,
            coefficient=coefficient,
            pair=pair,
        ),
    }


def _passing(subgame: Subgame) -> list[list[int]]:
    """The lines whose gates any action can pass, and then those for each drawn action."""
    passing: list[list[int]] = [[] for _ in range(subgame.actions.finite_count + 1)]
    for number, line in zip(subgame.lines_in_spec.tolist(), subgame.layout.lines, strict=True):
        support = subgame.support(line.instance)
        if len(support) == len(subgame.actions.joint):
            passing[0].append(number)
        else:
            for action in support:
                passing[1 + action].append(number)
    return passing


def pack_blocks(layout: Layout) -> Blocks:
    """The families of a layout and their axes, as arrays."""
    families = layout.families
    return Blocks(
        np.array([(f.first_coordinate, f.first_line, f.lines) for f in families], arrays.BLOCK),
        offsets(len(family.axes) for family in families).astype(INDEX),
        np.array([axis for family in families for axis in family.axes], arrays.AXIS),
    )


def _spans(lines: np.ndarray) -> np.ndarray:
    """Some lines as spans of consecutive numbers, which the processor adds in bulk."""
    starts = np.setdiff1d(lines, lines + 1)
    stops = np.setdiff1d(lines + 1, lines)
    return _records(arrays.SPAN, start=starts, stop=stops)


def pack_losses(subgame: Subgame) -> Losses:
    """A subgame's losses, as arrays."""
    links = subgame.links.tocoo()
    passing = _passing(subgame)
    lines = subgame.lines_in_spec
    link_spans = _records(
        arrays.SPAN, start=subgame.links.indptr[:-1], stop=subgame.links.indptr[1:]
    )

    actions = subgame.pair_action[subgame.entry_pair]
    features = subgame.pair_outcome[subgame.entry_pair]
    fields = {
        "weight": subgame.entry_weight,
        "coefficient": subgame.entry_coefficient,
        "feature": features,
    }
    by_action = np.argsort(subgame.entry_pair, kind="stable")
    terms_by_action = _records(arrays.TERM_OF_ACTION, **fields, part=subgame.entry_part)[by_action]
    terms_by_part = _records(arrays.TERM_OF_PART, **fields, action=actions)
    if subgame.preference < 0:
        # Only a `prefer` or an objective reads them.
        terms_by_part = terms_by_part[:0].copy()

    gate_features = (
        subgame.line_gate_feature
        if subgame.actions.has_responses
        else subgame.line_gate_feature[:0]
    )
    ranges = [] if subgame.actions.is_lottery else [*map(subgame.ranges, subgame.actions.features)]

    def renumbered(by_line: np.ndarray) -> np.ndarray:
        """An array by the subgame's lines, as one by the whole spec's."""
        by_whole_line = np.zeros(lines.max(initial=-1) + 1, by_line.dtype)
        by_whole_line[lines] = by_line
        return by_whole_line

    return Losses(
        line_spans=_spans(lines),
        line_size=renumbered(subgame.line_size),
        line_most_loss=renumbered(np.maximum(subgame.line_high, 0.0)),
        line_gate=renumbered(subgame.line_gate.astype(INDEX)),
        line_links=renumbered(link_spans),
        links=_records(arrays.LINK, weight=links.data, line=lines[links.row], part=links.col),
        action_start=_starts(actions[by_action], subgame.actions.size),
        terms_by_action=terms_by_action,
        **_strips(subgame),
        part_start=subgame.part_start,
        terms_by_part=terms_by_part,
        passing_start=offsets(map(len, passing)).astype(INDEX),
        passing=np.array([line for some_lines in passing for line in some_lines], INDEX),
        gate_features=gate_features.copy(),
        preference=subgame.preference,
        widths=np.array([high - low for low, high in ranges], float),
        finite_count=subgame.actions.finite_count,
    )


def new_state(form: Form, can_score_at_issue: bool) -> LearnerState:
    """A learner's state before its first round. The weights are 0 until the rule sets them."""
    layout = form.layout
    is_known = form.cached(known_lines)
    return LearnerState(
        accounts=np.zeros(layout.size, arrays.ACCOUNT),
        weights=np.zeros(layout.size),
        totals=np.zeros(1, arrays.TOTALS),
        opened=np.zeros(len(layout.families) + 1, arrays.BLOCK),
        touched=np.zeros(sum(family.lines for family in layout.families), arrays.TOUCH),
        by_line=np.zeros(len(layout.lines)),
        by_part=np.zeros(max(each.links.shape[1] for each in form.subgames)),
        passed_gate=np.zeros(len(layout.lines), bool),
        is_known=is_known,
        has_known=bool(is_known.any()),
        scores_at_issue=can_score_at_issue and bool(is_known.all()),
    )
