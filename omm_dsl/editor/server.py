"""The language server, which offers a `Draft`'s analysis over the Language Server Protocol."""

from __future__ import annotations

from functools import lru_cache
from importlib.metadata import version
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.workspace import TextDocument

from omm_dsl.editor.draft import FILE, Draft
from omm_dsl.errors import Diagnostic, SpecError
from omm_dsl.language.formatter import format_text
from omm_dsl.language.scanner import source_lines

# pygls also ends lines at form feeds and U+2028, which the protocol does not. So edits come as
# whole texts, and its `lines` are never used.
server = LanguageServer("omm", version("omm-dsl"), types.TextDocumentSyncKind.Full)
draft_of = lru_cache(maxsize=8)(Draft)


def serve() -> None:
    # The grammar is built now, so that the first keystroke does not wait for it.
    Draft("param warm = 1")
    server.start_io()


def _document(params: Any) -> TextDocument:
    return server.workspace.get_text_document(params.text_document.uri)


def _line_and_column(document: TextDocument, position: types.Position) -> tuple[int, int]:
    """Convert an editor's position to a line and a column, which count characters from 1.

    Editors count from 0, and mostly in UTF-16 units.
    """
    lines = source_lines(document.source)
    decoded = document.position_codec.position_from_client_units(lines, position)
    if position.line >= len(lines):
        return position.line + 1, 1
    return decoded.line + 1, decoded.character + 1


def _diagnostic(
    document: TextDocument, diagnostic: Diagnostic, severity: types.DiagnosticSeverity
) -> types.Diagnostic:
    line = 0
    ends = [0, 0]
    if span := diagnostic.span:
        length_in_units = document.position_codec.client_num_units
        line = span.line - 1
        ends = [length_in_units(span.text[: column - 1]) for column in (span.column, span.end)]
    where = types.Range(*(types.Position(line, end) for end in ends))
    return types.Diagnostic(
        where, f"{diagnostic.cause}\n{diagnostic.fix}".strip(), severity, source="omm"
    )


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def diagnose(params: Any) -> None:
    """Publish a document's errors and warnings."""
    document = _document(params)
    severity = types.DiagnosticSeverity
    draft = draft_of(document.source)
    diagnostics = [_diagnostic(document, each, severity.Error) for each in draft.errors]
    diagnostics += [_diagnostic(document, each, severity.Warning) for each in draft.warnings]
    server.text_document_publish_diagnostics(
        types.PublishDiagnosticsParams(document.uri, diagnostics, document.version)
    )


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def forget(params: types.DidCloseTextDocumentParams) -> None:
    """Withdraw the diagnostics of a document that was closed."""
    uri = params.text_document.uri
    server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, []))


@server.feature(types.TEXT_DOCUMENT_HOVER)
def hover(params: types.HoverParams) -> types.Hover | None:
    document = _document(params)
    text = draft_of(document.source).hover(*_line_and_column(document, params.position))
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text)) if text else None


@server.feature(types.TEXT_DOCUMENT_COMPLETION)
def complete(params: types.CompletionParams) -> list[types.CompletionItem]:
    document = _document(params)
    completions = draft_of(document.source).completions(
        *_line_and_column(document, params.position)
    )
    kinds = types.CompletionItemKind
    return [
        types.CompletionItem(word, kind=kinds[kind.title()]) for word, kind in completions.items()
    ]


@server.feature(types.TEXT_DOCUMENT_FORMATTING)
def reformat(params: types.DocumentFormattingParams) -> list[types.TextEdit]:
    document = _document(params)
    try:
        text = format_text(document.source, FILE)
    except SpecError:
        return []
    lines = source_lines(document.source)
    end = types.Position(len(lines) - 1, document.position_codec.client_num_units(lines[-1]))
    whole = types.Range(types.Position(0, 0), end)
    return [] if text == document.source else [types.TextEdit(whole, text)]
