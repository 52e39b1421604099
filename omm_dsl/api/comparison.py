"""Compare several rules, params and seeds on one table, or against one adversary."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from omm_dsl.api.spec import Spec
from omm_dsl.base.display import Displayed
from omm_dsl.base.options import READING, TABLE, WAITING, Options, takes
from omm_dsl.compiler.params import with_params
from omm_dsl.compiler.passes import compile_spec
from omm_dsl.errors import OmmError
from omm_dsl.online.recorder import MOST_COORDINATES_TIMED
from omm_dsl.runs.running import run
from omm_dsl.runs.simulation import DEFAULT_ROUNDS, Adversary, simulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MEASURES = ["round", "largest_total", "largest_average"]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayed):
    """The result of `compare`. It prints each setting's last round, as a mean over the seeds.

    Attributes
    ----------
    frame
        A pandas frame with up to 200 rows for each run: its `rule`, params and `seed`; the `round`;
        the `largest_total` of any coordinate by then, beyond its tolerance or the games' values;
        and that total's `largest_average` over all the rounds.
    """

    frame: Any

    @property
    def _settings(self) -> list[str]:
        return [name for name in self.frame if name not in ("seed", *MEASURES)]

    def plot(self) -> Figure:
        """Plot the largest total over time, with a colour for each setting."""
        from omm_dsl.present.time_charts import comparison_chart

        return comparison_chart(self.frame, self._settings).figure()

    def __str__(self) -> str:
        last = self.frame[self.frame["round"] == self.frame["round"].max()]
        last = last.astype(dict.fromkeys(self._settings, str))
        return str(last.groupby(self._settings, sort=False)[MEASURES[1:]].mean().round(4))


@takes("backend", "delta", *WAITING, *TABLE, *READING)
def compare(
    spec: Spec,
    data: object = None,
    *,
    adversary: str | Adversary | None = None,
    rounds: int = DEFAULT_ROUNDS,
    rules: Sequence[Any] | Mapping[str, Any] = ("anytime",),
    params: Mapping[str, Sequence[Any]] | None = None,
    seeds: Sequence[int] = (0,),
    **options: Any,
) -> Comparison:
    """Play every combination of rules, params and seeds on one table, or against one adversary.

    Parameters
    ----------
    spec
        The spec to play.
    data
        A table, as for `Spec.run`. Without one, the runs are simulations.
    adversary, rounds
        As for `Spec.simulate`. The default adversary is "worst".
    rules
        The weight rules to try, each as `rule=` takes it: a list, or a dict that gives them names.
    params
        For some of the spec's params, the values to try.
    seeds
        The seeds to try.
    """
    import pandas as pd

    params = dict(params or {})
    rows = []
    if data is not None and adversary is not None:
        raise OmmError("Give `data` or an `adversary`, not both.")
    if data is None and (table_options := options.keys() - {"backend", "delta"}):
        raise OmmError(f"`{min(table_options)}` is for a table, and a simulation has none.")
    if clash := params.keys() & {"rule", "seed", *MEASURES}:
        raise OmmError(f"The param '{min(clash)}' has the name of another column. Rename it.")
    for values in itertools.product(*params.values()):
        param_values = dict(zip(params, values, strict=True))
        compiled = compile_spec(with_params(spec.compiled.program, param_values))
        if compiled.form.layout.size > MOST_COORDINATES_TIMED:
            raise OmmError(f"`compare` takes at most {MOST_COORDINATES_TIMED:,} coordinates.")
        for (name, rule), seed in itertools.product(_rules_by_name(rules).items(), seeds):
            run_options = Options.of(**options, rule=rule, seed=seed, keep=False)
            if data is None:
                finished = simulate(compiled, rounds, adversary or "worst", run_options)
            else:
                finished = run(compiled, data, run_options)
            for step in finished.history.steps[1:]:
                largest = float(step.totals.max())
                rows.append([name, *values, seed, step.settled, largest, largest / step.settled])
    if not rows:
        raise OmmError("There is nothing to compare. Give a rule, a seed and rows with outcomes.")
    return Comparison(pd.DataFrame(rows, columns=["rule", *params, "seed", *MEASURES]))


def _rules_by_name(rules: Sequence[Any] | Mapping[str, Any]) -> dict[str, Any]:
    """Give each rule a distinct name. A lambda, or a second rule of some name, gets its number."""
    if isinstance(rules, Mapping):
        return dict(rules)
    if not isinstance(rules, list | tuple):
        rules = [rules]
    named: dict[str, Any] = {}
    for number, rule in enumerate(rules, 1):
        name = str(getattr(rule, "name", getattr(rule, "__name__", rule)))
        if name in named or name == "<lambda>":
            name = f"rule {number}"
        named[name] = rule
    return named
