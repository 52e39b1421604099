"""Calibration and intervals around a scikit-learn model. Only this module needs scikit-learn.

`fit` gets the model's predictions for held-out rows by cross-validation, and runs online learners
over them. Prediction then uses those learners without updating them, so the online guarantee does
not cover it.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import lru_cache
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from omm_dsl import problems
from omm_dsl.api.learner import Learner
from omm_dsl.api.spec import Spec

try:
    from sklearn import get_config
    from sklearn.base import (
        BaseEstimator,
        ClassifierMixin,
        MetaEstimatorMixin,
        RegressorMixin,
        clone,
        is_classifier,
    )
    from sklearn.frozen import FrozenEstimator
    from sklearn.linear_model import LinearRegression, LogisticRegression
    from sklearn.model_selection import check_cv
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.utils import (
        _safe_indexing,
        check_array,
        check_consistent_length,
        check_random_state,
        column_or_1d,
        get_tags,
        indexable,
    )
    from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, has_fit_parameter
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "omm_dsl.sklearn needs scikit-learn 1.6 or later. Run `pip install scikit-learn`."
    ) from error

__all__ = ["IntervalRegressor", "Recalibrator"]

Columns = dict[str, np.ndarray]
# An online quantile depends most on its last rows. Averaging this many shuffles evens that out.
SHUFFLES = 8
# Integer weights count as copies of their rows, unless the average row would have more than this.
MOST_COPIES = 10


@lru_cache(maxsize=16)
def _spec(problem: Callable[..., Spec], by: tuple[str, ...], **arguments: Any) -> Spec:
    """Return a ready-made problem's spec. It is cached, since a grid search fits many times."""
    return problem("y", "model", by=by, **arguments)


def _checked_weights(sample_weight: Any, rows: int) -> np.ndarray:
    """Return `sample_weight` as an array with a weight for each row, by default 1."""
    given = 1 if sample_weight is None else sample_weight
    weights = np.full(rows, given, float) if np.isscalar(given) else np.asarray(given, float)
    if weights.shape != (rows,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"`sample_weight` needs a number of 0 or more for each of {rows} rows.")
    if not weights.any():
        raise ValueError("Every weight in `sample_weight` is zero. At least one must be positive.")
    return weights


def _params_for_rows(params: dict[str, Any], rows: np.ndarray, count: int) -> dict[str, Any]:
    """Return the arguments of `fit`, with each that has `count` entries cut down to `rows`."""
    subset = dict(params)
    for name, value in params.items():
        shape = (len(value),) if isinstance(value, list | tuple) else getattr(value, "shape", ())
        if shape[:1] == (count,):
            subset[name] = _safe_indexing(indexable(value)[0], rows)
    return subset


class _Wrapper(MetaEstimatorMixin, BaseEstimator):
    """The base of both wrappers. It fits a model, and trains learners on its held-out scores."""

    _default: Any  # The class of the model to use if `estimator` is None.

    def _scores(self, model: Any, X: Any) -> np.ndarray:
        """Return a fitted model's scores for `X`, as a matrix with a row for each row of `X`."""
        raise NotImplementedError

    def _model(self) -> Any:
        """Return the `estimator` as the user gave it, or a new default model."""
        if self.estimator is not None:
            return self.estimator
        is_routed = get_config()["enable_metadata_routing"]
        return self._default().set_fit_request(sample_weight=True) if is_routed else self._default()

    def _is_prefit(self) -> bool:
        is_named = isinstance(self.cv, str) and self.cv == "prefit"
        return is_named or isinstance(self.estimator, FrozenEstimator)

    def _fit_model(
        self, X: Any, y: np.ndarray, sample_weight: Any, params: dict[str, Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Set `estimator_`. Return each row's held-out scores, and its weight for the learners.

        A row that no split holds out has the weight 0.
        """
        check_consistent_length(X, y)
        weights = _checked_weights(sample_weight, len(y))
        model = self._model()
        if sample_weight is not None:
            params = {**params, "sample_weight": weights}
        for_fit, for_split = self._route(params)
        self.estimator_ = model if self._is_prefit() else clone(model).fit(X, y, **for_fit)
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        if is_classifier(self):
            self.classes_ = np.asarray(getattr(self.estimator_, "classes_", np.unique(y)))
        if self._is_prefit():
            return self._scores(model, X), weights
        scores, is_tested = self._cross_predict(indexable(X)[0], y, for_fit, for_split)
        return scores, weights * is_tested

    def _route(self, params: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Split the keyword arguments into those for the model's `fit` and for the splitter."""
        if self._is_prefit():
            return {}, {}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params)
            return routed["estimator"]["fit"], routed["splitter"]["split"]
        for_fit = dict(params)
        for_split = {"groups": for_fit.pop("groups")} if "groups" in params else {}
        if "sample_weight" in params and not has_fit_parameter(self._model(), "sample_weight"):
            del for_fit["sample_weight"]
            warnings.warn(
                f"{type(self._model()).__name__} takes no `sample_weight`, so the weights are used "
                "only for the calibration.",
                stacklevel=4,
            )
        return for_fit, for_split

    def _cross_predict(
        self, X: Any, y: np.ndarray, for_fit: dict[str, Any], for_split: dict[str, Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's mean scores over the splits that test it, and whether any does.

        `cross_val_predict` would not do. It needs splits that partition the rows, and it renames
        the labels, which breaks a `class_weight`.
        """
        model = self._model()
        times_tested = np.zeros(len(y))
        totals = None
        splitter = check_cv(self.cv, y, classifier=is_classifier(self))
        for train, test in splitter.split(X, y, **for_split):
            X_train = _safe_indexing(X, train)
            X_test = _safe_indexing(X, test)
            if get_tags(model).input_tags.pairwise:
                # X is a kernel or distance matrix, whose columns are the training rows too.
                X_train = _safe_indexing(X_train, train, axis=1)
                X_test = _safe_indexing(X_test, train, axis=1)
            fitted = clone(model).fit(X_train, y[train], **_params_for_rows(for_fit, train, len(y)))
            scores = self._scores(fitted, X_test)
            if totals is None:
                totals = np.zeros((len(y), scores.shape[1]))
            totals[test] += scores
            times_tested[test] += 1
        if totals is None:
            raise ValueError("`cv` gave no splits.")
        return totals / np.maximum(times_tested, 1)[:, None], times_tested > 0

    def _group_columns(self, X: Any) -> Columns:
        """Return the columns of `X` that `by` names, under the names that the spec reads."""
        if self.by is None:
            return {}
        by = [self.by] if isinstance(self.by, str | Integral) else self.by
        columns = {}
        for column in by:
            if isinstance(column, Integral) and issparse(X):
                values = X.tocsc()[:, [column]].toarray().ravel()
            elif isinstance(column, Integral):
                table = X if hasattr(X, "columns") else np.asarray(X)
                values = _safe_indexing(table, column, axis=1)
            elif column in getattr(X, "columns", ()):
                values = X[column]
            else:
                raise ValueError(
                    f"`by` names {column!r}, and X has no such column. After a step that returns "
                    "an array, give its position, or call `set_output(transform='pandas')`."
                )
            columns[f"x_{column}"] = np.asarray(values)
        return columns

    def _training_rows(
        self, scores: np.ndarray, y: np.ndarray, weights: np.ndarray, random: np.random.RandomState
    ) -> np.ndarray:
        """Return the indices of the rows for a learner to play, in order.

        Rounds have no weights, so each row is repeated in proportion to its weight, by systematic
        resampling.
        """
        # Sorting spreads the rounding of the weights evenly over the outcomes and the scores.
        rows = np.lexsort((*scores.T, y)) if self.shuffle else np.arange(len(y))
        mean_weight = weights.sum() / max(np.count_nonzero(weights), 1)
        has_fractions = (weights % 1).any()
        if has_fractions or mean_weight > MOST_COPIES or not self.shuffle:
            weights = weights / mean_weight
        cumulative_copies = np.floor(np.cumsum(weights[rows]) + random.uniform()).astype(int)
        rows = np.repeat(rows, np.diff(cumulative_copies, prepend=0))
        # A learner follows drift, so rows that are sorted would leave it fitted to the last ones.
        return random.permutation(rows) if self.shuffle else rows

    @staticmethod
    def _train_learner(
        spec: Spec, columns: Columns, rows: np.ndarray, random: np.random.RandomState
    ) -> Learner:
        """Return a new learner that has played these `rows` of the columns."""
        table = {name: values[rows] for name, values in columns.items()}
        learner = spec.run(table, seed=random.randint(2**31)).learner
        assert learner is not None
        return learner

    @staticmethod
    def _update_learner(learner: Learner, columns: Columns) -> None:
        """Have a learner play every row of the columns, in order."""
        for values in zip(*columns.values(), strict=True):
            row = dict(zip(columns, values, strict=True))
            learner.update(learner.act(row), row)

    def get_metadata_routing(self) -> Any:
        """Return how `fit` passes on its metadata: to the model's `fit`, and to the splitter."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        if not self._is_prefit():
            to_fit = MethodMapping().add(caller="fit", callee="fit")
            to_split = MethodMapping().add(caller="fit", callee="split")
            router.add(estimator=self._model(), method_mapping=to_fit)
            router.add(splitter=self.cv, method_mapping=to_split)
        return router

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(model := self._model(), "__sklearn_tags__"):
            tags.input_tags = get_tags(model).input_tags
        return tags


class Recalibrator(ClassifierMixin, _Wrapper):
    """A classifier's probabilities, calibrated in every group by `problems.recalibration`.

    With more than two classes, each is calibrated against the rest, and each row's probabilities
    are then scaled to sum to 1.

    Parameters
    ----------
    estimator
        A classifier with `predict_proba` or `decision_function`, by default a logistic regression.
        Wrap one that is already fitted in `FrozenEstimator`, or pass `cv="prefit"`. Then a
        `predict` that gives probabilities or scores is enough.
    by, max_groups
        The columns of X, by name or position, that make a group for each value; and the largest
        number of values that each may have.
    cv
        The number of folds, or any splitter, by which `fit` gets predictions for unseen rows; or
        "prefit".
    shuffle, random_state
        Whether `fit` shuffles the rows before it learns from them, and the seed of that.

    Attributes
    ----------
    estimator_, classes_, learners_
        The fitted classifier, its labels, and a `Learner` for each. Two labels need only one.
    """

    _default = LogisticRegression
    # Platt's scaling, for a model whose scores are not probabilities.
    _platt: Any = None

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
        self.estimator = estimator
        self.by = by
        self.max_groups = max_groups
        self.cv = cv
        self.shuffle = shuffle
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the classifier to the rows `X` and labels `y`, and calibrate it.

        `sample_weight` weighs the rows in both steps. Of the `params`, `groups` goes to the
        splitter and the rest to the classifier's `fit`, unless metadata routing says otherwise.
        """
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        if self._scoring_method(self._model()) == "predict" and not self._is_prefit():
            raise ValueError(
                "The estimator has no `predict_proba` or `decision_function` to calibrate."
            )
        scores, weights = self._fit_model(X, y, sample_weight, params)
        class_indices = self._class_indices(y)
        random = check_random_state(self.random_state)
        rows = self._training_rows(scores, class_indices, weights, random)
        method = self._scoring_method(self.estimator_)
        self._platt = None
        is_outside_unit_interval = method == "predict" and abs(scores - 0.5).max() > 0.5
        if method == "decision_function" or is_outside_unit_interval:
            platt = make_pipeline(StandardScaler(), LogisticRegression())
            self._platt = platt.fit(scores[rows], class_indices[rows])
        spec = _spec(
            problems.recalibration, tuple(self._group_columns(X)), max_groups=self.max_groups
        )
        tables = self._tables(X, y, scores)
        self.learners_ = [self._train_learner(spec, columns, rows, random) for columns in tables]
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Go on calibrating from the rows `X` and labels `y`, in order.

        The classifier stays as it is. The first call is `fit`, and must show all the `classes`.
        """
        if not hasattr(self, "learners_"):
            self.fit(X, y)
        else:
            tables = self._tables(X, column_or_1d(y))
            for learner, columns in zip(self.learners_, tables, strict=True):
                self._update_learner(learner, columns)
        if classes is not None and set(classes) != set(self.classes_):
            raise ValueError(f"`classes` differs from those of the classifier, {self.classes_}.")
        return self

    @staticmethod
    def _scoring_method(model: Any) -> str:
        """Return the name of the model's method whose output is calibrated."""
        for name in ("predict_proba", "decision_function"):
            if hasattr(model, name):
                return name
        return "predict"

    def _class_indices(self, labels: Any) -> np.ndarray:
        """Return the position of each label in `classes_`."""
        index_of = {label: k for k, label in enumerate(self.classes_.tolist())}
        try:
            return np.array([index_of[label] for label in np.asarray(labels).tolist()], int)
        except KeyError as error:
            raise ValueError(f"The classifier does not know the label {error}.") from None

    def _scores(self, model: Any, X: Any) -> np.ndarray:
        method = self._scoring_method(model)
        classes = getattr(model, "classes_", self.classes_)
        scores = np.asarray(getattr(model, method)(X), float)
        scores = scores.reshape(len(scores), -1)
        if len(classes) == len(self.classes_):
            return scores
        if method != "predict_proba":
            raise ValueError(
                "A split of `cv` leaves a class out of its training rows. Stratify it."
            )
        return self._for_all_classes(scores, self._class_indices(classes))

    def _for_all_classes(self, probabilities: np.ndarray, class_indices: np.ndarray) -> np.ndarray:
        """Widen the probabilities of some classes to all of `classes_`, with 0 for the others."""
        widened = np.zeros((len(probabilities), len(self.classes_)))
        widened[:, class_indices] = probabilities
        return widened

    def _tables(
        self, X: Any, y: np.ndarray | None, scores: np.ndarray | None = None
    ) -> list[Columns]:
        """Return each learner's columns: its class's probability, the groups, and any outcome.

        With two classes there is one learner, for the second class.
        """
        probabilities = self._scores(self.estimator_, X) if scores is None else scores
        if self._platt is not None:
            probabilities = self._for_all_classes(
                self._platt.predict_proba(probabilities), self._platt.classes_
            )
        count = len(self.classes_)
        groups = self._group_columns(X)
        if probabilities.shape[1] != count and (probabilities.shape[1], count) != (1, 2):
            raise ValueError(
                f"The model gives {probabilities.shape[1]} probabilities for {count} classes."
            )
        learnt = [1] if count == 2 else range(count)
        # Columns are counted from the end, since a binary model may give only the last one.
        tables = [{"model": probabilities[:, k - count].clip(0, 1), **groups} for k in learnt]
        if y is not None:
            check_consistent_length(probabilities, y)
            class_indices = self._class_indices(y)
            for k, table in zip(learnt, tables, strict=True):
                table["y"] = class_indices == k
        return tables

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the calibrated probability of each class, for each row of `X`."""
        check_is_fitted(self)
        tables = zip(self.learners_, self._tables(X, None), strict=True)
        probabilities = np.column_stack(
            [learner.predict(columns)["p"] for learner, columns in tables]
        )
        if len(self.classes_) == 2:
            return np.c_[1 - probabilities, probabilities]
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest class for each row of `X`."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class IntervalRegressor(RegressorMixin, _Wrapper):
    """A regressor with intervals that cover in every group, by `problems.intervals`.

    Parameters
    ----------
    estimator
        A regressor, by default a linear one. Wrap one that is already fitted in `FrozenEstimator`,
        or pass `cv="prefit"`. Then any object with `predict` will do.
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
        self.estimator = estimator
        self.coverage = coverage
        self.by = by
        self.max_groups = max_groups
        self.cv = cv
        self.shuffle = shuffle
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the regressor to the rows `X` and outcomes `y`, and learn the size of its errors.

        `sample_weight` and the `params` are as for `Recalibrator.fit`.
        """
        y = self._outcomes(y)
        scores, weights = self._fit_model(X, y, sample_weight, params)
        columns = self._table(X, y, scores[:, 0])
        arguments = {"coverage": self.coverage, "max_groups": self.max_groups}
        spec = _spec(problems.intervals, tuple(self._group_columns(X)), **arguments)
        random = check_random_state(self.random_state)
        count = SHUFFLES if self.shuffle else 1
        learners = []
        for _ in range(count):
            rows = self._training_rows(scores, y, weights, random)
            learners.append(self._train_learner(spec, columns, rows, random))
        self.learners_ = learners
        return self

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Go on learning from the rows `X` and outcomes `y`, in order.

        The regressor stays as it is. The first call is `fit`.
        """
        if not hasattr(self, "learners_"):
            return self.fit(X, y)
        columns = self._table(X, self._outcomes(y))
        for learner in self.learners_:
            self._update_learner(learner, columns)
        return self

    @staticmethod
    def _outcomes(y: Any) -> np.ndarray:
        return check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=float, input_name="y")

    def _scores(self, model: Any, X: Any) -> np.ndarray:
        return column_or_1d(model.predict(X))[:, None]

    def _table(self, X: Any, y: np.ndarray, predictions: np.ndarray | None = None) -> Columns:
        """Return the learners' columns: the regressor's predictions, the outcome and the groups."""
        if predictions is None:
            predictions = self.predict(X)
        check_consistent_length(predictions, y)
        return {"model": predictions, "y": y, **self._group_columns(X)}

    def predict(self, X: Any) -> np.ndarray:
        """Return the wrapped regressor's prediction for each row of `X`."""
        check_is_fitted(self)
        return self._scores(self.estimator_, X)[:, 0]

    def predict_interval(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the predictions for `X`, and their intervals in MAPIE's shape, (rows, 2, 1)."""
        predictions = self.predict(X)
        columns = {"model": predictions, **self._group_columns(X)}
        ends = [learner.predict(columns)[["lower", "upper"]] for learner in self.learners_]
        return predictions, np.mean(ends, axis=0)[:, :, None]
