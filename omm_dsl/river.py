"""A spec as a river estimator. Only this module needs river."""

from __future__ import annotations

from typing import Any

from omm_dsl.api.spec import Spec
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.engine.backends.chain import Choice
from omm_dsl.engine.moves import Moves, as_row
from omm_dsl.errors import OmmError

try:
    from river import base
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("omm_dsl.river needs river. Run `pip install river`.") from error

__all__ = ["Classifier", "Regressor"]

Features = dict[Any, Any]


class _Estimator:
    """Each prediction plays a round, and each lesson settles the oldest round with its features."""

    def __init__(
        self,
        spec: Spec,
        output: str | None = None,
        *,
        seed: int = 0,
        rule: str = "anytime",
        backend: Choice = "auto",
        horizon: int | None = None,
        delta: float = 0.05,
        batch: int = 1,
    ) -> None:
        # river clones and prints an estimator by reading its arguments back from attributes.
        self.spec, self.output, self.seed, self.rule = spec, output, seed, rule
        self.backend, self.horizon, self.delta, self.batch = backend, horizon, delta, batch
        self.learner = spec.learner(
            seed=seed, rule=rule, backend=backend, horizon=horizon, delta=delta, batch=batch
        )
        outputs, revealed = Moves(spec.compiled.form).names, spec.compiled.schema.revealed
        if len(revealed) != 1:
            raise OmmError(
                f"river gives one target, and this spec reads {len(revealed)} outcome columns.\n"
                "Use `spec.learner()` instead."
            )
        if output not in (None, *outputs):
            raise OmmError(f"'{output}' is no action or `emit`. Use one of {', '.join(outputs)}.")
        self._column, self._target = output or outputs[0], revealed[0].column_name

    def _act(self, x: Features) -> Any:
        return self.learner.act(x).action[self._column]

    def learn_one(self, x: Features, y: Any) -> None:
        """Settle the prediction made for `x`. If there is none, play that round first."""
        compiled = self.spec.compiled
        context = as_row(compiled.schema.context(x, "learn_one"), Reads.CONTEXT, compiled.form)
        outcome = {self._target: y}
        # A bad target must be refused before a round is played for it.
        compiled.schema.decode(compiled.schema.revealed, outcome, "learn_one")
        play = next(
            (play for play in self.learner.pending if context.items() <= play.context.items()), None
        )
        self.learner.update(play or self.learner.act(x), outcome)


class Regressor(_Estimator, base.Regressor):
    """Predicts the action or `emit` column `output`, by default the first action."""

    def predict_one(self, x: Features) -> Any:
        return self._act(x)


class Classifier(_Estimator, base.Classifier):
    """For a yes-or-no target, where the column `output` is the probability of yes."""

    def predict_proba_one(self, x: Features, **_: Any) -> dict[Any, float]:
        chance = float(self._act(x))
        return {False: 1 - chance, True: chance}

    def learn_one(self, x: Features, y: Any) -> None:
        super().learn_one(x, int(y) if isinstance(y, bool) else y)
