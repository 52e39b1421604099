"""Check a whole program, statement by statement, and collect its mistakes in one pass.

`resolve_names` is the entry point. Each kind of statement has a module of its own in this package.
"""

from __future__ import annotations

from typing import NamedTuple

from omm_dsl.compiler.checking import declarations
from omm_dsl.compiler.checking.averages import resolve_average, resolve_objective
from omm_dsl.compiler.checking.declarations import key_of, resolve_groups
from omm_dsl.compiler.checking.estimates import resolve_estimate
from omm_dsl.compiler.checking.partial_feedback import (
    resolve_seen,
    shared_columns,
    unobserved_reads,
)
from omm_dsl.compiler.checking.resolver import Resolver
from omm_dsl.compiler.checking.responses import resolve_response, response_conflicts
from omm_dsl.compiler.checking.scope import (
    AlreadyReported,
    Bindings,
    Checked,
    Indexed,
    Meaning,
    Namespace,
    Symbol,
    on_line,
)
from omm_dsl.compiler.checking.typing_rules import limit_reads
from omm_dsl.compiler.elements import Array, Elements, Role, placeholder_value
from omm_dsl.compiler.expressions import budget, nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.errors import Diagnostic, SpecError
from omm_dsl.language import tree
from omm_dsl.tables.columns import Kind

# Checking stops once it has found this many.
MOST_MISTAKES = 10
BEFORE_OUTCOME = Reads.CONTEXT | Reads.ACTION


class Survey(NamedTuple):
    """The result of checking as much of a program as possible.

    `symbols` has the declared values and sets, by name, but not the functions.
    """

    checked: Checked
    symbols: dict[str, Symbol]
    mistakes: list[Diagnostic]


def resolve_names(program: tree.Program) -> Checked:
    """Check a program, and raise one `SpecError` with all the mistakes that were found."""
    checked, _, mistakes = survey(program)
    if mistakes:
        raise SpecError.of(mistakes)
    return checked


def refuse_leaks(elements: Elements) -> None:
    """Refuse a spec that reads one column both before its action and after it."""
    revealed = {
        variable.column_name: variable
        for variable in elements.declared(Reads.OUTCOME | Reads.OBSERVED)
        if variable not in elements.computed
    }
    derived = set(elements.derived_contexts)
    for early in elements.declared(BEFORE_OUTCOME):
        if early not in derived and (late := revealed.get(early.column_name)):
            raise SpecError(
                f"the column '{late.column_name}' holds the outcome, so it cannot also be known "
                f"before acting, as '{early.name}'",
                early.span,
                "An outcome is not its own forecaster, feature or group. Leave it out of those, "
                "or give its earlier values a column of their own.",
            )


def refuse_idle_objective(elements: Elements) -> None:
    """Refuse an objective that reads no action, and so would leave the choice to ties."""
    objective = elements.objective
    if not objective:
        return
    value = nodes.make("add", *(instance.value for instance in objective.instances))
    if value.reads_any(Reads.ACTION):
        return
    action = elements.declared(Reads.ACTION)[0].name
    outcomes = [v.name for v in nodes.variables(value) if v.sort & Reads.OUTCOME]
    outcome = outcomes[0].partition("[")[0] if outcomes else "reward"
    fix = (
        "An outcome is the same whatever is played. If it depends on the action, declare one for "
        f"each action, and read the one that was played:\n  outcome {outcome}[k in ACTIONS]: … "
        f'from "{outcome}" seen when {action} == k\n  {objective.name} mean({outcome}[{action}])'
    )
    past_actions = {
        each.variable for each in elements.memories if each.value.reads_any(Reads.ACTION)
    }
    if past_actions.intersection(nodes.variables(value)):
        fix = "The learner does not plan for later rounds. Write what this round's action brings."
    raise SpecError("no action can move this objective", objective.span, fix)


def survey(program: tree.Program, is_whole: bool = True) -> Survey:
    """Check a program, and return its mistakes instead of raising them.

    If `is_whole` is false, the checks of the program as a whole are skipped, such as that it has an
    action.
    """
    with budget.metered():
        return _Checker(program).run(is_whole)


class _Checker:
    """Checks a program's statements in order, and builds the checked spec."""

    def __init__(self, program: tree.Program) -> None:
        self.statements = program.statements
        round_number = Variable("t", "t", Reads.CONTEXT, Kind.NUMBER, 1, whole=True)
        self.checked = Checked(round_number, program=program)
        self.resolver = Resolver(self.checked)
        # Losses, requirements, tracks, emits and objectives cannot be read, so their names may
        # repeat those of values. A `respond` statement has the name of its action.
        self.output_names = Namespace()
        self.responses = Namespace()
        self.input_columns: set[str] = set()
        # For each output column, whether it may also be an input column.
        self.output_columns: dict[str, bool] = {}

    def run(self, is_whole: bool) -> Survey:
        for position, statement in enumerate(self.statements):
            self._namespace(statement).reserve(statement, position)
        mistakes: list[Diagnostic] = []
        for position, statement in enumerate(self.statements):
            self.resolver.begin(position)
            symbol = Symbol(statement, position)
            try:
                symbol = self._namespace(statement).claim(statement)
                symbol.meaning = self._check_statement(statement, symbol)
            except AlreadyReported:
                symbol.failed = True
            except SpecError as error:
                symbol.failed = True
                mistakes += (mistake.or_at(statement.span) for mistake in error.diagnostics)
                if self.resolver.terms.is_exhausted or isinstance(error, budget.TooMuchWork):
                    break
                if len(mistakes) >= MOST_MISTAKES:
                    break
        if is_whole and not mistakes:
            mistakes = self._check_whole_program()
        return Survey(self.checked, self.resolver.values.symbols, mistakes)

    def _namespace(self, statement: tree.Statement) -> Namespace:
        if isinstance(statement, tree.Let) and statement.parameters is not None:
            return self.resolver.functions
        if isinstance(statement, tree.Average | tree.Emit | tree.Prefer):
            return self.output_names
        return self.responses if isinstance(statement, tree.Respond) else self.resolver.values

    def _check_statement(self, statement: tree.Statement, symbol: Symbol) -> Meaning | None:
        """Add a statement to the checked spec, and return its name's meaning, if it has one."""
        resolver = self.resolver
        checked = self.checked
        match statement:
            case tree.Param():
                return declarations.resolve_param(resolver, statement)
            case tree.Set():
                return resolver.finite_set(statement.value, {})
            case tree.Declaration():
                return self._check_declaration(statement, symbol)
            case tree.Groups():
                groups = resolve_groups(resolver, statement)
                checked.groups += groups.members
                checked.derived += [m.registry for m in groups.members if m.registry]
                return groups
            case tree.Let() if statement.parameters is not None:
                if len(set(statement.parameters)) < len(statement.parameters):
                    raise SpecError("two parameters have one name", statement.span, "Rename one.")
                return statement
            case tree.Let():
                return _table(statement.indices, self._unrolled(statement))
            case tree.Estimate():
                estimates = resolve_estimate(resolver, statement)
                checked.derived += [estimate for _, estimate in estimates]
                checked.variables += [estimate.variable for _, estimate in estimates]
                entries = [(bindings, nodes.var(each.variable)) for bindings, each in estimates]
                return _table(statement.indices, entries)
            case tree.Respond():
                checked.responses.append(resolve_response(resolver, checked, statement))
            case tree.Average():
                averages = checked.tracks if statement.keyword == "track" else checked.statements
                averages.append(resolve_average(resolver, statement))
            case tree.Prefer(name="minimize" | "maximize"):
                resolve_objective(resolver, checked, statement)
            case tree.Prefer():
                fix = (
                    "A preference is weighed before the outcome is known. Write "
                    "`minimize mean(…)`, which predicts the outcome."
                )
                value = resolver.number(statement.value, {})
                checked.preference = limit_reads(value, BEFORE_OUTCOME, "`prefer`", fix, value.span)
            case tree.Emit():
                self._check_emit(statement)
        return None

    def _check_emit(self, statement: tree.Emit) -> None:
        fix = "It is written out with the action. Use `track` for an average."
        for bindings, value in self._unrolled(statement):
            name = declarations.column_name(statement, statement.indices, bindings)
            self._claim_output(name, statement)
            self.checked.emits[name] = limit_reads(value, BEFORE_OUTCOME, "`emit`", fix, value.span)

    def _unrolled(self, statement: tree.Let | tree.Emit) -> list[tuple[Bindings, Node]]:
        """Return each index tuple of a statement, with the statement's value at that tuple."""
        return self.resolver.unroll(
            self.resolver.index_tuples(statement.indices, {}),
            lambda bindings: (bindings, self.resolver.expression(statement.value, bindings)),
            statement.span,
            separately=True,
        )

    def _claim_output(self, column: str, statement: tree.Statement) -> None:
        # For an audit, `from` may point an action at a column that is also a context.
        may_be_input = isinstance(statement, tree.Declaration) and statement.column is not None
        if column in self.output_columns or (column in self.input_columns and not may_be_input):
            cause = f"the output column '{column}' has the name of another column"
            raise SpecError(cause, statement.span, "Rename one of them.")
        self.output_columns[column] = may_be_input

    def _claim_input(self, column: str, statement: tree.Statement) -> None:
        if column in self.output_columns and not self.output_columns[column]:
            cause = f"the column '{column}' has the name of an output column"
            raise SpecError(cause, statement.span, "Rename one of them.")
        self.input_columns.add(column)

    def _check_declaration(self, statement: tree.Declaration, symbol: Symbol) -> Meaning:
        scalars = declarations.declare(self.resolver, statement)
        for bindings, node in scalars:
            if statement.role == "action":
                self._claim_output(node.value.column_name, statement)
            else:
                self._claim_input(node.value.column_name, statement)
            if statement.seen:
                self.checked.seen_when[node.value] = resolve_seen(
                    self.resolver, statement, bindings
                )
            if statement.value:
                self.checked.computed[node.value] = self._computed_outcome(
                    statement, node, bindings
                )
        self.checked.variables += [node.value for _, node in scalars]
        indices = declarations.all_indices(statement)
        self.checked.arrays[statement.name] = Array(
            statement.name,
            tuple(node.value for _, node in scalars),
            tuple(key_of(indices, bindings) for bindings, _ in scalars),
        )
        # The `where` clause reads the variable that is being declared, so it needs its meaning now.
        symbol.meaning = _table(indices, scalars)
        if where := statement.where:
            # A clause that reads no index is the same for every scalar, and is added only once.
            reads_index = any(index.name in tree.names_in(where) for index in statement.indices)
            constrained = scalars if reads_index else [scalars[0]]
            for bindings, node in budget.paced(constrained, where.span):
                test = self.resolver.condition(where, bindings)
                self._add_constraint(statement, node.value, test)
        return symbol.meaning

    def _computed_outcome(
        self, statement: tree.Declaration, outcome: Node, bindings: Bindings
    ) -> Node:
        """Return a computed outcome's expression. It is observed whenever its sources are."""
        assert statement.value is not None
        if statement.role != "outcome" or outcome.value.simplex:
            fix = f"Write `let {statement.name} = …` to name an expression."
            cause = "only an outcome over a set or an interval can be computed"
            raise SpecError(cause, statement.span, fix)
        value = self.resolver.expression(statement.value, bindings)
        if (value.kind is Kind.TEXT) != (outcome.kind is Kind.TEXT) or value.kind is Kind.DATE:
            cause = f"this is {value.kind.value}, but '{statement.name}' is {outcome.kind.value}"
            raise SpecError(cause, statement.value.span, "Change the domain or the expression.")
        fix = "The adversary does not see the draw. Put this in the loss instead."
        allowed = Reads.CONTEXT | Reads.OBSERVED
        limit_reads(value, allowed, "a computed outcome", fix, statement.value.span)
        is_seen = self.checked.seen_condition(value)
        if is_seen == nodes.TRUE:
            return value
        self.checked.seen_when[outcome.value] = is_seen
        return nodes.make("if", is_seen, value, placeholder_value(outcome.value))

    def _add_constraint(self, statement: tree.Declaration, variable: Variable, test: Node) -> None:
        """Add the `where` clause of an action or an outcome to the spec's constraints."""
        if not variable.sort & (Reads.ACTION | Reads.OUTCOME):
            fix = "Filter the rows before the run, or use a group."
            raise SpecError("only an action or an outcome takes `where`", statement.span, fix)
        is_finite = variable.values is not None
        fix = f"It may read the context and {'finite' if is_finite else 'continuous'} "
        fix += f"{statement.role}s declared so far."
        limit_reads(test, Reads.CONTEXT | variable.sort, "this `where`", fix, statement.span)
        if statement.role == "action":
            self.checked.action_constraints += nodes.conjuncts(test)
        else:
            self.checked.outcome_constraints += nodes.conjuncts(test)

    def _check_whole_program(self) -> list[Diagnostic]:
        """Return the mistakes in how the statements fit together, once each is right by itself."""
        checked = self.checked
        statements = self.checked.statements
        last = self.statements[-1].span if self.statements else None
        first = statements[0] if statements else checked.objective
        if not first:
            fix = "Add a `require`, a `loss` or an objective; `omm new` lists examples."
            return [Diagnostic("this spec asks for nothing", last, fix)]
        if not checked.declared(Reads.ACTION):
            fix = "Declare the learner's move, as in `action p: grid(0, 1, 10)`."
            return [Diagnostic("this spec has no action", first.span, fix)]
        if other := next((o for o in statements if o.role != first.role), None):
            written = self.output_names.symbols[first.name].statement
            cause = f"a `{other.role}` cannot join the `{first.role}`{on_line(written)}"
            fix = (
                "To keep something small subject to requirements, write `minimize mean(…)` in the "
                "place of the loss. To beat a rival, require `mean(mine) <= mean(rival)`."
            )
            return [Diagnostic(cause, other.span, fix)]
        preferences = [s for s in self.statements if isinstance(s, tree.Prefer)]
        if len(preferences) > 1:
            earlier, later = preferences[:2]
            cause = f"a `{later.name}` cannot join the `{earlier.name}`{on_line(earlier)}"
            return [Diagnostic(cause, later.span, "Make them one objective, with weights.")]
        if preferences and Role.LOSS in checked.roles:
            fix = "Add it to the loss instead, or write the loss as a requirement."
            cause = f"`{preferences[0].name}` needs a `require`, not a `loss`"
            return [Diagnostic(cause, preferences[0].span, fix)]
        return response_conflicts(checked) or shared_columns(checked) or unobserved_reads(checked)


def _table(indices: tuple[tree.Index, ...], entries: list[tuple[Bindings, Node]]) -> Meaning:
    """Return a table of these entries, or the one entry if there are no indices."""
    if not indices:
        return entries[0][1]
    return Indexed({key_of(indices, bindings): node for bindings, node in entries}, len(indices))
