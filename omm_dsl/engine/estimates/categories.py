"""Categories: each value of a text input is one more group of an estimate.

A category is known by its *key*, a float made from its text and its input's salt. In `state.groups`
the spec's own groups come first, and then the categories in the order of their first targets. A
hash table finds them by their keys. Last come the *spare* groups, which have learnt nothing, and
stand for any category that is new.

Once `most_categories` have groups, a new category falls into the group of its *shared slot*, which
is its key modulo `SHARED_SLOTS`. That is the hashing trick.
"""

from __future__ import annotations

import math

import numpy as np

from omm_dsl.base.labels import LEAST_CODE, LEAST_NUMERAL, NUMERAL_FACTOR
from omm_dsl.engine.estimates.arrays import DIAGONAL, SHARED_SLOTS, CellLayout, EstimateState
from omm_dsl.kernel.jit import hot, inner

EMPTY = -1
# For multiplicative hashing: a prime, and 2^32 over the golden ratio.
PRIME = 2_147_483_647
MULTIPLIER = 2_654_435_761


@inner
def read_categories(state: EstimateState, layout: CellLayout, cells: np.ndarray) -> None:
    """Write the key and the shared slot of each input that is a category in this round.

    An input's cell holds a code from `base/labels.py`, or a plain number. A label that is spelt as
    a number counts as that number too. A plain number is a category only if it was met as one, so
    the rows of a frame mean the same with and without their column's type.
    """
    _hash_new_categories(state)
    for k in range(len(state.texts)):
        text = state.texts[k]
        code = cells[text.input]
        key = np.nan
        if abs(code) >= LEAST_NUMERAL:
            cells[text.input] = code / NUMERAL_FACTOR
            key = text.salt + cells[text.input]
        elif code >= LEAST_CODE:
            # A code's last bits are the hash of its text.
            key = text.salt + (code / LEAST_CODE - 1) * 2.0**52
        elif math.isfinite(code) and _find(state, text.salt + code) != EMPTY:
            key = text.salt + code
        slot = -1.0 if math.isnan(key) else state.settings[0].groups + np.floor(key) % SHARED_SLOTS
        cells[layout.keys + k] = key
        cells[layout.slots + k] = slot


@hot
def has_capacity(state: EstimateState) -> bool:
    """Whether a spare group would be left for each text, even if all of a round's were new."""
    return _first_spare(state) + 2 * len(state.texts) <= len(state.groups)


@inner
def find_open_groups(
    state: EstimateState, layout: CellLayout, cells: np.ndarray, may_add: bool
) -> None:
    """Fill `state.open_groups`. A new category gets a group of its own only if `may_add`."""
    settings = state.settings[0]
    first_text = layout.slots - layout.groups
    for k in range(first_text):
        state.open_groups[k] = int(cells[layout.groups + k])
    for k in range(len(state.texts)):
        _hash_new_categories(state)
        key = cells[layout.keys + k]
        group = EMPTY if math.isnan(key) else _find(state, key)
        if group == EMPTY and not math.isnan(key):
            slot_key = shared_slot_key(cells[layout.slots + k] - settings.groups)
            slot_group = _find(state, slot_key)
            if may_add and state.summary[0].categories < settings.most_categories:
                group = _add(state, key, slot_group)
            elif slot_group != EMPTY:
                group = slot_group
            elif may_add:
                group = _add(state, slot_key, EMPTY)
            else:
                group = _first_spare(state) + k
        state.open_groups[first_text + k] = group


@hot
def shared_slot_key(slot: float) -> float:
    """Return the key of a shared slot's group, which is larger than that of any category."""
    return LEAST_CODE * (1 + slot)


@hot
def _first_spare(state: EstimateState) -> int:
    return state.settings[0].groups + state.summary[0].categories


@inner
def _add(state: EstimateState, key: float, slot_group: int) -> int:
    """Give the first spare group to a key, and return it.

    Unless `slot_group` is `EMPTY`, the new group starts from what that one has learnt.
    """
    group = _first_spare(state)
    state.summary[0].categories += 1
    if slot_group != EMPTY:
        state.groups[group] = state.groups[slot_group]
        first_slope = len(state.features) - len(state.groups)
        first_intercept = first_slope - len(state.groups)
        _inherit(state, first_intercept + group, first_intercept + slot_group)
        _inherit(state, first_slope + group, first_slope + slot_group)
    state.groups[group].key = key
    return group


@inner
def _inherit(state: EstimateState, heir: int, source: int) -> None:
    """Copy the `source` feature's posterior to the `heir`, with its place in the block, if any."""
    place = state.features[source].place
    state.features[heir].place = place
    for member in range(len(state.members)):
        if place >= 0:
            state.variances[member, source] = state.covariances[member, place, place]
        state.variances[member, heir] = state.variances[member, source]
        state.coefficients[member, heir] = state.coefficients[member, source]
    if place >= 0:
        state.in_block[place] = heir
        state.features[source].place = DIAGONAL


@inner
def _bucket(state: EstimateState, key: float) -> int:
    """Return the bucket in which the hash table has a key, or would put it, by linear probing."""
    buckets = len(state.hash_table)
    bucket = (int(abs(key) % PRIME) * MULTIPLIER >> 16) % buckets
    while state.hash_table[bucket] != EMPTY and state.groups[state.hash_table[bucket]].key != key:
        bucket = (bucket + 1) % buckets
    return bucket


@hot
def _find(state: EstimateState, key: float) -> int:
    """Return the group that has a key, or `EMPTY`."""
    return state.hash_table[_bucket(state, key)]


@inner
def _hash_new_categories(state: EstimateState) -> None:
    """Add to the hash table the categories that it lacks. It is not saved, and starts empty."""
    while state.hashed[0] < state.summary[0].categories:
        group = state.settings[0].groups + state.hashed[0]
        state.hash_table[_bucket(state, state.groups[group].key)] = group
        state.hashed[0] += 1
