"""Count the compiler's work, so that no spec can keep it busy for long.

A step is about the cost of building one expression. Work is counted in steps and not in seconds,
so that a spec is accepted or refused alike on every machine. A *stage* is checking or lowering,
and each may spend `limits.WORK` steps.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from omm_dsl.base import limits
from omm_dsl.errors import Span, SpecError

Item = TypeVar("Item")
# A loop's total cost is extrapolated only once it has used this many steps.
_STEPS_BEFORE_EXTRAPOLATING = 20_000


@dataclass(slots=True)
class _Meter:
    """A counter of the compiler's steps of work."""

    steps: int = 0


_meter: ContextVar[_Meter | None] = ContextVar("meter", default=None)


class TooMuchWork(SpecError):
    """The error for a spec that needs more steps than the compiler allows.

    It ends a stage at once, since every later statement would fail in the same way.
    """


def _too_much_work(span: Span | None) -> TooMuchWork:
    return TooMuchWork(
        f"compiling this takes more than {limits.WORK:,} steps, which is the limit",
        span,
        "Use smaller sets, or compute part of it in the data.",
    )


@contextmanager
def metered() -> Iterator[None]:
    """Count the steps of one stage, from 0. Outside this context, nothing is counted."""
    token = _meter.set(_Meter())
    try:
        yield
    finally:
        _meter.reset(token)


def spend(steps: int, span: Span | None) -> None:
    """Count some steps, and raise `TooMuchWork` at `span` if the stage has passed its limit."""
    if meter := _meter.get():
        meter.steps += steps
        if meter.steps > limits.WORK:
            raise _too_much_work(span)


def foresee(steps: float, span: Span | None) -> None:
    """Raise `TooMuchWork` now if this many more steps would pass the limit. Count none of them."""
    if (meter := _meter.get()) and meter.steps + steps > limits.WORK:
        raise _too_much_work(span)


def paced(items: Collection[Item], span: Span | None) -> Iterator[Item]:
    """Yield a loop's items, and raise `TooMuchWork` once its pace shows that it cannot finish."""
    meter = _meter.get() or _Meter()
    start = meter.steps
    for done, item in enumerate(items):
        # The first item may pay for work that later ones reuse, so it does not set the pace.
        if done == 1:
            start = meter.steps
        elif done and meter.steps - start > _STEPS_BEFORE_EXTRAPOLATING:
            steps_per_item = (meter.steps - start) / (done - 1)
            foresee(steps_per_item * (len(items) - done), span)
        yield item


@dataclass(slots=True)
class TermCounter:
    """A counter of the terms to which one expression expands. Each term also costs a step."""

    count: int = 0

    @property
    def is_exhausted(self) -> bool:
        return self.count > limits.TERMS

    def begin(self) -> None:
        """Reset the count, for another expression."""
        self.count = 0

    def spend(self, terms: int, span: Span | None) -> None:
        self.count += terms
        spend(terms, span)
        if self.count > limits.TERMS:
            raise too_many_terms(span)

    def foresee(self, terms: int, span: Span | None) -> None:
        """Raise `SpecError` now if this many more terms would pass the limit."""
        if self.count + terms > limits.TERMS:
            raise too_many_terms(span)


def too_many_terms(span: Span | None) -> SpecError:
    return SpecError(
        f"this expands to more than {limits.TERMS:,} terms, which is the limit",
        span,
        "Use smaller sets, or compute part of it in the data.",
    )
