"""A certificate in words, on one screen."""

from __future__ import annotations

import textwrap

from omm_dsl.base.display import counted, number, printable, table
from omm_dsl.online.findings import Entry, Findings

SHOWN = 6
STATES = {True: "ok", False: "BROKEN", None: ""}
HEADINGS = {True: "nearest to their bounds", False: "furthest past their bounds", None: "largest"}


def verdict(certificate: Findings) -> str:
    results, rounds = certificate.results, counted(certificate.rounds, "round")
    broken = sum(entry.holds is False for entry in results)
    if not results:
        return f"No coordinate has had a round yet ({rounds} settled)."
    if certificate.holds is None:
        return f"Averages over {rounds}, with no bounds."
    if broken:
        return f"{broken:,} of {counted(len(results), 'bound')} broken after {rounds}."
    if certificate.alarm:
        return f"The spec is broken: the alarm sounded within {rounds}."
    if not certificate.holds:
        return f"A bound was broken in a window of time, within {rounds}."
    kept = "The bound holds" if len(results) == 1 else f"All {len(results):,} bounds hold"
    return f"{kept} after {rounds}."


def confidence(certificate: Findings) -> str:
    return f"{100 * (1 - certificate.delta):.10g}%"


def hypothesis(certificate: Findings) -> str:
    """What an audit tests."""
    return (
        "Actions that meet each requirement in expectation in every round, given the outcomes "
        f"known then and all that was played before, keep these bounds with probability "
        f"{confidence(certificate)}."
    )


def promise(entry: Entry) -> str:
    if entry.bound is None:
        return "none"
    return {"<=": "<= ", ">=": ">= ", "==": "± "}[entry.relation] + number(entry.bound)


def entry_row(entry: Entry) -> tuple[str, ...]:
    return entry.title, f"{entry.rounds:,}", number(entry.mean), promise(entry), STATES[entry.holds]


def summarise(certificate: Findings) -> str:
    results = certificate.results
    if certificate.rule == "audit":
        basis = textwrap.fill(hypothesis(certificate), 96)
    elif certificate.guaranteed:
        basis = f"Guaranteed with probability {confidence(certificate)}"
        basis += f" (rule {certificate.rule}, backend {certificate.backend})."
    else:
        basis = f"Nothing is guaranteed (rule {certificate.rule}, backend {certificate.backend})."
    lines = [verdict(certificate), basis]
    if results:
        # A bound that says nothing is no news, however much of it is used.
        news = sorted(results, key=lambda entry: entry.vacuous and bool(entry.holds))
        rows = [entry_row(entry) for entry in news[:SHOWN]]
        heading = HEADINGS[results[0].holds]
        lines += ["", *table((heading, "rounds", "mean", "bound", ""), rows)]
    if tracks := certificate.tracks:
        rows_tracked = [(t.title, f"{t.rounds:,}", number(t.mean)) for t in tracks[:SHOWN]]
        more = f" ({SHOWN} of {len(tracks):,})" if len(tracks) > SHOWN else ""
        lines += ["", *table((f"tracked{more}", "rounds", "mean"), rows_tracked)]
    notes = [*certificate.notes]
    if certificate.alarm:
        notes.append(
            f"The outcome of round {certificate.alarm:,} sounded the alarm: the potential reached "
            "its ceiling. No bound broke before that, over all time or in any window."
        )
    notes += [
        f"{w.title} broke its bound over rounds {w.first:,} to {w.last:,}."
        for w in certificate.windows
        if not w.holds and results and results[0].holds
    ]
    if vacuous := sum(entry.vacuous for entry in results):
        notes.append(
            f"Too few rounds for the bound to say anything: {vacuous:,} of {len(results):,}."
        )
    if notes:
        lines += ["", *(textwrap.fill(printable(note), 96) for note in notes)]
    return "\n".join(lines)
