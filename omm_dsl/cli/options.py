"""The arguments and options that commands share, as click decorators."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

import omm_dsl as omm
from omm_dsl.base.options import BUILT_IN_RULES
from omm_dsl.cli.terminal import announce_compiling, warn

if TYPE_CHECKING:
    from omm_dsl import Spec

Decorator = Callable[[Any], Any]


def combined(*decorators: Decorator) -> Decorator:
    """Return one decorator that applies these, as if written above a command in this order."""

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _parse_pairs(_: click.Context, __: click.Parameter, given: Iterable[str]) -> dict[str, str]:
    pairs = {}
    for text in given:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals) or name in pairs:
            raise click.BadParameter(f"'{text}' is not NAME=VALUE, or repeats a name.")
        pairs[name] = value
    return pairs


def pairs(flag: str, name: str, help: str, metavar: str = "NAME=VALUE") -> Decorator:
    """Return an option that may be repeated, whose NAME=VALUE arguments become a dictionary."""
    return click.option(
        flag, name, multiple=True, callback=_parse_pairs, metavar=metavar, help=help
    )


params = pairs("--set", "params", "Give a param another value.")
spec = combined(click.argument("spec_path", metavar="SPEC"), params)
rule = click.option(
    "--rule", type=click.Choice(BUILT_IN_RULES), help="The weight rule.  [default: anytime]"
)
delta = click.option(
    "--delta", type=float, metavar="P", help="The chance that a bound may fail.  [default: 0.05]"
)
backend = click.option(
    "--backend", metavar="NAME", help="auto, kernel, ecos, scs, clarabel, highs, or a plug-in."
)


def _parse_seed(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    if text is None or text == "random":
        return text
    if not (text.isascii() and text.isdigit() and len(text) < 1000):
        raise click.BadParameter(f"'{text}' is neither a whole number from 0 nor 'random'.")
    return int(text)


def _parse_delay(
    context: click.Context, option: click.Parameter, text: str | None
) -> int | str | None:
    """Parse `--delay`. A number must be whole, and any other text names a column."""
    try:
        float(text or "")
    except ValueError:
        return text
    return int(click.IntRange(0)(text, option, context) or 0)


seed = click.option(
    "--seed", callback=_parse_seed, metavar="N", help="Seed of the draws, or random.  [default: 0]"
)
learning = combined(rule, backend, seed, delta)
reading = combined(
    click.option(
        "--encoding", default="utf-8", show_default=True, help="How DATA's text is encoded."
    ),
    click.option("--date-format", metavar="FORMAT", help="How DATA writes dates, as in %d/%m/%Y."),
    click.option(
        "--na", multiple=True, metavar="WORD", help="A word that means a blank, in text too."
    ),
)
state = combined(
    click.option(
        "--state", metavar="FILE", help="Resume from this file if it exists, and save to it."
    ),
    click.option(
        "--new-rows", is_flag=True, help="With --state: DATA holds only rows not yet played."
    ),
    click.option(
        "--id",
        metavar="COLUMN",
        help="Know each row by this column, so that its outcome can come later.",
    ),
)
timing = combined(
    click.option(
        "--batch",
        metavar="COLUMN",
        help="Neighbouring rows that share this value wait for their outcomes together.",
    ),
    click.option(
        "--batch-size", type=click.IntRange(1), metavar="N", help="The most rows in a batch."
    ),
    click.option(
        "--delay",
        callback=_parse_delay,
        metavar="N|COLUMN",
        help="Reveal each outcome N rows later, or N batches with --batch. A column gives each "
        "row its own N.",
    ),
    click.option(
        "--expire",
        type=click.IntRange(1),
        metavar="N",
        help="Abandon a play that still waits after N more rounds.",
    ),
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
summary_format = combined(
    click.option("--details", is_flag=True, help="Print every table, and not just the summary."),
    as_json,
)
report = click.option("--report", metavar="FILE.html", help="Write a page with plots.")
out = combined(
    click.option(
        "--out", metavar="FILE", help="Write every row with its action; - is standard output."
    ),
    click.option(
        "--no-escape",
        "escape",
        is_flag=True,
        flag_value=False,
        default=True,
        help="Leave text that a spreadsheet would run as it is.",
    ),
)


def load_spec(path: str, params: dict[str, str]) -> Spec:
    """Load the spec in a file with the params from `--set`, and print its warnings."""
    from omm_dsl.api.tools import written_params

    announce_compiling()
    loaded = omm.load(path, **written_params(params))
    for warning in loaded.warnings:
        warn(warning)
    return loaded
