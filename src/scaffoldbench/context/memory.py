"""What outlives compaction: the agent's plan, and an archive that it may consult."""

from dataclasses import dataclass, field
from typing import NamedTuple

from scaffoldbench.context.text import one_line
from scaffoldbench.files import content_hash
from scaffoldbench.record.messages import ToolResult

RECALL_TOOL = "recall"
ARCHIVED_AS = "archived_as"
"""The key in a result's details that says it is a remnant, and names the whole."""


class Entry(NamedTuple):
    label: str
    text: str


@dataclass
class Memory:
    plan: str = ""
    archive: dict[str, Entry] = field(default_factory=dict)
    """Oldest first. Nothing in it returns to the context unless the agent asks."""
    can_recall: bool = False
    """Whether the agent has the tool, and so whether notices should mention it."""

    def keep(self, label: str, text: str) -> str:
        """Archive `text`, and return its id: a hash, so that the same history gives the same requests."""
        key = content_hash(text.encode(errors="replace"))[:8]
        # Without the tool nothing could ever read it, and the trace has it all.
        if self.can_recall:
            self.archive.setdefault(key, Entry(label, text))
        return key

    def keep_result(self, result: ToolResult) -> str:
        if ARCHIVED_AS in result.details:
            return str(result.details[ARCHIVED_AS])
        return self.keep(one_line(f"{result.tool} {result.path or ''}"), result.text)

    def hint(self, key: str) -> str:
        return f" {RECALL_TOOL} id: {key}" if self.can_recall else ""

    def shortened(self, result: ToolResult, text: str, **details: object) -> ToolResult:
        """`result` with less text, the whole being archived."""
        details = {**result.details, ARCHIVED_AS: self.keep_result(result), **details}
        return result.model_copy(update={"text": text, "details": details})
