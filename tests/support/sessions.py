from threading import Event

from scaffoldbench.model.budget import Budget
from scaffoldbench.model.ledger import Ledger
from scaffoldbench.model.rate_limiter import RateLimiter
from scaffoldbench.model.session import LiveSession
from scaffoldbench.record.manifest import Limits
from scaffoldbench.record.trace import TraceWriter


def session_with(model, trace=None, **limits):
    """A real session with no budget. By default its trace stays in memory."""
    ledger = Ledger(Limits(**limits))
    return LiveSession(model, ledger, trace or TraceWriter(), Budget(None), RateLimiter(), Event())
