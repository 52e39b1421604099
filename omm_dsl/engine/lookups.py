"""Values that only Python can add to a context: a group's number in an `each`, or a text's hash.

Python looks them up for many rounds at once, ahead of the loop. Only a lookup that reads something
which the loop computes, such as a memory, makes the loop stop for it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from omm_dsl.base.labels import text_code
from omm_dsl.compiler.elements import Registry
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.evaluate import Evaluator
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.expressions.values import RowLocator, VariableValues
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.groups import SeenGroups
from omm_dsl.tables.columns import Kind


@dataclass(frozen=True, eq=False)
class Lookup:
    """A `variable` that Python works out from those that it `reads`.

    Its `source` is the `each` whose slot it is, or the text whose hash it is.
    """

    variable: Variable
    reads: list[Variable]
    source: Registry | Evaluator


def slot_lookup(registry: Registry) -> Lookup:
    return Lookup(registry.slot, nodes.variables(*registry.keys), registry)


def text_lookup(text: Node) -> Lookup:
    variable = Variable("", "", Reads.CONTEXT, Kind.NUMBER)
    return Lookup(variable, nodes.variables(text), Evaluator([text]))


def lookups_ahead(lookups: list[Lookup], form: Form) -> list[Lookup]:
    """The lookups that read only what a row gives, and so can be done before the loop runs."""
    worked_out = {*form.derived_contexts, *(lookup.variable for lookup in lookups)}
    return [lookup for lookup in lookups if worked_out.isdisjoint(lookup.reads)]


def look_up(
    lookup: Lookup,
    values: VariableValues,
    count: int,
    where: RowLocator,
    groups: SeenGroups,
    is_frozen: bool,
) -> Any:
    """A lookup's values in so many rounds. A group that is new joins the `groups` on trial."""
    source = lookup.source
    if isinstance(source, Registry):
        groups.admit_on_trial(groups.assign(values, count, where, [source], is_frozen))
        return values[source.slot]
    (texts,) = source(values)
    if not isinstance(texts, np.ndarray):
        return np.nan if texts is None else text_code(texts)
    codes = {text: np.nan if text is None else text_code(text) for text in set(texts.tolist())}
    return [codes[text] for text in texts.tolist()]
