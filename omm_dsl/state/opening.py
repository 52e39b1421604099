"""Save a session to a state file, and open a state of any format as a session."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from omm_dsl.base.options import Options, PathLike
from omm_dsl.compiler.passes import Compiled
from omm_dsl.compiler.schema import Schema
from omm_dsl.engine.rules.rule import Saved
from omm_dsl.errors import OmmError, StateError
from omm_dsl.online.auditor import audit_session
from omm_dsl.online.session import Session
from omm_dsl.state import revisions, snapshot
from omm_dsl.state.adoption import carry_over
from omm_dsl.state.container import (
    FORMAT,
    Arrays,
    Header,
    errors_mean_damage,
    flatten,
    unflatten,
    write_state,
)
from omm_dsl.state.migrations.upgrade import upgraded

# The saved options that a caller may choose anew. The others must equal the saved ones.
CHANGEABLE = ("delay", "expire")


class Opened(NamedTuple):
    """A session that was opened from a state, under the state's own spec.

    A state of format 1 or 2 may record a `played_file` in place of a log. `schema` is the one with
    which that file was read. See `migrations/rows.py`.
    """

    session: Session
    played_file: Saved | None
    schema: Schema


def contents(path: PathLike, session: Session) -> tuple[Header, Arrays]:
    """Return a session's header and arrays, after checking that they open again.

    `path` only names the state in an error.
    """
    header, arrays = revisions.with_revision(*flatten(*snapshot.capture(session)))
    # These may be Python objects, which a state cannot hold.
    options = Options.of(rule=session.options.rule, backend=session.options.backend)
    try:
        as_read = json.loads(json.dumps(header | {"format": FORMAT}))
        open_session(path, as_read, arrays, session.compiled, options, session.player.kind)
    except OmmError as error:
        raise StateError(
            f"{path}: the state was not saved, because it could not be opened again "
            f"({error.__context__ or error}). The file is as it was.\n"
            "This is a fault in omm-dsl. Please report it."
        ) from error
    return header, arrays


def copy_of(monitor: Session) -> Session:
    """Return a copy of a monitor's session, which shares nothing with it."""
    header, components = snapshot.capture(monitor)
    copy = audit_session(monitor.compiled, monitor.options, header["actions"])
    snapshot.restore(copy, header, components)
    return copy


def save(path: PathLike, session: Session, overwrite: bool = False) -> None:
    """Write a session to a state file, whose lock the caller holds.

    The file is left as it was if the new state would not open again. It also refuses to replace a
    later save of the same learner, unless `overwrite` is true.
    """
    header, arrays = contents(path, session)
    if not overwrite:
        revisions.refuse_stale_save(path, session.lineage, header)
    write_state(path, header, arrays)
    session.lineage.add(header["revision"], revisions.progress(header))


def open_session(
    path: PathLike,
    header: Header,
    arrays: Arrays,
    compiled: Compiled | None,
    options: Options,
    kind: str = "learner",
    objects: Mapping[str, Any] | None = None,
) -> Opened:
    """Return the session in a state of any format, given its `header` and `arrays`.

    `compiled` must be the state's own spec, or with `options.adopt` any spec. In that case the
    session is still under the saved spec, and the caller must call `adopt`. If `compiled` is None,
    the saved spec is used, with the `objects` of `Program.python_objects`. `kind` is "learner" or
    "monitor". `path` only names the state in an error.
    """
    with errors_mean_damage(path):
        if header.get("kind", "learner") != kind:
            raise StateError(f"{path}: this is not the state of a {kind}.\nUse another state file.")
        revision = header["revision"]
        saved_spec, schema, header, arrays = upgraded(path, header, arrays, compiled, objects or {})
        components = unflatten(header, arrays)
        changed_functions = snapshot.changed_functions(components["functions"], saved_spec.form)
        is_other_spec = compiled is not None and saved_spec is not compiled
        if (changed_functions or is_other_spec) and not options.adopt:
            raise _other_spec_error(path, changed_functions, kind)
        merged_options = _merged_options(path, header, options)
        action_columns = dict(header.get("actions", {}))
    if kind == "monitor":
        session = audit_session(saved_spec, merged_options, action_columns)
    else:
        session = Session(saved_spec, merged_options)
    with errors_mean_damage(path):
        if kind == "learner" and session.rule.name != header["rule"]:
            raise _other_option_error(path, "rule", header["rule"], session.rule.name)
        if changed_functions:
            # The old function is gone, so what depended on it cannot be restored.
            carry_over(session, header, components, saved_spec, options.restart_totals)
        else:
            snapshot.restore(session, header, components)
        session.lineage.add(revision, revisions.progress(header))
    return Opened(session, components.get("file"), schema if kind == "learner" else session.schema)


def _other_spec_error(path: PathLike, changed_functions: Collection[str], kind: str) -> StateError:
    if changed_functions:
        name = min(changed_functions)
        cause = f"the function '{name}' gave other values when this state was saved"
    else:
        cause = "this state belongs to another spec, or other params"
    way_out = "pass --adopt (in Python, `adopt`) to carry it over, " if kind == "learner" else ""
    return StateError(
        f"{path}: {cause}.\n"
        f"It was left untouched. Use the spec that made it, {way_out}or use another "
        "state file. A ready-made problem may give another spec after an upgrade."
    )


def _merged_options(path: PathLike, header: Header, options: Options) -> Options:
    """Return the caller's options, completed by the saved ones. Refuse any that contradict them."""
    saved = {name: header["options"][name] for name in snapshot.SAVED_OPTIONS}
    unchangeable = saved.keys() - set(CHANGEABLE)
    for name in sorted(options.chosen & unchangeable):
        stored = saved[name]
        given = getattr(options, name)
        # A state that never declared a batch size accepts any.
        if given != stored and not (name == "batch_size" and stored is None):
            raise _other_option_error(path, name.replace("_size", ""), stored, given)
    if header["kind"] == "learner":
        choice = header["backend"]
        backends = [choice] if isinstance(choice, str) else choice
        if not all(isinstance(name, str) for name in backends):
            raise ValueError("its backend is not a name")
        saved["backend"] = choice
        if header["rule_is_built_in"]:
            saved["rule"] = str(header["rule"])
        elif isinstance(options.rule, str):
            raise StateError(
                f"{path}: this state was made with a rule from Python ('{header['rule']}').\n"
                "Pass that rule again, as in `Learner.load(path, rule=...)`."
            )
    return options.with_fallbacks(saved)


def _other_option_error(path: PathLike, name: str, stored: object, given: object) -> StateError:
    cause = f"this state was made with {name} {stored}, not {given}"
    return StateError(f"{path}: {cause}.\nLeave that option out, or use another state file.")
