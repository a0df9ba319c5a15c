"""A map of the repository in the opening context, and additions to it as the agent moves about."""

from collections.abc import Iterator, Sequence

from scaffoldbench.agent.features.base import Feature
from scaffoldbench.agent.features.output_delimiters import delimited
from scaffoldbench.navigation.repomap import LiveMap, MapSettings
from scaffoldbench.record.messages import Text, ToolResult

_OPENING = (
    "The files most likely to matter, best first, each with the line numbers and signatures of its likeliest "
    "definitions. It is partial, and … marks a cut."
)
_ADDITION = "More of the map, around the files that you have touched."


class RepoMap(Feature):
    """Adds the map to the first message and, with `refresh`, new entries after later steps."""

    def __init__(self, settings: MapSettings, delimit: bool) -> None:
        self._settings = settings
        self._delimit = delimit
        self._touched: frozenset[str] = frozenset()

    def initial_context(self) -> Iterator[Text]:
        workspace = self.agent.workspace
        self._map = LiveMap(workspace.sandbox, workspace.statement, self._settings)
        return self._shown(_OPENING, self._map.opening())

    def after_step(self, results: Sequence[ToolResult]) -> Iterator[Text]:
        used = [(r.kind, r.path) for r in results if r.path and not r.is_error and r.kind in ("file", "edit")]
        if self._settings.refresh and any(kind == "edit" or path not in self._touched for kind, path in used):
            self._touched = self._touched.union(path for _, path in used)
            yield from self._shown(_ADDITION, self._map.refreshed(sorted(self._touched)))

    def _shown(self, heading: str, text: str) -> Iterator[Text]:
        if text:
            body = delimited(text) if self._delimit else text
            yield Text(
                text=f"<repository_map>\n{heading}\n{body}\n</repository_map>", segment="retrieved_code"
            )
