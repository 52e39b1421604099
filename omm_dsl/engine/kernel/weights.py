"""The two weight rules, for every backend: `weigh` makes the game, `settle` and `commit` learn."""

from __future__ import annotations

import math

import numpy as np

from omm_dsl.engine.kernel.arrays import RATES, Losses, Rounds, Rule, Scratch, Shape, State
from omm_dsl.engine.kernel.jit import clear, hot, inner

CEILING = 1e100
# Far enough above the subnormal numbers, whose arithmetic is slow.
LEAST_WEALTH = 1e-250
HALVES = 0.5 ** np.arange(1, RATES + 1)


@hot
def open_blocks(losses: Losses, state: State, rounds: Rounds, t: int) -> None:
    """List the open blocks. Which ones are open is unpredictable, so nothing branches on it."""
    count = 0
    for family in range(len(losses.families)):
        first, is_open = losses.families[family, 0], True
        for axis in range(losses.axis_start[family], losses.axis_start[family + 1]):
            slot = int(rounds.inputs[losses.axes[axis, 0], t])
            first += slot * losses.axes[axis, 1]
            is_open &= slot >= 0
        block = state.opened[count]
        block[0], block[1], block[2] = first, losses.families[family, 1], losses.families[family, 2]
        count += is_open
    state.opened[count, 2] = 0


@hot
def weigh(
    losses: Losses, rule: Rule, state: State, scratch: Scratch, rounds: Rounds, t: int
) -> None:
    """Sum the open coordinates, each by its weight, into the cells of the round's game."""
    by_line, by_part, cells = state.by_line, state.by_part, scratch.cells
    clear(by_line)
    clear(by_part)
    clear(cells)
    block = 0
    while state.opened[block, 2]:
        source, target = state.weights[state.opened[block, 0] :], by_line[state.opened[block, 1] :]
        for k in range(state.opened[block, 2]):
            target[k] += source[k]
        block += 1
    scale = open_weight = 0.0
    for line in range(len(by_line)):
        open_weight += by_line[line]
        scale += by_line[line] * losses.line_size[line]
    for k in range(len(losses.links)):
        by_part[losses.links[k, 1]] += by_line[losses.links[k, 0]] * losses.link_weight[k]

    columns, strays, strips, start = (
        rounds.inputs[rounds.first_column :],
        losses.strays,
        losses.strips,
        0,
    )
    for k in range(len(strays)):
        cells[strays[k, 2]] += (
            by_part[strays[k, 0]] * columns[strays[k, 1], t] * losses.stray_weight[k]
        )
    for strip in range(len(strips)):
        weight = by_part[strips[strip, 0]] * columns[strips[strip, 1], t]
        source, target = losses.strip_weight[start:], cells[strips[strip, 2] :]
        for k in range(strips[strip, 3]):
            target[k] += weight * source[k]
        start += strips[strip, 3]

    verdict = scratch.verdict[0]
    verdict.scale, verdict.open_weight, verdict.budget = scale, open_weight, 0.0
    if losses.preference >= 0:
        _weigh_preference(losses, rule, state, scratch, columns, t)


@inner
def _weigh_preference(
    losses: Losses, rule: Rule, state: State, scratch: Scratch, columns: np.ndarray, t: int
) -> None:
    totals = state.totals[0]
    room = math.exp(-totals.log_scale) / rule.delta - totals.potential
    scratch.verdict[0].budget = max(room, 0.0) / rule.batch
    for action in range(len(scratch.preference)):
        cost = 0.0
        for k in range(losses.entry_start[action], losses.entry_start[action + 1]):
            if losses.entries[k, 0] == losses.preference:
                cost += losses.entry_weight[k] * columns[losses.entries[k, 2], t]
        scratch.preference[action] = cost


@hot
def _outcome_feature(shape: Shape, rounds: Rounds, t: int, feature: np.int64) -> float:
    run = feature + 1 - len(rounds.outcomes)
    if run < 0:
        return rounds.outcomes[1 + feature, t] if feature else 1.0
    if not shape.runs[run, 0] <= rounds.outcomes[0, t] <= shape.runs[run, 1]:
        return 0.0
    value = 1.0
    for _ in range(shape.runs[run, 2]):
        value *= rounds.outcomes[1, t]
    return value


@hot
def _realise(shape: Shape, losses: Losses, state: State, rounds: Rounds, t: int) -> int:
    """Put each line's loss in `by_line`, list the lines that count, and return their number."""
    by_part, columns = state.by_part, rounds.inputs[rounds.first_column :]
    drawn = 1 + int(rounds.tickets[t].drawn) if losses.draws else 0
    clear(by_part)
    for place in range(-2 if drawn else -1, len(rounds.points)):
        action = drawn if place == -2 else 0 if place == -1 else 1 + losses.draws + place
        share = rounds.points[place, t] if place >= 0 else 1.0
        for k in range(losses.entry_start[action], losses.entry_start[action + 1]):
            weight = share * losses.entry_weight[k] * columns[losses.entries[k, 2], t]
            feature = _outcome_feature(shape, rounds, t, np.int64(losses.entries[k, 1]))
            by_part[losses.entries[k, 0]] += weight * feature
    count = 0
    for action in range(0, drawn + 1, max(drawn, 1)):
        for k in range(losses.passing_start[action], losses.passing_start[action + 1]):
            line, loss = losses.passing[k], 0.0
            if by_part[losses.line_gate[line]] > 0.5:
                for link in range(losses.link_start[line], losses.link_start[line + 1]):
                    loss += losses.link_weight[link] * by_part[losses.links[link, 1]]
                state.by_line[line], state.counting[count] = loss, line
                count += 1
    return count


@hot
def settle(shape: Shape, losses: Losses, rule: Rule, state: State, rounds: Rounds, t: int) -> None:
    """Enter one round's losses in the accounts. The weights wait for `commit`."""
    count = _realise(shape, losses, state, rounds, t)
    ticket, totals = rounds.tickets[t], state.totals[0]
    totals.settled += 1
    totals.unmet += ticket.unmet
    totals.slippage += ticket.slippage
    totals.shifts += ticket.shift
    listed, block = int(totals.listed), 0
    while state.opened[block, 2]:
        first, first_line, lines = (
            state.opened[block, 0],
            state.opened[block, 1],
            state.opened[block, 2],
        )
        block += 1
        for place in range(count):
            line = state.counting[place]
            if first_line <= line < first_line + lines:
                j = first + line - first_line
                state.accounts[j].rounds += 1
                state.accounts[j].total += state.by_line[line]
                listed = _charge(state, listed, j, line, state.by_line[line])
        for k in range(lines if rule.anytime and ticket.shift != 0.0 else 0):
            state.accounts[first + k].shifts += ticket.shift
            listed = _charge(state, listed, first + k, first_line + k, -ticket.shift)
    totals.listed = listed


@hot
def _charge(state: State, listed: int, j: int, line: int, amount: float) -> int:
    account = state.accounts[j]
    account.pending += amount
    if account.listed:
        return listed
    account.listed, state.listed[listed, 0], state.listed[listed, 1] = 1.0, j, line
    return listed + 1


@hot
def commit(losses: Losses, rule: Rule, state: State) -> None:
    """End a batch: move the weights of the coordinates that it touched."""
    totals = state.totals[0]
    unit = math.exp(-totals.log_scale) if rule.anytime and totals.log_scale else 1.0
    gain = 0.0
    for place in range(int(totals.listed)):
        j, line = state.listed[place, 0], state.listed[place, 1]
        account = state.accounts[j]
        r, account.pending, account.listed = account.pending, 0.0, 0.0
        if r == 0.0:
            continue
        account.moves += 1
        account.squares += r * r
        goes_on = account.streak_sum > 0
        account.streak_start = account.streak_start if goes_on else totals.committed + 1
        account.streak_squares = account.streak_squares * goes_on + r * r
        account.streak_sum = max(account.streak_sum, 0.0) + r
        if account.streak_sum > account.worst_sum:
            account.worst_sum, account.worst_squares = account.streak_sum, account.streak_squares
            account.worst_start, account.worst_end = account.streak_start, totals.settled
        gain += r * state.weights[j] if rule.anytime else -state.weights[j]
        if rule.anytime:
            floor = max(losses.line_prior[line] * unit / (account.moves + 1) ** 2, LEAST_WEALTH)
            gain += _bet(state, j, r, 1.0 / losses.line_reach[line], floor)
        else:
            state.weights[j] = _exponential(rule.fixed_rate * account.total - totals.log_scale)
            gain += state.weights[j]
    totals.listed, totals.committed = 0.0, totals.settled
    totals.potential += gain
    totals.peak = max(totals.peak, totals.potential)
    # A running sum that has shrunk a lot is mostly rounding, so it is taken afresh.
    if not 1e-4 * totals.peak < totals.potential < CEILING:
        _rescale(rule, state)


@hot
def _bet(state: State, j: int, r: float, rate: float, floor: float) -> float:
    """Move one coordinate's wealth at every rate, and return what the floor added."""
    wealth, weight, added = state.wealth[j], 0.0, 0.0
    for k in range(len(wealth)):
        won = wealth[k] * (1.0 + HALVES[k] * (rate * r))
        wealth[k] = kept = won if won > floor else floor
        added += kept - won
        weight += HALVES[k] * kept
    state.weights[j] = rate * weight
    return added


@inner
def _exponential(exponent: float) -> float:
    return max(math.exp(max(exponent, -600.0)), LEAST_WEALTH)


@inner
def _rescale(rule: Rule, state: State) -> None:
    totals, potential = state.totals[0], 0.0
    if rule.anytime:
        factor = 1.0 / CEILING if totals.potential >= CEILING else 1.0
        if totals.log_scale > 1 and totals.potential < 1e-50:
            factor = CEILING
        totals.log_scale -= math.log(factor)
        for j in range(len(state.weights)):
            state.weights[j] = max(state.weights[j] * factor, LEAST_WEALTH)
            for k in range(RATES):
                state.wealth[j, k] = max(state.wealth[j, k] * factor, LEAST_WEALTH)
                potential += state.wealth[j, k]
    else:
        totals.log_scale = -math.inf
        for account in state.accounts:
            totals.log_scale = max(totals.log_scale, rule.fixed_rate * account.total)
        for j in range(len(state.weights)):
            exponent = rule.fixed_rate * state.accounts[j].total - totals.log_scale
            state.weights[j] = _exponential(exponent)
            potential += state.weights[j]
    totals.potential = totals.peak = potential
