"""`Expression`, which builds tree nodes by operator overloading, and its arrays.

The language itself has no arrays, only indexed names such as `x[i]`. So an array here is lazy: it
has axes, and a function `entry` that builds the expression for one entry. Arithmetic on arrays
composes those functions, and broadcasts as in NumPy. A reduction or a statement finally calls
`entry` with fresh indices, so that `x @ y` becomes `sum(x[i] * y[i] for i in S)`.

A *key* is whatever selects an entry along an axis: an index, a finite variable or a constant.
The functions named `as_…` convert the arguments that users pass to the builder.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, KeysView, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import partial
from typing import Any, Literal, NamedTuple, NoReturn, TypeGuard

from omm_dsl.base.labels import is_positional
from omm_dsl.errors import SpecError
from omm_dsl.language import tree
from omm_dsl.language.literals import caller, literal, plain_value
from omm_dsl.language.printer import show
from omm_dsl.language.tree import chain, walk
from omm_dsl.language.ufuncs import RANGES, UFUNCS
from omm_dsl.language.words import RESERVED, is_name, normal_name, unused_name

Operator = Callable[["Expression", Any], "Expression"]
# The placeholder `node` of an array that is computed, such as `2 * x`. Only its entries have nodes.
UNNAMED_ARRAY = tree.Name("<array>")
_BOOL = tree.Name("bool")


class Axis(NamedTuple):
    """One dimension of an array.

    members: the set that it runs over, or None in an array of plain numbers.
    size: its length if an array of plain numbers fixes that, and otherwise 0.
    """

    members: tree.Expr | None
    size: int = 0


@dataclass(frozen=True)
class ConstantTable:
    """A table of constants: nested lists of `values`, and the set that each level runs over."""

    values: tree.Expr
    sets: tuple[tree.Expr, ...]


@dataclass(frozen=True)
class UnnamedTableEntry(tree.Subscript):
    """An entry of a table of constants. `builder.Hoister` later declares the table as a `param`."""

    table: ConstantTable = field(compare=False)


@dataclass(frozen=True)
class PythonCall(tree.Call):
    """A call of a Python function: `apply("name", [lo, hi], arguments…)`.

    The name is provisional. `builder.Hoister` later makes it unique and stores the `function`.
    """

    function: Callable[..., Any] = field(compare=False)


def _chain_methods(operator: str) -> tuple[Operator, Operator]:
    """Return the method for a binary operator and its reflection, as `__add__` and `__radd__`."""

    def join(left: object, right: object) -> Expression:
        return Expression(chain([as_tree(left), as_tree(right)], [operator], caller()))

    def method(self: Expression, other: object) -> Expression:
        return elementwise(join, self, other)

    def reflected_method(self: Expression, other: object) -> Expression:
        return elementwise(join, other, self)

    return method, reflected_method


def _comparison_method(operator: str) -> Operator:
    """Return the method for a comparison, such as `__lt__`."""

    def compare(left: object, right: object) -> Expression:
        operands = as_tree(left), as_tree(right)
        return Expression(tree.Comparison(operands, (operator,), span=caller()), members=_BOOL)

    return lambda left, right: elementwise(compare, left, right)


def _power(base: object, exponent: object) -> Expression:
    return Expression(tree.Power(as_tree(base), as_tree(exponent), span=caller()))


class Expression:
    """An expression of a spec that is being built in Python.

    Arithmetic and comparisons are Python's, with `**` for a power. Conditions combine with
    `&`, `|` and `~`, which bind tightly, so a comparison needs parentheses: `(x > 0) & (x < 1)`.

    Attributes
    ----------
    node
        Its syntax tree.
    binding
        If it is an index, the index's name, set and filter. Otherwise None.
    members
        The set of its values, if that is known.
    axes, entry
        If it is an array, its dimensions, and a function that gives its entry at some keys.
    """

    # Makes pandas leave `series * x` to the reflected method.
    __pandas_priority__ = 5000

    def __init__(
        self,
        node: tree.Expr,
        binding: tree.Index | None = None,
        *,
        members: tree.Expr | None = None,
        axes: tuple[Axis, ...] = (),
        entry: Callable[..., Expression] | None = None,
    ) -> None:
        self.node = node
        self.axes = axes
        self.entry = entry or self._subscript
        # Indices are not a subclass, because Python tries a subclass's reflected method first, and
        # would turn `p == v` into `v == p`.
        self.binding = binding
        self.members = binding.over if binding else members

    def where(self, condition: object) -> Expression:
        """Return this index, limited to values that meet a `condition`, as in `j.where(i != j)`."""
        if self.binding is None:
            refuse("only an index has `where`", "To narrow a variable, declare it with `where=`.")
        node = as_tree(condition)
        if self.binding.where is not None:
            node = chain([self.binding.where, node], ["and"], caller())
        return Expression(self.node, replace(self.binding, where=node))

    def __repr__(self) -> str:
        return show(self.node)

    __add__, __radd__ = _chain_methods("+")
    __sub__, __rsub__ = _chain_methods("-")
    __mul__, __rmul__ = _chain_methods("*")
    __truediv__, __rtruediv__ = _chain_methods("/")
    __mod__, __rmod__ = _chain_methods("%")
    __and__, __rand__ = _chain_methods("and")
    __or__, __ror__ = _chain_methods("or")

    __lt__ = _comparison_method("<")
    __le__ = _comparison_method("<=")
    __gt__ = _comparison_method(">")
    __ge__ = _comparison_method(">=")
    __eq__ = _comparison_method("==")  # type: ignore[assignment]
    __ne__ = _comparison_method("!=")  # type: ignore[assignment]

    def __pow__(self, exponent: object) -> Expression:
        return elementwise(_power, self, exponent)

    def __rpow__(self, base: object) -> Expression:
        return elementwise(_power, base, self)

    def __matmul__(self, other: object) -> Expression:
        return _matrix_product(self, other)

    def __rmatmul__(self, other: object) -> Expression:
        return _matrix_product(other, self)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy calls this for a ufunc of an expression, such as `np.exp(x)` or `array + x`."""
        name = ufunc.__name__
        operands = [_from_numpy(operand) for operand in inputs]
        if method != "__call__":
            raise _unsupported(f"{name}.{method}")
        if not options and name in UFUNCS:
            return UFUNCS[name](call, *operands)
        if not options and name in RANGES:
            return elementwise(lambda operand: applied(ufunc, [operand], RANGES[name]), *operands)
        raise _unsupported(name)

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        """NumPy calls this for its other functions. `sum`, `dot`, `clip` and `where` work."""
        name = function.__name__
        operands = [_from_numpy(operand) for operand in inputs]
        if options:
            raise _unsupported(name)
        match name, len(operands):
            case "sum", 1:
                return reduce_array("sum", self) if self.axes else self
            case "dot", 2:
                are_arrays = all(getattr(_as_array(operand), "axes", ()) for operand in operands)
                return _matrix_product(*operands) if are_arrays else operands[0] * operands[1]
            case "clip", 3:
                return call("clip", *operands)
            case "where", 3:
                return conditional(*operands)
        raise _unsupported(name)

    def __array__(self, *_: object, **__: object) -> Any:
        """NumPy calls this to convert an expression to an array.

        A single value must still be allowed in a list, as in `np.array([x, y])`. So it is refused
        only when NumPy goes on to ask for a number. An array is refused at once, by `__float__`.
        """
        import numpy as np

        if self.axes:
            return float(self)
        return np.array(_NotANumber(), object)

    def __neg__(self) -> Expression:
        return self._unary("-")

    def __pos__(self) -> Expression:
        return self._unary("+")

    def __invert__(self) -> Expression:
        if isinstance(self.node, tree.Comparison) and self.node.operators == ("in",):
            return Expression(tree.Comparison(self.node.operands, ("not in",), span=caller()))
        return self._unary("not")

    def __abs__(self) -> Expression:
        return call("abs", self)

    def __getitem__(self, key: object) -> Expression:
        keys = key if isinstance(key, tuple) else (key,)
        if 0 < len(keys) < len(self.axes):
            remaining_axes = self.axes[len(keys) :]
            return Expression(UNNAMED_ARRAY, axes=remaining_axes, entry=partial(self.entry, *keys))
        if self.node is UNNAMED_ARRAY and len(keys) != len(self.axes):
            refuse(f"this array has {len(self.axes)} axes", "Give one index for each.")
        return self.entry(*keys)

    def _subscript(self, *keys: object) -> Expression:
        if not isinstance(self.node, tree.Name) or not keys:
            refuse("only a declared name takes indices", "Write them together, as in `x[i, j]`.")
        node = tree.Subscript(self.node.name, tuple(map(as_tree, keys)), span=caller())
        return Expression(node, members=self.members)

    def _unary(self, operator: Literal["-", "+", "not"]) -> Expression:
        def build(operand: object) -> Expression:
            return Expression(tree.Unary(operator, as_tree(operand), span=caller()))

        return elementwise(build, self)

    # These operations cannot build an expression. Most need a value at once, before there is any
    # data. Each raises an error that says what to write instead.

    def __bool__(self) -> NoReturn:
        refuse(
            "Python cannot tell whether this is true: that depends on the round",
            "Write `(a) & (b)`, `(a) | (b)` and `~(a)` for `and`, `or` and `not`; "
            "`omm.between(lo, x, hi)` for `lo <= x <= hi`; `omm.if_else(condition, a, b)` for "
            "`if`; and `omm.isin`, `omm.min` and `omm.max` for Python's own.",
        )

    def __contains__(self, member: object) -> NoReturn:
        refuse("Python's `in` cannot build a condition", "Write `omm.isin(x, S)`.")

    def __iter__(self) -> NoReturn:
        refuse(
            "Python cannot loop over a part of a spec",
            'Make an index, `i = omm.index("i", S)`, and pass `over=i`.',
        )

    def __float__(self) -> NoReturn:
        refuse(
            "this is an expression, and Python needs a number here",
            "Use the functions of the language, such as `omm.sqrt` and `omm.integers`, or pass "
            "a Python function to `omm.apply`.",
        )

    __index__ = __float__

    def __hash__(self) -> NoReturn:
        refuse(
            "an expression cannot be looked up in a Python set or dict",
            "Write `omm.isin(x, {…})` to test it, or use a list to make a set of expressions.",
        )

    def __xor__(self, other: object) -> NoReturn:
        refuse("`^` is not a power in Python", "Write `**`.")

    def __floordiv__(self, other: object) -> NoReturn:
        refuse("`//` is not part of the language", "Write `omm.floor(a / b)`.")

    __rxor__ = __xor__
    __rfloordiv__ = __floordiv__


# The argument `over` of the builder: one index or several.
Over = Expression | Iterable[Expression]


def refuse(cause: str, fix: str) -> NoReturn:
    """Raise a `SpecError` that points at the line of the user's code that called the builder."""
    raise SpecError(cause, caller(), fix)


def _unsupported(name: str) -> SpecError:
    return SpecError(
        f"`{name}` cannot take a part of a spec in this way",
        caller(),
        f"Use a function of the language, or `omm.apply({name}, x, range=(lo, hi))`.",
    )


class _NotANumber:
    """An object that raises an expression's error when it is converted to a float.

    An `Expression` itself would not do. It has `__getitem__`, so NumPy would take it for a sequence
    and replace the error with its own.
    """

    __float__ = Expression.__float__


def call_without_broadcast(name: str, *arguments: object) -> Expression:
    """Return one call of a function, in which an indexed name stands for all of its entries."""
    return Expression(tree.Call(name, tuple(map(as_tree, arguments)), span=caller()))


def call(name: str, *arguments: object) -> Expression:
    """Return a call of a function of the language. Over arrays, it is called entry by entry."""
    return elementwise(partial(call_without_broadcast, name), *arguments)


def conditional(condition: object, then: object, otherwise: object) -> Expression:
    def choose(*parts: object) -> Expression:
        return Expression(tree.Conditional(*map(as_tree, parts), span=caller()))

    return elementwise(choose, then, condition, otherwise)


def applied(function: Any, arguments: Iterable[object], bounds: Iterable[object]) -> Expression:
    """Return a call of a Python function whose values lie between the two `bounds`."""
    name = getattr(function, "__name__", "")
    provisional_name = tree.Text(name if is_name(name) else "function")
    parts = provisional_name, as_tree(list(bounds)), *map(as_tree, arguments)
    return Expression(PythonCall("apply", parts, function, span=caller()))


# Arrays


def constant_array(values: Any) -> Expression:
    """Return a NumPy array or nested lists as an array that expressions can index.

    A key that is a whole number counts from 0. A key that is an index or a finite variable selects
    by the position of its value in its set.
    """
    import numpy as np

    if hasattr(values, "iloc") and not all(map(is_positional, values.axes)):
        refuse(
            "a table goes by position, and this one has labels",
            "Declare it with `param`, which matches labels, or pass its `.to_numpy()`.",
        )
    array = np.asarray(values)

    def entry(*keys: Any) -> Expression:
        # Whole numbers are applied now. The other keys index a table of what is left.
        symbolic_keys = [
            (key, size)
            for key, size in zip(keys, array.shape, strict=True)
            if isinstance(key, Expression)
        ]
        try:
            selection = tuple(
                slice(None) if isinstance(key, Expression) else key.__index__() for key in keys
            )
            remaining = array[selection]
        except (IndexError, AttributeError):
            refuse(
                f"these indices do not fit a table of the shape {array.shape}",
                "Use finite variables, indices, or whole numbers from 0.",
            )
        constants = as_tree(remaining)
        if not symbolic_keys:
            return Expression(constants)
        sets = tuple(key.members or as_tree(range(size)) for key, size in symbolic_keys)
        indices = tuple(as_tree(key) for key, _ in symbolic_keys)
        table = ConstantTable(constants, sets)
        return Expression(UnnamedTableEntry("table", indices, table, span=caller()))

    axes = tuple(Axis(None, size) for size in array.shape)
    return Expression(UNNAMED_ARRAY, axes=axes, entry=entry)


def _as_array(value: Any) -> Any:
    """Return a list or a NumPy array as an array `Expression`, and any other value as it is."""
    is_numpy = hasattr(value, "__array_interface__") and type(value).__module__ == "numpy"
    if isinstance(value, list) or (is_numpy and value.ndim):
        return constant_array(value)
    return value


def _from_numpy(value: Any) -> Any:
    """Convert an operand from NumPy's types, whose operators would call `__array_ufunc__` again."""
    if type(value).__module__ != "numpy" or value.ndim:
        return _as_array(value)
    if value.dtype.kind == "f":
        # A float32 means the decimal that it prints.
        return Decimal(str(value[()]))
    return value.item() if value.dtype.kind in "iu" else plain_value(value[()])


def _merge_axes(axes: Sequence[Axis]) -> Axis:
    """Return the axis that results from broadcasting `axes`, whose sets and lengths must agree."""
    sets = [axis.members for axis in axes if axis.members]
    sizes = {axis.size for axis in axes} - {0}
    if len(sizes) > 1 or any(members != sets[0] for members in sets):
        refuse(
            "these arrays run over different sets, or have different lengths",
            "Declare them over one set, or index each of them.",
        )
    return Axis(sets[0] if sets else None, max(sizes, default=0))


def common_axes(arrays: Sequence[Expression]) -> tuple[Axis, ...]:
    """Return the axes of the arrays broadcast together. As in NumPy, their last axes line up."""
    rank = max((len(array.axes) for array in arrays), default=0)
    merged = []
    for from_end in range(rank, 0, -1):
        aligned = [array.axes[-from_end] for array in arrays if len(array.axes) >= from_end]
        merged.append(_merge_axes(aligned))
    return tuple(merged)


def is_array(value: object) -> TypeGuard[Expression]:
    return isinstance(value, Expression) and bool(value.axes)


def entries(operands: Iterable[Any], keys: Sequence[object]) -> list[Any]:
    """Return each operand's entry at `keys`, with broadcasting.

    An array with n axes takes the last n keys. An operand that is no array is returned as it is.
    """
    return [
        operand.entry(*keys[-len(operand.axes) :]) if is_array(operand) else operand
        for operand in operands
    ]


def elementwise(build: Callable[..., Expression], *operands: object) -> Expression:
    """Return `build(*operands)` or, if any operand is an array, the array of that by entry."""
    converted = [_as_array(operand) for operand in operands]
    axes = common_axes([operand for operand in converted if is_array(operand)])
    if not axes:
        return build(*operands)

    def entry(*keys: object) -> Expression:
        # An array of plain numbers has no set, so each key tells it the set of the shared axis.
        keys_with_sets = [
            Expression(as_tree(key), members=axis.members) if axis.members else key
            for key, axis in zip(keys, axes, strict=True)
        ]
        return build(*entries(converted, keys_with_sets))

    return Expression(UNNAMED_ARRAY, axes=axes, entry=entry)


def fresh_indices(axes: Sequence[Axis], body: Callable[..., Iterable[Any]]) -> list[Expression]:
    """Return a new index for each axis, whose name hides no name that is in use.

    `body(*indices)` gives the expressions in which the indices will appear. It is called here with
    placeholders, to find the names that those expressions use.
    """
    sets = [axis.members or as_tree(range(axis.size)) for axis in axes]
    placeholders = [Expression(tree.Name("<index>"), members=members) for members in sets]
    trees = [as_tree(part) for part in body(*placeholders) if isinstance(part, Expression)]
    taken = {node.name for root in (*sets, *trees) for node in walk(root) if hasattr(node, "name")}
    indices = []
    for members in sets:
        name = unused_name("i", taken)
        taken.add(name)
        indices.append(Expression(tree.Name(name), tree.Index(name, members, span=caller())))
    return indices


def reduce_array(name: str, array: Expression) -> Expression:
    """Return the reduction called `name`, such as "sum", over all entries of an array."""
    keys = fresh_indices(array.axes, lambda *keys: [array.entry(*keys)])
    body = as_tree(array.entry(*keys))
    return Expression(tree.Reduction(name, body, as_indices(keys), span=caller()))


def _matrix_product(left: Any, right: Any) -> Expression:
    """Return `left @ right`, for vectors and matrices."""
    left = _as_array(left)
    right = _as_array(right)
    if not all(is_array(side) and len(side.axes) <= 2 for side in (left, right)):
        refuse("`@` takes vectors and matrices", "Use `*` for a number, or `omm.sum` with `over`.")
    inner_axis = _merge_axes([left.axes[-1], right.axes[0]])
    # This many of the keys of an entry select a row of `left`. The rest select a column of `right`.
    left_keys = len(left.axes) - 1

    def entry(*keys: object) -> Expression:
        def term(k: object) -> Expression:
            return left.entry(*keys[:left_keys], k) * right.entry(k, *keys[left_keys:])

        return reduce_array("sum", Expression(UNNAMED_ARRAY, axes=(inner_axis,), entry=term))

    axes = (*left.axes[:-1], *right.axes[1:])
    return Expression(UNNAMED_ARRAY, axes=axes, entry=entry) if axes else entry()


def as_tree(value: object) -> tree.Expr:
    """Return the tree of an `Expression` or of a Python value. An unnamed array has none."""
    if isinstance(value, Expression):
        if value.node is UNNAMED_ARRAY:
            refuse(
                "this is an array, but a single value is needed",
                "Index it, reduce it with `omm.sum` or `@`, or name it with `let`.",
            )
        # A message about a name should show where it is used, not where it was declared.
        is_bare_name = isinstance(value.node, tree.Name)
        return replace(value.node, span=caller()) if is_bare_name else value.node
    if isinstance(value, list | tuple):
        value = [as_tree(item) if isinstance(item, _NESTED) else item for item in value]
    return literal(value, caller())


_NESTED = (Expression, list, tuple)


def as_set(members: object) -> tree.Expr:
    """Return the tree of a value that is used as a set. A list becomes a set, in its order."""
    node = as_tree(list(members) if isinstance(members, KeysView) else members)
    if isinstance(node, tree.Brackets) and not isinstance(members, Expression):
        return tree.Braces(node.items, span=node.span)
    return node


def as_indices(over: Over) -> tuple[tree.Index, ...]:
    """Return the `tree.Index` of each index in the argument `over`."""
    is_single = isinstance(over, Expression | str) or not isinstance(over, Iterable)
    bindings = []
    for index in [over] if is_single else over:
        if not isinstance(index, Expression) or index.binding is None:
            refuse(
                f"`over` takes indices, and `{index!r}` is not one",
                'Make one with `i = omm.index("i", S)`, and pass `over=i`.',
            )
        bindings.append(index.binding)
    return tuple(bindings)


def as_name(name: object) -> str:
    """Return `name` normalised, or refuse it if a printed spec could not hold it as a name."""
    if isinstance(name, str) and is_name(normal_name(name)):
        return normal_name(str(name))
    if isinstance(name, str) and name in RESERVED:
        refuse(f"`{name}` is a reserved word, so it cannot be a name", "Choose another name.")
    refuse(
        f"{name!r} cannot be a name",
        "Use a string of letters, digits and `_` that starts with no digit. "
        "A variable can read any column through `column=`.",
    )
