"""Ready-made specs for common problems, which need no knowledge of the language.

Each function takes the names of columns and returns a `Spec`. Its `to_omm()` gives the text, from
which you can start a spec of your own. Every guarantee holds over all rounds, and again within
each group. The functions share these arguments:

groups
    Names of boolean columns, or a dict from a group's name to such a column or to a Python
    function of the row.
by
    Names of columns that make one group for each of their values. A blank is in none of them.
max_groups
    The largest number of values that a `by` column may have, by default 100.
date
    The name of a column of dates, which may be blank. It only dates the summary and the report.
features
    Names of columns of numbers or text for the estimate to learn from. They may be blank.
trees
    Whether the estimate also uses boosted trees, which find curves and interactions. They need
    LightGBM, and the state then holds the latest rows.
"""

from __future__ import annotations

from collections.abc import Iterable

from omm_dsl.api.spec import Spec
from omm_dsl.language.expressions import refuse
from omm_dsl.problems.classic import (
    assignment,
    calibeating,
    experts,
    multicalibration,
    scaled_intervals,
)
from omm_dsl.problems.columns import Columns, Groups
from omm_dsl.problems.estimated import (
    adaptive_intervals,
    class_calibration,
    combination,
    prediction_sets,
    recalibration,
)

__all__ = [
    "assignment",
    "calibeating",
    "class_calibration",
    "combination",
    "experts",
    "intervals",
    "multicalibration",
    "prediction_sets",
    "recalibration",
]


def intervals(
    outcome: str,
    forecast: str,
    *,
    coverage: float | Iterable[float] = 0.9,
    groups: Groups = (),
    by: Columns = (),
    max_groups: int | None = None,
    date: str | None = None,
    features: Columns | None = None,
    trees: bool = False,
    least: float | None = None,
    most: float | None = None,
    scale: float | None = None,
    steps: int | None = None,
    buckets: int | None = None,
    peak: float | None = None,
) -> Spec:
    """Put an interval, `lower` to `upper`, around a point `forecast` of any real `outcome`.

    It covers at the rate `coverage` or more in every group. It learns the forecast's bias, and the
    size and skew of its errors. A list of rates gives nested intervals, as `lower_80` to `upper_80`
    and so on. An outcome that lies from `least` to `most`, as a count is at least 0, gets intervals
    that do too.

    Given a `scale`, a typical error of the forecast, it uses another method, which estimates no
    width and is less accurate. Each round's score is then `error / (error + scale)`, whose density
    is assumed to be at most `peak` (by default 10). The learner plays a threshold on that score,
    from a grid of `steps` steps (1,000). It also covers within each of `buckets` ranges of the
    threshold (20).
    """
    if scale is None:
        for name, value in {"steps": steps, "buckets": buckets, "peak": peak}.items():
            if value is not None:
                refuse(f"`{name}` is for intervals with a `scale`", "Leave it out.")
        return adaptive_intervals(
            outcome,
            forecast,
            coverage=coverage,
            groups=groups,
            by=by,
            max_groups=max_groups,
            date=date,
            features=() if features is None else features,
            trees=trees,
            least=least,
            most=most,
        )
    adaptive_only = {"features": features, "least": least, "most": most, "trees": trees or None}
    for name, option in adaptive_only.items():
        if option is not None:
            fix = "Leave out `scale`, which is then learnt."
            refuse(f"`{name}` is for intervals without a `scale`", fix)
    if isinstance(coverage, Iterable) and not isinstance(coverage, str):
        refuse("intervals with a `scale` have one `coverage`", "Leave out `scale`, or give one.")
    return scaled_intervals(
        outcome,
        forecast,
        scale=scale,
        coverage=coverage,
        groups=groups,
        by=by,
        max_groups=max_groups,
        date=date,
        steps=1000 if steps is None else steps,
        buckets=20 if buckets is None else buckets,
        peak=10 if peak is None else peak,
    )
