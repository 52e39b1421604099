"""The records and tuples of arrays that compiled code works on.

The package's docstring defines *line*, *coordinate*, *part*, *pair* and *gate*. Compiled code
cannot allocate, so all its working memory is here too. An array of one record stands for a mutable
struct.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from omm_dsl.kernel.jit import UNLINKED, Linked

# A strategy may miss its target by this share of the game's scale.
TOLERANCE = 1e-6
# Far enough above the subnormal numbers, whose arithmetic is slow.
LEAST_WEIGHT = 1e-250
# Weights are rescaled when their potential passes this.
MOST_POTENTIAL = 1e100


def record(floats: str = "", integers: str = "") -> np.dtype:
    """A record type whose fields read as attributes, both compiled and in plain Python."""
    fields = [(name, "f8") for name in floats.split()] + [(name, "i8") for name in integers.split()]
    return np.dtype((np.record, fields))


# A coordinate's running sums. Under `anytime`, `r` is its loss less the round's shift. Under the
# other rules `r` is the loss itself, and `shifts` stays 0.
#   total, rounds: the sum of its losses, and the number of rounds in which it counted.
#   last_round: the latest of those, by its place among the scored plays.
#   shifts: the sum of the shifts of the rounds in which it was open.
#   moves, squares: how often the rule has updated its weight, and the sum of r^2.
#   streak_*: of the windows of rounds that end now, the one with the largest sum of r.
#   worst_*: the window with the largest sum so far. The two make up Kadane's algorithm.
#   unsettled_*: if its loss reads no outcome, the sums over the plays that wait or were lost.
ACCOUNT = record(
    """total rounds last_round shifts squares moves streak_sum streak_squares streak_start
    worst_sum worst_squares worst_start worst_end unsettled_total unsettled_rounds
    unsettled_squares"""
)
# The whole learner's running sums.
#   potential: what the rule's proof keeps small. It is all wealth, or the sum of the weights.
#       Every rule must keep it above 0, since the learner divides by it.
#   peak: the largest potential since that was last summed afresh.
#   log_scale: weights, wealth and the potential are stored divided by exp(log_scale).
#   staked: the part of the potential that waiting plays hold.
#   slippage: what strategies gave away within the solvers' tolerance, relative to the free wealth.
#   exposure: the most that the waiting plays can add to the potential.
# These count plays:
#   issued, waiting, lost: those that were drawn, have no outcome yet, or never will have one.
#   outcomes: those that got an outcome.
#   settled: the same, but without any that were issued before `adopt` changed the spec.
#   scored: those whose losses are in the accounts, which can be before their outcome comes.
#   backlog: the most that had waited at once when the latest was settled or lost.
# These count rounds:
#   unmet: it was proved that no strategy is safe, or a search among responses failed.
#   exhausted: a search among responses ran out of steps.
#   unverified: the strategy that was played was neither safe nor optimal.
#   unsure: an unlucky draw could have taken the potential past 1 / delta (theory.md, `prefer`).
#   late: issued after a batch of the rule `fixed` was full.
#   idle: no coordinate counted.
#   overruled: the preferred action was not safe, and another was played.
#   past_limit: the action passed a limit that an objective enforces.
# `alarm` is the round in which an audit rejected its null hypothesis, or 0.
TOTALS = record(
    "potential peak log_scale staked slippage exposure",
    """issued settled lost waiting outcomes unmet exhausted unverified unsure late alarm
    idle overruled backlog scored past_limit""",
)
# What is known of one round's game in one subgame.
#   upper: the strategy's worst case, or a bound on it.
#   lower: a proved lower bound on the game's value. A search among responses that fails sets it to
#       `upper` instead, so that the round counts as unmet.
#   room: a strategy is safe if its worst case is at most this. It is 0 for requirements, more if
#       the rule lets a favourite lose, and minus infinity for losses, which need the best strategy.
#   scale: a bound on the size of every payoff.
#   open_weight: the total weight of the open coordinates.
#   exposure: a bound on every payoff from above, which needs no solving.
#   headroom: how far the potential is below 1 / delta.
#   measured: a safe favourite's exact worst case, which only rounds that are shown need, or NaN.
#   is_solved: whether compiled code found the strategy. If not, Python must.
#   is_exhausted: whether a search among responses reached its limit on points.
#   cheapest_action: the eligible action of least predicted cost.
#   is_mixture: whether the strategy is one point, drawn from the `mixture` that a search found.
#   is_restricted: whether an objective's enforced limits rule out some action.
SOLUTION = record(
    "upper lower room scale open_weight exposure headroom measured",
    "is_solved is_exhausted cheapest_action is_mixture is_restricted",
)
# One play, from its draw to its settlement.
#   shift: the level that its losses are held against: 0, or for losses the game's value.
#   share: the open coordinates' share of the potential, for the rule `fixed`.
#   exposure: the most that it can add to the potential.
#   number, order: its place among the plays as they were issued, and as they were settled.
#   stake: the first in the linked list of its stakes, or `NO_STAKE` or `FROM_FORMAT_1`.
#   late: whether it was issued after a batch of the rule `fixed` was full.
#   is_carried: whether it was issued before `adopt` changed the spec. Then it enters no account.
#   status, at_issue: one each of the constants below.
PLAY = record("shift share exposure", "number stake late status order is_carried at_issue")
# What was done with a waiting play when it was issued: nothing, its losses that read no outcome
# were added to the `unsettled` sums, or all its losses were known and the rule has learnt them. An
# audit also scores a counted play when it is lost.
NOT_COUNTED, COUNTED, SCORED = range(3)
# The end of a list of stakes, and so also the list of a play that holds none.
NO_STAKE = -1
# A play that was waiting in a state of format 1, whose rule took no stakes. Its outcome cannot move
# the weights, so each bound that it touches is widened by the largest loss that it could have had.
FROM_FORMAT_1 = -2
# A play's status.
WAITING = 1
SETTLED = 2
LOST = 3

# So many `lines` with consecutive numbers from `line`, and their coordinates from `coordinate`.
BLOCK = record(integers="coordinate line lines")
# A touched coordinate and its line.
TOUCH = record(integers="coordinate line")
# Unsigned indices spare compiled code the test for Python's negative ones.
INDEX = np.uint32


def _indices(names: str, weighted: bool = True) -> np.dtype:
    """A record type of unsigned indices, after a `weight` if it is `weighted`."""
    fields = [(name, "u4") for name in names.split()]
    if weighted:
        fields.insert(0, ("weight", "f8"))
    return np.dtype((np.record, fields), align=True)


# The cell `selector` says which of some exclusive groups a round is in. Each step in that number
# moves a block by `stride` coordinates.
AXIS = _indices("selector stride", weighted=False)
# A part, with the constant by which a line multiplies it. In these records that is the `weight`.
LINK = _indices("line part")
# A term of the normal form, in the three orders that `Losses` keeps. `coefficient` says which of
# the context's coefficients multiplies it. `action` indexes `phi`, and `feature` indexes `psi`.
TERM_OF_ACTION = _indices("part coefficient feature")
TERM_OF_PART = _indices("coefficient action feature")
TERM_OF_PAIR = _indices("part coefficient pair")
# The terms of one part and coefficient on `length` consecutive pairs. Their weights lie elsewhere.
STRIP = _indices("part coefficient pair length", weighted=False)
SPAN = _indices("start stop", weighted=False)


class GameShape(NamedTuple):
    """What is the same in all of a subgame's rounds: its pairs, and the adversary's strategy set.

    That set is a product of two factors, and `psi` has the features of each in turn.

    The first is convex. It is a box, in which some stretches of features are simplices.

    The second is a distribution over *cases*. A case is a joint value of the finite outcomes,
    together with one *piece* of the interval of a real outcome `y`. On each piece the losses are
    polynomials in `y`. A feature is a moment: the mean of `y^power`, taken as 0 outside some cases.
    """

    # The pairs of `phi[a]` are those from `pair_start[a]` to before `pair_start[a + 1]`.
    pair_start: np.ndarray
    # Each pair's index in `psi`.
    pair_outcome: np.ndarray
    # The box. Where a simplex starts, `simplex_end` has its end, and elsewhere 0.
    low: np.ndarray
    high: np.ndarray
    simplex_end: np.ndarray
    # For each moment: its first case, its last case, and its power.
    moments: np.ndarray
    # The ends of the pieces.
    edges: np.ndarray
    # The most probability that the pieces before each edge can hold. `smooth` keeps it low.
    most_mass: np.ndarray
    # `psi` at the two ends of the adversary's set if that is a segment, and otherwise empty.
    segment_ends: np.ndarray
    # Whether every action has at most one pair that varies with the outcome.
    is_diagonal: bool


class Scratch(NamedTuple):
    """One round's game, its solution, and working memory to find that."""

    # The game: its matrix at each pair, and the actions and cases that the context allows. If the
    # action is one simplex and nothing else, its corners count as the actions.
    pairs: np.ndarray
    allowed: np.ndarray
    possible: np.ndarray
    # The allowed actions that also keep an objective's enforced limits.
    eligible: np.ndarray

    # These five are indexed like `phi`, so the finite action `k` is at `1 + k`.
    # The cost that a `prefer` or an objective puts on each feature.
    preference: np.ndarray
    # The strategy that is played if it is safe.
    favourite: np.ndarray
    # What an objective's favourite would be without the enforced limits.
    unconstrained: np.ndarray
    strategy: np.ndarray
    # The expected features before a search's point is drawn, which is what an adversary may see.
    mixture: np.ndarray
    # One `SOLUTION`.
    solution: np.ndarray

    # For best_response.py. The strategy's loss is `slopes @ psi`, and is largest at
    # `psi = best_response`.
    slopes: np.ndarray
    best_response: np.ndarray
    # The loss in each case, by power and case.
    polynomials: np.ndarray
    roots: np.ndarray
    # A column for each piece, with the rows that best_response.py names.
    pieces: np.ndarray

    # For solve.py. A row for each best response so far, with every action's loss against it.
    payoff_rows: np.ndarray
    # The simplex method's tableau, and the variable of each of its columns and rows.
    tableau: np.ndarray
    labels: np.ndarray
    # The dual variable of each of the `payoff_rows`.
    duals: np.ndarray
    # The numbers of the allowed actions.
    playable: np.ndarray


class Blocks(NamedTuple):
    """The numbering of the coordinates, from which a round finds those that it opens.

    A *family* is some lines that share their groups and their condition on the context. It has a
    *block* of coordinates, one for each line, in each combination of groups. A round opens at most
    one block of each family.
    """

    # Each family's first `BLOCK`.
    families: np.ndarray
    # Each family's `axes` are those from its `axis_start` to before the next family's.
    axis_start: np.ndarray
    axes: np.ndarray


class Losses(NamedTuple):
    """A subgame's normal form. Its terms are stored in three orders, each for one use.

    Lines are numbered as in the whole spec.
    """

    # The subgame's lines, as `SPAN`s.
    line_spans: np.ndarray
    # For each line: the largest size of its loss, and its largest loss or 0 if that is more.
    line_size: np.ndarray
    line_most_loss: np.ndarray
    # For each line: the part that is 1 if its gate is passed, and the `SPAN` of its `links`.
    line_gate: np.ndarray
    line_links: np.ndarray
    links: np.ndarray

    # To evaluate the losses of one action: the terms in order of action feature.
    action_start: np.ndarray
    terms_by_action: np.ndarray
    # To build the game: the terms that form `STRIP`s, their weights, and the other terms.
    strips: np.ndarray
    strip_weights: np.ndarray
    lone_terms: np.ndarray
    # To predict what each action costs: the terms in order of part.
    part_start: np.ndarray
    terms_by_part: np.ndarray

    # Lists of lines, end to end. The first has those whose gates every action can pass, and the
    # list `1 + k` has the others that the action `k` can pass.
    passing_start: np.ndarray
    passing: np.ndarray
    # With responses the actions are not listed. A point can then pass a line's gate only if this
    # feature is positive. It is 0, the constant, for a line that any point can pass.
    gate_features: np.ndarray

    # The part that a `prefer` or an objective keeps small, or -1.
    preference: int
    # The width of the range of each feature of a continuous action, unless that is one simplex.
    widths: np.ndarray
    # The number of finite actions, one of which is drawn. It is 0 if all actions are continuous.
    finite_count: int


class Places(NamedTuple):
    """Where a subgame's numbers begin among a round's cells. One that it lacks is -1."""

    # The context's coefficients.
    coefficients: int
    # `phi` at the responses' `start`.
    start: int
    # `psi` as the estimates predict it.
    predicted: int
    # 1 or 0 for each finite action, and for each joint value of the finite outcomes.
    allowed: int
    possible: int
    # The outcome: its case, its real value `y`, and then the features of its convex factor.
    outcomes: int
    # The action: the number of the finite one that was drawn, and then its continuous features.
    action: int


class SubgameArrays(NamedTuple):
    """All that compiled code needs to play one subgame."""

    losses: Losses
    shape: GameShape
    scratch: Scratch
    places: Places
    # Whether a strategy is one probability vector: over finite actions, or a point of a simplex.
    is_lottery: bool
    # Whether a pure strategy's worst case bounds its actual loss, and not only its expected loss.
    has_sure_actions: bool
    # The minimax solver, and the one that finds the best safe strategy under a preference. If
    # they are unlinked, Python solves the game.
    solve: Linked
    prefer: Linked


class LearnerSettings(NamedTuple):
    """What is the same in every round of a learner."""

    # Whether the spec has requirements, and not `loss` statements.
    has_requirements: bool
    # Whether the rule gives room to a favourite: a strategy that is played while it is safe.
    has_favourite: bool
    # The range of a round's shift.
    least_shift: float
    most_shift: float
    seed: int
    subgame_count: int
    # An objective's functions, from favourite.py and prices.py.
    choose_favourite: Linked = UNLINKED
    update_prices: Linked = UNLINKED


class RuleFunctions(NamedTuple):
    """A weight rule's compiled functions, each linked to the rule's arrays.

    Each is an `entry` of the form `f(packed arrays, state, ...) -> True`. Only `learn` is needed.
    exponential.py is an example.
    """

    # `learn(packed, state, play, count)` is called when a play is settled or lost, or instead at
    # issue if the state `scores_at_issue`. A settled play's losses are in `by_line`, and have been
    # added to the totals of the `count` coordinates in `touched`. It must call `record_move` for
    # each loss that is not 0, and update the potential and the `weights`, which are at least 0 and
    # of any scale.
    learn: Linked
    # `on_wait(packed, state, play, count)` is called when a play starts to wait for its outcome.
    on_wait: Linked = UNLINKED
    # `set_room(packed, state, solution)` sets the `room` that a favourite has, and the `headroom`.
    set_room: Linked = UNLINKED


class LearnerState(NamedTuple):
    """What every rule keeps from round to round, and working memory for one round."""

    # For each coordinate, an `ACCOUNT` and a weight. And one `TOTALS`.
    accounts: np.ndarray
    weights: np.ndarray
    totals: np.ndarray
    # The open `BLOCK`s. One with no lines ends the list.
    opened: np.ndarray
    # A `TOUCH` for each touched coordinate. Their `count` is passed along with the state.
    touched: np.ndarray
    # A number for each line and for each part. They hold weights while a round's game is built,
    # and losses while a play is settled.
    by_line: np.ndarray
    by_part: np.ndarray
    # Whether the round passed each line's gate.
    passed_gate: np.ndarray
    # Whether each line is *known*, as the package's docstring defines it, and whether any is.
    is_known: np.ndarray
    has_known: bool
    # Whether all lines are known and the rule can learn from a play as soon as it is issued.
    scores_at_issue: bool


class Rounds(NamedTuple):
    """A table with a row for each round in progress: all its numbers, the `cells`, and a `PLAY`."""

    cells: np.ndarray
    plays: np.ndarray


# An event is some of the `steps` below, as a bit mask, for the round in one `row` of the `Rounds`.
# engine/round_program.py has their order.
EVENT = record(integers="steps row")
# Add the memories and the estimates to the context.
DERIVE = 1 << 0
# Work out which coordinates are open, and the coefficients of their losses.
PREPARE = 1 << 1
# Weigh the coordinates, solve the game and draw the action.
CHOOSE = 1 << 2
# Work out the `emit`s.
EMIT = 1 << 3
# Make the round a play. Without this, it was only looked at.
COMMIT = 1 << 4
# Let the built-in adversary pick the outcome.
OPPOSE = 1 << 5
# Check the outcome and work out its features: from what was observed, or from computed outcomes
# that an adversary picked itself.
REVEAL = 1 << 6
REVEAL_PICKED = 1 << 7
# Learn the outcome, or give up on it. A play that gets neither is left to wait.
SETTLE = 1 << 8
ABANDON = 1 << 9
# Show Python the round: once it is drawn, once it is settled, or once it is left to wait.
SHOW_DRAWN = 1 << 10
SHOW_SETTLED = 1 << 11
SHOW_WAITING = 1 << 12
# Give a saved play what a state does not hold: its groups, and its estimates' inputs.
RECALL = 1 << 13
# Predict: explore nothing, and enforce no limit.
FROZEN = 1 << 14

LOOK = DERIVE | PREPARE | CHOOSE | EMIT
ISSUE = LOOK | COMMIT
