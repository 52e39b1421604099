"""Calibration and intervals around a scikit-learn model. Only this module needs scikit-learn.

Their predictions are frozen ones, which the online guarantee does not cover.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from numbers import Integral
from typing import Any, Self

import numpy as np

from omm_dsl import problems
from omm_dsl.api.learner import Learner
from omm_dsl.api.spec import Spec

try:
    from sklearn.base import (
        BaseEstimator,
        ClassifierMixin,
        MetaEstimatorMixin,
        RegressorMixin,
        clone,
    )
    from sklearn.frozen import FrozenEstimator
    from sklearn.linear_model import LinearRegression, LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.utils import (
        check_array,
        check_consistent_length,
        check_random_state,
        column_or_1d,
        get_tags,
    )
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "omm_dsl.sklearn needs scikit-learn 1.6 or later. Run `pip install scikit-learn`."
    ) from error

__all__ = ["IntervalRegressor", "Recalibrator"]

Columns = dict[str, np.ndarray]
# A quantile that follows drift ends wherever its last rows left it. Several shuffles even that out.
SHUFFLES = 8


@lru_cache(maxsize=16)
def _spec(problem: Callable[..., Spec], by: tuple[str, ...], **arguments: Any) -> Spec:
    """A grid search fits many times, and one compilation serves them all."""
    return problem("y", "model", by=by, **arguments)


class _Wrapper(MetaEstimatorMixin, BaseEstimator):
    """Fits a model, and teaches learners from its predictions for rows that it has not seen."""

    _default: Any

    def _model(self) -> Any:
        return self._default() if self.estimator is None else self.estimator

    def _fit_model(self, X: Any, y: np.ndarray, method: str) -> np.ndarray | None:
        """Return the cross-validated predictions, or None for a model that was fitted before."""
        model = self._model()
        is_fitted = isinstance(model, FrozenEstimator) or self.cv == "prefit"
        self.estimator_ = model if is_fitted else clone(model).fit(X, y)
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        return None if is_fitted else cross_val_predict(model, X, y, cv=self.cv, method=method)

    def _groups(self, X: Any) -> Columns:
        by = (
            () if self.by is None else [self.by] if isinstance(self.by, str | Integral) else self.by
        )
        found = {}
        for column in by:
            if isinstance(column, Integral):
                values = X.iloc[:, column] if hasattr(X, "iloc") else np.asarray(X)[:, column]
            elif column in getattr(X, "columns", ()):
                values = X[column]
            else:
                raise ValueError(
                    f"`by` names {column!r}, and X has no such column. After a step that returns "
                    "an array, give its position, or call `set_output(transform='pandas')`."
                )
            found[f"x_{column}"] = np.asarray(values)
        return found

    def _start(self, spec: Spec, columns: Columns, random: np.random.RandomState) -> Learner:
        # A learner follows drift, so rows that are sorted would leave it fitted to the last ones.
        rows = random.permutation(len(columns["y"])) if self.shuffle else slice(None)
        result = spec.run(
            {name: x[rows] for name, x in columns.items()}, seed=random.randint(2**31)
        )
        assert result.learner is not None
        return result.learner

    @staticmethod
    def _teach(learner: Learner, columns: Columns) -> None:
        for values in zip(*columns.values(), strict=True):
            row = dict(zip(columns, values, strict=True))
            learner.update(learner.act(row), row)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self._model()).input_tags
        return tags


class Recalibrator(ClassifierMixin, _Wrapper):
    """A classifier's probabilities, calibrated in every group by `problems.recalibration`.

    With more than two classes, each is calibrated against the rest.
    A row is then scaled to sum to 1.

    Parameters
    ----------
    estimator
        A classifier with `predict_proba`, by default a logistic regression. Wrap one that is
        already fitted in `FrozenEstimator`.
    by, max_groups
        The columns of X, by name or position, that make a group for each value; and the most
        values of each.
    cv
        The splits by which `fit` gets predictions for unseen rows, or "prefit".
    shuffle, random_state
        Whether `fit` shuffles the rows before it learns from them, and the seed of that.

    Attributes
    ----------
    estimator_, classes_, learners_
        The fitted classifier, its labels, and a `Learner` for each. Two labels need only one.
    """

    _default = LogisticRegression

    def __init__(
        self,
        estimator: Any = None,
        *,
        by: Any = None,
        max_groups: int | None = None,
        cv: Any = 5,
        shuffle: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.estimator, self.by, self.max_groups = estimator, by, max_groups
        self.cv, self.shuffle, self.random_state = cv, shuffle, random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the classifier to the rows `X` and labels `y`, and calibrate it."""
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        if not hasattr(self._model(), "predict_proba"):
            raise ValueError(
                "The estimator has no `predict_proba`, so it has nothing to calibrate."
            )
        chances = self._fit_model(X, y, "predict_proba")
        self.classes_ = self.estimator_.classes_
        tables = self._tables(X, y, chances)
        spec = _spec(problems.recalibration, tuple(self._groups(X)), max_groups=self.max_groups)
        random = check_random_state(self.random_state)
        self.learners_ = [self._start(spec, columns, random) for columns in tables]
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Go on calibrating from the rows `X` and labels `y`, in order.

        The classifier stays as it is. The first call is `fit`, and must show all the `classes`.
        """
        if not hasattr(self, "learners_"):
            self.fit(X, y)
        else:
            for learner, columns in zip(
                self.learners_, self._tables(X, column_or_1d(y)), strict=True
            ):
                self._teach(learner, columns)
        if classes is not None and set(classes) != set(self.classes_):
            raise ValueError(f"`classes` differs from those of the classifier, {self.classes_}.")
        return self

    def _tables(
        self, X: Any, y: np.ndarray | None, chances: np.ndarray | None = None
    ) -> list[Columns]:
        chances = self.estimator_.predict_proba(X) if chances is None else chances
        if y is not None:
            check_consistent_length(chances, y)
            if unknown := set(y.tolist()) - set(self.classes_.tolist()):
                raise ValueError(f"The classifier does not know the label {unknown.pop()!r}.")
        groups, first = self._groups(X), 1 if len(self.classes_) == 2 else 0
        return [
            {
                "model": chances[:, k].clip(0, 1),
                **groups,
                **({} if y is None else {"y": y == label}),
            }
            for k, label in enumerate(self.classes_)
            if k >= first
        ]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The calibrated probability of each class, for each row of `X`."""
        check_is_fitted(self)
        tables = zip(self.learners_, self._tables(X, None), strict=True)
        chances = np.column_stack([learner.predict(columns)["p"] for learner, columns in tables])
        if len(self.classes_) == 2:
            return np.c_[1 - chances, chances]
        return chances / chances.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class for each row of `X`."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class IntervalRegressor(RegressorMixin, _Wrapper):
    """A regressor with intervals that cover in every group, by `problems.intervals`.

    Parameters
    ----------
    estimator
        A regressor, by default a linear one. Wrap one that is already fitted in `FrozenEstimator`.
    coverage
        The share of outcomes that the intervals should hold.
    by, max_groups, cv, shuffle, random_state
        As for `Recalibrator`.

    Attributes
    ----------
    estimator_, learners_
        The fitted regressor, and a `Learner` for each shuffle. Their intervals are averaged.
    """

    _default = LinearRegression

    def __init__(
        self,
        estimator: Any = None,
        *,
        coverage: float = 0.9,
        by: Any = None,
        max_groups: int | None = None,
        cv: Any = 5,
        shuffle: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.estimator, self.coverage, self.by, self.max_groups = (
            estimator,
            coverage,
            by,
            max_groups,
        )
        self.cv, self.shuffle, self.random_state = cv, shuffle, random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the regressor to the rows `X` and outcomes `y`, and learn the size of its errors."""
        y = self._outcomes(y)
        columns = self._table(X, y, self._fit_model(X, y, "predict"))
        arguments = {"coverage": self.coverage, "max_groups": self.max_groups}
        spec = _spec(problems.intervals, tuple(self._groups(X)), **arguments)
        random, count = check_random_state(self.random_state), SHUFFLES if self.shuffle else 1
        self.learners_ = [self._start(spec, columns, random) for _ in range(count)]
        return self

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Go on learning from the rows `X` and outcomes `y`, in order.

        The regressor stays as it is. The first call is `fit`.
        """
        if not hasattr(self, "learners_"):
            return self.fit(X, y)
        columns = self._table(X, self._outcomes(y))
        for learner in self.learners_:
            self._teach(learner, columns)
        return self

    @staticmethod
    def _outcomes(y: Any) -> np.ndarray:
        return check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=float, input_name="y")

    def _table(self, X: Any, y: np.ndarray, points: np.ndarray | None = None) -> Columns:
        points = self.predict(X) if points is None else points
        check_consistent_length(points, y)
        return {"model": points, "y": y, **self._groups(X)}

    def predict(self, X: Any) -> np.ndarray:
        """The regressor's own prediction for each row of `X`."""
        check_is_fitted(self)
        return self.estimator_.predict(X)

    def predict_interval(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """For the rows `X`: the predictions, and their intervals in MAPIE's shape, (rows, 2, 1)."""
        points = self.predict(X)
        columns = {"model": points, **self._groups(X)}
        ends = [learner.predict(columns)[["lower", "upper"]] for learner in self.learners_]
        return points, np.mean(ends, axis=0)[:, :, None]
