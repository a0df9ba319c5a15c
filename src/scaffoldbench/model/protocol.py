"""The `Model` and `ModelSession` protocols."""

from contextlib import AbstractContextManager
from threading import Event
from typing import Protocol

from scaffoldbench.model.ledger import Ledger
from scaffoldbench.record.events import Role
from scaffoldbench.record.messages import Reply, Request
from scaffoldbench.record.trace import TraceWriter


class Model(Protocol):
    """Turns a request into a reply."""

    @property
    def name(self) -> str:
        """As the user would write it, such as `anthropic/claude-sonnet-5-5`."""

    def complete(self, request: Request, cancel: Event) -> Reply:
        """Make one attempt, from any thread. The session retries and records it."""


class ModelSession(Protocol):
    """An agent's only way to call a model. Safe to use from many threads."""

    @property
    def model(self) -> Model:
        """The arm's model."""

    @property
    def ledger(self) -> Ledger:
        """The trial's limits, and how much of them it has used."""

    @property
    def trace(self) -> TraceWriter:
        """This agent's span of the trace."""

    def ask(self, request: Request, *, role: Role | None = None, model: Model | None = None) -> Reply:
        """Get a reply, by default from the arm's model and in this agent's role.

        Every attempt is in the trace before this returns or raises. Raises `TrialEnded` at a limit.
        """

    def child(self) -> "ModelSession":
        """A session for a subagent: the same ledger, and a new span of the trace."""

    def off_the_clock(self) -> AbstractContextManager[None]:
        """Time spent inside it does not count towards the trial's time limit."""
