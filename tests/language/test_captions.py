import pickle

import pytest

import omm_dsl as omm
from omm_dsl.language.formatter import format_text

SPEC = """\
## A heading, which a blank line parts from what follows

action p: {0, 1}  ## beside a statement
outcome y: {0, 1}

## forecasts are right
# A remark for the author.
##   on average
require fair: mean(p) == mean(y)

##########
track sold: y
"""


def captions(spec):
    return {s.name: s.about for s in spec.compiled.program.statements if s.about}


def test_a_caption_is_the_double_comments_just_above():
    assert captions(omm.loads(SPEC)) == {"fair": "forecasts are right on average"}


def test_a_caption_outlives_printing_formatting_and_pickling():
    spec = omm.loads(SPEC)
    assert format_text(SPEC) == SPEC
    assert captions(omm.loads(spec.to_omm())) == captions(spec)
    assert captions(pickle.loads(pickle.dumps(spec))) == captions(spec)


def test_a_caption_is_no_part_of_the_identity(tmp_path):
    spec = omm.loads(SPEC)
    other = omm.loads(SPEC.replace("are right", "are honest"))
    assert spec == other
    assert hash(spec) == hash(other)
    spec.run({"y": [0, 1]}, state=tmp_path / "s")
    assert other.run({"y": [0, 1, 1]}, state=tmp_path / "s").certificate.rounds == 3


def test_the_builders_caption_stays_a_comment():
    m = omm.Model()
    p = m.action("p", {0, 1})
    y = m.outcome("y", {0, 1})
    m.require("fair", omm.mean(p) == omm.mean(y), about="#1\nloss l: p\r\u2028x")
    assert captions(omm.loads(m.build().to_omm())) == {"fair": "#1 loss l: p x"}
    with pytest.raises(omm.SpecError, match="takes a caption"):
        m.track("sold", y, about=3)


def test_only_a_comparison_of_means_has_a_tolerance():
    omm.loads(SPEC + "track near: mean(p) <= mean(y) within 0.1\ntrack odd: y in {1}")
    with pytest.raises(omm.SpecError, match="needs a comparison of means"):
        omm.loads(SPEC + "track near: p <= y within 0.1")
