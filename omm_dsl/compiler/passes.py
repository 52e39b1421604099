"""The passes from a program to its normal form, in order."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from omm_dsl.compiler.checking.names import resolve_names
from omm_dsl.compiler.expressions import budget
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.lowering.lower import Lowering
from omm_dsl.compiler.schema import Schema
from omm_dsl.compiler.suspicion import find_warnings
from omm_dsl.errors import Diagnostic, SpecError, nearest
from omm_dsl.language import tree
from omm_dsl.language.literals import literal
from omm_dsl.language.printer import to_text


@dataclass(frozen=True, eq=False)
class Compiled:
    """A program with what the compiler made of it. It pickles as the program alone."""

    program: tree.Program
    form: Form
    schema: Schema

    @cached_property
    def warnings(self) -> list[Diagnostic]:
        return find_warnings(self.program, self.form)

    @cached_property
    def text(self) -> str:
        return to_text(self.program)

    @property
    def file(self) -> str | None:
        """Where the program was written, if that is known."""
        return next((s.span.file for s in self.program.statements if s.span), None)

    def __reduce__(self) -> tuple[Any, ...]:
        return compile_program, (self.program,)

    def __deepcopy__(self, _: object) -> Compiled:
        return self


def compile_program(program: tree.Program) -> Compiled:
    """Every pass, in order. Text and the builder have both become a `program` by now."""
    checked = resolve_names(program)
    with budget.metered(), Lowering(checked) as lowering:
        lowering.number_coordinates()
        lowering.list_actions()
        lowering.split_rows()
        lowering.choose_outcome_features()
        lowering.judge_rows()
        form = lowering.flatten()
    return Compiled(program, form, Schema(checked, program.predicates))


def with_params(program: tree.Program, values: dict[str, Any]) -> tree.Program:
    """The program with other values, given in Python or as trees, for some of its params."""
    params = [s.name for s in program.statements if isinstance(s, tree.Param)]
    for name in values:
        if name not in params:
            near = nearest(name, params)
            listed = f"Its params are: {', '.join(params)}." if params else "It declares none."
            raise SpecError(
                f"the spec has no param '{name}'", fix=f"Did you mean '{near}'?" if near else listed
            )
    statements = (
        replace(
            s,
            value=value
            if isinstance(value := values[s.name], tree.Expr)
            else literal(value, s.span),
        )
        if isinstance(s, tree.Param) and s.name in values
        else s
        for s in program.statements
    )
    return replace(program, statements=tuple(statements))
