"""What a statement's plot measures.

The certificate has `left - right`. Where the text fixes the right side at a known number, adding
it back gives the left side itself, which is how a forecast's error becomes a reliability plot.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from omm_dsl.language import tree
from omm_dsl.language.printer import show


@dataclass(frozen=True)
class Scale:
    """The right side is the value of `index` if there is one, and else `level`."""

    label: str
    level: float = 0.0
    index: str | None = None

    def target(self, index: dict[str, Any]) -> float:
        return float(index[self.index]) if self.index else self.level


def scale_of(statement: tree.Average, level: float | None, on_grid: bool) -> Scale:
    """`level` is the right side if that is constant.

    `on_grid` says that `when p == v` means just that, which in an audit it need not.
    """
    if not isinstance(statement.value, tree.Comparison) or statement.keyword != "require":
        return Scale(f"mean({show(statement.value)})")
    if len(statement.value.operands) > 2:
        return Scale("left − right")
    left, right = statement.value.operands
    indices = [tree.Name(index.name) for index in statement.indices]
    if isinstance(right, tree.Name) and right in indices:
        return Scale(show(left), index=right.name)
    if level is not None:
        return Scale(show(left), level)
    if isinstance(right, tree.Call) and right.name == "mean":
        for index in indices:
            if _equates(statement.when, right.arguments[0], index):
                shifted = f"{index.name} + {show(left)} − {show(right)}"
                return Scale(show(left) if on_grid else shifted, index=index.name)
    written = f"{show(left)} − {show(right)}"
    fits = len(written) <= 32 and not isinstance(right, tree.Chain)
    return Scale(written if fits else "left − right")


def _equates(when: tree.Expr | None, one: tree.Expr, other: tree.Expr) -> bool:
    if isinstance(when, tree.Chain) and when.operators[0] == "and":
        return any(_equates(part, one, other) for part in when.operands)
    return when in [tree.Comparison(pair, ("==",)) for pair in ((one, other), (other, one))]
