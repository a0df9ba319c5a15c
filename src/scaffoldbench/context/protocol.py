"""What every compactor offers."""

from typing import Protocol

from scaffoldbench.context.compaction_context import CompactionContext
from scaffoldbench.record.messages import Request


class Compactor(Protocol):
    """One instance serves one agent, so it may remember things between steps."""

    def compact(self, request: Request, context: CompactionContext, /) -> Request:
        """The view to send, given the whole history. Return `context.view` to change nothing."""
