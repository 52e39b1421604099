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
from pathlib import Path

import nbclient
import nbformat
import pytest

import omm_dsl as omm
from omm_dsl.cli import main

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
FENCE = re.compile(r"^( *)(`{3,})([^\n`]*)\n(.*?)^\1\2 *$", re.MULTILINE | re.DOTALL)
# A command goes on while its lines end in a backslash.
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)


def blocks(text):
    """Each block's first line number, language and text."""
    for found in FENCE.finditer(text):
        indent, _, language, body = found.groups()
        line = text.count("\n", 0, found.start(4)) + 1
        yield line, language.strip(), re.sub(f"(?m)^{indent}", "", body)


def matches(expected, shown):
    expected, shown = (re.sub(r"(?m) +$", "", text).strip("\n") for text in (expected, shown))
    return doctest.OutputChecker().check_output(f"{expected}\n", f"{shown}\n", doctest.ELLIPSIS)


class Reader:
    """Follows one page in the current folder."""

    def __init__(self, name):
        self.name, self.namespace = name, {"__name__": "__main__"}

    def follow(self, text):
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
            runners[language](body)

    @property
    def place(self):
        return f"{self.name}:{self.line}"

    def spec(self, text):
        if named := re.match(r"# ([\w-]+\.omm)\n", text):
            Path(named[1]).write_text(text, "utf-8")
        omm.loads(text)

    def wrong_spec(self, text):
        try:
            self.spec(text)
        except omm.SpecError:
            return
        raise AssertionError(f"{self.place}: this spec is not refused")

    def python(self, text):
        exec(compile("\n" * (self.line - 1) + text, self.name, "exec"), self.namespace)

    def pycon(self, text):
        test = doctest.DocTestParser().get_doctest(text, {}, self.name, self.name, self.line - 1)
        test.globs, report = self.namespace, []
        runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
        failed, tried = runner.run(test, out=report.append, clear_globs=False)
        assert tried, f"{self.place}: no `>>>` line"
        assert not failed, "".join(report)

    def console(self, text):
        before, *parts = COMMAND.split(text)
        assert parts and not before, f"{self.place}: a console block starts with `$ `"
        for command, expected in zip(parts[::2], parts[1::2], strict=True):
            done = subprocess.run(
                ["bash", "-c", command],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
            )
            shown = re.sub(r"(?m)^Compiling the kernel.*\n", "", done.stderr) + done.stdout
            said = f"{self.place}: `{command}` exited with {done.returncode} and printed\n{shown}"
            assert done.returncode in ((2, 3) if expected.startswith("error:") else (0, 1)), said
            assert "Traceback (most recent call last)" not in done.stderr, said
            assert not expected.strip() or matches(expected, shown), said


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    """Work beside a copy of the examples, with `omm` and `python` meaning this interpreter."""
    shutil.copytree(ROOT / "examples", tmp_path / "work" / "examples")
    (commands := tmp_path / "bin").mkdir()
    for name, arguments in {"omm": "-m omm_dsl", "python": ""}.items():
        script = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n'
        (commands / name).write_text(script)
        (commands / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(commands), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONUTF8", "1")
    monkeypatch.chdir(tmp_path / "work")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_page(page, empty_folder):
    Reader(page.name).follow(page.read_text("utf-8"))


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


@pytest.mark.parametrize(
    "block",
    [
        "bash\necho hello\n",
        "console\n$ echo hello\ngoodbye\n",
        "console\n$ exit 2\n",
        "console\n$ echo error: none\nerror: none\n",
        "pycon\n>>> 1 + 1\n3\n",
        "omm-wrong\naction a: {0, 1}\noutcome y: [0, 1]\nloss l: a * y\n",
    ],
)
def test_a_false_block_fails(block):
    with pytest.raises(AssertionError):
        Reader("false.md").follow(f"```{block}```\n")


def test_notebook(empty_folder):
    notebook = nbformat.read(ROOT / "examples" / "lesson.ipynb", as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    shutil.rmtree("examples")
    nbclient.NotebookClient(notebook, timeout=600, kernel_name="python3").execute()

    lesson = (ROOT / "docs" / "lesson.md").read_text("utf-8")
    for _, language, body in blocks(lesson):
        if language == "omm":
            name, _, spec = body.removeprefix("# ").partition("\n")
            assert Path(name).read_text("utf-8") == spec
    outputs = [output for cell in cells for output in cell.outputs]
    assert any("The surrogate game" in output.get("text", "") for output in outputs)
    assert any("image/png" in output.get("data", {}) for output in outputs)


def test_every_option_is_documented():
    page = (ROOT / "docs" / "commands.md").read_text("utf-8")
    names = {f"omm {name}" for name in main.commands}
    for command in main.commands.values():
        names |= {flag for each in command.params for flag in each.opts if flag.startswith("--")}
    assert not {name for name in names if not re.search(f"`{name}[` ]", page)}
