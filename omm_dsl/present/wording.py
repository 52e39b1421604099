"""The sentences of a certificate: its headline, guarantee and notes, and the keys to its tables.

The summary, the details and the report share them. Most functions return a list of sentences, which
is empty if there is nothing to say. A *fault* voids the guarantee, and a *remark* only qualifies
it. *Poor play* keeps the requirements in a way that nobody would want. The *favourite* is the move
that a `prefer` or an objective likes best.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from omm_dsl.base import limits
from omm_dsl.base.display import counted, listed, share
from omm_dsl.engine.rules.rule import Caveats
from omm_dsl.language import tree
from omm_dsl.online.facts import ENOUGH_ROUNDS, VERDICTS, Entry, Facts
from omm_dsl.present import findings
from omm_dsl.present.comparisons import OrientedEntry, Standing, representative, without_part
from omm_dsl.present.names import Names, joined
from omm_dsl.present.tables import VERDICT_WORDS, date_text, stretch_text

# The most statements, actions or caps that are named in one place.
MOST_NAMED = 3
# A stretch that covers this share of the run is too long to point out.
THROUGHOUT = 0.8
# Outputs that are infinite in a smaller share of the rounds get only a note.
OFTEN_INFINITE = 0.02
GAP_KEY = (
    "A gap is the size of the difference at each value played, on average, so errors do not cancel."
)


class Headline(NamedTuple):
    """The opening of a summary.

    Attributes
    ----------
    first
        The first line, which gives the main result.
    more
        Paragraphs on what else a reader must know at once.
    tone
        A verdict on the whole run, from which a page takes its colour. Only "met" is good news.
    """

    first: str
    more: list[str]
    tone: str


def headline(facts: Facts) -> Headline:
    """Return the opening of a summary. A conflict or poor play goes before the main result."""
    after = _after_rounds(facts)
    result = findings.main_result(facts)
    trouble = _trouble_clause(facts)
    if not (result or trouble):
        return Headline(f"{after}, there is nothing to judge yet.", [], "unclear")
    required = findings.standings(facts, "require")
    more = []
    if trouble:
        first = f"{after}, {trouble}."
        more += _advice_on_poor_play(facts)
        if result:
            more.append(f"{findings.capitalized(result.clause)}.")
    else:
        assert result
        first = f"{after}, {result.clause}{_but_clause(facts, required, result.entries)}."
    more += findings.after_main_result(facts, result)
    closing = [
        *_on_met_requirements(facts, required),
        *findings.tightest(facts),
        *findings.caps(facts)[:MOST_NAMED],
        *_on_broken_bounds(facts),
    ]
    if closing:
        more.append(" ".join(closing))
    return Headline(first, more, _tone(facts, required))


def _after_rounds(facts: Facts) -> str:
    """Return a phrase such as "After 400 rounds (3 more waiting)"."""
    after = f"After {counted(facts.rounds, 'round')}"
    unsettled = []
    if facts.waiting:
        unsettled.append(f"{facts.waiting:,} more waiting")
    if facts.lost:
        unsettled.append(f"{facts.lost:,} lost")
    return f"{after} ({joined(unsettled)})" if unsettled else after


def _trouble_clause(facts: Facts) -> str:
    """Return a clause on a conflict or on poor play, or "" if there was neither."""
    if _is_contradiction(facts):
        return "the requirements contradict each other, so nothing is guaranteed"
    if facts.conflict and facts.unmet_rounds:
        rounds = counted(facts.unmet_rounds, "round")
        if facts.conflict.response_fault:
            return f"the response is wrong: in {rounds} it gave no safe move"
        return f"the requirements conflict: in {rounds} no move was safe for them all"
    if poor := poor_play(facts):
        return f"the play is poor: {'; '.join(poor)}"
    return ""


def _is_contradiction(facts: Facts) -> bool:
    """Whether the requirements conflict whatever the contexts and the outcomes are."""
    check = facts.conflict
    if not check or check.verdict != "infeasible":
        return False
    clashing = {member["name"] for member in check.witness.conflict}
    if any(entry.reads_outcome for entry in facts.results if entry.name in clashing):
        return False
    # The sentence for this says that they contradict each other, which takes two.
    return len(clashing) > 1 and (check.clash == "always" or not check.witness.context)


def _but_clause(facts: Facts, required: list[Standing], mentioned: list[Entry]) -> str:
    """Return the ending of a first line that would otherwise pass for good news, or "".

    `mentioned` has the entries whose numbers the main result gives.
    """
    missed = [each for each in required if each.verdict == "missed"]
    if not missed:
        if facts.holds is not False:
            return ""
        return ", but the alarm has sounded" if facts.alarm else ", but a bound is broken"
    if mentioned == [missed[0].worst]:
        # An audit's first line already says that it fails.
        return "" if facts.rule == "audit" else ", which misses the requirement"
    if len(required) == 1:
        return ", but the requirement is missed"
    verb = "are" if len(missed) > 1 else "is"
    return f", but {len(missed):,} of {len(required):,} requirements {verb} missed"


def _tone(facts: Facts, required: list[Standing]) -> str:
    """Return "missed" for any failure, "met" if nothing is in doubt, and otherwise "unclear"."""
    all_verdicts = {each.verdict for each in required + findings.standings(facts, "track")}
    has_conflict = (facts.conflict and facts.unmet_rounds) or _is_contradiction(facts)
    if facts.holds is False or "missed" in all_verdicts or has_conflict:
        return "missed"
    is_sound = facts.guaranteed or facts.rule == "audit"
    all_had_rounds = len(required) == len(Names(facts).with_keyword("require"))
    says_something = any(entry.verdict or not entry.vacuous for entry in facts.results)
    if is_sound and all_had_rounds and says_something and all_verdicts <= {"met"}:
        return "unclear" if poor_play(facts) or _could_change(facts, required) else "met"
    return "unclear"


def _could_change(facts: Facts, required: list[Standing]) -> bool:
    """Whether the outcomes that are waiting or lost could take a met case outside."""
    missing = facts.waiting + facts.lost
    if not missing:
        return False
    for standing in required:
        for case in standing.judged:
            if representative(case).verdict == "met" and case.reads_outcome:
                total_to_spare = -case.excess * case.rounds
                if total_to_spare < missing * case.range:
                    return True
    return False


def _on_met_requirements(facts: Facts, required: list[Standing]) -> list[str]:
    """Return sentences on the requirements that are met, and on what is too small to judge."""
    if not required:
        return _on_kept_bounds(facts)
    met = [each for each in required if each.verdict == "met"]
    are_all_met = len(met) == len(Names(facts).with_keyword("require"))
    sentences = []
    if facts.conflict and facts.unmet_rounds:
        if are_all_met:
            sentences.append("On these data the averages still ended inside their limits.")
    elif are_all_met and poor_play(facts):
        sentences.append("The averages are as required, which here says little.")
    elif met:
        sentences.append(_met_sentence(facts, met, are_all_met))
    if not any(each.judged for each in required):
        sentences.append("That is too few rounds to judge by.")
    else:
        sentences += _on_small_groups(required)
    return sentences


def _met_sentence(facts: Facts, met: list[Standing], are_all_met: bool) -> str:
    """Return "Every requirement is met." or the like, with whatever limits that claim."""
    if are_all_met:
        subject = "Every requirement is"
    elif len(met) == 1:
        subject = f"'{Names(facts).shown_title(met[0].worst, met[0].judged)}' is"
    else:
        subject = f"{len(met):,} requirements are"
    scope = ""
    if any(each.small or any(case.part for case in each.judged) for each in met):
        scope = " wherever there are enough rounds to judge"
    if facts.holds is False:
        scope += " over the whole run"
    if _could_change(facts, met):
        scope += " so far, but the outcomes that have not come could change that"
    return f"{subject} met{scope}."


def _on_small_groups(required: list[Standing]) -> list[str]:
    """Return a sentence that counts the groups with too few rounds, or such cases if no groups."""
    small = [case for each in required for case in each.small]
    if not small:
        return []
    noun = "group" if all(case.group for case in small) else "case"
    count = len({case.group or (case.name, case.case) for case in small})
    outside = {case.group or (case.name, case.case) for case in small if case.verdict != "met"}
    verb = "has" if count == 1 else "have"
    return [
        f"{counted(count, noun)} {verb} under {ENOUGH_ROUNDS} rounds, too few to judge "
        f"({len(outside):,} outside)."
    ]


def _on_kept_bounds(facts: Facts) -> list[str]:
    """Return a sentence on the bounds of a run with no requirement to judge, unless one broke."""
    if not facts.results or facts.holds is False:
        return []
    if facts.holds is None:
        return ["This rule has no bounds."]
    if all(entry.vacuous for entry in facts.results):
        return []
    if len(facts.results) == 1:
        return ["The bound holds."]
    return [f"All {len(facts.results):,} bounds hold."]


def streams_headline(streams: list[Facts]) -> str:
    """Return one line on several independent runs: their verdicts, and whether a bound broke."""
    all_streams = counted(len(streams), "stream")
    if any(facts.holds is None for facts in streams):
        return f"There are no bounds for {all_streams}."
    if broken := sum(facts.holds is False for facts in streams):
        bounds = f"A bound is broken in {broken:,} of {all_streams}."
    else:
        bounds = f"Every bound holds in all {all_streams}."
    if not any(verdicts(facts, "require") for facts in streams):
        return bounds
    tones = Counter(headline(facts).tone for facts in streams)
    words = VERDICT_WORDS | {"unclear": "not yet certain"}
    counts = ", ".join(f"{tones[tone]:,} {words[tone]}" for tone in VERDICTS[::-1] if tones[tone])
    return f"Verdicts on the streams: {counts}. {bounds}"


def verdicts(facts: Facts, keyword: str) -> list[str]:
    """Return the verdict on each "require" or each comparing "track": that of its worst group."""
    judged = facts.by_group
    statements = Names(facts).with_keyword(keyword)
    # A pickle of an earlier release has results that were never judged.
    if keyword == "track" or (facts.results and not judged):
        statements = [name for name in statements if name in judged]
    return [str(judged[name][0].verdict) if name in judged else "unclear" for name in statements]


def poor_play(facts: Facts) -> list[str]:
    """Return clauses on play that was valid, and yet not what anybody would want."""
    circumstances = facts.circumstances
    names = Names(facts)
    clauses = []
    # Leave out the rounds in which no statement applied and the favourite was played.
    mattered = circumstances.issued - max(circumstances.idle - circumstances.overruled, 0)
    if 2 * circumstances.overruled > mattered:
        overruled = share(circumstances.overruled, circumstances.issued)
        clause = f"the requirements overruled the favourite in {overruled} of the rounds"
        if 2 * circumstances.overruled <= circumstances.issued:
            clause += ", most of those in which it mattered"
        clauses.append(clause)
    for name, last, reads_action in circumstances.silences[:MOST_NAMED]:
        if reads_action:
            since = f"has not held since round {last:,}" if last else "has never held"
            clauses.append(f"the condition of '{names.title(name)}' {since}")
    if circumstances.extremes:
        actions = listed([f"'{each.action}'" for each in circumstances.extremes], MOST_NAMED)
        least = min(each.share for each in circumstances.extremes)
        first, *others = circumstances.extremes
        if others:
            ends = "were at the ends of their ranges"
        else:
            ends = f"was {first.low:g} or {first.high:g}, its extremes,"
        clauses.append(f"{actions} {ends} in {least:.0%} of the rounds")
    for subject, infinite, rounds in _infinite_outputs(facts):
        if infinite >= OFTEN_INFINITE * rounds:
            clauses.append(f"{subject} infinite in {share(infinite, rounds)} of the rounds")
    return clauses


def _infinite_outputs(facts: Facts) -> list[tuple[str, int, int]]:
    """Return the outputs that were infinite most often. Those with the same counts are joined.

    Each item has a subject such as "'upper' was", the rounds in which it was, and all its rounds.
    """
    by_counts: dict[tuple[int, int], list[str]] = {}
    for name, counts in facts.circumstances.infinite.items():
        by_counts.setdefault(counts, []).append(f"'{name}'")
    items = []
    for (infinite, rounds), outputs in sorted(by_counts.items(), reverse=True)[:MOST_NAMED]:
        verb = "were" if len(outputs) > 1 else "was"
        items.append((f"{joined(outputs[:MOST_NAMED])} {verb}", infinite, rounds))
    return items


def _advice_on_poor_play(facts: Facts) -> list[str]:
    # A `tree.Prefer` is named by its keyword: "prefer", "minimize" or "maximize".
    preferences = [s.name for s in facts.statements if isinstance(s, tree.Prefer)]
    if facts.conflict:
        return []
    if facts.circumstances.extremes and not preferences:
        return [
            "A mix of the two ends meets the requirement on average, and says nothing of a round. "
            "`prefer` a value near an `estimate` of the quantile."
        ]
    if not (facts.circumstances.overruled and preferences == ["prefer"]):
        return []
    return [
        "`prefer` is greedy. To get the most on average, state an objective with `maximize` or "
        "`minimize`."
    ]


def _on_broken_bounds(facts: Facts) -> list[str]:
    """Return sentences on the bounds that broke, and on an audit's alarm."""
    names = Names(facts)
    sentences = []
    broken = [entry for entry in facts.results if entry.holds is False]
    broken_windows = [window for window in facts.windows if not window.holds]
    if broken:
        titles = list(dict.fromkeys(f"'{names.title(e.name, [e])}'" for e in broken))
        all_bounds = counted(len(facts.results), "bound")
        sentences.append(f"{len(broken):,} of {all_bounds} broke, in {listed(titles, MOST_NAMED)}.")
    elif broken_windows:
        title = names.full_title(broken_windows[0])
        when = stretch_text(*broken_windows[0].stretch)
        sentences.append(f"'{title}' broke its bound for a time, and was worst in {when}.")
    if facts.alarm:
        alarm_date = facts.circumstances.alarm_date
        date = f" ({date_text(alarm_date)})" if alarm_date else ""
        sentences.append(f"The outcome of round {facts.alarm:,}{date} sounded the alarm.")
    return sentences


def diagnosis(facts: Facts) -> list[str]:
    """Return paragraphs on why the requirements conflict, and on a remedy."""
    check = facts.conflict
    if not check:
        return []
    paragraphs = [f"`omm check` finds a conflict. {check.conflict()}"]
    if remedy := check.remedy():
        paragraphs.append(remedy)
    return paragraphs


def summary_key(facts: Facts) -> list[str]:
    """Return sentences on how to read the summary's table, if it has gaps or a backlog."""
    compared = findings.standings(facts, "require") + findings.standings(facts, "track")
    worst = [standing.worst for standing in compared]
    sentences = []
    if any(OrientedEntry.of(entry).gap is not None for entry in worst):
        sentences.append(GAP_KEY)
    backlog = max((entry.backlog for entry in worst if entry.verdict == "unclear"), default=1)
    if backlog > 1:
        sentences.append(f"Up to {backlog:,} plays waited at once, which widens the noise.")
    return sentences


def full_key(facts: Facts) -> list[str]:
    """Return sentences on how to read the tables of groups."""
    if not facts.by_group:
        return []
    cases = [case for groups in facts.by_group.values() for case in groups]
    sentences = [
        "The average is that of what was chosen, and the difference is the average less what it "
        "is held against. A row is met if the difference is on the right side or within the "
        "tolerance. Otherwise it is missed, unless it is within noise: no further outside than the "
        f"half-width of a {_confidence(facts)} interval, and not past its bound. The bound is the "
        "difference that the theory allows by now."
    ]
    if any(case.gap is not None for case in cases):
        sentences.append(f"{GAP_KEY} A row that has one is judged by it.")
    if any(case.price is not None for case in cases):
        sentences.append(
            "The price is how much the objective would improve with one more unit of tolerance."
        )
    return sentences


def worst_stretch(facts: Facts) -> list[str]:
    """Return a sentence on the stretch that stands out most, unless the headline has named one."""
    striking = [
        window
        for window in facts.windows
        if window.peak and window.peak.last - window.peak.first < THROUGHOUT * facts.rounds
    ]
    # The headline names a stretch if a window broke its bound, and no total did.
    has_broken_window = not all(window.holds for window in facts.windows)
    is_in_headline = has_broken_window and all(entry.holds for entry in facts.results)
    if not striking or is_in_headline:
        return []
    worst = max(striking, key=lambda window: window.excess / (window.bound or 1))
    title = Names(facts).full_title(worst)
    return [f"The worst stretch was {stretch_text(*worst.stretch)}, for '{title}'."]


def promise(facts: Facts) -> list[str]:
    """Return a sentence on what is guaranteed, and then any on its conditions or faults."""
    confidence = _confidence(facts)
    names = Names(facts)
    if facts.rule == "audit":
        return [
            "Nothing is promised, since these actions were made elsewhere. Actions that are right "
            f"in expectation in every round keep all the bounds with probability {confidence}."
        ]
    if names.objective and not names.with_keyword("require"):
        return ["Nothing is promised of an objective."]
    if not facts.guaranteed:
        return ["Nothing is guaranteed.", *_faults(facts)]
    if facts.conflict:
        return ["Nothing is guaranteed of requirements that clash, however wide their bounds."]
    if facts.holds is False:
        return [
            "A bound broke though the premises seemed to hold. The usual cause is outcomes that "
            f"react to the draw. By chance alone it has a probability of {facts.delta:g}."
        ]
    premises = ["outcomes do not react to the draw"]
    if names.with_keyword("require"):
        premises.insert(0, "the requirements can be met")
    if facts.circumstances.smooth:
        premises.append(f"'{facts.circumstances.smooth}' is as smooth as declared")
    claim = _example_bound(facts) or "no average is ever further off than its bound"
    sentences = [
        f"Guaranteed with probability {confidence}: {claim}.",
        f"That holds on any data, if {joined(premises)}.",
    ]
    if names.objective:
        sentences.append("Nothing is promised of the objective.")
    return sentences


def _confidence(facts: Facts) -> str:
    return f"{100 * (1 - facts.delta):.10g}%"


def _example_bound(facts: Facts) -> str:
    """Return a clause on one requirement's bound in its largest group, or "" if none will do.

    There is none if a requirement is outside, since the headline then gives its bound.
    """
    required = findings.standings(facts, "require")
    if any(standing.outside for standing in required):
        return ""
    for standing in required:
        case = without_part(max(standing.cases, key=lambda case: case.rounds))
        bound = OrientedEntry.of(case).bound
        if bound is not None:
            clause = f"by now, {findings.bound_clause(case, bound, Names(facts))}"
            if len(standing.cases) > 1 and standing.noun == "group":
                clause += ". Smaller groups have their own bounds"
            return clause
    return ""


def vacuous_bounds(facts: Facts) -> list[str]:
    """Return a sentence on how many bounds no play could have broken yet, and why."""
    vacuous = [entry for entry in facts.results if entry.vacuous]
    if not vacuous:
        return []
    if len(vacuous) == len(facts.results):
        subject = "No bound says anything yet"
    else:
        says = "say" if len(vacuous) > 1 else "says"
        subject = f"{len(vacuous):,} of the {len(facts.results):,} bounds {says} nothing yet"
    backlogged = sum(map(_is_backlogged, vacuous))
    backlog = f"a backlog of up to {max(entry.backlog for entry in vacuous):,} waiting plays"
    if not backlogged:
        return [f"{subject}, because of too few rounds."]
    if backlogged == len(vacuous):
        return [f"{subject}, because of {backlog}."]
    return [f"{subject}: {backlogged:,} because of {backlog}, and the rest for lack of rounds."]


def summary_notes(facts: Facts) -> list[str]:
    """Return the notes that follow the guarantee in a summary, most important first."""
    sentences = worst_stretch(facts) + remarks(facts)
    vacuous = [entry for entry in facts.results if entry.vacuous]
    # Some bounds always lack rounds, such as those of forecasts that are seldom made.
    if len(vacuous) == len(facts.results) or any(map(_is_backlogged, vacuous)):
        sentences += vacuous_bounds(facts)
    return sentences


def _is_backlogged(entry: Entry) -> bool:
    """Whether a vacuous bound is put down to waiting plays, and not to a lack of rounds."""
    return entry.backlog > 1 and entry.rounds >= ENOUGH_ROUNDS


def settings(facts: Facts) -> list[str]:
    """Return sentences on the rule and the backend, and on what a safe move is."""
    if facts.rule == "audit":
        return []
    sentences = [f"The rule is {facts.rule}, and the backend is {facts.backend}."]
    if verdicts(facts, "require"):
        sentences.append(
            "A move is safe if it keeps the bounds whatever the outcome. `omm check` looks for a "
            "proof that there always is one."
        )
    return sentences


def all_notes(facts: Facts) -> list[str]:
    """Return all the notes: the faults, then the remarks, and then any on poor play."""
    poor = [f"Valid but poor: {clause}." for clause in poor_play(facts)]
    return [*_faults(facts), *remarks(facts), *poor]


def _faults(facts: Facts) -> list[str]:
    """Return a sentence for each premise of the guarantee that was seen to fail."""
    circumstances = facts.circumstances
    sentences = circumstances.faults + _faults_of_rule(facts)
    if unmet := facts.unmet_rounds - circumstances.exhausted:
        cause = "no strategy could meet the requirements"
        if circumstances.has_responses:
            cause = "the response broke the requirements against the very lottery that it answered"
        advice = "" if facts.conflict else " `omm check` may show why."
        sentences.append(f"In {counted(unmet, 'round')} {cause}.{advice}")
    if circumstances.exhausted:
        sentences.append(
            f"In {counted(circumstances.exhausted, 'round')} the responses did not meet the "
            f"requirements within {limits.RESPONSES_PER_ROUND:,} steps. A larger `within`, or a "
            "better `start`, shortens the search."
        )
    if circumstances.unverified:
        sentences.append(
            f"In {counted(circumstances.unverified, 'round')} no backend gave a strategy that was "
            "good enough, so the best of theirs was played."
        )
    if circumstances.lost_in_sight:
        sentences.append(
            "Plays were lost, and under `seen when` that happens only after some actions. So which "
            "rounds count depends on the draw. Give every seen outcome, however late."
        )
    elif circumstances.suspect:
        action, of_lost, of_settled = circumstances.suspect
        sentences.append(
            f"Outcomes were lost more often after one action: {action} in {of_lost:.0%} of the "
            f"lost plays and in {of_settled:.0%} of the settled ones. If the outcome is seen only "
            "after some actions, say so with `seen when`."
        )
    if circumstances.crowding:
        group, crowded, low, high = circumstances.crowding
        where = f"in the group '{Names(facts).value_text(group)}', " if group else ""
        sentences.append(
            f"The data contradict `smooth`: {where}{crowded:.1%} of '{circumstances.smooth}' lies "
            f"between {low:.4g} and {high:.4g}. Raise its peak, or add a little noise to break "
            "ties."
        )
    return sentences


def _faults_of_rule(facts: Facts) -> list[str]:
    caveats = facts.circumstances.caveats
    sentences = []
    if caveats.late_plays:
        late = (
            f"{counted(caveats.late_plays, 'action')} came before earlier outcomes were known, so "
            "nothing is guaranteed."
        )
        if facts.rule == "fixed":
            late += " Use the rule 'anytime', or declare a batch with `batch=` or `--batch`."
        sentences.append(late)
    if caveats.passed_horizon is not None:
        horizon = counted(caveats.passed_horizon, "round")
        sentences.append(f"The rule '{facts.rule}' was set for {horizon} only.")
    if caveats.is_unproved and facts.holds is None:
        sentences.append("The weights came from a rule for which no bound is proved.")
    elif caveats.is_unproved:
        sentences.append(
            f"The bounds are those that the rule '{facts.rule}' claims. They are not proved."
        )
    return sentences


def remarks(facts: Facts) -> list[str]:
    """Return sentences on what qualifies the results without voiding the guarantee."""
    circumstances = facts.circumstances
    sentences = []
    if circumstances.unserved:
        sentences.append(
            "This does not describe the predictions that were served. It describes rounds played "
            f"as their labels came, of which {circumstances.unserved:,} matched no prediction."
        )
    sentences += circumstances.remarks
    sentences += _remarks_on_rule(circumstances.caveats)
    sentences += _remarks_on_play(facts)
    sentences += _on_missing_outcomes(facts)
    # Under an objective, a clash of requirements may not show until late in a run.
    if Names(facts).objective and sum(each != "met" for each in verdicts(facts, "require")) > 1:
        sentences.append("`omm check` tells whether the requirements can be met together.")
    sentences += _remarks_on_uncounted_rounds(facts)
    # The notes of a pickle from an earlier release have said some of this already.
    return list(dict.fromkeys(sentences))


def _remarks_on_rule(caveats: Caveats) -> list[str]:
    sentences = []
    if caveats.was_rescaled:
        sentences.append(
            "The potential grew past 1e100 and was rescaled: the bounds are not being kept."
        )
    if caveats.restarted_after:
        sentences.append(
            f"The weights restarted after round {caveats.restarted_after:,}, when an older state "
            "was opened. Each bound is the sum of one for the rounds before and one for those "
            "since, and each of the two has the stated probability."
        )
    return sentences


def _remarks_on_play(facts: Facts) -> list[str]:
    """Return sentences on anything unusual in how the rounds were played or audited."""
    circumstances = facts.circumstances
    sentences = []
    if circumstances.batch_disorder:
        sentences.append(
            f"{circumstances.batch_disorder} Only neighbouring rows share a batch, so sort the "
            "rows by it."
        )
    if circumstances.objective_rounds and circumstances.objective_rounds != facts.rounds:
        rounds = counted(circumstances.objective_rounds, "round")
        sentences.append(f"The objective's mean is over {rounds}, since it was stated.")
    if circumstances.is_audit_biased:
        sentences.append(
            "Plays were lost, and under `seen when` that happens only after some actions. That "
            "tilts the audit's bets, so an alarm may be false."
        )
    if circumstances.past_limit:
        rounds = counted(circumstances.past_limit, "round")
        sentences.append(f"In {rounds} no safe action kept every known limit.")
    if circumstances.waits_unevenly:
        sentences.append(
            "Plays with nothing to see settle at once, so the means lean to them while others wait."
        )
    for name, count in facts.passed_over.items():
        sentences.append(f"The backend '{name}' was passed over in {counted(count, 'round')}.")
    if circumstances.level is not None:
        sentences.append(
            f"Losses are held against the upper end of the AMF value, {circumstances.level:.6g}."
        )
    if circumstances.rounded:
        sentences.append(
            f"In {counted(circumstances.rounded, 'row')} the action is off its grid. Only a `when` "
            "reads the nearest point. Averages read the action itself, up to the grid's ends."
        )
    if facts.first_round > 1:
        sentences.append(
            f"The spec was changed, so the bounds count from round {facts.first_round:,}."
        )
    return sentences


def _remarks_on_uncounted_rounds(facts: Facts) -> list[str]:
    """Return sentences on rounds and groups that no statement covered, or that had no value."""
    circumstances = facts.circumstances
    names = Names(facts)
    sentences = []
    # Under an objective, a requirement such as a cap on defaults is meant to skip many rounds.
    if circumstances.idle and not names.objective:
        noun = "loss" if names.with_keyword("loss") else "requirement"
        sentences.append(
            f"No {noun} applied to {circumstances.idle:,} of {counted(facts.rounds, 'round')}, so "
            "the bounds say nothing of those."
        )
    for name, last, reads_action in circumstances.silences:
        if last and not reads_action:
            title = names.title(name)
            sentences.append(f"No round has counted for '{title}' since round {last:,}.")
    if empty := [f"'{names.value_text(name)}'" for name in circumstances.empty_groups]:
        noun = "groups" if len(empty) > 1 else "group"
        sentences.append(f"No round counted for the {noun} {listed(empty)}.")
    for subject, infinite, rounds in _infinite_outputs(facts):
        if infinite < OFTEN_INFINITE * rounds:
            sentences.append(f"{subject} infinite in {infinite:,} of {counted(rounds, 'round')}.")
    for name, count in circumstances.undefined.items():
        sentences.append(
            f"The track '{name}' had no value in {counted(count, 'round')}, which its mean "
            "leaves out."
        )
    return sentences


def _on_missing_outcomes(facts: Facts) -> list[str]:
    counts = [
        ("Waiting for the outcome", facts.waiting, "action"),
        ("Lost", facts.lost, "action"),
        ("Too late, and ignored", facts.ignored, "outcome"),
    ]
    text = " ".join(f"{label}: {counted(count, noun)}." for label, count, noun in counts if count)
    return [f"{text} Which outcomes get lost must not depend on the action."] if text else []
