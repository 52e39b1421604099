"""A modelling language for online minimax multiobjective optimization.

Names load on first use, so that `omm --help` does not wait for NumPy.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from omm_dsl.errors import DataError, OmmError, SolverError, SpecError, StateError

if TYPE_CHECKING:
    from omm_dsl import problems as problems
    from omm_dsl.api.learner import Learner, Play
    from omm_dsl.api.model import Model
    from omm_dsl.api.result import Result
    from omm_dsl.api.spec import Spec, load, loads
    from omm_dsl.language.functions import *  # noqa: F403
    from omm_dsl.online.certificate import Certificate

# The builder's functions are left out: `from omm_dsl import *` must not replace `sum` or `max`.
__all__ = [
    "Certificate",
    "DataError",
    "Learner",
    "Model",
    "OmmError",
    "Play",
    "Result",
    "SolverError",
    "Spec",
    "SpecError",
    "StateError",
    "load",
    "loads",
]
_HOMES = {
    "Certificate": "online.certificate",
    "Learner": "api.learner",
    "Model": "api.model",
    "Play": "api.learner",
    "Result": "api.result",
    "Spec": "api.spec",
    "load": "api.spec",
    "loads": "api.spec",
}


def _builder_names() -> list[str]:
    return import_module("omm_dsl.language.functions").__all__


def __getattr__(name: str) -> Any:
    if name == "problems":
        return import_module("omm_dsl.problems")
    # Importing a submodule asks here first, and must not start importing the builder.
    is_public = name[0] != "_" and find_spec(f"omm_dsl.{name}") is None
    if name in _HOMES or (is_public and name in _builder_names()):
        return getattr(import_module(f"omm_dsl.{_HOMES.get(name, 'language.functions')}"), name)
    raise AttributeError(f"module 'omm_dsl' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted([*__all__, "problems", *_builder_names()])
