"""Boosted trees as flat arrays, read from LightGBM's text and evaluated without LightGBM.

LightGBM starts threads when it loads a model, after which a forked child would hang.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.engine.estimates.arrays import LARGEST, LEARN
from omm_dsl.kernel.arrays import record
from omm_dsl.kernel.jit import Packed, entry, inner, unpack

PIECE = "the trees"
# One node of a tree.
#   value               a leaf's output, or a numeric split's threshold. Up to that, rows go left
#   feature             the number of the feature that it splits on, or -1 for a leaf
#   left, right         the places of its children
#   first_word, words   a categorical split's bit set, in `Forest.words`. A set bit means left
NODE = record("value", "feature left right first_word words is_categorical blank_goes_left")
BITS_IN_A_WORD = 32
# The `count` of the targets observed so far, and the count at which the next fit is `due`.
PROGRESS = record(integers="count due")
# A forecast at the very end of its range counts as this far inside.
NEAR_END = 1e-4
# The bits of a split's `decision_type` in LightGBM's text.
CATEGORICAL = 1
DEFAULT_LEFT = 2
HAS_BLANKS = 8


class Forest(NamedTuple):
    """The `nodes` of all the trees, the place of each tree's root, and the categories' bits."""

    nodes: np.ndarray
    roots: np.ndarray
    words: np.ndarray


def read_forest(text: str, features: int) -> Forest:
    """Return the trees in a LightGBM model's text.

    Raise `ValueError` if they are malformed, or read more than so many `features`.
    """
    nodes: list[tuple[float, ...]] = []
    roots: list[int] = []
    words: list[int] = []
    for section in text.partition("end of trees")[0].split("\nTree=")[1:]:
        lines = (line.partition("=") for line in section.splitlines())
        tree = {name: values.split() for name, _, values in lines}
        roots.append(len(nodes))
        nodes += _read_tree(tree, len(nodes), len(words))
        words += map(int, tree.get("cat_threshold", ()))
    forest = Forest(np.array(nodes, NODE), np.array(roots, np.int64), np.array(words, np.int64))
    if (text and not roots) or not _is_well_formed(forest, features):
        raise ValueError("its trees cannot be read")
    return forest


def _read_tree(tree: dict[str, list[str]], root: int, first_word: int) -> list[tuple[float, ...]]:
    """Return one tree's splits and then its leaves. LightGBM numbers the leaf `k` as `-k - 1`."""
    splits = len(tree["split_feature"])

    def place(child: str) -> int:
        return root + (int(child) if int(child) >= 0 else splits - int(child) - 1)

    nodes: list[tuple[float, ...]] = []
    for k in range(splits):
        threshold = float(tree["threshold"][k])
        decision = int(tree["decision_type"][k])
        is_categorical = decision & CATEGORICAL
        start = 0
        stop = 0
        if is_categorical:
            start, stop = map(int, tree["cat_boundaries"][int(threshold) :][:2])
        # Where the fit met no blank, a blank counts as 0.
        blank_goes_left = bool(decision & DEFAULT_LEFT) if decision & HAS_BLANKS else threshold >= 0
        feature = int(tree["split_feature"][k])
        left = place(tree["left_child"][k])
        right = place(tree["right_child"][k])
        bit_set = (first_word + start, stop - start)
        nodes.append((threshold, feature, left, right, *bit_set, is_categorical, blank_goes_left))
    leaves = [(float(value), -1, 0, 0, 0, 0, 0, 0) for value in tree["leaf_value"]]
    return nodes + leaves


def _is_well_formed(forest: Forest, features: int) -> bool:
    """Whether every walk stays inside the arrays and ends, which compiled code takes on trust."""
    places = np.flatnonzero(forest.nodes["feature"] >= 0)
    splits = forest.nodes[places]
    children = np.array([splits["left"], splits["right"]])
    return bool(
        (forest.roots < len(forest.nodes)).all()
        and (splits["feature"] < features).all()
        and ((places < children) & (children < len(forest.nodes))).all()
        and (splits["first_word"] >= 0).all()
        and (splits["first_word"] + splits["words"] <= len(forest.words)).all()
    )


@inner
def sum_of_trees(forest: Forest, row: np.ndarray) -> float:
    """Return the sum of the leaves that a row of features reaches."""
    total = 0.0
    for root in forest.roots:
        node = forest.nodes[root]
        while node.feature >= 0:
            value = row[node.feature]
            if node.is_categorical:
                goes_left = False
                if 0 <= value < BITS_IN_A_WORD * node.words:
                    word = forest.words[node.first_word + int(value) // BITS_IN_A_WORD]
                    goes_left = word >> (int(value) % BITS_IN_A_WORD) & 1 == 1
            elif math.isnan(value):
                goes_left = node.blank_goes_left == 1
            else:
                goes_left = value <= node.value
            node = forest.nodes[node.left if goes_left else node.right]
        total += node.value
    return total


class TreeModel(NamedTuple):
    """All that compiled code needs to forecast with the trees, and to collect their training rows.

    The forecast is `baseline + unit * sum of the trees`, where the *baseline* is the mean of the
    declared forecasts. For a bounded target, that equation is in log-odds.
    """

    forest: Forest
    unit: float
    # A bounded target lies from `low` to `low + width`. For any other, both are 0.
    low: float
    width: float
    # The cell of a round that each feature is read from.
    feature_cells: np.ndarray
    # The numbers of the features that are declared forecasts.
    forecasts: np.ndarray
    # The cell to which the trees' forecast is written, and the cell that has the target.
    forecast_cell: int
    target_cell: int
    # The training rows, as a ring buffer. Each has a round's features, and then its target.
    window: np.ndarray
    progress: np.ndarray
    # Scratch for the features of one round.
    features: np.ndarray


@entry
def run_task(
    packed: Packed[TreeModel], cells: np.ndarray, play: Any, steps: int, task: int
) -> bool:
    """Forecast for a round, or for `LEARN` add it to the window. Return false if a fit is due."""
    model = unpack(packed)
    progress = model.progress[0]
    if task == LEARN and not abs(cells[model.target_cell]) < LARGEST:
        return True
    row = model.window[progress.count % len(model.window)] if task == LEARN else model.features
    for k in range(len(model.feature_cells)):
        value = cells[model.feature_cells[k]]
        row[k] = value if abs(value) < LARGEST else np.nan
    if task == LEARN:
        row[len(row) - 1] = cells[model.target_cell]
        progress.count += 1
        return progress.count < progress.due
    forecast = np.nan
    if len(model.forest.roots):
        forecast = baseline_of(model, row) + model.unit * sum_of_trees(model.forest, row)
        if model.width and not math.isnan(forecast):
            forecast = model.low + model.width / (1 + math.exp(-min(max(forecast, -30), 30)))
    cells[model.forecast_cell] = forecast
    return True


@inner
def baseline_of(model: TreeModel, row: np.ndarray) -> float:
    """Return the mean of a row's declared forecasts: 0 if it has none, and NaN if all are blank."""
    total = 0.0
    count = 0
    for place in model.forecasts:
        forecast = row[place]
        if math.isnan(forecast):
            continue
        if model.width:
            share = min(max((forecast - model.low) / model.width, NEAR_END), 1 - NEAR_END)
            forecast = math.log(share / (1 - share))
        total += forecast
        count += 1
    if not len(model.forecasts):
        return 0.0
    return total / count if count else np.nan


@entry
def find_baselines(packed: Packed[TreeModel], baselines: np.ndarray) -> None:
    """Fill `baselines` with the baseline of each of the window's first rows."""
    model = unpack(packed)
    for k in range(len(baselines)):
        baselines[k] = baseline_of(model, model.window[k])
