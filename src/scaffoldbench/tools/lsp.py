"""The language server tools `find_definition`, `find_references` and `show_type`.

A model identifies a name by its line and its text, since models count columns badly.
"""

import re
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import Field, PositiveInt

from scaffoldbench.errors import InfraError
from scaffoldbench.formatting import some
from scaffoldbench.navigation.jsonrpc import ServerError
from scaffoldbench.navigation.languages import language_of
from scaffoldbench.navigation.lsp import LanguageServer, Location, Position, install_ty, ty_binary
from scaffoldbench.navigation.paths import is_peripheral
from scaffoldbench.record.messages import Observation
from scaffoldbench.tools.limits import clipped
from scaffoldbench.tools.protocol import ToolError, Workspace
from scaffoldbench.tools.textfile import load, relative_path, split_lines

T = TypeVar("T")

Name = Annotated[str, Field(min_length=1)]
Servers = dict[str, str]
"""For a language (`go`, `cpp`) or else a file suffix (`rb`), the command that starts its server."""

_BUNDLED = "bundled"
_DEFAULT: Servers = {"python": _BUNDLED}
_LANGUAGE_IDS = {"tsx": "typescriptreact"}


def find_definition(
    workspace: Workspace,
    path: str,
    line: PositiveInt,
    name: Name,
    *,
    servers: Servers = _DEFAULT,
    max_results: PositiveInt = 50,
) -> Observation:
    """Find where a name, as used on one line of a file, is defined."""
    found = _ask(LanguageServer.definitions, workspace, path, line, name, servers)
    return _listed(workspace, found, max_results, f"The language server knows no definition of `{name}`.")


def find_references(
    workspace: Workspace,
    path: str,
    line: PositiveInt,
    name: Name,
    *,
    servers: Servers = _DEFAULT,
    max_results: PositiveInt = 50,
) -> Observation:
    """Find every use of what a name on one line of a file stands for."""
    found = _ask(LanguageServer.references, workspace, path, line, name, servers)
    return _listed(workspace, found, max_results, f"The language server knows no use of `{name}`.")


def show_type(
    workspace: Workspace,
    path: str,
    line: PositiveInt,
    name: Name,
    *,
    servers: Servers = _DEFAULT,
    max_characters: PositiveInt = 2000,
) -> Observation:
    """Show the type or signature, and the documentation, of a name on one line of a file."""
    text = _ask(LanguageServer.hover, workspace, path, line, name, servers)
    if len(text) > max_characters:
        first, last = text.count("\n", 0, max_characters) + 1, text.count("\n") + 1
        text = f"{text[:max_characters]}\n[Lines {first}-{last} are cut. Read the definition to see them.]"
    return Observation(text=text or f"The language server knows no type for `{name}`.", kind="search")


def _ask(
    question: Callable[[LanguageServer, Position, float], T],
    workspace: Workspace,
    path: str,
    line: int,
    name: str,
    servers: Servers,
) -> T:
    path = relative_path(workspace, path)
    language = language_of(path) or path.rpartition(".")[2]
    if language not in servers:
        raise ToolError(f"There is no language server for {path}, only for {', '.join(servers)}. Use grep.")
    text = load(workspace, path).text
    column = _column(split_lines(text), line, name, path)
    position = Position(path, _LANGUAGE_IDS.get(language, language), text, line - 1, column)
    try:
        return question(_server(workspace, servers[language]), position, workspace.timeout())
    except ServerError as error:
        raise ToolError(f"The language server failed: {error}. Try again, or use grep.") from error


def _column(lines: list[str], line: int, name: str, path: str) -> int:
    """Where the last part of `name` begins, in UTF-16 units: `total` in `self.total`."""
    name = name.strip().removesuffix("()")
    last = re.split(r"\.|::|->", name)[-1]
    text = lines[line - 1] if line <= len(lines) else ""
    for wanted in (name, last):
        word = re.compile(rf"(?<!\w){re.escape(wanted)}(?!\w)")
        if found := word.search(text):
            return len(text[: found.end() - len(last)].encode("utf-16-le")) // 2
    lines_with_name = [number for number, other in enumerate(lines, 1) if word.search(other)]
    nearest = ", ".join(map(str, sorted(sorted(lines_with_name, key=lambda number: abs(number - line))[:5])))
    where = (
        f"The nearest lines that have it: {nearest}." if lines_with_name else "No line of the file has it."
    )
    raise ToolError(f"`{last}` is not on line {line} of {path}. {where}")


def _listed(workspace: Workspace, found: list[Location], limit: int, otherwise: str) -> Observation:
    ranked = sorted(found, key=lambda location: is_peripheral(location.path))
    shown = ranked[:limit]
    files = {path: _lines_of(workspace, path) for path in {location.path for location in shown}}
    lines = [f"{path}:{line}:{clipped(files[path].get(line, '').rstrip())}" for path, line in shown]
    if len(found) > limit:
        places = some([f"{path}:{line}" for path, line in ranked[limit:]])
        lines.append(f"[{len(found) - limit} more: {places}. Read those files, or search them with grep.]")
    return Observation(text="\n".join(lines) or otherwise, kind="search", details={"matches": len(found)})


def _lines_of(workspace: Workspace, path: str) -> dict[int, str]:
    try:
        return dict(enumerate(split_lines(load(workspace, path).text), 1))
    except ToolError:  # a server may point into an archive
        return {}


def _server(workspace: Workspace, command: str) -> LanguageServer:
    def make() -> LanguageServer:
        sandbox = workspace.sandbox
        server = LanguageServer(sandbox, install_ty(sandbox) if command == _BUNDLED else command)
        workspace.cleanup.callback(server.close)
        return server

    return workspace.once((LanguageServer, command), make)


def _check(servers: Servers = _DEFAULT, **_: Any) -> None:
    if _BUNDLED in servers.values():
        ty_binary()


def _prepare(workspace: Workspace, servers: Servers = _DEFAULT, **_: Any) -> None:
    """Start the servers first. A failure is an `InfraError`, or the arm would be scored without its tools."""
    try:
        for command in servers.values():
            _server(workspace, command).start()
    except ServerError as error:
        raise InfraError(f"The language server {error}. Check `servers`, and the task's image.") from error


for _tool in (find_definition, find_references, show_type):
    vars(_tool).update(check=_check, prepare=_prepare)
