"""Check an `estimate` statement: find its target, its inputs, and the domain of its predictions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from omm_dsl.base import limits
from omm_dsl.compiler.checking import typing_rules as rules
from omm_dsl.compiler.checking.declarations import labels_of, scalar_name
from omm_dsl.compiler.checking.resolver import Resolver, check_arity
from omm_dsl.compiler.checking.scope import Bindings
from omm_dsl.compiler.checking.typing_rules import limit_reads
from omm_dsl.compiler.elements import CheckedEstimate, GroupSet, Member
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.expressions.ranges import Ranges
from omm_dsl.errors import Span, SpecError
from omm_dsl.language import tree
from omm_dsl.tables.columns import Kind

# The predicted mean of a bounded target stays this share of the range away from both ends.
MARGIN = 1e-9
# The least predicted quantile of a target that is never negative.
LEAST_POSITIVE = Fraction(1, 10**100)
# A target with a wider range than this is treated as unbounded.
WIDEST_BOUNDED = 1e50
# An input is taken for a forecast only if its range covers this share of the target's.
LEAST_RANGE_SHARE = 0.8


def resolve_estimate(
    resolver: Resolver, statement: tree.Estimate
) -> list[tuple[Bindings, CheckedEstimate]]:
    """Return the estimate at each tuple of a statement's indices, with that tuple."""
    tuples = resolver.index_tuples(statement.indices, {})
    if not tuples:
        raise SpecError("this estimates nothing", statement.span, "Give its indices some values.")
    if len(tuples) > limits.ESTIMATES:
        cause = f"this makes more than {limits.ESTIMATES:,} estimates, which is the limit"
        raise SpecError(cause, statement.span, "Use smaller sets, or give groups as inputs.")
    estimates = resolver.unroll(
        tuples,
        lambda bindings: (bindings, _resolve_scalar(resolver, statement, bindings)),
        statement.span,
        separately=True,
    )
    refuse_too_many([estimate for _, estimate in estimates], statement.span)
    return estimates


def refuse_too_many(estimates: list[CheckedEstimate], span: Span | None) -> None:
    """Refuse estimates that have too many features between them."""
    features = sum(2 * len(estimate.inputs) + estimate.group_count for estimate in estimates)
    if features > limits.FEATURES:
        cause = (
            f"this gives its estimates more than {limits.FEATURES:,} features, which is the limit"
        )
        raise SpecError(cause, span, "Use fewer groups, or a lower `max`.")


def _resolve_scalar(
    resolver: Resolver, statement: tree.Estimate, bindings: Bindings
) -> CheckedEstimate:
    target, level = _target_and_level(resolver, statement.value, bindings)
    forecasts = _declared_forecasts(resolver, statement, bindings)
    given, groups = _inputs(resolver, statement, bindings)
    if statement.has_trees and not (forecasts or given or groups):
        raise SpecError("these trees have nothing to read", statement.span, "Add `given INPUTS`.")
    low, high = Ranges()(target)
    if low == high:
        raise SpecError("this target never changes", statement.value.span, "Use a `param` instead.")
    name = scalar_name(statement, statement.indices, bindings)
    column = "_".join([statement.name, *labels_of(statement.indices, bindings)])
    return make_estimate(
        statement.name,
        name,
        column,
        target,
        level=level,
        forecasts=forecasts,
        given=given,
        groups=groups,
        has_trees=statement.has_trees,
        span=statement.span,
    )


def make_estimate(
    statement: str,
    name: str,
    column: str,
    target: Node,
    level: float | None = None,
    forecasts: Sequence[Node] = (),
    given: Sequence[Node] = (),
    groups: tuple[Member, ...] = (),
    has_trees: bool = False,
    span: Span | None = None,
) -> CheckedEstimate:
    """Return an estimate of the mean of `target`, or of its quantile at `level`.

    `forecasts` and `given` are the inputs after `from` and after `given`. `name` and `column` are
    those of the new variable that holds the prediction.
    """
    inputs = tuple(dict.fromkeys([*forecasts, *given]))
    ranges = Ranges()
    low, high = map(float, ranges(target))
    domain: tuple[Fraction | float, ...] = (-math.inf, math.inf)
    logit_range: tuple[float, float] | None = None
    has_log_link = False
    if level is not None and low >= 0:
        domain = (LEAST_POSITIVE, math.inf)
        has_log_link = not forecasts
    elif level is None and high - low < WIDEST_BOUNDED:
        domain = _strictly_inside(low, high)
        # A forecast that can leave the target's range has no log-odds.
        if all(low <= ranges(node)[0] and ranges(node)[1] <= high for node in forecasts):
            logit_range = (low, high)
        if not forecasts:
            forecasts = [node for node in inputs if _looks_like_forecast(node, ranges, low, high)]
    variable = Variable(name, column, Reads.CONTEXT, Kind.NUMBER, domain[0], domain[1], span=span)
    return CheckedEstimate(
        statement,
        variable,
        target,
        level,
        inputs,
        groups,
        logit_range=logit_range,
        forecasts=tuple(node in forecasts for node in inputs),
        has_log_link=has_log_link,
        has_trees=has_trees,
    )


def _strictly_inside(low: float, high: float) -> tuple[Fraction, ...]:
    """Return an interval with each end moved in by the `MARGIN`, and by at least one float."""
    margin = MARGIN * (high - low)
    inner_low = max(low + margin, math.nextafter(low, high))
    inner_high = min(high - margin, math.nextafter(high, low))
    return tuple(Fraction(repr(end)) for end in sorted((inner_low, inner_high)))


def _looks_like_forecast(node: Node, ranges: Ranges, low: float, high: float) -> bool:
    """Whether an input fills all or most of the target's range, and has more than two values."""
    if node.kind is Kind.TEXT:
        return False
    least, most = ranges(node)
    fills_range = low <= least and most <= high and most - least >= LEAST_RANGE_SHARE * (high - low)
    is_binary = node.kind is Kind.BOOL or (node.op == "var" and len(node.value.values or ()) == 2)
    return bool(fills_range and not is_binary)


def _target_and_level(
    resolver: Resolver, expr: tree.Expr, bindings: Bindings
) -> tuple[Node, float | None]:
    """Return the target of a `mean` or a `quantile`, and the quantile's level or None."""
    if not (isinstance(expr, tree.Call) and expr.name in ("mean", "quantile")):
        fix = "Write `mean(TARGET)` or `quantile(TARGET, 0.9)`. `let` names any other expression."
        raise SpecError("an estimate is a `mean` or a `quantile`", expr.span, fix)
    check_arity(expr, 1 if expr.name == "mean" else 2)
    written = expr.arguments[0]
    level = None
    fix = "An estimate is of the world, whatever is played. Use the outcome and the context."
    allowed = Reads.CONTEXT | Reads.OUTCOME | Reads.OBSERVED
    target = limit_reads(
        resolver.number(written, bindings), allowed, "an estimate", fix, written.span
    )
    if expr.name == "quantile":
        level = float(resolver.constant(expr.arguments[1], bindings))
        if not 1e-6 <= level <= 1 - 1e-6:
            fix = "Give a probability strictly between 0 and 1, such as 0.9."
            raise SpecError(
                f"there is no quantile at the level {level:g}", expr.arguments[1].span, fix
            )
    return target, level


def _declared_forecasts(
    resolver: Resolver, statement: tree.Estimate, bindings: Bindings
) -> list[Node]:
    """Return the forecasts that a statement lists after `from`."""
    fix = "A forecast must be known before acting."
    return [
        limit_reads(rules.number(node, expr.span), Reads.CONTEXT, "a forecast", fix, expr.span)
        for expr in statement.forecasts
        for node in resolver.elements(expr, bindings)
    ]


def _inputs(
    resolver: Resolver, statement: tree.Estimate, bindings: Bindings
) -> tuple[tuple[Node, ...], tuple[Member, ...]]:
    """Return the expressions and the groups that a statement lists after `given`, each once."""
    inputs: list[Node] = []
    groups: list[Member] = []
    for expr in statement.inputs:
        meaning = isinstance(expr, tree.Name) and resolver.lookup(expr.name, expr.span, bindings)
        if isinstance(meaning, GroupSet):
            groups += meaning.members
            continue
        for node in resolver.elements(expr, bindings):
            if not (node.kind is Kind.TEXT or node.is_mixed):
                rules.number(node, expr.span)
            fix = "An input must be known before acting."
            inputs.append(limit_reads(node, Reads.CONTEXT, "an input", fix, expr.span))
    return tuple(dict.fromkeys(inputs)), tuple(dict.fromkeys(groups))
