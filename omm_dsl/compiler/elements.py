"""The records that make up a checked spec: its variables, groups, estimates and statements.

Names are resolved here, and indices are unrolled. `Elements` holds all the records of one spec.

- A *group* is a set of rounds that is defined by the context.
- An *instance* is a statement at one tuple of its indices, apart from indices over groups.
- A *line* is an instance with a sign. An `==` has two lines, and any other instance has one.
- A *coordinate* is a line in one tuple of groups. It is one entry of the vector loss.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from fractions import Fraction
from functools import cached_property
from typing import Any

from omm_dsl.base import limits
from omm_dsl.compiler.expressions.nodes import (
    MINUS_ONE,
    TRUE,
    ZERO,
    Node,
    Positions,
    Reads,
    Value,
    Variable,
    const,
    make,
    variables,
)
from omm_dsl.errors import OmmError, Span, SpecError
from omm_dsl.language import tree
from omm_dsl.tables.columns import Kind


def plain(value: Value, kind: Kind = Kind.NUMBER) -> Any:
    """Return an exact constant as users see it: a bool, int, float or str."""
    if kind is Kind.BOOL:
        return bool(value)
    if isinstance(value, Fraction):
        return int(value) if value.denominator == 1 else float(value)
    return value


def label(value: Value, kind: Kind = Kind.NUMBER) -> str:
    """Return an exact constant as it is written in a name or a message."""
    return str(plain(value, kind)).lower() if kind is Kind.BOOL else str(plain(value))


def placeholder_value(variable: Variable) -> Node:
    """Return a fixed value in a variable's domain, to replace an unobserved one.

    It does not depend on the true value, so nothing about that value can leak to the learner.
    """
    if variable.simplex:
        return const(Fraction(1, variable.simplex_size))
    if variable.values:
        return const(variable.values[0], variable.kind)
    nearest_to_zero = min(max(0, variable.low), variable.high)
    return const(nearest_to_zero, variable.kind)


@dataclass(frozen=True)
class FiniteSet:
    """An ordered finite set of values of one kind."""

    positions: Positions
    kind: Kind


@dataclass(frozen=True, eq=False)
class Registry:
    """The groups of an `each` whose keys are not known in advance, and come with the data.

    - `keys` are the expressions whose values define a group, and `key_names` their source text.
    - `limit` is the most groups that there may be.
    - `slot` is the variable that holds the number of a round's group. Groups are numbered in the
      order in which they first appear.
    """

    name: str
    keys: tuple[Node, ...]
    key_names: tuple[str, ...]
    limit: int
    slot: Variable


@dataclass(frozen=True, eq=False)
class Member:
    """One member of a `GroupSet`: some disjoint groups, so that a round is in at most one of them.

    - `slot` is an expression for the number of the round's group, or -1 if it is in none.
    - `labels` has a name for each group.
    - `registry` is set if the groups come with the data. The labels are then placeholders.
    """

    slot: Node
    labels: tuple[str, ...]
    registry: Registry | None = None
    span: Span | None = None


def slot_of(condition: Node) -> Node:
    """Return the `slot` of the one group that a condition defines: 0 where it holds, else -1."""
    return make("add", condition, MINUS_ONE, span=condition.span)


@dataclass(frozen=True)
class GroupSet:
    """The groups of a `groups` statement. Groups of different `members` may overlap."""

    members: tuple[Member, ...]

    @property
    def labels(self) -> list[str]:
        return [name for member in self.members for name in member.labels]


@dataclass(frozen=True, eq=False)
class CheckedEstimate:
    """One scalar of an `estimate` statement: a regression that is learnt online.

    - `statement` is the statement's name. It is "" if the compiler made this for an objective.
    - `variable` holds the prediction, and is read like a context.
    - `target` is the expression to predict: its mean, or its quantile at `level` if that is set.
    - `inputs` and `groups` are the features.
    - `logit_range` is the target's range if the mean is learnt as log-odds within it, or None.
    - `forecasts` says of each input whether it is itself taken to be a forecast of the target.
    - `has_log_link` says whether a quantile is learnt as a logarithm.
    - `has_trees` says whether the statement ends with `using trees`.
    """

    statement: str
    variable: Variable
    target: Node
    level: float | None
    inputs: tuple[Node, ...]
    groups: tuple[Member, ...]
    logit_range: tuple[float, float] | None = None
    forecasts: tuple[bool, ...] = ()
    has_log_link: bool = False
    has_trees: bool = False

    @property
    def texts(self) -> list[int]:
        """The places in `inputs` of those that may be text."""
        return [k for k, node in enumerate(self.inputs) if node.kind is Kind.TEXT or node.is_mixed]

    @property
    def group_count(self) -> int:
        """The number of groups among the features, whether or not a round has been in them."""
        return sum(len(member.labels) for member in self.groups)


@dataclass(frozen=True, eq=False)
class Application:
    """An `apply` that reads only the context. Its `value` is stored in `variable` once a round."""

    variable: Variable
    value: Node


@dataclass(frozen=True, eq=False)
class Memory:
    """A `previous` or a `total`: a context `variable` that the learner carries between rounds.

    In round 1 it is `first`. Afterwards a `previous` is the last round's `value`, and a `total` is
    the sum of `value` over the earlier rounds. A total starts again whenever its `key` changes.
    """

    variable: Variable
    value: Node
    first: float | str
    key: Node | None = None


@dataclass(frozen=True, eq=False)
class Array:
    """The scalar variables of one declaration, in order. `keys` has the index tuple of each."""

    name: str
    variables: tuple[Variable, ...]
    keys: tuple[tuple[Any, ...], ...]

    @cached_property
    def axes(self) -> list[list[Any]]:
        """The values along each axis, as `axes_of` finds them."""
        return axes_of(self.keys)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))


def axes_of(keys: Sequence[tuple[Any, ...]]) -> list[list[Any]]:
    """Return the values of each index, if the index tuples are their full product in order.

    Otherwise return one axis, whose values are the tuples themselves.
    """
    axes = [list(dict.fromkeys(values)) for values in zip(*keys, strict=True)]
    is_full = math.prod(map(len, axes)) == len(keys) and list(itertools.product(*axes)) == [*keys]
    return axes if is_full else [list(keys)]


@dataclass(frozen=True, eq=False)
class Oracle:
    """A Python function that gives the value, or the `start`, of a `respond` statement.

    `means` has, for each argument's name, the expressions of its entries and the shape that they
    make. `function` is None if the spec was loaded from text or from a state file.
    """

    function: Callable[..., Any] | None
    means: Mapping[str, tuple[tuple[Node, ...], tuple[int, ...]]]


@dataclass(frozen=True, eq=False)
class Response:
    """A `respond` statement: what one action would be if the outcome's distribution were known.

    - `value` may read the context, `mean`s of the outcome, and actions with an earlier response.
    - `start` is the point that the search tries first, if one is given.
    - `has_room` is set by `with room`, which makes the start a preferred move.

    `value` and `start` each have an expression for every variable of the action, or an
    `Oracle`.
    """

    action: Array
    value: tuple[Node, ...] | Oracle
    start: tuple[Node, ...] | Oracle | None
    span: Span | None
    has_room: bool = False

    @property
    def expressions(self) -> list[Node]:
        """The expressions to evaluate: the response's values, or its oracle's arguments."""
        if isinstance(self.value, Oracle):
            return [node for entries, _ in self.value.means.values() for node in entries]
        return list(self.value)


@dataclass(frozen=True, eq=False)
class Atom:
    """A convex function of the means of some `arguments`, in a requirement or an objective.

    A round is played against a linearisation of the function: the inner product of a `point` with
    the round's arguments. The learner moves the point between rounds. `function` is one of:

    - "norm": the Euclidean norm, which is the largest such product with a point of the unit ball.
    - "max": the largest mean, which is the largest such product with a point of the simplex.
    - "power": a power or the logarithm of one mean, which only an objective may have. The point is
      its derivative `scale * mean^exponent`, at a mean between the two `ends`.

    `when` is a condition on the action. A round in which it fails adds 0 to every argument.
    `is_on_right` says whether the atom was written on the right side of a requirement.
    """

    function: str
    arguments: tuple[Node, ...]
    when: Node = TRUE
    point: tuple[Variable, ...] = ()
    is_on_right: bool = False
    scale: float = 1.0
    exponent: float = 0.0
    ends: tuple[float, float] = (0.0, 0.0)
    span: Span | None = None


@dataclass(frozen=True, eq=False)
class Instance:
    """A statement at one tuple of its indices, apart from the indices that only range over groups.

    For each of its `signs` it has the loss `gate * (sign * value - tolerance)`, which counts in the
    rounds where `condition` holds.

    - `index` has the value of each index, by name.
    - `condition` is the part of `when` that reads only the context, and `gate` is the rest.
    - `relation`, `tolerance` and `sides` are a comparison's operator, its `within`, and its left
      and right sides. `value` is then the left side minus the right.
    - `formula` is set for a track or an objective that is a function of means. Such a statement has
      an instance for each mean, and only the first instance holds the formula.
    - `atoms` are a requirement's convex terms. `value` and `sides` include their linearisations,
      and `affine` is the value without them.
    - `members` is set if the statement has atoms. Overlapping groups need separate points, so the
      statement then has an instance for each choice of one `Member` from each axis of groups.
    """

    index: Mapping[str, Any]
    condition: Node
    gate: Node
    value: Node
    relation: str = "<="
    tolerance: Fraction = Fraction(0)
    sides: tuple[Node, ...] = ()
    formula: Node | None = None
    atoms: tuple[Atom, ...] = ()
    affine: Node = ZERO
    members: tuple[Member, ...] | None = None

    @property
    def signs(self) -> tuple[int, ...]:
        return {"<=": (1,), ">=": (-1,), "==": (1, -1)}[self.relation]


@dataclass(frozen=True)
class GroupLabel:
    """The value of an index over groups: the group with the number `slot` in a `member`.

    It is not simply a name, since the name may come only with the data.
    """

    member: Member
    slot: int


class Role(StrEnum):
    """What a statement asks of the learner. Its value is the keyword."""

    LOSS = "loss"
    REQUIRE = "require"
    TRACK = "track"
    MINIMIZE = "minimize"
    MAXIMIZE = "maximize"


@dataclass(frozen=True, eq=False)
class CheckedStatement:
    """A `loss`, `require`, `track` or objective, unrolled into its `instances`.

    `axes` has the groups of each index that only ranges over groups. Every instance applies once
    for each tuple of those groups.
    """

    name: str
    role: Role
    index_names: tuple[str, ...]
    axes: Mapping[str, GroupSet]
    instances: tuple[Instance, ...]
    span: Span | None


@dataclass(eq=False)
class Elements:
    """Everything that a checked spec consists of. Checking fills it in, and a `Form` extends it."""

    # The round number, `t`.
    round: Variable
    variables: list[Variable] = field(default_factory=list)
    # The expression of each outcome that is computed, and not read from the data.
    computed: dict[Variable, Node] = field(default_factory=dict)
    # The conditions in the `where` clauses of actions, and of outcomes.
    action_constraints: list[Node] = field(default_factory=list)
    outcome_constraints: list[Node] = field(default_factory=list)
    # What the learner computes before it acts, in order: each may read the earlier ones.
    derived: list[Registry | CheckedEstimate | Application | Memory] = field(default_factory=list)
    # For an objective: the estimate of each feature of the outcome, by the feature's name.
    predictions: dict[str, CheckedEstimate] = field(default_factory=dict)
    # Partial feedback: for each variable that is not always revealed, the condition that it is.
    seen_when: dict[Variable, Node] = field(default_factory=dict)
    # The variables of each declaration, by its name.
    arrays: dict[str, Array] = field(default_factory=dict)
    responses: list[Response] = field(default_factory=list)
    groups: list[Member] = field(default_factory=list)
    # Each `loss` and `require`.
    statements: list[CheckedStatement] = field(default_factory=list)
    # Each `track`, and the objective.
    tracks: list[CheckedStatement] = field(default_factory=list)
    objective_atoms: tuple[Atom, ...] = ()
    # The expression of each `emit`, by its output column.
    emits: dict[str, Node] = field(default_factory=dict)
    program: tree.Program = field(default_factory=lambda: tree.Program(()))
    # The Python functions that the spec names and does not have, as after loading it from text.
    missing: list[str] = field(default_factory=list)
    # For each Python function, the value that it gave for each tuple of constant arguments.
    tabulated: dict[str, dict[str, float]] = field(default_factory=dict)

    def declared(self, sorts: Reads) -> list[Variable]:
        """Return the variables of these sorts, including any contexts that the learner computes."""
        return [variable for variable in self.variables if int(variable.sort) & int(sorts)]

    @property
    def registries(self) -> list[Registry]:
        return [each for each in self.derived if isinstance(each, Registry)]

    @property
    def estimates(self) -> list[CheckedEstimate]:
        return [each for each in self.derived if isinstance(each, CheckedEstimate)]

    @property
    def applications(self) -> list[Application]:
        return [each for each in self.derived if isinstance(each, Application)]

    @property
    def memories(self) -> list[Memory]:
        return [each for each in self.derived if isinstance(each, Memory)]

    @property
    def explored_estimates(self) -> list[CheckedEstimate]:
        """The `predictions` that need exploration, since only some actions reveal their targets."""
        estimates = self.predictions.values()
        return [
            each for each in estimates if self.seen_condition(each.target).reads_any(Reads.ACTION)
        ]

    @property
    def required_atoms(self) -> list[Atom]:
        """The convex atoms of the requirements."""
        instances = (each for statement in self.statements for each in statement.instances)
        return [atom for instance in instances for atom in instance.atoms]

    @property
    def start_is_preferred(self) -> bool:
        """Whether a `respond` statement ends `with room`, so that the start is a preferred move."""
        return any(response.has_room for response in self.responses)

    def seen_condition(self, node: Node) -> Node:
        """Return the condition under which every variable that `node` reads is observed."""
        return make("and", *(self.seen_when[v] for v in variables(node) if v in self.seen_when))

    @property
    def any_seen_condition(self) -> Node:
        """The condition under which a round reveals anything, and so has an outcome to wait for."""
        revealed = self.declared(Reads.OUTCOME | Reads.OBSERVED)
        return make(
            "or", *(self.seen_when.get(v, TRUE) for v in revealed if v not in self.computed)
        )

    @property
    def derived_contexts(self) -> list[Variable]:
        """The contexts that the learner computes itself, and that the data do not give."""
        return [each.variable for each in self.derived if not isinstance(each, Registry)]

    def require_functions(self) -> None:
        """Raise `OmmError` if the spec lacks one of its Python functions."""
        if self.missing:
            raise OmmError(
                f"This spec needs a Python function for {self.missing[0]}, which text and state "
                "files cannot hold.\nBuild the spec in Python again, and pass it, as in "
                "`Learner.load(path, spec)`."
            )

    @property
    def objective(self) -> CheckedStatement | None:
        """The `minimize` or `maximize`, if any. It is among the `tracks`, which report its mean."""
        return next((each for each in self.tracks if each.role is not Role.TRACK), None)

    @property
    def roles(self) -> set[Role]:
        """The roles that occur among the losses and the requirements."""
        return {statement.role for statement in self.statements}


def check_coordinate_limit(
    before: int, lines: int, axes: Iterable[GroupSet], span: Span | None
) -> None:
    """Raise `SpecError` if a statement would take the spec past the limit on coordinates.

    The statement has `lines` lines for each tuple of groups on its `axes`, and the spec has
    `before` coordinates already.
    """
    tuples = math.prod(sum(len(member.labels) for member in axis.members) for axis in axes)
    if before + tuples * lines > limits.COORDINATES:
        cause = f"this makes more than {limits.COORDINATES:,} coordinates, which is the limit"
        raise SpecError(cause, span, "Use fewer groups, a lower `max`, or coarser sets.")
