"""The groups that `each` has met so far, numbered as they first appeared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from omm_dsl.base.display import title
from omm_dsl.base.labels import canonical_label
from omm_dsl.compiler.elements import GroupLabel, Registry
from omm_dsl.compiler.expressions.evaluate import Evaluator
from omm_dsl.compiler.expressions.values import RowLocator, VariableValues
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.lowering.layout import Layout
from omm_dsl.errors import DataError
from omm_dsl.tables.cells import show_value
from omm_dsl.tables.spellings import is_number

Slots = dict[Any, int]
Newcomers = dict[Registry, Slots]


class SeenGroups:
    """The groups that each `each` has met so far.

    A group's *slot* is its number, in order of first appearance. `slots` has it under the group's
    key as that was first spelt, and other spellings of the key join the same group.
    """

    def __init__(self, form: Form) -> None:
        self.slots: dict[Registry, Slots] = {registry: {} for registry in form.registries}
        self._keys = {registry: Evaluator(registry.keys) for registry in form.registries}
        self._by_meaning: dict[Registry, Slots] = {registry: {} for registry in form.registries}
        self._names: dict[Registry, list[Any]] = {}
        # A new group is on trial until one of its rounds is played. For each `each` that has such
        # groups, this is how many it had before them.
        self.on_trial: dict[Registry, int] = {}

    def assign(
        self,
        values: VariableValues,
        rows: int,
        where: RowLocator,
        only: Collection[Registry] | None = None,
        is_frozen: bool = False,
    ) -> Newcomers:
        """Add to `values` the slot of each of so many `rows`, for every `each` or `only` some.

        Return the new groups, which `admit` then adds. If it `is_frozen`, a new key is in no group.
        """
        newcomers: Newcomers = {}
        for registry in self.slots if only is None else only:
            known = self.slots[registry]
            parts = self._keys[registry](values)
            # One round in a group that was met before is by far the commonest case.
            if rows == 1 and isinstance(parts[0], str | float) and parts[0] in known:
                values[registry.slot] = float(known[parts[0]])
                continue
            keys = _keys(parts, rows)
            slot_of = {key: self._find(registry, key) for key in dict.fromkeys(keys)}
            if not is_frozen and (new := self._number_new_keys(registry, slot_of, keys, where)):
                newcomers[registry] = new
            slots = map(slot_of.__getitem__, keys)
            values[registry.slot] = np.fromiter(slots, float, rows) if rows > 1 else float(*slots)
        return newcomers

    def _number_new_keys(
        self, registry: Registry, slot_of: Slots, keys: list[Any], where: RowLocator
    ) -> Slots:
        """Give the next slots to the keys that have none in `slot_of`. Return the new groups."""
        new: Slots = {}
        by_meaning: Slots = {}
        for key in [key for key, slot in slot_of.items() if slot < 0 and not _is_blank(key)]:
            canonical = _meaning(key)
            if canonical not in by_meaning:
                by_meaning[canonical] = len(self.slots[registry]) + len(by_meaning)
                new[key] = by_meaning[canonical]
            slot_of[key] = by_meaning[canonical]
            if slot_of[key] >= registry.limit:
                raise DataError(f"{where(keys.index(key))}: {_one_too_many(registry, key)}")
        return new

    def _find(self, registry: Registry, key: Any) -> int:
        """The key's slot, or -1. A stored state may have a group for each of two spellings."""
        slot = self.slots[registry].get(key)
        return self._by_meaning[registry].get(_meaning(key), -1) if slot is None else slot

    def never_met(self, values: VariableValues, rows: int) -> Counter[str]:
        """The number of rows with each key that has no group, by its name."""
        counts = Counter[str]()
        for registry, evaluate in self._keys.items():
            for key, count in Counter(_keys(evaluate(values), rows)).items():
                if not _is_blank(key) and self._find(registry, key) < 0:
                    counts[_name(registry, key)] += count
        return counts

    def admit(self, newcomers: Newcomers) -> None:
        """Add the groups that `assign` found to be new."""
        for registry, slots in newcomers.items():
            self.slots[registry] |= slots
            for key, slot in slots.items():
                self._by_meaning[registry].setdefault(_meaning(key), slot)

    def admit_on_trial(self, newcomers: Newcomers) -> None:
        """Admit groups whose rounds may yet be refused, or only be looked at."""
        for registry in newcomers:
            self.on_trial.setdefault(registry, len(self.slots[registry]))
        self.admit(newcomers)

    def end_trial(self, played: VariableValues) -> None:
        """Drop the groups on trial that come after all those of the rounds that were `played`."""
        for registry, before in self.on_trial.items():
            size = max(before, int(np.max(played[registry.slot], initial=-1)) + 1)
            if size < len(self.slots[registry]):
                self._start_from(registry, list(self.slots[registry])[:size])
        self.on_trial.clear()

    def _start_from(self, registry: Registry, keys: list[Any]) -> None:
        self.slots[registry] = {}
        self._by_meaning[registry] = {}
        self._names.pop(registry, None)
        self.admit({registry: {key: slot for slot, key in enumerate(keys)}})

    def restore(self, saved: Mapping[str, list[Any]], registries: Collection[Registry]) -> None:
        """Take back the keys that some registries had met, in the order of their slots."""
        for registry in registries:
            keys = [tuple(key) if isinstance(key, list) else key for key in saved[registry.name]]
            # Naming them fails here for a key of the wrong kind, and not later in a certificate.
            names = {key: _name(registry, key) for key in keys}
            if len(names) != len(keys) or len(keys) > registry.limit:
                raise ValueError("its groups do not fit its spec")
            self._start_from(registry, keys)

    def label(self, group: GroupLabel) -> str:
        """A group's name. That of an `each` is its key, such as "region=north"."""
        registry = group.member.registry
        if registry is None or group.slot >= len(self.slots[registry]):
            return group.member.labels[group.slot]
        if group.slot >= len(self._names.get(registry, ())):
            self._names[registry] = list(self.slots[registry])
        return _name(registry, self._names[registry][group.slot])

    def title(self, layout: Layout, coordinate: int, sides: tuple[str, str] = ("+", "-")) -> str:
        """A coordinate's name. Those of an `==` end in one of the `sides`: too high, or too low."""
        line, index = layout.locate(coordinate)
        side = ""
        if line.instance.relation == "==":
            side = sides[1] if line.sign < 0 else sides[0]
        return title(line.statement.name, self.named(index)) + side

    def named(self, index: dict[str, Any]) -> dict[str, Any]:
        """A coordinate's index, with each group in it replaced by its name."""
        return {k: self.label(v) if isinstance(v, GroupLabel) else v for k, v in index.items()}


def _keys(parts: Sequence[Any], rows: int) -> list[Any]:
    """Each row's key: a value, or a tuple if the `each` has several parts."""
    columns = [p.tolist() if isinstance(p, np.ndarray) and p.ndim else [p] * rows for p in parts]
    return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))


def _parts(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def _meaning(key: Any) -> Any:
    """What all the spellings of a key have in common."""
    if isinstance(key, tuple):
        return tuple(map(_meaning, key))
    return canonical_label(key) if isinstance(key, str) else key


def _one_too_many(registry: Registry, key: Any) -> str:
    """The message for a key that would pass the limit of its `each`."""
    written = ", ".join(registry.key_names)
    written = f"({written})" if isinstance(key, tuple) else written
    fix = (
        f"the limit, as in `each {written} max {registry.limit * 5}`, or with `max_groups=` in a "
        "ready-made problem."
    )
    parts = zip(registry.keys, _parts(key), strict=True)
    if any(is_number(_shown(part, node)) for node, part in parts):
        fix = (
            "If these numbers are measurements, bin them into a few ranges first, as with `bucket` "
            f"or `pandas.cut`, or give them to a ready-made problem as `features`. Else raise {fix}"
        )
    else:
        fix = f"Raise {fix}"
    return (
        f"{_name(registry, key)} is one value too many for the {registry.limit} groups that "
        f"`each {written}` reserves.\n{fix}"
    )


def _is_blank(key: Any) -> bool:
    return any(part is None or part != part for part in _parts(key))


def _name(registry: Registry, key: Any) -> str:
    parts = zip(registry.key_names, registry.keys, _parts(key), strict=True)
    return ", ".join(f"{name}={_shown(part, node)}" for name, node, part in parts)


def _shown(value: Any, node: Any) -> str:
    return value if isinstance(value, str) else show_value(value, node.kind)
