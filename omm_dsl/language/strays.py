"""What to say about characters that are no part of the language, most of them borrowed habits."""

from __future__ import annotations

import re
import unicodedata

from omm_dsl.errors import Diagnostic
from omm_dsl.language.scanner import Lexeme

_INSTEAD = {
    "**": "Write `^` for a power, as in `(p - y)^2`.",
    "//": "Write `floor(a / b)` to round a quotient down. A comment starts with `#`.",
    "...": "A range has two dots, as in `1..n`.",
    ";": "Put each statement on a line of its own.",
    "\\": "To continue a statement, indent its next line.",
    ".": "There are no attributes or methods. Call a function, as in `month(date)`.",
    "?": "Write `A if CONDITION else B`.",
    "@": "Write the product out, as in `sum(w[i] * x[i] for i in S)`.",
    "²": "Write `^2`.",
    "³": "Write `^3`.",
    "|": "Write `or` between conditions, `abs(x)` for a size, or `where` to filter an index.",
    **{
        habit: f"Write `{ours}`."
        for ours, habits in {
            "and": "&& & ∧",
            "or": "|| ∨",
            "not": "! ~ ¬",
            "==": "===",
            "!=": "<> ≠",
            "<=": "=< ≤",
            ">=": "=> ≥",
            "=": ":= <-",
            "-": "− – —",
            "*": "× ⋅",
            "/": "÷",
            "in": "∈",
            "inf": "∞",
        }.items()
        for habit in habits.split()
    },
}


def explain_stray(stray: Lexeme) -> Diagnostic:
    cause, fix = _cause_and_fix(stray.text)
    return Diagnostic(cause, stray.span, fix)


def shorten(text: str, width: int = 40) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def _cause_and_fix(text: str) -> tuple[str, str]:
    if text in _INSTEAD:
        return f"`{text}` is not part of the language", _INSTEAD[text]
    if text[0] == '"':
        return "this string is never closed", 'End it with `"` on the same line.'
    if text[0] in "'‘’“”„":
        quotes = "single" if text[0] == "'" else "curly"
        example = shorten(text[1:-1]) if len(text) > 1 else "text"
        return f"a string takes straight double quotes, not {quotes} ones", f'Write `"{example}"`.'
    if re.match(r"\.?[0-9]", text):
        return f"`{shorten(text)}` is not a number", _number_fix(shorten(text))
    if text.isprintable():
        return f"`{text}` is not part of the language", "Remove it, or put it in a string."
    name = unicodedata.name(text, "a control character").lower()
    return f"there is an invisible character here, U+{ord(text):04X} ({name})", "Remove it."


def _number_fix(text: str) -> str:
    if re.fullmatch(r"[0-9]+\.", text):
        return f"Write `{text[:-1]}` or `{text}0`."
    if re.fullmatch(r"\.[0-9]+", text):
        return f"Write `0{text}`."
    if re.fullmatch(r"[0-9_.]+_[0-9]+", text):
        return f"Write `{text.replace('_', '')}`."
    if product := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([^\W\deE]\w*)", text):
        return f"Write `{product[1]} * {product[2]}` for a product. No name starts with a digit."
    return "Numbers look like `3`, `0.5` and `1e-3`."
