"""The API reference, as Markdown made from the docstrings."""

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from importlib import import_module
from typing import Any

import omm_dsl as omm
from omm_dsl.language import functions

MODULES = ("problems", "plugins", "textbook", "sklearn", "river")
HEADER = """# Reference

This page is made from the docstrings by `python -m tools.docs`. What it leaves out is not public.
"""


def markdown(docstring: str) -> str:
    """NumPy's style as Markdown: each described argument becomes an item of a list."""
    text = re.split(r"(?m)^Examples\n-+\n", docstring)[0]
    text = re.sub(r"(?m)^[\w ]+\n-{3,}\n", "", text)

    def item(match: re.Match[str]) -> str:
        names = ", ".join(f"`{name}`" for name in match[1].split(", "))
        return f"- {names}: {' '.join(match[2].split())}\n"

    return re.sub(r"(?m)^(\w+(?:, \w+)*)\n((?:    .*\n?)+)", item, text).strip()


def call(name: str, function: Any) -> str:
    """The signature, without annotations."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return f"{name}{inspect.Signature([p.replace(annotation=p.empty) for p in parameters])}"


def members(cls: type) -> Iterator[tuple[str, Any]]:
    """The public methods and properties that this package gives a class, as the class has them."""
    bases = [base for base in cls.__mro__ if base.__module__.startswith("omm_dsl")]
    for name in dict.fromkeys(name for base in bases for name in vars(base)):
        member = getattr(cls, name, None)
        is_code = inspect.isroutine(member) or isinstance(member, property | cached_property)
        if is_code and name[0] != "_" and member.__doc__:
            yield name, member


def entry(name: str, value: Any, with_arguments: bool = False) -> Iterator[str]:
    yield f"### {name}"
    if with_arguments or inspect.isfunction(value):
        yield f"`{call(name, value)}`"
    yield markdown(inspect.getdoc(value) or "")
    for title, member in members(value) if inspect.isclass(value) else ():
        is_property = isinstance(member, property | cached_property)
        yield f"#### {name}.{title}"
        if not is_property:
            yield f"`{call(title, member)}`"
        yield markdown(inspect.cleandoc(member.__doc__))


def builder_functions() -> Iterator[str]:
    yield "| Function | Gives |\n|---|---|"
    for name in sorted(functions.__all__):
        if inspect.isfunction(function := getattr(functions, name)):
            meaning = " ".join(function.__doc__.split()).replace("|", "\\|")
            yield f"| `{call(name, function)}` | {meaning} |"


def reference() -> str:
    parts = [HEADER.strip(), "## omm_dsl"]
    for name in sorted(omm.__all__, key=lambda name: (name[0].isupper(), name != "Spec", name)):
        parts += entry(name, getattr(omm, name))
    parts += ["## The builder's functions", "\n".join(builder_functions())]
    for module in (import_module(f"omm_dsl.{name}") for name in MODULES):
        parts += [f"## {module.__name__}", markdown(module.__doc__ or "")]
        for name in module.__all__:
            is_made_by_users = module.__name__.endswith(("textbook", "sklearn", "river"))
            parts += entry(name, getattr(module, name), is_made_by_users)
    return "\n\n".join(parts) + "\n"
