"""Builds a `tree.Program` from Python calls, with one method for each statement of the language.

The builder refuses only what could not be written as text. The compiler makes every other check,
so both ways of writing a spec get the same messages. Users meet it as its subclass `omm.Model`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Literal, overload

from omm_dsl.base import limits
from omm_dsl.language import tree
from omm_dsl.language.expressions import (
    UNNAMED_ARRAY,
    Axis,
    Expression,
    Over,
    PythonCall,
    UnnamedTableEntry,
    as_indices,
    as_name,
    as_set,
    as_tree,
    call,
    call_without_broadcast,
    common_axes,
    entries,
    fresh_indices,
    is_array,
    refuse,
)
from omm_dsl.language.literals import caller, may_have_labels
from omm_dsl.language.tree import children, names_in, rewrite, walk
from omm_dsl.language.words import too_deep, unused_name


class Builder:
    """Collects statements. Each method that declares a name returns it, for use in later ones.

    `over` is an index or several, made by `omm.index`. A finite set may be given as a Python
    set, which is sorted, or as a list or a range, which keep their order. `about` is a caption in
    plain words, for summaries and reports. In it, `{k}` stands for the value of the index `k`.
    """

    def __init__(self) -> None:
        self._statements: list[tree.Statement] = []
        self._predicates: dict[str, tree.Predicate] = {}
        self._functions: dict[str, Callable[..., Any]] = {}
        # The values of params that have labels, such as dicts. `Model.build` matches the labels
        # with the members of the sets, which only the compiler can list.
        self._labelled: dict[str, object] = {}

    def program(self) -> tree.Program:
        """Return the statements so far, as a syntax tree."""
        return tree.Program(tuple(self._statements), dict(self._predicates), dict(self._functions))

    def param(self, name: str, value: object, *, over: Over = ()) -> Expression:
        """Declare a constant, or with `over` a table that is given as nested lists or an array.

        A dict, a Series or a frame is matched with the members of the sets by its labels.
        """
        if may_have_labels(value):
            self._labelled[as_name(name)] = copy(value)
            value = 0  # A placeholder, until `Model.build`.
        return self._add(tree.Param(as_name(name), as_indices(over), as_tree(value), span=caller()))

    def set(self, name: str, members: object) -> Expression:
        """Declare a finite ordered set."""
        return self._add(tree.Set(as_name(name), as_set(members), span=caller()))

    def context(
        self,
        name: str,
        domain: object,
        *,
        over: Over = (),
        optional: bool = False,
        column: str | None = None,
    ) -> Expression:
        """Declare a value that is known before acting. `column` is `from` in a .omm file."""
        return self._add(_declaration("context", name, domain, over, column, optional=optional))

    def action(
        self,
        name: str,
        domain: object,
        *,
        over: Over = (),
        column: str | None = None,
        where: object = None,
    ) -> Expression:
        """Declare the learner's move. To mention the action in `where`, pass a function of it."""
        return self._add(_declaration("action", name, domain, over, column, where=where))

    def outcome(
        self,
        name: str,
        domain: object,
        *,
        over: Over = (),
        column: str | None = None,
        value: object = None,
        where: object = None,
        seen: object = None,
    ) -> Expression:
        """Declare the adversary's move, which is read from a column or computed as `value`.

        `seen` is a condition on the context and finite actions. If it is given, the outcome is
        revealed only in the rounds in which it holds.
        """
        return self._add(
            _declaration("outcome", name, domain, over, column, value=value, where=where, seen=seen)
        )

    def observe(
        self,
        name: str,
        domain: object,
        *,
        over: Over = (),
        column: str | None = None,
        seen: object = None,
    ) -> Expression:
        """Declare a value that is revealed with the outcome, or only in rounds that meet `seen`."""
        return self._add(_declaration("observe", name, domain, over, column, seen=seen))

    def groups(
        self, name: str, /, *members: tree.Group | tree.Each | Mapping[str, object], **named: object
    ) -> Expression:
        """Declare groups of rounds, which may overlap.

        Give them as keywords, as dicts of such keywords, or by `omm.each` and `omm.group`. The
        value of a keyword is a condition, the name of a boolean column, or a Python function of the
        row. The last two declare a context `in_GROUP: bool`. Text cannot hold a function, so the
        printed spec expects that context as a column.
        """
        name = as_name(name)
        before = self.program()
        try:
            nodes = [node for member in (*members, named) for node in self._members(member)]
            if not nodes:
                refuse(f"`{name}` has no groups", "Give it one, such as `everyone=True`.")
            return self._add(tree.Groups(name, tuple(nodes), span=caller()))
        except Exception:
            # Remove the contexts that were declared for these groups. In a notebook, the model is
            # used again after the error.
            self._statements = [*before.statements]
            self._predicates = {**before.predicates}
            raise

    @overload
    def let(self, name: str, value: Callable[..., object]) -> Callable[..., Expression]: ...
    @overload
    def let(self, name: str, value: Expression | float, *, over: Over = ()) -> Expression: ...
    def let(self, name: str, value: object, *, over: Over = ()) -> Any:
        """Name an expression. If `value` is a Python function, define a function of the spec."""
        name = as_name(name)
        indices, value = _index_arrays(over, value)
        if not callable(value):
            return self._add(tree.Let(name, None, indices, as_tree(value), span=caller()))
        if indices:
            refuse("a function has no indices", "Pass the index to it as an argument.")
        parameters = _parameters(value)
        body = as_tree(value(*map(_reference, parameters)))
        self._add(tree.Let(name, parameters, (), body, span=caller()))
        return partial(call, name)

    def estimate(
        self,
        name: str,
        statistic: object,
        *,
        forecasts: object = (),
        given: object = (),
        trees: bool = False,
        over: Over = (),
    ) -> Expression:
        """Declare a statistic that is learnt online, and read like a context.

        Parameters
        ----------
        statistic
            `omm.mean(target)` or `omm.quantile(target, level)`.
        forecasts
            Forecasts of the target, from which the estimate starts: one, or a tuple or list.
        given
            The inputs by which it corrects those forecasts: one, or a tuple or list. An input is a
            collection of groups, an indexed variable, or an expression.
        trees
            Whether LightGBM also looks for curves and interactions among the inputs.
        """
        forecast_nodes = _one_or_several(forecasts)
        inputs = _one_or_several(given)
        indices = as_indices(over)
        value = as_tree(statistic)
        statement = tree.Estimate(
            as_name(name), indices, value, inputs, forecast_nodes, bool(trees), span=caller()
        )
        return self._add(statement)

    def respond(
        self,
        action: Expression,
        response: object,
        *,
        over: Over = (),
        means: Mapping[str, object] | None = None,
        start: object = None,
        room: bool = False,
    ) -> None:
        """Say what to play if the adversary announced its mixed strategy first.

        Parameters
        ----------
        action
            The action, as `Model.action` returned it.
        response
            An expression of the context and of `omm.mean`s. Or a function `(means, context)` of
            two dicts, which returns the action: a value, an array, or a dict by index.
        means
            For a function, the expressions whose expectations it gets, by name. An indexed name,
            or an expression of `over`, comes as an array.
        start
            The first point to try: an expression of the context, or a function of that dict.
        room
            Whether the start is a favourite, which is played for as long as it is safe.
        """
        node = action.node if isinstance(action, Expression) else None
        if not isinstance(node, tree.Name | tree.Subscript):
            refuse("`respond` takes an action first", "Pass what `m.action` returned.")
        if means is not None and not (callable(response) and isinstance(means, Mapping)):
            refuse("`means` is a dict, for a Python function", "Use `omm.mean` in an expression.")
        name = node.name
        clauses = {"respond": response, "start": start}
        indices, _, response, start = _index_arrays(over, action, response, start)
        # In the tree, a call of `oracle` stands for a Python function.
        oracle_arguments: list[object] = []
        for key, mean in (means or {}).items():
            oracle_arguments += self._named_mean(name, key, mean)
        if callable(response):
            response = call_without_broadcast("oracle", *oracle_arguments)
        if callable(start):
            start = call_without_broadcast("oracle")
        if room and start is None:
            refuse("`room` is for a start", "Pass `start=` too.")
        value = as_tree(response)
        start_node = _optional_tree(start)
        self._add(tree.Respond(name, indices, value, start_node, bool(room), span=caller()))
        for keyword, clause in clauses.items():
            if callable(clause):
                self._functions[f"{keyword} {name}"] = clause

    def _named_mean(self, action: str, key: str, value: object) -> tuple[str, object]:
        """Return an item of `means` as two arguments of `oracle`. An unnamed array gets a `let`."""
        if isinstance(value, Expression) and value.node is UNNAMED_ARRAY:
            taken = {statement.name for statement in self._statements}
            value = self.let(unused_name(f"{action}_{key}", taken), value)
        return str(key), value

    def loss(
        self, name: str, value: object, *, over: Over = (), when: object = None, about: str = ""
    ) -> None:
        """Add a loss, or one for each index. The learner keeps the largest average loss down."""
        self._add(_average("loss", name, value, over, when), about)

    def require(
        self,
        name: str,
        relation: object,
        *,
        over: Over = (),
        when: object = None,
        within: object = None,
        about: str = "",
    ) -> None:
        """Require a convex constraint on `omm.mean` terms, over the rounds that meet `when`."""
        self._add(_average("require", name, relation, over, when, within), about)

    def prefer(self, value: object, *, about: str = "") -> None:
        """Prefer a small `value`, among the strategies that keep the requirements."""
        self._add(tree.Prefer("prefer", as_tree(value), span=caller()), about)

    def minimize(self, value: object, *, about: str = "") -> None:
        """Set the objective: an `omm.mean` to make as small as the requirements allow."""
        self._add(tree.Prefer("minimize", as_tree(value), span=caller()), about)

    def maximize(self, value: object, *, about: str = "") -> None:
        """Set the objective: an `omm.mean` to make as large as the requirements allow."""
        self._add(tree.Prefer("maximize", as_tree(value), span=caller()), about)

    def track(
        self,
        name: str,
        value: object,
        *,
        over: Over = (),
        when: object = None,
        within: object = None,
        about: str = "",
    ) -> None:
        """Report an average, without any effect on what the learner plays.

        If `value` compares `omm.mean` terms, it is judged like a requirement, and may have
        `within`. Any other arithmetic of such terms, such as a ratio, is computed from their sums.
        """
        self._add(_average("track", name, value, over, when, within), about)

    def emit(
        self,
        name: str,
        value: object,
        *,
        over: Over = (),
        column: str | None = None,
        about: str = "",
    ) -> None:
        """Add an output column, which is computed from the action and the context.

        By default its header is made of `name` and the indices. `column` gives another, such as
        "in_{label}".
        """
        indices, value = _index_arrays(over, value)
        node = as_tree(value)
        header = _column(column)
        self._add(tree.Emit(as_name(name), indices, node, header, span=caller()), about)

    def _add(self, statement: tree.Statement, about: object = "") -> Expression:
        """Append a statement with its caption, and return the expression that refers to it."""
        if not isinstance(about, str | None):
            refuse("`about` takes a caption", "Pass a string.")
        _check_size(statement)
        statement = replace(statement, about=" ".join((about or "").split()))
        statement = Hoister(self._statements, self._functions).hoist_from(statement)
        self._statements.append(statement)
        return _reference_to(statement)

    def _members(self, member: object) -> list[tree.Group | tree.Each]:
        """Return the nodes for one argument of `groups`."""
        if isinstance(member, tree.Group | tree.Each):
            return [member]
        if not isinstance(member, Mapping):
            refuse("a group needs a name", "Pass it as a keyword, as in `young=age < 40`.")
        return [self._group(as_name(name), condition) for name, condition in member.items()]

    def _group(self, name: str, condition: object) -> tree.Group:
        if isinstance(condition, str) or callable(condition):
            condition = self._membership_context(name, condition)
        elif getattr(condition, "shape", ()) or isinstance(condition, list):
            refuse(
                f"the group `{name}` is given as data, and a spec holds none",
                "Add it to the data as a column, and pass that column's name.",
            )
        return tree.Group(name, (), as_tree(condition), span=caller())

    def _membership_context(self, group: str, source: str | tree.Predicate) -> Expression:
        """Return the boolean context that says which rounds are in a group, declared if need be.

        `source` is the name of a column, or a Python function of the row.
        """
        name = unused_name(f"in_{group}", {statement.name for statement in self._statements})
        if callable(source):
            self._predicates[name] = source
            return self.context(name, _reference("bool"))
        for statement in self._statements:
            match statement:
                case tree.Declaration(role="context", indices=(), domain=tree.Name("bool")):
                    column = statement.column.value if statement.column else statement.name
                    if column == source:
                        return _reference(statement.name)
        return self.context(name, _reference("bool"), column=source)


def _reference(name: str) -> Expression:
    return Expression(tree.Name(name))


def _reference_to(statement: tree.Statement) -> Expression:
    """Return the expression that refers to a statement by name.

    It is an array if the indices make a full rectangle: none has a filter, and no index's set
    depends on another index. A variable on a simplex has one more axis, for the simplex's set.
    """
    indices: tuple[tree.Index, ...] = getattr(statement, "indices", ())
    sets = [index.over for index in indices]
    members = getattr(statement, "domain", None)
    if isinstance(members, tree.Call) and members.name == "simplex":
        sets = [*sets, *members.arguments]
        members = None
    read_by_sets = names_in(*sets)
    is_rectangle = not any(index.where or index.name in read_by_sets for index in indices)
    axes = tuple(map(Axis, sets)) if is_rectangle else ()
    return Expression(tree.Name(statement.name), members=members, axes=axes)


def _index_arrays(over: Over, *parts: Any) -> tuple[Any, ...]:
    """Return `(indices, *parts)` for a statement, with each array replaced by its entry.

    A statement about arrays is repeated for each entry: `x <= y` becomes `x[i] <= y[i]`, and `i`
    is added to the indices of `over`.
    """
    indices = as_indices(over)
    axes = common_axes([part for part in parts if is_array(part)])
    if not axes:
        return indices, *parts
    # If `over` runs over exactly the arrays' sets, its indices select the entries.
    if [index.over for index in indices] == [axis.members for axis in axes]:
        keys = [Expression(tree.Name(index.name), index) for index in indices]
        return indices, *entries(parts, keys)
    taken = [Expression(tree.Name(index.name)) for index in indices]
    keys = fresh_indices(axes, lambda *keys: [*taken, *entries(parts, keys)])
    return (*indices, *as_indices(keys)), *entries(parts, keys)


def _optional_tree(value: object) -> tree.Expr | None:
    return None if value is None else as_tree(value)


def _one_or_several(values: object) -> tuple[tree.Expr, ...]:
    """Return the trees of the items of a tuple or a list, or else of the one value."""
    if isinstance(values, tuple | list):
        return tuple(map(as_tree, values))
    return (as_tree(values),)


def _column(column: str | None) -> tree.Text | None:
    if not isinstance(column, str | None):
        refuse("`column` takes the name of a column", "Pass a string.")
    return None if column is None else tree.Text(str(column), span=caller())


def _declaration(
    role: Literal["context", "action", "outcome", "observe"],
    name: str,
    domain: object,
    over: Over,
    column: str | None,
    optional: bool = False,
    value: object = None,
    where: object = None,
    seen: object = None,
) -> tree.Declaration:
    name = as_name(name)
    span = caller()
    return tree.Declaration(
        name,
        role,
        as_indices(over),
        _domain(domain),
        bool(optional),
        _column(column),
        _optional_tree(value),
        _optional_tree(where(_reference(name)) if callable(where) else where),
        _optional_tree(seen),
        span=span,
    )


def _domain(domain: object) -> tree.Expr:
    """Return the tree of a domain. Refuse a Python type, a string or an ambiguous pair."""
    match domain:
        case type() | str():
            refuse(
                f"{domain!r} is not a domain",
                "Use a set, `omm.interval(lo, hi)`, `omm.boolean`, `omm.real`, `omm.text` or "
                "`omm.date`.",
            )
        case [lo, hi] if not isinstance(domain, range) and not isinstance(lo, str | bool):
            refuse(
                "a pair of numbers could mean an interval or two values",
                f"Write `omm.interval({lo}, {hi})`, or `{{{lo}, {hi}}}` for just those two.",
            )
    return as_set(domain)


def _average(
    keyword: Literal["loss", "require", "track"],
    name: str,
    value: object,
    over: Over,
    when: object,
    within: object = None,
) -> tree.Average:
    indices, when, value, within = _index_arrays(over, when, value, within)
    condition = _optional_tree(when)
    node = as_tree(value)
    tolerance = _optional_tree(within)
    return tree.Average(as_name(name), keyword, indices, condition, node, tolerance, span=caller())


def _parameters(function: Callable[..., object]) -> tuple[str, ...]:
    """Return the names of a function's parameters. Refuse one that hides a name its body reads."""
    parameters = inspect.signature(function).parameters.values()
    if any(p.kind not in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters):
        refuse("a function takes plain parameters only", "Write it like `lambda q: (q - y) ** 2`.")
    names = tuple(as_name(parameter.name) for parameter in parameters)
    # Python tells the parameter `y` from a variable of the spec that is named "y", but the spec
    # cannot. So the body is built with placeholders, and any `y` that is left in it is a clash.
    body = as_tree(function(*(_reference(f"<{name}>") for name in names)))
    _check_size(body)
    for node in walk(body):
        if isinstance(node, tree.Name | tree.Subscript) and node.name in names:
            refuse(
                f"the parameter `{node.name}` hides another `{node.name}` that the function reads",
                "Rename the parameter.",
            )
    return names


def _check_size(root: tree.Located) -> None:
    """Refuse a tree that is too deep or too large for the parser to read back.

    Python shares subtrees, so a loop of `x = x + x` can make a tree of exponential size. The nodes
    are therefore counted a layer at a time, and only up to the limit.
    """
    layer = [root]
    count = 0
    for _ in range(limits.NESTING + 1):
        below = (child for node in layer for child in children(node))
        layer = list(islice(below, limits.SPEC_CHARACTERS + 1))
        count += len(layer)
        if count > limits.SPEC_CHARACTERS:
            refuse(
                f"written out, this is longer than {limits.SPEC_CHARACTERS:,} characters",
                "Name its repeated parts with `let`.",
            )
    if layer:
        raise too_deep(caller())


class Hoister:
    """Moves tables of constants and Python functions out of a statement, and gives them names.

    Text can refer to either only by name. A table is appended to `statements` as a `param`, and a
    function is added to `functions`.
    """

    def __init__(
        self, statements: list[tree.Statement], functions: dict[str, Callable[..., Any]]
    ) -> None:
        self._statements = statements
        self._functions = functions

    def hoist_from(self, statement: tree.Statement) -> tree.Statement:
        """Return the statement with names in place of its tables and functions."""
        if not any(isinstance(node, UnnamedTableEntry | PythonCall) for node in walk(statement)):
            return statement
        return rewrite(statement, self._hoist)

    def _hoist(self, node: tree.Located) -> tree.Located:
        if isinstance(node, UnnamedTableEntry):
            return tree.Subscript(self._declare_table(node), node.indices, span=node.span)
        if isinstance(node, PythonCall):
            name = tree.Text(self._register_function(node), span=node.span)
            return tree.Call(node.name, (name, *node.arguments[1:]), span=node.span)
        return node

    def _declare_table(self, node: UnnamedTableEntry) -> str:
        """Return the name of a `param` that holds the table. Equal tables share one."""
        values = node.table.values
        taken = names_in(*node.table.sets)
        indices = []
        for members in node.table.sets:
            indices.append(tree.Index(unused_name("i", taken), members, span=node.span))
            taken.add(indices[-1].name)
        for statement in self._statements:
            is_hoisted = statement.name.startswith("_table")
            if is_hoisted and statement == tree.Param(statement.name, tuple(indices), values):
                return statement.name
        name = unused_name("_table", {statement.name for statement in self._statements})
        self._statements.append(tree.Param(name, tuple(indices), values, span=node.span))
        return name

    def _register_function(self, node: PythonCall) -> str:
        """Return the name of the called function in `functions`, to which it is added if new."""
        provisional_name = node.arguments[0]
        assert isinstance(provisional_name, tree.Text)
        for name, function in self._functions.items():
            if function is node.function:
                return name
        name = unused_name(provisional_name.value, self._functions)
        self._functions[name] = node.function
        return name
