"""A language server in a sandbox, kept in step with files that anything may have changed."""

import os
import posixpath
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from scaffoldbench.errors import InfraError, InputError
from scaffoldbench.lookup import require_extra
from scaffoldbench.navigation.jsonrpc import Connection, ServerError
from scaffoldbench.navigation.sources import SandboxSources
from scaffoldbench.sandbox.protocol import Sandbox

_START_TIMEOUT = 120
_CREATED, _CHANGED, _DELETED = 1, 2, 3
_CAPABILITIES = {
    "workspace": {"didChangeWatchedFiles": {"dynamicRegistration": True}},
    "textDocument": {"hover": {"contentFormat": ["plaintext"]}},
}


class Place(NamedTuple):
    """Counted from 0, as the protocol does, with `character` in UTF-16 units."""

    path: str
    language: str
    text: str
    line: int
    character: int


class Location(NamedTuple):
    path: str
    line: int
    """Counted from 1."""


class LanguageServer:
    """Its methods raise `ServerError`, after which the next call starts the server afresh."""

    def __init__(self, sandbox: Sandbox, command: str) -> None:
        self._sandbox = sandbox
        self._command = command
        self._log = f"{sandbox.tmpdir}/language-server.log"
        self._connection: Connection | None = None
        self._files: dict[str, str] = {}

    def definitions(self, place: Place, timeout: float) -> list[Location]:
        return self._locations(self._ask("definition", place, timeout))

    def references(self, place: Place, timeout: float) -> list[Location]:
        return self._locations(self._ask("references", place, timeout, context={"includeDeclaration": True}))

    def hover(self, place: Place, timeout: float) -> str:
        return _text_of(self._ask("hover", place, timeout)).strip()

    def start(self) -> Connection:
        if self._connection is None:
            self._files = SandboxSources(self._sandbox).listing()
            process = self._sandbox.spawn(f"exec 2>{shlex.quote(self._log)}\n{self._command}")
            self._connection = Connection(process)
            root = self._uri(".")
            folders = [{"uri": root, "name": "repository"}]
            hello = {"processId": None, "rootUri": root, "workspaceFolders": folders}
            try:
                self._connection.request(
                    "initialize", hello | {"capabilities": _CAPABILITIES}, _START_TIMEOUT
                )
                self._connection.notify("initialized", {})
            except ServerError as error:
                self.close()
                raise ServerError(
                    f"`{self._command}` did not start: {self._last_words() or error}"
                ) from error
        return self._connection

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _ask(self, question: str, place: Place, timeout: float, **extra: Any) -> Any:
        connection = self.start()
        document = {"uri": self._uri(place.path)}
        opened = {**document, "languageId": place.language, "version": 1, "text": place.text}
        position = {"line": place.line, "character": place.character}
        try:
            self._report_changes(connection)
            connection.notify("textDocument/didOpen", {"textDocument": opened})
            params = {"textDocument": document, "position": position, **extra}
            answer = connection.request(f"textDocument/{question}", params, timeout)
            # While a document is open, the server ignores what is on disk.
            connection.notify("textDocument/didClose", {"textDocument": document})
        except ServerError:
            self.close()
            raise
        return answer

    def _report_changes(self, connection: Connection) -> None:
        before, now = self._files, SandboxSources(self._sandbox).listing()
        self._files = now
        changes = [
            {
                "uri": self._uri(path),
                "type": _DELETED if path not in now else _CHANGED if path in before else _CREATED,
            }
            for path in sorted(before | now)
            if before.get(path) != now.get(path)
        ]
        if changes:
            connection.notify("workspace/didChangeWatchedFiles", {"changes": changes})

    def _locations(self, answer: Any) -> list[Location]:
        found = set()
        for location in answer if isinstance(answer, list) else [answer]:
            match location:
                case {"uri": str(uri), "range": {"start": {"line": int(line)}}} | {
                    "targetUri": str(uri),
                    "targetSelectionRange": {"start": {"line": int(line)}},
                }:
                    path = unquote(uri.removeprefix("file://")).removeprefix(f"{self._sandbox.workdir}/")
                    found.add(Location(path, line + 1))
        return sorted(found)

    def _uri(self, path: str) -> str:
        return "file://" + quote(posixpath.normpath(posixpath.join(self._sandbox.workdir, path)))

    def _last_words(self) -> str:
        with suppress(OSError):
            return self._sandbox.read(self._log).decode(errors="replace").strip()[-300:]
        return ""


def ty_binary() -> Path:
    """Python's language server is one file, which is copied in and leaves the task's own Python alone."""
    if chosen := os.environ.get("SCAFFOLDBENCH_TY"):
        if not Path(chosen).is_file():
            raise InputError(f"SCAFFOLDBENCH_TY: there is no file at {chosen}. Point it at a `ty` binary.")
        return Path(chosen)
    require_extra("lsp", "ty")
    from ty import find_ty_bin

    return Path(find_ty_bin())


def install_ty(sandbox: Sandbox) -> str:
    """The command that starts it."""
    path = f"{sandbox.tmpdir}/ty"
    program = shlex.quote(path)
    if sandbox.run(f"{program} --version", timeout=_START_TIMEOUT).ok:  # in a snapshot
        return f"exec {program} server"
    try:
        sandbox.write(path, ty_binary().read_bytes())
    except OSError as error:
        raise InfraError(f"`ty` cannot be copied into the sandbox: {error}") from error
    tried = sandbox.run(f"chmod +x {program} && {program} --version", timeout=_START_TIMEOUT)
    if not tried.ok:
        raise InfraError(
            f"This machine's `ty` does not run in the sandbox: {tried.text.strip()[-300:]}\n"
            "Point SCAFFOLDBENCH_TY at a Linux build for the sandbox's processor, or set `servers.python`."
        )
    return f"exec {program} server"


def _text_of(contents: Any) -> str:
    match contents:
        case {"contents": inner} | {"value": inner}:
            return _text_of(inner)
        case list():
            return "\n".join(map(_text_of, contents))
        case str():
            return contents
    return ""
