"""The default weight rule, `anytime`: each coordinate bets, at 16 rates, that its loss is positive.

The symbols are those of docs/theory.md, under "The rule `anytime`". A coordinate's *excess loss* is
its loss less the round's shift, which is 0 for requirements and otherwise the game's value. Divided
by its range `B`, that is `xi` in [-1, 1]. At each rate `lambda` the coordinate has a free wealth
`W`, which starts at its prior `pi`. Without delays, a round is:

    weight   q = sum over the rates of lambda * W / B
    play     a strategy whose weighted excess loss has a mean of at most 0, whatever the outcome
    update   W = max(W * (1 + lambda * xi), floor), at each rate

Such play keeps the bets from winning on average, so with probability `1 - delta` the sum of all
free wealth stays under a ceiling `K` (Theorem 5). A coordinate whose losses had a large sum would
be richer than that, and this bounds the sum (Theorem 7). No horizon is needed.

A play that waits for its outcome holds a stake of `lambda * W`, and returns it times `1 + xi`. The
potential is the free wealth plus all the stakes. A favourite gets room: it counts as safe though it
may lose a little, and the ceiling is raised to match.

The updates are compiled, in `kernel/betting.py`. This module allocates their arrays, computes the
bounds from them, and saves and restores them.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from omm_dsl.base import limits
from omm_dsl.base.options import Options
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.rules.betting_bounds import (
    RESERVE,
    largest_sum,
    log_ceiling,
    log_ceiling_with_room,
)
from omm_dsl.engine.rules.earlier_bounds import EarlierBounds
from omm_dsl.engine.rules.rule import Caveats, Saved, TotalBound, WeightRule, restore_array
from omm_dsl.errors import OmmError
from omm_dsl.kernel import betting
from omm_dsl.kernel.arrays import FROM_FORMAT_1, NO_STAKE, LearnerState
from omm_dsl.kernel.betting import FLOOR_MOVES, PSI, RATES, STAKE_COST, Bets

# The fields of a coordinate's backlog that hold its counts as of its last settlement.
SETTLED_BACKLOG = ("settled_waiting", "settled_most")
# After a change of spec, wealth starts at `pi * exp(ROUNDS_CARRIED_OVER * old mean of xi)`.
ROUNDS_CARRIED_OVER = 200
# A wealth starts at no less than this share of its prior, which is where its floor begins.
LEAST_START_SHARE = 1 / (FLOOR_MOVES + 1) ** 2


def line_prior(form: Form) -> np.ndarray:
    """Return for each line the prior `pi`: the first wealth of one coordinate at one rate.

    The priors sum to 1. Statements get equal shares, split evenly over coordinates and rates.
    """
    sizes = form.layout.sizes
    divisors = [len(sizes) * sizes[line.statement] * len(RATES) for line in form.layout.lines]
    return 1 / np.array(divisors, float)


class Anytime(WeightRule):
    """The default weight rule. Each coordinate bets at 16 rates that its loss is positive.

    Its weight grows with its wealth. An audit gives `ranges`, which replace the form's bound `B` on
    each line's loss, since its actions need not be the spec's.
    """

    name = "anytime"
    allows_favourite = True
    can_score_at_issue = True

    def __init__(self, form: Form, options: Options, ranges: np.ndarray | None = None) -> None:
        super().__init__(form, options)
        self._ranges = form.line_range if ranges is None else ranges
        self._prior = line_prior(form)
        is_audit = ranges is not None
        self.gives_room = (form.has_preference or form.start_is_preferred) and not is_audit

    def start(self, state: LearnerState) -> None:
        super().start(state)
        size = len(self.line_of)
        line_constants = np.zeros(len(self._prior), betting.LINE_CONSTANTS)
        line_constants["prior"] = self._prior
        line_constants["high"] = self.form.line_high
        line_constants["per_range"] = 1 / self._ranges
        self._earlier = EarlierBounds(size)
        # The share of its prior with which each coordinate's wealth started.
        self._start_shares = np.ones(size)
        self._bets = Bets(
            inverse_delta=1 / self.options.delta,
            least_room=self._least_room(),
            wealth=np.repeat(self._prior[self.line_of, None], len(RATES), axis=1),
            line_constants=line_constants,
            backlog=np.zeros(size, betting.BACKLOG),
            delay_penalty=np.zeros((size, 3, len(RATES))),
            earlier_bounds=self._earlier.by_coordinate,
            stakes=np.zeros(0, betting.STAKE),
            amounts=np.zeros((0, len(RATES))),
            pool=np.zeros(1, betting.POOL),
        )
        # Stakes live in one pool. Each waiting play has a linked list of them, and the unused
        # stakes form one more list. The pool starts empty, and `reserve_stakes` enlarges it.
        self._stakes_per_play = len(state.touched)
        self._pool = self._bets.pool[0]
        self._pool.first_unused = NO_STAKE
        # A memoryview of the number of unused stakes, which is quicker to read than the record.
        self._unused_count: Any = self._bets.pool["unused_count"].data
        self.link(
            self._bets, learn=betting.learn, on_wait=betting.take_stakes, set_room=betting.set_room
        )
        state.weights[:] = (self._prior / self._ranges * RATES.sum())[self.line_of]
        self.totals.potential = 1.0
        self.totals.peak = 1.0

    def _least_room(self) -> float:
        """Return the room that a favourite has even when the potential is at `1 / delta`.

        All groups share one potential. So without it, one losing group could use up the headroom,
        and overrule the favourite in all. `log_ceiling_with_room` says what a room costs. An
        objective gets twice as much as a `prefer`, since exploring plays actions that it expects to
        lose. That is more than any headroom, so it is always the room.
        """
        c = 1 / self.options.delta + RESERVE
        return c if self.form.objective else c / 2

    def carry_over_from(self, old: WeightRule) -> None:
        """After a change of spec, lower the first wealth of the statements satisfied under `old`.

        Otherwise a requirement that was long met would steer the actions again. A statement is
        judged by its worst coordinate, and keeps its whole prior if that had no negative mean.
        """
        accounts = old.state.accounts
        worst_means = dict[str, float]()
        for j in np.flatnonzero(accounts["rounds"]):
            name = old.form.layout.lines[old.line_of[j]].statement.name
            mean = accounts["total"][j] / accounts["rounds"][j] / old.ranges[old.line_of[j]]
            worst_means[name] = max(worst_means.get(name, -1.0), min(mean, 0.0))
        lines = self.form.layout.lines
        means = np.array([worst_means.get(line.statement.name, 0.0) for line in lines])
        shares = np.maximum(np.exp(ROUNDS_CARRIED_OVER * means), LEAST_START_SHARE)
        self._start_shares = shares[self.line_of]
        self._bets.wealth[:] *= self._start_shares[:, None]
        self.state.weights[:] *= self._start_shares
        self.totals.potential = self._bets.wealth.sum() or 1.0
        self.totals.peak = self.totals.potential

    @property
    def ranges(self) -> np.ndarray:
        return self._ranges

    @property
    def squares_cover_every_round(self) -> bool:
        return not self._earlier.restarted_after

    @property
    def can_settle_at_once(self) -> bool:
        # Once two plays have waited on one coordinate, its bound needs every play to pay a stake.
        return not (self.totals["waiting"] or self._pool["has_overlapped"])

    def reserve_stakes(self, plays: int) -> None:
        needed = plays * self._stakes_per_play
        if self._unused_count[0] >= needed:
            return
        held = len(self._bets.stakes) - int(self._pool.unused_count)
        if held >= limits.STAKES:
            raise OmmError(
                f"{self.totals.waiting:,} plays wait, and hold more than the limit of "
                f"{limits.STAKES:,} stakes.\nGive them their outcomes, `abandon` them, or set "
                "`expire`."
            )
        doubled = min(2 * len(self._bets.stakes), limits.STAKES)
        self._grow_pool(max(doubled, held) + needed)

    def _grow_pool(self, size: int) -> None:
        """Enlarge the pool to `size` stakes, and put the new stakes first on the unused list."""
        bets = self._bets
        old_size = len(bets.stakes)
        stakes = np.zeros(size, betting.STAKE)
        amounts = np.zeros((size, len(RATES)))
        stakes[:old_size] = bets.stakes
        amounts[:old_size] = bets.amounts
        stakes["following"][old_size:] = np.r_[old_size + 1 : size, self._pool.first_unused]
        self._pool.first_unused = old_size
        self._pool.unused_count += size - old_size
        self._bets = bets._replace(stakes=stakes, amounts=amounts)
        self.packed.refill(self._bets)

    @property
    def log_ceiling(self) -> float:
        """`ln K`, plus the slippage: what inexact solvers have given away (Proposition 16)."""
        return self._log_ceiling_after(float(self.totals.unsure)) + float(self.totals["slippage"])

    def _log_ceiling_after(self, unsure_rounds: float) -> float:
        """Return `ln K`, given the rounds in which the potential could have passed `1 / delta`."""
        if not self.gives_room:
            return log_ceiling(self.options.delta)
        return log_ceiling_with_room(self.options.delta, unsure_rounds, bool(self.form.objective))

    def total_bound(self, coordinates: np.ndarray) -> TotalBound:
        """Return the bound of Theorem 7 over all of each coordinate's settlements."""
        accounts = self.state.accounts[coordinates]
        bets = self._bets
        delay_penalty: Any = 0.0
        if self._pool["has_overlapped"]:
            # Log-wealth is lower by the stakes still out, and by what overlapping plays cost.
            delay_penalty = np.outer(bets.backlog["settled_waiting"][coordinates], STAKE_COST)
            delay_penalty += bets.delay_penalty[coordinates, betting.ALL_ROUNDS]
        log_handicap = -np.log(self._start_shares[coordinates])
        slack = self._slack(coordinates, log_handicap, accounts["squares"], delay_penalty)
        slack = self._earlier.add_to_slack(coordinates, slack, accounts["moves"])
        return TotalBound(accounts["shifts"], slack)

    def backlogs(self, coordinates: np.ndarray) -> np.ndarray:
        return np.maximum(self._bets.backlog["settled_most"][coordinates], 1)

    def most_waiting(self) -> np.ndarray:
        return self._bets.backlog["most"]

    def window_bounds(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the bound of Theorem 7 over each coordinate's window of largest sum."""
        accounts = self.state.accounts[coordinates]
        # A window may start with the wealth at its floor, `pi / (max(n, 3) + 1)^2` after n moves.
        log_handicap = 2 * np.log(np.maximum(accounts["moves"], FLOOR_MOVES) + 1)
        delay_penalty = self._bets.delay_penalty[coordinates, betting.WORST_WINDOW]
        bounds = self._slack(coordinates, log_handicap, accounts["worst_squares"], delay_penalty)
        return self._earlier.window_bounds(coordinates, bounds, accounts["worst_sum"])

    def _slack(
        self,
        coordinates: np.ndarray,
        log_handicap: np.ndarray,
        squares: np.ndarray,
        delay_penalty: np.ndarray,
    ) -> np.ndarray:
        """Return `B * S`: the largest sum of losses, less shifts, that the ceiling allows.

        `S` solves the theory's inequality (2), in which `W0` is the wealth at the start:

            sum over the usable rates of W0 * exp(lambda * S - penalty) = K

        `log_handicap` is `ln(pi / W0)`, and `squares` sums the squares of the same losses. The
        penalty at a rate is `psi(lambda) * squares / B^2` plus the `delay_penalty`.
        """
        lines = self.line_of[coordinates]
        ranges = self._ranges[lines]
        penalty = np.outer(squares / ranges**2, PSI) + delay_penalty
        if self._pool["has_overlapped"]:
            # With a backlog M, a rate is usable if `lambda * (M + 1) <= 1` or it is the lowest.
            # The wealth at the other rates has been dropped, so the sum leaves them out.
            backlogs = self._bets.backlog["settled_most"][coordinates]
            is_unusable = np.outer(backlogs + 1, RATES[:-1]) > 1
            penalty[:, :-1][is_unusable] = np.inf
        log_level = self.log_ceiling + log_handicap - np.log(self._prior[lines])
        return ranges * largest_sum(log_level, penalty)

    def planned_slack(self, rounds: int) -> np.ndarray:
        # The worst case without delays: every `xi^2` is 1, and every round raises the ceiling.
        log_level = self._log_ceiling_after(rounds) - np.log(self._prior)
        return self._ranges * largest_sum(log_level, rounds * PSI[None])

    def caveats(self) -> Caveats:
        return Caveats(
            # This rule makes no play late, but a state of format 1 may have counted some.
            late_plays=int(self.totals.late),
            was_rescaled=bool(self.totals.log_scale > 1),
            restarted_after=self._earlier.restarted_after,
        )

    def capture(self, plays: np.ndarray) -> Saved:
        bets = self._bets
        saved = Saved()
        saved.by_coordinate["wealth"] = bets.wealth
        saved.by_coordinate["most_waiting"] = bets.backlog["most"]
        saved.by_coordinate["ranges"] = self._ranges[self.line_of]
        if self._pool["has_overlapped"]:
            saved.by_coordinate["overlap"] = bets.delay_penalty
            saved.by_coordinate |= {name: bets.backlog[name] for name in SETTLED_BACKLOG}
        if (self._start_shares < 1).any():
            saved.by_coordinate["starts"] = self._start_shares
        self._earlier.add_to_saved(saved)
        owners, places = self._list_stakes(plays["stake"])
        saved.arrays = {
            # These four have a row for each stake.
            "rounds": plays["number"][owners],
            "coordinates": bets.stakes["coordinate"][places],
            "weights": bets.stakes["weight"][places],
            "amounts": bets.amounts[places],
            # The plays that were already waiting when a state of format 1 restarted its wealth.
            "unstaked_rounds": plays["number"][plays["stake"] == FROM_FORMAT_1],
        }
        return saved

    def _list_stakes(self, heads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Walk the linked lists of stakes that begin at `heads`, which has an entry for each play.

        Return for each stake the index of its play, and its place in the pool. The stakes come play
        by play, each play's in the order of its list.
        """
        owners = [np.flatnonzero(heads >= 0)]
        places = [heads[heads >= 0]]
        while len(places[-1]):
            following = self._bets.stakes["following"][places[-1]]
            owners.append(owners[-1][following != NO_STAKE])
            places.append(following[following != NO_STAKE])
        order = np.argsort(np.concatenate(owners), kind="stable")
        return np.concatenate(owners)[order], np.concatenate(places)[order]

    def restore(self, saved: Saved, plays: np.ndarray) -> None:
        bets = self._bets
        arrays = saved.by_coordinate
        restore_array(bets.wealth, arrays["wealth"], "wealths", least=math.ulp(0))
        self._restore_ranges(arrays["ranges"])
        if "starts" in arrays:
            restore_array(
                self._start_shares, arrays["starts"], "starting wealths", least=LEAST_START_SHARE
            )
        restore_array(bets.backlog["most"], arrays["most_waiting"], "backlogs", least=0)
        self._pool["has_overlapped"] = (bets.backlog["most"] > 1).any()
        if self._pool["has_overlapped"]:
            restore_array(bets.delay_penalty, arrays["overlap"], "penalties")
            for name in SETTLED_BACKLOG:
                restore_array(bets.backlog[name], arrays[name], "backlogs", least=0)
        self._earlier.restore(saved)
        self._restore_stakes(saved, plays)
        potential = self._bets.wealth.sum() + saved.arrays["amounts"].sum()
        if len(self.line_of) and not math.isclose(potential, self.totals.potential, rel_tol=1e-3):
            raise ValueError("its wealths do not add up to its potential")

    def _restore_ranges(self, saved: np.ndarray) -> None:
        """Go on with the `saved` ranges, even if the compiler now finds tighter ones.

        The bounds hold only for the `B` with which the earlier bets were made.
        """
        self._ranges = self._ranges.copy()
        self._ranges[self.line_of] = saved
        # Coordinates share lines, so this fails if two of one line were saved with other ranges.
        if not np.array_equal(self._ranges[self.line_of], saved) or not (saved > 0).all():
            raise ValueError("its ranges hold an impossible value")
        restore_array(
            self._bets.line_constants["per_range"], 1 / self._ranges, "ranges", least=math.ulp(0)
        )

    def _restore_stakes(self, saved: Saved, plays: np.ndarray) -> None:
        """Put the saved stakes at the start of the pool, and link each play to its stakes."""
        rounds = saved.arrays["rounds"]
        coordinates = saved.arrays["coordinates"]
        count = len(rounds)
        if not np.isin(rounds, plays["number"]).all() or (np.diff(rounds) < 0).any():
            raise ValueError("it has stakes that belong to no waiting play")
        if len(plays):
            # Each new stake is linked to the next, and the last one stays unused.
            self._grow_pool(count + 1)
        plays["stake"][np.isin(plays["number"], saved.arrays["unstaked_rounds"])] = FROM_FORMAT_1
        if not count:
            return
        bets = self._bets
        stakes = self._bets.stakes[:count]
        restore_array(stakes["coordinate"], coordinates, "stakes", least=0)
        restore_array(stakes["weight"], saved.arrays["weights"], "stakes", least=0)
        restore_array(bets.amounts[:count], saved.arrays["amounts"], "stakes", least=0)
        stakes["line"] = self.line_of[coordinates]
        is_last = np.r_[np.diff(rounds) > 0, True]
        stakes["following"][is_last] = NO_STAKE
        heads = np.flatnonzero(np.r_[True, is_last[:-1]])
        plays["stake"][np.searchsorted(plays["number"], rounds[heads])] = heads
        self._pool.first_unused = count
        self._pool.unused_count = 1
        bets.backlog["waiting"] = np.bincount(coordinates, minlength=len(self.line_of))
        if (bets.backlog["waiting"] > bets.backlog["most"]).any():
            raise ValueError("its stakes disagree with its backlogs")
