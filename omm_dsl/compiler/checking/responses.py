"""Check a `respond` statement, which gives an action in terms of the outcome's distribution.

The result has an expression for each variable of the action, or one Python oracle for them all.
"""

from __future__ import annotations

from collections.abc import Sequence

from omm_dsl.compiler.checking import typing_rules as rules
from omm_dsl.compiler.checking.declarations import key_of
from omm_dsl.compiler.checking.resolver import Resolver
from omm_dsl.compiler.checking.scope import Bindings, Checked
from omm_dsl.compiler.checking.typing_rules import limit_reads
from omm_dsl.compiler.elements import Array, Oracle, Response, Role, axes_of
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, make
from omm_dsl.errors import Diagnostic, SpecError
from omm_dsl.language import tree
from omm_dsl.tables.columns import Kind


def resolve_response(resolver: Resolver, checked: Checked, statement: tree.Respond) -> Response:
    resolver.lookup(statement.name, statement.span, {})
    action = checked.arrays.get(statement.name)
    if action is None or not action.variables[0].sort & Reads.ACTION:
        fix = "Name the action that answers the adversary's lottery."
        raise SpecError(f"'{statement.name}' is not an action", statement.span, fix)
    clauses = _ClauseResolver(resolver, checked, statement, action)
    start = clauses.resolve(statement.start, "start") if statement.start else None
    value = clauses.resolve(statement.value, "respond")
    return Response(action, value, start, statement.span, statement.has_room)


class _ClauseResolver:
    """Resolves the value and the `start` of one `respond` statement."""

    def __init__(
        self, resolver: Resolver, checked: Checked, statement: tree.Respond, action: Array
    ) -> None:
        self._resolver = resolver
        self._checked = checked
        self._statement = statement
        self._action = action
        self._tuples = resolver.index_tuples(statement.indices, {})
        self._earlier_actions = {
            v for earlier in checked.responses for v in earlier.action.variables
        }

    def resolve(self, expr: tree.Expr, keyword: str) -> tuple[Node, ...] | Oracle:
        """Resolve one clause. `keyword` says which: "respond" for the value, or "start"."""
        resolver = self._resolver
        statement = self._statement
        is_call = isinstance(expr, tree.Call) and expr.name == "oracle"
        if is_call and "oracle" not in resolver.functions.symbols:
            assert isinstance(expr, tree.Call)
            return self._oracle(expr, keyword)
        by_key = {key_of(statement.indices, bindings): bindings for bindings in self._tuples}
        if by_key.keys() != set(self._action.keys):
            fix = f"Give it the indices of '{statement.name}', as in `{statement.name}[k in K]`."
            if not self._action.shape:
                fix = "Remove them."
            cause = f"these are not the indices of the action '{statement.name}'"
            raise SpecError(cause, statement.span, fix)
        resolved = resolver.unroll(
            [by_key[key] for key in self._action.keys],
            lambda bindings: self._check_reads(resolver.expression(expr, bindings), expr, keyword),
            expr.span,
            separately=True,
        )
        for node, variable in zip(resolved, self._action.variables, strict=True):
            if (node.kind is Kind.TEXT) != (variable.kind is Kind.TEXT) or node.kind is Kind.DATE:
                cause = f"this is {node.kind.value}, but '{variable.name}' is {variable.kind.value}"
                raise SpecError(cause, expr.span, "Give a value that the action can have.")
        return tuple(resolved)

    def _check_reads(self, node: Node, expr: tree.Expr, keyword: str) -> Node:
        """Check what a clause reads, and return it without the means that read no outcome."""
        means = [part for part in nodes.subexpressions(node) if part.op == "mean"]
        if means and keyword == "start":
            fix = "It is tried before any lottery is announced. Use the context."
            raise SpecError("`start` cannot read a `mean`", means[0].span or expr.span, fix)
        # The mean is over the outcome, so the mean of an expression without one is the expression.
        trivial_means = {mean: mean.args[0] for mean in means if not mean.reads_any(Reads.OUTCOME)}
        for mean in set(means) - trivial_means.keys():
            fix = "Take the `mean` for each value of the action, and index those by it."
            allowed = Reads.CONTEXT | Reads.OUTCOME
            limit_reads(mean.args[0], allowed, "a response's `mean`", fix, expr.span)
        outside_means = nodes.replaced(
            node, dict.fromkeys(means, _MEAN_PLACEHOLDER) | trivial_means
        )
        fix = "The learner knows only the adversary's lottery. Put the outcome inside a `mean`."
        limit_reads(outside_means, Reads.CONTEXT | Reads.ACTION, f"`{keyword}`", fix, expr.span)
        for variable in nodes.variables(outside_means):
            if variable.sort & Reads.ACTION and variable not in self._earlier_actions:
                cause = f"this reads '{variable.name}', which has no response yet"
                raise SpecError(cause, expr.span, "Read only actions whose `respond` is above.")
        return nodes.replaced(node, trivial_means)

    def _oracle(self, call: tree.Call, keyword: str) -> Oracle:
        """Resolve `oracle("name", expression, ...)`, which stands for a Python function."""
        names = call.arguments[::2]
        written = call.arguments[1::2]
        if len(names) != len(written) or not all(isinstance(x, tree.Text) for x in names):
            fix = "Write the response in Python, with `Model.respond`."
            raise SpecError("an `oracle` takes names and expressions in turn", call.span, fix)
        means = {}
        for name, expr in zip(names, written, strict=True):
            assert isinstance(name, tree.Text)
            entries, shape = self._oracle_argument(expr)
            averaged = []
            for entry in entries:
                node = rules.number(entry, expr.span)
                if not node.reads_any(Reads.MEAN):
                    node = make("mean", node, span=expr.span)
                averaged.append(self._check_reads(node, expr, keyword))
            means[name.value] = (tuple(averaged), shape)
        function = self._checked.program.functions.get(f"{keyword} {self._action.name}")
        if function is None:
            self._checked.missing.append(f"the response of '{self._action.name}'")
        return Oracle(function, means)

    def _oracle_argument(self, expr: tree.Expr) -> tuple[Sequence[Node], tuple[int, ...]]:
        """Return the entries and the shape of one argument of an oracle.

        If it reads indices of the statement, it has an entry for each tuple of those.
        """
        read = [index for index in self._statement.indices if index.name in tree.names_in(expr)]
        if not read:
            return self._resolver.array(expr, {})
        tuples: dict[tuple[object, ...], Bindings] = {key_of(read, x): x for x in self._tuples}
        entries = [self._resolver.expression(expr, bindings) for bindings in tuples.values()]
        return entries, tuple(map(len, axes_of(list(tuples))))


# Stands for a `mean` while the rest of an expression is checked.
_MEAN_PLACEHOLDER = nodes.var(nodes.Variable("", "", Reads.CONTEXT, Kind.NUMBER))


def response_conflicts(checked: Checked) -> list[Diagnostic]:
    """Return the errors in how a spec's `respond` statements fit with its other statements."""
    if not checked.responses:
        return []
    span = checked.responses[0].span
    if Role.LOSS in checked.roles:
        fix = "Write each loss as a requirement, as in `mean(cost) <= level`."
        return [Diagnostic("`respond` needs a `require`", span, fix)]
    if checked.preference is not None:
        fix = "Give the point that you prefer as the response's `start`, and add `with room`."
        word = checked.objective.role if checked.objective else "prefer"
        return [Diagnostic(f"`respond` cannot join a `{word}`", span, fix)]
    answered = [response.action for response in checked.responses]
    return [
        Diagnostic(
            f"the action '{array.name}' has no response, though another has one",
            array.variables[0].span,
            f"Add `respond {array.name}{'[…]' if array.shape else ''} = …` too.",
        )
        for array in checked.arrays.values()
        if array.variables[0].sort & Reads.ACTION and array not in answered
    ]
