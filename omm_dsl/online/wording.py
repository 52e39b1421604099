"""The sentences and cells that the summary and the report share."""

from __future__ import annotations

from datetime import datetime, time

from omm_dsl.base.display import clipped, counted, figure, listed, number
from omm_dsl.online.findings import Entry, Findings, Recap, Standing
from omm_dsl.online.rollup import OVERALL, excess, noise

RESULTS = {"met": "met", "chance": "near miss", "missed": "missed", "": ""}
WIDEST_HEADING = 28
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
        names = dict.fromkeys(f"'{entry.name}'" for entry in results if entry.holds is False)
        return (
            f"{broken:,} of {counted(len(results), 'bound')} broken after {rounds}, "
            f"in {listed(list(names), 3)}."
        )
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
        return f"Missed by more than noise explains, after {rounds}: {listed(missed, 3)}."
    if all(standing.state == "met" for recap in recaps for standing in recap.standings):
        return f"Every requirement was met over {rounds}."
    return f"Every requirement was met over {rounds}, up to noise."


def gist(certificate: Findings) -> str:
    """The clearest miss, or else the clearest gain. Nothing, if noise explains them all."""
    recaps = [recap for recap in certificate.story.statements if recap.sides]
    misses = [(r, _clearest(s)) for r in recaps for s in r.standings if s.state == "missed"]
    gains = [(r, r.standings[0].pooled) for r in recaps if _is_clear_gain(r)]
    if not (found := misses or gains):
        return ""
    recap, entry = max(found, key=lambda pair: _clearness(pair[1]))
    opening = (
        f"The clearest miss is {entry.title}" if misses else f"Ahead overall in '{recap.name}'"
    )
    return f"{opening}: {_in_words(recap, entry)}"


def _clearness(entry: Entry) -> float:
    return abs(entry.mean) / (noise(entry) or 1)


def _clearest(standing: Standing) -> Entry:
    """A group as a whole, if it missed more clearly than any part of it."""
    is_miss = excess(standing.pooled, standing.tolerance) > 0 and bool(standing.pooled.index)
    return max([standing.furthest, *[standing.pooled] * is_miss], key=_clearness)


def _is_clear_gain(recap: Recap) -> bool:
    entry = recap.standings[0].pooled
    return recap.has_overall and excess(entry, 0.0) < -noise(entry)


def _in_words(recap: Recap, entry: Entry) -> str:
    sides = f", {against(entry)}," if against(entry) else ""
    return f"{direction(recap, entry, entry.mean)}{sides} in {counted(entry.rounds, 'round')}."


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
            "Nothing is promised, since these actions were made elsewhere. Had they met each "
            "requirement in expectation in every round, given the outcomes known then and all "
            f"that was played before, they would keep these bounds with probability "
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
        sentences += _one_promise(certificate)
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


def _one_promise(certificate: Findings) -> list[str]:
    """An overall bound in the spec's own units, to show how the others read."""
    for recap in certificate.story.statements:
        first, entry = recap.standings[0], recap.standings[0].pooled
        is_plain = recap.has_overall and len(recap.sides) == 2 and len(first.coordinates) == 1
        if is_plain and entry.bound is not None and not entry.vacuous:
            (left, right), unit = recap.sides, unit_of(entry)
            size = number(abs(entry.bound), unit)
            if entry.relation == "==":
                limit = f"within {size} of {right}"
            elif recap.level is not None:
                word = "most" if entry.relation == "<=" else "least"
                limit = f"at {word} {number(recap.level + entry.bound, unit)}"
            else:
                limit = f"at most {size} {'above' if entry.relation == '<=' else 'below'} {right}"
            return [f"So overall, {left} is {limit}."]
    return []


def remarks(certificate: Findings) -> list[str]:
    if certificate.story.diagnosis:
        return [note.removesuffix(" `omm check` shows why.") for note in certificate.notes]
    return certificate.notes


def timing(certificate: Findings) -> list[str]:
    """What there is to say about time, beyond each statement's worst spell."""
    recaps, results, sentences = certificate.story.statements, certificate.results, []
    if certificate.alarm:
        sentences.append(
            f"The outcome of round {certificate.alarm:,} sounded the alarm: the evidence against "
            "the actions then reached its threshold. No bound broke before that."
        )
    sentences += [
        f"{w.title} broke its bound over rounds {w.first:,} to {w.last:,}."
        for w in certificate.windows
        if not w.holds and results and results[0].holds
    ]
    is_even = any(r.was_timed for r in recaps) and not any(r.spell for r in recaps)
    return sentences or ["No stretch of time stands out."] * is_even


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


def columns(recap: Recap, most: int) -> list[str]:
    """The headings of a statement's table, which shows at `most` so many standings."""
    others = len(recap.standings) - recap.has_overall
    which = f"worst {most - recap.has_overall} of {others:,}" if recap.standings[most:] else ""
    if not recap.sides:
        return [which, "rounds", "mean", "bound", ""]
    sides = " against ".join(recap.sides)
    if len(recap.sides) > 2 or len(sides) > WIDEST_HEADING:
        sides = "left against right"
    which = f"all, {which}" if which and recap.has_overall else which
    return [which, "rounds", sides, "difference", *["gap"] * _has_gap(recap), "bound", ""]


def _has_gap(recap: Recap) -> bool:
    return any(standing.gap is not None for standing in recap.standings)


def cells(recap: Recap, standing: Standing) -> list[str]:
    entry, unit = standing.pooled, unit_of(standing.pooled)
    bound = "none yet" if entry.vacuous else promise(entry)
    result = _result(recap, standing)
    if not recap.sides:
        return [standing.group, f"{entry.rounds:,}", number(entry.mean, unit), bound, result]
    difference = f"{number(entry.mean, unit)} ± {number(noise(entry), unit)}"
    gap = [number(abs(entry.mean) if standing.gap is None else standing.gap, unit)]
    rival = _rolled_up(recap, entry)
    name = ", ".join([*[standing.group] * (standing.group != OVERALL or not rival), *rival])
    shown = [against(entry), difference, *gap * _has_gap(recap), bound, result]
    return [name, f"{entry.rounds:,}", *shown]


def _rolled_up(recap: Recap, entry: Entry) -> list[str]:
    return [f"{k}={v}" for k, v in entry.index.items() if k in recap.rolled_up and v is not None]


def _result(recap: Recap, standing: Standing) -> str:
    """A row's verdict. If its own numbers do not show a failure, it names the part that failed."""
    entry, is_broken = standing.pooled, standing.pooled.holds is False
    size = excess(entry, 0.0) if standing.gap is None else standing.gap
    if not (is_broken or standing.state == "missed"):
        return "met" if standing.state and size <= standing.tolerance else RESULTS[standing.state]
    allowed = abs(entry.bound or 0) if is_broken else standing.tolerance + noise(entry)
    word, part = "BROKEN" if is_broken else "missed", _rolled_up(recap, standing.furthest)
    return f"{word} at {clipped(', '.join(part), 16)}" if part and size <= allowed else word


def direction(recap: Recap, entry: Entry, difference: float) -> str:
    """How the two sides differ, in the spec's own words."""
    link = entry.index.get("link", 1) if len(recap.sides) > 2 else 1
    left, right = recap.sides[link - 1 : link + 1]
    size = number(abs(difference), min(unit_of(entry), abs(difference) or 1))
    return f"{left} was {size} {'above' if difference > 0 else 'below'} {right}"


def findings(recap: Recap, said: str) -> list[str]:
    """How a statement did overall, and where and when it did worst, unless that was `said`."""
    if not recap.sides:
        return []
    told, first = {}, recap.standings[0]
    if recap.has_overall and first.gap is None and _clearness(first.pooled) > 1:
        told[_in_words(recap, first.pooled)] = "Overall,"
    if misses := [_clearest(s) for s in recap.standings if s.state in ("missed", "chance")]:
        worst = max(misses, key=_clearness)
        kind = "miss" if any(s.state == "missed" for s in recap.standings) else "near miss"
        opening = f"The clearest {kind} is {worst.title}:" if worst.index else "Here"
        told.setdefault(_in_words(recap, worst), opening)
    sentences = [f"{opening} {words}" for words, opening in told.items() if words not in said]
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
        over = listed(list(dict.fromkeys(indices)))
        sentences.append(f"A gap is its average size over {over}, and has the bound.")
    if any(standing.state == "chance" for recap in recaps for standing in recap.standings):
        sentences.append("Noise can explain a near miss.")
    return sentences
