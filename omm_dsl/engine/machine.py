"""Run a program in the kernel's loop, and do in Python whatever the loop stops for."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Variable
from omm_dsl.compiler.expressions.values import FunctionError, RowLocator
from omm_dsl.engine.assembler import Assembler, Bytecode, LinkedCall, PythonOperation
from omm_dsl.engine.rounds import Cells, RoundTable, Vocabulary
from omm_dsl.kernel import jit, loop
from omm_dsl.kernel.arrays import EVENT, PLAY
from omm_dsl.kernel.jit import UNLINKED, Linked, Packed, PackedList
from omm_dsl.kernel.totals import TOTAL
from omm_dsl.tables.columns import Kind

# The Python function that finishes a call. It is given the round's row, the task, and a function
# that names a row for error messages.
Helper = Callable[[int, int, RowLocator], None]
# So many texts that are no longer needed may pile up before they are dropped.
SPARE_TEXTS = 4096
NO_ROWS = np.zeros(0, int)


def link_to_loop(function: Any, first: Packed[Any]) -> Linked:
    """Link an entry that takes `first`, a round's cells and its play, the steps, and a task."""
    return jit.link(function, first, np.zeros(1), np.zeros(1, PLAY)[0], 0, 0)


def events_of(steps: int | np.ndarray, rows: np.ndarray) -> np.ndarray:
    """An event for each of some rows."""
    events = np.empty(len(rows), EVENT)
    events["steps"] = steps
    events["row"] = rows
    return events


class Machine:
    """Runs one program. It owns the registers, the spec's `total(...)`s and the `rounds` table."""

    def __init__(self, program: Bytecode, total_count: int = 0) -> None:
        self._program = program
        self.rounds = RoundTable(program.cells, program.texts)
        self.registers = program.registers.copy()
        self.memory_totals = np.zeros(total_count, TOTAL)
        self._cursor = np.zeros(1, loop.CURSOR)
        self._links = dict.fromkeys(program.links, UNLINKED)
        self._helpers: dict[Hashable, Helper] = {}
        self._event = np.zeros(1, EVENT)
        # Writing to this is many times as fast as writing a record.
        self._event_fields = self._event.view(np.int64).data
        self._most_texts = len(program.texts) + SPARE_TEXTS
        self._packed: Any = None
        self._advance: Callable[..., int] = self._prepare_and_advance

    def link(self, name: Hashable, linked: Linked = UNLINKED, helper: Helper | None = None) -> None:
        """Say what the program calls under a `name`.

        The `linked` compiled function runs first. If it is unlinked or returns False, the `helper`
        runs.
        """
        if name in self._links:
            self._links[name] = linked
            self._advance = self._prepare_and_advance
        if helper:
            self._helpers[name] = helper

    def prepare(self) -> None:
        """Compile or load all that is linked, which keeps that wait out of the first round."""
        if self._advance != self._prepare_and_advance:
            return
        program = self._program
        # A `PackedList` takes its type from its items, so one spare keeps it from being empty.
        links = PackedList([*self._links.values(), UNLINKED])
        arrays = (
            program.instructions,
            program.table,
            self.registers,
            self.memory_totals,
            self._cursor,
        )
        self._packed = Packed(loop.Interpreter(*arrays, links, self.rounds.packed))
        compiled = jit.specialised(loop.advance, self._packed, self._event)
        # Tools that size an object, as river's do, stop at a function, and would walk into numba.
        self._advance = lambda packed, events: compiled(packed, events)

    def _prepare_and_advance(self, _: Any, events: np.ndarray) -> int:
        self.prepare()
        return self._advance(self._packed, events)

    def run_event(self, steps: int, row: int, where: RowLocator) -> None:
        """Run the program for one event."""
        self._event_fields[0] = steps
        self._event_fields[1] = row
        if not self._advance(self._packed, self._event):
            self._resume(self._event, where)

    def run(self, events: np.ndarray, where: RowLocator) -> None:
        """Run the program for each event in order. If one is refused, those before it stay done."""
        done = self._advance(self._packed, events)
        if done < len(events):
            self._resume(events[done:], where)

    def _resume(self, events: np.ndarray, where: RowLocator) -> None:
        """Finish some events, in the first of which the loop has stopped."""
        try:
            while len(events):
                _, row = events.item(0)
                self._handle_stop(row, where)
                events = events[self._advance(self._packed, events) :]
        finally:
            self._cursor[0] = (0, 0)

    @property
    def steps(self) -> int:
        """The steps of the event in which the loop has stopped."""
        _, steps = self._cursor.item(0)
        return steps

    def _handle_stop(self, row: int, where: RowLocator) -> None:
        """Do what the loop stopped for: finish a call, do an operation, or raise a refusal."""
        instruction, _ = self._cursor.item(0)
        stop = self._program.stops[instruction]
        if isinstance(stop, LinkedCall):
            self._helpers[stop.name](row, stop.task, where)
        elif isinstance(stop, PythonOperation):
            self._compute(stop, row, where)
        else:
            raise stop(self.rounds.lazy_values(row), where(row))

    def _compute(self, stop: PythonOperation, row: int, where: RowLocator) -> None:
        operands = []
        for node, register in zip(stop.step.operands, stop.operands, strict=True):
            value = self.registers.item(register)
            operands.append(
                self.rounds.vocabulary.decode(value) if node.kind is Kind.TEXT else value
            )
        try:
            self.registers[stop.target] = stop.step.detail(*operands)
        except FunctionError as error:
            if not (place := where(row)):
                raise
            raise FunctionError(f"{place}: {error}") from error.__cause__

    def forget_texts(self, rows: np.ndarray) -> None:
        """If there are many texts, keep only the program's own, and those of some `rows`."""
        rounds = self.rounds
        if len(rounds.vocabulary) <= self._most_texts:
            return
        places = [place for variable, place in rounds.places.items() if variable.kind is Kind.TEXT]
        codes = np.concatenate([rounds.cells[rows][:, places].ravel(), self.registers])
        texts = rounds.vocabulary.decode(np.unique(codes)).tolist()
        # A play that was handed out goes on reading the old vocabulary.
        rounds.vocabulary = Vocabulary([*self._program.texts, *filter(None, texts)])
        self._most_texts = 2 * len(rounds.vocabulary) + SPARE_TEXTS


class Calculator:
    """Computes some expressions for one round at a time, in the kernel's loop."""

    def __init__(self, roots: Sequence[Node]) -> None:
        variables = nodes.variables(*roots)
        cells = Cells(len(roots))
        cells.add(variables)
        assembler = Assembler(cells)
        assembler.store(0, assembler.compute(roots))
        self._machine = Machine(assembler.finish())
        self._size = len(roots)
        self._numbers = [(v, cells.places[v]) for v in variables if v.kind is not Kind.TEXT]
        self._texts = [(v, cells.places[v]) for v in variables if v.kind is Kind.TEXT]
        self._text_results = [k for k, root in enumerate(roots) if root.kind is Kind.TEXT]

    def __call__(self, values: Mapping[Variable, Any]) -> list[Any]:
        rounds = self._machine.rounds
        cells = rounds.flat
        for variable, place in self._numbers:
            cells[place] = values[variable]
        if self._texts:
            self._machine.forget_texts(NO_ROWS)
        for variable, place in self._texts:
            cells[place] = rounds.vocabulary.code(values[variable])
        self._machine.run_event(0, 0, _nowhere)
        results = cells[: self._size].tolist()
        for k in self._text_results:
            results[k] = rounds.vocabulary.decode(results[k])
        return results


def _nowhere(_: int) -> str:
    return ""
