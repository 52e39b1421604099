"""The rule `fixed`: the exponential weights of Lee, Noarov, Pai and Roth, for a known horizon.

A coordinate's weight is `exp(eta * total loss)`. The update is in `kernel/exponential.py`, and the
bound is Theorem 3 of docs/theory.md.
"""

from __future__ import annotations

import math

import numpy as np

from omm_dsl.base.options import Options
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.rules.rule import Caveats, Saved, TotalBound, WeightRule, restore_array
from omm_dsl.errors import OmmError
from omm_dsl.kernel import exponential
from omm_dsl.kernel.arrays import LearnerState


class Fixed(WeightRule):
    """Exponential weights, with a learning rate that is tuned to a known horizon."""

    name = "fixed"
    plans_ahead = True

    def __init__(self, form: Form, options: Options) -> None:
        super().__init__(form, options)
        if options.horizon is None:
            raise OmmError("The rule 'fixed' needs the number of rounds. Pass `horizon=`.")
        self._horizon = options.horizon
        self._batch_size = options.batch_size or 1
        self._tune(form.magnitude)

    def _tune(self, magnitude: float) -> None:
        """Set the learning rate and the slack, for losses whose size is at most `magnitude`."""
        form = self.form
        self._magnitude = magnitude
        # Batches of D rounds put D * T in the place of the horizon T: Corollary 4.
        rounds = self._batch_size * self._horizon
        log_size = math.log(form.layout.size or 1)
        self.learning_rate = math.sqrt(log_size / (4 * rounds)) / magnitude
        slack = 4 * math.sqrt(rounds * log_size)
        # The proof of Theorem 3 needs only 2.25 of that 4.
        self._unused_slack = magnitude * 1.75 * math.sqrt(rounds * log_size)
        if form.is_randomised or form.smooth:
            # Azuma's inequality covers the gap between the losses and their expectations.
            slack += math.sqrt(2 * rounds * math.log(1 / self.options.delta))
        self._slack = magnitude * slack

    def start(self, state: LearnerState) -> None:
        super().start(state)
        size = len(self.line_of)
        self._arrays = exponential.Exponential(
            self.learning_rate,
            self._batch_size,
            np.zeros(1, exponential.BATCH),
            np.zeros(size, exponential.UNLEARNT),
            np.zeros(size, np.int64),
        )
        self.link(self._arrays, learn=exponential.learn, on_wait=exponential.mark_if_late)
        self._batch = self._arrays.batch[0]
        state.weights[:] = 1.0
        self.totals.potential = size
        self.totals.peak = size

    @property
    def log_potential(self) -> float:
        """The logarithm of the mean weight, which starts at 0."""
        return math.log(self.totals.potential / len(self.line_of)) + float(self.totals.log_scale)

    def total_bound(self, coordinates: np.ndarray) -> TotalBound:
        ones = np.ones(len(coordinates))
        shifts = self._batch["shifts"]
        # Corollary 4 covers whole batches. Each play settled since the last can add up to 2 C.
        in_open_batch = self.totals.settled - self._batch["before"]
        for_open_batch = max(2 * self._magnitude * in_open_batch - self._unused_slack, 0.0)
        slack = self._slack + for_open_batch + self.totals.slippage
        return TotalBound(ones * shifts, ones * slack)

    @property
    def squares_cover_every_round(self) -> bool:
        return self._batch_size == 1

    def planned_slack(self, rounds: int) -> np.ndarray:
        return np.full(len(self.form.layout.lines), self._slack)

    def caveats(self) -> Caveats:
        is_past_horizon = self.totals.settled > self._horizon
        return Caveats(
            late_plays=int(self.totals.late),
            passed_horizon=self._horizon if is_past_horizon else None,
        )

    def capture(self, plays: np.ndarray) -> Saved:
        batch = self._batch
        fields = {
            "values": batch["shifts"].item(),
            "closed": batch["closed"].item(),
            "before": batch["before"].item(),
            "magnitude": self._magnitude,
        }
        # The losses of the open batch have not moved the weights yet.
        return Saved(
            fields,
            by_coordinate={"unlearnt": self._arrays.unlearnt["loss"]},
            arrays={"coordinates": self._arrays.members[: batch.members]},
        )

    def restore(self, saved: Saved, plays: np.ndarray) -> None:
        # The weights so far were made with the saved magnitude, so a tighter one may not be used.
        if not 0 < saved.fields["magnitude"] < math.inf:
            raise ValueError("its magnitude is impossible")
        self._tune(float(saved.fields["magnitude"]))
        self._arrays = self._arrays._replace(rate=self.learning_rate)
        self.packed.refill(self._arrays)
        arrays = self._arrays
        members = saved.arrays["coordinates"]
        restore_array(arrays.batch["shifts"], np.array([saved.fields["values"]]), "batches")
        for name in ("closed", "before"):
            restore_array(arrays.batch[name], np.array([saved.fields[name]]), "batches", least=0)
        restore_array(arrays.unlearnt["loss"], saved.by_coordinate["unlearnt"], "batches")
        if len(np.unique(members)) < len(members):
            raise ValueError("its open batch lists a coordinate twice")
        arrays.members[: len(members)] = members
        arrays.unlearnt["is_member"][members] = True
        self._batch.members = len(members)
        if self._batch.closed and not self.totals.waiting:
            exponential.end_batch(arrays, self.state)
