"""A compiled spec, and everything that can be done with one."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omm_dsl import unpickle
from omm_dsl.base.options import (
    LEARNING,
    READING,
    RESUMING,
    TABLE,
    WAITING,
    WATCHING,
    WRITING,
    Options,
    PathLike,
    takes,
    whole_number,
)
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.params import with_params
from omm_dsl.compiler.passes import compile_program, compile_spec
from omm_dsl.errors import Diagnostic, OmmError
from omm_dsl.language import tree
from omm_dsl.language.parser import parse, read_spec
from omm_dsl.state.migrations import pickles

# Each method imports what it needs, so that loading a spec waits for no solver and no numba.
if TYPE_CHECKING:
    import cvxpy as cp

    from omm_dsl.analysis.check import Check
    from omm_dsl.api.learner import Learner
    from omm_dsl.api.monitor import Monitor
    from omm_dsl.api.result import Result
    from omm_dsl.api.streams import Streams
    from omm_dsl.present.document import Explanation
    from omm_dsl.runs.simulation import Adversary, Contexts

DEFAULT_ROUNDS = 10_000
Row = Mapping[str, Any]


def load(path: PathLike, /, **params: Any) -> Spec:
    """Compile the `.omm` file at `path`. Keywords give its `params` other values."""
    return Spec(with_params(parse(read_spec(Path(path)), str(path)), params))


def loads(text: str, /, **params: Any) -> Spec:
    """Compile the `text` of a spec. Keywords give its `params` other values."""
    return Spec(with_params(parse(text), params))


class Spec:
    """A compiled spec, from `load`, `loads` or `Model.build`. Two are equal if their models are."""

    def __init__(self, program: tree.Program, *, is_stored: bool = False) -> None:
        # Neither `is_stored`, which is for unpickling, nor `compiled` is public.
        self.compiled = compile_program(program) if is_stored else compile_spec(program)

    @property
    def coordinates(self) -> int:
        """`d`, the number of coordinates."""
        return self.compiled.form.layout.size

    @property
    def magnitude(self) -> float:
        """`C`: a bound on the absolute value of every coordinate's loss in a round."""
        return self.compiled.form.magnitude

    @property
    def action_names(self) -> list[str]:
        """The column of each action, in the order of their declarations."""
        return [variable.column_name for variable in self.compiled.form.declared(Reads.ACTION)]

    @property
    def warnings(self) -> list[Diagnostic]:
        """The compiler's warnings, about what is legal in the spec but probably not meant."""
        return self.compiled.warnings

    def to_omm(self) -> str:
        """Return text that loads back to an equal spec.

        A Python predicate becomes a `bool` context.
        """
        return self.compiled.text

    @takes("rule", "delta", "progress")
    def check(
        self,
        context: Mapping[str, Any] | None = None,
        *,
        rounds: int = DEFAULT_ROUNDS,
        steps: int | None = None,
        **options: Any,
    ) -> Check:
        """Prove, without data, whether the spec can be met, and bracket its AMF and LMF values.

        Parameters
        ----------
        context
            Consider only the contexts that agree with these values.
        rounds
            The number of rounds for which the guarantee is stated.
        steps
            The budget of the search. More may settle what is undecided.
        """
        from omm_dsl.analysis.check import analyse, check
        from omm_dsl.analysis.question import DEFAULT_STEPS
        from omm_dsl.engine.rules.choice import make_unchecked_rule

        form = self.compiled.form
        rounds = whole_number("rounds", rounds, 1)
        rule = make_unchecked_rule(form, Options.of(horizon=rounds, **options))
        budget = DEFAULT_STEPS if steps is None else whole_number("steps", steps, 1)
        fixed_context = self.compiled.schema.partial_context(context or {})
        return check(analyse(form, fixed_context, budget, rule.options.progress), rule, rounds)

    def amf_problem(
        self,
        outcome: Row | Sequence[tuple[float, Row]],
        context: Row | None = None,
    ) -> cp.Problem:
        """Return the learner's best response to an announced outcome, as a cvxpy problem.

        It minimises the largest coordinate's loss. A coordinate that the context closes counts as
        0. The AMF value is the largest optimal value, over all that the adversary may announce. The
        variables are those of `Learner.surrogate`. A spec with responses has no such problem.

        Parameters
        ----------
        outcome
            A value for each outcome, or a lottery as a list of (probability, outcome) pairs. An
            outcome in which the losses are affine may be given as its mean. The `outcome` of a
            `Witness` will do too, if you add the outcomes of any other subgames.
        context
            A value for each context column, estimate, `previous` and `total` that a loss or a
            `where` reads. `t` is 1 unless it is given.
        """
        from omm_dsl.analysis.in_context import OneRound
        from omm_dsl.present.cvxpy_problems import amf_problem, refuse_responses

        refuse_responses(self.compiled.form, "AMF problem")
        return amf_problem(OneRound(self.compiled, context), outcome)

    def losses(self, context: Row | None = None, outcome: Row | Sequence[Row] | None = None) -> Any:
        """Return every coordinate's loss, as a pandas frame with a row per action and outcome.

        The actions must be finite, and those that a `where` forbids are left out. The index has a
        level for each action, and then one for each outcome. The columns are named as in
        `Learner.weights`. A closed coordinate has the loss 0. Of the groups of an `each`, only
        the one that the context is in has columns.

        Parameters
        ----------
        context
            As for `amf_problem`.
        outcome
            One outcome, or a list of them. By default they are the extreme ones, among which every
            weighted sum of the losses has its worst case.
        """
        from omm_dsl.analysis.in_context import OneRound

        return OneRound(self.compiled, context).loss_frame(outcome)

    @takes("seed", "rule", "backend", "delta", *READING)
    def explain(
        self,
        data: object = None,
        *,
        round: int | None = None,
        adversary: str | Adversary | None = None,
        rounds: int | None = None,
        **options: Any,
    ) -> Explanation:
        """Explain the game that the spec stands for and how it is solved, or one round of it.

        Parameters
        ----------
        data, round
            Play the rows of this table up to this round, and show that one.
        adversary
            With a `round` and no `data`, the opponent in a simulation. The default is "worst".
        rounds
            The number of rounds for which the guarantee is stated: by default 10,000, or the rows
            of `data`. For a simulation it is the length, by default 2,000.
        """
        from omm_dsl.present.document import Explanation
        from omm_dsl.present.explain_round import round_of_simulation, round_of_table
        from omm_dsl.present.explain_spec import overview

        if data is not None and adversary is not None:
            raise OmmError("Give `data` or an `adversary`, not both.")
        if round is None and (data is not None or adversary is not None):
            raise OmmError("Say which `round` to show, as in `explain(rows, round=50)`.")
        if round is not None:
            chosen = Options.of(horizon=rounds, **options)
            wanted = whole_number("round", round, 1)
            if data is not None:
                return Explanation(round_of_table(self.compiled, data, chosen, wanted))
            opponent = adversary or "worst"
            return Explanation(round_of_simulation(self.compiled, opponent, chosen, wanted))
        rounds = DEFAULT_ROUNDS if rounds is None else whole_number("rounds", rounds, 1)
        return Explanation(overview(self.compiled, Options.of(horizon=rounds, **options), rounds))

    @takes(*LEARNING, *WAITING)
    def learner(self, **options: Any) -> Learner:
        """Return a new live learner, which plays one round at a time."""
        from omm_dsl.api.learner import Learner
        from omm_dsl.online.session import Session

        chosen = Options.of(**options)
        if chosen.batch_column:
            raise OmmError(f"A learner's `batch` is a whole number, not {chosen.batch!r}.")
        return Learner(Session(self.compiled, chosen))

    @takes(*LEARNING, *WAITING, *TABLE, *READING, *RESUMING, *WRITING, *WATCHING)
    def run(self, data: object, **options: Any) -> Result:
        """Play the rows of a table in order. Last rows with blank outcomes get actions, and wait.

        Parameters
        ----------
        data
            A path, a pandas or polars frame, a dict of columns or a list of rows.
        """
        from omm_dsl.api.result import result_of
        from omm_dsl.runs.running import run

        return result_of(run(self.compiled, data, Options.of(**options)), data)

    @takes(*LEARNING, *WAITING, *TABLE, *READING, *WRITING)
    def run_by(
        self, data: object, by: str, *, executor: Executor | None = None, **options: Any
    ) -> Streams:
        """Run an independent learner for each value of a column.

        Parameters
        ----------
        data
            A table, as for `run`. It is held in memory.
        by
            The column.
        executor
            A `concurrent.futures` executor over which to spread the learners.
        """
        from omm_dsl.api.certificate import Certificate
        from omm_dsl.api.streams import Streams
        from omm_dsl.runs.streams import run_by

        chosen = Options.of(**options)
        by_stream, seconds, actions = run_by(self.compiled, data, by, executor, chosen)
        certificates = {name: Certificate(facts) for name, facts in by_stream.items()}
        return Streams(certificates, seconds, actions, data)

    @takes("rule", "backend", "horizon", "delta", *WAITING, *TABLE, *READING, "trace")
    def sweep(
        self,
        data: object,
        *,
        seeds: Sequence[int] = (0,),
        params: Mapping[str, Sequence[Any]] | None = None,
        executor: Executor | None = None,
        **options: Any,
    ) -> list[tuple[dict[str, Any], Result]]:
        """Run every combination of params and seeds, and pair each with its result.

        Parameters
        ----------
        data
            A table, as for `run`.
        seeds
            The seeds to try.
        params
            For some of the spec's params, the values to try.
        executor
            A `concurrent.futures` executor over which to spread the runs.
        """
        from omm_dsl.runs.streams import map_tasks

        params = params or {}
        combinations = itertools.product(*params.values())
        grid = [dict(zip(params, values, strict=True)) for values in combinations]
        points = list(itertools.product(grid, seeds))
        tasks = [
            (with_params(self.compiled.program, chosen), data, options | {"seed": seed})
            for chosen, seed in points
        ]
        results = zip(points, map_tasks(executor, _run_program, tasks), strict=True)
        return [({**chosen, "seed": seed}, result) for (chosen, seed), result in results]

    @takes(*LEARNING, *WRITING, *WATCHING)
    def simulate(
        self,
        rounds: int,
        adversary: str | Adversary = "worst",
        *,
        contexts: Contexts | None = None,
        **options: Any,
    ) -> Result:
        """Play against an adversary.

        Parameters
        ----------
        rounds
            How many to play.
        adversary
            "worst", "random", "drift", or a function from the context and the strategy to outcomes.
        contexts
            A function from the round's number, from 1, to its row of contexts. By default they are
            made up, so that every group occurs.
        """
        from omm_dsl.api.result import result_of
        from omm_dsl.runs.simulation import simulate

        return result_of(
            simulate(self.compiled, rounds, adversary, Options.of(**options), contexts)
        )

    @takes("delta", *WAITING, *TABLE, *READING, "state", "new_rows", "id", "report")
    def audit(
        self, data: object, actions: Mapping[str, str] | None = None, **options: Any
    ) -> Result:
        """Score the actions that are already in a table.

        Parameters
        ----------
        data
            A table, as for `run`.
        actions
            The column of each action, if the spec names another, as in `{"p": "model"}`.
        """
        from omm_dsl.api.result import result_of
        from omm_dsl.runs.running import audit

        return result_of(audit(self.compiled, data, dict(actions or {}), Options.of(**options)))

    @takes("delta", "expire")
    def monitor(self, actions: Mapping[str, str] | None = None, **options: Any) -> Monitor:
        """Return a new monitor, which audits somebody else's actions as they come.

        Parameters
        ----------
        actions
            The column of each action, if the spec names another, as in `{"p": "model"}`.
        """
        from omm_dsl.api.monitor import Monitor
        from omm_dsl.online.auditor import audit_session

        return Monitor(audit_session(self.compiled, Options.of(**options), actions or {}))

    def __reduce__(self) -> tuple[Any, ...]:
        program = self.compiled.program
        objects = {"predicates": dict(program.predicates), "functions": dict(program.functions)}
        return unpickle, ("spec", self.to_omm(), objects)

    @classmethod
    def _from_pickle(cls, text: str, **objects: Any) -> Spec:
        return cls(replace(parse(text, is_printed=True), **objects), is_stored=True)

    __setstate__ = pickles.fill_spec

    def __deepcopy__(self, _: object) -> Spec:
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self.compiled.program == other.compiled.program

    def __hash__(self) -> int:
        return hash(self.compiled.program)

    def __repr__(self) -> str:
        return self.to_omm().rstrip()

    def _repr_html_(self) -> str:
        from pygments import highlight
        from pygments.formatters import HtmlFormatter

        from omm_dsl.language.highlight import OmmLexer

        return highlight(self.to_omm(), OmmLexer(), HtmlFormatter(noclasses=True))


def _run_program(task: tuple[tree.Program, object, dict[str, Any]]) -> Result:
    program, data, options = task
    return Spec(program).run(data, **options)
