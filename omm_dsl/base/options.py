"""Every option of a learner or a run: its name, its default, its meaning and its check."""

from __future__ import annotations

import inspect
import math
import os
import secrets
import textwrap
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field, fields, replace
from functools import wraps
from numbers import Integral, Real
from typing import Any, TypeVar

from omm_dsl.errors import OmmError, nearest

Method = TypeVar("Method", bound=Callable[..., Any])
PathLike = str | os.PathLike[str]
BUILT_IN_RULES = ("anytime", "fixed")
BUILT_IN_RULE_NAMES = ", ".join(map(repr, BUILT_IN_RULES))

# The groups of options that calls take.
LEARNING = ("seed", "rule", "backend", "horizon", "delta")
WAITING = ("batch", "expire")
TABLE = ("batch_size", "delay")
READING = ("encoding", "date_format", "na")
RESUMING = ("state", "new_rows", "id", "adopt", "restart_totals")
WRITING = ("out", "escape", "keep", "progress")
WATCHING = ("report", "trace")


def _option(default: Any, meaning: str) -> Any:
    """Declare a field of `Options`. Its `meaning` goes into the docstrings of the calls."""
    return field(default=default, metadata={"meaning": meaning})


def whole_number(name: str, value: object, least: int, most: float = 2**53) -> int:
    """Return the argument `name` as an `int`. Refuse it unless `least <= value < most`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise OmmError(f"`{name}` must be a whole number of at least {least}, not {value!r}.")
    if int(value) >= most:
        raise OmmError(f"`{name}` must be a whole number below {most:,.0f}, not {value!r}.")
    return int(value)


def _words(name: str, value: object) -> tuple[str, ...]:
    words = value if isinstance(value, list | tuple | Set) else [value]
    if not all(isinstance(word, str | Real) for word in words):
        raise OmmError(f"`{name}` takes a word or a list of words, not {value!r}.")
    return tuple(map(str, words))


@dataclass(frozen=True)
class Options:
    """The options of a learner or a run, checked when they are made.

    `chosen` names the options that the caller chose. A resumed run takes the others from its state.
    """

    seed: Any = _option(0, 'Seeds the draws. "random" picks a fresh seed, which the state keeps.')
    rule: Any = _option(
        "anytime",
        f"The weight rule: {BUILT_IN_RULE_NAMES}, a function `(totals, t) -> weights`, or a "
        "`plugins.Rule`.",
    )
    backend: Any = _option(
        "auto", "What solves each round: a name, a `plugins.Backend`, or a list to try in turn."
    )
    horizon: int | None = _option(
        None, 'The number of rounds, which the rule "fixed" needs. A run counts its rows.'
    )
    delta: float = _option(0.05, "The chance that a bound may fail.")
    batch: int | str | None = _option(
        None,
        "How many rounds are played before any of their outcomes is seen. In a table it may also "
        "name a column, whose equal neighbours form a batch.",
    )
    batch_size: int | None = _option(None, "The most rows in a batch. Longer ones are split.")
    delay: int | str | None = _option(
        None,
        "Reveal each outcome so many rows later, or so many batches if a column makes them. It may "
        "also name a column that holds each row's own delay.",
    )
    expire: int | None = _option(None, "Abandon a play that still waits after so many more rounds.")
    encoding: str = _option("utf-8", "How a text file is encoded.")
    date_format: str | None = _option(None, "How the data write dates, as `strptime` has it.")
    na: Any = _option((), "A word that means a blank, in text too, or several.")
    state: PathLike | None = _option(None, "A file to resume from if it exists, and to save to.")
    new_rows: bool = _option(False, "With `state`: the data hold only rows not yet played.")
    id: str | None = _option(
        None, "The column that names each row, so that its outcome can come in a later file."
    )
    adopt: bool = _option(False, "With `state`: carry it over to this spec, if that has changed.")
    restart_totals: bool = _option(
        False, "With `adopt`: let a cap whose total cannot be carried over start again at 0."
    )
    out: PathLike | None = _option(
        None, 'A file for every row with its action, or "-" for standard output.'
    )
    escape: bool = _option(True, "In `out`, defuse text that a spreadsheet would run.")
    # Internal: the rounds to record in full, with their games, in place of the recorder's choice.
    looks: frozenset[int] = frozenset()
    keep: bool = _option(True, "Keep the actions in the result. Without them, memory stays flat.")
    progress: Callable[[float | None], None] | None = _option(
        None, "Called now and then with the share that is done, or None if that is unknown."
    )
    report: PathLike | None = _option(None, "A file for the HTML report.")
    trace: bool | int = _option(
        False, "Keep every round's weights, totals and bounds in `result.trace`, or every Nth."
    )
    chosen: frozenset[str] = frozenset()

    @classmethod
    def of(cls, **chosen: Any) -> Options:
        """Return the options that a caller chose. None stands for the default.

        A number for `batch` becomes `batch_size`, so the field `batch` only ever names a column.
        """
        chosen = {name: value for name, value in chosen.items() if value is not None}
        if not isinstance(chosen.get("batch", ""), str):
            if "batch_size" in chosen:
                raise OmmError("`batch` is a number already, so leave out `batch_size`.")
            chosen["batch_size"] = whole_number("batch", chosen.pop("batch"), 1)
        if isinstance(chosen.get("seed"), str) and chosen["seed"] == "random":
            # A random seed does not count as chosen, so that a saved state keeps its own.
            del chosen["seed"]
            return cls(seed=secrets.randbits(63), **chosen, chosen=frozenset(chosen))
        return cls(**chosen, chosen=frozenset(chosen))

    def __post_init__(self) -> None:
        if isinstance(self.rule, str) and self.rule not in BUILT_IN_RULES:
            raise OmmError(
                f"There is no rule {self.rule!r}. Use {BUILT_IN_RULE_NAMES} or a function."
            )
        if not isinstance(self.delta, Real) or not 1e-100 <= self.delta < 1:
            raise OmmError(f"`delta` is a probability between 0 and 1, not {self.delta!r}.")
        checked: dict[str, Any] = {
            "delta": float(self.delta),
            "seed": whole_number("seed", self.seed, 0, math.inf),
        }
        for name, least in (("horizon", 1), ("batch_size", 1), ("delay", 0), ("expire", 1)):
            names_a_column = name == "delay" and self.delay_column
            if getattr(self, name) is not None and not names_a_column:
                checked[name] = whole_number(name, getattr(self, name), least)
        if not isinstance(self.trace, bool):
            checked["trace"] = whole_number("trace", self.trace, 1)
        checked["na"] = _words("na", self.na)
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        for name in ("batch", "id"):
            column = getattr(self, name)
            if column is not None and not (isinstance(column, str) and column.strip()):
                raise OmmError(f"`{name}` needs the name of a column, not {column!r}.")
        for name in ("new_rows", "adopt"):
            if getattr(self, name) and self.state is None:
                raise OmmError(f"`{name}` needs a `state`.")
        if self.restart_totals and not self.adopt:
            raise OmmError("`restart_totals` needs `adopt`.")

    @property
    def batch_column(self) -> str | None:
        return self.batch if isinstance(self.batch, str) else None

    @property
    def delay_column(self) -> str | None:
        return self.delay if isinstance(self.delay, str) and self.delay.strip() else None

    @property
    def allows_blanks(self) -> bool:
        """Whether an outcome may be blank anywhere in a table, and not just in its last rows."""
        return any(option is not None for option in (self.id, self.delay, self.expire))

    def with_fallbacks(self, fallbacks: Mapping[str, Any]) -> Options:
        """Return these options, with the `fallbacks` for those that the caller did not choose."""
        unchosen = {name: value for name, value in fallbacks.items() if name not in self.chosen}
        return replace(self, **unchosen)


def takes(*names: str) -> Callable[[Method], Method]:
    """Declare which options a function's `**options` accepts.

    The decorator lists them in the function's signature and docstring, and refuses any other.
    """
    option_fields = {option.name: option for option in fields(Options)}

    def decorate(method: Method) -> Method:
        signature = inspect.signature(method)
        declared = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        keyword = inspect.Parameter.KEYWORD_ONLY
        added = [
            inspect.Parameter(name, keyword, default=option_fields[name].default) for name in names
        ]
        accepted = [parameter.name for parameter in (*declared, *added)]

        @wraps(method)
        def checked(*arguments: Any, **chosen: Any) -> Any:
            for name in chosen.keys() - accepted:
                near = nearest(name, accepted)
                hint = f" Did you mean '{near}'?" if near else ""
                raise TypeError(f"{method.__name__}() has no option '{name}'.{hint}")
            return method(*arguments, **chosen)

        wrapper = textwrap.TextWrapper(92, initial_indent=" " * 4, subsequent_indent=" " * 4)
        lines = [inspect.cleandoc(method.__doc__ or ""), "", "Other Parameters\n----------------"]
        for name in names:
            lines.append(name)
            lines.append(wrapper.fill(option_fields[name].metadata["meaning"]))
        checked.__doc__ = "\n".join(lines)
        checked.__signature__ = signature.replace(parameters=[*declared, *added])  # type: ignore[attr-defined]
        return checked  # type: ignore[return-value]

    return decorate
