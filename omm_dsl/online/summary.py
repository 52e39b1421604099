"""A certificate in words, on one screen."""

from __future__ import annotations

import textwrap

from omm_dsl.base.display import counted, number, printable, table
from omm_dsl.online.certificate import Certificate, Entry

SHOWN = 6


def verdict(certificate: Certificate) -> str:
    results, rounds = certificate.results, counted(certificate.rounds, "round")
    broken = sum(not entry.holds for entry in results)
    if not results:
        return f"No coordinate has had a round yet ({rounds} settled)."
    if broken:
        return f"{broken:,} of {counted(len(results), 'bound')} broken after {rounds}."
    if not certificate.holds:
        return f"A bound was broken in a window of time, within {rounds}."
    kept = "The bound holds" if len(results) == 1 else f"All {len(results):,} bounds hold"
    return f"{kept} after {rounds}."


def promise(entry: Entry) -> str:
    return {"<=": "<= ", ">=": ">= ", "==": "± "}[entry.relation] + number(entry.bound)


def summarise(certificate: Certificate) -> str:
    results, confidence = certificate.results, f"{100 * (1 - certificate.delta):.10g}%"
    if certificate.rule == "audit":
        basis = f"Actions that meet the spec keep these bounds with probability {confidence}."
    elif certificate.guaranteed:
        basis = f"Guaranteed with probability {confidence}"
        basis += f" (rule {certificate.rule}, backend {certificate.backend})."
    else:
        basis = f"Nothing is guaranteed (rule {certificate.rule}, backend {certificate.backend})."
    lines = [verdict(certificate), basis]
    if results:
        # A bound that says nothing is no news, however much of it is used.
        news = sorted(results, key=lambda entry: entry.vacuous and entry.holds)
        rows = [
            (e.title, f"{e.rounds:,}", number(e.mean), promise(e), "ok" if e.holds else "BROKEN")
            for e in news[:SHOWN]
        ]
        heading = "nearest to their bounds" if results[0].holds else "furthest past their bounds"
        lines += ["", *table((heading, "rounds", "mean", "bound", ""), rows)]
    if tracks := certificate.tracks:
        rows_tracked = [(t.title, f"{t.rounds:,}", number(t.mean)) for t in tracks[:SHOWN]]
        more = f" ({SHOWN} of {len(tracks):,})" if len(tracks) > SHOWN else ""
        lines += ["", *table((f"tracked{more}", "rounds", "mean"), rows_tracked)]
    notes = [*certificate.notes]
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
