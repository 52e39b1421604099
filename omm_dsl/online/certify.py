"""Gathers the facts of a session's certificate, by comparing its accounts with the rule's bounds.

An *account* holds a coordinate's running sums. This module copies them into `SUMS` records, from
which `verdicts.py` makes the entries. It also finds each statement's worst window, and collects the
circumstances that void or qualify the guarantee. The words are made in `present/`.
"""

from __future__ import annotations

import math
from collections import Counter
from functools import lru_cache

import numpy as np

from omm_dsl.analysis.check import Check, analyse, check
from omm_dsl.base.options import Options
from omm_dsl.compiler.elements import CheckedStatement, GroupLabel, Member, Role
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.lowering.known import lost_plays_can_bias
from omm_dsl.engine.rules.betting_bounds import largest_noise
from omm_dsl.engine.rules.choice import make_unchecked_rule
from omm_dsl.engine.rules.rule import Caveats
from omm_dsl.online import usage
from omm_dsl.online.convex import NoiseWidener, add_regrets
from omm_dsl.online.facts import Circumstances, Facts, Silence, Stretch, Window
from omm_dsl.online.recorder import History, Step
from omm_dsl.online.session import Session
from omm_dsl.online.verdicts import SUMS, EntryMaker, Pools

# The steps that `check` gets for a summary. Fewer steps may prove less, but nothing false.
QUICK_STEPS = 20_000
# The steps of a first look for a conflict. Most summaries have none, and should not wait.
GLANCE_STEPS = 500
# A `when` has stopped holding once it has been false for this share of the rounds, if at its
# earlier rate it would have held in this many of them.
SILENT_SHARE = 0.1
SILENT_ROUNDS = 50


@lru_cache(maxsize=1)
def quick_check(form: Form) -> Check:
    """Return the result of `check` within `QUICK_STEPS` steps."""
    return check(
        analyse(form, {}, QUICK_STEPS), make_unchecked_rule(form, Options.of(horizon=1)), 1
    )


def certify(session: Session, history: History | None = None) -> Facts:
    """Return the facts of a session as it stands now.

    A run's `history` lets the worst windows be narrowed down, and adds the widths of intervals.
    """
    session.count_settled()
    form = session.form
    rule = session.rule
    totals = session.totals
    player = session.player
    delta = session.options.delta
    backlog = max(int(totals["backlog"]), 1)
    history = history or History()
    sums = _coordinate_sums(session)
    windows = _worst_windows(session, history)
    waiting_elsewhere = int(rule.most_waiting()[rule.state.accounts["rounds"] == 0].sum())
    results = EntryMaker(
        form.layout,
        session.groups,
        sums,
        delta,
        backlog,
        waiting_elsewhere,
        rule.ranges,
        form.cached(Pools),
    )
    widener = NoiseWidener(session)
    tracks = EntryMaker(form.track_layout, session.groups, _track_sums(session), delta, backlog)
    circumstances = _circumstances(session, history)
    unmet = int(totals["unmet"])
    alarm = int(totals["alarm"])
    totals_hold = bool((sums["used"] <= 1).all())
    bounds_hold = totals_hold and not alarm and all(window.holds for window in windows)
    return Facts(
        rounds=int(totals["settled"]),
        rule=player.rule_name,
        backend=player.backend_name,
        delta=delta,
        guaranteed=player.chooses and not unmet and not _has_broken_premise(circumstances),
        holds=bounds_hold if rule.has_bounds else None,
        windows=windows,
        unmet_rounds=unmet,
        passed_over=dict(player.passed_over),
        log_potential=rule.log_potential,
        waiting=len(session.ledger.waiting()),
        lost=int(totals["lost"]),
        ignored=session.ledger.abandoned.ignored,
        first_round=session.first_round,
        alarm=alarm or None,
        objective=_objective_mean(session),
        statements=form.program.statements,
        seen=circumstances,
        makers={
            "results": lambda: widener.entries(results.entries()),
            "tracks": tracks.entries,
            "by_group": lambda: widener.by_group(results.by_group()) | tracks.by_group(),
            "conflict": lambda: _conflict(form, results, unmet > 0, player.chooses),
        },
    )


def _has_broken_premise(circumstances: Circumstances) -> bool:
    """Whether a premise of the theory was seen to fail, apart from rounds with no safe strategy."""
    return bool(
        circumstances.caveats.voids_guarantee
        or circumstances.exhausted
        or circumstances.unverified
        or circumstances.crowding
        or circumstances.suspect
        or circumstances.lost_in_sight
    )


def _conflict(form: Form, results: EntryMaker, has_unmet: bool, is_learner: bool) -> Check | None:
    """Return the result of `check`, if the run suggests a conflict and `check` confirms it."""
    if has_unmet:
        return quick_check(form) if quick_check(form).conflict() else None
    # A favourite's room can keep every round safe for a long time, though the requirements clash.
    has_room = is_learner and (form.has_preference or form.start_is_preferred)
    if has_room and any(entry.verdict != "met" for entry in results.entries()):
        return quick_check(form) if _is_infeasible(form) else None
    return None


@lru_cache(maxsize=1)
def _is_infeasible(form: Form) -> bool:
    return analyse(form, {}, GLANCE_STEPS).verdict == "infeasible"


def _coordinate_sums(session: Session) -> np.ndarray:
    """Return the `SUMS` of the requirements or losses, with those nearest their bounds first.

    A requirement that reads no outcome also counts its unsettled plays, which wait or were lost.
    """
    form = session.form
    rule = session.rule
    all_accounts = rule.state.accounts
    active = np.flatnonzero(all_accounts["rounds"] + all_accounts["unsettled_rounds"])
    accounts = all_accounts[active]
    lines = rule.line_of[active]
    rounds = accounts["rounds"] + accounts["unsettled_rounds"]
    sums = np.zeros(len(active), SUMS)
    sums["coordinate"] = active
    sums["rounds"] = rounds
    # A loss that reads no outcome is known at once, so nothing waits for it.
    sums["backlog"] = np.where(rule.state.is_known[lines], 1, rule.backlogs(active))
    sums["most_waiting"] = np.where(rule.state.is_known[lines], 1, rule.most_waiting()[active])

    # A loss is `sign * (left - right) - tolerance`, and the mean is that of `left - right`.
    signs, tolerances = form.layout.signs_and_tolerances[:, lines]
    sums["mean"] = signs * ((accounts["total"] + accounts["unsettled_total"]) / rounds + tolerances)
    sides = session.tallies.sides_with_waiting()
    sums["left"], sums["right"] = session.tallies.sides.means(sides, active, rounds, sums["mean"])
    add_regrets(session, sums)

    # An `==` is two neighbouring lines, with the signs +1 and -1. These are the offsets from a line
    # to its twin, and to the first and the second of the pair. For any other line they are 0.
    is_equality = form.layout.is_equality[lines]
    to_twin = np.where(is_equality, signs, 0).astype(int)
    to_first = np.minimum(to_twin, 0)
    to_second = np.maximum(to_twin, 0)
    # Both take the noise of the first, so the interval is the same whichever has done worse.
    sums["range"] = rule.ranges[lines + to_first]
    if rule.squares_cover_every_round:
        squares = all_accounts["squares"] + all_accounts["unsettled_squares"]
        sums["squares"] = squares[active + to_first]
    else:
        sums["squares"] = rounds * sums["range"] ** 2
    sums["highest"] = np.maximum(form.line_high[lines], form.line_high[lines + to_twin])

    prices = session.player.dual_values()
    if len(prices):
        # The first line of an `==` holds its left side down, and the second holds it up.
        upward_prices = np.where(is_equality, prices[active + to_second], 0.0)
        sums["price"] = prices[active + to_first] - upward_prices
    else:
        sums["price"] = np.nan

    bounds, sums["used"] = rule.bounds_and_shares_used(active)
    # The rule's bound covers the settled plays, so the others' losses are added: Corollary 8.
    sums["limit"] = (bounds + np.maximum(accounts["unsettled_total"], 0.0)) / rounds
    # Rounded, so that ties keep the spec's order on every processor.
    return sums[np.argsort(-sums["used"].round(9), kind="stable")]


def _track_sums(session: Session) -> np.ndarray:
    """Return the `SUMS` of the tracks. With no known range, each takes the largest size seen."""
    active = np.flatnonzero(session.tallies.tracks.sums["rounds"])
    tallied = session.tallies.tracks.sums[active]
    sums = np.zeros(len(active), SUMS)
    sums["coordinate"] = active
    sums["rounds"] = tallied["rounds"]
    sums["limit"] = np.nan
    sums["mean"] = tallied["total"] / sums["rounds"]
    sums["right"] = tallied["right"] / sums["rounds"]
    with np.errstate(invalid="ignore"):
        sums["left"] = sums["right"] + sums["mean"]
    sums["squares"] = tallied["squares"]
    sums["range"] = np.maximum(tallied["largest"], 1e-100)
    sums["backlog"] = max(session.totals["backlog"], 1)
    sums["most_waiting"] = sums["backlog"]
    sums["price"] = np.nan
    layout = session.tallies.tracks.layout
    lines = layout.line_numbers[active]
    is_shown = np.ones(len(active), bool)
    for number, (statement, instance, _) in enumerate(layout.lines):
        # A function of several means has a line for each. All but the first get an index "mean".
        is_later_mean = "mean" in instance.index.keys() - statement.index_names
        if statement.role is not Role.TRACK or is_later_mean:
            is_shown &= lines != number
        elif instance.formula:
            sums["mean"][lines == number] = session.tallies.tracks.worked_out(
                instance.formula, active[lines == number]
            )
    return sums[is_shown]


def _objective_mean(session: Session) -> float | None:
    """Return the objective's mean, or None if it has had no round."""
    total, rounds = _objective_sums(session)
    return total / rounds if rounds else None


def _objective_sums(session: Session) -> tuple[float, int]:
    """Return the objective's total, and the number of its rounds."""
    if not (objective := session.form.objective):
        return 0.0, 0
    tally = session.tallies.tracks
    _, coordinates = tally.layout.grid(objective)
    first = coordinates[:1]
    rounds = int(tally.sums["rounds"][first].item())
    if formula := objective.instances[0].formula:
        return rounds * tally.worked_out(formula, first).item(), rounds
    return tally.sums["total"][first].item(), rounds


def _coordinate_spans(session: Session) -> dict[CheckedStatement, slice]:
    """Return the range of coordinates of each requirement or loss."""
    sizes = session.form.layout.sizes
    ends = np.cumsum(list(sizes.values())).tolist()
    return {s: slice(end - sizes[s], end) for s, end in zip(sizes, ends, strict=True)}


def _worst_windows(session: Session, history: History) -> list[Window]:
    """Return the worst window of each statement that has a window with a positive sum."""
    rule = session.rule
    windows = []
    for statement, span in _coordinate_spans(session).items():
        candidates = span.start + np.flatnonzero(rule.state.accounts["worst_sum"][span])
        # Nothing is promised of a convex function of a window's means.
        candidates = candidates[~np.isin(candidates, rule.points.coordinates)]
        if len(candidates):
            windows.append(_worst_window(session, history, statement, candidates))
    return windows


def _worst_window(
    session: Session, history: History, statement: CheckedStatement, candidates: np.ndarray
) -> Window:
    """Return the window that is nearest its bound, among those of some coordinates.

    Each of the `candidates` has kept its window of largest sum. Without bounds, the largest wins.
    """
    rule = session.rule
    accounts = rule.state.accounts
    excesses = accounts["worst_sum"][candidates]
    bounds = rule.window_bounds(candidates)
    worst = int(np.argmax(excesses if bounds is None else excesses / bounds))
    coordinate = int(candidates[worst])
    excess = float(excesses[worst])
    bound = None if bounds is None else float(bounds[worst])
    account = accounts[coordinate]
    first = int(account["worst_start"])
    last = int(account["worst_end"])

    # The window is the worst of many coordinates and starts, so take a union bound over those.
    log_inverse_delta = math.log(
        len(candidates) * max(account["rounds"], 1) / session.options.delta
    )
    j = np.array([coordinate])
    noise = largest_noise(
        accounts["worst_squares"][j],
        rule.ranges[rule.line_of[j]],
        rule.backlogs(j),
        log_inverse_delta,
    )
    offset = session.first_round - 1
    peak = None
    if statement.role is Role.REQUIRE and excess > noise.item():
        # The steps count settlements, so they fit a window only if it is counted in that order.
        steps = [] if _is_scored_before_settlement(session) else history.steps
        peak = _dated(session, *_peak_of_window(steps, coordinate, first, last))
    _, index = session.form.layout.locate(coordinate)
    return Window(
        name=statement.name,
        index=session.groups.named(index),
        first=offset + first,
        last=offset + last,
        excess=excess,
        bound=bound,
        holds=bound is None or excess <= bound,
        coordinate=coordinate,
        peak=peak,
        dates=_dated(session, first, last).dates,
    )


def _circumstances(session: Session, history: History) -> Circumstances:
    form = session.form
    rule = session.rule
    totals = session.totals
    player = session.player
    is_learner = player.chooses
    issued = session.issued - session.first_round + 1
    has_lost = bool(issued > totals["settled"] + totals["waiting"])
    # If every bet was settled when its play was issued, a lost outcome cannot bias the bets.
    is_scored_at_issue = rule.state.scores_at_issue and totals["scored"] == issued
    lost_in_sight = False
    if is_learner and has_lost and not is_scored_at_issue:
        lost_in_sight = form.cached(lost_plays_can_bias)
    is_audit_biased = False
    if not is_learner and totals["lost"]:
        # The bets on known losses are settled even for a lost play.
        is_audit_biased = form.cached(lost_plays_can_bias) and not rule.state.is_known.all()
    _, objective_rounds = _objective_sums(session)
    infinite = session.tallies.infinite_emits.counts
    return Circumstances(
        caveats=rule.caveats() if is_learner else Caveats(),
        issued=issued,
        has_responses=bool(form.responses),
        exhausted=int(totals["exhausted"]),
        unverified=int(totals["unverified"]),
        smooth=form.smooth.name if form.smooth else None,
        crowding=session.tallies.smoothness.crowding(session.groups) if is_learner else None,
        suspect=None if is_scored_at_issue else session.tallies.arrivals.suspect(),
        lost_in_sight=lost_in_sight,
        is_audit_biased=is_audit_biased,
        waits_unevenly=bool(form.seen_when and totals["waiting"]),
        batch_disorder=session.ledger.schedule.disorder,
        objective_rounds=objective_rounds,
        past_limit=int(totals["past_limit"]),
        idle=int(totals["idle"]) if form.statements else 0,
        overruled=int(totals["overruled"]),
        silences=_silences(session),
        empty_groups=_empty_groups(session) if totals["settled"] else [],
        undefined=_undefined_rounds(session),
        infinite={name: (count, of) for name, (count, of) in infinite.items() if count},
        level=player.level,
        rounded=player.rounded,
        unserved=session.tallies.unserved,
        alarm_date=session.tallies.dates.of_round(int(totals["alarm"])),
        caps=usage.caps(session),
        extremes=usage.extremes(session),
        widths=history.widths,
    )


def _undefined_rounds(session: Session) -> dict[str, int]:
    """Return for each track the most rounds in which one of its coordinates had no value."""
    tally = session.tallies.tracks
    undefined = Counter[str]()
    for j in np.flatnonzero(tally.sums["undefined"]).tolist():
        line, _ = tally.layout.locate(j)
        name = line.statement.name
        undefined[name] = max(undefined[name], int(tally.sums["undefined"][j]))
    return dict(undefined)


def _silences(session: Session) -> list[Silence]:
    """Return the requirements whose `when` has stopped holding, or has never held."""
    accounts = session.rule.state.accounts
    scored = int(session.totals["scored"])
    silences = []
    for statement, span in _coordinate_spans(session).items():
        last = int(accounts["last_round"][span].max())
        silent_rounds = scored - last
        if not session.rule.state.is_known[session.rule.line_of[span]].all():
            # An audit scores lost plays too, and those could not count for this statement.
            silent_rounds -= scored - int(session.totals["settled"])
        earlier_rate = accounts["rounds"][span].max() / last if last else 1.0
        is_long = silent_rounds >= SILENT_SHARE * scored
        is_surprising = silent_rounds * earlier_rate >= SILENT_ROUNDS
        if is_long and is_surprising and statement.role is Role.REQUIRE:
            reads_action = any(each.gate.reads_any(Reads.ACTION) for each in statement.instances)
            last_round = last + session.first_round - 1 if last else 0
            silences.append(Silence(statement.name, last_round, reads_action))
    return silences


def _empty_groups(session: Session) -> list[str]:
    """Return the groups that the spec names, and in which no coordinate has had a round."""
    layout = session.form.layout
    if not layout.members:
        return []
    rounds = session.rule.state.accounts["rounds"]
    # A member is a set of groups that exclude each other. This has a flag for each of its groups.
    has_rounds: dict[Member, np.ndarray] = {
        member: np.zeros(len(member.labels), bool) for member in layout.members
    }
    for family in layout.families:
        # A family's coordinates form an array, with an axis for each member and one for the lines.
        counts = rounds[family.first_coordinate :][: family.blocks * family.lines]
        counts = counts.reshape(*(len(member.labels) for member in family.members), family.lines)
        for axis, member in enumerate(family.members):
            other_axes = tuple(k for k in range(counts.ndim) if k != axis)
            has_rounds[member] |= counts.any(axis=other_axes)
        # The lines of a family share their condition, and so the groups that they read.
        for label in layout.lines[family.first_line].instance.index.values():
            if isinstance(label, GroupLabel):
                has_rounds[label.member][label.slot] |= counts.any()
    empty = []
    for member, flags in has_rounds.items():
        # A member with a registry takes its groups from the data, and not from the spec.
        if not member.registry:
            empty += [member.labels[slot] for slot in np.flatnonzero(~flags).tolist()]
    return empty


def _peak_of_window(steps: list[Step], coordinate: int, first: int, last: int) -> tuple[int, int]:
    """Return the first and last round of the part of a window that stands out most.

    The window of largest sum takes in any quiet time that happened to lean the same way. So this
    finds the two of the run's recorded `steps` between which `sum / sqrt(rounds)` is largest. If
    the steps do not cover the window finely enough, it returns the whole window.
    """
    inside = [step for step in steps if first - 1 <= step.settled <= last]
    if len(inside) < 3 or steps[0].settled >= first:
        return first, last
    totals, rounds = np.array([(s.totals[coordinate], s.rounds[coordinate]) for s in inside]).T
    scores = (totals - totals[:, None]) / np.sqrt(np.maximum(rounds - rounds[:, None], 1))
    start, end = np.unravel_index(np.triu(scores).argmax(), scores.shape)
    return (inside[start].settled + 1, inside[end].settled) if start < end else (first, last)


def _is_scored_before_settlement(session: Session) -> bool:
    """Whether the accounts have taken some plays without their outcomes."""
    totals = session.totals
    if totals["scored"] > totals["settled"]:
        return True
    have_waited = totals["backlog"] > 1 or totals["lost"] > 0 or totals["waiting"] > 1
    return session.rule.state.scores_at_issue and bool(have_waited)


def _dated(session: Session, first: int, last: int) -> Stretch:
    """Return a stretch with its dates, given its ends in the order of the accounts."""
    dates = session.tallies.dates
    # The rounds under earlier specs.
    offset = session.first_round - 1
    if _is_scored_before_settlement(session):
        start = dates.of_round(offset + first)
        end = dates.of_round(offset + last)
    else:
        start = dates.of_outcome(first)
        end = dates.of_outcome(last)
    span = (start, end) if start and end and start <= end else None
    return Stretch(offset + first, offset + last, span)
