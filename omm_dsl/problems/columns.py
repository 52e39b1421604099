"""Declares the groups, forecasts and features that the ready-made problems read from columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Integral

from omm_dsl.api.model import Model
from omm_dsl.language import functions as omm
from omm_dsl.language.expressions import Expression, refuse
from omm_dsl.language.tree import Predicate
from omm_dsl.language.words import unused_name

Columns = str | Iterable[str]
Groups = Columns | Mapping[str, str | Predicate]


def names_of(columns: Columns) -> list[str]:
    if not isinstance(columns, Iterable):
        refuse(f"{columns!r} does not name columns", "Give a column's name, or a list of names.")
    return [columns] if isinstance(columns, str) else list(columns)


def nonempty_names_of(columns: Columns, argument: str) -> list[str]:
    """Return the names of the columns, or refuse the `argument` if there are none."""
    names = names_of(columns)
    if not names:
        refuse(f"`{argument}` is empty", "Name at least one column.")
    return names


def declare_groups(
    m: Model, groups: Groups, by: Columns, max_groups: int | None = None
) -> Expression:
    """Declare the spec's groups: everyone, the named `groups`, and each value of each `by` column.

    A row whose `by` column is blank is in none of that column's groups.
    """
    if max_groups is not None and (not isinstance(max_groups, Integral) or max_groups < 1):
        refuse(f"`max_groups` is {max_groups!r}", "Give a whole number of at least 1.")
    sources = groups if isinstance(groups, Mapping) else {name: name for name in names_of(groups)}
    named: dict[str, object] = {}
    for label, source in sources.items():
        if not isinstance(label, str):
            refuse(f"`groups` has {label!r}", "Name each group, or its column, by a string.")
        named[unused_name(label, named)] = source
    keys: dict[str, Expression] = {}
    for column in names_of(by):
        name = unused_name(f"by_{column}", keys)
        keys[name] = m.context(name, omm.text, column=column, optional=True)
    everyone = {unused_name("everyone", named): True}
    by_value = [omm.each(key, max=max_groups) for key in keys.values()]
    return m.groups("Groups", everyone, named, *by_value)


def declare_date(m: Model, column: str | None) -> None:
    """Declare a date, if there is a `column`. Only the summary and the report read it."""
    if column is None:
        return
    if not isinstance(column, str):
        refuse(f"`date` is {column!r}", "Give the name of one column.")
    m.context("round_date", omm.date, column=column, optional=True)


def declare_forecasts(
    m: Model, columns: Columns, optional: bool = False
) -> tuple[Expression, Expression]:
    """Declare forecasts in [0, 1]. Return an index over the forecasters, and the forecasts."""
    k = omm.index("forecaster", m.set("Forecasters", nonempty_names_of(columns, "forecasters")))
    unit = omm.interval(0, 1)
    return k, m.context("forecast", unit, over=k, optional=optional, column="{forecaster}")


def declare_features(m: Model, features: Columns) -> list[Expression]:
    """Declare the features. Return them as inputs for an estimate: one indexed name, or none."""
    if not (names := names_of(features)):
        return []
    j = omm.index("j", m.set("Features", names))
    return [m.context("feature", omm.real | omm.text, over=j, optional=True, column="{j}")]
