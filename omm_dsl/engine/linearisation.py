"""The Python side of convex functions of means: it lays out their points, and reads their regret.

kernel/linearisation.py explains atoms and points, and moves them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from omm_dsl.compiler.elements import Atom, Instance, Member
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable, make
from omm_dsl.compiler.lowering.atoms import DIAMETERS, gradient_bound, regret_bound
from omm_dsl.compiler.lowering.form import Form, offsets
from omm_dsl.engine.assembler import Assembler
from omm_dsl.engine.machine import Machine, link_to_loop
from omm_dsl.engine.off_grid import OffGrid
from omm_dsl.engine.rounds import Cells
from omm_dsl.kernel import linearisation as kernel
from omm_dsl.kernel.arrays import ABANDON, COMMIT, DERIVE, RECALL, SETTLE
from omm_dsl.kernel.jit import Packed

FUNCTIONS = {"norm": kernel.NORM, "max": kernel.MAX, "power": kernel.POWER}
# The coordinate, and the line, of an objective's atom.
OBJECTIVE = -1


class PlacedAtom(NamedTuple):
    """An atom of some `line`, with its coordinate in each combination of groups of `members`."""

    atom: Atom
    instance: Instance | None
    line: int
    members: tuple[Member, ...]
    coordinates: np.ndarray


def placed_atoms(form: Form) -> list[PlacedAtom]:
    """The atoms of the requirements, and then those of the objective."""
    placed: list[PlacedAtom] = []
    for family in form.layout.families if form.required_atoms else ():
        firsts = family.first_coordinate + family.lines * np.arange(family.blocks)
        for k in range(family.lines):
            line = family.first_line + k
            instance = form.layout.lines[line].instance
            placed += (
                PlacedAtom(x, instance, line, family.members, firsts + k) for x in instance.atoms
            )
    alone = np.array([OBJECTIVE])
    return placed + [PlacedAtom(atom, None, OBJECTIVE, (), alone) for atom in form.objective_atoms]


class PointCells:
    """The cells that the atoms take in a round, and their part of its program.

    In an audit, the `loose` actions may lie off their grids.
    """

    def __init__(self, form: Form, cells: Cells, loose: Sequence[Variable]) -> None:
        self._placed = form.cached(placed_atoms)
        self._grid = OffGrid(list(loose))
        self.variables = [u for each in self._placed for u in each.atom.point]
        cells.add(self.variables)
        tuples = dict.fromkeys(each.members for each in self._placed)
        self._combination_cells = {members: cells.reserve(1) for members in tuples}
        self.amounts = cells.reserve(max((len(x.atom.point) for x in self._placed), default=0))
        self.point_cells = [cells.places[each.atom.point[0]] for each in self._placed]
        self.combination_cells = [self._combination_cells[each.members] for each in self._placed]

    def write_reading(self, write: Assembler) -> None:
        """Put the points in a new round. A play that is restored has those of its issue."""
        if not self._placed:
            return
        with write.during(DERIVE | RECALL):
            for members, cell in self._combination_cells.items():
                write.store(cell, [write.value(_combination(members))])
        with write.during(DERIVE):
            write.call(PointCells, kernel.READ)

    def write_moving(self, write: Assembler) -> None:
        """Update each atom that a play can add to, when that is issued, settled or lost."""
        if not self._placed:
            return
        with write.during(COMMIT | SETTLE | ABANDON):
            self._grid.define(write)
            misses = [make("not", self._reaches(each)) for each in self._placed]
            for task, is_missed in enumerate(write.compute(misses), 1):
                arguments = self._placed[task - 1].atom.arguments
                with write.unless(is_missed):
                    with write.during(SETTLE):
                        amounts = write.compute([self._grid.as_scored(x) for x in arguments])
                        write.store(self.amounts, amounts)
                    write.call(PointCells, task)

    def _reaches(self, placed: PlacedAtom) -> Node:
        """The condition that a play can add to an atom, as far as is known before its outcome."""
        tests = [self._grid.in_conditions(placed.atom.when)]
        if instance := placed.instance:
            early = (x for x in nodes.conjuncts(instance.gate) if not x.reads_any(Reads.OUTCOME))
            tests += [instance.condition, *map(self._grid.in_conditions, early)]
            tests += (make("le", nodes.ZERO, member.slot) for member in placed.members)
        return make("and", *tests)


def _combination(members: tuple[Member, ...]) -> Node:
    """The number of a round's tuple of groups. If it is in none, any will do."""
    number = nodes.ZERO
    for member in members:
        slot = make("max", member.slot, nodes.ZERO)
        number = make("add", nodes.scaled(len(member.labels), number), slot)
    return number


class Points:
    """A learner's points: one for each atom of each coordinate, and of the objective.

    For each point there is one of the `ascents`, and its coordinate in `coordinates`. Its entries
    of `points` and of `sums` begin at its place in `starts`.
    """

    def __init__(self, form: Form) -> None:
        self._size = form.layout.size
        self._placed = form.cached(placed_atoms)
        copies = [len(each.coordinates) for each in self._placed]
        self._atoms = _records(form, self._placed)
        self._owners = np.repeat(np.arange(len(copies)), copies)
        self.coordinates = np.concatenate(
            [np.zeros(0, int), *(x.coordinates for x in self._placed)]
        )
        self.starts = offsets(self._atoms["size"][self._owners])
        self.ascents = np.zeros(len(self._owners), kernel.ASCENT)
        firsts = (np.tile(first_point(x.atom), len(x.coordinates)) for x in self._placed)
        self.points = np.concatenate([np.zeros(0), *firsts])
        self.sums = np.zeros(len(self.points))
        self._atoms["first_ascent"] = offsets(copies)[:-1]
        self._atoms["first_entry"] = self.starts[self._atoms["first_ascent"]]

    def join(self, machine: Machine, cells: PointCells, passed_gate: np.ndarray) -> None:
        """Link the points to the machine that runs the rounds. `passed_gate` is the player's."""
        if not self._placed:
            return
        self._atoms["cell"] = cells.point_cells
        self._atoms["combination_cell"] = cells.combination_cells
        arrays = self._atoms, self.ascents, self.points, self.sums, passed_gate
        self._packed = Packed(kernel.PointArrays(*arrays, cells.amounts))
        machine.link(PointCells, link_to_loop(kernel.ascend, self._packed))

    def of(self, coordinates: np.ndarray) -> dict[int, list[np.ndarray]]:
        """Return copies of the points of some `coordinates` and of the objective, by coordinate."""
        points: dict[int, list[np.ndarray]] = {}
        if not self._placed:
            return points
        for k in np.flatnonzero(np.isin(self.coordinates, [*coordinates, OBJECTIVE])):
            point = self.points[self.starts[k] : self.starts[k + 1]]
            points.setdefault(int(self.coordinates[k]), []).append(point.copy())
        return points

    def regrets(self, coordinates: np.ndarray, on_right: bool | None = None) -> np.ndarray:
        """Return each coordinate's regret: its atoms at the sums, less their linearisations' total.

        With `on_right`, only the atoms of one side of the requirement are counted.
        """
        if not self._placed:
            return np.zeros(len(coordinates))
        lengths = np.sqrt(np.add.reduceat(self.sums**2, self.starts[:-1]))
        largest = np.maximum.reduceat(self.sums, self.starts[:-1])
        is_norm = self._atoms["function"][self._owners] == kernel.NORM
        regrets = np.where(is_norm, lengths, largest) - self.ascents["earned"]
        if on_right is not None:
            sides = np.array([each.atom.is_on_right for each in self._placed])
            regrets[sides[self._owners] != on_right] = 0.0
        return self._by_coordinate(regrets)[coordinates]

    def bounds(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the bound on each coordinate's regret."""
        if not self._placed:
            return np.zeros(len(coordinates))
        bounds = regret_bound(self._atoms["diameter"][self._owners], self.ascents["squares"])
        return self._by_coordinate(bounds)[coordinates]

    def _by_coordinate(self, amounts: np.ndarray) -> np.ndarray:
        is_required = self.coordinates != OBJECTIVE
        return np.bincount(self.coordinates[is_required], amounts[is_required], self._size)

    def are_possible(self) -> bool:
        """Whether every point lies in its set, but for rounding."""
        functions = self._atoms["function"][self._owners]
        firsts = self.starts[:-1]
        in_ball = np.add.reduceat(self.points**2, firsts) <= 1 + 1e-9
        in_simplex = abs(np.add.reduceat(self.points, firsts) - 1) <= 1e-9
        in_simplex &= np.minimum.reduceat(self.points, firsts) >= 0
        return bool(
            in_ball[functions == kernel.NORM].all() and in_simplex[functions == kernel.MAX].all()
        )


def first_point(atom: Atom) -> np.ndarray:
    """The centre of an atom's set. A power starts with its slope at the largest mean."""
    size = len(atom.arguments)
    if atom.function == "power":
        return np.array([atom.scale * math.pow(atom.ends[1], atom.exponent)])
    return np.zeros(size) if atom.function == "norm" else np.full(size, 1 / size)


def _records(form: Form, placed: list[PlacedAtom]) -> np.ndarray:
    records = np.zeros(len(placed), kernel.ATOM)
    for record, (atom, instance, line, *_) in zip(records, placed, strict=True):
        record["function"] = FUNCTIONS[atom.function]
        record["size"] = len(atom.arguments)
        record["line"] = line
        record["diameter"] = DIAMETERS.get(atom.function, 0.0)
        record["gradient_bound"] = gradient_bound(atom, form.ranges) if instance else 0.0
        record["scale"] = atom.scale
        record["exponent"] = atom.exponent
        record["least"], record["most"] = atom.ends
    return records
