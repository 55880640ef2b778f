"""`rawguard server`: pushes findings as a file changes, and answers requests for fixes and rules' pages."""

from __future__ import annotations

import asyncio
import codecs
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import to_fs_path

import rawguard
from rawguard.findings.diagnostics import Diagnostic
from rawguard.findings.errors import FileError
from rawguard.findings.source import Source
from rawguard.lint import rules
from rawguard.lint.commands.rule import page_of
from rawguard.lint.engine.settings import Flags, Settings
from rawguard.lint.engine.sources import as_file_error, directives_of, load
from rawguard.lint.fixes.ignoring import with_ignores
from rawguard.lint.server.checks import Checked, Checks
from rawguard.lint.server.translation import SOURCE, Translator, place_in

# Seconds without an edit before the edited file is checked, and then before each other open file is.
_AFTER_EDIT, _BETWEEN_FILES = 0.02, 0.3


class Server(LanguageServer):
    """It checks on the event loop, so a request never meets a check that is half done."""

    def __init__(self, flags: Flags) -> None:
        # pygls splits lines at form feeds too, which would misplace edits that are sent in pieces.
        super().__init__(SOURCE, rawguard.__version__, types.TextDocumentSyncKind.Full)
        self._checks = Checks(flags)
        self._results: dict[str, Checked] = {}  # by path, unless a file has changed since
        self._timer: asyncio.TimerHandle | None = None

    @property
    def _uris(self) -> dict[str, str]:
        """The URI of each open file, by its path."""
        uris = (document.uri for document in self.workspace.text_documents.values())
        return {path: uri for uri in uris if (path := _path_of(uri))}

    @property
    def _translator(self) -> Translator:
        return Translator(self.workspace.position_codec.client_num_units, self._uris)

    def _texts(self) -> dict[str, bytes]:
        documents = {path: self.workspace.get_text_document(uri) for path, uri in self._uris.items()}
        return {path: _as_saved(document.source) for path, document in documents.items()}

    # Findings

    def on_change(self, uri: str | None) -> None:
        """Check every open file again, this one first. A change to one may bear on any other."""
        self._results.clear()
        self._check_later(_AFTER_EDIT, uri and _path_of(uri))

    def _check_later(self, seconds: float, first: str | None = None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._check_next, first)

    def _check_next(self, first: str | None) -> None:
        if pending := [path for path in self._uris if path not in self._results]:
            self._checked(first if first in pending else pending[0])
            self._check_later(_BETWEEN_FILES)

    def _checked(self, path: str) -> Checked:
        """Return a file's result. If that takes a check, the editor is sent the findings."""
        if path not in self._results:
            result = self._results[path] = self._checks.check(path, self._texts())
            translator = self._translator
            diagnostics = [translator.finding(path, finding) for finding in result.findings]
            diagnostics += (translator.gap(path, gap) for gap in result.gaps)
            uri = translator.uri(path)
            version = self.workspace.get_text_document(uri).version
            self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics, version))
        return self._results[path]

    def _findings_at(self, uri: str, wanted: types.Range) -> Iterator[tuple[str, Diagnostic]]:
        """Yield the file's path with each finding that it shows on the lines of a range."""
        path = _path_of(uri)
        for finding in self._checked(path).findings if path in self._uris else ():
            if wanted.start.line <= place_in(path, finding).stored_line - 1 <= wanted.end.line:
                yield path, finding

    # Requests

    def hover(self, uri: str, position: types.Position) -> types.Hover | None:
        for path, finding in self._findings_at(uri, types.Range(position, position)):
            shown = self._translator.range(place_in(path, finding))
            if shown.start <= position <= shown.end:
                page = page_of(rules.load(finding.rule))
                return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, page), shown)
        return None

    def code_actions(self, uri: str, wanted: types.Range) -> list[types.CodeAction]:
        actions: list[types.CodeAction] = []
        for path, finding in self._findings_at(uri, wanted):
            with suppress(FileError), as_file_error():
                actions += self._actions_for(path, finding)
        return actions

    def _actions_for(self, path: str, finding: Diagnostic) -> Iterator[types.CodeAction]:
        translator, home = self._translator, finding.place.path
        source = load(home, self._texts().get(home))
        elsewhere = "" if home == path else f", in {os.path.basename(home)}"

        def action(
            title: str, changes: list[tuple[Source, Source]], *, is_preferred: bool = False
        ) -> types.CodeAction:
            shown = [translator.finding(path, finding)]
            edit = types.WorkspaceEdit(
                {translator.uri(old.path): translator.edits(old, new) for old, new in changes}
            )
            return types.CodeAction(title, types.CodeActionKind.QuickFix, shown, is_preferred, edit=edit)

        if changes := self._checked(path).fix_for(finding):
            is_safe = finding.fix == "safe"
            caution = "" if is_safe else " (review the result)"
            yield action(f"Fix {finding.rule}{elsewhere}{caution}", changes, is_preferred=is_safe)
        ignored, hidden = with_ignores(source, [finding], directives_of)
        if hidden:
            yield action(f"Ignore this {finding.rule}{elsewhere}", [(source, ignored)])


def _path_of(uri: str) -> str:
    """Return a file's path, or nothing for a text that has none yet."""
    path = to_fs_path(uri) if uri.startswith("file:") else None
    return os.path.abspath(path) if path else ""


def _as_saved(text: str) -> bytes:
    """An editor's text is decoded already, so a byte order mark overrules any coding line in it."""
    data = text.removeprefix("\ufeff").encode(errors="replace")
    return data if data.isascii() else codecs.BOM_UTF8 + data


def serve(flags: Flags) -> int:
    Settings(flags)  # A bad flag is an error now, and not in each file.
    server = Server(flags)

    @server.feature(types.TEXT_DOCUMENT_DID_OPEN)
    @server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
    @server.feature(types.TEXT_DOCUMENT_DID_SAVE)
    def changed(params: Any) -> None:
        server.on_change(params.text_document.uri)

    @server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
    def closed(params: types.DidCloseTextDocumentParams) -> None:
        server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(params.text_document.uri, []))
        server.on_change(None)

    @server.feature(types.TEXT_DOCUMENT_HOVER)
    def hover(params: types.HoverParams) -> types.Hover | None:
        return server.hover(params.text_document.uri, params.position)

    @server.feature(types.TEXT_DOCUMENT_CODE_ACTION, types.CodeActionOptions([types.CodeActionKind.QuickFix]))
    def code_actions(params: types.CodeActionParams) -> list[types.CodeAction]:
        return server.code_actions(params.text_document.uri, params.range)

    server.start_io()
    return 0
