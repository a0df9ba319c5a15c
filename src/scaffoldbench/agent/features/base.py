"""The points at which a feature can take part in the loop."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Self

from scaffoldbench.agent.tool_def import ToolDef
from scaffoldbench.record.messages import Observation, Text, ToolCall, ToolResult

if TYPE_CHECKING:
    from scaffoldbench.agent.loop import Loop

Proceed = Callable[[ToolCall], Observation]

REFUSED_BY = "refused_by"
"""The key in a result's details that says the scaffold, not the tool, answered."""


class Feature:
    """Made once, when its scaffold is loaded. Each agent gets a copy, and `begin` sets up its state."""

    agent: "Loop"
    content: object = None
    """What it read when it was loaded, for the arm's hash."""
    reaches_subagents = False

    def copy_for(self, agent: "Loop") -> Self:
        feature = copy.copy(self)
        feature.agent = agent
        return feature

    def on_start(self) -> None:
        """Before the first request. The time that it takes is not the trial's."""

    def tools(self) -> Iterable[ToolDef]:
        return ()

    def system(self) -> Iterable[Text]:
        return ()

    def initial_context(self) -> Iterable[Text]:
        return ()

    def hidden_reason(self, tool_def: ToolDef) -> str | None:
        """Why a tool is not on offer just now."""
        return None

    def wrap_tool_call(self, call: ToolCall, proceed: Proceed) -> Observation:
        return proceed(call)

    def format_result(self, result: ToolResult) -> ToolResult:
        """The last word on what the model sees, after the output gate."""
        return result

    def after_step(self, results: Sequence[ToolResult]) -> Iterable[Text]:
        """What to add after a step's results. With no results the agent has stopped, unless this answers."""
        return ()

    def on_end(self) -> None:
        """After the agent's last step, if its sandbox still works."""
