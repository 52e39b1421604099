"""Each wrong or suspect spec gives the whole message that is kept beside it."""

from pathlib import Path

import pytest

import omm_dsl as omm

TESTS = Path(__file__).parents[1]


def specs_in(folder):
    paths = sorted((TESTS / folder).glob("*.omm"))
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


def expected(path):
    return path.with_suffix(".txt").read_text(encoding="utf-8")


@specs_in("wrong")
def test_errors(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    with pytest.raises(omm.SpecError) as caught:
        omm.load(path.name)
    assert f"{caught.value}\n" == expected(path)


@specs_in("suspect")
def test_warnings(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    assert "\n\n".join(map(str, omm.load(path.name).warnings)) + "\n" == expected(path)
