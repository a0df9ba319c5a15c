"""A blocking Model Context Protocol (MCP) client, built on the official SDK."""

import json
import os
import shlex
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import anyio
import anyio.from_thread
import anyio.to_thread
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.shared.message import SessionMessage

from scaffoldbench.errors import InputError, Interrupted, TrialEnded
from scaffoldbench.record.messages import Observation
from scaffoldbench.sandbox.protocol import Process, Sandbox
from scaffoldbench.tools.protocol import ToolError

START_SECONDS = 120
_MAX_PAGES = 100


class McpTool(NamedTuple):
    """A tool that an MCP server lists."""

    name: str
    description: str
    parameters: dict[str, Any]
    read_only: bool


class McpClient:
    """A connection to one MCP server, as a context manager. A lost server raises `ConnectionError`."""

    def __init__(self, server: Any, stack: ExitStack, read_stderr: Callable[[], str] = str) -> None:
        self._server = server
        self._stack = stack
        self._read_stderr = read_stderr

    @classmethod
    def to_url(cls, url: str) -> Self:
        return cls(url, ExitStack())

    @classmethod
    def to_process(
        cls, command: Sequence[str], cwd: Path, env: Mapping[str, str], passed: Sequence[str]
    ) -> Self:
        """Run a server on this machine. It inherits only `passed` and the SDK's default variables."""
        if unset := [name for name in passed if name not in os.environ]:
            raise InputError(f"`{unset[0]}` is not set, and an MCP server's `pass_env` names it. Set it.")
        variables = {**env, **{name: os.environ[name] for name in passed}}
        parameters = StdioServerParameters(command=command[0], args=list(command[1:]), cwd=cwd, env=variables)
        stack = ExitStack()
        log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))  # noqa: SIM115

        def read_stderr() -> str:
            log.seek(0)
            return log.read()

        return cls(stdio_client(parameters, log), stack, read_stderr)

    @classmethod
    def in_sandbox(cls, sandbox: Sandbox, command: Sequence[str], env: Mapping[str, str]) -> Self:
        line = shlex.join(["env", *(f"{name}={value}" for name, value in env.items()), *command])
        return cls(_transport(sandbox.spawn(line)), ExitStack())

    def __enter__(self) -> Self:
        try:
            with self._as_connection_errors():
                self._portal = self._stack.enter_context(anyio.from_thread.start_blocking_portal())
                client = Client(self._server, read_timeout_seconds=START_SECONDS)
                self._client = self._stack.enter_context(self._portal.wrap_async_context_manager(client))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        with suppress(Exception):  # an error in shutting down must not fail the trial
            self._stack.close()

    def tools(self) -> list[McpTool]:
        found: list[types.Tool] = []
        cursor = None
        with self._as_connection_errors():
            for _ in range(_MAX_PAGES):
                page = self._portal.call(partial(self._client.list_tools, cursor=cursor))
                found += page.tools
                if not (cursor := page.next_cursor):
                    break
        return [
            McpTool(
                tool.name,
                (tool.description or tool.name).strip(),
                {"properties": {}, **tool.input_schema},
                bool(tool.annotations and tool.annotations.read_only_hint),
            )
            for tool in found
        ]

    def call(self, name: str, arguments: dict[str, Any], timeout: float) -> Observation:
        with self._as_connection_errors():
            try:
                result = self._portal.call(self._client.call_tool, name, arguments, timeout)
            except MCPError as error:
                if error.code == types.CONNECTION_CLOSED:
                    raise
                late = error.code == types.REQUEST_TIMEOUT
                raise ToolError(f"No answer within {timeout:.0f} seconds." if late else str(error)) from error
        text = "\n".join(map(_as_text, result.content))
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        return Observation(text=text, is_error=bool(result.is_error))

    @contextmanager
    def _as_connection_errors(self) -> Iterator[None]:
        try:
            yield
        except ToolError:
            raise
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            said = self._read_stderr().strip().rpartition("\n")[2][:300]
            raise ConnectionError(
                f"{cause or type(cause).__name__}.{f' It said: {said}.' * bool(said)}"
            ) from error


def _as_text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent():
            return block.text
        case types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink():
            return f"[a link to {block.uri}]"
        case _:
            return f"[{block.type} content, which cannot be shown]"


@asynccontextmanager
async def _transport(process: Process) -> AsyncIterator[tuple[Any, Any]]:
    """MCP's stdio transport (one message a line) over a process in a sandbox."""
    arrive, arriving = anyio.create_memory_object_stream[SessionMessage | Exception]()
    leaving, leave = anyio.create_memory_object_stream[SessionMessage]()

    def receive() -> bytes:
        while True:
            with suppress(TimeoutError):
                return process.receive(1)

    async def read() -> None:
        pending = b""
        with arrive, suppress(OSError, TrialEnded, Interrupted, anyio.BrokenResourceError):
            while data := await anyio.to_thread.run_sync(receive, abandon_on_cancel=True):
                *lines, pending = (pending + data).split(b"\n")
                for line in lines:
                    with suppress(ValueError):  # servers print other things too
                        await arrive.send(SessionMessage(types.jsonrpc_message_adapter.validate_json(line)))

    async def write() -> None:
        with leave, suppress(OSError, TrialEnded, Interrupted):
            async for sent in leave:
                line = sent.message.model_dump_json(by_alias=True, exclude_unset=True)
                await anyio.to_thread.run_sync(process.send, f"{line}\n".encode())

    try:
        async with anyio.create_task_group() as group:
            group.start_soon(read)
            group.start_soon(write)
            yield arriving, leaving
            group.cancel_scope.cancel()
    finally:
        process.close()
