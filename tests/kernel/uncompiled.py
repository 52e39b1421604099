"""Checks that call the kernel as plain Python. test_uncompiled.py runs them."""

import numpy as np
import pytest
from scipy.optimize import linprog

from omm_dsl.kernel.best_response import highest_point
from omm_dsl.kernel.solve import maximise
from tests.catalogue.entries import EXAMPLES, NAMES, load
from tests.online.cases import read_out


@pytest.mark.parametrize("name", NAMES)
def test_an_entry_runs(name):
    certificate = load(name).run(read_out(EXAMPLES / f"{name}.csv")[:12]).certificate
    assert certificate.rounds == 12
    assert certificate.holds
    assert certificate.guaranteed


@pytest.mark.parametrize("seed", range(200))
def test_the_simplex_agrees_with_highs(seed):
    random = np.random.default_rng(seed)
    rows, width = random.integers(1, 8, 2)
    # Small whole numbers make ties and degenerate corners common.
    matrix = random.integers(-2, 4, (rows, width))
    limits = random.integers(0, 3, rows)
    gains = random.integers(-1, 4, width)
    tableau = np.block([[matrix, limits[:, None]], [-gains, 0]]).astype(float)
    labels = np.zeros(rows + width, int)
    expected = linprog(-gains, matrix, limits)
    assert maximise(tableau, labels, rows, width) == expected.success
    if expected.success:
        point = np.zeros(rows + width)
        point[labels[width:]] = tableau[:rows, width]
        assert gains @ point[:width] == pytest.approx(-expected.fun)
        assert (matrix @ point[:width] <= limits + 1e-9).all()


@pytest.mark.parametrize("degree", range(1, 7))
def test_the_root_finder_agrees_with_a_fine_grid(degree):
    random = np.random.default_rng(degree)
    grid = np.linspace(-1, 1, 20_001)
    for _ in range(50):
        # Roots inside the interval give it many turning points.
        curve = np.polynomial.Polynomial.fromroots(random.uniform(-1.2, 1.2, degree))
        curve *= random.choice([-1, 1])
        best = highest_point(curve.coef[:, None], np.zeros(degree + 3), 0, -1.0, 1.0)
        assert -1 <= best <= 1
        assert curve(best) >= curve(grid).max() - 1e-12
