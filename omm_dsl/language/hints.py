"""Writes the message for a syntax error: its cause, and how to fix it.

The parser describes the error as a `Failure`. Each function that `explain` lists recognises some
common mistakes, and returns a `Diagnostic` or None. The first diagnostic is the one reported.
"""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass, replace

from omm_dsl.errors import Diagnostic, Span, nearest
from omm_dsl.language.scanner import Lexeme, LexemeKind, open_brackets, opens_statement
from omm_dsl.language.words import CLAUSES, CLOSERS, RESERVED, ROLES, STATEMENTS

# The kinds of thing that the parser may expect, as messages name them.
NAME = "a name"
VALUE = "a value"
STRING = "a string"
END = "the end of the statement"

_EXAMPLES = {
    "param": "param r = 20",
    "set": "set P = grid(0, 1, 20)",
    "context": "context age: real",
    "action": "action p: grid(0, 1, 20)",
    "outcome": "outcome y: [0, 1]",
    "observe": "observe count: real",
    "groups": "groups G = {everyone: true, young: age < 40}",
    "let": "let error = p - y",
    "estimate": "estimate chance = mean(y) given G, model",
    "respond": "respond p = mean(y) start model",
    "loss": "loss regret[k in K]: cost[a] - cost[k]",
    "require": "require unbiased: mean(p) == mean(y) within 0.05",
    "prefer": "prefer (p - model)^2",
    "minimize": "minimize mean(cost[a])",
    "maximize": "maximize mean(call and won)",
    "track": "track brier: (p - y)^2",
    "emit": "emit percent = 100 * p",
}
# The fix for a statement that starts with a keyword of another language.
_FOREIGN_STATEMENTS = {
    **dict.fromkeys(["def", "function"], "Write a function as `let f(q) = EXPR`."),
    **dict.fromkeys(["var", "variable"], "Declare it with `context`, `action` or `outcome`."),
    **dict.fromkeys(["minimise", "min", "objective"], "Write `minimize mean(EXPR)`."),
    **dict.fromkeys(["maximise", "max"], "Write `maximize mean(EXPR)`."),
    **dict.fromkeys(["constraint", "subject", "assert"], "Write `require NAME: LEFT <= RIGHT`."),
    "for": "To repeat a statement, give it indices, as in `loss gap[i in S]: EXPR`.",
    "if": "To limit a statement to some rounds, write `when CONDITION` before its colon.",
}
_DECLARATION_ORDER = (
    'The order is `name: DOMAIN`, `optional`, `from "…"` or `= EXPR`, `where`, `seen when`.'
)
# The fix for a clause that is in the wrong place.
_CLAUSE_PLACES = {
    "within": "`within` comes last, and only in a `require` or a `track`.",
    "when": "`when` comes before the colon of a `loss`, `require` or `track`, or after `seen`.",
    "where": "`where` filters an index or narrows a domain. To pick rounds, write `when`.",
    "given": "`given` comes after the `mean` or `quantile` of an `estimate`.",
    "using": "`using trees` ends an `estimate`, after any `from` and `given`.",
    "start": "`start` comes after the expression of a `respond`.",
    "with": "`with room` comes after the `start` of a `respond`.",
    "from": _DECLARATION_ORDER,
    "optional": _DECLARATION_ORDER,
    "seen": _DECLARATION_ORDER,
    "for": "`for` stands directly inside `sum`, `min`, `max`, `any` or `all`, after one value.",
}


@dataclass(frozen=True)
class Failure:
    """A syntax error: where the parser stopped, and what it expected there.

    lexemes: the whole statement or expression.
    position: the index of the wrong lexeme, or `len(lexemes)` if the text ended too soon.
    expected: the keywords and symbols that could have come there, and any of NAME, VALUE, STRING
        and END. It holds "+" if the lexemes before end in a value that could be continued.
    in_statement: False if a lone expression was being parsed.
    """

    lexemes: list[Lexeme]
    position: int
    expected: frozenset[str]
    in_statement: bool

    def text(self, offset: int = 0) -> str:
        """Return the text of the lexeme `offset` places after the wrong one, or "" if none."""
        position = self.position + offset
        return self.lexemes[position].text if 0 <= position < len(self.lexemes) else ""

    @property
    def wrong_lexeme(self) -> Lexeme | None:
        """The lexeme at which the parser stopped, or None if the text ended too soon."""
        return self.lexemes[self.position] if self.position < len(self.lexemes) else None

    @property
    def keyword(self) -> str:
        """The first word of the statement, or "" for a lone expression."""
        return self.lexemes[0].text if self.in_statement else ""

    @property
    def gap(self) -> Span:
        """The place just after the last lexeme that the parser accepted."""
        span = self.lexemes[self.position - 1].span
        return replace(span, column=span.end, end=span.end + 1)

    @property
    def span(self) -> Span:
        return self.wrong_lexeme.span if self.wrong_lexeme else self.gap

    @property
    def bracket(self) -> Lexeme | None:
        """The innermost bracket that is open where the parser stopped."""
        positions = open_brackets(self.lexemes[: self.position])
        return self.lexemes[positions[-1]] if positions else None

    @property
    def starts_line(self) -> bool:
        """Whether the wrong lexeme is the first on a continuation line."""
        return self.position > 0 and self.span.line > self.gap.line

    @property
    def example(self) -> str:
        """A sentence that shows a correct statement of this kind, or a correct value."""
        if self.keyword not in _EXAMPLES:
            return 'Write a value such as `20`, `1 / 3`, `"text"` or `[1, 2]`.'
        return f"For example: `{_EXAMPLES[self.keyword]}`."


def explain(failure: Failure) -> Diagnostic:
    """Return the most specific diagnostic that fits a syntax error."""
    if failure.wrong_lexeme and failure.wrong_lexeme.kind is LexemeKind.STRAY:
        cause, fix = _explain_stray(failure.wrong_lexeme.text)
        return Diagnostic(cause, failure.span, fix)
    for recognise in (
        _bad_first_word,
        _indented_statement,
        _unbalanced_bracket,
        _bad_or_missing_name,
        _habit_from_another_language,
        _misplaced_or_misspelt_keyword,
        _missing_part,
    ):
        if diagnostic := recognise(failure):
            return diagnostic
    return _expected_and_found(failure)


def _bad_first_word(failure: Failure) -> Diagnostic | None:
    if failure.position or not failure.in_statement:
        return None
    word = failure.text()
    if word in _FOREIGN_STATEMENTS:
        fix = _FOREIGN_STATEMENTS[word]
    elif word in CLOSERS.values():
        return None
    elif (
        failure.lexemes[0].kind is not LexemeKind.NAME
        or word in RESERVED + CLAUSES
        or word == "mean"
    ):
        fix = "If this line continues the statement above, indent it."
    elif failure.text(1) == "=":
        fix = f"Write `param {word} = …` for a constant, or `let {word} = …` for an expression."
    elif keyword := nearest(word, STATEMENTS):
        fix = f"Did you mean `{keyword}`?"
    else:
        fix = f"Start it with one of: {', '.join(STATEMENTS)}."
    return Diagnostic(f"a statement cannot start with `{shorten(word)}`", failure.span, fix)


def _indented_statement(failure: Failure) -> Diagnostic | None:
    if (
        failure.starts_line
        and not failure.bracket
        and failure.text() in STATEMENTS
        and END in failure.expected
    ):
        cause = "this line is indented, so it continues the statement above"
        return Diagnostic(cause, failure.span, "Line it up with that statement.")
    return None


def _unbalanced_bracket(failure: Failure) -> Diagnostic | None:
    bracket = failure.bracket
    word = failure.text()
    if bracket is None:
        if word in CLOSERS.values():
            return Diagnostic(f"this `{word}` closes nothing", failure.span, "Remove it.")
        return None
    closer = CLOSERS[bracket.text]
    if word in CLOSERS.values() and word != closer:
        place = f"{bracket.span.line}:{bracket.span.column}"
        cause = f"this `{word}` does not match the `{bracket.text}` at {place}"
        return Diagnostic(cause, failure.span, f"Close the `{bracket.text}` with `{closer}`.")
    unclosed = [failure.lexemes[position] for position in open_brackets(failure.lexemes)]
    statement_ended = not word or (
        failure.starts_line and opens_statement(failure.lexemes[failure.position :])
    )
    if statement_ended or (bracket in unclosed and closer in failure.expected):
        fix = f"Add `{closer}` before `{shorten(word)}`." if word else f"Add the `{closer}`."
        return Diagnostic(f"this `{bracket.text}` is never closed", bracket.span, fix)
    return None


def _bad_or_missing_name(failure: Failure) -> Diagnostic | None:
    if NAME in failure.expected and VALUE not in failure.expected and failure.text() in RESERVED:
        cause = f"`{failure.text()}` is a reserved word, so it cannot be a name"
        column_hint = (
            f' `from "{failure.text()}"` can still read that column.'
            if failure.keyword in ROLES
            else ""
        )
        return Diagnostic(cause, failure.span, f"Choose another name.{column_hint}")
    if failure.keyword in ("loss", "require", "track") and failure.position == 2:
        name = failure.lexemes[1]
        if name.text == "when" or ":" not in (lexeme.text for lexeme in failure.lexemes):
            cause = f"a `{failure.keyword}` needs a name and a colon before its expression"
            return Diagnostic(cause, name.span, failure.example)
    return None


def _habit_from_another_language(failure: Failure) -> Diagnostic | None:
    word = failure.text()
    if word == "=" and ":" in failure.expected and failure.keyword in ROLES:
        return Diagnostic("a domain follows `:`, not `=`", failure.span, failure.example)
    if word == "=" and "==" in failure.expected:
        return Diagnostic("`=` defines a name; it does not compare", failure.span, "Write `==`.")
    if word == "==" and "=" in failure.expected:
        return Diagnostic("`==` compares; it does not define a name", failure.span, "Write `=`.")
    if word == "is" and "==" in failure.expected:
        return Diagnostic(
            "there is no `is`", failure.span, "Write `==`, or `present(x)` for a blank."
        )
    if word == "[" and failure.text(-1) == "]" and "+" in failure.expected:
        return Diagnostic(
            "all indices go in one pair of brackets", failure.span, "Write `x[i, j]`."
        )
    if word == "for" and _in_index(failure):
        fix = "Separate indices with commas: `for i in A, j in B`."
        return Diagnostic("one `for` takes all the indices", failure.span, fix)
    if "else" in failure.expected and _in_index(failure):
        accepted = failure.lexemes[: failure.position]
        span = next(lexeme.span for lexeme in reversed(accepted) if lexeme.text == "if")
        fix = "Write `where`, as in `i in S where i != j`."
        return Diagnostic("an index is not filtered with `if`", span, fix)
    if word == "," and failure.bracket and failure.bracket.text == "(" and "+" in failure.expected:
        fix = "Write `[lo, hi]` for an interval, or `{a, b}` for a set."
        return Diagnostic("parentheses hold one value, not a list", failure.span, fix)
    return None


def _in_index(failure: Failure) -> bool:
    """Whether the innermost open bracket holds `for`, or is a list of indices like `[i in S`."""
    positions = open_brackets(failure.lexemes[: failure.position])
    if not positions:
        return False
    inside = [lexeme.text for lexeme in failure.lexemes[positions[-1] : failure.position]]
    return "for" in inside or (inside[0] == "[" and inside[2:3] == ["in"])


def _misplaced_or_misspelt_keyword(failure: Failure) -> Diagnostic | None:
    word = failure.text()
    if word in _CLAUSE_PLACES:
        return Diagnostic(f"`{word}` cannot come here", failure.span, _CLAUSE_PLACES[word])
    keywords = [keyword for keyword in failure.expected if keyword.isalpha()]
    # A short name is too often near a keyword by chance.
    may_be_typo = (len(word) > 2 and word not in RESERVED) or word.lower() in keywords
    if word.isalpha() and may_be_typo and (keyword := nearest(word, keywords)):
        cause = f"`{shorten(word)}` is not a keyword"
        return Diagnostic(cause, failure.span, f"Did you mean `{keyword}`?")
    return None


def _missing_part(failure: Failure) -> Diagnostic | None:
    word = failure.text()
    before = shorten(failure.text(-1))
    value_follows = failure.wrong_lexeme is not None and _starts_value(failure.wrong_lexeme)
    if VALUE in failure.expected and before:
        fix = f"Put one before `{word}`." if word else "Add one, or indent the line that holds it."
        return Diagnostic(f"expected a value after `{before}`", failure.span, fix)
    if "else" in failure.expected and not value_follows:
        return Diagnostic("this `if` has no `else`", failure.gap, "Write `A if CONDITION else B`.")
    if "in" in failure.expected and "+" not in failure.expected and before != "not":
        fix = f"Write `{before} in SET`."
        return Diagnostic(f"the index `{before}` needs a set to range over", failure.gap, fix)
    if ":" in failure.expected and failure.bracket:
        if word in (",", "}"):
            fix = f"Write `{before}: CONDITION`, or `each {before}` for one group for each value."
        else:
            fix = "Write it like `young: age < 40`."
        return Diagnostic("a group needs a name, a colon and a condition", failure.gap, fix)
    colon_later = any(lexeme.text == ":" for lexeme in failure.lexemes[failure.position :])
    if ":" in failure.expected and not colon_later:
        return Diagnostic(f"expected `:` after `{before}`", failure.gap, failure.example)
    if value_follows and "+" in failure.expected:
        if "," in failure.expected and (failure.starts_line or failure.text(1) in (":", "in")):
            return Diagnostic(f"expected `,` after `{before}`", failure.gap, "Add the comma.")
        comma = ", or a comma" if "," in failure.expected else ""
        cause = f"nothing joins `{before}` to `{shorten(word)}`"
        return Diagnostic(cause, failure.span, f"Put an operator such as `*` between them{comma}.")
    return None


def _starts_value(lexeme: Lexeme) -> bool:
    if lexeme.kind is LexemeKind.SYMBOL:
        return lexeme.text in CLOSERS
    return lexeme.text not in RESERVED or lexeme.text in ("true", "false")


def _expected_and_found(failure: Failure) -> Diagnostic:
    """Return the general message, for an error that is none of the common mistakes."""
    if VALUE in failure.expected:
        wanted = [VALUE]
    else:
        wanted = [kind for kind in (NAME, STRING) if kind in failure.expected]
        wanted += [f"`{symbol}`" for symbol in ":,)]}" if symbol in failure.expected]
        if END in failure.expected:
            wanted.append(END)
        elif "=" in failure.expected:
            wanted.append("`=`")
    if not wanted:
        wanted = [f"`{text}`" for text in sorted(failure.expected)]
    actual = f"`{shorten(failure.text())}`" if failure.wrong_lexeme else END
    cause = f"expected {' or '.join(wanted)}, found {actual}"
    return Diagnostic(cause, failure.span, failure.example)


# The fix for each symbol that is not part of the language. Most come from other languages.
_STRAY_FIXES = {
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


def shorten(text: str, width: int = 40) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


def _explain_stray(text: str) -> tuple[str, str]:
    """Return the cause and the fix for the text of a `STRAY` lexeme."""
    if text in _STRAY_FIXES:
        return f"`{text}` is not part of the language", _STRAY_FIXES[text]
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
    """Return the fix for text that starts like a number but is none, such as `1.` or `2x`."""
    if re.fullmatch(r"[0-9]+\.", text):
        return f"Write `{text[:-1]}` or `{text}0`."
    if re.fullmatch(r"\.[0-9]+", text):
        return f"Write `0{text}`."
    if re.fullmatch(r"[0-9_.]+_[0-9]+", text):
        return f"Write `{text.replace('_', '')}`."
    if product := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([^\W\deE]\w*)", text):
        return f"Write `{product[1]} * {product[2]}` for a product. No name starts with a digit."
    return "Numbers look like `3`, `0.5` and `1e-3`."
