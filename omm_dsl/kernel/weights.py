"""The two weight rules, for every backend: `weigh` makes the game, `settle` and `commit` learn."""

from __future__ import annotations

import math

from omm_dsl.kernel.arrays import RATES, Losses, Rounds, Rule, Scratch, Shape, State
from omm_dsl.kernel.jit import inner

ACTION, OUTCOME, CELL, COLUMN = range(4)
CEILING = 1e100
# Far enough above the subnormal numbers, whose arithmetic is slow.
LEAST_WEALTH = 1e-250


@inner
def open_blocks(losses: Losses, state: State, rounds: Rounds, t: int) -> None:
    for family in range(len(losses.families)):
        first = losses.families[family, 0]
        for axis in range(losses.axis_start[family], losses.axis_start[family + 1]):
            slot = rounds.inputs[losses.axes[axis, 0], t]
            if not slot >= 0:
                first = -1
                break
            first += int(slot) * losses.axes[axis, 1]
        state.opened[family] = first


@inner
def weigh(
    losses: Losses, rule: Rule, state: State, scratch: Scratch, rounds: Rounds, t: int
) -> None:
    """Sum the open coordinates, each by its weight, into the cells of the round's game."""
    by_line, by_part, cells = state.by_line, state.by_part, scratch.cells
    for line in range(len(by_line)):
        by_line[line] = 0.0
    for part in range(len(by_part)):
        by_part[part] = 0.0
    for cell in range(len(cells)):
        cells[cell] = 0.0
    for family in range(len(losses.families)):
        if state.opened[family] >= 0:
            source, target = (
                state.weights[state.opened[family] :],
                by_line[losses.families[family, 1] :],
            )
            for k in range(losses.families[family, 2]):
                target[k] += source[k]
    scale = open_weight = 0.0
    for line in range(len(by_line)):
        weight = by_line[line]
        open_weight += weight
        scale += weight * losses.line_size[line]
        for link in range(losses.link_start[line], losses.link_start[line + 1]):
            by_part[losses.link_part[link]] += weight * losses.link_weight[link]
    entries, columns = losses.entries, rounds.inputs[rounds.first_column :]
    for part in range(len(by_part)):
        weight = by_part[part]
        if weight != 0.0:
            for k in range(losses.part_start[part], losses.part_start[part + 1]):
                cells[entries[k, CELL]] += (
                    weight * losses.entry_weight[k] * columns[entries[k, COLUMN], t]
                )

    verdict, totals = scratch.verdict[0], state.totals[0]
    verdict.scale, verdict.open_weight, verdict.budget = scale, open_weight, 0.0
    if losses.preference >= 0:
        room = math.exp(-totals.log_scale) / rule.delta - totals.potential
        verdict.budget = max(room, 0.0) / rule.batch
        for action in range(len(scratch.preference)):
            scratch.preference[action] = 0.0
        for k in range(
            losses.part_start[losses.preference], losses.part_start[losses.preference + 1]
        ):
            scratch.preference[entries[k, ACTION]] += (
                losses.entry_weight[k] * columns[entries[k, COLUMN], t]
            )


@inner
def _outcome_feature(shape: Shape, rounds: Rounds, t: int, feature: int) -> float:
    run = feature + 1 - len(rounds.outcomes)
    if run < 0:
        return rounds.outcomes[1 + feature, t] if feature else 1.0
    if not shape.runs[run, 0] <= rounds.outcomes[0, t] <= shape.runs[run, 1]:
        return 0.0
    value = 1.0
    for _ in range(shape.runs[run, 2]):
        value *= rounds.outcomes[1, t]
    return value


@inner
def _realise_parts(shape: Shape, losses: Losses, state: State, rounds: Rounds, t: int) -> None:
    entries, columns = losses.entries, rounds.inputs[rounds.first_column :]
    drawn = 1 + int(rounds.tickets[t].drawn)
    for part in range(len(state.by_part)):
        value = 0.0
        if losses.part_actions[part, 0] <= drawn <= losses.part_actions[part, 1]:
            for k in range(losses.part_start[part], losses.part_start[part + 1]):
                action, share = entries[k, ACTION], 1.0
                if action > losses.draws:
                    share = rounds.points[action - losses.draws - 1, t]
                elif action != 0 and action != drawn:
                    continue
                share *= losses.entry_weight[k] * columns[entries[k, COLUMN], t]
                value += share * _outcome_feature(shape, rounds, t, entries[k, OUTCOME])
        state.by_part[part] = value


@inner
def settle(shape: Shape, losses: Losses, rule: Rule, state: State, rounds: Rounds, t: int) -> None:
    """Enter one round's losses in the accounts. The weights wait for `commit`."""
    _realise_parts(shape, losses, state, rounds, t)
    ticket, totals, by_part = rounds.tickets[t], state.totals[0], state.by_part
    totals.settled += 1
    totals.unmet += ticket.unmet
    totals.slippage += ticket.slippage
    totals.shifts += ticket.shift
    shift = ticket.shift if rule.anytime else 0.0
    for family in range(len(losses.families)):
        first, first_line = state.opened[family], losses.families[family, 1]
        for k in range(losses.families[family, 2] if first >= 0 else 0):
            line, loss = first_line + k, 0.0
            counts = by_part[losses.line_gate[line]] > 0.5
            if not counts and shift == 0.0:
                continue
            account = state.accounts[first + k]
            if counts:
                for link in range(losses.link_start[line], losses.link_start[line + 1]):
                    loss += losses.link_weight[link] * by_part[losses.link_part[link]]
                account.rounds += 1
                account.total += loss
            account.shifts += shift
            account.pending += loss - shift
            if not account.listed:
                account.listed = 1.0
                place = int(totals.listed)
                state.listed[place, 0], state.listed[place, 1] = first + k, line
                totals.listed += 1


@inner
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
        if account.streak_sum <= 0:
            account.streak_sum = account.streak_squares = 0.0
            account.streak_start = totals.committed + 1
        account.streak_sum += r
        account.streak_squares += r * r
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


@inner
def _bet(state: State, j: int, r: float, rate: float, floor: float) -> float:
    """Move one coordinate's wealth at every rate, and return what the floor added."""
    wealth, weight, added = state.wealth[j], 0.0, 0.0
    for k in range(RATES):
        rate *= 0.5
        won = wealth[k] * (1.0 + rate * r)
        if won < floor:
            added += floor - won
            won = floor
        wealth[k] = won
        weight += rate * won
    state.weights[j] = weight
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
