"""Seeded random programs, put through the printer, the parser and the formatter."""

import random
import re
from fractions import Fraction

import pytest

from omm_dsl.errors import SpecError
from omm_dsl.language import tree
from omm_dsl.language.formatter import format_text
from omm_dsl.language.parser import parse
from omm_dsl.language.printer import to_text
from omm_dsl.language.tree import chain
from omm_dsl.language.words import CLAUSES, RESERVED, ROLES, STATEMENTS

NAMES = ["x", "y", "größe", "e1", "a_rather_long_name", *CLAUSES, *STATEMENTS]
STRINGS = ["", "a # b", 'say "x"', "back\\slash", "two\nlines", "é\u2028", "("]
LEVELS = [["or"], ["and"], ["+", "-"], ["*", "/", "%"]]
RELATIONS = ["<", "<=", ">", ">=", "==", "!=", "in", "not in"]
DEBRIS = [*"()[]{},:=.\"'#\\\n\t\0-^é“²", "\n  ", "**", "..", "1e", " x ", *RESERVED, *CLAUSES]
SEEDS = range(10)


class Author(random.Random):
    def name(self):
        return self.choice(NAMES)

    def some(self, make, least=1):
        return tuple(make() for _ in range(self.randint(least, 3)))

    def maybe(self, make):
        return make() if self.random() < 0.5 else None

    def indices(self, depth=1, least=0):
        def part():
            return self.expression(depth)

        return self.some(lambda: tree.Index(self.name(), part(), self.maybe(part)), least)

    def expression(self, depth=3):
        def part():
            return self.expression(self.randrange(depth))

        def joined(operators):
            between = self.some(lambda: self.choice(operators))
            return (part(), *(part() for _ in between)), between

        leaves = [
            lambda: tree.Number(self.randrange(1000) * Fraction(10) ** self.randint(-12, 9)),
            lambda: tree.Text(self.choice(STRINGS)),
            lambda: tree.Boolean(self.random() < 0.5),
            lambda: tree.Name(self.name()),
        ]
        branches = [
            lambda: tree.Subscript(self.name(), self.some(part)),
            lambda: tree.Call(self.name(), self.some(part, 0)),
            lambda: tree.Reduction(self.name(), part(), self.indices(depth - 1, 1)),
            lambda: tree.Unary(self.choice(["-", "+", "not"]), part()),
            lambda: chain(*joined(self.choice(LEVELS)), None),
            lambda: tree.Comparison(*joined(RELATIONS)),
            lambda: tree.Power(part(), part()),
            lambda: tree.Conditional(part(), part(), part()),
            lambda: tree.Braces(self.some(part, 0)),
            lambda: tree.Brackets(self.some(part, 0)),
            lambda: tree.Range(part(), part()),
        ]
        return self.choice(branches if depth else leaves)()

    def member(self):
        if self.random() < 0.5:
            return tree.Group(self.name(), self.indices(), self.expression())
        return tree.Each(self.some(self.expression), self.maybe(self.expression))

    def statement(self):
        name = self.name()
        indices = self.indices()
        value = self.expression()
        first = self.maybe(self.expression)
        second = self.maybe(self.expression)
        optional = self.random() < 0.5
        column = self.maybe(lambda: tree.Text("a b"))
        role = self.choice(ROLES)
        return self.choice(
            [
                tree.Param(name, indices, value),
                tree.Set(name, value),
                tree.Declaration(name, role, indices, value, optional, column, first, second),
                tree.Groups(name, self.some(self.member)),
                tree.Let(name, None, indices, value),
                tree.Let(name, self.some(self.name, 0), (), value),
                tree.Average(name, self.choice(["loss", "track"]), indices, first, value),
                tree.Average(name, "require", indices, first, value, second),
                tree.Respond(name, indices, value, first),
                tree.Prefer("prefer", value),
                tree.Emit(name, indices, value, column),
                tree.Estimate(name, indices, value, self.some(self.expression, 0)),
            ]
        )

    def program(self):
        return tree.Program(self.some(self.statement))


@pytest.mark.parametrize("seed", SEEDS)
def test_printed_programs_read_back_and_are_already_formatted(seed):
    author = Author(seed)
    for _ in range(12):
        program = author.program()
        text = to_text(program)
        assert parse(text) == program
        assert format_text(text) == text


@pytest.mark.parametrize("seed", SEEDS)
def test_formatting_keeps_meaning_and_comments_and_settles_at_once(seed):
    author = Author(seed)
    for _ in range(8):
        program = author.program()
        endings = ["", "  ", "\n\n", " #note{}", "\n# note{}\n"]
        lines = to_text(program).replace(", ", author.choice([",", " ,\n        "])).splitlines()
        text = "\n".join(line + author.choice(endings).format(n) for n, line in enumerate(lines))
        formatted = format_text(text)
        assert parse(formatted) == program
        assert re.findall(r"note\d+", formatted) == re.findall(r"note\d+", text)
        assert format_text(formatted) == formatted


@pytest.mark.parametrize("seed", SEEDS)
def test_damaged_text_is_read_or_refused_in_plain_words(seed):
    author = Author(seed)
    for _ in range(30):
        text = to_text(author.program())
        for _ in range(author.randint(1, 3)):
            cut = author.randrange(len(text) + 1)
            text = text[:cut] + author.choice(DEBRIS) + text[cut + author.randrange(4) :]
        try:
            program = parse(text)
        except SpecError as error:
            assert all(mistake.span for mistake in error.diagnostics)
            assert all(mistake.fix for mistake in error.diagnostics)
            assert not re.search(r"\$END|ANON|[LR](PAR|SQB|BRACE)|``", str(error))
        else:
            assert parse(to_text(program)) == program
