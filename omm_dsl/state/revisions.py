"""Keep a stale copy of a learner from overwriting a later save.

Each save has a *revision*, which is a digest of its contents. A learner may overwrite a save of its
own identity only if its lineage has that revision, which is optimistic locking.
"""

from __future__ import annotations

import hashlib
import json

from omm_dsl.base.display import counted
from omm_dsl.base.options import PathLike
from omm_dsl.errors import StateError
from omm_dsl.online.lineage import Lineage
from omm_dsl.state.container import Arrays, Header, read_header


def with_revision(header: Header, arrays: Arrays) -> tuple[Header, Arrays]:
    """Return a state with its revision added, which is a digest of all in it but its lineage."""
    contents = {name: value for name, value in header.items() if name != "lineage"}
    digest = hashlib.blake2b(json.dumps(contents).encode(), digest_size=8)
    for array in arrays.values():
        digest.update(array.tobytes())
    revision = digest.hexdigest()
    # A state does not list itself, so that saving it twice gives the same bytes.
    earlier = {other: n for other, n in header["lineage"]["saves"].items() if other != revision}
    lineage = header["lineage"] | {"saves": earlier}
    return header | {"revision": revision, "lineage": lineage}, arrays


def _counts(header: Header) -> dict[str, int]:
    # Format 1 kept its counts among the arrays.
    return header.get("components", {}).get("accounts", {})


def progress(header: Header) -> int:
    """Return how far a state has come: its count of plays and outcomes, lost ones included."""
    return sum(_counts(header).get(name, 0) for name in ("issued", "outcomes", "lost"))


def refuse_stale_save(path: PathLike, lineage: Lineage, header: Header) -> None:
    """Refuse to write `header` over a save of the same learner from which it does not descend."""
    try:
        on_disk = read_header(path)
    except StateError:
        # The file is missing or unreadable, so there is no save to protect.
        return
    if on_disk.get("identity") != lineage.identity or on_disk["revision"] == header["revision"]:
        return
    if not lineage.descends_from(on_disk["revision"], progress(on_disk)):
        rounds = counted(_counts(on_disk).get("issued", 0), "round")
        raise StateError(
            f"{path}: another copy of this {header['kind']} has saved here, after {rounds}, and "
            "this copy has not seen that save. The file is as it was.\nLoad the file again and go "
            "on from there, or save to another path. To replace it, pass `overwrite=True`."
        )
