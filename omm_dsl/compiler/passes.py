"""The compiler's entry points, which run its passes: checking, and then lowering.

`compile_spec` is the main one. When a spec is refused, this module also tries two repairs, by
rounding an outcome or by adding `respond` statements. If one compiles, the error suggests it.
"""

from __future__ import annotations

import gc
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

from omm_dsl.compiler.checking.declarations import all_indices
from omm_dsl.compiler.checking.program import (
    refuse_idle_objective,
    refuse_leaks,
    resolve_names,
    survey,
)
from omm_dsl.compiler.checking.scope import Checked, Indexed
from omm_dsl.compiler.elements import CheckedStatement, Elements, FiniteSet, GroupSet
from omm_dsl.compiler.expressions import budget
from omm_dsl.compiler.expressions.nodes import Node, Reads
from omm_dsl.compiler.expressions.ranges import Ranges
from omm_dsl.compiler.lint import find_warnings
from omm_dsl.compiler.lowering.form import Form, Subgame
from omm_dsl.compiler.lowering.lower import lower, lower_jointly
from omm_dsl.compiler.mean_response import means_are_safe
from omm_dsl.compiler.outcome_rounding import rounded_declarations
from omm_dsl.compiler.schema import Schema
from omm_dsl.errors import Diagnostic, SpecError
from omm_dsl.language import tree
from omm_dsl.language.printer import show_statement, to_text
from omm_dsl.language.words import unused_name


@dataclass(frozen=True, eq=False)
class Compiled:
    """A program, with its normal form and the schema of its data.

    It pickles as the program alone, and is compiled again when it is unpickled.
    """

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
        """The file in which the program was written, if that is known."""
        return next((s.span.file for s in self.program.statements if s.span), None)

    def __reduce__(self) -> tuple[Any, ...]:
        return compile_program, (self.program,)

    def __deepcopy__(self, _: object) -> Compiled:
        return self


def compile_spec(program: tree.Program) -> Compiled:
    """Compile a program that a user has just written, as text or with the builder."""
    compiled = compile_program(program)
    refuse_leaks(compiled.form)
    refuse_idle_objective(compiled.form)
    return compiled


def compile_program(program: tree.Program) -> Compiled:
    """Compile a program without the two extra checks of `compile_spec`.

    Earlier releases accepted specs that those checks refuse, and their saved states must open.
    """
    try:
        with _without_garbage_collection():
            form = form_of(program)
    except SpecError as error:
        raise _with_repair(error, program) from None
    return Compiled(program, form, Schema(form, program.predicates))


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Pause the garbage collector. The passes keep what they build, so its scans find nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Outline(NamedTuple):
    """The result of compiling as much of a program as possible, for the editor.

    - `meanings` has what each declared name stands for. A table stands for a list of its entries.
    - `form` is None unless all the passes succeeded.
    """

    elements: Elements
    meanings: dict[str, FiniteSet | GroupSet | Node | list[Node]]
    form: Form | None
    errors: list[Diagnostic]
    warnings: list[Diagnostic]


def outline_of(program: tree.Program, is_whole: bool) -> Outline:
    """Compile a program, and return its errors instead of raising them.

    If `is_whole` is false, some statements have been left out, and their absence is no error.
    """
    checked, symbols, errors = survey(program, is_whole)
    meanings: dict[str, FiniteSet | GroupSet | Node | list[Node]] = {}
    for name, symbol in symbols.items():
        if isinstance(symbol.meaning, Indexed):
            meanings[name] = list(symbol.meaning.entries.values())
        elif not isinstance(symbol.meaning, tree.Let | None):
            meanings[name] = symbol.meaning
    # Lowering needs a program that would also pass as a whole one.
    if errors or (not is_whole and survey(program).mistakes):
        return Outline(checked, meanings, None, errors, [])
    try:
        refuse_leaks(checked)
        refuse_idle_objective(checked)
        form = _lower(checked)
    except SpecError as error:
        return Outline(checked, meanings, None, _with_repair(error, program).diagnostics, [])
    # With a statement missing, the names that it reads would seem to be unused.
    warnings = find_warnings(program, form) if is_whole else []
    return Outline(form, meanings, form, [], warnings)


def elements_of(program: tree.Program) -> Elements:
    """Check a program without lowering it, so that it need not have a normal form."""
    return resolve_names(program)


def form_of(program: tree.Program) -> Form:
    """Check a program and lower it to its normal form. An error suggests no repair."""
    return _lower(resolve_names(program))


def joint_form_of(program: tree.Program, ranges: Ranges | None = None) -> Subgame:
    """Return the normal form as a single game, which is not split into independent subgames.

    `ranges` bounds its expressions. The default is the narrowest bounds that the compiler finds.
    """
    checked = resolve_names(program)
    with budget.metered():
        return lower_jointly(checked, ranges or Ranges())


def with_statements(subgame: Subgame, statements: list[CheckedStatement]) -> Subgame:
    """Return a game with the same variables but these `statements`, and no track or preference."""
    elements = {each.name: getattr(subgame, each.name) for each in fields(Elements)}
    checked = replace(Checked(**elements), statements=statements, tracks=[], objective_atoms=())
    with budget.metered():
        return replace(lower_jointly(checked, subgame.ranges), is_whole_spec=subgame.is_whole_spec)


def _lower(checked: Checked) -> Form:
    with budget.metered():
        return lower(checked, Ranges())


def _with_repair(error: SpecError, program: tree.Program) -> SpecError:
    """Return the error, with any repair that compiles added to its first message."""
    repair = _repair_by_rounding(program) or _repair_by_responses(program)
    if not repair:
        return error
    first, *rest = error.diagnostics
    return SpecError.of([replace(first, fix=f"{first.fix}\n{repair}"), *rest])


def _repair_by_rounding(program: tree.Program) -> str | None:
    """Return advice to round some interval outcomes to a grid, if the spec then compiles."""
    intervals = [s for s in declarations(program, "outcome") if isinstance(s.domain, tree.Brackets)]
    if not intervals:
        return None
    try:
        elements = resolve_names(program)
    except SpecError:
        return None
    changes = {}
    for outcome in intervals:
        if replacement := rounded_declarations(elements, outcome):
            changes[outcome.name] = replacement
    statements: list[tree.Statement] = []
    for statement in program.statements:
        if statement in intervals and statement.name in changes:
            statements += changes[statement.name]
        else:
            statements.append(statement)
    if not changes or not _form_or_none(replace(program, statements=tuple(statements))):
        return None
    names = " and ".join(f"`{name}`" for name in changes)
    advice = (
        "`smooth` fails on ties, as between a bid and a price. Rounding keeps every comparison, "
        f"though other uses then read the rounded value. For that, declare {names} with:"
    )
    shown = (show_statement(line) for lines in changes.values() for line in lines)
    return "\n  ".join([advice, *shown])


def _repair_by_responses(program: tree.Program) -> str | None:
    """Return advice to add `respond` statements, if the spec then compiles.

    The advice spells out their expressions only if they are proved right, so that `check` never
    refutes it. Otherwise it leaves them for the user to fill in.
    """
    keywords = {s.keyword for s in program.statements if isinstance(s, tree.Average)}
    if "require" not in keywords or any(isinstance(s, tree.Respond) for s in program.statements):
        return None
    blank = tuple(blank_response(program, action) for action in declarations(program, "action"))
    form = _form_or_none(with_responses(program, blank))
    if not form:
        return None
    suggested = blank
    # A mean is seldom a member of a finite set.
    if not any(variable.values for variable in form.declared(Reads.ACTION)):
        proved = (each for each in obvious_responses(program) if _is_safe(program, each))
        suggested = next(proved, blank)
    lines = (show_statement(response).replace("oracle()", "…") for response in suggested)
    advice = "Or say what you would play if you knew the outcome's distribution, by adding:"
    return "\n  ".join([advice, *lines])


def _is_safe(program: tree.Program, responses: tuple[tree.Respond, ...]) -> bool:
    """Whether these responses compile, and provably meet the program's requirements."""
    form = _form_or_none(with_responses(program, responses))
    return form is not None and means_are_safe(form)


def _form_or_none(program: tree.Program) -> Form | None:
    try:
        return form_of(program)
    except SpecError:
        return None


# Each candidate set of responses costs another compilation.
MOST_CANDIDATES = 6


def declarations(program: tree.Program, role: str) -> list[tree.Declaration]:
    return [s for s in program.statements if isinstance(s, tree.Declaration) and s.role == role]


def blank_response(program: tree.Program, action: tree.Declaration) -> tree.Respond:
    """Return a `respond` statement with the action's indices, and `oracle()` as a placeholder."""
    taken = {s.name for s in program.statements} | {index.name for index in action.indices}
    # The index that a simplex implies has no name yet.
    named = (replace(i, name=i.name or unused_name("k", taken)) for i in all_indices(action))
    return tree.Respond(action.name, tuple(named), tree.Call("oracle", ()))


def _mean_responses(program: tree.Program, action: tree.Declaration) -> Iterator[tree.Respond]:
    """Yield a response for each outcome whose mean has the action's shape.

    The mean is of the outcome itself, or of the indicators `y == k` of its values.
    """
    blank = blank_response(program, action)
    sets = [index.over for index in blank.indices]
    keys = tuple(tree.Name(index.name) for index in blank.indices)
    for outcome in declarations(program, "outcome"):
        target: tree.Expr
        if sets == [index.over for index in all_indices(outcome)]:
            target = tree.Subscript(outcome.name, keys) if keys else tree.Name(outcome.name)
        elif sets == [outcome.domain] and not outcome.indices:
            target = tree.Comparison((tree.Name(outcome.name), *keys), ("==",))
        else:
            continue
        yield replace(blank, value=tree.Call("mean", (target,)))


def obvious_responses(program: tree.Program) -> Iterator[tuple[tree.Respond, ...]]:
    """Return a few ways to set every action to the mean of an outcome of the same shape."""
    choices = (_mean_responses(program, action) for action in declarations(program, "action"))
    return itertools.islice(itertools.product(*choices), MOST_CANDIDATES)


def with_responses(program: tree.Program, responses: tuple[tree.Respond, ...]) -> tree.Program:
    return replace(program, statements=(*program.statements, *responses))
