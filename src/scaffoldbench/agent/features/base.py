"""`Feature`: the base class of everything that a scaffold can add to the loop."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol, Self

from scaffoldbench.agent.tool_def import ToolDef
from scaffoldbench.model.protocol import ModelSession
from scaffoldbench.record.events import End
from scaffoldbench.record.messages import Message, Observation, Text, ToolCall, ToolResult
from scaffoldbench.record.trace import TraceWriter
from scaffoldbench.tools.protocol import Workspace

Proceed = Callable[[ToolCall], Observation]

REFUSED_BY = "refused_by"
"""The key in a result's details that names the feature which refused the call."""


class RunningAgent(Protocol):
    """What a feature can use of the loop that it is part of."""

    session: ModelSession
    trace: TraceWriter
    workspace: Workspace
    tool_defs: dict[str, ToolDef]
    history: list[Message]

    def run(self, task: str, max_steps: int) -> End: ...

    def subagent(
        self, system: str, tool_defs: Mapping[str, ToolDef], features: Sequence["Feature"]
    ) -> "RunningAgent": ...


class Feature:
    """Callbacks at fixed points of the loop. Made once with its scaffold; each agent gets a copy."""

    agent: RunningAgent
    reaches_subagents = False
    files: Sequence[Path] = ()
    """The files that it read when it was loaded."""

    def content(self, *, for_id: bool) -> object:
        """Hashes of what it read when it was loaded, for the arm's identity. `None` if it read nothing."""
        return None

    def copy_for(self, agent: RunningAgent) -> Self:
        feature = copy.copy(self)
        feature.agent = agent
        return feature

    def may_write(self, call: ToolCall) -> bool:
        return not self.agent.tool_defs[call.name].read_only

    def on_start(self) -> None:
        """Set up state before the first request. This does not count towards the time limit."""

    def tools(self) -> Iterable[ToolDef]:
        """Tools to add."""
        return ()

    def system(self) -> Iterable[Text]:
        """Text to add to the system prompt."""
        return ()

    def initial_context(self) -> Iterable[Text]:
        """Text to add to the first user message."""
        return ()

    def hidden_reason(self, tool_def: ToolDef) -> str | None:
        """Why the model may not use this tool now, or `None` if it may."""
        return None

    def wrap_tool_call(self, call: ToolCall, proceed: Proceed) -> Observation:
        """Refuse a call, or run it with `proceed` and act on the result."""
        return proceed(call)

    def format_result(self, result: ToolResult) -> ToolResult:
        """Change a result after the output filter, just before the model sees it."""
        return result

    def after_step(self, results: Sequence[ToolResult]) -> Iterable[Text]:
        """Text to add after the results. If the model called no tool, returning text keeps the loop going."""
        return ()

    def on_end(self) -> None:
        """Clean up after the agent's last step, if its sandbox still works."""
