"""A session as plain data, and back. This is format 1; docs/live.md describes it."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import numpy as np

from omm_dsl.compiler.expressions.nodes import Reads
from omm_dsl.online.session import Session
from omm_dsl.online.state.container import Arrays
from omm_dsl.tables.columns import Kind


def _learnt(session: Session) -> Arrays:
    books, state = session.books, session.engine.state
    return {
        "accounts": state.accounts,
        "wealth": state.wealth,
        "weights": state.weights,
        "totals": state.totals,
        "tracks": books.tally.sums,
        "histogram": books.histogram,
    }


def capture(session: Session) -> tuple[dict[str, Any], Arrays]:
    books, contexts = session.books, session.form.checked.declared(Reads.CONTEXT)
    choice = session.backend
    names = [choice] if isinstance(choice, str) or not isinstance(choice, list | tuple) else choice
    header = {
        "settings": asdict(session.settings),
        "backend": choice if all(isinstance(name, str) for name in names) else "auto",
        "issued": session.issued,
        "late": books.late,
        "passed_over": dict(session.engine.chain.passed_over),
        "groups": [list(slots) for slots in books.roster.slots.values()],
        "pending": [
            {
                "number": play.number,
                "late": play.late,
                "context": [None if (x := play.values[v]) != x else x for v in contexts],
                "ticket": play.rounds.tickets[0].tolist(),
                "strategy": [[int(k), float(play.phi[k])] for k in np.flatnonzero(play.phi)],
            }
            for play in session.pending.values()
        ],
    }
    listed = session.engine.state.listed[: int(books.totals["listed"])]
    return header, {**_learnt(session), "listed": listed}


def restore(session: Session, header: dict[str, Any], arrays: Arrays) -> None:
    """Fill a new session. Compiled code trusts these arrays, so each is checked first."""
    for name, target in _learnt(session).items():
        if (arrays[name].shape, arrays[name].dtype) != (target.shape, target.dtype):
            raise ValueError(f"its {name} do not fit its spec")
        target[...] = arrays[name]
    books, form, state = session.books, session.form, session.engine.state
    listed = np.zeros((0, 2), np.int64) if not len(arrays["listed"]) else arrays["listed"]
    marked = np.flatnonzero(state.accounts["listed"])
    if not (
        len(listed) == books.totals["listed"]
        and np.array_equal(np.sort(listed[:, 0]), marked)
        and np.array_equal(listed[:, 1], form.layout.line_numbers()[listed[:, 0]])
        and 0 < books.totals["potential"] < np.inf
    ):
        raise ValueError("its totals disagree")
    state.listed[: len(listed)] = listed
    session.issued, books.late = int(header["issued"]), int(header["late"])
    session.engine.chain.passed_over.update(header["passed_over"])
    for (registry, slots), keys in zip(books.roster.slots.items(), header["groups"], strict=True):
        slots |= {tuple(key) if isinstance(key, list) else key: k for k, key in enumerate(keys)}
        if not len(slots) == len(keys) <= registry.limit:
            raise ValueError("its groups do not fit its spec")
    for play in header["pending"]:
        _restore_play(session, play)


def _restore_play(session: Session, play: dict[str, Any]) -> None:
    form, engine, number = session.form, session.engine, int(play["number"])
    values: dict[Any, Any] = {form.checked.round: float(number)}
    for variable, value in zip(form.checked.declared(Reads.CONTEXT), play["context"], strict=True):
        is_text = variable.kind is Kind.TEXT
        values[variable] = value if is_text else np.nan if value is None else float(value)

    def where(_: int) -> str:
        return f"round {number}"

    session.books.roster.assign(values, 1, where)
    rounds = engine.new_rounds(engine.inputs.of_context(values, 1, where), number)
    phi = np.zeros(form.actions.size)
    for feature, share in play["strategy"]:
        phi[feature] = share
    rounds.tickets[0] = tuple(play["ticket"])
    rounds.points[:, 0] = phi[1 + form.actions.draws :]
    session.pending[number] = session.recall(number, values, rounds, phi, bool(play["late"]))
