"""What every model offers."""

from threading import Event
from typing import Protocol

from scaffoldbench.record.messages import Reply, Request


class Model(Protocol):
    @property
    def name(self) -> str:
        """As the user would write it, such as `anthropic/claude-sonnet-5-5`."""

    def complete(self, request: Request, cancel: Event) -> Reply:
        """One attempt, from any thread. Retrying and booking are the ledger's work."""
