"""Where a run's actions go: into its result, into a file, or both."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from omm_dsl.base.options import Options
from omm_dsl.compiler.passes import Compiled
from omm_dsl.errors import DataError
from omm_dsl.runs.table import Output
from omm_dsl.tables.output import TableWriter
from omm_dsl.tables.reading import Chunk


def check_paths(compiled: Compiled, source: object, options: Options) -> None:
    """Refuse, before any work, an output that would replace an input or cannot be written."""
    taken = [os.fspath(p) for p in (compiled.file, source) if isinstance(p, str | os.PathLike)]
    taken = [path for path in taken if path != "-"]
    for flag, given in {
        "--state": options.state,
        "--out": options.out,
        "--report": options.report,
    }.items():
        if given is None or (given == "-" and flag == "--out"):
            continue
        path = os.fspath(given)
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


@contextmanager
def outputs(
    names: Sequence[str], source: object, options: Options, kept: list[Mapping[str, np.ndarray]]
) -> Iterator[Output]:
    """The file appears only if the block ends without an exception."""
    with ExitStack() as stack:
        writer = None
        if options.out is not None:
            writer = TableWriter(options.out, names, escape=options.escape, source=source)
            stack.enter_context(writer)

        def output(chunk: Chunk, columns: dict[str, np.ndarray]) -> None:
            if writer:
                writer.write(chunk, list(columns.values()))
            if options.keep:
                kept.append(columns)
            if options.progress:
                options.progress(chunk.progress)

        yield output
