"""A project's instruction files, at the start of the context."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from scaffoldbench.agent.features.base import Feature
from scaffoldbench.config import Config
from scaffoldbench.files import content_hash, read_text
from scaffoldbench.record.messages import Text
from scaffoldbench.tools.protocol import ToolError
from scaffoldbench.tools.textfile import load_if_present

MAX_CHARACTERS = 64_000


class InstructionSettings(Config):
    """A scaffold's `[instructions]` table."""

    files: tuple[str, ...] = ("AGENTS.md", "CLAUDE.md")
    """Looked for in each task's repository."""
    include: tuple[Path, ...] = ()
    """Files of the scaffold's own, given in every task."""


class Instructions(Feature):
    """Adds files such as AGENTS.md to the system prompt."""

    reaches_subagents = True

    def __init__(self, settings: InstructionSettings) -> None:
        self._names = settings.files
        self._included = [(path.name, read_text(path, limit=1 << 20)) for path in settings.include]
        self.files = settings.include

    def content(self, *, for_id: bool) -> object:
        return content_hash(self._included) if self._included else None

    def system(self) -> Iterator[Text]:
        seen = {""}
        for name, whole in (*self._included, *self._in_repository()):
            # One file is often a link to the other.
            if (text := whole.strip()) not in seen:
                seen.add(text)
                cut = text[:MAX_CHARACTERS]
                if cut != text:
                    line = whole.count("\n", 0, whole.index(cut) + len(cut)) + 1
                    advice = " Read the file to see it." * ((name, whole) not in self._included)
                    cut += f"\n[The rest is cut, from line {line}.{advice}]"
                yield Text(
                    text=f"The project's instructions, from {name}:\n\n{cut}", segment="instruction_files"
                )

    def _in_repository(self) -> Iterator[tuple[str, str]]:
        for name in self._names:
            with suppress(ToolError):  # a folder, or a binary file
                if file := load_if_present(self.agent.workspace, name):
                    yield name, file.text
