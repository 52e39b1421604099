"""Open the pickles of formats 1 and 2, which name classes in modules that have since moved.

This module loads with the package, so it imports nothing until a pickle asks for it.
"""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

# For each old module, the present home of each of its names.
MOVED = {
    "compilation": {"compile_program": "compiler.passes"},
    "learner": {"Learner": "state.migrations.pickles", "Play": "api.live"},
    "model": {"Model": "api.model"},
    "result": {"Result": "api.result"},
    "runtime": {},
    "runtime.certificate": {
        "Certificate": "api.certificate",
        **dict.fromkeys(["Entry", "Track", "Window"], "online.facts"),
    },
    "runtime.trace": dict.fromkeys(["Moment", "Weight"], "online.recorder"),
    "api.trace": {"Trace": "api.result"},
    "online.certificate": {"Certificate": "api.certificate"},
    "online.emits": {"Spread": "online.recorder"},
    "online.findings": {
        **dict.fromkeys(["Entry", "Track", "Window"], "online.facts"),
        **dict.fromkeys(["Story", "Recap", "Standing", "Spell"], "state.migrations.pickles"),
    },
    "online.history": {"History": "online.recorder"},
    "online.moments": dict.fromkeys(["Moment", "Weight"], "online.recorder"),
    "online.timeline": {"Step": "state.migrations.pickles"},
    "online.trace": {"Frames": "online.recorder"},
    "spec": dict.fromkeys(["Spec", "load", "loads"], "api.spec"),
    "streams": {"Streams": "api.streams"},
}


class Learner:
    """Stands in for the class whose `_restore` a pickle of format 1 calls."""

    @staticmethod
    def _restore(path: str, header: Any, arrays: Any, compiled: Any, backend: Any) -> Any:
        from omm_dsl import unpickle
        from omm_dsl.state.container import to_bytes

        state = to_bytes({"format": 1, **header}, arrays)
        predicates = compiled.program.predicates
        objects = {"rule": None, "backend": backend, "predicates": predicates}
        return unpickle("learner", state, objects)


def fill_from_format_2(live: Any, pickled: dict[str, Any]) -> None:
    """Fill an empty learner or monitor, which is how format 2 was unpickled."""
    from omm_dsl import unpickle

    vars(live).update(vars(unpickle(live.kind, pickled.pop("state"), pickled)))


def fill_spec(spec: Any, pickled: dict[str, Any]) -> None:
    """Fill an empty spec, whose one attribute has had two names."""
    (spec.compiled,) = pickled.values()


class _Dropped:
    """Stands in for an old class that served only a summary or a plot. Its contents are unused."""

    def __new__(cls, *_: Any) -> Any:
        return super().__new__(cls)


Story = Recap = Standing = Spell = Step = _Dropped


def certificate_fields(pickled: dict[str, Any]) -> dict[str, Any]:
    """Return today's fields of a pickled certificate. An older one had notes, and no verdicts."""
    from omm_dsl.online.facts import Circumstances

    if "makers" in pickled:
        return pickled
    kept = {name: x for name, x in pickled.items() if name[0] != "_" and name != "story"}
    circumstances = Circumstances(remarks=kept.pop("notes"))
    return {
        "makers": {},
        "by_group": {},
        "conflict": None,
        "seen": circumstances,
        "passed_over": {},
    } | kept


def result_fields(pickled: dict[str, Any]) -> dict[str, Any]:
    """Return today's fields of a pickled result.

    An older one's certificate gets the spec's statements, and its history has no steps.
    """
    from omm_dsl.online.recorder import History

    if vars(pickled["certificate"]).get("statements"):
        return pickled
    vars(pickled["certificate"])["statements"] = pickled["_compiled"].program.statements
    if "_history" in pickled:
        fields = vars(pickled["_history"])
    else:
        fields = {"moments": pickled.pop("_moments")}
    return pickled | {"_history": History(**(fields | {"steps": []}))}


class _OldModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        homes = MOVED[self.__name__.removeprefix("omm_dsl.")]
        if name not in homes:
            raise AttributeError(f"module '{self.__name__}' has no attribute '{name}'")
        return getattr(import_module(f"omm_dsl.{homes[name]}"), name)


def keep_old_modules() -> None:
    """Let `pickle` import the old modules. Each loads a name only when it is asked for it."""
    for name in MOVED:
        sys.modules[f"omm_dsl.{name}"] = _OldModule(f"omm_dsl.{name}")
