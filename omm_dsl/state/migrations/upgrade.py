"""Bring a state of any format to the present one, and compile the spec that it was saved with."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from omm_dsl.base.options import PathLike
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.passes import Compiled, compile_program
from omm_dsl.compiler.schema import Schema
from omm_dsl.language.parser import parse
from omm_dsl.state.container import FORMAT, Arrays, Header
from omm_dsl.state.migrations import format1, format2, format3
from omm_dsl.state.migrations.specs import respelt, rounding_between, with_blanks_in_by

# For each earlier format, the step to the next.
MIGRATIONS: dict[int, Callable[[Header, Arrays, Form], tuple[Header, Arrays]]] = {
    1: format1.migrate,
    2: format2.migrate,
    3: format3.migrate,
}


def upgraded(
    path: PathLike,
    header: Header,
    arrays: Arrays,
    compiled: Compiled | None,
    objects: Mapping[str, Any],
) -> tuple[Compiled, Schema, Header, Arrays]:
    """Return a state's spec, the schema that read its rows, and its contents in the present format.

    The spec is `compiled` itself if the two differ only as `migrations/specs.py` allows.
    """
    program = parse(header["spec"], str(path), is_printed=True)
    if compiled:
        objects = compiled.program.python_objects()
    program = replace(program, **objects)
    if compiled is None and header["format"] < 3:
        program = with_blanks_in_by(program)
    saved_program = with_blanks_in_by(program)
    given_program = with_blanks_in_by(compiled.program) if compiled else saved_program
    is_same = saved_program == given_program
    saved_spec = compiled if compiled and is_same else compile_program(program)
    while header["format"] != FORMAT:
        header, arrays = MIGRATIONS[header["format"]](header, arrays, saved_spec.form)
    if compiled and not is_same:
        decimals = rounding_between(saved_program, given_program)
        if decimals:
            return compiled, saved_spec.schema, *respelt(header, arrays, decimals)
    return saved_spec, saved_spec.schema, header, arrays
