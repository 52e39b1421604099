"""The migration from format 1, which was a dump of the kernel's records, matched by position.

Everything that format 1 took for granted is spelt out here, so that the rest may change.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from omm_dsl.base.labels import plain_text
from omm_dsl.compiler.elements import CheckedStatement, Instance, Registry
from omm_dsl.compiler.expressions import exact
from omm_dsl.compiler.expressions.evaluate import Evaluator
from omm_dsl.compiler.expressions.nodes import Node, Reads
from omm_dsl.compiler.expressions.ranges import Ranges
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.compiler.lowering.form import Form, Subgame
from omm_dsl.compiler.passes import joint_form_of
from omm_dsl.engine.groups import SeenGroups
from omm_dsl.engine.inputs import tuple_number
from omm_dsl.engine.moves import Moves, support
from omm_dsl.engine.rules.anytime import line_prior
from omm_dsl.engine.rules.rule import Saved
from omm_dsl.state.container import Arrays, Components, Header, flatten
from omm_dsl.state.plays import save_values, saved_values
from omm_dsl.state.snapshot import line_name, saved_places, statement_names
from omm_dsl.tables.columns import Kind

# The rates at which each coordinate bet, in multiples of 1 over its range.
RATES = 0.5 ** np.arange(1, 17)
# The accounts that survive a restart of the wealth, and those that start again with it.
KEPT = ("total", "rounds", "shifts", "worst_sum", "worst_squares", "worst_start", "worst_end")
RESTARTED = ("squares", "moves", "streak_sum", "streak_squares", "streak_start")


def migrate(header: Header, arrays: Arrays, today: Form) -> tuple[Header, Arrays]:
    """Return the same state in format 2."""
    # Format 1 had one game for all the actions, and bounded a simplex by the box around it.
    form = joint_form_of(today.program, Ranges(uses_simplices=False))
    settings = header["settings"]
    pending = header["pending"]
    totals = arrays["totals"][0]
    for name in ("accounts", "totals"):
        records = arrays[name]
        if not all(np.isfinite(records[field]).all() for field in records.dtype.names or ()):
            raise ValueError(f"its {name} hold an impossible value")
    journal = header.get("journal", {})
    coordinates = _coordinate_names(form.statements)
    tracks = _coordinate_names(form.tracks)
    tracks.by_coordinate = {"rounds": arrays["tracks"][0], "totals": arrays["tracks"][1]}
    tracks.by_coordinate["undefined"] = np.zeros_like(arrays["tracks"][0])
    group_keys = zip(form.registries, header["groups"], strict=True)
    open_batch = int(totals["settled"] - totals["committed"]) + len(pending)
    components = {
        "coordinates": coordinates,
        "accounts": _accounts(header, arrays),
        "tracks": tracks,
        "sides": Saved(),
        "emits": Saved(),
        "smoothness": Saved(arrays={"counts": arrays["histogram"]}),
        "groups": Saved(
            {registry.name: _exact_keys(registry, keys) for registry, keys in group_keys}
        ),
        "estimates": Saved(),
        "plays": _plays(pending, form),
        "losses": Saved({"ids": [], "forgotten": 0, "ignored": 0}),
        "schedule": Saved({"batch": 1, "filled": open_batch, "key": journal.get("batch_key")}),
    }
    if settings["rule"] == "fixed":
        components["rule"] = _exponential_weights(arrays)
        components["rule"].fields["magnitude"] = form.magnitude
    else:
        _add_betting_rule(header, arrays, form, components)
    if journal:
        components["file"] = _played_rows(journal, arrays, form)
    is_batched = settings["batch"] != 1 or settings["rule"] == "fixed"
    options = {name: settings[name] for name in ("seed", "delta", "horizon")}
    options |= {
        "batch_size": settings["batch"] if is_batched else None,
        "delay": None,
        "expire": None,
    }
    new_header = {name: header[name] for name in ("spec", "identity", "backend", "passed_over")}
    new_header |= {"format": 2, "kind": "learner", "first_round": 1, "options": options}
    return flatten(new_header | {"rule": settings["rule"], "rule_is_built_in": True}, components)


def _coordinate_names(statements: Sequence[CheckedStatement]) -> Saved:
    """Return the component that names each coordinate, which format 1 knew only by its position.

    It ordered them by statement, condition, members of groups, groups, instance and sign.
    """
    saved = Saved()
    next_coordinate = 0
    for statement in statements:
        by_condition: dict[Node, list[tuple[Instance, int]]] = defaultdict(list)
        for instance in statement.instances:
            by_condition[instance.condition] += [(instance, sign) for sign in instance.signs]
        lines = [line_name(*line) for family in by_condition.values() for line in family]
        axes = [_member_ranges(axis.members) for axis in statement.axes.values()]
        grid = np.zeros((len(lines), *(axis[-1].stop for axis in axes)), np.int64)
        first_line = 0
        for family in by_condition.values():
            family_lines = slice(first_line, first_line + len(family))
            for members in itertools.product(*axes):
                block = np.moveaxis(grid[(family_lines, *members)], 0, -1)
                block[...] = next_coordinate + np.arange(block.size).reshape(block.shape)
                next_coordinate += block.size
            first_line += len(family)
        saved.fields[statement.name] = statement_names(statement, lines)
        saved.arrays[statement.name] = grid
    return saved


def _exact_keys(registry: Registry, keys: list[Any]) -> list[Any]:
    """Return the keys of an `each` as they are read today, unless two would become one."""
    keys = [tuple(key) if isinstance(key, list) else key for key in keys]
    lattices = [exact.lattice_denominator(node) for node in registry.keys]
    taken = set(keys)
    mended = []
    for key in keys:
        parts = zip(key if isinstance(key, tuple) else [key], lattices, strict=True)
        rounded = tuple(_as_read_today(part, lattice) for part, lattice in parts)
        exact_key = rounded if isinstance(key, tuple) else rounded[0]
        mended.append(key if exact_key in taken else exact_key)
        taken.add(exact_key)
    return mended


def _as_read_today(part: Any, lattice: int) -> Any:
    if isinstance(part, str):
        return plain_text(part)
    return exact.to_lattice(part, lattice) if lattice else part


def _member_ranges(members: Sequence[Any]) -> list[slice]:
    ends = itertools.accumulate((len(member.labels) for member in members), initial=0)
    return [slice(start, stop) for start, stop in itertools.pairwise(ends)]


def _accounts(header: Header, arrays: Arrays) -> Saved:
    old = arrays["totals"][0]
    pending = header["pending"]
    totals: dict[str, Any] = {name: float(old[name]) for name in ("potential", "peak", "log_scale")}
    # A ticket has a waiting play's draw, shift and slippage, and whether its round was unmet.
    # What a strategy gave away used to be counted at its settlement, and is now at its issue.
    tickets = np.array([play["ticket"] for play in pending], float).reshape(-1, 4)
    totals |= {
        "slippage": float(old["slippage"] + tickets[:, 2].sum()),
        "unmet": int(old["unmet"] + tickets[:, 3].sum()),
        "issued": header["issued"],
        "settled": int(old["settled"]),
        "outcomes": int(old["settled"]),
        "waiting": len(pending),
        "late": header["late"],
        # Nobody counted the sure rounds of `prefer`, so none is taken to be one.
        "unsure": header["issued"],
        **dict.fromkeys(["staked", "exposure", "lost", "exhausted", "unverified", "alarm"], 0),
        **dict.fromkeys(["idle", "overruled"], 0),
    }
    accounts = {name: arrays["accounts"][name].copy() for name in (*KEPT, *RESTARTED)}
    return Saved(totals, accounts | {"weights": arrays["weights"].copy()})


def _actions(subgame: Subgame, drawn: np.ndarray, points: np.ndarray) -> VariableValues:
    """Return the actions' values, from each round's `drawn` joint action and continuous point."""
    if ((drawn < 0) | (drawn >= len(subgame.actions.joint)) | (drawn % 1 != 0)).any():
        raise ValueError("a draw is out of range")
    return Moves(subgame).values(np.vstack([drawn, points]))


def _plays(pending: list[dict[str, Any]], subgame: Subgame) -> Saved:
    """Return the component "plays", from the list of waiting plays in format 1's header."""
    count = len(pending)
    space = subgame.actions
    moves = Moves(subgame)
    tickets = np.array([play["ticket"] for play in pending], float).reshape(count, 4)
    phis = np.zeros((count, space.size))
    for phi, play in zip(phis, pending, strict=True):
        for feature, share in play["strategy"]:
            phi[feature] = share
    values = _actions(subgame, tickets[:, 0], phis[:, 1 + space.finite_count :].T)
    for k, variable in enumerate(subgame.declared(Reads.CONTEXT)):
        dtype = object if variable.kind is Kind.TEXT else float
        values[variable] = np.array([play["context"][k] for play in pending], dtype)
    saved = Saved({"ids": [None] * count})
    saved.fields["strategies"] = [
        list(moves.lottery(support(subgame, phi)).items()) for phi in phis
    ]
    saved.arrays = {
        "number": np.array([play["number"] for play in pending], np.int64),
        "late": np.array([play["late"] for play in pending], bool),
        "shift": tickets[:, 1],
        "share": np.ones(count),
        "exposure": np.zeros(count),
        "batch": np.ones(count, np.int64),
        "is_held": np.zeros(count, bool),
        "is_carried": np.zeros(count, bool),
    }
    save_values(saved, values)
    return saved


def _exponential_weights(arrays: Arrays) -> Saved:
    """Return the component "rule", for the rule `fixed`."""
    totals = arrays["totals"][0]
    accounts = arrays["accounts"]
    before = int(totals["committed"])
    closed = int(totals["settled"] - totals["committed"])
    return Saved(
        {"values": float(totals["shifts"]), "closed": closed, "before": before},
        {"unlearnt": accounts["pending"]},
        {"coordinates": np.flatnonzero(accounts["listed"])},
    )


def _add_betting_rule(
    header: Header, arrays: Arrays, subgame: Subgame, components: Components
) -> None:
    """Add the component "rule" for the rule `anytime`."""
    size = subgame.layout.size
    pending = header["pending"]
    rule = components["rule"] = Saved({"restarted_after": 0})
    rule.by_coordinate = {
        "wealth": arrays["wealth"].copy(),
        "most_waiting": np.zeros(size, np.int64),
    }
    rule.arrays = {
        name: np.zeros(0, np.int64) for name in ("rounds", "coordinates", "unstaked_rounds")
    }
    rule.arrays |= {"weights": np.zeros(0), "amounts": np.zeros((0, len(RATES)))}
    # The line of each coordinate, in the order of format 1.
    places = saved_places(subgame.layout, components["coordinates"])
    lines = np.zeros(size, np.int64)
    lines[places] = subgame.layout.line_numbers
    rule.by_coordinate["ranges"] = subgame.line_range[lines]
    was_late = header["late"] or any(play["late"] for play in pending)
    if header["settings"]["batch"] != 1 or was_late:
        _restart_wealth(header, arrays, subgame, lines, components)
    elif pending:
        _pay_stakes(subgame, lines, places, components)


def _pay_stakes(
    subgame: Subgame, lines: np.ndarray, places: np.ndarray, components: Components
) -> None:
    """Pay the stakes of the one waiting play, from the wealth with which it was played."""
    plays, rule, accounts = (components[name] for name in ("plays", "rule", "accounts"))
    touched = places[_touched(subgame, plays, components["groups"])]
    wealth = rule.by_coordinate["wealth"]
    weights = accounts.by_coordinate["weights"]
    amounts = wealth[touched] * RATES
    rule.arrays |= {"coordinates": touched, "weights": weights[touched], "amounts": amounts}
    rule.arrays["rounds"] = plays.arrays["number"].repeat(len(touched))
    rule.by_coordinate["most_waiting"][touched] = 1
    exposure = float(weights[touched] @ np.maximum(subgame.line_high[lines[touched]], 0))
    plays.arrays["exposure"][0] = exposure
    accounts.fields |= {"staked": float(amounts.sum()), "exposure": exposure}
    wealth[touched] -= amounts
    weights[touched] = wealth[touched] @ RATES / subgame.line_range[lines[touched]]


def _touched(subgame: Subgame, plays: Saved, groups: Saved) -> np.ndarray:
    """Return today's numbers of the coordinates on which the one waiting play must stake."""
    values = saved_values(plays, subgame.declared(Reads.CONTEXT | Reads.ACTION), 1)
    values[subgame.round] = plays.arrays["number"].astype(float)
    seen = SeenGroups(subgame)
    seen.restore(groups.fields, seen.slots)
    seen.assign(values, 1, str)
    selectors = Evaluator(list(subgame.layout.selectors)).matrix(values, 1)
    drawn = int(Evaluator([tuple_number(subgame.actions.joint)]).matrix(values, 1)[0, 0])
    touched = []
    for family in subgame.layout.families:
        if (first := int(subgame.layout.first_open_coordinate(family, selectors)[0])) >= 0:
            lines = subgame.layout.lines[family.first_line : family.first_line + family.lines]
            touched += [
                first + k
                for k, line in enumerate(lines)
                if plays.arrays["shift"][0] or drawn in subgame.support(line.instance)
            ]
    return np.array(touched, np.int64)


def _restart_wealth(
    header: Header, arrays: Arrays, subgame: Subgame, lines: np.ndarray, components: Components
) -> None:
    """Keep the bounds that were earned at other rates, and start the wealth again."""
    plays, rule, accounts = (components[name] for name in ("plays", "rule", "accounts"))
    old = arrays["accounts"]
    totals = arrays["totals"][0]
    settings = header["settings"]
    prior = line_prior(subgame)[lines]
    ranges = subgame.line_range[lines]
    ceiling = 1.5 / settings["delta"]
    rounds = totals["settled"] + 2
    if subgame.preference >= 0:
        ceiling *= rounds * math.log(rounds) ** 2 / settings["delta"]
    price = math.log(ceiling) + totals["slippage"] - np.log(prior)
    rates = RATES / (settings["batch"] * ranges[:, None])

    def slack(price: np.ndarray, squares: np.ndarray) -> np.ndarray:
        return (price[:, None] / rates + rates * squares[:, None]).min(axis=1)

    if (old["squares"] < 0).any() or (old["moves"] < 0).any():
        raise ValueError("its accounts hold an impossible value")
    has_moved = (old["rounds"] > 0) | (old["moves"] > 0) | (old["pending"] != 0)
    rule.fields["restarted_after"] = header["issued"]
    rule.by_coordinate |= {
        "wealth": np.repeat(prior[:, None], len(RATES), axis=1),
        "earned_slack": np.where(
            has_moved, slack(price, old["squares"] + old["pending"] ** 2), 0.0
        ),
        "earned_window_bound": slack(price + 2 * np.log1p(old["moves"]), old["worst_squares"]),
        "earned_window_sum": old["worst_sum"],
    }
    rule.arrays["unstaked_rounds"] = plays.arrays["number"]
    plays.arrays["shift"] = np.zeros(len(plays.arrays["number"]))
    accounts.by_coordinate |= {name: np.zeros(len(lines)) for name in RESTARTED}
    accounts.by_coordinate["weights"] = prior / ranges * RATES.sum()
    accounts.fields |= {"potential": 1.0, "peak": 1.0, "log_scale": 0.0, "slippage": 0.0}


def _played_rows(journal: dict[str, Any], arrays: Arrays, subgame: Subgame) -> Saved:
    """Return the component "file", from format 1's journal."""
    fields = {name: journal[name] for name in ("first", "rows", "contexts", "outcomes")}
    saved = Saved(fields, arrays={"unanswered": np.arange(journal["settled"], journal["rows"])})
    save_values(saved, _actions(subgame, arrays["drawn"], arrays["points"]))
    return saved
