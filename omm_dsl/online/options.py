"""A learner's settings, checked once."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Integral, Real

from omm_dsl.errors import OmmError

RULES = ("anytime", "fixed")


def whole_number(name: str, value: object, least: int, most: float = 2**53) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) < most:
        raise OmmError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
    return int(value)


@dataclass(frozen=True)
class Settings:
    rule: str = "anytime"
    seed: int = 0
    delta: float = 0.05
    horizon: int | None = None
    batch: int = 1

    def __post_init__(self) -> None:
        if self.rule not in RULES:
            raise OmmError(f"There is no rule {self.rule!r}. Use 'anytime' or 'fixed'.")
        if not isinstance(self.delta, Real) or not 1e-100 <= self.delta < 1:
            raise OmmError(f"`delta` is a probability between 0 and 1, not {self.delta!r}.")
        if self.rule == "fixed" and self.horizon is None:
            raise OmmError("The rule 'fixed' needs the number of rounds. Pass `horizon=`.")
        checked = {
            "delta": float(self.delta),
            "seed": whole_number("seed", self.seed, 0, math.inf),
            "batch": whole_number("batch", self.batch, 1),
            "horizon": self.horizon
            if self.horizon is None
            else whole_number("horizon", self.horizon, 1),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
