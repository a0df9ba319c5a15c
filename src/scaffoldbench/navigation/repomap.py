"""A repository's most relevant files and signatures, within a budget of tokens."""

from collections.abc import Collection
from typing import Literal

from pydantic import Field

from scaffoldbench.config import Config
from scaffoldbench.navigation.index import build_index
from scaffoldbench.navigation.paths import is_test
from scaffoldbench.navigation.sources import SandboxSources, Sources
from scaffoldbench.sandbox.protocol import Sandbox


class MapSettings(Config):
    tokens: int = Field(default=4096, ge=1)
    """Never exceeded, at four bytes a token."""
    max_files: int = Field(default=50, ge=1)
    ranking: Literal["blended", "graph"] = "blended"
    """`graph` is PageRank over references alone. `blended` also matches the statement's words."""
    tests: bool = False
    """Whether to map test files that the statement does not name and the agent has not touched."""
    refresh: bool = False
    """Whether to draw the map again, around the files that the agent has touched, as those change."""


def map_of_sandbox(
    sandbox: Sandbox, statement: str, settings: MapSettings, touched: Collection[str] = ()
) -> str:
    return build_map(SandboxSources(sandbox), statement, settings, touched)


def build_map(sources: Sources, statement: str, settings: MapSettings, touched: Collection[str] = ()) -> str:
    """The same files, statement and settings always give the same text."""
    from scaffoldbench.navigation.graph import Graph
    from scaffoldbench.navigation.layout import Entry, lay_out
    from scaffoldbench.navigation.ranking import rank_files
    from scaffoldbench.navigation.words import IDENTIFIER

    listing = sources.listing()
    wanted = {
        path: blob
        for path, blob in listing.items()
        if settings.tests or not is_test(path) or path in touched or path in statement
    }
    index = build_index(sources, wanted or listing)
    if not index:
        return ""
    graph = Graph(index, set(IDENTIFIER.findall(statement)))
    scores = rank_files(index, graph, statement, touched, settings.ranking == "blended")
    ranked = sorted(zip(-scores.round(9), index, strict=True))[: settings.max_files]
    files = [Entry(path, index[path].symbols, [1.0] * len(index[path].symbols)) for _, path in ranked]
    return lay_out(files, settings.tokens)
