import pytest

from omm_dsl.errors import SpecError
from omm_dsl.language.formatter import format_text
from omm_dsl.language.parser import parse

MESSY = """\ufeff

  # Title   \r
  param  eps=1e-3# small



  set S = { -1,+ 1 }
  groups G={ # opening
  a : x>- 1 ,   # first

          # on its own
    each( x,z )max 5
        }
  require r [i in 0 .. n-1]when not( a ):
  \t\tmean ( (max - y) ^ 2 )<=max (1,true-2)
# the end"""

TIDY = """\
# Title
param eps = 1e-3  # small

set S = {-1, +1}
groups G = {  # opening
    a: x > -1,  # first

    # on its own
    each (x, z) max 5
}
require r[i in 0..n - 1] when not (a):
    mean((max - y)^2) <= max(1, true - 2)
# the end
"""


def test_layout_changes_and_comments_stay():
    assert format_text(MESSY) == TIDY
    assert format_text(TIDY) == TIDY


def test_a_long_line_is_wrapped_and_keeps_its_comment():
    text = f"let total = {' + '.join(['something'] * 20)}  # all of it\n"
    formatted = format_text(text)
    assert max(map(len, formatted.splitlines())) <= 100
    assert formatted.endswith("something  # all of it\n")
    assert parse(formatted) == parse(text)


def test_an_empty_file_stays_empty():
    assert format_text("\n\n") == ""


def test_a_wrong_spec_is_not_touched():
    with pytest.raises(SpecError, match="^a.omm:1:"):
        format_text("param x == 1", "a.omm")
