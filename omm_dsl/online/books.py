"""Everything that a learner has learnt and counted, and the certificate drawn from it."""

from __future__ import annotations

import math
from functools import cached_property, partial

import numpy as np

from omm_dsl.base.display import counted
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.backends.chain import Choice
from omm_dsl.engine.engine import Engine
from omm_dsl.engine.groups import SeenGroups
from omm_dsl.engine.inputs import Known
from omm_dsl.online import bounds
from omm_dsl.online.certificate import Certificate, Window
from omm_dsl.online.options import Settings
from omm_dsl.online.standing import Standing, tracks
from omm_dsl.online.tally import Tally

SMOOTHNESS_BINS = 1024


class Books:
    def __init__(self, form: Form, settings: Settings, backend: Choice) -> None:
        self.form, self.settings = form, settings
        self.engine = Engine(form, settings, backend)
        self.roster = SeenGroups(form.checked)
        self.tally = Tally(form.track_layout)
        self.histogram = np.zeros(SMOOTHNESS_BINS if form.outcomes.is_smooth else 0)
        self.totals = self.engine.state.totals[0]
        self.late = 0

    def count(self, values: Known, rows: int) -> None:
        """Take settled rounds into the averages that do not steer."""
        self.tally.add(values, rows)
        if len(self.histogram) and rows and (y := self.form.outcomes.scalar):
            place = (values[y] - float(y.low)) / float(y.high - y.low) * SMOOTHNESS_BINS
            np.add.at(self.histogram, np.minimum(place, SMOOTHNESS_BINS - 1).astype(int), 1.0)

    @cached_property
    def _lines(self) -> np.ndarray:
        return self.form.layout.line_numbers()

    @property
    def log_potential(self) -> float:
        size = 1 if self.settings.rule == "anytime" else self.form.layout.size
        return math.log(self.totals["potential"] / size) + float(self.totals["log_scale"])

    @property
    def log_ceiling(self) -> float:
        prefers, settled = self.form.preference >= 0, self.totals["settled"]
        return bounds.log_ceiling(self.settings.delta, settled, prefers) + self.totals["slippage"]

    def standing(self) -> Standing:
        accounts, losses = self.engine.state.accounts, self.engine.losses
        j = np.flatnonzero(accounts["rounds"])
        lines = self._lines[j]
        if self.settings.rule == "anytime":
            squares = accounts["squares"][j] + accounts["pending"][j] ** 2
            price = self.log_ceiling - np.log(losses.line_prior[lines])
            base = accounts["shifts"][j]
            slack = bounds.anytime_slack(price, squares, losses.line_reach[lines])
        else:
            base = np.full(len(j), self.totals["shifts"])
            slack = np.full(
                len(j), bounds.fixed_slack(self.form, self.settings) + self.totals["slippage"]
            )
        return Standing(
            self.form, j, lines, accounts["rounds"][j], accounts["total"][j], base, slack
        )

    def _windows(self) -> list[Window]:
        accounts, losses = self.engine.state.accounts, self.engine.losses
        windows, start = [], 0
        for objective, size in self.form.layout.sizes.items():
            j = start + np.flatnonzero(accounts["worst_sum"][start : start + size])
            start += size
            if not len(j):
                continue
            excess, lines = accounts["worst_sum"][j], self._lines[j]
            price = self.log_ceiling + np.log(
                (accounts["moves"][j] + 1) ** 2 / losses.line_prior[lines]
            )
            limit = bounds.anytime_slack(
                price, accounts["worst_squares"][j], losses.line_reach[lines]
            )
            is_bounded = self.settings.rule == "anytime"
            k = int(np.argmax(excess / limit if is_bounded else excess))
            windows.append(
                Window(
                    objective.name,
                    self.roster.named(self.form.layout.locate(int(j[k]))[1]),
                    int(accounts["worst_start"][j[k]]),
                    int(accounts["worst_end"][j[k]]),
                    float(excess[k]),
                    float(limit[k]) if is_bounded else None,
                    bool(not is_bounded or excess[k] <= limit[k]),
                )
            )
        return windows

    def _broken_premises(self) -> list[str]:
        notes, settings, settled = [], self.settings, int(self.totals["settled"])
        if self.late:
            notes.append(
                f"{counted(self.late, 'action')} came before earlier outcomes were known, so "
                "nothing is guaranteed. Declare how many can wait with `batch=` or `--batch`."
            )
        if unmet := int(self.totals["unmet"]):
            notes.append(
                f"In {counted(unmet, 'round')} no strategy could meet the requirements. "
                "`omm check` shows why."
            )
        if settings.rule == "fixed" and settled > (settings.horizon or 0):
            notes.append(
                f"The rule 'fixed' was set for {counted(settings.horizon or 0, 'round')} only."
            )
        y = self.form.outcomes.scalar
        if y and y.peak and (bins := bounds.crowded_interval(self.histogram, float(y.peak))):
            low, high = (float(y.low + (y.high - y.low) * k / SMOOTHNESS_BINS) for k in bins)
            share = self.histogram[bins[0] : bins[1]].sum() / settled
            notes.append(
                f"The data contradict `smooth`: {share:.1%} of '{y.name}' lies between {low:.4g} "
                f"and {high:.4g}. Raise its peak, or add a little noise to break ties."
            )
        return notes

    def certificate(self, waiting: int = 0) -> Certificate:
        standing, windows, notes = self.standing(), self._windows(), self._broken_premises()
        guaranteed, passed_over = not notes, dict(self.engine.chain.passed_over)
        if self.settings.rule == "anytime" and self.totals["log_scale"] > 1:
            notes.append(
                "The potential grew past 1e100 and was rescaled: the bounds are not being kept."
            )
        notes += [
            f"The backend '{name}' was passed over in {counted(count, 'round')}."
            for name, count in passed_over.items()
        ]
        if waiting:
            notes.append(f"Waiting for the outcome: {counted(waiting, 'action')}.")
        return Certificate(
            int(self.totals["settled"]),
            self.settings.rule,
            self.engine.chain.first.name,
            self.settings.delta,
            guaranteed,
            standing.holds and all(window.holds for window in windows),
            tracks(self.tally, self.roster),
            partial(standing.entries, self.roster),
            windows,
            notes,
            int(self.totals["unmet"]),
            passed_over,
            self.log_potential,
        )
