"""The monitor, which audits somebody else's actions as they come."""

from __future__ import annotations

from typing import Any, Self

from omm_dsl.api.live import HasCompiled, Live, Play, Row
from omm_dsl.base.options import READING, TABLE, Options, PathLike, takes
from omm_dsl.online.ledger import Id
from omm_dsl.runs.running import extend_audit
from omm_dsl.state.container import read_state
from omm_dsl.state.opening import copy_of


class Monitor(Live):
    """A continuing audit, which raises an alarm once the actions have broken the spec.

    `Spec.monitor` and `Monitor.load` make one. Threads may share it.
    """

    kind = "monitor"

    @property
    def alarm(self) -> int | None:
        """The round whose outcome first showed the spec to be broken, or None."""
        return int(self._session.totals["alarm"]) or None

    def record(self, row: Row, *, id: Id | None = None) -> Play:
        """Record one action, and return the play to pass to `update` with its outcome.

        Parameters
        ----------
        row
            A value for each context column and each action.
        id
            A text or whole number by which `update` and `abandon` can find the play.
        """
        return self._issue(row, id)

    @takes("batch", *TABLE, *READING)
    def watch(self, data: object, **options: Any) -> None:
        """Record a table of actions with their outcomes. If any row is refused, none is recorded.

        Parameters
        ----------
        data
            The next rows, in any form that `Spec.run` takes.
        """
        with self._lock:
            # Some faults show only when their rows are reached, so work on a copy until the end.
            session = copy_of(self._session)
            extend_audit(session, data, Options.of(**options))
            self._use_session(session)

    @classmethod
    def load(cls, path: PathLike, spec: HasCompiled | None = None) -> Self:
        """Read what `save` or `omm audit --state` wrote to `path`.

        A `spec` must equal the saved one, and brings back its Python functions.
        """
        compiled = None if spec is None else cls._compiled_of(spec)
        return cls._open(path, *read_state(path), compiled, Options())
