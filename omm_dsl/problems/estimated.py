"""The ready-made problems that are built on an `estimate`. They have nothing to tune.

In each, an online model (the estimate) proposes an answer, and requirements make the learner
correct it where a guarantee is at risk. The index `g` runs over the groups, `k` over forecasters or
labels, and `b` over buckets.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from omm_dsl.api.model import Model
from omm_dsl.api.spec import Spec
from omm_dsl.language import functions as omm
from omm_dsl.language.expressions import Expression, refuse
from omm_dsl.language.words import unused_name
from omm_dsl.problems.arguments import declare_coverage, declare_percentages, is_finite
from omm_dsl.problems.columns import (
    Columns,
    Groups,
    declare_date,
    declare_features,
    declare_forecasts,
    declare_groups,
    names_of,
    nonempty_names_of,
)
from omm_dsl.tables.cells import as_text

# Stands for the open end of a range that has only a `least` or only a `most`.
UNBOUNDED = 1e200
BUILT_IN = "against the built-in model"

# The tolerances of `recalibration` cover what rounding the true mean to its grid can cost. The grid
# has steps of 0.1 in log-odds, so rounding moves a probability by at most 0.0125.
CALIBRATION_TOLERANCE = 0.0126
BRIER_TOLERANCE = 0.00016  # 0.0125 squared, rounded up.
LOG_LOSS_TOLERANCE = 0.0006

# `adaptive_intervals` skews an interval if more errors fall on one side than on the other. It puts
# a difference of up to `LEAN_BY_CHANCE` between the two shares down to chance.
LEAN_BY_CHANCE = 0.08
MOST_SKEW = 0.4


def recalibration(
    outcome: str,
    forecasters: Columns = (),
    *,
    groups: Groups = (),
    by: Columns = (),
    max_groups: int | None = None,
    date: str | None = None,
    features: Columns = (),
    trees: bool = False,
    output: str = "p",
) -> Spec:
    """Turn any forecasts of an `outcome` in [0, 1] into a calibrated one, never exactly 0 or 1.

    In every group it is calibrated in ten buckets. Its Brier score there is no worse than that of
    each of the `forecasters`, nor than that of an online logistic model of them, the groups and the
    `features`. A forecast may be blank: each is compared on its own rounds. `output` names the
    column that it is written to.
    """
    m = Model()
    declare_date(m, date)
    all_groups = declare_groups(m, groups, by, max_groups)
    g = omm.index("g", all_groups)
    b = omm.index("b", omm.integers(0, 9))
    names = names_of(forecasters)
    given_forecasts = []
    if names:
        k, forecast = declare_forecasts(m, names, optional=True)
        given_forecasts.append(forecast)
    inputs = [all_groups, *declare_features(m, features)]
    p = m.action("p", omm.logit_grid(-14, 14, 280), column=None if output == "p" else output)
    y = m.outcome("y", omm.interval(0, 1), column=outcome)
    chance = m.estimate("chance", omm.mean(y), forecasts=given_forecasts, given=inputs, trees=trees)
    brier = m.let("brier", lambda q: (q - y) ** 2)
    log_loss = m.let("log_loss", lambda q: -y * omm.log(q) - (1 - y) * omm.log(1 - q))
    rival = m.let("rival", omm.clip(chance, 0.000001, 0.999999))
    in_bucket = omm.bucket(p, 10) == b
    m.require(
        "calibrated",
        omm.mean(y) == omm.mean(p),
        over=(g, b),
        when=in_bucket,
        within=CALIBRATION_TOLERANCE,
        about="calibration, in ten buckets",
    )
    sharp = omm.mean(brier(p)) <= omm.mean(brier(chance))
    m.require("sharp", sharp, over=g, within=BRIER_TOLERANCE, about=f"Brier score {BUILT_IN}")
    # Without this, corrections to one bucket overshoot when outcomes come late.
    m.require(
        "steady",
        sharp,
        over=(g, b),
        when=in_bucket,
        within=BRIER_TOLERANCE,
        about=f"Brier score {BUILT_IN}, by bucket",
    )
    likely = omm.mean(log_loss(p)) <= omm.mean(log_loss(rival))
    m.require("likely", likely, over=g, within=LOG_LOSS_TOLERANCE, about=f"log loss {BUILT_IN}")
    if names:
        no_worse = omm.mean(brier(p)) <= omm.mean(brier(forecast[k]))
        is_given = omm.present(forecast[k])
        about = "Brier score against {forecaster}"
        m.require(
            "no_worse", no_worse, over=(g, k), when=is_given, within=BRIER_TOLERANCE, about=about
        )
    m.track("brier", brier(p), over=g, about="Brier score")
    if names:
        about = "Brier score of {forecaster}"
        m.track("forecaster_brier", brier(forecast[k]), over=k, when=is_given, about=about)
    return m.build()


def adaptive_intervals(
    outcome: str,
    forecast: str,
    *,
    coverage: float | Iterable[float],
    groups: Groups,
    by: Columns,
    max_groups: int | None,
    date: str | None,
    features: Columns,
    trees: bool,
    least: float | None,
    most: float | None,
) -> Spec:
    """Return the spec of `intervals` without a `scale`.

    One estimate corrects the forecast's bias, and another tracks the quantile of its error, which
    is the interval's radius. The action `wide` is a bool: the learner plays the estimated interval,
    or the whole range when a group's coverage is at risk. No width between those two would be any
    safer, since the next outcome could lie anywhere.

    With several rates of coverage, the radius and the action have an index `c` over the rates.
    """
    lowest = _finite_or_default("least", least, -UNBOUNDED)
    highest = _finite_or_default("most", most, UNBOUNDED)
    if lowest >= highest:
        refuse(f"`least` is {least} and `most` is {most}", "Give a `least` below `most`.")
    m = Model()
    is_bounded = least is not None or most is not None
    if isinstance(coverage, Iterable) and not isinstance(coverage, str):
        percents = declare_percentages(m, coverage)
        c = omm.index("c", percents)
        inner = omm.index("inner", percents)
        rate_indices = [c]
        rate = c / 100
    else:
        rate_indices = []
        rate = declare_coverage(m, coverage)

    def at_rate(value: Expression) -> Expression:
        """Return the entry of a value for the rate `c`, or the value if there is only one rate."""
        return value[c] if rate_indices else value

    def nested(radius: Expression) -> Expression:
        """Return the largest radius of this rate and the lower ones, so that intervals nest."""
        return omm.max(radius[inner], over=inner.where(inner <= c)) if rate_indices else radius

    declare_date(m, date)
    all_groups = declare_groups(m, groups, by, max_groups)
    g = omm.index("g", all_groups)
    centre = m.context("centre", omm.real, column=forecast)
    feature_inputs = declare_features(m, features)
    domain = omm.interval(lowest, highest) if is_bounded else omm.real
    actual = m.observe("actual", domain, column=outcome)
    inputs = [all_groups, *feature_inputs]
    middle = m.estimate("corrected", omm.mean(actual), forecasts=centre, given=inputs, trees=trees)
    if is_bounded:
        # A bound already cuts the short tail of skewed errors.
        middle = m.let("middle", _clipped(middle, least, most))
        error = abs(actual - middle)
        stretches = None
    else:
        # The lean is P(below the mean) - P(above it), which is positive if errors are skewed
        # upwards. The interval is then stretched above the middle, and shrunk below it.
        lean = m.estimate("lean", omm.mean((actual < middle) - (actual > middle)))
        excess_lean = lean - omm.clip(lean, -LEAN_BY_CHANCE, LEAN_BY_CHANCE)
        skew = m.let("skew", omm.clip(2 * excess_lean, -MOST_SKEW, MOST_SKEW))
        stretches = 1 - skew, 1 + skew
        error = abs(actual - middle) / omm.if_else(actual < middle, *stretches)

    def ends(radius: Expression) -> tuple[Expression, Expression]:
        """Return the lower and the upper end of the interval with this radius."""
        down = stretches[0] * radius if stretches else radius
        up = stretches[1] * radius if stretches else radius
        return _clipped(middle - down, least, None), _clipped(middle + up, None, most)

    error_quantile = omm.quantile(m.let("error", error), rate)
    usual = m.estimate(
        "usual",
        error_quantile,
        given=[all_groups, centre, *feature_inputs],
        trees=trees,
        over=rate_indices,
    )
    taken = [outcome, forecast, *names_of(by), *names_of(features)]
    wide = m.action("wide", omm.boolean, over=rate_indices, column=_unused_column("wide", taken))
    low, high = ends(nested(usual))
    inside = m.outcome(
        "inside", omm.boolean, over=rate_indices, value=(low <= actual) & (actual <= high)
    )
    covers = omm.mean(at_rate(wide) | at_rate(inside)) >= rate
    at = " at {c}%" if rate_indices else ""
    m.require("covers", covers, over=(g, *rate_indices), about=f"coverage{at}")
    m.prefer(omm.sum(wide))
    # When `wide` is true this divides by 0, which makes the radius infinite.
    radius = m.let("radius", at_rate(usual) / (1 - at_rate(wide)), over=rate_indices)
    lower_end, upper_end = ends(nested(radius))
    lower = at_rate(m.let("lower", lower_end, over=rate_indices))
    upper = at_rate(m.let("upper", upper_end, over=rate_indices))
    m.track("width", upper - lower, over=(g, *rate_indices), about=f"width{at}")
    m.emit("lower", lower, over=rate_indices)
    m.emit("upper", upper, over=rate_indices)
    return m.build()


def _clipped(value: Expression, least: float | None, most: float | None) -> Expression:
    """Return the value clipped to whichever of the two bounds are given."""
    if least is not None:
        value = omm.max(value, least)
    if most is not None:
        value = omm.min(value, most)
    return value


def prediction_sets(
    outcome: str,
    scores: Mapping[Any, str],
    *,
    coverage: float = 0.9,
    groups: Groups = (),
    by: Columns = (),
    max_groups: int | None = None,
    date: str | None = None,
    features: Columns = (),
    trees: bool = False,
) -> Spec:
    """Predict a set of labels that holds the true `outcome` at the rate `coverage`, in every group.

    `scores` maps each label to its column of probabilities. It writes `in_LABEL` for each.
    """
    m = Model()
    rate = declare_coverage(m, coverage)
    labels, k, c, column = _declare_labels(m, scores)
    declare_date(m, date)
    all_groups = declare_groups(m, groups, by, max_groups)
    score = m.context("score", omm.interval(0, 1), over=c, column="{c}")
    inputs = [all_groups, *declare_features(m, features)]
    label = m.observe("label", labels, column=outcome)
    # The conformal score is -log(probability). The floor keeps it finite for a probability of 0.
    surprise = m.let("surprise", -omm.log(omm.max(score[column[k]], 1e-12)), over=k)
    taken = [outcome, *scores.values(), *names_of(by), *names_of(features)]
    error = surprise[label]
    usual = m.estimate("usual", omm.quantile(error, rate), given=inputs, trees=trees)
    # The action q is a threshold on error / (error + usual). At 0.5 the set is that of the
    # estimated quantile, and at 1 it holds every label. `level` is that ratio, rounded up.
    levels = m.set("Levels", omm.grid(0, 1, 40))
    q = m.action("q", levels, column=_unused_column("q", taken))
    level = m.outcome("level", levels, value=-omm.floor(-40 * error / (error + usual)) / 40)
    g = omm.index("g", all_groups)
    m.require("covers", omm.mean(level <= q) >= rate, over=g, about="coverage")
    m.prefer((q - 0.5) ** 2)
    radius = m.let("radius", usual * q / (1 - q))
    m.track("size", omm.sum(surprise[k] <= radius, over=k), over=g, about="labels in a set")
    m.emit("inside", surprise[k] <= radius, over=k, column="in_{k}")
    return m.build()


def class_calibration(
    outcome: str,
    scores: Mapping[Any, str],
    *,
    groups: Groups = (),
    by: Columns = (),
    max_groups: int | None = None,
    date: str | None = None,
    features: Columns = (),
    trees: bool = False,
    output: str = "p",
) -> Spec:
    """Turn a model's probabilities for the label `outcome` into calibrated ones that sum to 1.

    `scores` maps each label to its column of probabilities. In every group, each label's
    probability is calibrated in ten buckets, and the Brier score is no worse than that of an online
    logistic model of the scores, the groups and the `features`. It writes `p_LABEL` for each, never
    exactly 0; `output` replaces the `p`.
    """
    m = Model()
    labels, k, c, column = _declare_labels(m, scores)
    declare_date(m, date)
    all_groups = declare_groups(m, groups, by, max_groups)
    g = omm.index("g", all_groups)
    b = omm.index("b", omm.integers(0, 9))
    score = m.context("score", omm.interval(0, 1), over=c, column="{c}")
    model = m.let("model", score[column[k]], over=k)
    # The model at twice the temperature lets each label's estimate see the other labels' scores.
    roots = m.let("roots", omm.max(omm.sum(omm.sqrt(model[k]), over=k), 1e-9))
    softer = m.let("softer", omm.clip(omm.sqrt(model[k]) / roots, 0, 1), over=k)
    given_forecasts = [model[k], softer[k]]
    inputs = [all_groups, model, *declare_features(m, features)]
    p = m.action("p", omm.simplex(labels), column=output)
    y = m.outcome("y", labels, column=outcome)
    alone = m.estimate(
        "alone", omm.mean(y == k), forecasts=given_forecasts, given=inputs, trees=trees, over=k
    )
    chance = m.let("chance", omm.clip(alone[k] / omm.sum(alone), 0, 1), over=k)
    # A response often holds zeros, whose log loss is infinite. So a little of the uniform is added.
    mixed = m.let("mixed", lambda q: 0.9999 * q + 0.0001 / omm.sum(1, over=k))
    m.respond(p, mixed(omm.mean(y == k)), over=k, start=mixed(chance[k]), room=True)
    calibrated = omm.mean(y == k) == omm.mean(p[k])
    in_bucket = omm.bucket(p[k], 10) == b
    about = "calibration of each label, in ten buckets"
    m.require("calibrated", calibrated, over=(g, k, b), when=in_bucket, within=0.005, about=about)

    def brier(probabilities: Expression) -> Expression:
        return omm.sum((probabilities[k] - (y == k)) ** 2, over=k)

    sharp = omm.mean(brier(p)) <= omm.mean(brier(chance))
    beats_model = omm.mean(brier(p)) <= omm.mean(brier(model))
    m.require("sharp", sharp, over=g, within=0.0002, about=f"Brier score {BUILT_IN}")
    m.track("brier", brier(p), over=g, about="Brier score")
    m.track("model_brier", brier(model), about="Brier score of the given scores")
    m.track("against_model", beats_model, over=g, about="Brier score against the given scores")
    return m.build()


def _declare_labels(m: Model, scores: Mapping[Any, str]) -> tuple[Expression, ...]:
    """Declare the labels and the columns of their scores.

    Return the set of labels, an index `k` over it, an index `c` over the columns, and the table
    `column[k]` of each label's column.
    """
    if not isinstance(scores, Mapping) or len(scores) < 2:
        refuse(
            "`scores` needs two labels or more", 'Map each to its column, as in {"cat": "p_cat"}.'
        )
    labels = m.set("Labels", [as_text(label) for label in scores])
    k = omm.index("k", labels)
    c = omm.index("c", m.set("Scores", list(scores.values())))
    return labels, k, c, m.param("column", list(scores.values()), over=k)


def combination(
    outcome: str,
    forecasts: Columns,
    *,
    groups: Groups = (),
    by: Columns = (),
    max_groups: int | None = None,
    date: str | None = None,
    features: Columns = (),
    trees: bool = False,
    output: str = "forecast",
) -> Spec:
    """Combine `forecasts` of a real `outcome` of unknown range into one, in the column `output`.

    In every group its squared error is no worse than that of each of the forecasts, once errors
    are put in units of three times their usual size and clipped to [-1, 1]. That says nothing of
    the plain squared error. A forecast may be blank: each is compared on its own rounds. If
    no forecast or outcome has ever been negative, neither is the combination.
    """
    m = Model()
    names = nonempty_names_of(forecasts, "forecasts")
    declare_date(m, date)
    all_groups = declare_groups(m, groups, by, max_groups)
    g = omm.index("g", all_groups)
    k = omm.index("k", m.set("Forecasters", names))
    given_forecast = m.context("f", omm.real, over=k, optional=True, column="{k}")
    is_given = omm.present(given_forecast[k])
    inputs = [all_groups, *declare_features(m, features)]
    actual = m.observe("actual", omm.real, column=outcome)
    best = m.estimate("best", omm.mean(actual), forecasts=given_forecast, given=inputs, trees=trees)
    usual = m.estimate("usual", omm.quantile(abs(actual - best), 0.9), given=(all_groups, best))
    scaled = m.let("scaled", lambda x: omm.clip((x - best) / (3 * usual), -1, 1))
    taken = [outcome, output, *names, *names_of(by), *names_of(features)]
    # The action moves the estimate `best`, in units of three times its usual error.
    shift = m.action("shift", omm.grid(-1, 1, 40), column=_unused_column("shift", taken))
    y = m.outcome("y", omm.interval(-1, 1), value=scaled(actual))
    no_worse = omm.mean((shift - y) ** 2) <= omm.mean((scaled(given_forecast[k]) - y) ** 2)
    about = "clipped, rescaled error against {k}"
    # Rounding to the grid moves the shift by at most 0.025, whose square is 0.000625.
    m.require("no_worse", no_worse, over=(g, k), when=is_given, within=0.00063, about=about)
    m.prefer(shift**2)
    # If neither the estimate nor any forecast is negative, the combination is kept at 0 or more.
    lowest = m.let(
        "lowest", omm.min(best, omm.min(omm.if_else(is_given, given_forecast[k], 0), over=k))
    )
    shifted = m.let("shifted", best + 3 * usual * shift)
    forecast = m.let("forecast", omm.if_else(lowest >= 0, omm.max(shifted, 0), shifted))
    squared_error = (forecast - actual) ** 2
    forecaster_error = (given_forecast[k] - actual) ** 2
    m.track("squared_error", squared_error, over=g, about="squared error")
    m.track(
        "forecaster_squared_error",
        forecaster_error,
        over=k,
        when=is_given,
        about="squared error of {k}",
    )
    beats_forecaster = omm.mean(squared_error) <= omm.mean(forecaster_error)
    about = "squared error against {k}"
    m.track("against_forecaster", beats_forecaster, over=(g, k), when=is_given, about=about)
    m.emit("forecast", forecast, column=None if output == "forecast" else output)
    return m.build()


def _unused_column(name: str, taken: list[str]) -> str | None:
    """Return another column name for a helper action if the user's data has `name`, else None."""
    return unused_name(name, taken) if name in taken else None


def _finite_or_default(name: str, value: float | None, default: float) -> float:
    if value is None:
        return default
    if not is_finite(value):
        refuse(f"`{name}` is {value!r}", "Give a finite number, or leave it out.")
    return value
