"""What `Spec.explain` returns."""

from __future__ import annotations

from collections.abc import Sequence

from omm_dsl.base.display import Displayed
from omm_dsl.present.explain.document import Section, as_latex, as_text


class Explanation(Displayed):
    """A spec, or one round of it, in words and formulas. It prints as `omm explain` does."""

    def __init__(self, sections: Sequence[Section]) -> None:
        self._sections = sections

    def to_latex(self) -> str:
        """A LaTeX fragment that needs only `amsmath`."""
        return as_latex(self._sections)

    def __contains__(self, text: str) -> bool:
        return text in str(self)

    def __str__(self) -> str:
        return as_text(self._sections)
