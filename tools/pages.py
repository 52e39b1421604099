"""Run every fenced block of every page, in order, in a folder that holds a copy of `examples/`.

omm        a spec that compiles; a first line `# NAME.omm` also saves it under that name
omm-wrong  likewise, but it must be refused
python     runs in one namespace for the page
pycon      a doctest in that namespace
console    `$ command` lines, each followed by its output (stderr first), if that is compared
text, sh   formulas and layouts; commands that install, test or benchmark. Neither is run.
"""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import omm_dsl as omm

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
FENCE = re.compile(r"^( *)(`{3,})([^\n`]*)\n(.*?)^\1\2 *$", re.MULTILINE | re.DOTALL)
# A command goes on while its lines end in a backslash.
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)


def blocks(text: str) -> Iterator[tuple[int, str, str]]:
    """Each block's first line number, language and text."""
    for match in FENCE.finditer(text):
        indent, _, language, body = match.groups()
        line = text.count("\n", 0, match.start(4)) + 1
        yield line, language.strip(), re.sub(f"(?m)^{indent}", "", body)


def matches(expected: str, shown: str) -> bool:
    expected, shown = (re.sub(r"(?m) +$", "", text).strip("\n") for text in (expected, shown))
    return doctest.OutputChecker().check_output(f"{expected}\n", f"{shown}\n", doctest.ELLIPSIS)


class Collector(doctest.DocTestRunner):
    """Keeps the examples whose output has changed. An exception is never just stale."""

    def __init__(self) -> None:
        super().__init__(verbose=False, optionflags=doctest.ELLIPSIS)
        self.stale: list[tuple[doctest.Example, str]] = []

    def report_failure(self, out: Any, test: Any, example: doctest.Example, got: str) -> None:
        self.stale.append((example, got))

    def report_unexpected_exception(self, out: Any, test: Any, example: Any, exc_info: Any) -> None:
        raise exc_info[1]


class Reader:
    """Follows one page in the current folder. One that `rewrites` mends stale outputs."""

    def __init__(self, name: str, rewrites: bool = False) -> None:
        self.rewrites = rewrites
        self.name = name
        self.namespace = {"__name__": "__main__"}

    def follow(self, text: str) -> str:
        """Run the page, and return it with its outputs as they are today."""
        runners = {
            "omm": self.spec,
            "omm-wrong": self.wrong_spec,
            "python": self.python,
            "pycon": self.pycon,
            "console": self.console,
            "text": lambda _: None,
            "sh": lambda _: None,
        }
        assert not re.search(r"(?m)^ *```", FENCE.sub("", text)), "a fence is never closed"
        for self.line, language, body in blocks(text):
            assert language in runners, f"{self.place}: unknown fence language '{language}'"
            if fresh := runners[language](body):
                text = text.replace(body, fresh)
        return text

    @property
    def place(self) -> str:
        return f"{self.name}:{self.line}"

    def spec(self, text: str) -> None:
        if named := re.match(r"# ([\w-]+\.omm)\n", text):
            Path(named[1]).write_text(text, "utf-8")
        omm.loads(text)

    def wrong_spec(self, text: str) -> None:
        try:
            self.spec(text)
        except omm.SpecError:
            return
        raise AssertionError(f"{self.place}: this spec is not refused")

    def python(self, text: str) -> None:
        exec(compile("\n" * (self.line - 1) + text, self.name, "exec"), self.namespace)

    def pycon(self, text: str) -> str:
        test = doctest.DocTestParser().get_doctest(text, {}, self.name, self.name, self.line - 1)
        test.globs = self.namespace
        runner = Collector()
        lines = text.splitlines(keepends=True)
        assert runner.run(test, clear_globs=False).attempted, f"{self.place}: no `>>>` line"
        for example, shown in reversed(runner.stale):
            said = f"{self.place}: `{example.source.strip()}` gave\n{shown}"
            assert self.rewrites, said
            assert "..." not in example.want, said
            first = example.lineno + example.source.count("\n")
            fresh = re.sub(r"(?m)^\n", "<BLANKLINE>\n", shown)
            lines[first : first + example.want.count("\n")] = [fresh]
        return "".join(lines)

    def console(self, text: str) -> str:
        before, *parts = COMMAND.split(text)
        assert parts, f"{self.place}: a console block starts with `$ `"
        assert not before, f"{self.place}: a console block starts with `$ `"
        fresh = ""
        for command, expected in zip(parts[::2], parts[1::2], strict=True):
            done = subprocess.run(
                ["bash", "-c", command],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
            )
            shown = re.sub(r"(?m)^Compiling .*`omm warm`.*\n", "", done.stderr) + done.stdout
            said = f"{self.place}: `{command}` exited with {done.returncode} and printed\n{shown}"
            assert done.returncode in ((2, 3) if expected.startswith("error:") else (0, 1)), said
            assert "Traceback (most recent call last)" not in done.stderr, said
            if expected.strip() and not matches(expected, shown):
                # An output that was shortened by hand must be mended by hand.
                assert self.rewrites, said
                assert "..." not in expected, said
                expected = re.sub(r"(?m) +$", "", shown)
            fresh += f"$ {command}\n{expected}"
        return fresh


@contextmanager
def beside_examples(folder: Path) -> Iterator[None]:
    """Work beside a copy of the examples, with `omm` and `python` meaning this interpreter."""
    shutil.copytree(ROOT / "examples", folder / "work" / "examples")
    (commands := folder / "bin").mkdir()
    for name, arguments in {"omm": "-m omm_dsl", "python": ""}.items():
        script = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n'
        (commands / name).write_text(script)
        (commands / name).chmod(0o755)
    path = f"{commands}{os.pathsep}{os.environ['PATH']}"
    with patch.dict(os.environ, PATH=path, PYTHONUTF8="1"), chdir(folder / "work"):
        yield
