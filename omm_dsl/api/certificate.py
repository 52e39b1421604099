"""The certificate: what each coordinate averaged, what it was promised, and whether that held."""

from __future__ import annotations

import math
from dataclasses import fields
from typing import Any

from omm_dsl.base.display import Displayed
from omm_dsl.online.facts import VERDICTS, Entry, Facts
from omm_dsl.present import summary, wording
from omm_dsl.state.migrations.pickles import certificate_fields


class Text(Displayed, str):
    """A string that a prompt or a notebook shows as it would be printed, without quotes.

    `Certificate.details` returns one, so users' pickles may name this class.
    """

    __str__ = str.__str__


class Certificate(Facts, Displayed):
    """The record of what each coordinate averaged, and of whether it kept its bound.

    Printed, it is a summary of at most 20 lines.

    Attributes
    ----------
    holds
        Whether every bound was kept. None under a rule that has no bounds.
    guaranteed
        Whether the theory's premises were met.
    rounds
        The number of rounds that have their outcomes.
    objective
        The mean of what a `minimize` or `maximize` names, over those rounds. Otherwise None.
    results
        An `Entry` for each coordinate that counted in some round, nearest its bound first. The two
        coordinates of an `==` share one.
    tracks
        A `Track` for each average of a `track` statement, or an `Entry` if it compares means.
    windows
        Each statement's worst `Window`.
    rule, backend, delta
        The settings.
    waiting, lost, ignored
        How many plays wait, how many were abandoned, and how many outcomes came too late.
    first_round
        The round from which it counts: 1, unless the learner has adopted another spec.
    alarm
        For an audit or a monitor, the round whose outcome showed the spec to be broken, or None.
    unmet_rounds
        The number of rounds in which no strategy could meet the requirements.
    passed_over
        For each backend that failed, the number of rounds in which it did.
    log_potential
        The logarithm of the weights' potential.
    """

    def __init__(self, facts: Facts) -> None:
        vars(self).update(vars(facts))

    @property
    def verdict(self) -> str | None:
        """The worst verdict on any requirement: "met", "unclear" or "missed". None for losses.

        It is taken over the results `by_group`. A requirement that has had no round is "unclear".
        """
        best_to_worst = list[str](VERDICTS)
        return max(wording.verdicts(self, "require"), key=best_to_worst.index, default=None)

    @property
    def notes(self) -> list[str]:
        """Sentences on whatever voids the guarantee or qualifies it."""
        return wording.all_notes(self)

    def details(self) -> str:
        """Return what `--details` prints: each statement in every group, the tracks and notes."""
        return Text(summary.details(self))

    def to_dict(self) -> dict[str, Any]:
        """Return plain data for strict JSON. A mean that is not finite becomes None."""
        rows = {
            name: list(map(_public_fields, getattr(self, name)))
            for name in ("results", "tracks", "windows")
        }
        return _public_fields(self) | {"verdict": self.verdict, "notes": self.notes} | rows

    def to_frame(self) -> Any:
        """Return the `results` as a pandas frame, indexed by title, with a column per field."""
        import pandas as pd

        names = [field.name for field in fields(Entry) if field.repr]
        rows = [[getattr(entry, name) for name in names] for entry in self.results]
        titles = pd.Index([entry.title for entry in self.results], name="title")
        numbers = [field.name for field in fields(Entry) if field.type == "float | None"]
        return pd.DataFrame(rows, titles, names).astype(dict.fromkeys(numbers, float))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Certificate) and self.to_dict() == other.to_dict()

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        vars(self).update(certificate_fields(pickled))

    def __str__(self) -> str:
        return summary.summary(self)


def _public_fields(record: Any) -> dict[str, Any]:
    """Return the fields that a dataclass shows in its repr, as values that JSON can hold."""
    values = {field.name: getattr(record, field.name) for field in fields(record) if field.repr}
    for name, value in values.items():
        if isinstance(value, dict):
            values[name] = dict(value)
        elif isinstance(value, float) and not math.isfinite(value):
            values[name] = None
    return values
