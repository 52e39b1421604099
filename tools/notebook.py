"""Make the notebook from the lesson, so that the two never differ."""

import doctest
import re

import nbclient
import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from tools.pages import FENCE, ROOT

PATH = ROOT / "examples" / "lesson.ipynb"
KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}
SETUP = "%matplotlib inline"


def sources(language: str, body: str) -> list[str]:
    """The code cells for one block of the lesson."""
    if language == "omm":
        return [f"%%writefile {body.removeprefix('# ').strip()}"]
    assert language != "console", "a notebook must not need a shell"
    if language == "python":
        return [body.strip()]
    cells = [""]
    for example in doctest.DocTestParser().get_examples(body):
        cells[-1] += example.source
        # A cell shows only its last value.
        cells += [""] * bool(example.want or example.source.startswith("def "))
    return [cell.strip() for cell in cells if cell]


def unexecuted() -> nbformat.NotebookNode:
    lesson = (ROOT / "docs" / "lesson.md").read_text("utf-8")
    lesson = re.sub(
        r"Save each spec.*?as a notebook\.",
        "Install omm-dsl, and run the cells in order.",
        lesson,
        flags=re.S,
    )
    lesson = re.sub(r"\]\((?=\w+\.md)", "](../docs/", lesson)
    cells = []
    start = 0
    for block in FENCE.finditer(lesson):
        if block[3] != "text":
            prose = lesson[start : block.start()].strip()
            start = block.end()
            cells += [new_markdown_cell(prose)] if prose else []
            cells += map(new_code_cell, sources(block[3], block[4]))
    cells = [new_code_cell(SETUP), *cells, new_markdown_cell(lesson[start:].strip())]
    for number, cell in enumerate(cells):
        cell.id = f"cell-{number}"
    return new_notebook(cells=cells, metadata={"kernelspec": KERNEL})


def executed() -> nbformat.NotebookNode:
    """Run it in the current folder."""
    client = nbclient.NotebookClient(
        unexecuted(), timeout=600, record_timing=False, coalesce_streams=True
    )
    return client.execute()
