"""A learner's *memories*: each `previous` and each `total`, which pass from round to round."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from omm_dsl.compiler.elements import Memory
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.engine.assembler import Assembler
from omm_dsl.engine.machine import Machine
from omm_dsl.errors import DataError
from omm_dsl.kernel.loop import Op
from omm_dsl.kernel.totals import TOTAL
from omm_dsl.tables.columns import Kind


class MemoryRegisters:
    """A program's memories: a register for each `previous`, and a record for each total."""

    def __init__(self, memories: list[Memory], write: Assembler) -> None:
        self._memories = memories
        totals = [each for each in memories if each.variable.is_total]
        self.totals = {each: number for number, each in enumerate(totals)}
        self._last = {each: write.register(each.first) for each in memories if each not in totals}

    def write_read(self, write: Assembler, memory: Memory) -> int:
        """Compute what a round reads of a memory."""
        if memory in self._last:
            return self._last[memory]
        return write.apply(Op.READ_TOTAL, self._key(write, memory), 0, self.totals[memory])

    @staticmethod
    def _key(write: Assembler, memory: Memory) -> int:
        return write.constant(0.0) if memory.key is None else write.value(memory.key)

    def write_terms(self, write: Assembler) -> list[tuple[int, int]]:
        """Compute each memory's latest value and its key. Refuse what a total could not add."""
        latest = []
        for memory in self._memories:
            value = write.value(memory.value)
            key = self._key(write, memory)
            if memory.key is not None:
                write.check(write.is_present(key), partial(_no_term, memory, memory.key))
            if memory in self.totals:
                is_finite = write.apply(
                    Op.LESS, write.apply(Op.ABS, value), write.constant(math.inf)
                )
                write.check(is_finite, partial(_no_term, memory, memory.value))
            latest.append((value, key))
        return latest

    def write_update(self, write: Assembler, latest: list[tuple[int, int]]) -> None:
        """Carry a round that was played into the next. A blank leaves a `previous` as it was."""
        for memory, (value, key) in zip(self._memories, latest, strict=True):
            if memory in self.totals:
                write.write(Op.ADD_TERM, 0, key, value, self.totals[memory])
            else:
                last = self._last[memory]
                write.write(Op.IF, last, write.is_present(value), value, last)

    def capture(self, machine: Machine) -> dict[str, Any]:
        """By name: the value of each `previous`, and the fields of each total."""
        saved: dict[str, Any] = {}
        for memory, register in self._last.items():
            value = machine.registers.item(register)
            is_text = memory.variable.kind is Kind.TEXT
            saved[memory.variable.name] = (
                machine.rounds.vocabulary.decode(value) if is_text else value
            )
        for memory, number in self.totals.items():
            fields = zip(TOTAL.names or (), machine.memory_totals.item(number), strict=True)
            saved[memory.variable.name] = dict(fields)
        return saved

    def restore(self, machine: Machine, saved: dict[str, Any]) -> None:
        """Take back what `capture` gave. A memory that it lacks stays at its first value."""
        for memory in self._memories:
            if (kept := saved.get(memory.variable.name)) is None:
                continue
            if not fits(memory, kept):
                raise ValueError(f"a value of '{memory.variable.name}' is outside its domain")
            if memory in self.totals:
                machine.memory_totals[self.totals[memory]] = tuple(
                    kept[name] for name in TOTAL.names or ()
                )
            elif isinstance(kept, str):
                machine.registers[self._last[memory]] = machine.rounds.vocabulary.code(kept)
            else:
                machine.registers[self._last[memory]] = kept


def fits(memory: Memory, kept: Any) -> bool:
    """Whether a memory can hold what `capture` kept of it, or of an earlier one."""
    domain = memory.variable.column
    if memory.variable.is_total:
        are_finite = all(map(math.isfinite, kept.values()))
        return are_finite and domain.low <= kept["rounded"] <= domain.high and kept["size"] >= 0
    if domain.values:
        return kept in domain.values
    if domain.kind is Kind.TEXT:
        return isinstance(kept, str)
    return not isinstance(kept, str) and domain.low <= kept <= domain.high


def _no_term(memory: Memory, part: Node, values: VariableValues, place: str) -> DataError:
    """The error for a round in which a total's term or key, the `part`, has no value."""
    total = f"`{memory.variable.name}`"
    for variable in nodes.variables(part):
        if values[variable] is None or values[variable] != values[variable]:
            name = variable.name
            fix = "" if part is memory.key else f", or add `({name} if present({name}) else 0)`"
            return DataError(
                f"{place}: column '{variable.column_name}' is blank, but {total} needs it.\n"
                f"Fill it in{fix}."
            )
    return DataError(
        f"{place}: what {total} adds has no finite value here.\n"
        "Look for a division by 0, or a log or a root of a negative number."
    )
