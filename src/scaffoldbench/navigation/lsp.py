"""A Language Server Protocol (LSP) client for a server that runs in the sandbox."""

import os
import posixpath
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from scaffoldbench.errors import InfraError, InputError
from scaffoldbench.lookup import require_extra
from scaffoldbench.navigation.jsonrpc import JsonRpcClient, ServerError
from scaffoldbench.navigation.sources import SandboxSources
from scaffoldbench.sandbox.protocol import Sandbox

_START_TIMEOUT = 120
_CREATED, _CHANGED, _DELETED = 1, 2, 3
_CAPABILITIES = {
    "workspace": {"didChangeWatchedFiles": {"dynamicRegistration": True}},
    "textDocument": {"hover": {"contentFormat": ["plaintext"]}},
}


class Position(NamedTuple):
    """A position in a file, with the file's text. As in LSP, it counts from 0 and in UTF-16 units."""

    path: str
    language: str
    text: str
    line: int
    character: int


class Location(NamedTuple):
    """A line of a file, in the server's answer."""

    path: str
    line: int
    """Counted from 1."""


class LanguageServer:
    """Starts a language server on first use, and tells it of changed files before each query.

    Its methods raise `ServerError`, after which the next call restarts the server.
    """

    def __init__(self, sandbox: Sandbox, command: str) -> None:
        self._sandbox = sandbox
        self._command = command
        self._log = f"{sandbox.tmpdir}/language-server.log"
        self._connection: JsonRpcClient | None = None
        self._files: dict[str, str] = {}

    def definitions(self, at: Position, timeout: float) -> list[Location]:
        return self._locations(self._ask("definition", at, timeout))

    def references(self, at: Position, timeout: float) -> list[Location]:
        return self._locations(self._ask("references", at, timeout, context={"includeDeclaration": True}))

    def hover(self, at: Position, timeout: float) -> str:
        return _text_of(self._ask("hover", at, timeout)).strip()

    def start(self) -> JsonRpcClient:
        if self._connection is None:
            self._files = SandboxSources(self._sandbox).listing()
            process = self._sandbox.spawn(f"exec 2>{shlex.quote(self._log)}\n{self._command}")
            self._connection = JsonRpcClient(process)
            root = self._uri(".")
            folders = [{"uri": root, "name": "repository"}]
            params = {"processId": None, "rootUri": root, "workspaceFolders": folders}
            try:
                self._connection.request(
                    "initialize", params | {"capabilities": _CAPABILITIES}, _START_TIMEOUT
                )
                self._connection.notify("initialized", {})
            except ServerError as error:
                self.close()
                raise ServerError(
                    f"`{self._command}` did not start: {self._read_stderr() or error}"
                ) from error
        return self._connection

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None

    def _ask(self, question: str, at: Position, timeout: float, **extra: Any) -> Any:
        connection = self.start()
        document = {"uri": self._uri(at.path)}
        opened = {**document, "languageId": at.language, "version": 1, "text": at.text}
        position = {"line": at.line, "character": at.character}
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

    def _report_changes(self, connection: JsonRpcClient) -> None:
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

    def _read_stderr(self) -> str:
        with suppress(OSError):
            return self._sandbox.read(self._log).decode(errors="replace").strip()[-300:]
        return ""


def ty_binary() -> Path:
    """The path of `ty`, the Python language server. It is one binary, so needs nothing of the task's."""
    if chosen := os.environ.get("SCAFFOLDBENCH_TY"):
        if not Path(chosen).is_file():
            raise InputError(f"SCAFFOLDBENCH_TY: there is no file at {chosen}. Point it at a `ty` binary.")
        return Path(chosen)
    require_extra("lsp", "ty")
    from ty import find_ty_bin

    return Path(find_ty_bin())


def install_ty(sandbox: Sandbox) -> str:
    """Copy `ty` into the sandbox, and return the command that starts it."""
    path = f"{sandbox.tmpdir}/ty"
    program = shlex.quote(path)
    if sandbox.run(f"{program} --version", timeout=_START_TIMEOUT).ok:  # already there, from a snapshot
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
