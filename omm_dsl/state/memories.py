"""What a changed spec keeps of each *memory*, which is a `previous` or a `total`."""

from __future__ import annotations

import itertools
import math
import warnings
from collections import Counter
from collections.abc import Collection, Hashable

from omm_dsl.base import limits
from omm_dsl.compiler.elements import Memory
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Reads, Variable
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.memories import fits
from omm_dsl.engine.rules.rule import Saved
from omm_dsl.errors import DataWarning, SpecError, StateError
from omm_dsl.state.estimates import Outlines


def matching_memories(old: Form, new: Form, changed: Collection[str]) -> dict[str, str]:
    """Return, for each new memory that continues an old one, the old one's name.

    A memory continues if it computes the same. A total also continues if it is written the same.
    `changed` names the Python functions that now give other values.
    """
    old_outlines = Outlines(old, changed)
    new_outlines = Outlines(new, changed)
    by_outline = {
        _outline(old_memory, old_outlines): old_memory.variable.name for old_memory in old.memories
    }
    written_alike = _unambiguous_totals(old) & _unambiguous_totals(new)
    names = {}
    for memory in new.memories:
        name = memory.variable.name
        # Match by text first. If two params swapped values, their outlines would swap the totals.
        if name in written_alike:
            names[name] = name
        elif (outline := _outline(memory, new_outlines)) in by_outline:
            names[name] = by_outline[outline]
    return names


def _outline(memory: Memory, outlines: Outlines) -> Hashable:
    """Return a key that two memories share if they compute the same."""
    keys = [] if memory.key is None else [memory.key]
    return memory.variable.is_total, outlines(memory.value, *keys)


def _unambiguous_totals(form: Form) -> set[str]:
    """Return the names of the totals that no other total is written like.

    A `let` that is used with two arguments gives two totals of one text, told apart by " #N".
    """
    names = [each.variable.name for each in form.memories if each.variable.is_total]
    written = Counter(name.partition(" #")[0] for name in names)
    return {name for name in names if written[name] == 1}


def adopted_memories(saved: Saved, new: Form, names: dict[str, str]) -> Saved:
    """Return the component "memories" for a new form. `names` is from `matching_memories`."""
    adopted = Saved()
    for memory in new.memories:
        name = memory.variable.name
        if name in names and fits(memory, saved.fields[names[name]]):
            adopted.fields[name] = saved.fields[names[name]]
    return adopted


def check_totals(adopted: Saved, old: Form, new: Form, may_restart: bool) -> None:
    """Warn of each total that starts again at 0.

    If an action's `where` reads it, it is a cap, and is refused instead unless it `may_restart`.
    """
    capped = _read_by_where(new)
    for memory in new.memories:
        variable = memory.variable
        if not variable.is_total or variable.name in adopted.fields or _was_zero(memory, old):
            continue
        if variable in capped and not may_restart:
            raise StateError(
                f"`{variable.name}` cannot be carried over from the old spec, so the cap on it "
                "would start again at 0.\nWrite the total as it was, and put what changes in a "
                "`param` or a `let`. To let it start again, pass --restart-totals (in Python, "
                "`restart_totals=True`)."
            )
        message = f"`{variable.name}` is new, so it starts at 0."
        warnings.warn(message, DataWarning, stacklevel=2)


def _read_by_where(form: Form) -> set[Variable]:
    """Return the variables that some action's `where` reads, directly or through a memory."""
    read = set(nodes.variables(*form.action_constraints))
    for memory in reversed(form.memories):
        if memory.variable in read:
            read.update(nodes.variables(memory.value))
    return read


def _was_zero(memory: Memory, old: Form) -> bool:
    """Whether a total's term was always 0 under the old spec, as it is for an action that is new.

    The term is tried at every old value of its finite variables.
    """
    old_variables = {variable.name: variable for variable in old.variables}
    domains = {}
    for variable in nodes.variables(memory.value):
        old_variable = old_variables.get(variable.name)
        if old_variable is None and variable.sort & Reads.ACTION and "[" in variable.name:
            # An indexed action has one more member, which was never taken.
            is_member = variable.name.partition("[")[0] in old.arrays
            if is_member and variable.low <= 0 <= variable.high:
                domains[variable] = (nodes.ZERO.value,)
        elif (
            old_variable is not None
            and old_variable.values
            and old_variable.kind is variable.kind
            and not old_variable.optional
        ):
            domains[variable] = old_variable.values
    if math.prod(map(len, domains.values())) > limits.JOINT_VALUES:
        return False
    sorts = Reads.CONTEXT | Reads.ACTION
    for values in itertools.product(*domains.values()):
        case = dict(zip(domains, values, strict=True))
        try:
            term = nodes.substitute(memory.value, case, sorts)
        except SpecError:
            # An old value is no longer an index of some table.
            return False
        if term != nodes.ZERO:
            return False
    return True
