"""Turn a session into the components of the present format, and back.

docs/state.md describes the components. Coordinates are saved with their names, since another
release may number them otherwise. `places` always has the saved position of each of today's
coordinates.
"""

from __future__ import annotations

import json
import math
from collections.abc import Collection
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from omm_dsl.compiler.elements import CheckedStatement, GroupLabel, Instance
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.lowering.layout import Layout
from omm_dsl.engine.rules.rule import Saved, restore_array
from omm_dsl.kernel.arrays import ACCOUNT, TOTALS
from omm_dsl.kernel.prices import PRICE
from omm_dsl.online.dates import EARLIEST, LATEST, Dates
from omm_dsl.online.ledger import ClosedPlays
from omm_dsl.online.lineage import Lineage
from omm_dsl.online.log import FileLog, Log, RecentIdLog, text_digests
from omm_dsl.online.schedule import Schedule
from omm_dsl.online.session import Session
from omm_dsl.online.tally import Tally
from omm_dsl.state.container import Components, Header, checked_count
from omm_dsl.state.estimates import capture_estimates, restore_estimates
from omm_dsl.state.linearisation import capture_points, restore_points
from omm_dsl.state.plays import capture_log, capture_plays, restore_log, restore_plays

SAVED_OPTIONS = ("seed", "delta", "horizon", "batch_size", "delay", "expire")
# The only saved sums that may be negative.
SIGNED = ("total", "unsettled_total", "shifts", "streak_sum", "log_scale", "staked")
# The saved name of each field of a tally.
SUMS = {"rounds": "rounds", "totals": "total", "undefined": "undefined"}
# The component that lists the abandoned plays. Saved states fix its name.
LOST_PLAYS = "losses"
# The fields that only a track that compares means reads. States of earlier formats lack them.
COMPARED_SUMS = ("squares", "largest", "right")


def capture(session: Session) -> tuple[Header, Components]:
    """Return the header and the components that describe a session."""
    session.count_settled()
    state = session.rule.state
    tally = session.tallies.tracks
    smoothness = session.tallies.smoothness
    accounts = {name: state.accounts[name] for name in ACCOUNT.names or ()}
    totals = {name: session.totals[name].item() for name in TOTALS.names or ()}
    tracks = name_coordinates(tally.layout)
    tracks.by_coordinate = _sums(tally) | {name: tally.sums[name] for name in COMPARED_SUMS}
    components = {
        "coordinates": name_coordinates(session.form.layout),
        "accounts": Saved(
            totals | {"unserved": session.tallies.unserved}, accounts | {"weights": state.weights}
        ),
        "rule": session.rule.capture(session.ledger.plays[session.ledger.waiting()]),
        "tracks": tracks,
        "sides": Saved(by_coordinate={} if session.tallies.sides.is_idle else _sides(session)),
        "emits": Saved(session.tallies.infinite_emits.counts),
        "smoothness": Saved(arrays={"counts": smoothness.counts, "by_group": smoothness.by_group}),
        "groups": Saved({r.name: list(slots) for r, slots in session.groups.slots.items()}),
        "estimates": capture_estimates(session),
        "plays": capture_plays(session),
        "log": capture_log(_log_to_save(session)),
        "functions": capture_functions(session.form),
        LOST_PLAYS: _capture_closed(session.ledger.abandoned),
        "unseen": _capture_closed(session.ledger.unseen),
        "arrivals": Saved(
            arrays={str(k): x for k, x in enumerate(session.tallies.arrivals.counts)}
        ),
        "memories": Saved(session.round_program.memories.capture(session.machine)),
        "prices": Saved(by_coordinate=_prices(session)),
        "dates": Saved(arrays={"changes": session.tallies.dates.changes}),
        "points": capture_points(session.rule.points, of_objective=False),
        "objective_points": capture_points(session.rule.points, of_objective=True),
        "schedule": Saved(asdict(session.ledger.schedule)),
    }
    return _header(session), components


def _capture_closed(closed: ClosedPlays) -> Saved:
    return Saved(vars(closed) | {"ids": list(closed.ids.items())})


def _prices(session: Session) -> dict[str, np.ndarray]:
    prices = session.player.prices
    return {} if prices is None else {name: prices[name] for name in PRICE.names or ()}


def _log_to_save(session: Session) -> Log:
    """Return the session's log, or an empty one if rounds have been played since its file ended."""
    log = session.log
    log.flush()
    is_void = isinstance(log, FileLog) and log.first + log.size <= session.issued
    return RecentIdLog(log.digester) if is_void else log


def capture_functions(form: Form) -> Saved:
    """Return the values of each Python function that the compiler tabulated.

    A *case* is one tuple of arguments, and is saved as a digest.
    """
    saved = Saved()
    for number, (name, cases) in enumerate(form.tabulated.items()):
        saved.fields[name] = number
        saved.arrays[f"{number}/cases"] = text_digests(cases)
        saved.arrays[f"{number}/values"] = np.array(list(cases.values()), float)
    return saved


def changed_functions(saved: Saved, form: Form) -> set[str]:
    """Return the functions that now give another value in some case that was `saved`."""
    today = capture_functions(form)
    changed = set()
    for name in saved.fields.keys() & today.fields.keys():
        old_cases, old_values = _table_of(saved, name)
        new_cases, new_values = _table_of(today, name)
        _, in_old, in_new = np.intersect1d(old_cases, new_cases, return_indices=True)
        # Another machine may round the last digits otherwise.
        tolerance = 1e-12 * abs(old_values[in_old]).max(initial=0)
        if not np.allclose(old_values[in_old], new_values[in_new], rtol=1e-12, atol=tolerance):
            changed.add(name)
    return changed


def _table_of(functions: Saved, name: str) -> tuple[np.ndarray, np.ndarray]:
    number = functions.fields[name]
    return functions.arrays[f"{number}/cases"], functions.arrays[f"{number}/values"]


def _sums(tally: Tally) -> dict[str, np.ndarray]:
    return {name: tally.sums[field] for name, field in SUMS.items()}


def _sides(session: Session) -> dict[str, np.ndarray]:
    sides = session.tallies.sides
    return _sums(sides) | {"is_left": sides.is_left[session.rule.line_of]}


def _header(session: Session) -> Header:
    options = session.options
    lineage = session.lineage
    if session.rule.plans_ahead:
        options = replace(options, batch_size=options.batch_size or 1)
    return {
        "kind": session.player.kind,
        "spec": session.compiled.text,
        "identity": lineage.identity,
        "lineage": {"saves": dict(lineage.saves), "known_from": lineage.known_from},
        "first_round": session.first_round,
        "options": {name: getattr(options, name) for name in SAVED_OPTIONS},
        **session.player.capture(),
    }


def restore(session: Session, header: Header, components: Components) -> None:
    """Fill a new session from a state. If that is damaged, raise `ValueError` or another error."""
    places = saved_places(session.form.layout, components["coordinates"])
    _restore_lineage(session.lineage, header)
    session.ledger.schedule = _saved_schedule(components["schedule"])
    _restore_closed(session.ledger.abandoned, components[LOST_PLAYS])
    _restore_closed(session.ledger.unseen, components["unseen"])
    _restore_accounts(session, renumbered(components["accounts"], places))
    restore_tracks(session, components["tracks"])
    _restore_sides(session, renumbered(components["sides"], places))
    _restore_smoothness(session, components["smoothness"])
    _restore_infinite_emits(session, components["emits"])
    session.groups.restore(components["groups"].fields, session.groups.slots)
    restore_estimates(session, components["estimates"])
    session.round_program.memories.restore(session.machine, components["memories"].fields)
    session.player.restore(header, checked_count)

    # The waiting plays are computed again from the above, and the rule's stakes refer to them.
    restore_plays(session, components["plays"], components["estimates"])
    plays = session.ledger.plays[: session.ledger.size]
    if session.totals["waiting"] != (plays["is_carried"] == 0).sum():
        raise ValueError("its count of waiting plays is wrong")
    session.rule.restore(renumbered(components["rule"], places), plays)

    prices = renumbered(components["prices"], places).by_coordinate
    for name, array in _prices(session).items():
        restore_array(array, prices[name], "prices", _least(name))
    if session.form.required_atoms:
        points = renumbered(components["points"], places)
        restore_points(session.rule.points, points, of_objective=False)
    if session.form.objective_atoms:
        restore_points(session.rule.points, components["objective_points"], of_objective=True)
    _restore_arrivals(session, components["arrivals"])
    restore_log(session, components["log"])
    session.tallies.dates = _saved_dates(components["dates"].arrays["changes"])


def _least(name: str) -> float:
    """Return the least value that the saved sum of this name may have."""
    return -math.inf if name in SIGNED else 0


def _restore_smoothness(session: Session, saved: Saved) -> None:
    smoothness = session.tallies.smoothness
    histograms = {"counts": smoothness.counts, "by_group": smoothness.by_group}
    for name, histogram in saved.arrays.items():
        restore_array(histograms[name], histogram, "histograms", 0)


def _restore_infinite_emits(session: Session, saved: Saved) -> None:
    counts = session.tallies.infinite_emits.counts
    for name, pair in saved.fields.items():
        if name in counts:
            infinite, rounds = (checked_count(n, "emits") for n in pair)
            counts[name] = [min(infinite, rounds), rounds]


def _restore_arrivals(session: Session, saved: Saved) -> None:
    """Restore the counts of lost and settled actions, unless the subgames have changed shape.

    They only serve a warning, so they may start again.
    """
    for k, counts in enumerate(session.tallies.arrivals.counts):
        saved_counts = saved.arrays.get(str(k))
        if saved_counts is not None and saved_counts.shape == counts.shape:
            restore_array(counts, saved_counts, "counts of arrivals", 0)


def _saved_dates(changes: np.ndarray) -> Dates:
    if changes.ndim != 2 or len(changes) != 3 or changes.dtype != float:
        raise ValueError("its dates have the wrong shape")
    if (changes[:2] < 1).any() or not np.isfinite(changes).all():
        raise ValueError("its dates have impossible rounds")
    if changes.size and not EARLIEST <= changes[2].min() <= changes[2].max() <= LATEST:
        raise ValueError("its dates are outside the calendar")
    return Dates(changes)


def _restore_lineage(lineage: Lineage, header: Header) -> None:
    lineage.identity = str(header["identity"])
    saves = header["lineage"]["saves"]
    lineage.saves = {str(revision): checked_count(n, "progress") for revision, n in saves.items()}
    lineage.known_from = checked_count(header["lineage"]["known_from"], "progress")
    lineage.first_round = checked_count(header["first_round"], "first_round")


def _saved_schedule(saved: Saved) -> Schedule:
    fields = saved.fields
    disorder = fields.get("disorder")
    return Schedule(
        batch=checked_count(fields["batch"], "batch"),
        filled=checked_count(fields["filled"], "filled"),
        key=None if fields["key"] is None else str(fields["key"]),
        disorder=str(disorder) if disorder else None,
    )


def _restore_closed(closed: ClosedPlays, saved: Saved) -> None:
    closed.ids = {checked_count(number, "round"): name for number, name in saved.fields["ids"]}
    closed.forgotten = checked_count(saved.fields["forgotten"], "forgotten")
    closed.ignored = checked_count(saved.fields["ignored"], "ignored")


def _restore_accounts(session: Session, saved: Saved) -> None:
    state = session.rule.state
    for name in TOTALS.names or ():
        restore_array(state.totals[name], np.array([saved.fields[name]]), "totals", _least(name))
    for name in ACCOUNT.names or ():
        restore_array(state.accounts[name], saved.by_coordinate[name], "accounts", _least(name))
    restore_array(state.weights, saved.by_coordinate["weights"], "weights", 0)
    session.tallies.counted = int(session.totals["outcomes"])
    session.tallies.unserved = checked_count(saved.fields["unserved"], "unserved")
    _check_accounts(session)


def _check_accounts(session: Session) -> None:
    """Raise `ValueError` if no history could have given the restored counts and sums."""
    totals = session.totals
    accounts = session.rule.state.accounts
    issued = totals["issued"] - session.first_round + 1
    # The count "lost" also has the plays from before the first round.
    lost = issued - totals["waiting"] - totals["settled"]
    if not (0 <= lost <= totals["lost"] and totals["potential"] > 0):
        raise ValueError("its totals disagree")
    faults = ("unmet", "exhausted", "unverified", "unsure", "late")
    if max(totals[name] for name in faults) > issued:
        raise ValueError("it counts more faults than rounds")
    rounds = accounts["rounds"]
    if (rounds > totals["scored"]).any() or (rounds % 1).any():
        raise ValueError("its accounts have impossible rounds")
    largest_loss = session.player.largest_losses[session.rule.line_of] * (1 + 1e-3)
    # The largest loss may be infinite, and infinity times 0 rounds would be NaN.
    largest_total = np.where(rounds > 0, largest_loss, 0.0) * rounds
    if (abs(accounts["total"]) > largest_total + 1e-6).any():
        raise ValueError("its accounts have impossible totals")


def restore_tracks(session: Session, saved: Saved, only: Collection[str] | None = None) -> None:
    """Restore the sums of the tracks. With `only`, the other tracks stay empty."""
    places = saved_places(session.tallies.tracks.layout, saved, only)
    _restore_sums(session.tallies.tracks, saved, places >= 0, places[places >= 0])


def _restore_sides(session: Session, saved: Saved) -> None:
    """Restore the sums of the requirements' sides.

    A sum stays empty if the state lacks it, or has that of the other side. The certificate then
    gives no sides for that coordinate.
    """
    sides = session.tallies.sides
    if saved.by_coordinate and not sides.is_idle:
        is_same_side = saved.by_coordinate["is_left"] == sides.is_left[session.rule.line_of]
        _restore_sums(sides, saved, is_same_side, is_same_side)


def _restore_sums(tally: Tally, saved: Saved, into: np.ndarray, source: np.ndarray) -> None:
    """Copy the saved sums at `source` to a tally's coordinates at `into`: indices, or masks."""
    sums = tally.sums[into]
    for name in ("rounds", "undefined"):
        restore_array(sums[name], saved.by_coordinate[name][source], "tracks", 0)
    # A track is not bounded, so its total may be infinite, or NaN after both infinities.
    sums["total"] = saved.by_coordinate["totals"][source]
    for name in saved.by_coordinate.keys() & COMPARED_SUMS:
        sums[name] = saved.by_coordinate[name][source]
    tally.sums[into] = sums


# Coordinates are found by name, never by position.


def line_name(instance: Instance, sign: int) -> str:
    """Return a line's indices and its sign, as text that no other line of its statement has."""
    index = {
        name: value.member.labels[value.slot] if isinstance(value, GroupLabel) else value
        for name, value in instance.index.items()
    }
    return json.dumps([index, sign], sort_keys=True)


def statement_names(statement: CheckedStatement, lines: list[str]) -> dict[str, Any]:
    return {"lines": lines, "groups": {name: axis.labels for name, axis in statement.axes.items()}}


def name_coordinates(layout: Layout) -> Saved:
    """Return the component that names a layout's coordinates.

    For each statement, the fields list its lines and its groups along each axis. An array has the
    number of the coordinate for each line and tuple of groups.
    """
    saved = Saved()
    for statement in layout.sizes:
        lines, saved.arrays[statement.name] = layout.grid(statement)
        names = [line_name(line.instance, line.sign) for line in lines]
        saved.fields[statement.name] = statement_names(statement, names)
    return saved


def saved_places(layout: Layout, saved: Saved, only: Collection[str] | None = None) -> np.ndarray:
    """Return the place in the saved arrays of each of today's coordinates.

    If `only` lists some statements, the coordinates of the others get -1.
    """
    places = np.full(layout.size, -1)
    today = name_coordinates(layout)
    for statement, names in today.fields.items():
        if only is not None and statement not in only:
            continue
        saved_names = saved.fields[statement]
        saved_grid = saved.arrays[statement]
        grid = today.arrays[statement]
        # The saved names and today's, along each axis of the grid.
        axes = [(saved_names["lines"], names["lines"])]
        axes += [(saved_names["groups"][axis], labels) for axis, labels in names["groups"].items()]
        if saved_grid.shape != grid.shape or list(saved_names["groups"]) != list(names["groups"]):
            raise ValueError(f"the coordinates of '{statement}' do not fit its spec")
        positions = [_positions(then, now) for then, now in axes]
        places[grid] = saved_grid[np.ix_(*positions)]
    if only is None and not np.array_equal(np.sort(places), np.arange(layout.size)):
        raise ValueError("its coordinates do not fit its spec")
    return places


def _positions(then: list[str], now: list[str]) -> list[int]:
    """Return the position of each of today's names among the saved ones."""
    position = {name: k for k, name in enumerate(then)}
    if position.keys() != set(now):
        raise ValueError("its coordinates do not fit its spec")
    return [position[name] for name in now]


def renumbered(saved: Saved, places: np.ndarray) -> Saved:
    """Return a component with its coordinates in today's order."""
    if any(len(array) != len(places) for array in saved.by_coordinate.values()):
        raise ValueError("its arrays do not fit its spec")
    arrays = dict(saved.arrays)
    if "coordinates" in arrays:
        if (arrays["coordinates"] < 0).any():
            raise ValueError("it names a coordinate that does not exist")
        arrays["coordinates"] = np.argsort(places)[arrays["coordinates"]]
    return Saved(saved.fields, {k: x[places] for k, x in saved.by_coordinate.items()}, arrays)
