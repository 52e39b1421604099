"""A certificate in words, on one screen: what happened, and then what was promised."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from omm_dsl.base.display import clipped, figure, number, printable, table
from omm_dsl.online import wording
from omm_dsl.online.findings import Entry, Findings, Recap

WIDTH = 100
MOST_STATEMENTS, MOST_STANDINGS, MOST_TRACKS = 4, 3, 6
STATES = {True: "ok", False: "BROKEN", None: ""}


def entry_row(entry: Entry) -> tuple[str, ...]:
    mean = number(entry.mean, wording.unit_of(entry))
    return entry.title, f"{entry.rounds:,}", mean, wording.promise(entry), STATES[entry.holds]


def summarise(certificate: Findings) -> str:
    story, tracks = certificate.story, certificate.tracks
    gist = "" if story.diagnosis else wording.gist(certificate)
    parts = [[wording.headline(certificate), *_paragraphs([gist])], _paragraphs(story.diagnosis)]
    shown = sorted(story.statements, key=_concern)[:MOST_STATEMENTS]
    most = 2 * MOST_STANDINGS if len(shown) == 1 else MOST_STANDINGS
    parts += [_statement(recap, most, gist) for recap in story.statements if recap in shown]
    if not shown and certificate.results:
        rows = list(map(entry_row, certificate.results[:most]))
        parts.append(table(("", "rounds", "mean", "bound", ""), rows))
    if tracks:
        tracked = [(t.title, f"{t.rounds:,}", figure(t.mean)) for t in tracks[:MOST_TRACKS]]
        more = f" ({MOST_TRACKS} of {len(tracks):,})" if tracks[MOST_TRACKS:] else ""
        parts.append(table((f"tracked{more}", "rounds", "mean"), tracked))
    key = wording.key(certificate)
    if len(shown) < len(story.statements):
        key.append(f"The worst {len(shown)} of {len(story.statements):,} statements are shown.")
    closing = map(" ".join, (key, wording.timing(certificate), wording.guarantee(certificate)))
    parts.append(_paragraphs([*closing, *wording.remarks(certificate)]))
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _concern(recap: Recap) -> tuple[bool, ...]:
    """Statements with broken bounds sort first, and then those that were missed."""
    states = {standing.state for standing in recap.standings}
    is_broken = any(standing.pooled.holds is False for standing in recap.standings)
    return not is_broken, "missed" not in states, "chance" not in states


def _statement(recap: Recap, most: int, gist: str) -> list[str]:
    rows = [wording.cells(recap, standing) for standing in recap.standings[:most]]
    return [
        *_paragraphs([clipped(recap.text, 2 * WIDTH - 20)], "", "    "),
        *table(wording.columns(recap, most), rows),
        *_paragraphs(wording.findings(recap, gist), "  ", "  "),
    ]


def _paragraphs(texts: Iterable[str], first: str = "", later: str = "") -> list[str]:
    wrapper = textwrap.TextWrapper(WIDTH, first, later, break_on_hyphens=False)
    return [line for text in texts for line in wrapper.wrap(printable(text))]
