"""The arithmetic of the normal form: from weights to a game, and from an outcome to losses."""

from __future__ import annotations

import numpy as np

from omm_dsl.kernel.arrays import LearnerState, Losses, Scratch, SubgameArrays
from omm_dsl.kernel.jit import clear, hot, spliced

# For `is_predicted`. They are NumPy booleans, since numba compiles once more for each Python
# literal.
AS_PREDICTED = np.True_
AS_OBSERVED = np.False_


@hot
def sum_weights_by_line(state: LearnerState) -> None:
    """Put in `by_line` the total weight of each line's open coordinates."""
    by_line = state.by_line
    clear(by_line)
    for block in state.opened:
        if block.lines == 0:
            break
        source = state.weights[block.coordinate :]
        target = by_line[block.line :]
        for k in range(block.lines):
            target[k] += source[k]


@hot
def sum_open_weights(losses: Losses, state: LearnerState, scratch: Scratch) -> None:
    """Put a subgame's `open_weight`, `scale` and `exposure` in its solution, from `by_line`."""
    by_line = state.by_line
    scale = 0.0
    open_weight = 0.0
    exposure = 0.0
    for span in losses.line_spans:
        for line in range(span.start, span.stop):
            open_weight += by_line[line]
            scale += by_line[line] * losses.line_size[line]
            exposure += by_line[line] * losses.line_most_loss[line]
    solution = scratch.solution[0]
    solution.scale = scale
    solution.open_weight = open_weight
    solution.exposure = exposure


@hot
def build_game(
    losses: Losses, state: LearnerState, pairs: np.ndarray, coefficients: np.ndarray
) -> None:
    """Fill the `pairs` of the game's matrix: the sum of the lines, each times its weight.

    The weights are in `by_line`, and the `coefficients` are those of the round's context.
    """
    by_part = state.by_part
    clear(by_part)
    clear(pairs)
    for link in losses.links:
        by_part[link.part] += state.by_line[link.line] * link.weight
    for term in losses.lone_terms:
        pairs[term.pair] += by_part[term.part] * coefficients[term.coefficient] * term.weight
    start = 0
    for strip in losses.strips:
        weight = by_part[strip.part] * coefficients[strip.coefficient]
        source = losses.strip_weights[start:]
        target = pairs[strip.pair :]
        for k in range(strip.length):
            target[k] += weight * source[k]
        start += strip.length


@hot
def add_costs(
    subgame: SubgameArrays,
    part: int | np.int64,
    weight: float,
    cells: np.ndarray,
    costs: np.ndarray,
) -> None:
    """Add to `costs` the slope of a part in each feature of the action, times a `weight`.

    The outcome is taken to be as the estimates predict it.
    """
    losses = subgame.losses
    places = subgame.places
    for term in losses.terms_by_part[losses.part_start[part] : losses.part_start[part + 1]]:
        feature = cells[places.predicted + term.feature] if term.feature else 1.0
        costs[term.action] += (
            weight * term.weight * cells[places.coefficients + term.coefficient] * feature
        )


@hot
def cheapest(costs: np.ndarray, among: np.ndarray) -> int:
    """Return the first action of least cost `among` some. The `costs` are indexed like `phi`."""
    best = 0
    least = np.inf
    for action in range(len(among)):
        if among[action] and costs[1 + action] < least:
            best = action
            least = costs[1 + action]
    return best


@hot
def uniform(seed: int, number: int) -> float:
    """Return a draw from [0, 1) that depends only on the `seed` and a `number`, by SplitMix64."""
    z = np.uint64(seed) + np.uint64(number) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((z ^ (z >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@hot
def predict_parts(
    subgame: SubgameArrays, state: LearnerState, cells: np.ndarray, phi: np.ndarray
) -> None:
    """Put in `by_part` each part's mean under the strategy `phi` and the predicted `psi`."""
    losses = subgame.losses
    places = subgame.places
    for part in range(len(losses.part_start) - 1):
        total = 0.0
        for term in losses.terms_by_part[losses.part_start[part] : losses.part_start[part + 1]]:
            feature = cells[places.predicted + term.feature] if term.feature else 1.0
            total += (
                phi[term.action]
                * term.weight
                * cells[places.coefficients + term.coefficient]
                * feature
            )
        state.by_part[part] = total


@hot
def evaluate_parts(
    subgame: SubgameArrays, state: LearnerState, cells: np.ndarray, is_predicted: np.bool_
) -> None:
    """Put in `by_part` each part's value at the action that was played.

    The outcome is the real one, or the estimates' prediction if `is_predicted`.
    """
    losses = subgame.losses
    places = subgame.places
    shape = subgame.shape
    outcome = cells[places.outcomes :]
    action = cells[places.action :]
    first_moment = len(subgame.scratch.slopes) - len(shape.moments)
    clear(state.by_part)
    # Only these entries of the action's `phi` can be other than 0: the constant, the finite action
    # that was drawn if there is one, and the continuous features.
    ones = 2 if losses.finite_count else 1
    continuous = len(subgame.scratch.strategy) - 1 - losses.finite_count
    for k in range(ones + continuous):
        if k == 0:
            index = 0
            value = 1.0
        elif k < ones:
            index = 1 + int(action[0])
            value = 1.0
        else:
            index = 1 + losses.finite_count + k - ones
            value = action[1 + k - ones]
        if value == 0.0:
            continue
        for place in range(losses.action_start[index], losses.action_start[index + 1]):
            term = losses.terms_by_action[place]
            if is_predicted:
                feature = cells[places.predicted + term.feature]
            else:
                feature = _outcome_feature(
                    shape.moments, first_moment, outcome, np.int64(term.feature)
                )
            coefficient = cells[places.coefficients + term.coefficient]
            state.by_part[term.part] += value * term.weight * coefficient * feature


@hot
def _outcome_feature(
    moments: np.ndarray, first_moment: int, outcome: np.ndarray, feature: np.int64
) -> float:
    """Return `psi[feature]` for one `outcome`: its case, its real value, its convex features."""
    moment = feature - first_moment
    if moment < 0:
        return outcome[1 + feature] if feature else 1.0
    first_case = moments[moment, 0]
    last_case = moments[moment, 1]
    power = moments[moment, 2]
    if not first_case <= outcome[0] <= last_case:
        return 0.0
    value = 1.0
    for _ in range(power):
        value *= outcome[1]
    return value


@spliced
def sum_of_parts(losses: Losses, state: LearnerState, line: int) -> float:
    """Return a line's loss, from the values of the parts in `by_part`."""
    loss = 0.0
    for k in range(losses.line_links[line].start, losses.line_links[line].stop):
        loss += losses.links[k].weight * state.by_part[losses.links[k].part]
    return loss


@hot
def evaluate_lines(losses: Losses, state: LearnerState, lines: np.ndarray) -> None:
    """Fill `by_line` with the losses of some `lines`, and `passed_gate` with whether each counts.

    The values of the parts must be in `by_part`.
    """
    for line in lines:
        state.passed_gate[line] = state.by_part[losses.line_gate[line]] > 0.5
        state.by_line[line] = sum_of_parts(losses, state, line) if state.passed_gate[line] else 0.0
