"""What every compactor offers."""

from typing import Protocol

from scaffoldbench.context.situation import Situation
from scaffoldbench.record.messages import Request


class Compactor(Protocol):
    """One instance serves one agent, so it may remember things between steps."""

    def compact(self, request: Request, situation: Situation) -> Request:
        """The view to send, given the whole history. Return `situation.view` to change nothing."""
