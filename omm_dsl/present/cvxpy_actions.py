"""The learner's side of a round in cvxpy: the actions' variables, and the losses in those.

A loss is linear in `phi`, the vector of the action's features. Its first entry is the constant 1.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from omm_dsl.compiler.elements import Array
from omm_dsl.compiler.expressions.evaluate import Values, evaluate
from omm_dsl.compiler.expressions.nodes import Node, Reads, Variable
from omm_dsl.compiler.expressions.values import is_whole, to_user_value
from omm_dsl.compiler.lowering.form import Form, Subgame
from omm_dsl.engine.backends.translation import Translator
from omm_dsl.present import notation

MOST_DENSE_ENTRIES = 1_000_000


class LabelledVariable(cp.Variable):
    """A vector whose `labels` say what each entry stands for: a lottery's value, or an index."""

    def __init__(self, name: str, labels: Sequence[Any], bounds: list[Any]) -> None:
        super().__init__(len(labels), name=name, bounds=bounds)
        self.labels = list(labels)


class Coefficient(cp.Constant):
    """A number that changes from round to round, which `explain` can show as a letter."""

    def __init__(self, value: Any) -> None:
        # The last digits are rounding, and would print 1 as 0.9999999999999999.
        super().__init__(float(f"{float(value):.14g}"))


class _NamingTranslator(Translator):
    """Translates expressions to cvxpy, and names the context's constants as the spec does."""

    def known(self, node: Node) -> Any:
        assert self._context is not None
        text = notation.expression(node).text
        name = text if node.op == "var" else f"({text})"
        return cp.Constant(float(np.nan_to_num(evaluate(node, self._context))), name=name)


class ActionVariables:
    """Makes cvxpy variables for a `form`'s actions in one `context`, and collects `constraints`."""

    def __init__(self, form: Form, context: Values) -> None:
        self._form = form
        self._context = context
        self._continuous: dict[str, cp.Variable] = {}
        self.constraints: list[Any] = []

    def continuous(self, array: Array) -> cp.Variable:
        """Return a continuous declaration's variable. Subgames that split an array share it."""
        if array.name in self._continuous:
            return self._continuous[array.name]
        low = _one_number_if_equal([each.column.low for each in array.variables])
        high = _one_number_if_equal([each.column.high for each in array.variables])
        # The bounds are constraints too, to be printed. Some solvers want them on the variable.
        if array.shape:
            keys = [key[0] if len(key) == 1 else key for key in array.keys]
            variable: cp.Variable = LabelledVariable(array.name, keys, [low, high])
        else:
            variable = cp.Variable(name=array.name, bounds=[low, high])
        self._continuous[array.name] = variable
        self.constraints.append(variable >= low)
        simplices: dict[str, list[int]] = {}
        for place, each in enumerate(array.variables):
            if each.simplex:
                simplices.setdefault(each.simplex, []).append(place)
        for places in simplices.values():
            part = variable if len(places) == variable.size else variable[places]
            self.constraints.append(cp.sum(part) == 1)
        if not simplices:
            self.constraints.append(variable <= high)
        return variable

    def lottery(self, subgame: Subgame, allowed: np.ndarray) -> LabelledVariable:
        """Return a vector of probabilities for the joint values of a subgame's finite actions."""
        joint = subgame.actions.joint
        values = [to_user_value(x, v.kind, is_whole(v)).tolist() for v, x in joint.grid.items()]
        labels = values[0] if len(values) == 1 else list(zip(*values, strict=True))
        lottery = LabelledVariable(self._lottery_name(joint.variables), labels, [0, 1])
        self.constraints += [lottery >= 0, cp.sum(lottery) == 1]
        if joint.allowed:
            self.constraints.append(lottery <= cp.Constant(allowed.astype(float), name="allowed"))
        return lottery

    def _lottery_name(self, variables: list[Variable]) -> str:
        """Return the name of a lottery over some variables. A whole array goes by its name."""
        names = []
        for variable in variables:
            array = self.array_of(variable)
            names.append(array.name if set(array.variables) <= set(variables) else variable.name)
        names = list(dict.fromkeys(names))
        return names[0] if len(names) == 1 else f"({', '.join(names)})"

    def array_of(self, variable: Variable) -> Array:
        """Return the array that a variable belongs to. A lone variable is an array of one."""
        name = variable.name.partition("[")[0]
        return self._form.arrays.get(name) or Array(name, (variable,), ((),))

    def translator(self, subgame: Subgame, point: list[Any]) -> Translator:
        return _NamingTranslator(subgame.actions.continuous, point, subgame.ranges, self._context)


class FeatureExpressions:
    """A subgame's `phi` in cvxpy, from which it makes an expression for any coefficients on `phi`.

    A feature that is a convex function of the actions is written out where it is used. That is
    convex only with a coefficient of at least 0. So a feature at one of the `signed` places of
    `phi`, whose coefficient may have either sign, is replaced by a variable that bounds it above.
    """

    def __init__(
        self,
        actions: ActionVariables,
        subgame: Subgame,
        allowed: np.ndarray,
        signed: Collection[int] = (),
    ) -> None:
        space = subgame.actions
        # Vectors of variables, and single expressions, each with its places in `phi`.
        self._vectors: list[tuple[list[int], Any]] = []
        self._scalars: list[tuple[int, Any]] = []
        self._starts_with_lottery = bool(space.finite_count) or space.is_one_simplex
        if space.finite_count:
            self._vectors.append(
                ([*range(1, 1 + space.finite_count)], actions.lottery(subgame, allowed))
            )
        places = {v: k for k, v in enumerate(space.continuous, 1 + space.finite_count)}
        entries: dict[Variable, Any] = {}
        arrays = {array.name: array for array in map(actions.array_of, space.continuous)}
        for array in arrays.values():
            variable = actions.continuous(array)
            # The subgame may have only some of the array's entries.
            indices = {v: k for k, v in enumerate(array.variables) if v in places}
            entries |= {v: variable[k] if array.shape else variable for v, k in indices.items()}
            if array.shape and len(indices) == variable.size:
                self._vectors.append(([places[v] for v in indices], variable))
            else:
                self._scalars += [(places[v], entries[v]) for v in indices]

        translate = actions.translator(subgame, [entries[v] for v in space.continuous])
        for test in space.constraints:
            actions.constraints.append(translate.constraint(test, Reads.CONTINUOUS_ACTION))
        for derived in space.derived_features:
            value = translate(derived)
            if space.features[derived] in signed and not value.is_affine():
                name = f"bound({notation.expression(derived).text})"
                bound = cp.Variable(name=name, bounds=list(map(float, subgame.ranges(derived))))
                actions.constraints.append(value <= bound)
                value = bound
            self._scalars.append((space.features[derived], value))

    def loss(self, name: str, coefficients: np.ndarray) -> Any:
        """Return `coefficients @ phi`. A vector of coefficients is printed as `name`."""
        return self._expression(name, np.array(coefficients, float), Coefficient)

    def losses(self, name: str, table: Any) -> Any:
        """Return `table @ phi`, which has a loss for each row of the table."""
        table = sparse.csc_array(table)
        if np.prod(table.shape) <= MOST_DENSE_ENTRIES:
            table = table.toarray()
        count = iter(range(1, table.shape[1] + 1))
        return self._expression(name, table, lambda x: cp.Constant(x, name=f"{name}_{next(count)}"))

    def _expression(self, name: str, table: Any, constant: Any) -> Any:
        """Return `table @ phi`. `constant` makes the constant for a single feature's factor."""

        def column(place: int) -> np.ndarray:
            if sparse.issparse(table):
                return table[:, [place]].toarray()[:, 0]
            return table[..., place]

        terms = []
        offset = column(0)
        for number, (places, variable) in enumerate(self._vectors):
            block = table[:, places] if sparse.issparse(table) else table[..., places]
            # A lottery sums to 1, so each of its actions can carry the constant term.
            if number == 0 and self._starts_with_lottery and not sparse.issparse(block):
                block = block + offset[..., None]
                offset = np.zeros_like(offset)
            elif not abs(block).max():
                continue
            title = name if len(self._vectors) == 1 else f"{name}_{variable.name()}"
            terms.append(cp.Constant(block, name=title) @ variable)
        for place, value in self._scalars:
            # The compiler has proved the sign, which only rounding can have spoilt.
            factor = column(place) if value.is_affine() else np.maximum(column(place), 0.0)
            if factor.any():
                terms.append(cp.multiply(constant(factor), value))
        if offset.any() or not terms:
            terms.append(constant(offset))
        return total(terms)


def total(terms: Sequence[Any]) -> Any:
    """Return the sum of some expressions, without the leading 0 that `sum` would add."""
    return sum(terms[1:], terms[0])


def _one_number_if_equal(values: list[float]) -> Any:
    """Return one number if all values are equal, which prints more plainly, or else an array."""
    return values[0] if len(set(values)) == 1 else np.array(values)
