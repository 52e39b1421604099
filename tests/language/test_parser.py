from fractions import Fraction

import lark
import pytest

from omm_dsl.base import limits
from omm_dsl.base.files import shipped
from omm_dsl.errors import SpecError
from omm_dsl.language import tree
from omm_dsl.language.parser import MOST_ERRORS, parse, parse_expression
from omm_dsl.language.tree import walk

CLEAN = """\
set Cafés = {"a # b", "c"}
action p: grid(0, 1, 4)
require low[c in Cafés]:
    mean(p) <= 0.5
"""


def underlined(node):
    return node.span.text[node.span.column - 1 : node.span.end - 1]


def test_the_grammar_has_no_conflicts():
    source = (shipped("grammars") / "omm.lark").read_text()
    parser = lark.Lark(source, parser="lalr", strict=True, start=["start", "expression"])
    assert parser.parse("param r = 2", start="start").data == "param"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("    ", "\t"),
        CLEAN.replace("é", "e\u0301"),
        CLEAN.replace("\n", "  # a comment (\n\n"),
        CLEAN.rstrip(),
        "".join(f"    {line}" for line in CLEAN.splitlines(keepends=True)),
        CLEAN.replace("0, 1, 4", "\n0,\n1,\n4,\n"),
    ],
    ids=["bom", "crlf", "tabs", "decomposed", "comments", "no newline", "indented", "brackets"],
)
def test_the_way_a_file_was_saved_does_not_matter(text):
    assert parse(text) == parse(CLEAN)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("-x^2", "-(x^2)"),
        ("2^-x^2", "2^(-(x^2))"),
        ("a - b * c % d", "a - ((b * c) % d)"),
        ("a - b + c", "(a - b) + c"),
        ("x in 1..n - 1", "x in (1..(n - 1))"),
        ("not a == b and c or d", "((not (a == b)) and c) or d"),
        ("a if b else c if d else e", "a if b else (c if d else e)"),
    ],
)
def test_precedence_is_pythons(text, meaning):
    assert parse_expression(text) == parse_expression(meaning)


def test_parentheses_that_change_the_meaning_change_the_tree():
    assert parse_expression("a - (b + c)") != parse_expression("a - b + c")
    assert parse_expression("(a < b) < c") != parse_expression("a < b < c")
    assert parse_expression("a < b not in c").operators == ("<", "not in")


def test_literals_are_exact():
    assert parse_expression("0.3") == tree.Number(Fraction(3, 10))
    assert parse_expression("1e-3") == tree.Number(Fraction(1, 1000))
    assert parse_expression(r'"a \"b\"\n"') == tree.Text('a "b"\n')


@pytest.mark.parametrize(
    "name",
    ["date", "max", "settings", "set", "when", "where", "from", "each", "notes", "उम्र", "年齢"],
)
def test_keywords_and_any_letters_can_be_names(name):
    declaration, groups, loss = parse(
        f"context {name}: {name} optional where {name}\n"
        f"groups G = {{{name}: {name}, each {name} max {name}}}\n"
        f"loss {name} when {name}: {name}\n"
    ).statements
    word = tree.Name(name)
    assert declaration == tree.Declaration(name, "context", (), word, True, where=word)
    assert groups.members == (tree.Group(name, (), word), tree.Each((word,), word))
    assert loss == tree.Average(name, "loss", (), word, word)


def test_every_node_has_a_span_that_is_true_to_its_line():
    (statement,) = parse("\n    let é[i in S] = (a + b) * f(  # why\n  c)", "x.omm").statements
    spans = [underlined(node) for node in walk(statement)]
    assert spans == ["é", "i", "S", "(a + b) * f(", "a + b", "a", "b", "f(", "c"]
    assert statement.span.file == "x.omm"
    assert statement.span.line == 2
    assert statement.span.column == 9


def test_each_wrong_statement_is_reported_once():
    with pytest.raises(SpecError) as caught:
        parse("param a = (1 + + \nparam b = 2\nparam c = 2 ** 3 ** 4\nset\n")
    assert [mistake.span.line for mistake in caught.value.diagnostics] == [1, 3, 4]


def test_a_file_that_is_no_spec_gets_few_messages():
    with pytest.raises(SpecError, match="Stopped after") as caught:
        parse("1,2,3\n" * 1000)
    assert len(caught.value.diagnostics) == MOST_ERRORS + 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("(" * 10_000 + "1" + ")" * 10_000, "nested deeper"),
        ("-" * 10_000 + "1", "nested deeper"),
        ("2^" * 10_000 + "2", "nested deeper"),
        ("a if b else " * 100 + "c", "nested deeper"),
        ("-" * limits.NESTING + "1", "nested deeper"),
        ("1e999999999", "more digits"),
        ("1e-" + "9" * 5000, "more digits"),
        ("9" * 5000, "more digits"),
        (" " * limits.SPEC_CHARACTERS, "the limit is"),
    ],
    ids=lambda value: value[:8],
)
def test_limits(text, cause):
    with pytest.raises(SpecError, match=cause):
        parse(f"param x = {text}")


def test_what_is_within_the_limits_is_read():
    (deep,) = parse("param x = " + "-" * (limits.NESTING - 1) + "1").statements
    assert len([*walk(deep.value)]) == limits.NESTING
    assert len(parse_expression(" + ".join("x" * 1000)).operands) == 1000


@pytest.mark.parametrize("text", ["", "# nothing", "1 2", "*", "'a'"])
def test_a_wrong_option_is_named_as_one(text):
    with pytest.raises(SpecError, match="^<option>:1:"):
        parse_expression(text)
