"""A repository's most relevant files and signatures, within a budget of tokens."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from pydantic import PositiveInt

from scaffoldbench.config import Config
from scaffoldbench.navigation.index import build_index
from scaffoldbench.navigation.map_layout import Candidate, MapEntry, fit, full_size, render_map
from scaffoldbench.navigation.paths import is_test
from scaffoldbench.navigation.sources import SandboxSources, Sources
from scaffoldbench.record.tokens import CHARS_PER_TOKEN
from scaffoldbench.sandbox.protocol import Sandbox

# A line is left out if a whole map of such lines would be less likely than this to name what to change.
_LEAST_GAIN = 0.05
# A small repository is quick to search, so a long map of it costs more than it saves.
_MAX_SHARE = 0.45
_ALWAYS_ALLOWED = 400 * CHARS_PER_TOKEN


class MapSettings(Config):
    """A scaffold's `[repomap]` table."""

    tokens: PositiveInt = 4096
    """Never exceeded, at four bytes a token. The map is shorter when the rest is unlikely to matter."""
    max_files: PositiveInt = 50
    ranking: Literal["blended", "graph"] = "blended"
    """`graph` is PageRank over references alone. `blended` also matches the statement's words."""
    tests: bool = False
    """Whether to map test files that the statement does not name and the agent has not touched."""
    refresh: bool = False
    """Whether to draw the map again around the files that the agent touches, and show what is new in it."""
    refresh_tokens: PositiveInt = 512
    """The budget of each such addition."""


@dataclass
class LiveMap:
    """One trial's map. It is only added to, since changing an old message invalidates the prompt cache."""

    sandbox: Sandbox
    statement: str
    settings: MapSettings
    _seen: set[tuple[str, str]] = field(default_factory=set)

    def opening(self) -> str:
        return self._show(self._draw(()))

    def refreshed(self, touched: Collection[str]) -> str:
        """What the map around `touched` has that the model has not been shown. Often that is nothing."""
        news = []
        for file, lines in self._draw(touched):
            if unseen := {i: file.probabilities[i] for i in lines if _identity(file, i) not in self._seen}:
                news.append(file._replace(probability=0, probabilities=unseen))
        return self._show(fit(news, self.settings.refresh_tokens * CHARS_PER_TOKEN))

    def _draw(self, touched: Collection[str]) -> list[MapEntry]:
        return draw(SandboxSources(self.sandbox), self.statement, self.settings, touched)

    def _show(self, entries: list[MapEntry]) -> str:
        self._seen.update(_identity(file, i) for file, lines in entries for i in lines)
        return render_map(entries)


def build_map(sources: Sources, statement: str, settings: MapSettings) -> str:
    """The same files, statement and settings always give the same text."""
    return render_map(draw(sources, statement, settings))


def draw(
    sources: Sources, statement: str, settings: MapSettings, touched: Collection[str] = ()
) -> list[MapEntry]:
    from scaffoldbench.navigation.ranking import BlendedRanking, Ranking

    def keep(path: str) -> bool:
        return settings.tests or not is_test(path) or path in touched or path in statement

    index = build_index(sources, sources.listing(keep) or sources.listing())
    if not index:
        return []
    ranking = (BlendedRanking if settings.ranking == "blended" else Ranking)(index, statement, touched)
    size = min(settings.tokens * CHARS_PER_TOKEN, max(_ALWAYS_ALLOWED, int(_MAX_SHARE * full_size(index))))
    return fit(ranking.candidates(settings.max_files), size, _LEAST_GAIN / size)


def _identity(file: Candidate, index: int) -> tuple[str, str]:
    # Without its line: an edit moves everything below it, which tells the model nothing new.
    symbol = file.symbols[index]
    return file.path, f"{symbol.qualified} {symbol.signature}"
