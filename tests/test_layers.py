"""Imports go one way, private names stay private, and nothing heavy loads before it is needed."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import omm_dsl

ORDER = """
    errors base tables language compiler editor kernel engine analysis online state runs present api
    plugins problems textbook river sklearn playground cli __main__
"""
LAYERS = ORDER.split()
PACKAGE = Path(omm_dsl.__file__).parent
TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in PACKAGE.rglob("*.py")
    if path.relative_to(PACKAGE).parts[0] not in ("__init__.py", "examples")
}
# Public in spite of their names: Python's for named tuples, and one of scikit-learn's.
PUBLIC = {"_replace", "_asdict", "_fields", "_make", "_safe_indexing"}


def imports(tree):
    """The package's modules that a module imports, inside functions too."""
    named = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            named += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level
            whole = [f"{node.module}.{alias.name}" for alias in node.names]
            named += [x if x.removeprefix("omm_dsl.") in TREES else node.module for x in whole]
    return {name.removeprefix("omm_dsl.") for name in named if name.startswith("omm_dsl.")}


def layer(module):
    return module.split(".")[0]


def foreign_privates(tree):
    """The private names that a module reads from an object or a module, and does not define."""
    defined = set(PUBLIC)
    used = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
        elif isinstance(node, ast.ImportFrom):
            used |= {alias.name for alias in node.names}
        elif isinstance(node, ast.Attribute):
            # An attribute that a class inherits counts as defined here.
            is_on_self = ast.unparse(node.value) in ("self", "cls", "super()")
            if is_on_self:
                defined.add(node.attr)
            else:
                used.add(node.attr)
    return {name for name in used - defined if name.startswith("_") and not name.endswith("__")}


def test_each_layer_imports_only_those_below_it():
    pairs = [(module, target) for module, tree in TREES.items() for target in imports(tree)]
    assert len(pairs) > len(TREES)
    assert [(a, b) for a, b in pairs if LAYERS.index(layer(b)) > LAYERS.index(layer(a))] == []


def test_there_is_no_cycle():
    graph = {module: imports(tree) for module, tree in TREES.items()}
    assert set(TopologicalSorter(graph).static_order()) == set(TREES)


def test_the_commands_use_the_public_interface():
    reached = {layer(x) for name in TREES if layer(name) == "cli" for x in imports(TREES[name])}
    assert reached <= {"cli", "playground", "api", "base", "errors"}


def test_the_playground_stands_on_the_interface_and_the_editor():
    modules = [name for name in TREES if layer(name) == "playground"]
    reached = {layer(x) for name in modules for x in imports(TREES[name])}
    assert reached == {"playground", "api", "editor", "language", "base", "errors"}


def test_nothing_outside_the_compiler_reads_the_checked_tree():
    def reads(tree):
        named = (getattr(n, field, "") for n in ast.walk(tree) for field in ("name", "attr"))
        is_imported = any(name.startswith("compiler.checking") for name in imports(tree))
        return is_imported or "Checked" in named

    assert {layer(module) for module, tree in TREES.items() if reads(tree)} == {"compiler"}


def test_no_module_uses_a_private_name_of_another():
    assert foreign_privates(ast.parse("from a import _b\nspec._compiled")) == {"_b", "_compiled"}
    privates = {module: foreign_privates(tree) for module, tree in TREES.items()}
    assert {module: names for module, names in privates.items() if names} == {}


SPEC = "action p: {0, 1}\noutcome y: {0, 1}\nloss miss: abs(p - y)"


@pytest.mark.parametrize(
    ("program", "absent"),
    [
        ("import omm_dsl.cli", "numpy"),
        ("omm.loads(SPEC)", "numba"),
        ("from omm_dsl.cli import main; main(['fmt', 'a.omm'], standalone_mode=False)", "numba"),
        ("omm.loads(SPEC).run({'y': [0, 1]})", "cvxpy matplotlib river sklearn"),
    ],
)
def test_nothing_heavy_loads_before_it_is_needed(program, absent, tmp_path):
    (tmp_path / "a.omm").write_text(SPEC)
    code = f"import sys, omm_dsl as omm\nSPEC = {SPEC!r}\n{program}\nprint(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert not set(absent.split()) & set(loaded)
