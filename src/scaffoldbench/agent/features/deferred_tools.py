"""Keeping tools' schemas out of the context until the agent searches for them."""

import re
from collections.abc import Collection, Iterator

from pydantic import Field

from scaffoldbench.agent.features.base import Feature
from scaffoldbench.agent.tool_def import ToolDef, function_tool
from scaffoldbench.config import Config
from scaffoldbench.formatting import plural
from scaffoldbench.tools.protocol import ToolError, Workspace

SEARCH_TOOL = "search_tools"


class DeferralSettings(Config):
    """A scaffold's `[deferral]` table."""

    keep: tuple[str, ...] | None = None
    """Tools that are there from the start. By default, all but MCP servers' and the padding."""
    results: int = Field(default=5, gt=0)
    list_names: bool = False
    """Whether the search tool's description names the deferred tools."""
    description: str = "Find more tools, by name or by what they do. Those found can be called from then on."


class DeferredTools(Feature):
    """Hides tools until `search_tools` has found them."""

    def __init__(self, settings: DeferralSettings, usual: Collection[str]) -> None:
        self._settings = settings
        self._loaded = frozenset((SEARCH_TOOL, *(usual if settings.keep is None else settings.keep)))

    def tools(self) -> Iterator[ToolDef]:
        self._deferred = {
            name: tool_def for name, tool_def in self.agent.tool_defs.items() if self.hidden_reason(tool_def)
        }
        names = f" There are: {', '.join(self._deferred)}." if self._settings.list_names else ""
        limit = f" A search by words finds at most {plural(self._settings.results, 'tool')}."
        description = self._settings.description + limit + names
        yield function_tool(SEARCH_TOOL, description, self._search, read_only=True)

    def hidden_reason(self, tool_def: ToolDef) -> str | None:
        if tool_def.is_text_tool or tool_def.spec.name in self._loaded:
            return None
        return f"`{tool_def.spec.name}` is not loaded. Find it with `{SEARCH_TOOL}` first."

    def _search(self, workspace: Workspace, query: str) -> str:
        named = [name for name in dict.fromkeys(re.findall(r"[\w-]+", query)) if name in self._deferred]
        found = named or self._best_matches(_words(query))
        self.agent.trace.note("tool_search", loaded=found)
        if not found:
            raise ToolError("No tool matches. Try other words.")
        self._loaded = self._loaded.union(found)
        return f"You can now call: {', '.join(found)}."

    def _best_matches(self, wanted: set[str]) -> list[str]:
        scores = {
            name: 3 * len(wanted & _words(name)) + len(wanted & _words(tool_def.spec.description))
            for name, tool_def in self._deferred.items()
        }
        return sorted(filter(scores.get, scores), key=lambda name: -scores[name])[: self._settings.results]


def _words(text: str) -> set[str]:
    words = re.findall(r"[A-Z]?[a-z]{3,}|[A-Z]{2,}", text)
    return {word.lower().removesuffix("s") for word in words} - {"the"}
