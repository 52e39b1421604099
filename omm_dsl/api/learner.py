"""The live learner: one round at a time, for as long as you like."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.passes import Compiled, compile_program
from omm_dsl.engine.backends.chain import Choice
from omm_dsl.engine.moves import Moves, as_row
from omm_dsl.errors import OmmError, StateError
from omm_dsl.language.parser import parse
from omm_dsl.online.certificate import Certificate
from omm_dsl.online.options import Settings
from omm_dsl.online.session import Issued, Session
from omm_dsl.online.state import snapshot
from omm_dsl.online.state.container import Arrays, PathLike, intact, locked, read_state, write_state

Row = Mapping[str, Any]


class HasCompiled(Protocol):
    _compiled: Compiled


@dataclass(frozen=True, eq=False)
class Play:
    """One round's `action` (with its `emit` columns), and the `strategy` that it was drawn from."""

    round: int
    action: dict[str, Any]
    _issued: Issued | None = field(repr=False)
    _moves: Moves | None = field(repr=False)
    _owner: str = field(repr=False)

    @cached_property
    def strategy(self) -> dict[Any, float]:
        """The probability of each action that could be drawn. Several variables make a tuple."""
        assert self._moves and self._issued
        return self._moves.lottery(self._issued.phi)

    @cached_property
    def context(self) -> dict[str, Any]:
        """The row that was acted on, as the learner read it."""
        assert self._moves and self._issued
        return as_row(self._issued.values, Reads.CONTEXT, self._moves.form)

    def __getstate__(self) -> dict[str, Any]:
        shown = {"strategy": self.strategy, "context": self.context}
        return {**vars(self), **shown, "_issued": None, "_moves": None}


class Learner:
    """Made by `Spec.learner` or `Learner.load`."""

    def __init__(self, compiled: Compiled, settings: Settings, backend: Choice) -> None:
        self._compiled = compiled
        self._session = Session(compiled.form, settings, backend)
        self._identity = uuid.uuid4().hex

    @property
    def rounds(self) -> int:
        """How many actions it has issued."""
        return self._session.issued

    @property
    def pending(self) -> list[Play]:
        """The plays that wait for their outcomes, oldest first."""
        return [self._play(issued) for issued in self._session.pending.values()]

    def _play(self, issued: Issued) -> Play:
        moves = self._session.moves
        return Play(issued.number, moves.columns(issued.values), issued, moves, self._identity)

    def _look(self, context: Row | None, issue: bool) -> Issued:
        place = f"round {self.rounds + 1}"
        values = self._compiled.schema.context({} if context is None else context, place)
        return self._session.look(values, place, issue)

    def act(self, context: Row | None = None) -> Play:
        """Play the next round. Pass the play to `update` once its outcome is known."""
        return self._play(self._look(context, issue=True))

    def strategy(self, context: Row | None = None) -> dict[Any, float]:
        """The lottery that `act` would draw from. Looking changes nothing."""
        return self._session.moves.lottery(self._look(context, issue=False).phi)

    def update(self, play: Play, outcome: Row) -> None:
        """Learn a play's outcome. If the row is refused, the play still waits."""
        if not isinstance(play, Play):
            raise OmmError("`update` takes the play that `act` returned, and then the outcome.")
        issued = self._session.pending.get(play.round)
        if play._owner == self._identity and issued is None and play.round <= self.rounds:
            raise OmmError(f"Round {play.round} already has its outcome. Update each play once.")
        # A copy or a loaded learner shares its past with the original, but not its future.
        if play._owner != self._identity or issued is None or not self._is_twin(play, issued):
            raise OmmError("This play is another learner's. Update the learner that made it.")
        schema, place = self._compiled.schema, f"round {play.round}"
        self._session.settle(play.round, schema.decode(schema.revealed, outcome, place), place)

    def _is_twin(self, play: Play, issued: Issued) -> bool:
        if play._issued is issued:
            return True
        own = self._play(issued)
        return (play.context, play.strategy) == (own.context, own.strategy)

    def certificate(self) -> Certificate:
        """Each coordinate's average and bound, over the rounds settled so far."""
        return self._session.certificate()

    def save(self, path: PathLike) -> None:
        """Write the whole learner, atomically. Predicates and backend objects stay behind."""
        with locked(path):
            write_state(path, *self._capture())

    @classmethod
    def load(
        cls, path: PathLike, spec: HasCompiled | None = None, *, backend: Choice | None = None
    ) -> Learner:
        """Read what `save` wrote. A `spec` must equal the saved one, and brings its predicates."""
        return cls._restore(path, *read_state(path), spec._compiled if spec else None, backend)

    def _capture(self) -> tuple[dict[str, Any], Arrays]:
        header, arrays = snapshot.capture(self._session)
        return {"spec": self._compiled.text, "identity": self._identity, **header}, arrays

    @classmethod
    def _restore(
        cls,
        path: PathLike,
        header: dict[str, Any],
        arrays: Arrays,
        compiled: Compiled | None,
        backend: Choice | None,
    ) -> Learner:
        with intact(path):
            program, settings = parse(header["spec"], str(path)), Settings(**header["settings"])
            if compiled and compiled.program != program:
                raise StateError(
                    f"{path}: this state belongs to another spec, or other params.\n"
                    "It was left untouched. Use the spec that made it, or another state file."
                )
            compiled, backend = compiled or compile_program(program), backend or header["backend"]
        learner = cls(compiled, settings, backend)
        with intact(path):
            learner._identity = str(header["identity"])
            snapshot.restore(learner._session, header, arrays)
        return learner

    def __reduce__(self) -> tuple[Any, ...]:
        return Learner._restore, (
            "a pickled learner",
            *self._capture(),
            self._compiled,
            self._session.backend,
        )

    def __repr__(self) -> str:
        settings, waiting = self._session.settings, len(self._session.pending)
        return f"<Learner: {self.rounds:,} rounds, {waiting:,} waiting, rule {settings.rule}>"
