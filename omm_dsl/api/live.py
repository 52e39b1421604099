"""What `Learner` and `Monitor` share: issuing plays, taking their outcomes, and saving.

A play *waits* from when it is issued until it gets its outcome or is abandoned. It is *unobserved*
if, under `seen when`, its action reveals no outcome. Such a play is settled at once.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Protocol, Self
from uuid import UUID

import numpy as np

from omm_dsl import unpickle
from omm_dsl.api.certificate import Certificate
from omm_dsl.base.options import Options, PathLike
from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.compiler.passes import Compiled
from omm_dsl.engine.moves import Lottery, Moves, Strategy, as_row
from omm_dsl.engine.round_program import RoundProgram
from omm_dsl.engine.rounds import Vocabulary
from omm_dsl.errors import OmmError
from omm_dsl.kernel.arrays import SETTLED
from omm_dsl.online.certify import certify
from omm_dsl.online.feeder import Feeder
from omm_dsl.online.ledger import ROUNDED_ID, Id, id_key, is_rounded_id
from omm_dsl.online.log import FullIdLog, IdLog
from omm_dsl.online.session import Session
from omm_dsl.state.container import Arrays, Header, locked, read_state, to_bytes
from omm_dsl.state.migrations import pickles
from omm_dsl.state.opening import contents, open_session, save

Row = Mapping[str, Any]


class HasCompiled(Protocol):
    """The type of a `Spec`, which cannot be imported here without a cycle."""

    compiled: Compiled


@dataclass(frozen=True, eq=False)
class Issuer:
    """Says which learner issued a play, and under which spec.

    identity: names the learner. Its copies, and states loaded from it, have the same.
    token: an object that belongs to one `Live` alone, and to none of its copies.
    round_program: the layout of a round under that spec, with which a play decodes its context.
    """

    identity: str
    token: object
    round_program: RoundProgram


@dataclass(frozen=True, eq=False, init=False)
class Play:
    """One round's move. Pass it to `update` once its outcome is known.

    Attributes
    ----------
    round
        Its number, from 1.
    action
        Each action and `emit`, by column name.
    id
        The id that it was given, or None.
    """

    round: int
    action: dict[str, Any]
    # What `context` and `strategy` are made from, when they are first asked for.
    _cells: bytes = field(repr=False)
    _vocabulary: Vocabulary = field(repr=False)
    _support: Strategy = field(repr=False)
    _issuer: Issuer | None = field(default=None, repr=False)
    # Whether its action reveals no outcome, so that it was settled when it was issued.
    _is_unobserved: bool = field(default=False, repr=False)
    id: Id | None = None

    def __init__(self, fields: dict[str, Any]) -> None:
        # Every live round makes a play, and this is much faster than a frozen dataclass's __init__.
        object.__setattr__(self, "__dict__", fields)

    @cached_property
    def strategy(self) -> Lottery:
        """The probability of each action that could be drawn. Several variables make a tuple."""
        assert self._issuer
        return self._issuer.round_program.form.cached(Moves).lottery(self._support)

    @cached_property
    def context(self) -> dict[str, Any]:
        """The row that was acted on, as the learner read it."""
        assert self._issuer
        round_program = self._issuer.round_program
        values = round_program.context_in(self._cells, self._vocabulary)
        return as_row(values, Reads.CONTEXT, round_program.form)

    @cached_property
    def _owner(self) -> str:
        """The identity of its learner, which a pickled play keeps."""
        assert self._issuer
        return self._issuer.identity

    def __getstate__(self) -> dict[str, Any]:
        names = ("round", "action", "id", "strategy", "context", "_owner", "_is_unobserved")
        return {name: getattr(self, name) for name in names}


class Live:
    """The base of `Learner` and `Monitor`: a `Session`, and a lock so that threads may share it."""

    kind: str

    def __init__(self, session: Session) -> None:
        self._lock = threading.RLock()
        self._token = object()
        self._use_session(session)

    def _use_session(self, session: Session) -> None:
        self._session = session
        self._issuer = Issuer(session.lineage.identity, self._token, session.round_program)
        session.machine.prepare()

    @property
    def rounds(self) -> int:
        """How many rounds have been played."""
        return self._session.issued

    @property
    def seed(self) -> int:
        """The seed of the draws."""
        return self._session.options.seed

    @property
    def pending(self) -> list[Play]:
        """The plays that wait for their outcomes, oldest first."""
        with self._lock:
            return [self._waiting_play(row) for row in self._session.ledger.waiting().tolist()]

    def _waiting_play(self, row: int) -> Play:
        ledger = self._session.ledger
        return self._make_play(
            row, ledger.numbers.item(row), ledger.strategies[row], ledger.ids[row]
        )

    def _make_play(self, row: int, number: int, strategy: Strategy, name: Id | None) -> Play:
        """Return the `Play` for the round `number`, which is in a `row` of the ledger."""
        session = self._session
        table = session.table
        row_start = row * table.width
        context_cells = session.round_program.context_cells
        cells = table.flat[row_start + context_cells.start : row_start + context_cells.stop]
        return Play(
            {
                "round": number,
                "action": session.action_of(row),
                "id": name,
                "_cells": cells.tobytes(),
                "_vocabulary": table.vocabulary,
                "_support": strategy,
                "_issuer": self._issuer,
            }
        )

    def _issue(self, data: Row | None, name: Id | None) -> Play:
        with self._lock:
            session = self._session
            if name is not None:
                name = self._checked_new_id(name)
            row, strategy = session.act({} if data is None else data, name)
            play = self._make_play(row, session.issued, strategy, name)
            if session.round_program.may_see_nothing and session.ledger.status.item(row) == SETTLED:
                vars(play)["_is_unobserved"] = True
            return play

    def _checked_new_id(self, given: object) -> Id:
        session = self._session
        name = _checked_id(given)
        if id_key(name) in session.ledger.by_id:
            raise OmmError(f"A play with the id {name!r} is waiting already. Use another id.")
        if isinstance(session.log, FullIdLog) and session.log.has(name):
            raise OmmError(
                f"The id {name!r} was played before, and what was issued for it cannot change.\n"
                "Give each play an id that no other had."
            )
        return name

    def update(self, play: Play | Id, outcome: Row) -> None:
        """Learn a play's outcome.

        If the play was abandoned, the outcome is only counted as ignored. If its action reveals no
        outcome, under `seen when`, the play is settled already and this does nothing. Only the last
        1,024 plays of each kind are remembered. Past that, an unknown id counts as ignored too.

        Parameters
        ----------
        play
            A play that waits, or its id.
        outcome
            A value for each outcome column. If it is refused, the play still waits.
        """
        with self._lock:
            row = self._waiting_row(play, "update")
            if row is not None:
                self._session.update(row, outcome)
            elif not self._is_unobserved(play):
                self._session.ledger.abandoned.ignored += 1

    def abandon(self, play: Play | Id) -> None:
        """Give up on the outcome of a `play`, or of the one with that id.

        The guarantee holds as long as this choice does not depend on the action that was drawn.
        """
        with self._lock:
            if (row := self._waiting_row(play, "abandon")) is not None:
                self._session.abandon(row)

    def _waiting_row(self, play: Play | Id, method: str) -> int | None:
        """Return the ledger row in which a play waits, or None if it was abandoned or unobserved.

        Any other play is an error. `method` is the caller's name, for the message.
        """
        if isinstance(play, Play):
            return self._row_of_play(play)
        if not isinstance(play, str | Real | UUID):
            raise OmmError(f"`{method}` takes the play that `act` returned, or its id, first.")
        name = _checked_id(play)
        row = self._session.ledger.find_id(name)
        if row is None and not self._may_have_closed_without_outcome(name):
            raise OmmError(f"No play with the id {play!r} waits for its outcome.")
        return row

    def _row_of_play(self, play: Play) -> int | None:
        session = self._session
        row = session.ledger.find(play.round)
        # The usual case: this very object issued the play, and it still waits.
        if row is not None and play._issuer and play._issuer.token is self._token:
            return row
        is_from_this_or_a_copy = play._owner == session.lineage.identity
        if is_from_this_or_a_copy and row is None and play.round <= session.issued:
            if self._is_unobserved(play) or session.ledger.abandoned.may_have_round(play.round):
                return None
            raise OmmError(f"Round {play.round} already has its outcome. Update each play once.")
        if not is_from_this_or_a_copy or row is None or not self._waits_here(play, row):
            raise OmmError("This play is another learner's. Update the learner that made it.")
        return row

    def _may_have_closed_without_outcome(self, name: Id) -> bool:
        """Whether an id that does not wait may be that of an abandoned or unobserved play.

        The ledger remembers only the latest such plays, so an unknown id cannot always be refused.
        """
        session = self._session
        ledger = session.ledger
        log = session.log
        # A whole log knows every id, unless `--new-rows` has left rounds out of it.
        if isinstance(log, FullIdLog) and not log.excused and not log.has(name):
            return False
        if self._is_unobserved(name):
            return True
        return ledger.abandoned.may_have_id(name) or ledger.unseen.may_have_id(name)

    def _is_unobserved(self, play: Play | Id) -> bool:
        """Whether a play's action is known to have revealed no outcome."""
        session = self._session
        if isinstance(play, Play):
            return play._is_unobserved or play.round in session.ledger.unseen.ids
        name = _checked_id(play)
        log = session.log
        if session.ledger.unseen.has_id(name):
            return True
        return isinstance(log, IdLog) and log.saw_nothing(name)

    def _waits_here(self, play: Play, row: int) -> bool:
        """Whether `play` is the one that waits here.

        A copy of this learner may have issued another in the same round.
        """
        waiting = self._waiting_play(row)
        # An adopted spec may read other columns, which are blank in older plays.
        for variable in self._session.schema.before_action:
            value = waiting.context.get(variable.column_name)
            if value is not None and play.context.get(variable.column_name, value) != value:
                return False
        return play.strategy == waiting.strategy

    def certificate(self) -> Certificate:
        """Return each coordinate's average and bound, over the rounds that have their outcomes.

        A requirement that reads no outcome counts every play.
        """
        with self._lock:
            return Certificate(certify(self._session))

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the whole state to a file, atomically. Python functions are not saved.

        Parameters
        ----------
        path
            The state file.
        overwrite
            Replace the file even if another copy of this learner, such as a run, has saved
            changes there that this copy lacks. Without this, that is a `StateError`.
        """
        with self._lock, locked(path):
            save(path, self._session, overwrite)

    @staticmethod
    def _compiled_of(spec: HasCompiled) -> Compiled:
        if not hasattr(spec, "compiled"):
            raise OmmError(f"This needs a `Spec`, as from `omm.load`, not a {type(spec).__name__}.")
        return spec.compiled

    @classmethod
    def _open(
        cls,
        path: PathLike,
        header: Header,
        arrays: Arrays,
        compiled: Compiled | None,
        options: Options,
    ) -> Self:
        session = open_session(path, header, arrays, compiled, options, cls.kind).session
        # A run saves the outcomes that a delay or a batch still hides without learning them, in
        # case its table goes on. Live play will not continue that table, so learn them now.
        Feeder(session).reveal_held()
        return cls(session)

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            session = self._session
            state = to_bytes(*contents(f"a pickled {self.kind}", session))
        objects = {"rule": session.options.rule, "backend": session.options.backend}
        objects |= session.compiled.program.python_objects()
        return unpickle, (self.kind, state, objects)

    @classmethod
    def _from_pickle(cls, state: bytes, rule: Any, backend: Any, **objects: Any) -> Self:
        place = f"a pickled {cls.kind}"
        options = Options.of(rule=rule, backend=backend)
        header, arrays = read_state(place, state)
        return cls(open_session(place, header, arrays, None, options, cls.kind, objects).session)

    __setstate__ = pickles.fill_from_format_2

    def __repr__(self) -> str:
        waiting = len(self._session.ledger.waiting())
        rule = self._session.rule.name
        return f"<{type(self).__name__}: {self.rounds:,} rounds, {waiting:,} waiting, rule {rule}>"


def _checked_id(name: object) -> Id:
    """Return an id as an `int` or a `str`, or refuse it."""
    if is_rounded_id(name):
        raise OmmError(f"The id {name} {ROUNDED_ID}")
    if isinstance(name, Integral) and not isinstance(name, bool):
        return int(name)
    if isinstance(name, float | np.floating) and name.is_integer():
        return int(name)
    if isinstance(name, str | UUID) and str(name).strip():
        return str(name)
    raise OmmError(f"An id is some text or a whole number, not {name!r}.")
