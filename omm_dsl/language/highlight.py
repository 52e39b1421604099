"""Syntax colouring for Pygments. `grammars/omm.tmLanguage.json` does the same for editors."""

from __future__ import annotations

from collections.abc import Iterable

from pygments.lexer import RegexLexer, bygroups
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Text

from omm_dsl.language.words import CLAUSES, FUNCTIONS, PREFERENCES, RESERVED, STATEMENTS, TYPES


def _any_of(words: Iterable[str]) -> str:
    return rf"(?:{'|'.join(words)})\b"


_NAME = rf"(?!{_any_of(RESERVED)})[^\W\d]\w*"
# Most keywords may also be names. Without a parser, the next token is the best way to tell.
_FOLLOWS_A_NAME = r"[ \t]*(?:[,:)\]}=<>!*/%^+]|in\b)"


class OmmLexer(RegexLexer):
    """A Pygments lexer for .omm files."""

    name = "omm"
    aliases = ["omm"]
    filenames = ["*.omm"]

    tokens = {
        "root": [
            (r"#.*", Comment.Single),
            (r'"(?:[^"\\\n]|\\.)*"?', String.Double),
            (
                rf"^([ \t]*)({_any_of(PREFERENCES)})(?!{_FOLLOWS_A_NAME})",
                bygroups(Text.Whitespace, Keyword.Declaration),
            ),
            (
                rf"^([ \t]*)({_any_of(STATEMENTS)})([ \t]+)({_NAME})",
                bygroups(Text.Whitespace, Keyword.Declaration, Text.Whitespace, Name.Variable),
            ),
            (r"\n|[^\S\n]+", Text.Whitespace),
            (r"[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?", Number),
            (_any_of(["true", "false", "inf"]), Keyword.Constant),
            (_any_of(RESERVED), Operator.Word),
            (rf"{_any_of(FUNCTIONS)}(?=\()", Name.Builtin),
            (rf"{_any_of(CLAUSES)}(?!{_FOLLOWS_A_NAME})", Keyword),
            (rf"{_any_of(TYPES)}(?!{_FOLLOWS_A_NAME})", Keyword.Type),
            (r"\w+", Name),
            (r"\.\.|[<>=!]=|[-+*/%^<>=]", Operator),
            (r"[:,()\[\]{}]", Punctuation),
            (r".", Text),
        ]
    }
