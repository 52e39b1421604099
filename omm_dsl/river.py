"""Wraps a spec as a river estimator. Only this module needs river.

river does not say which prediction a label belongs to: a scaler may change the features between
the two calls, and an ensemble may predict twice. So a prediction plays no round, and only peeks at
what the learner would do. Each call of `learn_one` plays a whole round. The certificate counts the
rounds whose output differs from the prediction that was served.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np

from omm_dsl.api.learner import count_unserved
from omm_dsl.api.live import Play
from omm_dsl.api.spec import Spec, loads
from omm_dsl.base.options import LEARNING, WAITING
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.lowering.form import Form
from omm_dsl.engine.moves import Moves, as_row
from omm_dsl.errors import DataError, OmmError
from omm_dsl.tables.columns import Kind

try:
    from river import base
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("omm_dsl.river needs river. Run `pip install river`.") from error

__all__ = ["Classifier", "Regressor"]

Features = dict[Any, Any]
# The values of a row's context, as the spec reads them, by which predictions are looked up.
Key = tuple[Any, ...]

# The limit on contexts whose predictions await a label, and also on predictions for each context.
MOST_REMEMBERED = 1000
# The spec on which river's own checks of estimators run.
_UNIT_TEST_SPEC = """
context gallup: real optional
action p: grid(0, 1, 10)
observe target: real
outcome y: [0, 1] = clip(target, 0, 1)
estimate usual = mean(target) given gallup
require unbiased: mean(p) == mean(y)
emit guess = usual
"""


class _Served:
    """The predictions that await a label, kept to tell whether each round played what was served.

    Users' pickles hold this class and its attributes.
    """

    def __init__(self) -> None:
        self._outputs: dict[Key, deque[Any]] = {}  # For each context, oldest first.
        self._latest: tuple[Features, Key] | None = None  # The last prediction, until a label.
        self._has_begun = False  # Whether any prediction has been made.
        self._unmatched = 0  # The differing rounds that `match` has not yet reported.

    def add(self, x: Features, key: Key, output: Any) -> None:
        """Remember a prediction, unless it repeats the last one for the very same dict."""
        is_repeat = self._latest is not None and self._latest[0] is x and self._latest[1] == key
        if not is_repeat:
            self._outputs.setdefault(key, deque(maxlen=MOST_REMEMBERED)).append(output)
        if len(self._outputs) > MOST_REMEMBERED:
            oldest = next(iter(self._outputs))
            del self._outputs[oldest]
        self._latest = (x, key)
        self._has_begun = True

    def match(self, key: Key, output: Any) -> int:
        """Compare a round's output with the oldest prediction for its context, and forget that.

        Return how many more rounds are now known to differ from what was served. Rounds before the
        first prediction are reported only after it, so that pure training reports none.
        """
        outputs = self._outputs.get(key)
        self._latest = None
        was_served = outputs and outputs.popleft() == output
        if not was_served:
            self._unmatched += 1
        if not outputs:
            self._outputs.pop(key, None)
        if not self._has_begun:
            return 0
        count = self._unmatched
        self._unmatched = 0
        return count


class _Estimator:
    """The base of `Regressor` and `Classifier`. Its attribute `learner` is the live `Learner`."""

    def __init__(
        self,
        spec: Spec,
        output: str | None = None,
        *,
        seed: int = 0,
        rule: str = "anytime",
        backend: Any = "auto",
        horizon: int | None = None,
        delta: float = 0.05,
        batch: int = 1,
        expire: int | None = None,
    ) -> None:
        # river clones and prints an estimator by reading its arguments back from attributes.
        self.spec = spec
        self.output = output
        self.seed = seed
        self.rule = rule
        self.backend = backend
        self.horizon = horizon
        self.delta = delta
        self.batch = batch
        self.expire = expire
        self.learner = spec.learner(**{name: getattr(self, name) for name in (*LEARNING, *WAITING)})
        outputs = Moves(spec.compiled.form).names
        revealed = spec.compiled.schema.revealed
        if len(revealed) != 1:
            raise OmmError(
                f"river gives one target, and this spec reads {len(revealed)} outcome columns.\n"
                "Use `spec.learner()` instead."
            )
        if output not in (None, *outputs):
            raise OmmError(f"'{output}' is no action or `emit`. Use one of {', '.join(outputs)}.")
        self._column = output or self._default_output(spec.compiled.form)
        self._target = revealed[0].column
        self._served = _Served()
        # Plays that await a label. Only `__setstate__` adds any.
        self._waiting: dict[Key, deque[Play]] = {}

    def _default_output(self, form: Form) -> str:
        """Return the name of the spec's one numeric `emit`, or else of its first action."""
        numbers = {name: node for name, node in form.emits.items() if node.kind is Kind.NUMBER}
        if isinstance(self, base.Classifier):
            # An `emit` with a finite bound above 1, such as a percentage, is no probability.
            numbers = {
                name: node
                for name, node in numbers.items()
                if not 1 < form.ranges(node)[1] < math.inf
            }
        if len(numbers) > 1:
            raise OmmError(
                f"The spec emits {', '.join(numbers)}.\n"
                f"Say which to predict, as in `output={next(iter(numbers))!r}`."
            )
        return next(iter(numbers), Moves(form).names[0])

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle, also one from an earlier release, in which a prediction played a round.

        Such a round may still await its label, and gets the next one for its context.
        """
        vars(self).update({"_served": _Served(), **state, "_waiting": {}})
        if vars(self).pop("pairing", None):
            self.output = self._column
        for play in self.learner.pending:
            self._waiting.setdefault(self._key(play.context), deque()).append(play)

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        output = "guess" if issubclass(cls, base.Regressor) else "p"
        yield {"spec": loads(_UNIT_TEST_SPEC), "output": output}

    def _peek(self, x: Features) -> Any:
        """Return the output that the learner would give for `x`, and remember it as served."""
        key = self._key(self._context(x, "predict_one"))
        output = self.learner.peek(x)[self._column]
        self._served.add(x, key, output)
        return output

    def _context(self, x: Features, place: str) -> Features:
        """Return the checked context of the features `x`. `place` names the caller in errors."""
        compiled = self.spec.compiled
        return as_row(compiled.schema.context(x, place), Reads.CONTEXT, compiled.form)

    def _key(self, context: Features) -> Key:
        """Return a context's values, without estimates and others that the learner computes."""
        computed = {variable.column_name for variable in self.spec.compiled.form.derived_contexts}
        return tuple(value for name, value in context.items() if name not in computed)

    def learn_one(self, x: Features, y: Any) -> None:
        """Play a round for the features `x`, and learn that its outcome is the target `y`."""
        schema = self.spec.compiled.schema
        outcome = {self._target.name: y}
        key = self._key(self._context(x, "learn_one"))
        # A bad target must be refused before a round is played for it.
        schema.decode(schema.revealed, outcome, "learn_one")
        if self._waiting.get(key):
            self.learner.update(self._waiting[key].popleft(), outcome)
            return
        play = self.learner.act(x)
        self.learner.update(play, outcome)
        count_unserved(self.learner, self._served.match(key, play.action[self._column]))


class Regressor(_Estimator, base.Regressor):
    """A spec with one outcome column as a river regressor.

    Parameters
    ----------
    spec
        The spec, whose context columns are the features.
    output
        The action or `emit` column to predict. By default it is the one number that the spec
        emits, or its first action if it emits none.
    seed, rule, backend, horizon, delta, batch, expire
        As for `Spec.learner`.
    """

    def predict_one(self, x: Features) -> Any:
        """Return the output for the features `x`, without playing a round."""
        return self._peek(x)


class Classifier(_Estimator, base.Classifier):
    """A spec as a river classifier of two labels.

    Parameters
    ----------
    positive
        The label whose probability is the column `output`. Without it, the labels must be True
        and False.
    spec, output, seed, rule, backend, horizon, delta, batch, expire
        As for `Regressor`.
    """

    def __init__(
        self,
        spec: Spec,
        output: str | None = None,
        *,
        seed: int = 0,
        rule: str = "anytime",
        backend: Any = "auto",
        horizon: int | None = None,
        delta: float = 0.05,
        batch: int = 1,
        expire: int | None = None,
        positive: Any = None,
    ) -> None:
        super().__init__(
            spec,
            output,
            seed=seed,
            rule=rule,
            backend=backend,
            horizon=horizon,
            delta=delta,
            batch=batch,
            expire=expire,
        )
        self.positive = positive
        # The other label is known from the spec, or else from `learn_one` when it comes.
        values = self._target.values or ()
        self._negative: Any = not positive if isinstance(positive, bool) else None
        if positive is not None and self._target.kind is Kind.TEXT and values:
            if positive not in values:
                raise OmmError(f"`positive` is {positive!r}, which '{self._target.name}' never is.")
            self._negative = next((value for value in values if value != positive), None)

    def predict_proba_one(self, x: Features, **_: Any) -> dict[Any, float]:
        """Return the probability of each label that is known so far, for the features `x`."""
        chance = float(self._peek(x))
        if self.positive is None:
            return {False: 1 - chance, True: chance}
        other = {} if self._negative is None else {self._negative: 1 - chance}
        return {**other, self.positive: chance}

    def predict_one(self, x: Features, **_: Any) -> Any:
        """Return the likelier label for the features `x`, or None if it has not been seen yet."""
        chances = self.predict_proba_one(x)
        label = max(chances, key=chances.__getitem__)
        return label if chances[label] >= 0.5 else None

    def learn_one(self, x: Features, y: Any) -> None:
        """Play a round for the features `x`, and learn that its outcome is the label `y`."""
        if self.positive is None:
            if not (isinstance(y, Real | np.bool_) and 0 <= float(y) <= 1):
                raise DataError(
                    f"learn_one: '{self._target.name}' is {y!r}, which is not Boolean.\n"
                    "Say which label the output is the chance of, as in `positive='spam'`."
                )
            super().learn_one(x, int(y) if isinstance(y, bool) else y)
            return
        if y != self.positive and self._negative not in (None, y):
            raise DataError(
                f"learn_one: {y!r} is a third label, after {self.positive!r} and "
                f"{self._negative!r}."
            )
        # The spec's outcome may be the label itself, or only 0 or 1.
        values = set(self._target.values or ())
        takes_labels = self._target.kind is Kind.TEXT or not values <= {0, 1}
        super().learn_one(x, y if takes_labels else int(y == self.positive))
        if y != self.positive:
            self._negative = y
