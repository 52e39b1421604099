"""Specs written in Python."""

from __future__ import annotations

from omm_dsl.api.spec import Spec
from omm_dsl.language.builder import Builder


class Model(Builder):
    """A spec under construction, with one method for each statement of the language.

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
        return Spec(self.program())
