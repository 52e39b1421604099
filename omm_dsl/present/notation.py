"""Writes a spec's expressions as mathematics, in plain text and in LaTeX.

It also writes the entries of `phi` and `psi`, the vectors of features of the action and of the
outcome, in which every loss is bilinear. An argument `loosest` is the lowest `Level` of precedence
that may stand in a place without parentheses.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fractions import Fraction

from omm_dsl.analysis.check import Bracket
from omm_dsl.base.display import proved_ends
from omm_dsl.compiler.expressions import nodes
from omm_dsl.compiler.expressions.nodes import Node, Value
from omm_dsl.compiler.lowering.form import Subgame
from omm_dsl.compiler.lowering.joint import Joint
from omm_dsl.compiler.lowering.spaces import OutcomeSpace
from omm_dsl.language import tree
from omm_dsl.language.printer import show
from omm_dsl.language.tree import Level, level
from omm_dsl.present.document import Math, escape
from omm_dsl.tables.columns import Kind

MATRIX = Math("M", "M")
_OPERATORS = {
    "*": r"\cdot",
    "%": r"\bmod",
    "==": "=",
    "!=": r"\ne",
    "<=": r"\le",
    ">=": r"\ge",
    "in": r"\in",
    "not in": r"\notin",
    "and": r"\land",
    "or": r"\lor",
    "not": r"\lnot",
}
_REDUCTIONS = {
    "sum": r"\sum",
    "min": r"\min",
    "max": r"\max",
    "any": r"\bigvee",
    "all": r"\bigwedge",
}
_BRACKETED_FUNCTIONS = {
    "abs": r"\lvert @ \rvert",
    "norm": r"\lVert @ \rVert",
    "floor": r"\lfloor @ \rfloor",
    "ceil": r"\lceil @ \rceil",
    "sqrt": r"\sqrt{@}",
}
_CONDITION_LEVELS = range(Level.OR, Level.COMPARISON + 1)
_COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_CHAINS = {"mul": "*", "mod": "%", "and": "and", "or": "or"}
_ONE = tree.Number(Fraction(1))


def formula(node: tree.Expr) -> Math:
    """Return an expression as it was written."""
    return Math(show(node), _latex(node))


def quantity(node: tree.Expr, loosest: int = Level.CONDITIONAL) -> Math:
    """Return an expression that is used as a number. In LaTeX a condition becomes an indicator."""
    text = f"({show(node)})" if level(node) < loosest else show(node)
    return Math(text, _latex_as_number(node, loosest))


def ranging(indices: Iterable[tree.Index]) -> Math:
    """Return indices with their sets, as in `i in A, j in A where i != j`."""
    shown = []
    for index in indices:
        shown.append(formula(tree.Comparison((tree.Name(index.name), index.over), ("in",))))
        if index.where:
            shown[-1] += formula(index.where).inside(" where @", r" : @")
    return Math(", ".join(each.text for each in shown), r",\ ".join(each.latex for each in shown))


def _latex_name(name: str) -> str:
    if len(name) == 1 and name.isascii() and name.isalpha():
        return name
    return r"\infty" if name == "inf" else rf"\text{{{escape(name)}}}"


def _latex_as_number(node: tree.Expr, loosest: int = Level.CONDITIONAL) -> str:
    if level(node) in _CONDITION_LEVELS:
        return rf"\mathbf{{1}}[{_latex(node)}]"
    return _latex(node, loosest)


def _latex_list(items: Iterable[tree.Expr]) -> str:
    return ", ".join(map(_latex, items))


def _latex(node: tree.Expr, loosest: int = Level.CONDITIONAL) -> str:
    # A big operator reaches to its right, so it binds no tighter than a product.
    precedence = Level.PRODUCT if isinstance(node, tree.Reduction) else level(node)
    latex = _latex_unbracketed(node)
    return rf"\left({latex}\right)" if precedence < loosest else latex


def _latex_unbracketed(node: tree.Expr) -> str:
    match node:
        case tree.Number():
            digits, _, exponent = show(node).partition("e")
            return rf"({digits} \times 10^{{{exponent}}})" if exponent else digits
        case tree.Name():
            return _latex_name(node.name)
        case tree.Subscript():
            return f"{_latex_name(node.name)}_{{{_latex_list(node.indices)}}}"
        case tree.Call(arguments=(argument,)) if node.name in _BRACKETED_FUNCTIONS:
            return _BRACKETED_FUNCTIONS[node.name].replace("@", _latex_as_number(argument))
        case tree.Call():
            return f"{_latex_name(node.name)}({_latex_list(node.arguments)})"
        case tree.Braces():
            return rf"\{{{_latex_list(node.items)}\}}"
        case tree.Brackets():
            return f"[{_latex_list(node.items)}]"
        case tree.Range():
            return rf"\{{{_latex(node.first)}, \dots, {_latex(node.last)}\}}"
        case tree.Reduction():
            write = _latex if node.name in ("any", "all") else _latex_as_number
            body = write(node.body, Level.PRODUCT)
            sign = _REDUCTIONS.get(node.name, _latex_name(node.name))
            return f"{sign}_{{{ranging(node.indices).latex}}} {body}"
        case tree.Unary():
            write = _latex if node.operator == "not" else _latex_as_number
            operand = write(node.operand, Level.POWER)
            return f"{_OPERATORS.get(node.operator, node.operator)} {operand}"
        case tree.Power():
            return (
                f"{_latex_as_number(node.base, Level.ATOM)}^{{{_latex_as_number(node.exponent)}}}"
            )
        case tree.Chain() | tree.Comparison():
            write = _latex if level(node) < Level.COMPARISON else _latex_as_number
            first, *rest = (write(operand, level(node) + 1) for operand in node.operands)
            signs = (_OPERATORS.get(operator, operator) for operator in node.operators)
            return first + "".join(f" {s} {x}" for s, x in zip(signs, rest, strict=True))
        case tree.Conditional():
            then = rf"{_latex_as_number(node.then)} & \text{{if }} {_latex(node.condition)}"
            otherwise = rf"{{}}{_latex_as_number(node.otherwise)} & \text{{otherwise}}"
            return rf"\begin{{cases}} {then} \\ {otherwise} \end{{cases}}"
    return rf"\text{{{escape(show(node))}}}"


def action_feature(subgame: Subgame, place: int) -> Math:
    """Return the entry `place` of `phi`.

    `phi` has the constant 1, then an indicator for each finite action, and then the other features.
    """
    actions = subgame.actions
    if place == 0:
        return quantity(_ONE)
    if place <= actions.finite_count:
        return _indicator(_equalities(actions.joint, place - 1))
    return expression(list(actions.features)[place - 1 - actions.finite_count])


def pure_action(subgame: Subgame, number: int) -> Math:
    """Return one of the actions that a lottery mixes, by its `number` from 0."""
    if subgame.actions.finite_count:
        return formula(_chained(_equalities(subgame.actions.joint, number), "and"))
    return action_feature(subgame, 1 + number)


def outcome_feature(subgame: Subgame, place: int) -> Math:
    """Return the entry `place` of `psi`.

    `psi` has the constant 1, then the features of outcomes in a convex set, and then the `runs`.
    """
    outcomes = subgame.outcomes
    convex = subgame.outcomes.convex_features
    if place == 0:
        return quantity(_ONE)
    if place <= len(convex):
        return expression(convex[place - 1])
    return _mixture_feature(outcomes, *list(outcomes.runs)[place - 1 - len(convex)])


def expression(node: Node) -> Math:
    """Return a checked expression as mathematics."""
    return quantity(_as_syntax(node))


def _mixture_feature(outcomes: OutcomeSpace, first: int, last: int, power: int) -> Math:
    """Return the feature of a run: a `power` of the scalar outcome, times the run's indicator.

    A case is a joint value of the finite outcomes, with one piece of the scalar's interval. The run
    has the cases `first` to `last`: one joint value, and the pieces up to some cut.
    """
    tests = _equalities(outcomes.joint, first // outcomes.pieces)
    if outcomes.scalar is None:
        return _indicator(tests)
    scalar = tree.Name(outcomes.scalar.name)
    if last - first < len(outcomes.cuts):
        cut = outcomes.cuts[last - first]
        tests.append(tree.Comparison((scalar, _constant(cut.at)), ("<=" if cut.closed else "<",)))
    if power == 0:
        return _indicator(tests)
    base = _as_syntax(outcomes.base)
    monomial = quantity(base if power == 1 else tree.Power(base, _constant(Fraction(power))))
    return monomial + _indicator(tests).inside(" * @", r" \cdot @") if tests else monomial


def _equalities(joint: Joint, number: int) -> list[tree.Expr]:
    """Return the tests, such as `p == 0.5`, that pick the joint value with this `number`."""
    return [
        tree.Comparison((tree.Name(variable.name), _constant(value, variable.kind)), ("==",))
        for variable, value in zip(joint.variables, joint.tuples[number], strict=True)
    ]


def _indicator(tests: Sequence[tree.Expr]) -> Math:
    shown = quantity(_chained(tests, "and"))
    return Math(f"1[{shown.text}]", shown.latex)


def _chained(operands: Sequence[tree.Expr], operator: str) -> tree.Expr:
    first, *rest = operands
    return tree.Chain((first, *rest), (operator,) * len(rest)) if rest else first


def _constant(value: Value, kind: Kind = Kind.NUMBER) -> tree.Expr:
    """Return the syntax of a constant. A number is rounded to six significant digits."""
    if isinstance(value, str):
        return tree.Text(value)
    if kind is Kind.BOOL:
        return tree.Boolean(bool(value))
    if value < 0:
        return tree.Unary("-", _constant(-value))
    if isinstance(value, float):
        return tree.Name(str(value))
    return tree.Number(Fraction(f"{float(value):.6g}"))


def _sum_as_syntax(node: Node) -> tree.Expr:
    """Return the syntax of a sum of multiples, with minus signs and without factors of 1."""
    operands = []
    operators = []
    for factor, term in nodes.summands(node):
        if term.constant:
            factor = factor * term.value
            operands.append(_constant(abs(factor)))
        elif abs(factor) == 1:
            operands.append(_as_syntax(term))
        else:
            operands.append(_chained([_constant(abs(factor)), _as_syntax(term)], "*"))
        operators.append("-" if factor < 0 else "+")
    if operators[0] == "-":
        operands[0] = tree.Unary("-", operands[0])
    if len(operands) == 1:
        return operands[0]
    return tree.Chain(tuple(operands), tuple(operators[1:]))


def _as_syntax(node: Node) -> tree.Expr:
    """Turn a checked expression back into a syntax tree, as a user might have written it."""
    if node.op == "add" or (node.op == "mul" and len(node.args) == 2 and node.args[0].constant):
        return _sum_as_syntax(node)
    args = tuple(map(_as_syntax, node.args))
    match node.op:
        case "const":
            return _constant(node.value, node.kind)
        case "var":
            return tree.Name(node.value.name)
        case "snap":
            return args[0]
        case "pow":
            return tree.Power(args[0], args[1])
        case "inverse":
            return tree.Chain((_ONE, *args), ("/",))
        case "apply":
            return tree.Call(node.value.name, args)
        case "pick" if node.args[0].op == "argmax":
            return args[0]
        case "not":
            return tree.Unary("not", args[0])
        case "if":
            return tree.Conditional(args[1], args[0], args[2])
        case "member":
            items = tuple(_constant(value, node.args[0].kind) for value in node.value)
            return tree.Comparison((args[0], tree.Braces(items)), ("in",))
        case op if op in _COMPARISONS:
            return tree.Comparison(args, (_COMPARISONS[op],))
        case op if op in _CHAINS:
            return _chained(args, _CHAINS[op])
    return tree.Call(node.op, args)


def between(bracket: Bracket) -> str:
    """Return "between a and b" for a bracket, or just "a" if its ends are written the same."""
    ends = proved_ends(bracket.lower, bracket.upper)
    return f"between {ends[0]} and {ends[1]}" if len(ends) > 1 else ends[0]
