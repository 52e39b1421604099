"""The docs run, their links lead somewhere, and they leave nothing out."""

import re
import shutil
from pathlib import Path

import nbclient
import nbformat
import pytest

from omm_dsl.cli import main
from tools.pages import FENCE, PAGES, ROOT, Reader, beside_examples, blocks
from tools.reference import reference


@pytest.fixture
def empty_folder(tmp_path):
    with beside_examples(tmp_path):
        yield


def test_the_reference_is_that_of_the_docstrings():
    assert (ROOT / "docs" / "reference.md").read_text("utf-8") == reference()


@pytest.mark.parametrize("start", ["console\n$ echo hello", "pycon\n>>> print('hello')"])
def test_a_stale_output_is_rewritten(start):
    page = "```" + start + "\n{}\n```\n"
    assert Reader("stale.md", rewrites=True).follow(page.format("goodbye")) == page.format("hello")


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
