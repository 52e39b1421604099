"""Write bytecode for the kernel's loop: expressions become instructions on registers."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.base.labels import exact_code
from omm_dsl.compiler.expressions.evaluate import SECONDS_PER_DAY
from omm_dsl.compiler.expressions.nodes import Node, Positions, Variable, inexact
from omm_dsl.compiler.expressions.steps import EvaluationStep, steps_of
from omm_dsl.compiler.expressions.total_rounding import with_rounding_tolerance
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.engine.rounds import Cells
from omm_dsl.kernel.loop import INSTRUCTION, Op
from omm_dsl.tables.columns import Column, Kind

# From a round's values and where the user finds it, to the error that refuses it.
Refusal = Callable[[VariableValues, str], Exception]

# The operations that are one instruction, applied in turn if there are more than two operands.
_INSTRUCTIONS = {
    "add": Op.ADD,
    "mul": Op.MULTIPLY,
    "and": Op.MULTIPLY,
    "or": Op.OR,
    "min": Op.MIN,
    "max": Op.MAX,
    "mod": Op.MODULO,
    "pow": Op.POWER,
    "lt": Op.LESS,
    "le": Op.AT_MOST,
    "eq": Op.EQUAL,
    "lattice": Op.LATTICE,
    "snap": Op.SNAP,
    "bucket": Op.BUCKET,
}
_FUNCTIONS = {
    "not": Op.NOT,
    "abs": Op.ABS,
    "sqrt": Op.SQRT,
    "exp": Op.EXP,
    "log": Op.LOG,
    "floor": Op.FLOOR,
    "round": Op.ROUND,
    "if": Op.IF,
}
_DATE_FIELDS = ("year", "month", "day")


class PythonOperation(NamedTuple):
    """A `step` that Python must compute, from the registers of its operands into its `target`."""

    step: EvaluationStep
    operands: list[int]
    target: int


class LinkedCall(NamedTuple):
    """A call of the function that is linked under this `name`, for one of its tasks."""

    name: Hashable
    task: int


@dataclass(frozen=True)
class Bytecode:
    """A finished program for the kernel's loop."""

    cells: Cells
    instructions: np.ndarray
    # The constant arrays that instructions look up, end to end.
    table: np.ndarray
    # The registers' first values.
    registers: np.ndarray
    # What Python must do when the loop stops, by the number of the next instruction.
    stops: dict[int, Refusal | PythonOperation | LinkedCall]
    # The names of the functions that it calls.
    links: list[Hashable]
    # The texts that the spec itself contains.
    texts: list[str]


class Assembler:
    """Writes `Bytecode` for rounds with these `cells`.

    A method that computes a value returns the number of the register that will hold it.
    """

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self._instructions: list[list[int]] = []
        self._table: list[float] = []
        self._registers: list[float] = []
        self._stops: dict[int, Refusal | PythonOperation | LinkedCall] = {}
        self._links: dict[Hashable, int] = {}
        self._constants: dict[float | str, int] = {}
        self._texts: set[str] = set()
        self._tables: dict[tuple[Any, ...], int] = {}
        # The registers of the expressions that are sure to have been computed by now.
        self._computed: dict[Node, int] = {}

    def finish(self) -> Bytecode:
        text_variables = [v for v in self.cells.places if v.kind is Kind.TEXT]
        fields = np.array(self._instructions, np.uint32).reshape(-1)
        return Bytecode(
            cells=self.cells,
            instructions=fields.view(INSTRUCTION),
            table=np.array(self._table, float),
            registers=np.array(self._registers, float),
            stops=self._stops,
            links=list(self._links),
            texts=sorted(self._texts.union(*(v.values or () for v in text_variables))),
        )

    # Instructions

    @property
    def position(self) -> int:
        """The number of the next instruction."""
        return len(self._instructions)

    def write(self, op: Op, target: int = 0, a: int = 0, b: int = 0, c: int = 0) -> None:
        """Add one instruction."""
        self._instructions.append([op, target, a, b, c])

    def register(self, first: float | str = 0.0) -> int:
        """A new register, which has its `first` value until an instruction writes to it."""
        self._registers.append(self._number(first))
        return len(self._registers) - 1

    def _number(self, value: float | str) -> float:
        if not isinstance(value, str):
            return value
        self._texts.add(value)
        return exact_code(value)

    def constant(self, value: float | str) -> int:
        if value not in self._constants:
            self._constants[value] = self.register(value)
        return self._constants[value]

    def apply(self, op: Op, a: int = 0, b: int = 0, c: int = 0) -> int:
        """Compute one operation into a new register."""
        target = self.register()
        self.write(op, target, a, b, c)
        return target

    def lookup(self, values: Sequence[float | str], place: int) -> int:
        """The one of some `values` whose number is in the register `place`."""
        return self.apply(Op.LOOKUP, place, self._tabulate(values))

    def rank(self, ordered: Sequence[float], register: int) -> int:
        """How many of some numbers in rising order are less than the one in a `register`."""
        return self.apply(Op.RANK, register, self._tabulate(ordered), len(ordered))

    def closest(self, domain: Column, register: int) -> int:
        """The number in a `domain` that is closest to the one in a `register`."""
        if not domain.values:
            return self.clipped(register, domain.low, domain.high)
        ordered = np.sort(domain.values)
        middles = (ordered[1:] + ordered[:-1]) / 2
        return self.lookup(ordered.tolist(), self.rank(middles.tolist(), register))

    def clipped(self, register: int, low: float, high: float) -> int:
        raised = self.apply(Op.MAX, register, self.constant(low))
        return self.apply(Op.MIN, raised, self.constant(high))

    def is_present(self, register: int) -> int:
        return self.apply(Op.EQUAL, register, register)

    def _tabulate(self, values: Sequence[float | str]) -> int:
        key = tuple(values)
        if key not in self._tables:
            self._tables[key] = len(self._table)
            for value in key:
                self._table.append(self._number(value))
        return self._tables[key]

    # Control

    def during(self, steps: int) -> Any:
        """Begin a section, which is run only in events that have one of these `steps`."""
        return self._skipped_by(Op.SKIP_UNLESS_STEP, steps)

    def unless(self, register: int) -> Any:
        """Begin a section, which is run only if the condition in a `register` is false."""
        return self._skipped_by(Op.SKIP_IF, register)

    @contextmanager
    def _skipped_by(self, op: Op, operand: int) -> Iterator[None]:
        start = self.position
        known = self._computed.copy()
        self.write(op, 0, operand)
        yield
        if self.position == start + 1:
            self._instructions.pop()
        else:
            self._instructions[start][1] = self.position
        self._computed = known

    def check(self, register: int, refusal: Refusal) -> None:
        """Refuse the round unless the condition in a `register` holds."""
        self.write(Op.CHECK, 0, register)
        self._stops[self.position] = refusal

    def call(self, name: Hashable, task: int = 0) -> None:
        """Call what is linked under a `name`. Python does what that leaves undone."""
        self.write(Op.CALL, 0, self._links.setdefault(name, len(self._links)), task)
        self._stops[self.position] = LinkedCall(name, task)

    # Cells

    def load(self, variable: Variable) -> int:
        """Read a variable's cell afresh, even if an earlier instruction has read it."""
        return self.apply(Op.LOAD, self.cells.places[variable])

    def define(self, node: Node, register: int) -> None:
        """From here to the end of the section, read an expression from a `register`."""
        self._computed[node] = register

    def store(self, first_cell: int, registers: Sequence[int]) -> None:
        """Put some registers in neighbouring cells."""
        for cell, register in enumerate(registers, first_cell):
            self.write(Op.STORE, cell, register)

    def assign(self, variable: Variable, register: int) -> None:
        """Put a register in a variable's cell.

        `compute` must not have read that variable in this section, or it will reuse the old value.
        `load` is safe.
        """
        self.store(self.cells.places[variable], [register])

    # Expressions

    def compute(self, roots: Sequence[Node]) -> list[int]:
        """Compute some expressions. Within a section, each shared part is computed once."""
        roots = with_rounding_tolerance(roots)
        for step in steps_of(roots, self._computed):
            operands = [self._operand(node) for node in step.operands]
            self._computed[step.node] = self._write_step(step, operands)
        return [self._operand(root) for root in roots]

    def value(self, node: Node) -> int:
        """Compute one expression."""
        return self.compute([node])[0]

    def _operand(self, node: Node) -> int:
        if node.constant:
            return self.constant(inexact(node.value))
        if node not in self._computed:
            self._computed[node] = self.load(node.value)
        return self._computed[node]

    def joined(self, op: Op, registers: Sequence[int]) -> int:
        """Apply an operation of two operands to any number of them, from left to right."""
        return reduce(lambda a, b: self.apply(op, a, b), registers)

    def _write_step(self, step: EvaluationStep, operands: list[int]) -> int:
        """Write the instructions for one operation on some registers, and return the result's."""
        operation = step.operation
        first = operands[0] if operands else 0
        if operation in _INSTRUCTIONS:
            return self.joined(_INSTRUCTIONS[operation], operands)
        if operation in _FUNCTIONS:
            return self.apply(_FUNCTIONS[operation], *operands)
        if operation in _DATE_FIELDS:
            return self.apply(Op.CALENDAR, first, _DATE_FIELDS.index(operation))
        match operation:
            case "ne":
                return self.apply(Op.NOT, self.apply(Op.EQUAL, *operands))
            case "present":
                return self.is_present(first)
            case "square":
                return self.apply(Op.MULTIPLY, first, first)
            case "inverse":
                return self.apply(Op.DIVIDE, self.constant(1.0), first)
            case "quotient":
                above = self.joined(Op.MULTIPLY, operands[: step.detail] or [self.constant(1.0)])
                below = self.joined(Op.MULTIPLY, operands[step.detail :])
                return self.apply(Op.DIVIDE, above, below)
            case "remainder":
                denominator = self.constant(step.detail)
                scaled = (self.apply(Op.MULTIPLY, x, denominator) for x in operands)
                whole = [self.apply(Op.LATTICE, x, self.constant(1.0)) for x in scaled]
                return self.apply(Op.DIVIDE, self.apply(Op.MODULO, *whole), denominator)
            case "norm":
                squares = [self.apply(Op.MULTIPLY, x, x) for x in operands]
                return self.apply(Op.SQRT, self.joined(Op.ADD, squares))
            case "argmax":
                return self._argmax(operands)
            case "position":
                return self._position(step.node.value, first)
            case "member":
                position = self._position(step.node.value, first)
                return self.apply(Op.AT_MOST, self.constant(0.0), position)
            case "pick":
                position = self._position(step.node.value, first)
                return self.apply(Op.PICK, position, self._tabulate(operands[1:]))
            case "weekday" | "hour":
                return self._time_of_week(operation, first)
            case "python":
                target = self.register()
                self.write(Op.STOP)
                self._stops[self.position] = PythonOperation(step, operands, target)
                return target
        raise NotImplementedError(f"the kernel has no operation {operation!r}")

    def _argmax(self, operands: list[int]) -> int:
        best = operands[0]
        place = self.constant(0.0)
        for number, operand in enumerate(operands[1:], 1):
            is_better = self.apply(Op.LESS, best, operand)
            place = self.apply(Op.IF, is_better, self.constant(float(number)), place)
            best = self.apply(Op.MAX, best, operand)
        return self.apply(Op.IF, self.is_present(best), place, self.constant(math.nan))

    def _position(self, keys: Positions, register: int) -> int:
        """The place of a value among some `keys`, or -1."""
        places = {}
        for key, place in keys.items():
            places[exact_code(key) if isinstance(key, str) else float(key)] = float(place)
        ordered = sorted(places)
        rank = self.rank(ordered, register)
        is_found = self.apply(Op.EQUAL, self.lookup([*ordered, math.nan], rank), register)
        position = self.lookup([*map(places.__getitem__, ordered), -1.0], rank)
        return self.apply(Op.IF, is_found, position, self.constant(-1.0))

    def _time_of_week(self, field: str, seconds: int) -> int:
        day = self.constant(float(SECONDS_PER_DAY))
        if field == "hour":
            since_midnight = self.apply(Op.MODULO, seconds, day)
            return self.apply(
                Op.FLOOR, self.apply(Op.DIVIDE, since_midnight, self.constant(3600.0))
            )
        days = self.apply(Op.FLOOR, self.apply(Op.DIVIDE, seconds, day))
        # The first day of 1970 was a Thursday.
        since_a_monday = self.apply(Op.ADD, days, self.constant(3.0))
        return self.apply(Op.MODULO, since_a_monday, self.constant(7.0))
