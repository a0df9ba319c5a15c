"""Keeping tools' schemas out of the context until the agent searches for them."""

import re
from collections.abc import Collection, Iterator

from pydantic import Field

from scaffoldbench.agent.features.base import Feature
from scaffoldbench.agent.offers import Offer, function_offer
from scaffoldbench.config import Config
from scaffoldbench.tools.protocol import ToolError, Workspace

SEARCH_TOOL = "search_tools"


class DeferralSettings(Config):
    keep: tuple[str, ...] | None = None
    """Tools that are there from the start. By default, all but MCP servers' and the padding."""
    results: int = Field(default=5, gt=0)
    list_names: bool = False
    """Whether the search tool's description names the deferred tools."""
    description: str = "Find more tools, by name or by what they do. Those found can be called from then on."


class Deferral(Feature):
    def __init__(self, settings: DeferralSettings, usual: Collection[str]) -> None:
        self._settings = settings
        self._loaded = frozenset((SEARCH_TOOL, *(usual if settings.keep is None else settings.keep)))

    def tools(self) -> Iterator[Offer]:
        self._deferred = {
            name: offer for name, offer in self.agent.kit.offers.items() if self.withholds(offer)
        }
        names = f" There are: {', '.join(self._deferred)}." if self._settings.list_names else ""
        yield function_offer(SEARCH_TOOL, self._settings.description + names, self._search, read_only=True)

    def withholds(self, offer: Offer) -> str | None:
        if offer.is_written or offer.spec.name in self._loaded:
            return None
        return f"`{offer.spec.name}` is not loaded. Find it with `{SEARCH_TOOL}` first."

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
            name: 3 * len(wanted & _words(name)) + len(wanted & _words(offer.spec.description))
            for name, offer in self._deferred.items()
        }
        return sorted(filter(scores.get, scores), key=lambda name: -scores[name])[: self._settings.results]


def _words(text: str) -> set[str]:
    return {word.lower().removesuffix("s") for word in re.findall(r"[A-Z]?[a-z]{3,}|[A-Z]{2,}", text)} - {
        "the"
    }
