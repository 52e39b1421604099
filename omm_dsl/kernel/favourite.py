"""The favourite of an objective: the strategy that is played for as long as it is safe.

An action's *cost* is its Lagrangian: the predicted objective, plus each predicted loss times its
price. The `unconstrained` strategy plays the action of least cost. The `favourite` does the same
among the *eligible* actions, which keep the *enforced limits*. Those are inequalities that read no
outcome, such as a budget (see `enforced_lines` in engine/objective.py). They are kept in every
round in which some safe strategy keeps them, with two exceptions: rounds that only predict
(`FROZEN`), and the first rounds of a limit on both sides (see `LEAST_BAND`).

Under bandit feedback (`seen when`) both explore by Thompson sampling. The outcome is sampled
`SAMPLES` times from the estimates' posterior, and each action gets the share of the samples under
which it costs least. That makes the mixed strategy explicit, so that its safety can be checked.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from omm_dsl.kernel.arrays import FROZEN, LearnerState, SubgameArrays, record
from omm_dsl.kernel.game import add_costs, cheapest, uniform
from omm_dsl.kernel.jit import Packed, clear, entry, hot, inner, nth, unpack
from omm_dsl.kernel.prices import PriceArrays

# For `jit.entry`: what users are told is being compiled.
PIECE = "the favourite of an objective"
# A multiple of 4, since one pair of uniform draws makes four normal ones.
SAMPLES = 16
# The samples' standard deviation, over the posterior's. At 1 they would explore for too long.
WIDTH = 0.5
# A total may pass its limit by this share of the line's size, which is rounding.
ROUNDING = 1e-12
# A mean with both a lower and an upper limit leaves its total a band, which widens with the rounds.
# The two are enforced only once it is this many typical losses wide.
LEAST_BAND = 4.0

# A `feature` of a `subgame`'s outcome that is sampled. It lies from `low` to `high`.
#   deviation: the cell that has its posterior standard deviation.
#   salt: changes the seed. Features with the same salt get the same random numbers.
#   is_logistic: whether that deviation is of its log-odds.
#   is_joint_value: whether it is the probability of one joint value of the finite outcomes.
EXPLORED = record("low high", "subgame feature deviation salt is_logistic is_joint_value")


class FavouriteArrays(NamedTuple):
    """What the favourite is chosen from: the prices, the `EXPLORED` features, working memory."""

    pricing: PriceArrays
    explored: np.ndarray
    # A cost for each feature of the action.
    costs: np.ndarray
    # Each part's weight in the Lagrangian.
    part_prices: np.ndarray
    # By sample and feature of the outcome: the sampled value less the predicted one.
    offsets: np.ndarray


@entry
def choose_favourite(
    packed: Packed[FavouriteArrays], state: LearnerState, cells: np.ndarray, steps: int, seed: int
) -> bool:
    """Turn each subgame's `preference` into the Lagrangian, and find the cheapest strategies."""
    arrays = unpack(packed)
    pricing = arrays.pricing
    is_frozen = steps & FROZEN != 0
    _price_lines(pricing, state, is_frozen)
    for k in range(pricing.subgame_count):
        subgame = nth(pricing.subgames, k)
        scratch = subgame.scratch
        _add_priced_losses(arrays, subgame, cells)
        clear(scratch.unconstrained)
        clear(scratch.favourite)
        scratch.unconstrained[0] = 1.0
        scratch.favourite[0] = 1.0
        # Continuous actions, other than a single simplex, are left to engine/backends/objective.py.
        if not len(scratch.allowed):
            continue
        scratch.solution[0].cheapest_action = cheapest(scratch.preference, scratch.eligible)
        number = state.totals[0].issued + 1
        if not is_frozen and _sample_posterior(arrays, k, subgame, cells, seed, number):
            _share_by_samples(arrays, subgame, cells)
        else:
            scratch.unconstrained[1 + cheapest(scratch.preference, scratch.allowed)] = 1.0
            scratch.favourite[1 + scratch.solution[0].cheapest_action] = 1.0
    return True


@hot
def _price_lines(pricing: PriceArrays, state: LearnerState, is_frozen: bool) -> None:
    """Give each line the sum of its open coordinates' prices, and the least of their budgets.

    A coordinate's budget is what it may lose before its total passes 0.
    """
    for line in pricing.lines:
        line.price = 0.0
        line.budget = np.inf
        line.open_count = 0
    for block in state.opened:
        if block.lines == 0:
            break
        for k in range(block.lines):
            multiplier = pricing.prices[block.coordinate + k]
            line = pricing.lines[block.line + k]
            line.price += multiplier.price
            line.open_count += 1
            if is_frozen or not line.is_enforced:
                continue
            # A two-sided limit is not enforced until its band, rounds * gap, is LEAST_BAND times
            # sqrt(squares / rounds). Both are multiplied by sqrt(rounds), which may be 0.
            if line.gap < np.inf:
                scaled_band = multiplier.rounds**1.5 * line.gap
                if scaled_band <= LEAST_BAND * multiplier.squares**0.5:
                    continue
            account = state.accounts[block.coordinate + k]
            line.budget = min(line.budget, -account.total - account.unsettled_total)


@hot
def _add_priced_losses(arrays: FavouriteArrays, subgame: SubgameArrays, cells: np.ndarray) -> None:
    """Add each open line's priced loss to the `preference`, and mark the `eligible` actions.

    It also records the spreads from which prices.py takes its step sizes.
    """
    losses = subgame.losses
    scratch = subgame.scratch
    costs = arrays.costs[: len(scratch.preference)]
    objective_spread = _spread(subgame, scratch.preference)
    for action in range(len(scratch.allowed)):
        scratch.eligible[action] = scratch.allowed[action]
    for span in losses.line_spans:
        for number in range(span.start, span.stop):
            line = arrays.pricing.lines[number]
            if not line.open_count:
                continue
            clear(costs)
            links = losses.line_links[number]
            for link in losses.links[links.start : links.stop]:
                add_costs(subgame, np.int64(link.part), link.weight, cells, costs)
            line.objective_spread = objective_spread
            line.own_spread = _spread(subgame, costs)
            for feature in range(len(costs)):
                scratch.preference[feature] += line.price * costs[feature]
            # A total that is already past its limit may stay where it is, but not rise.
            line.budget = max(line.budget + ROUNDING * losses.line_size[number], 0.0)
            if subgame.is_lottery and line.budget < np.inf:
                for action in range(len(scratch.allowed)):
                    scratch.eligible[action] &= costs[0] + costs[1 + action] <= line.budget
    _note_restriction(subgame)


@hot
def _note_restriction(subgame: SubgameArrays) -> None:
    """Set `is_restricted` if the limits rule out some action. If they rule out all, ignore them."""
    scratch = subgame.scratch
    is_any_eligible = False
    is_any_barred = False
    for action in range(len(scratch.allowed)):
        is_any_eligible |= scratch.eligible[action]
        is_any_barred |= scratch.allowed[action] and not scratch.eligible[action]
    # With no finite action, the pure strategies are a simplex's corners. A point between them can
    # keep limits that none of them does.
    has_no_finite_action = not subgame.losses.finite_count
    scratch.solution[0].is_restricted = is_any_barred and (is_any_eligible or has_no_finite_action)
    if has_no_finite_action or not is_any_eligible:
        for action in range(len(scratch.allowed)):
            scratch.eligible[action] = scratch.allowed[action]


@hot
def _spread(subgame: SubgameArrays, costs: np.ndarray) -> float:
    """Return the largest difference that the choice of action can make to `costs @ phi`."""
    allowed = subgame.scratch.allowed
    widths = subgame.losses.widths
    least = np.inf
    most = -np.inf
    for action in range(len(allowed)):
        if allowed[action]:
            least = min(least, costs[1 + action])
            most = max(most, costs[1 + action])
    spread = max(most - least, 0.0)
    for k in range(len(widths)):
        spread += abs(costs[1 + len(allowed) + k]) * widths[k]
    return spread


@inner
def _sample_posterior(
    arrays: FavouriteArrays,
    subgame_number: int,
    subgame: SubgameArrays,
    cells: np.ndarray,
    seed: int,
    round_number: int,
) -> bool:
    """Draw a round's posterior samples into `offsets`. Return whether anything is explored."""
    offsets = arrays.offsets
    explores = False
    for explored in arrays.explored:
        if explored.subgame != subgame_number:
            continue
        if not explores:
            for sample in range(SAMPLES):
                clear(offsets[sample])
            explores = True
        mean = cells[subgame.places.predicted + explored.feature]
        deviation = WIDTH * cells[explored.deviation]
        key = seed ^ explored.salt
        is_logistic = explored.is_logistic != 0
        for first in range(0, SAMPLES, 4):
            # Box and Muller's pair of normal draws, and their negatives.
            chance = uniform(key, round_number * SAMPLES + first)
            radius = deviation * math.sqrt(-2.0 * math.log(1.0 - chance))
            angle = 2.0 * math.pi * uniform(key, round_number * SAMPLES + first + 1)
            for k in range(4):
                noise = radius * math.cos(angle + k * math.pi / 2)
                sampled = _perturbed(mean, noise, explored.low, explored.high, is_logistic)
                offsets[first + k, explored.feature] = sampled - mean
    if explores:
        _keep_cases_exclusive(arrays, subgame_number, cells[subgame.places.predicted :])
    return explores


@hot
def _perturbed(mean: float, noise: float, low: float, high: float, is_logistic: bool) -> float:
    """Return `mean + noise`, kept in its range. If `is_logistic`, add the noise in log-odds."""
    if not is_logistic:
        return min(max(mean + noise, low), high)
    share = min(max((mean - low) / (high - low), 0.0), 1.0)
    odds_factor = math.exp(min(max(-noise, -50.0), 50.0))
    return low + (high - low) * share / (share + (1.0 - share) * odds_factor)


@hot
def _keep_cases_exclusive(
    arrays: FavouriteArrays, subgame_number: int, predicted: np.ndarray
) -> None:
    """Scale down each sample's probabilities of exclusive cases, if they sum to more than 1."""
    for offsets in arrays.offsets:
        total = 0.0
        for explored in arrays.explored:
            if explored.subgame == subgame_number and explored.is_joint_value:
                total += predicted[explored.feature] + offsets[explored.feature]
        if total <= 1.0:
            continue
        for explored in arrays.explored:
            if explored.subgame == subgame_number and explored.is_joint_value:
                mean = predicted[explored.feature]
                offsets[explored.feature] = (mean + offsets[explored.feature]) / total - mean


@inner
def _share_by_samples(arrays: FavouriteArrays, subgame: SubgameArrays, cells: np.ndarray) -> None:
    """Give each sample's cheapest action `1 / SAMPLES` of `unconstrained` and of `favourite`."""
    losses = subgame.losses
    scratch = subgame.scratch
    part_prices = arrays.part_prices[: len(losses.part_start) - 1]
    clear(part_prices)
    part_prices[losses.preference] = 1.0
    for link in losses.links:
        part_prices[link.part] += arrays.pricing.lines[link.line].price * link.weight
    costs = arrays.costs[: len(scratch.preference)]
    for offsets in arrays.offsets:
        # Costs are linear in the outcome, so a sample's are the predicted ones plus a correction.
        for feature in range(len(costs)):
            costs[feature] = scratch.preference[feature]
        for part in range(len(part_prices)):
            for term in losses.terms_by_part[losses.part_start[part] : losses.part_start[part + 1]]:
                amount = term.weight * cells[subgame.places.coefficients + term.coefficient]
                costs[term.action] += part_prices[part] * amount * offsets[term.feature]
        scratch.unconstrained[1 + cheapest(costs, scratch.allowed)] += 1.0 / SAMPLES
        scratch.favourite[1 + cheapest(costs, scratch.eligible)] += 1.0 / SAMPLES
