"""The words in which the playground sums up a run: its certificate, and which rule did better."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from omm_dsl.base.display import counted, number
from omm_dsl.online.facts import Facts
from omm_dsl.present import findings, tables, wording
from omm_dsl.present.comparisons import cases_of
from omm_dsl.present.names import Names
from omm_dsl.present.tables import TextTable


@dataclass(frozen=True)
class CertificateView:
    """A certificate in the report's words, as plain data for a page.

    headline, tone: the first sentence, and the style in which to show it.
    opening, closing: the paragraphs before and after the tables.
    overview: the tables that sum up the statements.
    details: the further tables, each with its heading.
    """

    headline: str
    tone: str
    opening: list[str]
    overview: list[TextTable]
    closing: list[str]
    details: list[tuple[str, TextTable]]


def certificate_view(facts: Facts) -> CertificateView:
    names = Names(facts)
    headline = wording.headline(facts)
    details = [
        (names.heading(name, cases_of(facts, name)), tables.group_table(name, facts, names))
        for name in names.averages
        if name in facts.by_group
    ]
    losses = [entry for entry in facts.results if entry.verdict is None]
    details.append(("Losses", tables.coordinate_table(losses, names, facts)))
    details += [("Tracks", table) for table in tables.track_tables(facts, names)]
    closing = [" ".join(wording.promise(facts)), " ".join(wording.full_key(facts))]
    return CertificateView(
        headline=headline.first,
        tone=headline.tone,
        opening=[*wording.diagnosis(facts), *headline.more, *findings.prices(facts)],
        overview=tables.overview(facts),
        closing=[*filter(None, closing), *wording.summary_notes(facts)],
        details=[(heading, table) for heading, table in details if table.rows],
    )


def rule_comparison(totals: Mapping[str, float], rounds: int, met_same_outcomes: bool) -> str:
    """Say which of two rules did better. `totals` has the largest total loss under each."""
    better, worse = sorted(totals, key=totals.__getitem__)
    unit = max(map(abs, totals.values())) / 10
    low = number(totals[better], unit)
    high = number(totals[worse], unit)
    after = f"after {counted(rounds, 'round')}"
    if low == high:
        result = f"Neither rule did better: {after}, the largest total loss is {low} under both."
    else:
        lead = number(totals[worse] - totals[better], unit)
        result = (
            f"The rule '{better}' did better, by {lead}: {after}, "
            f"its largest total loss is {low}, against {high} under '{worse}'."
        )
    if met_same_outcomes:
        return f"{result} They met the same outcomes."
    return f"{result} They met different outcomes, since the adversary answered each one's play."
