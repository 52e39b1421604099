"""The statistics of settled rounds that the learner does not act on, such as the tracks.

No round needs them, so they are brought up to date in bulk, from the ledger.
"""

from __future__ import annotations

import numpy as np

from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.engine.player import Player
from omm_dsl.kernel.arrays import NOT_COUNTED
from omm_dsl.online import arrivals
from omm_dsl.online.arrivals import Arrivals
from omm_dsl.online.dates import Dates
from omm_dsl.online.ledger import Ledger, as_slice
from omm_dsl.online.recorder import Recorder
from omm_dsl.online.smoothness import Smoothness
from omm_dsl.online.tally import InfiniteEmits, Sides, Tally, track_summands
from omm_dsl.tables.columns import Kind

# Rounds are counted in blocks, whose working arrays hold about this many numbers.
NUMBERS_IN_A_BLOCK = 2_000_000


class Tallies:
    """All of a session's statistics for its certificate, apart from the rule's accounts."""

    def __init__(self, player: Player, ledger: Ledger) -> None:
        form = player.form
        self._player = player
        self._ledger = ledger
        # The sums of the tracks, and of the requirements' two sides.
        self.tracks = Tally(track_summands(form.track_layout, player.loose))
        self.sides = Sides(form, player.loose)
        self.infinite_emits = InfiniteEmits(form)
        # The counts that test two premises of the guarantee.
        self.smoothness = Smoothness(form)
        self.arrivals = Arrivals(form, player.inputs, player.chooses)
        self.dates = Dates()
        self._date = next((v for v in form.declared(Reads.CONTEXT) if v.kind is Kind.DATE), None)
        # The number of outcomes that have been counted here.
        self.counted = 0
        # The number of rounds that a wrapper played only to learn, with other actions than it had
        # served.
        self.unserved = 0
        is_idle = self.tracks.is_idle and self.sides.is_idle and not len(self.smoothness.counts)
        self._reads_values = bool(form.emits) or not is_idle

    def catch_up(self, first_round: int, recorder: Recorder | None) -> None:
        """Count the newly settled rounds. Those before the `first_round` count only for tracks."""
        outcomes = int(self._player.totals["outcomes"])
        counts_anything = self._reads_values or self._date or self.arrivals.counts
        if counts_anything and self.counted < outcomes:
            self._count_settled(self._ledger.settled_after(self.counted), first_round, recorder)
        self.counted = outcomes

    def _count_settled(self, rows: np.ndarray, first_round: int, recorder: Recorder | None) -> None:
        ledger = self._ledger
        certified = rows[ledger.numbers[rows] >= first_round]
        self.arrivals.add(arrivals.SETTLED_ROW, ledger.table.cells, certified)
        if self._date and len(certified):
            settled = int(self._player.totals["settled"])
            places = np.arange(settled - len(certified), settled) + 1
            dates = ledger.table.get(as_slice(certified), self._date)
            self.dates.add(places, ledger.numbers[certified], dates)
        if self._reads_values:
            block = max(NUMBERS_IN_A_BLOCK // (self.tracks.width + self.sides.width), 16)
            for start in range(0, len(rows), block):
                self._count_block(rows[start : start + block], first_round, recorder)

    def note_lost_action(self, row: int) -> None:
        """Count the action of a play that was abandoned."""
        self.arrivals.add(arrivals.LOST_ROW, self._ledger.table.cells, np.array([row]))

    def count_known_sides(self, row: int) -> None:
        """Add an abandoned play to the sides of the requirements that read no outcome."""
        self._add_known_sides(self.sides.sums, np.array([row]))

    def sides_with_waiting(self) -> np.ndarray:
        """Return the sums of the `sides`. Those that read no outcome include the waiting plays."""
        sums = self.sides.sums.copy()
        self._add_known_sides(sums, self._ledger.waiting())
        return sums

    def _add_known_sides(self, sums: np.ndarray, rows: np.ndarray) -> None:
        if not self.sides.has_known:
            return
        plays = self._ledger.plays[rows]
        rows = rows[(plays["at_issue"] != NOT_COUNTED) & (plays["is_carried"] == 0)]
        self.sides.add_known(sums, self._ledger.table.lazy_values(rows), len(rows))

    def _count_block(self, rows: np.ndarray, first_round: int, recorder: Recorder | None) -> None:
        table = self._ledger.table
        values = table.lazy_values(as_slice(rows))
        self.tracks.add(values, len(rows))
        certified = rows[self._ledger.numbers[rows] >= first_round]
        if not len(certified):
            return
        if len(certified) < len(rows):
            values = table.lazy_values(as_slice(certified))
        if not self.sides.is_idle:
            self.sides.add(values, len(certified), table.cells[as_slice(certified)])
        self.smoothness.add(values)
        self.infinite_emits.add(values, len(certified))
        if recorder:
            recorder.count(certified)
