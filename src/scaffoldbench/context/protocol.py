"""The `Compactor` protocol."""

from typing import Protocol

from scaffoldbench.context.compaction_context import CompactionContext
from scaffoldbench.record.messages import Request


class Compactor(Protocol):
    """Chooses what the model sees of the history. Each agent has its own, which may keep state."""

    def compact(self, request: Request, context: CompactionContext, /) -> Request:
        """The view to send, given the whole history. Return `context.view` to change nothing."""
