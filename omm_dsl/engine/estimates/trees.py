"""Boosted trees, refitted on a window of recent rounds, as one more forecast for an estimate."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from omm_dsl.compiler.elements import CheckedEstimate
from omm_dsl.engine.estimates import forest
from omm_dsl.engine.estimates.arrays import CellLayout
from omm_dsl.engine.machine import link_to_loop
from omm_dsl.engine.rules.rule import Arrays
from omm_dsl.errors import OmmError
from omm_dsl.kernel.jit import Packed

# The trees are fitted to the last so many rounds whose targets were observed.
WINDOW = 20_000
# They are first fitted after so many targets. The count of each later fit is `GROWTH` times the
# last, until the gaps reach `INTERVAL`.
FIRST_FIT = 300
GROWTH = 1.5
INTERVAL = 10_000
MOST_TREES = 400
# Early stopping ends a fit after so many trees that do not help.
PATIENCE = 15
# One thread, and no sampling, so that the same rounds give the same trees.
SETTINGS = {
    "learning_rate": 0.1,
    "num_leaves": 15,
    "lambda_l2": 5.0,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}


def _lightgbm() -> Any:
    try:
        import lightgbm
    except ImportError as error:
        raise OmmError(
            "An estimate that uses trees needs LightGBM, which is not installed.\n"
            'Run `pip install "omm-dsl[trees]"`, or leave the trees out.'
        ) from error
    except OSError as error:
        raise OmmError(
            f"An estimate that uses trees needs LightGBM, which could not be loaded ({error}).\n"
            "It needs OpenMP: install `libomp` on macOS, or `libgomp1` on Debian and Ubuntu."
        ) from error
    return lightgbm


def _next_fit(count: int) -> int:
    """Return the first count of targets after `count` at which the trees are fitted."""
    due = FIRST_FIT
    while due <= count and due * (GROWTH - 1) < INTERVAL:
        due = int(due * GROWTH)
    return due if due > count else count + INTERVAL - (count - due) % INTERVAL


class Trees:
    """An estimate's gradient-boosted trees, whose forecast is the estimate's last input.

    They read its other inputs, its groups and its texts' shared slots. They are fitted to the
    errors of the declared forecasts' mean. Before the first fit, their forecast is blank. The
    estimate's cells start at the `first_cell` of a round.
    """

    def __init__(self, estimate: CheckedEstimate, layout: CellLayout, first_cell: int) -> None:
        self._lightgbm = _lightgbm()
        self._estimate = estimate
        # The trees read every input but the last, which is their own forecast.
        self._input_count = layout.tree_forecast
        self._feature_places = [*range(self._input_count), *range(layout.groups, layout.keys)]
        self._window = np.zeros((WINDOW, len(self._feature_places) + 1))
        progress = np.array([(0, FIRST_FIT)], forest.PROGRESS)
        self._progress = progress[0]
        self._text = ""
        low, high = estimate.logit_range or (0.0, 0.0)
        model = forest.TreeModel(
            forest=forest.read_forest("", 0),
            unit=1.0,
            low=low,
            width=high - low,
            feature_cells=first_cell + np.array(self._feature_places, np.int64),
            forecasts=np.flatnonzero(estimate.forecasts),
            forecast_cell=first_cell + self._input_count,
            target_cell=first_cell + layout.target,
            window=self._window,
            progress=progress,
            features=np.zeros(len(self._feature_places) + 1),
        )
        self._model = Packed(model)
        self.linked = link_to_loop(forest.run_task, self._model)

    def _load_model(self, text: str, unit: float) -> None:
        # Predictions always come from the text, so a stored learner gives the very same ones.
        trees = forest.read_forest(text, len(self._feature_places))
        self._model.refill(self._model.value._replace(forest=trees, unit=unit))
        self._text = text

    def refit(self, *_: object) -> None:
        """Fit the trees to their window. The kernel's loop stops for this when a fit is due."""
        self._progress["due"] = _next_fit(int(self._progress["count"]))
        if self._feature_places:
            self._fit()

    def _fit(self) -> None:
        window = self._window[: self._progress["count"]]
        baselines = np.empty(len(window))
        forest.find_baselines(self._model, baselines)
        has_baseline = np.isfinite(baselines)
        window = window[has_baseline]
        baselines = baselines[has_baseline]
        if len(window) < FIRST_FIT // 2:
            return
        rows = window[:, :-1]
        targets = window[:, -1]
        estimate = self._estimate
        if estimate.logit_range:
            low, high = estimate.logit_range
            labels = np.clip((targets - low) / (high - low), 0, 1)
            offsets = baselines if any(estimate.forecasts) else None
            self._load_model(
                self._train(rows, labels, {"objective": "cross_entropy"}, offsets), 1.0
            )
            return
        errors = targets - baselines
        # Winsorise, so that a few outliers do not decide the fit.
        errors = np.clip(errors, *np.quantile(errors, [0.005, 0.995], method="nearest"))
        unit = float(abs(errors).mean()) or 1.0
        loss: dict[str, Any] = {"objective": "l2"}
        if estimate.level:
            loss = {"objective": "quantile", "alpha": estimate.level}
        self._load_model(self._train(rows, errors / unit, loss, None), unit)

    def _train(
        self, rows: np.ndarray, labels: np.ndarray, loss: dict[str, Any], offsets: np.ndarray | None
    ) -> str:
        """Return LightGBM's model as text. Boosting starts from any `offsets`.

        The number of trees is chosen on every fourth row, and then they are fitted to all rows.
        """
        # Pass the categories among the parameters, which every release of LightGBM accepts.
        categories = list(range(self._input_count, rows.shape[1]))
        settings = SETTINGS | loss | {"categorical_column": categories}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "categorical_column keyword")
            whole = self._lightgbm.Dataset(
                rows,
                labels,
                init_score=offsets,
                params=settings,
                free_raw_data=False,
            )
            held_out = np.arange(len(rows)) % 4 == 3
            # A booster that is not kept is loaded again from its text, which starts threads.
            trial = self._lightgbm.train(
                settings,
                whole.subset(np.flatnonzero(~held_out)),
                MOST_TREES,
                valid_sets=[whole.subset(np.flatnonzero(held_out))],
                callbacks=[self._lightgbm.early_stopping(PATIENCE, verbose=False)],
                keep_training_booster=True,
            )
            trees = max(trial.best_iteration, 1)
            booster = self._lightgbm.train(settings, whole, trees, keep_training_booster=True)
        return booster.model_to_string()

    def capture(self) -> Arrays:
        return {
            "trees.window": self._window[: self._progress["count"]].copy(),
            "trees.count": np.array([self._progress["count"]]),
            "trees.unit": np.array([self._model.value.unit]),
            "trees.model": np.frombuffer(self._text.encode(), np.uint8),
        }

    def restore(self, saved: Arrays) -> None:
        count = int(saved["trees.count"][0])
        if count < 0:
            raise ValueError("its trees have an impossible count of rounds")
        self._progress["count"] = count
        self._progress["due"] = _next_fit(count)
        self._window[:count] = saved["trees.window"]
        if "trees.model" in saved:
            self._load_model(saved["trees.model"].tobytes().decode(), float(saved["trees.unit"][0]))
        elif count >= FIRST_FIT:
            # An adopted spec has changed the window's columns, so the old trees were dropped.
            self.refit()
