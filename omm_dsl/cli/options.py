"""The arguments and options that commands share."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

from omm_dsl.cli.terminal import announce_compiling, warn
from omm_dsl.errors import DataError

if TYPE_CHECKING:
    from omm_dsl.api.spec import Spec

Decorator = Callable[[Any], Any]


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _pairs(_: click.Context, __: click.Parameter, given: Iterable[str]) -> dict[str, str]:
    pairs = {}
    for text in given:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals) or name in pairs:
            raise click.BadParameter(f"'{text}' is not NAME=VALUE, or repeats a name.")
        pairs[name] = value
    return pairs


def pairs(flag: str, name: str, help: str, metavar: str = "NAME=VALUE") -> Decorator:
    return click.option(flag, name, multiple=True, callback=_pairs, metavar=metavar, help=help)


spec = together(
    click.argument("spec_path", metavar="SPEC"),
    pairs("--set", "params", "Give a param another value."),
)
rule = click.option(
    "--rule", type=click.Choice(["anytime", "fixed"]), help="The weight rule.  [default: anytime]"
)
delta = click.option(
    "--delta", type=float, metavar="P", help="The chance that a bound may fail.  [default: 0.05]"
)
backend = click.option(
    "--backend", metavar="NAME", help="auto, kernel, ecos, scs, clarabel, highs, or a plug-in."
)
seed = click.option(
    "--seed", type=click.IntRange(0), metavar="N", help="Seed of the draws.  [default: 0]"
)
learning = together(rule, backend, seed, delta)
reading = together(
    click.option(
        "--encoding", default="utf-8", show_default=True, help="How DATA's text is encoded."
    ),
    click.option("--date-format", metavar="FORMAT", help="How DATA writes dates, as in %d/%m/%Y."),
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
report = click.option("--report", metavar="FILE.html", help="Write a page with plots.")
out = together(
    click.option(
        "--out", metavar="FILE", help="Write every row with its action; - is standard output."
    ),
    click.option(
        "--no-escape", is_flag=True, help="Leave text that a spreadsheet would run as it is."
    ),
)


def load_spec(path: str, params: dict[str, str]) -> Spec:
    from omm_dsl.api.spec import load
    from omm_dsl.language.parser import parse_expression

    announce_compiling()
    loaded = load(
        path, **{name: parse_expression(text, f"--set {name}") for name, text in params.items()}
    )
    for warning in loaded.warnings:
        warn(warning)
    return loaded


def keep_apart(read: Iterable[str], written: dict[str, str | None]) -> None:
    """Refuse, before any work, an output that would replace an input or cannot be written."""
    taken = [path for path in read if path != "-"]
    for flag, path in written.items():
        if path is None or (path == "-" and flag == "--out"):
            continue
        for other in taken:
            exist = os.path.exists(path) and os.path.exists(other)
            if os.path.realpath(path) == os.path.realpath(other) or (
                exist and os.path.samefile(path, other)
            ):
                raise DataError(f"{path}: {flag} would overwrite {other}.\nChoose another name.")
        folder = os.path.dirname(os.path.abspath(path))
        if path in ("", "-") or os.path.isdir(path) or not os.path.isdir(folder):
            raise DataError(
                f"{path or repr(path)}: {flag} needs a file name in a folder that exists."
            )
        taken.append(path)
