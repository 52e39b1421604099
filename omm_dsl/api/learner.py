"""The live learner, which plays one round at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from omm_dsl.api.live import HasCompiled, Live, Play, Row
from omm_dsl.base.options import READING, WRITING, Options, PathLike, takes
from omm_dsl.compiler.expressions.values import VariableValues
from omm_dsl.engine.moves import Lottery, Strategy
from omm_dsl.errors import OmmError
from omm_dsl.online.ledger import Id
from omm_dsl.runs.predicting import context_of_row, predict
from omm_dsl.state.adoption import adopt
from omm_dsl.state.container import read_state
from omm_dsl.tables.output import frame_like

if TYPE_CHECKING:
    import cvxpy as cp

    from omm_dsl.present.document import Explanation


class Learner(Live):
    """A learner that acts one round at a time, and learns each outcome whenever it comes.

    `Spec.learner` and `Learner.load` make one. Threads may share it.
    """

    kind = "learner"

    def act(self, context: Row | None = None, *, id: Id | None = None) -> Play:
        """Play the next round.

        Parameters
        ----------
        context
            A value for each context column. Other keys are ignored.
        id
            A text or whole number by which `update` and `abandon` can find the play. No two
            waiting plays may share one. After a run with ids, no two plays at all may.
        """
        return self._issue(context, id)

    def strategy(self, context: Row | None = None) -> Lottery:
        """Return the lottery (mixed strategy) that `act` would draw from. It changes nothing.

        Parameters
        ----------
        context
            A value for each context column.
        """
        with self._lock:
            _, strategy = self._dry_run(context)
            return self._session.moves.lottery(strategy)

    def peek(self, context: Row | None = None) -> dict[str, Any]:
        """Return the action that `act` would give for this `context`. It changes nothing.

        It shows the round's draw, so no outcome may depend on it.
        """
        with self._lock:
            values, _ = self._dry_run(context)
            return self._session.moves.columns(values)

    def surrogate(self, context: Row | None = None) -> cp.Problem:
        """Return the next round's surrogate game, as a cvxpy problem. It changes nothing.

        It minimises the worst case of the weighted loss, with open weights that sum to 1. Its
        variables bear the actions' names, as in `problem.var_dict["p"]`. For finite actions that is
        a lottery, whose `labels` give the value for which each entry stands.

        The learner need not play the optimum. For requirements any strategy whose worst case is at
        most 0 will do, and a favourite is played while it is safe. A spec with responses has no
        such problem.

        A convex function of means is linear in this game. `problem.points` maps the title of each
        open coordinate that has such functions to a list of their present points `u`.

        Parameters
        ----------
        context
            A value for each context column.
        """
        from omm_dsl.present.cvxpy_problems import refuse_responses, surrogate_problem
        from omm_dsl.present.explain_round import named_points

        with self._lock:
            session = self._session
            refuse_responses(session.form, "surrogate problem")
            place = f"round {self.rounds + 1}"
            values = session.schema.context({} if context is None else context, place)
            record = session.watch(values, place)
            games = [(subgame.game, subgame.unit) for subgame in record.subgames]
            problem = surrogate_problem(session.form, games)
            problem.points = named_points(session, record)
            return problem

    @takes(*READING)
    def explain(
        self,
        context: Row | None = None,
        *,
        data: object = None,
        row: int | None = None,
        **options: Any,
    ) -> Explanation:
        """Explain why a row would get its action. It changes nothing, but shows the round's draw.

        With an objective it gives the predicted outcome, each requirement's charge, the runner-up,
        and whether safety overruled the favourite.

        Parameters
        ----------
        context
            A value for each context column.
        data, row
            Or else a table, and the number of one of its rows from 1. The default is its last.
        """
        from omm_dsl.present.document import Explanation
        from omm_dsl.present.explain_row import explain_row

        if (context is not None and data is not None) or (row is not None and data is None):
            raise OmmError("Give a `context`, or else `data` and perhaps a `row`.")
        with self._lock:
            session = self._session
            place = "the context"
            if data is None:
                values = session.schema.context({} if context is None else context, place)
            else:
                values, place = context_of_row(session, data, row, Options.of(**options))
            return Explanation(explain_row(session, values, place))

    def _dry_run(self, context: Row | None) -> tuple[VariableValues, Strategy]:
        """Return the next round's values (context and action) and strategy, without playing it."""
        place = f"round {self.rounds + 1}"
        values = self._session.schema.context({} if context is None else context, place)
        return values, self._session.look(values, place)

    @takes(*READING, *WRITING)
    def predict(self, data: object, **options: Any) -> Any:
        """Return a frame of frozen predictions, which need no outcomes and change nothing.

        A numeric action or `emit` gets the mean of the strategy, and any other its likeliest value.
        A group value that was never met counts as no group. The online guarantee does not cover
        these predictions.

        Parameters
        ----------
        data
            A table with the context columns, in any form that `Spec.run` takes.
        """
        with self._lock:
            columns = predict(self._session, data, Options.of(**options))
        return frame_like(data, columns) if columns else None

    def weights(self) -> dict[str, float]:
        """Return each coordinate's share of the weight in the next round, by name.

        An `==` has two: `+` for a left side that is too high, and `-` for one that is too low.
        """
        with self._lock:
            session = self._session
            weights = session.engine.weights()
            shares = enumerate((weights / weights.sum()).tolist())
            return {session.groups.title(session.form.layout, j): share for j, share in shares}

    def adopt(self, spec: HasCompiled, *, restart_totals: bool = False) -> Self:
        """Continue under a changed spec, and return this learner.

        It keeps its waiting plays, its estimates, each track whose definition is unchanged, and
        each total that is written the same. It keeps the certificate too if every coordinate means
        what it did. Otherwise the certificate starts again, and says from which round.

        Parameters
        ----------
        spec
            The new spec.
        restart_totals
            Let a total that a `where` reads start again at 0, if it cannot be carried over.
            Without this, such a spec is refused.
        """
        with self._lock:
            self._use_session(adopt(self._session, self._compiled_of(spec), restart_totals))
        return self

    @classmethod
    def load(
        cls,
        path: PathLike,
        spec: HasCompiled | None = None,
        *,
        backend: Any = None,
        rule: Any = None,
    ) -> Self:
        """Read what `save` or `omm run --state` wrote.

        Parameters
        ----------
        path
            The state file.
        spec
            It must equal the saved one, and brings back its Python functions.
        backend
            A backend to use from now on. One that is a Python object must be passed again, since
            the file cannot hold it.
        rule
            The rule with which the state was made, if that is a Python function or object.
        """
        compiled = None if spec is None else cls._compiled_of(spec)
        return cls._open(path, *read_state(path), compiled, Options.of(backend=backend, rule=rule))


def count_unserved(learner: Learner, rounds: int) -> None:
    """Note for the certificate that so many `rounds` matched no prediction that was served."""
    with learner._lock:
        learner._session.tallies.unserved += rounds
