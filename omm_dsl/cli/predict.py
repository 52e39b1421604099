from __future__ import annotations

import os
from typing import Any

import click

import omm_dsl as omm
from omm_dsl.cli import options, terminal


@click.command("predict")
@click.argument("state")
@click.argument("data")
@options.out
@options.backend
@options.reading
def command(*, state: str, data: str, out: str | None, backend: str | None, **chosen: Any) -> None:
    """Write frozen predictions for DATA from a saved STATE, which stays as it is.

    They go to standard output, or to --out. The online guarantee does not cover them.
    """
    terminal.announce_compiling()
    if out and os.path.exists(out) and os.path.exists(state) and os.path.samefile(out, state):
        raise click.UsageError(f"--out would overwrite {state}. Choose another name.")
    learner = omm.Learner.load(state, backend=backend)
    with terminal.progress_bar("Predicting") as advance:
        learner.predict(
            data, out="-" if out is None else out, keep=False, progress=advance, **chosen
        )
    terminal.say("These predictions are frozen, so the online guarantee does not cover them.")
