"""What a run keeps beyond its certificate, in bounded memory, for its report and its plots.

The `Recorder` keeps four things:

- *Steps*: copies of the accounts, at evenly spaced counts of settled rounds.
- *Moments*: a few rounds in full detail, at geometrically spaced numbers.
- A uniform *sample* of the rounds (see `sample.py`).
- If the options ask for one, a *trace* of the weights in every round, or in every Nth.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.base import limits
from omm_dsl.base.options import Options
from omm_dsl.compiler.expressions.evaluate import evaluate
from omm_dsl.compiler.expressions.nodes import TRUE, Reads
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.engine.engine import Engine, RoundRecord
from omm_dsl.engine.groups import SeenGroups
from omm_dsl.engine.moves import Moves, as_row
from omm_dsl.engine.player import Player
from omm_dsl.errors import OmmError
from omm_dsl.kernel.arrays import COMMIT, SETTLE, SHOW_DRAWN, SHOW_SETTLED
from omm_dsl.online.dates import Dates
from omm_dsl.online.ledger import Ledger
from omm_dsl.online.sample import Sample, Spread, Uptake

# A moment or a step costs time in proportion to the coordinates, so a spec with more than these
# gets them only for a report.
MOST_COORDINATES_TIMED = 100_000
MOST_STEPS = 200
MOST_NUMBERS_IN_STEPS = 2_000_000
# Each moment comes so many times later than the one before, and lists so many weights.
SPACING = 1.25
HEAVIEST = 8
# Past so many coordinates, the moments are far apart unless a report was asked for.
MANY_COORDINATES = 10_000
WIDE_SPACING = 6.0


class Step(NamedTuple):
    """Each coordinate's total beyond its shifts, and its rounds, after some `settled` rounds."""

    settled: int
    totals: np.ndarray
    rounds: np.ndarray


@dataclass(frozen=True)
class Weight:
    """An open coordinate's weight before and after a round, as shares of the open weight before."""

    title: str
    before: float
    after: float


@dataclass(frozen=True)
class Moment:
    """One settled round in full detail.

    `value` is the strategy's worst case in the surrogate game, per unit of open weight.
    `worst` names the coordinate that is nearest to its bound.
    `excess` is that coordinate's total beyond its tolerance, divided by all rounds so far.
    `bound` is the guaranteed bound on `excess`, if there is one.
    `highest` is the largest such excess of any coordinate.
    """

    round: int
    context: dict[str, Any]
    strategy: dict[Any, float]
    action: dict[str, Any]
    outcome: dict[str, Any]
    weights: list[Weight]
    value: float
    worst: str
    excess: float
    bound: float | None
    highest: float
    log_potential: float | None
    log_ceiling: float | None


@dataclass(frozen=True, eq=False)
class Frames:
    """The fields of a `Trace`, which explains them."""

    weights: Any
    totals: Any
    bound: Any
    value: Any
    prices: Any = None


@dataclass(frozen=True)
class History:
    """What a `Recorder` kept. `origin` says in words where the data came from."""

    origin: str = ""
    moments: list[Moment] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    spreads: list[Spread] = field(default_factory=list)
    trace: Frames | None = None
    dates: Dates = Dates()
    # The engine's record of each round that the option `looks` asked for, by its number.
    records: dict[int, RoundRecord] = field(default_factory=dict)
    widths: tuple[Spread, ...] = ()
    uptakes: tuple[Uptake, ...] = ()


class Recorder:
    """Records the `History` of a session, for the length of one run.

    `rounds` returns the number of rounds to come, and is called only for a trace. `last` is the
    number of the last round, or 0 if that is not known.
    """

    def __init__(
        self,
        player: Player,
        ledger: Ledger,
        groups: SeenGroups,
        options: Options,
        rounds: Callable[[], int] = int,
        last: int = 0,
    ) -> None:
        self._player = player
        self._ledger = ledger
        self._groups = groups
        form = player.form
        self._rule = player.rule
        self._last_round = last
        self._asked_rounds = options.looks
        size = form.layout.size
        self._moves = Moves(form)
        # The unsettled rounds at which the loop must stop, for a moment or for the trace.
        self.watched: set[int] = set()
        self.moments: list[Moment] = []
        # The rounds that get a moment, each with the engine's record once it is played.
        self.records: dict[int, RoundRecord | None] = {}
        self._titles: dict[int, str] = {}
        self._takes_moments = player.chooses and bool(
            self._asked_rounds or options.report or size <= MOST_COORDINATES_TIMED
        )

        is_large = size > MANY_COORDINATES and not options.report
        self._moment_ratio = WIDE_SPACING if is_large else SPACING

        # When the steps grow too many, every other one goes and their spacing doubles.
        self._steps = list[Step]()
        self._step_spacing = 1
        self._settled = player.state.totals["settled"]
        self._most_steps = int(np.clip(MOST_NUMBERS_IN_STEPS // (2 * size or 1), 4, MOST_STEPS))
        if options.report or size <= MOST_COORDINATES_TIMED:
            self._take_step()

        self._sample = Sample(form, player.schema.before_action)

        self._trace_every = int(options.trace or 0)
        if self._trace_every:
            self._start_trace(rounds())

    def finish(self, origin: str, dates: Dates) -> History:
        """Return the `History` of the run, once it is over."""
        if self._steps and self._settled.item() > self._steps[-1].settled:
            self._take_step()
        moments = sorted(self.moments, key=lambda moment: moment.round)
        trace = self._frames() if self._trace_every else None
        records = {
            k: record for k, record in self.records.items() if record and k in self._asked_rounds
        }
        return History(
            origin,
            moments,
            self._steps,
            self._sample.spreads(self._groups),
            trace,
            Dates(dates.changes),
            records,
            tuple(self._sample.widths(self._groups)),
            tuple(self._sample.uptakes(self._groups)),
        )

    # Moments and the trace

    def choose(self, first: int, last: int, is_last: bool) -> None:
        """Pick the rounds to watch, among those from `first` to `last`, which are yet to be played.

        `is_last` says that no round after `last` will be settled.
        """
        if self._takes_moments:
            for number in self._moment_rounds(first, last, is_last):
                if first <= number <= last:
                    self.watched.add(number)
                    self.records.setdefault(number)
        if self._trace_every:
            first_multiple = first + (-first) % self._trace_every
            self.watched.update(range(first_multiple, last + 1, self._trace_every))

    def _moment_rounds(self, first: int, last: int, is_last: bool) -> Iterable[int]:
        """Return rounds that get a moment. They include all such rounds from `first` to `last`."""
        if self._asked_rounds:
            return [number for number in self._asked_rounds if first <= number <= last]
        ratio = self._moment_ratio
        powers = range(int(math.log(first, ratio)), int(math.log(max(last, 1), ratio)) + 2)
        return [*(round(ratio**power) for power in powers), last if is_last else self._last_round]

    def played(self, number: int, record: RoundRecord) -> None:
        """Take the engine's `record` of the round `number`, which has just been drawn."""
        if number in self.records:
            self.records[number] = record
        if self._trace_every and number % self._trace_every == 0:
            row = number // self._trace_every - self._first_row
            self._weights[row] = record.weights / record.weights.sum()
            self._values[row] = self._engine.value(record)

    def settled(self, row: int) -> None:
        """Record the round that has just been settled in a `row` of the ledger."""
        self._take_step_if_due()
        if (number := int(self._ledger.numbers[row])) not in self.watched:
            return
        if record := self.records.get(number):
            round_program = self._player.round_program
            variables = [*round_program.contexts, *round_program.actions, *round_program.outcomes]
            values = self._ledger.table.values(row, variables)
            self.moments.append(self._moment(number, record, values))
        if self._trace_every and number % self._trace_every == 0:
            place = number // self._trace_every - self._first_row
            self._totals[place] = self._rule.total_losses()
            self._prices[place] = self._player.dual_values()
            bounds, _ = self._rule.bounds_and_shares_used(np.arange(self._bound.shape[1]))
            self._bound[place] = bounds
        if number not in self._asked_rounds:
            self.forget(number)

    def forget(self, number: int) -> None:
        self.watched.discard(number)
        self.records.pop(number, None)

    @property
    def _engine(self) -> Engine:
        assert isinstance(self._player, Engine)
        return self._player

    def _moment(self, number: int, record: RoundRecord, values: VariableValues) -> Moment:
        form = self._player.form
        before = record.weights
        after = self._engine.weights()
        open_weight = record.open_weight or 1.0
        order = np.argsort(-before[record.coordinates], kind="stable")
        weights = [
            Weight(self._title(j), float(before[j] / open_weight), float(after[j] / open_weight))
            for j in record.coordinates[order[:HEAVIEST]].tolist()
        ]
        observed = {
            v: x for v, x in values.items() if evaluate(form.seen_when.get(v, TRUE), values)
        }
        return Moment(
            number,
            as_row(values, Reads.CONTEXT, form),
            self._moves.lottery(record.strategy),
            self._moves.columns(values),
            as_row(observed, Reads.OUTCOME, form),
            weights,
            record.worst_case,
            *self._worst(),
            self._rule.log_potential,
            self._rule.log_ceiling,
        )

    def _worst(self) -> tuple[str, float, float | None, float]:
        """Return the fields of a `Moment` from `worst` to `highest`."""
        accounts = self._rule.state.accounts
        rounds = self._settled.item()
        if not len(active := np.flatnonzero(accounts["rounds"])):
            return "", 0.0, 0.0, 0.0
        totals = self._rule.total_losses()
        highest = float(totals[active].max()) / rounds
        # Bounds take time to compute, and a coordinate that has lost nothing is far from its bound.
        is_losing = (totals > accounts["shifts"])[active]
        if is_losing.any():
            active = active[is_losing]
        allowed, used = self._rule.bounds_and_shares_used(active)
        k = int(used.argmax())
        bound = None if math.isnan(allowed[k]) else float(allowed[k]) / rounds
        return self._title(int(active[k])), float(totals[active[k]]) / rounds, bound, highest

    def _title(self, coordinate: int) -> str:
        if coordinate not in self._titles:
            layout = self._player.form.layout
            sides = (" too high", " too low")
            self._titles[coordinate] = self._groups.title(layout, coordinate, sides)
        return self._titles[coordinate]

    def _start_trace(self, rounds: int) -> None:
        size = self._player.form.layout.size
        issued = int(self._player.totals["issued"])
        traced = rounds // self._trace_every
        if traced * size > limits.TRACED_NUMBERS:
            least = -(-rounds // max(limits.TRACED_NUMBERS // size, 1))
            raise OmmError(
                f"A trace of {traced:,} rounds and {size:,} coordinates is more "
                f"than the limit of {limits.TRACED_NUMBERS:,} weights.\n"
                f"Keep every Nth round, as with `trace={least}`."
            )
        self._first_row = issued // self._trace_every + 1
        rows = (issued + rounds) // self._trace_every - self._first_row + 1
        self._weights, self._totals, self._bound = np.full((3, rows, size), np.nan)
        self._prices = np.full((rows, size if self._player.prices is not None else 0), np.nan)
        self._values = np.zeros(rows)

    def _frames(self) -> Frames:
        import pandas as pd

        layout = self._player.form.layout
        rows = int(self._player.totals["issued"]) // self._trace_every - self._first_row + 1
        rounds = pd.Index((self._first_row + np.arange(rows)) * self._trace_every, name="round")
        names = [self._groups.title(layout, j) for j in range(layout.size)]
        tables = (self._weights, self._totals, self._bound)
        weights, totals, bound = (pd.DataFrame(t[:rows], rounds, names, copy=False) for t in tables)
        value = pd.Series(self._values[:rows], rounds, name="value")
        has_prices = self._prices.size
        prices = pd.DataFrame(self._prices[:rows], rounds, names) if has_prices else None
        return Frames(weights, totals, bound, value, prices)

    # The accounts at even steps

    def mark(self, events: np.ndarray, numbers: np.ndarray) -> None:
        """Add to some events the steps that stop the loop where the recorder needs it.

        `numbers` has each event's round.
        """
        steps = events["steps"]
        if self.watched:
            is_watched = np.isin(numbers, list(self.watched))
            steps[is_watched] |= SHOW_SETTLED
            steps[is_watched & ((steps & COMMIT) > 0)] |= SHOW_DRAWN
        if not self._steps:
            return
        settling = np.flatnonzero(steps & SETTLE)
        # Thinning before the events spares taking steps that would then be dropped.
        settled = self._settled.item() + len(settling)
        while settled - self._steps[0].settled >= (self._most_steps + 1) * self._step_spacing:
            self._thin_steps()
        first = max(self._steps[-1].settled + self._step_spacing - self._settled.item(), 1)
        steps[settling[first - 1 :: self._step_spacing]] |= SHOW_SETTLED

    def _take_step_if_due(self) -> None:
        if self._steps and self._settled.item() >= self._steps[-1].settled + self._step_spacing:
            self._take_step()
            if len(self._steps) > self._most_steps + 1:
                self._thin_steps()

    def _take_step(self) -> None:
        accounts = self._rule.state.accounts
        totals = self._rule.total_losses() - accounts["shifts"]
        self._steps.append(Step(self._settled.item(), totals, accounts["rounds"].copy()))

    def _thin_steps(self) -> None:
        self._steps = self._steps[::2]
        self._step_spacing *= 2

    # The sample

    def count(self, rows: np.ndarray) -> None:
        """Offer the settled rounds in some rows of the ledger to the sample."""
        self._sample.add(self._ledger.table, rows)
