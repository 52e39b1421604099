import datetime
import math
from fractions import Fraction

import numpy as np
import pytest

from omm_dsl.errors import SpecError
from omm_dsl.language.literals import literal
from omm_dsl.language.parser import parse, parse_expression
from omm_dsl.language.printer import show, to_text


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("((a * b)) + (c)", "a * b + c"),
        ("a - (b - c)", "a - (b - c)"),
        ("(-a)^(-b)", "(-a)^-b"),
        ("(a^b)^(c^d)", "(a^b)^c^d"),
        ("(not a) == (b < c)", "(not a) == (b < c)"),
        ("(a if b else c) if d else (e)", "(a if b else c) if d else e"),
        ("[1.50, 1e3, 1e-3, 0.0, 25e-12, 1e30]", "[1.5, 1000, 0.001, 0, 2.5e-11, 1e30]"),
    ],
)
def test_parentheses_and_digits_are_the_fewest(text, shown):
    assert show(parse_expression(text)) == shown


def test_long_statements_wrap_at_their_joints():
    text = """\
groups Customers = {
    everyone: true,
    loyal: years_as_customer >= 10 and not has_complained,
    each (region, channel) max 50,
}

require calibrated_for_customers[customer in Customers, value in Points] when forecast == value:
    mean(bought) == mean(forecast) within 0.5 / steps
"""
    assert to_text(parse(text)) == text


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (True, "true"),
        (-3, "-3"),
        (0.1, "0.1"),
        (-1e-9, "-1e-9"),
        (-math.inf, "-inf"),
        (Fraction(-1, 3), "-1 / 3"),
        ('say "é"\n', r'"say \"é\"\n"'),
        (datetime.date(2020, 2, 29), '"2020-02-29"'),
        (np.datetime64("2020-02-29"), '"2020-02-29"'),
        (np.True_, "true"),
        (np.int8(-128), "-128"),
        (np.array(2.5), "2.5"),
        (np.array([[0.1, 2], [3, -4]], np.float32), "[[0.1, 2], [3, -4]]"),
        ([(1, 2), ["a"]], '[[1, 2], ["a"]]'),
        ({"b", "a"}, '{"a", "b"}'),
        (range(1, 4), "1..3"),
        (range(4, 0, -2), "{4, 2}"),
    ],
)
def test_a_python_value_is_the_tree_of_its_text(value, text):
    assert literal(value) == parse_expression(text)


@pytest.mark.parametrize(
    ("value", "cause"),
    [(None, "NoneType"), (math.nan, "NaN"), (10**400, "digits"), ({1, "a"}, "mixes")],
    ids=["none", "nan", "huge", "mixed"],
)
def test_other_values_are_refused(value, cause):
    with pytest.raises(SpecError, match=cause):
        literal(value)
