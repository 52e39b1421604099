"""The ready-made problems do not depend on the units or the origin of the outcome."""

import numpy as np
import pandas as pd
import pytest

from omm_dsl import problems


@pytest.mark.parametrize(("scale", "origin"), [(1e6, 0), (1, 1e6)])
@pytest.mark.parametrize(
    ("spec", "column"),
    [(problems.intervals("y", "a"), "upper"), (problems.combination("y", ["a", "b"]), "forecast")],
    ids=["intervals", "combination"],
)
def test_errors_keep_their_size_in_other_units(spec, column, scale, origin):
    random = np.random.default_rng(0)
    level = random.normal(size=2000).cumsum()
    data = pd.DataFrame({name: random.normal(level, k + 1) for k, name in enumerate("yab")})

    def error(table):
        return (spec.run(table).actions[column] - table.y)[20:].abs().mean()

    assert error(data * scale + origin) / scale == pytest.approx(error(data), rel=0.01)
