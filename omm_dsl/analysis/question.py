"""What the provers share: their budget of work, and the bounds on the AMF value found so far."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from omm_dsl.analysis.envelope import Region
from omm_dsl.analysis.witnesses import Witness, WitnessSearch, sample_games
from omm_dsl.compiler.elements import Role
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.compiler.lowering.form import Form, Subgame
from omm_dsl.compiler.passes import declarations, form_of
from omm_dsl.engine.backends.strategy_sets import StrategySets
from omm_dsl.engine.inputs import Inputs
from omm_dsl.language import tree

DEFAULT_STEPS = 120_000
# A search ends once its bounds are within this share of a coordinate's size.
PRECISION = 1e-6
# They must also be within this share of any tolerance or limit in the spec.
MARGIN_PRECISION = 1e-3
# A value that is exactly 0 may come out as this share of the terms that cancel in it.
ROUNDING = 1e-13


@dataclass
class Budget:
    """The work that the provers may still do.

    Work is counted in steps and not in seconds, so that verdicts repeat.
    """

    steps: int
    # This is told of all the steps that are taken, to show progress.
    report: Callable[[int], None] = lambda _: None
    # A larger budget of which this is a share. Steps count against both, and either can run out.
    parent: Budget | None = None
    # How many steps of `charge_for_size` are still free.
    waived: int = 0

    def spend(self, steps: int) -> bool:
        """Take some steps, and return whether any are left."""
        self.report(steps)
        self.steps -= steps
        parent_has_steps = self.parent is None or self.parent.spend(steps)
        return parent_has_steps and self.steps > 0

    def charge_for_size(self, steps: int) -> None:
        """Take extra steps for a large computation, from the outermost budget alone.

        The outermost budget bounds the time. A share only sets how far one search goes before the
        next is tried, and that should not depend on the game's size.
        """
        self.report(steps)
        if self.parent:
            self.parent.charge_for_size(steps)
        else:
            self.steps -= max(steps - self.waived, 0)
            self.waived = max(self.waived - steps, 0)


class Question:
    """The question of a subgame's AMF value, with the bounds on it that are proved so far.

    The value is the largest over the contexts that agree with `fixed`. `subgame` should come from
    `essential_form`. `steps` is the budget, and `progress` is called with the share done.

    Attributes
    ----------
    witnesses
        The search for lower bounds. Its `value` is the best so far.
    upper, trivial_upper
        The best upper bound so far, and the one that the losses' ranges give with no search.
    region
        The set of contexts.
    has_verdict
        Whether the statements are requirements, which can be feasible or not, and not losses.
    precision, rounding
        How close the bounds must come for a search to stop, and what counts as exactly 0.
    """

    def __init__(
        self,
        subgame: Subgame,
        fixed: VariableValues,
        steps: int = DEFAULT_STEPS,
        progress: Callable[[float], None] = lambda _: None,
    ) -> None:
        self.subgame = subgame
        self.steps = steps
        self.progress = progress
        self._spent = 0
        self.has_verdict = Role.REQUIRE in subgame.roles
        self.precision = _precision(subgame) if self.has_verdict else PRECISION * subgame.magnitude
        self.rounding = min(self.precision, ROUNDING * float(subgame.line_term_size.max()))

        fixed = rebind(fixed, subgame)
        self.sets = StrategySets(subgame)
        # An objective's predictions have no part in the losses, and belong to the whole spec.
        self.inputs = Inputs(replace(subgame, predicted=[]))
        self.witnesses = WitnessSearch(sample_games(self.sets, self.inputs, fixed))
        # Fixing the keys of an `each` also fixes which of its groups a round is in.
        context = self.witnesses.games[0].context
        slots = [r.slot for r in subgame.registries if set(nodes.variables(*r.keys)) <= set(fixed)]
        self.region = Region(fixed | {slot: context[slot] for slot in slots})

        # A coordinate that does not count in a round has loss 0, so the value is then at least 0.
        floors = (
            [0.0] if subgame.layout.selectors else [game.floor for game in self.witnesses.games]
        )
        self.trivial_upper = max(float(subgame.line_high.max()), *floors)
        self.upper = self.trivial_upper

    @property
    def is_proved(self) -> bool:
        """Whether the requirements are proved feasible: the upper bound is 0 but for rounding."""
        return self.has_verdict and self.upper <= self.rounding

    @property
    def is_undecided(self) -> bool:
        """Whether there are requirements that are neither proved feasible nor in conflict."""
        return self.has_verdict and not (self.is_proved or self.witnesses.is_positive)

    @property
    def is_settled(self) -> bool:
        """Whether the bounds have met, and any verdict is in."""
        return self.upper <= self.witnesses.value + self.precision and not self.is_undecided

    def goal(self) -> float:
        """Return the upper bound at which a search may stop. It rises with the lower bound."""
        lower = self.witnesses.value
        if not self.has_verdict:
            return lower + self.precision
        if lower > self.precision:
            # The verdict is in, so the size of the conflict needs only a few digits.
            return lower + max(self.precision, 1e-3 * lower)
        return min(lower + self.precision, self.precision)

    def witness(self) -> Witness:
        return self.witnesses.witness()

    def report(self, steps: int) -> None:
        """Count some steps as done, and call `progress`."""
        # The LMF value and the search for tolerances take about as many steps again.
        self._spent += steps
        self.progress(min(self._spent / max(2 * self.steps, 1), 1.0))

    @property
    def may_have_closed_lines(self) -> bool:
        """Whether the free contexts affect which coordinates are open."""
        return any(
            self.region.free_variables(selector) for selector in self.subgame.layout.selectors
        )

    @cached_property
    def has_unsampled_games(self) -> bool:
        """Whether the games that were sampled for witnesses may fail to cover some context."""
        subgame = self.subgame
        expressions = [
            *subgame.coefficients,
            *subgame.actions.features,
            *subgame.outcomes.derived_features,
        ]
        expressions += [*subgame.action_constraints, *subgame.outcome_constraints]
        if any(map(self.region.free_variables, expressions)):
            return True
        has_all_lines = (
            len(game.lines) == len(subgame.layout.lines) for game in self.witnesses.games
        )
        return self.may_have_closed_lines and not any(has_all_lines)


def _precision(subgame: Subgame) -> float:
    """Return the precision for requirements.

    It is small beside the smallest line that can fail, so that one requirement's large units
    cannot hide another. It is also small beside each *margin*, which is a tolerance or a term that
    reads only the context, so that a wide domain cannot hide that.
    """
    may_fail = subgame.line_high > 0
    lines = (line for line, fails in zip(subgame.layout.lines, may_fail, strict=True) if fails)
    instances = {line.instance for line in lines}
    margins = {abs(float(instance.tolerance)) for instance in instances}
    for value in {instance.value for instance in instances}:
        limits = ((c, term) for c, term in nodes.summands(value) if term.reads_only(Reads.CONTEXT))
        margins.update(abs(c) * max(map(abs, subgame.ranges(term))) for c, term in limits)
    size = min(subgame.line_size[may_fail], default=subgame.magnitude)
    # A margin as small as rounding errors is ignored.
    by_margin = (MARGIN_PRECISION * margin for margin in margins if margin > 10 * ROUNDING * size)
    return float(min([PRECISION * size, *by_margin]))


def essential_form(form: Form) -> Form:
    """Return the form of the spec without the statements that no loss or requirement needs.

    Their variables would only enlarge the search, and clutter the witness.
    """
    statements = form.program.statements
    reads = [_names_read(statement) for statement in statements]
    kept = {k for k, statement in enumerate(statements) if _is_always_kept(statement)}
    while more := _statements_needed(statements, reads, kept) - kept:
        kept |= more
    program = replace(form.program, statements=tuple(statements[k] for k in sorted(kept)))
    without_variables = tree.Param | tree.Set | tree.Let | tree.Emit | tree.Average
    dropped = (statement for k, statement in enumerate(statements) if k not in kept)
    is_same_game = all(isinstance(statement, without_variables) for statement in dropped)
    has_game = form.statements and declarations(program, "action")
    return form_of(program) if has_game and not is_same_game else form


def _is_always_kept(statement: tree.Statement) -> bool:
    """Whether a statement is an average other than a `track`, or is a response."""
    if isinstance(statement, tree.Average):
        return statement.keyword != "track"
    return isinstance(statement, tree.Respond)


def _names_read(root: tree.Located) -> set[str]:
    readers = tree.Name | tree.Subscript | tree.Call | tree.Respond
    return {part.name for part in tree.walk(root) if isinstance(part, readers)}


def _statements_needed(
    statements: tuple[tree.Statement, ...], reads: list[set[str]], kept: set[int]
) -> set[int]:
    """Return the indices of the statements that the `kept` ones need.

    Those are the statements that they read, and the declarations whose `where` constrains a
    variable that they read. `reads` has the names that each statement reads.
    """
    wanted = set().union(*(reads[k] for k in kept))
    # The wanted variables, and the `let`s that depend on them.
    constrainable: set[str] = set()
    needed = set()
    for k, statement in enumerate(statements):
        is_variable = isinstance(statement, tree.Declaration | tree.Estimate)
        is_wanted = statement.name in wanted
        is_dependent = isinstance(statement, tree.Let) and reads[k] & constrainable
        if is_dependent or (is_variable and is_wanted):
            constrainable.add(statement.name)
        if isinstance(statement, tree.Declaration) and statement.where:
            is_wanted |= bool(_names_read(statement.where) & constrainable)
        if is_wanted and not isinstance(statement, tree.Average | tree.Emit | tree.Prefer):
            needed.add(k)
    return needed


def rebind(fixed: VariableValues, form: Form) -> VariableValues:
    """Return the `fixed` values, keyed by the variables of `form`. Any that it lacks are dropped.

    Each compilation makes new variables, so they are matched by name and place in the source.
    """
    variables = [form.round, *form.variables, *(registry.slot for registry in form.registries)]
    by_place = {(variable.name, variable.span): variable for variable in variables}
    rebound: VariableValues = {}
    for variable, value in fixed.items():
        place = variable.name, variable.span
        if place in by_place:
            rebound[by_place[place]] = value
    return rebound
