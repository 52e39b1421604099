"""The sentences that give a run's numbers: its main result, its misses, its caps and its prices.

`wording.py` puts them together into a headline. An entry is *outside* if its mean is beyond its
tolerance. It is then either missed, or within noise.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from omm_dsl.base.display import counted, figure
from omm_dsl.online.facts import Cap, Entry, Facts, GroupResult
from omm_dsl.present.comparisons import OrientedEntry, Standing, representative, without_part
from omm_dsl.present.names import Names, joined
from omm_dsl.present.tables import summary_cases

# The most missed requirements that get a paragraph each, beside one in the main result.
MOST_MISSES = 2
# The most prices that are given for one requirement.
MOST_PRICES = 3
# Scores that differ by less than this share, and by less than the noise, are about the same.
NEGLIGIBLE = 0.005


class MainResult(NamedTuple):
    """The one result with which a summary opens.

    Attributes
    ----------
    clause
        The words that follow "After 400 rounds,".
    follow_up
        Any sentence that goes with it: on the subgroups of a score, or on the bound of a loss.
    entries
        The entries whose numbers those two give.
    """

    clause: str
    follow_up: list[str]
    entries: list[Entry]


def standings(facts: Facts, keyword: str) -> list[Standing]:
    """Return the standing of each "require", or each comparing "track", that had rounds."""
    statements = Names(facts).with_keyword(keyword)
    return [Standing.of(facts, name) for name in statements if name in facts.by_group]


def main_result(facts: Facts) -> MainResult | None:
    """Return the result that matters most, or None if there is nothing to judge yet.

    That is the first that exists of: the objective, an audit's miss, a score beside its rival's,
    the first requirement, and the largest loss.
    """
    names = Names(facts)
    if names.objective and facts.objective is not None:
        better = "higher" if names.objective.name == "maximize" else "lower"
        value = f"{figure(facts.objective)} ({better} is better)"
        return MainResult(f"the objective '{names.objective_title()}' is {value}", [], [])
    required = standings(facts, "require")
    missed = [each for each in required if each.verdict == "missed"]
    # An audit's miss goes before any rival, which may be the very model that is audited.
    if facts.rule == "audit" and missed:
        worst = missed[0].worst
        return MainResult(f"the audit fails: {_miss_clause(worst, names)}", [], [worst])
    with_rivals = [each for each in standings(facts, "track") + required if each.worst.has_rival]
    if with_rivals:
        # A rival that the user has supplied goes before one of the spec's estimates.
        standing = min(with_rivals, key=lambda each: names.rival_is_estimate(each.worst))
        return _result_against_rival(standing, names)
    if required:
        return _result_against_limit(required[0], names)
    return _result_of_losses(facts, names)


def _result_of_losses(facts: Facts, names: Names) -> MainResult | None:
    unjudged = [entry for entry in facts.results if entry.verdict is None]
    if not unjudged:
        return None
    # In a pickle of an earlier release, requirements have no verdict either.
    are_losses = all(entry.relation == "<=" for entry in unjudged)
    worst = max(unjudged, key=lambda entry: entry.mean) if are_losses else unjudged[0]
    mean = OrientedEntry.of(worst).format(worst.mean)
    if are_losses and len(unjudged) > 1:
        clause = f"the largest average loss is {mean}, that of '{names.full_title(worst)}'"
    else:
        clause = f"'{names.full_title(worst)}' averages {mean}"
    return MainResult(clause, _tolerance_and_bound(worst, facts), [worst])


def _overall_cases(standing: Standing) -> list[GroupResult]:
    """Return the cases in the group of all rounds, or the worst case if there is no such group."""
    return [case for case in standing.cases if case.is_overall] or standing.cases[:1]


def _where(entry: Entry, names: Names) -> str:
    """Return a phrase such as " in winter" or " for k=2". It is empty for all the rounds."""
    index = entry.index
    if isinstance(entry, GroupResult) and entry.is_overall:
        index = {k: v for k, v in index.items() if k not in names.group_indices(entry.name)}
    if entry.has_rival and not names.caption(entry.name):
        index = {k: v for k, v in index.items() if k not in names.rival_indices(entry)}
    place = names.index_text(index, names.caption(entry.name))
    if not place:
        return ""
    has_group = any(name in index for name in names.group_indices(entry.name))
    return f" in {place}" if has_group else f" for {place}"


def _result_against_rival(standing: Standing, names: Names) -> MainResult:
    """Return the learner's score beside its rival's: over all rounds, and in the weakest group."""
    overall = _overall_cases(standing)[0]
    main = without_part(overall)
    score, _ = names.score_and_rival(main)
    clause = f"{score}{_where(main, names)} is {_beside_rival(main, names, main.best_of)}"
    others = [without_part(case) for case in standing.judged if case is not overall]
    if not (others and overall.is_overall):
        return MainResult(clause, [], [main])
    behind = [case for case in others if OrientedEntry.of(case).difference and not _is_ahead(case)]
    weakest = (behind or others)[0]
    noun = "subgroup" if standing.noun == "group" else "other case"
    subject = "Against the best rival in each, it" if weakest.best_of > 1 else "It"
    place = _where(weakest, names) or " over all rounds"
    if len(others) == 1:
        opening = f"{capitalized(place[1:])} it is"
    elif behind:
        how_many = f"{len(behind):,} of {counted(len(others), noun)}"
        opening = f"{subject} is worse in {how_many}, most{place}:"
    else:
        better = "better" if all(map(_is_ahead, others)) else "no worse"
        how_many = f"all {counted(len(others), noun)}" if len(others) > 2 else f"both {noun}s"
        opening = f"{subject} is {better} in {how_many}, least so{place}:"
    return MainResult(clause, [f"{opening} {_beside_rival(weakest, names)}."], [main, weakest])


def capitalized(text: str) -> str:
    """Return the text with a capital first letter. Unlike `str.capitalize`, it keeps the rest."""
    return text[0].upper() + text[1:]


def _is_ahead(entry: Entry) -> bool:
    return OrientedEntry.of(entry).is_ahead


def _both_sides(oriented: OrientedEntry) -> str:
    return f"{oriented.format(oriented.observed)} against {oriented.format(oriented.target)}"


def _beside_rival(case: GroupResult, names: Names, best_of: int = 1) -> str:
    """Return a phrase such as "0.20 against 0.25 for model, so better by 0.05 (20%)"."""
    oriented = OrientedEntry.of(case)
    _, rival = names.score_and_rival(case)
    if best_of > 1:
        rival += f", the best of {best_of:,}"
    return f"{_both_sides(oriented)} for {rival}, {_margin(oriented)}"


def _margin(oriented: OrientedEntry) -> str:
    """Return a phrase such as "so better by 0.05 (20%)"."""
    size = abs(oriented.difference)
    if not size:
        return "so the same"
    margin = f"{'better' if oriented.is_ahead else 'worse'} by {oriented.format(size)}"
    # A share of a score means something only if scores are positive.
    if min(oriented.observed, oriented.target) <= 0:
        return f"so {margin}"
    share = size / oriented.target
    if share < NEGLIGIBLE and size <= (oriented.noise or math.inf):
        return f"so about the same ({margin})"
    return f"so {margin} ({share:.1%})" if share < 0.1 else f"so {margin} ({share:.0%})"


def _result_against_limit(standing: Standing, names: Names) -> MainResult:
    """Return a requirement's average beside its limit, for each of a few cases such as levels."""
    shown = [without_part(case) for case in summary_cases(_overall_cases(standing))]
    return MainResult(joined([_limit_clause(case, names) for case in shown]), [], [*shown])


def _subject(entry: Entry, names: Names) -> str:
    return f"'{names.shown_title(entry)}'"


def _limit_clause(entry: Entry, names: Names) -> str:
    """Return a clause such as "'covers' in winter is 0.91 against a floor of 0.9"."""
    oriented = OrientedEntry.of(entry)
    subject = _subject(entry, names) + _where(entry, names)
    if oriented.gap is not None and not entry.has_level:
        if entry.verdict != "met":
            return _miss_clause(entry, names)
        sides = (
            f"{entry.forecast_action} and the outcome" if entry.forecast_action else "its two sides"
        )
        return f"{subject} has a gap of {oriented.format(oriented.gap)} between {sides}"
    kind = {"<=": "a limit", ">=": "a floor", "==": "a target"}[oriented.relation]
    if entry.forecast_action and oriented.relation == "==":
        kind = "an average outcome"
    target = f"{oriented.target:.6g}" if entry.has_level else oriented.format(oriented.target)
    return f"{subject} is {oriented.format(oriented.observed)} against {kind} of {target}"


def _miss_clause(entry: Entry, names: Names) -> str:
    """Return a clause such as "'covers' is too low by 0.1 in winter (0.8 against 0.9)"."""
    oriented = OrientedEntry.of(entry)
    subject = _subject(entry, names)
    place = _where(entry, names)
    sides = _both_sides(oriented)
    size = oriented.format(abs(oriented.difference))
    if oriented.gap is None:
        if entry.has_rival:
            return f"{subject} is worse by {size}{place} ({sides})"
        verb = f"has {entry.forecast_action}" if entry.forecast_action else "is"
        return f"{subject} {verb} {oriented.direction} by {size}{place} ({sides})"
    gap = f"{subject} has a gap of {oriented.format(oriented.gap)}{place}"
    if oriented.direction == "off both ways":
        return f"{gap}, with errors both ways (means {sides})"
    return (
        f"{gap}, where {entry.forecast_action or 'it'} is {oriented.direction} by {size} ({sides})"
    )


def _tolerance_and_bound(entry: Entry, facts: Facts) -> list[str]:
    """Return a sentence on an entry's tolerance and its bound, if either is worth giving."""
    oriented = OrientedEntry.of(entry)
    clauses = []
    if entry.tolerance:
        clauses.append(f"the tolerance is {oriented.tolerance:.4g}")
    bound = oriented.bound
    if entry.verdict is None and not entry.vacuous:
        bound = entry.bound
    if bound is not None and entry.holds is False:
        if oriented.is_past_bound:
            clauses.append(f"its bound of {oriented.format(bound)} is broken")
    elif bound is not None and facts.guaranteed and not facts.conflict:
        clauses.append(f"the worst-case guarantee allows {oriented.format(bound)} by now")
    if not clauses:
        return []
    return [capitalized(", and ".join(clauses)) + "."]


def bound_clause(case: GroupResult, bound: float, names: Names) -> str:
    """Return a clause on a case's `bound`, such as "'covers' is at least 0.8"."""
    oriented = OrientedEntry.of(case)
    subject = _subject(case, names) + _where(case, names)
    size = oriented.format(bound)
    if case.has_rival:
        score, rival = names.score_and_rival(case)
        return f"{score}{_where(case, names)} is at most {size} worse than for {rival}"
    if oriented.gap is not None:
        return f"{subject} has a gap of at most {size}"
    if oriented.relation == "==":
        return f"{subject} is off by at most {size}"
    if not case.has_level:
        return f"{subject} is at most {size} too {'high' if oriented.relation == '<=' else 'low'}"
    low, high = oriented.allowed_range(bound)
    if oriented.relation == "<=":
        return f"{subject} is at most {oriented.format(high)}"
    return f"{subject} is at least {oriented.format(low)}"


def after_main_result(facts: Facts, result: MainResult | None) -> list[str]:
    """Return the paragraphs that follow the main `result`: on it, and on what else is outside."""
    paragraphs = list(result.follow_up) if result else []
    mentioned = result.entries if result else []
    outside = []
    for standing in standings(facts, "require"):
        if mentioned and standing.outside and standing.worst == mentioned[-1]:
            # Its numbers have just been given, so its verdict continues the same paragraph.
            sentences = [paragraphs.pop()] if paragraphs else []
            sentences.append(_verdict_sentence(standing.worst))
            sentences += _tolerance_and_bound(standing.worst, facts)
            if len(standing.judged) > 1 and not (result and result.follow_up):
                sentences.append(_how_widespread(standing))
            paragraphs.append(" ".join(sentences))
        elif standing.outside:
            outside.append(standing)
    return paragraphs + _outside_paragraphs(facts, outside) + _missed_track(facts, mentioned)


def _outside_paragraphs(facts: Facts, outside: list[Standing]) -> list[str]:
    """Return a paragraph for each of the worst few requirements, and count the others."""
    names = Names(facts)

    def priority(standing: Standing) -> tuple[bool, bool]:
        is_against_estimate = standing.worst.has_rival and names.rival_is_estimate(standing.worst)
        return standing.verdict != "missed", is_against_estimate

    outside = sorted(outside, key=priority)
    misses = sum(each.verdict == "missed" for each in outside)
    shown = min(max(misses, 1), MOST_MISSES)
    paragraphs = []
    for standing in outside[:shown]:
        has_many_cases = len(standing.judged) > 1
        if standing.verdict == "missed":
            label = "Missed"
        elif has_many_cases:
            label = f"Outside in {_count_outside(standing)}, but within noise"
        else:
            label = "Outside, but within noise"
        sentences = [f"{label}: {_miss_clause(standing.worst, names)}."]
        sentences += _tolerance_and_bound(standing.worst, facts)
        if standing.verdict == "missed" and has_many_cases:
            sentences.append(_how_widespread(standing))
        paragraphs.append(" ".join(sentences))
    other_verdicts = [each.verdict for each in outside[shown:]]
    for verdict, words in (("missed", "missed"), ("unclear", "outside, within noise")):
        if count := other_verdicts.count(verdict):
            verb = "is" if count == 1 else "are"
            paragraphs[-1] += f" {counted(count, 'other requirement')} {verb} {words}."
    return paragraphs


def _count_outside(standing: Standing) -> str:
    """Return a phrase such as "2 of 3 groups"."""
    return f"{len(standing.outside):,} of {counted(len(standing.judged), standing.noun)}"


def _how_widespread(standing: Standing) -> str:
    """Return a sentence on how many of a requirement's cases are missed or outside."""
    misses = [case for case in standing.outside if representative(case).verdict == "missed"]
    if not misses:
        return f"It is outside its limit in {_count_outside(standing)}."
    sentence = f"It is missed in {len(misses):,} of {counted(len(standing.judged), standing.noun)}"
    if parts := sum(representative(case) is case.part for case in misses):
        sentence += f" (in {parts:,} only at some values played)"
    others = len(standing.outside) - len(misses)
    return f"{sentence}, and outside in {others:,} more." if others else f"{sentence}."


def _verdict_sentence(entry: Entry) -> str:
    """Return the verdict on an entry that is outside, and whose numbers have just been given."""
    if entry.verdict == "unclear":
        return "That is within noise." if entry.has_rival else "That is outside, but within noise."
    if entry.excess > entry.noise:
        return "That misses the requirement, by more than noise explains."
    return "That misses the requirement."


def _missed_track(facts: Facts, mentioned: list[Entry]) -> list[str]:
    """Return a sentence on the first comparing track that is missed and not yet `mentioned`."""
    for standing in standings(facts, "track"):
        if standing.verdict == "missed" and standing.worst not in mentioned:
            return [f"Not promised, and missed: {_miss_clause(standing.worst, Names(facts))}."]
    return []


def tightest(facts: Facts) -> list[str]:
    """Under an objective, return a sentence on how near to its limit a met requirement came.

    A requirement with a price is preferred, since it is one that holds the objective back.
    """
    names = Names(facts)
    met = [each for each in standings(facts, "require") if each.verdict == "met"]
    if not (names.objective and met):
        return []
    priced = [each for each in met if any(case.price for case in each.judged)]
    return [f"At the tightest, {_limit_clause((priced or met)[0].worst, names)}."]


def caps(facts: Facts) -> list[str]:
    """Return a sentence for each capped total, on how much of its cap was used."""
    return [_cap_sentence(cap) for cap in facts.circumstances.caps]


def _cap_sentence(cap: Cap) -> str:
    period = " in its latest period" if cap.restarts else ""
    if not cap.limit:
        return f"The capped `{cap.total}` is {cap.used:,.6g}{period}."
    # Rounded down, so that a cap that is nearly used does not show as 100%.
    share = math.floor(1000 * cap.used / cap.limit + 1e-6) / 1000
    return (
        f"`{cap.total}` has used {cap.used:,.6g} of its cap of {cap.limit:,.10g} "
        f"({share:.1%}){period}."
    )


def prices(facts: Facts) -> list[str]:
    """Return sentences on how much the objective would gain if each limit were loosened."""
    names = Names(facts)
    if not names.objective:
        return []
    verb = "raise" if names.objective.name == "maximize" else "lower"
    proviso = ", if the cap allowed it" if facts.circumstances.caps else ""
    sentences = []
    for name in names.with_keyword("require"):
        entries = [entry for entry in facts.results if entry.name == name]
        priced = [entry for entry in entries if entry.price and math.isfinite(entry.price)]
        priced.sort(key=lambda entry: -abs(entry.price or 0.0))
        for entry in priced[:MOST_PRICES]:
            # The step is the power of ten that is between 1% and 10% of the limit.
            size = abs(OrientedEntry.of(entry).target) or entry.range
            step = 10.0 ** (math.floor(math.log10(size)) - 1)
            sentences.append(
                f"Loosening {_subject(entry, names)}{_where(entry, names)} by {step:g} would "
                f"{verb} the objective by about {abs(entry.price or 0.0) * step:.2g}{proviso}."
            )
        if entries and not priced:
            title = names.title(name, entries)
            sentences.append(f"Loosening '{title}' would buy nothing: its price is 0.")
    return sentences
