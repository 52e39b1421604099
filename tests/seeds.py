"""Seeds for property tests."""

import pytest


def seeds(quick, total):
    """The first `quick` always run, and the others are marked slow."""
    return [*range(quick), *(pytest.param(k, marks=pytest.mark.slow) for k in range(quick, total))]
