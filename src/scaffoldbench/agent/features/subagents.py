"""The `task` tool: runs a subagent with an empty context and fewer tools, and returns its answer."""

from collections.abc import Iterator, Sequence
from itertools import count

from pydantic import Field

from scaffoldbench.agent.features.base import Feature
from scaffoldbench.agent.features.deferred_tools import SEARCH_TOOL
from scaffoldbench.agent.features.skills import SKILL_TOOL
from scaffoldbench.agent.tool_def import ToolDef, function_tool
from scaffoldbench.config import Config
from scaffoldbench.errors import TrialEnded
from scaffoldbench.formatting import plural
from scaffoldbench.record.messages import Observation, Text, ToolResult
from scaffoldbench.tools.protocol import ToolError, Workspace

TASK_TOOL = "task"

_OUT_OF_TOKENS = "subagent_tokens"
_OWN_STOPS = {
    "max_steps": "ran out of steps",
    _OUT_OF_TOKENS: "ran out of tokens",
    "context_overflow": "filled its context window",
    "refusal": "refused",
}
"""Any other reason to stop, such as the trial's cost limit, stops the agent that started it too."""


class SubagentSettings(Config):
    """A scaffold's `[subagent]` table."""

    tools: tuple[str, ...] | None = None
    """By default, the read-only ones."""
    max_depth: int = Field(default=1, ge=1, le=5)
    max_subagents: int = Field(default=10, gt=0)
    """In one trial, at all depths."""
    max_steps: int = Field(default=20, gt=0)
    max_tokens: int = Field(default=500_000, gt=0)
    """For each subagent, with those that it starts."""
    description: str = (
        "Hand a question or a job to a subagent, and get only its answer. Use it for work whose details "
        "you do not need, such as a wide search. It knows nothing but your prompt."
    )
    system: str = (
        "You are helping a software engineer in a repository. Do what the prompt asks, and no more. Then "
        "reply with a short, complete answer, with paths and line numbers, and take no action. "
        "The engineer sees nothing else of your work."
    )


class Subagents(Feature):
    """Adds the `task` tool."""

    def __init__(self, settings: SubagentSettings, depth: int = 0, ceiling: int | None = None) -> None:
        self._settings = settings
        self._depth = depth
        self._ceiling = ceiling

    def tools(self) -> Iterator[ToolDef]:
        tool_defs = self._subagent_tools()
        settings = self._settings
        description = (
            f"{settings.description.strip()} Its tools: {', '.join(tool_defs) or 'none'}. It has "
            f"{plural(settings.max_steps, 'step')} and {settings.max_tokens:,} tokens. "
            f"At most {plural(settings.max_subagents, 'subagent')} can be started."
        )
        read_only = all(tool_def.read_only for tool_def in tool_defs.values())
        yield function_tool(TASK_TOOL, description, self._task, read_only=read_only)

    def _subagent_tools(self) -> dict[str, ToolDef]:
        listed = self._settings.tools
        return {
            name: tool_def
            for name, tool_def in self.agent.tool_defs.items()
            if name not in (TASK_TOOL, SKILL_TOOL, SEARCH_TOOL)
            and (tool_def.read_only if listed is None else name in listed)
        }

    def _task(self, workspace: Workspace, prompt: str) -> Observation:
        settings, parent = self._settings, self.agent
        if not prompt.strip():
            raise ToolError("`prompt` is empty. Say what the subagent should do.")
        if next(workspace.once(Subagents, lambda: count(1))) > settings.max_subagents:
            raise ToolError(f"All {settings.max_subagents} subagents have been used. Do the rest yourself.")
        # A subagent's own subagents draw on its tokens.
        ceiling = self._ceiling or parent.session.ledger.usage.total + settings.max_tokens
        features: list[Feature] = [_SubagentLimit(ceiling, settings.max_steps)]
        if self._depth + 1 < settings.max_depth:
            features.append(Subagents(settings, self._depth + 1, ceiling))
        agent = parent.subagent(settings.system, self._subagent_tools(), features)
        end = agent.run(prompt, settings.max_steps)
        details = {"span": agent.trace.span, "stop": end.stop, "steps": agent.trace.step}
        if end.stop == "done":
            return Observation(text=agent.history[-1].text, details=details)
        if end.stop in _OWN_STOPS:
            raise ToolError(f"The subagent {_OWN_STOPS[end.stop]}, and gave no answer.", **details)
        raise TrialEnded(end.stop, end.detail)


class _SubagentLimit(Feature):
    """Warns a subagent at its limit, and gives it one last step in which to answer."""

    def __init__(self, ceiling: int, max_steps: int) -> None:
        self._ceiling = ceiling
        self._max_steps = max_steps
        self._warned = False

    def after_step(self, results: Sequence[ToolResult]) -> Iterator[Text]:
        is_spent = self.agent.session.ledger.usage.total >= self._ceiling
        if results and is_spent and self._warned:
            raise TrialEnded(_OUT_OF_TOKENS)
        if results and (is_spent or self.agent.trace.step == self._max_steps - 1):
            self._warned = True
            yield Text(text="Your budget is spent. Answer now with what you have, and take no action.")
