"""The result of `check`: the brackets, the verdict and the guarantee, as data and in words."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from omm_dsl.analysis.amf import Bracket, SpecAnalysis
from omm_dsl.analysis.question import DEFAULT_STEPS, essential_form
from omm_dsl.analysis.responses import ResponseAnalysis
from omm_dsl.analysis.witnesses import Witness
from omm_dsl.base.display import (
    Displayed,
    counted,
    listed,
    number,
    printable,
    proved_ends,
    round_outwards,
    table,
    title,
)
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.compiler.lowering.atoms import planned_regret
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.rules.rule import WeightRule


@dataclass(frozen=True)
class StatementSummary:
    """One `loss` or `require`, as `check` sees it.

    Attributes
    ----------
    name, coordinates
        The statement, and how many coordinates it makes.
    low, high
        The range of their losses in a round.
    slack
        The most by which a coordinate that counts in all of the rounds can end above its tolerance
        (or for a loss, above the AMF value), as an average.
    """

    name: str
    coordinates: int
    low: float
    high: float
    slack: float


@dataclass(frozen=True, repr=False)
class Check(Displayed):
    """What `Spec.check` proved.

    Attributes
    ----------
    verdict
        "feasible", "infeasible", "undecided", or None for a spec of losses.
    amf, lmf
        A `Bracket` for the value when the adversary moves first, and when the learner does.
    witness
        The `Witness` that proves the lower end of `amf`. For infeasible requirements it is one
        that the adversary can repeat, whose value may be less.
    within
        If not empty, a tolerance for each requirement with which all are proved feasible.
    coordinates, statements
        The number of coordinates, and a `StatementSummary` for each statement.
    rounds, rule, delta
        The settings for which the slack is stated.
    response_fault
        If the spec's response fails at the witness, what it did there. The verdict is then
        "undecided", since another response might do.
    clash
        For requirements that are infeasible: "always" if they clash in every context, "sometimes"
        if a context was found in which they do not, and otherwise None.
    """

    coordinates: int
    verdict: str | None
    amf: Bracket
    lmf: Bracket
    witness: Witness
    within: dict[str, float]
    statements: list[StatementSummary]
    rounds: int
    rule: str
    delta: float
    response_fault: str | None = None
    clash: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the result as the dictionary that `--json` prints."""
        return asdict(self)

    def __str__(self) -> str:
        if not self.statements:
            return self.headline()
        rows = [
            (s.name, f"{s.coordinates:,}", f"[{s.low:.4g}, {s.high:.4g}]", number(s.slack, s.slack))
            for s in self.statements
        ]
        size = max(max(s.high, -s.low) for s in self.statements)
        lines = [self.headline(), ""]
        lines += table(("statement", "coordinates", "range", "slack"), rows)
        lines += ["", f"AMF value (the adversary moves first): {_bracket(self.amf, size)}"]
        lines += [f"LMF value (the learner moves first):   {_bracket(self.lmf, size)}", ""]
        paragraphs = [self.conflict() or self._guarantee(), _CLASHES.get(self.clash), self.remedy()]
        lines += [textwrap.fill(printable(text), 96) for text in paragraphs if text]
        return "\n".join(lines)

    def headline(self) -> str:
        """Return the verdict as a sentence."""
        if not self.statements:
            return "Feasible: there are no requirements."
        if self.clash == "sometimes":
            return (
                "Infeasible in some contexts: no learner can meet these requirements on all data."
            )
        if self.witness.out_of_reach:
            return "Undecided: the requirements clash in some rounds, which may be rare."
        return _WRONG_RESPONSE if self.response_fault else _HEADLINES[self.verdict]

    def findings(self) -> list[str]:
        """Return the sentences that explain the headline: any conflict, or else the two values."""
        size = max((max(s.high, -s.low) for s in self.statements), default=1.0)
        amf = _bracket(self.amf, size)
        lmf = _bracket(self.lmf, size)
        values = f"The AMF value is {amf}, and the LMF value is {lmf}."
        sentences = [self.conflict() or values, _CLASHES.get(self.clash), self.remedy()]
        return [sentence for sentence in sentences if sentence]

    def remedy(self) -> str | None:
        """Return the tolerances of `within` as a sentence, or None if there are none."""
        if not self.within:
            return None
        clauses = [f"`within {value:.6g}` on '{name}'" for name, value in self.within.items()]
        return f"Once loosened, they are proved feasible with {' and '.join(clauses)}."

    def _guarantee(self) -> str:
        reference = "its tolerance" if self.verdict else "the AMF value"
        proviso = "After"
        if self.verdict == "undecided":
            proviso = "If the requirements can be met, then after"
        return (
            f"{proviso} {counted(self.rounds, 'round')} under the rule {self.rule}, a coordinate "
            f"that counts in all of them averages at most {reference} plus the slack, with "
            f"probability {100 * (1 - self.delta):.10g}%."
        )

    def conflict(self) -> str | None:
        """Return in words why the requirements or the response fail, or None if they do not."""
        witness = self.witness
        if not (self.response_fault or self.verdict == "infeasible" or witness.out_of_reach):
            return None
        names = list(dict.fromkeys(f"'{each['name']}'" for each in witness.conflict))
        titles = list(
            dict.fromkeys(title(each["name"], each["index"]) for each in witness.conflict)
        )
        when = "When the round is played"
        if witness.outcome:
            when = f"When the outcome averages {_assigned(witness.outcome)}"
        if witness.context:
            when += f" and the context is {_assigned(witness.context)}"
        if self.response_fault:
            loss = f", and {titles[0]} is off by {witness.value:.4g} a round." if titles else ""
            return f"{when}, {self.response_fault}{loss}{_caveat(witness)}"
        if len(names) > 1:
            failure = f"{' and '.join(names)} cannot {'both' if len(names) == 2 else 'all'} be met"
        else:
            failure = f"{names[0]} cannot be met"
        culprit = f"one of {listed(titles)}" if len(titles) > 1 else listed(titles)
        return (
            f"{when}, {failure}: whatever is played, {culprit} is off by at "
            f"least {witness.value:.4g} a round.{_caveat(witness)}"
        )


_WRONG_RESPONSE = "The response is wrong: it fails against a lottery that it answers."
_CLASHES: dict[str | None, str] = {
    "always": "The clash is the same in every context.",
    "sometimes": (
        "In other contexts they can be met. So no promise holds against an adversary who picks the "
        "contexts, but your data may allow them on average. With an objective, a run can still "
        "succeed on such data, and it verifies each round."
    ),
}
_HEADLINES = {
    "feasible": "Feasible: the requirements can be met against every adversary.",
    "infeasible": "Infeasible: no learner can meet these requirements.",
    "undecided": "Undecided: neither a proof nor a conflict was found. The spec still runs.",
    None: "The learner keeps every average loss down to the AMF value.",
}


def _caveat(witness: Witness) -> str:
    """Return the sentences on what a witness assumes, with a leading space, or "" if nothing."""
    if witness.out_of_reach:
        names = listed([f"'{name}'" for name in witness.out_of_reach])
        return (
            f" But the adversary cannot pick {names}, so the requirements may still be met on "
            "average. No guarantee is proved. The spec still runs, and a run verifies each round."
        )
    if not witness.computed:
        return ""
    names = listed([f"'{name}'" for name in witness.computed])
    noun = "outcomes" if len(witness.computed) > 1 else "outcome"
    return (
        f" This lets the computed {noun} {names} range over "
        "the whole domain, in any context. If no data could give these values, narrow the domain "
        "or add a `where`."
    )


def _bracket(bracket: Bracket, size: float) -> str:
    """Return a bracket as text, with enough decimals for losses of this `size`."""
    decimals = 6 + max(0, -math.ceil(math.log10(size or 1)))
    ends = proved_ends(bracket.lower, bracket.upper, decimals)
    text = " and ".join(ends)
    return f"between {text}" if len(ends) > 1 else text


def _assigned(values: dict[str, Any]) -> str:
    return listed(
        [f"{k} = {v:.6g}" if isinstance(v, float) else f"{k} = {v}" for k, v in values.items()]
    )


def analyse(
    form: Form,
    fixed: VariableValues,
    steps: int = DEFAULT_STEPS,
    progress: Callable[[float], None] | None = None,
) -> SpecAnalysis | ResponseAnalysis:
    """Return the analysis of a form, over the contexts that agree with the `fixed` values.

    `steps` is the budget of work, and `progress` is called with the share that is done.
    """
    form.require_functions()
    form = form.cached(essential_form)
    progress = progress or (lambda _: None)
    if form.responses:
        return ResponseAnalysis(form.subgames[0], fixed, steps, progress)
    return SpecAnalysis(form, fixed, steps, progress)


def check(analysis: SpecAnalysis | ResponseAnalysis, rule: WeightRule, rounds: int) -> Check:
    """Return an analysis as a `Check`, with the slack that `rule` has after so many `rounds`."""
    statements = statement_summaries(analysis.form, rule, rounds)
    form = analysis.form
    verdict = analysis.verdict
    within = {}
    if verdict in ("infeasible", "undecided") and (extra := analysis.sufficient_tolerance()):
        for statement in form.statements:
            tolerance = float(max(each.tolerance for each in statement.instances)) + extra
            # Round up to six significant digits.
            decimals = 5 - math.floor(math.log10(tolerance))
            within[statement.name] = round_outwards(tolerance, decimals, math.ceil)
    lmf = analysis.lmf
    # Moving first never helps the learner, so a bound on the LMF value bounds the AMF value too.
    amf = replace(analysis.amf, upper=min(analysis.amf.upper, lmf.upper))
    return Check(
        form.layout.size,
        verdict,
        amf,
        lmf,
        analysis.witness(),
        within,
        statements,
        rounds,
        rule.name,
        rule.options.delta,
        analysis.fault,
        analysis.clash() if isinstance(analysis, SpecAnalysis) else None,
    )


def statement_summaries(form: Form, rule: WeightRule, rounds: int) -> list[StatementSummary]:
    """Return each statement's size, range and slack. Convex atoms add their points' regret."""
    slack = rule.planned_slack(rounds)
    for subgame in form.subgames:
        for line, (_, instance, _) in zip(subgame.lines_in_spec, subgame.layout.lines, strict=True):
            if instance.atoms:
                slack[line] += planned_regret(instance, subgame.actions.joint, form.ranges, rounds)
    summaries = []
    for statement, size in form.layout.sizes.items():
        in_statement = np.array([line.statement is statement for line in form.layout.lines])
        low = float(form.line_low[in_statement].min())
        high = float(form.line_high[in_statement].max())
        average_slack = float(slack[in_statement].max() / rounds)
        summaries.append(StatementSummary(statement.name, size, low, high, average_slack))
    return summaries
