"""Specs written in Python."""

from __future__ import annotations

from omm_dsl.api.spec import Spec
from omm_dsl.compiler.params import with_params
from omm_dsl.language.builder import Builder
from omm_dsl.language.literals import find_decimals, with_decimals


class Model(Builder):
    """A spec under construction, with one method for each statement of the language.

    A method that declares a name returns it, for use in later statements. They share arguments:

    Parameters
    ----------
    name
        The statement's name.
    value, members, relation
        The statement's content: a Python value, or an expression made of earlier names.
    domain
        A finite set, `omm.interval`, `omm.simplex`, `omm.smooth`, or a kind such as `omm.real`.
    over
        An `omm.index`, or several. The statement is repeated for each of their values.
    column
        The column that holds the variable, if that differs from the variable's name.
    optional
        Whether a context may be blank.
    where, when
        A condition that restricts a move, and one that picks the rounds that count.
    within
        The tolerance of a requirement.

    Examples
    --------
    >>> import omm_dsl as omm
    >>> m = omm.Model()
    >>> p = m.action("p", omm.grid(0, 1, 10))
    >>> y = m.outcome("y", {0, 1})
    >>> m.require("unbiased", omm.mean(p) == omm.mean(y), within=0.05)
    >>> print(m.build().to_omm())
    action p: grid(0, 1, 10)
    outcome y: {0, 1}
    <BLANKLINE>
    require unbiased: mean(p) == mean(y) within 0.05
    <BLANKLINE>
    """

    def build(self) -> Spec:
        """Check the statements so far and compile them. A mistake points at its Python line."""
        program = with_params(self.program(), self._labelled)
        return Spec(with_decimals(program, find_decimals(*program.statements)))
