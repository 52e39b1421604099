"""Number the coordinates of the loss vector, without building an object for each.

A *line* is an instance with a sign, and a *coordinate* is a line in one tuple of groups. A `Member`
is a set of disjoint groups, and its *slot* is the number of the group that a round is in, or -1.

A *family* is a run of lines that have the same condition on the context and the same members. It
has a *block* of coordinates, one for each line, for every tuple of slots. So in a round at most
one block of each family counts, or is *open*, and it starts at

    first_coordinate + sum of slot * stride

Families that differ only in their members share their lines, unless an instance names its members.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from omm_dsl.base import limits
from omm_dsl.compiler.elements import (
    CheckedStatement,
    GroupLabel,
    Instance,
    Member,
    check_coordinate_limit,
    slot_of,
)
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node
from omm_dsl.errors import SpecError


class Line(NamedTuple):
    """An instance of a statement, with a sign. An `==` has one line for each sign."""

    statement: CheckedStatement
    instance: Instance
    sign: int


@dataclass(frozen=True)
class Family:
    """Consecutive lines that have one condition, repeated for each tuple of groups."""

    first_coordinate: int
    first_line: int
    # The number of lines, which is the length of a block.
    lines: int
    members: tuple[Member, ...]
    # Pairs of a selector's number and its stride. No block is open if any of the selectors is -1.
    axes: tuple[tuple[int, int], ...]

    @property
    def blocks(self) -> int:
        """The number of blocks."""
        return math.prod(len(member.labels) for member in self.members)


class Layout:
    """The numbering of a spec's lines and coordinates.

    `size` is the number of coordinates, and `sizes` has that for each statement. `selectors`
    numbers the expressions of the context that choose the open blocks. A selector is a member's
    slot, or a condition written as 0 where it holds and -1 where it fails.
    """

    def __init__(self, statements: Sequence[CheckedStatement]) -> None:
        self.lines: list[Line] = []
        self.families: list[Family] = []
        self.selectors: dict[Node, int] = {}
        self.size = 0
        self.sizes: dict[CheckedStatement, int] = {}
        for statement in statements:
            before = self.size
            self._add(statement)
            self.sizes[statement] = self.size - before
        self._starts = [family.first_coordinate for family in self.families]

    def _add(self, statement: CheckedStatement) -> None:
        """Append the lines and the families of one statement."""
        lines_by_condition: dict[tuple[Node, tuple[Member, ...] | None], list[Line]] = defaultdict(
            list
        )
        for instance in statement.instances:
            lines_by_condition[instance.condition, instance.members] += (
                Line(statement, instance, sign) for sign in instance.signs
            )
        members_by_axis = [groups.members for groups in statement.axes.values()]
        # A statement with atoms has a copy of its instances for each tuple of members.
        copies = len({members for _, members in lines_by_condition})
        line_count = sum(map(len, lines_by_condition.values())) // copies
        check_coordinate_limit(self.size, line_count, statement.axes.values(), statement.span)
        family_count = (
            len(self.families)
            + math.prod(map(len, members_by_axis)) * len(lines_by_condition) // copies
        )
        if family_count > (most := limits.INSTANCES):
            cause = f"this tests more than {most:,} conditions a round, which is the limit"
            raise SpecError(
                cause, statement.span, "Write groups that exclude each other with `each`."
            )
        for (condition, named_members), lines in lines_by_condition.items():
            if named_members is None:
                member_tuples = list(itertools.product(*members_by_axis))
            else:
                member_tuples = [named_members]
            for members in member_tuples:
                axes = [(slot_of(condition), 0)]
                stride = len(lines)
                for member in reversed(members):
                    axes.append((member.slot, stride))
                    stride *= len(member.labels)
                numbered = tuple(
                    (self.selectors.setdefault(selector, len(self.selectors)), step)
                    for selector, step in axes
                    if selector != nodes.ZERO
                )
                self.families.append(
                    Family(self.size, len(self.lines), len(lines), members, numbered)
                )
                self.size += stride
            self.lines += lines

    @cached_property
    def members(self) -> list[Member]:
        """The sets of groups that some index runs over."""
        all_members = [member for family in self.families for member in family.members]
        for line in self.lines:
            all_members += (
                x.member for x in line.instance.index.values() if isinstance(x, GroupLabel)
            )
        return list(dict.fromkeys(all_members))

    @cached_property
    def signs_and_tolerances(self) -> np.ndarray:
        """An array of two rows: each line's sign, and each line's tolerance."""
        by_line = [(line.sign, line.instance.tolerance) for line in self.lines]
        return np.array(by_line, float).reshape(-1, 2).T

    @cached_property
    def is_equality(self) -> np.ndarray:
        """For each line, whether it is one of the two of an `==`."""
        return np.array([line.instance.relation == "==" for line in self.lines], bool)

    @cached_property
    def line_numbers(self) -> np.ndarray:
        """The line of every coordinate."""
        runs = (np.tile(f.first_line + np.arange(f.lines), f.blocks) for f in self.families)
        return np.concatenate([np.zeros(0, np.int64), *runs])

    def first_open_coordinate(self, family: Family, selectors: np.ndarray) -> np.ndarray:
        """Return, for each round, the first coordinate of the family's open block, or -1.

        `selectors` has a row for each selector, with its value in each round.
        """
        first = np.full(selectors.shape[1], float(family.first_coordinate))
        for selector, stride in family.axes:
            slot = selectors[selector]
            first = np.where((slot >= 0) & (first >= 0), first + slot * stride, -1)
        return first.astype(np.int64)

    def locate(self, coordinate: int) -> tuple[Line, dict[str, Any]]:
        """Return a coordinate's line, and its indices in the order in which they were written."""
        family = self.families[bisect.bisect_right(self._starts, coordinate) - 1]
        block, place = divmod(coordinate - family.first_coordinate, family.lines)
        line = self.lines[family.first_line + place]
        index = dict.fromkeys(line.statement.index_names) | dict(line.instance.index)
        for name, member in zip([*line.statement.axes][::-1], family.members[::-1], strict=True):
            block, slot = divmod(block, len(member.labels))
            index[name] = GroupLabel(member, slot)
        return line, index

    def grid(self, statement: CheckedStatement) -> tuple[list[Line], np.ndarray]:
        """Return a statement's lines, and its coordinates in an array.

        The array is indexed by line, and then by the group on each of the statement's axes.
        """
        line_numbers = [k for k, line in enumerate(self.lines) if line.statement is statement]
        # The copies of the lines for other members follow those for the first, in the same order.
        first = statement.instances[0].members
        line_numbers = [k for k in line_numbers if self.lines[k].instance.members == first]
        starts: list[dict[Member, int]] = []
        for groups in statement.axes.values():
            sizes = (len(member.labels) for member in groups.members)
            starts.append(
                dict(zip(groups.members, itertools.accumulate(sizes, initial=0), strict=False))
            )
        shape = [len(groups.labels) for groups in statement.axes.values()]
        coordinates = np.zeros((len(line_numbers), *shape), np.int64)
        for family in self.families:
            if self.lines[family.first_line].statement is statement:
                line = (family.first_line - line_numbers[0]) % len(line_numbers)
                places = [slice(line, line + family.lines)]
                for start, member in zip(starts, family.members, strict=True):
                    places.append(slice(start[member], start[member] + len(member.labels)))
                numbers = family.first_coordinate + np.arange(family.blocks * family.lines)
                by_group = numbers.reshape(*(len(m.labels) for m in family.members), family.lines)
                coordinates[tuple(places)] = np.moveaxis(by_group, -1, 0)
        return [self.lines[k] for k in line_numbers], coordinates
