"""Prints the surrogate game's cvxpy problem as a paper would: "minimise ... subject to ..."."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from textwrap import TextWrapper
from typing import Any

import cvxpy as cp
import numpy as np

from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.backends.chain import neutral_game
from omm_dsl.engine.backends.strategy_sets import StrategySets
from omm_dsl.engine.subgames import SolvedSubgame
from omm_dsl.present.cvxpy_actions import Coefficient, LabelledVariable
from omm_dsl.present.cvxpy_problems import surrogate_problem
from omm_dsl.present.document import Listing, Paragraph, Section

MOST_NUMBERS = 6
MOST_CONSTRAINTS = 12
MOST_LABELS = 5
# The levels of precedence, from the loosest to the tightest.
SUM, PRODUCT, ATOM = range(3)
_WRAPPER = TextWrapper(88, subsequent_indent=" " * 16, max_lines=6, placeholder=" ...")
_PRODUCTS = {"MulExpression": "@", "multiply": "*", "DivExpression": "/"}
_FUNCTIONS = {"maximum": "max", "minimum": "min", "SuppFuncAtom": "support"}
# These cvxpy operators only change a shape, and are not printed.
_RESHAPES = {"Promote", "broadcast_to", "reshape", "Hstack"}
# What the problem's constants stand for, by the start of their names.
_MEANINGS = {
    "loss(": "'loss(...)' has each action's weighted loss at that outcome.",
    "losses": "'losses' has a row of weighted losses for each case of the outcome.",
    "base": "'base' is the part of the weighted loss that does not read the outcome.",
    "slopes": "'slopes' says how the weighted loss rises with the outcome.",
    "most_mass": "'most_mass' is the largest chance that a smooth outcome can give each case.",
    "allowed": "'allowed' is 1 for the actions that the context allows.",
}


def cvxpy_section(form: Form, sets: StrategySets) -> Section:
    """Return the section on a subgame's problem in any round, with names in place of numbers."""
    if form.responses:
        sentence = (
            "There is none for the whole round, since the losses need not be convex in the action. "
            "Each matrix game of the points found so far is a linear program."
        )
        return Section("The cvxpy problem", [Paragraph(sentence)])
    game = neutral_game(sets)
    # Any numbers will do, as long as no sum of them cancels.
    game = replace(game, pairs=np.sqrt(np.pi + np.arange(len(game.pairs))))
    problem = surrogate_problem(form, [(game, 1.0)])
    writer = _ProblemPrinter(shows_numbers=False)
    listing = writer.listing(problem)
    names = [constant.name() for constant in problem.constants()]
    sentences = ["In Python, 'learner.surrogate(context)' gives it for the next round."]
    for prefix, meaning in _MEANINGS.items():
        if any(name.startswith(prefix) for name in names):
            sentences.append(meaning)
    if writer.coefficients:
        sentences.append("The numbers c1, c2, ... come from the weights and the context.")
    if any("support(" in line for line in listing.lines):
        sentences.append("'support(s)' is the largest s @ psi that the adversary can reach.")
    return Section("The cvxpy problem", [listing, Paragraph(" ".join(sentences))])


def problem_of_round(form: Form, subgames: Sequence[SolvedSubgame]) -> Listing:
    """Return the listing of one round's problem, with its real numbers."""
    problem = surrogate_problem(form, [(each.game, each.unit) for each in subgames])
    return _ProblemPrinter(shows_numbers=True).listing(problem)


class _ProblemPrinter:
    """Prints cvxpy expressions. Unless it `shows_numbers`, each `Coefficient` becomes c1, c2, ...

    `coefficients` counts those that it has named so far.
    """

    def __init__(self, shows_numbers: bool) -> None:
        self._shows_numbers = shows_numbers
        self.coefficients = 0

    def listing(self, problem: cp.Problem) -> Listing:
        constraints = [self._constraint(each) for each in problem.constraints[:MOST_CONSTRAINTS]]
        if rest := problem.constraints[MOST_CONSTRAINTS:]:
            constraints.append(f"and {len(rest):,} more")
        vectors = [v for v in problem.variables() if isinstance(v, LabelledVariable)]
        lines = _with_heading("minimise", [self.write(problem.objective.expr)])
        lines += _with_heading("subject to", constraints)
        lines += _with_heading(
            "where", [_describe_entries(vector) for vector in vectors[:MOST_CONSTRAINTS]]
        )
        return Listing([part for line in lines for part in _WRAPPER.wrap(line)])

    def _constraint(self, constraint: Any) -> str:
        left, right = map(self.write, constraint.args)
        if isinstance(constraint, cp.constraints.Equality):
            return f"{left} == {right}"
        return f"{right} >= {left}" if constraint.args[0].is_constant() else f"{left} <= {right}"

    def write(self, node: Any, loosest: int = SUM) -> str:
        """Return an expression as text, in parentheses if its precedence is below `loosest`."""
        text, precedence = self._unbracketed(node)
        return f"({text})" if precedence < loosest else text

    def _unbracketed(self, node: Any) -> tuple[str, int]:
        """Return an expression as text, and the precedence of its outermost operator."""
        kind = type(node).__name__
        if not node.args:
            return self._leaf(node), ATOM
        if kind in _RESHAPES:
            parts = [self._unbracketed(arg) for arg in node.args]
            if len(parts) == 1:
                return parts[0]
            return ", ".join(text for text, _ in parts), SUM
        if kind in _PRODUCTS:
            left = self.write(node.args[0], PRODUCT)
            right = self.write(node.args[1], ATOM)
            if kind == "multiply" and left in ("1", "-1"):
                return left.removesuffix("1") + right, PRODUCT
            return f"{left} {_PRODUCTS[kind]} {right}", PRODUCT
        if kind == "AddExpression":
            terms = [term for arg in node.args if (term := self.write(arg)) != "0"]
            return " + ".join(terms).replace("+ -", "- ") or "0", SUM
        if kind == "NegExpression":
            return f"-{self.write(node.args[0], PRODUCT)}", PRODUCT
        if kind in ("index", "special_index"):
            vector = node.args[0]
            places = np.ravel(np.arange(vector.size)[node.key])
            keys = ", ".join(_label(vector.labels[k]) for k in places)
            if len(places) == 1 and isinstance(vector.labels[0], tuple):
                keys = keys[1:-1]
            return f"{vector.name()}[{keys}]", ATOM
        if kind.lower().startswith("power"):
            return f"{self.write(node.args[0], ATOM)}^{float(node.p.value):g}", ATOM
        name = "norm" if kind.startswith("Pnorm") else _FUNCTIONS.get(kind, kind.lower())
        return f"{name}({', '.join(map(self.write, node.args))})", ATOM

    def _leaf(self, leaf: Any) -> str:
        if isinstance(leaf, Coefficient) and not self._shows_numbers:
            self.coefficients += 1
            return f"c{self.coefficients}"
        # A variable, or a constant that was given a name, is printed by its name.
        if not isinstance(leaf, cp.Constant) or leaf.name() != cp.Constant(leaf.value).name():
            return leaf.name()
        numbers = [f"{number + 0.0:.4g}" for number in np.ravel(leaf.value)]
        return numbers[0] if len(set(numbers)) == 1 else f"[{_abridged(numbers, MOST_NUMBERS)}]"


def _with_heading(heading: str, lines: list[str]) -> list[str]:
    """Return the lines indented, with the heading in the margin of the first."""
    return [f"{'' if k else heading:12}{line}" for k, line in enumerate(lines)]


def _describe_entries(vector: LabelledVariable) -> str:
    labels = _abridged([_label(label) for label in vector.labels], MOST_LABELS)
    return f"{vector.name()} has an entry for each of {labels}"


def _label(label: Any) -> str:
    if isinstance(label, tuple):
        return f"({', '.join(map(_label, label))})"
    if isinstance(label, bool):
        return str(label).lower()
    return f"{label:g}" if isinstance(label, float) else str(label)


def _abridged(items: list[str], most: int) -> str:
    return ", ".join(items if len(items) <= most else [*items[:3], "...", items[-1]])
