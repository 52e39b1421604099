"""Finds the user's Python code that is calling the builder, for messages to point at."""

from __future__ import annotations

import inspect
import linecache
from itertools import islice
from types import FrameType

from omm_dsl.errors import Span
from omm_dsl.language.scanner import code_end

# A mistake in using one of these with a spec is still in the user's own line.
_LIBRARIES = ("omm_dsl", "numpy", "pandas", "cvxpy")


def caller() -> Span | None:
    """The operation under way in the nearest frame outside this package, if it has source."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame = frame.f_back
    return _span(frame) if frame else None


def _span(frame: FrameType) -> Span | None:
    code = frame.f_code
    # There is one position for every two bytes of code.
    line, last_line, start, end = next(islice(code.co_positions(), frame.f_lasti // 2, None))
    line = line or frame.f_lineno
    text = linecache.getline(code.co_filename, line, frame.f_globals).rstrip()
    if not text:
        return None
    column = len(text) - len(text.lstrip()) + 1 if start is None else _column(text, start)
    end = code_end(text) if end is None or last_line != line else _column(text, end)
    return Span(code.co_filename, line, column, end, text)


def _column(text: str, offset: int) -> int:
    """Python counts bytes, and a span counts characters."""
    return len(text.encode()[:offset].decode(errors="ignore")) + 1
