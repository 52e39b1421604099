"""The kernel is plain Python with NUMBA_DISABLE_JIT=1, which must be set before numba loads."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_uncompiled_checks_pass():
    command = [sys.executable, "-m", "pytest", "-q", "tests/kernel/uncompiled.py"]
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.slow
def test_a_cvxpy_backend_compiles_no_solver(tmp_path):
    program = """
import omm_dsl as omm
from omm_dsl.kernel import solve
spec = omm.load("examples/calibration.omm")
for backend in ("scs", "kernel"):
    spec.run({"y": [0, 1, 1]}, backend=backend)
    functions = vars(solve).values()
    solvers = [f for f in functions if getattr(f, "__module__", "").endswith("solve")]
    print(any(getattr(function, "signatures", ()) for function in solvers))
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    shown = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=environment)
    assert shown.split() == [b"False", b"True"]
