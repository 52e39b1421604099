"""Random and mutated specs compile, or are refused with one of the package's errors."""

from benchmarks.fuzz import accepts, case
from tests.random_specs import random_spec


def test_only_omm_errors_escape_from_a_short_fuzz():
    corpus = [random_spec(0)]
    assert {accepts(case(seed, corpus)) for seed in range(200)} == {True, False}


def test_every_random_spec_compiles_and_prints_back():
    assert all(accepts(random_spec(seed)) for seed in range(120, 300))
