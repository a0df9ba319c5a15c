"""The base class of sessions that add something to another session."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

from scaffoldbench.model.ledger import Ledger
from scaffoldbench.model.protocol import Model, ModelSession
from scaffoldbench.record.trace import TraceWriter


@dataclass(frozen=True)
class SessionWrapper:
    """Has the model, the ledger and the trace of `inner`. A subclass adds `ask` and `child`."""

    inner: ModelSession

    @property
    def model(self) -> Model:
        return self.inner.model

    @property
    def ledger(self) -> Ledger:
        return self.inner.ledger

    @property
    def trace(self) -> TraceWriter:
        return self.inner.trace

    def off_the_clock(self) -> AbstractContextManager[None]:
        return self.inner.off_the_clock()
