"""Compiling: the cache, its lock, `omm warm`, and users' own numba code."""

import importlib
import os
import pkgutil
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import numba
import pytest

import omm_dsl as omm
from omm_dsl import engine, kernel
from omm_dsl.api.warming import FORECAST, ROWS
from omm_dsl.kernel import jit

ROOT = Path(__file__).parents[2]
PIECE_OF_A_USER = """
from omm_dsl.kernel import jit

PIECE = "the double"

@jit.entry
def double(x):
    return 2 * x

jit.on_compile(print)
assert double(21) == 42
"""


def test_a_missing_cache_is_named():
    # numba has no place for the cache of a function without a file, as in a read-only install.
    names = {}
    exec("def double(x): return 2 * x", names)
    with pytest.warns(UserWarning, match="NUMBA_CACHE_DIR"):
        assert jit.entry(names["double"])(21) == 42


def test_of_several_processes_one_compiles_a_piece_and_names_it(tmp_path):
    (tmp_path / "piece.py").write_text(PIECE_OF_A_USER)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, tmp_path / "piece.py"]
    both = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(2)]
    assert sorted(each.communicate()[0].strip() for each in both) == [b"", b"the double"]
    assert [each.returncode for each in both] == [0, 0]


def test_warming_reaches_every_entry():
    for package in (kernel, engine):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    entries = {f.__name__ + f.__module__ for f in jit.ENTRIES if "omm_dsl" in str(f.__module__)}
    # In a process of its own, since other tests have used the entries in this one.
    program = """
from omm_dsl.api.warming import EXERCISES
from omm_dsl.kernel.jit import ENTRIES
for exercise in EXERCISES:
    exercise()
print(*(f.__name__ + f.__module__ for f in ENTRIES if f.signatures))
"""
    reached = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).split()
    assert len(entries) > 10
    assert set(reached) == entries


def test_a_delay_needs_no_other_piece():
    program = f"""
import omm_dsl as omm
from omm_dsl.kernel.jit import ENTRIES
for delay in (0, 2):
    omm.loads({FORECAST!r}).run({ROWS!r}, delay=delay)
    print(sum(len(f.signatures) for f in ENTRIES))
"""
    prompt, delayed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT).split()
    assert int(delayed) == int(prompt) > 0


def test_a_learner_leaves_a_users_own_numba_code_alone():
    omm.loads(FORECAST).learner()
    queue = namedtuple("Queue", "wait learn")(2.0, 3.0)
    assert numba.njit(lambda queue: queue.wait * queue.learn)(queue) == 6.0
