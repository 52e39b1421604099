"""The library's errors and warnings, reworded for the page.

Their advice often names a flag, a command or a keyword argument. The page has none of those, so
such advice is replaced or cut.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from omm_dsl.errors import Diagnostic, OmmError, SpecError

MOST_MESSAGES = 10
# A flag, a command or a keyword argument, none of which the page has.
_NOT_ON_THE_PAGE = re.compile(r"(?<![^\s(`])--[a-z]|`omm\b|\bomm [a-z]+`|`[a-z_]+=|\bin Python\b")
_SENTENCE_END = re.compile(r"(?<=[.?])\s+(?=[A-Z`])")
_CLAUSE_START = re.compile(r"(?=, (?:or|and|unless) |; )")
# For a few of those, the page has something else to offer.
_REPLACED_WORDS = {"`omm check`": "The check under the editor"}
_ADVICE_FOR_FLAG = {"--date-format": "Write every date like 2020-12-31."}


class Message(NamedTuple):
    """A `cause` and some `advice`. `excerpt` is a spec's line, split before and after the fault."""

    cause: str
    advice: str = ""
    excerpt: tuple[str, str, str] | None = None


class Refusal(Exception):
    """A job's failure, with the messages to show in place of its answer."""

    def __init__(self, *messages: Message) -> None:
        super().__init__(*messages)
        self.messages = messages


def messages_of_error(error: OmmError) -> list[Message]:
    """Return an error's messages. The cause may quote the user's data, so it is not reworded."""
    if isinstance(error, SpecError):
        return [message_of_diagnostic(each) for each in error.diagnostics[:MOST_MESSAGES]]
    cause, _, advice = str(error).partition("\n")
    return [Message(cause, for_page(advice))]


def message_of_diagnostic(diagnostic: Diagnostic) -> Message:
    """Return the message for an error or a warning about the spec, with an excerpt of its line."""
    advice = for_page(diagnostic.fix)
    span = diagnostic.span
    if not span:
        return Message(diagnostic.cause, advice)
    start = span.column - 1
    end = max(span.end - 1, start)
    excerpt = (span.text[:start].lstrip(), span.text[start:end] or " ", span.text[end:])
    return Message(f"Line {span.line}: {diagnostic.cause}", advice, excerpt)


def for_page(text: str) -> str:
    """Return the text without any advice that cannot be followed on the page."""
    for words, replacement in _REPLACED_WORDS.items():
        text = text.replace(words, replacement)
    if not _NOT_ON_THE_PAGE.search(text):
        return text
    sentences = [_usable_part(sentence) for sentence in _SENTENCE_END.split(text)]
    sentences += [advice for flag, advice in _ADVICE_FOR_FLAG.items() if flag in text]
    return " ".join(filter(None, sentences))


def _usable_part(sentence: str) -> str:
    """Return a sentence up to its first clause that names something that the page lacks."""
    kept = ""
    for clause in _CLAUSE_START.split(sentence):
        if _NOT_ON_THE_PAGE.search(clause):
            return f"{kept}." if kept else ""
        kept += clause
    return kept
