"""A compiled spec, and everything that can be done with one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omm_dsl.api.learner import Learner
from omm_dsl.api.result import Result
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.passes import compile_program, with_params
from omm_dsl.engine.backends.chain import Choice
from omm_dsl.engine.inputs import Known
from omm_dsl.errors import DataError, Diagnostic, nearest
from omm_dsl.language import tree
from omm_dsl.language.files import read_spec
from omm_dsl.language.parser import parse
from omm_dsl.online.options import Settings, whole_number
from omm_dsl.online.state.container import PathLike
from omm_dsl.runs import running, streams
from omm_dsl.runs.running import Request
from omm_dsl.runs.simulation import Adversary

if TYPE_CHECKING:
    from omm_dsl.analysis.check import Check


def load(path: PathLike, /, **params: Any) -> Spec:
    """Compile a `.omm` file, with other values for any of its params."""
    return Spec(with_params(parse(read_spec(Path(path)), str(path)), params))


def loads(text: str, /, **params: Any) -> Spec:
    """Compile the text of a spec, with other values for any of its params."""
    return Spec(with_params(parse(text), params))


class Spec:
    """Made by `load`, `loads` or `Model.build`. Two specs are equal if their models are.

    `data` is a path, a pandas or polars frame, a dict of columns or a list of rows. `batch` is a
    number of rows, or a column whose equal neighbours form a batch. `backend` is a name, an
    object, or a list of those to try in turn.
    """

    def __init__(self, program: tree.Program) -> None:
        self._compiled = compile_program(program)

    @property
    def coordinates(self) -> int:
        """`d`, the number of coordinates."""
        return self._compiled.form.layout.size

    @property
    def warnings(self) -> list[Diagnostic]:
        """What is legal but suspect."""
        return self._compiled.warnings

    def to_omm(self) -> str:
        """Text that loads back to an equal spec. A Python predicate becomes a `bool` context."""
        return self._compiled.text

    def check(
        self,
        context: Mapping[str, Any] | None = None,
        *,
        rounds: int = 10_000,
        rule: str = "anytime",
        delta: float = 0.05,
        steps: int | None = None,
    ) -> Check:
        """Bracket the AMF and LMF values over all contexts, or those that agree with `context`.

        The guarantee is stated for `rounds`. More `steps` of search may settle what is undecided.
        """
        from omm_dsl.analysis.amf import DEFAULT_STEPS, Analysis
        from omm_dsl.analysis.check import check

        settings = Settings(rule, delta=delta, horizon=whole_number("rounds", rounds, 1))
        budget = DEFAULT_STEPS if steps is None else whole_number("steps", steps, 1)
        return check(Analysis(self._compiled.form, self._fixed(context or {}), budget), settings)

    def _fixed(self, context: Mapping[str, Any]) -> Known:
        checked, schema = self._compiled.form.checked, self._compiled.schema
        contexts = [*checked.declared(Reads.CONTEXT), checked.round]
        row = {
            next((v.column_name for v in contexts if v.name == k), k): x for k, x in context.items()
        }
        named = [variable for variable in contexts if variable.column_name in row]
        # A whole row of data may be passed as it is; otherwise a stray name is a slip.
        if len(named) < len(contexts) - 1 or not named:
            for stray in (name for name in row if name not in {v.column_name for v in named}):
                near = nearest(stray, [variable.column_name for variable in contexts])
                raise DataError(
                    f"The spec has no context '{stray}'."
                    + (f" Did you mean '{near}'?" if near else "")
                )
        return schema.decode(named, row, "the context")

    def learner(
        self,
        *,
        seed: int = 0,
        rule: str = "anytime",
        backend: Choice = "auto",
        horizon: int | None = None,
        delta: float = 0.05,
        batch: int = 1,
    ) -> Learner:
        """A live learner. With `batch`, that many actions may wait for outcomes at once."""
        return Learner(self._compiled, Settings(rule, seed, delta, horizon, batch), backend)

    def run(
        self,
        data: object,
        *,
        seed: int = 0,
        rule: str = "anytime",
        backend: Choice = "auto",
        horizon: int | None = None,
        delta: float = 0.05,
        batch: int | str | None = None,
        encoding: str = "utf-8",
        date_format: str | None = None,
    ) -> Result:
        """Play the rows in order. Last rows with blank outcomes get actions and teach nothing."""
        key, size = _batching(batch)
        table = running.open_table(
            self._compiled, data, key, encoding=encoding, date_format=date_format
        )
        return running.run(
            self._compiled, table, Request(rule, seed, delta, horizon, size, backend)
        )

    def run_by(
        self,
        data: object,
        by: str,
        *,
        executor: Executor | None = None,
        seed: int = 0,
        rule: str = "anytime",
        backend: Choice = "auto",
        delta: float = 0.05,
        batch: int | str | None = None,
    ) -> streams.Streams:
        """Run an independent learner for each value of the column `by`."""
        key, size = _batching(batch)
        table, request = (
            running.open_table(self._compiled, data, key),
            Request(rule, seed, delta, None, size, backend),
        )
        return streams.run_by(self._compiled, table, by, request, executor)

    def sweep(
        self,
        data: object,
        *,
        seeds: Sequence[int] = (0,),
        params: Mapping[str, Sequence[Any]] | None = None,
        executor: Executor | None = None,
        rule: str = "anytime",
        backend: Choice = "auto",
        delta: float = 0.05,
        batch: int | str | None = None,
    ) -> list[tuple[dict[str, Any], Result]]:
        """Run every combination of params and seeds, and pair each with its result."""
        key, size = _batching(batch)
        request = Request(rule, None, delta, None, size, backend)
        return streams.sweep(self._compiled, data, key, request, seeds, params or {}, executor)

    def simulate(
        self,
        rounds: int,
        adversary: str | Adversary = "worst",
        *,
        seed: int = 0,
        rule: str = "anytime",
        backend: Choice = "auto",
        delta: float = 0.05,
    ) -> Result:
        """Play "worst", "random", "drift", or a function from context and strategy to outcomes."""
        return running.simulate(
            self._compiled, rounds, adversary, Request(rule, seed, delta, backend=backend)
        )

    def audit(
        self,
        data: object,
        actions: Mapping[str, str] | None = None,
        *,
        delta: float = 0.05,
        encoding: str = "utf-8",
        date_format: str | None = None,
    ) -> Result:
        """Score the actions in `data`. `actions` says where they are, as in `{"p": "model"}`."""
        table = running.open_table(self._compiled, data, encoding=encoding, date_format=date_format)
        return running.audit(self._compiled, table, dict(actions or {}), delta)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self._compiled.program == other._compiled.program

    def __hash__(self) -> int:
        return hash(self.to_omm())

    def __repr__(self) -> str:
        return self.to_omm().rstrip()

    def _repr_html_(self) -> str:
        from pygments import highlight
        from pygments.formatters import HtmlFormatter

        from omm_dsl.language.highlight import OmmLexer

        return highlight(self.to_omm(), OmmLexer(), HtmlFormatter(noclasses=True))


def _batching(batch: int | str | None) -> tuple[str | None, int | None]:
    return (batch, None) if isinstance(batch, str) else (None, batch)
