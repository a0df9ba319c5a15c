"""The points at which a feature can take part in the loop."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Self

from scaffoldbench.agent.offers import Offer
from scaffoldbench.record.messages import Observation, Text, ToolCall, ToolResult

if TYPE_CHECKING:
    from scaffoldbench.agent.loop import Agent

Proceed = Callable[[ToolCall], Observation]

REFUSED_BY = "refused_by"
"""The key in a result's details that says the scaffold, not the tool, answered."""


class Feature:
    """Made once, when its scaffold is loaded. Each agent gets a copy, and `begin` sets up its state."""

    agent: "Agent"
    content: object = None
    """What it read when it was loaded, for the arm's hash."""
    reaches_subagents = False

    def copy_for(self, agent: "Agent") -> Self:
        feature = copy.copy(self)
        feature.agent = agent
        return feature

    def begin(self) -> None:
        """Before the first request. The time that it takes is not the trial's."""

    def tools(self) -> Iterable[Offer]:
        return ()

    def system(self) -> Iterable[Text]:
        return ()

    def opening(self) -> Iterable[Text]:
        return ()

    def withholds(self, offer: Offer) -> str | None:
        """Why a tool is not on offer just now."""
        return None

    def run(self, call: ToolCall, proceed: Proceed) -> Observation:
        return proceed(call)

    def present(self, result: ToolResult) -> ToolResult:
        """The last word on what the model sees, after the output gate."""
        return result

    def remarks(self, results: Sequence[ToolResult]) -> Iterable[Text]:
        """What to add after a step's results. With no results the agent has stopped, unless this answers."""
        return ()

    def finish(self) -> None:
        """After the agent's last step, if its sandbox still works."""
