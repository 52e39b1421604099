"""From format 2 to format 3."""

from __future__ import annotations

import numpy as np

from omm_dsl.compiler.lowering.form import Form
from omm_dsl.compiler.schema import Schema
from omm_dsl.engine.rules.rule import Saved
from omm_dsl.online.ledger import id_key
from omm_dsl.online.log import Digester, RecentIdLog
from omm_dsl.state.container import Arrays, Header, flatten, unflatten
from omm_dsl.state.migrations.estimates2 import migrate_estimates
from omm_dsl.state.migrations.rows import log_of_ids
from omm_dsl.state.plays import capture_log


def migrate(header: Header, arrays: Arrays, form: Form) -> tuple[Header, Arrays]:
    """Return the same state in format 3."""
    components = unflatten(header, arrays)
    components["estimates"] = migrate_estimates(components["estimates"], form)
    _complete_accounts(components["accounts"], components["rule"])
    _complete_plays(components["plays"], header["options"]["delay"] or 0)
    components |= {name: Saved() for name in ("functions", "arrivals", "memories", "prices")}
    components["unseen"] = Saved({"ids": [], "forgotten": 0, "ignored": 0})
    # The component "file" stays, until a run turns it into a log.
    if "ids" in components:
        rounds = components["accounts"].fields["issued"]
        components["log"] = log_of_ids(components.pop("ids"), form, rounds)
    else:
        components["log"] = capture_log(RecentIdLog(Digester(form, Schema(form, {}))))
    # Format 2 derived the key of its draws from the seed alone. With that key they stay the same.
    key = np.random.SeedSequence(header["options"]["seed"]).generate_state(1, np.uint64)[0] >> 1
    return flatten(header | {"format": 3, "draws": int(key)}, components)


def _complete_accounts(accounts: Saved, rule: Saved) -> None:
    """Add what format 2 lacked: the backlog, and the last round in which a coordinate counted."""
    totals = accounts.fields
    rounds = accounts.by_coordinate["rounds"]
    most_waiting = rule.by_coordinate.get("settled_most", np.array([totals["waiting"]])).max(
        initial=0
    )
    totals |= {"unserved": 0, "backlog": int(max(most_waiting, totals["waiting"]))}
    accounts.by_coordinate["last_round"] = np.where(rounds > 0, float(totals["settled"]), 0.0)


def _complete_plays(plays: Saved, delay: int) -> None:
    """Add the timing that format 2 lacked, and keep the plays' ids distinct."""
    numbers = plays.arrays["number"]
    ids = plays.fields["ids"]
    taken = set()
    plays.arrays |= {"arrival": np.zeros_like(numbers), "delay": np.full_like(numbers, delay)}
    plays.fields["as_issued"] = []
    # The ids 7 and 7.0 could both be waiting, and are now one id.
    for k, name in enumerate(ids):
        if name is not None and id_key(name) in taken:
            ids[k] = f"{name} (round {numbers[k]})"
        taken.add(None if name is None else id_key(name))
