"""The agent's memory outside the context window: its plan, and an archive of removed text."""

from dataclasses import dataclass, field
from typing import NamedTuple

from scaffoldbench.context.text import one_line
from scaffoldbench.files import content_hash
from scaffoldbench.record.messages import ToolResult

RECALL_TOOL = "recall"
ARCHIVED_AS = "archived_as"
"""The key in a shortened result's details that holds the archive id of its full text."""


class ArchiveEntry(NamedTuple):
    """One archived text, with a label that says where it came from."""

    label: str
    text: str


@dataclass
class Memory:
    """One agent's plan and archive, which compaction does not remove."""

    plan: str = ""
    archive: dict[str, ArchiveEntry] = field(default_factory=dict)
    """Oldest first. Nothing in it returns to the context unless the agent asks."""
    can_recall: bool = False
    """Whether the agent has the `recall` tool, and so whether notices should mention it."""

    def keep(self, label: str, text: str) -> str:
        """Archive `text`, and return its id: a hash, so that the same history gives the same requests."""
        key = content_hash(text.encode(errors="replace"))[:8]
        # Without the tool the archive is never read, and the trace has the full text anyway.
        if self.can_recall:
            self.archive.setdefault(key, ArchiveEntry(label, text))
        return key

    def keep_result(self, result: ToolResult) -> str:
        if ARCHIVED_AS in result.details:
            return str(result.details[ARCHIVED_AS])
        return self.keep(one_line(f"{result.tool} {result.path or ''}"), result.text)

    def hint(self, key: str) -> str:
        return f" {RECALL_TOOL} id: {key}" if self.can_recall else ""

    def shortened(self, result: ToolResult, text: str, **details: object) -> ToolResult:
        """A copy of `result` with `text` in place of its own, which is archived."""
        details = {**result.details, ARCHIVED_AS: self.keep_result(result), **details}
        return result.model_copy(update={"text": text, "details": details})
