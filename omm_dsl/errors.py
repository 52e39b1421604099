"""Every error that omm-dsl raises on purpose, and how a mistake in a spec is shown."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

EXCERPT_WIDTH = 110


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of one line of source. Lines and columns count from 1; `end` is exclusive."""

    file: str
    line: int
    column: int
    end: int
    text: str

    def excerpt(self) -> str:
        """Return the line, cut to fit a terminal, and below it carets that mark the span."""
        span_start = self.column - 1
        text = self.text.replace("\t", " ").rstrip()

        # Skip the indentation, and in a long line all but half a width before the span.
        skipped = len(text) - len(text.lstrip())
        if len(text) - skipped > EXCERPT_WIDTH:
            skipped = max(skipped, span_start - EXCERPT_WIDTH // 2)
        skipped = min(skipped, span_start)
        window = text[skipped : skipped + EXCERPT_WIDTH]
        shown = "".join(character if character.isprintable() else " " for character in window)
        before = "…" if text[:skipped].strip() else ""
        after = "…" if len(text) > skipped + EXCERPT_WIDTH else ""

        first_caret = span_start - skipped
        carets_end = min(self.end - 1 - skipped, len(shown))
        carets = "^" * max(1, carets_end - first_caret)
        indent = " " * (len(before) + first_caret)
        return f"  {before}{shown}{after}\n  {indent}{carets}"


@dataclass(frozen=True, slots=True)
class Diagnostic:
    """An error or a warning about a spec: its `cause`, the `span` where it is, and a `fix`."""

    cause: str
    span: Span | None = None
    fix: str = ""

    def or_at(self, span: Span | None) -> Diagnostic:
        """Return this diagnostic, placed at `span` if it has no span yet."""
        return Diagnostic(self.cause, self.span or span, self.fix)

    def __str__(self) -> str:
        lines = [self.cause]
        if span := self.span:
            lines = [f"{span.file}:{span.line}:{span.column}: {self.cause}", span.excerpt()]
        if self.fix:
            lines.append(self.fix)
        return "\n".join(lines)


class OmmError(Exception):
    """The base of every error that omm-dsl raises."""


class SpecError(OmmError):
    """A spec that cannot be compiled. `diagnostics` holds each mistake that was found."""

    def __init__(self, cause: str, span: Span | None = None, fix: str = "") -> None:
        super().__init__(cause, span, fix)
        self.diagnostics = [Diagnostic(cause, span, fix)]

    @classmethod
    def of(cls, diagnostics: Iterable[Diagnostic]) -> SpecError:
        """Return one error that holds several diagnostics, without duplicates."""
        first, *rest = dict.fromkeys(diagnostics)
        error = cls(first.cause, first.span, first.fix)
        error.diagnostics += rest
        return error

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


class DataError(OmmError):
    """Rows, a file or a value that do not fit the spec."""


class EmptySet(Exception):
    """A `where` leaves nothing to choose in some context. The argument is "action" or "outcome".

    It is internal, and no `OmmError`. The engine and the prover catch it.
    """


class SolverError(OmmError):
    """No backend could solve a round."""


class StateError(OmmError):
    """Saved state that is damaged, in use, or belongs to another spec."""


class CacheWarning(UserWarning):
    """The compiled kernel cannot be kept on disk."""


class DataWarning(UserWarning):
    """Data that can be played, but are probably not what was meant."""


def nearest(word: str, known: Iterable[str]) -> str | None:
    """Return the known name of which `word` is most likely a misspelling, or None."""
    by_folded = {name.casefold(): name for name in known}
    matches = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return by_folded[matches[0]] if matches else None
