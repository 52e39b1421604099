"""One round's values with its large arrays kept whole, which is far faster than cell by cell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from omm_dsl.compiler.expressions.evaluate import Evaluator
from omm_dsl.compiler.expressions.nodes import Node, Variable
from omm_dsl.compiler.expressions.values import Known


class Block:
    """The variables that one array holds, with the place of each."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        self.places = {variable: place for place, variable in enumerate(variables)}


class Bulk(Known):
    """Any variable can be looked up in it. To copy or to list it, take `spread()`."""

    def __init__(self, values: Known, arrays: dict[Block, np.ndarray]) -> None:
        super().__init__(values)
        self.arrays = arrays

    def __missing__(self, variable: Variable) -> Any:
        for block, array in self.arrays.items():
            if variable in block.places:
                return array.item(block.places[variable])
        raise KeyError(variable)

    def __contains__(self, variable: object) -> bool:
        return super().__contains__(variable) or any(variable in b.places for b in self.arrays)

    def spread(self) -> Known:
        found = dict(self.items())
        for block, array in self.arrays.items():
            found.update(zip(block.places, array.tolist(), strict=True))
        return found


def spread(values: Known) -> Known:
    return values.spread() if isinstance(values, Bulk) else values


class Gatherer:
    """Evaluates expressions on a `Bulk`. Those that are cells of an array are copied at once."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self._roots = roots
        self._plans: dict[tuple[Block, ...], tuple[Evaluator, np.ndarray]] = {}

    def __call__(self, values: Bulk) -> np.ndarray:
        blocks = tuple(values.arrays)
        if blocks not in self._plans:
            self._plans[blocks] = self._plan(blocks)
        others, order = self._plans[blocks]
        return np.concatenate([*values.arrays.values(), others.row(values)])[order]

    def _plan(self, blocks: tuple[Block, ...]) -> tuple[Evaluator, np.ndarray]:
        cells = {v: k for k, v in enumerate(v for block in blocks for v in block.places)}
        others, order = list[Node](), []
        for root in self._roots:
            if root.op == "var" and root.value in cells:
                order.append(cells[root.value])
            else:
                order.append(len(cells) + len(others))
                others.append(root)
        return Evaluator(others), np.array(order, np.int64)
