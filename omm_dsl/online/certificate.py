"""The certificate: what each coordinate averaged, what it was promised, and whether that held."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from omm_dsl.base.display import Displayed


def title(name: str, index: dict[str, Any]) -> str:
    """A coordinate's name with its index values, such as `calibrated[winter, 0.3]`."""
    values = (str(v).lower() if isinstance(v, bool) else str(v) for v in index.values())
    return f"{name}[{', '.join(values)}]" if index else name


@dataclass(frozen=True)
class Track:
    """An average over one coordinate's own rounds."""

    name: str
    index: dict[str, Any]
    rounds: int
    mean: float

    @property
    def title(self) -> str:
        return title(self.name, self.index)


@dataclass(frozen=True)
class Entry(Track):
    """The promise is `mean <= bound`, `mean >= bound`, or for `==`, `abs(mean) <= bound`.

    `used` is the share of the bound's allowance that is spent: above 1 the bound is broken.
    A `vacuous` bound is one that no play could have broken.
    """

    bound: float
    holds: bool
    relation: str
    used: float
    vacuous: bool


@dataclass(frozen=True)
class Window:
    """The stretch of rounds in which a statement did worst, as a sum beyond its tolerance."""

    name: str
    index: dict[str, Any]
    first: int
    last: int
    excess: float
    bound: float | None
    holds: bool

    @property
    def title(self) -> str:
        return title(self.name, self.index)


@dataclass(frozen=True, eq=False, repr=False)
class Certificate(Displayed):
    """`holds` says that every bound was kept; `guaranteed`, that the theory's premises were.

    `notes` says in words what voids or qualifies the guarantee.
    """

    rounds: int
    rule: str
    backend: str
    delta: float
    guaranteed: bool
    holds: bool
    tracks: list[Track]
    _results: Callable[[], list[Entry]]
    windows: list[Window] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unmet_rounds: int = 0
    passed_over: dict[str, int] = field(default_factory=dict)
    log_potential: float | None = None

    @cached_property
    def results(self) -> list[Entry]:
        """One entry for each coordinate that had rounds, worst first."""
        return self._results()

    def to_dict(self) -> dict[str, Any]:
        """Plain data for strict JSON. A mean that is not finite is None."""
        fields = {k: v for k, v in vars(self).items() if not k.startswith("_")}
        tables: dict[str, list[Any]] = {
            "results": self.results,
            "tracks": self.tracks,
            "windows": self.windows,
        }
        return fields | {
            name: [_finite(asdict(row)) for row in rows] for name, rows in tables.items()
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Certificate) and self.to_dict() == other.to_dict()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "results": self.results, "_results": None}

    def __str__(self) -> str:
        from omm_dsl.online.summary import summarise

        return summarise(self)


def _finite(row: dict[str, Any]) -> dict[str, Any]:
    return {k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in row.items()}
