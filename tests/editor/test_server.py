"""`omm lsp` as a process, through pygls' own client."""

import asyncio
import sys

import pytest
from lsprotocol import types
from pygls.lsp.client import LanguageClient

from omm_dsl.editor.draft import Draft
from tests.catalogue.entries import EXAMPLES

URI = "file:///draft.omm"
DOCUMENT = types.TextDocumentIdentifier(URI)
GOOD = """set P = grid(0, 1, 4)
context spare: real
action p:P
outcome y: {0, 1}
require fair[v in P] when p == v: mean(y) == mean(p) within 0.125
"""
# Python ends lines at the two characters in the comment, and the protocol does not.
BROKEN = """set P = grid(0, 1, 4  # a\u2028b\fc
action p: P
action q: {"😀", "b"}
outcome y: {0, 1}
track a: p
loss l: (q == "😀") * yy
"""


async def converse():
    """Take the server through one editing session, and return its replies by name."""
    client = LanguageClient("test", "1")
    published = asyncio.Queue()
    replies = {}

    @client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
    def receive(params):
        published.put_nowait(params.diagnostics)

    async def hover(line, character):
        place = types.HoverParams(DOCUMENT, types.Position(line, character))
        return (await client.text_document_hover_async(place)).contents.value

    async def complete(line, character):
        place = types.CompletionParams(DOCUMENT, types.Position(line, character))
        return {item.label for item in await client.text_document_completion_async(place)}

    await client.start_io(sys.executable, "-m", "omm_dsl", "lsp", "--stdio")
    greeting = await client.initialize_async(types.InitializeParams(types.ClientCapabilities()))
    replies["sync"] = greeting.capabilities.text_document_sync.change
    client.initialized(types.InitializedParams())
    item = types.TextDocumentItem(URI, "omm", 1, GOOD)
    client.text_document_did_open(types.DidOpenTextDocumentParams(item))
    replies["warnings"] = await published.get()
    replies["hovers"] = [
        await hover(4, 9),
        await hover(4, 26),
        await hover(4, 31),
        await hover(0, 4),
    ]
    replies["words"] = await complete(5, 0), await complete(4, 39)
    request = types.DocumentFormattingParams(DOCUMENT, types.FormattingOptions(4, True))
    replies["edits"] = await client.text_document_formatting_async(request)
    change = [types.TextDocumentContentChangeWholeDocument(BROKEN)]
    later = types.VersionedTextDocumentIdentifier(2, URI)
    client.text_document_did_change(types.DidChangeTextDocumentParams(later, change))
    replies["errors"] = await published.get()
    replies["past"] = await hover(3, 8)
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()
    return replies


@pytest.fixture(scope="module")
def replies():
    return asyncio.run(asyncio.wait_for(converse(), 120))


def test_edits_come_as_whole_texts(replies):
    assert replies["sync"] == types.TextDocumentSyncKind.Full


def test_a_warning_comes_on_opening(replies):
    (warning,) = replies["warnings"]
    assert warning.severity == types.DiagnosticSeverity.Warning
    assert "spare" in warning.message


def test_errors_go_on_past_a_broken_statement_and_do_not_echo_it(replies):
    first, second = replies["errors"]
    assert first.range.start.line == 0
    assert "'yy'" in second.message
    # The emoji takes two UTF-16 units.
    assert (second.range.start.line, second.range.start.character) == (5, 22)
    assert "2 possible values" in replies["past"]


def test_hover_gives_the_domain_the_range_and_the_coordinates(replies):
    statement, action, index, members = replies["hovers"]
    assert "10 coordinates. Range: [-1.125, 0.875]" in statement
    assert "action p: P" in action
    assert "5 possible values. Range: [0, 1]" in action
    assert "v in P" in index
    assert "5 members" in members


def test_completion_fits_the_place(replies):
    at_start, inside = replies["words"]
    assert "require" in at_start
    assert "mean" not in at_start
    assert {"y", "p", "v", "mean", "within"} <= inside
    assert "require" not in inside


def test_formatting_is_that_of_fmt(replies):
    assert [edit.new_text for edit in replies["edits"]] == [GOOD.replace("p:P", "p: P")]
    assert replies["edits"][0].range.end == types.Position(5, 0)


def test_every_beginning_of_a_spec_gets_an_answer():
    text = (EXAMPLES / "adaptive_intervals.omm").read_text()
    for end in range(0, len(text), 7):
        draft = Draft(text[:end])
        line = text.count("\n", 0, end) + 1
        assert draft.errors or "require" in text[:end]
        assert "set" in draft.completions(line, 1)
        assert draft.hover(1, 3) is None
