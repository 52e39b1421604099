"""The backends that tests range over."""

import importlib.util

import numpy as np
import pytest


def installed(name):
    return name != "ecos" or importlib.util.find_spec("ecos") is not None


EVERY_BACKEND = [
    pytest.param(name, marks=pytest.mark.skipif(not installed(name), reason="no ECOS wheel here"))
    for name in ("kernel", "ecos", "scs", "clarabel", "highs")
]


class Stubborn:
    """Plays the first action whatever the game."""

    name = "stubborn"

    def declines(self, game):
        return None if len(game.allowed) else "it plays only lotteries"

    def solve(self, game):
        return np.eye(len(game.allowed))[game.allowed.argmax()]
