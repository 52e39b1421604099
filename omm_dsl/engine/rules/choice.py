"""Turns the option `rule=` into a rule."""

from __future__ import annotations

from omm_dsl.base.options import Options
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.rules.anytime import Anytime
from omm_dsl.engine.rules.custom import PythonRule
from omm_dsl.engine.rules.fixed import Fixed
from omm_dsl.engine.rules.rule import WeightRule
from omm_dsl.errors import OmmError

BUILT_IN: dict[str, type[WeightRule]] = {"anytime": Anytime, "fixed": Fixed}


def _rule_class(options: Options) -> type[WeightRule]:
    return BUILT_IN[options.rule] if isinstance(options.rule, str) else PythonRule


def make_unchecked_rule(form: Form, options: Options) -> WeightRule:
    """Return the rule that the options name, without checking that it can play this form."""
    return _rule_class(options)(form, options)


def make_rule(form: Form, options: Options) -> WeightRule:
    """Return the rule that the options name. It is an error if it cannot play this form."""
    rule_class = _rule_class(options)
    # A `start` that says `with room` is not refused. It still begins the search, but has no room.
    if form.has_preference and not rule_class.allows_favourite:
        word = form.objective.role if form.objective else "prefer"
        raise OmmError(f"`{word}` needs the rule 'anytime'. Use that rule, or remove `{word}`.")
    return rule_class(form, options)


def plans_ahead(options: Options) -> bool:
    """Whether the options name a rule that must know the number of rounds beforehand."""
    return isinstance(options.rule, str) and BUILT_IN[options.rule].plans_ahead
