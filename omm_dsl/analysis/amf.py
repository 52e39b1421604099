"""Bracket the AMF and LMF values of a spec, and decide whether its requirements are feasible.

`SpecAnalysis` makes an `Analysis` of each subgame. That runs a list of *provers*, the functions
named `by_...`, until the bounds meet. A prover returns an upper bound on the AMF value, or infinity
if its argument does not apply. On the way it may find witnesses, which raise the lower bound.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from omm_dsl.analysis.context_game import ContextGame
from omm_dsl.analysis.convex import at_corners, by_linear_regret, has_a_closer_fit, term_by_term
from omm_dsl.analysis.covering import BranchAndBound, cover_outcomes
from omm_dsl.analysis.fixed_strategy import by_fixed_strategy
from omm_dsl.analysis.question import DEFAULT_STEPS, Budget, Question, essential_form, rebind
from omm_dsl.analysis.regions import RegionSearch
from omm_dsl.analysis.repetition import out_of_reach, repeatable
from omm_dsl.analysis.shortcuts import (
    by_a_lottery_with_the_mean,
    by_regret,
    by_the_mean,
    is_regret,
    stage_by_stage,
)
from omm_dsl.analysis.witnesses import Witness, WitnessSearch
from omm_dsl.compiler.elements import Role
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.compiler.lowering.form import Form, Subgame
from omm_dsl.engine.contexts import ContextMaker
from omm_dsl.errors import OmmError

# The steps of the bisection for a tolerance that makes the requirements feasible.
BISECTIONS = 6
# The budget is divided among the subgames, but by no more than this.
MOST_SHARES_OF_STEPS = 4
# How many contexts are tried, to find one in which infeasible requirements can be met.
CONTEXTS_TRIED = 12
# A search has its budget divided by this if the verdict is already known, or nearly so.
TIGHTENING_DIVISOR = 50
# A search that may decide the verdict is spared this many steps of `Budget.charge_for_size`.
MOST_WAIVED = 20_000


@dataclass(frozen=True)
class Bracket:
    """A value is proved to lie from `lower` to `upper`."""

    lower: float
    upper: float


class Analysis(Question):
    """The analysis of one subgame. It runs each of `PROVERS` in turn, until the bounds meet."""

    @property
    def provers(self) -> Sequence[Callable[[Any], float]]:
        return PROVERS

    @cached_property
    def amf(self) -> Bracket:
        """The bracket for the AMF value. The first use runs the provers."""
        for prover in self.provers:
            if not self.is_settled:
                self.upper = min(self.upper, prover(self))
        value = self.witnesses.value
        error = self.witnesses.error
        if value - error > self.upper + self.precision:
            # The bounds cross by more than rounding, so one is wrong. Keep only the trivial ones.
            self.upper = self.trivial_upper
            return Bracket(min(float(self.subgame.line_low.min()), self.upper), self.upper)
        lower = value - max(error - self.precision, 0.0)
        if self.has_verdict and not self.witnesses.is_positive:
            lower = min(lower, 0.0)
        # Adding 0.0 turns -0.0 into 0.0.
        return Bracket(min(lower, self.upper) + 0.0, self.upper + 0.0)

    @property
    def verdict(self) -> str | None:
        """One of "feasible", "infeasible" and "undecided", or None for a spec of losses."""
        if not self.has_verdict:
            return None
        amf = self.amf
        witnesses = self.witnesses
        if witnesses.is_positive:
            return "infeasible" if self._repeatable else "undecided"
        # A search stops within `precision` of 0. That counts as a proof only if the best witness is
        # well inside its numerical error.
        is_near = amf.upper <= self.precision and witnesses.value <= witnesses.error / 10
        return "feasible" if self.is_proved or is_near else "undecided"

    @property
    def has_conflict(self) -> bool:
        """Whether the requirements are proved to conflict in some one round."""
        is_positive = self.amf.lower > 0 and self.witnesses.is_positive
        return self.has_verdict and is_positive and not self.is_proved

    @cached_property
    def _repeatable(self) -> WitnessSearch | None:
        """A witness of a conflict that the adversary can repeat in every round, if one is found."""
        return repeatable(self.witnesses) if self.has_conflict else None

    def witness(self) -> Witness:
        if self.has_conflict and not self._repeatable:
            names = tuple(variable.name for variable in out_of_reach(self.subgame))
            return replace(self.witnesses.witness(), out_of_reach=names)
        return (self._repeatable or self.witnesses).witness()

    @cached_property
    def fixed_strategy_bound(self) -> float:
        """The result of `by_fixed_strategy`, which bounds both values."""
        return by_fixed_strategy(self)

    @property
    def lmf(self) -> Bracket:
        """The bracket for the LMF value, which is at least the AMF value."""
        least = self.amf.lower
        bracket = self.lmf_search
        return Bracket(max(bracket.lower, least) + 0.0, max(bracket.upper, least) + 0.0)

    @cached_property
    def lmf_search(self) -> Bracket:
        """The bracket for the LMF value that is found without using the AMF value."""
        budget = Budget(self.steps // 4, self.report)
        upper = self.trivial_upper
        bounds = [game.lmf_bounds(budget.spend) for game in self.witnesses.games]
        lows, highs = zip(*bounds, strict=True)
        if not self.has_unsampled_games:
            floor = 0.0 if self.may_have_closed_lines else -np.inf
            upper = min(upper, max(floor, *highs))
        elif envelope := RegionSearch(self, self.goal).envelope(self.region):
            if not len(envelope.row_line):
                upper = 0.0
            elif cover := cover_outcomes(self.sets, self.region, envelope):
                search = BranchAndBound(envelope, cover, budget, self.goal, lambda _: None)
                upper = min(upper, max(search.lmf_upper(), envelope.floor))
        upper = min(upper, self.fixed_strategy_bound)
        return Bracket(min(max(lows), upper), upper)

    def sufficient_tolerance(self) -> float | None:
        """Return an amount that makes the requirements feasible if it is added to every `within`.

        It is found by bisection. The result is None if no amount that was tried is proved to do.
        """
        low = max(self.amf.lower, self.precision)
        high = self.trivial_upper
        sufficient = None
        for attempt in range(BISECTIONS):
            if attempt == 0:
                extra = _rounded_up(min(2 * max(low, self.amf.upper), 0.9 * high))
            else:
                extra = _rounded_up((low + high) / 2)
            if extra >= high:
                break
            search = RegionSearch(self, lambda: self.precision, extra)
            budget = Budget(self.steps // (2 * BISECTIONS))
            if search.upper(self.trivial_upper, budget) <= self.precision:
                high = extra
                sufficient = extra
            else:
                low = extra
        return sufficient


class ConvexAnalysis(Analysis):
    """The analysis of a subgame whose requirements have convex atoms.

    Branch and bound needs linear requirements. So it is given a linear spec that asks at least as
    much, with a requirement for each corner of the atoms' sets: see `convex.py`.
    """

    @property
    def provers(self) -> Sequence[Callable[[Any], float]]:
        return CONVEX_PROVERS

    def analyse_linear(self, form: Subgame | None) -> Analysis | None:
        """Return the analysis of a linear version of this spec, in the same contexts."""
        if form is None:
            return None
        steps = self.steps if self.is_undecided else self.steps // TIGHTENING_DIVISOR
        return Analysis(form, self.region.fixed, steps, self.progress)

    @cached_property
    def corners(self) -> Analysis | None:
        """The analysis of the linear spec at the corners, or None if those are too many."""
        return self.analyse_linear(at_corners(self.subgame))

    @cached_property
    def lmf_search(self) -> Bracket:
        upper = self.corners.lmf_search.upper if self.corners else self.trivial_upper
        return Bracket(-math.inf, min(upper, self.trivial_upper))

    def sufficient_tolerance(self) -> float | None:
        # With no gate, a tolerance lowers every expected loss by just that amount.
        if all(line.instance.gate.constant for line in self.subgame.layout.lines):
            extra = _rounded_up(max(self.amf.upper, self.precision))
            return extra if extra < self.trivial_upper else None
        return self.corners.sufficient_tolerance() if self.corners else None


class SpecAnalysis:
    """The analysis of a whole spec. Its values are the largest among those of its subgames.

    The learner's minimum splits over the subgames, and the adversary may go for any one of them.
    """

    # Only a `ResponseAnalysis` can find a fault in a response.
    fault = None

    def __init__(
        self,
        form: Form,
        fixed: VariableValues,
        steps: int = DEFAULT_STEPS,
        progress: Callable[[float], None] = lambda _: None,
    ) -> None:
        subgames = [subgame for subgame in form.subgames if subgame.statements]

        def progress_of(place: int) -> Callable[[float], None]:
            return lambda share: progress((place + share) / len(subgames))

        steps //= min(len(subgames), MOST_SHARES_OF_STEPS) or 1
        self.form = form
        self._fixed = fixed
        self.analyses: list[Analysis] = []
        for place, subgame in enumerate(subgames):
            kind = ConvexAnalysis if subgame.required_atoms else Analysis
            self.analyses.append(kind(subgame, fixed, steps, progress_of(place)))

    @cached_property
    def worst(self) -> Analysis | None:
        """The subgame's analysis with the highest lower bound. An infeasible one comes first."""

        def badness(analysis: Analysis) -> tuple[bool, float]:
            return analysis.verdict == "infeasible", analysis.amf.lower

        return max(self.analyses, key=badness, default=None)

    @property
    def amf(self) -> Bracket:
        return _largest([each.amf for each in self.analyses])

    @property
    def lmf(self) -> Bracket:
        return _largest([each.lmf for each in self.analyses])

    @property
    def verdict(self) -> str | None:
        """The worst of the subgames' verdicts."""
        verdicts = [each.verdict for each in self.analyses]
        for verdict in ("infeasible", "undecided", None):
            if verdict in verdicts:
                return verdict
        return "feasible"

    def witness(self) -> Witness:
        return self.worst.witness() if self.worst else Witness({}, {}, 0.0, [])

    def clash(self) -> str | None:
        """Return whether infeasible requirements clash "always" or "sometimes", or else None."""
        failing = [each for each in self.analyses if each.verdict == "infeasible"]
        maker = ContextMaker(self.form, np.random.default_rng(0))
        if not (failing and maker.variables):
            return None
        if any(not (each.has_unsampled_games or each.may_have_closed_lines) for each in failing):
            return "always"
        for context in maker.samples(CONTEXTS_TRIED):
            with suppress(OmmError):
                fixed = context | rebind(self._fixed, self.form)
                if SpecAnalysis(self.form, fixed, DEFAULT_STEPS // 200).verdict == "feasible":
                    return "sometimes"
        return None

    def sufficient_tolerance(self) -> float | None:
        """Return the largest extra tolerance that a subgame needs, or None if one has none."""
        failing = (each for each in self.analyses if each.verdict != "feasible")
        extras = [each.sufficient_tolerance() for each in failing]
        return None if None in extras else max(filter(None, extras), default=None)


def _largest(brackets: list[Bracket]) -> Bracket:
    """Return the bracket for the largest of some values, which is 0 if there are none."""
    lows = [each.lower for each in brackets]
    highs = [each.upper for each in brackets]
    return Bracket(max(lows, default=0.0), max(highs, default=0.0))


def by_stages(analysis: Analysis) -> float:
    """Choose the actions one after another, and analyse each with its own requirements."""

    def upper_of(stage: Subgame, fixed: VariableValues, steps: int) -> float:
        stage_analysis = SpecAnalysis(essential_form(stage), fixed, steps)
        return stage_analysis.amf.upper if stage_analysis.verdict == "feasible" else math.inf

    return stage_by_stage(analysis, upper_of)


def by_extreme_outcomes(question: Question) -> float:
    """Search for witnesses among extreme outcomes and their mixtures. It gives no upper bound."""
    witnesses = question.witnesses
    for place, game in enumerate(witnesses.games):
        if not question.is_settled:
            # Random outcomes are tried only in the first game, and only if a conflict is possible.
            tries = 0 if place or question.upper <= 0 else 4
            witnesses.explore(game, tries)
    # Branch and bound cannot list the corners of a curved set, so more of them are tried here.
    if question.is_undecided and question.subgame.outcomes.is_curved:
        witnesses.explore(witnesses.games[0], tries=32)
    if not question.is_settled:
        witnesses.climb(steps=6)
    return math.inf


def by_lmf_value(analysis: Analysis) -> float:
    """Bound the AMF value by the LMF value, which in one context is a convex problem."""
    if analysis.has_unsampled_games:
        return analysis.fixed_strategy_bound
    return analysis.lmf_search.upper


def by_branch_and_bound(question: Question) -> float:
    """Run branch and bound over contexts and outcomes, and try the hardest as witnesses."""
    is_feasible = question.has_verdict and question.upper <= question.precision
    steps = question.steps // (TIGHTENING_DIVISOR if is_feasible else 1)
    budget = Budget(steps, waived=min(steps, MOST_WAIVED) if question.is_undecided else 0)
    return RegionSearch(question, question.goal).upper(question.upper, budget)


def by_finer_branch_and_bound(question: Question) -> float:
    """If the upper bound is within `precision` of 0, search a little more for a small conflict."""
    if not (question.is_undecided and question.upper <= question.precision):
        return math.inf

    def goal() -> float:
        # Once a conflict is found, the search may stop at once.
        return question.rounding if question.is_undecided else question.upper

    search = RegionSearch(question, goal)
    return search.upper(question.upper, Budget(question.steps // TIGHTENING_DIVISOR))


# The cheap provers come first.
PROVERS: list[Callable[[Analysis], float]] = [
    by_regret,
    by_the_mean,
    by_stages,
    by_extreme_outcomes,
    by_lmf_value,
    by_branch_and_bound,
    by_finer_branch_and_bound,
]


def by_corners(analysis: ConvexAnalysis) -> float:
    """Analyse the linear requirements at the corners of simplices, and of boxes around balls."""
    return _upper_from_corners(analysis.corners, analysis)


def by_finer_corners(analysis: ConvexAnalysis) -> float:
    """Like `by_corners`, but with polytopes that fit the balls more closely than boxes do."""
    if not (analysis.is_undecided and any(map(has_a_closer_fit, analysis.subgame.required_atoms))):
        return math.inf
    corners = analysis.analyse_linear(at_corners(analysis.subgame, is_fine=True))
    return _upper_from_corners(corners, analysis)


def _upper_from_corners(corners: Analysis | None, analysis: ConvexAnalysis) -> float:
    """Return a linear spec's upper bound, and try its witness on the convex spec."""
    if not corners:
        return math.inf
    upper = corners.amf.upper
    corner_witnesses = corners.witnesses
    # An outcome carries over where both games have the same features of it.
    has_same_features = _outcome_features(corners.subgame) == _outcome_features(analysis.subgame)
    if corner_witnesses.is_positive and has_same_features:
        game = ContextGame(analysis.sets, analysis.inputs, corner_witnesses.best_game.context)
        analysis.witnesses.consider(game, corner_witnesses.best_outcome)
    return upper


def _outcome_features(subgame: Subgame) -> tuple[object, ...]:
    """Return a value that is equal for two subgames if they have the same `psi`."""
    space = subgame.outcomes
    return space.convex_features, space.joint.variables, space.runs, space.edges, space.origin


def by_terms(analysis: ConvexAnalysis) -> float:
    """Prove a sum of atoms to be at most 0 by proving that of each term."""
    terms = (
        analysis.analyse_linear(term_by_term(analysis.subgame)) if analysis.is_undecided else None
    )
    return 0.0 if terms and terms.amf.upper <= 0 else math.inf


CONVEX_PROVERS: list[Callable[[ConvexAnalysis], float]] = [
    by_linear_regret,
    by_a_lottery_with_the_mean,
    by_the_mean,
    by_stages,
    by_extreme_outcomes,
    by_corners,
    by_terms,
    by_finer_corners,
]


@lru_cache(maxsize=8)
def conflict_weights(form: Form) -> np.ndarray | None:
    """Return weights on the lines that prove a conflict, if a short search finds one."""
    if Role.REQUIRE not in form.roles or form.responses or all(map(is_regret, form.subgames)):
        return None
    worst = SpecAnalysis(form.cached(essential_form), {}, DEFAULT_STEPS // 40).worst
    if not worst or not worst.has_conflict:
        return None
    weights = np.zeros(len(form.layout.lines))
    weights[worst.subgame.lines_in_spec] = worst.witnesses.line_weights()
    return weights


def _rounded_up(value: float) -> float:
    """Return a positive value rounded up to two significant digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(value / unit) * unit:.2g}")
