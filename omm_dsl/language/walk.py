"""Visits the nodes of a tree."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any

from omm_dsl.language import tree


def children(node: tree.Located) -> Iterator[tree.Located]:
    """The nodes directly under this one."""
    for field in fields(node):
        value = getattr(node, field.name)
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, tree.Located):
                yield item


def walk(node: tree.Located) -> Iterator[tree.Located]:
    """This node and every node under it, each before its children."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed([*children(node)])


def names_in(node: tree.Located) -> set[str]:
    """The names of the values and tables that are read anywhere under this node."""
    return {part.name for part in walk(node) if isinstance(part, tree.Name | tree.Subscript)}


def rewrite(node: Any, change: Callable[[tree.Located], tree.Located]) -> Any:
    """A copy of the tree in which `change` has had each node, after its children."""
    if isinstance(node, tuple):
        return tuple(rewrite(item, change) for item in node)
    if not isinstance(node, tree.Located):
        return node
    parts = {field.name: rewrite(getattr(node, field.name), change) for field in fields(node)}
    return change(replace(node, **parts))
