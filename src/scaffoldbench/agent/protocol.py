"""The `Agent` protocol."""

from typing import Protocol

from scaffoldbench.model.protocol import ModelSession
from scaffoldbench.record.events import End
from scaffoldbench.sandbox.protocol import Sandbox


class Agent(Protocol):
    """Works on a task in a sandbox, and calls the model only through its session."""

    def run(self, statement: str, sandbox: Sandbox, session: ModelSession) -> End | None:
        """Work until done or at a limit, and say why it stopped. `None` means that it is done."""
