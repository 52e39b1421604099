"""The sentences and cells that the summary and the report share."""

from __future__ import annotations

from datetime import datetime, time

from omm_dsl.base.display import counted, figure, listed, number, title
from omm_dsl.online.findings import Entry, Findings, Recap, Standing
from omm_dsl.online.rollup import OVERALL, excess, noise

RESULTS = {"met": "met", "chance": "within chance", "missed": "missed", "": ""}
REACTION = (
    "A bound broke though the premises seemed to hold. The usual cause is outcomes that react to "
    "the draw, as when two learners share a seed."
)


def headline(certificate: Findings) -> str:
    results, rounds = certificate.results, counted(certificate.rounds, "round")
    broken = sum(entry.holds is False for entry in results)
    if not results:
        return f"No coordinate has had a round yet ({rounds} settled)."
    if certificate.holds is None:
        return f"Averages over {rounds}, with no bounds."
    if certificate.story.diagnosis:
        return f"Nothing is guaranteed after {rounds}: the requirements could not be met."
    if broken:
        return f"{broken:,} of {counted(len(results), 'bound')} broken after {rounds}."
    if certificate.alarm:
        return f"The spec is broken: the alarm sounded within {rounds}."
    if not certificate.holds:
        return f"A bound was broken in a window of time, within {rounds}."
    if all(entry.vacuous for entry in results):
        return f"No bound says anything after {rounds}: that is too few."
    recaps = certificate.story.statements
    if not any(recap.sides for recap in recaps):
        return f"{_kept(results)} after {rounds}."
    missed = [f"'{r.name}'" for r in recaps if any(s.state == "missed" for s in r.standings)]
    if missed:
        return f"Missed by more than chance explains, after {rounds}: {listed(missed, 3)}."
    if all(standing.state == "met" for recap in recaps for standing in recap.standings):
        return f"Every requirement was met over {rounds}."
    return f"Every requirement was met over {rounds}, up to what chance explains."


def _kept(results: list[Entry]) -> str:
    return "The bound holds" if len(results) == 1 else f"All {len(results):,} bounds hold"


def confidence(certificate: Findings) -> str:
    return f"{100 * (1 - certificate.delta):.10g}%"


def guarantee(certificate: Findings) -> list[str]:
    """What was promised and on what premises, and how much that says."""
    results, sentences = certificate.results, []
    settings = f"(rule {certificate.rule}, backend {certificate.backend})"
    premises = " and ".join(certificate.story.premises or ["the premises hold"])
    if certificate.rule == "audit":
        sentences.append(
            "Actions that meet each requirement in expectation in every round, given the outcomes "
            "known then and all that was played before, keep these bounds with probability "
            f"{confidence(certificate)}."
        )
    elif not certificate.guaranteed:
        sentences.append(f"Nothing is guaranteed {settings}.")
    elif certificate.holds is False:
        sentences.append(
            f"{REACTION} By chance alone it has a probability of {certificate.delta:g}."
        )
    else:
        sentences.append(
            f"Guaranteed with probability {confidence(certificate)} {settings}: every average "
            f"keeps its bound on any data, if {premises}."
        )
    if results and certificate.holds is not None:
        vacuous = sum(entry.vacuous for entry in results)
        broken = sum(entry.holds is False for entry in results)
        state = (
            f"{broken:,} of {counted(len(results), 'bound')} broke" if broken else _kept(results)
        )
        if vacuous == len(results):
            sentences.append("No play could have broken a bound in so few rounds.")
        elif vacuous:
            sentences.append(
                f"{state}; {len(results) - vacuous:,} of the {len(results):,} say something, and "
                "the others have too few rounds."
            )
        elif broken:
            sentences.append(f"{state}.")
        else:
            sentences.append(f"{state}, and {'each' if results[1:] else 'it'} says something.")
    return sentences


def remarks(certificate: Findings) -> list[str]:
    notes, results = [*certificate.notes], certificate.results
    if certificate.story.diagnosis:
        notes = [note.removesuffix(" `omm check` shows why.") for note in notes]
    if certificate.alarm:
        notes.append(
            f"The outcome of round {certificate.alarm:,} sounded the alarm: the evidence against "
            "the actions then reached its threshold. No bound broke before that."
        )
    return notes + [
        f"{w.title} broke its bound over rounds {w.first:,} to {w.last:,}."
        for w in certificate.windows
        if not w.holds and results and results[0].holds
    ]


def unit_of(entry: Entry) -> float:
    """The size that an entry's numbers must resolve."""
    return noise(entry) or abs(entry.bound or entry.mean) / 10


def promise(entry: Entry) -> str:
    if entry.bound is None:
        return "none"
    sign = {"<=": "<= ", ">=": ">= ", "==": "± "}[entry.relation]
    return sign + number(entry.bound, unit_of(entry))


def against(entry: Entry) -> str:
    if entry.left is None or entry.right is None:
        return ""
    return " against ".join(number(side, unit_of(entry)) for side in (entry.left, entry.right))


def columns(recap: Recap) -> list[str]:
    """The headings of a statement's table, after that of the group."""
    if not recap.sides:
        return ["rounds", "mean", "bound", ""]
    gap = ["gap"] if _has_gap(recap) else []
    return ["rounds", "left against right", "difference", *gap, "bound", ""]


def _has_gap(recap: Recap) -> bool:
    return any(standing.gap is not None for standing in recap.standings)


def cells(recap: Recap, standing: Standing) -> list[str]:
    entry, unit = standing.pooled, unit_of(standing.pooled)
    bound = "none yet" if entry.vacuous else promise(entry)
    result = "BROKEN" if entry.holds is False else RESULTS[standing.state]
    if entry.holds is False and excess(entry, abs(entry.bound or 0)) <= 0 and recap.rolled_up:
        result = "BROKEN in part"
    if not recap.sides:
        return [standing.group, f"{entry.rounds:,}", number(entry.mean, unit), bound, result]
    difference = f"{number(entry.mean, unit)} ± {number(noise(entry), unit)}"
    gap = [number(abs(entry.mean) if standing.gap is None else standing.gap, unit)]
    rival = [f"{k}={v}" for k, v in entry.index.items() if k in recap.rolled_up and v is not None]
    name = ", ".join([*[standing.group] * (standing.group != OVERALL or not rival), *rival])
    shown = [against(entry), difference, *gap * _has_gap(recap), bound, result]
    return [name, f"{entry.rounds:,}", *shown]


def direction(recap: Recap, entry: Entry, difference: float) -> str:
    """How the two sides differ, in the spec's own words."""
    link = entry.index.get("link", 1) if len(recap.sides) > 2 else 1
    left, right = recap.sides[link - 1 : link + 1]
    size = number(abs(difference), min(unit_of(entry), abs(difference) or 1))
    return f"{left} was {size} {'above' if difference > 0 else 'below'} {right}"


def findings(recap: Recap) -> list[str]:
    """How a statement did overall, and where and when it did worst."""
    if not recap.sides:
        return []
    sentences, first = [], recap.standings[0]
    if recap.has_overall and first.gap is None and abs(first.pooled.mean) > noise(first.pooled):
        sentences.append(f"Overall, {direction(recap, first.pooled, first.pooled.mean)}.")
    order = ["missed", "chance"]
    if misses := [standing for standing in recap.standings if standing.state in order]:
        worst = max(misses, key=lambda s: abs(s.furthest.mean) / (noise(s.furthest) or 1)).furthest
        if worst.index != first.pooled.index or not sentences:
            how = "Here" if not worst.index else f"Worst is {title(recap.name, worst.index)}, where"
            sides = f"{against(worst)} in " if against(worst) else "in "
            sentences.append(
                f"{how} {direction(recap, worst, worst.mean)}: "
                f"{sides}{counted(worst.rounds, 'round')}."
            )
    return sentences + [when(recap)] * bool(recap.spell)


def when(recap: Recap) -> str:
    if not (spell := recap.spell):
        return "No stretch of time stands out."
    if recap.is_throughout:
        return "The miss lasted throughout the run."
    dates = f" ({_day(spell.dates[0])} to {_day(spell.dates[1])})" if spell.dates else ""
    where = "" if spell.subject in (OVERALL, "", recap.name) else f" for {spell.subject}"
    sides = f"{recap.sides[0]} was" if len(recap.sides) == 2 else "the left side was"
    other = recap.sides[1] if len(recap.sides) == 2 else "the right"
    return (
        f"The worst spell was rounds {spell.first:,} to {spell.last:,}{dates}{where}: {sides} "
        f"{figure(abs(spell.difference))} {'above' if spell.difference > 0 else 'below'} {other}."
    )


def _day(moment: datetime) -> str:
    return str(moment.date() if moment.time() == time() else moment.replace(microsecond=0))


def key(certificate: Findings) -> list[str]:
    """How to read the tables."""
    recaps = [recap for recap in certificate.story.statements if recap.sides]
    if not recaps:
        return []
    sentences = [f"A difference is left less right, with a {confidence(certificate)} interval."]
    if indices := [k for recap in recaps if _has_gap(recap) for k in recap.rolled_up]:
        sentences.append(f"A gap is its average size over {listed(list(dict.fromkeys(indices)))}.")
    if any(recap.was_timed for recap in recaps) and not any(recap.spell for recap in recaps):
        sentences.append("No stretch of time stands out.")
    return sentences
