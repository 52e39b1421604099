"""A visitor's settings, the link that encodes them, and the inputs that each job takes of them."""

from __future__ import annotations

import base64
import zlib
from typing import Literal, NamedTuple

from pydantic import BaseModel

from omm_dsl.errors import OmmError

MOST_CHARACTERS = 20_000
MOST_ROUNDS = 25_000
MOST_MOVES = 300
# The largest whole number that a browser holds exactly.
MOST_SEED = 2**53 - 1
MOST_UPLOAD_BYTES = 5_000_000
MOST_LINK_BYTES = 1_000_000
MOST_MEMORY_BYTES = 3_000_000_000
SECONDS_TO_READ = 5
SECONDS_TO_PLAY = 15

ADVERSARIES = ("worst", "random", "drift")
SAMPLE = "the sample data"
UPLOAD = "an uploaded table"
NO_RIVAL = "none"

# The content of a field for a number. It is None if the field is empty.
TypedNumber = int | float | None


class Upload(NamedTuple):
    """A table that a visitor has sent."""

    name: str
    content: bytes


class SpecInputs(NamedTuple):
    """A spec's text, with other values for some of its params."""

    text: str
    params: tuple[tuple[str, float], ...]


class RunInputs(NamedTuple):
    """Everything that decides a run in the Watch pane.

    against: an adversary's name, `SAMPLE` or `UPLOAD`.
    rules: the names of one weight rule or two.
    rounds, example, upload: for those three cases in turn. The other two are None, so that a change
        to a setting that is not in use does not make a run look outdated.
    """

    spec: SpecInputs
    against: str
    rules: tuple[str, ...]
    seed: TypedNumber
    rounds: TypedNumber
    example: str | None
    upload: Upload | None


class FightInputs(NamedTuple):
    """Everything that decides a game in the Fight pane, except the visitor's moves."""

    spec: SpecInputs
    role: str
    rule: str
    seed: TypedNumber


class Settings(BaseModel, frozen=True, ser_json_inf_nan="constants"):
    """The values of the page's controls. They may be past a limit, which the jobs then refuse.

    text, params: the spec in the editor, and the values that override its params.
    example: the catalogue's entry whose sample data are on offer.
    against, rounds, seed, rule: the run of the Watch pane.
    rival: a second rule to compare with `rule`, or `NO_RIVAL`.
    role, fight_rule, fight_seed: the game of the Fight pane.
    """

    text: str = ""
    example: str = ""
    params: dict[str, float] = {}
    tab: Literal["Watch", "Fight"] = "Watch"
    against: str = "worst"
    rounds: TypedNumber = 2000
    seed: TypedNumber = 0
    rule: str = "anytime"
    rival: str = NO_RIVAL
    role: Literal["adversary", "learner"] = "adversary"
    fight_rule: str = "anytime"
    fight_seed: TypedNumber = 0

    def spec_inputs(self) -> SpecInputs:
        return SpecInputs(self.text, tuple(sorted(self.params.items())))

    def run_inputs(self, upload: Upload | None = None) -> RunInputs:
        has_one_rule = self.rival in (NO_RIVAL, self.rule)
        return RunInputs(
            spec=self.spec_inputs(),
            against=self.against,
            rules=(self.rule,) if has_one_rule else (self.rule, self.rival),
            seed=self.seed,
            rounds=self.rounds if self.against in ADVERSARIES else None,
            example=self.example if self.against == SAMPLE else None,
            upload=upload if self.against == UPLOAD else None,
        )

    def fight_inputs(self) -> FightInputs:
        return FightInputs(self.spec_inputs(), self.role, self.fight_rule, self.fight_seed)

    def to_link(self) -> str:
        """Encode the settings as a link's fragment, the part after `#`, which no request holds."""
        packed = zlib.compress(self.model_dump_json().encode())
        return base64.urlsafe_b64encode(packed).decode()

    @classmethod
    def from_link(cls, fragment: str) -> Settings | None:
        """Decode the result of `to_link`. Return None if it is damaged or too large."""
        try:
            packed = base64.urlsafe_b64decode(fragment)
            unpacked = zlib.decompressobj().decompress(packed, MOST_LINK_BYTES)
            return cls.model_validate_json(unpacked)
        except (ValueError, zlib.error):
            return None


def whole_number(label: str, typed: TypedNumber, least: int, most: int) -> int:
    """Return what was typed in the field with this `label`, if it is whole and within limits."""
    if typed is None or not least <= typed <= most or typed != int(typed):
        raise OmmError(f"{label} must be a whole number from {least:,} to {most:,}.")
    return int(typed)
