"""The `Tool` protocol, and the `Workspace` that a tool is given."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, cast, runtime_checkable

from scaffoldbench.record.messages import Observation, ToolCall
from scaffoldbench.sandbox.protocol import Sandbox

T = TypeVar("T")


class ToolError(Exception):
    """The action failed. The message goes to the model, and should help it to correct itself."""

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = details
        """Facts for the trace."""


@dataclass
class Workspace:
    """What a tool can use of its trial: the sandbox, the statement, and state of its own."""

    sandbox: Sandbox
    statement: str = ""
    timeout: Callable[[], float] = lambda: 120.0
    """The seconds that a command started now may take."""
    cleanup: ExitStack = field(default_factory=ExitStack)
    """Closed when the agent stops."""
    own: Mapping[object, Any] = field(default_factory=dict, repr=False)
    """What an agent does not share with its subagents, such as its memory. `once` looks here first."""
    _shared: dict[object, Any] = field(default_factory=dict, repr=False)
    command_seconds: float = 120.0
    """The most that `timeout` ever gives."""

    def once(self, key: object, make: Callable[[], T]) -> T:
        """Something that tools share for the length of the trial, such as an index, made on first use."""
        if key in self.own:
            return cast(T, self.own[key])
        if key not in self._shared:
            self._shared[key] = make()
        return cast(T, self._shared[key])


@runtime_checkable
class Tool(Protocol):
    """One instance serves every trial of an arm, so what a trial remembers belongs in `Workspace.once`."""

    @property
    def parameters(self) -> dict[str, Any]:
        """A JSON Schema of the arguments."""

    def run(self, arguments: Mapping[str, Any], workspace: Workspace) -> Observation: ...


@runtime_checkable
class TextTool(Tool, Protocol):
    """A tool that the model uses by writing in its reply. Its description joins the system prompt."""

    def find_calls(self, name: str, text: str) -> list[ToolCall]:
        """Each attempt at an action in `text`, malformed ones included, with `id=None`."""
