"""The jobs that worker processes do for the page.

A job takes and returns plain data. Its answer depends only on its arguments, so nothing of one
visitor's can reach another.
"""

from __future__ import annotations

import math
import re
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from omm_dsl.api import fight, replay
from omm_dsl.api.spec import Spec, loads
from omm_dsl.base.files import shipped
from omm_dsl.base.options import Options
from omm_dsl.editor.draft import Draft
from omm_dsl.errors import DataWarning, Diagnostic, OmmError
from omm_dsl.language import scanner
from omm_dsl.playground.settings import (
    MOST_CHARACTERS,
    MOST_MOVES,
    MOST_ROUNDS,
    MOST_SEED,
    SAMPLE,
    UPLOAD,
    FightInputs,
    RunInputs,
    SpecInputs,
    Upload,
    whole_number,
)

CHECK_STEPS = 20_000
SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet")
# To view a round, the run is played again from its start. So its neighbours are recorded too.
VIEWS_AT_ONCE = 10
LONGEST_NAME = 50


class Diagnosis(NamedTuple):
    """The compiler's errors and warnings for a text, and the values of its numeric `params`."""

    errors: list[Diagnostic]
    warnings: list[Diagnostic]
    params: dict[str, float]


class CheckAnswer(NamedTuple):
    """The result of `Spec.check` in words. `tone` is its verdict, which styles the note."""

    tone: str
    paragraphs: list[str]


class WatchAnswer(NamedTuple):
    """A run's plots and certificates, views of its first rounds, and warnings about its data."""

    watched: replay.WatchedRun
    first_rounds: dict[int, replay.RoundView]
    warnings: list[str]


@cache
def catalogue() -> dict[str, Path]:
    """Return the path of each example spec, by its name."""
    return {path.stem: path for path in sorted(shipped("examples").glob("*.omm"))}


def diagnose(text: str) -> Diagnosis:
    _check_length(text)
    draft = Draft(text)
    return Diagnosis(draft.errors, draft.warnings, draft.numeric_params())


def check(inputs: SpecInputs) -> CheckAnswer:
    checked = _spec(inputs).check(steps=CHECK_STEPS)
    return CheckAnswer(checked.verdict or "", [checked.headline(), *checked.findings()])


def spec_file(inputs: SpecInputs) -> bytes:
    """Return the spec's text as it was typed, with the overriding values written into params."""
    params = dict(inputs.params)
    lines = scanner.source_lines(inputs.text)
    statements = list(scanner.statements(scanner.scan(inputs.text, "")))
    # Go backwards, since replacing a value of several lines by one moves the lines after it.
    for lexemes in reversed(statements):
        match [lexeme.text for lexeme in lexemes[:4]]:
            case ["param", name, "=", _] if name in params:
                first = lexemes[3].span
                last = lexemes[-1].span
                value = repr(params[name]).removesuffix(".0")
                before = first.text[: first.column - 1]
                after = last.text[last.end - 1 :]
                lines[first.line - 1 : last.line] = [f"{before}{value}{after}"]
    return "\n".join(lines).encode()


def watch(inputs: RunInputs) -> WatchAnswer:
    """Play the run of the Watch pane, under each of its rules."""
    spec = _spec(inputs.spec)
    rules = {rule: _options(inputs, rule) for rule in inputs.rules}
    with warnings.catch_warnings(record=True) as caught, _source(spec, inputs) as source:
        warnings.simplefilter("always", DataWarning)
        watched = replay.watch(spec, source, rules)
        first_rounds = replay.round_views(spec, source, rules[inputs.rules[0]], _block_of_rounds(1))
    messages = [str(each.message) for each in caught if issubclass(each.category, DataWarning)]
    return WatchAnswer(watched, first_rounds, list(dict.fromkeys(messages)))


def round_views(inputs: RunInputs, rule: str, number: int) -> dict[int, replay.RoundView]:
    """Return views of the round `number` and its neighbours, in the run under one `rule`."""
    spec = _spec(inputs.spec)
    with _source(spec, inputs) as source:
        return replay.round_views(spec, source, _options(inputs, rule), _block_of_rounds(number))


def actions_file(inputs: RunInputs) -> bytes:
    """Return a CSV file of the run's rows with their actions, under the first of its rules."""
    return _run_and_read_file(inputs, "out", "actions.csv")


def report_file(inputs: RunInputs) -> bytes:
    """Return the run's HTML report, under the first of its rules."""
    return _run_and_read_file(inputs, "report", "report.html")


def position(inputs: FightInputs, moves: list[fight.Move], way: str | None) -> fight.Position:
    """Return a game's position after some `moves`, which are then repeated if there is a `way`."""
    if len(moves) > MOST_MOVES:
        raise OmmError(f"A game has at most {MOST_MOVES} moves. Repeat them, or start again.")
    horizon = MOST_MOVES + fight.REPEATED_ROUNDS if inputs.rule == "fixed" else None
    play = fight.as_adversary if inputs.role == "adversary" else fight.as_learner
    return play(_spec(inputs.spec), moves, way, _options(inputs, inputs.rule, horizon=horizon))


def _run_and_read_file(inputs: RunInputs, option: str, name: str) -> bytes:
    """Play the run with an `option` set to a temporary file `name`, and return its content."""
    spec = _spec(inputs.spec)
    with tempfile.TemporaryDirectory() as folder, _source(spec, inputs) as source:
        path = Path(folder, name)
        replay.write_files(spec, source, _options(inputs, inputs.rules[0], **{option: path}))
        return path.read_bytes()


def _block_of_rounds(number: int) -> range:
    """Return the block that holds the round `number`: 1 to 10, 11 to 20, and so on."""
    first = number - (number - 1) % VIEWS_AT_ONCE
    return range(first, first + VIEWS_AT_ONCE)


def _check_length(text: str) -> None:
    if len(text) > MOST_CHARACTERS:
        raise OmmError(
            f"The spec has {len(text):,} characters, and the limit here is {MOST_CHARACTERS:,}."
        )


@lru_cache(maxsize=8)
def _spec(inputs: SpecInputs) -> Spec:
    _check_length(inputs.text)
    for name, value in inputs.params:
        if not math.isfinite(value):
            raise OmmError(f"The value that is given for '{name}' is not a finite number.")
    return loads(inputs.text, **dict(inputs.params))


def _options(inputs: RunInputs | FightInputs, rule: str, **others: object) -> Options:
    if rule not in replay.RULES:
        raise OmmError(f"There is no rule {rule!r}.")
    seed = whole_number("Seed", inputs.seed, 0, MOST_SEED)
    return Options.of(rule=replay.RULES[rule], seed=seed, **others)


@contextmanager
def _source(spec: Spec, inputs: RunInputs) -> Iterator[replay.Source]:
    """Yield the adversary or the table that a run is played against.

    A table is written to a temporary folder and read from within it, so that no message shows a
    path on the server.
    """
    if inputs.against not in (SAMPLE, UPLOAD):
        yield replay.Source(whole_number("Rounds", inputs.rounds, 1, MOST_ROUNDS), inputs.against)
        return
    table = _sample(inputs.example) if inputs.against == SAMPLE else inputs.upload
    if not table:
        raise OmmError("Upload a table first. A link does not hold one.")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        name = _file_name(table.name)
        Path(name).write_bytes(table.content)
        yield replay.Source.of_file(spec.compiled, name, MOST_ROUNDS)


def _sample(example: str | None) -> Upload:
    if example not in catalogue():
        raise OmmError("This spec has no sample data. Choose an example, or upload a table.")
    path = catalogue()[example].with_suffix(".csv")
    return Upload(path.name, path.read_bytes())


def _file_name(name: str) -> str:
    """Return a name like the upload's own, without any character that could leave the folder."""
    suffix = next(filter(name.lower().endswith, SUFFIXES), None)
    if not suffix:
        raise OmmError(f"A table's name must end in one of {', '.join(SUFFIXES)}.")
    stem = re.sub(r"[^\w ()-]", "_", name[: -len(suffix)])[:LONGEST_NAME]
    return f"{stem.strip() or 'table'}{suffix}"
