"""Who may read what: the order of a round decides which variables each place can see."""

from __future__ import annotations

from omm_dsl.compiler.expressions.nodes import Node, Reads, smallest
from omm_dsl.errors import Span, SpecError

_NOUNS = {
    Reads.CONTEXT: "a context",
    Reads.FINITE_ACTION: "an action",
    Reads.CONTINUOUS_ACTION: "a continuous action",
    Reads.FINITE_OUTCOME: "an outcome",
    Reads.CONTINUOUS_OUTCOME: "a continuous outcome",
    Reads.OBSERVED: "only observed",
}


def limit_reads(node: Node, allowed: Reads, place: str, fix: str, span: Span | None) -> Node:
    """Return `node`, or refuse it at the first variable that `place` may not read."""
    if node.only(allowed):
        return node
    culprit = smallest(node, lambda part: not part.only(allowed))
    if culprit.op != "var":
        fix = "Remove it: each statement already averages over the rounds."
        raise SpecError(f"`mean` has no meaning in {place}", culprit.span or span, fix)
    name, noun = culprit.value.name, _NOUNS[culprit.value.sort]
    if culprit.value.values and culprit.value.sort & Reads.ACTION:
        noun = _NOUNS[Reads.FINITE_ACTION]
    raise SpecError(f"{place} cannot read '{name}', which is {noun}", culprit.span or span, fix)
