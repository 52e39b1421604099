"""Imports go one way."""

import ast
import subprocess
import sys
from pathlib import Path

import omm_dsl

ORDER = """
    errors limits columns resources display io language compiler kernel backends plugins runtime
    analysis compilation report learner result running streams spec explain model problems river
    cli __main__
"""
LAYERS = ORDER.split()


def test_each_layer_imports_only_those_below_it():
    package, upward = Path(omm_dsl.__file__).parent, []
    for path in package.rglob("*.py"):
        layer = path.relative_to(package).parts[0].removesuffix(".py")
        if layer not in LAYERS:
            assert layer in ("__init__", "examples")
            continue
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("omm_dsl"):
                targets = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                upward += [(path.name, t) for t in targets if LAYERS.index(t) > LAYERS.index(layer)]
    assert upward == []


def test_help_imports_nothing_heavy_and_the_kernel_needs_no_cvxpy():
    program = """
import sys
import omm_dsl.cli
assert "numpy" not in sys.modules
spec = omm_dsl.loads("action p: {0, 1}\\noutcome y: {0, 1}\\nloss miss: abs(p - y)")
assert spec.run({"y": [0, 1]}).certificate.rounds == 2
assert not {"cvxpy", "matplotlib", "river"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
