"""Write a round, from its context to its settlement, as one program for the kernel's loop.

    issue:   memories, estimates, points -> coefficients -> weigh, solve, draw -> emits -> memories
    settle:  what was seen -> computed outcomes -> losses, accounts, weights -> points, estimates

The program has a section for each step in kernel/arrays.py, and an event runs only those that it
names. Every check that can refuse a round comes before anything that changes the learner, so a
refused round changes nothing.
"""

from __future__ import annotations

import math
from enum import Enum, auto
from functools import partial

import numpy as np

from omm_dsl.compiler.elements import (
    Application,
    CheckedEstimate,
    Memory,
    Registry,
    placeholder_value,
)
from omm_dsl.compiler.expressions.nodes import Reads, Variable
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.engine.assembler import Assembler
from omm_dsl.engine.estimates.estimator import EstimateCells
from omm_dsl.engine.inputs import Inputs
from omm_dsl.engine.linearisation import PointCells
from omm_dsl.engine.lookups import Lookup, lookups_ahead, slot_lookup
from omm_dsl.engine.memories import MemoryRegisters
from omm_dsl.engine.rounds import Cells, Vocabulary, values_in
from omm_dsl.errors import DataError
from omm_dsl.kernel.adversary import STAGES
from omm_dsl.kernel.arrays import (
    ABANDON,
    CHOOSE,
    COMMIT,
    DERIVE,
    EMIT,
    OPPOSE,
    PREPARE,
    RECALL,
    REVEAL,
    REVEAL_PICKED,
    SETTLE,
    SHOW_DRAWN,
    SHOW_SETTLED,
    SHOW_WAITING,
)
from omm_dsl.kernel.loop import Op
from omm_dsl.kernel.play import DRAW, KEEP_ACCOUNTS, SOLVE


class Link(Enum):
    """The names under which a round calls other code, beside its estimates and its lookups."""

    PLAYER = auto()
    ADVERSARY = auto()
    # A rule in Python sets the weights before a round, and learns after it.
    SET_WEIGHTS = auto()
    LEARN_WEIGHTS = auto()
    SHOW_DRAWN = auto()
    SHOW_SETTLED = auto()
    SHOW_WAITING = auto()


class RoundProgram:
    """The `program` of a spec's rounds, and the layout of their `cells`.

    Learners of one spec share it, so it never changes. `emits` has a variable for each `emit`.
    Python fills in the `lookups_ahead` before the loop runs, and the loop stops for the other
    `lookups`.
    """

    def __init__(self, inputs: Inputs, has_python_rule: bool = False) -> None:
        form = self.form = inputs.form
        self._inputs = inputs
        self.emits = [Variable(name, name, Reads.NOTHING, x.kind) for name, x in form.emits.items()]
        self.cells = cells = Cells(inputs.width)
        # The contexts lie side by side, so that a play can take a copy of them in one go.
        self.contexts = [form.round, *form.declared(Reads.CONTEXT)]
        self.contexts += [registry.slot for registry in form.registries]
        self.actions = form.declared(Reads.ACTION)
        cells.add(self.contexts)
        self.context_cells = slice(inputs.width, cells.width)
        cells.add([*self.actions, *self.emits])
        self.outcomes = form.declared(Reads.OUTCOME | Reads.OBSERVED)
        cells.add(self.outcomes)
        self.points = PointCells(form, cells, inputs.loose)

        self.estimates = {each: EstimateCells(each, form, cells) for each in form.estimates}
        self._slots = {each: slot_lookup(each) for each in form.registries}
        self.lookups: list[Lookup] = list(self._slots.values())
        for estimate in self.estimates.values():
            self.lookups += estimate.text_codes.values()
        cells.add(lookup.variable for lookup in self.lookups)
        self.lookups_ahead = lookups_ahead(self.lookups, form)

        self._given_outcomes = [
            variable for variable in self.outcomes if variable not in form.computed
        ]
        # Whether some action may leave nothing to see, as all do in a spec with no outcome.
        self.may_see_nothing = all(variable in form.seen_when for variable in self._given_outcomes)

        self._assembler = Assembler(cells)
        self.memories = MemoryRegisters(form.memories, self._assembler)
        self._write_round(has_python_rule)
        self.program = self._assembler.finish()

    def context_in(self, copied: bytes, vocabulary: Vocabulary) -> VariableValues:
        """The context of a round, from a copy of its `context_cells`."""
        places = {variable: place for place, variable in enumerate(self.contexts)}
        return values_in(np.frombuffer(copied).tolist(), self.contexts, places, vocabulary)

    def _write_round(self, has_python_rule: bool) -> None:
        write = self._assembler
        with write.during(DERIVE):
            self._write_derived()
        with write.during(RECALL):
            self._write_recalled()
        self.points.write_reading(write)
        with write.during(PREPARE):
            self._inputs.write_context(write)
        if self._inputs.has_choice:
            with write.during(CHOOSE):
                if has_python_rule:
                    write.call(Link.SET_WEIGHTS)
                write.call(Link.PLAYER, SOLVE)
                write.call(Link.PLAYER, DRAW)
                self._inputs.write_actions(write)
        with write.during(EMIT):
            emitted = write.compute(list(self.form.emits.values()))
            for variable, register in zip(self.emits, emitted, strict=True):
                write.assign(variable, register)
        with write.during(COMMIT):
            latest = self.memories.write_terms(write)
        with write.during(SHOW_DRAWN):
            write.call(Link.SHOW_DRAWN)
        with write.during(OPPOSE):
            for stage in STAGES:
                write.call(Link.ADVERSARY, stage)
        with write.during(REVEAL_PICKED):
            self._write_picked_outcome()
        reveal = write.position
        with write.during(REVEAL):
            self._write_observed_outcome()

        # From here on, nothing refuses the round.
        with write.during(COMMIT | SETTLE | ABANDON):
            write.call(Link.PLAYER, KEEP_ACCOUNTS)
        self.points.write_moving(write)
        with write.during(COMMIT):
            self.memories.write_update(write, latest)
            if self.may_see_nothing:
                # A play whose action reveals no outcome has nothing to wait for.
                # It jumps back, and the outcome's checks run on placeholders, which always pass.
                with write.unless(write.value(self.form.any_seen_condition)):
                    write.write(Op.SETTLE_AT_ONCE, reveal)
        with write.during(SETTLE):
            for estimate in self.estimates.values():
                estimate.write_learning(write)
            if has_python_rule:
                write.call(Link.LEARN_WEIGHTS)
            with write.during(SHOW_SETTLED):
                write.call(Link.SHOW_SETTLED)
        with write.during(SHOW_WAITING):
            write.call(Link.SHOW_WAITING)

    def _write_derived(self) -> None:
        """Add to the context what the learner computes, each value after those that it reads."""
        for derived in self.form.derived:
            if isinstance(derived, Registry):
                self._look_up(self._slots[derived])
            else:
                self._assembler.assign(derived.variable, self._derived_value(derived))

    def _write_recalled(self) -> None:
        """Do the same for a play from a saved state, but keep each value that was saved with it.

        A user's function is not called again.
        """
        write = self._assembler
        for derived in self.form.derived:
            if isinstance(derived, Registry):
                self._look_up(self._slots[derived])
            elif not isinstance(derived, Application):
                computed = self._derived_value(derived)
                saved = write.load(derived.variable)
                value = write.apply(Op.IF, write.is_present(saved), saved, computed)
                write.assign(derived.variable, value)

    def _derived_value(self, derived: Application | Memory | CheckedEstimate) -> int:
        """Compute a user's function, a memory or an estimate, and return its register."""
        write = self._assembler
        if isinstance(derived, Application):
            return write.value(derived.value)
        if isinstance(derived, Memory):
            return self.memories.write_read(write, derived)
        for lookup in self.estimates[derived].text_codes.values():
            self._look_up(lookup)
        return self.estimates[derived].write_prediction(write)

    def _look_up(self, lookup: Lookup) -> None:
        if lookup not in self.lookups_ahead:
            self._assembler.call(lookup)

    def _write_observed_outcome(self) -> None:
        """Take in an outcome from data, and compute the outcomes that are defined by it."""
        for variable in self._given_outcomes:
            if variable in self.form.seen_when:
                self._hide_if_unseen(variable, is_needed=True)
        self._inputs.write_computed(self._assembler)
        self._write_outcome()

    def _write_picked_outcome(self) -> None:
        """Take in an adversary's outcome. It picks the computed ones, and nothing is observed."""
        form = self.form
        write = self._assembler
        for variable in form.declared(Reads.OBSERVED):
            write.assign(variable, write.constant(math.nan))
        for variable in (*self._given_outcomes, *form.computed):
            if variable in form.seen_when:
                self._hide_if_unseen(variable, is_needed=variable.sort is not Reads.OBSERVED)
        self._write_outcome()

    def _write_outcome(self) -> None:
        self._inputs.write_outcome(self._assembler)
        for estimate in self.estimates.values():
            estimate.write_target(self._assembler)

    def _hide_if_unseen(self, variable: Variable, is_needed: bool) -> None:
        """Replace an outcome that the action does not reveal, so that nothing can leak from it.

        If it `is_needed`, refuse a blank where it is revealed.
        """
        write = self._assembler
        is_seen = write.value(self.form.seen_when[variable])
        hidden = write.value(placeholder_value(variable))
        value = write.apply(Op.IF, is_seen, write.load(variable), hidden)
        if is_needed:
            write.check(write.is_present(value), partial(_seen_but_blank, variable))
        write.assign(variable, value)


def _seen_but_blank(variable: Variable, _: VariableValues, place: str) -> DataError:
    return DataError(
        f"{place}: column '{variable.column_name}' is blank, but after this play's action it is "
        "seen.\nFill it in."
    )
