"""The loop over rounds: an interpreter for the bytecode of a round.

A spec's round is a short program, which engine/round_program.py writes. So nothing is compiled for
a particular spec. The program computes expressions in registers, and calls linked functions for the
estimates, the game and the adversary. It runs once for each *event*, which names the steps to do.

What compiled code cannot do is left to Python. The loop returns there, and when it is called again
it goes on from the next instruction.
"""

from __future__ import annotations

import math
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from omm_dsl.compiler.expressions.evaluate import SECONDS_PER_DAY, SNAP_DISTANCE
from omm_dsl.compiler.expressions.exact import ROUNDER
from omm_dsl.kernel.arrays import (
    ABANDON,
    COMMIT,
    REVEAL,
    SETTLE,
    SHOW_SETTLED,
    WAITING,
    Rounds,
    record,
)
from omm_dsl.kernel.jit import Linked, Packed, PackedList, call, entry, inner, nth, unpack
from omm_dsl.kernel.totals import add_term, read_total

# For `jit.entry`: what users are told is being compiled, and about how many seconds that takes.
PIECE = "the loop of rounds"
EFFORT = 2


class Op(IntEnum):
    """What an instruction does. Unless a comment says otherwise, `a`, `b` and `c` are registers.

    The result goes to the register `target`. A condition is 0 or 1, a blank is NaN, and a text is
    the number that codes it.
    """

    LOAD = auto()  # The cell `a`.
    STORE = auto()  # Put `a` in the cell `target`.
    ADD = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    MODULO = auto()
    POWER = auto()
    LESS = auto()
    AT_MOST = auto()
    EQUAL = auto()
    NOT = auto()
    OR = auto()
    IF = auto()  # `b` if `a`, else `c`.
    MIN = auto()
    MAX = auto()
    ABS = auto()
    SQRT = auto()
    EXP = auto()
    LOG = auto()
    FLOOR = auto()
    ROUND = auto()
    LATTICE = auto()  # `a`, rounded to a multiple of `1 / b`.
    SNAP = auto()  # `b` if `a` is all but equal to it, else `a`.
    BUCKET = auto()  # Which of `b` equal parts of [0, 1] holds `a`.
    CALENDAR = auto()  # The year, month or day of `a`, as the number `b` is 0, 1 or 2.
    RANK = auto()  # How many of the `c` sorted numbers from `table[b]` on are less than `a`.
    LOOKUP = auto()  # `table[b + a]`.
    PICK = auto()  # The register `table[b + a]`, or a blank if `a` is negative.
    READ_TOTAL = auto()  # The total number `c`, under the key `a`.
    ADD_TERM = auto()  # Add `b` to the total number `c`, under the key `a`.
    SKIP_IF = auto()  # Go to the instruction `target` if `a`.
    SKIP_UNLESS_STEP = auto()  # Go to `target`, unless the event has one of the steps `a`.
    SETTLE_AT_ONCE = auto()  # If the play waits, go back to `target` to settle it.
    CHECK = auto()  # Stop unless `a`.
    CALL = auto()  # Call the link number `a` for the task `b`. Stop if it is unlinked or fails.
    STOP = auto()  # Stop for a step that only Python can compute.


INSTRUCTION = np.dtype((np.record, [(name, "u4") for name in ("op", "target", "a", "b", "c")]))
# Where the loop stopped: the instruction from which to go on, or 0, and the event's steps by then.
CURSOR = record(integers="instruction steps")


class Interpreter(NamedTuple):
    """A program with all that it works on."""

    instructions: np.ndarray
    # The constant arrays that instructions look up, end to end.
    table: np.ndarray
    # Constants and each `previous` have registers too, which keep their values between events.
    registers: np.ndarray
    # A `TOTAL` for each of the spec's totals.
    memory_totals: np.ndarray
    cursor: np.ndarray
    # The functions that `CALL` can call.
    links: PackedList[Linked]
    rounds: Packed[Rounds]


@entry
def advance(packed: Packed[Interpreter], events: np.ndarray) -> int:
    """Run the program for each event. Return how many were finished before the loop had to stop."""
    interpreter = unpack(packed)
    rounds = unpack(interpreter.rounds)
    cursor = interpreter.cursor[0]
    registers = interpreter.registers
    table = interpreter.table
    for done in range(len(events)):
        cells = rounds.cells[events[done].row]
        play = rounds.plays[events[done].row]
        steps = events[done].steps
        next_instruction = cursor.instruction
        if next_instruction:
            steps = cursor.steps
            cursor.instruction = 0
        elif steps & (SETTLE | ABANDON) and not steps & COMMIT and play.status != WAITING:
            # Its action revealed no outcome, so it was settled as soon as it was issued.
            continue
        while next_instruction < len(interpreter.instructions):
            instruction = interpreter.instructions[np.uint64(next_instruction)]
            next_instruction += 1
            op = instruction.op
            a = instruction.a
            b = instruction.b
            if op == Op.LOAD:
                result = cells[a]
            elif op == Op.STORE:
                cells[instruction.target] = registers[a]
                continue
            elif op == Op.ADD:
                result = registers[a] + registers[b]
            elif op == Op.MULTIPLY:
                result = registers[a] * registers[b]
            elif op == Op.DIVIDE:
                result = registers[a] / registers[b]
            elif op == Op.MODULO:
                result = registers[a] % registers[b]
            elif op == Op.POWER:
                result = registers[a] ** registers[b]
            elif op == Op.LESS:
                result = 1.0 if registers[a] < registers[b] else 0.0
            elif op == Op.AT_MOST:
                result = 1.0 if registers[a] <= registers[b] else 0.0
            elif op == Op.EQUAL:
                result = 1.0 if registers[a] == registers[b] else 0.0
            elif op == Op.NOT:
                result = 1.0 - registers[a]
            elif op == Op.OR:
                result = registers[a] + registers[b] - registers[a] * registers[b]
            elif op == Op.IF:
                result = registers[b if registers[a] != 0.0 else instruction.c]
            elif op == Op.MIN:
                result = _least(registers[a], registers[b])
            elif op == Op.MAX:
                result = -_least(-registers[a], -registers[b])
            elif op == Op.ABS:
                result = abs(registers[a])
            elif op == Op.SQRT:
                result = np.sqrt(registers[a])
            elif op == Op.EXP:
                result = np.exp(registers[a])
            elif op == Op.LOG:
                result = np.log(registers[a])
            elif op == Op.FLOOR:
                result = np.floor(registers[a])
            elif op == Op.ROUND:
                result = np.rint(registers[a])
            elif op == Op.LATTICE:
                result = (registers[a] * registers[b] + ROUNDER - ROUNDER) / registers[b]
            elif op == Op.SNAP:
                is_near = abs(registers[a] - registers[b]) <= SNAP_DISTANCE * (
                    1 + abs(registers[b])
                )
                result = registers[b if is_near else a]
            elif op == Op.BUCKET:
                result = _bucket(registers[a], registers[b])
            elif op == Op.CALENDAR:
                result = _calendar(registers[a], b)
            elif op == Op.RANK:
                result = _rank(table[b : b + instruction.c], registers[a])
            elif op == Op.LOOKUP:
                result = table[b + int(registers[a])]
            elif op == Op.PICK:
                place = int(registers[a])
                result = registers[int(table[b + place])] if place >= 0 else np.nan
            elif op == Op.READ_TOTAL:
                result = read_total(interpreter.memory_totals[instruction.c], registers[a])
            elif op == Op.ADD_TERM:
                add_term(interpreter.memory_totals[instruction.c], registers[b], registers[a])
                continue
            elif op == Op.SKIP_IF:
                if registers[a] != 0.0:
                    next_instruction = int(instruction.target)
                continue
            elif op == Op.SKIP_UNLESS_STEP:
                if not steps & a:
                    next_instruction = int(instruction.target)
                continue
            elif op == Op.SETTLE_AT_ONCE:
                if play.status == WAITING:
                    steps = REVEAL | SETTLE | steps & SHOW_SETTLED
                    next_instruction = int(instruction.target)
                continue
            else:
                if op == Op.CHECK and registers[a] != 0.0:
                    continue
                if op == Op.CALL:
                    linked = nth(interpreter.links, np.int64(a))
                    if linked.function and call(linked, (cells, play, steps, np.int64(b))):
                        continue
                cursor.instruction = next_instruction
                cursor.steps = steps
                return done
            registers[instruction.target] = result
    return len(events)


@inner
def _least(x: float, y: float) -> float:
    """The lesser of two numbers, or a blank if either is."""
    return x if x < y or x != x else y


@inner
def _bucket(x: float, parts: float) -> float:
    if not 0 <= x <= 1:
        return np.nan
    # The product can land on the wrong side of an edge (0.57 * 100), so compare with the edges.
    bucket = np.floor(x * parts)
    if x >= (bucket + 1) / parts:
        bucket += 1
    elif x < bucket / parts:
        bucket -= 1
    return bucket - 1 if bucket >= parts else bucket


@inner
def _rank(ordered: np.ndarray, x: float) -> float:
    low = 0
    high = len(ordered)
    while low < high:
        middle = (low + high) // 2
        if ordered[middle] < x:
            low = middle + 1
        else:
            high = middle
    return float(low)


@inner
def _calendar(seconds: float, field: int) -> float:
    """A date's year, month or day. Counted from March, a year has its leap day at its end."""
    if not math.isfinite(seconds):
        return np.nan
    # The calendar repeats after 400 years, of 146,097 days. 1970 begins on day 719,468.
    days = int(np.floor(seconds / SECONDS_PER_DAY)) + 719_468
    cycle = days // 146_097
    day = days % 146_097
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day -= 365 * year + year // 4 - year // 100
    month = (5 * day + 2) // 153
    if field == 0:
        return float(400 * cycle + year + (1 if month >= 10 else 0))
    if field == 1:
        return float((month + 2) % 12 + 1)
    return float(day - (153 * month + 2) // 5 + 1)
