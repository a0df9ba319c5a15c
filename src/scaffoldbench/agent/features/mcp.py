"""Tools that come from an MCP server."""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, model_validator

from scaffoldbench import lookup
from scaffoldbench.agent.features.base import Feature
from scaffoldbench.agent.tool_def import ToolDef, ToolEntry
from scaffoldbench.config import Config, suggest
from scaffoldbench.errors import InfraError, InputError
from scaffoldbench.files import content_hash
from scaffoldbench.record.messages import Observation, ToolSpec
from scaffoldbench.sandbox.protocol import MAX_FILE_BYTES
from scaffoldbench.tools.protocol import ToolError, Workspace
from scaffoldbench.user_code import without_comments

if TYPE_CHECKING:
    from scaffoldbench.tools.mcp_client import McpClient, McpTool


class McpSettings(Config):
    """One of a scaffold's `[mcp.NAME]` tables."""

    command: tuple[str, ...] = ()
    """On this machine, `{python}` is the Python that runs scaffoldbench."""
    url: str | None = Field(default=None, pattern=r"^https?://")
    in_sandbox: bool = False
    """Whether the command runs in the trial's sandbox, where it can see the repository."""
    cwd: Path = Path()
    """Where a command runs on this machine, and where the files that it names are."""
    env: dict[str, str] = Field(default_factory=dict)
    pass_env: tuple[str, ...] = ()
    """Variables of this machine to hand on. Their values are never stored."""
    tools: tuple[str, ...] | None = None
    """By default, all that it has."""

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command` or `url`.")
        if self.in_sandbox and (self.url or self.pass_env):
            raise ValueError("a server in the sandbox takes neither `url` nor `pass_env`. Remove one.")
        return self


@dataclass(frozen=True)
class _ServedTool:
    server: "McpServer"
    name: str
    parameters: dict[str, Any]

    def run(self, arguments: Mapping[str, Any], workspace: Workspace) -> Observation:
        try:
            return self.server.connection(workspace).call(self.name, dict(arguments), workspace.timeout())
        except ConnectionError as error:
            # In the sandbox the agent may have killed it, and what the agent breaks counts.
            trouble = ToolError if self.server.settings.in_sandbox else InfraError
            raise trouble(f"The MCP server `{self.server.name}` failed: {error}") from error


class McpServer(Feature):
    """Adds a server's tools. Each trial has its own process; on this machine it starts at the first call."""

    def __init__(
        self, name: str, settings: McpSettings, entries: Mapping[str, ToolEntry], path: Path
    ) -> None:
        lookup.require_extra("mcp", "mcp")
        self.name = name
        self.settings = settings
        self._entries = {key: entry for key, entry in entries.items() if key.startswith(f"{name}__")}
        self._path = path
        self._files = dict(_files_named(settings))
        self._tool_defs: list[ToolDef] = []
        if not settings.in_sandbox:
            try:
                with self._connect_here() as connection:
                    self._tool_defs = list(self._tool_defs_of(connection.tools()))
            except ConnectionError as error:
                raise InputError(f"{path}: mcp.{name}: {error} Check that the server runs.") from error
        self.files = [settings.cwd / word for word in self._files]

    def content(self, *, for_id: bool) -> object:
        files = [
            without_comments(data) if for_id and word.endswith(".py") else data
            for word, data in self._files.items()
        ]
        entries = self._entries.items()
        return {
            "files": content_hash(*files),
            "tools": [[tool_def.spec.model_dump(), tool_def.read_only] for tool_def in self._tool_defs],
            "entries": {
                key: entry.model_dump(mode="json", exclude_defaults=for_id) for key, entry in entries
            },
        }

    def on_start(self) -> None:
        if self.settings.in_sandbox:
            try:
                self._tool_defs = list(self._tool_defs_of(self.connection(self.agent.workspace).tools()))
            except ConnectionError as error:
                raise InfraError(
                    f"{self._path}: mcp.{self.name} did not start in the sandbox: {error}"
                ) from error

    def tools(self) -> list[ToolDef]:
        return self._tool_defs

    def connection(self, workspace: Workspace) -> "McpClient":
        def connect() -> "McpClient":
            opened = self._connect_inside(workspace) if self.settings.in_sandbox else self._connect_here()
            return workspace.cleanup.enter_context(opened)

        return workspace.once((McpServer, self.name), connect)

    def _connect_here(self) -> "McpClient":
        from scaffoldbench.tools.mcp_client import McpClient

        settings = self.settings
        if settings.url:
            return McpClient.to_url(settings.url)
        command = [sys.executable if word == "{python}" else word for word in settings.command]
        return McpClient.to_process(command, settings.cwd, settings.env, settings.pass_env)

    def _connect_inside(self, workspace: Workspace) -> "McpClient":
        from scaffoldbench.tools.mcp_client import McpClient

        folder = f"{workspace.sandbox.tmpdir}/mcp/{self.name}"
        copies = {word: f"{folder}/{Path(word).name}" for word in self._files}
        for word, data in self._files.items():
            workspace.sandbox.write(copies[word], data)
        command = [copies.get(word, word) for word in self.settings.command]
        return McpClient.in_sandbox(workspace.sandbox, command, self.settings.env)

    def _tool_defs_of(self, listed: "list[McpTool]") -> Iterator[ToolDef]:
        served = {re.sub(r"[^A-Za-z0-9_-]", "_", f"{self.name}__{tool.name}")[:64]: tool for tool in listed}
        if len(served) < len(listed):
            raise InputError(
                f"{self._path}: mcp.{self.name}: two tools' names collide. Shorten the server's."
            )
        for wanted, known in ((self.settings.tools or (), [t.name for t in listed]), (self._entries, served)):
            if missing := [name for name in wanted if name not in known]:
                advice = suggest(missing[0], known)
                raise InputError(f"{self._path}: mcp.{self.name} has no tool `{missing[0]}`. {advice}")
        for name, tool in served.items():
            entry = self._entries.get(name, ToolEntry())
            if entry.enabled and (self.settings.tools is None or tool.name in self.settings.tools):
                spec = ToolSpec(name=name, description=tool.description, parameters=tool.parameters)
                tool_def = ToolDef(_ServedTool(self, tool.name, tool.parameters), spec, tool.read_only)
                yield tool_def.with_overrides(entry, f"{self._path}: tools.{name}")


def _files_named(settings: McpSettings) -> Iterator[tuple[str, bytes]]:
    """The server's own files among the words of its command. Installed programs and data are passed over."""
    for index, word in enumerate(settings.command):
        path = settings.cwd / word
        if not (word.startswith("/") and (settings.in_sandbox or index == 0)):
            with suppress(OSError, ValueError):  # most words are not the names of files
                if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
                    yield word, path.read_bytes()
