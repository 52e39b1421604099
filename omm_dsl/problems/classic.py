"""The ready-made problems that use no `estimate`.

In these specs, the index `g` runs over the groups, `k` over forecasters or experts, and `b` over
buckets.
"""

from __future__ import annotations

from collections.abc import Mapping

from omm_dsl.api.model import Model
from omm_dsl.api.spec import Spec
from omm_dsl.language import functions as omm
from omm_dsl.language.expressions import Expression, refuse
from omm_dsl.problems.arguments import declare_count, declare_coverage, declare_positive
from omm_dsl.problems.columns import (
    Columns,
    Groups,
    declare_date,
    declare_forecasts,
    declare_groups,
    names_of,
    nonempty_names_of,
)


def multicalibration(
    outcome: str,
    forecasters: Columns = (),
    *,
    groups: Groups = (),
    by: Columns = (),
    max_groups: int | None = None,
    date: str | None = None,
    steps: int = 20,
    output: str = "p",
) -> Spec:
    """Forecast an outcome in [0, 1] by an action `p`, a multiple of `1 / steps`.

    In every group `p` is calibrated, and its Brier score is no worse than any forecaster's.
    `output` names the column that it is written to. `recalibration` is more accurate.
    """
    m = Model()
    declare_date(m, date)
    g = omm.index("g", declare_groups(m, groups, by, max_groups))
    names = names_of(forecasters)
    rivals = declare_forecasts(m, names) if names else None
    _require_calibration(m, outcome, output, steps, (g,), rivals)
    return m.build()


def calibeating(
    outcome: str,
    forecasters: Columns,
    *,
    groups: Groups = (),
    by: Columns = (),
    max_groups: int | None = None,
    date: str | None = None,
    steps: int = 20,
    levels: int = 5,
    output: str = "p",
) -> Spec:
    """Like `multicalibration`, and also calibrated conditionally on each forecaster's forecast.

    Each forecast is put in one of `levels` equal buckets. The Brier score then beats each
    forecaster's by about that forecaster's calibration error over those buckets. `recalibration` is
    more accurate.
    """
    m = Model()
    declare_date(m, date)
    g = omm.index("g", declare_groups(m, groups, by, max_groups))
    k, forecast = declare_forecasts(m, forecasters)
    count = declare_count(m, "levels", levels)
    b = omm.index("b", omm.integers(0, count - 1))
    says = omm.group("says", omm.bucket(forecast[k], count) == b, over=(k, b))
    level = omm.index("level", m.groups("Levels", {"any_level": True}, says))
    _require_calibration(m, outcome, output, steps, (g, level), (k, forecast))
    return m.build()


def scaled_intervals(
    outcome: str,
    forecast: str,
    *,
    scale: float,
    coverage: float,
    groups: Groups,
    by: Columns,
    max_groups: int | None,
    date: str | None,
    steps: int,
    buckets: int,
    peak: float,
) -> Spec:
    """Return the spec of `intervals` with a `scale`: multivalid coverage of a conformal score.

    The score is `error / (error + scale)`, which lies in [0, 1). The action `q` is a threshold on
    it. The coverage is required in each group and each bucket of `q`.
    """
    m = Model()
    rate = declare_coverage(m, coverage)
    error_scale = declare_positive(m, "scale", scale)
    n = declare_count(m, "steps", steps)
    bucket_count = declare_count(m, "buckets", buckets)
    peak_density = declare_positive(m, "peak", peak)
    declare_date(m, date)
    g = omm.index("g", declare_groups(m, groups, by, max_groups))
    centre = m.context("centre", omm.real, column=forecast)
    q = m.action("q", omm.grid(0, 1, n))
    error = abs(m.observe("actual", omm.real, column=outcome) - centre)
    score = m.outcome("score", omm.smooth(0, 1, peak_density), value=error / (error + error_scale))
    b = omm.index("b", omm.integers(0, bucket_count - 1))
    covers = omm.mean(score <= q) == rate
    in_bucket = omm.bucket(q, bucket_count) == b
    # Rounding a threshold moves it by at most 1 / (2 n), and its coverage by `peak` times that.
    within = peak_density / (2 * n)
    m.require("covers", covers, over=(g, b), when=in_bucket, within=within, about="coverage")
    # The score is at most q exactly when the error is at most scale * q / (1 - q).
    m.emit("lower", centre - error_scale * q / (1 - q))
    m.emit("upper", centre + error_scale * q / (1 - q))
    return m.build()


def assignment(
    outcome: str,
    verdicts: Columns,
    *,
    groups: Groups = (),
    by: Columns = (),
    max_groups: int | None = None,
    date: str | None = None,
) -> Spec:
    """Give each case to a `judge`, one of the columns of yes-or-no `verdicts` on the outcome.

    In every group, the chosen judges are wrong no more often than the group's best judge.
    """
    m = Model()
    declare_date(m, date)
    g = omm.index("g", declare_groups(m, groups, by, max_groups))
    judges = m.set("Judges", nonempty_names_of(verdicts, "verdicts"))
    j = omm.index("j", judges)
    judge = m.action("judge", judges)
    verdict = m.observe("verdict", omm.boolean, over=j, column="{j}")
    truth = m.observe("truth", omm.boolean, column=outcome)
    wrong = m.outcome("wrong", {0, 1}, over=j, value=verdict[j] != truth)
    no_regret = omm.mean(wrong[judge]) <= omm.mean(wrong[j])
    m.require("no_regret", no_regret, over=(g, j), about="mistakes against {j}")
    return m.build()


def experts(
    costs: Columns,
    *,
    awake: Mapping[str, str] | None = None,
    groups: Groups = (),
    by: Columns = (),
    max_groups: int | None = None,
    date: str | None = None,
) -> Spec:
    """Follow an `expert`, one of the columns of `costs` in [0, 1], with no regret in any group.

    `awake` is for sleeping experts. It maps an expert's cost column to a boolean column. That
    expert can be followed, and counts towards the regret, only in rounds where the column is true.
    """
    m = Model()
    declare_date(m, date)
    g = omm.index("g", declare_groups(m, groups, by, max_groups))
    names = nonempty_names_of(costs, "costs")
    all_experts = m.set("Experts", names)
    k = omm.index("k", all_experts)
    if awake:
        is_awake = _declare_awake(m, k, names, awake)
        expert = m.action("expert", all_experts, where=lambda chosen: is_awake[chosen])
        when = is_awake[k]
    else:
        expert = m.action("expert", all_experts)
        when = None
    cost = m.outcome("cost", omm.interval(0, 1), over=k, column="{k}")
    no_regret = omm.mean(cost[expert]) <= omm.mean(cost[k])
    m.require("no_regret", no_regret, over=(g, k), when=when, about="cost against {k}")
    return m.build()


def _require_calibration(
    m: Model,
    outcome: str,
    output: str,
    steps: int,
    group_indices: tuple[Expression, ...],
    rivals: tuple[Expression, Expression] | None,
) -> None:
    """Declare a forecast `p` on a grid, and require that it is calibrated and beats any rivals.

    group_indices: `p` is calibrated in each intersection of their groups. The first of them runs
        over the user's groups, in each of which the Brier scores are compared.
    rivals: the index and the forecasts from `declare_forecasts`, or None.

    The tolerances are what rounding the true mean to a grid of n steps can cost: 1 / (2 n) in
    calibration, and the square of that in Brier score.
    """
    n = declare_count(m, "steps", steps)
    points = m.set("Points", omm.grid(0, 1, n))
    p = m.action("p", points, column=None if output == "p" else output)
    v = omm.index("v", points)
    y = m.outcome("y", omm.interval(0, 1), column=outcome)
    calibrated = omm.mean(y) == omm.mean(p)
    m.require(
        "calibrated",
        calibrated,
        over=(*group_indices, v),
        when=p == v,
        within=0.5 / n,
        about="calibration",
    )
    if rivals:
        k, forecast = rivals
        no_worse = omm.mean((p - y) ** 2) <= omm.mean((forecast[k] - y) ** 2)
        about = "Brier score against {forecaster}"
        m.require("no_worse", no_worse, over=(group_indices[0], k), within=0.25 / n**2, about=about)
    m.track("brier", (p - y) ** 2, over=group_indices[0], about="Brier score")


def _declare_awake(
    m: Model, k: Expression, names: list[str], columns: Mapping[str, str]
) -> Expression:
    """Declare `awake[k]`. Its columns follow no pattern, so each is a context of its own."""
    if not isinstance(columns, Mapping):
        refuse(
            "`awake` is not a dict", 'Map a cost column to a boolean one, as in {"a": "a_is_in"}.'
        )
    conditions = []
    for number, (name, column) in enumerate(columns.items(), 1):
        if name not in names:
            refuse(f"`awake` names {name!r}, which is not in `costs`", "Key it by cost column.")
        conditions.append((k != name) | m.context(f"awake_{number}", omm.boolean, column=column))
    is_awake = omm.all(*conditions) if len(conditions) > 1 else conditions[0]
    return m.let("awake", is_awake, over=k)
