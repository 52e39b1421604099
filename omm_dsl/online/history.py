"""What a run has seen beyond its certificate."""

from __future__ import annotations

from dataclasses import dataclass, field

from omm_dsl.online.emits import Spread
from omm_dsl.online.moments import Moment
from omm_dsl.online.timeline import Step
from omm_dsl.online.trace import Frames


@dataclass(frozen=True)
class History:
    """`origin` says in words where the data came from."""

    origin: str = ""
    moments: list[Moment] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    spreads: list[Spread] = field(default_factory=list)
    trace: Frames | None = None
